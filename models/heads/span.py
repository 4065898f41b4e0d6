"""SpERT's span classifier (Eberts and Ulges 2020): the max-pooled span, a width embedding and [CLS].

States are narrowed before they are pooled. The span's first and last states join the classifier, because a maximum
does not say where in the span it was found.
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from ..parts import Slot
from .band import Band, aligned, at_ends, filled
from .banded import BandedConfig, BandedHead
from .base import Encoded, Head
from .biaffine import WidthBias


class Config(BandedConfig):
    kind: str = "span"
    size: int = Field(default=256, ge=1)  # of the pooled states
    width_size: int = Field(default=25, ge=1)
    negatives: int | None = Field(default=100, ge=1)

    def build(self, slot: Slot) -> Head:
        return Span(self, slot)


class Span(BandedHead):
    def __init__(self, config: Config, slot: Slot) -> None:
        super().__init__(config, slot)
        self.narrow, self.classify = nn.Linear(slot.width, config.size), nn.Linear(config.size, aligned(self.outputs))
        self.edges = nn.Linear(slot.width, 2 * self.outputs, bias=False)
        self.context = nn.Linear(slot.encoder_width, self.outputs, bias=False)
        self.widths = (
            WidthBias(self.decoder.width, config.width_size, self.outputs) if config.relative_position else None
        )
        nn.init.zeros_(self.context.weight)

    def score(self, encoded: Encoded, band: Band) -> Tensor:
        hidden = self.dropout(encoded.hidden)
        starts, ends = self.edges(hidden).chunk(2, 1)  # [tokens, outputs]
        starts = starts + self.context(self.dropout(encoded.summary)).index_select(0, band.layout.sequence)
        logits = self._pooled(self.narrow(hidden), band)[..., : self.outputs] + starts[:, None]
        logits += at_ends(ends, band.tokens, band.width)
        return logits if self.widths is None else logits.add_(self.widths(band))

    def _pooled(self, states: Tensor, band: Band) -> Tensor:
        """The classifier on a running maximum over the widths, for all starts at once."""
        if states.requires_grad:  # few kernels, forward and backward
            return self.classify(at_ends(states, band.tokens, band.width).cummax(1).values)
        running, states, logits = states.clone(), filled(states, band.tokens + band.width), []
        for offset in range(band.width):  # little memory
            logits.append(self.classify(torch.maximum(running, states[offset : offset + band.tokens], out=running)))
        return torch.stack(logits, 1)
