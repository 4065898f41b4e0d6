"""Iterated dilated convolutions (Strubell et al., 2017): one block applied several times, its outputs side by side."""

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from ..batches import Layout
from ..parts import Slot
from .base import Layer, LayerConfig


class Config(LayerConfig):
    kind: str = "idcnn"
    size: int = Field(default=128, ge=1)  # filters
    blocks: int = Field(default=4, ge=1)
    dilations: tuple[PositiveInt, ...] = Field(default=(1, 1, 2), min_length=1)
    dropout: float = Field(default=0.2, ge=0, lt=1)

    def build(self, slot: Slot) -> Layer:
        return Idcnn(self, slot)


def _neighbours(layout: Layout, by: int) -> Tensor:
    """[tokens * 3] each token between those so far from it, counted from 1. 0 stands for one outside its sequence."""
    own = torch.arange(1, layout.tokens + 1, device=layout.device)
    return torch.stack([(own - by) * (layout.position >= by), own, (own + by) * (layout.remaining >= by)], 1).flatten()


class Idcnn(Layer):
    """A convolution of width 3 is one product over each packed token and its two neighbours, so nothing is padded."""

    def __init__(self, config: Config, slot: Slot) -> None:
        super().__init__(config.blocks * config.size)
        self.config, self.dropout = config, nn.Dropout(config.dropout)
        self.enter, self.norm = nn.Linear(slot.width, config.size), nn.LayerNorm(config.size)
        self.convolutions = nn.ModuleList(nn.Linear(3 * config.size, config.size) for _ in config.dilations)

    def forward(self, hidden: Tensor, layout: Layout, features: dict[str, Tensor]) -> Tensor:
        dilations = self.config.dilations
        around = {by: _neighbours(layout, by) for by in set(dilations)}
        hidden, outputs = self.enter(hidden), []  # [tokens, size]
        for _ in range(self.config.blocks):
            change = hidden
            for convolution, by in zip(self.convolutions, dilations, strict=True):
                triples = functional.pad(change, (0, 0, 1, 0)).index_select(0, around[by])
                change = convolution(triples.view(len(change), -1)).relu()
            hidden = self.norm(hidden + self.dropout(change)).to(change.dtype)
            outputs.append(hidden)
        return self.dropout(torch.cat(outputs, 1))
