"""GlobalPointer's banded products on the GPU, with the rotary embedding applied on the way in.

One program multiplies a tile of starts with a block of ends, head after head. Only the distance between two tokens
matters, so positions count from the tile's first token, and one small table of angles serves every program.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..heads.rotary import angles

_STARTS, _ENDS = 32, 64


@triton.jit
def _rotated(
    pointers: tl.tensor, inside: tl.tensor, cos: tl.tensor, sin: tl.tensor, rows: tl.constexpr, half: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    values = tl.load(pointers, inside[:, None], 0.0)
    even, odd = tl.split(tl.reshape(values.to(tl.float32), (rows, half, 2)))
    return (even * cos - odd * sin).to(values.dtype), (even * sin + odd * cos).to(values.dtype)


@triton.jit(do_not_specialize=["tokens", "width"])
def _products(
    vectors: tl.tensor,  # [tokens, heads, 2, size]
    cos: tl.tensor,  # [positions, size / 2]
    sin: tl.tensor,
    out: tl.tensor,  # [tokens, heads, width]
    tokens: int,
    width: int,
    scale: float,
    heads: tl.constexpr,
    size: tl.constexpr,
    starts: tl.constexpr,
    ends: tl.constexpr,
) -> None:
    half: tl.constexpr = size // 2
    origin = tl.program_id(0).to(tl.int64) * starts
    start, end = tl.arange(0, starts), tl.program_id(1) * ends + tl.arange(0, ends)
    start_turns = start[:, None] * half + tl.arange(0, half)[None, :]
    end_turns = end[:, None] * half + tl.arange(0, half)[None, :]
    start_cos, start_sin = tl.load(cos + start_turns), tl.load(sin + start_turns)
    end_cos, end_sin = tl.load(cos + end_turns), tl.load(sin + end_turns)
    real_start, real_end = origin + start < tokens, (origin + end < tokens) & (end < starts + width - 1)
    offset = end[None, :] - start[:, None]
    in_band = real_start[:, None] & (offset >= 0) & (offset < width)
    queries = start[:, None] * (heads * 2 * size) + tl.arange(0, size)[None, :]
    keys = end[:, None] * (heads * 2 * size) + size + tl.arange(0, size)[None, :]
    cells = start[:, None] * (heads * width) + offset
    vectors += origin * (heads * 2 * size)
    out += origin * heads * width
    for head in range(heads):
        query_even, query_odd = _rotated(
            vectors + head * 2 * size + queries, real_start, start_cos, start_sin, starts, half
        )
        key_even, key_odd = _rotated(vectors + head * 2 * size + keys, real_end, end_cos, end_sin, ends, half)
        scores = tl.dot(query_odd, tl.trans(key_odd), tl.dot(query_even, tl.trans(key_even)))
        tl.store(out + head * width + cells, (scores * scale).to(out.dtype.element_ty), in_band)


def products(vectors: Tensor, width: int, relative: bool) -> Tensor:
    """[tokens, width, heads] from half-precision [tokens, heads, 2, size] queries and keys."""
    tokens, heads, _, size = vectors.shape
    blocks, out = triton.cdiv(_STARTS + width - 1, _ENDS), vectors.new_empty(tokens, heads, width)
    positions = torch.arange(blocks * _ENDS, device=vectors.device)
    turns = angles(positions if relative else torch.zeros_like(positions), size)
    _products[triton.cdiv(tokens, _STARTS), blocks](
        vectors.contiguous(),
        turns.cos(),
        turns.sin(),
        out,
        tokens,
        width,
        size**-0.5,
        heads,
        size,
        _STARTS,
        _ENDS,
        num_stages=2,
    )
    return out.transpose(1, 2)
