"""Additive token pairs (Bekoulis et al. 2018): tanh(start + end + distance), then a linear classifier.

A projection of two concatenated states is the sum of two projections, so each token is projected once.
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from ..parts import Slot
from .band import Band, aligned, at_ends, rows_at_once
from .banded import BandedConfig, BandedHead
from .base import Encoded, Head


class Config(BandedConfig):
    kind: str = "additive"
    size: int = Field(default=192, ge=1)

    def build(self, slot: Slot) -> Head:
        return Additive(self, slot)


class Additive(BandedHead):
    def __init__(self, config: Config, slot: Slot) -> None:
        super().__init__(config, slot)
        self.project, self.classify = (
            nn.Linear(slot.width, 2 * config.size),
            nn.Linear(config.size, aligned(self.outputs)),
        )
        self.distances = (
            nn.Parameter(0.1 * torch.randn(self.decoder.width, config.size)) if config.relative_position else None
        )

    def score(self, encoded: Encoded, band: Band) -> Tensor:
        starts, ends = self.project(self.dropout(encoded.hidden)).chunk(2, 1)  # [tokens, size]
        size = starts.shape[1]
        distances = starts.new_zeros(band.width, size) if self.distances is None else self.distances[: band.width]
        distances, rows = distances.to(starts.dtype), rows_at_once(band.tokens, band.width * size, starts)
        chunks = zip(starts.split(rows), at_ends(ends, band.tokens, band.width).split(rows), strict=True)
        logits = [self.classify((start[:, None] + distances).add_(end).tanh_()) for start, end in chunks]
        return torch.cat(logits)[..., : self.outputs]
