"""A query's result as rows, or written as CSV for Excel, JSON, JSON Lines or Parquet."""

import json
import posixpath
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa

from ..models.texts import byte_bounds
from . import cells, storage
from .query import identifier, literal

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation as Relation

_BATCH_ROWS = 65_536
# By DuckDB's type. The first is that of a sum, and Arrow gives the others as raw parts.
_IN_PARQUET = {"hugeint": "::BIGINT"} | dict.fromkeys(("interval", "bit", "bignum", "variant", "union"), "::VARCHAR")


def _columns(result: "Relation") -> list[tuple[str, str, Any]]:
    """Each one's name, its SQL and its type. Repeated names are numbered."""
    names: list[str] = []
    for name in result.columns:
        numbered = (f"{name}_{number}" if number else name for number in range(len(names) + 1))
        names.append(next(each for each in numbered if each.lower() not in map(str.lower, names)))
    return [(name, f"#{at}", kind) for at, (name, kind) in enumerate(zip(names, result.types, strict=True), 1)]


def _object(result: "Relation") -> str:
    return f"to_json({cells.json_object(_columns(result))})"


def rows(result: "Relation", limit: int | None = None) -> tuple[list[str], list[dict[str, Any]]]:
    """The columns' names and the rows."""
    objects = (result if limit is None else result.limit(limit)).project(_object(result)).fetchall()
    return [name for name, _, _ in _columns(result)], [json.loads(text) for (text,) in objects]


def _lines(result: "Relation", line: str, stream: IO[bytes], head: str = "", skip: int = 0) -> Iterator[int]:
    """Write `head`, then the text that the SQL `line` gives for each row, without the very first `skip` bytes."""
    batches = result.project(line).to_arrow_reader(_BATCH_ROWS)
    stream.write(head.encode())
    for batch in (batch for batch in batches if len(batch)):
        texts = batch[0].cast(pa.large_string())
        bounds = byte_bounds(texts)
        stream.write(texts.buffers()[2][bounds[0] + skip : bounds[-1]])
        skip = 0
        yield len(batch)


def _csv(result: "Relation", stream: IO[bytes]) -> Iterator[int]:
    import duckdb

    def line(texts: list[str]) -> str:
        joined = "concat(" + ", ',', ".join(texts) + ")"
        return f"""coalesce(nullif({joined}, ''), '""') || '\r\n'""" if len(texts) == 1 else f"{joined} || '\r\n'"

    columns = _columns(result)
    with duckdb.connect() as connection:
        names = line([cells.csv_text(literal(name)) for name, _, _ in columns])
        header = "\ufeff" + connection.execute(f"SELECT {names}").fetchall()[0][0]  # the mark tells Excel it is UTF-8
    return _lines(result, line([cells.csv_cell(value, kind) for _, value, kind in columns]), stream, header)


def _json_lines(result: "Relation", stream: IO[bytes]) -> Iterator[int]:
    return _lines(result, f"{_object(result)} || '\n'", stream)


def _json(result: "Relation", stream: IO[bytes]) -> Iterator[int]:
    yield from _lines(result, f"',\n' || {_object(result)}", stream, "[", skip=1)
    stream.write(b"\n]\n")


def _parquet(result: "Relation", stream: IO[bytes]) -> Iterator[int]:
    import pyarrow.parquet as pq

    columns = (f"{value}{_IN_PARQUET.get(kind.id, '')} AS {identifier(name)}" for name, value, kind in _columns(result))
    batches = result.project(", ".join(columns)).to_arrow_reader(_BATCH_ROWS)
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
