"""The biaffine span classifier (Yu et al. 2020), with a width embedding (Zhu and Li 2022)."""

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from ..parts import Slot
from .band import TILE, Band, aligned, at_ends, filled, products
from .banded import BandedConfig, BandedHead
from .base import Encoded, Head

_TOKEN_SCALE = 0.5  # slows the learning of scores that a span adds up many of


class Config(BandedConfig):
    kind: str = "biaffine"
    size: int = Field(default=150, ge=1)  # of the start and end projections
    width_size: int = Field(default=25, ge=1)
    token_scores: bool = False
    dropout: float = Field(default=0.2, ge=0, lt=1)

    def build(self, slot: Slot) -> Head:
        return Biaffine(self, slot)


class Pairs(nn.Module):
    """start · U · end + u · start + v · end + b, for each output. A 1 joins both vectors, so one matrix is enough."""

    def __init__(self, inputs: int, size: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.size, self.padded, self.dropout = size, aligned(size + 1), nn.Dropout(dropout)
        self.project = nn.Linear(inputs, 2 * size)
        self.bilinear = nn.Linear(self.padded, outputs * self.padded, bias=False)
        nn.init.normal_(self.project.weight, std=inputs**-0.5)
        nn.init.normal_(self.bilinear.weight, std=2 / self.padded)

    def forward(self, hidden: Tensor, width: int, behind: int = 0) -> Tensor:
        """[tokens, width, outputs]: each token with the `width` tokens from the one `behind` places before it."""
        tokens = len(hidden)
        vectors = self.dropout(functional.gelu(self.project(hidden))).unflatten(1, (2, self.size))
        starts, ends = functional.pad(vectors, (0, self.padded - self.size), value=1.0).unbind(1)
        starts = self.bilinear(filled(starts, aligned(tokens, TILE))).unflatten(1, (-1, self.padded))
        return products(starts, functional.pad(ends, (0, 0, behind, 0)) if behind else ends, tokens, width)


class WidthBias(nn.Module):
    """A width embedding's part in a linear classifier."""

    def __init__(self, width: int, size: int, outputs: int) -> None:
        super().__init__()
        self.embedding, self.classify = nn.Parameter(torch.randn(width, size)), nn.Linear(size, outputs, bias=False)
        nn.init.normal_(self.classify.weight, std=0.02)

    def forward(self, band: Band) -> Tensor:
        """[width, outputs]"""
        return self.classify(self.embedding[: band.width])


class TokenScores(nn.Module):
    """What a tagger sees and a pair of ends does not: the tokens within a span, and its two neighbours."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.roles = nn.Linear(inputs, 4 * outputs)
        nn.init.zeros_(self.roles.weight)
        nn.init.zeros_(self.roles.bias)

    def forward(self, hidden: Tensor, band: Band) -> Tensor:
        """[tokens, width, outputs] in fp32."""
        layout, shape = band.layout, (band.tokens, band.width)
        later, before, after, member = (self.roles(hidden).float() * _TOKEN_SCALE).chunk(4, 1)
        before = before.roll(1, 0) * (layout.position > 0)[:, None]
        after = after.roll(-1, 0) * (layout.remaining > 0)[:, None]
        sums, totals = at_ends(torch.cat([later, member], 1), *shape).cumsum(1).chunk(2, 2)
        lengths = torch.arange(1.0, band.width + 1, device=hidden.device)[:, None]
        return sums.addcdiv(totals, lengths) + (before - later)[:, None] + at_ends(after, *shape)


class Biaffine(BandedHead):
    def __init__(self, config: Config, slot: Slot) -> None:
        super().__init__(config, slot)
        self.pairs = Pairs(slot.width, config.size, self.outputs, config.dropout)
        self.widths = (
            WidthBias(self.decoder.width, config.width_size, self.outputs) if config.relative_position else None
        )
        self.tokens = TokenScores(slot.width, self.outputs) if config.token_scores else None

    def score(self, encoded: Encoded, band: Band) -> Tensor:
        hidden = self.dropout(encoded.hidden)
        logits = self.pairs(hidden, band.width)
        logits = logits if self.widths is None else logits + self.widths(band)
        return logits if self.tokens is None else logits + self.tokens(hidden, band)
