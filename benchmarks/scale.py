"""The pipeline by itself, with a simulated device in place of the model.

python benchmarks/scale.py driver      how many GPUs one driver can feed
python benchmarks/scale.py huge        one 2 GB file with one row group: are actors busy, in bounded memory?
python benchmarks/scale.py tiny        the same for 5,000 tiny files
python benchmarks/scale.py unchanged   a run with nothing new among 10,000 files
python benchmarks/scale.py host        titles a second that one core reads and writes, and the commit's share
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from servers import BUCKET, local_cluster, s3_server
from simulated import InlinePool, SimulatedEngine
from spanmill.models.texts import to_strings
from spanmill.pipeline import storage
from spanmill.pipeline.extraction.engine import Engine, ModelEngine
from spanmill.pipeline.extraction.fleet import GPU_CALL_BYTES
from spanmill.pipeline.extraction.pool import Pool, ray_pool
from spanmill.pipeline.extraction.run import extract
from spanmill.pipeline.extraction.spec import ExtractSpec
from spanmill.pipeline.extraction.summary import Summary
from spanmill.pipeline.extraction.units import Capacity
from spanmill.pipeline.extraction.writing import to_parquet

TITLE_CHARS = 30
TITLES_A_SECOND = 95_000  # of one GPU


def corpus(rows: int, chars: int = TITLE_CHARS, first: int = 0) -> pa.Table:
    """Distinct texts of random Chinese characters, which hardly compress."""
    rng, chunks = np.random.default_rng(first), []
    for at in range(0, rows, step := max(1, 4_000_000 // chars)):
        count = min(step, rows - at)
        points = rng.integers(0x4E00, 0x9FA5, count * chars, np.uint32)
        chunks.append(to_strings(points, np.arange(count + 1) * chars))
    return pa.table({"id": np.arange(first, first + rows), "text": pa.chunked_array(chunks)})


def write_files(spec: ExtractSpec, files: int, rows: int) -> None:
    data = to_parquet(corpus(rows))
    storage.each(lambda n: storage.write_bytes(f"{spec.input}/dt={n // 100}/{n}.parquet", data), range(files))


@contextmanager
def simulated_gpus(count: int) -> Iterator[None]:
    with local_cluster([{"num_cpus": 1, "num_gpus": count}]) as ray:
        os.environ.update(ray.environment)
        yield


def run_on_devices(spec: ExtractSpec, scratch: Path, actors: int, seconds_a_text: float) -> dict[str, Any]:
    """Each simulated device logs when it worked. It is busy for a share of the time from its first call to the last."""
    (logs := scratch / "devices").mkdir()
    peaks, done = {"driver": 0, "actor": 0}, threading.Event()

    def sample() -> None:
        while not done.wait(0.2):
            peaks["driver"] = max(peaks["driver"], psutil.Process().memory_info().rss)
            for log in logs.iterdir():
                with suppress(psutil.Error):
                    peaks["actor"] = max(peaks["actor"], psutil.Process(int(log.name)).memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    with simulated_gpus(actors):
        summary = extract(spec, engine=SimulatedEngine(seconds_a_text=seconds_a_text, log_folder=str(logs)))
    done.set()
    calls = [np.loadtxt(log, ndmin=2) for log in logs.iterdir()]  # each [calls, (began, ended, texts)]
    end = max(device[:, 1].max() for device in calls)
    busy = [round((device[:, 1] - device[:, 0]).sum() / (end - device[:, 0].min()), 3) for device in calls]
    return _figures(summary) | {"busy": busy, "peak_megabytes": {name: peak >> 20 for name, peak in peaks.items()}}


def huge(spec: ExtractSpec, scratch: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    rows = int(arguments.gigabytes * 2**30 / (3 * 4000))
    write = f"pq.write_table(corpus({rows}, 4000), {spec.input!r}, row_group_size={rows})"
    subprocess.run([sys.executable, "-c", f"from scale import *; {write}"], cwd=Path(__file__).parent, check=True)
    figures = run_on_devices(spec, scratch, arguments.actors or 2, seconds_a_text=1 / 2000)
    return figures | {
        "file_megabytes": os.path.getsize(spec.input) >> 20,
        "row_groups": pq.read_metadata(spec.input).num_row_groups,
    }


def tiny(spec: ExtractSpec, scratch: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    write_files(spec, 5000, 1000)
    return run_on_devices(spec, scratch, arguments.actors or 2, seconds_a_text=1 / TITLES_A_SECOND)


def driver(spec: ExtractSpec, scratch: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    """Every file is a task of its own and takes no time, so the driver dispatches and commits as fast as it can."""
    tasks, marks = arguments.tasks, []
    write_files(spec, tasks, 1)

    @contextmanager
    def pool(spec: ExtractSpec, engine: Engine) -> Iterator[Pool]:
        with ray_pool(spec, engine) as real:
            vars(real)["capacity"] = Capacity(actors=1, call_bytes=16)
            yield real

    def mark(progress: Any) -> None:
        if progress.files_done >= tasks // 5:
            marks.append((progress.files_done, time.perf_counter(), time.process_time()))

    gpus = arguments.actors or 4
    with simulated_gpus(gpus):  # the job would take more, as while an autoscaler is still looking for them
        extract(spec.model_copy(update={"gpus": (1, gpus + 2)}), mark, SimulatedEngine(), pool)
    done, wall, cpu = np.subtract(next(mark for mark in marks if mark[0] == tasks), marks[0])
    seconds_a_task = GPU_CALL_BYTES / (3 * TITLE_CHARS) / TITLES_A_SECOND
    return {
        "tasks_a_second": round(done / wall),
        "driver_milliseconds_a_task": round(1000 * cpu / done, 2),
        "gpu_seconds_a_task": round(seconds_a_task, 2),
        "gpus_fed": int(done / wall * seconds_a_task),
    }


def unchanged(spec: ExtractSpec, scratch: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    """The timed run is the real command, with a model that could not be loaded."""
    write_files(spec, 10_000, 1)
    storage.write_bytes(f"{spec.model}/spanmill.json", b"{}")
    recipe = ModelEngine.of(spec).recipe
    extract(
        spec, engine=type("Engine", (SimulatedEngine,), {"recipe": recipe})(), pool=InlinePool(Capacity(1, 1 << 20))
    )
    command = ["extract", "--model", spec.model, "--input", spec.input, "--output", spec.output, "--json"]
    began = time.perf_counter()
    result = subprocess.run([sys.executable, "-m", "spanmill.jobs", *command], stdout=subprocess.PIPE, check=True)
    return {
        "seconds": round(time.perf_counter() - began, 2),
        "files_skipped": json.loads(result.stdout)["files_skipped"],
    }


def host(spec: ExtractSpec, scratch: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    rows = 125_000
    for index in range(16):
        storage.write_bytes(f"{spec.input}/{index}.parquet", to_parquet(corpus(rows, first=index * rows)))
    summary = extract(spec, engine=SimulatedEngine(entities=6), pool=InlinePool(Capacity(1, GPU_CALL_BYTES)))
    stages = summary.seconds_per_stage
    return _figures(summary) | {
        "titles_a_second": round(summary.documents / (stages["read"] + stages["write"])),
        "commit_share_of_a_gpu": round((stages["plan"] + stages["commit"]) / (summary.documents / TITLES_A_SECOND), 4),
    }


def _figures(summary: Summary) -> dict[str, Any]:
    assert not summary.problems, summary
    return {"documents": summary.documents, "files": summary.files_done, "seconds": summary.seconds_per_stage}


def main() -> None:
    cases = {case.__name__: case for case in (driver, huge, tiny, unchanged, host)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--actors", type=int)
    parser.add_argument("--tasks", type=int, default=2000, help="for `driver`")
    parser.add_argument("--gigabytes", type=float, default=2, help="for `huge`")
    parser.add_argument("--s3", action="store_true", help="write the tables to a loopback S3 server")
    parser.add_argument("--weed", help="SeaweedFS's program, to use in place of moto's server")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        root = scratch = stack.enter_context(tempfile.TemporaryDirectory())
        if arguments.s3:
            os.environ.update(stack.enter_context(s3_server(arguments.weed)))
            root = f"s3://{BUCKET}"
        spec = ExtractSpec(model=f"{scratch}/model", input=f"{scratch}/corpus", output=f"{root}/tables")
        print(json.dumps({"case": arguments.case} | cases[arguments.case](spec, Path(scratch), arguments)))


if __name__ == "__main__":
    main()
