"""Efficient GlobalPointer (Su et al. 2022): one query and key for all types, and a start and end bias for each."""

from torch import Tensor, nn

from ..parts import Slot
from . import global_pointer
from .band import Band, at_ends
from .banded import BandedHead
from .base import Encoded, Head


class Config(global_pointer.Config):
    kind: str = "efficient_global_pointer"

    def build(self, slot: Slot) -> Head:
        return EfficientGlobalPointer(self, slot)


class EfficientGlobalPointer(BandedHead):
    def __init__(self, config: Config, slot: Slot) -> None:
        super().__init__(config, slot)
        self.relative = config.relative_position
        self.project, self.biases = nn.Linear(slot.width, 2 * config.size), nn.Linear(2 * config.size, 2 * self.outputs)

    def score(self, encoded: Encoded, band: Band) -> Tensor:
        vectors = self.project(self.dropout(encoded.hidden))  # [tokens, 2 * size]
        starts, ends = (self.biases(vectors) / 2).chunk(2, 1)
        logits = starts[:, None] + at_ends(ends, band.tokens, band.width)
        # Added to "none" too, the shared term would cancel in a softmax.
        logits[..., int(self.loss.exclusive) :] += global_pointer.point(
            vectors.unflatten(1, (1, 2, -1)), band, self.relative
        )
        return logits
