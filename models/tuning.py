"""From a model as it was trained to its fastest form on this machine."""

import copy
import logging

import numpy as np
import torch

from .batches import pack
from .encoders.base import Encoder
from .errors import InputError
from .model import Model
from .network import Network
from .quantising import check_gate
from .ragged import bounds_of

log = logging.getLogger(__name__)

_PROBE = "原告于2023年4月在岚屿旗舰店购买了500ml保温杯。 The buyer paid 128 yuan for two of them."
_GPU_BATCH_TOKENS = 98304  # so many that launching the kernels takes a fraction of the time that they run
_TOLERANCE = {"fp32": 0.01, "fp16": 0.03, "bf16": 0.1, "fp8": 0.5, "int8": 0.5}  # relative error of the states


def choose_hardware(device: str | torch.device | None, precision: str) -> tuple[torch.device, str]:
    """Fill in what was left to us, and refuse what this machine can't do."""
    if precision != "auto" and precision not in _TOLERANCE:
        raise InputError(f"unknown precision {precision!r}; choose from auto, {', '.join(_TOLERANCE)}")
    device = torch.device(device or ("cuda" if precision != "int8" and torch.cuda.is_available() else "cpu"))
    if device.type == "cuda":
        device = torch.device("cuda", torch.cuda.current_device() if device.index is None else device.index)
    if precision == "auto":
        return device, "fp16" if device.type == "cuda" else "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"
    if precision == "int8" and device.type != "cpu":
        raise InputError("int8 runs on CPUs; on a GPU use --precision fp8 or auto")
    if precision == "fp8" and (device.type != "cuda" or torch.cuda.get_device_capability(device) < (8, 9)):
        raise InputError("fp8 needs an Ada, Hopper or later GPU; use --precision auto, or int8 on a CPU")
    return device, precision


def tune(model: Model, device: torch.device, precision: str) -> Model:
    """The fast path is checked against the plain one on a probe batch, and the plain one used if they disagree."""
    check_gate(model, precision)
    plain = model.network.to(device).eval()
    layers, head = copy.deepcopy(plain.stack), copy.deepcopy(plain.head)

    def with_encoder(encoder: Encoder, precision: str) -> Model:
        return Model(model.config, Network(model.tokenizer, encoder, layers, head).eval(), model.id, precision)

    reference = with_encoder(plain.encoder, "fp32")
    tuned = with_encoder(plain.encoder.tuned(device, precision), precision)
    tuned.batch_tokens = _GPU_BATCH_TOKENS if device.type == "cuda" else None
    expected = _probe(reference)
    try:
        error = float((_probe(tuned) - expected).norm() / expected.norm())
        if error <= _TOLERANCE[precision]:
            return tuned
        cause = f"differs from the plain one by {error:.1%}"
    except Exception as error:  # a kernel that this machine can't compile or run
        cause = f"failed ({error})"
    log.warning("The fast %s path %s; using the plain fp32 path, which is slower", precision, cause)
    return reference


def _probe(model: Model) -> torch.Tensor:
    """The encoder's states for a few sequences. Whatever the network keeps between calls is made here, alone."""
    device = model.device
    lengths = np.minimum([20, 7, 1] if device.type == "cpu" else [model.config.window, 20, 7, 1], model.config.window)
    ids = np.resize(model.tokenizer.ids(_PROBE), lengths.sum())
    with model.running():
        batch = pack(model.tokenizer, ids, bounds_of(lengths)[:-1], lengths, device)
        model.network.describe(device)
        return model.network.encoder(batch, None).float().cpu()
