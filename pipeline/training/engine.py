"""An objective under DeepSpeed: its steps, and its state in a form that no worker count or ZeRO stage shapes."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from ...models.encoders.base import DTYPES
from .noise import Noise
from .objective import Objective, Place, Step
from .options import Options
from .schedule import parameter_groups

_MOMENTS = ("exp_avg", "exp_avg_sq")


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
    vars(deepspeed.ops).setdefault("__compatible_ops__", {})
    return deepspeed


class Engine:
    def __init__(self, objective: Objective, options: Options, place: Place) -> None:
        self.zero, self.clip, self.precision = options.zero, options.clip, choose_precision(options, place.device)
        self.noise = Noise(objective.network, options.masking or 0, options.perturbation or 0)
        self.parameters = {name: each for name, each in objective.named_parameters() if each.requires_grad}
        self._trained = list(self.parameters.values())
        self.optimiser: Any = torch.optim.AdamW(
            parameter_groups(objective, options), weight_decay=options.weight_decay, eps=1e-6, fused=True
        )
        own_clipping = not options.zero and self.precision != "fp16"
        if own_clipping:
            self.optimiser.register_step_pre_hook(self._clip)
        config = {
            "train_micro_batch_size_per_gpu": 1,  # DeepSpeed only counts with it
            "gradient_accumulation_steps": self.noise.count,
            "gradient_clipping": 0.0 if own_clipping else options.clip,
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
        if options.zero < 3:
            objective.network.encoder.capture()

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

    def _clip(self, *_: Any) -> None:
        """Has the fused update scale the gradients as it reads them, and skip a step whose norm is not finite."""
        gradients = [each.grad for each in self._trained if each.grad is not None]
        norm = torch.stack(torch._foreach_norm(gradients)).norm()
        self.optimiser.grad_scale = (norm / self.clip).clamp(min=1)
        self.optimiser.found_inf = (~norm.isfinite()).float()

    def gathered(self) -> AbstractContextManager[None]:
        """Inside, the parameters are whole under every ZeRO stage. All ranks must enter."""
        return self.deepspeed.zero.GatheredParameters(list(self.engine.module.parameters()), enabled=self.zero == 3)

    def moments(self, steps: int) -> dict[str, Tensor]:
        """The optimiser's state after so many steps, whole and on the host. All ranks must call this."""
        state = {}
        for name, parameter in self.parameters.items():
            if self.zero:
                whole = self.deepspeed.utils.safe_get_full_optimizer_state
                own = {key: whole(parameter, key) for key in _MOMENTS} | {"step": torch.tensor(float(steps))}
            else:
                own = self.optimiser.state.get(parameter, {})  # empty until its task has had a step
            state |= {f"{key}/{name}": value.to("cpu", copy=True) for key, value in own.items()}
        return state

    def restore(self, state: Mapping[str, Tensor], steps: int, sample: Step) -> None:
        """Take on what `moments` gave. ZeRO lays out its shards in its first step, so it gets an idle one."""
        if self.zero:
            self.step(sample._replace(weight=0.0), pace=0.0)
            for shard in self.optimiser.state.values():
                shard["step"].fill_(steps)
        for name, parameter in self.parameters.items():
            if f"step/{name}" not in state:
                continue
            own = {key: state[f"{key}/{name}"].to(parameter.device, copy=True) for key in (*_MOMENTS, "step")}
            if self.zero:
                for key in _MOMENTS:
                    self.deepspeed.utils.safe_set_full_optimizer_state(parameter, own[key], key)
            else:
                self.optimiser.state[parameter] = own

    def close(self) -> None:
        self.engine.destroy()
