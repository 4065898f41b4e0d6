"""The interface of a layer: a feature that joins the encoder's input, a context layer on its output, or both."""

from abc import ABC, abstractmethod

from torch import Tensor

from ..batches import Layout
from ..parts import Part, PartConfig, Slot


class Layer(Part):
    """Sees the texts' own tokens, packed, with the `features` that `annotate` made for them. Runs under autocast."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width  # of what `forward` returns

    def embed(self, features: dict[str, Tensor]) -> Tensor | None:
        """[tokens, embedding width] to add to the encoder's input embeddings."""
        return None

    def forward(self, hidden: Tensor, layout: Layout, features: dict[str, Tensor]) -> Tensor:
        """[tokens, slot width] to [tokens, width]."""
        return hidden


class LayerConfig(PartConfig, ABC):
    @abstractmethod
    def build(self, slot: Slot) -> Layer: ...
