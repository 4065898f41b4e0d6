"""What the report on an extraction's output shows. DuckDB does the counting."""

import re
from collections import Counter
from typing import Any

from ..extraction.summary import read_runs
from ..query import UNIT, Database, connect, identifier
from .charts import Chart, Point, Series, linear, ordinal
from .samples import samples

MENTIONS = 8
NIGHTS = 60
RUNS = 10
_RUNS_READ = 2000
_BINS = 20
_DATE = re.compile(r"(19|20)\d\d-?\d\d-?\d\d")


def output_page(output: str) -> dict[str, Any]:
    runs = read_runs(output, _RUNS_READ)[::-1]  # the newest first
    with connect(output) as database:
        groups = database.rows(
            "SELECT status, reason, model, count(*) AS count FROM documents GROUP BY ALL ORDER BY ALL"
        )
        types, scores = _types(database)
        nights, by = _partition_nights(database), "each date partition"
        examples = samples(output)
    if len(nights) < 2:
        nights, by = _run_nights(runs), "each day's runs"
    statuses: Counter[str] = Counter()
    for group in groups:
        statuses[group["status"]] += group["count"]
    entities = sum(row["count"] for row in types)
    return {
        "facts": [
            *(f"model {model}" for model in sorted({group["model"] for group in groups if group["model"]})),
            *(f"last run {_minute(run)} UTC" for run in runs[:1]),
        ],
        "figures": [
            ("Documents", f"{statuses.total():,}"),
            ("Entities", f"{entities:,}"),
            ("Entities a document", f"{entities / max(statuses.total(), 1):.2f}"),
            ("Empty", f"{statuses['empty']:,}"),
            ("Rejected", f"{statuses['rejected']:,}"),
        ],
        "types": types,
        "scores": _histogram(scores),
        "trends": _trends(nights, by),
        "runs": [run | {"started": _minute(run)} for run in runs[:RUNS]],
        "rejections": [group for group in groups if group["status"] == "rejected"],
        "samples": examples,
    }


def _minute(run: dict[str, Any]) -> str:
    return run["started"][:16].replace("T", " ")


def _types(database: Database) -> tuple[list[dict[str, Any]], Counter[int]]:
    """A row for each type, the most frequent first, and the number of entities in each bin of scores."""
    rows = database.rows(
        f"""SELECT type, sum(n) AS count, count(*) AS distinct, sum(score) / sum(n) AS score,
            min({{'rank': -n, 'text': text[:40]}}, {MENTIONS}) AS mentions
        FROM (SELECT type, text, count(*) AS n, sum(score) AS score FROM entities GROUP BY ALL)
        GROUP BY type ORDER BY count DESC, type"""
    )
    bins = database.rows(
        f"SELECT least(floor(score * {_BINS}), {_BINS - 1}) AS bin, count(*) AS n FROM entities GROUP BY 1"
    )
    return rows, Counter({row["bin"]: row["n"] for row in bins})


def _histogram(bins: Counter[int]) -> Chart:
    bars = [
        Point((at + 0.5) / _BINS, bins[at], f"{bins[at]:,} entities from {at / _BINS:.2f} to {(at + 1) / _BINS:.2f}")
        for at in range(_BINS)
    ]
    counts = linear("entities", [0, *bins.values()], least_step=1)
    note = "A score is the probability that an entity is right."
    return Chart("Scores", linear("score", [0, 1]), counts, [Series("", bars, "bars")], note)


def _partition_nights(database: Database) -> list[dict[str, Any]]:
    """Where a partition key is a date, it tells the nights apart even in a table that one run filled."""
    unit = database.rows(f"SELECT {UNIT} FROM {database.with_unit('documents')} LIMIT 1")
    for key, _, value in (folder.partition("=") for row in unit for folder in row[UNIT].split("/")[:-1]):
        if _DATE.fullmatch(value):
            return database.rows(
                f"""SELECT {identifier(key)}::VARCHAR AS night, count(*) AS documents, sum(entities) AS entities
                FROM documents WHERE {identifier(key)} IS NOT NULL GROUP BY 1 ORDER BY 1"""
            )
    return []


def _run_nights(runs: list[dict[str, Any]]) -> list[dict[str, Any]]:
    nights: dict[str, Counter[str]] = {}
    for run in reversed(runs):
        nights.setdefault(run["started"][:10], Counter()).update({key: run[key] for key in ("documents", "entities")})
    return [{"night": night, **counts} for night, counts in nights.items()]


def _trends(nights: list[dict[str, Any]], by: str) -> list[Chart]:
    nights = nights[-NIGHTS:]
    if len(nights) < 2:
        return []
    x_axis = ordinal("", [night["night"] for night in nights], most=4)
    volumes, rates = [], []
    for at, night in enumerate(nights):
        volumes.append(Point(at, night["documents"], f"{night['night']}: {night['documents']:,} documents"))
        if night["documents"]:
            rate = (night["entities"] or 0) / night["documents"]
            rates.append(Point(at, rate, f"{night['night']}: {rate:.2f} entities a document"))
    counts = linear("documents", [0, *(point.y for point in volumes)], least_step=1)
    means = linear("entities", [0, *(point.y for point in rates)])
    return [
        Chart("Documents by night", x_axis, counts, [Series("", volumes, "bars")], f"For {by}."),
        Chart("Entities a document", x_axis, means, [Series("", rates)], "A jump means a changed feed or model."),
    ]
