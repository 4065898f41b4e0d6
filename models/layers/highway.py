"""A highway that all tasks share beside one of each task's own (Srivastava et al. 2015; Cao et al. 2018)."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from ..batches import Layout
from ..parts import Slot
from .base import Layer, LayerConfig

SHARED = "highway.shared"  # the feature under which training leaves the shared highway's output


class Config(LayerConfig):
    kind: str = "highway"
    inner_width: PositiveInt = 128

    def build(self, slot: Slot) -> Layer:
        return Highways(slot.width, self.inner_width)


class Highway(nn.Module):
    """y = h(x) t(x) + x (1 - t(x)). The gate t starts nearly shut, so that the encoder's states pass through."""

    def __init__(self, width: int, inner_width: int) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(width, inner_width), nn.Linear(inner_width, 2 * width)
        nn.init.constant_(self.up.bias[width:], -2.0)

    def forward(self, hidden: Tensor) -> Tensor:
        change, gate = self.up(functional.gelu(self.down(hidden))).chunk(2, 1)  # each [tokens, width]
        return torch.lerp(hidden.to(change.dtype), change, gate.sigmoid())


class Highways(Layer):
    def __init__(self, width: int, inner_width: int) -> None:
        super().__init__(width)
        self.shared, self.private = Highway(width, inner_width), Highway(width, inner_width)

    def for_another_task(self) -> "Highways":
        other = Highways(self.width, self.shared.down.out_features)
        other.shared = self.shared
        return other

    def forward(self, hidden: Tensor, layout: Layout, features: dict[str, Tensor]) -> Tensor:
        shared = self.shared(hidden)
        if self.training:
            features[SHARED] = shared
        return shared.lerp(self.private(hidden), 0.5)
