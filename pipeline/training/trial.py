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

STATE = "_training"  # in the output, until the model is there


@dataclass(frozen=True)
class Setup:
    model: Model  # whose network is the objective's
    objective: Objective
    dev: Sequence[Document]
    options: Options  # with nothing left open
    record: dict[str, Any] = field(default_factory=dict)  # joins the training record; its "warnings" are shown at once


class Trial(ABC):
    def __init__(self, options: Options, identity: str) -> None:
        """`identity` stands for all that decides the result, beside the options. Equal trials share a checkpoint."""
        self.options, self.output = options, storage.absolute(options.output)
        described = json.dumps([options.substance(), identity], sort_keys=True)
        self.identity = hashlib.sha256(described.encode()).hexdigest()[:16]
        self.checkpoint = storage.join(self.output, STATE, f"checkpoint-{self.identity}.safetensors")

    @abstractmethod
    def prepare(self) -> Setup:
        """Runs on every worker, and must give each the same."""

    def conclude(self, model: Model, dev: Sequence[Document], record: dict[str, Any]) -> dict[str, Any]:
        """Runs on the first worker, with the best model, calibrated. Returns the final record."""
        return publish(model, dev, record, self.output)

    def claim_output(self) -> None:
        """Refuse to replace anything without being told to."""
        filesystem, inner = storage.locate(self.output)
        if filesystem.isfile(inner):
            raise InputError(f"{self.output}: this is a file; give a folder as --output")
        state = [storage.join(self.output, STATE, file.name) for file in storage.list_files(f"{self.output}/{STATE}")]
        others = [path for path in state if path.endswith(".safetensors") and path != self.checkpoint]
        if self.options.overwrite:
            storage.each(storage.remove, others)
            return
        mend = "give another --output, or --overwrite to replace it"
        if storage.exists(storage.join(self.output, CONFIG)):
            raise InputError(f"{self.output}: a model is already here; {mend}")
        if others:
            raise InputError(
                f"{self.output}: an unfinished run with other data or settings is here; repeat its command to resume "
                f"it, or {mend}"
            )
        for name in () if state else (WEIGHTS, TOKENIZER, CARD, RECORD):  # a killed run may have left some
            if storage.exists(storage.join(self.output, name)):
                raise InputError(f"{self.output}: the model has a {name}, and one is already here; {mend}")
