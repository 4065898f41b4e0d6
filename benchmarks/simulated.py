"""A stand-in for the model and one for the actor pool, so that the pipeline can be tested and timed by itself."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from spanmill.models.extractor import Extractor
from spanmill.models.ragged import ranges
from spanmill.models.schema import Tables
from spanmill.models.spans import Spans
from spanmill.models.texts import Texts
from spanmill.pipeline.extraction.engine import Engine
from spanmill.pipeline.extraction.pool import Outcomes
from spanmill.pipeline.extraction.spec import ExtractSpec
from spanmill.pipeline.extraction.units import Capacity, Unit
from spanmill.pipeline.extraction.worker import Assignment, Worker

RAISES = "this text makes the model raise"
KILLS = "this text kills its actor"


@dataclass(frozen=True)
class SimulatedEngine:
    """Each of a text's first few characters is an entity. A call takes at least as long as a device would."""

    id: str = "simulated"
    entities: int = 2
    seconds_a_call: float = 0
    seconds_a_text: float = 0
    is_small: bool = False
    log_folder: str | None = None  # each actor writes a file here, named by its process id, with a line for each call

    @property
    def recipe(self) -> str:
        return f"{self.id} {self.entities}"

    def portable(self) -> "SimulatedEngine":
        return self

    def load(self, gpu: bool, threads: int) -> "_Simulation":
        return _Simulation(self)


class _Simulation(Extractor):
    def __init__(self, engine: SimulatedEngine) -> None:
        self.id, self.types, self.precision, self._engine = engine.id, ("even", "odd"), "fp32", engine
        self._free_at = 0.0

    def __call__(self, texts: pa.ChunkedArray) -> Tables:
        first = texts[0].as_py()
        if first == KILLS.encode():
            os.kill(os.getpid(), signal.SIGKILL)
        if RAISES.encode() in texts[:1000].to_pylist():
            raise RuntimeError(RAISES)
        began = max(time.time(), self._free_at)  # calls queue for the one device
        self._free_at = ended = began + self._engine.seconds_a_call + self._engine.seconds_a_text * len(texts)
        tables = self.tables(texts)
        time.sleep(max(0, ended - time.time()))
        if self._engine.log_folder:
            with Path(self._engine.log_folder, str(os.getpid())).open("a") as log:
                print(began, ended, len(texts), file=log)
        return tables

    def spans(self, texts: Texts) -> Spans:
        starts = ranges(texts.bounds[:-1], np.minimum(np.diff(texts.bounds), self._engine.entities))
        return Spans.contiguous(texts.points[starts] % 2, starts, starts + 1, np.ones(len(starts), np.float32))


@dataclass(frozen=True)
class InlinePool:
    """Runs every task in the calling thread."""

    capacity: Capacity
    engine: Engine | None = None

    @contextmanager
    def __call__(self, spec: ExtractSpec, engine: Engine) -> Iterator["InlinePool"]:
        yield InlinePool(self.capacity, engine)

    def run(self, assignment: Assignment, tasks: list[list[Unit]], careful: bool) -> Outcomes:
        assert self.engine
        worker = Worker(assignment, self.engine.load(gpu=False, threads=1))
        for task in tasks:
            yield [worker(task)]
