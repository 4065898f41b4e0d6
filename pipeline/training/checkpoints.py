"""A run's state as one safetensors file, replaced in one step. Reading it needs neither DeepSpeed nor pickle."""

import json
import posixpath
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor

from ...models.errors import InputError
from .. import storage


class Checkpoint(NamedTuple):
    facts: dict[str, Any]  # JSON
    tensors: Mapping[str, Mapping[str, Tensor]]  # by section, then by name


def write(path: str, checkpoint: Checkpoint) -> None:
    flat = {
        f"{section}/{name}": tensor.detach().cpu().contiguous()
        for section, tensors in checkpoint.tensors.items()
        for name, tensor in tensors.items()
    }
    folder, name = posixpath.split(path)
    with tempfile.TemporaryDirectory(prefix="spanmill-") as scratch:
        safetensors.torch.save_file(flat, Path(scratch, name), {"facts": json.dumps(checkpoint.facts)})
        storage.upload(scratch, folder)


def read(path: str) -> Checkpoint | None:
    if not storage.exists(path):
        return None
    folder, name = posixpath.split(path)
    tensors: dict[str, dict[str, Tensor]] = {}
    with tempfile.TemporaryDirectory(prefix="spanmill-") as scratch:
        if storage.is_remote(path):
            storage.download(folder, scratch, [name])
            folder = scratch
        try:
            with safetensors.safe_open(Path(folder, name), "pt") as file:
                for key in file.keys():  # noqa: SIM118
                    section, _, inner = key.partition("/")
                    tensors.setdefault(section, {})[inner] = file.get_tensor(key)
                return Checkpoint(json.loads(file.metadata()["facts"]), tensors)
        except safetensors.SafetensorError as error:
            raise InputError(f"{path}: this checkpoint is damaged ({error}); delete it to start anew") from error
