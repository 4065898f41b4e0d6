"""What a Ray Train worker does: it runs trials, one after another, until none is left."""

import gc
import os
import time
import traceback
from contextlib import suppress
from typing import Any

import ray
import ray.train
import torch
from ray.train.torch import get_device
from torch import distributed

from ...models.errors import InputError
from .. import storage
from ..credentials import redact
from ..evaluation import evaluate
from .launch import node_cores
from .loop import Loop, Stopped, from_first_rank
from .options import Options
from .session import Session
from .trial import Setup, Trial


def work(config: dict[str, Any]) -> None:
    session: Session = config["session"]
    with suppress(OSError):
        os.chdir(config["folder"])  # a spec's relative paths mean what they meant to the driver
    device, first = _take_device(config["lanes"]), distributed.get_rank() == 0
    trials: list[Trial] = ray.get(config["trials"])
    gc.freeze()  # the collector need not walk the documents again and again
    for index, trial in enumerate(trials):
        if not from_first_rank(first and session.claim(index, config["lane"])):
            continue
        try:
            outcome = {"record": run_trial(trial, device, session, index)}
        except Stopped:
            return
        except InputError as error:
            outcome = {"error": str(error), "refused": True}
        except Exception as error:
            if isinstance(error, OSError) or distributed.get_world_size() > 1:
                raise  # the storage or another worker may have failed, so Ray Train starts us again
            outcome = {"error": redact(traceback.format_exc()), "refused": False}
            if isinstance(error, torch.OutOfMemoryError):
                outcome = {"error": "the GPU has too little memory for this run; lower --batch-size", "refused": True}
        if first or "error" in outcome:
            session.post(index, outcome)
            if "record" in outcome:
                storage.remove_folder(trial.state)
        if index + 1 < len(trials):
            _release_memory(device)


def _release_memory(device: torch.device) -> None:
    gc.collect()
    if device.type == "cuda":
        torch.cuda.synchronize()  # raises if a failure has left the device unusable
        torch.cuda.empty_cache()


def _take_device(lanes: int) -> torch.device:
    device = get_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
        os.environ["LOCAL_RANK"] = str(device.index)  # which DeepSpeed reads as the device's index
    share = node_cores() // (lanes * ray.train.get_context().get_local_world_size())
    torch.set_num_threads(max(1, min(share, 4) if device.type == "cuda" else share))
    return device


def _prepared(trial: Trial) -> Setup:
    """If one rank refuses the input, all do, or the others would wait for it."""
    setup, refusals = None, list[Any]([None] * distributed.get_world_size())
    try:
        setup = trial.prepare()
    except InputError as error:
        refusals[0] = str(error)
    if len(refusals) > 1:
        distributed.all_gather_object(refusals, refusals[0])
    if setup is None or any(refusals):
        raise InputError(next(filter(None, refusals)))
    return setup


def run_trial(
    trial: Trial, device: torch.device, session: Session, index: int = 0, stage: str = ""
) -> dict[str, Any] | None:
    """Train, and on the first rank conclude and return the record. Needs a process group, and nothing of Ray."""
    began = time.perf_counter()
    for number, teacher in enumerate(trial.teachers, 1):
        while not from_first_rank(teacher.is_done()):  # the other ranks wait here for it to be saved
            run_trial(teacher, device, session, index, f"teacher {number} of {len(trial.teachers)}")
            _release_memory(device)
    setup = _prepared(trial)
    warnings = list[str](setup.record.get("warnings", ()))
    about = {"paradigm": setup.model.config.paradigm, "reason": setup.record.get("reason"), "warnings": warnings}
    about |= {"stage": stage}

    def report(progress: dict[str, Any], urgent: bool) -> bool:
        return session.report(index, progress | about | {"resumed_from_step": loop.resumed}, urgent)

    loop = Loop(setup, device, trial.checkpoint, report)
    model = loop.run()
    if not model:
        return None
    dev = evaluate(model, setup.dev)
    if not dev["predicted"]:
        warnings.append("the model predicts no entity on the dev set; train it for more epochs, or on more data")
    record = {
        "paradigm": model.config.paradigm,
        "encoder": getattr(model.config.encoder, "name", model.config.encoder.kind),
        "identity": trial.identity,
        "dev_f1": dev["f1"],
        "dev_documents": len(setup.dev),
        "best_epoch": loop.best_epoch,
        "steps": loop.step,
        "resumed_from_step": loop.resumed,
        "seconds": round(time.perf_counter() - began, 2),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "options": setup.options.model_dump(mode="json", include=Options.model_fields.keys() - {"output", "overwrite"})
        | {"precision": loop.precision},
        "history": loop.history,
        "dev": dev,
    }
    return trial.conclude(model, setup.dev, record | setup.record | {"warnings": warnings})
