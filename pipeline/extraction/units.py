"""Cutting files into units, and packing units into tasks of about one model call each."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .ledger import Ledger
from .plan import Plan
from .sources import Source

_ROW_BYTES = 24  # the least that a row counts for: a dictionary makes rows look far smaller than they are
_FILES_A_TASK = 128
_TASKS_AN_ACTOR = 4


class Unit(NamedTuple):
    """A row range of a source file, which becomes one file in each table."""

    source: Source
    start: int
    stop: int | None  # None: to the end
    size: int  # bytes of text, estimated


class Capacity(NamedTuple):
    actors: int
    call_bytes: int  # the text that suits one call of the model


def make_tasks(plan: Plan, ledger: Ledger, capacity: Capacity) -> list[list[Unit]]:
    """All that is left to do, in order. A small job is cut finer, so that every actor has work."""
    target, files = capacity.call_bytes, _FILES_A_TASK
    if capacity.actors > 1:
        shares = capacity.actors * _TASKS_AN_ACTOR
        total = sum(_size(block) for shape in plan.shapes.values() for block in shape.blocks)
        target = max(target // 8, min(target, total // shares))
        files = max(files // 8, min(files, len(plan.shapes) // shares))
    staged = defaultdict(list)
    for unit in plan.reusable:
        staged[unit.source].append((unit.part.start, unit.part.stop))

    tasks: list[list[Unit]] = []
    filled = 0
    for source, shape in plan.shapes.items():
        record = ledger.records.get(source.name)
        # The same cuts give the same names, and overwriting a file spares readers the moment without it.
        cuts = [part.start for part in record.parts] if record and record.version == source.version else None
        for unit in _cut(source, shape.blocks, sorted(staged[source.name]), cuts, target):
            if not tasks or len(tasks[-1]) >= files or filled + unit.size > 1.25 * target:
                tasks.append([])
                filled = 0
            tasks[-1].append(unit)
            filled += unit.size
    return tasks


def _size(block: tuple[int, int]) -> int:
    return max(block[1], block[0] * _ROW_BYTES)


def _cut(
    source: Source,
    blocks: list[tuple[int, int]],
    done: list[tuple[int, int | None]],
    cuts: list[int] | None,
    target: int,
) -> list[Unit]:
    """Units for the rows outside the ranges that are `done`."""
    rows = np.cumsum([0, *(block[0] for block in blocks)])
    sizes = np.cumsum([0, *map(_size, blocks)])

    def offset(row: int | None) -> int:
        return int(sizes[-1] if row is None else np.interp(row, rows, sizes))

    units = []
    for start, stop in zip([0, *(stop for _, stop in done)], [*(start for start, _ in done), None], strict=True):
        if start is None or start == stop:
            continue
        low, high = offset(start), offset(stop)
        inner = cuts
        if inner is None:
            marks = np.linspace(low, high, max(1, round((high - low) / target)) + 1)[1:-1]
            inner = np.unique(np.interp(marks, sizes, rows).round()).astype(int).tolist()
        edges = [start, *(row for row in inner if start < row < (rows[-1] if stop is None else stop))]
        ranges = [*pairwise(edges), (edges[-1], stop)]
        units += [Unit(source, first, last, offset(last) - offset(first)) for first, last in ranges]
    return units
