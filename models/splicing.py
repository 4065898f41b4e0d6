"""New texts from pieces of old ones, on which a teacher shows what it does with unseen mentions and contexts."""

import math

import numpy as np

from .ragged import bounds_of, ranges, row_at, rows_of
from .texts import Texts, is_space, to_strings

_LOG_PIECE_UNITS = (math.log(3), math.log(24))  # the range of a text's mean piece
_SWAPPED = (0.1, 0.7)  # the range of the share of a text's pieces that are replaced
_FLUENT = 0.6  # the share of replacements that follow the same character in their own text
_NOISE = 0.02  # the share of Chinese characters that are replaced by any other


def splice(texts: Texts, chars: int, random: np.random.Generator) -> Texts:
    """About so many characters. Each new text is an old one with some of its pieces replaced by pieces of others.

    Pieces are made of units: a Chinese character, a mark or a whole word, with the white space after it.
    """
    cuts = _cuts(texts)  # [units + 1]
    bounds = np.searchsorted(cuts, texts.bounds)  # of each text's units
    filled = np.flatnonzero(np.diff(bounds))
    bases = random.choice(filled, -(-chars * len(filled) // len(texts.points)))
    counts = np.diff(bounds)[bases]
    units, text = ranges(bounds[bases], counts), rows_of(counts)
    opens = random.random(len(units)) * np.exp(random.uniform(*_LOG_PIECE_UNITS, len(bases)))[text] < 1
    opens[bounds_of(counts)[:-1]] = True
    firsts = np.flatnonzero(opens)
    starts, lengths, text = units[firsts], np.diff(firsts, append=len(units)), text[firsts]

    swapped = np.flatnonzero(random.random(len(starts)) < random.uniform(*_SWAPPED, len(bases))[text])
    context = texts.points[cuts[:-1] - 1].astype(np.uint16)
    context[bounds[filled]] = 0
    donors = np.where(
        random.random(len(swapped)) < _FLUENT,
        _like(context, starts[swapped], random),
        random.integers(len(context), size=len(swapped)),
    )
    wanted = np.ceil(lengths[swapped] * random.uniform(0.4, 1.4, len(swapped))).astype(np.int64)
    starts[swapped], lengths[swapped] = donors, np.minimum(wanted, bounds[row_at(bounds, donors) + 1] - donors)

    sizes = cuts[starts + lengths] - cuts[starts]
    points = texts.points[ranges(cuts[starts], sizes)]
    chinese = np.flatnonzero((points >= 0x4E00) & (points <= 0x9FFF))
    noisy = chinese[random.random(len(chinese)) < _NOISE]
    points[noisy] = random.choice(np.flatnonzero(np.bincount(points[chinese])), len(noisy))
    return Texts.of(to_strings(points, bounds_of(sizes)[np.searchsorted(text, np.arange(len(bases) + 1))]))


def _cuts(texts: Texts) -> np.ndarray:
    points = texts.points
    letter = (points | 32) - ord("a") < 26
    wordlike = letter | (points - ord("0") < 10) | ((points >= 0xC0) & (points < 0xE00))
    allowed = np.ones(len(points) + 1, bool)
    allowed[1:-1] = ~(wordlike[:-1] & wordlike[1:]) & ~is_space(points[1:])
    allowed[texts.bounds] = True
    return np.flatnonzero(allowed)


def _like(context: np.ndarray, units: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each of these units, any that has the same context."""
    groups = bounds_of(np.bincount(context))
    own = context[units].astype(np.int64)
    return np.argsort(context, kind="stable")[random.integers(groups[own], groups[own + 1])]
