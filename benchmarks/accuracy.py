"""Fill the accuracy table. Each model is chosen on dev and scored once on test.

    python benchmarks/accuracy.py run DATA RESULTS.jsonl     train the cells that RESULTS lacks
    python benchmarks/accuracy.py table RESULTS.jsonl        print the Markdown tables

DATA holds NAME/{train,dev,test}.jsonl.gz. The cells are job specs in accuracy.yaml, the most wanted first. All run in
one Ray session, every cell's first seed before any second one, and each result is appended as it comes. A run that was
cut off resumes from its checkpoint under --models.
"""

import argparse
import json
import random
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from spanmill.jobs.specs import load_spec
from spanmill.models.documents import Document
from spanmill.models.settings import Settings

ENCODERS = {"chinese": "google-bert/bert-base-chinese", "english": "google-bert/bert-base-cased"}


class Cell(Settings):
    name: str
    sets: list[str]
    table: str = "Cells"
    spec: dict[str, Any] = {}  # noqa: RUF012  # of `spanmill train`; an auxiliary task is given by its set's name
    labels: float = 1.0  # the share of the training entities that keep their labels
    seeds: int = 3


DEFAULT = Cell(name="default", sets=[])


class Plan(Settings):
    english: list[str] = []  # noqa: RUF012  # the other sets are Chinese
    descriptions: dict[str, dict[str, str]] = {}  # noqa: RUF012  # of each set's types, for the heads that ask
    cells: list[Cell]


def read_results(path: Path) -> list[dict[str, Any]]:
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    return [result for result in map(json.loads, lines) if "error" not in result]


def runs_of(results: Sequence[dict[str, Any]], cell: Cell, name: str) -> dict[int, dict[str, Any]]:
    """By seed. A result counts only while its cell's spec stays the same."""
    wanted = (name, cell.spec, cell.labels)
    return {each["seed"]: each for each in results if (each["set"], each["spec"], each["labels"]) == wanted}


def waiting(
    plan: Plan, results: Sequence[dict[str, Any]], options: argparse.Namespace
) -> Iterator[tuple[Cell, str, int]]:
    """Cells with the same spec, in different tables, share their runs."""
    known = [each for each in results if options.dev_only or "test_f1" in each]
    for seed in range(options.seeds):
        for cell in plan.cells:
            for name in cell.sets:
                chosen = seed < cell.seeds and re.search(options.only, f"{name}/{cell.name}")
                if chosen and seed not in runs_of(known, cell, name):
                    known.append({"set": name, "spec": cell.spec, "labels": cell.labels, "seed": seed})
                    yield cell, name, seed


def thinned(documents: Sequence[Document], share: float) -> list[Document]:
    chance = random.Random(0).random
    return [replace(each, entities=tuple(e for e in each.entities if chance() < share)) for each in documents]


def make_trials(runs: Sequence[tuple[Cell, str, int]], plan: Plan, options: argparse.Namespace) -> list[Any]:
    from spanmill.pipeline import model_store, storage
    from spanmill.pipeline.inspection import inspect_splits
    from spanmill.pipeline.readers.labelled import read_labelled
    from spanmill.pipeline.training.data import Data
    from spanmill.pipeline.training.spec import TrainSpec
    from spanmill.pipeline.training.train import Training

    class Scored(Training):
        test: Sequence[Document] = ()
        keep = False

        def conclude(self, model: Any, dev: Sequence[Document], record: dict[str, Any]) -> dict[str, Any]:
            from spanmill.pipeline.evaluation import evaluate

            record = super().conclude(model, dev, record) if self.keep else record
            return record | {"test": evaluate(model, self.test)} if self.test else record

    def auxiliary(name: str) -> dict[str, Any]:
        """The set's training split, or all that it has if there is none."""
        files = sorted((options.data / name).glob("train.*")) or sorted((options.data / name).glob("*.jsonl.gz"))
        joined = storage.join(options.models, f"{name}.jsonl.gz")
        storage.write_bytes(joined, b"".join(file.read_bytes() for file in files))
        return {"data": joined, "descriptions": plan.descriptions.get(name, {})}

    read, encoders = {}, {}

    def trial_of(cell: Cell, name: str, seed: int) -> Scored:
        train, dev, test = (options.data / name / f"{split}.jsonl.gz" for split in ("train", "dev", "test"))
        dev, test = (str(dev), test) if test.exists() else (None, dev)  # then a slice of train serves as dev
        language = "english" if name in plan.english else "chinese"
        if language not in encoders:
            encoders[language] = str(model_store.fetch(getattr(options, language)).folder)
        keep = options.keep and re.search(options.keep, f"{name}/{cell.name}/{seed}")
        title = cell.name if cell.labels == 1 else f"{cell.name} {cell.labels}"
        folder = options.models / name / re.sub(r"\W+", "-", title).strip("-") / f"seed-{seed}"
        encoder = {"name": encoders[language]} | ({"layers": options.layers} if options.layers else {})
        spec = TrainSpec.model_validate(
            {"train": str(train), "dev": dev, "output": str(folder), "seed": seed}
            | {"descriptions": plan.descriptions.get(name, {})}
            | cell.spec
            | {"encoder": encoder | cell.spec.get("encoder", {})}
            | {"auxiliary": [auxiliary(each) for each in cell.spec.get("auxiliary", ())]}
            | ({"epochs": options.epochs} if options.epochs else {})
        )
        key = name, repr(spec.auxiliary), cell.labels
        if key not in read:
            data = Data.read(spec)
            if cell.labels < 1:
                partly = thinned(data.train, cell.labels)
                data = replace(data, train=partly, inspection=inspect_splits({"train": partly, "dev": data.dev}))
            read[key] = data, () if options.dev_only else read_labelled(test)
        trial = Scored(spec, read[key][0])
        trial.test, trial.keep = read[key][1], bool(keep)
        if cell.spec == {"effort": "high"}:  # its teachers are the default's seeds, which need not be trained twice
            trial.teachers = [trial_of(DEFAULT, name, number) for number in range(len(trial.teachers))]
            for teacher in trial.teachers:
                teacher.test, teacher.keep = (), True
        return trial

    return [trial_of(*run) for run in runs]


def summary(record: dict[str, Any]) -> dict[str, Any]:
    kept = ("paradigm", "dev_f1", "best_epoch", "steps", "seconds", "device", "options", "unrepresentable", "f1_lost")
    result = {key: record[key] for key in kept if key in record}
    result["curve"] = [round(100 * epoch["f1"], 2) for epoch in record["history"]]
    result["epoch_seconds"] = round(statistics.median(epoch["seconds"] for epoch in record["history"]), 3)
    for split in ("dev", "test"):
        if scores := record.get(split):
            result |= {f"{split}_{key}": scores[key] for key in ("f1", "precision", "recall", "ece")}
            result |= {
                f"{split}_{kind}_f1": scores[kind]["f1"] for kind in ("nested", "discontinuous") if scores[kind]["gold"]
            }
    return result


def run(plan: Plan, options: argparse.Namespace) -> int:
    deadline, failed = time.monotonic() + options.seconds, 0
    runs = list(waiting(plan, read_results(options.results), options))
    print(f"{len(runs)} runs to do", file=sys.stderr)
    if not runs:
        return 0
    from spanmill.pipeline import cluster
    from spanmill.pipeline.training.launch import run_all
    from spanmill.pipeline.training.options import Options

    with tempfile.TemporaryDirectory(prefix="accuracy-") as scratch, cluster.connect():
        trials, gpus = make_trials(runs, plan, options), cluster.resources().gpus
        share = int(100 / options.parallel) / 100 if gpus else 0
        shared = Options(output=scratch, gpus_per_worker=share, retries=len(runs))
        with closing(run_all(trials, scratch, shared, options.parallel * max(gpus, 1))) as news:
            for index, status in news:
                if "record" in status or "error" in status:
                    cell, name, seed = runs[index]
                    result = {"set": name, "cell": cell.name, "seed": seed, "spec": cell.spec, "labels": cell.labels}
                    result |= summary(status["record"]) if "record" in status else {"error": status["error"]}
                    with options.results.open("a", encoding="utf-8") as file:
                        file.write(json.dumps(result, ensure_ascii=False) + "\n")
                    failed += "error" in result
                    print(f"{name}/{cell.name}/{seed}: {_line(result)}", file=sys.stderr, flush=True)
                if time.monotonic() > deadline:
                    print("Out of time; the same command goes on from here", file=sys.stderr)
                    break
    return 1 if failed else 0


def _line(result: dict[str, Any]) -> str:
    if "error" in result:
        return " | ".join(result["error"].strip().splitlines()[-3:])
    scores = ", ".join(
        f"{split} {100 * result[f'{split}_f1']:.2f}" for split in ("dev", "test") if f"{split}_f1" in result
    )
    return f"{scores}, epoch {result['best_epoch']} of {len(result['curve'])}, {result['seconds']:.0f} s"


def tables(plan: Plan, results: Sequence[dict[str, Any]], measure: str) -> str:
    """Mean ± standard deviation over the seeds, with their number in brackets."""

    def entry(cell: Cell, name: str) -> str:
        values = [100 * each[measure] for each in runs_of(results, cell, name).values() if measure in each]
        if not values:
            return "not run" if name in cell.sets else ""
        spread = f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else ""
        return f"{statistics.mean(values):.2f}{spread} ({len(values)})"

    text = ""
    for title in dict.fromkeys(cell.table for cell in plan.cells):
        cells = [cell for cell in plan.cells if cell.table == title]
        names = list(dict.fromkeys(name for cell in cells for name in cell.sets))
        rows: dict[str, dict[str, str]] = {}
        for cell in cells:
            rows.setdefault(cell.name, {}).update({name: entry(cell, name) for name in cell.sets})
        text += f"### {title}\n\n| | {' | '.join(f'`{name}`' for name in names)} |\n|---|{'---:|' * len(names)}\n"
        text += "".join(f"| {row} | {' | '.join(own.get(name, '') for name in names)} |\n" for row, own in rows.items())
        text += "\n"
    return text


def strays(plan: Plan, results: Sequence[dict[str, Any]]) -> list[str]:
    """The runs that no table shows."""
    cells = [(cell, name) for cell in plan.cells for name in cell.sets]
    return [
        f"{each['set']}/{each['cell']}/{each['seed']}"
        for each in results
        if not any(runs_of([each], cell, name) for cell, name in cells)
    ]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    runner, printer = commands.add_parser("run"), commands.add_parser("table")
    runner.add_argument("data", type=Path)
    for command in (runner, printer):
        command.add_argument("results", type=Path)
        command.add_argument("--cells", default=str(Path(__file__).with_suffix(".yaml")), help="another list of cells")
    runner.add_argument("--only", default="", help="a pattern for SET/CELL")
    runner.add_argument("--seeds", type=int, default=3, help="at most so many for each cell")
    runner.add_argument("--dev-only", action="store_true", help="for tuning: leave the test sets unread")
    runner.add_argument("--parallel", type=int, default=1, help="runs at a time on each GPU, or on the CPUs")
    runner.add_argument("--seconds", type=float, default=float("inf"), help="stop after so long")
    runner.add_argument("--keep", help="a pattern for the SET/CELL/SEED whose models are saved")
    runner.add_argument("--models", type=Path, default=Path("accuracy-models"), help="for them, and for checkpoints")
    runner.add_argument("--layers", type=int, help="use only the encoder's first layers; keep such results apart")
    runner.add_argument("--epochs", type=int, help="for a quick try; keep such results apart")
    for language, name in ENCODERS.items():
        runner.add_argument(f"--{language}", default=name, help="the encoder: a hub name or a folder")
    printer.add_argument("--measure", default="test_f1", help="or dev_f1, test_ece, test_discontinuous_f1 and the like")
    options = parser.parse_args(arguments)
    plan = load_spec(Plan, options.cells)
    if options.command == "run":
        return run(plan, options)
    results = read_results(options.results)
    print(tables(plan, results, options.measure), end="")
    for stray in strays(plan, results):
        print(f"{stray} is left out: no cell has its set and spec", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
