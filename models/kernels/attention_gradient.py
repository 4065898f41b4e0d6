"""The gradient of `attention`. A program answers for one block of tokens: first as keys, then as queries."""

import triton
import triton.language as tl
from torch import Tensor

from .attention import BITS, Trace, locate
from .casts import store
from .dropout import drop

TILES = {128: (32, 2), 1 << 30: (64, 4)}  # (tokens, warps) a block, by the longest sequence


@triton.jit
def _pairs(
    qkv: tl.tensor,  # these four point at one head of the sequence's first token
    out: tl.tensor,
    gradient: tl.tensor,
    totals: tl.tensor,
    seed: tl.tensor,
    origin: tl.tensor,
    row: tl.tensor,
    other: tl.tensor,
    length: tl.tensor,
    rate: tl.constexpr,
    heads: tl.constexpr,
    size: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """For queries `row` and keys `other`: the weights, the scores' gradient, and the tiles that those multiply."""
    width: tl.constexpr = heads * size
    row, column = row[:, None], tl.arange(0, size)[None, :]
    places = qkv + other[:, None] * (3 * width) + column
    query = tl.load(qkv + row * (3 * width) + column, row < length, 0.0)
    key = tl.load(places + width, other[:, None] < length, 0.0)
    value = tl.load(places + 2 * width, other[:, None] < length, 0.0)
    given = tl.load(gradient + row * width + column, row < length, 0.0)
    mixed = tl.load(out + row * width + column, row < length, 0.0)
    scores = tl.dot(query, tl.trans(key)) * (BITS / size**0.5) - tl.load(totals + row * heads, row < length, 0.0)
    weights = tl.where(other[None, :] < length, tl.exp2(scores), 0.0)
    kept = drop(weights, seed, origin + row * heads, other[None, :], rate)
    mean = tl.sum(given.to(tl.float32) * mixed.to(tl.float32), 1)[:, None]
    slopes = (kept * tl.dot(given, tl.trans(value)) - weights * mean) * (1 / size**0.5)
    return kept.to(key.dtype), slopes.to(key.dtype), query, key, given


@triton.jit(do_not_specialize=["blocks"], do_not_specialize_on_alignment=["seed"])
def _attend_back(
    qkv: tl.tensor,
    bounds: tl.tensor,
    out: tl.tensor,
    totals: tl.tensor,
    seed: tl.tensor,
    rate: tl.constexpr,
    gradient: tl.tensor,  # of `out`
    result: tl.tensor,  # of `qkv`
    blocks: int,
    heads: tl.constexpr,
    size: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    block, head, first, length = locate(bounds, blocks, heads)
    if block * tile < length:
        width: tl.constexpr = heads * size
        origin, own = first * heads + head, block * tile + tl.arange(0, tile)
        qkv += first * (3 * width) + head * size
        out += origin * size
        gradient += origin * size
        totals += origin
        places = result + first * (3 * width) + head * size + own[:, None] * (3 * width) + tl.arange(0, size)[None, :]
        keys, values = tl.zeros([tile, size], tl.float32), tl.zeros([tile, size], tl.float32)
        for start in range(0, length, tile):
            row = start + tl.arange(0, tile)
            pairs = _pairs(qkv, out, gradient, totals, seed, origin, row, own, length, rate, heads, size)
            values = tl.dot(tl.trans(pairs[0]), pairs[4], values)
            keys = tl.dot(tl.trans(pairs[1]), pairs[2], keys)
        store(places + width, keys, own[:, None] < length, 1.0)
        store(places + 2 * width, values, own[:, None] < length, 1.0)
        queries = tl.zeros([tile, size], tl.float32)
        for start in range(0, length, tile):
            other = start + tl.arange(0, tile)
            parts = _pairs(qkv, out, gradient, totals, seed, origin, own, other, length, rate, heads, size)
            queries = tl.dot(parts[1], parts[3], queries)
        store(places, queries, own[:, None] < length, 1.0)


def attend_back(qkv: Tensor, bounds: Tensor, longest: int, trace: Trace, gradient: Tensor, result: Tensor) -> None:
    """Writes the gradient of `qkv` into `result`, from that of `trace.out`."""
    tile, warps = next(tile for limit, tile in TILES.items() if longest <= limit)
    blocks, (heads, size) = triton.cdiv(longest, tile), qkv.shape[2:]
    launch = _attend_back[((len(bounds) - 1) * heads * blocks,)]
    launch(qkv, bounds, *trace, gradient, result, blocks, heads, size, tile, num_warps=warps, num_stages=1)
