"""A new model that starts from a trained one's weights."""

from collections.abc import Sequence
from typing import Any

import torch

from .building import as_model, training_corpus
from .config import ModelConfig, Recipe
from .documents import Document
from .heads.asking import QuestionsConfig
from .model import Model
from .network import Network
from .parts import Part, PartConfig
from .presets import PRESETS


def recipe_fields(config: ModelConfig) -> dict[str, Any]:
    """The fields of a `Recipe` with this model's parts."""
    named = PRESETS.get(config.paradigm, {}).get("head", {})
    return {
        "paradigm": config.paradigm,
        "encoder": config.encoder.model_dump(),
        "layers": [layer.model_dump() for layer in config.layers],
        "head": named if named.get("kind") == config.head.kind else {"kind": config.head.kind},
    }


def start_from(source: Model, recipe: Recipe, documents: Sequence[Document], seed: int = 0) -> tuple[Model, list[str]]:
    """The recipe on the source's tokenizer and encoder, and the names of the weights that are new.

    Layers of a kind that the source has are the source's. So is a head that asks questions, whatever the types;
    any other head is kept if the source knows every type, and the new data needs the same shape of it.
    """
    torch.manual_seed(seed)
    old, asks = source.config, isinstance(recipe.head, QuestionsConfig)
    same_head = recipe.head.kind == old.head.kind
    known = {entity.type for document in documents for entity in document.entities} <= set(old.types)
    types = old.types if same_head and known and not asks else None
    corpus = training_corpus(recipe, documents, source.tokenizer, types)
    inherits, given = same_head and (asks or known), recipe.head
    if inherits:
        base = old.head.reopened() if isinstance(old.head, QuestionsConfig) else old.head
        given = given.model_validate(base.model_dump() | given.model_dump(exclude_unset=True))
    head = given.fitted(corpus)
    trained: dict[str, tuple[PartConfig, Part]] = {
        config.kind: (config, layer) for config, layer in zip(old.layers, source.network.stack, strict=True)
    }
    layers: Any = tuple(
        trained[each.kind][0] if each.kind in trained else each.fitted(corpus) for each in recipe.layers
    )
    network = Network.assemble(source.tokenizer, corpus.types, old.encoder.build(), layers, head)
    donors = [
        source.network.encoder,
        *(trained[layer.kind][1] if layer.kind in trained else None for layer in layers),
        source.network.head if inherits and (asks or head == given) else None,
    ]
    fresh = {id(weight) for pair in zip(network.parts, donors, strict=True) for weight in _take(*pair)}
    model = as_model(network, recipe, corpus, encoder=old.encoder, layers=layers, head=head, fold=old.fold)
    return model, [name for name, weight in network.named_parameters() if id(weight) in fresh]


def _take(part: Part, donor: Part | None) -> list[torch.Tensor]:
    """Copy whatever has the same name and shape, and return the parameters that stay new."""
    if donor is None:
        part.initialise()
        return list(part.parameters())
    own = part.state_dict()
    fitting = {name: each for name, each in donor.state_dict().items() if name in own and own[name].shape == each.shape}
    part.load_state_dict(fitting, strict=False)
    return [weight for name, weight in part.named_parameters() if name not in fitting]
