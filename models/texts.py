"""Arrow strings as one array of code points, and back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from .errors import InputError
from .ragged import bounds_of, ranges
from .schema import MAX_CHARS

import pyarrow.compute  # isort: skip

pc: Any = pyarrow.compute  # its functions are generated, so a type checker sees none

TextsLike = str | Iterable[str | None] | pa.Array | pa.ChunkedArray

_BLANK = r"^[\s\p{Z}\p{Cc}\p{Cf}]*$"


@dataclass(frozen=True)
class Texts:
    """Texts laid end to end. Text i is `points[bounds[i]:bounds[i + 1]]`."""

    strings: pa.Array  # large_string, no nulls
    points: np.ndarray  # [chars] uint32
    bounds: np.ndarray  # [texts + 1]

    @classmethod
    def of(cls, strings: pa.Array | Sequence[str]) -> Self:
        array = pa.array(strings, pa.large_string())
        offsets = byte_bounds(array)
        joined = str(memoryview(array.buffers()[2] or b"")[offsets[0] : offsets[-1]], "utf-8")
        points = np.frombuffer(joined.encode("utf-32-le"), np.uint32)
        return cls(array, points, bounds_of(pc.utf8_length(array).to_numpy()))

    def __len__(self) -> int:
        return len(self.strings)


def byte_bounds(strings: pa.Array) -> np.ndarray:
    """The offsets of a large_string array."""
    return np.frombuffer(strings.buffers()[1], np.int64, len(strings) + 1, 8 * strings.offset)


def to_strings(points: np.ndarray, bounds: np.ndarray) -> pa.Array:
    """The large_string array whose row i holds `points[bounds[i]:bounds[i + 1]]`."""
    data = str(points.data, "utf-32-le").encode()
    widths = (points > 0x7F).view(np.uint8) + (points > 0x7FF) + (points > 0xFFFF) + np.uint8(1)
    return pa.LargeStringArray.from_buffers(
        len(bounds) - 1, pa.py_buffer(bounds_of(widths)[bounds]), pa.py_buffer(data)
    )


def slices(points: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> pa.Array:
    return to_strings(points[ranges(starts, ends - starts)], bounds_of(ends - starts))


_SPACES = np.array([chr(point).isspace() for point in range(0x3002)])


def is_space(points: np.ndarray) -> np.ndarray:
    return _SPACES.take(points, mode="clip")


@dataclass(frozen=True)
class Screened:
    """A column of texts, sorted into those to read and those to pass over."""

    strings: pa.Array  # large_string; "" in place of each empty or rejected text
    status: pa.Array
    reason: pa.Array
    chars: pa.Array


def screen(texts: TextsLike) -> Screened:
    """Null and blank texts are `empty`. Those past `MAX_CHARS` or with invalid UTF-8 are `rejected`."""
    raw = _binary(texts)
    invalid = np.zeros(len(raw), bool)
    invalid[_invalid_rows(raw)] = True
    strings = _blanked(raw, invalid).view(pa.large_string())
    chars = pc.utf8_length(strings).to_numpy()
    long = chars > MAX_CHARS
    blank = pc.match_substring_regex(strings, _BLANK).to_numpy(zero_copy_only=False)
    return Screened(
        _blanked(strings, long | blank),
        pa.array(["ok", "empty", "rejected"]).take(np.where(invalid | long, 2, blank)),
        pa.array([None, "invalid UTF-8", f"longer than {MAX_CHARS:,} characters"]).take(invalid + 2 * long),
        pa.array(chars, pa.int32(), mask=invalid),
    )


def _binary(texts: TextsLike) -> pa.Array:
    if isinstance(texts, Mapping) or hasattr(texts, "columns"):
        raise InputError(f"texts must be strings, not a {type(texts).__name__}; give one column, as in table['text']")
    if isinstance(texts, str):
        texts = [texts]
    elif isinstance(texts, np.ndarray | Iterator):  # Arrow would take NumPy's UTF-32 for bytes, and use an iterator up
        texts = list(texts)
    column: Any = texts
    if not isinstance(texts, pa.Array | pa.ChunkedArray):
        try:
            column = pa.array(texts, pa.large_binary(), from_pandas=True)
        except UnicodeEncodeError:  # a lone surrogate: keep it as the invalid UTF-8 that it is
            encoded = [text.encode(errors="surrogatepass") if isinstance(text, str) else text for text in texts]
            column = pa.array(encoded, pa.large_binary(), from_pandas=True)
        except (pa.ArrowException, TypeError) as error:
            raise InputError(f"texts must be strings or None: {error}") from error
    try:
        column = column.cast(pa.large_binary())
    except pa.ArrowException as error:
        raise InputError(f"texts must be strings, not {column.type}") from error
    return (column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column).fill_null(b"")


def _blanked(column: pa.Array, mask: np.ndarray) -> pa.Array:
    return pc.if_else(mask, pa.scalar("", column.type), column) if mask.any() else column


def _invalid_rows(raw: pa.Array, first: int = 0) -> list[int]:
    """Found by halving, so that a valid column costs one pass."""
    try:
        raw.cast(pa.large_string())
    except pa.ArrowInvalid:
        half = len(raw) // 2
        return _invalid_rows(raw[:half], first) + _invalid_rows(raw[half:], first + half) if half else [first]
    return []
