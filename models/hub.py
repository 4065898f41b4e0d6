"""A Transformers checkpoint from the hub, in the hub client's cache."""

from pathlib import Path

from .errors import InputError
from .identity import CHECKPOINT_FILES


def download(name: str, revision: str | None = None) -> Path:
    """The folder is named by the commit. Pickled weights are fetched only where there are no others."""
    from huggingface_hub import snapshot_download

    def fetch(patterns: list[str]) -> Path:
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns, ignore_patterns=["*/*"]))

    try:
        folder = fetch([pattern for pattern in CHECKPOINT_FILES if not pattern.endswith(".bin")])
        return folder if any(folder.glob("*.safetensors")) else fetch(CHECKPOINT_FILES)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{name}: no such folder, and the hub did not give a model of that name ({type(error).__name__}); "
            "check the name and the network, or give a folder"
        ) from error
