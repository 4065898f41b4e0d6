"""Clusters of several nodes: jobs submitted against S3, and kills."""

import json
import os
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from extraction_kit import Site, parquet
from servers import local_cluster
from spanmill.pipeline import storage
from spanmill.pipeline.extraction.summary import read_runs
from tiny import documents

ROOT = Path(__file__).parents[1]


def test_a_two_node_cluster_trains_and_extracts_through_ray_job_submit_against_s3(s3, tiny_encoder, tmp_path):
    site = Site(s3)
    records = [
        {"id": doc.id, "text": doc.text, "entities": [{"type": e.type, "spans": e.spans} for e in doc.entities]}
        for doc in documents(200)
    ]
    storage.write_bytes(f"{s3}/train.jsonl", "\n".join(map(json.dumps, records)).encode())
    storage.upload(tiny_encoder, f"{s3}/encoder")
    titles = [doc.text for doc in documents(30, seed=9)]
    site.write("dt=1/a.parquet", parquet({"sku": range(30), "title": titles, "shop_id": [7] * 30}))

    # The package travels with the job. Its marker shows that this copy ran, and not the installed one.
    for name in ("jobs", "models", "pipeline"):
        shutil.copytree(ROOT / name, tmp_path / "spanmill" / name, ignore=shutil.ignore_patterns("__pycache__"))
    with (tmp_path / "spanmill/pipeline/extraction/engine.py").open("a") as file:
        file.write("\nimport logging\n_load = ModelEngine.load\n")
        file.write(
            "ModelEngine.load = lambda *a, **k: logging.getLogger(__name__).warning('shipped') or _load(*a, **k)\n"
        )
    train = f"train --train {s3}/train.jsonl --encoder {s3}/encoder --output {s3}/model --epochs 8 --learning-rate 3e-3"
    extract = f"extract spanmill/jobs/examples/extract-titles.yaml --model {s3}/model --input {site.input}"
    extract += f" --output {site.output}"

    with local_cluster([{"num_cpus": 0}, {"num_cpus": 2}], api=True) as ray:

        def submit(command):
            arguments = ["job", "submit", "--address", ray.api, "--working-dir", tmp_path, "--"]
            arguments += ["python", "-m", "spanmill.jobs", *command.split()]
            environment = os.environ | ray.environment | {"RAY_ADDRESS": ray.api}
            return subprocess.run(["ray", *arguments], env=environment, stdout=-1, stderr=subprocess.STDOUT, text=True)

        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(f"{ray.api}/api/jobs/")
        for command in (train, f"{extract} --gpus 0"):
            result = submit(command)
            assert result.returncode == 0, result.stdout
        # The example asks for a GPU, which this cluster never gets.
        result = submit(f"{extract}-again --wait 1")
        assert result.returncode == 1 and "this job needs 1 GPUs, and after 1 s" in result.stdout

        token = {"Authorization": f"Bearer {ray.environment['RAY_AUTH_TOKEN']}"}
        pages = [urllib.request.Request(f"http://127.0.0.1:{port}", headers=token) for port in ray.metrics_ports]
        metrics = "".join(urllib.request.urlopen(page).read().decode() for page in pages)
        logs = [file.read_bytes() for file in Path(ray.environment["RAY_TMPDIR"]).glob("*/session_2*/logs/**/*.*")]

    rows = site.rows("entities")
    assert len(rows) > 40 and all(
        titles[row["doc_id"]][row["start_char"] : row["end_char"]] == row["text"] for row in rows
    )
    assert read_runs(site.output)[0]["warnings"] == ["shipped"]
    assert "ray_spanmill_documents_total" in metrics
    stored = [storage.read_bytes(f"{s3}/{file.name}") for file in storage.list_files(s3)]
    assert logs and not any(os.environ["AWS_SECRET_ACCESS_KEY"].encode() in data for data in logs + stored)


def test_a_short_run_of_the_fault_script():
    result = subprocess.run([sys.executable, ROOT / "benchmarks/faults.py", "--kills", "3"], stdout=-1, text=True)
    assert result.returncode == 0, result.stdout
    assert json.loads(result.stdout)["kills"] == {"actor": 1, "node": 1, "driver": 1}


def test_a_job_runs_on_the_gpus_that_there_are_while_it_waits_for_more():
    command = [sys.executable, ROOT / "benchmarks/scale.py", "driver", "--actors", "1", "--tasks", "100"]
    assert json.loads(subprocess.run(command, stdout=-1, check=True).stdout)["tasks_a_second"] > 0
