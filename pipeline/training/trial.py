"""One model to train. A trial is described on the driver, and built on every worker."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...models.documents import Document
from ...models.errors import InputError
from ...models.identity import CARD, CONFIG, TOKENIZER, WEIGHTS
from ...models.model import Model
from .. import storage
from .finishing import RECORD, publish
from .objective import Objective
from .options import Options
from .source import Source

STATE = "_training"  # in the output, until the model is there


@dataclass(frozen=True)
class Setup:
    model: Model  # whose network is the objective's
    objective: Objective
    dev: Sequence[Document]
    options: Options  # with nothing left open
    record: dict[str, Any] = field(default_factory=dict)  # joins the training record; its "warnings" are shown at once


class Trial(ABC):
    source: Source | None = None
    teachers: Sequence["Trial"] = ()  # trained first, by the same workers

    def __init__(self, options: Options, identity: str) -> None:
        """`identity` stands for all that decides the result, beside the options. Equal trials share a checkpoint."""
        self.options, self.output = options, storage.absolute(options.output)
        described = json.dumps([options.substance(), identity], sort_keys=True)
        self.identity = hashlib.sha256(described.encode()).hexdigest()[:16]
        self.state = storage.join(self.output, STATE, f"run-{self.identity}")
        self.checkpoint = storage.join(self.state, "checkpoint.safetensors")

    @abstractmethod
    def prepare(self) -> Setup:
        """Runs on every worker, and must give each the same."""

    def conclude(self, model: Model, dev: Sequence[Document], record: dict[str, Any]) -> dict[str, Any]:
        """Runs on the first worker, with the best model, calibrated. Returns the final record."""
        return publish(model, dev, record, self.output)

    def is_done(self) -> bool:
        """Whether the model in the output is this trial's."""
        record = storage.join(self.output, RECORD)
        if not storage.exists(record) or not storage.exists(storage.join(self.output, CONFIG)):
            return False
        return json.loads(storage.read_bytes(record)).get("identity") == self.identity

    def other_checkpoints(self) -> list[str]:
        """Those in the output that runs with other data or settings left."""
        paths = (storage.join(self.output, STATE, file.name) for file in storage.list_files(f"{self.output}/{STATE}"))
        return [path for path in paths if path.endswith(".safetensors") and not path.startswith(self.state)]

    def check_output(self) -> None:
        """Refuse to replace anything without being told to."""
        filesystem, inner = storage.locate(self.output)
        if filesystem.isfile(inner):
            raise InputError(f"{self.output}: this is a file; give a folder as --output")
        if self.options.overwrite:
            return
        mend = "give another --output, or --overwrite to replace it"
        if storage.exists(storage.join(self.output, CONFIG)):
            raise InputError(f"{self.output}: a model is already here; {mend}")
        if self.other_checkpoints():
            raise InputError(
                f"{self.output}: an unfinished run with other data or settings is here; repeat its command to resume "
                f"it, or {mend}"
            )
        if not storage.exists(storage.join(self.output, STATE)):  # or else a run was killed as it saved them
            for name in (WEIGHTS, TOKENIZER, CARD, RECORD):
                if storage.exists(storage.join(self.output, name)):
                    raise InputError(f"{self.output}: the model has a {name}, and one is already here; {mend}")
