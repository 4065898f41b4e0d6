"""Changes of precision."""

import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 2048


@triton.jit
def narrowed(values: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """FP8 saturates."""
    if dtype.is_fp8():
        values = tl.clamp(values, -448.0, 448.0)
    return values.to(dtype)


@triton.jit
def store(places: tl.tensor, values: tl.tensor, mask: tl.tensor, scale: float) -> None:
    """An FP8 output is scaled into its range. Any other is stored as it is."""
    if places.dtype.element_ty.is_fp8():
        values *= scale
    tl.store(places, narrowed(values, places.dtype.element_ty), mask)


@triton.jit
def _widen(sums: tl.tensor, values: tl.tensor, count: int, add: tl.constexpr, block: tl.constexpr) -> None:
    at = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    result = tl.load(values + at, at < count).to(tl.float32)
    if add:
        result += tl.load(sums + at, at < count)
    tl.store(sums + at, result, at < count)


def widen(values: Tensor, sums: Tensor, add: bool) -> None:
    """Copy or add half-precision values to flat fp32 ones. The library does that without vector loads."""
    _widen[(triton.cdiv(len(sums), _BLOCK),)](sums, values, len(sums), add, _BLOCK)
