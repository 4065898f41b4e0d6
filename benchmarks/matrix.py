"""Every paradigm, on each kind of text, at three sizes, through each interface.

    python benchmarks/matrix.py train --data DATA     brief training: what a model finds is part of its cost
    python benchmarks/matrix.py time  --data DATA     cells that are not in WORK/cells.jsonl yet
    python benchmarks/matrix.py table

`api` is `model.tables` on a loaded model. The other interfaces are whole commands, start-up included.
In brackets is a cell's time over what arithmetic and start-up explain. Start-up is the least that any paradigm takes
for one title through the same interface.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from spanmill.models.presets import DEFAULT_ENCODER, PRESETS
from spanmill.pipeline.readers.labelled import read_labelled
from throughput import SPANMILL, measured

# What each kind's models are trained on, and what its corpus is spliced from.
KINDS = {
    "titles": ("ecommerce", ["ecommerce/train"]),
    "judgments": ("cail2021", ["judgments_civil/test"]),
    "digits": ("jd_titles", ["jd_titles/train"]),  # and 50 types
    "mixed": ("cail2021", ["judgments_criminal/test", "ecommerce/dev", "cmeee/dev"]),
    "english": ("genia", ["genia/test"]),  # with --english, a BPE encoder
}
MOST_PREDICT_CHARS = 500_000  # as arguments of one command


def train(options: argparse.Namespace) -> None:
    from spanmill.pipeline import cluster
    from spanmill.pipeline.training import launch
    from spanmill.pipeline.training.data import Data
    from spanmill.pipeline.training.spec import TrainSpec
    from spanmill.pipeline.training.train import Training

    trials, read = [], {}
    for name in dict.fromkeys(KINDS[kind][0] for kind in options.kinds):
        for paradigm in (
            each for each in options.paradigms if not (options.work / name / each / "spanmill.json").exists()
        ):
            spec = TrainSpec(
                train=f"{options.data}/{name}/train.jsonl.gz",
                dev=f"{options.data}/{name}/dev.jsonl.gz",
                auxiliary=[f"{options.data}/weibo_v2/train.jsonl.gz"] * (paradigm == "cross-domain"),
                output=str(options.work / name / paradigm),
                paradigm=paradigm,
                encoder=options.english if name == "genia" else options.encoder,
                epochs=options.epochs,
                gpus_per_worker=round(0.99 / options.lanes, 3) if options.lanes > 1 else None,
            )
            key = name, len(spec.auxiliary)
            read[key] = data = read.get(key) or Data.read(spec)
            of_each_type = {entity.type: each for each in data.train for entity in each.entities}.values()
            few = [*of_each_type, *data.train[: max(0, options.rows - len(of_each_type))]]
            trials.append(Training(spec, replace(data, train=few, dev=data.dev[: options.rows // 4])))
    with cluster.connect(), closing(launch.run_all(trials, str(options.work), spec, options.lanes)) as news:
        for index, status in news:
            if record := status.get("record"):
                epoch = record["history"][-1]["seconds"]
                summary = f"dev F1 {record['dev_f1']:.3f}, last epoch {epoch:.1f} s, all {record['seconds']:.1f} s"
                print(trials[index].output, summary, record["f1_lost"], flush=True)
            elif "error" in status:
                print(trials[index].output, status["error"], flush=True)


@cache
def spliced(data: Path, kind: str, documents: int = 0, chars: int = 0) -> list[str]:
    """Distinct texts, each the front of one real text and the back of another from the same file."""
    sources = [[each.text for each in read_labelled(f"{data}/{name}.jsonl.gz")] for name in KINDS[kind][1]]
    rng, texts, total = random.Random(0), {}, 0
    while len(texts) < documents or total < chars:
        front, back = rng.choices(rng.choice(sources), k=2)
        text = front[: len(front) // 2 + rng.randint(0, 2)] + back[len(back) // 2 :]
        total += len(text) * (text not in texts)
        texts[text] = None
    return list(texts)


def api_seconds(model: Any, texts: list[str]) -> float:
    column, times = pa.array(texts), []
    while sum(times) < 0.3:
        began = time.perf_counter()
        model.tables(column)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def extract_seconds(folder: Path, texts: list[str]) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        pq.write_table(pa.table({"id": range(len(texts)), "text": texts}), f"{scratch}/texts.parquet")
        paths = ["--input", f"{scratch}/texts.parquet", "--output", f"{scratch}/tables"]
        return command_seconds("extract", folder, *paths)


def command_seconds(command: str, folder: Path, *arguments: str) -> float:
    return measured([*SPANMILL, command, "--json", "--model", folder, *arguments])["wall"]


def cells(
    options: argparse.Namespace, kind: str, folder: Path
) -> Iterator[tuple[str, str, list[str], Callable[[], float]]]:
    """(interface, size, texts, a function that times it)."""
    from spanmill.models import load

    @cache
    def model() -> Any:
        loaded = load(folder)
        loaded.tables(spliced(options.data, kind, chars=options.chars // 10))  # kernels compile on first use
        return loaded

    record = json.loads((folder / "training.json").read_bytes())
    dev = f"{options.data}/{KINDS[kind][0]}/dev.jsonl.gz"
    yield "train", "an epoch", [], lambda: record["history"][-1]["seconds"]
    yield (
        "evaluate",
        "dev",
        [each.text for each in read_labelled(dev)],
        partial(command_seconds, "evaluate", folder, "--data", dev),
    )
    for size in options.sizes:
        amount = {"chars": options.chars} if size == "large" else {"documents": int(size)}
        texts = spliced(options.data, kind, **amount)
        yield "api", size, texts, lambda texts=texts: api_seconds(model(), texts)
        yield "extract", size, texts, partial(extract_seconds, folder, texts)
        if sum(map(len, texts)) < MOST_PREDICT_CHARS:
            yield "predict", size, texts, partial(command_seconds, "predict", folder, "--", *texts)


def recorded(options: argparse.Namespace) -> dict[tuple[str, ...], dict[str, Any]]:
    rows = map(json.loads, (options.work / "cells.jsonl").read_text().splitlines())
    return {(row["kind"], row["paradigm"], row["interface"], row["size"]): row for row in rows}


def time_cells(options: argparse.Namespace) -> None:
    from arithmetic import seconds_a_char

    done = recorded(options)
    for kind, paradigm in product(options.kinds, options.paradigms):
        folder, pace = options.work / KINDS[kind][0] / paradigm, 0.0
        for interface, size, texts, run in cells(options, kind, folder) if (folder / "spanmill.json").exists() else ():
            if interface in options.interfaces and (kind, paradigm, interface, size) not in done:
                pace = pace or seconds_a_char(folder, spliced(options.data, kind, chars=options.chars))
                row = {"kind": kind, "paradigm": paradigm, "interface": interface, "size": size}
                times = {"seconds": round(run(), 5), "arithmetic": round(pace * sum(map(len, texts)), 5)}
                line = json.dumps(row | {"documents": len(texts)} | times)
                with (options.work / "cells.jsonl").open("a") as file:
                    print(line, file=file)
                print(line, flush=True)


def table(options: argparse.Namespace) -> None:
    """Seconds, and for the large size, documents a second and the share of `crf`'s speed."""
    done, start_up = recorded(options), dict[str, float]()
    for (kind, _, interface, size), row in done.items():
        if (kind, size) == ("titles", "1"):
            start_up[interface] = min(row["seconds"], start_up.get(interface, row["seconds"]))
    start_up["evaluate"] = start_up.get("predict", 0)
    for kind in dict.fromkeys(key[0] for key in done):
        columns = list(dict.fromkeys(key[2:] for key in done if key[0] == kind))
        print(f"\n| {kind} | " + " | ".join(map(", ".join, columns)) + " |\n" + "|---" * (len(columns) + 1) + "|")
        for paradigm in dict.fromkeys(key[1] for key in done if key[0] == kind):
            shown = []
            for column in columns:
                row, base = done.get((kind, paradigm, *column)), done.get((kind, "crf", *column))
                if row and base and column[1] == "large":
                    rate = row["documents"] / row["seconds"]
                    shown.append(f"{rate:,.{2 if rate < 10 else 0}f}/s, {base['seconds'] / row['seconds']:.0%}")
                else:
                    shown.append(f"{row['seconds']:.3g} s" if row else "not run")
                if row and row["arithmetic"]:
                    shown[-1] += f" ({row['seconds'] / (row['arithmetic'] + start_up.get(column[0], 0)):.1f}×)"
            print(f"| `{paradigm}` | {' | '.join(shown)} |")


def main() -> None:
    steps = {"train": train, "time": time_cells, "table": table}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=steps)
    parser.add_argument("--data", type=Path, help="the folder of data sets")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "spanmill-matrix"))
    parser.add_argument("--paradigms", nargs="+", default=list(PRESETS), choices=PRESETS, metavar="NAME")
    parser.add_argument("--kinds", nargs="+", default=list(KINDS), choices=KINDS)
    parser.add_argument("--interfaces", nargs="+", default=["api", "predict", "extract", "train", "evaluate"])
    parser.add_argument("--sizes", nargs="+", default=["1", "1000", "large"], help="in documents")
    parser.add_argument("--chars", type=int, default=5_000_000, help="in the large size")
    parser.add_argument("--encoder", default=DEFAULT_ENCODER)
    parser.add_argument("--english", default="FacebookAI/roberta-base")
    parser.add_argument("--rows", type=int, default=1600, help="training documents")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--lanes", type=int, default=1, help="trainings that share one GPU")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    (options.work / "cells.jsonl").touch()
    steps[options.step](options)


if __name__ == "__main__":
    main()
