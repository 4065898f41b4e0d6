"""What can be checked of the deployment files without deploying them."""

import shlex
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from dockerfile_parse import DockerfileParser
from spanmill.jobs.specs import load_spec
from spanmill.pipeline.extraction.spec import ExtractSpec

ROOT = Path(__file__).parents[1]
PINS = dict(line.split("==") for line in (ROOT / "infra/requirements.txt").read_text().split())
IMAGE = "spanmill:" + tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]


@pytest.mark.parametrize("name", ["titles", "judgments"])
def test_the_example_specs_load_and_ask_for_gpus(name):
    assert load_spec(ExtractSpec, str(ROOT / f"jobs/examples/extract-{name}.yaml")).gpus[0] == 1


@pytest.mark.parametrize("name", ["nightly", "train"])
def test_kuberay_manifests_have_valid_pods_and_gpu_workers_that_scale_from_zero(name):
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    manifest = yaml.safe_load((ROOT / f"infra/kubernetes/{name}.yaml").read_text())
    job = manifest["spec"].get("jobTemplate", manifest["spec"])
    cluster = job["rayClusterSpec"]
    assert (ROOT / "jobs/examples" / Path(job["entrypoint"].split()[-1]).name).is_file()
    assert cluster["rayVersion"] == PINS["ray"] and cluster["authOptions"] == {"mode": "token"}
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": manifest["metadata"], "spec": group["template"]["spec"]}
        kubernetes_validate.validate(pod, "1.34", strict=True)
        assert pod["spec"]["containers"][0]["image"] == IMAGE

    # Ray's autoscaler reads the cluster with this function, and checks the result against its own schema.
    scaling = _derive_autoscaling_config_from_ray_cr({"metadata": {"name": name, "namespace": "n"}, "spec": cluster})
    workers = scaling["available_node_types"]["gpu"]
    assert workers["resources"]["GPU"] == 1 and workers["min_workers"] == 0 < workers["max_workers"]


def test_the_vm_cluster_file_fits_rays_schema():
    from ray.autoscaler._private.util import validate_config

    config = yaml.safe_load((ROOT / "infra/vm/aws.yaml").read_text())
    validate_config(config)
    assert config["docker"]["image"] == IMAGE


def test_the_dockerfile_copies_all_that_the_package_is_built_from():
    with (ROOT / "infra/Dockerfile").open("rb") as stream:
        steps = DockerfileParser(fileobj=stream).structure
    copied = {path for step in steps if step["instruction"] == "COPY" for path in shlex.split(step["value"])[:-1]}
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    assert copied >= {
        "pyproject.toml",
        project["project"]["readme"],
        *project["tool"]["setuptools"]["package-dir"].values(),
    }
    admitted = (ROOT / "infra/Dockerfile.dockerignore").read_text().split()
    assert all((ROOT / path).exists() and f"!{path}" in admitted for path in copied)
