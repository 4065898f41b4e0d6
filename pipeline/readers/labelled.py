"""Labelled data in any supported format, from a file, a folder or a zip archive."""

import gc
import io
import json
import logging
import posixpath
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ...models.documents import Document
from ...models.errors import InputError
from .. import storage
from . import columns, doccano, layouts
from .brat import read_brat
from .offsets import BadRecord, Record, refusal, to_documents
from .text import damage_named, decode, json_records, unzipped

_PLAIN = {"conll": columns.read_conll, "conllu": columns.read_conllu, "words": columns.read_words}
FORMATS = sorted({*layouts.LAYOUTS, *_PLAIN, "brat"})

_JSON = re.compile(r'[\s\ufeff]*(\{\s*["\'}]|\[\s*[\[{\]])')
_SPLIT = re.compile(r"(?<![a-z])(train|dev|valid|test)(?:ing|ation)?(?![a-z])")
_NOT_DATA = re.compile(r"(^|/)([._]|~\$)|(^|/)(readme|licen[cs]e)[^/]*$|\.(md|conf)$", re.IGNORECASE)

Files = dict[str, Callable[[], bytes]]  # by the name to show


def read_labelled(path: str | Path, format: str | None = None, encoding: str | None = None) -> list[Document]:
    """The documents at a local or S3 path, each with its entities sorted and distinct.

    The format, one of `FORMATS`, and the encoding are recognised from the content unless given.
    """
    if format is not None and format not in FORMATS:
        raise InputError(f"--format {format}: no such format; choose from {', '.join(FORMATS)}")
    path = str(path)
    with uncollected():
        files = _files(path)
        if format == "brat" or any(name.endswith(".ann") for name in files):
            documents = _read_brat(files, path, encoding)
        else:
            documents = [each for name, read in files.items() for each in _read_file(read(), name, format, encoding)]
    if not documents:
        raise InputError(f"{path}: no labelled records here; check the path and the export")
    return documents


@contextmanager
def uncollected() -> Iterator[None]:
    """Reading makes millions of small objects and no cycles; looking for cycles would double its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _files(path: str) -> Files:
    names = [file.name for file in storage.list_files(path)]
    if not names:
        raise InputError(f"{path}: no such file, or an empty folder; check the path")
    if names != [""]:
        files: Files = {name: partial(storage.read_bytes, storage.join(path, name)) for name in names}
    elif path.lower().endswith(".zip"):
        files = _archived(path)
    else:
        stem, extension = posixpath.splitext(path)
        pair = [f"{stem}.ann", f"{stem}.txt"]
        brat = extension in (".ann", ".txt") and all(map(storage.exists, pair))
        return {name: partial(storage.read_bytes, name) for name in (pair if brat else [path])}
    files = {name: read for name, read in files.items() if not _NOT_DATA.search(name)}
    splits = sorted({match[1] for name in files if (match := _SPLIT.search(name.lower()))})
    if len(splits) > 1:
        raise InputError(f"{path}: holds the splits {' and '.join(splits)}, which must not be mixed; give one of them")
    return {posixpath.join(path, name): read for name, read in files.items()}


def _archived(path: str) -> Files:
    try:
        with zipfile.ZipFile(io.BytesIO(storage.read_bytes(path))) as archive:
            names = sorted(member.filename for member in archive.infolist() if not member.is_dir())
            return {name: partial(bytes, archive.read(name)) for name in names}
    except (zipfile.BadZipFile, RuntimeError) as error:
        raise InputError(f"{path}: the zip archive cannot be read ({error}); unpack it or download it again") from None


def _read_brat(files: Files, path: str, encoding: str | None) -> list[Document]:
    documents = []
    for name in (name for name in files if name.endswith(".ann")):
        stem = name.removesuffix(".ann")
        if f"{stem}.txt" not in files:
            raise InputError(f"{name}: its text, {stem}.txt, is missing; put the two side by side")
        annotations, text = (decode(files[each](), each, encoding) for each in (name, f"{stem}.txt"))
        identity = stem.removeprefix(posixpath.join(path, "")) if stem.startswith(path) else posixpath.basename(stem)
        documents += to_documents([read_brat(annotations, text, name, identity)], name)
    return documents


def _read_file(data: bytes, name: str, format: str | None, encoding: str | None) -> list[Document]:
    with damage_named(name):
        data = unzipped(io.BytesIO(data)).read()
    if data.startswith(b"PAR1"):
        return _read_records(_parquet_records(data, name), name, format)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{name}: a spreadsheet or an archive, not labelled data; export the labels as JSON Lines")
    text = decode(data, name, encoding)
    if format not in ("conll", "conllu") and (_JSON.match(text) or format not in (None, "words")):
        return _read_records(json_records(io.StringIO(text, newline=""), name), name, format)
    if not text.strip():
        return []
    lines = columns.lines_of(text)
    format = format or columns.recognise(lines)
    if format is None:
        first = next(line for line in lines if line.strip())
        raise InputError(
            f"{name}: not labelled data in a known format (it begins {first[:40]!r}); "
            f"export the labels as JSON Lines, or give --format, one of {', '.join(FORMATS)}"
        )
    return to_documents(list(_PLAIN[format](lines, name)), name)


def _read_records(rows: Iterable[tuple[str, dict[str, Any]]], name: str, format: str | None) -> list[Document]:
    if format is not None and format not in layouts.LAYOUTS:
        raise InputError(f"{name}: this is Parquet, not {format}; leave --format out")
    records, seen, tasks, unlabelled = [], set(), set(), 0
    for place, row in rows:
        fields = layouts.folded(row)
        identity = fields.get("id", fields.get("sent_id"))
        record = Record(place, None if identity is None else str(identity), "", [])
        if record.id is not None and layouts.is_json_min(fields):
            if record.id in tasks:
                continue
            tasks.add(record.id)
        layout = format
        try:
            layout = format or layouts.recognise(fields)
            labelled = layouts.LAYOUTS[layout](fields)
        except BadRecord as error:
            raise refusal(name, record, str(error)) from None
        except (AttributeError, KeyError, TypeError, ValueError):
            problem = f"not shaped like a {layout or 'labelled'} record; compare it with the formats in docs/data.md"
            raise refusal(name, record, problem) from None
        seen.add(layout)
        if labelled is None:
            unlabelled += 1
        else:
            records.append(Record(place, record.id, *labelled))
    if unlabelled:
        logging.getLogger(__name__).warning("%s: tasks with no accepted annotation are left out: %d", name, unlabelled)
    if format == "doccano-utf16" or (format is None and "doccano" in seen):
        records = doccano.in_code_points(records, name, declared_utf16=format is not None)
    return to_documents(records, name)


def _parquet_records(data: bytes, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(pa.BufferReader(data)).read()
        rows = table.to_pylist()
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{name}: the Parquet file is damaged or incomplete ({error}); copy it again") from None
    # Hugging Face stores tags as numbers, and their names in the schema.
    features = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    for column, feature in features.items():
        inner = feature[0] if isinstance(feature, list) else feature.get("feature", {})
        if isinstance(inner, dict) and "names" in inner and column in table.column_names:
            names = dict(enumerate(inner["names"]))
            for row in rows:
                row[column] = [names.get(tag, str(tag)) for tag in row[column] or []]
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))
