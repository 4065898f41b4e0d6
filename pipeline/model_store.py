"""A local folder for a model or encoder that is given as a folder, an `s3://` path or a hub name."""

import hashlib
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..models.errors import InputError
from ..models.hub import download
from ..models.identity import CONFIG, ENSEMBLE
from . import storage

_CHUNK_BYTES = 256 << 20
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


class LocalModel(NamedTuple):
    folder: Path
    revision: str | None = None  # the commit, for a hub model


class Parcel(NamedTuple):
    """A folder in Ray's object store, for workers that do not share the driver's disk."""

    key: str  # a digest of the content
    files: dict[str, list[Any]]  # references to each file's chunks

    def folder(self) -> Path:
        """On a worker: the folder, unpacked once for each host."""
        import ray

        def fill(folder: Path) -> None:
            for name, chunks in self.files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("wb") as stream:
                    for chunk in chunks:
                        stream.write(ray.get(chunk))

        return _cached(self.key, fill)


def ship(folder: Path) -> Parcel:
    import ray

    digest, files = hashlib.sha256(), dict[str, list[Any]]()
    for file in storage.list_files(folder, skip=_is_working_state):
        digest.update(repr((file.name, file.size)).encode())
        files[file.name] = []
        with (folder / file.name).open("rb") as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                digest.update(chunk)
                files[file.name].append(ray.put(chunk))
    return Parcel(digest.hexdigest()[:32], files)


def fetch(model: str | Path, revision: str | None = None) -> LocalModel:
    """Downloads are cached. `revision` pins a hub model; without it the newest is taken."""
    name = str(model)
    if storage.is_remote(name):
        return LocalModel(_from_s3(name))
    folder = Path(storage.absolute(name))
    if folder.is_dir():
        return LocalModel(folder)
    if folder.exists() or not _HUB_NAME.fullmatch(name) or ("/" in name and _holds_models(folder.parent)):
        raise InputError(f"{name}: no such folder; give a model's folder, an s3:// path or a hub name")
    folder = download(name, revision)
    return LocalModel(folder, folder.name)


def _cached(key: str, fill: Callable[[Path], None]) -> Path:
    """This host's cached folder for `key`, filled on first use. It appears whole or not at all."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "spanmill", "models")
    folder = root / key
    if not folder.is_dir():
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root, prefix=".") as scratch:
            draft = Path(scratch, key)
            draft.mkdir()
            fill(draft)
            with suppress(OSError):  # another process was first
                draft.rename(folder)
    return folder


def _is_working_state(name: str) -> bool:
    """Whether a name inside a model's folder is training state or a draft, which loading does not need."""
    return name.startswith(("_", "."))


def _holds_models(folder: Path) -> bool:
    """Then `folder/name` is a mistyped path, and is not looked up on the hub."""
    return any(folder.glob(f"*/{CONFIG}"))


def _from_s3(path: str) -> Path:
    files = storage.list_files(path, skip=_is_working_state)
    if not any(file.name in (CONFIG, "config.json", ENSEMBLE) for file in files):
        raise InputError(f"{path}: no model here; give the output of `spanmill train` or a Transformers checkpoint")
    key = hashlib.sha256(repr(files).encode()).hexdigest()[:32]
    return _cached(key, lambda folder: storage.download(path, folder, [file.name for file in files]))
