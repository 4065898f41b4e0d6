"""From trained weights to a saved model: calibrated scores, the low-precision gates, the card and the record."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...models import quantising, saving
from ...models.config import Calibration
from ...models.documents import Document
from ...models.identity import CONFIG
from ...models.model import Model
from .. import storage
from ..evaluation import outcomes, predict, scores, tally

RECORD = "training.json"

_CALIBRATION_TEXTS = 256


def calibrate(model: Model, dev: Sequence[Document], threshold: bool = True) -> tuple[Model, dict[str, Any]]:
    """The model with probabilities for scores, and its dev F1, precision and recall.

    An entity raises the expected F1 only if its probability is above half of that F1, so there is nothing to search.
    """
    model = model.changed(calibration=Calibration(), min_score=0.0)
    confidence, right = outcomes(dev, predict(model, dev))
    gold = sum(len(set(document.entities)) for document in dev)
    calibration = Calibration.fit(confidence, right) if len(right) else Calibration()
    least = round(scores(right.sum(), gold, len(right))["f1"] / 2, 4) if threshold else 0.0
    kept = right[calibration(confidence.astype(np.float32)) >= least]
    return model.changed(calibration=calibration, min_score=least), scores(kept.sum(), gold, len(kept))


def gate(model: Model, dev: Sequence[Document], f1: float) -> Model:
    """Calibrate each low precision, and note in the model how much of its dev F1 that loses."""
    stride = max(1, len(dev) // _CALIBRATION_TEXTS)
    model, lost = quantising.calibrated(model, [document.text for document in dev[::stride]]), {}
    for precision in quantising.LOW_PRECISIONS:
        if simulated := quantising.simulated(model, precision):
            lost[precision] = f1 - scores(*tally(dev, predict(simulated, dev)).sum(0))["f1"]
    return model.changed(f1_lost=lost)


def publish(model: Model, dev: Sequence[Document], record: dict[str, Any], output: str) -> dict[str, Any]:
    """Gate and save a calibrated model, with its record. The config goes last, and vouches for the other files."""
    model = gate(model, dev, record["dev_f1"])
    with tempfile.TemporaryDirectory(prefix="spanmill-") as folder:
        record = record | {"f1_lost": model.config.f1_lost, "model": saving.save(model, folder, _notes(record))}
        Path(folder, RECORD).write_bytes(json.dumps(record, ensure_ascii=False, indent=1).encode())
        storage.upload(folder, output, last=CONFIG)
    return record


def _notes(record: dict[str, Any]) -> str:
    dev = record["dev"]
    rows = [
        f"| `{name}` | {each['gold']} | {each['precision']:.1%} | {each['recall']:.1%} | {each['f1']:.1%} |\n"
        for name, each in [("all", dev), *dev["types"].items()]
    ]
    return (
        f"## Dev scores\n\nOn {record['dev_documents']:,} documents, at epoch {record['best_epoch']} of "
        f"{len(record['history'])}. They also chose the epoch and the calibration, so expect less on new data.\n\n"
        f"| Type | Entities | Precision | Recall | F1 |\n|---|---:|---:|---:|---:|\n{''.join(rows)}"
    )
