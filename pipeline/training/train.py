"""`train`: a model from labelled data."""

import posixpath
import tempfile
import time
from collections.abc import Callable
from typing import Any

from torch import distributed

from ...models import saving
from ...models.augmentation import swap_mentions
from ...models.building import build
from ...models.config import Tasks
from ...models.examples import Examples
from ...models.identity import identify
from ...models.model import Model
from ...models.transfer import start_from
from .. import storage
from . import auxiliary, launch
from .auto import choose_stretch, with_effort
from .data import Data
from .objective import Supervised
from .recipes import choose_recipe, encoder_name, layer_files, renamed
from .schedule import settled
from .source import Source
from .spec import TrainSpec
from .teachers import voted
from .trial import Setup, Trial


def train(
    spec: TrainSpec, warn: Callable[[str], None] = lambda message: None, progress: launch.Progress | None = None
) -> dict[str, Any]:
    """Check the data, train, and save the model in `spec.output`. Returns its training record."""
    began = time.perf_counter()
    trial = Training(spec, Data.read(spec))
    for warning in trial.warnings:
        warn(warning)
    return launch.run(trial, progress=progress) | {"seconds": round(time.perf_counter() - began, 2)}


class Training(Trial):
    def __init__(self, spec: TrainSpec, data: Data) -> None:
        spec = with_effort(spec)
        self.spec, self.data = spec, data
        init = Source.of(spec.init) if spec.init else None
        self.recipe, self.reason = choose_recipe(spec, data, init)
        name = encoder_name(self.recipe)
        self.source = init or (Source.of(name) if name else None)
        self.warnings = list(data.inspection.warnings)
        if "name" in spec.encoder and not name:
            self.warnings.append(f"{self.recipe.paradigm} has no pretrained encoder, so --encoder is not used")
        self.paths = {"train": storage.absolute(spec.train), "format": spec.format, "encoding": spec.encoding}
        origin = identify(init.folder) if init else ""
        super().__init__(spec, f"{data.digest} {self.recipe.model_dump_json()} {origin}")
        self.teachers = [Training(self._teacher(number), data) for number in range(1, 1 + (spec.teachers or 0))]

    def _teacher(self, number: int) -> TrainSpec:
        output, seed = storage.join(self.state, f"teacher-{number}"), (self.spec.seed + 1000 * number) % 2**32
        return self.spec.model_copy(update={"output": output, "seed": seed, "teachers": 0})

    def prepare(self) -> Setup:
        spec, documents = self.spec, self.data.train
        with tempfile.TemporaryDirectory(prefix="spanmill-") as scratch:
            model, fresh = self._build(scratch)
        examples = model.examples(documents)
        lost = _lost(examples) if distributed.get_rank() == 0 else {}
        made = swap_mentions(documents, spec.augment, spec.seed) if spec.augment else []
        made += voted([teacher.output for teacher in self.teachers], documents, spec.seed) if self.teachers else []
        examples = model.examples([*documents, *made]) if made else examples
        stretch = choose_stretch(self.data.inspection.training) if spec.paradigm == "auto" else 1
        options = settled(spec, model, len(examples), float(model.network.cost(examples.lengths).mean()), stretch)
        size = options.batch_size or 1
        if self.recipe.tasks or spec.auxiliary:
            tasks = list(zip(spec.auxiliary, self.data.auxiliary, strict=True))
            objective = auxiliary.objective(model, examples, size, self.recipe.tasks or Tasks(), tasks, spec.seed)
        else:
            objective = Supervised(examples, size)
        record = self.paths | lost | {"train_documents": len(documents), "checks": self.warnings}
        record |= {"reason": self.reason} if self.reason else {}
        record |= {"init": spec.init, "new_weights": fresh} if spec.init else {}
        return Setup(model, objective, self.data.dev, options, record)

    def _build(self, scratch: str) -> tuple[Model, list[str]]:
        """The untrained model, and with `init` the names of its weights that are new.

        It is built from local copies of the files that the recipe names, and its config has the names as given.
        """
        recipe, documents, seed, fresh = self.recipe, self.data.train, self.spec.seed, []
        local = {path: _local(path, scratch) for path in layer_files(recipe)}
        if self.source:
            local[self.source.name] = str(self.source.local())
        if self.spec.init:
            model, fresh = start_from(saving.read(local[self.spec.init]), renamed(recipe, local), documents, seed)
        else:
            model = build(renamed(recipe, local), documents, seed)
        return Model(renamed(model.config, {copy: name for name, copy in local.items()}), model.network), fresh


def _local(path: str, scratch: str) -> str:
    if not storage.is_remote(path):
        return path
    (folder, name), target = posixpath.split(path), tempfile.mkdtemp(dir=scratch)
    storage.download(folder, target, [name])
    return storage.join(target, name)


def _lost(examples: Examples) -> dict[str, Any]:
    """The count of gold entities that the model can't represent, and a warning if there are any."""
    lost = examples.lost()
    if not lost:
        return {"unrepresentable": 0}
    document, entity = lost[0]
    mention = " ".join(document.text[start:end] for start, end in entity.spans)
    warning = (
        f"training entities that this model can't represent: {len(lost):,} of "
        f"{sum(len(each.entities) for each in examples.corpus.documents):,}, such as the {entity.type} "
        f"{mention[:40]!r} in record {document.id}; they cut a token, or are too wide or too entangled for its head"
    )
    return {"unrepresentable": len(lost), "warnings": [warning]}
