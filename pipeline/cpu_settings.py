"""How a process that runs a network on the CPU holds memory and waits. Its libraries read these only as they load."""

import os

# An idle OpenMP thread spins for this many turns before it sleeps. At the default, 300,000, it keeps its core from the
# thread that it waits for whenever another program is busy.
SPINNING = {"GOMP_SPINCOUNT": os.environ.get("GOMP_SPINCOUNT", "3000")}

_ALLOCATOR = {
    # Freed tensors are reused. By default they go back to the system, and the next ones fault on every page.
    "mmap_max": 0,
    "trim_threshold": 1 << 40,
    "top_pad": 64 << 20,  # a thread's heaps are of this size, and would be dropped when empty
    # Small cached blocks would keep freed tensors from joining, and the heap would grow with the work.
    "tcache_count": 0,
    "mxfast": 0,
}

CPU_RUNTIME_ENV = {
    "env_vars": {
        "GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in _ALLOCATOR.items()),
        # oneDNN compiles a kernel for each number of tokens, which seldom comes twice, and would keep a thousand.
        "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64",
        "LRU_CACHE_CAPACITY": "64",
        **SPINNING,
    }
}
