"""One of two workers of test_kernels.py. The fused passes bypass autograd, and DeepSpeed must still average them."""

import copy
import os
import sys
from datetime import timedelta

import torch
from spanmill.models.encoders import graphs
from spanmill.pipeline.training.engine import Engine
from spanmill.pipeline.training.objective import Place, Supervised
from spanmill.pipeline.training.options import Options
from spanmill.pipeline.training.schedule import settled
from tiny import documents, new_model
from torch import distributed


def gradient(model, place):
    """What the optimiser is given in a perturbed step, which has two passes."""
    objective, seen = Supervised(model.examples(documents(4)), 4), []
    options = settled(Options(output="unused", precision="fp32", perturbation=0.1, masking=0), model, 4)
    engine = Engine(objective, options, place)
    weights = list(model.network.encoder.blocks.parameters())
    engine.optimiser.step = lambda: seen.extend(weight.grad.flatten().clone() for weight in weights)
    engine.step(next(objective.inputs(0, place)), pace=1.0)
    return torch.cat(seen)


def main(store, encoder):
    place = Place(int(os.environ["RANK"]), 2, torch.device("cpu"), seed=0, steps=1)
    group = {"store": distributed.FileStore(store, 2), "rank": place.rank, "world_size": 2}
    distributed.init_process_group("gloo", timeout=timedelta(seconds=120), **group)
    plain = new_model("crf", documents(4), encoder, head={"dropout": 0.0})
    fused = copy.deepcopy(plain)
    graphs.recorder, graphs._DUMMY = lambda: lambda function: function, 16
    replay = fused.network.encoder._graphs = graphs.Graphs(fused.network.encoder.stack, torch.float16)
    got, expected = gradient(fused, place), gradient(plain, place)
    assert replay.slots and (got - expected).norm() < 0.01 * expected.norm()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # a gloo thread that is still alive can abort the interpreter's shutdown
