"""The last step of a kernel whose output feeds a matrix product."""

import triton
import triton.language as tl


@triton.jit
def store(places: tl.tensor, values: tl.tensor, mask: tl.tensor, scale: float) -> None:
    """An FP8 output is scaled into its range, and saturates. Any other is stored as it is."""
    if places.dtype.element_ty.is_fp8():
        values = tl.clamp(values * scale, -448.0, 448.0)
    tl.store(places, values.to(places.dtype.element_ty), mask)
