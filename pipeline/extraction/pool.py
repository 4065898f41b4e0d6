"""Running tasks on a Ray Data actor pool. Only descriptions pass through Ray: actors read and write storage."""

import gc
import logging
import pickle
import queue
import threading
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

import pyarrow as pa

from ...models.errors import InputError
from .. import cluster, storage
from ..credentials import adopt_credentials, own_credentials, redact
from .engine import Engine
from .fleet import Fleet, choose_fleet
from .single_host import without_helpers
from .spec import ExtractSpec
from .units import Capacity, Unit
from .worker import Assignment, Outcome, Worker

Outcomes = Generator[list[Outcome], None, None]

_SILENCE_ON_GPUS = 1800
_SILENCE_ON_CPUS = 4 * 3600  # the longest text that is allowed, on one core


class Pool(Protocol):
    @property
    def capacity(self) -> Capacity: ...

    def run(self, assignment: Assignment, tasks: list[list[Unit]], careful: bool) -> Outcomes:
        """Yield whatever has finished, at least once a second. A task that keeps killing its actor has no outcome."""
        ...


class PoolFactory(Protocol):
    def __call__(self, spec: ExtractSpec, engine: Engine, /) -> AbstractContextManager[Pool]: ...


@contextmanager
def ray_pool(spec: ExtractSpec, engine: Engine) -> Iterator[Pool]:
    with cluster.connect(lean=True), without_helpers() if cluster.is_embedded() else nullcontext():
        yield _RayPool(choose_fleet(spec, engine), engine if cluster.is_embedded() else engine.portable(), spec.wait)


class _RayPool:
    def __init__(self, fleet: Fleet, engine: Engine, wait: float) -> None:
        self.capacity = Capacity(fleet.actors, fleet.call_bytes)
        self._fleet, self._engine = fleet, engine
        self._silence = max(wait, _SILENCE_ON_GPUS if fleet.per_gpu else _SILENCE_ON_CPUS)

    def run(self, assignment: Assignment, tasks: list[list[Unit]], careful: bool) -> Outcomes:
        import ray

        dataset = self._dataset(assignment, tasks, careful)
        results: queue.SimpleQueue[Outcome | BaseException | None] = queue.SimpleQueue()
        stopped = threading.Event()

        def collect() -> None:
            try:
                for bundle in dataset._execute_to_iterator()[0]:  # the public iterators cannot be stopped early
                    if stopped.is_set():
                        break
                    for block in ray.get(list(bundle.block_refs)):
                        for outcome in block["outcome"].to_pylist():
                            results.put(pickle.loads(outcome))
                results.put(None)
            except BaseException as error:
                results.put(error)

        threading.Thread(target=collect, daemon=True).start()
        try:
            while True:
                ready = _drain(results)
                yield [item for item in ready if isinstance(item, Outcome)]
                for item in ready:
                    if isinstance(item, BaseException):
                        cause = redact(" ".join(str(item).split()))[:500]
                        raise OSError(f"the actor pool failed ({type(item).__name__}: {cause})") from item
                    if item is None:
                        return
        finally:
            stopped.set()
            if dataset._current_executor:
                dataset._current_executor.shutdown(force=True)

    def _dataset(self, assignment: Assignment, tasks: list[list[Unit]], careful: bool) -> Any:
        import ray
        import ray.data

        logging.getLogger("ray.data").setLevel(logging.CRITICAL)  # failures are in the summary
        dataset = ray.data.from_items([{"task": pickle.dumps(task)} for task in tasks], override_num_blocks=len(tasks))
        context = dataset.context
        context.enable_progress_bars = context.print_on_execution_start = False
        context.issue_detectors_config.detectors = []
        context.execution_no_progress_timeout_s = self._silence
        context.max_errored_blocks = 8 + 4 * self._fleet.actors + len(tasks) // 10
        context.max_consecutive_actor_init_deaths = 2 + self._fleet.actors
        # By reference, because Ray Data logs an operator's arguments.
        setup = [ray.put((assignment, self._engine, self._fleet, own_credentials()))]
        return self._fleet.map(dataset, Extract, (setup,), tasks=len(tasks), careful=careful, batch_size=1)


class Extract:
    """The actor. It reports a failure to start as an outcome, so that the driver has the error itself."""

    def __init__(self, setup: list[Any]) -> None:
        import ray

        assignment, engine, fleet, aws = ray.get(setup[0])
        adopt_credentials(aws)
        self._metrics = _Metrics(engine.id)
        self._notes = _Notes()
        logging.getLogger("spanmill").addHandler(self._notes)
        self._worker: Worker | InputError | OSError
        gc.disable()  # importing torch makes a million objects and no garbage
        try:
            if not storage.exists(assignment.lock):
                raise InputError(
                    f"{assignment.output}: a worker node cannot see it; use s3:// paths, or a disk that all nodes share"
                )
            self._worker = Worker(assignment, engine.load(gpu=bool(fleet.per_gpu), threads=fleet.threads))
        except InputError as error:
            self._worker = InputError(str(error))
        except Exception as error:
            self._worker = OSError(redact(f"an actor could not start: {type(error).__name__}: {error}"))
        gc.freeze()
        gc.enable()

    def __call__(self, batch: pa.Table) -> pa.Table:
        outcomes = []
        for task in batch["task"].to_pylist():
            outcome = (
                self._worker(pickle.loads(task)) if isinstance(self._worker, Worker) else Outcome(fatal=self._worker)
            )
            outcome.notes, self._notes.lines = self._notes.lines, []
            self._metrics.add(outcome)
            outcomes.append(pickle.dumps(outcome))
        return pa.table({"outcome": outcomes})


class _Notes(logging.Handler):
    """The model's warnings, such as a fall back to its plain path, on their way to the summary."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(record.getMessage())


class _Metrics:
    def __init__(self, model: str) -> None:
        from ray.util.metrics import Counter

        self._model = model
        self._counters = {
            name: Counter(f"spanmill_{name}", about, ("model", label))
            for name, about, label in (
                ("documents", "Documents extracted", "status"),
                ("entities", "Entities found", "type"),
                ("seconds", "Time that actors spent", "stage"),
                ("failures", "Tasks in which a source file failed", "cause"),
            )
        }

    def add(self, outcome: Outcome) -> None:
        counts = outcome.counts
        for status in ("ok", "empty", "rejected"):
            self._add("documents", counts[status], status=status)
        for key, count in counts.items():
            if key.startswith("type:"):
                self._add("entities", count, type=key.removeprefix("type:"))
        for stage, milliseconds in outcome.milliseconds.items():
            self._add("seconds", milliseconds / 1000, stage=stage)
        self._add("failures", len(outcome.failures), cause="source")
        self._add("failures", len(outcome.suspects), cause="model")

    def _add(self, name: str, amount: float, **labels: str) -> None:
        if amount > 0:
            self._counters[name].inc(amount, {"model": self._model, **labels})


def _drain(results: "queue.SimpleQueue[Any]") -> list[Any]:
    try:
        first = results.get(timeout=1)
    except queue.Empty:
        return []
    return [first, *(results.get() for _ in range(results.qsize()))]
