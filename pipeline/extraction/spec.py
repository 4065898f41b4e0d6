"""What a run of `extract` is asked to do."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from ...models.settings import Precision, Settings
from ..cluster import WAIT_SECONDS


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_as_list)]


class ModelSpec(Settings):
    """The model, and the hardware to run it on."""

    model: str = Field(min_length=1)
    revision: str | None = None
    precision: Precision = "auto"
    rules: Names = ()
    gpus: tuple[int, int] | None = None  # the fewest and the most; None takes those that the cluster has
    actors_per_gpu: int | None = Field(default=None, ge=1, le=16)
    wait: float = Field(default=WAIT_SECONDS, gt=0)

    @field_validator("gpus", mode="before")
    @classmethod
    def _range(cls, value: Any) -> Any:
        if value is None:
            return None
        match = re.fullmatch(r"(\d+)(?::(\d+))?", ":".join(map(str, value)) if isinstance(value, tuple) else str(value))
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise ValueError("give a number of GPUs, or MIN:MAX as in 1:8")
        return int(match[1]), int(match[2] or match[1])


class ExtractSpec(ModelSpec):
    input: str = Field(min_length=1)
    output: str = Field(min_length=1)
    id_column: str | None = None  # None: `id` if the corpus has it, and made ids otherwise
    text_column: str = "text"
    keep: Names = ()
    encoding: str | None = None
    partition: Names = ()
    only_new: bool = False
    prune: bool = False
    expect_new: bool = False
    dry_run: bool = False

    @field_validator("keep")
    @classmethod
    def _columns(cls, value: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name.strip() for item in value for name in item.split(",") if name.strip()))
