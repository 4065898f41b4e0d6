"""Ragged arrays: rows of different lengths, stored end to end. Row i is `bounds[i]:bounds[i + 1]`."""

from itertools import pairwise

import numpy as np


def bounds_of(lengths: np.ndarray) -> np.ndarray:
    bounds = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=bounds[1:])
    return bounds


def rows_of(lengths: np.ndarray) -> np.ndarray:
    """The row of each element."""
    return np.repeat(np.arange(len(lengths)), lengths)


def ranges(starts: np.ndarray | int, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each row, end to end."""
    bounds = bounds_of(lengths)
    result = np.repeat(starts - bounds[:-1], lengths)
    result += np.arange(len(result))
    return result


def row_at(bounds: np.ndarray, elements: np.ndarray) -> np.ndarray:
    """The row that holds each of these elements."""
    return np.searchsorted(bounds, elements, "right") - 1


def overlapping(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of these ranges that overlap, the earlier first. `starts` ascend."""
    following = np.arange(len(starts)) + 1
    counts = np.searchsorted(starts, ends) - following
    return rows_of(counts), ranges(following, counts)


def groups(lengths: np.ndarray, budget: int) -> list[slice]:
    """Consecutive rows in groups of about equal size, each past `budget` by less than one row."""
    if not len(lengths):
        return []
    bounds = bounds_of(lengths)
    count = max(1, -(-int(bounds[-1]) // budget))
    cuts = np.searchsorted(bounds, np.arange(1, count) * (bounds[-1] / count))
    edges = np.unique([0, *cuts.tolist(), len(lengths)]).tolist()
    return [slice(*pair) for pair in pairwise(edges)]
