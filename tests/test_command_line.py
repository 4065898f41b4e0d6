import json
import subprocess
import sys

import pyarrow as pa
import pytest
from commands import run
from pydantic import Field
from spanmill.jobs.cli import COMMANDS
from spanmill.jobs.console import emit
from spanmill.jobs.highlight import entity_views
from spanmill.jobs.specs import load_spec
from spanmill.models.errors import InputError
from spanmill.models.schema import ENTITIES
from spanmill.models.settings import Settings


class Inner(Settings):
    head_size: int = 1
    weights: dict[str, float] = Field(default_factory=dict)


class Spec(Settings):
    output: str
    learning_rate: float = Field(1e-3, gt=0)
    gpus: str | None = None
    keep: tuple[str, ...] = ()
    inner: Inner | None = None


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_help_loads_no_heavy_library():
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import spanmill.jobs.cli as cli"
    words = set(python(f"{code}; cli.main(['--help'])").stdout.split())
    assert {command.__name__ for command in COMMANDS} <= words
    assert not words & {"torch", "ray", "transformers", "pyarrow", "numpy", "duckdb", "pydantic"}


@pytest.mark.parametrize("name", [command.__name__ for command in COMMANDS])
def test_every_command_takes_json_and_refuses_unknown_flags(name):
    assert "--json" in run(name, "--help").stdout
    assert "--no-such-flag" in run(name, "--no-such-flag", code=2).stderr


def test_only_the_result_reaches_standard_output():
    done = python(
        "import os\nfrom spanmill.jobs.console import emit, results_only\nwith results_only():\n"
        "    print('library'); os.system('echo child'); emit({'loss': float('nan'), 'text': 'a'}, True); print('late')"
    )
    assert json.loads(done.stdout) == {"loss": None, "text": "a"}
    assert sorted(done.stderr.split()) == ["child", "late", "library"]


def test_entities_are_bracketed_and_coloured_and_the_text_stays_inert(capsys, monkeypatch):
    text = "红色和蓝色台灯[/b]\x1b[2J"
    fragments = [{"start_char": 0, "end_char": 2}, {"start_char": 5, "end_char": 7}]
    rows = [(0, "goods", "红色台灯", 0, 7, fragments, 0.5, "m"), (0, "goods", "蓝色台灯", 3, 7, None, 0.9, "m")]
    entities = pa.Table.from_pylist([dict(zip(ENTITIES.names, row, strict=True)) for row in rows], ENTITIES)
    emit({}, False, *entity_views([text], entities))
    shown = capsys.readouterr().out
    assert shown.startswith(r"[红色 goods 1/2]和[蓝色[台灯 goods 2/2] goods][/b]\x1b[2J")
    assert "0:2 5:7" in shown

    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    emit({}, False, *entity_views([text], entities))
    shown = capsys.readouterr().out
    assert "\x1b[1;36m红色" in shown
    assert "\x1b[2J" not in shown


def test_flags_override_a_spec(tmp_path):
    path = tmp_path / "job.yaml"
    content = (
        "output: 007\nlearning-rate: 3e-5\ngpus: 1:8\nkeep: [店铺名称, no]\ninner: {head-size: 2, weights: {a-b: 2}}\n"
    )
    path.write_bytes(content.encode("gb18030"))
    spec = load_spec(Spec, str(path), output=None, keep=[], inner={"head_size": 3})
    inner = Inner(head_size=3, weights={"a-b": 2})
    assert spec == Spec(output="007", learning_rate=3e-5, gpus="1:8", keep=("店铺名称", "no"), inner=inner)
    assert load_spec(Spec, str(path), output="other").output == "other"


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("outptu: a", {}, "job.yaml: unknown key 'outptu'; did you mean 'output'"),
        ("output: a\ninner: {head_sise: 2}", {}, "'inner.head_sise'; did you mean 'head_size'"),
        ("output: a\nzzz: 2", {}, "the keys are output, learning_rate"),
        ("", {}, "output is missing; give --output"),
        ("output: a\nlearning_rate: fast", {}, "job.yaml: learning_rate: .*'fast'"),
        ("output: a", {"learning_rate": 0}, "^--learning-rate: .*greater than 0"),
        ("output: a\noutput: b", {}, "line 2: the key 'output' is repeated"),
        ("output: [a\nkeep: b", {}, "line 2: not valid YAML"),
        ("just words", {}, "a job spec is a YAML file"),
    ],
)
def test_a_bad_spec_gets_one_line(tmp_path, content, flags, message):
    (tmp_path / "job.yaml").write_text(content)
    with pytest.raises(InputError, match=message) as error:
        load_spec(Spec, str(tmp_path / "job.yaml"), **flags)
    assert "\n" not in str(error.value)
