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


def test_kernels_compile_for_hopper():
    output = run_checks("-p", "compile_only", interpret=False)
    inference = "_add_norm _attend _embed_norm _gelu_product _products _trace _walk"
    training = "_attend_back _join _join_back _sum_squares _update _widen"
    assert "compiled: " + " ".join(sorted(f"{inference} {training}".split())) in output
