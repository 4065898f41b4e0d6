"""Files of rules, read and checked before a model loads."""

from collections.abc import Sequence
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq

from ..models.errors import InputError
from ..models.rules import COLUMNS, Rules
from . import storage
from .readers.corpora import MissingColumn, open_corpus
from .readers.text import read_lines


def read_rules(paths: str | Sequence[str]) -> Rules | None:
    """Tables with a header, in any format that a corpus may have, or lists of words: `brand.txt` adds brands."""
    paths = [paths] if isinstance(paths, str) else paths
    return Rules({path: _read(path) for path in paths}) if paths else None


def _read(path: str) -> pa.Table:
    name = PurePosixPath(path)
    if name.suffix.lower() == ".txt":
        words = read_lines(path)
        if not any("\t" in word for word in words):  # with tabs it is a table, as Excel saves one
            return pa.table({"text": pa.array(words, pa.string()), "type": pa.repeat(name.stem, len(words))})
    try:
        with storage.open_file(path) as stream:
            if name.suffix.lower() == ".parquet":
                return pq.ParquetFile(stream).read()
            corpus = open_corpus(stream, path, COLUMNS[0], COLUMNS[1:])
            if corpus.whole_file:
                raise MissingColumn
            return pa.Table.from_batches(corpus.batches, corpus.schema)
    except MissingColumn:
        raise InputError(
            f"{path}: no column 'text'; begin the file with a header that names text, type and optionally action, match"
        ) from None
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        raise InputError(f"{path}: no such file of rules; check the path") from None
    except pa.ArrowInvalid as error:
        raise InputError(f"{path}: can't be read ({error}); write the file again") from None
