"""`spanmill compare`."""

from typing import Annotated

import typer

from .. import flags
from ..console import JsonOption, complain, emit, table, warn
from ..progress import training_progress
from ..specs import SpecArgument, load_spec


def compare(
    spec: SpecArgument = None,
    train: flags.Train = None,
    dev: flags.Dev = None,
    output: Annotated[str | None, typer.Option(help="The folder for the models and the report.")] = None,
    paradigm: Annotated[list[str] | None, typer.Option(help="One of the paradigms to compare. Repeat it.")] = None,
    seeds: Annotated[int | None, typer.Option(help="Models for each paradigm, from --seed on. Default: 3.")] = None,
    parallel: Annotated[int | None, typer.Option(help="Runs at a time. Default: as the GPUs allow, or 1.")] = None,
    encoder: flags.Encoder = None,
    epochs: flags.Epochs = None,
    learning_rate: flags.LearningRate = None,
    batch_size: flags.BatchSize = None,
    seed: flags.Seed = None,
    workers: flags.Workers = None,
    zero: flags.Zero = None,
    auxiliary: flags.Auxiliary = None,
    init: flags.Init = None,
    effort: flags.Effort = None,
    format: flags.Format = None,
    encoding: flags.Encoding = None,
    overwrite: flags.Overwrite = None,
    as_json: JsonOption = False,
) -> None:
    """Train several paradigms and seeds side by side, and rank them. A rerun trains only what is missing."""
    given = {name: value for name, value in locals().items() if name not in ("spec", "as_json")}
    from ...pipeline.training.spec import CompareSpec

    settings = load_spec(CompareSpec, spec, **given | {"encoder": {"name": encoder}})
    from ...pipeline.reports import write_report
    from ...pipeline.training import compare as comparing

    with training_progress() as progress:
        result = comparing.compare(settings, warn, progress)
    report = write_report(settings.output)
    rows = [
        (
            each["paradigm"],
            round(100 * each["f1"], 2),
            f"{100 * each['low']:.1f} to {100 * each['high']:.1f}",
            len(each["seeds"]),
            round(each["documents_per_second"]),
        )
        for each in result["results"]
    ]
    columns = ["paradigm", "dev F1", "95% interval", "seeds", "documents a second"]
    emit(result | {"report": report}, as_json, table(columns, rows), f"The report is {report}")
    for failure in result["failures"]:
        complain("{paradigm}, seed {seed}: {error}".format(**failure))
    if result["failures"]:
        raise typer.Exit(1)
