# pyright: reportArgumentType=false, reportIndexIssue=false
"""`heads/trellis.py` on the GPU: one program walks one chain of one sequence.

A step reads the one before it back from memory, a tile of tags at a time, so a chain may have any number of tags.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE_CELLS = 16384


@triton.jit
def _walk(
    emissions: tl.tensor,  # [tokens, chains, tags]
    into: tl.tensor,  # [sides, chains, to, from]: weights for sums, scores for maxima
    bounds: tl.tensor,
    out: tl.tensor,  # [tokens, chains, sides, tags]
    floor: float,
    chains: tl.constexpr,
    tags: tl.constexpr,
    block: tl.constexpr,
    tile: tl.constexpr,
    best: tl.constexpr,
) -> None:
    sequence, chain, side = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    first, end = tl.load(bounds + sequence), tl.load(bounds + sequence + 1)
    sides: tl.constexpr = 1 if best else 2
    row = tl.where(side == 0, first, end - 1).to(tl.int64) * chains + chain
    stride = (1 - 2 * side) * chains
    source = tl.arange(0, block)
    into += (side * chains + chain) * tags * tags
    tl.store(out + (row * sides + side) * tags + source, 0.0, source < tags)
    for _ in range(end - first - 1):
        tl.debug_barrier()
        state = tl.load(out + (row * sides + side) * tags + source, source < tags, 0.0)
        state += tl.load(emissions + row * tags + source, source < tags, float("-inf"))
        state -= tl.max(state, 0)
        if not best:
            state = tl.exp(state)
            state /= tl.sum(state, 0)
        row += stride
        for part in tl.static_range(0, tags, tile):
            target = part + tl.arange(0, tile)
            inside = (target[:, None] < tags) & (source[None, :] < tags)
            matrix = tl.load(into + target[:, None] * tags + source[None, :], inside, 0.0)
            if best:
                message = tl.max(matrix + state[None, :], 1)
            else:
                message = tl.log(tl.maximum(tl.sum(matrix * state[None, :], 1), floor))
            tl.store(out + (row * sides + side) * tags + target, message, target < tags)


@triton.jit
def _trace(
    emissions: tl.tensor,
    into: tl.tensor,
    bounds: tl.tensor,
    best: tl.tensor,
    out: tl.tensor,  # [tokens, chains]
    chains: tl.constexpr,
    tags: tl.constexpr,
    block: tl.constexpr,
) -> None:
    sequence, chain = tl.program_id(0), tl.program_id(1)
    first, end = tl.load(bounds + sequence), tl.load(bounds + sequence + 1)
    row = (end - 1).to(tl.int64) * chains + chain
    source = tl.arange(0, block)
    onward = tl.zeros([block], tl.float32)
    for _ in range(end - first):
        state = tl.load(best + row * tags + source, source < tags, 0.0)
        state += tl.load(emissions + row * tags + source, source < tags, float("-inf"))
        tag = tl.minimum(tl.argmax(state + onward, 0), tags - 1)
        tl.store(out + row, tag)
        onward = tl.load(into + (chain * tags + tag) * tags + source, source < tags, 0.0)
        row -= chains


def _walked(emissions: Tensor, into: Tensor, bounds: Tensor, floor: float) -> Tensor:
    tokens, chains, tags = emissions.shape
    block = triton.next_power_of_2(tags)
    tile = max(1, min(block, _TILE_CELLS // block))
    out = emissions.new_empty(tokens, chains, len(into), tags)
    launch = _walk[len(bounds) - 1, chains, len(into)]
    launch(
        emissions,
        into,
        bounds,
        out,
        floor,
        chains,
        tags,
        block,
        tile,
        len(into) == 1,
        num_warps=max(1, min(8, block * tile // 1024)),
    )
    return out


def messages(emissions: Tensor, transitions: Tensor, bounds: Tensor, floor: float) -> Tensor:
    into = torch.stack([transitions.mT, transitions]).exp().contiguous()
    return _walked(emissions.contiguous(), into, bounds, floor).permute(2, 0, 1, 3)


def best_paths(emissions: Tensor, transitions: Tensor, bounds: Tensor) -> Tensor:
    emissions, into = emissions.contiguous(), transitions.mT.contiguous()
    tokens, chains, tags = emissions.shape
    best, out = _walked(emissions, into[None], bounds, 0.0), emissions.new_empty(tokens, chains, dtype=torch.int64)
    _trace[len(bounds) - 1, chains](
        emissions, into, bounds, best, out, chains, tags, triton.next_power_of_2(tags), num_warps=1
    )
    return out
