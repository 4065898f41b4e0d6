"""What the heads that ask a question about each type share. None of their parameters belongs to a type."""

from abc import ABC
from typing import Literal, Self

import numpy as np
import torch
from pydantic import Field, field_validator

from ..batches import wait
from ..corpus import Corpus
from ..errors import InputError
from ..parts import Slot
from ..spans import Spans
from .base import Head
from .decoder import Decoder, Found
from .shapes import ShapeConfig
from .wording import common_mentions, language_of

MOST_TOKENS = 200  # in a question


class QuestionsConfig(ShapeConfig, ABC):
    """`auto` asks the template if one is given, else a type's description, else its name with a few examples."""

    question: Literal["auto", "name", "template", "description"] = "auto"
    template: str | None = None  # with {name} or {description} in it
    examples: int = Field(default=3, ge=0)  # common mentions in the training texts, which are then saved in the model
    dropout: float = Field(default=0.1, ge=0, lt=1)
    # As they are asked, by type.
    questions: dict[str, str] = Field(default_factory=dict)
    gap_questions: dict[str, str] = Field(default_factory=dict)

    @field_validator("template")
    @classmethod
    def _tells_types_apart(cls, template: str | None) -> str | None:
        if template is not None and "{name}" not in template and "{description}" not in template:
            raise ValueError("put {name} or {description} in it")
        return template

    def reopened(self) -> Self:
        """A copy to be fitted to other data. Types that it has asked about keep their questions."""
        return self.model_copy(update=dict.fromkeys(ShapeConfig.model_fields.keys() - {"kind"}))

    def fitted(self, corpus: Corpus) -> Self:
        if unknown := sorted(corpus.descriptions.keys() - set(corpus.types)):
            raise InputError(f"descriptions: there is no type {unknown[0]!r}; the data has {', '.join(corpus.types)}")
        config, questions, seen = super().fitted(corpus), {}, {()}
        for number, (name, question) in enumerate(zip(corpus.types, self._worded(corpus), strict=True), 1):
            if tuple(corpus.tokenizer.ids(question)) in seen:  # names may differ only in case, or in unknown tokens
                question = f"{question} {number}"
            seen.add(ids := tuple(corpus.tokenizer.ids(question)))
            if len(ids) > MOST_TOKENS:
                raise InputError(f"the question about {name!r} has {len(ids)} tokens; shorten it to {MOST_TOKENS}")
            questions[name] = question
        gaps = {name: language_of(corpus).gap + questions[name] for name in config.gapped or ()}
        return config.model_copy(update={"questions": questions, "gap_questions": gaps})

    def _worded(self, corpus: Corpus) -> list[str]:
        language, mentions = language_of(corpus), common_mentions(corpus, self.examples)

        def worded(name: str) -> str:
            plain, description = language.spelled_out(name), corpus.descriptions.get(name)
            if self.question == "name":
                return plain
            if self.question == "template" or (self.question == "auto" and self.template):
                template = self.template or language.template
                return template.replace("{name}", plain).replace("{description}", description or plain)
            if known := description or self.questions.get(name):
                return known
            if self.question == "description":
                raise InputError(f"the type {name!r} has no description; add it under `descriptions`")
            return plain + language.colon + language.comma.join(mentions[name]) if mentions[name] else plain

        return [worded(name) for name in corpus.types]


class Asking(Head, ABC):
    """Answers lie class by class: the place of token t under class c is `c * tokens + t`."""

    def __init__(self, config: QuestionsConfig, slot: Slot) -> None:
        super().__init__()
        self.decoder = Decoder(config, slot.types)
        texts = [config.questions[name] for name in slot.types]
        texts += [config.gap_questions[name] for name in slot.types if name in config.gap_questions]
        self.asked: list[np.ndarray] = [slot.tokenizer.ids(text) for text in texts]  # one for each class

    def entities(self, found: Found) -> Spans:
        """From the answers to all questions, in any order. Where answers clash, the likelier one stands."""
        order = found.scores.argsort(descending=True, stable=True)
        keys, by_place = (found.starts << 32 | found.offsets)[order].sort(stable=True)
        order = order[by_place]
        if not self.decoder.twins:
            firsts = torch.diff(keys, prepend=keys[:1] - 1) != 0
            wait(firsts.device)
            order = order[firsts]
        return self.decoder.entities(Found(*(values[order] for values in found)))
