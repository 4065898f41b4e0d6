"""The banded layout of spans: cell [start, offset] of a `[tokens, width]` grid is the span `start:start + offset + 1`.

The grid lies over a batch's packed tokens, so its cost is length × width. Cells that run past the end of their
sequence hold finite nonsense, and `Band.valid` masks them.
"""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from ..batches import Layout

TILE = 32  # starts in one matrix product
VALUES_AT_ONCE = {"cpu": 1 << 22, "cuda": 1 << 28}


def aligned(size: int, step: int = 8) -> int:
    """Rounded up. Tensor cores want multiples of 8."""
    return -(-size // step) * step


class Band:
    def __init__(self, layout: Layout, width: int) -> None:
        self.layout, self.tokens, self.width = layout, layout.tokens, min(width, aligned(layout.longest))

    @cached_property
    def valid(self) -> Tensor:
        """[tokens, width] true where the span lies inside one sequence."""
        return torch.arange(self.width, device=self.layout.device) <= self.layout.remaining[:, None]


def rows_at_once(tokens: int, row: int, values: Tensor) -> int:
    """How many tokens to work on at a time when each takes `row` values like these.

    That is what suits a CPU's cache, or a small share of a GPU's memory. Training keeps them all anyway, and under
    ZeRO-3 every worker must call a module equally often.
    """
    return tokens if values.requires_grad else max(1, VALUES_AT_ONCE[values.device.type] // row)


def filled(values: Tensor, rows: int) -> Tensor:
    """The first `rows` rows, with zeros for those that are missing."""
    missing = rows - len(values)
    return functional.pad(values, (0, 0) * (values.dim() - 1) + (0, missing)) if missing > 0 else values[:rows]


def at_ends(values: Tensor, tokens: int, width: int) -> Tensor:
    """[tokens, width, size]: `values[start + offset]`, as a view that costs no memory for each cell."""
    return filled(values, tokens + width - 1).unfold(0, width, 1).transpose(1, 2)


def products(starts: Tensor, ends: Tensor, tokens: int, width: int) -> Tensor:
    """[tokens, width, classes]: the dot products of `starts[start]` and `ends[start + offset]`.

    `starts` is [tokens, classes, size]. So is `ends`, or it is [tokens, size] for all classes. Each tile of starts is
    multiplied with the ends that it can reach, and the band is read off the diagonals.
    """
    rows, reach, classes = aligned(tokens, TILE), aligned(TILE + width - 1), starts.shape[1]
    starts = filled(starts, rows).unflatten(0, (-1, TILE))  # [tiles, TILE, classes, size]
    ends = filled(ends, rows - TILE + reach).unfold(0, reach, TILE)  # [tiles, (classes,) size, reach]
    if ends.dim() == 3:
        blocks = torch.bmm(starts.flatten(1, 2), ends).unflatten(1, (TILE, classes))
    else:
        blocks = (starts.transpose(1, 2) @ ends).transpose(1, 2)  # [tiles, TILE, classes, reach]
    tile, row, kind, column = blocks.stride()
    diagonals = blocks.as_strided((len(blocks), TILE, classes, width), (tile, row + column, kind, column))
    return diagonals.flatten(0, 1)[:tokens].transpose(1, 2)
