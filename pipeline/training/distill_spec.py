"""The job spec of `distill`."""

from pydantic import Field

from .options import Options


class DistillSpec(Options):
    """What is None is chosen from the teacher and the device. An epoch is the steps between two scorings."""

    model: str = Field(min_length=1)  # the teacher
    corpus: str | None = None
    text_column: str = "text"
    train: str | None = None  # labelled data whose texts are spliced; by default what the teacher was trained on
    dev: str | None = None  # by default, what the teacher held out of `train`
    format: str | None = None
    encoding: str | None = None

    paradigm: str | None = None  # the student's
    layers: int | None = Field(default=None, ge=1)
    width: int | None = Field(default=None, ge=16, multiple_of=16)
    inner_width: int | None = Field(default=None, ge=16, multiple_of=16)  # of the feed-forward layers

    steps: int | None = Field(default=None, ge=1)
    batch_tokens: int | None = Field(default=None, ge=64, le=262144)  # in a step, over all workers
    batch_size: None = None  # pyright: ignore[reportIncompatibleVariableOverride]  # batches are counted in tokens
    temperature: float = Field(default=2.0, gt=0, le=20)
    hidden_weight: float = Field(default=5.0, gt=0)  # of the loss on the last hidden states
    warmup: float = Field(default=0.05, ge=0, lt=1)
