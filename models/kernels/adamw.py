"""Clipped AdamW over any number of fp32 tensors in two launches, which find them through a table of addresses."""

from collections.abc import Sequence

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from ..batches import upload
from ..ragged import bounds_of, rows_of

_BLOCK = 2048


@triton.jit
def _values(table: tl.tensor, owner: tl.tensor, which: int, block: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """This program's places in one of its owner's four tensors, and which of them exist."""
    row = table + 6 * owner
    at = (tl.program_id(0) - tl.load(row + 5)) * block + tl.arange(0, block)
    return tl.load(row + which).to(tl.pointer_type(tl.float32)) + at, at < tl.load(row + 4)


@triton.jit
def _sum_squares(table: tl.tensor, owners: tl.tensor, sums: tl.tensor, block: tl.constexpr) -> None:
    places, real = _values(table, tl.load(owners + tl.program_id(0)), 3, block)
    gradient = tl.load(places, real, 0.0)
    tl.store(sums + tl.program_id(0), tl.sum(gradient * gradient, 0))


@triton.jit
def _update(
    table: tl.tensor,  # [tensors, 6]: the addresses of weight, mean, square and gradient; its size; its first block
    owners: tl.tensor,  # [blocks]
    rates: tl.tensor,
    total: tl.tensor,
    steps: tl.tensor,
    clip: float,
    beta1: tl.constexpr,
    beta2: tl.constexpr,
    weight_decay: float,
    eps: float,
    block: tl.constexpr,
) -> None:
    owner, norm, step = tl.load(owners + tl.program_id(0)), tl.sqrt(tl.load(total)), tl.load(steps)
    if norm < float("inf"):
        weights, real = _values(table, owner, 0, block)
        means, squares = _values(table, owner, 1, block)[0], _values(table, owner, 2, block)[0]
        gradient = tl.load(_values(table, owner, 3, block)[0], real, 0.0) * (1 / tl.maximum(norm / clip, 1.0))
        mean = beta1 * tl.load(means, real, 0.0) + (1 - beta1) * gradient
        square = beta2 * tl.load(squares, real, 0.0) + (1 - beta2) * gradient * gradient
        weight, rate = tl.load(weights, real, 0.0), tl.load(rates + owner)
        first, second = 1 - tl.exp(step * tl.log(beta1)), 1 - tl.exp(step * tl.log(beta2))
        change = mean * (rate / first) / (tl.sqrt(square * (1 / second)) + eps)
        tl.store(weights, weight * (1 - rate * weight_decay) - change, real)
        tl.store(means, mean, real)
        tl.store(squares, square, real)


class Updater:
    """Each row is a weight with its two moments."""

    def __init__(self, rows: Sequence[tuple[Tensor, ...]]) -> None:
        self.weights, self.device = [row[0] for row in rows], rows[0][0].device
        self.sizes = np.array([weight.numel() for weight in self.weights])
        self.table, blocks = np.zeros((len(rows), 6), np.int64), -(-self.sizes // _BLOCK)
        self.table[:, 1:3] = [[moment.data_ptr() for moment in row[1:]] for row in rows]
        self.table[:, 5] = bounds_of(blocks)[:-1]
        self.owners = upload(rows_of(blocks).astype(np.int32), self.device)

    def __call__(self, rates: np.ndarray, steps: Tensor, clip: float, **settings: float) -> None:
        """A weight without a gradient is left alone."""
        table = self.table
        table[:, 0] = [weight.data_ptr() for weight in self.weights]
        table[:, 3] = [0 if (gradient := weight.grad) is None else gradient.data_ptr() for weight in self.weights]
        table[:, 4] = self.sizes * (table[:, 3] != 0)
        blocks, sums = (upload(table, self.device), self.owners), torch.empty_like(self.owners, dtype=torch.float32)
        _sum_squares[(len(sums),)](*blocks, sums, _BLOCK)
        each = upload(rates.astype(np.float32), self.device)
        _update[(len(sums),)](*blocks, each, sums.sum(), steps, clip, block=_BLOCK, num_warps=8, **settings)
