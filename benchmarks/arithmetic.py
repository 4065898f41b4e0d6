"""The time that a model's matrix products alone would take, at the rate that this device reaches on a large one."""

import time
from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from math import prod
from pathlib import Path
from typing import Any

import torch
from spanmill.models import saving
from spanmill.models.batches import wait
from spanmill.models.encoders.base import DTYPES
from spanmill.models.model import Model
from spanmill.models.tuning import choose_hardware
from torch.utils.flop_counter import FlopCounterMode

SAMPLE_CHARS = 800


def _attention(query: Sequence[int], key: Sequence[int], *_: Any, **__: Any) -> int:
    return 4 * prod(query) * key[-2]


def _lstm(inputs: Sequence[int], of_input: Sequence[int], of_state: Sequence[int], *_: Any, **__: Any) -> int:
    return 2 * prod(inputs[:-1]) * (prod(of_input) + prod(of_state))


UNCOUNTED = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention,
    torch.ops.aten.mkldnn_rnn_layer: _lstm,
}


@cache
def operations_a_second() -> float:
    device, precision = choose_hardware(None, "auto")
    size = 8192 if device.type == "cuda" else 2048
    matrix, times = torch.randn(size, size, device=device).to(DTYPES[precision]), []
    for _ in range(6):
        began = time.perf_counter()
        matrix @ matrix.T
        wait(device)
        times.append(time.perf_counter() - began)
    return 2 * size**3 / min(times)


def seconds_a_char(folder: Path, texts: Sequence[str]) -> float:
    """Counted on the plain network, over the first texts or the start of a long one."""
    count = 1 + sum(total < SAMPLE_CHARS for total in accumulate(map(len, texts)))
    sample, plain = [text[:SAMPLE_CHARS] for text in texts[:count]], saving.read(folder)
    model = Model(plain.config, plain.network.requires_grad_(False), precision=choose_hardware("cpu", "auto")[1])
    model.tables(["a"])  # what it computes once is not counted
    with FlopCounterMode(display=False, custom_mapping=UNCOUNTED) as counter:
        model.tables(sample)
    return counter.get_total_flops() / sum(map(len, sample)) / operations_a_second()
