"""A graph convolution between tokens and the lexicon's words that cover them.

A word's node gathers its tokens, and each token gathers the words that it begins, continues and ends, by an edge type
each. A word's tokens are neighbours, so both steps are shifts of the packed batch.
"""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from ..batches import Layout
from ..parts import Slot
from ..texts import Texts
from ..tokens import Tokens
from .base import Layer
from .word_list import WordList, WordListConfig


class Config(WordListConfig):
    kind: str = "gcn"
    rounds: int = Field(default=2, ge=1)
    longest: int = Field(default=5, ge=2, le=16)  # tokens in a word
    dropout: float = Field(default=0.1, ge=0, lt=1)

    def build(self, slot: Slot) -> Layer:
        return Gcn(self, slot)


class Gcn(Layer):
    """The tokens' nodes are set beside the encoder's states."""

    def __init__(self, config: Config, slot: Slot) -> None:
        size = config.size
        super().__init__(slot.width + size)
        self.config, self.words, self.dropout = config, WordList(config), nn.Dropout(config.dropout)
        self.enter = nn.Linear(slot.width, size)
        self.to_words = nn.ModuleList(nn.Linear(size, size) for _ in range(config.rounds))
        self.to_tokens = nn.ModuleList(nn.Linear(3 * size, size) for _ in range(config.rounds))

    def initialise(self) -> None:
        self.words.read_vectors()

    def annotate(self, texts: Texts, tokens: Tokens) -> dict[str, np.ndarray]:
        return {"graph": self.words.matches(texts, tokens, self.config.longest)}

    def forward(self, hidden: Tensor, layout: Layout, features: dict[str, Tensor]) -> Tensor:
        words = self.words.within(features["graph"], layout)  # [tokens, lengths]
        nodes = self.enter(hidden)  # [tokens, size]
        own, real = self.words(words).to(nodes.dtype), (words > 0)[..., None]  # [tokens, lengths, size or 1]
        degrees = _spread(real.to(nodes.dtype)).clamp(min=1)
        for to_words, to_tokens in zip(self.to_words, self.to_tokens, strict=True):
            word_nodes = functional.relu(_means(to_words(nodes), self.config.longest) + own) * real
            nodes = nodes + self.dropout(functional.relu(to_tokens((_spread(word_nodes) / degrees).flatten(1))))
        return torch.cat([hidden, nodes.to(hidden.dtype)], 1)


def _shifted(packed: Tensor, by: int) -> Tensor:
    """Row i is row `i - by`, or zero where there is none. The caller masks what came from another sequence."""
    padded = functional.pad(packed, (0, 0, max(by, 0), max(-by, 0)))
    return padded[: len(packed)] if by > 0 else padded[-by:]


def _means(tokens: Tensor, longest: int) -> Tensor:
    """[tokens, lengths, size] the mean of the 2, 3, ... tokens from each on."""
    total, means = tokens, []
    for by in range(1, longest):
        total = total + _shifted(tokens, -by)
        means.append(total / (by + 1))
    return torch.stack(means, 1)


def _spread(words: Tensor) -> Tensor:
    """[tokens, lengths, size], by first token, to [tokens, 3, size]: sums of the words begun, continued and ended."""
    longer = inside = ending = torch.zeros_like(words[:, 0])
    for by, word in reversed(list(enumerate(words.unbind(1), 1))):
        inside, ending = inside + _shifted(longer, by), ending + _shifted(word, by)
        longer = longer + word
    return torch.stack([longer, inside, ending], 1)
