"""Dropout whose mask is a hash of a seed and a place, so that the backward pass can make it again."""

import triton
import triton.language as tl


@triton.jit
def drop(values: tl.tensor, seed: tl.tensor, row: tl.tensor, column: tl.tensor, rate: tl.constexpr) -> tl.tensor:
    if rate > 0:
        bits = row.to(tl.uint32) * 0x9E3779B1 + column.to(tl.uint32) * 0x27D4EB2F + tl.load(seed).to(tl.uint32)
        bits = (bits ^ (bits >> 16)) * 0x85EBCA6B  # MurmurHash3's finaliser
        bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
        values = tl.where((bits >> 8).to(tl.float32) >= rate * 16777216.0, values * (1 / (1 - rate)), 0.0)
    return values
