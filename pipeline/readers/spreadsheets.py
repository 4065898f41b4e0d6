"""Excel workbooks. Every visible sheet that has the text column is read, and cells read as they are shown."""

import datetime
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import IO, Any

import pyarrow as pa

from ...models.errors import InputError
from .headers import HEADER_ROWS, Header, Row, Wanted, batches, find_header, likely_header

_CONTROL = re.compile("_x(00[01][0-9A-F])_")  # how a workbook stores a carriage return and its like
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"')
_UNCOMPUTED = re.compile(rb'<c r="([A-Z]+)(\d+)"(?: s="\d+")?><f>[^<]*</f><v(?: ?/>|></v>)')  # as openpyxl saves one
_BLOCK_BYTES, _CELL_BYTES = 1 << 20, 1 << 15


def read_workbook(stream: IO[bytes], wanted: Wanted, name: str) -> tuple[Header, Iterator[pa.RecordBatch]]:
    import openpyxl

    with _damage_named(name), warnings.catch_warnings(action="ignore"):  # of styles and other parts that we don't read
        workbook = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
    tables, seen = [], []
    for sheet in workbook.worksheets:
        if sheet.sheet_state != "visible":
            continue
        place = f"{name}, sheet {sheet.title!r}"
        rows = _rows(sheet, place)
        top = list(islice(rows, HEADER_ROWS))
        if header := find_header(top, wanted, place):
            below = _fitted(chain(top[header.row + 1 :], rows), len(header.cells))
            below = _completed(below, sheet, header, wanted.text, place)
            tables.append((header, batches(below, header, wanted, place), place))
        seen = max(seen, likely_header(top), key=len)
    if not tables:
        raise wanted.missing(name, seen)
    first = tables[0][0]
    for header, _, place in tables:
        if different := header.columns.keys() ^ first.columns.keys():
            raise InputError(f"{place}: only some sheets have the column {min(different)!r}; add it, or hide the sheet")
    return first, chain.from_iterable(table[1] for table in tables)


@contextmanager
def _damage_named(name: str) -> Iterator[None]:
    try:
        yield
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        SyntaxError,
        KeyError,
        IndexError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(f"{name}: not a readable Excel workbook ({error}); save it again as .xlsx or CSV") from None


def _rows(sheet: Any, place: str) -> Iterator[Row]:
    with _damage_named(place):
        sheet.reset_dimensions()  # some programs record a wrong size
        for row in sheet.iter_rows():
            yield [_shown(cell) for cell in row]


def _fitted(rows: Iterator[Row], width: int) -> Iterator[Row]:
    """A sheet's cells cannot slip between columns, so short rows and notes beside the table are harmless."""
    return ([*row[:width], *[""] * (width - len(row))] for row in rows)


def _completed(rows: Iterator[Row], sheet: Any, header: Header, text: str, place: str) -> Iterator[Row]:
    """A merged cell counts in each of its rows. A formula without a result is refused, as it would read as blank."""
    from openpyxl.utils import get_column_letter

    wanted = {get_column_letter(at + 1).encode(): at for at in header.columns.values()}
    lasts: dict[tuple[int, int], int] = {}  # of each merged cell, by its first row and its column
    formulas: set[tuple[int, int]] = set()  # rows and columns
    for xml in _blocks(sheet, place):
        lasts |= {(int(top), wanted[left]): int(end) for left, top, end in _MERGED.findall(xml) if left in wanted}
        formulas |= {(int(row), wanted[column]) for column, row in _UNCOMPUTED.findall(xml) if column in wanted}
    merged: dict[int, tuple[int, str]] = {}  # by column: the last row and the value
    text_at, columns = header.columns[text], sorted(wanted.values())
    for number, row in enumerate(rows, header.row + 2):
        if lasts:
            merged |= {at: (lasts[number, at], row[at]) for at in columns if (number, at) in lasts}
            row = [merged[at][1] if at in merged and number <= merged[at][0] else cell for at, cell in enumerate(row)]
        for at in columns if row[text_at] else [text_at]:  # a row of totals has no text, and is passed over
            if (number, at) in formulas:
                raise InputError(
                    f"{place}: the cell {get_column_letter(at + 1)}{number} is a formula that was never computed; save "
                    "the workbook from a spreadsheet program, or if it is a text that begins with =, export CSV"
                )
        yield row


def _blocks(sheet: Any, place: str) -> Iterator[bytes]:
    """The sheet's XML, overlapping by a cell, for what openpyxl does not give of a sheet that it streams."""
    with _damage_named(place), sheet._get_source() as source:
        block = b""
        while more := source.read(_BLOCK_BYTES):
            yield (block := block[-_CELL_BYTES:] + more)


def _shown(cell: Any) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, str):
        return _CONTROL.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if not isinstance(value, int | float) or value % 1:
        return str(value)
    if abs(value) >= 1e15 and (isinstance(value, float) or value % 10 ** (len(str(abs(value))) - 15) == 0):
        return f"{value:.5E}"  # Excel keeps 15 digits, and has lost the rest
    zeros = re.fullmatch("0+", cell.number_format)
    return str(int(value)).zfill(len(zeros[0]) if zeros else 0)
