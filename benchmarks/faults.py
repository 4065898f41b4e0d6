"""Kill actors, nodes and the driver of `extract` at seeded moments, while a reader polls the plain glob.

    python benchmarks/faults.py --storage local --kills 50 --seed 0
    python benchmarks/faults.py --storage s3 [--weed PATH_TO_WEED]

Night after night the corpus gains, changes and compacts files, or the model changes. The reader must never see a
duplicate or a partial file, and each night's tables must equal those of a clean run. Exits 1 otherwise.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from servers import BUCKET, LocalCluster, local_cluster, s3_server
from simulated import InlinePool, SimulatedEngine
from spanmill.pipeline import storage
from spanmill.pipeline.extraction.run import extract
from spanmill.pipeline.extraction.spec import ExtractSpec
from spanmill.pipeline.extraction.units import Capacity
from spanmill.pipeline.extraction.writing import to_parquet

KEYS = {"entities": ["doc_id", "start_char"], "documents": ["doc_id"]}
TARGETS = ["actor", "node", "driver"]
KILLS_A_NIGHT = 5
FOLDERS = ["dt=1", "dt=2"]


class Feed:
    """A corpus that changes every night, and in which no id is in two files."""

    def __init__(self, root: str, rng: random.Random) -> None:
        self.root, self._rng, self._numbers = root, rng, itertools.count()
        self._files: dict[str, list[int]] = {}

    def change(self) -> None:
        rng = self._rng
        folder = rng.choice(FOLDERS)
        names = sorted(name for name in self._files if name.startswith(folder))
        old = rng.sample(names, min(len(names), 4))
        ids = [id for name in old for id in self._files.pop(name)]
        rng.shuffle(ids)
        for name in old[1:]:
            storage.remove(f"{self.root}/{name}")
        if old:  # some documents stay in a changed file, and the others move to a new one
            self._write(old[0], ids[: len(ids) // 3])
            self._write(self._name(folder), ids[len(ids) // 3 :])
        for rows in (5, 100, 400, 1500):
            self._write(self._name(rng.choice(FOLDERS)), list(itertools.islice(self._numbers, rows)))

    def _name(self, folder: str) -> str:
        return f"{folder}/part-{next(self._numbers)}.parquet"

    def _write(self, name: str, ids: list[int]) -> None:
        self._files[name] = ids
        texts = [f"{self._rng.getrandbits(400):x}" for _ in ids]
        storage.write_bytes(f"{self.root}/{name}", to_parquet(pa.table({"id": pa.array(ids, "int64"), "text": texts})))


class Watcher(threading.Thread):
    def __init__(self, output: str) -> None:
        super().__init__(daemon=True)
        self.polls, self.faults, self.stop = 0, [], threading.Event()
        self._output, self._seen = output, {}

    def run(self) -> None:
        for table in itertools.cycle(KEYS):
            if self.stop.wait(0.05):
                return
            try:
                self._poll(table)
                self.polls += 1
            except Exception as error:
                self.faults.append(f"{table}: {error!r}")

    def _poll(self, table: str) -> None:
        folder = f"{self._output}/{table}"
        files = [file for file in storage.list_files(folder) if file.name.endswith(".parquet")]
        for file in files:
            if (table, file) not in self._seen:
                with suppress(FileNotFoundError):  # being replaced
                    self._seen[table, file] = _read(f"{folder}/{file.name}").select(KEYS[table])
        # Contents are remembered, so count only files that a second listing still has: those were there together.
        still = set(files) & set(storage.list_files(folder))
        if parts := [self._seen[table, file] for file in still if (table, file) in self._seen]:
            rows = pa.concat_tables(parts)
            assert len(rows.group_by(KEYS[table]).aggregate([])) == len(rows), "duplicate rows"


def _read(path: str) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(storage.read_bytes(path))).read()


def tables(output: str) -> list[pa.Table]:
    def whole(table: str) -> pa.Table:
        paths = [f"{output}/{table}/{file.name}" for file in storage.list_files(f"{output}/{table}")]
        return pa.concat_tables(storage.each(_read, paths)).sort_by([(key, "ascending") for key in KEYS[table]])

    return [whole(table) for table in KEYS]


def drive(spec: ExtractSpec, engine: SimulatedEngine, log: str) -> None:
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), stream)
    summary = extract(spec, engine=engine)
    print(summary.problems, summary.failures, file=sys.stderr)
    sys.exit(bool(summary.problems))


def strike(target: str, driver: int, actors: Path, ray: LocalCluster, rng: random.Random) -> bool:
    if target == "node":
        ray.replace_node(rng.randint(1, 2))
        return True
    ours = {child.pid for child in psutil.Process().children(recursive=True)}
    alive = sorted(ours & ({driver} if target == "driver" else {int(file.name) for file in actors.iterdir()}))
    with suppress(IndexError, ProcessLookupError):
        os.kill(rng.choice(alive), signal.SIGKILL)
        return True
    return False


def night(spec: ExtractSpec, engine: SimulatedEngine, ray: LocalCluster, targets: list[str], seed: int) -> Counter[str]:
    """Run until a run succeeds, striking the next target shortly after each commit."""
    rng, struck, folder = random.Random(seed), Counter(), Path(engine.log_folder or "")
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["ray.data", "simulated", "spanmill.pipeline.extraction.run"])

    def entries() -> int:
        return max(storage.numbered(f"{spec.output}/_spanmill/ledger", ".json.gz"), default=0)

    while True:
        before, last = struck.total(), entries() + 1
        driver = processes.Process(target=drive, args=(spec, engine, f"{folder}.log"))
        driver.start()
        while targets and driver.is_alive():
            time.sleep(0.03)
            if entries() > last:
                time.sleep(rng.choice([0, 0, 0.02, 0.2]))
                if driver.is_alive() and strike(targets[-1], driver.pid or 0, folder, ray, rng):
                    struck[targets.pop()] += 1
                last = entries()
        driver.join()
        if not driver.exitcode:
            return struck
        if struck.total() == before:
            sys.exit(f"a run failed though nothing was killed:\n{Path(f'{folder}.log').read_text()[-3000:]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--storage", choices=["local", "s3"], default="local")
    parser.add_argument("--weed", help="SeaweedFS's program, to use in place of moto's server")
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, began = random.Random(arguments.seed), time.monotonic()
    targets = list(itertools.islice(itertools.cycle(TARGETS), arguments.kills))
    rng.shuffle(targets)

    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        if arguments.storage == "s3":
            os.environ.update(stack.enter_context(s3_server(arguments.weed)))
        ray = stack.enter_context(local_cluster([{"num_cpus": 0}, {"num_cpus": 1}, {"num_cpus": 1}]))
        os.environ.update(ray.environment)
        root = f"s3://{BUCKET}" if arguments.storage == "s3" else scratch
        feed, watcher = Feed(f"{root}/corpus", rng), Watcher(f"{root}/tables")
        spec = ExtractSpec(model="simulated", input=feed.root, output=f"{root}/tables")
        Path(scratch, "actors").mkdir()
        engine = SimulatedEngine(seconds_a_call=0.25, log_folder=f"{scratch}/actors")
        struck, nights, unequal = Counter(), 0, 0
        watcher.start()
        while targets:
            tonight, targets, nights = targets[:KILLS_A_NIGHT], targets[KILLS_A_NIGHT:], nights + 1
            feed.change()
            engine = replace(engine, id=f"model-{nights // 2}", entities=1 + nights // 2 % 3)
            struck += night(spec, engine, ray, tonight, rng.getrandbits(32))
            targets += tonight  # those for which the night was too short
            clean = spec.model_copy(update={"output": f"{scratch}/clean-{nights}"})
            plain = replace(engine, seconds_a_call=0, log_folder=None)
            extract(clean, engine=plain, pool=InlinePool(Capacity(1, 1 << 20)))
            unequal += tables(spec.output) != tables(clean.output)
        watcher.stop.set()
        watcher.join()
    result = {"kills": struck, "nights": nights, "unequal_nights": unequal, "polls": watcher.polls}
    print(json.dumps(result | {"reader_faults": watcher.faults[:10], "seconds": round(time.monotonic() - began)}))
    sys.exit(bool(unequal or watcher.faults))


if __name__ == "__main__":
    main()
