"""One run of `extract`: plan, take the lock, extract what is not up to date, commit it as it comes, leave a record."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import groupby
from typing import NamedTuple

from .. import storage
from ..credentials import redact
from ..lock import LEASE_SECONDS, Lock
from .commit import Committer
from .engine import Engine, ModelEngine
from .ledger import Ledger
from .plan import Plan, check_output, make_plan
from .pool import Pool, PoolFactory, ray_pool
from .sources import list_sources
from .spec import ExtractSpec
from .summary import Summary
from .units import Unit, make_tasks
from .worker import Assignment


class Progress(NamedTuple):
    share: float  # of the text, from 0 to 1
    documents: int
    files_done: int
    files: int


def extract(
    spec: ExtractSpec,
    progress: Callable[[Progress], None] = lambda progress: None,
    engine: Engine | None = None,
    pool: PoolFactory = ray_pool,
) -> Summary:
    """Bring the output up to date with the input. The run has failed if the summary has `problems`."""
    began = time.perf_counter()
    summary = Summary(storage.absolute(spec.input), storage.absolute(spec.output), model="")
    lock = Lock(summary.output)
    while True:  # again only if another run had the output while this one was planning
        if not spec.dry_run:
            lock.await_turn()
        ledger, plan, chosen = _prepare(spec, summary, engine)
        if spec.dry_run or plan.layout is None or lock.take():
            break
    stages = Counter(plan=round(1000 * (time.perf_counter() - began)))

    def conclude() -> None:
        summary.files_failed = len(summary.failures)
        summary.seconds = round(time.perf_counter() - began, 2)
        summary.seconds_per_stage = {stage: milliseconds / 1000 for stage, milliseconds in stages.items()}

    if spec.dry_run or plan.layout is None:
        summary.plan = _listing(plan, spec) if spec.dry_run else None
        summary.judge(expect_new=False)
        conclude()
        return summary
    try:
        run = _Run(spec, plan, ledger, lock, summary, stages, progress)
        try:
            run.execute(chosen, pool)
        except BaseException as error:
            summary.problems.append(redact(f"stopped early: {error or type(error).__name__}"))
            conclude()
            with suppress(OSError):
                summary.save()
            raise
        summary.judge(spec.expect_new)
        conclude()
        summary.save()
    finally:
        lock.release()
    return summary


def _prepare(spec: ExtractSpec, summary: Summary, engine: Engine | None) -> tuple[Ledger, Plan, Engine]:
    sources, others = list_sources(summary.input)
    ledger = Ledger(summary.output)
    check_output(summary.input, ledger)
    revisions = dict(ledger.layout.revisions) if ledger.layout else {}
    if engine is None:
        engine = ModelEngine.of(spec, revisions.get(spec.model))
        revisions.update({spec.model: engine.revision} if engine.revision else {})
    plan = make_plan(spec, sources, ledger, engine.recipe)
    plan.layout = plan.layout and plan.layout.model_copy(update={"revisions": revisions})

    summary.model, summary.failures, summary.files_skipped = engine.id, plan.failures, len(plan.skipped)
    summary.warnings = []
    if ignored := [*others, *plan.ignored]:
        summary.warnings.append(f"{len(ignored)} files, such as {ignored[0]!r}, were not taken for part of the corpus")
    if plan.layout and not plan.layout.id_column and not ledger.records:
        summary.warnings.append("there is no column 'id', so ids are made from file and row; --id-column names one")
    return ledger, plan, engine


def _listing(plan: Plan, spec: ExtractSpec) -> dict[str, list[str]]:
    listing = {
        reason: [source.name for source in plan.shapes if plan.reasons[source] == reason]
        for reason in ("new", "changed", "stale", "missing")
    }
    return listing | {"prune" if spec.prune else "retain": plan.vanished}


class _Run:
    def __init__(
        self,
        spec: ExtractSpec,
        plan: Plan,
        ledger: Ledger,
        lock: Lock,
        summary: Summary,
        stages: Counter[str],
        progress: Callable[[Progress], None],
    ) -> None:
        self._spec, self._plan, self._ledger, self._lock = spec, plan, ledger, lock
        self._summary, self._stages, self._progress = summary, stages, progress
        self._committer = Committer(plan, ledger, lock, spec.prune)
        self._sizes: dict[tuple[str, int], int] = {}  # of the units that are not staged yet
        self._total = self._left = self._documents = 0
        self._started: float | None = None  # when the first task began

    def execute(self, engine: Engine, open_pool: PoolFactory) -> None:
        committer, summary, began = self._committer, self._summary, time.perf_counter()
        try:
            committer.begin()
            if committer.waiting:
                self._report()
                with open_pool(self._spec, engine) as pool:
                    self._extract(pool)
                    started, ended = self._started or began, time.perf_counter()
                self._stages.update(start=round(1000 * (started - began)), extract=round(1000 * (ended - started)))
                summary.documents_per_second = round(self._documents / (ended - started), 1)
            self._ledger.end(self._lock)
        finally:
            summary.count(committer.counts)
            summary.failures, summary.files_done = committer.failures, len(committer.done)
            summary.files_retained = sum(name in self._ledger.records for name in self._plan.vanished)
            summary.files_pruned = len(self._plan.vanished) - summary.files_retained if self._spec.prune else 0

    def _extract(self, pool: Pool) -> None:
        tasks = make_tasks(self._plan, self._ledger, pool.capacity)
        self._summary.actors = min(pool.capacity.actors, len(tasks))
        self._sizes = {(unit.source.name, unit.start): unit.size + 1 for task in tasks for unit in task}
        self._total = self._left = sum(self._sizes.values())
        suspects = self._round(pool, tasks, careful=False)
        # What was in a task that crashed is tried once more, a file at a time, so that only the cause of it fails.
        left = [[unit for unit in task if not self._committer.has(unit.source.name, unit.start)] for task in tasks]
        if apart := [list(units) for task in left for _, units in groupby(task, key=lambda unit: unit.source)]:
            suspects |= self._round(pool, apart, careful=True)
        died = "its actor died each time that it was tried; look for a lack of memory in the Ray logs"
        self._committer.accept([], {name: suspects.get(name, f"{name}: {died}") for name in self._committer.waiting})

    def _round(self, pool: Pool, tasks: list[list[Unit]], careful: bool) -> dict[str, str]:
        assert self._plan.layout
        call_bytes = pool.capacity.call_bytes
        assignment = Assignment(
            self._ledger.output, self._plan.layout, self._plan.recipe, call_bytes, self._lock.folder
        )
        suspects: dict[str, str] = {}
        with closing(pool.run(assignment, tasks, careful)) as rounds:
            for outcomes in rounds:
                self._lock.check(within=LEASE_SECONDS / 2)
                now = time.perf_counter()
                staged = [unit for outcome in outcomes for unit in outcome.staged]
                self._committer.accept(staged, {name: why for item in outcomes for name, why in item.failures.items()})
                self._stages["commit"] += round(1000 * (time.perf_counter() - now))
                for outcome in outcomes:
                    if outcome.fatal:
                        raise outcome.fatal
                    self._started = min(self._started or now, now - outcome.milliseconds.total() / 1000)
                    self._stages.update(outcome.milliseconds)
                    self._summary.warnings += [note for note in outcome.notes if note not in self._summary.warnings]
                    self._documents += outcome.counts["documents"]
                    suspects |= outcome.suspects
                self._left -= sum(self._sizes.pop((unit.source, unit.part.start), 0) for unit in staged)
                self._report()
        return suspects

    def _report(self) -> None:
        share = 1 - self._left / self._total if self._total else 0
        self._progress(Progress(share, self._documents, len(self._committer.done), len(self._plan.shapes)))
