"""`compare`: several paradigms and seeds on one data set, ranked by dev F1, beside their extraction speed."""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from ... import models
from ...models.documents import Document
from ...models.errors import InputError
from .. import cluster, model_store, storage
from ..evaluation import documents_per_second, predict, tally
from . import launch
from .data import Data
from .spec import CompareSpec, TrainSpec
from .train import Training

COMPARISON = "comparison.json"

_RESAMPLES = 2000


def compare(
    spec: CompareSpec, warn: Callable[[str], None] = lambda message: None, progress: launch.Progress | None = None
) -> dict[str, Any]:
    """Each model is saved in OUTPUT/PARADIGM/seed-N. Those that are there already are not trained again."""
    began, data, output = time.perf_counter(), Data.read(spec), storage.absolute(spec.output)
    shared = {name: getattr(spec, name) for name in TrainSpec.model_fields}
    trials = {
        (paradigm, seed): Training(
            TrainSpec(**shared | {"paradigm": paradigm, "seed": seed, "output": f"{output}/{paradigm}/seed-{seed}"}),
            data,
        )
        for seed in range(spec.seed, spec.seed + spec.seeds)
        for paradigm in spec.paradigm
    }
    for warning in dict.fromkeys(warning for trial in trials.values() for warning in trial.warnings):
        warn(warning)
    waiting = [key for key, trial in trials.items() if not trial.is_done()]
    failures: dict[tuple[str, int], str] = {}
    with launch.holding(output, [trials[key] for key in waiting]), cluster.connect():
        if waiting:
            with closing(launch.run_all([trials[key] for key in waiting], output, spec, spec.parallel)) as news:
                for index, status in (item for item in news if item[1]):
                    if progress:
                        progress("{}, seed {}".format(*waiting[index]), status)
                    if "error" in status:
                        failures[waiting[index]] = status["error"].strip().splitlines()[-1]
        folders = {
            paradigm: {
                seed: each.output
                for (name, seed), each in trials.items()
                if name == paradigm and (name, seed) not in failures
            }
            for paradigm in spec.paradigm
        }
        results = _measure_all({name: seeds for name, seeds in folders.items() if seeds}, data.dev, spec)
    if not results:
        raise InputError(f"no model could be trained: {next(iter(failures.values()))}")
    comparison = {
        "results": sorted(results, key=lambda result: -result["f1"]),
        "failures": [{"paradigm": name, "seed": seed, "error": error} for (name, seed), error in failures.items()],
        "encoder": next((trial.source.name for trial in trials.values() if trial.source), None),
        "dev_documents": len(data.dev),
        "trained": len(waiting) - len(failures),
        "skipped": len(trials) - len(waiting),
        "seconds": round(time.perf_counter() - began, 2),
    }
    storage.write_bytes(storage.join(output, COMPARISON), json.dumps(comparison, ensure_ascii=False, indent=1).encode())
    return comparison


def _measure_all(
    folders: dict[str, dict[int, str]], dev: Sequence[Document], spec: CompareSpec
) -> list[dict[str, Any]]:
    """In one process, once training is over, so that the speeds are of one device with nothing else on it."""
    import ray

    gpus = 0 if spec.gpus_per_worker == 0 else min(1, cluster.resources().gpus)

    def measure_all() -> list[dict[str, Any]]:
        import torch

        torch.set_num_threads(launch.node_cores())
        return [_measure(name, seeds, dev, "cuda" if gpus else "cpu") for name, seeds in folders.items()]

    return ray.get(ray.remote(num_gpus=gpus, max_calls=1)(measure_all).remote())


def _measure(paradigm: str, folders: dict[int, str], dev: Sequence[Document], device: str) -> dict[str, Any]:
    counts, speed = [], 0.0
    for folder in folders.values():
        model = models.load(model_store.fetch(folder).folder, device=device)
        counts.append(tally(dev, predict(model, dev)))
        speed = speed or documents_per_second(model, [each.text for each in dev])
    stacked = np.stack(counts)
    each_f1 = _f1(stacked.sum(1)).tolist()
    low, high = interval(stacked)
    return {
        "paradigm": paradigm,
        "f1": float(np.mean(each_f1)),
        "low": low,
        "high": high,
        "documents_per_second": round(speed, 1),
        "device": device,
        "seeds": [
            {"seed": seed, "f1": f1, "model": folder}
            for (seed, folder), f1 in zip(folders.items(), each_f1, strict=True)
        ],
    }


def interval(counts: np.ndarray) -> tuple[float, float]:
    """The 95% bootstrap interval of the mean F1, over both seeds and documents. `counts` is [seeds, documents, 3]."""
    random, (seeds, documents, _) = np.random.default_rng(0), counts.shape
    means = []
    for _ in range(_RESAMPLES):
        drawn = np.bincount(random.integers(documents, size=documents), minlength=documents)
        means.append(_f1(drawn @ counts)[random.integers(seeds, size=seeds)].mean())
    low, high = np.percentile(means, [2.5, 97.5])
    return float(low), float(high)


def _f1(counts: np.ndarray) -> np.ndarray:
    right, gold, predicted = counts.T
    return 2 * right / np.maximum(gold + predicted, 1)
