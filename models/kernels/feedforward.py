"""An FP8 matrix product that ends with the bias, GELU and the cast back to FP8, which cuBLAS can't do in one pass."""

import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from .casts import narrowed

TILE = (128, 128, 128, 4, 2)  # small enough that one block's GELU overlaps another's product
_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    if _INTERPRETED:
        return 2 * tl.sigmoid(2 * x) - 1
    else:
        return tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)


@triton.jit
def _gelu_product(
    inputs: tl.tensor_descriptor,  # [tokens, width]
    weight: tl.tensor_descriptor,  # [outputs, width]
    out: tl.tensor_descriptor,
    bias: tl.tensor,
    unscale: float,
    scale: float,
    width: tl.constexpr,
    outputs: tl.constexpr,
    rows: tl.constexpr,
    columns: tl.constexpr,
    depth: tl.constexpr,
) -> None:
    across: tl.constexpr = outputs // columns
    row, column = tl.program_id(0) // across * rows, tl.program_id(0) % across * columns
    total = tl.zeros([rows, columns], tl.float32)
    for start in range(0, width, depth):
        total = tl.dot(inputs.load([row, start]), weight.load([column, start]).T, total)
    x = total * unscale + tl.load(bias + column + tl.arange(0, columns)).to(tl.float32)[None, :]
    half = x * (0.5 * scale)
    out.store([row, column], narrowed(half * _tanh(x * (0.7978845608 + 0.0356774081 * x * x)) + half, out.dtype))


def gelu_product(inputs: Tensor, weight: Tensor, bias: Tensor, unscale: float, scale: float) -> Tensor:
    """`gelu(inputs @ weight.T * unscale + bias) * scale`. Both sides of `weight` are multiples of 16."""
    (tokens, width), outputs = inputs.shape, len(weight)
    rows, columns, depth, warps, stages = TILE
    columns, out = min(columns, outputs & -outputs), inputs.new_empty(tokens, outputs)
    tiles = map(TensorDescriptor.from_tensor, (inputs, weight, out), ([rows, depth], [columns, depth], [rows, columns]))
    launch = _gelu_product[(triton.cdiv(tokens, rows) * (outputs // columns),)]
    launch(*tiles, bias, unscale, scale, width, outputs, rows, columns, depth, num_warps=warps, num_stages=stages)
    return out
