"""Rows of cells to record batches: finding the header, matching its names, and checking the rows below it."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from itertools import compress, islice
from operator import itemgetter
from typing import Any, NamedTuple

import pyarrow as pa

from ...models.errors import InputError
from ...models.texts import pc

Row = Sequence[str]

HEADER_ROWS = 100  # how far down a header is looked for
_BATCH_ROWS = 8192
_BATCH_CHARS = 1 << 23
_STEP = 32
_NO_ID = ("", "total", "totals", "grandtotal", "subtotal", "sum", "合计", "总计", "小计")


class MissingColumn(InputError):
    """A file has no text column."""


class Wanted(NamedTuple):
    text: str
    others: Sequence[str]
    id: str | None

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys((self.text, *filter(None, [self.id]), *self.others)))

    def missing(self, name: str, found: Sequence[str]) -> MissingColumn:
        shown = ", ".join(repr(column[:30]) for column in found[:12])
        return MissingColumn(f"{name}: no column {self.text!r}; it has {shown or 'none'}; name one with --text-column")


class Header(NamedTuple):
    row: int  # from 0
    cells: Row
    columns: dict[str, int]  # the wanted columns that it has


def fold(name: str) -> str:
    """Column names match whatever their case, width, spacing and invisible characters."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", unicodedata.normalize("NFKC", name)).casefold()


def match_columns(found: Sequence[str], wanted: Wanted, name: str) -> dict[str, int]:
    """Where each wanted column is among those found. An exact name beats one that differs in case."""
    columns, folded = {}, [fold(each) for each in found]
    for column in wanted.names:
        places = [index for index, each in enumerate(found) if each == column]
        places = places or [index for index, each in enumerate(folded) if each and each == fold(column)]
        if len(places) > 1:
            raise InputError(f"{name}: {len(places)} columns are named {column!r}; rename all but one")
        if places:
            columns[column] = places[0]
    return columns


def filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def find_header(rows: Sequence[Row], wanted: Wanted, name: str) -> Header | None:
    """The row that names most of the wanted columns, below any title."""
    names = {fold(column) for column in wanted.names}
    best, best_rank = None, (0, 0)
    for index, row in enumerate(rows):
        cells = {fold(cell) for cell in row if len(cell) < 200}
        rank = (len(names & cells), filled(row))
        # Under a row as full as itself, a row with only the text column's name in it is data that says "text".
        data = rank[0] == 1 and index > 0 and filled(rows[index - 1]) >= max(2, rank[1])
        if (
            fold(wanted.text) in cells
            and not data
            and (rank[0] > best_rank[0] or (best_rank[1] == 1 and rank > best_rank))
        ):
            best, best_rank = index, rank
    return None if best is None else Header(best, rows[best], match_columns(rows[best], wanted, name))


def likely_header(rows: Sequence[Row]) -> list[str]:
    """For a message: the first of the fullest rows."""
    return [cell.strip() for cell in max(rows, key=filled, default=[]) if cell.strip()]


def strings(values: Sequence[Any]) -> pa.Array:
    """A lone surrogate, which stands for a byte that could not be decoded, makes its value invalid UTF-8."""
    try:
        return pa.array(values, pa.string())
    except UnicodeEncodeError:
        encoded = [None if value is None else value.encode("utf-8", "surrogatepass") for value in values]
        return pa.array(encoded, pa.binary()).view(pa.string())


def chunks(rows: Iterator[Any], chars: Callable[[list[Any]], int]) -> Iterator[list[Any]]:
    """Lists of rows, bounded in number and in size. `chars` measures a list of rows."""
    chunk, size = [], 0
    while step := list(islice(rows, _STEP)):
        chunk += step
        size += chars(step)
        if len(chunk) >= _BATCH_ROWS or size >= _BATCH_CHARS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def batches(rows: Iterator[Row], header: Header, wanted: Wanted, name: str) -> Iterator[pa.RecordBatch]:
    """The rows below a header, without blank rows, totals and repeats of the header."""
    number = header.row + 2
    for chunk in chunks(rows, lambda step: sum(map(len, map("".join, step)))):
        numbers = list(compress(range(number, number + len(chunk)), map(str.strip, map("".join, chunk))))
        kept = [chunk[each - number] for each in numbers] if len(numbers) < len(chunk) else chunk
        number += len(chunk)
        if set(map(len, kept)) - {len(header.cells)}:
            kept = [_fitted(row, header, f"{name}, row {at}") for at, row in zip(numbers, kept, strict=True)]
        text_at = header.columns[wanted.text]
        if header.cells[text_at] in map(itemgetter(text_at), kept):  # files joined end to end, or printed pages
            data = [list(map(fold, row)) != list(map(fold, header.cells)) for row in kept]
            kept, numbers = list(compress(kept, data)), list(compress(numbers, data))
        if wanted.id in header.columns and "" in map(itemgetter(text_at), kept):  # a line of units, or of totals
            id_at = header.columns[wanted.id]
            data = [bool(row[text_at]) or fold(row[id_at]).rstrip(":") not in _NO_ID for row in kept]
            kept, numbers = list(compress(kept, data)), list(compress(numbers, data))
        if not kept:
            continue
        arrays = {}
        for column, at in header.columns.items():
            cells = list(map(itemgetter(at), kept))
            arrays[column] = (
                strings(cells) if column == wanted.text else _tidied(cells, column == wanted.id, numbers, name)
            )
        yield pa.record_batch(arrays)


def _fitted(row: Row, header: Header, place: str) -> Row:
    width = len(header.cells)
    named = max(index for index, cell in enumerate(header.cells) if cell.strip()) + 1
    if len(row) < named or filled(row[width:]):
        raise InputError(
            f"{place}: {len(row)} cells under a header of {named}, beginning {row[0][:30]!r}; put quotes around a text "
            "that holds the separator or a line break, and remove notes below the table"
        )
    return [*row[:width], *[""] * (width - len(row))]


def _tidied(cells: list[str], is_id: bool, numbers: list[int], name: str) -> pa.Array:
    """An id or a kept column. Exporters guard digits from spreadsheets with a tab, or as `="007"`."""
    try:
        values = pa.array(cells, pa.string())
    except UnicodeEncodeError:  # bytes that could not be decoded become escapes
        values = pa.array([cell.encode(errors="surrogateescape").decode(errors="backslashreplace") for cell in cells])
    values = pc.replace_substring_regex(pc.utf8_trim_whitespace(values), '^="([^"]*)"$', r"\1")
    rounded = pc.index(pc.match_substring_regex(values, r"^\d([.,]\d+)?E\+\d\d$"), True).as_py() if is_id else -1
    if rounded >= 0:
        raise InputError(
            f"{name}, row {numbers[rounded]}: a spreadsheet has rounded the id to {values[rounded]}; "
            "export it again with the ids formatted as text"
        )
    return pc.if_else(pc.equal(values, ""), None, values)
