"""Encoder, layers and head as one module."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from .batches import Batch, Layout, pack, wait
from .encoders.base import Encoder
from .heads.base import Encoded, Head, HeadConfig, Targets
from .layers.base import Layer, LayerConfig
from .parts import Part, Slot
from .ragged import bounds_of
from .texts import Texts
from .tokens import Tokenizer, Tokens


class Network(nn.Module):
    def __init__(self, tokenizer: Tokenizer, encoder: Encoder, layers: Sequence[Layer], head: Head) -> None:
        super().__init__()
        self.tokenizer, self.encoder, self.layers, self.head = tokenizer, encoder, nn.ModuleList(layers), head
        self._descriptions: Tensor | None = None

    @classmethod
    def assemble(
        cls,
        tokenizer: Tokenizer,
        types: Sequence[str],
        encoder: Encoder,
        layers: Sequence[LayerConfig],
        head: HeadConfig,
    ) -> Self:
        """New layers and a new head on an encoder, which other networks may share."""
        slot, built = Slot(encoder.width, encoder.embedding_width, tuple(types), tokenizer, encoder.width), []
        for config in layers:
            built.append(config.build(slot))
            slot = replace(slot, width=built[-1].width)
        return cls(tokenizer, encoder, built, head.build(slot))

    @property
    def stack(self) -> list[Layer]:
        return [layer for layer in self.layers if isinstance(layer, Layer)]

    @property
    def parts(self) -> list[Part]:
        return [self.encoder, *self.stack, self.head]

    @property
    def room(self) -> int:
        """The most tokens of text that fit in one sequence."""
        closing = len(self.tokenizer.closing)
        question = max((len(question) + closing for question in self.head.questions), default=0)
        return self.encoder.longest - len(self.tokenizer.opening) - closing - question

    def cost(self, lengths: np.ndarray) -> np.ndarray:
        """About how many inputs the encoder reads for windows of these lengths."""
        questions = self.head.questions
        return (lengths + 2) * max(1, len(questions)) + sum(len(question) + 1 for question in questions)

    def annotate(self, texts: Texts, tokens: Tokens) -> dict[str, np.ndarray]:
        return {name: values for part in self.parts for name, values in part.annotate(texts, tokens).items()}

    def pack(
        self,
        ids: np.ndarray,
        starts: np.ndarray,
        lengths: np.ndarray,
        device: torch.device,
        features: dict[str, np.ndarray],
    ) -> Batch:
        head = self.head
        return pack(self.tokenizer, ids, starts, lengths, device, features, head.questions, head.question_first)

    def encode(self, batch: Batch) -> Encoded:
        extras = [extra for layer in self.stack if (extra := layer.embed(batch.features)) is not None]
        states = self.encoder(batch, sum(extras[1:], extras[0]) if extras else None)  # [inputs, width]
        hidden = states.index_select(0, batch.text)
        for layer in self.stack:
            hidden = layer(hidden, batch.copies, batch.features)
        summary = states.index_select(0, batch.inputs.bounds[:-1])
        return Encoded(hidden, batch.windows, batch.copies, summary, batch.features, self.describe(hidden.device))

    def forward(self, batch: Batch, targets: Targets) -> Tensor:
        return self.head(self.encode(batch), targets)

    def train(self, mode: bool = True) -> Self:
        self._descriptions = None
        return super().train(mode)

    def describe(self, device: torch.device) -> tuple[Tensor, Layout] | None:
        """The encoder's states for the head's descriptions, if it has any. Inference computes them once."""
        if not self.head.descriptions:
            return None
        lengths, states = np.array([len(ids) for ids in self.head.descriptions]), self._descriptions
        if states is None:
            ids = np.concatenate(self.head.descriptions)
            batch = pack(self.tokenizer, ids, bounds_of(lengths)[:-1], lengths, device)
            states = self.encoder(batch, None).index_select(0, batch.text)
            if not self.training and not torch.is_grad_enabled():
                wait(device)  # other threads will read it from their own streams
                self._descriptions = states
        return states, Layout(lengths, device)
