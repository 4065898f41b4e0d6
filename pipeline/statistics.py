"""What labelled documents hold: counts, lengths, and how their entities overlap."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import pyarrow as pa

from ..models.documents import Document, Entity
from ..models.ragged import bounds_of, overlapping, rows_of
from ..models.texts import Texts, slices


@dataclass(frozen=True)
class Spread:
    mean: float = 0.0
    median: int = 0
    p99: int = 0
    max: int = 0

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        if not len(values):
            return cls()
        median, p99, most = np.percentile(values, [50, 99, 100], method="inverted_cdf").tolist()
        return cls(round(float(values.mean()), 1), int(median), int(p99), int(most))


@dataclass(frozen=True)
class Statistics:
    """Every count of overlap is a number of entities."""

    documents: int
    entities: int
    types: dict[str, int]  # the most frequent first
    nested: int  # strictly inside another entity
    nested_same_type: int  # strictly inside another of its type
    same_span: int  # on the same characters as an earlier one, with another type
    crossing: int  # partly overlapping an earlier one
    discontinuous: int
    multi_fragment: int  # with three or more fragments
    without_entities: int  # documents
    chars: Spread  # of documents
    widths: Spread  # of entities, in characters, gaps included
    gaps: Spread  # between fragments, in characters


class Annotations:
    """Documents as arrays. Offsets point into all the texts laid end to end."""

    def __init__(self, documents: Sequence[Document]) -> None:
        self.documents = documents
        self.texts = Texts.of([document.text for document in documents])
        self.entities: list[Entity] = list(chain.from_iterable(document.entities for document in documents))
        self.counts = np.array([len(document.entities) for document in documents], np.int64)  # [documents]
        self.rows = rows_of(self.counts)  # [entities] their documents
        kinds = pa.array([entity.type for entity in self.entities], pa.string()).dictionary_encode()
        self.type_names: list[str] = kinds.dictionary.to_pylist()
        self.types: np.ndarray = kinds.indices.to_numpy()  # [entities]
        spans = [entity.spans for entity in self.entities]
        self.fragments = np.fromiter(map(len, spans), np.int64, len(spans))  # [entities]
        edges = np.fromiter(chain.from_iterable(chain.from_iterable(spans)), np.int64).reshape(-1, 2)
        self.spans = edges + np.repeat(self.texts.bounds[self.rows], self.fragments)[:, None]  # [fragments, 2]
        bounds = bounds_of(self.fragments)
        self.starts, self.ends = self.spans[bounds[:-1], 0], self.spans[bounds[1:] - 1, 1]  # [entities]

    @cached_property
    def mentions(self) -> pa.DictionaryArray:
        """Each entity's text, gaps included."""
        return slices(self.texts.points, self.starts, self.ends).dictionary_encode()

    def statistics(self) -> Statistics:
        per_type = np.bincount(self.types, minlength=len(self.type_names))
        inner, outer, same, crossing = self._overlaps()
        within = np.diff(rows_of(self.fragments)) == 0
        return Statistics(
            documents=len(self.documents),
            entities=len(self.entities),
            types={self.type_names[at]: int(per_type[at]) for at in np.argsort(-per_type, kind="stable")},
            nested=len(np.unique(inner)),
            nested_same_type=len(np.unique(inner[self.types[inner] == self.types[outer]])),
            same_span=len(np.unique(same)),
            crossing=len(np.unique(crossing)),
            discontinuous=int((self.fragments > 1).sum()),
            multi_fragment=int((self.fragments > 2).sum()),
            without_entities=int((self.counts == 0).sum()),
            chars=Spread.of(np.diff(self.texts.bounds)),
            widths=Spread.of(self.ends - self.starts),
            gaps=Spread.of((self.spans[1:, 0] - self.spans[:-1, 1])[within]),
        )

    def _overlaps(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The inner and outer entities of nested pairs, then the later ones of coinciding and of crossing pairs."""
        order = np.lexsort((-self.ends, self.starts))
        first, second = order[np.stack(overlapping(self.starts[order], self.ends[order]))]

        starts, ends = self.starts, self.ends
        shared = np.minimum(ends[first], ends[second]) - starts[second]  # [pairs] characters in both
        sizes = np.bincount(rows_of(self.fragments), np.diff(self.spans)[:, 0], len(order)).astype(np.int64)
        for pair in np.flatnonzero((self.fragments[first] > 1) | (self.fragments[second] > 1)):
            ones, others = self.entities[first[pair]].spans, self.entities[second[pair]].spans
            shared[pair] = sum(max(0, min(a[1], b[1]) - max(a[0], b[0])) for a in ones for b in others)
        all_first, all_second = shared == sizes[first], shared == sizes[second]
        down, up = all_second & ~all_first, all_first & ~all_second
        return (
            np.concatenate([second[down], first[up]]),
            np.concatenate([first[down], second[up]]),
            second[all_first & all_second],
            second[(shared > 0) & ~all_first & ~all_second],
        )
