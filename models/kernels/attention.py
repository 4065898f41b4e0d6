"""Attention within packed sequences, with an online softmax (Dao et al. 2022). A title is one block of work."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from .casts import store
from .dropout import drop

# (queries, keys, warps, stages) a block, for batches whose longest sequence is at most the key
TILES = {32: (32, 32, 2, 2), 80: (64, 16, 4, 2), 1 << 30: (64, 64, 4, 3)}
BITS = tl.constexpr(1.4426950408889634)  # in a nat


class Trace(NamedTuple):
    """What a training pass leaves for its gradient."""

    out: Tensor  # [tokens, heads * size]
    totals: Tensor  # [tokens, heads] the logarithm of each softmax's denominator, in bits
    seed: Tensor
    rate: float  # of dropout


@triton.jit
def locate(bounds: tl.tensor, blocks: int, heads: tl.constexpr) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """This program's block and head, and its sequence's first token and length."""
    program = tl.program_id(0)
    sequence = program // blocks // heads
    first = tl.load(bounds + sequence)
    return program % blocks, program // blocks % heads, first.to(tl.int64), tl.load(bounds + sequence + 1) - first


@triton.jit(do_not_specialize=["blocks"], do_not_specialize_on_alignment=["seed"])
def _attend(
    qkv: tl.tensor,  # [tokens, 3, heads, size]
    bounds: tl.tensor,
    out: tl.tensor,
    totals: tl.tensor,
    seed: tl.tensor,
    rate: tl.constexpr,
    scale: float,
    blocks: int,
    heads: tl.constexpr,
    size: tl.constexpr,
    queries: tl.constexpr,
    keys: tl.constexpr,
) -> None:
    block, head, first, length = locate(bounds, blocks, heads)
    if block * queries < length:
        width: tl.constexpr = heads * size
        column = tl.arange(0, size)[None, :]
        row = (block * queries + tl.arange(0, queries))[:, None]
        qkv += first * (3 * width) + head * size
        query = tl.load(qkv + row * (3 * width) + column, row < length, 0.0)
        peak = tl.full([queries], float("-inf"), tl.float32)
        total, mixed = tl.zeros([queries], tl.float32), tl.zeros([queries, size], tl.float32)
        for start in range(0, length, keys):
            other = start + tl.arange(0, keys)
            places = qkv + other[:, None] * (3 * width) + column
            key = tl.load(places + width, other[:, None] < length, 0.0)
            value = tl.load(places + 2 * width, other[:, None] < length, 0.0)
            scores = tl.dot(query, tl.trans(key)) * (BITS / size**0.5)
            scores = tl.where(other[None, :] < length, scores, float("-inf"))
            higher = tl.maximum(peak, tl.max(scores, 1))
            weights, fade = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
            total = total * fade + tl.sum(weights, 1)
            weights = drop(weights, seed, (first + row) * heads + head, other[None, :], rate)
            mixed = tl.dot(weights.to(value.dtype), value, mixed * fade[:, None])
            peak = higher
        out += first * width + head * size
        store(out + row * width + column, mixed * (1.0 / total)[:, None], row < length, scale)
        if totals is not None:
            tl.store(totals + (first + row) * heads + head, (peak + tl.log2(total))[:, None], row < length)


def attend(qkv: Tensor, bounds: Tensor, longest: int, scale: float | None, trace: Trace | None = None) -> Tensor:
    """[tokens, 3, heads, size] to [tokens, heads * size]: in FP8, times `scale`, where one is given."""
    tokens, _, heads, size = qkv.shape
    dtype = qkv.dtype if scale is None else torch.float8_e4m3fn
    outputs = trace or (qkv.new_empty(tokens, heads * size, dtype=dtype), None, None, 0.0)
    queries, keys, warps, stages = next(tile for limit, tile in TILES.items() if longest <= limit)
    blocks = triton.cdiv(longest, queries)
    launch = _attend[((len(bounds) - 1) * heads * blocks,)]
    launch(qkv, bounds, *outputs, scale or 1.0, blocks, heads, size, queries, keys, num_warps=warps, num_stages=stages)
    return outputs[0]
