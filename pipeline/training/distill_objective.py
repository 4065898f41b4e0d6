"""What a student learns from its teacher: the last hidden states, and the logits or else the entities.

A student with its teacher's own tagging head learns the logits. With any other head, it is trained on what the teacher
decodes as it would be on gold.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...models.batches import Batch
from ...models.corpus import Corpus, to_tokens
from ...models.ensemble import Ensemble
from ...models.examples import Examples
from ...models.heads.base import Encoded, Targets
from ...models.heads.crf import Crf
from ...models.heads.softmax import Softmax
from ...models.model import AUTOCAST, Model
from ...models.ragged import bounds_of, groups
from ...models.shrinking import fit_linear
from ...models.spans import Spans
from ...models.texts import Texts
from .objective import Objective, Place, Step

CHUNK_STEPS = 64  # about how many steps a chunk of texts lasts

_TEACHER_TOKENS = 49152  # in one pass; a teacher that asks questions reads many times more than its student


class Chunk(Corpus):
    """Texts in tokens, without documents. Their gold is an ensemble's to fill in."""

    def __init__(self, texts: Texts, model: Model) -> None:
        self.documents, self.descriptions, self.tokenizer, self.types = (), {}, model.tokenizer, model.types
        self.texts, self.tokens, self.gold = texts, model.tokenizer(texts), Spans.of([])


class Lesson(NamedTuple):
    batch: Batch
    states: Tensor  # [tokens, the teacher's width]
    targets: Targets  # the head's, or the teacher's "logits"


def guide_of(teacher: Model | Ensemble) -> Model:
    """The model whose tokenizer and hidden states a student takes on."""
    return guide_of(teacher.members[0]) if isinstance(teacher, Ensemble) else teacher


class Distillation(Objective):
    """`texts` gives a rank's endless chunks, and `sample` has a batch of texts to set the first weights by."""

    filler: Tensor

    def __init__(
        self,
        student: Model,
        teacher: Model | Ensemble,
        texts: Callable[[Place], Iterator[Texts]],
        sample: Texts,
        *,
        steps: int,
        batch_tokens: int,
        temperature: float,
        hidden_weight: float,
    ) -> None:
        super().__init__()
        self.student, self.teacher, self.guide, self.texts = student, teacher, guide_of(teacher), texts
        self.network, self.steps, self.batch_tokens = student.network, steps, batch_tokens
        self.temperature, self.hidden_weight = temperature, hidden_weight
        head = student.network.head
        alike = teacher is self.guide and student.config.head == self.guide.config.head
        self.by_logits = alike and isinstance(head, Crf | Softmax)
        with torch.no_grad():
            lesson = next(self._lessons(Chunk(sample, student), 1 << 30, np.random.default_rng(0)))
            hidden = _one_copy(self.network.eval().encode(lesson.batch))
        self.lift = nn.Linear(hidden.shape[1], lesson.states.shape[1], device=hidden.device)
        _regress(self.lift, hidden, lesson.states)
        if self.by_logits:
            self._take_head(hidden, lesson.targets["logits"])

    def _take_head(self, hidden: Tensor, logits: Tensor) -> None:
        """With the teacher's transitions, equal emissions give equal entities."""
        head, theirs = list[Any]([self.network.head, self.guide.network.head])
        _regress(head.project, hidden, logits)
        filler = np.zeros((1, logits.shape[1]), bool)
        if isinstance(head, Crf):
            head.chains.requires_grad_(False).load_state_dict(theirs.chains.state_dict())
            filler = head.chains.scheme.roles < 0
        self.register_buffer("filler", torch.from_numpy(filler).to(hidden.device), persistent=False)  # [chains, tags]

    def inputs(self, first: int, place: Place) -> Iterator[Step]:
        random = np.random.default_rng((place.seed, place.rank, first))
        chunks = (Chunk(texts, self.student) for texts in islice(self.texts(place), first // CHUNK_STEPS, None))
        with ThreadPoolExecutor(1) as ahead:  # the next chunk is made while the device works on this one
            coming = ahead.submit(next, chunks)
            while True:
                chunk, coming = coming.result(), ahead.submit(next, chunks)
                yield from (Step((each,)) for each in self._lessons(chunk, self.batch_tokens // place.ranks, random))

    def _lessons(self, chunk: Chunk, tokens: int, random: np.random.Generator) -> Iterator[Lesson]:
        config, head = self.student.config, self.network.head
        if self.teacher is not self.guide:
            chunk.gold = to_tokens(self.teacher.spans(chunk.texts), chunk.tokens)
        own, theirs = (
            Examples(each, chunk, config.window, config.overlap) for each in (self.network, self.guide.network)
        )
        order = random.permutation(len(own))
        for group in groups(self.network.cost(own.lengths[order]), max(tokens, 1)):
            which = order[group]
            batch = own.inputs(which, self.guide.device)
            states, logits, found = self._teach(theirs, which)
            gold = found if self.teacher is self.guide else own.gold(which, batch.windows)
            yield Lesson(batch, states, {"logits": torch.cat(logits)} if logits else head.targets(gold, batch.windows))

    def _teach(self, examples: Examples, which: np.ndarray) -> tuple[Tensor, list[Tensor], Spans]:
        """On the training loop's own stream, so that nothing waits but a decoder."""
        guide, states, logits, found = self.guide, [], [], []
        network, dtype, offsets = guide.network, AUTOCAST.get(guide.precision), bounds_of(examples.lengths[which])
        head: Any = network.head
        with torch.no_grad(), torch.autocast(guide.device.type, dtype, enabled=dtype is not None):
            for group in groups(network.cost(examples.lengths[which]), _TEACHER_TOKENS):
                encoded = network.encode(examples.inputs(which[group], guide.device))
                states.append(_one_copy(encoded))
                if self.by_logits:
                    logits.append(head.project(encoded.hidden))
                elif self.teacher is guide:
                    spans = head.decode(encoded)
                    spans = spans[guide.config.calibration(spans.scores) >= guide.config.min_score]
                    found.append(spans.shifted(np.full(len(spans), offsets[group.start])))
        joined = torch.cat(states)
        return functional.layer_norm(joined, joined.shape[1:]), logits, Spans.join(found).ordered()

    def forward(self, *inputs: Any) -> Tensor:
        """Each term is a mean over tokens."""
        batch, states, targets = inputs[0]
        encoded, head = self.network.encode(batch), list[Any]([self.network.head])[0]
        loss = self.hidden_weight * functional.mse_loss(self.lift(_one_copy(encoded)).float(), states.float())
        if not self.by_logits:
            return loss + head(encoded, targets) * (len(encoded.layout) / encoded.layout.tokens)
        own, theirs = (self._softened(logits) for logits in (head.project(encoded.hidden), targets["logits"]))
        return loss + (theirs.exp() * (theirs - own)).sum() * (self.temperature**2 / len(own))

    def _softened(self, logits: Tensor) -> Tensor:
        """[tokens, chains, tags] log-probabilities."""
        scaled = logits.float().unflatten(1, self.filler.shape) / self.temperature
        return scaled.masked_fill(self.filler, -1e4).log_softmax(2)


def _one_copy(encoded: Encoded) -> Tensor:
    """[tokens, width]: with questions, the mean over them."""
    hidden, tokens = encoded.hidden, encoded.layout.tokens
    return hidden if len(hidden) == tokens else hidden.unflatten(0, (-1, tokens)).mean(0)


def _regress(linear: nn.Linear, inputs: Tensor, targets: Tensor) -> None:
    nn.init.zeros_(linear.weight)
    fit_linear(linear, inputs, targets)
