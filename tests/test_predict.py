import json
import os
import subprocess
import sys

import pytest
from commands import refusal_of, result_of, run


def test_entities_are_drawn_in_the_text_or_listed(tiny_model):
    assert "新款[云栖 brand][台灯 goods]" in run("predict", "--model", tiny_model, "新款云栖台灯").stdout
    rows = result_of("predict", "--model", tiny_model, " ", "岚屿 保温杯")["entities"]
    assert [(row["doc_id"], row["text"], row["start_char"]) for row in rows] == [(1, "岚屿", 0), (1, "保温杯", 3)]


def test_piped_lines_are_texts_and_no_ray_is_imported(tiny_model):
    command = [sys.executable, "-X", "importtime", "-m", "spanmill.jobs", "predict", "--model", tiny_model, "--json"]
    piped = subprocess.run(command, input="\ufeff云栖台灯\r\n\r\n岚屿保温杯".encode(), capture_output=True, check=True)
    rows = json.loads(piped.stdout)["entities"]
    assert [(row["doc_id"], row["start_char"]) for row in rows] == [(0, 0), (0, 2), (2, 0), (2, 2)]
    imported = {line.rpartition(b"|")[2].strip() for line in piped.stderr.splitlines()}
    assert b"torch" in imported and not imported & {b"ray", b"deepspeed", b"transformers"}


@pytest.mark.skipif(sys.platform != "linux", reason="torch has GNU's OpenMP only on Linux")
@pytest.mark.parametrize(("given", "turns"), [({}, 3000), ({"GOMP_SPINCOUNT": "7"}, 7)])
def test_idle_threads_soon_give_up_their_cores(tiny_model, given, turns):
    environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    environment |= given | {"OMP_DISPLAY_ENV": "verbose"}
    command = [sys.executable, "-m", "spanmill.jobs", "predict", "--model", tiny_model, "台灯"]
    shown = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stderr
    assert f"GOMP_SPINCOUNT = '{turns}'" in shown


def test_bad_input_gets_one_line(tiny_model, tmp_path):
    assert "no text was given" in refusal_of("predict", "--model", tiny_model)
    assert "text 2: invalid UTF-8" in refusal_of("predict", "--model", tiny_model, "台灯", "\udcff")
    assert "no model here" in refusal_of("predict", "--model", tmp_path, "台灯")
    assert "unknown precision" in refusal_of("predict", "--model", tiny_model, "--precision", "fp4", "台灯")
