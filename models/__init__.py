"""Text in, entities out: `load(path).extract(texts)`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .model import Model
    from .saving import load

__all__ = ["Model", "load"]
_MODULES = {"Model": ".model", "load": ".saving"}


def __getattr__(name: str) -> Any:
    """Import torch only when a model is wanted: planning a run and `--help` need none."""
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(_MODULES[name], __name__), name)
