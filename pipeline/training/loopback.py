"""A process group for the embedded Ray. Torch's usual rendezvous listens on every interface; this one is a file."""

import os
import uuid
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray.train
from ray.train.backend import Backend
from ray.train.torch import TorchConfig
from torch import distributed


@dataclass
class LoopbackConfig(TorchConfig):
    folder: str = ""

    @property
    def backend_cls(self) -> Any:
        return _Loopback


class _Loopback(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        worker_group.execute(_join, backend_config, Path(backend_config.folder, uuid.uuid4().hex))


def _join(config: LoopbackConfig, file: Path) -> None:
    context = ray.train.get_context()
    rank, ranks = context.get_world_rank(), context.get_world_size()
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_WORLD_SIZE=str(ranks))
    store, timeout = distributed.FileStore(str(file), ranks), timedelta(seconds=config.timeout_s)
    distributed.init_process_group(config.backend, store=store, rank=rank, world_size=ranks, timeout=timeout)
