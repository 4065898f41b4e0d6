"""A small encoder that starts as near to a large one as its size allows.

It keeps the first layers, and in them the channels, heads and neurons that carry the most on sample texts. Each
product is then fitted by least squares to give the large one's outputs from its own inputs, which makes up for much
of what was dropped.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from .batches import Batch, Layout
from .encoders import bert
from .encoders.base import Encoder

_RIDGE = 0.1  # imagined samples for each input, which agree with the weights as they are


@torch.no_grad()
def fit_linear(linear: nn.Linear, inputs: Tensor, targets: Tensor) -> None:
    """Ridge regression toward the present weights, so that inputs which the samples lack keep their effect."""
    mean, errors = inputs.float().mean(0), targets.float() - linear(inputs.float())
    centred = inputs.float() - mean
    gram = (centred.T @ centred).double()
    gram.diagonal().add_(_RIDGE * gram.trace() / len(inputs) + 1e-6)
    change = torch.linalg.solve(gram, (centred.T @ errors).double()).T.float()  # [outputs, inputs]
    linear.weight += change
    linear.bias += errors.mean(0) - change @ mean


def _fit_norm(norm: nn.LayerNorm, inputs: Tensor, targets: Tensor) -> None:
    normal = functional.layer_norm(inputs, norm.normalized_shape, eps=norm.eps)
    centred = normal - normal.mean(0)
    norm.weight.copy_(((centred * targets).mean(0) + 1e-4 * norm.weight) / (centred.square().mean(0) + 1e-4))
    norm.bias.copy_(targets.mean(0) - norm.weight * normal.mean(0))


@torch.no_grad()
def shrink(teacher: Encoder, config: bert.Config, sample: Batch) -> bert.Bert:
    """Of a teacher outside the BERT family, only the token embeddings can be kept."""
    student = bert.Bert(config).to(sample.ids.device).eval()
    if not isinstance(teacher, bert.Bert):
        return _fresh(student, teacher)
    layout, blocks = sample.inputs, teacher.eval().stack[: config.layers]
    states = [teacher.embed(sample, None)]
    for block in blocks:
        states.append(block(states[-1], layout))
    channels = _greatest(torch.stack([each.square().mean(0) for each in states]).sum(0), config.width)
    for name in ("words", "positions", "segments"):
        getattr(student, name).weight.copy_(getattr(teacher, name).weight[:, channels])
    _imitate(student.norm, teacher.norm, channels, channels, states[0])
    hidden = student.embed(sample, None)
    for own, block, inputs in zip(student.stack, blocks, states, strict=False):
        hidden = _shrink_block(own, block, hidden, inputs, layout, channels)
    return student


def _shrink_block(
    own: bert.Block, block: bert.Block, hidden: Tensor, inputs: Tensor, layout: Layout, channels: Tensor
) -> Tensor:
    seen: dict[nn.Module, Any] = {}  # each module's input and output
    hooks = [each.register_forward_hook(lambda m, i, o: seen.update({m: (i[0], o)})) for each in block.children()]
    block(inputs, layout)
    for hook in hooks:
        hook.remove()
    width = inputs.shape[1]
    places = torch.arange(width, device=inputs.device).view(block.heads, -1)
    mixed = places[_greatest(_effect(block.mix, seen[block.mix][0])[places].sum(1), own.heads)].flatten()
    neurons = _greatest(_effect(block.down, seen[block.down][0]), own.up.out_features)
    kept = {  # outputs and inputs
        "qkv": (torch.cat([mixed, mixed + width, mixed + 2 * width]), channels),
        "mix": (channels, mixed),
        "mix_norm": (channels, channels),
        "up": (neurons, channels),
        "down": (channels, neurons),
        "down_norm": (channels, channels),
    }
    for name, (outputs, sources) in kept.items():
        theirs = getattr(block, name)
        _imitate(getattr(own, name), theirs, outputs, sources, seen[theirs][1])
    return own(hidden, layout)


def _imitate(own: Any, theirs: Any, outputs: Tensor, inputs: Tensor, results: Tensor) -> None:
    """Give a product or a norm a slice of their weights, and fit it to their results when it first gets inputs."""
    linear = isinstance(own, nn.Linear)
    own.weight.copy_(theirs.weight[outputs][:, inputs] if linear else theirs.weight[outputs])
    own.bias.copy_(theirs.bias[outputs])

    def fit(_: nn.Module, given: tuple[Tensor]) -> None:
        hook.remove()
        (fit_linear if linear else _fit_norm)(own, given[0], results[:, outputs])

    hook = own.register_forward_pre_hook(fit)


def _effect(linear: nn.Linear, inputs: Tensor) -> Tensor:
    """How much of the output's variance comes from each input."""
    return inputs.var(0, correction=0) * linear.weight.square().sum(0)


def _greatest(values: Tensor, count: int) -> Tensor:
    return values.topk(count).indices.sort().values


def _fresh(student: bert.Bert, teacher: Encoder) -> bert.Bert:
    for module in student.modules():
        if isinstance(module, nn.Linear | nn.LayerNorm):
            module.reset_parameters()
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.normal_(module.weight, std=0.02)
    words = student.words.weight
    for table in (module.weight for module in teacher.modules() if isinstance(module, nn.Embedding)):
        if len(table) >= len(words):
            columns = min(table.shape[1], words.shape[1])
            words[:, :columns] = table[: len(words), :columns] * (0.04 / table.std())
            break
    return student
