"""What the token-pair and span heads share. Each of them only says how a span is scored."""

import math
from abc import ABC, abstractmethod
from typing import Self

from pydantic import Field
from torch import Tensor, nn

from ..batches import Layout
from ..corpus import Corpus
from ..parts import Slot
from ..spans import Spans
from .band import Band
from .base import Encoded, Head, Targets
from .decoder import Decoder, Found
from .losses import LossConfig, SpanLoss
from .shapes import ShapeConfig

_KNEE = 16  # how sharply a score with its smoothing undone bends towards 1


class BandedConfig(ShapeConfig, LossConfig, ABC):
    relative_position: bool = True
    dropout: float = Field(default=0.1, ge=0, lt=1)
    threshold: float = Field(default=0.5, gt=0, lt=1)  # the least probability of a span's type, against "none"

    def fitted(self, corpus: Corpus) -> Self:
        self.check_types(list(self.label_weights), corpus.types)
        config = super().fitted(corpus)
        config = config.where_open(loss="sigmoid" if config.twins else "softmax")
        return config.model_copy(update={"twins": False}) if config.loss == "softmax" else config


class BandedHead(Head, ABC):
    def __init__(self, config: BandedConfig, slot: Slot) -> None:
        super().__init__()
        self.decoder, self.dropout = Decoder(config, slot.types), nn.Dropout(config.dropout)
        self.loss = SpanLoss(config, [slot.types[kind] for kind in self.decoder.gaps.owners], self.decoder.width)
        self.outputs = self.loss.outputs
        least = config.threshold * (1 - config.smoothing)
        self._floor = math.log(least / (1 - least))

    @abstractmethod
    def score(self, encoded: Encoded, band: Band) -> Tensor:
        """[tokens, band.width, outputs] logits, in any precision and memory order."""

    def targets(self, gold: Spans, layout: Layout) -> Targets:
        return {"cells": self.decoder.cells(gold, layout)}

    def recover(self, targets: Targets, layout: Layout) -> Spans:
        return self.decoder.recover(targets["cells"])

    def forward(self, encoded: Encoded, targets: Targets) -> Tensor:
        band = self.decoder.band(encoded.layout)
        return self.loss(self.score(encoded, band), targets["cells"], band)

    def decode(self, encoded: Encoded) -> Spans:
        band = self.decoder.band(encoded.layout)
        return self.decoder.entities(self.candidates(self.score(encoded, band), band))

    def candidates(self, logits: Tensor, band: Band) -> Found:
        threshold = self.decoder.threshold_softmax if self.loss.exclusive else self.decoder.threshold
        found = threshold(logits, band, self._floor, self.loss.shift)
        if not self.loss.config.smoothing:
            return found
        # A certain entity was taught only the mass that smoothing left it, which depends on its neighbours.
        ratio = found.scores / self.loss.shares(found.starts, found.offsets, band)[:, 0]
        return found._replace(scores=ratio * (1 + ratio**_KNEE) ** (-1 / _KNEE))
