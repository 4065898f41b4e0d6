"""An encoder's tokenizer alone, which needs neither its weights nor, usually, the seconds that torch takes to load."""

from pathlib import Path

from ..models.identity import TOKENIZER
from ..models.presets import DEFAULT_ENCODER
from ..models.tokens import Tokenizer
from . import model_store, storage


def find_tokenizer(encoder: str | None) -> Tokenizer | None:
    """With no encoder named, the default one's if it has been downloaded: looking at data needs no network."""
    from huggingface_hub import try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    name = encoder or DEFAULT_ENCODER
    if storage.is_remote(name) or storage.exists(name):
        name = str(model_store.fetch(name).folder)
        file = Path(name, TOKENIZER)
    else:
        try:
            file = try_to_load_from_cache(name, TOKENIZER)
        except HFValidationError:
            file = None
    if isinstance(file, str | Path) and Path(file).is_file():
        return Tokenizer(Path(file).read_text("utf-8"))
    if encoder is None:
        return None
    from ..models.encoders.transformer import pretrained

    return Tokenizer(pretrained("AutoTokenizer", name).backend_tokenizer.to_str())
