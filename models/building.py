"""A new model from a recipe and training documents."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError

from .config import ModelConfig, Recipe
from .corpus import Corpus
from .documents import Document
from .errors import InputError
from .model import Model
from .network import Network
from .tokens import Tokenizer

_SHORTEST_WINDOW, _LONGEST_WINDOW, _LEAST_OVERLAP = 126, 510, 32


def read_recipe(fields: Mapping[str, Any]) -> Recipe:
    """Check the fields, such as those that `presets.preset` returns."""
    try:
        return Recipe.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        cause = "unknown key" if problem["type"] == "extra_forbidden" else problem["msg"]
        raise InputError(f"model setting {'.'.join(map(str, problem['loc']))}: {cause}") from error


def build(recipe: Recipe, documents: Sequence[Document], seed: int = 0) -> Model:
    """An untrained model on the CPU, with its pretrained weights read and its open settings chosen from the data."""
    torch.manual_seed(seed)
    encoder, tokenizer = recipe.encoder.prepared(documents)
    corpus = training_corpus(recipe, documents, tokenizer)
    encoder, head = encoder.fitted(corpus), recipe.head.fitted(corpus)
    layers = tuple(layer.fitted(corpus) for layer in recipe.layers)
    network = Network.assemble(tokenizer, corpus.types, encoder.build(), layers, head)
    model = as_model(network, recipe, corpus, encoder=encoder, layers=layers, head=head)
    for part in network.parts:
        part.initialise()
    return model


def training_corpus(
    recipe: Recipe, documents: Sequence[Document], tokenizer: Tokenizer, types: Sequence[str] | None = None
) -> Corpus:
    corpus = Corpus(documents, tokenizer, types, recipe.descriptions)
    if not len(corpus.gold):
        raise InputError("the training data holds no entity; label some, or check the file's format")
    return corpus


def as_model(network: Network, recipe: Recipe, corpus: Corpus, **fields: Any) -> Model:
    """`fields` are those of the config that describe the network."""
    window, overlap = choose_windows(corpus, network.room, recipe.window, recipe.overlap)
    config = ModelConfig(paradigm=recipe.paradigm, types=corpus.types, window=window, overlap=overlap, **fields)
    return Model(config, network)


def choose_windows(corpus: Corpus, room: int, window: int | None = None, overlap: int | None = None) -> tuple[int, int]:
    """Windows about as long as the longest training texts, since the encoder is tuned for no later positions."""
    if room < 8:
        raise InputError("the questions leave the encoder no room for text; shorten the types' descriptions")
    if window is None:
        usual = np.percentile(np.diff(corpus.tokens.bounds), 99.9)
        window = min(int(np.clip(-(-(usual + 2) // 128) * 128 - 2, _SHORTEST_WINDOW, _LONGEST_WINDOW)), room)
    if window > room:
        raise InputError(
            f"a window of {window} tokens is past the {room} that the encoder has room for; lower `window`"
        )
    if overlap is None:
        widths = corpus.gold.last - corpus.gold.first
        overlap = max(2, min(max(_LEAST_OVERLAP, int(np.percentile(widths, 99))), window // 4))
    if overlap >= window:
        raise InputError(f"an overlap of {overlap} tokens fills the window of {window}; lower `overlap`")
    return window, overlap
