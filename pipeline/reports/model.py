"""What the report on a model shows, from its training record."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from .charts import Chart, Point, Series, duration, linear, percent, points
from .marks import Drawn, Mark, excerpt

MATRIX_TYPES = 14
ERRORS = 20
_OTHER = "other types"


class Cell(NamedTuple):
    number: int
    share: float  # of its row
    right: bool


class Mistake(NamedTuple):
    id: str
    missed: int
    spurious: int
    gold: list[Mark | str]
    predicted: list[Mark | str]


def model_page(record: Mapping[str, Any]) -> dict[str, Any]:
    dev = record.get("dev") or {}
    types = dict(sorted(dev.get("types", {}).items(), key=lambda item: -item[1]["gold"]))
    figures = [
        (name, points(dev.get(key)))
        for name, key in (("Dev F1", "f1"), ("Precision", "precision"), ("Recall", "recall"))
    ]
    figures += [
        (f"{kind.capitalize()} recall", points(dev[kind]["recall"]))
        for kind in ("nested", "discontinuous")
        if dev.get(kind, {}).get("gold")
    ]
    figures.append(("Calibration error", points(dev.get("ece"))))
    facts = {
        "paradigm": str,
        "encoder": str,
        "train_documents": "{:,} training documents".format,
        "dev_documents": "{:,} dev documents".format,
        "seconds": lambda seconds: f"trained in {duration(seconds)}",
    }
    return {
        "facts": [show(record[key]) for key, show in facts.items() if record.get(key)],
        "figures": figures,
        "curves": _curves(record.get("history", []), record.get("best_epoch")),
        "types": types,
        "calibration": _calibration(dev.get("calibration", [])),
        "matrix": _matrix(dev.get("confusion", []), list(types)),
        "mistakes": [_mistake(error) for error in dev.get("errors", [])[:ERRORS]],
    }


def _curves(history: list[dict[str, Any]], best: int | None) -> list[Chart]:
    def series(name: str, key: str, show: Any) -> Series:
        rows = [row for row in history if row.get(key) is not None and abs(row[key]) < float("inf")]
        tips = (f"epoch {row['epoch']}: {key} {show(row[key])}" for row in rows)
        dots = [
            Point(row["epoch"], row[key], tip, ringed=key == "f1" and row["epoch"] == best)
            for row, tip in zip(rows, tips, strict=True)
        ]
        return Series(name, dots)

    scores = [series(name, name.lower(), points) for name in ("F1", "Precision", "Recall")]
    loss = series("", "loss", "{:.4g}".format)
    epochs = linear("epoch", [row["epoch"] for row in history] or [1], least_step=1)
    curves = []
    if values := [point.y for each in scores for point in each.points]:
        curves.append(Chart("Dev scores", epochs, linear("%", values, percent), scores, "The ringed epoch was kept."))
    if loss.points:
        axis = linear("loss", [0, *(point.y for point in loss.points)])
        curves.append(Chart("Training loss", epochs, axis, [loss], "The mean over each epoch."))
    return curves


def _calibration(bins: list[dict[str, Any]]) -> Chart | None:
    dots = [
        Point(each["score"], each["accuracy"], f"{each['count']:,} entities: {each['accuracy']:.0%} right")
        for each in bins
        if each["count"]
    ]
    series = [Series("", dots), Series("", [Point(0, 0, ""), Point(1, 1, "")], "guide")]
    note = "On the dashed line, a score is the chance of being right."
    return (
        Chart("Calibration", linear("score", [0, 1]), linear("% right", [0, 1], percent), series, note)
        if dots
        else None
    )


def _matrix(pairs: list[dict[str, Any]], types: list[str]) -> dict[str, Any] | None:
    """Gold types down and predicted types across. None is the lack of an entity on the same characters."""
    shown = types[:MATRIX_TYPES]
    counts: Counter[tuple[str | None, str | None]] = Counter()
    for pair in pairs:
        gold, predicted = (
            name if name is None or name in shown else _OTHER for name in (pair["gold"], pair["predicted"])
        )
        counts[gold, predicted] += pair["count"]
    names = [*shown, *[_OTHER] * (len(types) > len(shown)), None]
    rows = []
    for gold in names:
        total = sum(counts[gold, each] for each in names) or 1
        rows.append(
            [Cell(counts[gold, each], round((counts[gold, each] / total) ** 0.6, 2), gold == each) for each in names]
        )
    return {"names": names, "rows": rows} if counts else None


def _mistake(error: Mapping[str, Any]) -> Mistake:
    def key(entity: Mapping[str, Any]) -> tuple[str, tuple[tuple[int, int], ...]]:
        return entity["type"], tuple((start, end) for start, end in entity["spans"])

    right = set(map(key, error["gold"])) & set(map(key, error["predicted"]))
    gold, predicted = (
        [Drawn(*key(entity), entity.get("score"), key(entity) not in right) for entity in error[side]]
        for side in ("gold", "predicted")
    )
    focus = min((entity.spans[0][0] for entity in gold + predicted if entity.wrong), default=0)
    passages = (excerpt(error["text"], entities, focus) for entities in (gold, predicted))
    return Mistake(error["id"], len(gold) - len(right), len(predicted) - len(right), *passages)
