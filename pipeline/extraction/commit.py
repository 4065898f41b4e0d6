"""Turning staged units into ledger entries: a file's rows are swapped in when all its units are staged.

Documents can move between the files of one folder. So where a folder has outdated rows (of files that changed or
vanished), all its new and changed files are swapped in together, and their documents leave the outdated rows in the
same swap. Every other file is swapped in by itself.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress

from ..lock import Lock
from .ledger import Entry, Ledger, Record, Staged
from .plan import Plan
from .reappearance import Search
from .sources import Source, folder_of


class Committer:
    def __init__(self, plan: Plan, ledger: Ledger, lock: Lock, prune: bool) -> None:
        self.failures = dict(plan.failures)
        self.done: list[str] = []
        self.counts: Counter[str] = Counter()
        self._plan, self._ledger, self._lock, self._prune = plan, ledger, lock, prune
        self._waiting = {source.name: source for source in plan.shapes}
        self._units: dict[str, dict[int, Staged]] = defaultdict(dict)  # by source and first row
        self._arriving = {source.name for source, reason in plan.reasons.items() if reason in ("new", "changed")}
        self._number = ledger.next_number

        self._outdated: dict[str, list[str]] = defaultdict(list)  # by folder
        changed = [source.name for source, reason in plan.reasons.items() if reason == "changed"]
        for name in (*changed, *plan.vanished):
            self._outdated[folder_of(name)].append(name)
        self._vanished = set(plan.vanished)
        self._unchanged: dict[str, list[str]] = defaultdict(list)  # by folder
        for name in ledger.records.keys() - {*changed, *plan.vanished}:
            self._unchanged[folder_of(name)].append(name)
        self._arrivals: dict[str, list[Source]] = {folder: [] for folder in self._outdated}
        for source in plan.shapes:
            if self._is_arrival(source):
                self._arrivals[folder_of(source.name)].append(source)
        self._awaited = {folder: len(sources) for folder, sources in self._arrivals.items()}

    @property
    def waiting(self) -> list[str]:
        """The sources that are neither whole nor failed."""
        return list(self._waiting)

    def has(self, source: str, start: int) -> bool:
        return source not in self._waiting or start in self._units[source]

    def begin(self) -> None:
        records = self._ledger.records
        back = {name: records[name]._replace(retained=False) for name in self._plan.skipped if records[name].retained}
        self._ledger.begin(Entry(layout=self._plan.layout, discard=self._plan.obsolete, records={**back}), self._lock)
        self.accept(self._plan.reusable, {})

    def accept(self, staged: Iterable[Staged], failures: dict[str, str]) -> None:
        """Record what has finished or failed, and swap in all that is now whole, in one entry."""
        entry = Entry()
        for name, message in failures.items():
            if name in self._waiting:
                self.failures[name] = message
                self._settle(name)
        fresh = [unit for unit in staged if not self.has(unit.source, unit.part.start)]
        for unit in fresh:
            self._units[unit.source][unit.part.start] = unit
        for name in dict.fromkeys(unit.source for unit in fresh):
            if self._is_whole(name) and not self._is_arrival(source := self._settle(name)):
                self._swap_in(source, entry)
        for folder in [folder for folder, count in self._awaited.items() if not count]:
            del self._awaited[folder]
            self._swap_folder(folder, entry)
        known = {*entry.publish.values()}
        kept = (self._units[unit.source][unit.part.start] for unit in fresh if unit.token not in self._ledger.staged)
        entry.staged.extend({unit.token: unit for unit in kept if unit.token not in known}.values())
        if entry.staged or entry.records:
            self._ledger.append(entry, self._lock)
        for name in entry.records:
            if name in self._units and name not in self.failures:
                self.done.append(name)
                for unit in self._units.pop(name).values():
                    self.counts.update(unit.counts)
                    self.counts["arrived"] += unit.counts["documents"] * (name in self._arriving)

    def _is_arrival(self, source: Source) -> bool:
        return source.name in self._arriving and folder_of(source.name) in self._arrivals

    def _is_whole(self, name: str) -> bool:
        row, units = 0, self._units[name]
        while row in units:
            row = units[row].part.stop
        return row is None

    def _settle(self, name: str) -> Source:
        source = self._waiting.pop(name)
        if self._is_arrival(source):
            self._awaited[folder_of(name)] -= 1
        return source

    def _swap_in(self, source: Source, entry: Entry) -> None:
        units = [unit for _, unit in sorted(self._units[source.name].items())]
        old = self._ledger.records.get(source.name)
        seen = old.seen if old and old.version == source.version else self._number
        entry.records[source.name] = Record(source.version, self._plan.recipe, seen, tuple(u.part for u in units))
        entry.delete.extend(self._parts([source.name] if old else []))
        entry.publish.update((unit.part.name, unit.token) for unit in units)

    def _swap_folder(self, folder: str, entry: Entry) -> None:
        records, places = self._ledger.records, self._ledger.places
        arrivals = [source for source in self._arrivals[folder] if source.name not in self.failures]
        for source in arrivals:
            self._swap_in(source, entry)
        replaced = [name for name in self._outdated[folder] if name in entry.records]
        staying = [name for name in self._outdated[folder] if name not in entry.records]
        if self._prune:
            gone = [name for name in staying if name in self._vanished]
            staying = [name for name in staying if name not in self._vanished]
            entry.records.update(dict.fromkeys(gone))
            entry.delete.extend(self._parts(gone))
        if not staying:
            return

        search = Search(places)
        tokens = [unit.token for source in arrivals for unit in self._units[source.name].values()]
        # A text that a changed file held before has not come from elsewhere, so the file's old rows match it first.
        old = self._parts([*replaced, *staying] if search.by_text else staying)
        search.run(old, [places.staged(search.table, token) for token in tokens])
        # A compaction writes before it deletes, so an earlier run may have seen the new files beside the old.
        if fresh := [name for name in staying if name in self._vanished and not records[name].retained]:
            since = min(records[name].seen for name in fresh)
            newer = [name for name in self._unchanged[folder] if records[name].seen > since]
            search.run(self._parts(fresh), [places.final(search.table, name) for name in self._parts(newer)])
        for name in staying:
            self._trim(name, search, entry)

    def _trim(self, name: str, search: Search, entry: Entry) -> None:
        assert self._plan.layout
        record = self._ledger.records[name]
        hit = {
            part: found for part in record.parts if (found := search.found.get(part.name)) is not None and found.any()
        }
        partly = [part for part, found in hit.items() if not found.all()]
        parts = [part for part in record.parts if part not in hit]
        for part in partly:
            with suppress(FileNotFoundError):  # someone has deleted one of its files, so the others go too
                rest = part._replace(name=self._plan.layout.part_name(name, part.start, part.name))
                entry.publish[rest.name] = search.stage_remainder(part.name)
                parts.append(rest)
        entry.delete.extend(part.name for part in hit)
        trimmed = Record(
            "" if hit else record.version, record.recipe, record.seen, tuple(parts), name in self._vanished
        )
        if trimmed != record:
            entry.records[name] = trimmed if parts else None

    def _parts(self, names: Iterable[str]) -> list[str]:
        return [part.name for name in names for part in self._ledger.records[name].parts]
