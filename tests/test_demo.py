import json
import subprocess
import sys

import pyarrow.parquet as pq
import pytest
from spanmill.jobs import cli
from spanmill.jobs.commands.demo import _claim
from spanmill.jobs.sampling import KINDS, Sample
from spanmill.pipeline.statistics import Annotations
from typer.testing import CliRunner


@pytest.fixture(scope="module")
def sample():
    return Sample()


def test_the_sample_has_nested_and_discontinuous_entities_and_an_unseen_corpus(sample):
    train, dev, corpus = ([each for kind in KINDS for each in split[kind]] for split in sample.splits.values())
    statistics = Annotations(train).statistics()
    assert statistics.nested > 100
    assert statistics.discontinuous > 50
    assert set(statistics.types) == sample.types
    unseen = {each.text for each in corpus} | {text for _, text in sample.shown}
    assert not unseen & {each.text for each in train + dev}


def test_the_demo_extracts_its_corpus_well_over_an_earlier_run(sample, tmp_path):
    folder = tmp_path / "spanmill-demo"
    _claim(str(folder))
    for stale in ("model/spanmill.json", "tables/entities/old.parquet"):
        (folder / stale).parent.mkdir(parents=True)
        (folder / stale).write_text("{}")
    command = [sys.executable, "-m", "spanmill.jobs", "demo", "--json"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    result = json.loads(run.stdout)
    assert "<html" in (tmp_path / result["report"]).read_text("utf-8")

    corpus = enumerate((each for kind in KINDS for each in sample.splits["corpus"][kind]), len(sample.shown))
    gold = {(number, entity.type, entity.spans) for number, document in corpus for entity in document.entities}
    found = {
        (
            row["doc_id"],
            row["type"],
            tuple((each["start_char"], each["end_char"]) for each in row["fragments"] or [row]),
        )
        for row in pq.read_table(folder / "tables" / "entities").to_pylist()
    }
    assert len(found) == result["entities"]
    assert 2 * len(gold & found) / (len(gold) + len(found)) > 0.95
    gapped = {each for each in gold if len(each[2]) > 1}
    assert len(gapped & found) > 0.9 * len(gapped) > 50


def test_the_demo_leaves_another_folder_alone(tmp_path):
    (tmp_path / "train.jsonl").write_text("mine")
    result = CliRunner().invoke(cli.app, ["demo", "--output", str(tmp_path)])
    assert result.exit_code == 2
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("train.jsonl", "mine")]
