"""Epochs, batch size and rates: their defaults, and each parameter's rate at each step."""

import re
from typing import Any

import numpy as np

from ...models.model import Model
from .objective import Objective
from .options import Options

_STEP_TOKENS = 8192  # the most in a default batch
_LEAST_STEPS = 600  # for an encoder that knows no language yet
_DEPTH = re.compile(r"(?:blocks|layers?)\.(\d+)\.")


def settled[T: Options](options: T, model: Model, examples: int, cost: float = 1, stretch: float = 1) -> T:
    """The options with a value for all that was left open, for training this model on so many windows.

    `cost` is how many tokens the encoder reads for the mean window. `stretch` multiplies the default epochs.
    """
    pretrained = hasattr(model.config.encoder, "name")
    size = options.batch_size or min(
        8 if examples < 400 else 16 if examples < 4000 else 32, max(2, int(_STEP_TOKENS / cost))
    )
    epochs = int(np.clip(round(stretch * 8 * (4000 / examples) ** 0.4), 3, 40))  # small sets need more passes
    if not pretrained:
        epochs = max(epochs, min(100, _LEAST_STEPS * size // examples))
    rate = options.learning_rate or (min(5e-5 * 768 / model.network.encoder.width, 1e-3) if pretrained else 5e-3)
    defaults = {
        "epochs": epochs,
        "patience": None if options.epochs else max(4, epochs // 3),
        "batch_size": size,
        "learning_rate": rate,
        "head_rate": max(1e-3, rate) if pretrained else 2e-3,
        "transition_rate": min(100 * rate, 0.03),
        "layer_decay": 0.9,
        "averaging": (options.epochs or epochs) / 4,
        "perturbation": 0.0,
        "masking": 0.1 if pretrained else 0.05,
    }
    return options.model_copy(
        update={name: value for name, value in defaults.items() if getattr(options, name) is None}
    )


def parameter_groups(objective: Objective, options: Options) -> list[dict[str, Any]]:
    """One group for each rate. `peak` is the rate at the end of the warm-up."""
    depths = {
        id(parameter): int(found[1]) + 1 if (found := _DEPTH.search(name)) else 0
        for name, parameter in objective.network.encoder.named_parameters()
    }
    top, groups = max(depths.values(), default=0), dict[float | None, list[Any]]()
    for name, parameter in objective.named_parameters():
        if id(parameter) in depths:
            rate = (options.learning_rate or 0) * (options.layer_decay or 1) ** (top - depths[id(parameter)])
        else:
            rate = options.transition_rate if ".crfs." in name else options.head_rate
        if parameter.requires_grad:
            groups.setdefault(rate, []).append(parameter)
    return [{"params": parameters, "lr": rate, "peak": rate} for rate, parameters in groups.items()]


def pace(step: int, steps: int, warmup: float) -> float:
    """The share of the peak rates at a step: a linear rise, then a linear fall toward zero."""
    rising = int(steps * warmup)
    return (step + 1) / rising if step < rising else (steps - step) / (steps - rising)
