"""Data in, tables out. `extract_entities(dataset, model)` turns a Ray Dataset of texts into one of entities."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .extraction.dataset import extract_entities

__all__ = ["extract_entities"]


def __getattr__(name: str) -> Any:
    """Import Arrow and the rest only when they are wanted, which `--help` does not."""
    if name not in __all__:
        raise AttributeError(name)
    from .extraction.dataset import extract_entities

    return extract_entities
