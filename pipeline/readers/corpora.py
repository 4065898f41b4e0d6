"""Corpus files other than Parquet, as streams of Arrow batches."""

import re
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

import pyarrow as pa

from ...models.errors import InputError
from ...models.schema import MAX_CHARS
from . import delimited
from .headers import MissingColumn, Wanted, filled, strings
from .json_lines import read_json
from .spreadsheets import read_workbook
from .text import damage_named, open_text, unzipped

__all__ = ["Corpus", "MissingColumn", "is_corpus_file", "open_corpus"]

_EXTENSION = re.compile(r"\.(csv|tsv|tab|jsonl|ndjson|jsonlines|json|xlsx|xlsm|xls|txt)(\.gz)?$", re.IGNORECASE)
_JSON = ("jsonl", "ndjson", "jsonlines", "json")


class Corpus(NamedTuple):
    schema: pa.Schema
    batches: Iterator[pa.RecordBatch]  # lazy: keep the stream open
    whole_file: bool = False  # the file is one document


def is_corpus_file(name: str) -> bool:
    """By its extension. `~$titles.xlsx` is the lock that Excel holds while `titles.xlsx` is open."""
    return bool(_EXTENSION.search(name)) and not name.rpartition("/")[2].startswith("~$")


def open_corpus(
    stream: IO[bytes],
    name: str,
    text_column: str,
    other_columns: Sequence[str] = (),
    encoding: str | None = None,
    id_column: str | None = None,
) -> Corpus:
    """Read a seekable stream in bounded memory.

    The batches have the text column, and the id column and those of the others that the file has, under the names
    asked for. A text with bytes that cannot be decoded arrives as invalid UTF-8, for the model to reject alone.
    """
    wanted = Wanted(text_column, other_columns, id_column)
    with damage_named(name):
        corpus = _open(stream, name, wanted, encoding)

    def batches() -> Iterator[pa.RecordBatch]:
        with damage_named(name):
            yield from corpus.batches

    return corpus._replace(batches=batches())


def _open(stream: IO[bytes], name: str, wanted: Wanted, encoding: str | None) -> Corpus:
    match = _EXTENSION.search(name)
    extension = match[1].lower() if match else "csv"
    content = unzipped(stream)
    magic = content.read(4)
    if not magic and extension != "txt":  # taking it for a table without rows would delete the rows that it had
        raise InputError(f"{name}: the file is empty, as after a failed export; export it again or remove it")
    if magic == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{name}: an Excel 97-2003 or password-protected workbook; save it as plain .xlsx or CSV")
    if magic == b"PK\x03\x04" or extension in ("xlsx", "xlsm"):
        header, batches = read_workbook(content, wanted, name)
        return Corpus(_text_schema(list(header.columns)), batches)

    text = open_text(stream, encoding)
    if extension in _JSON:
        return Corpus(*read_json(text, wanted, name))
    if extension == "txt":
        start = text.read(MAX_CHARS + 1)  # enough for an overlong text to be rejected
        if not _is_table(start[:10_000].splitlines()[:20], wanted, name):
            batch = pa.record_batch({wanted.text: strings([start])})
            return Corpus(batch.schema, iter([batch]), whole_file=True)
        text.seek(0)
    lines = delimited.head(text)
    table = delimited.find_table(lines, wanted, name)
    if table is None:
        raise wanted.missing(name, delimited.columns_seen(lines))
    return Corpus(_text_schema(list(table.header.columns)), delimited.read_table(lines, text, table, wanted, name))


def _is_table(lines: list[str], wanted: Wanted, name: str) -> bool:
    """Excel's "Unicode Text" is a table named .txt."""
    tabs = [line.strip().count("\t") for line in lines[:-1] if line.strip()]
    if len(tabs) > 1 and min(tabs) == max(tabs) > 0:
        return True
    table = delimited.find_table(lines[:5], wanted, name, "\t,;")
    if table is None:
        return False
    return filled(table.header.cells) > 1 if table.dialect["delimiter"] == "\t" else len(table.header.columns) > 1


def _text_schema(columns: list[str]) -> pa.Schema:
    return pa.schema(dict.fromkeys(columns, pa.string()))
