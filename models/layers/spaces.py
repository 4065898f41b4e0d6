"""Tells the encoder which tokens follow white space.

The tokenizer drops spaces, yet in a Chinese title they often mark an entity's edge, and a word that was cut between
letters and digits would otherwise read like two words. This costs no token.
"""

import numpy as np
import torch
from torch import Tensor, nn

from ..parts import Slot
from ..texts import Texts, is_space
from ..tokens import Tokens
from .base import Layer, LayerConfig


class Config(LayerConfig):
    kind: str = "spaces"

    def build(self, slot: Slot) -> Layer:
        return Spaces(slot)


class Spaces(Layer):
    def __init__(self, slot: Slot) -> None:
        super().__init__(slot.width)
        self.embedding = nn.Parameter(torch.zeros(slot.embedding_width))

    def annotate(self, texts: Texts, tokens: Tokens) -> dict[str, np.ndarray]:
        spaced = is_space(texts.points[tokens.starts - 1])
        spaced[tokens.bounds[:-1][np.diff(tokens.bounds) > 0]] = False
        return {"spaced": spaced}

    def embed(self, features: dict[str, Tensor]) -> Tensor:
        table, device = nn.functional.pad(self.embedding[None], (0, 0, 1, 0)), self.embedding.device.type
        if torch.is_autocast_enabled(device) and not table.requires_grad:  # a gradient is summed in fp32
            table = table.to(torch.get_autocast_dtype(device))
        return table.index_select(0, features["spaced"].int())
