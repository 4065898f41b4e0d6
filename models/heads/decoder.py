"""Between entities and the cells of a band. Thresholding and selection run on the device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..batches import Layout, upload, wait
from ..spans import Spans
from .band import Band
from .shapes import ShapeConfig

MOST_PER_START = 16  # bounds the work that an untrained head can cause


class Found(NamedTuple):
    """Candidate spans on the device, ordered by start."""

    classes: Tensor
    starts: Tensor
    offsets: Tensor  # of the last token from the first
    scores: Tensor  # probabilities, in fp32

    def on_host(self) -> Spans:
        places = torch.stack([self.classes, self.starts, self.starts + self.offsets + 1])
        wait(places.device)
        classes, starts, ends = places.cpu().numpy()
        return Spans.contiguous(classes, starts, ends, self.scores.cpu().numpy())


def above(strength: Tensor, band: Band, floor: float) -> tuple[Tensor, Tensor, Tensor]:
    """The starts, offsets and classes where [tokens, width, classes] exceeds `floor`: each start's strongest few."""
    passing = (strength > floor) & band.valid[..., None]
    most = passing.sum((1, 2)).amax()
    wait(passing.device)
    if int(most) > MOST_PER_START:
        best = strength.masked_fill(~passing, -torch.inf).flatten(1).topk(MOST_PER_START).indices
        passing &= passing.new_zeros(len(best), passing[0].numel()).scatter_(1, best, True).view(passing.shape)
    starts, offsets, classes = passing.nonzero().unbind(1)
    return starts.contiguous(), offsets, classes


class Decoder(nn.Module):
    """Takes candidates greedily by score, and rejects those that overlap a taken one in a way that the data doesn't."""

    may_hold: Tensor

    def __init__(self, config: ShapeConfig, types: Sequence[str]) -> None:
        super().__init__()
        if config.width is None:
            raise ValueError("the head's config is not fitted to any data")
        self.width, self.twins, self.free = config.width, bool(config.twins), config.overlap == "any"
        self.gaps = config.gaps(types)
        may_hold = torch.zeros(self.gaps.classes, self.gaps.classes, dtype=torch.bool)  # [outer, inner]
        if config.overlap == "nested":
            may_hold.fill_(config.nestings is None)
            for outer, inner in config.nestings or ():
                may_hold[types.index(outer), types.index(inner)] = True
        self.register_buffer("may_hold", may_hold, persistent=False)

    def band(self, layout: Layout) -> Band:
        return Band(layout, self.width)

    def cells(self, gold: Spans, layout: Layout) -> Tensor:
        """[3, spans] on the device: the start, offset and class of each extent and hole that fits the band."""
        spans = self.gaps.encode(gold[gold.last - gold.first <= self.width])
        cells = np.stack([spans.starts, spans.ends - spans.starts - 1, spans.types])
        keys = cells[0] * self.width + cells[1]
        cells = cells[:, np.unique(keys * self.gaps.classes + cells[2] if self.twins else keys, return_index=True)[1]]
        earlier = np.arange(cells.shape[1]) - np.searchsorted(cells[0], cells[0])
        return upload(cells[:, earlier < MOST_PER_START], layout.device)

    def recover(self, cells: Tensor) -> Spans:
        starts, offsets, classes = cells
        return self.entities(Found(classes, starts, offsets, torch.ones(len(starts), device=cells.device)))

    def threshold(self, logits: Tensor, band: Band, floor: float = 0.0, shift: float = 0.0) -> Found:
        """Candidates from [tokens, width, classes] independent logits, `shift` too high, where they exceed `floor`."""
        starts, offsets, classes = above(logits if self.twins else logits.amax(2, keepdim=True), band, floor + shift)
        if self.twins:
            picked = logits[starts, offsets, classes]
        else:
            picked, classes = logits[starts, offsets].max(1)
        return Found(classes, starts, offsets, (picked.float() - shift).sigmoid())

    def threshold_softmax(self, logits: Tensor, band: Band, floor: float = 0.0, shift: float = 0.0) -> Found:
        """The same where class 0 is "none": a span's best type must beat it by `floor`."""
        starts, offsets, _ = above(logits[..., 1:].amax(2, keepdim=True) - logits[..., :1], band, floor + shift)
        rows = logits[starts, offsets].float()  # [candidates, 1 + classes]
        rows[:, 0] += shift
        scores, classes = rows.softmax(1)[:, 1:].max(1)
        return Found(classes, starts, offsets, scores)

    def entities(self, found: Found) -> Spans:
        return self.gaps.subtract(self.select(found))

    def select(self, found: Found) -> Spans:
        """The candidates that stand, as contiguous spans of their classes. Holes clash with nothing."""
        if self.free or len(found.starts) < 2:
            return found.on_host()
        one, other = _overlapping(found)
        if not len(one):
            return found.on_host()
        scores = found.scores.nan_to_num()  # NaN has no rank, and the rounds below might never settle
        clashes, ahead = self._clashes(found, one, other), scores[one] >= scores[other]
        winner, loser = one.where(ahead, other), other.where(ahead, one)
        # A candidate stands if no better one that stands clashes with it. Repeating that for all of them at once
        # settles on the greedy choice, usually in the second round.
        stands, changed = torch.ones_like(found.starts, dtype=torch.bool), True
        while changed:
            beaten = torch.zeros_like(found.starts).index_add_(0, loser, (stands[winner] & clashes).long())
            before, stands = stands, beaten == 0
            changed = (before != stands).any()
            wait(stands.device)
        kept = stands.nonzero()[:, 0]
        return Found(*(values[kept] for values in found)).on_host()

    def _clashes(self, found: Found, one: Tensor, other: Tensor) -> Tensor:
        table = torch.stack([found.classes, found.starts, found.starts + found.offsets])
        (kind, start, end), (other_kind, other_start, other_end) = table[:, one], table[:, other]
        holds, held = end >= other_end, (start == other_start) & (end <= other_end)
        allowed = (holds & (held | self.may_hold[kind, other_kind])) | (held & self.may_hold[other_kind, kind])
        return ~allowed & (torch.maximum(kind, other_kind) < self.gaps.types)


def _overlapping(found: Found) -> tuple[Tensor, Tensor]:
    """Every two candidates that share a token, the earlier first."""
    device = found.starts.device
    stops = torch.searchsorted(found.starts, found.starts + found.offsets, right=True)
    counts = stops - torch.arange(1, len(stops) + 1, device=device)
    totals = counts.cumsum(0)
    wait(device)
    pairs = torch.arange(int(totals[-1]), device=device)
    one = torch.searchsorted(totals, pairs, right=True)
    return one, pairs + (stops - totals)[one]
