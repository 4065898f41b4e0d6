"""What a model is made of."""

from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, SerializeAsAny, model_validator

from .encoders.base import EncoderConfig
from .heads.base import HeadConfig
from .layers.base import LayerConfig
from .parts import one_of
from .settings import Settings

FORMAT = 1

AnyEncoder = Annotated[SerializeAsAny[EncoderConfig], one_of("encoders")]
AnyLayer = Annotated[SerializeAsAny[LayerConfig], one_of("layers")]
AnyHead = Annotated[SerializeAsAny[HeadConfig], one_of("heads")]


class Tasks(Settings):
    """How a paradigm uses auxiliary tasks in training."""

    adversarial: bool = False
    select_by_similarity: bool = False
    default_auxiliary: bool = True  # with none given, segment the training texts into words


class Recipe(Settings):
    """The parts of a model that is yet to be trained. What is left open is chosen from the data."""

    paradigm: str = "custom"
    encoder: AnyEncoder
    layers: tuple[AnyLayer, ...] = ()
    head: AnyHead
    descriptions: dict[str, str] = Field(default_factory=dict)  # of the types
    tasks: Tasks | None = None
    window: int | None = Field(default=None, ge=4)  # tokens of text
    overlap: int | None = Field(default=None, ge=2)


class Calibration(Settings):
    """Platt scaling of a head's probabilities."""

    slope: float = 1.0
    intercept: float = 0.0

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        if (self.slope, self.intercept) == (1.0, 0.0):
            return scores.astype(np.float32, copy=False)
        return (0.5 + 0.5 * np.tanh(0.5 * (self.slope * _logit(scores) + self.intercept))).astype(np.float32)

    @classmethod
    def fit(cls, scores: np.ndarray, right: np.ndarray) -> Self:
        """From uncalibrated scores on the dev set. A weak pull toward no change keeps a small set from misleading."""
        inputs = np.stack([_logit(scores), np.ones(len(scores))], axis=1)
        prior, weights = np.array([1.0, 0.0]), np.zeros(2)
        for _ in range(30):  # Newton's method, from zero, where no score saturates
            fitted = 0.5 + 0.5 * np.tanh(0.5 * inputs @ weights)
            curvature = inputs.T @ (inputs * (fitted * (1 - fitted))[:, None]) + np.eye(2)
            weights -= np.linalg.solve(curvature, inputs.T @ (fitted - right) + weights - prior)
        return cls(slope=max(float(weights[0]), 0.01), intercept=float(weights[1]))


def _logit(scores: np.ndarray) -> np.ndarray:
    scores = np.clip(scores, 1e-6, 1 - 1e-6)
    return np.log(scores / (1 - scores))


class ModelConfig(Settings):
    """`spanmill.json` in a saved model."""

    format: Literal[1] = FORMAT
    paradigm: str
    types: tuple[str, ...]
    encoder: AnyEncoder
    layers: tuple[AnyLayer, ...] = ()
    head: AnyHead
    window: int
    overlap: int
    fold: bool = True
    calibration: Calibration = Calibration()
    min_score: float = 0.0  # entities with a lower calibrated score are dropped
    f1_lost: dict[str, float] = Field(default_factory=dict)  # on the dev set, by each low precision, from 0 to 1
    digests: dict[str, str] = Field(default_factory=dict)  # of the files beside this one

    @model_validator(mode="after")
    def _windows_advance(self) -> Self:
        if self.overlap >= self.window:
            raise ValueError(f"an overlap of {self.overlap} tokens fills the window of {self.window}; lower `overlap`")
        return self
