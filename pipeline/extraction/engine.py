"""The model as a run sees it: known to the driver by its id, and loaded only by actors."""

import json
import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from ...models.errors import InputError
from ...models.identity import identify
from ...models.rules import Rules
from ...models.schema import Tables
from ...models.settings import Precision
from .. import model_store
from ..rules import read_rules
from .sources import fingerprint
from .spec import ModelSpec

Extractor = Callable[[pa.ChunkedArray], Tables]

_SMALL_MODEL = 40_000_000  # weights outside the embeddings; BERT-base has 85M
_LOOKUP = re.compile(r"embed|\.words\.")


class Engine(Protocol):
    """Anything picklable that turns texts into tables."""

    @property
    def id(self) -> str: ...

    @property
    def recipe(self) -> str:
        """Differs whenever the results would."""
        ...

    @property
    def is_small(self) -> bool:
        """Whether one actor's host work would leave a GPU idle."""
        ...

    def portable(self) -> "Engine":
        """The same, for actors that may not share the driver's disk."""
        ...

    def load(self, gpu: bool, threads: int) -> Extractor: ...


@dataclass(frozen=True)
class ModelEngine:
    id: str
    folder: Path
    revision: str | None
    precision: Precision
    rules: Rules | None = None
    parcel: model_store.Parcel | None = None

    @classmethod
    def of(cls, spec: ModelSpec, pinned: str | None = None) -> "ModelEngine":
        folder, revision = model_store.fetch(spec.model, spec.revision or pinned)
        return cls(identify(folder), folder, revision, spec.precision, read_rules(spec.rules))

    @property
    def recipe(self) -> str:
        return fingerprint(self.id, self.precision, self.rules and self.rules.digest)

    @property
    def is_small(self) -> bool:
        weights = 0
        for file in self.folder.rglob("*.safetensors"):
            with file.open("rb") as stream:
                header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
            shapes = (about.get("shape", [0]) for name, about in header.items() if not _LOOKUP.search(name))
            weights += sum(map(math.prod, shapes))
        return 0 < weights < _SMALL_MODEL

    def portable(self) -> "ModelEngine":
        return replace(self, parcel=model_store.ship(self.folder))

    def load(self, gpu: bool, threads: int) -> Extractor:
        os.environ["OMP_NUM_THREADS"] = str(threads)
        import torch

        from ... import models

        # Ray Data calls from another thread. With a team of OpenMP threads here too, that one's would sleep and wake
        # at every operation.
        torch.set_num_threads(1)
        if gpu and not torch.cuda.is_available():
            raise InputError("Ray has a GPU here, but torch cannot use it; install a CUDA build, or give --gpus 0")
        folder = self.parcel.folder() if self.parcel else self.folder
        model = models.load(folder, device="cuda" if gpu else "cpu", precision=self.precision)
        if model.id != self.id:
            raise OSError(f"{self.folder}: the model changed during the run; run the same command again")
        torch.set_num_threads(threads)
        return (self.rules.around(model) if self.rules else model).tables
