"""Rotary position embeddings (Su et al. 2021): after them, a dot product depends on the distance between two tokens."""

import torch
from torch import Tensor


def angles(positions: Tensor, size: int) -> Tensor:
    """[positions, size / 2], in fp32 whatever the precision of the weights."""
    return positions[:, None] * torch.logspace(0, 2 / size - 1, size // 2, 10_000, device=positions.device)


def rotate(vectors: Tensor, positions: Tensor) -> Tensor:
    """Turn each pair of neighbouring values in [tokens, heads, size] by its angle."""
    turns = angles(positions, vectors.shape[2])[:, None]
    pairs = torch.view_as_complex(vectors.float().unflatten(2, (-1, 2)))
    return torch.view_as_real(pairs * torch.complex(turns.cos(), turns.sin())).flatten(2).to(vectors.dtype)
