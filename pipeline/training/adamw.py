"""AdamW with gradient clipping, in a few launches and with no wait for the device.

On a GPU the library's own class spends longer sorting its tensors in Python than the update takes.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

MOMENTS = ("exp_avg", "exp_avg_sq")


class ClippedAdamW(torch.optim.Optimizer):
    """A step whose gradient is not finite changes no weight. All parameters share one count of steps."""

    def __init__(self, groups: list[dict[str, Any]], weight_decay: float, eps: float, clip: float) -> None:
        super().__init__(groups, {})
        self.clip = clip
        self.fixed = {"beta1": 0.9, "beta2": 0.999, "weight_decay": weight_decay, "eps": eps}
        self.steps = self.param_groups[0]["params"][0].new_zeros(())
        self._rows: list[list[tuple[Tensor, ...]]] = []  # by group: each parameter with its moments
        for group in self.param_groups:
            for parameter in group["params"]:
                self.state[parameter] = {key: torch.zeros_like(parameter) for key in MOMENTS}
            self._rows.append([(each, *self.state[each].values()) for each in group["params"]])
        self._kernel = None
        if self.steps.is_cuda:
            self.use_kernel()

    def use_kernel(self) -> None:
        from ...models.kernels.adamw import Updater

        self._kernel = Updater([row for rows in self._rows for row in rows])

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        self.steps += 1
        if self._kernel:
            rates = np.repeat([group["lr"] for group in self.param_groups], list(map(len, self._rows)))
            return self._kernel(rates, self.steps, self.clip, **self.fixed)
        used = [[(*row, gradient) for row in rows if (gradient := row[0].grad) is not None] for rows in self._rows]
        norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm([row[-1] for rows in used for row in rows])))
        scaling = {"grad_scale": (norm / self.clip).clamp_(min=1), "found_inf": (~norm.isfinite()).float()}
        options: dict[str, Any] = self.fixed | scaling | {"amsgrad": False, "maximize": False}
        for group, rows in zip(self.param_groups, used, strict=True):
            if rows:
                weights, means, squares, gradients = zip(*rows, strict=True)
                steps = [self.steps] * len(rows)
                torch._fused_adamw_(weights, gradients, means, squares, [], steps, lr=group["lr"], **options)
