"""Long texts as overlapping windows, and the windows' entities as the texts' again.

Neighbouring windows meet at a seam, at a sentence end where there is one, and each reads half the overlap past it.
An entity belongs to the window that holds its middle. That window sees all of it, unless it covers the whole
overlap; then the two halves are joined.
"""

from dataclasses import dataclass

import numpy as np

from .ragged import ranges, row_at, rows_of
from .spans import Fragments, Spans
from .texts import Texts, is_space
from .tokens import Tokens

_CLAUSE, _SENTENCE = 1, 2
_PAUSES = np.zeros(0x10000, np.uint8)
_PAUSES[[ord(each) for each in "，、：；;"]] = _CLAUSE
_PAUSES[[ord(each) for each in "。！？!?"]] = _SENTENCE


@dataclass(frozen=True)
class Windows:
    """Token ranges in text order. A window reads `starts:ends` and answers for `lows:highs`."""

    starts: np.ndarray
    ends: np.ndarray
    lows: np.ndarray
    highs: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def lengths(self) -> np.ndarray:
        return self.ends - self.starts


def cut(texts: Texts, tokens: Tokens, size: int, overlap: int) -> Windows:
    """Windows of at most `size` tokens. A text without tokens has none."""
    filled = np.diff(tokens.bounds) > 0
    lows, ends = tokens.bounds[:-1][filled], tokens.bounds[1:][filled]
    if (ends - lows).max(initial=0) <= size:
        return Windows(lows, ends, lows, ends)
    margin, pauses = overlap // 2, _pauses(texts, tokens)
    starts, rounds = lows, []
    while len(starts):  # one more window for every text that has tokens left
        more = ends - starts > size
        limit = starts + size - margin
        floor = np.maximum(starts + 2 * margin, (lows + limit) // 2)
        seams = limit
        for places in pauses:
            latest = places[np.searchsorted(places, limit, "right") - 1]
            seams = np.where(latest > floor, latest, seams)
        rounds.append(np.stack([starts, np.where(more, seams + margin, ends), lows, np.where(more, seams, ends)]))
        starts, lows, ends = seams[more] - margin, seams[more], ends[more]
    table = np.concatenate(rounds, axis=1)
    return Windows(*table[:, np.argsort(table[2])])


def _pauses(texts: Texts, tokens: Tokens) -> list[np.ndarray]:
    """The tokens that begin a clause, then those that begin a sentence."""
    closing = texts.points[tokens.ends - 1]
    strength = _PAUSES.take(closing, mode="clip")
    stops = np.flatnonzero((closing == ord(".")) | (closing == ord(",")))
    stops = stops[is_space(texts.points.take(tokens.ends[stops], mode="clip"))]  # not inside 1,234.56
    strength[stops] = np.where(closing[stops] == ord("."), _SENTENCE, _CLAUSE)
    return [np.append(0, np.flatnonzero(strength == level) + 1) for level in (_CLAUSE, _SENTENCE)]


def split(entities: Spans, windows: Windows) -> tuple[Spans, np.ndarray]:
    """What each window sees of the entities, ordered by window, and the window of each piece."""
    first = np.searchsorted(windows.ends, entities.first, "right")
    counts = np.searchsorted(windows.starts, entities.last) - first
    window = ranges(first, counts)
    order = np.argsort(window, kind="stable")
    window = window[order]
    pieces, kept = entities[rows_of(counts)[order]].clipped(windows.starts[window], windows.ends[window])
    return pieces, window[kept]


def merge(found: Spans, window: np.ndarray, windows: Windows) -> Spans:
    """Each entity once and whole, from what the windows found. `window` says which found what."""
    if (windows.starts == windows.lows).all():
        return found
    first, last = found.first, found.last
    owned = row_at(windows.lows, (first + last - 1) // 2) == window
    crossing = np.flatnonzero(owned & ((first < windows.lows[window]) | (last > windows.highs[window])))
    if not len(crossing):
        return found[owned]
    # Few entities cross a seam, so those, and whatever touches them, are settled one by one.
    near = np.searchsorted(np.sort(first[crossing]), last) > np.searchsorted(np.sort(last[crossing]), first, "right")
    return Spans.join([found[owned & ~near], _settle(found[near], window[near], owned[near], windows)])


@dataclass(eq=False)
class _Claim:
    type: int
    fragments: Fragments
    score: float
    window: int


def _settle(found: Spans, window: np.ndarray, owned: np.ndarray, windows: Windows) -> Spans:
    claims = [
        _Claim(*entity, *rest) for entity, *rest in zip(found, found.scores.tolist(), window.tolist(), strict=True)
    ]
    seen = {(claim.type, claim.fragments, claim.window) for claim in claims}

    def clip(claim: _Claim, start: int, end: int) -> Fragments:
        return tuple((max(a, start), min(b, end)) for a, b in claim.fragments if a < end and b > start)

    def seen_by(claim: _Claim, index: int) -> bool:
        return (claim.type, clip(claim, windows.starts[index], windows.ends[index]), index) in seen

    kept: dict[int, list[_Claim]] = {}
    for claim, own in zip(claims, owned.tolist(), strict=True):
        if own:
            kept.setdefault(claim.window, []).append(claim)
    for index in sorted(kept):
        earlier, later = kept.get(index - 1, []), kept[index]
        start, end = int(windows.starts[index]), int(windows.ends[index - 1])  # the overlap
        for right in sorted(later, key=lambda claim: -claim.fragments[-1][1]):
            for left in sorted(earlier, key=lambda claim: claim.fragments[0][0]):
                covers = left.fragments[-1][1] == end and right.fragments[0][0] == start
                if covers and left.type == right.type and clip(left, start, end) == clip(right, start, end):
                    *before, (opening, _) = left.fragments
                    (_, closing), *after = clip(right, end - 1, right.fragments[-1][1])
                    right.fragments, right.score = (*before, (opening, closing), *after), min(left.score, right.score)
                    earlier.remove(left)
                    break
        for left in list(earlier):
            # Overlapping entities that no one window saw together are two readings of one place.
            rivals = [
                right
                for right in later
                if right.fragments[0][0] < left.fragments[-1][1]
                and not (seen_by(left, index) or seen_by(right, index - 1))
            ]
            if any(right.score > left.score for right in rivals):
                earlier.remove(left)
            else:
                later[:] = [right for right in later if right not in rivals]
    result = [claim for group in kept.values() for claim in group]
    return Spans.of([(claim.type, claim.fragments) for claim in result], [claim.score for claim in result])
