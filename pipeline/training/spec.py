"""The job specs of `train` and `compare`."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from ...models.presets import preset
from ...models.settings import Settings
from .options import Options


def _bare(key: str) -> BeforeValidator:
    """A string stands for the mapping that has it under this key."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


_one_or_more = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


def _known(paradigm: str) -> str:
    return paradigm if paradigm == "auto" else preset(paradigm)["paradigm"]


Paradigm = Annotated[str, AfterValidator(_known)]
Part = Annotated[dict[str, Any], _bare("kind")]


class Auxiliary(Settings):
    """A task that is learnt beside the main one: word segmentation, or another domain's entities."""

    data: str = Field(min_length=1)
    format: str | None = None
    share: float | None = Field(default=None, gt=0, le=1)  # the chance that a step also has a batch of it
    batch_size: int | None = Field(default=None, ge=1)
    weight: float | None = Field(default=None, gt=0)  # of its loss
    similarity: Literal["filter", "weight", "off"] | None = None  # how likeness to the main task's texts counts
    keep: float | None = Field(default=None, gt=0, le=1)  # the share of its texts to use, the most alike first
    descriptions: dict[str, str] = Field(default_factory=dict)


class Experiment(Options):
    """The data, and all about the model but its paradigm."""

    train: str = Field(min_length=1)
    dev: str | None = None  # by default, held out of `train`
    format: str | None = None
    encoding: str | None = None
    auxiliary: Annotated[tuple[Annotated[Auxiliary, _bare("data")], ...], _one_or_more] = ()
    augment: float | None = Field(default=None, ge=0, le=20)  # copies of the training data with its mentions swapped
    teachers: int | None = Field(default=None, ge=0, le=15)  # models trained first, to label more texts by vote

    init: str | None = None  # a model to start from
    effort: Literal["normal", "high"] = "normal"
    # These refine the paradigm's preset.
    encoder: Annotated[dict[str, Any], _bare("name")] = Field(default_factory=dict)
    layers: Annotated[tuple[Part, ...], _one_or_more] | None = None  # instead of the preset's
    features: Annotated[tuple[Part, ...], _one_or_more] = ()  # layers beside the preset's
    head: Part = Field(default_factory=dict)
    tasks: dict[str, Any] | None = None
    descriptions: dict[str, str] = Field(default_factory=dict)  # of the types
    window: int | None = None
    overlap: int | None = None


class TrainSpec(Experiment):
    paradigm: Paradigm = "auto"


class CompareSpec(Experiment):
    paradigm: Annotated[tuple[Paradigm, ...], _one_or_more] = Field(min_length=1)
    seeds: int = Field(default=3, ge=1, le=100)  # how many, counting from `seed`
    parallel: int | None = Field(default=None, ge=1)  # runs at a time; by default as many as the GPUs allow
