"""The shapes of entity that a span head allows for, chosen from the training data."""

from abc import ABC
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from ..corpus import Corpus
from ..errors import InputError
from ..ragged import overlapping
from ..spans import Spans
from .band import aligned
from .base import HeadConfig
from .gaps import Gaps

_RARE = 0.002  # a shape that fewer entities have is taken for noise
_RARE_TWINS = 0.02  # allowing for them costs the softmax, so they must be commoner
_WIDEST = 512


class ShapeConfig(HeadConfig, ABC):
    """Whatever is None is chosen from the data."""

    width: int | None = Field(default=None, ge=1)  # of the widest span, in tokens
    overlap: Literal["flat", "nested", "any"] | None = None  # `any` lets spans cross
    nestings: tuple[tuple[str, str], ...] | None = None  # the (outer, inner) types that `nested` allows; None is all
    twins: bool | None = None  # one span may have several types
    gapped: tuple[str, ...] | None = None  # the types that have a gap type

    def fitted(self, corpus: Corpus) -> Self:
        gold, types = corpus.gold, corpus.types
        self.check_types([*(self.gapped or ()), *(name for pair in self.nestings or () for name in pair)], types)
        counts = np.bincount(gold.types, minlength=len(types))
        broken = np.bincount(gold.types[gold.pieces > 1], minlength=len(types)) >= np.maximum(1, _RARE * counts)
        config = self.where_open(width=_width(gold), gapped=[types[kind] for kind in np.flatnonzero(broken)])
        config = config.where_open(twins=_has_twins(config.gaps(types).encode(gold)))
        if self.overlap is not None:
            return config
        crossings, nestings = _overlaps(gold, counts)
        if crossings >= max(1, _RARE * len(gold)):
            return config.where_open(overlap="any")
        if not nestings and not self.nestings:
            return config.where_open(overlap="flat")
        return config.where_open(overlap="nested", nestings=[(types[outer], types[inner]) for outer, inner in nestings])

    def where_open(self, **chosen: Any) -> Self:
        """A copy with these values for those of the fields that are None."""
        return self.model_validate(self.model_dump() | {k: v for k, v in chosen.items() if getattr(self, k) is None})

    def gaps(self, types: Sequence[str]) -> Gaps:
        return Gaps(len(types), [kind for kind, name in enumerate(types) if name in (self.gapped or ())])

    @staticmethod
    def check_types(named: Sequence[str], types: Sequence[str]) -> None:
        if unknown := [name for name in named if name not in types]:
            raise InputError(f"the head's settings name the type {unknown[0]!r}; the data has only {', '.join(types)}")


def _width(gold: Spans) -> int:
    """Room for 99.9% of all entities and 95% of each type, and a tenth more for those not seen yet."""
    widths = gold.last - gold.first
    needs = [np.quantile(widths[gold.types == kind], 0.95, method="higher") for kind in np.unique(gold.types)]
    widest = max(*needs, np.quantile(widths, 0.999, method="higher")) if needs else 1
    return min(aligned(int(1.1 * widest) + 1), _WIDEST)


def _overlapping(spans: Spans) -> tuple[Spans, Spans]:
    """Every two whose extents overlap. The first of each pair starts earlier, or else ends no earlier."""
    spans = Spans.contiguous(spans.types, spans.first, spans.last, spans.scores)[np.lexsort((-spans.last, spans.first))]
    one, other = overlapping(spans.starts, spans.ends)
    return spans[one], spans[other]


def _common(one: np.ndarray, other: np.ndarray, counts: np.ndarray, share: float) -> list[list[int]]:
    """The pairs of types that occur for at least this share of the rarer one's entities."""
    pairs, times = np.unique(np.stack([one, other], 1), axis=0, return_counts=True)
    return pairs[times >= share * counts[pairs].min(1)].tolist()


def _has_twins(spans: Spans) -> bool:
    one, other = _overlapping(spans)
    same = (one.starts == other.starts) & (one.ends == other.ends) & (one.types != other.types)
    return bool(_common(one.types[same], other.types[same], np.bincount(spans.types), _RARE_TWINS))


def _overlaps(gold: Spans, counts: np.ndarray) -> tuple[int, list[list[int]]]:
    """How many pairs of entities cross, and which types hold which."""
    outer, inner = _overlapping(gold)
    crosses = inner.ends > outer.ends
    holds = ~crosses & (inner.ends - inner.starts < outer.ends - outer.starts)
    return int(crosses.sum()), _common(outer.types[holds], inner.types[holds], counts, _RARE)
