"""Auxiliary tasks: who shares what, how they are drawn, and the adversary."""

import os
import subprocess
import sys
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from spanmill.models.batches import Layout
from spanmill.models.config import Tasks
from spanmill.models.errors import InputError
from spanmill.models.layers.highway import Highway
from spanmill.models.presets import PRESETS
from spanmill.models.tasks import Discriminator, reverse_gradient
from spanmill.pipeline.training.auxiliary import objective
from spanmill.pipeline.training.objective import Place
from spanmill.pipeline.training.spec import Auxiliary
from tiny import documents, labelled, new_model

CPU = torch.device("cpu")
TRAIN = documents(40)
CASES = [labelled(f"原告闻砚秋与被告柏景于{day}日", ("person", "柏景")) for day in range(10)]
TITLES = [labelled(each.text, ("first", each.text[0:2])) for each in documents(10, seed=3)]


def tasks_of(paradigm, encoder, *auxiliary):
    model = new_model(paradigm, TRAIN, encoder)
    given = [(Auxiliary(data="file", **settings), docs) for docs, settings in auxiliary]
    return objective(model, model.examples(TRAIN), 8, Tasks(**PRESETS[paradigm]["tasks"]), given, seed=0)


def steps(learnt, count, first=0, rank=0, ranks=1):
    return [step.inputs for step in islice(learnt.inputs(first, Place(rank, ranks, CPU, 0, 100)), count)]


def ids(module):
    return set(map(id, module.parameters()))


def test_gradient_reversal_flips_the_sign():
    inputs = torch.tensor([1.0, -2.0], requires_grad=True)
    outputs = reverse_gradient(inputs, 0.5)
    outputs.square().sum().backward()
    assert torch.equal(outputs, inputs) and torch.equal(inputs.grad, -inputs.detach())


@pytest.mark.parametrize(("strength", "low", "high"), [(0.0, 0.95, 1.0), (1.0, 0.4, 0.62)])
def test_gradient_reversal_drives_the_discriminator_toward_chance(strength, low, high):
    torch.manual_seed(0)
    highway, discriminator, layout = Highway(8, 16), Discriminator(8, 2), Layout(np.full(32, 2), CPU)
    optimiser = torch.optim.Adam([*highway.parameters(), *discriminator.parameters()], 5e-3, betas=(0.5, 0.99))
    marks, right = torch.eye(8)[0] * torch.tensor([[-2.0], [2.0]]), []  # the first channel gives the task away
    for _ in range(500):
        states = [highway(torch.randn(layout.tokens, 8) + mark) for mark in marks]
        sum(discriminator(each, layout, task, strength) for task, each in enumerate(states)).backward()
        right += [(discriminator.logits(each, layout).argmax(1) == task) for task, each in enumerate(states)]
        optimiser.step()
        optimiser.zero_grad()
    assert low <= torch.cat(right[-200:]).float().mean() <= high


def test_the_adversary_reaches_the_shared_highway_and_not_the_private_ones(tiny_encoder):
    learnt = tasks_of("adversarial", tiny_encoder, (CASES, {"share": 1})).train()
    learnt.weights = [0.0, 0.0]
    torch.nn.init.normal_(learnt.discriminator.project.weight)
    learnt(*steps(learnt, 1, first=50)[0]).backward()
    main, other = learnt.network.stack[-1], learnt.others[0].stack[-1]
    assert main.shared is other.shared and main.private is not other.private
    assert main.shared.up.weight.grad.any() and learnt.network.encoder.words.weight.grad.any()
    assert not main.private.up.weight.grad.any() and not other.private.up.weight.grad.any()


def test_the_default_task_is_words_and_the_model_holds_the_main_task_alone(tiny_encoder):
    learnt = tasks_of("multi-task", tiny_encoder)
    assert learnt.tasks[0].examples.corpus.types == ("word",)
    assert learnt.others[0].encoder is learnt.network.encoder
    plain = new_model("crf", TRAIN, tiny_encoder).network.state_dict()
    assert {k: v.shape for k, v in learnt.network.state_dict().items()} == {k: v.shape for k, v in plain.items()}


def test_with_mrc_every_task_asks_and_other_sets_warm_the_models_own_head(tiny_encoder):
    words = tasks_of("multi-task-mrc", tiny_encoder)
    assert len(words.others[0].head.questions) == 1 and not ids(words.others[0].head) & ids(words.network.head)
    people = tasks_of("multi-task-mrc", tiny_encoder, (CASES, {"descriptions": {"person": "人名"}}))
    assert ids(people.others[0].head) == ids(people.network.head)
    assert people.others[0].head.questions[0].tolist() == people.network.tokenizer.ids("人名").tolist()


def test_each_task_has_its_own_share_batch_size_and_weight(tiny_encoder):
    given = (CASES, {"share": 0.25, "batch_size": 3, "weight": 2}), (TITLES, {"share": 1, "batch_size": 5})
    learnt = tasks_of("multi-task", tiny_encoder, *given).eval()
    drawn = steps(learnt, 200)
    sizes = Counter((lesson.task, len(lesson.batch.windows)) for lessons, _ in drawn for lesson in lessons)
    assert sizes == {(0, 8): 200, (1, 3): pytest.approx(50, abs=15), (2, 5): 200}
    lessons = next(lessons for lessons, _ in drawn if len(lessons) == 3)
    each = [network(*lesson[1:3]) for network, lesson in zip([learnt.network, *learnt.others], lessons, strict=True)]
    torch.testing.assert_close(learnt(lessons, 0.0), each[0] + 2 * each[1] + 0.5 * each[2])


def test_every_rank_runs_the_same_tasks_also_after_resuming(tiny_encoder):
    learnt = tasks_of("multi-task", tiny_encoder, (CASES, {"batch_size": 1}), (TITLES, {}))
    runs = steps(learnt, 30, 0, 0, 2)[10:], steps(learnt, 20, 10, 1, 2)
    first, second = ([[lesson.task for lesson in lessons] for lessons, _ in run] for run in runs)
    assert first == second and len(set(map(tuple, first))) == 4


@pytest.mark.parametrize(
    ("paradigm", "settings", "low", "high"),
    [("cross-domain", {}, 1, 1), ("multi-task", {"similarity": "weight"}, 0.75, 0.97), ("multi-task", {}, 0.4, 0.6)],
)
def test_similarity_prefers_texts_like_the_main_tasks(paradigm, settings, low, high, tiny_encoder):
    task = tasks_of(paradigm, tiny_encoder, (CASES + TITLES, settings | {"share": 1, "batch_size": 1000})).tasks[0]
    assert low <= (task.draw(np.random.default_rng(0)) >= len(CASES)).mean() <= high


def test_a_task_without_labels_is_refused(tiny_encoder):
    with pytest.raises(InputError, match="--auxiliary"):
        tasks_of("cross-domain", tiny_encoder)
    with pytest.raises(InputError, match="file: no entity"):
        tasks_of("multi-task", tiny_encoder, ([labelled("包邮")], {}))


def test_two_workers_learn_the_weights_that_one_does(tiny_encoder, tmp_path):
    command = [sys.executable, Path(__file__).with_name("task_worker.py"), tmp_path, tiny_encoder]
    shared = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    processes = [
        subprocess.Popen(command, env=shared | {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": ranks})
        for rank, ranks in ("01", "02", "12")
    ]
    try:
        assert [process.wait(300) for process in processes] == [0, 0, 0]
    finally:
        for process in processes:
            process.kill()
    for paradigm in ("adversarial", "multi-task-mrc"):
        before, one, *two = (
            load_file(tmp_path / f"{paradigm}-{run}") for run in ("before", "0-of-1", "0-of-2", "1-of-2")
        )
        assert all(not torch.equal(before[name], one[name]) for name in one)
        for weights in two:
            torch.testing.assert_close(weights, one, atol=3e-4, rtol=0)
