"""The one training loop, as each worker runs it."""

import time
from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import distributed

from ...models.errors import InputError
from ...models.model import Model
from . import checkpoints
from .engine import Engine, choose_precision
from .judge import Judge
from .objective import Place
from .schedule import pace
from .trial import Setup

_AGREE_STEPS = 20  # how often the ranks agree on whether to save or stop, which makes them wait for the device
_AVERAGE_STEPS = 4


class Stopped(Exception):
    """The driver no longer wants this run."""


def from_first_rank(value: Any) -> Any:
    box = [value]
    if distributed.get_world_size() > 1:
        distributed.broadcast_object_list(box)
    return box[0]


class Loop:
    """`report` is called on the first rank with the progress, and answers whether to go on."""

    def __init__(self, setup: Setup, device: torch.device, checkpoint: str, report: Callable[..., bool]) -> None:
        self.objective, self.options = setup.objective.to(device), setup.options
        self.checkpoint, self.report = checkpoint, report
        self.epochs, self.per_epoch = self.options.epochs or 1, self.objective.steps
        rank, ranks = distributed.get_rank(), distributed.get_world_size()
        self.place = Place(rank, ranks, device, self.options.seed, self.epochs * self.per_epoch)
        self.precision = choose_precision(self.options, device)
        self.judge = Judge(setup.model, setup.dev, self.precision, self.options.threshold) if rank == 0 else None
        self.step, self.history = 0, list[dict[str, Any]]()
        self.losses = torch.zeros(self.per_epoch, device=device)  # of this epoch's steps
        self.resumed = 0  # the step of the checkpoint that it began from
        self._saved = time.monotonic()

    @property
    def best_epoch(self) -> int:
        """Of equals, the latest."""
        return max(self.history, key=lambda epoch: (epoch["f1"], epoch["epoch"]))["epoch"]

    def run(self) -> Model | None:
        """The best model, on the first rank."""
        moments = self._resume()
        engine = Engine(self.objective, self.options, self.place)
        try:
            inputs = self.objective.inputs(self.step, self.place)
            if moments:
                sample = next(inputs)
                engine.restore(moments, self.step, sample)
                inputs = chain([sample], inputs)
                del moments
            began = time.perf_counter()
            while self.step < self.place.steps and not self._has_stalled():
                self._seed()
                loss = engine.step(next(inputs), pace(self.step, self.place.steps, self.options.warmup))
                self.losses[self.step % self.per_epoch] = loss
                self.step += 1
                closing = self.step % self.per_epoch == 0
                if closing or (self.options.averaging and self.step % _AVERAGE_STEPS == 0):
                    self._average(engine)
                if closing:
                    self._close_epoch(began)
                    began = time.perf_counter()
                if closing or self.place.ranks == 1 or self.step % _AGREE_STEPS == 0:
                    self._confer(engine, closing)
        finally:
            engine.close()
        return self.judge.best() if self.judge else None

    def _seed(self) -> None:
        """Each step has its own random numbers, so a resumed run draws what an unbroken one would."""
        seed = hash((self.place.seed, self.place.rank, self.step)) % 2**63
        torch.default_generator.manual_seed(seed)
        if self.place.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _average(self, engine: Engine) -> None:
        """The average looks back over no more than a quarter of the run so far."""
        memory = min((self.options.averaging or 0) * self.per_epoch, self.step / 4)
        with engine.gathered():
            if self.judge:
                self.judge.follow(min(1.0, _AVERAGE_STEPS / memory) if memory else 1.0)

    def _mean_losses(self) -> torch.Tensor:
        losses = self.losses / self.place.ranks
        if self.place.ranks > 1:
            distributed.all_reduce(losses)
        return losses.cpu()

    def _close_epoch(self, began: float) -> None:
        losses = self._mean_losses()
        seconds, finite, epoch = time.perf_counter() - began, losses[losses.isfinite()], len(self.history) + 1
        if 2 * len(finite) < len(losses):
            raise InputError(f"the loss stopped being a number in epoch {epoch}; lower --learning-rate")
        result = {"epoch": epoch, "loss": finite.mean().item(), "seconds": round(seconds, 3)}
        result |= self.judge.score() if self.judge else {}
        result["scoring_seconds"] = round(time.perf_counter() - began - seconds, 3)
        self.history.append(from_first_rank(result))
        if self.judge and self.best_epoch == epoch:
            self.judge.keep()

    def _has_stalled(self) -> bool:
        """A model that finds nothing yet has not stalled, only not begun."""
        if not self.options.patience or not self.history:
            return False
        best = max(self.history, key=lambda epoch: epoch["f1"])
        return best["f1"] > 0 and len(self.history) - best["epoch"] >= self.options.patience

    def _confer(self, engine: Engine, closing: bool) -> None:
        progress = {"step": self.step, "steps": self.place.steps, "epochs": self.epochs, "history": self.history}
        due = time.monotonic() - self._saved >= self.options.checkpoint_seconds and self.step < self.place.steps
        wanted = self.place.rank > 0 or self.report(progress, closing)
        wanted, due = from_first_rank((wanted, due and (closing or self.step % _AGREE_STEPS == 0)))
        if not wanted:
            raise Stopped
        if due:
            self._save(engine)
            self._saved = time.monotonic()

    def _save(self, engine: Engine) -> None:
        moments, losses = engine.moments(), self._mean_losses()
        with engine.gathered():
            weights = self.objective.state_dict() if self.judge else {}
            weights = {name: tensor.to("cpu", copy=True) for name, tensor in weights.items()}
        if self.judge:
            tensors = {"weights": weights, "moments": moments, "epoch": {"losses": losses}} | self.judge.state()
            checkpoints.write(
                self.checkpoint, checkpoints.Checkpoint({"step": self.step, "history": self.history}, tensors)
            )

    def _resume(self) -> Any:
        """Take on all of the checkpoint, if there is one, but the optimiser's state, which is returned."""
        found = checkpoints.read(self.checkpoint)
        if not found:
            return None
        self.step = self.resumed = found.facts["step"]
        self.history = found.facts["history"]
        self.objective.load_state_dict(found.tensors["weights"])
        self.losses.copy_(found.tensors["epoch"]["losses"])
        if self.judge:
            self.judge.restore(found.tensors)
        return found.tensors["moments"]
