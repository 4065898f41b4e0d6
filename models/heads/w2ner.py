"""W2NER (Li et al. 2022): entities as relations between tokens, so that they may share fragments.

The upper triangle of the grid links a token to its entity's next one, and the lower holds the type at [tail, head].
"""

import math
from typing import Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from ..batches import Layout, upload
from ..corpus import Corpus
from ..layers import bilstm
from ..parts import Slot
from ..spans import Spans
from .band import Band
from .banded import BandedConfig, BandedHead
from .base import Encoded, Head, Targets
from .biaffine import Pairs
from .decoder import Found, above
from .grid import Grid
from .paths import Paths, links_of


class Config(BandedConfig):
    kind: str = "w2ner"
    size: int = Field(default=512, ge=2, multiple_of=2)  # of the BiLSTM's states, unless its input is narrower
    channels: int = Field(default=96, ge=1)
    fragments: int | None = Field(default=None, ge=1)  # the most in one entity
    dropout: float = Field(default=0.33, ge=0, lt=1)
    gapped: tuple[str, ...] | None = Field(default=(), max_length=0)  # links do the work of gap types

    def fitted(self, corpus: Corpus) -> Self:
        most = int(corpus.gold.pieces.max(initial=1))
        return super(Config, self.where_open(fragments=most + (most > 1), gapped=())).fitted(corpus)

    def build(self, slot: Slot) -> Head:
        return W2ner(self, slot)


class W2ner(BandedHead):
    def __init__(self, config: Config, slot: Slot) -> None:
        super().__init__(config, slot)
        self.fragments, self.sampled = config.fragments or 1, config.negative_rate is not None
        self.context = bilstm.Config(size=min(config.size, slot.width) // 2, dropout=0).build(slot)
        size, outputs, width = self.context.width, self.outputs + 1, self.decoder.width  # the last output is the link
        self.grid = Grid(size, config.channels, outputs, width, config.relative_position, config.dropout)
        self.pairs = Pairs(size, size // 2, outputs, config.dropout)
        self._link_shift = math.log(4 * width)  # links start out rare, as entities do

    def targets(self, gold: Spans, layout: Layout) -> Targets:
        gold = gold[(gold.last - gold.first <= self.decoder.width) & (gold.pieces <= self.fragments)]
        sources, following = links_of(gold)
        links = np.stack(np.divmod(np.unique(sources << 32 | following - sources), 1 << 32))  # [2, links]
        extents = Spans.contiguous(gold.types, gold.first, gold.last, gold.scores)
        return super().targets(extents, layout) | {"links": upload(links, layout.device)}

    def recover(self, targets: Targets, layout: Layout) -> Spans:
        sources, offsets = targets["links"]
        links = Found(torch.zeros_like(sources), sources, offsets, torch.ones(len(sources), device=sources.device))
        return Paths(links.on_host(), layout.tokens).through(super().recover(targets, layout), self.fragments)

    def score(self, encoded: Encoded, band: Band) -> Tensor:
        """One more output follows those of the span: the link from its first token to its last."""
        states = self.dropout(self.context(self.dropout(encoded.hidden), band.layout, {}))
        behind = band.width - 1
        logits = self.grid(states, band) + self.pairs(states, behind + band.width, behind)  # the co-predictor
        tails = torch.arange(band.tokens + behind, device=logits.device).clamp(max=band.tokens - 1)
        tails = tails.unfold(0, band.width, 1)[..., None].expand(-1, -1, self.outputs)
        return torch.cat([logits[:, : band.width, :-1].flip(1).gather(0, tails), logits[:, behind:, -1:]], 2)

    def forward(self, encoded: Encoded, targets: Targets) -> Tensor:
        band = self.decoder.band(encoded.layout)
        logits, (sources, offsets) = self.score(encoded, band), targets["links"]
        links = logits[..., -1].float() - self._link_shift  # [tokens, width]
        wanted = links.new_zeros(links.numel()).index_fill_(0, sources * band.width + offsets, 1).view_as(links)
        losses = functional.binary_cross_entropy_with_logits(links, wanted, reduction="none")
        counted = _inside(targets["cells"], band) if self.sampled else band.valid
        link_loss = losses.where(counted, 0)[:, 1:].sum() / len(band.layout)
        return self.loss(logits[..., :-1], targets["cells"], band) + link_loss

    def decode(self, encoded: Encoded) -> Spans:
        band = self.decoder.band(encoded.layout)
        logits = self.score(encoded, band)
        extents = self.decoder.select(self.candidates(logits[..., :-1], band))
        logits = logits[..., -1:].float() - self._link_shift
        logits[:, 0] = -torch.inf
        sources, offsets, classes = above(logits, band, 0)
        links = Found(classes, sources, offsets, logits[sources, offsets, 0].sigmoid()).on_host()
        return Paths(links, band.tokens).through(extents, self.fragments)


def _inside(cells: Tensor, band: Band) -> Tensor:
    """[tokens, width] the spans within a gold extent. Where labels may be missing, only their links are known."""
    starts, offsets, _ = cells
    furthest = starts.new_zeros(band.tokens).scatter_reduce_(0, starts, starts + offsets, "amax").cummax(0).values
    room = furthest - torch.arange(band.tokens, device=cells.device)
    return torch.arange(band.width, device=cells.device) <= room[:, None]
