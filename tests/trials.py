"""Trials for the training tests, and a way to run one in this process, without Ray."""

import json
import os
import signal
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import torch
from spanmill.pipeline import storage
from spanmill.pipeline.training.data import Data
from spanmill.pipeline.training.session import Session
from spanmill.pipeline.training.spec import TrainSpec
from spanmill.pipeline.training.train import Training
from spanmill.pipeline.training.worker import run_trial
from torch import distributed


def write(path, documents):
    records = (
        {"id": each.id, "text": each.text, "entities": [{"type": e.type, "spans": e.spans} for e in each.entities]}
        for each in documents
    )
    storage.write_bytes(path, "".join(json.dumps(record) + "\n" for record in records).encode())
    return str(path)


@contextmanager
def alone():
    """A process group of one."""
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with patch.dict(os.environ, LOCAL_RANK="0"):
            yield
    finally:
        torch.set_num_threads(threads)
        distributed.destroy_process_group()
        from deepspeed.utils import groups

        groups._WORLD_GROUP = None  # DeepSpeed remembers the group


def run_here(trial):
    session = Session(storage.join(trial.output, "_training"))
    session.open()
    return run_trial(trial, torch.device("cpu"), session)


def trial_of(kind=Training, **fields):
    spec = TrainSpec(**fields)
    return kind(spec, Data.read(spec))


class Interrupted(Training):
    """Its last rank fails at a step, once: by an exception, or with `killed` by SIGKILL."""

    step, killed, marker = 0, False, None

    def prepare(self):
        setup = super().prepare()
        inputs = setup.objective.inputs

        def failing(first, place):
            for number, step in enumerate(inputs(first, place), first):
                if number == self.step and place.rank == place.ranks - 1 and not (self.marker and self.marker.exists()):
                    if self.killed:
                        Path(self.marker).touch()
                        os.kill(os.getpid(), signal.SIGKILL)
                    raise InterruptedError
                yield step

        setup.objective.inputs = failing
        return setup
