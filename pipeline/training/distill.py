"""`distill`: a small, fast model from a large one and unlabelled texts."""

import hashlib
import json
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ...models import saving
from ...models.documents import Document
from ...models.ensemble import Ensemble, read_config
from ...models.errors import InputError
from ...models.identity import ENSEMBLE, identify
from ...models.model import Model
from ...models.presets import preset
from ...models.texts import Texts, pc
from ...models.tuning import choose_hardware, tune
from .. import cluster, storage
from ..evaluation import documents_per_second, evaluate
from ..extraction.reading import Columns
from ..readers.labelled import read_labelled
from . import launch
from .data import hold_out
from .distill_objective import CHUNK_STEPS, Distillation
from .distill_spec import DistillSpec
from .distill_student import build_student
from .distill_texts import SHUFFLED_CHARS, Unlabelled, chunks, drawn, usable
from .finishing import RECORD
from .objective import Place
from .source import Source
from .trial import Setup, Trial

_BUDGETS = {"cuda": (5000, 8192), "cpu": (2000, 1024)}  # steps, and tokens in each
_TOKEN_BYTES = 4
_SAMPLE_CHARS = 200_000  # the most that the student's head is shaped by
_FITTING_CHARS = 24_000  # the most that its first weights are fitted on


def distill(spec: DistillSpec, progress: launch.Progress | None = None) -> dict[str, Any]:
    """Check the inputs, train the student, and save it in `spec.output`. Returns its training record."""
    began = time.perf_counter()
    trial = Distilling(spec)
    trial.check_output()
    with cluster.connect():
        record = launch.run(trial, trial.corpus and {"corpus": trial.corpus.dataset()}, progress)
    return record | {"seconds": round(time.perf_counter() - began, 2)}


class Distilling(Trial):
    def __init__(self, spec: DistillSpec) -> None:
        self.spec = spec
        self.source = self.origin = Source.of(spec.model)
        origin = identify(self.origin.folder)
        if storage.absolute(spec.output) == storage.absolute(spec.model):
            raise InputError(f"{spec.output}: this is the teacher; give the student another --output")
        if spec.paradigm:
            preset(spec.paradigm)
        train, self.dev = self._labelled()
        withheld = [document.text for document in self.dev]
        self.own = usable([document.text for document in train], pa.array(withheld, pa.large_string())).unique()
        self.corpus, self.sample = None, self.own[:0]
        if spec.corpus:
            wanted = math.prod(self._budget("cuda")) * _TOKEN_BYTES
            columns = Columns(spec.text_column, (), spec.encoding, None)
            self.corpus = Unlabelled(spec.corpus, columns, wanted, withheld, spec.seed)
            self.sample = self.corpus.sample(_SAMPLE_CHARS)
        elif not len(self.own):
            raise InputError(f"{spec.model}: no texts to teach with; give --corpus, or its training data as --train")
        data = ascii([self.dev, self.own.to_pylist()]).encode()
        super().__init__(spec, f"{origin} {hashlib.sha256(data).hexdigest()}")

    def _labelled(self) -> tuple[Sequence[Document], Sequence[Document]]:
        """The training and dev documents. What the spec leaves out is found through the teacher's record."""
        spec, file = self.spec, _first_member(self.origin.folder) / RECORD
        record = json.loads(file.read_bytes()) if file.is_file() else {}
        train: Sequence[Document] = []
        if spec.train:
            train = read_labelled(spec.train, spec.format, spec.encoding)
        elif (path := record.get("train")) and not (spec.corpus and spec.dev) and storage.exists(path):
            train = read_labelled(path, record.get("format"), record.get("encoding"))
        if spec.dev:
            dev = read_labelled(spec.dev, spec.format, spec.encoding)
        else:
            train, dev = hold_out(train)
            if (len(train), len(dev)) != (record.get("train_documents"), record.get("dev_documents")):
                raise InputError("dev is missing; give --dev, labelled data that the teacher was not trained on")
        if not any(document.entities for document in dev):
            raise InputError(f"{spec.dev}: no record has an entity; label some, or check the file's format")
        return train, dev

    def _budget(self, device: str) -> tuple[int, int]:
        return self.spec.steps or _BUDGETS[device][0], self.spec.batch_tokens or _BUDGETS[device][1]

    def prepare(self) -> Setup:
        from ray.train.torch import get_device

        return self.setup(get_device())

    def setup(self, device: torch.device) -> Setup:
        spec, folder, random = self.spec, self.origin.local(), np.random.default_rng(self.spec.seed)
        guide = saving.read(_first_member(folder))
        guide.network.to(device)
        many = (folder / ENSEMBLE).is_file()
        self.teacher = teacher = saving.load(folder, device) if many else tune(guide, *choose_hardware(device, "auto"))
        (steps, tokens), pool = self._budget(device.type), pa.concat_arrays([self.own, self.sample])
        texts = drawn(pool, min(_SAMPLE_CHARS, 32 * tokens), random)
        sample = Texts.of(drawn(pool, min(_FITTING_CHARS, 8 * tokens), random))
        student, lost = build_student(spec, teacher, guide, texts.to_pylist(), sample)
        epochs = min(spec.epochs or 5, steps)
        objective = Distillation(
            student,
            teacher,
            lambda place: self._texts(place, CHUNK_STEPS * tokens // place.ranks),
            sample,
            steps=-(-steps // epochs),
            batch_tokens=tokens,
            temperature=spec.temperature,
            hidden_weight=spec.hidden_weight,
        )
        record = {"teacher": spec.model, "teacher_model": teacher.id, "tokens": epochs * objective.steps * tokens}
        record |= {"student": student.config.encoder.model_dump(include={"layers", "width", "inner_width"})}
        if lost > 0.01:
            mend = "a span head such as --paradigm global-pointer, or w2ner for gaps, may suit them better"
            record["warnings"] = [f"the student can't represent {lost:.0%} of its teacher's entities; {mend}"]
        return Setup(student, objective, self.dev, _settled(spec, student, epochs, steps, tokens), record)

    def _texts(self, place: Place, chars: int) -> Iterator[Texts]:
        stream: Any = ()
        if self.corpus:
            import ray.train

            shard, rows = ray.train.get_dataset_shard("corpus"), 1 / pc.mean(pc.utf8_length(self.sample)).as_py()
            assert shard is not None
            stream = shard.iter_batches(
                batch_size=math.ceil(chars * rows),
                batch_format="pyarrow",
                local_shuffle_buffer_size=math.ceil(max(chars, SHUFFLED_CHARS) * rows),
                local_shuffle_seed=place.seed,
            )
        fresh = (batch["text"].combine_chunks() for batch in stream)
        return chunks(fresh, self.own, self.sample, chars, np.random.default_rng((place.seed, place.rank)))

    def conclude(self, model: Model, dev: Sequence[Document], record: dict[str, Any]) -> dict[str, Any]:
        teacher: Model | Ensemble = vars(self).pop("teacher")
        texts, student = [document.text for document in dev], tune(model, teacher.device, teacher.precision)
        record |= {
            "teacher_dev_f1": evaluate(teacher, dev)["f1"],
            "teacher_documents_per_second": round(documents_per_second(teacher, texts), 1),
            "documents_per_second": round(documents_per_second(student, texts), 1),
            "timed_precision": teacher.precision,
        }
        return super().conclude(model, dev, record)


def _first_member(folder: Path) -> Path:
    return _first_member(folder / read_config(folder).members[0]) if (folder / ENSEMBLE).is_file() else folder


def _settled(spec: DistillSpec, student: Model, epochs: int, steps: int, tokens: int) -> DistillSpec:
    """A student has far more to learn than a model that is fine-tuned, and no end of texts to learn it from."""
    scale = 768 / student.network.encoder.width * min(1.0, math.sqrt(tokens / 8192))
    rate = spec.learning_rate or min(9e-4 * scale, 2e-3)
    defaults = {
        "learning_rate": rate,
        "head_rate": max(rate, 1e-3 if len(student.config.layers) > 1 else 5e-4),
        "transition_rate": 5e-3,
        "layer_decay": 1.0,
    }
    chosen = {name: value for name, value in defaults.items() if getattr(spec, name) is None}
    return spec.model_copy(update=chosen | {"epochs": epochs, "steps": steps, "batch_tokens": tokens})
