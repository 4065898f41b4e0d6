"""Layer norm, fused with the sum before it and with the FP8 cast after it.

Both functions return the result twice: in the weights' precision, and as the next product takes it. The latter is
FP8 times `scale` where a scale is given, and otherwise the same tensor.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

from .casts import store

ROWS, WARPS = 2, 2


@triton.jit
def _finish(
    total: tl.tensor,  # [rows, block] fp32, zero past the width
    weight: tl.tensor,
    bias: tl.tensor,
    epsilon: float,
    out: tl.tensor,
    narrow: tl.tensor,
    scale: float,
    places: tl.tensor,
    mask: tl.tensor,
    width: tl.constexpr,
    block: tl.constexpr,
) -> None:
    column = tl.arange(0, block)[None, :]
    centred = tl.where(column < width, total - tl.sum(total, 1)[:, None] / width, 0.0)
    result = centred * tl.rsqrt(tl.sum(centred * centred, 1) / width + epsilon)[:, None]
    result = result * tl.load(weight + column, column < width).to(tl.float32)
    result += tl.load(bias + column, column < width).to(tl.float32)
    store(out + places, result, mask, 1.0)
    if narrow.dtype.element_ty.is_fp8():
        store(narrow + places, result, mask, scale)


@triton.jit(do_not_specialize=["tokens"])
def _add_norm(
    update: tl.tensor,
    other: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    epsilon: float,
    narrow: tl.tensor,
    scale: float,
    tokens: int,
    width: tl.constexpr,
    block: tl.constexpr,
    rows: tl.constexpr,
    one_row: tl.constexpr,
) -> None:
    row = (tl.program_id(0).to(tl.int64) * rows + tl.arange(0, rows))[:, None]
    column = tl.arange(0, block)[None, :]
    places, mask = row * width + column, (row < tokens) & (column < width)
    total = tl.load(update + places, mask, 0.0).to(tl.float32)
    if one_row:
        total += tl.load(other + column, column < width, 0.0).to(tl.float32)
    else:
        total += tl.load(other + places, mask, 0.0).to(tl.float32)
    _finish(total, weight, bias, epsilon, update, narrow, scale, places, mask, width, block)


@triton.jit(do_not_specialize=["tokens"])
def _embed_norm(
    words: tl.tensor,
    ids: tl.tensor,
    places_table: tl.tensor,
    place_ids: tl.tensor,
    extra: tl.tensor,
    extra_ids: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    epsilon: float,
    out: tl.tensor,
    narrow: tl.tensor,
    scale: float,
    tokens: int,
    width: tl.constexpr,
    block: tl.constexpr,
    rows: tl.constexpr,
) -> None:
    row = (tl.program_id(0).to(tl.int64) * rows + tl.arange(0, rows))[:, None]
    column = tl.arange(0, block)[None, :]
    mask = (row < tokens) & (column < width)
    total = tl.load(words + tl.load(ids + row, row < tokens, 0).to(tl.int64) * width + column, mask, 0.0).to(tl.float32)
    total += tl.load(places_table + tl.load(place_ids + row, row < tokens, 0) * width + column, mask, 0.0).to(
        tl.float32
    )
    extra_row = tl.load(extra_ids + row, row < tokens, -1)
    total += tl.load(extra + extra_row * width + column, mask & (extra_row >= 0), 0.0).to(tl.float32)
    _finish(total, weight, bias, epsilon, out, narrow, scale, row * width + column, mask, width, block)


def _narrow(out: Tensor, scale: float | None) -> Tensor:
    return out if scale is None else torch.empty_like(out, dtype=torch.float8_e4m3fn)


def add_norm(update: Tensor, other: Tensor, norm: nn.LayerNorm, scale: float | None) -> tuple[Tensor, Tensor]:
    """`norm(update + other)`, written over `update`. `other` has its shape, or is one row."""
    (tokens, width), narrow = update.shape, _narrow(update, scale)
    shape = tokens, width, triton.next_power_of_2(width), ROWS
    launch = _add_norm[(triton.cdiv(tokens, ROWS),)]
    launch(
        update, other, norm.weight, norm.bias, norm.eps, narrow, scale or 1.0, *shape, other.dim() == 1, num_warps=WARPS
    )
    return update, narrow


def embed_norm(lookups: list[tuple[Tensor, Tensor]], norm: nn.LayerNorm, scale: float | None) -> tuple[Tensor, Tensor]:
    """`norm` of the sum of three (table, row for each token) lookups. In the last, row -1 adds nothing."""
    table, ids = lookups[0]
    tokens, width = len(ids), table.shape[1]
    out = table.new_empty(tokens, width)
    narrow, shape = _narrow(out, scale), (tokens, width, triton.next_power_of_2(width), ROWS)
    launch = _embed_norm[(triton.cdiv(tokens, ROWS),)]
    tensors = [tensor for lookup in lookups for tensor in lookup]
    launch(*tensors, norm.weight, norm.bias, norm.eps, out, narrow, scale or 1.0, *shape, num_warps=WARPS)
    return out, narrow
