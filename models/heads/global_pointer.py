"""GlobalPointer (Su et al. 2022): for each type, a query at the span's start times a key at its end."""

from typing import Self

import torch
from pydantic import Field
from torch import Tensor, nn

from ..corpus import Corpus
from ..parts import Slot
from .band import Band, products
from .banded import BandedConfig, BandedHead
from .base import Encoded, Head
from .rotary import rotate


class Config(BandedConfig):
    kind: str = "global_pointer"
    size: int = Field(default=64, ge=2, multiple_of=2)  # of a query or a key

    def fitted(self, corpus: Corpus) -> Self:
        return super(Config, self.where_open(loss="global-pointer")).fitted(corpus)

    def build(self, slot: Slot) -> Head:
        return GlobalPointer(self, slot)


def point(vectors: Tensor, band: Band, relative: bool) -> Tensor:
    """[tokens, width, heads] scaled products, from [tokens, heads, 2, size] queries and keys."""
    heads, size = vectors.shape[1], vectors.shape[3]
    if vectors.is_cuda and not vectors.requires_grad and vectors.dtype != torch.float32 and size in (32, 64, 128):
        from ..kernels import pointer

        return pointer.products(vectors, band.width, relative)
    if relative:
        vectors = rotate(vectors.flatten(1, 2), band.layout.position).unflatten(1, (heads, 2))
    queries, keys = vectors.unbind(2)
    return products(queries, keys, band.tokens, band.width) * size**-0.5


class GlobalPointer(BandedHead):
    def __init__(self, config: Config, slot: Slot) -> None:
        super().__init__(config, slot)
        self.relative, self.project = config.relative_position, nn.Linear(slot.width, self.outputs * 2 * config.size)
        nn.init.zeros_(self.project.bias)

    def score(self, encoded: Encoded, band: Band) -> Tensor:
        vectors = self.project(self.dropout(encoded.hidden)).unflatten(1, (self.outputs, 2, -1))
        return point(vectors, band, self.relative)
