"""The losses of span heads, over a band, in fp32.

Focal loss is Lin et al.'s (2017), GlobalPointer's is Su et al.'s (2022), negative sampling is Li et al.'s (2021) and
boundary smoothing is Zhu and Li's (2022). Smoothing, sampling and label weights combine with every loss.
"""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from ..batches import upload
from ..settings import Settings
from .band import Band

_MASKED = -1e30  # fp32 holds it


class LossConfig(Settings):
    loss: Literal["softmax", "sigmoid", "focal", "global-pointer"] | None = None  # None: softmax if no span has twins
    focal_gamma: float = Field(2.0, ge=0)
    label_weights: dict[str, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)  # of a type's gold spans
    negative_rate: float | None = Field(None, gt=0)  # learn from only `rate × length + 1` random non-gold spans
    negatives: int | None = Field(None, ge=1)  # or from this many for each text, drawn in proportion to their loss
    smoothing: float = Field(0.0, ge=0, le=0.5)  # the share of a gold span's mass that goes to its neighbours
    smoothing_distance: int = Field(1, ge=1, le=4)


class SpanLoss(nn.Module):
    """Logits are [tokens, width, outputs]. Under softmax, output 0 is "none" and the classes follow it."""

    weights: Tensor
    moves: Tensor

    def __init__(self, config: LossConfig, names: Sequence[str], width: int) -> None:
        """`names` has the type of each class."""
        super().__init__()
        self.config, self.exclusive = config, config.loss == "softmax"
        self.classes, self.outputs = len(names), len(names) + self.exclusive
        # Every class's logit counts for this much less, so that a new head starts from entities being rare.
        odds = math.log(1 + 4 * len(names) * min(width, config.negative_rate or width))
        self.shift = odds / 2 if config.loss == "global-pointer" else odds
        reach = range(-config.smoothing_distance, config.smoothing_distance + 1)
        moves = [(a, b, abs(a) + abs(b)) for a in reach for b in reach if 0 < abs(a) + abs(b) < reach.stop]
        self.register_buffer("moves", torch.tensor(moves).T, persistent=False)  # of the start, of the end, in all
        weights = torch.tensor([config.label_weights.get(name, 1.0) for name in names])
        self.register_buffer("weights", weights, persistent=False)

    def forward(self, logits: Tensor, cells: Tensor, band: Band) -> Tensor:
        """The mean over the sequences. `cells` is [3, spans]: the gold starts, offsets and classes."""
        logits, target = logits.float(), self.target(cells, band)
        wanted = target * self.weights if self.config.label_weights else target
        if self.exclusive:
            logs = torch.cat([logits[..., :1] + self.shift, logits[..., 1:]], 2).log_softmax(2)
            losses = -(wanted * logs[..., 1:]).sum(2) - (1 - target.sum(2)).clamp(min=0) * logs[..., 0]
            return losses.where(self.counted(losses, target, band), 0).sum() / len(band.layout)
        logits, unwanted = logits - self.shift, (1 - target).clamp(min=0)
        if self.config.loss == "global-pointer":
            counted = self.counted(logits.detach().amax(2).sigmoid(), target, band)[..., None]
            return (_ranking(-logits, wanted, band) + _ranking(logits, unwanted * counted, band)) / len(band.layout)
        losses = wanted * functional.softplus(-logits) + unwanted * functional.softplus(logits)
        if self.config.loss == "focal":
            losses = losses * (target - logits.sigmoid()).abs().clamp(min=1e-6) ** self.config.focal_gamma
        losses = losses.sum(2)
        return losses.where(self.counted(losses, target, band), 0).sum() / len(band.layout)

    def target(self, cells: Tensor, band: Band) -> Tensor:
        """[tokens, width, classes] the probabilities to learn."""
        starts, offsets, classes = cells
        places = (starts * band.width + offsets) * self.classes + classes
        target = torch.zeros(band.tokens * band.width * self.classes, device=cells.device)
        if self.config.smoothing:
            shares = self.shares(starts, offsets, band)
            steps = (self.moves[0] * (band.width - 1) + self.moves[1]) * self.classes
            target.index_add_(0, (places[:, None] + steps * (shares > 0)).flatten(), shares.flatten())
            target.index_add_(0, places, 1 - shares.sum(1))
        else:
            target.index_fill_(0, places, 1)
        return target.view(band.tokens, band.width, self.classes)

    def shares(self, starts: Tensor, offsets: Tensor, band: Band) -> Tensor:
        """[spans, moves] what smoothing gives each neighbour: nothing where there is no such span."""
        start_move, end_move, distance = self.moves
        moved = offsets[:, None] + end_move - start_move
        legal = (moved >= 0) & (moved < band.width) & (start_move >= -band.layout.position[starts, None])
        legal &= offsets[:, None] + end_move <= band.layout.remaining[starts, None]
        return legal * (self.config.smoothing / (4 * self.config.smoothing_distance) / distance)

    def counted(self, losses: Tensor, target: Tensor, band: Band) -> Tensor:
        """[tokens, width] the spans that this step learns from."""
        rate, layout = self.config.negative_rate, band.layout
        if rate is None and self.config.negatives is None:
            return band.valid
        gold = target.sum(2) > 0
        # The first k to arrive in a race of exponential clocks are a sample without replacement.
        speeds = torch.ones_like(losses) if rate else losses.detach().clamp(min=1e-12)
        keys = (speeds / torch.empty_like(speeds).exponential_()).where(band.valid & ~gold, 0)
        counts = (rate * layout.lengths + 1) if rate else np.full(len(layout), self.config.negatives)
        counts = np.minimum(counts.astype(np.int64), layout.longest * band.width)
        ranked = layout.pad(keys).flatten(1).topk(int(counts.max())).values
        least = ranked.gather(1, upload(counts[:, None] - 1, layout.device))  # [sequences, 1]
        return gold | (band.valid & (keys >= least[layout.sequence]))


def _ranking(logits: Tensor, weights: Tensor, band: Band) -> Tensor:
    """log(1 + Σ weight × exp(logit)) over the spans of each sequence and class, summed."""
    by_start = (logits + weights.log().clamp(min=_MASKED)).logsumexp(1)  # [tokens, classes]
    padded = band.layout.pad(by_start).masked_fill(~band.layout.mask[..., None], _MASKED)
    return functional.softplus(padded.logsumexp(1)).sum()
