"""Dropout, the residual sum and layer norm in training, with their gradient. The residual stream stays in fp32."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor, nn

from .casts import store
from .dropout import drop


class Trace(NamedTuple):
    """What a pass leaves for its gradient."""

    normal: Tensor  # [tokens, width] before the norm's weight and bias
    scales: Tensor  # [tokens] one over each standard deviation
    seed: Tensor
    rate: float  # of dropout


@triton.jit(do_not_specialize_on_alignment=["seed", "scales"])
def _join(
    stream: tl.tensor,
    update: tl.tensor,
    half: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    epsilon: float,
    normal: tl.tensor,
    scales: tl.tensor,
    seed: tl.tensor,
    rate: tl.constexpr,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    row, column = tl.program_id(0).to(tl.int64), tl.arange(0, block)
    places, real = row * width + column, column < width
    total = tl.load(stream + places, real, 0.0)
    total += drop(tl.load(update + places, real, 0.0).to(tl.float32), seed, row, column, rate)
    centred = tl.where(real, total - tl.sum(total, 0) / width, 0.0)
    scale = tl.rsqrt(tl.sum(centred * centred, 0) / width + epsilon)
    result = centred * scale * tl.load(weight + column, real) + tl.load(bias + column, real)
    tl.store(scales + row, scale)
    store(normal + places, centred * scale, real, 1.0)
    store(stream + places, result, real, 1.0)
    store(half + places, result, real, 1.0)


@triton.jit(do_not_specialize_on_alignment=["seed", "scales"])
def _join_back(
    stream: tl.tensor,
    branch: tl.tensor,
    update: tl.tensor,
    weight: tl.tensor,
    normal: tl.tensor,
    scales: tl.tensor,
    seed: tl.tensor,
    rate: tl.constexpr,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    row, column = tl.program_id(0).to(tl.int64), tl.arange(0, block)
    places, real = row * width + column, column < width
    given = tl.load(stream + places, real, 0.0) + tl.load(branch + places, real, 0.0).to(tl.float32)
    unit, slope = tl.load(normal + places, real, 0.0).to(tl.float32), given * tl.load(weight + column, real, 0.0)
    result = (slope - (tl.sum(slope, 0) + unit * tl.sum(slope * unit, 0)) / width) * tl.load(scales + row)
    store(branch + places, given, real, 1.0)
    store(stream + places, result, real, 1.0)
    store(update + places, drop(result, seed, row, column, rate), real, 1.0)


def join(stream: Tensor, update: Tensor, norm: nn.LayerNorm, trace: Trace, half: Tensor) -> None:
    """`norm(stream + dropout(update))`, written over `stream` and into `half`."""
    tokens, width = stream.shape
    _join[(tokens,)](
        stream, update, half, norm.weight, norm.bias, norm.eps, *trace, width, triton.next_power_of_2(width)
    )


def join_back(stream: Tensor, branch: Tensor, norm: nn.LayerNorm, trace: Trace, update: Tensor) -> None:
    """The result's gradient is `stream + branch`, and is left in `branch`. The inputs' go to `stream` and `update`."""
    tokens, width = stream.shape
    _join_back[(tokens,)](stream, branch, update, norm.weight, *trace, width, triton.next_power_of_2(width))
