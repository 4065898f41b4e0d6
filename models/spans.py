"""Entities as arrays."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .ragged import bounds_of, ranges

Fragments = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Spans:
    """Typed, scored entities of one or more half-open fragments.

    Positions count through a whole batch of texts laid end to end, in tokens or in code points, so an entity's
    position also says which text it is in.
    """

    types: np.ndarray  # [entities]
    scores: np.ndarray  # [entities] float32
    bounds: np.ndarray  # [entities + 1] into the fragments
    starts: np.ndarray  # [fragments]
    ends: np.ndarray  # [fragments]

    @classmethod
    def contiguous(cls, types: np.ndarray, starts: np.ndarray, ends: np.ndarray, scores: np.ndarray) -> Self:
        return cls(types, scores, np.arange(len(types) + 1), starts, ends)

    @classmethod
    def of(cls, entities: Iterable[tuple[int, Fragments]], scores: Sequence[float] | None = None) -> Self:
        """From (type, fragments) pairs, which is also what iterating gives. Not for hot paths."""
        entities = list(entities)
        edges = np.array([fragment for _, fragments in entities for fragment in fragments], np.int64).reshape(-1, 2)
        return cls(
            np.array([kind for kind, _ in entities], np.int64),
            np.ones(len(entities), np.float32) if scores is None else np.array(scores, np.float32),
            bounds_of(np.array([len(fragments) for _, fragments in entities], np.int64)),
            edges[:, 0],
            edges[:, 1],
        )

    @classmethod
    def join(cls, parts: Sequence["Spans"]) -> "Spans":
        if len(parts) < 2:
            return parts[0] if parts else cls.of([])
        return cls(
            np.concatenate([part.types for part in parts]),
            np.concatenate([part.scores for part in parts]),
            bounds_of(np.concatenate([part.pieces for part in parts])),
            np.concatenate([part.starts for part in parts]),
            np.concatenate([part.ends for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.types)

    def __iter__(self) -> Iterator[tuple[int, Fragments]]:
        edges, bounds = list(zip(self.starts.tolist(), self.ends.tolist(), strict=True)), self.bounds.tolist()
        for index, kind in enumerate(self.types.tolist()):
            yield kind, tuple(edges[bounds[index] : bounds[index + 1]])

    def __getitem__(self, which: np.ndarray | slice) -> Self:
        """The entities picked by indices, a mask or a slice."""
        types, scores = self.types[which], self.scores[which]
        if self.whole:
            return self.contiguous(types, self.starts[which], self.ends[which], scores)
        firsts = self.bounds[:-1][which]
        pieces = self.bounds[1:][which] - firsts
        fragments = ranges(firsts, pieces)
        return type(self)(types, scores, bounds_of(pieces), self.starts[fragments], self.ends[fragments])

    @property
    def whole(self) -> bool:
        """No entity has a gap."""
        return len(self.starts) == len(self.types)

    @property
    def pieces(self) -> np.ndarray:
        """Each entity's number of fragments."""
        return np.diff(self.bounds)

    @property
    def first(self) -> np.ndarray:
        """Where each entity starts."""
        return self.starts if self.whole else self.starts[self.bounds[:-1]]

    @property
    def last(self) -> np.ndarray:
        """Where each entity ends, exclusive."""
        return self.ends if self.whole else self.ends[self.bounds[1:] - 1]

    def spread(self, values: np.ndarray) -> np.ndarray:
        """A value for each entity, repeated for each of its fragments."""
        return values if self.whole else np.repeat(values, self.pieces)

    def shifted(self, by: np.ndarray) -> Self:
        """Each entity moved by its own distance."""
        by = self.spread(by)
        return replace(self, starts=self.starts + by, ends=self.ends + by)

    def clipped(self, low: np.ndarray, high: np.ndarray) -> tuple[Self, np.ndarray]:
        """Each entity cut down to its own range, and the mask of those that keep anything."""
        starts, ends = np.maximum(self.starts, self.spread(low)), np.minimum(self.ends, self.spread(high))
        inside = starts < ends
        pieces = np.diff(bounds_of(inside)[self.bounds])
        kept = pieces > 0
        return type(self)(
            self.types[kept], self.scores[kept], bounds_of(pieces[kept]), starts[inside], ends[inside]
        ), kept

    def sort_keys(self) -> np.ndarray:
        """[4, entities] for `lexsort`, equal only for equal entities: a hash of the fragments, type, end and start."""
        mixed = (self.starts << 32 | self.ends) * 0x2545F4914F6CDD1D
        return np.stack([np.diff(bounds_of(mixed ^ mixed >> 29)[self.bounds]), self.types, self.last, self.first])

    def ordered(self) -> Self:
        """Sorted by start, end and type, each entity once with its best score."""
        if (np.diff(self.first) > 0).all():
            return self
        places = self.first << 24 | np.minimum(self.last - self.first, 0xFFFFFF)
        order = np.argsort(places, kind="stable")
        if np.diff(places[order]).all():
            return self[order]
        keys = self.sort_keys()
        order = np.lexsort((-self.scores, *keys))
        fresh = np.ones(len(order), bool)
        fresh[1:] = np.diff(keys[:, order]).any(0)
        return self[order[fresh]]
