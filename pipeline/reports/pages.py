"""Finds what a folder holds, and renders its page. Everything that a template is given is escaped."""

import json
import posixpath
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2

from ...models.errors import InputError
from ...models.identity import CONFIG
from .. import storage
from . import charts
from .comparison import comparison_page
from .model import model_page
from .output import output_page

TRAINING, COMPARISON = "training.json", "comparison.json"


def write(folder: str, destination: str | None) -> tuple[str, str]:
    """The kind of report and its path."""
    default = storage.join(folder, "report.html")
    if storage.exists(storage.join(folder, COMPARISON)):
        kind, fields = "comparison", comparison_page(_record(folder, COMPARISON))
    elif storage.exists(storage.join(folder, TRAINING)):
        kind, fields = "model", model_page(_record(folder, TRAINING))
    elif storage.exists(storage.join(folder, "documents")):
        kind, fields, default = "output", output_page(folder), storage.join(folder, "_spanmill", "report.html")
    elif storage.exists(storage.join(folder, CONFIG)):
        raise InputError(f"{folder}: this model has no {TRAINING} to report on; `spanmill evaluate` scores it")
    else:
        raise InputError(f"{folder}: nothing to report on; give the --output of `train`, `compare` or `extract`")
    path = storage.absolute(destination or default)
    if not path.lower().endswith((".html", ".htm")):
        raise InputError(f"{destination}: a report is one HTML file; end its name in .html")
    name = posixpath.basename(storage.absolute(folder))
    page = _environment().get_template(f"{kind}.html").render(fields, kind=kind, name=name)
    storage.write_bytes(path, page.encode(errors="replace"))
    return kind, path


def _record(folder: str, name: str) -> dict[str, Any]:
    path = storage.join(folder, name)
    try:
        return json.loads(storage.read_bytes(path))
    except ValueError as error:
        raise InputError(f"{path}: damaged ({error}); restore it, or run the job again") from None


def _hues(types: Iterable[str]) -> dict[str, int]:
    """A colour for each type, as far as can be from those before it. None is the red that marks errors."""
    return {name: round(50 + (0.68 + 0.382 * index) % 1 * 290) for index, name in enumerate(types)}


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"count": "{:,.0f}".format, "points": charts.points, "hues": _hues}
    environment.globals["frame"] = charts  # pyright: ignore[reportArgumentType]
    return environment
