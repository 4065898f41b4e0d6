"""An objective under DeepSpeed: its steps, and its state in a form that no worker count or ZeRO stage shapes."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...models.encoders.base import DTYPES
from .adamw import MOMENTS, ClippedAdamW
from .noise import Noise
from .objective import Objective, Place, Step
from .options import Options
from .schedule import parameter_groups

_EPSILON = 1e-6


def choose_precision(options: Options, device: torch.device) -> str:
    """The precision of the arithmetic. Weights and the optimiser's state are always fp32."""
    if options.precision != "auto":
        return options.precision
    if device.type == "cpu":
        return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"
    return "bf16" if torch.cuda.get_device_capability(device) >= (8, 0) else "fp32" if options.zero else "fp16"


class _Mixed(nn.Module):
    def __init__(self, objective: Objective, device: torch.device, precision: str) -> None:
        super().__init__()
        self.objective, self.kind, self.precision = objective, device.type, precision

    def forward(self, step: Step) -> Tensor:
        mixed = self.precision != "fp32"
        with torch.autocast(self.kind, DTYPES[self.precision] if mixed else None, enabled=mixed):
            loss = self.objective(*step.inputs)
        return loss if step.weight == 1 else loss * step.weight


def _deepspeed(device: torch.device) -> Any:
    os.environ.setdefault("DS_ACCELERATOR", device.type)
    import deepspeed

    # With no optional op marked as usable, none is probed for or compiled, and no compiler is needed.
    deepspeed.ops.__dict__.setdefault("__compatible_ops__", {})
    return deepspeed


class Engine:
    def __init__(self, objective: Objective, options: Options, place: Place) -> None:
        self.zero, self.rank, self.precision = options.zero, place.rank, choose_precision(options, place.device)
        self.noise = Noise(objective.network, options.masking or 0, options.perturbation or 0)
        self.parameters = {name: each for name, each in objective.named_parameters() if each.requires_grad}
        groups, decay = parameter_groups(objective, options), options.weight_decay
        self.optimiser: Any = (
            torch.optim.AdamW(groups, eps=_EPSILON, weight_decay=decay, fused=True)  # ZeRO clips its shards itself
            if options.zero
            else ClippedAdamW(groups, decay, _EPSILON, options.clip)
        )
        config = {
            "train_micro_batch_size_per_gpu": 1,  # DeepSpeed only counts with it
            "gradient_accumulation_steps": self.noise.count,
            "gradient_clipping": options.clip if options.zero else 0.0,
            "zero_optimization": {
                "stage": options.zero,
                "reduce_bucket_size": 25_000_000,
                "stage3_param_persistence_threshold": 4096,
            },
            "torch_autocast": {"enabled": self.precision == "fp16", "dtype": "float16"},  # for its loss scaling
            "timers": {"throughput": {"enabled": False}},  # they wait for the device at every step
        }
        self.deepspeed = _deepspeed(place.device)
        module = _Mixed(objective, place.device, self.precision).train()
        self.engine = self.deepspeed.initialize(model=module, optimizer=self.optimiser, config=config)[0]
        self.engine.enable_backward_allreduce = place.ranks > 1 or options.zero > 0
        if not options.zero:
            self.engine.zero_grad = self.optimiser.zero_grad  # its own walks the whole module tree at every step
            if self.precision != "fp32":
                objective.network.encoder.capture(DTYPES[self.precision])

    def step(self, step: Step, pace: float) -> Tensor:
        """One update, at `pace` times the peak rates. Returns the loss without waiting for it."""
        for group in self.optimiser.param_groups:
            group["lr"] = group["peak"] * pace
        losses = []
        for _ in self.noise.passes():
            loss = self.engine(step)
            self.engine.backward(loss)
            self.engine.step()
            losses.append(loss.detach())
        return losses[0]

    def gathered(self) -> AbstractContextManager[None]:
        """Inside, the parameters are whole under every ZeRO stage. All ranks must enter."""
        return self.deepspeed.zero.GatheredParameters(list(self.engine.module.parameters()), enabled=self.zero == 3)

    def moments(self) -> dict[str, Tensor]:
        """The optimiser's state, whole and on the host. All ranks must call this."""
        self._link_moments()
        whole = self.deepspeed.utils.safe_get_full_optimizer_state if self.zero else self._own_moment
        return {
            f"{key}/{name}": whole(parameter, key).to("cpu", copy=True)
            for name, parameter in self.parameters.items()
            for key in MOMENTS
        }

    def restore(self, moments: Mapping[str, Tensor], steps: int, sample: Step) -> None:
        """Take on what `moments` gave after so many steps. ZeRO makes its shards in its first step: an idle one."""
        if self.zero:
            self.step(sample._replace(weight=0.0), pace=0.0)
            self._link_moments()
        for count in (
            [shard["step"] for shard in self.optimiser.state.values()] if self.zero else [self.optimiser.steps]
        ):
            count.fill_(steps)
        for name, parameter in self.parameters.items():
            for key in MOMENTS:
                self._set_moment(parameter, key, moments[f"{key}/{name}"].to(parameter.device))

    def _own_moment(self, parameter: Tensor, key: str) -> Tensor:
        return self.optimiser.state[parameter][key]

    def _set_moment(self, parameter: Any, key: str, whole: Tensor) -> None:
        if self.zero == 3:
            size = parameter.ds_tensor.numel()
            shard = whole.flatten()[self.rank * size :][:size]
            padded = functional.pad(shard, (0, size - len(shard)))
            self.deepspeed.utils.safe_set_local_optimizer_state(parameter, padded, key)
        elif self.zero:
            self.deepspeed.utils.safe_set_full_optimizer_state(parameter, whole, key)
        else:
            self._own_moment(parameter, key).copy_(whole)

    def _link_moments(self) -> None:
        """ZeRO-1 and 2 tie parameters to their moments when only the first parameter group has any, so do it again."""
        if self.zero in (1, 2):
            self.engine.optimizer._hp_optimizer_states_linked = False
            self.engine.optimizer._lazy_init_hp_params_optimizer_state()

    def close(self) -> None:
        self.engine.destroy()
