"""Job specs: a YAML file, overridden by flags, checked against a `Settings` class."""

import difflib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from ..models.errors import InputError

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

    from ..models.settings import Settings

SpecArgument = Annotated[str | None, typer.Argument(metavar="SPEC", help="A YAML job spec. Flags override it.")]


def load_spec[S: Settings](settings: type[S], path: str | None, /, **flags: Any) -> S:
    """The settings in the file at `path`, if any, under the flags that were given: those not `None` or empty lists.

    A flag that is a mapping overrides the file's mapping key by key.
    """
    from pydantic import ValidationError

    given = _given(flags)
    try:
        return settings.model_validate(_merged(_read(path, settings) if path else {}, given))
    except ValidationError as failure:
        # A mistyped key also leaves the right one missing, and is the more useful of the two to hear of.
        error = min(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
        raise InputError(_explain(error, settings, path, given)) from None


def _given(flags: Mapping[str, Any]) -> dict[str, Any]:
    values = {key: _given(value) if isinstance(value, Mapping) else value for key, value in flags.items()}
    return {key: value for key, value in values.items() if value not in (None, [], (), {})}


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in over.items():
        below = base.get(key)
        merged[key] = _merged(below, value) if isinstance(below, Mapping) and isinstance(value, Mapping) else value
    return merged


def _read(path: str, settings: type["Settings"]) -> dict[str, Any]:
    import yaml

    from ..pipeline.readers.text import read_text

    try:
        # Scalars stay strings for their fields to convert: YAML 1.1 would read `gpus: 1:8` as 68, and `no` as false.
        root = yaml.compose(read_text(path), Loader=yaml.SafeLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(
            f"{where}: not valid YAML: {getattr(error, 'problem', 'it holds a control character')}"
        ) from None

    def build(node: yaml.Node, place: tuple[str, ...]) -> Any:
        if isinstance(node, yaml.SequenceNode):
            return [build(item, place) for item in node.value]
        if not isinstance(node, yaml.MappingNode):
            return None if node.tag.endswith(":null") else node.value
        values: dict[str, Any] = {}
        for key, value in node.value:
            name = str(key.value).replace("-", "_")  # a setting may be spelt as its flag is; users' own names stay
            name = name if name in _keys(settings, place) else str(key.value)
            if name in values:
                raise InputError(f"{path}, line {key.start_mark.line + 1}: the key {name!r} is repeated; keep one")
            values[name] = build(value, (*place, name))
        return values

    if root is not None and not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path}: a job spec is a YAML file of `key: value` lines; give other files with their flags")
    return build(root, ()) if root else {}


def _keys(annotation: Any, inside: tuple[str | int, ...]) -> list[str]:
    """The keys allowed at a place in a spec."""
    fields = getattr(annotation, "model_fields", None)
    if fields is None:
        return [key for argument in get_args(annotation) for key in _keys(argument, inside)]
    for index, step in enumerate(inside):
        if step in fields:
            return _keys(fields[step].annotation, inside[index + 1 :])
    return list(fields)


def _explain(error: "ErrorDetails", settings: type["Settings"], path: str | None, given: Mapping[str, Any]) -> str:
    place = error["loc"]
    key = ".".join(str(step) for step in place if str(step).isidentifier())
    flag = "--" + key.split(".")[0].replace("_", "-")
    prefix = f"{path}: " if path else ""
    if error["type"] == "extra_forbidden":
        known = _keys(settings, place[:-1])
        nearest = difflib.get_close_matches(str(place[-1]).lower(), known, n=1)
        mend = f"did you mean {nearest[0]!r}?" if nearest else f"the keys are {', '.join(known)}"
        return f"{prefix}unknown key {key!r}; {mend}"
    if error["type"] == "missing":
        return f"{prefix}{key} is missing; give {flag}, or `{key}:` in a job spec"
    message = error["msg"].removeprefix("Value error, ")
    if not place:
        return prefix + message
    where = flag if place[0] in given else prefix + key
    return f"{where}: {message[0].lower()}{message[1:]} (got {error['input']!r})"
