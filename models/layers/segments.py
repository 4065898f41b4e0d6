"""Word boundaries from rjieba: an embedding at the encoder's input, and each word's pooled states beside its output."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from ..batches import Layout
from ..parts import Slot
from ..texts import Texts
from ..tokens import Tokens
from .base import Layer
from .word_list import SegmentingConfig, places, word_of_each

_GAIN = 0.2  # every token gets one of four rows, so at a head's rate they would soon drown the pretrained embeddings


class Config(SegmentingConfig):
    kind: str = "segments"
    size: int = Field(default=128, ge=1)  # of the pooled features

    def build(self, slot: Slot) -> Layer:
        return Segments(self, slot)


class Segments(Layer):
    def __init__(self, config: Config, slot: Slot) -> None:
        super().__init__(slot.width + config.size)
        self.segmenter = config.segmenter
        self.boundaries = nn.Parameter(torch.zeros(4, slot.embedding_width))
        self.narrow = nn.Linear(slot.width, config.size)

    def annotate(self, texts: Texts, tokens: Tokens) -> dict[str, np.ndarray]:
        return {"place": places(word_of_each(tokens, self.segmenter.starts(texts), texts))}

    def embed(self, features: dict[str, Tensor]) -> Tensor:
        chosen = features["place"][:, None] == torch.arange(4, device=self.boundaries.device)  # [tokens, 4]
        return chosen.to(self.boundaries.dtype) @ (_GAIN * self.boundaries)

    def forward(self, hidden: Tensor, layout: Layout, features: dict[str, Tensor]) -> Tensor:
        word = ((features["place"] % 2 == 1) | (layout.position == 0)).cumsum(0) - 1  # [tokens]
        narrow = self.narrow(hidden).float()  # [tokens, size]
        sums = torch.zeros_like(narrow).index_add_(0, word, narrow)  # a row for each word, and some to spare
        counts = narrow.new_zeros(len(word)).index_add_(0, word, narrow.new_ones(len(word)))
        return torch.cat([hidden, (sums.index_select(0, word) / counts[word, None]).to(hidden.dtype)], 1)
