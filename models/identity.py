"""A model's id: a hash of its content. Needs no torch, so that a run can be planned without loading the model."""

import hashlib
from pathlib import Path

from .errors import InputError

CONFIG = "spanmill.json"
WEIGHTS = "model.safetensors"
TOKENIZER = "tokenizer.json"
CARD = "README.md"
ENSEMBLE = "ensemble.json"

# What a Transformers checkpoint is made of; a download needs no other file.
CHECKPOINT_FILES = ["*.json", "*.safetensors", "vocab.txt", "merges.txt", "*.model", "pytorch_model*.bin"]


def digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def identify(folder: str | Path) -> str:
    """The id of the spanmill model or Transformers checkpoint in a local folder.

    A spanmill config records the digests of the files beside it, so it stands for them all.
    """
    folder = Path(folder)
    if (folder / ENSEMBLE).is_file():
        from .ensemble import identify_ensemble

        return identify_ensemble(folder)
    if (folder / CONFIG).is_file():
        return digest(folder / CONFIG)[:16]
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder}: no model here; give the output of `spanmill train` or a Transformers checkpoint")
    files = sorted({file for pattern in CHECKPOINT_FILES for file in folder.glob(pattern)})
    if any(file.suffix == ".safetensors" for file in files):
        files = [file for file in files if file.suffix != ".bin"]
    return hashlib.sha256("".join(file.name + digest(file) for file in files).encode()).hexdigest()[:16]
