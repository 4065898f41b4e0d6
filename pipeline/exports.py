"""A query's result as rows, or written as CSV for Excel, JSON, JSON Lines or Parquet."""

import csv
import io
import json
import math
import posixpath
import re
import tempfile
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa

from ..models.texts import pc
from . import storage
from .query import identifier

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation as Relation

_BATCH_ROWS = 65_536
_NUMERIC = re.compile(r"\w*INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)")  # DuckDB's types
_DUCKDB_ONLY = re.compile(r"(INTERVAL|BIT|BIGNUM|VARIANT|UNION)\b")  # and those that Arrow gives as raw parts
_NOT_JSON = re.compile(r"decimal|<.*\b(float|double)\b")  # Arrow's types that may hold what JSON can't
_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"
# Text that Excel would turn into a number or a date: 007, an identity number, 5E3, 1-2.
_RETYPED = r"^(0\d+|\d{12,}|\d+[eE][+-]?\d+|\d{1,4}[-/:]\d{1,2})$"


def _projected(result: "Relation", expression: Callable[[str, str], str]) -> "Relation":
    """Each column through `expression(column, type)`. Repeated names are numbered."""
    names: list[str] = []
    for name in result.columns:
        numbered = (f"{name}_{number}" if number else name for number in range(len(names) + 1))
        names.append(next(each for each in numbered if each.lower() not in map(str.lower, names)))
    columns = enumerate(zip(names, result.types, strict=True), 1)
    return result.project(
        ", ".join(f"{expression(f'#{at}', str(kind))} AS {identifier(name)}" for at, (name, kind) in columns)
    )


def _exact(column: str, kind: str) -> str:
    if _DUCKDB_ONLY.match(kind):
        return f"{column}::VARCHAR"
    return f"{column}::BIGINT" if kind == "HUGEINT" else column  # the type of a sum


def _plain(column: str, kind: str) -> str:
    if kind in ("FLOAT", "DOUBLE"):
        return f"CASE WHEN isfinite({column}) THEN {column}::VARCHAR::DOUBLE END"  # 0.9, not 0.8999999761581421
    return f"{column}::VARCHAR" if kind in ("BLOB", "DATE") or _DUCKDB_ONLY.match(kind) else column


def _text(column: str, kind: str) -> str:
    if kind.endswith("[]"):
        return f"array_to_string({column}, '; ')"
    return _plain(column, kind) if _NUMERIC.fullmatch(kind) else f"{column}::VARCHAR"


def _json_value(value: Any) -> Any:
    """JSON has no NaN, and its readers take a fraction for a double, so one that no double holds becomes a string."""
    match value:
        case Decimal() if value == int(value):
            return int(value)
        case Decimal():
            return float(value) if Decimal(repr(float(value))) == value else f"{value:f}"
        case float():
            return value if math.isfinite(value) else None
        case list() | tuple():
            return list(map(_json_value, value))
        case dict():
            return {key: _json_value(item) for key, item in value.items()}
    return value


def _records(table: pa.Table | pa.RecordBatch) -> list[dict[str, Any]]:
    records = table.to_pylist()
    for name in [field.name for field in table.schema if _NOT_JSON.search(str(field.type))]:
        for record in records:
            record[name] = _json_value(record[name])
    return records


def rows(result: "Relation", limit: int | None = None) -> tuple[list[str], list[dict[str, Any]]]:
    """The columns' names and the rows."""
    table = _projected(result if limit is None else result.limit(limit), _plain).to_arrow_table()
    return table.column_names, _records(table)


def _inert(values: pa.Array) -> pa.Array:
    """A quote keeps a formula from running, and a tab keeps digits as they are."""
    if pa.types.is_decimal(values.type):
        numbers = [None if value is None else str(_json_value(value)) for value in values.to_pylist()]
        return _whole(pa.array(numbers, pa.string()))
    if pa.types.is_integer(values.type):
        return _whole(values.cast(pa.string()))
    if pa.types.is_floating(values.type):
        return values
    return pc.replace_substring_regex(pc.replace_substring_regex(values, _FORMULA, r"'\1"), _RETYPED, "\t\\1")


def _whole(numbers: pa.Array) -> pa.Array:
    """Excel keeps 15 digits of a number."""
    return pc.replace_substring_regex(numbers, r"^-?\d{16,}$", "\t\\0")


def _csv(result: "Relation", stream: IO[bytes]) -> Iterator[int]:
    def write(lines: Any) -> None:
        text = io.StringIO()
        csv.writer(text).writerows(lines)
        stream.write(text.getvalue().encode())

    batches = _projected(result, _text).to_arrow_reader(_BATCH_ROWS)
    stream.write("\ufeff".encode())  # without it, Excel reads UTF-8 in the local code page
    write([_inert(pa.array(batches.schema.names)).to_pylist()])
    for batch in batches:
        write(zip(*(_inert(column).to_pylist() for column in batch.columns), strict=True))
        yield len(batch)


def _objects(result: "Relation") -> Iterator[list[str]]:
    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
    for batch in _projected(result, _plain).to_arrow_reader(_BATCH_ROWS):
        yield list(map(encode, _records(batch)))


def _json_lines(result: "Relation", stream: IO[bytes]) -> Iterator[int]:
    for objects in _objects(result):
        stream.write("\n".join([*objects, ""]).encode())
        yield len(objects)


def _json(result: "Relation", stream: IO[bytes]) -> Iterator[int]:
    stream.write(b"[")
    for index, objects in enumerate(filter(None, _objects(result))):
        stream.write((("," if index else "") + "\n" + ",\n".join(objects)).encode())
        yield len(objects)
    stream.write(b"\n]\n")


def _parquet(result: "Relation", stream: IO[bytes]) -> Iterator[int]:
    import pyarrow.parquet as pq

    batches = _projected(result, _exact).to_arrow_reader(_BATCH_ROWS)
    with pq.ParquetWriter(stream, batches.schema, compression="zstd") as writer:
        for batch in batches:
            writer.write_batch(batch)
            yield len(batch)


WRITERS = {"csv": _csv, "json": _json, "jsonl": _json_lines, "parquet": _parquet}


def write(result: "Relation", format: str, stream: IO[bytes]) -> int:
    """Returns the number of rows."""
    return sum(WRITERS[format](result, stream))


def save(result: "Relation", format: str, path: str) -> int:
    """The file appears whole, or not at all."""
    folder, name = posixpath.split(storage.absolute(path))
    with tempfile.TemporaryDirectory(prefix="spanmill-") as scratch:
        with Path(scratch, name).open("wb") as stream:
            count = write(result, format, stream)
        storage.upload(scratch, folder)
    return count
