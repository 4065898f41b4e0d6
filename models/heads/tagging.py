"""Entities as chains of tags.

O is outside. B opens an entity and I continues it. N continues one and opens another of the same type, which ends
with it. G is a gap inside one. Types that overlap each other are on different chains.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from ..ragged import bounds_of, overlapping, ranges
from ..spans import Spans

OUT, BEGIN, INSIDE, NEST, GAP = range(5)

_RARE = 0.004  # a shape that fewer of a type's entities have is taken for noise


class Scheme:
    """`chains` lists the types on each chain; `nesting` and `gapped` are the types that have N and G tags."""

    def __init__(
        self, chains: Sequence[Iterable[int]], nesting: Collection[int] = (), gapped: Collection[int] = ()
    ) -> None:
        def roles(kind: int) -> list[int]:
            return [BEGIN, INSIDE] + [NEST] * (kind in nesting) + [GAP] * (kind in gapped)

        tags = [[(OUT, -1), *((role, kind) for kind in chain for role in roles(kind))] for chain in chains]
        self.sizes = [len(chain) for chain in tags]
        table = np.array([chain + [(-1, -1)] * (max(self.sizes) - len(chain)) for chain in tags])
        self.roles, self.types = table[..., 0], table[..., 1]  # [chains, tags]; the role of a filler is -1
        chain, tag = np.nonzero(self.roles > OUT)
        self._chain = np.zeros(self.types.max() + 1, np.int64)
        self._chain[self.types[chain, tag]] = chain
        self._tag = np.zeros((len(self._chain), 5), np.int64)  # [types, roles]; 0 where the type lacks the role
        self._tag[self.types[chain, tag], self.roles[chain, tag]] = tag

    def legal(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which tags may come first, [chains, tags]; follow which, [chains, from, to]; and come last."""
        real, free = self.roles >= OUT, (self.roles == OUT) | (self.roles == BEGIN)
        last = real & (self.roles != GAP)
        continues = (self.types[:, :, None] == self.types[:, None, :]) & (self.roles > BEGIN)[:, None, :]
        return free, continues | (last[:, :, None] & free[:, None, :]), last

    def write(self, gold: Spans, tokens: int) -> np.ndarray:
        """[chains, tokens] tags. Of entities that clash on a chain, the longest is kept."""
        gold = gold[(gold.pieces == 1) | (self._tag[gold.types, GAP] > 0)]
        gold = gold.shifted(self._chain[gold.types] * tokens)  # the chains lie end to end
        tags = np.zeros(len(self.sizes) * tokens, np.int64)
        widths = gold.last - gold.first
        shared = bounds_of(np.bincount(ranges(gold.first, widths), minlength=len(tags)) > 1)
        clashing = shared[gold.last] > shared[gold.first]
        self._paint(tags, gold[~clashing])
        for index in np.flatnonzero(clashing)[np.argsort(-widths[clashing], kind="stable")]:
            self._squeeze(tags, gold[index : index + 1])
        return tags.reshape(-1, tokens)

    def _paint(self, tags: np.ndarray, gold: Spans) -> None:
        widths, lengths = gold.last - gold.first, gold.ends - gold.starts
        tags[ranges(gold.first, widths)] = np.repeat(self._tag[gold.types, GAP], widths)
        tags[ranges(gold.starts, lengths)] = np.repeat(gold.spread(self._tag[gold.types, INSIDE]), lengths)
        tags[gold.first] = self._tag[gold.types, BEGIN]

    def _squeeze(self, tags: np.ndarray, entity: Spans) -> None:
        """Add one entity where its tokens are free, or where it is the tail of another of its type."""
        start, end, own = int(entity.starts[0]), int(entity.ends[-1]), self._tag[entity.types[0]]
        if not tags[start:end].any():
            self._paint(tags, entity)
        elif own[NEST] and not (end < len(tags) and tags[end] and tags[end] in own[INSIDE:]):
            tail = np.zeros(end - start, np.int64)
            self._paint(tail, entity.shifted(np.array([-start])))
            tail[0] = own[INSIDE]
            if (np.where(tags[start:end] == own[NEST], own[INSIDE], tags[start:end]) == tail).all():
                tags[start] = own[NEST]

    def read(self, tags: np.ndarray) -> Spans:
        """The entities of legal [chains, tokens] tags, with the chains end to end: position // tokens is the chain."""
        flat = (tags + np.arange(len(tags))[:, None] * self.roles.shape[1]).ravel()
        roles = self.roles.astype(np.int8).take(flat)
        starts = np.flatnonzero((roles == BEGIN) | (roles == NEST))
        stops = np.flatnonzero((roles > OUT) & np.append(roles[1:] <= BEGIN, True)) + 1
        ends = stops[np.cumsum(roles[starts] == BEGIN) - 1]
        spans = Spans.contiguous(self.types.take(flat[starts]), starts, ends, np.ones(len(starts), np.float32))
        gap = roles == GAP
        if not gap.any():
            return spans
        edges = np.flatnonzero(np.diff(gap)) + 1
        gap_starts, gap_ends = edges[0::2], edges[1::2]
        first = np.searchsorted(gap_starts, starts)
        pieces = np.searchsorted(gap_starts, ends) - first + 1
        bounds, following = bounds_of(pieces), ranges(first, pieces)  # the gap after each fragment
        fragment_starts, fragment_ends = gap_ends[following - 1], gap_starts.take(following, mode="clip")
        fragment_starts[bounds[:-1]], fragment_ends[bounds[1:] - 1] = starts, ends
        return Spans(spans.types, spans.scores, bounds, fragment_starts, fragment_ends)


def plan(gold: Spans, types: int) -> tuple[list[list[int]], list[int], list[int], bool]:
    """The arguments of the `Scheme` that ordered gold needs, and whether it ever gives one span two types."""
    first, last = gold.first, gold.last
    one, other = overlapping(first, last)
    least = np.maximum(1, _RARE * np.bincount(gold.types, minlength=types))
    pairs = Counter(map(frozenset, zip(gold.types[one].tolist(), gold.types[other].tolist(), strict=True)))
    clashes = {pair for pair, count in pairs.items() if len(pair) == 2 and count >= least[list(pair)].min()}
    chains: list[list[int]] = []
    for kind in sorted(range(types), key=lambda kind: -sum(kind in pair for pair in clashes)):
        free = [chain for chain in chains if not any(frozenset((kind, member)) in clashes for member in chain)]
        if free:
            free[0].append(kind)
        else:
            chains.append([kind])

    def common(entities: np.ndarray) -> list[int]:
        return np.flatnonzero(np.bincount(gold.types[entities], minlength=types) >= least).tolist()

    same_end, same_start = last[one] == last[other], first[one] == first[other]
    alike = gold.types[one] == gold.types[other]
    twins = bool(common(one[same_end & same_start & ~alike]))
    return (
        [sorted(chain) for chain in chains],
        common(one[alike & same_end & ~same_start]),
        common(gold.pieces > 1),
        twins,
    )
