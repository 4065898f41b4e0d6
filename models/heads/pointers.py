"""Answers as starts, ends, and a match between the two (Li et al. 2020).

Only likely endpoints are matched, each start with the next few ends, so there is no grid of all token pairs.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from ..batches import Layout, wait
from ..parts import Slot
from ..spans import Spans
from .asking import Asking, QuestionsConfig
from .base import Encoded, Targets
from .decoder import MOST_PER_START, Found

PRIOR = -4.0  # the logit that an endpoint starts from: few tokens are one
_LIKELY = math.log(0.2 / 0.8)  # the least logit of an endpoint that is matched
_TOKENS_A_PAIR = 10  # a constant in place of each batch's own ratio keeps the loss a sum over sequences


class PointersConfig(QuestionsConfig, ABC):
    match_size: PositiveInt = 64
    match_weight: float = Field(default=0.1, gt=0)  # of the pairs' mean loss, against 1 each for starts and ends
    threshold: float = Field(default=0.2, gt=0, lt=1)  # of an answer; then its calibrated score decides


class Pairs(NamedTuple):
    starts: Tensor  # [candidates] places
    offsets: Tensor  # [candidates, ends] of the last token from the first
    valid: Tensor  # [candidates, ends]
    logits: Tensor  # [candidates, ends] of the match, in fp32
    endpoints: Tensor  # [candidates, ends] the geometric mean of the two endpoints' probabilities


class Match(nn.Module):
    """Judges a pair by its two states, its width, and the starts and ends between them. It knows of no type."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.start, self.end = nn.Linear(width, size), nn.Linear(width, size, bias=False)
        self.between, self.judge = nn.Linear(3, size, bias=False), nn.Linear(size, 1)
        self.crowding = nn.Parameter(torch.full((2,), -2.0))  # so that at first a start takes the nearest end
        nn.init.constant_(self.judge.bias, 3.0)

    def forward(self, states: Tensor, edges: Tensor, places: Tensor, layout: Layout, widest: int) -> Pairs:
        """`places` are [2, candidates] ascending starts and ends; the number of states fills up the shorter list."""
        (starts, ends), real = places, places < len(states)
        rows = places.clamp(max=len(states) - 1)
        chances = edges.detach().gather(1, rows).sigmoid() * real  # [2, candidates]
        following = torch.searchsorted(ends, starts)[:, None] + torch.arange(MOST_PER_START, device=starts.device)
        end = following.clamp(max=len(ends) - 1)  # [candidates, ends]
        offsets = ends[end] - starts[:, None]
        reach = layout.remaining[starts % layout.tokens].clamp(max=widest - 1)
        valid = (following == end) & real[0, :, None] & (offsets <= reach[:, None])
        opened, closed = chances[0].cumsum(0), chances[1].cumsum(0) - chances[1]
        last_start = torch.searchsorted(starts, ends, right=True) - 1
        crowd = torch.stack([opened[last_start][end] - opened[:, None], closed[end] - closed[end[:, :1]]], 2)
        crowd = crowd.clamp(0, 3)  # [candidates, ends, 2] how many other starts and ends the pair is likely to hold
        shape = torch.cat([crowd, offsets.clamp(0, widest).float().log1p()[..., None]], 2)
        at_start, at_end = self.start(states.index_select(0, rows[0])), self.end(states.index_select(0, rows[1]))
        hidden = at_start[:, None] + at_end.index_select(0, end.flatten()).unflatten(0, end.shape) + self.between(shape)
        logits = self.judge(functional.gelu(hidden))[..., 0].float() + (crowd * self.crowding).sum(2)
        return Pairs(starts, offsets, valid, logits, (chances[0, :, None] * chances[1][end]).sqrt())


class Pointers(Asking, ABC):
    def __init__(self, config: PointersConfig, slot: Slot, width: int) -> None:
        super().__init__(config, slot)
        self.pair_weight, self.threshold = config.match_weight * _TOKENS_A_PAIR, config.threshold
        self.dropout, self.match = nn.Dropout(config.dropout), Match(width, config.match_size)

    @abstractmethod
    def read(self, encoded: Encoded) -> tuple[Tensor, Tensor]:
        """[classes * tokens, width] states, and [2, classes * tokens] logits of starting and ending, in fp32."""

    def targets(self, gold: Spans, layout: Layout) -> Targets:
        return {"cells": self.decoder.cells(gold, layout)}

    def recover(self, targets: Targets, layout: Layout) -> Spans:
        return self.decoder.recover(targets["cells"])

    def forward(self, encoded: Encoded, targets: Targets) -> Tensor:
        (states, edges), layout, widest = self.read(encoded), encoded.layout, self.decoder.width
        starts, offsets, classes = targets["cells"]
        starts = starts + classes * layout.tokens
        gold = torch.zeros_like(edges).scatter_(1, torch.stack([starts, starts + offsets]), 1.0)
        places = _likeliest(edges.detach().masked_fill(gold > 0, torch.inf), 2 * len(starts) + len(layout))
        pairs = self.match(states, edges, places, layout, widest)
        answers = functional.pad(starts * widest + offsets, (1, 0), value=-1).sort().values
        asked = pairs.starts[:, None] * widest + pairs.offsets
        right = answers[torch.searchsorted(answers, asked).clamp(max=len(answers) - 1)] == asked
        matching = functional.binary_cross_entropy_with_logits(pairs.logits, right.float(), reduction="none")
        pointing = functional.binary_cross_entropy_with_logits(edges, gold, reduction="sum")
        return (pointing + self.pair_weight * (matching * pairs.valid).sum()) / len(layout)

    def decode(self, encoded: Encoded) -> Spans:
        (states, edges), layout = self.read(encoded), encoded.layout
        likely = (edges > _LIKELY).sum(1).amax()
        wait(edges.device)
        places = _likeliest(edges, min(max(1, int(likely)), 4 * layout.tokens))
        pairs = self.match(states, edges, places, layout, self.decoder.width)
        scores = (pairs.logits.sigmoid() * pairs.endpoints).where(pairs.valid, 0)
        wait(edges.device)
        start, end = (scores > self.threshold).nonzero().unbind(1)
        places, tokens = pairs.starts[start], layout.tokens
        return self.entities(Found(places // tokens, places % tokens, pairs.offsets[start, end], scores[start, end]))


def _likeliest(edges: Tensor, count: int) -> Tensor:
    """The `places` of `Match`: of the likeliest starts and ends, those that are likely. Its size needs no read-back."""
    logits, places = edges.topk(min(count, edges.shape[1]), 1, sorted=False)
    return places.masked_fill(logits <= _LIKELY, edges.shape[1]).sort(1).values
