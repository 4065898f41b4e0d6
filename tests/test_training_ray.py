"""Training on Ray: several workers, kills, `compare` and the accuracy benchmark."""

import gzip
import json
import os
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from unittest.mock import patch

import accuracy
import psutil
import pytest
from commands import refusal_of, result_of
from spanmill.pipeline import cluster
from spanmill.pipeline.training import launch
from spanmill.pipeline.training.options import Options
from tiny import documents
from trials import Interrupted, alone, run_here, trial_of, write


@pytest.fixture(scope="module")
def fields(tiny_encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    files = {
        "train": write(folder / "train.jsonl", documents(101)),
        "dev": write(folder / "dev.jsonl", documents(30, 1)),
    }
    return files | {"encoder": tiny_encoder, "learning_rate": 3e-3}


def flags(fields):
    return [str(part) for name, value in fields.items() for part in (f"--{name.replace('_', '-')}", value)]


@pytest.fixture(scope="module")
def killed(fields, tmp_path_factory):
    """A `train` command whose driver was killed after a checkpoint."""
    folder = tmp_path_factory.mktemp("killed")
    (folder / "spec.yaml").write_text("checkpoint_seconds: 0")
    options = fields | {"output": folder / "model", "paradigm": "crf", "epochs": 12, "batch_size": 16}
    arguments = ["train", str(folder / "spec.yaml"), *flags(options)]
    driver = psutil.Popen([sys.executable, "-m", "spanmill.jobs", *arguments], stderr=subprocess.DEVNULL)
    while not any(folder.glob("model/_training/*/checkpoint.safetensors")):
        assert driver.poll() is None
        time.sleep(0.02)
    children = driver.children(recursive=True)
    driver.kill()
    driver.wait()
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.kill()
    return arguments, folder / "model"


@pytest.fixture(scope="module")
def ray(killed):
    with patch.dict(os.environ, PYTHONPATH=str(Path(__file__).parent)), cluster.connect():
        yield


def test_the_same_command_resumes_a_killed_driver_with_other_workers(killed, ray):
    arguments, output = killed
    assert not (output / "spanmill.json").exists()
    result = result_of(*arguments, "--workers", 2, "--zero", 2)
    assert result["resumed_from_step"] > 0 and result["dev_f1"] > 0.95 and result["seconds"] > 0
    assert [epoch["epoch"] for epoch in result["history"]] == list(range(1, 13))
    assert not (output / "_training").exists()
    assert "a model is already here" in refusal_of(*arguments)


def test_two_workers_match_one_under_each_zero_stage_and_outlive_a_kill(fields, ray, tmp_path):
    exact = {"paradigm": "crf", "epochs": 4, "batch_size": 15, "precision": "fp32"}
    exact |= {"head": {"dropout": 0}, "masking": 0}  # each rank draws its own noise
    with alone():
        one = run_here(trial_of(**fields | exact | {"output": str(tmp_path / "one")}))
    assert one["dev_f1"] > 0.95
    trials = [trial_of(**fields | exact | {"output": str(tmp_path / str(zero)), "zero": zero}) for zero in range(4)]
    dying = trial_of(
        Interrupted, **fields | exact | {"output": str(tmp_path / "kill"), "zero": 3, "checkpoint_seconds": 0}
    )
    dying.step, dying.killed, dying.marker = 10, True, tmp_path / "marker"
    listening, records = set(), {}
    with closing(launch.run_all([*trials, dying], str(tmp_path), Options(output="x", workers=2))) as news:
        for index, status in news:
            assert "error" not in status, status["error"]
            if "record" in status:
                records[index] = status["record"]
                listening |= addresses_of_workers()
    assert [records[index]["resumed_from_step"] for index in range(5)] == [0, 0, 0, 0, 7]
    for record in records.values():
        assert record["dev_f1"] == pytest.approx(one["dev_f1"], abs=0.02)
        for ours, theirs in zip(record["history"], one["history"], strict=True):
            assert ours["loss"] == pytest.approx(theirs["loss"], rel=0.02)
    assert listening and listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def addresses_of_workers():
    found = set()
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "RayTrainWorker" in " ".join(child.cmdline()):
                found |= {each.laddr.ip for each in child.net_connections("tcp") if each.status == "LISTEN"}
    return found


def test_the_agents_default_port_is_left_to_a_cluster(ray):
    from ray import nodes
    from ray._private.ray_constants import DEFAULT_DASHBOARD_AGENT_LISTEN_PORT

    assert nodes()[0]["DashboardAgentListenPort"] not in (0, DEFAULT_DASHBOARD_AGENT_LISTEN_PORT)


def test_a_worker_that_dies_past_its_retries_ends_the_run(fields, ray, tmp_path):
    dying = trial_of(Interrupted, **fields | {"output": str(tmp_path / "model"), "paradigm": "crf", "retries": 0})
    dying.killed, dying.marker = True, tmp_path / "marker"
    with pytest.raises(launch.TrainingFailed, match="the same command resumes it"):
        launch.run(dying)


def test_more_workers_than_the_machine_has_are_refused(fields, ray, tmp_path):
    assert "ask for fewer" in refusal_of("train", *flags(fields), "--output", tmp_path / "model", "--workers", 4096)


def test_compare_ranks_paradigms_and_trains_only_what_is_missing(fields, ray, tmp_path):
    arguments = ["compare", *flags(fields), "--output", tmp_path, "--epochs", 3, "--seeds", 2, "--parallel", 2]
    arguments += ["--paradigm", "crf", "--paradigm", "biaffine"]
    result = result_of(*arguments)
    best, worst = result["results"]
    assert {best["paradigm"], worst["paradigm"]} == {"crf", "biaffine"} and best["f1"] >= max(worst["f1"], 0.9)
    for each in (best, worst):
        assert each["low"] <= each["f1"] <= each["high"] and each["documents_per_second"] > 0
        assert [seed["seed"] for seed in each["seeds"]] == [0, 1]
    assert (result["trained"], result["skipped"]) == (4, 0) and "biaffine" in Path(result["report"]).read_text()
    again = result_of(*arguments)
    assert (again["trained"], again["skipped"], again["results"][0]["f1"]) == (0, 4, best["f1"])
    assert "a model is already here" in refusal_of(*arguments, "--batch-size", 5)


def test_the_accuracy_benchmark_resumes_and_marks_what_was_not_run(fields, ray, tmp_path, capsys):
    (tmp_path / "titles").mkdir()
    for split, name in (("train", "train"), ("dev", "dev"), ("test", "dev")):
        (tmp_path / "titles" / f"{split}.jsonl.gz").write_bytes(gzip.compress(Path(fields[name]).read_bytes()))
    cells = [{"name": name, "sets": ["titles"], "spec": {"paradigm": name, "epochs": 2}} for name in ("crf", "span")]
    (tmp_path / "cells.yaml").write_text(json.dumps({"cells": cells}))
    results = [str(tmp_path / "results.jsonl"), "--cells", str(tmp_path / "cells.yaml")]
    for _ in range(2):
        options = ["--chinese", fields["encoder"], "--only", "/crf", "--seeds", "2", "--models", str(tmp_path)]
        assert accuracy.main(["run", str(tmp_path), *results, *options]) == 0
    assert len((tmp_path / "results.jsonl").read_text().splitlines()) == 2
    accuracy.main(["table", *results])
    crf, span = capsys.readouterr().out.strip().splitlines()[-2:]
    assert " ± " in crf and crf.endswith("(2) |") and span == "| span | not run |"


def test_every_recorded_run_has_a_cell_and_others_are_named(tmp_path, capsys):
    recorded = Path(accuracy.__file__).with_suffix(".jsonl").read_text("utf-8")
    other = {"set": "weibo_v2", "cell": "brief", "seed": 1, "spec": {"epochs": "1"}, "labels": 1.0}
    (tmp_path / "results.jsonl").write_text(recorded + json.dumps(other), "utf-8")
    accuracy.main(["table", str(tmp_path / "results.jsonl")])
    assert capsys.readouterr().err == "weibo_v2/brief/1 is left out: no cell has its set and spec\n"
