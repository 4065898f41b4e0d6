"""How our own processes hold memory while they run a network on the CPU."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_MAX = -1, -2, -4  # as in glibc's malloc.h
_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep() -> None:
    """Reuse freed memory. By default large tensors go back to the system, and the next ones fault on every page."""
    # oneDNN compiles a kernel for each number of tokens, which seldom comes twice, and would keep a thousand of them.
    os.environ.update(ONEDNN_PRIMITIVE_CACHE_CAPACITY="64", LRU_CACHE_CAPACITY="64")
    if _LIBC:
        _LIBC.mallopt(_MMAP_MAX, 0)
        _LIBC.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
        _LIBC.mallopt(_TOP_PAD, 64 << 20)  # a thread's heaps are of this size, and would be dropped when empty


def trim() -> None:
    """Give back what is free now. Tensors of ever new sizes leave holes, which would grow with the work."""
    if _LIBC:
        _LIBC.malloc_trim(0)
