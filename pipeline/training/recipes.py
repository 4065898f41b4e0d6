"""From a job spec to the recipe of its model, and to the pretrained weights that it starts from."""

import json
from typing import Any

from ...models.building import read_recipe
from ...models.config import ModelConfig, Recipe
from ...models.errors import InputError
from ...models.identity import CONFIG
from ...models.presets import preset
from ...models.transfer import recipe_fields
from .auto import choose_head
from .data import Data
from .source import Source
from .spec import TrainSpec


def choose_recipe(spec: TrainSpec, data: Data, init: Source | None) -> tuple[Recipe, str]:
    """The checked recipe, and why its paradigm was chosen if that was left to us."""
    paradigm, head, reason = spec.paradigm, {}, ""
    if paradigm == "auto" and init and (init.folder / CONFIG).is_file():
        fields = recipe_fields(ModelConfig.model_validate(json.loads((init.folder / CONFIG).read_bytes())))
        reason = "it is that of the model to start from"
    else:
        if paradigm == "auto":
            paradigm, head, reason = choose_head(data.inspection)
        fields = preset(paradigm, head=head)
    encoder = spec.encoder
    if fields["encoder"]["kind"] == "characters" and "kind" not in encoder:
        encoder = {key: value for key, value in encoder.items() if key not in ("name", "layers")}
    layers = [*(fields["layers"] if spec.layers is None else spec.layers), *spec.features]
    chosen: dict[str, Any] = {
        "encoder": fields["encoder"] if init else _refined(fields["encoder"], encoder),
        "head": _refined(fields["head"], spec.head),
        "layers": layers,
        "tasks": fields.get("tasks") if spec.tasks is None else fields.get("tasks", {}) | spec.tasks,
    }
    recipe = read_recipe(fields | chosen | spec.model_dump(include={"descriptions", "window", "overlap"}))
    _check(recipe, spec, data)
    return recipe, reason


def encoder_name(recipe: Recipe) -> str | None:
    """None for an encoder that is not pretrained."""
    return getattr(recipe.encoder, "name", None)


def _refined(part: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    return part | given if given.get("kind", part["kind"]).replace("-", "_") == part["kind"] else given


def _check(recipe: Recipe, spec: TrainSpec, data: Data) -> None:
    if spec.init and spec.encoder:
        raise InputError("--init brings its own encoder; leave out --encoder")
    if recipe.tasks and not recipe.tasks.default_auxiliary and not spec.auxiliary:
        raise InputError(f"{recipe.paradigm} needs another domain's labelled data; give it with --auxiliary FILE")
    types = data.inspection.statistics.types
    if unknown := [name for name in recipe.descriptions if name not in types]:
        raise InputError(f"descriptions: the data has no type {unknown[0]!r}; its types are {', '.join(types)}")
