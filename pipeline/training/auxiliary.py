"""Training with auxiliary tasks.

Every step has a batch of the main task, and by chance one of each other task. The draws depend on the seed and the
step alone, so every rank runs the same tasks, which ZeRO needs, and a resumed run continues as it would have.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ...models.batches import Batch
from ...models.config import Tasks
from ...models.corpus import Corpus
from ...models.documents import WORD, Document
from ...models.errors import InputError
from ...models.examples import Examples
from ...models.heads.base import Targets
from ...models.layers.highway import SHARED, Highways
from ...models.model import Model
from ...models.segmentation import segmented
from ...models.tasks import Discriminator, auxiliary_task, similarity
from .objective import Batches, Objective, Place, Step, share
from .spec import Auxiliary

_SHARE, _KEEP = 0.5, 0.5
_WORDS_WEIGHT, _ENTITIES_WEIGHT = 0.1, 0.5  # a text has many times more words than entities
_DISCRIMINATOR_WEIGHT = 0.06


class Lesson(NamedTuple):
    """A rank's share of one task's batch."""

    task: int  # 0 is the main one
    batch: Batch
    targets: Targets
    portion: float  # its examples, over the mean of all ranks'


class Task:
    """An auxiliary task's examples, and how they are drawn."""

    def __init__(self, examples: Examples, spec: Auxiliary, main: Corpus, batch_size: int, select: bool) -> None:
        words = examples.corpus.types == (WORD,)
        self.examples, self.share, self.batch_size = examples, spec.share or _SHARE, spec.batch_size or batch_size
        self.weight = (_WORDS_WEIGHT if words else _ENTITIES_WEIGHT) if spec.weight is None else spec.weight
        method = spec.similarity or ("filter" if select or spec.keep else "off")
        chances, scores = np.ones(len(examples)), similarity(examples, main)
        if method == "weight":
            chances = np.exp((scores - scores.max()) / max(scores.std(), 1e-9))
        if method == "filter" or (method == "weight" and spec.keep):
            chances[np.argsort(-scores, kind="stable")[math.ceil(len(scores) * (spec.keep or _KEEP)) :]] = 0
        self._cumulative = np.cumsum(chances)

    def draw(self, random: np.random.Generator) -> np.ndarray:
        """The examples of a step, which may be none."""
        size = self.batch_size if random.random() < self.share else 0
        return np.searchsorted(self._cumulative, random.random(size) * self._cumulative[-1], "right")


class MultiTask(Objective):
    def __init__(self, examples: Examples, batch_size: int, tasks: Sequence[Task], adversarial: bool) -> None:
        super().__init__()
        self.network, self.batches, self.tasks = examples.network, Batches(examples, batch_size), tasks
        self.steps, self.weights = self.batches.steps, [1.0, *(task.weight for task in tasks)]
        self.others = nn.ModuleList(task.examples.network for task in tasks)
        highways = [layer for layer in self.network.stack if isinstance(layer, Highways)]
        if adversarial and not highways:
            raise InputError("adversarial training needs the `highway` layer; add it to `layers`")
        self.discriminator = Discriminator(highways[-1].width, 1 + len(tasks)) if adversarial else None

    def inputs(self, first: int, place: Place) -> Iterator[Step]:
        for number in count(first):
            lessons = [_lesson(0, self.batches.step(number, place))]
            for index, task in enumerate(self.tasks, 1):
                which = task.draw(np.random.default_rng((place.seed, number, index)))
                if len(which):
                    lessons.append(_lesson(index, share(task.examples, which, place)))
            yield Step((lessons, math.tanh(5 * number / place.steps)))  # reversal sets in as the discriminator learns

    def forward(self, *inputs: Any) -> Tensor:
        lessons, reversal = inputs
        networks, losses = list[Any]([self.network, *self.others]), []
        for task, batch, targets, portion in lessons:
            losses.append(networks[task](batch, targets) * (portion * self.weights[task]))
            if self.discriminator is not None and len(lessons) > 1:
                fooled = self.discriminator(batch.features.pop(SHARED), batch.copies, task, reversal)
                losses.append(fooled * (portion * _DISCRIMINATOR_WEIGHT / len(lessons)))
        return torch.stack(losses).sum()


def _lesson(task: int, step: Step) -> Lesson:
    batch, targets = step.inputs
    return Lesson(task, batch, targets, step.weight)


def objective(
    model: Model,
    examples: Examples,
    batch_size: int,
    tasks: Tasks,
    auxiliary: Sequence[tuple[Auxiliary, Sequence[Document]]],
    seed: int,
) -> MultiTask:
    """With no auxiliary data, the task is to segment the training texts into words as rjieba does."""
    if not auxiliary and not tasks.default_auxiliary:
        raise InputError(f"{model.config.paradigm} needs another domain's labelled data; give it with --auxiliary FILE")
    torch.manual_seed(seed + 1)
    made = []
    for spec, documents in auxiliary or [(Auxiliary(data="the training texts"), segmented(examples.corpus.documents))]:
        corpus = Corpus(documents, model.tokenizer, descriptions=spec.descriptions)
        if not len(corpus.gold):
            raise InputError(f"{spec.data}: no entity and no word in it; an auxiliary task needs labelled data")
        made.append(Task(auxiliary_task(model, corpus), spec, examples.corpus, batch_size, tasks.select_by_similarity))
    return MultiTask(examples, batch_size, made, tasks.adversarial)
