"""The model as a run sees it: known to the driver by its id, and loaded only by actors."""

import json
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from ...models.errors import InputError
from ...models.identity import identify
from ...models.schema import Tables
from ...models.settings import Precision
from .. import model_store, storage
from .sources import fingerprint
from .spec import ModelSpec

Extractor = Callable[[pa.ChunkedArray], Tables]

_SMALL_MODEL = 40_000_000  # weights outside the embeddings; BERT-base has 85M
_CHUNK_BYTES = 256 << 20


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
    rules: Any = None
    files: dict[str, list[Any]] | None = None  # the folder's content in Ray's object store, by name

    @classmethod
    def of(cls, spec: ModelSpec, pinned: str | None = None) -> "ModelEngine":
        folder, revision = model_store.fetch(spec.model, spec.revision or pinned)
        rules = None
        if spec.rules:
            from ..rules import read_rules

            rules = read_rules(spec.rules)
        return cls(identify(folder), folder, revision, spec.precision, rules)

    @property
    def recipe(self) -> str:
        return fingerprint(self.id, self.precision, self.rules and self.rules.digest)

    @property
    def is_small(self) -> bool:
        weights = 0
        for file in self.folder.rglob("*.safetensors"):
            with file.open("rb") as stream:
                header = json.loads(stream.read(int.from_bytes(stream.read(8), "little")))
            weights += sum(math.prod(about.get("shape", [0])) for name, about in header.items() if "embed" not in name)
        return 0 < weights < _SMALL_MODEL

    def portable(self) -> "ModelEngine":
        import ray

        files = {}
        for file in storage.list_files(self.folder, skip=model_store.is_working_state):
            with (self.folder / file.name).open("rb") as stream:
                files[file.name] = [ray.put(chunk) for chunk in iter(lambda: stream.read(_CHUNK_BYTES), b"")]
        return replace(self, files=files)

    def load(self, gpu: bool, threads: int) -> Extractor:
        os.environ["OMP_NUM_THREADS"] = str(threads)
        import torch

        from ... import models

        torch.set_num_threads(threads)
        if gpu and not torch.cuda.is_available():
            raise InputError("Ray has a GPU here, but torch cannot use it; install a CUDA build, or give --gpus 0")
        model = models.load(self._local_folder(), device="cuda" if gpu else "cpu", precision=self.precision)
        if model.id != self.id:
            raise OSError(f"{self.folder}: the model changed during the run; run the same command again")
        return (self.rules.around(model) if self.rules else model).tables

    def _local_folder(self) -> Path:
        import ray

        def fill(folder: Path) -> None:
            for name, chunks in (self.files or {}).items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("wb") as stream:
                    for chunk in chunks:
                        stream.write(ray.get(chunk))

        return self.folder if self.files is None else model_store.cached(self.id, fill)
