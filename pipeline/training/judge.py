"""The copy of the network that is scored on the dev set: a moving average of the weights, and the best so far."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ...models.documents import Document
from ...models.model import Model
from .finishing import calibrate


class Judge:
    """Make it before DeepSpeed takes the network, and call `follow` while the network's parameters are whole."""

    def __init__(self, model: Model, dev: Sequence[Document], precision: str, threshold: bool) -> None:
        network = copy.deepcopy(model.network, {id(model.tokenizer): model.tokenizer}).requires_grad_(False)
        self.model, self.dev, self.threshold = Model(model.config, network, precision=precision), dev, threshold
        self._live, self._own = list(model.network.parameters()), list(network.parameters())
        self._buffers = list(zip(network.buffers(), model.network.buffers(), strict=True))
        self._best = copy.deepcopy(network.state_dict())

    @torch.no_grad()
    def follow(self, share: float) -> None:
        """Move the copy's weights this share of the way to the network's."""
        torch._foreach_lerp_(self._own, self._live, share)  # pyright: ignore[reportArgumentType, reportCallIssue]

    def score(self) -> dict[str, Any]:
        for own, live in self._buffers:
            own.copy_(live)
        self.model.network.eval()  # drops what it has cached from other weights
        result = calibrate(self.model, self.dev, self.threshold)[1]
        return {name: result[name] for name in ("f1", "precision", "recall")}

    def keep(self) -> None:
        for name, tensor in self.model.network.state_dict().items():
            self._best[name].copy_(tensor)

    def best(self) -> Model:
        """Calibrated."""
        self.model.network.load_state_dict(self._best)
        self.model.network.eval().requires_grad_(True)
        return calibrate(self.model, self.dev, self.threshold)[0]

    def state(self) -> dict[str, Mapping[str, Tensor]]:
        return {"average": self.model.network.state_dict(), "best": self._best}

    def restore(self, state: Mapping[str, Mapping[str, Tensor]]) -> None:
        self.model.network.load_state_dict(state["best"])
        self.keep()
        self.model.network.load_state_dict(state["average"])
