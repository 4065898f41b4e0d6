"""CSV and TSV as spreadsheets and databases write them."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import IO, Any, NamedTuple

import pyarrow as pa

from ...models.errors import InputError
from .headers import HEADER_ROWS, Header, Row, Wanted, batches, filled, find_header, likely_header
from .text import SAMPLE_BYTES

SEPARATORS = ",\t;|\x01，"
_NO_SEPARATOR = "\uffff"
_NULL = r"\N"  # as Hive, MySQL and PostgreSQL write it
_MAX_CELL = 1 << 26  # an unclosed quote makes the rest of a file one cell


class Table(NamedTuple):
    header: Header
    dialect: dict[str, Any]


def head(text: IO[str]) -> list[str]:
    csv.field_size_limit(_MAX_CELL)
    return text.readlines(SAMPLE_BYTES)


def find_table(lines: list[str], wanted: Wanted, name: str, separators: str = SEPARATORS) -> Table | None:
    """The separator under which the first lines have a header, and that header."""
    found = []
    for separator in separators:
        header = find_header(_top(lines, separator), wanted, name)
        if header:
            found.append(Table(header, {"delimiter": separator}))
    if not found:
        return None
    header, dialect = max(found, key=lambda table: (len(table.header.columns), filled(table.header.cells)))
    separator = dialect["delimiter"]
    if len(header.cells) == 1:
        separator = dialect["delimiter"] = _NO_SEPARATOR
    dumped = separator in "\t\x01" or (separator == _NO_SEPARATOR and ".tsv" in name.lower())
    line = next((line for line in lines[header.row :] if line.count(separator) >= len(header.cells) - 1), "")
    if line.count(f"{separator} ") == len(header.cells) - 1 > 0:
        dialect["skipinitialspace"] = True
    if dumped and '"' not in line and _unquoted(lines[header.row :], separator, len(header.cells)):
        dialect["quoting"] = csv.QUOTE_NONE
    return Table(header, dialect)


def columns_seen(lines: list[str]) -> list[str]:
    """For a message: the first of the fullest rows, under the separator that most lines have."""
    separator = max(SEPARATORS[:-1], key=lambda each: sum(each in line for line in lines[:HEADER_ROWS]))
    return likely_header(_top(lines, separator))


def read_table(lines: list[str], rest: IO[str], table: Table, wanted: Wanted, name: str) -> Iterator[pa.RecordBatch]:
    source = chain(lines, rest)
    above = csv.reader(source, delimiter=table.dialect["delimiter"])
    list(islice(above, table.header.row + 1))  # a title need not follow the rules for quotes
    reader = csv.reader(source, strict=True, **table.dialect)
    rows: Iterator[Row] = (["" if cell == _NULL else cell for cell in row] if _NULL in row else row for row in reader)
    if table.dialect["delimiter"] == "\t":
        rows = _unmerged(rows, len(table.header.cells), table.header.row + 2, name)
    try:
        yield from batches(rows, table.header, wanted, name)
    except csv.Error as error:
        raise InputError(
            f"{name}, line {above.line_num + reader.line_num}: a quote on or above this line is not closed, or has "
            f'text after it ({error}); put quotes around the whole cell, and write a quote inside it as ""'
        ) from None


def _top(lines: list[str], separator: str) -> list[Row]:
    rows: list[Row] = []
    with suppress(csv.Error):
        rows += islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), HEADER_ROWS)
    return rows


def _unquoted(lines: list[str], separator: str, width: int) -> bool:
    """Whether quotes are ordinary characters, as in a database dump: each line is a row, but not if quotes group."""
    lines = [line for line in lines if line.strip()]
    if any(line.count(separator) != width - 1 for line in lines):
        return False
    try:
        return sum(1 for _ in csv.reader(lines, delimiter=separator, strict=True)) != len(lines)
    except csv.Error:
        return True


def _unmerged(rows: Iterator[Row], width: int, first: int, name: str) -> Iterator[Row]:
    """In a dump without quoting, a text that begins with a quote swallows the rows up to one that ends with one."""
    for number, row in enumerate(rows, first):
        if "\t" in (joined := "".join(row)) and "\n" in joined:
            lines = "\t".join(row).split("\n")
            if all(line.count("\t") == width - 1 for line in lines):
                raise InputError(
                    f'{name}, row {number}: a quote joins {len(lines)} rows; quote the cell, with "" inside'
                )
        yield row
