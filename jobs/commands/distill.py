"""`spanmill distill`."""

from typing import Annotated, Any

from .. import flags
from ..console import JsonOption, emit, table
from ..progress import training_progress
from ..specs import SpecArgument, load_spec


def distill(
    spec: SpecArgument = None,
    model: Annotated[str | None, flags.option("The teacher: a model or an ensemble, by folder or hub name.")] = None,
    corpus: Annotated[str | None, flags.option("Unlabelled texts, as `extract` reads them.")] = None,
    dev: Annotated[str | None, flags.option("Labelled data to score both models on.")] = None,
    output: Annotated[str | None, flags.option("The folder for the student.")] = None,
    train: Annotated[
        str | None, flags.option("Labelled data to splice texts from. Without --corpus: the teacher's.")
    ] = None,
    text_column: Annotated[str | None, flags.option("The corpus's. Default: text.")] = None,
    paradigm: Annotated[
        str | None, flags.option("The student's. Default: crf, if that can represent the entities.")
    ] = None,
    layers: Annotated[int | None, flags.option("The student's. Default: 3.")] = None,
    width: Annotated[int | None, flags.option("The student's. Default: the teacher's, up to 768.")] = None,
    inner_width: Annotated[
        int | None, flags.option("Of the student's feed-forward layers. Default: twice its width.")
    ] = None,
    steps: Annotated[int | None, flags.option("Default: 5,000 on a GPU and 2,000 on CPUs.")] = None,
    learning_rate: flags.LearningRate = None,
    seed: flags.Seed = None,
    workers: flags.Workers = None,
    format: flags.Format = None,
    encoding: flags.Encoding = None,
    overwrite: flags.Overwrite = None,
    as_json: JsonOption = False,
) -> None:
    """Have a model teach a smaller, faster one. After an interruption, the same command resumes."""
    given = {name: value for name, value in locals().items() if name not in ("spec", "as_json")}
    from ...pipeline.training.distill_spec import DistillSpec

    settings = load_spec(DistillSpec, spec, **given)
    from ...pipeline.training import distill as distillation

    with training_progress() as progress:
        record = distillation.distill(settings, progress)
    summary = {name: value for name, value in record.items() if name != "dev"}
    shape = "{layers} layers, {width} wide".format(**record["student"])
    emit(
        summary | {"output": settings.output},
        as_json,
        table(["", "Dev F1", "Documents a second"], [_row(record, "teacher", "teacher_"), _row(record, "student", "")]),
        f"Timed in {record['timed_precision']} on {record['device']}. "
        f"The {record['paradigm']} student, {shape}, is in {settings.output}",
    )


def _row(record: dict[str, Any], name: str, prefix: str) -> list[str]:
    return [name, f"{100 * record[prefix + 'dev_f1']:.2f}", f"{record[prefix + 'documents_per_second']:,.0f}"]
