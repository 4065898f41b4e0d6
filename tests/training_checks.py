"""The kernels of training against autograd and the library's optimiser. test_kernels.py runs this."""

import copy

import numpy as np
import pytest
import torch
from kernel_checks import CPU, DEVICE, error
from spanmill.models.batches import Layout
from spanmill.models.encoders import bert, graphs
from spanmill.pipeline.training.adamw import ClippedAdamW

DTYPE = torch.float16 if DEVICE == CPU else torch.bfloat16  # the interpreter can't multiply bf16
TOLERANCE = 0.004 if DEVICE == CPU else 0.03


@pytest.fixture(autouse=True)
def recorder(monkeypatch):
    """Without a GPU, a function stands in for its graph, and batches are filled less: each row is interpreted."""
    if DEVICE == CPU:
        monkeypatch.setattr(graphs, "_DUMMY", 16)
        monkeypatch.setattr(graphs, "recorder", lambda: lambda function: function)


def new_blocks(layers, dropout):
    torch.manual_seed(0)
    sizes = {"vocabulary": 1, "width": 96, "layers": layers, "heads": 3, "inner_width": 160, "positions": 1}
    blocks = torch.nn.ModuleList(bert.Block(bert.Config(name="", dropout=dropout, **sizes)) for _ in range(layers))
    for weight in blocks.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return blocks


def test_graphs_give_the_gradients_of_plain_steps():
    plain = new_blocks(2, dropout=0.0)
    fused = copy.deepcopy(plain).to(DEVICE)
    replay = graphs.Graphs(list(fused), DTYPE)
    # The calls of each backward pass: two at once, one too large for its slot, and a shape that was recorded.
    for number, calls in enumerate([[[40, 5, 1], [9]], [[140, 33]], [[3, 7]], [[12, 2]]]):
        if number == 2:
            for blocks in (plain, fused):
                blocks.zero_grad()
                blocks[1].up.weight.data.mul_(1.5)
        pairs, loss = [], 0
        for lengths in map(np.array, calls):
            inputs, direction = torch.randn(2, lengths.sum(), 96)
            ours, theirs = inputs.to(DEVICE, copy=True).requires_grad_(), inputs.requires_grad_()
            got, expected = replay(ours, Layout(lengths, DEVICE)), theirs
            for block in plain:
                expected = block(expected, Layout(lengths, CPU))
            assert error(got.detach(), expected.detach()) < TOLERANCE
            loss = loss + ((got.cpu() + expected) * direction).sum()
            pairs.append((ours, theirs))
        loss.backward()
        for ours, theirs in [*pairs, *zip(fused.parameters(), plain.parameters(), strict=True)]:
            assert error(ours.grad, theirs.grad) < TOLERANCE
    assert len(replay.slots) == 2


def test_the_gradient_follows_the_dropout_of_its_own_pass():
    replay = graphs.Graphs(list(new_blocks(1, dropout=0.3).to(DEVICE)), torch.float16)
    layout = Layout(np.array([40, 6]), DEVICE)
    inputs, direction = torch.randn(2, layout.tokens, 96, device=DEVICE)

    def loss(values, seed=0):
        torch.manual_seed(seed)
        return (replay(values, layout) * direction).sum()

    loss(inputs.requires_grad_()).backward()
    kept = next(iter(replay.slots[0].recordings.values())).run.kept["down.slopes"][0, : layout.tokens]
    assert (kept == 0).float().mean().item() == pytest.approx(0.3, abs=0.03)
    step = 0.3 * inputs.grad / inputs.grad.norm()
    rise = loss(inputs + step).item() - loss(inputs - step).item()
    assert rise == pytest.approx(0.6 * inputs.grad.norm().item(), rel=0.01)
    assert loss(inputs).item() == loss(inputs).item() != loss(inputs, seed=1).item()


def test_the_optimiser_kernel_agrees_with_the_plain_one():
    torch.manual_seed(0)
    plain = [torch.randn(shape, requires_grad=True) for shape in [(70, 50), (7,), (2,), (2048,)]]
    ours = [each.detach().to(DEVICE, copy=True).requires_grad_() for each in plain]
    optimisers = [
        ClippedAdamW([{"params": each[:1], "lr": 0.1}, {"params": each[1:], "lr": 0.01}], 0.1, 1e-6, clip=1.0)
        for each in (plain, ours)
    ]
    optimisers[1].use_kernel()
    for scale in (10, 0.001, float("nan"), 1):
        for index in (0, 1, 3):
            plain[index].grad = scale * torch.randn_like(plain[index])
            ours[index].grad = plain[index].grad.to(DEVICE, copy=True)
        for optimiser in optimisers:
            optimiser.step()
        torch.testing.assert_close([each.cpu() for each in ours], plain, atol=2e-5, rtol=0)
