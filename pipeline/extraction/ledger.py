"""What an output holds and what it was made from: a log of numbered entries, and the only way to change the tables.

Actors write to staging alone. To change the tables, the driver creates the next entry, which lists the files to
delete and to publish, and then carries it out. An entry is only written once the one before it is carried out, so
after a crash only the last can be unfinished, and doing it again is harmless. Each number can be created once, so
a run that has been overtaken fails at its next entry, before it touches a table.
"""

import gzip
import json
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from pydantic import Field

from ...models.errors import InputError
from ...models.settings import Settings
from .. import storage
from ..lock import BEAT_SECONDS, Lock, Locked
from .layout import Layout

FORMAT = 1
_ENTRIES_BETWEEN_RUNS = 16
_ENTRIES_IN_A_RUN = 512


class Part(NamedTuple):
    """One file in each table."""

    name: str
    start: int  # the source rows that it holds
    stop: int | None  # None: to the end


class Record(NamedTuple):
    """The rows that the tables hold for a source file."""

    version: str  # the file's; "" once some of the rows have been taken out
    recipe: str  # the model and the options that change results
    seen: int  # the entry that brought in this version
    parts: tuple[Part, ...]
    retained: bool = False  # the file is gone, and the newer files of its folder have been searched for its documents


class Staged(NamedTuple):
    """A finished unit that waits for the rest of its file. It outlives the run that made it."""

    token: str
    source: str
    version: str
    recipe: str
    part: Part
    counts: dict[str, int]


class Entry(Settings):
    format: int = FORMAT
    snapshot: bool = False  # it holds the whole state, so the entries before it no longer count
    layout: Layout | None = None
    staged: list[Staged] = Field(default_factory=list)
    discard: list[str] = Field(default_factory=list)  # tokens
    records: dict[str, Record | None] = Field(default_factory=dict)  # by source
    delete: list[str] = Field(default_factory=list)  # part names
    publish: dict[str, str] = Field(default_factory=dict)  # token by part name


class Places(NamedTuple):
    """Where an output's files lie. `texts` holds digests of the texts, which stand in for ids that we made."""

    root: str
    tables: tuple[str, ...]  # in the order of publishing

    @classmethod
    def of(cls, root: str, layout: Layout | None) -> "Places":
        return cls(
            root, ("entities", "documents") if layout and layout.id_column else ("texts", "entities", "documents")
        )

    @property
    def staging(self) -> str:
        return f"{self.root}/_spanmill/staging"

    def staged(self, table: str, token: str) -> str:
        return f"{self.staging}/{token}.{table}"

    def final(self, table: str, name: str) -> str:
        if table == "texts":
            return f"{self.root}/_spanmill/texts/{name.rpartition('/')[2]}.digests"
        return f"{self.root}/{table}/{name}.parquet"


class Ledger:
    def __init__(self, output: str) -> None:
        """Read the ledger. This needs no lock."""
        self.output = storage.absolute(output)
        self.layout: Layout | None = None
        self.records: dict[str, Record] = {}
        self.staged: dict[str, Staged] = {}
        self.last = Entry()
        self._folder = storage.join(output, "_spanmill", "ledger")
        while True:
            self._numbers = storage.numbered(self._folder, ".json.gz")
            with suppress(FileNotFoundError):  # the holder of the lock has just replaced them with a snapshot
                entries = storage.each(self._read, self._numbers)
                break
        for entry in entries:
            self._absorb(entry)

    @property
    def places(self) -> Places:
        return Places.of(self.output, self.layout)

    @property
    def next_number(self) -> int:
        return self._numbers[-1] + 1 if self._numbers else 1

    def begin(self, entry: Entry, lock: Lock) -> None:
        """Finish what the last run left undone, write this run's first entry, and clear staging of strays."""
        self._carry_out(self.last, lock, again=True)
        self.append(entry, lock)
        self._clear_staging(lock)

    def append(self, entry: Entry, lock: Lock) -> None:
        lock.check()
        data = gzip.compress(entry.model_dump_json().encode(), compresslevel=3)
        if not storage.create(self._path(self.next_number), data):
            raise Locked(f"{self.output}: another run has written to it, so this one stops; run the same command again")
        self._numbers.append(self.next_number)
        self._absorb(entry)
        lock.check()  # a successor that comes after this line will find the entry
        self._carry_out(entry, lock)
        if len(self._numbers) > _ENTRIES_IN_A_RUN and not entry.snapshot:
            self._snapshot(lock)

    def end(self, lock: Lock) -> None:
        if len(self._numbers) > _ENTRIES_BETWEEN_RUNS:
            self._snapshot(lock)
        elif self.last.delete or self.last.publish:
            self.append(Entry(), lock)
        self._clear_staging(lock)

    def _snapshot(self, lock: Lock) -> None:
        whole = Entry(snapshot=True, layout=self.layout, staged=[*self.staged.values()], records={**self.records})
        self.append(whole, lock)
        storage.each(storage.remove, map(self._path, self._numbers[:-1]))
        del self._numbers[:-1]

    def _carry_out(self, entry: Entry, lock: Lock, again: bool = False) -> None:
        """Old rows go before new ones come, but a file that keeps its name and source rows is overwritten."""
        places = self.places

        def delete(name: str) -> None:
            for table in reversed(places.tables):
                storage.remove(places.final(table, name))

        def publish(name: str) -> None:
            for table in places.tables:
                with suppress(*[FileNotFoundError] if again else []):
                    storage.publish(places.staged(table, entry.publish[name]), places.final(table, name))

        def under_lock(action: Callable[[str], None], names: list[str]) -> None:
            def act(name: str) -> None:
                lock.check(within=2 * BEAT_SECONDS)
                action(name)

            storage.each(act, names, threads=storage.is_remote(self.output))

        under_lock(delete, [name for name in entry.delete if name not in entry.publish])
        under_lock(publish, list(entry.publish))

    def _clear_staging(self, lock: Lock) -> None:
        files = storage.list_files(self.places.staging)
        lock.check()  # after the listing, which therefore holds nothing of a successor's
        strays = [file.name for file in files if file.name.partition(".")[0] not in self.staged]
        storage.each(storage.remove, [f"{self.places.staging}/{name}" for name in strays])

    def _absorb(self, entry: Entry) -> None:
        if entry.snapshot:
            self.records, self.staged = {}, {}
        self.last, self.layout = entry, entry.layout or self.layout
        self.staged.update((unit.token, unit) for unit in entry.staged)
        for token in (*entry.discard, *entry.publish.values()):
            self.staged.pop(token, None)
        for source, record in entry.records.items():
            if record:
                self.records[source] = record
            else:
                self.records.pop(source, None)

    def _read(self, number: int) -> Entry:
        data = storage.read_bytes(self._path(number))
        try:
            fields = json.loads(gzip.decompress(data))
        except (OSError, EOFError, ValueError) as error:
            raise OSError(f"{self._path(number)}: damaged ({error}); restore it, or give a new --output") from None
        if fields["format"] > FORMAT:
            raise InputError(f"{self.output}: a newer spanmill wrote it; upgrade, or give a new --output")
        return Entry.model_validate(fields)

    def _path(self, number: int) -> str:
        return f"{self._folder}/{number:010}.json.gz"
