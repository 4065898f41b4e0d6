"""What the report on a comparison shows."""

from collections.abc import Mapping
from typing import Any

from .charts import Chart, Point, Series, linear, logarithmic, percent, points


def comparison_page(record: Mapping[str, Any]) -> dict[str, Any]:
    results = sorted((each for each in record["results"] if each.get("f1") is not None), key=lambda each: -each["f1"])
    timed = [each for each in results if each.get("documents_per_second")]
    # Ranked by F1, a paradigm is worth a look only if it is faster than all those above it.
    frontier = [
        each
        for rank, each in enumerate(timed)
        if all(each["documents_per_second"] > better["documents_per_second"] for better in timed[:rank])
    ]
    figures = [("Most accurate", results[0]["paradigm"]), ("Its dev F1", points(results[0]["f1"]))] if results else []
    if frontier:
        fastest = frontier[-1]
        figures += [
            ("Fastest", fastest["paradigm"]),
            ("Its documents a second", f"{fastest['documents_per_second']:,.0f}"),
        ]
    facts = {"encoder": str, "dev_documents": "{:,} dev documents".format}
    return {
        "facts": [f"{len(results)} paradigms", *(show(record[key]) for key, show in facts.items() if record.get(key))],
        "figures": figures,
        "results": results,
        "failed": record.get("failures", []),
        "chart": _chart(timed, frontier) if timed else None,
    }


def _chart(timed: list[dict[str, Any]], frontier: list[dict[str, Any]]) -> Chart:
    def dots(name: str, results: list[dict[str, Any]]) -> Series:
        return Series(name, [_point(each) for each in results], "dots")

    device = {"cpu": " on the CPU", "cuda": " on a GPU"}.get(timed[0].get("device", ""), "")
    series = [
        dots("unbeaten at their speed", frontier),
        dots("the others", [each for each in timed if each not in frontier]),
    ]
    return Chart(
        "F1 against speed",
        logarithmic(f"documents a second{device}", [each["documents_per_second"] for each in timed]),
        linear("dev F1", [each[key] for each in timed for key in ("low", "high")], percent),
        [each for each in series if each.points],
        height=380,
    )


def _point(result: Mapping[str, Any]) -> Point:
    name, speed = result["paradigm"], result["documents_per_second"]
    tip = f"{name}: F1 {points(result['f1'])} at {speed:,.0f} documents a second"
    return Point(speed, result["f1"], tip, name, (result["low"], result["high"]))
