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
    into: tl.tensor,  # [sides, chains, to, from] weights
    bounds: tl.tensor,
    out: tl.tensor,  # [tokens, chains, sides, tags]: from the left, then from the right
    floor: float,
    chains: tl.constexpr,
    tags: tl.constexpr,
    block: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    sequence, chain, side = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    first, end = tl.load(bounds + sequence), tl.load(bounds + sequence + 1)
    row = tl.where(side == 1, end - 1, first).to(tl.int64) * chains + chain
    stride = tl.where(side == 1, -chains, chains)
    source = tl.arange(0, block)
    into += (side * chains + chain) * tags * tags
    tl.store(out + (row * 2 + side) * tags + source, 0.0, source < tags)
    for _ in range(end - first - 1):
        tl.debug_barrier()
        state = tl.load(out + (row * 2 + side) * tags + source, source < tags, 0.0)
        state += tl.load(emissions + row * tags + source, source < tags, float("-inf"))
        state = tl.exp(state - tl.max(state, 0))
        state /= tl.sum(state, 0)
        row += stride
        for part in tl.static_range(0, tags, tile):
            target = part + tl.arange(0, tile)
            inside = (target[:, None] < tags) & (source[None, :] < tags)
            matrix = tl.load(into + target[:, None] * tags + source[None, :], inside, 0.0)
            message = tl.log(tl.maximum(tl.sum(matrix * state[None, :], 1), floor))
            tl.store(out + (row * 2 + side) * tags + target, message, target < tags)


@triton.jit
def _share(scores: tl.tensor, chosen: tl.tensor) -> tl.tensor:
    """The softmax of the scores, summed over the chosen ones."""
    weights = tl.exp(scores - tl.max(scores, 0))
    return tl.sum(tl.where(chosen, weights, 0.0), 0) / tl.sum(weights, 0)


@triton.jit(do_not_specialize=["tokens"])
def _trace(
    emissions: tl.tensor,
    transitions: tl.tensor,  # [chains, from, to]
    closes: tl.tensor,
    bounds: tl.tensor,
    walked: tl.tensor,
    paths: tl.tensor,  # [chains, tokens]
    scores: tl.tensor,
    tokens: int,
    chains: tl.constexpr,
    tags: tl.constexpr,
    block: tl.constexpr,
) -> None:
    sequence, chain = tl.program_id(0), tl.program_id(1)
    first, end = tl.load(bounds + sequence), tl.load(bounds + sequence + 1)
    each = tl.arange(0, block)
    real = each < tags
    transitions += chain * tags * tags
    closing = tl.load(closes + chain * tags + each, real, 0) != 0
    # Of the token that follows: its tag, the scores of stepping into that, and all that lies from there on.
    later, arrival, onward = first * 0, tl.zeros([block], tl.float32), tl.zeros([block], tl.float32)
    rest = 1.0  # the probability of the rest of the stretch, given this token's tag
    for back in range(end - first):
        token = (end - 1 - back).to(tl.int64)
        row = token * chains + chain
        own = tl.load(emissions + row * tags + each, real, float("-inf"))
        sides = walked + row * (2 * tags) + each
        left, right = tl.load(sides, real, 0.0), tl.load(sides + tags, real, 0.0)
        tag = tl.minimum(tl.argmax(left + own + arrival, 0), tags - 1)
        closed = tl.load(closes + chain * tags + later) != 0
        following = tl.load(transitions + tag * tags + each, real, 0.0) + onward
        step = _share(following, tl.where(closed, closing, each == later))
        rest = tl.where(back == 0, 1.0, tl.where(closed, step, rest * step))
        later, onward = tag, own + right
        tl.store(paths + chain * tokens + token, tag)
        tl.store(scores + chain * tokens + token, rest * _share(left + onward, each == tag))
        arrival = tl.load(transitions + each * tags + tag, real, 0.0)


def _walked(emissions: Tensor, transitions: Tensor, bounds: Tensor, floor: float) -> Tensor:
    tokens, chains, tags = emissions.shape
    block, into = triton.next_power_of_2(tags), torch.stack([transitions.mT, transitions]).contiguous().exp_()
    tile, out = max(1, min(block, _TILE_CELLS // block)), emissions.new_empty(tokens, chains, 2, tags)
    launch, warps = _walk[len(bounds) - 1, chains, 2], max(1, min(8, block * tile // 1024))
    launch(emissions, into, bounds, out, floor, chains, tags, block, tile, num_warps=warps)
    return out


def messages(emissions: Tensor, transitions: Tensor, bounds: Tensor, floor: float) -> Tensor:
    return _walked(emissions.contiguous(), transitions, bounds, floor).permute(2, 0, 1, 3)


def decode(
    emissions: Tensor, transitions: Tensor, closes: Tensor, bounds: Tensor, floor: float
) -> tuple[Tensor, Tensor]:
    emissions, transitions, (tokens, chains, tags) = emissions.contiguous(), transitions.contiguous(), emissions.shape
    walked = _walked(emissions, transitions, bounds, floor)
    paths, scores = emissions.new_empty(chains, tokens, dtype=torch.int16), emissions.new_empty(chains, tokens)
    launch, shape = _trace[len(bounds) - 1, chains], (tokens, chains, tags, triton.next_power_of_2(tags))
    launch(emissions, transitions, closes, bounds, walked, paths, scores, *shape, num_warps=1)
    return paths, scores
