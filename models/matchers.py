"""What a rule matches: a dictionary or a regular expression. Neither holds the interpreter lock for long."""

from functools import cache
from typing import Protocol

import numpy as np
import pyarrow as pa

from .lexicon import PLANE, Lexicon, Matches, folded, leftmost_longest
from .ragged import bounds_of, ranges, rows_of
from .texts import Texts, byte_bounds, pc, slices, to_strings

_OPEN, _CLOSE = 0xFE, 0xFF  # bytes that UTF-8 never has


class Matcher(Protocol):
    def search(self, texts: Texts) -> Matches:
        """Where its rules match within the texts; `words` are the rules' numbers."""
        ...

    def equal(self, mentions: Texts) -> tuple[np.ndarray, np.ndarray]:
        """Each mention that a rule matches whole, and that rule's number."""
        ...


class Dictionary:
    """Finds the longest entry, from the left, and never cuts a run of Latin letters or of digits."""

    def __init__(self, entries: pa.Array, rules: np.ndarray, fold: bool) -> None:
        self._fold = fold
        if fold:
            texts = Texts.of(entries)
            entries = to_strings(self._points(texts), texts.bounds)
        encoded = entries.dictionary_encode()
        word = encoded.indices.to_numpy()
        self._lexicon = Lexicon(Texts.of(encoded.dictionary))
        self._rules, self._bounds = rules[np.argsort(word, kind="stable")], bounds_of(np.bincount(word))

    def search(self, texts: Texts) -> Matches:
        kinds = _run_kinds().take(texts.points, mode="clip")
        edge = np.ones(len(kinds) + 1, bool)
        edge[1:-1] = (kinds[1:] != kinds[:-1]) | (kinds[1:] == 0)
        edge[texts.bounds] = True
        starts = np.flatnonzero(edge[:-1])
        limits = np.repeat(texts.bounds[1:], np.diff(np.searchsorted(starts, texts.bounds)))
        found = self._lexicon.matches(self._points(texts), starts, limits)
        found = leftmost_longest(found.pick(np.flatnonzero(edge[found.ends])))
        match, rules = self._rules_of(found.words)
        return Matches(found.starts[match], found.ends[match], rules)

    def equal(self, mentions: Texts) -> tuple[np.ndarray, np.ndarray]:
        words = self._lexicon.find(self._points(mentions), mentions.bounds[:-1], mentions.bounds[1:])
        known = np.flatnonzero(words >= 0)
        match, rules = self._rules_of(words[known])
        return known[match], rules

    def _rules_of(self, words: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        firsts = self._bounds[words]
        counts = self._bounds[words + 1] - firsts
        return rows_of(counts), self._rules[ranges(firsts, counts)]

    def _points(self, texts: Texts) -> np.ndarray:
        return folded(texts.points) if self._fold else texts.points


@cache
def _run_kinds() -> np.ndarray:
    """1 for a letter of a script that has case and so puts spaces between words, 2 for a digit, else 0."""
    characters = map(chr, range(PLANE))
    return np.array([(each.islower() or each.isupper()) + 2 * each.isdecimal() for each in characters], np.uint8)


class Expression:
    """In RE2's syntax, so its time is linear in the text. A group named `mention` narrows what `search` finds."""

    def __init__(self, pattern: str, rule: int) -> None:
        self._pattern, self._whole, self._rule = pattern, rf"\A(?:{pattern})\z", rule
        self._narrows = "?P<mention>" in pattern or "?<mention>" in pattern

    def search(self, texts: Texts) -> Matches:
        # Arrow can't list every match, but it can wrap each in markers.
        marked = _bytes(pc.replace_substring_regex(texts.strings, self._pattern, b"%c\\0%c" % (_OPEN, _CLOSE)))
        markers = np.flatnonzero(marked >= _OPEN)
        places = _characters_before(marked, markers) - np.arange(len(markers))
        starts, ends = places[0::2], places[1::2]
        if self._narrows:
            matched = slices(texts.points, starts, ends)
            group = pc.struct_field(pc.extract_regex_span(matched, self._whole), "mention")
            present = group.is_valid().to_numpy(zero_copy_only=False)
            offsets, lengths = group.drop_null().flatten().to_numpy().reshape(-1, 2).T
            data, opening = _bytes(matched), byte_bounds(matched)[:-1][present]
            shift = starts[present] - _characters_before(data, opening)
            starts, ends = (shift + _characters_before(data, opening + at) for at in (offsets, offsets + lengths))
        return Matches(starts, ends, np.full(len(starts), self._rule)).pick(starts < ends)

    def equal(self, mentions: Texts) -> tuple[np.ndarray, np.ndarray]:
        whole = np.flatnonzero(pc.match_substring_regex(mentions.strings, self._whole).to_numpy(zero_copy_only=False))
        return whole, np.full(len(whole), self._rule)


def _bytes(strings: pa.Array) -> np.ndarray:
    bounds = byte_bounds(strings)
    return np.frombuffer(strings.buffers()[2] or b"", np.uint8)[bounds[0] : bounds[-1]]


def _characters_before(data: np.ndarray, places: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.flatnonzero(data & 0xC0 != 0x80), places) if len(places) else places
