"""A worker of test_tasks.py: it trains with two auxiliary tasks in the real loop, and saves every weight."""

import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
from safetensors.torch import save_file
from spanmill.models.config import Tasks
from spanmill.models.segmentation import segmented
from spanmill.pipeline.training.auxiliary import objective
from spanmill.pipeline.training.loop import Loop
from spanmill.pipeline.training.options import Options
from spanmill.pipeline.training.schedule import settled
from spanmill.pipeline.training.spec import Auxiliary
from spanmill.pipeline.training.trial import Setup
from tiny import documents, labelled, new_model
from torch import distributed


def weights(module):
    return {name: weight.detach().clone() for name, weight in module.named_parameters()}


def main(folder, encoder, rank, ranks):
    store = distributed.FileStore(str(folder / f"store-{ranks}"), ranks)
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=ranks, timeout=timedelta(seconds=120))
    train, people = documents(20), [labelled("原告闻砚秋", ("person", "闻砚秋")), labelled("柏景", ("person", "柏景"))]
    auxiliary = [(Auxiliary(data="words"), segmented(train)), (Auxiliary(data="people", batch_size=1), people)]
    for paradigm in ("adversarial", "multi-task-mrc"):
        model = new_model(paradigm, train, encoder, head={"dropout": 0.0})
        tasks = Tasks(adversarial=paradigm == "adversarial")
        learnt = objective(model, model.examples(train), 7, tasks, auxiliary, seed=0)
        if ranks == 1:
            save_file(weights(learnt), folder / f"{paradigm}-before")
        options = Options(output="unused", epochs=3, zero=2, precision="fp32", perturbation=0, masking=0)
        setup = Setup(model, learnt, train[:2], settled(options, model, len(train)))
        Loop(setup, torch.device("cpu"), str(folder / "checkpoint"), lambda *_: True).run()
        save_file(weights(learnt), folder / f"{paradigm}-{rank}-of-{ranks}")
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    os._exit(0)  # a gloo thread that is still alive can abort the interpreter's shutdown
