"""The settings of the training loop, which the specs of `train`, `compare` and `distill` share."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from ...models.settings import Settings

# These change where and how fast a run goes, and not what it learns, so it can resume under other values.
_CIRCUMSTANCES = {
    "output",
    "overwrite",
    "workers",
    "gpus_per_worker",
    "zero",
    "precision",
    "checkpoint_seconds",
    "retries",
}


class Options(Settings):
    """What is None is chosen from the data and the model."""

    output: str = Field(min_length=1)
    overwrite: bool = False  # replace a model, or another run's checkpoint, in `output`

    seed: int = Field(default=0, ge=0, lt=2**32)
    epochs: int | None = Field(default=None, ge=1)  # if given, they all run
    patience: int | None = Field(default=None, ge=1)  # epochs without a better dev F1, after which training stops
    batch_size: int | None = Field(default=None, ge=1)  # windows in a step, over all workers
    learning_rate: float | None = Field(default=None, gt=0, lt=1)  # of the encoder
    head_rate: float | None = Field(default=None, gt=0, lt=1)  # of all that is not in the encoder
    transition_rate: float | None = Field(default=None, gt=0, lt=1)  # of a CRF's transitions
    layer_decay: float | None = Field(default=None, gt=0, le=1)  # each encoder layer's rate, over that of the one above
    weight_decay: float = Field(default=0.01, ge=0, le=1)
    warmup: float = Field(default=0.1, ge=0, lt=1)  # the share of all steps
    clip: float = Field(default=1.0, gt=0)  # the gradient's greatest norm
    averaging: float | None = Field(default=None, ge=0)  # epochs that the moving average of the weights looks back over
    perturbation: float | None = Field(default=None, ge=0)  # the norm of each text's adversarial perturbation
    masking: float | None = Field(default=None, ge=0, lt=1)  # the share of tokens that are hidden from the encoder
    threshold: bool = True  # drop the entities that are too unlikely to raise F1

    workers: int = Field(default=1, ge=1)
    gpus_per_worker: float | None = Field(default=None, ge=0, le=1)  # by default 1 if the cluster has any
    zero: int = Field(default=0, ge=0, le=3)  # the ZeRO stage
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    checkpoint_seconds: float = Field(default=300, ge=0)
    retries: int = Field(default=3, ge=0)  # after a worker dies

    @model_validator(mode="after")
    def _loss_can_be_scaled(self) -> Self:
        if self.precision == "fp16" and self.zero:
            raise ValueError("precision fp16 needs zero 0; with a higher ZeRO stage use bf16 or fp32")
        return self

    def substance(self) -> dict[str, Any]:
        """The settings that a checkpoint depends on."""
        return self.model_dump(mode="json", exclude=_CIRCUMSTANCES)
