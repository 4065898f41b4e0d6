"""JSON Lines corpora. A column keeps its JSON type where its first records agree on one, and is text otherwise."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import IO, Any

import pyarrow as pa

from ...models.errors import InputError
from .headers import Wanted, chunks, match_columns, strings
from .text import json_records

Chunk = list[tuple[str, dict[str, Any]]]

_TYPES = {
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
    frozenset({bool}): pa.bool_(),
}


def read_json(text: IO[str], wanted: Wanted, name: str) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    parts = chunks(
        json_records(text, name), lambda step: sum(len(str(value)) for value in step[0][1].values()) * len(step)
    )
    first = next(parts, [])
    if not first:
        return pa.schema({column: pa.string() for column in wanted.names}), iter([])
    columns = _columns(first, wanted, name)
    if wanted.text not in columns:
        raise wanted.missing(name, list(first[0][1]))
    if (kind := _type(columns[wanted.text], is_id=False)) != pa.string():
        raise InputError(f"{name}: the column {wanted.text!r} holds {kind}, not text; name another with --text-column")
    schema = pa.schema({column: _type(values, column == wanted.id) for column, values in columns.items()})
    return schema, (_batch(chunk, schema, wanted, name) for chunk in chain([first], parts))


def _columns(chunk: Chunk, wanted: Wanted, name: str) -> dict[str, list[Any]]:
    """The wanted columns that any record has. NaN, which Python and pandas write for a missing value, is null."""
    shapes = [tuple(record) for _, record in chunk]
    keys = {
        shape: {column: shape[at] for column, at in match_columns(shape, wanted, name).items()} for shape in set(shapes)
    }
    columns = {}
    for column in wanted.names:
        if any(column in each for each in keys.values()):
            values = (
                record.get(keys[shape].get(column, column)) for shape, (_, record) in zip(shapes, chunk, strict=True)
            )
            columns[column] = [value if value == value else None for value in values]
    return columns


def _type(values: list[Any], is_id: bool) -> pa.DataType:
    kind = _TYPES.get(frozenset(map(type, values)) - {type(None)}, pa.string())
    if kind == pa.int64() and any(value and abs(value) >= 1 << 63 for value in values):
        return pa.string()
    if is_id and kind == pa.float64():  # pandas writes 7.0 for the id 7 in a column with gaps
        return (
            pa.int64()
            if all(not value or (value % 1 == 0 and abs(value) < 1 << 53) for value in values)
            else pa.string()
        )
    return kind


def _batch(chunk: Chunk, schema: pa.Schema, wanted: Wanted, name: str) -> pa.RecordBatch:
    columns = _columns(chunk, wanted, name)
    if late := columns.keys() - set(schema.names):
        raise InputError(
            f"{name}, after {chunk[0][0]}: the first records lack {min(late)!r}; give them it, if only as null"
        )
    arrays = []
    for field in schema:
        values = columns.get(field.name, [None] * len(chunk))
        if field.type != pa.string():
            arrays.append(_typed(values, field, chunk, name))
            continue
        if not set(map(type, values)) <= {str, type(None)}:
            for (place, _), value in zip(chunk, values, strict=True):
                if field.name == wanted.text and isinstance(value, list | dict):
                    raise InputError(f"{name}, {place}: {field.name!r} is a list or an object; make it a string")
            values = [
                value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False) for value in values
            ]
        arrays.append(strings(values))
    return pa.record_batch(arrays, schema=schema)


def _typed(values: list[Any], field: pa.Field, chunk: Chunk, name: str) -> pa.Array:
    def convert(values: list[Any]) -> pa.Array | None:
        try:
            array = pa.array(values)
            return None if pa.types.is_string(array.type) else array.cast(field.type)
        except (pa.ArrowException, OverflowError, UnicodeError):
            return None

    array = convert(values)
    if array is None:
        odd = next((index for index, value in enumerate(values) if convert([value]) is None), 0)
        raise InputError(
            f"{name}, {chunk[odd][0]}: {field.name!r} is {str(values[odd])[:40]!r}, "
            f"but {field.type} in the first records; write the whole column in one type"
        )
    return array
