"""One of the two workers of test_contract.py: it trains every paradigm with the real loop, under ZeRO-2."""

import hashlib
import json
import os
import sys
import traceback
from datetime import timedelta
from pathlib import Path

import torch
from spanmill.models.presets import PRESETS
from spanmill.pipeline.training.data import Data
from spanmill.pipeline.training.loop import Loop
from spanmill.pipeline.training.spec import TrainSpec
from spanmill.pipeline.training.train import Training
from torch import distributed
from torch.nn.utils import parameters_to_vector


def digests(objective):
    """Of the weights of the encoder, of the head, and of all."""
    modules = objective.network.encoder, objective.network.head, objective
    return [hashlib.sha256(parameters_to_vector(each.parameters()).detach().numpy()).hexdigest() for each in modules]


def train(paradigm, folder, encoder):
    data, output = str(folder / "train.jsonl"), str(folder / paradigm)
    options = {"epochs": 2, "batch_size": 7, "workers": 2, "zero": 2, "precision": "fp32", "weight_decay": 0}
    if not PRESETS[paradigm].get("tasks", {}).get("default_auxiliary", True):
        options["auxiliary"] = data
    spec = TrainSpec(train=data, dev=data, output=output, paradigm=paradigm, encoder=encoder, **options)
    trial = Training(spec, Data.read(spec))
    setup = trial.prepare()
    before, loop = digests(setup.objective), Loop(setup, torch.device("cpu"), trial.checkpoint, lambda *_: True)
    loop.run()
    losses = [epoch["loss"] for epoch in loop.history]
    return {"error": None, "before": before, "after": digests(setup.objective), "losses": losses}


def main(folder, encoder):
    rank, store = int(os.environ["RANK"]), distributed.FileStore(str(folder / "store"), 2)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=60))
    for paradigm in PRESETS:
        try:
            outcome = train(paradigm, folder, encoder)
        except Exception:
            outcome = {"error": traceback.format_exc()}
        (folder / f"{paradigm}-{rank}.json").write_text(json.dumps(outcome))
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
