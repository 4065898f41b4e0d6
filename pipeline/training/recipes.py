"""From a job spec to the recipe of its model, and to the pretrained weights that it starts from."""

from collections.abc import Mapping
from typing import Any

from ...models.building import read_recipe
from ...models.config import ModelConfig, Recipe
from ...models.errors import InputError
from ...models.identity import CONFIG
from ...models.presets import preset
from ...models.saving import read_model_config
from ...models.transfer import recipe_fields
from .. import storage
from ..readers.text import read_lines
from .auto import choose_head
from .data import Data
from .source import Source
from .spec import TrainSpec

_FILES = ("vectors", "font")


def choose_recipe(spec: TrainSpec, data: Data, init: Source | None) -> tuple[Recipe, str]:
    """The checked recipe, and why its paradigm was chosen if that was left to us."""
    paradigm, head, reason = spec.paradigm, {}, ""
    if paradigm == "auto" and init and (init.folder / CONFIG).is_file():
        fields = recipe_fields(read_model_config(init.folder / CONFIG))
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
        "layers": list(map(_with_dictionary, layers)),
        "tasks": fields.get("tasks") if spec.tasks is None else fields.get("tasks", {}) | spec.tasks,
    }
    recipe = read_recipe(fields | chosen | spec.model_dump(include={"descriptions", "window", "overlap"}))
    _check(recipe, spec, data)
    return recipe, reason


def encoder_name(recipe: Recipe) -> str | None:
    """None for an encoder that is not pretrained."""
    return getattr(recipe.encoder, "name", None)


def layer_files(recipe: Recipe) -> list[str]:
    """The word vectors and fonts that its layers read."""
    return [path for layer in recipe.layers for key in _FILES if isinstance(path := getattr(layer, key, None), str)]


def renamed[Parts: (Recipe, ModelConfig)](config: Parts, names: Mapping[str, str]) -> Parts:
    """A copy in which the encoder and the layers' files have these other names."""

    def changed(part: Any) -> Any:
        own = {key: getattr(part, key, None) for key in ("name", *_FILES)}
        return part.model_copy(update={k: names[v] for k, v in own.items() if isinstance(v, str) and v in names})

    return config.model_copy(update={"encoder": changed(config.encoder), "layers": tuple(map(changed, config.layers))})


def _with_dictionary(layer: dict[str, Any]) -> dict[str, Any]:
    """A dictionary's lines in place of its path."""
    if not isinstance(path := layer.get("dictionary"), str):
        return layer
    return layer | {"dictionary": read_lines(path)}


def _refined(part: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    return part | given if given.get("kind", part["kind"]).replace("-", "_") == part["kind"] else given


def _check(recipe: Recipe, spec: TrainSpec, data: Data) -> None:
    if spec.init and spec.encoder:
        raise InputError("--init brings its own encoder; leave out --encoder")
    if recipe.tasks and not recipe.tasks.default_auxiliary and not spec.auxiliary:
        raise InputError(f"{recipe.paradigm} needs another domain's labelled data; give it with --auxiliary FILE")
    if missing := [path for path in layer_files(recipe) if not storage.exists(path)]:
        raise InputError(f"{missing[0]}: no such file; check the path in the spec's layers")
    types = data.inspection.statistics.types
    if unknown := [name for name in recipe.descriptions if name not in types]:
        raise InputError(f"descriptions: the data has no type {unknown[0]!r}; its types are {', '.join(types)}")
