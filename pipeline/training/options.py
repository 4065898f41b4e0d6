"""The settings of the training loop, which the specs of `train`, `compare` and `distill` share."""

from typing import Literal

from pydantic import Field

from ...models.settings import Settings


class Options(Settings):
    """What is None is chosen from the data and the model."""

    output: str
    overwrite: bool = False  # replace the model in `output`, and start anew

    seed: int = Field(0, ge=0, lt=2**32)
    epochs: int | None = Field(None, ge=1)  # if given, they all run
    patience: int | None = Field(None, ge=1)  # epochs without a better dev F1, after which training stops
    batch_size: int | None = Field(None, ge=1)  # windows in a step, over all workers
    learning_rate: float | None = Field(None, gt=0, lt=1)  # of the encoder
    head_rate: float | None = Field(None, gt=0, lt=1)  # of all that is not in the encoder
    transition_rate: float | None = Field(None, gt=0, lt=1)  # of a CRF's transitions
    layer_decay: float | None = Field(None, gt=0, le=1)  # each encoder layer's rate, over that of the one above
    weight_decay: float = Field(0.01, ge=0, le=1)
    warmup: float = Field(0.1, ge=0, lt=1)  # the share of all steps
    clip: float = Field(1.0, gt=0)  # the gradient's greatest norm
    averaging: float | None = Field(None, ge=0)  # epochs that the moving average of the weights looks back over
    perturbation: float | None = Field(None, ge=0)  # the norm of each text's adversarial perturbation
    threshold: bool = True  # drop the entities that are too unlikely to raise F1

    workers: int = Field(1, ge=1)
    gpus_per_worker: float | None = Field(None, ge=0, le=1)  # by default 1 if the cluster has any
    zero: int = Field(0, ge=0, le=3)  # the ZeRO stage
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    checkpoint_seconds: float = Field(300, ge=0)
    retries: int = Field(3, ge=0)  # after a worker dies
