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
    scale = values.new_tensor(1 / (1 - rate)).item()  # half precision rounds it, and the rate follows to keep the mean
    return values * draws.ge_(int(_LEVELS / 2 - _LEVELS / scale)).to(values.dtype).mul_(scale)


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return drop(input, self.p) if self.training else input
