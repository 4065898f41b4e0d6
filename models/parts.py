"""What encoders, layers and heads have in common.

A part is one module in the folder of its family, holding a `Config` whose `kind` is the module's name.
"""

import pkgutil
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import BeforeValidator
from torch import nn

from .corpus import Corpus
from .settings import Settings
from .texts import Texts
from .tokens import Tokenizer, Tokens


@dataclass(frozen=True)
class Slot:
    """Where a layer or a head is built in."""

    width: int  # of the hidden states that reach it
    embedding_width: int  # of the encoder's input embeddings
    types: tuple[str, ...]
    tokenizer: Tokenizer
    encoder_width: int  # of the encoder's own states


class PartConfig(Settings):
    kind: str

    def fitted(self, corpus: Corpus) -> Self:
        """A copy with whatever the user left open chosen from the training data. It is saved in the model."""
        return self


class Part(nn.Module):
    def initialise(self) -> None:
        """Read pretrained weights, fonts and the like. Called once for a new model, never for a saved one."""

    def annotate(self, texts: Texts, tokens: Tokens) -> dict[str, np.ndarray]:
        """Arrays with a row for each token, to reach the part as `features`. Several threads call this at once."""
        return {}


def one_of(family: str) -> BeforeValidator:
    """Validates a mapping, or a bare kind, as the `Config` of the module that `kind` names."""

    def validate(value: Any) -> Any:
        value = {"kind": value} if isinstance(value, str) else value
        if not isinstance(value, dict):
            return value

        def config(name: str) -> Any:
            return getattr(import_module(f"{__package__}.{family}.{name}"), "Config", None)

        names = [module.name for module in pkgutil.iter_modules([str(Path(__file__).with_name(family))])]
        kind = str(value.get("kind")).replace("-", "_")
        if kind not in names or config(kind) is None:
            raise ValueError(f"unknown kind {value.get('kind')!r}; choose from {', '.join(filter(config, names))}")
        return config(kind).model_validate(value | {"kind": kind})

    return BeforeValidator(validate)
