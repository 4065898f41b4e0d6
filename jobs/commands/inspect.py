"""`spanmill inspect`."""

from typing import TYPE_CHECKING, Annotated

import typer

from ..console import JsonOption, emit, table

if TYPE_CHECKING:
    from rich.console import RenderableType

    from ...pipeline.inspection import Inspection
    from ...pipeline.statistics import Spread


def inspect(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="Labelled data, the training split first.")],
    format: Annotated[str | None, typer.Option(help="The files' format, if it is not recognised.")] = None,
    encoding: Annotated[str | None, typer.Option(help="The files' encoding, if it is not recognised.")] = None,
    encoder: Annotated[
        str | None,
        typer.Option(help="Count the tokens that this encoder does not know. By default train's, if it is downloaded."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check labelled data, and suggest a paradigm for it."""
    from ...pipeline.inspection import inspect_splits
    from ...pipeline.readers.labelled import read_labelled, uncollected
    from ...pipeline.training.auto import choose_head
    from ...pipeline.vocabulary import find_tokenizer

    with uncollected():
        splits = {file: read_labelled(file, format, encoding) for file in files}
        inspection = inspect_splits(splits, find_tokenizer(encoder))
        del splits
    views = _views(inspection)
    paradigm = reason = None
    if inspection.splits[files[0]].entities:
        paradigm, _, reason = choose_head(inspection)
        views += ["", f"Suggested paradigm: {paradigm}. {reason[:1].upper()}{reason[1:]}."]
    emit(inspection.as_dict() | {"paradigm": paradigm, "reason": reason}, as_json, *views)


def _spread(spread: "Spread") -> str:
    return f"{spread.median:,} / {spread.p99:,} / {spread.max:,}" if spread.max else "-"


def _views(inspection: "Inspection") -> list["RenderableType"]:
    splits = inspection.splits.values()
    counts = {
        "documents": "documents",
        "  without entities": "without_entities",
        "entities": "entities",
        "  nested": "nested",
        "  nested in their own type": "nested_same_type",
        "  on a span with another type": "same_span",
        "  partly overlapping": "crossing",
        "  discontinuous": "discontinuous",
    }
    spreads = {"text length": "chars", "entity width": "widths", "gap width": "gaps"}
    names = [path.rstrip("/").rpartition("/")[2] for path in inspection.splits]
    names = names if len(set(names)) == len(names) else list(inspection.splits)
    overview = [
        *([label, *(f"{getattr(split, key):,}" for split in splits)] for label, key in counts.items()),
        *(
            [f"{label} (median / 99% / most)", *(_spread(getattr(split, key)) for split in splits)]
            for label, key in spreads.items()
        ),
    ]
    views = [table(["", *names], overview, figures=True)]
    if types := inspection.statistics.types:
        views += [
            "",
            table(["type", *names], ([kind, *(split.types.get(kind, 0) for split in splits)] for kind in types)),
        ]
    if missing := inspection.missing.examples:
        columns = ["likely missing label", "type", "labelled", "unlabelled", "as in record", "at"]
        views += ["", table(columns, [list(example.values()) for example in missing])]
    if unknown := inspection.unknown:
        examples = f", such as {' '.join(unknown.examples)}" if unknown.unknown else ""
        views += ["", f"Unknown tokens: {unknown.unknown:,} of {unknown.tokens:,}{examples}"]
    else:
        views += ["", "Unknown tokens: give --encoder to count them."]
    return [*views, "", *([f"warning: {warning}" for warning in inspection.warnings] or ["No warnings."])]
