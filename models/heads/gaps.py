"""Discontinuous entities as contiguous spans: an entity's whole extent, and each hole as a span of its gap type."""

from collections.abc import Sequence

import numpy as np

from ..ragged import bounds_of, ranges, rows_of
from ..spans import Spans


class Gaps:
    """Classes are the types, then one gap type for each of the `gapped` types."""

    def __init__(self, types: int, gapped: Sequence[int]) -> None:
        self.types, self.classes = types, types + len(gapped)
        self.owners = np.array([*range(types), *gapped], np.int64)  # [classes] the type that each belongs to
        self._gap_class = np.full(types, -1)
        self._gap_class[list(gapped)] = np.arange(types, self.classes)

    def encode(self, gold: Spans) -> Spans:
        """Extents, then holes. A discontinuous entity whose type has no gap type is left out."""
        if gold.whole:
            return gold
        gold = gold[(gold.pieces == 1) | (self._gap_class[gold.types] >= 0)]
        before = ranges(gold.bounds[:-1], gold.pieces - 1)  # the fragment before each hole
        classes = np.append(gold.types, self._gap_class[gold.spread(gold.types)[before]])
        starts, ends = np.append(gold.first, gold.ends[before]), np.append(gold.last, gold.starts[before + 1])
        return Spans.contiguous(classes, starts, ends, np.ones(len(classes), np.float32))

    def subtract(self, found: Spans) -> Spans:
        """Each extent without the holes of its type that lie strictly inside it, scored by the least sure of them."""
        is_hole = found.types >= self.types
        if not is_hole.any():
            return found
        extents, holes = found[~is_hole], found[is_hole]
        keys = self.owners[holes.types] << 32 | holes.starts
        holes, keys = holes[np.argsort(keys)], np.sort(keys)
        first = np.searchsorted(keys, extents.types << 32 | extents.starts, "right")
        counts = np.maximum(np.searchsorted(keys, extents.types << 32 | extents.ends) - first, 0)
        owner, hole = rows_of(counts), ranges(first, counts)
        inside = holes.ends[hole] < extents.ends[owner]
        owner, holes, scores = owner[inside], holes[hole[inside]], extents.scores.copy()
        np.minimum.at(scores, owner, holes.scores)
        # An empty hole closes each extent, so that every fragment ends where a hole starts.
        owner = np.append(owner, np.arange(len(extents)))
        order = np.argsort(owner, kind="stable")
        owner, ends = owner[order], np.append(holes.starts, extents.ends)[order]
        resumes = np.maximum.accumulate(owner << 32 | np.append(holes.ends, extents.ends)[order])
        starts = np.maximum(np.append(0, resumes)[:-1] - (owner << 32), extents.starts[owner])
        real = starts < ends
        bounds = bounds_of(np.bincount(owner[real], minlength=len(extents)))
        return Spans(extents.types, scores, bounds, starts[real], ends[real])
