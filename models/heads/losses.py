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


class LossConfig(Settings):
    loss: Literal["softmax", "sigmoid", "focal", "global-pointer"] | None = None  # None: softmax if no span has twins
    focal_gamma: float = Field(default=2.0, ge=0)
    label_weights: dict[str, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)  # of a type's gold spans
    negative_rate: float | None = Field(default=None, gt=0)  # learn from only `rate × length + 1` random non-gold spans
    negatives: int | None = Field(default=None, ge=1)  # or from this many a text, likely mistakes most often
    smoothing: float = Field(default=0.0, ge=0, le=0.5)  # the share of a gold span's mass that goes to its neighbours
    smoothing_distance: int = Field(default=1, ge=1, le=4)


class SpanLoss(nn.Module):
    """Logits are [tokens, width, outputs]. Under softmax, output 0 is "none" and the classes follow it."""

    weights: Tensor
    shifts: Tensor
    moves: Tensor
    table: Tensor

    def __init__(self, config: LossConfig, names: Sequence[str], width: int) -> None:
        """`names` has the type of each class."""
        super().__init__()
        self.config, self.exclusive = config, config.loss == "softmax"
        self.classes, self.outputs = len(names), len(names) + self.exclusive
        # Every class's logit counts for this much less, so that a new head starts from entities being rare.
        odds = math.log(1 + 4 * len(names) * min(width, config.negative_rate or width))
        self.shift = odds / 2 if config.loss == "global-pointer" else odds
        moves, table = _smoothing(config.smoothing, config.smoothing_distance if config.smoothing else 0, width)
        buffers = {
            "weights": torch.tensor([config.label_weights.get(name, 1.0) for name in names]),
            "shifts": torch.tensor([0.0] * self.exclusive + [self.shift] * self.classes),
            "moves": moves * self.classes,
            "table": table,
        }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def forward(self, logits: Tensor, cells: Tensor, band: Band) -> Tensor:
        """The mean over the sequences. `cells` is [3, spans]: the gold starts, offsets and classes."""
        logits, target = logits - self.shifts.float(), self.target(cells, band)
        wanted = target * self.weights if self.config.label_weights else target
        if self.exclusive:
            logs = logits.log_softmax(2)
            none = (1 - target.sum(2, keepdim=True)).relu_() * self.counted(logs.detach()[..., 1:], target, band)
            return (torch.cat([none, wanted], 2) * logs).sum() / -len(band.layout)
        # Each class of each span can err in two ways: by too low a logit, and by too high a one.
        unwanted = (1 - target).relu_() * self.counted(logits.detach(), target, band)
        errors, weights = torch.cat([-logits, logits], 2), torch.cat([wanted, unwanted], 2)
        if self.config.loss == "global-pointer":
            # Its log-sum-exps are over a whole sequence. In float64 they need no maximum taken out first.
            terms = (errors.double().clamp(max=600).exp() * weights).sum(1)
            losses = (
                terms.new_zeros(len(band.layout), 2 * self.classes).index_add(0, band.layout.sequence, terms).log1p()
            )
        else:
            losses = functional.softplus(errors) * weights
        if self.config.loss == "focal":
            losses = losses * ((target - logits.sigmoid()).abs().clamp(min=1e-6) ** self.config.focal_gamma).tile(2)
        return losses.sum().float() / len(band.layout)

    def target(self, cells: Tensor, band: Band) -> Tensor:
        """[tokens, width, classes] the probabilities to learn."""
        starts, offsets, classes = cells
        places = classes.add(offsets.add(starts, alpha=band.width), alpha=self.classes)
        target = torch.zeros(band.tokens * band.width * self.classes, device=cells.device)
        if self.config.smoothing:
            steps = self.moves[1].add(self.moves[0], alpha=band.width - 1)
            places = (places[:, None] + steps).clamp_(0, len(target) - 1)  # a move out of the band has no share
            target.index_add_(0, places.flatten(), self.shares(starts, offsets, band).flatten())
        else:
            target.index_fill_(0, places, 1)
        return target.view(band.tokens, band.width, self.classes)

    def shares(self, starts: Tensor, offsets: Tensor, band: Band) -> Tensor:
        """[spans, moves] what smoothing leaves each span, and then what it gives each of its neighbours."""
        before, after = band.layout.position[starts], band.layout.remaining[starts] - offsets
        most = len(self.table) - 1
        return self.table[before.clamp_(max=most), after.clamp_(max=most), offsets].float()

    def counted(self, logits: Tensor, target: Tensor, band: Band) -> Tensor:
        """[tokens, width, 1] the spans that this step learns from."""
        rate, layout = self.config.negative_rate, band.layout
        if rate is None and self.config.negatives is None:
            return band.valid[..., None]
        gold = target.any(2)
        # The first k to arrive in a race of exponential clocks are a sample without replacement.
        times = logits.new_empty(gold.shape).exponential_()
        speeds = 1.0 if rate else logits.amax(2).clamp(-30, 0).exp()
        keys = (speeds / times).where(band.valid & ~gold, 0)
        counts = (rate * layout.lengths + 1) if rate else np.full(len(layout), self.config.negatives)
        counts = np.minimum(counts.astype(np.int64), layout.longest * band.width)
        ranked = layout.pad(keys).flatten(1).topk(int(counts.max())).values
        least = ranked.gather(1, upload(counts[:, None] - 1, layout.device))  # [sequences, 1]
        return (gold | (band.valid & (keys >= least[layout.sequence])))[..., None]


def _smoothing(mass: float, distance: int, width: int) -> tuple[Tensor, Tensor]:
    """[2, moves] of a span's start and end, and the share of each, [tokens before, tokens after, offset, moves].

    The first move stays in place, and keeps the mass of those that lead to no span.
    """
    reach = range(-distance, distance + 1)
    moves = torch.tensor([(0, 0), *((a, b) for a in reach for b in reach if 0 < abs(a) + abs(b) <= distance)]).T
    (start, end), room = moves[:, 1:], torch.arange(distance + 1)
    offsets = torch.arange(width)[:, None] + end - start
    legal = (offsets >= 0) & (offsets < width) & (-start <= room[:, None, None, None]) & (end <= room[:, None, None])
    shares = legal * (mass / (4 * distance * (start.abs() + end.abs())))
    return moves, torch.cat([1 - shares.sum(3, keepdim=True), shares], 3)
