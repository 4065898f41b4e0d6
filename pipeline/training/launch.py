"""Trials on Ray Train. A lane is one group of workers; lanes run side by side, and each takes trial after trial."""

import os
import posixpath
import tempfile
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from ...models.errors import InputError
from .. import cluster, storage
from ..cpu_settings import CPU_RUNTIME_ENV
from ..credentials import redact
from ..lock import Lock
from .options import Options
from .session import Session, Status, is_final
from .source import ship
from .trial import STATE, Trial

Progress = Callable[[str, Status], None]  # gets a trial's name and its latest status

_LEAVE_SECONDS = 20.0


class TrainingFailed(OSError):
    """Through no fault of the input."""


def run(trial: Trial, datasets: Mapping[str, Any] | None = None, progress: Progress | None = None) -> dict[str, Any]:
    """Train one model, from its checkpoint if it has one, and return its record."""
    status: Status = {}
    with (
        holding(trial.output, [trial]),
        cluster.connect(),
        closing(run_all([trial], trial.output, trial.options, datasets=datasets)) as news,
    ):
        for _, status in news:
            if progress and status:
                progress("", status)
    if "error" in status:
        raise InputError(status["error"]) if status["refused"] else RuntimeError(status["error"])
    return status["record"]


@contextmanager
def holding(output: str, trials: Sequence[Trial]) -> Iterator[None]:
    """Keep other runs out of the output. Afterwards only a checkpoint keeps its working folder there."""
    state = storage.join(output, STATE)
    lock = Lock(output, storage.join(state, "lock"), "training into")
    while True:
        for trial in trials:
            trial.check_output()
        lock.await_turn()
        if lock.take():
            break
    try:
        for trial in trials:
            storage.each(storage.remove, trial.other_checkpoints())
        yield
    finally:
        lock.release()
        with suppress(OSError):
            for folder in {state, *(storage.join(trial.output, STATE) for trial in trials)}:
                if not any(file.name.endswith(".safetensors") for file in storage.list_files(folder)):
                    storage.remove_folder(folder)


def run_all(
    trials: Sequence[Trial],
    output: str,
    options: Options,
    lanes: int | None = 1,
    datasets: Mapping[str, Any] | None = None,
) -> Generator[tuple[int, Status], None, None]:
    """Yields a trial's index and status whenever that changes, and (-1, {}) now and then while nothing does.

    Trials begin in order. Closing the generator stops them. Without `lanes` there are as many as the GPUs allow.
    """
    import ray

    gpus = min(1, cluster.resources().gpus) if options.gpus_per_worker is None else options.gpus_per_worker
    fitting = int(cluster.resources().gpus / gpus + 1e-6) // options.workers if gpus else 1
    lanes = min(lanes or max(1, fitting), len(trials))
    resources = {"CPU": 0 if datasets else 1, "GPU": gpus}  # Ray Data hangs unless it has a whole CPU to itself
    cluster.require(options.workers * lanes, resources["CPU"], gpus)
    if not cluster.is_embedded():
        ship([each.source for trial in trials for each in (trial, *trial.teachers) if each.source])
    session, failures = Session(storage.join(output, STATE)), list[Exception]()
    config = {"session": session, "trials": ray.put(list(trials)), "lanes": lanes, "folder": os.getcwd()}

    def drive(trainer: Any) -> None:
        try:
            trainer.fit()
        except Exception as error:
            failures.append(error)

    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")  # how soon it sees that the workers are done
    session.open()
    with tempfile.TemporaryDirectory(prefix="spanmill-") as scratch:
        trainers = [_trainer(config | {"lane": lane}, options, resources, datasets, scratch) for lane in range(lanes)]
        threads = [threading.Thread(target=drive, args=(trainer,), daemon=True) for trainer in trainers]
        for thread in threads:
            thread.start()
        try:
            waiting = set(range(len(trials)))
            while waiting:
                alive, news = any(thread.is_alive() for thread in threads), []
                with suppress(OSError):  # the workers outlast an outage of the storage, so we do too
                    news = [(index, status) for index, status in session.news() if index in waiting]
                yield from news or [(-1, {})]
                waiting -= {index for index, status in news if is_final(status)}
                if waiting and not alive:
                    raise _explained(failures, output, options)
                time.sleep(session.interval / 2)
        finally:
            with suppress(OSError):
                session.close()
                deadline = time.monotonic() + _LEAVE_SECONDS
                for thread in threads:
                    thread.join(max(0, deadline - time.monotonic()))
                storage.remove_folder(session.folder)


def node_cores() -> int:
    """Of the node that this runs on."""
    import ray

    node = ray.get_runtime_context().get_node_id()
    return max(1, int(next(each["Resources"].get("CPU", 1) for each in ray.nodes() if each["NodeID"] == node)))


def _trainer(
    config: dict[str, Any],
    options: Options,
    resources: dict[str, float],
    datasets: Mapping[str, Any] | None,
    scratch: str,
) -> Any:
    from ray.train import FailureConfig, RunConfig, ScalingConfig
    from ray.train.torch import TorchConfig, TorchTrainer

    from .loopback import LoopbackConfig
    from .reach import filesystem

    folder = config["session"].folder
    return TorchTrainer(
        _work,
        train_loop_config=config,
        torch_config=LoopbackConfig(folder=scratch) if cluster.is_embedded() else TorchConfig(),
        scaling_config=ScalingConfig(
            num_workers=options.workers,
            use_gpu=resources["GPU"] > 0,
            resources_per_worker={name: amount for name, amount in resources.items() if amount} or {"CPU": 0.001},
        ),
        run_config=RunConfig(
            name=f"{posixpath.basename(folder)}-{config['lane']}",
            storage_path=storage.locate(folder)[1],
            storage_filesystem=filesystem(folder) if storage.is_remote(folder) else None,
            worker_runtime_env=None if resources["GPU"] else CPU_RUNTIME_ENV,
            failure_config=FailureConfig(max_failures=options.retries, controller_failure_limit=options.retries),
        ),
        datasets=dict(datasets or {}),
    )


def _work(config: dict[str, Any]) -> None:
    from .worker import work

    work(config)


def _explained(failures: Sequence[Exception], output: str, options: Options) -> Exception:
    cause = str(failures[0]).strip() if failures else "its workers were told to stop"
    if "Unable to set up cluster storage" in cause:
        return InputError(f"{output}: the cluster's workers can't see this folder; give an s3:// or a shared one")
    last = redact(cause.splitlines()[-1])
    return TrainingFailed(f"training failed after {options.retries} retries; the same command resumes it. {last}")
