"""Triton kernels. Each has a plain reference elsewhere in `models`, and is imported only when a GPU needs it."""
