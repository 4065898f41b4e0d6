"""A list of words to look for in columns of texts: a trie in one hash table, walked a level at a time by NumPy."""

import unicodedata
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from .texts import Texts

PLANE = 0x10000  # the code points that tables cover

_FREE = np.uint64(0)
_GOLDEN, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


class Matches(NamedTuple):
    starts: np.ndarray
    ends: np.ndarray
    words: np.ndarray  # each match's place in the list

    def pick(self, which: np.ndarray) -> "Matches":
        return Matches(*(column[which] for column in self))


class Lexicon:
    """Of distinct words, none empty. A node is its slot in the table, and is keyed by its parent and its character."""

    def __init__(self, words: Texts) -> None:
        self._size = 2 * len(words.points) + 64
        self._keys = np.zeros(self._size, np.uint64)
        self._words = np.full(self._size, -1, np.int32)  # the word that ends at each node
        word, at, ends = np.arange(len(words)), words.bounds[:-1], words.bounds[1:]
        nodes = np.full(len(word), self._size)
        while len(word):
            nodes = self._insert(_key(nodes, words.points[at]))
            more = at + 1 < ends[word]
            self._words[nodes[~more]] = word[~more]
            word, at, nodes = word[more], at[more] + 1, nodes[more]

    def find(self, points: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """The place in the list of each `points[start:end]`, or -1."""
        found = np.full(len(starts), -1)
        for walkers, length, words in self._walk(points, starts, ends):
            whole = starts[walkers] + length == ends[walkers]
            found[walkers[whole]] = words[whole]
        return found

    def matches(self, points: np.ndarray, starts: np.ndarray, limits: np.ndarray) -> Matches:
        """Every word that begins at one of `starts` and ends by its limit, the shorter ones first."""
        columns = [(np.zeros(0, np.int64),) * 3]
        for walkers, length, words in self._walk(points, starts, limits):
            columns.append((starts[walkers], starts[walkers] + length, words))
        return Matches(*map(np.concatenate, zip(*columns, strict=True)))

    def _walk(
        self, points: np.ndarray, starts: np.ndarray, limits: np.ndarray
    ) -> Iterator[tuple[np.ndarray, int, np.ndarray]]:
        """For each length: which of `starts` begin a word that long, the length, and those words."""
        walkers, length = np.flatnonzero(starts < limits), 0
        nodes = np.full(len(walkers), self._size)
        while len(walkers):
            at = starts[walkers] + length
            nodes, length = self._look_up(_key(nodes, points[at])), length + 1
            alive = np.flatnonzero(nodes >= 0)
            walkers, nodes = walkers[alive], nodes[alive]
            words = self._words[nodes]
            ending = np.flatnonzero(words >= 0)
            yield walkers[ending], length, words[ending]
            more = np.flatnonzero(at[alive] + 1 < limits[walkers])
            walkers, nodes = walkers[more], nodes[more]

    def _home(self, keys: np.ndarray) -> np.ndarray:
        return ((keys * _GOLDEN >> _HALF) * np.uint64(self._size) >> _HALF).view(np.int64)

    def _insert(self, keys: np.ndarray) -> np.ndarray:
        slots, waiting = self._home(keys), np.arange(len(keys))
        while len(waiting):
            at, own = slots[waiting], keys[waiting]
            free = self._keys[at] == _FREE
            self._keys[at[free]] = own[free]  # of several that want a slot, one gets it
            waiting = waiting[self._keys[at] != own]
            slots[waiting] = (slots[waiting] + 1) % self._size
        return slots

    def _look_up(self, keys: np.ndarray) -> np.ndarray:
        slots = self._home(keys)
        held = self._keys[slots]
        waiting = np.flatnonzero((held != keys) & (held != _FREE))
        while len(waiting):
            slots[waiting] = at = (slots[waiting] + 1) % self._size
            held[waiting] = there = self._keys[at]
            waiting = waiting[(there != keys[waiting]) & (there != _FREE)]
        return np.where(held == keys, slots, -1)


def _key(nodes: np.ndarray, points: np.ndarray) -> np.ndarray:
    return ((nodes << 21) + points + 1).view(np.uint64)


def leftmost_longest(matches: Matches) -> Matches:
    """Reading from the left: the longest match at each place, then on from its end."""
    matches = matches.pick(np.argsort(matches.starts << 16 | (0xFFFF - matches.ends + matches.starts), kind="stable"))
    matches = matches.pick(np.flatnonzero(np.diff(matches.starts, prepend=-1)))
    kept = np.ones(len(matches.starts) + 1, bool)  # sure where nothing earlier overlaps; one more stands for the end
    kept[1:-1] = matches.starts[1:] >= np.maximum.accumulate(matches.ends)[:-1]
    jump = np.append(np.searchsorted(matches.starts, matches.ends), len(matches.starts))
    while not kept[reached := jump[kept]].all():  # each round doubles the length of a jump
        kept[reached], jump = True, jump[jump]
    return matches.pick(np.flatnonzero(kept[:-1]))


def folded(points: np.ndarray) -> np.ndarray:
    """Each character in its narrow, lower-case form, where that is one character too."""
    return np.where(points < PLANE, _folds().take(points, mode="clip"), points)


def folded_word(word: str) -> str:
    return str(folded(np.frombuffer(word.encode("utf-32-le"), np.uint32)).data, "utf-32-le")


@cache
def _folds() -> np.ndarray:
    forms = (unicodedata.normalize("NFKC", chr(point)).lower() for point in range(PLANE))
    return np.array([ord(form) if len(form) == 1 else point for point, form in enumerate(forms)], np.uint32)
