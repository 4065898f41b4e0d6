"""Distil several students of several teachers, and print F1 and speed, teacher beside student.

    python benchmarks/distillation.py DATA ecommerce=TEACHER cail2021=TEACHER --students default 4x512x2048

DATA holds NAME/{train,dev,test}.jsonl.gz. Students learn from splices of the training texts alone. They run in one
Ray session, `--parallel` at a time on shares of one GPU, and are measured afterwards, one at a time.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from spanmill.models import saving
from spanmill.models.errors import InputError
from spanmill.models.quantising import LOW_PRECISIONS, MOST_F1_LOST
from spanmill.models.tuning import choose_hardware, tune
from spanmill.pipeline import cluster
from spanmill.pipeline.evaluation import documents_per_second, evaluate
from spanmill.pipeline.readers.labelled import read_labelled
from spanmill.pipeline.training import launch
from spanmill.pipeline.training.distill import Distilling
from spanmill.pipeline.training.distill_spec import DistillSpec


class Untimed(Distilling):
    """Other students share the device while it ends."""

    def conclude(self, model: Any, dev: Any, record: dict[str, Any]) -> dict[str, Any]:
        del self.teacher
        return super(Distilling, self).conclude(model, dev, record)


def settings_of(student: str) -> dict[str, str]:
    """`default`, LAYERSxWIDTHxINNER or a paradigm, then any settings of the spec: `4x512x2048,learning_rate=5e-4`."""
    shape, *more = student.split(",")
    sizes = dict(zip(("layers", "width", "inner_width"), shape.split("x"), strict=False))
    own = {} if shape == "default" else sizes if shape[0].isdigit() else {"paradigm": shape}
    return own | dict(each.split("=") for each in more)


def distil(options: argparse.Namespace, teachers: dict[str, str], output: Path) -> dict[tuple[str, str], Any]:
    """The folder and record of each student that finished in time."""
    began, done = time.monotonic(), {}
    runs = [(name, student) for student in options.students for name in teachers]
    shared = {"gpus_per_worker": (100 // options.parallel) / 100 if torch.cuda.is_available() else 0}
    shared |= {"steps": options.steps, "checkpoint_seconds": 1800, "retries": 0}
    trials = []
    for name, student in runs:
        paths = {split: str(options.data / name / f"{split}.jsonl.gz") for split in ("train", "dev")}
        paths |= {"model": teachers[name], "output": str(output / name / student)}
        trials.append(Untimed(DistillSpec.model_validate(paths | shared | settings_of(student))))
    with cluster.connect(), closing(launch.run_all(trials, str(output), trials[0].options, options.parallel)) as news:
        for index, status in news:
            if record := status.get("record"):
                done[runs[index]] = trials[index].output, record
                curve = " ".join(f"{100 * epoch['f1']:.1f}/{epoch['loss']:.3f}" for epoch in record["history"])
                stepping = sum(epoch["seconds"] for epoch in record["history"])
                times = f"{stepping:.0f} of {record['seconds']:.0f} s"
                print(*runs[index], f"{times}; dev F1/loss {curve}; F1 lost {record['f1_lost']}", flush=True)
            elif "error" in status:
                print(*runs[index], "failed:", status["error"], flush=True)
            if time.monotonic() - began > options.seconds:
                print("out of time; unfinished:", *(" ".join(run) for run in runs if run not in done), flush=True)
                break
    return done


def measure(folder: str, dev: Any, test: Any, options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """A precision that its gate refuses is measured all the same, and marked."""
    model, threads = saving.read(folder), torch.get_num_threads()
    opened = model.changed(f1_lost=dict.fromkeys(LOW_PRECISIONS, 0.0))
    for precision in options.precisions:
        try:
            tuned = tune(opened, *choose_hardware(None, precision))
        except InputError as error:
            print(f"{folder}: {error}", flush=True)
            continue
        row = {"precision": tuned.precision, "device": tuned.device.type}
        row |= {"dev_f1": evaluate(tuned, dev)["f1"], "test_f1": evaluate(tuned, test)["f1"]}
        torch.set_num_threads(options.cores)
        row["documents_per_second"] = documents_per_second(tuned, [each.text for each in test])
        torch.set_num_threads(threads)
        yield row | {"refused": model.config.f1_lost.get(precision, 0) > MOST_F1_LOST}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("teachers", nargs="+", metavar="NAME=FOLDER")
    parser.add_argument("--students", nargs="+", default=["default"], help=settings_of.__doc__)
    parser.add_argument("--steps", type=int, help="for each student; by default as `spanmill distill`")
    parser.add_argument("--parallel", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=480, help="for all distilling; measuring comes after")
    parser.add_argument("--precisions", nargs="*", default=["fp16", "fp8", "int8"])
    parser.add_argument("--cores", type=int, default=2, help="for speeds on the CPU")
    parser.add_argument("--output", type=Path, help="keep the students here")
    parser.add_argument("--results", type=Path, help="append each row to this JSON Lines file")
    options = parser.parse_args()
    teachers = dict(each.split("=", 1) for each in options.teachers)
    with tempfile.TemporaryDirectory() as scratch:
        done = distil(options, teachers, options.output or Path(scratch))
        print("\n| Set | Model | Precision | Dev F1 | Test F1 | Documents a second |\n|---|---|---|--:|--:|--:|")
        for name, teacher in teachers.items():
            dev, test = (read_labelled(options.data / name / f"{split}.jsonl.gz") for split in ("dev", "test"))
            students = {student: each for (own, student), each in done.items() if own == name}
            for label, (folder, record) in ({"teacher": (teacher, {})} | students).items():
                for row in measure(folder, dev, test, options):
                    precision = f"{row['precision']} on {row['device']}" + " (refused)" * row["refused"]
                    scores = f"{100 * row['dev_f1']:.2f} | {100 * row['test_f1']:.2f}"
                    print(
                        f"| {name} | {label} | {precision} | {scores} | {row['documents_per_second']:,.0f} |",
                        flush=True,
                    )
                    if options.results:
                        facts = {key: record.get(key) for key in ("student", "steps", "seconds", "history")}
                        with options.results.open("a") as file:
                            print(json.dumps({"set": name, "model": label} | row | facts), file=file)


if __name__ == "__main__":
    main()
