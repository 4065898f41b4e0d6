"""The student's shape and first weights."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ...models.batches import pack
from ...models.building import read_recipe
from ...models.config import ModelConfig
from ...models.corpus import Corpus
from ...models.documents import Document
from ...models.encoders import bert
from ...models.ensemble import Ensemble
from ...models.errors import InputError
from ...models.examples import Examples
from ...models.heads.asking import QuestionsConfig
from ...models.model import Model
from ...models.network import Network
from ...models.parts import PartConfig
from ...models.presets import preset
from ...models.shrinking import shrink
from ...models.texts import Texts
from ...models.windows import cut
from .distill_spec import DistillSpec

# Six such layers do a seventh of bert-base's arithmetic, and follow it more closely than three wider ones.
_LAYERS, _WIDEST, _INNER = 6, 512, 2
_EMBEDDINGS = 128  # the width of a student with no attention
_TOLERATED = 0.02  # the share of the teacher's entities that the fastest head may be unable to represent


def build_student(
    spec: DistillSpec, teacher: Model | Ensemble, guide: Model, texts: Sequence[str], sample: Texts
) -> tuple[Model, float]:
    """The untrained student, and the share of the teacher's entities in `texts` that its head can't represent.

    `guide` is the teacher, or an ensemble's first member, with its plain encoder.
    """
    torch.manual_seed(spec.seed)
    documents = [Document("", text, tuple(found)) for text, found in zip(texts, teacher.entities(texts), strict=True)]
    asked = guide.config.head.questions if isinstance(guide.config.head, QuestionsConfig) else {}
    corpus = Corpus(documents, guide.tokenizer, teacher.types, asked)
    if not len(corpus.gold):
        raise InputError(f"{spec.model} finds no entity in a sample of the texts; give a --corpus of its own domain")
    tags = guide.config.head.kind in ("crf", "softmax") and not isinstance(teacher, Ensemble)
    usual = guide.config.head.kind if tags else "crf"
    first = spec.paradigm or (usual if hasattr(guide.config.encoder, "name") else "idcnn-crf")
    tried = [_assemble(spec, first, guide, corpus, own_head=tags)]
    if tried[0][1] > _TOLERATED and not spec.paradigm:
        tried.append(_assemble(spec, "global-pointer", guide, corpus, own_head=False))
    student, lost = min(tried, key=lambda each: each[1])
    config, tokens = student.config, guide.tokenizer(sample)
    assert isinstance(config.encoder, bert.Config)
    windows = cut(sample, tokens, config.window, config.overlap)
    batch = pack(guide.tokenizer, tokens.ids, windows.starts, windows.lengths, guide.device)
    student.network.encoder = shrink(guide.network.encoder, config.encoder, batch)
    student.network.to(guide.device)
    return student, lost


def _assemble(spec: DistillSpec, paradigm: str, guide: Model, corpus: Corpus, own_head: bool) -> tuple[Model, float]:
    fields, theirs = preset(paradigm), guide.config
    recipe, attends = read_recipe(fields), fields["encoder"]["kind"] != "characters"
    encoder = _shape(spec, guide, attends)
    head = theirs.head if own_head and theirs.head.kind == recipe.head.kind else _fitted(recipe.head, corpus)
    # A vocabulary of words from a small sample would be of little use, and segmenting would slow the student.
    layers = tuple(_fitted(layer, corpus) for layer in recipe.layers if layer.kind != "words")
    network = Network.assemble(guide.tokenizer, corpus.types, encoder.build(), layers, head)
    for part in network.parts[1:]:
        part.initialise()
    window = min(theirs.window, network.room)
    parts = {"paradigm": paradigm, "types": corpus.types, "encoder": encoder, "layers": layers, "head": head}
    config = ModelConfig.model_validate(parts | {"window": window, "overlap": theirs.overlap, "fold": theirs.fold})
    lost = 0 if head is theirs.head else len(Examples(network, corpus, window, theirs.overlap).lost())
    return Model(config, network), lost / len(corpus.gold)


def _fitted[P: PartConfig](config: P, corpus: Corpus) -> P:
    """Without dropout, since the texts never repeat."""
    return config.model_copy(update={"dropout": 0.0} if hasattr(config, "dropout") else {}).fitted(corpus)


def _shape(spec: DistillSpec, guide: Model, attends: bool) -> bert.Config:
    """The spec's sizes, or a fraction of the teacher's."""
    theirs = guide.config.encoder
    if not isinstance(theirs, bert.Config):
        name, heads = getattr(theirs, "name", theirs.kind), max(1, guide.network.encoder.width // 64)
        sizes: dict[str, Any] = {
            "width": 64 * heads,
            "layers": 12,
            "heads": heads,
            "inner_width": 256 * heads,
            "positions": 512,
        }
        theirs = bert.Config(name=name, vocabulary=guide.tokenizer.size, **sizes)
    size = theirs.width // theirs.heads
    width = spec.width or min(theirs.width, _WIDEST // size * size if attends else _EMBEDDINGS)
    sizes = {
        "width": width,
        "layers": (spec.layers or int(np.clip(theirs.layers // 2, 1, _LAYERS))) if attends else 0,
        "inner_width": spec.inner_width or min(theirs.inner_width, _INNER * width),
    }
    for name, own in sizes.items():
        if own > (most := getattr(theirs, name)):
            raise InputError(
                f"--{name.replace('_', '-')}: {own} is more than the teacher's {most}; a student is smaller"
            )
    if attends and width % size:
        raise InputError(f"--width: {width} is no multiple of {size}, the size of the teacher's attention heads")
    return theirs.model_copy(update=sizes | {"heads": max(1, width // size), "dropout": 0.0})
