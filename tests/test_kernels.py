"""The kernels run on the GPU where there is one. Elsewhere they run in Triton's interpreter, and are compiled."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytest.importorskip("triton")
HERE = Path(__file__).parent


def run_checks(*options, interpret):
    command = [sys.executable, "-m", "pytest", "-q", *map(str, sorted(HERE.glob("*_checks.py"))), *options]
    paths = os.pathsep.join([str(HERE), *sys.path])
    environment = os.environ | {"TRITON_INTERPRET": str(int(interpret)), "PYTHONPATH": paths}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_kernels_match_their_references():
    assert "passed" in run_checks(interpret=not torch.cuda.is_available())


def test_two_workers_average_the_gradients_of_fused_passes(tiny_encoder, tmp_path):
    command = [sys.executable, HERE / "fused_worker.py", tmp_path / "store", tiny_encoder]
    shared = os.environ | {
        "TRITON_INTERPRET": "1",
        "WORLD_SIZE": "2",
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
    }
    workers = [subprocess.Popen(command, env=shared | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]
    assert [worker.wait() for worker in workers] == [0, 0]


def test_kernels_compile_for_hopper():
    output = run_checks("-p", "compile_only", interpret=False)
    inference = "_add_norm _attend _embed_norm _gelu_product _products _trace _walk"
    training = "_attend_back _join _join_back _sum_squares _update _widen"
    assert "compiled: " + " ".join(sorted(f"{inference} {training}".split())) in output
