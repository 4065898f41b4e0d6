"""The labelled data of a run: read, split and checked on the driver, before any model loads."""

import hashlib
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from ...models.documents import Document
from ...models.errors import InputError
from .. import model_store
from ..inspection import Inspection, inspect_splits
from ..readers.labelled import read_labelled
from ..vocabulary import find_tokenizer
from .spec import Experiment

_HELD_OUT, _MOST_HELD_OUT = 10, 2000  # one text in so many, and no more texts than this


@dataclass(frozen=True)
class Data:
    train: Sequence[Document]
    dev: Sequence[Document]
    auxiliary: Sequence[Sequence[Document]]
    inspection: Inspection

    @classmethod
    def read(cls, spec: Experiment) -> Self:
        train = read_labelled(spec.train, spec.format, spec.encoding)
        dev = read_labelled(spec.dev, spec.format, spec.encoding) if spec.dev else None
        for path, documents in ((spec.train, train), (spec.dev, dev)):
            if documents and not any(document.entities for document in documents):
                raise InputError(f"{path}: no record has an entity; label some, or check the file's format")
        if dev is None:
            train, dev = hold_out(train)
            if not dev:
                raise InputError(f"{spec.train}: too few labelled texts to hold any out; add some, or give --dev")
        auxiliary = [read_labelled(task.data, task.format, spec.encoding) for task in spec.auxiliary]
        named = spec.init or spec.encoder.get("name")
        tokenizer = find_tokenizer(named and str(model_store.fetch(named).folder))
        return cls(train, dev, auxiliary, inspect_splits({"train": train, "dev": dev}, tokenizer))

    @cached_property
    def digest(self) -> str:
        """Of the texts and labels, wherever they were read from."""
        splits = [[(each.text, each.entities) for each in split] for split in (self.train, self.dev, *self.auxiliary)]
        return hashlib.sha256(ascii(splits).encode()).hexdigest()


def hold_out(documents: Sequence[Document]) -> tuple[list[Document], list[Document]]:
    """Training and dev documents, the same for every seed.

    All records of a text go to one side, texts with and without entities are split alike, and each type stays in
    the training side.
    """
    types: dict[str, set[str]] = {}
    for document in documents:
        types.setdefault(document.text, set()).update(entity.type for entity in document.entities)
    texts = list(types)
    random.Random(0).shuffle(texts)
    needed = set({name: text for text in texts for name in types[text]}.values())
    spare = sorted((text for text in texts if text not in needed), key=lambda text: not types[text])
    held = set(spare[:: max(_HELD_OUT, len(texts) // _MOST_HELD_OUT)]) if spare and types[spare[0]] else set()
    return [each for each in documents if each.text not in held], [each for each in documents if each.text in held]
