"""Which files of an input are the corpus, and what their names say."""

import fnmatch
import hashlib
import os
import posixpath
import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from ...models.errors import InputError
from .. import storage
from ..readers.corpora import is_corpus_file
from . import lakes

_PASSING = re.compile(
    r"^(\.|_(?!.*=)|~\$|(readme|licen[sc]e|lost\+found)(\.\w+)?$)|(\.(crc|tmp|temp|part|partial|inprogress|_copying_)|_\$folder\$)$",
    re.IGNORECASE,
)
# Hive gives its files no extension, and pandas' manual names them after their codec.
_PARQUET = re.compile(r"^[^.]*$|\.(parquet(\.(gzip|gz|snappy|zstd?|lz4|brotli))?|parq|pq|c?\d+)$", re.IGNORECASE)


class Source(NamedTuple):
    name: str  # relative to the input
    path: str
    size: int
    version: str

    @property
    def is_parquet(self) -> bool:
        return not is_corpus_file(self.name)

    @property
    def may_be_note(self) -> bool:
        """Beside Parquet files, such a file describes the corpus and is no part of it."""
        return self.name.lower().endswith((".txt", ".json"))


def list_sources(root: str) -> tuple[list[Source], list[str]]:
    """The corpus files under `root`, and the names of files in no format of ours. Markers and drafts are in neither."""

    def is_passing(name: str) -> bool:
        lakes.refuse_mark(root, name)
        return bool(_PASSING.search(name))

    lakes.refuse_part(root)
    sources, others = [], []
    for name, size, version in storage.list_files(root, skip=is_passing):
        if not name:
            sources.append(Source(posixpath.basename(root), root, size, version))
        elif name.encode(errors="replace").decode() != name:  # a name that is not UTF-8 cannot go into a table
            others.append(name.encode(errors="replace").decode())
        elif _PARQUET.search(posixpath.basename(name)) or is_corpus_file(name):
            sources.append(Source(name, f"{root}/{name}", size, version))
        else:
            others.append(name)
    if not sources:
        found = f"only files such as {others[0]!r}" if others else "no files" if storage.exists(root) else "nothing"
        raise InputError(f"{root}: {found} here; give --input Parquet, CSV, TSV, JSON Lines, xlsx or text files")
    return sources if storage.is_remote(root) else _without_links(sources, root), others


def _without_links(sources: list[Source], root: str) -> list[Source]:
    """A file is read under its own name only, and not also through a link such as `latest`."""
    resolved = cache(os.path.realpath)  # too slow to ask of every file
    own = {f"{resolved(root)}/{source.name}" for source in sources}

    def is_second_name(source: Source) -> bool:
        folder, _, name = source.path.rpartition("/")
        target = resolved(source.path) if os.path.islink(source.path) else f"{resolved(folder)}/{name}"
        return target in own and target != f"{resolved(root)}/{source.name}"

    return [source for source in sources if not is_second_name(source)]


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


def partitions(name: str) -> list[tuple[str, str]]:
    """The keys and values of the Hive folders that a file lies in."""
    return [(key, value) for key, sign, value in (step.partition("=") for step in name.split("/")[:-1]) if key and sign]


def is_selected(name: str, patterns: Sequence[str]) -> bool:
    """Whether any pattern matches a folder, or a run of folders, that the file lies in. No patterns select all."""
    folders = f"/{folder_of(name)}/"
    return not patterns or any(fnmatch.fnmatchcase(folders, f"*/{pattern.strip('/')}/*") for pattern in patterns)


def recency(name: str) -> list[int]:
    """Greater for a newer partition: its numbers, from the first that reads as a year if there is one."""
    folder = folder_of(name)
    year = re.search(r"(?<!\d)(19|20)\d\d", folder)
    return [int(number) for number in re.findall(r"[0-9]+", folder[year.start() if year else 0 :])]


def fingerprint(*things: object) -> str:
    return hashlib.sha256(repr(things).encode()).hexdigest()[:16]
