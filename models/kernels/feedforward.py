"""An FP8 matrix product that ends with the bias, GELU and the cast back to FP8, which cuBLAS can't do in one pass."""

import triton
import triton.language as tl
from torch import Tensor

from .casts import store

TILE = (128, 128, 64, 4, 4)


@triton.jit(do_not_specialize=["tokens"])
def _gelu_product(
    inputs: tl.tensor,  # [tokens, width]
    weight: tl.tensor,  # [outputs, width]
    bias: tl.tensor,
    out: tl.tensor,
    unscale: float,
    scale: float,
    tokens: int,
    width: tl.constexpr,
    outputs: tl.constexpr,
    rows: tl.constexpr,
    columns: tl.constexpr,
    depth: tl.constexpr,
) -> None:
    across: tl.constexpr = outputs // columns
    row = (tl.program_id(0) // across).to(tl.int64) * rows + tl.arange(0, rows)
    column, inner = tl.program_id(0) % across * columns + tl.arange(0, columns), tl.arange(0, depth)
    left = inputs + tl.minimum(row, tokens - 1)[:, None] * width + inner[None, :]
    right = weight + column[None, :] * width + inner[:, None]
    total = tl.zeros([rows, columns], tl.float32)
    for start in range(0, width, depth):
        total = tl.dot(tl.load(left + start), tl.load(right + start), total)
    x = total * unscale + tl.load(bias + column).to(tl.float32)[None, :]
    gelu = tl.fdiv(x, 1.0 + tl.exp2(x * (-2.302208198 - 0.102943240 * x * x)))  # the tanh form, as a sigmoid
    store(out + row[:, None] * outputs + column[None, :], gelu, row[:, None] < tokens, scale)


def gelu_product(inputs: Tensor, weight: Tensor, bias: Tensor, unscale: float, scale: float) -> Tensor:
    """`gelu(inputs @ weight.T * unscale + bias) * scale`. Both sides of `weight` are multiples of 16."""
    (tokens, width), outputs = inputs.shape, len(weight)
    rows, columns, depth, warps, stages = TILE
    columns, depth = min(columns, outputs & -outputs), min(depth, width & -width)
    out = inputs.new_empty(tokens, outputs)
    launch = _gelu_product[(triton.cdiv(tokens, rows) * (outputs // columns),)]
    shape = tokens, width, outputs, rows, columns, depth
    launch(inputs, weight, bias, out, unscale, scale, *shape, num_warps=warps, num_stages=stages)
    return out
