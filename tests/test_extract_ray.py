"""Extraction on a real Ray: embedded, and as a step of a Dataset."""

import ipaddress
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pyarrow as pa
import pytest
import simulated
from extraction_kit import ENGINE, counts
from simulated import KILLS
from spanmill import models
from spanmill.models.errors import InputError
from spanmill.pipeline import cluster, confinement, extract_entities
from spanmill.pipeline.extraction import fleet
from spanmill.pipeline.extraction.engine import ModelEngine
from spanmill.pipeline.extraction.fleet import choose_fleet
from spanmill.pipeline.extraction.pool import ray_pool
from spanmill.pipeline.extraction.spec import ModelSpec
from tiny import documents

TEXTS = [document.text for document in documents(40, seed=5)]


def test_the_command_extracts_on_a_ray_that_stays_on_loopback(site, tiny_model, tmp_path):
    site.put("dt=1/a.parquet", range(42), text=[*TEXTS, None, " "])
    (tmp_path / "rules.csv").write_text("text,type\n包邮,offer\n")
    script = "import sys, atexit; from spanmill.jobs.cli import main\n"
    script += "atexit.register(lambda: print('torch' in sys.modules, file=sys.stderr)); main()"
    flags = ["--model", tiny_model, "--input", site.input, "--output", site.output, "--rules", tmp_path / "rules.csv"]
    environment = {name: value for name, value in os.environ.items() if name not in confinement.PRIVATE}
    command = [sys.executable, "-c", script, "extract", *flags, "--gpus", "0", "--precision", "fp32", "--json"]
    addresses, family = set(), set()
    with subprocess.Popen(command, env=environment, stdout=-1, stderr=-1, text=True) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                for each in (members := [psutil.Process(process.pid), *psutil.Process(process.pid).children(True)]):
                    family.update(members)
                    addresses |= {end.ip for link in each.net_connections() for end in (link.laddr, link.raddr) if end}
            time.sleep(0.3)
        output, errors = process.communicate()
    assert (process.returncode, errors) == (0, "False\n")  # no noise, and the driver never imported torch
    assert addresses and all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses)
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in psutil.wait_procs(family, timeout=5)[1])

    summary, rows = json.loads(output), site.rows("entities")
    assert (summary["documents"], summary["empty"], summary["files_done"], summary["entities"]) == (42, 2, 1, len(rows))
    assert summary["entities_per_type"]["offer"] == sum(text.count("包邮") for text in TEXTS)
    expected = models.load(tiny_model, "cpu", "fp32").extract(TEXTS).drop_columns("score").to_pylist()
    assert [{key: row[key] for key in expected[0]} for row in rows if row["type"] != "offer"] == expected


@pytest.fixture(scope="module")
def embedded():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(simulated.__file__).parent), prepend=os.pathsep)
        with cluster.connect(lean=True):
            yield


def test_a_text_that_kills_its_actor_fails_only_its_file(embedded, site):
    site.put("a.parquet", [1], text=[KILLS])
    site.put("b.parquet", [2])
    summary = site.run(pool=ray_pool, gpus=0)
    assert counts(summary) == (1, 0, 1) and "its actor died" in summary.failures["a.parquet"]
    assert site.ids() == [2]


def test_a_model_that_cannot_be_loaded_stops_the_run_with_its_own_error(embedded, site, tmp_path):
    (tmp_path / "spanmill.json").write_text("{}")
    site.put("a.parquet", [1])
    with pytest.raises(InputError, match=r"spanmill\.json: not a model config"):
        site.run(engine=None, pool=ray_pool, model=str(tmp_path), gpus=0)


def test_gpus_that_the_machine_lacks_are_refused_and_cpus_not_used(embedded, site):
    site.put("a.parquet", [1])
    with pytest.raises(InputError, match="this job needs 64 GPUs"):
        site.run(pool=ray_pool, gpus="64:128")
    assert site.ids() == []


def test_a_dataset_of_texts_becomes_one_of_entities(embedded, tiny_model):
    import ray.data

    texts = ray.data.from_arrow(pa.table({"sku": [f"{n:03}" for n in range(40)], "text": TEXTS, "type": ["t"] * 40}))
    with pytest.raises(InputError, match="no column 'id'"):
        extract_entities(texts, tiny_model)
    rows = extract_entities(texts, tiny_model, id_column="sku", keep="type", batch_size=16, gpus=0).take_all()
    assert len(rows) > 60 and all(row["source_type"] == "t" for row in rows)
    assert all(TEXTS[int(row["doc_id"])][row["start_char"] : row["end_char"]] == row["text"] for row in rows)


@pytest.mark.parametrize(
    ("nodes", "options", "small", "expected"),
    [
        ([{"CPU": 2}], {}, False, (1, 2, 0)),
        ([{}, {"CPU": 12}, {"CPU": 32}], {}, False, (7, 6, 0)),
        ([{"CPU": 16, "GPU": 2}], {}, False, (4, 1, 2)),
        ([{"CPU": 16, "GPU": 2}], {"gpus": 0}, False, (2, 8, 0)),
        ([{"CPU": 8, "GPU": 1}], {"gpus": "1:4"}, True, (24, 1, 6)),
        ([{"CPU": 2, "GPU": 1}], {}, True, (1, 1, 1)),
        ([{"CPU": 2, "GPU": 1}], {"actors_per_gpu": 2}, False, (2, 1, 2)),
    ],
)
def test_the_fleet_suits_the_cluster_and_the_model(monkeypatch, nodes, options, small, expected):
    total = cluster.Resources(*(sum(node.get(name, 0) for node in nodes) for name in ("CPU", "GPU")))
    monkeypatch.setattr(fleet, "_nodes", lambda: nodes)
    for name, answer in (("resources", total), ("require", None), ("is_embedded", False)):
        monkeypatch.setattr(cluster, name, lambda *_, answer=answer, **__: answer)
    assert choose_fleet(ModelSpec(model="m", **options), replace(ENGINE, is_small=small))[:3] == expected


def test_precision_and_rules_change_the_recipe_and_hardware_does_not(tiny_model, tmp_path):
    (tmp_path / "rules.csv").write_text("text,type\n包邮,offer\n")

    def recipe(**options):
        return ModelEngine.of(ModelSpec(model=tiny_model, **options)).recipe

    assert recipe() == recipe(gpus="1:8", actors_per_gpu=2)
    assert len({recipe(), recipe(precision="int8"), recipe(rules=str(tmp_path / "rules.csv"))}) == 3
    assert ModelEngine.of(ModelSpec(model=tiny_model)).is_small
