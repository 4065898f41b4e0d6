"""Entities as paths of next-token links from an extent's first token to its last.

A dense grid of links holds exponentially many paths, so the search is bounded twice: a path has a limited number of
fragments, and only the `BEAM` likeliest paths of an extent go on to another fragment.
"""

import numpy as np

from ..ragged import bounds_of, ranges, rows_of
from ..spans import Spans

BEAM = 16
_EXTENTS = 2048  # searched at once


def links_of(gold: Spans) -> tuple[np.ndarray, np.ndarray]:
    """Each token of each entity but its last, and the entity's next token."""
    lengths = gold.ends - gold.starts
    tokens, entity = ranges(gold.starts, lengths), np.repeat(rows_of(gold.pieces), lengths)
    onward = entity[:-1] == entity[1:]
    return tokens[:-1][onward], tokens[1:][onward]


class Paths:
    """A link is the span from its source to its target, scored by its probability. Links are ordered by source."""

    def __init__(self, links: Spans, tokens: int) -> None:
        adjacent = links.ends - links.starts == 2
        self._jumps, self._steps = links[~adjacent], np.zeros(tokens, np.float32)
        self._steps[links.starts[adjacent]] = links.scores[adjacent]
        self._stops = np.flatnonzero(self._steps == 0)  # the tokens with no link to their neighbour

    def through(self, extents: Spans, fragments: int) -> Spans:
        """An entity for each path, scored by the least sure of its extent and its links."""
        parts = (extents[at : at + _EXTENTS] for at in range(0, len(extents), _EXTENTS))
        return Spans.join([entities for part in parts for entities in self._search(part, fragments)])

    def _search(self, extents: Spans, fragments: int) -> list[Spans]:
        found, jumps = [], self._jumps
        extent, scores = np.arange(len(extents)), extents.scores
        edges = extents.starts[:, None]  # [paths, 2 * fragments so far - 1]: the last fragment is still open
        for pieces in range(1, fragments + 1):
            start, last = edges[:, -1], extents.ends[extent] - 1
            reach = np.minimum(self._stops[np.searchsorted(self._stops, start)], last)
            done = reach == last
            closed = np.column_stack([edges[done], last[done] + 1])
            sure = np.minimum(scores[done], self._weakest(start[done], last[done]))
            bounds = np.arange(len(closed) + 1) * pieces
            found.append(Spans(extents.types[extent[done]], sure, bounds, *closed.reshape(-1, 2).T))
            if pieces == fragments:
                break
            first = np.searchsorted(jumps.starts, start)
            counts = np.searchsorted(jumps.starts, reach, "right") - first
            path, jump = rows_of(counts), ranges(first, counts)
            inside = jumps.ends[jump] <= last[path] + 1
            path, jump = path[inside], jump[inside]
            sure = np.minimum(scores[path], jumps.scores[jump])
            best = _best_of_each(extent[path], sure)
            path, source, target = path[best], jumps.starts[jump[best]], jumps.ends[jump[best]] - 1
            scores = np.minimum(sure[best], self._weakest(start[path], source))
            extent, edges = extent[path], np.column_stack([edges[path], source + 1, target])
        return found

    def _weakest(self, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """The least probability among the links from each `first` token to its `last`."""
        lengths = last - first + 1
        steps, bounds = self._steps[ranges(first, lengths)], bounds_of(lengths)
        steps[bounds[1:] - 1] = 1
        return np.minimum.reduceat(steps, bounds[:-1])


def _best_of_each(group: np.ndarray, scores: np.ndarray) -> np.ndarray:
    order = np.lexsort((-scores, group))
    return order[np.arange(len(order)) - np.searchsorted(group[order], group[order]) < BEAM]
