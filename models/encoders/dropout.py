"""Dropout that is cheap on a CPU, where the library's own draws a number at a time and takes a tenth of a step."""

import torch
from torch import Tensor, nn

_LEVELS = 1 << 16


def drop(values: Tensor, rate: float) -> Tensor:
    """Each draw of 64 random bits decides four elements."""
    if not values.is_cpu or not 0 < rate < 1:
        return nn.functional.dropout(values, rate)
    bits = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(1 << 63), None)
    draws = bits.view(torch.int16)[: values.numel()].view(values.shape)
    kept = draws.float().ge_(int(rate * _LEVELS) - _LEVELS // 2)
    return (values.float() * kept.div_(1 - rate)).to(values.dtype)


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return drop(input, self.p) if self.training else input
