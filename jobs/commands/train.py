"""`spanmill train`."""

from typing import Annotated

from .. import flags
from ..console import JsonOption, emit, warn
from ..progress import training_progress
from ..specs import SpecArgument, load_spec
from .evaluate import score_table


def train(
    spec: SpecArgument = None,
    train: flags.Train = None,
    dev: flags.Dev = None,
    output: Annotated[str | None, flags.option("The folder for the model.")] = None,
    paradigm: Annotated[str | None, flags.option("Default: auto, chosen from the data.")] = None,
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
    """Train a model on labelled data. After an interruption, the same command resumes."""
    given = {name: value for name, value in locals().items() if name not in ("spec", "as_json")}
    from ...pipeline.training.spec import TrainSpec

    settings = load_spec(TrainSpec, spec, **given | {"encoder": {"name": encoder}})
    from ...pipeline.training import train as training

    with training_progress() as progress:
        record = training.train(settings, warn, progress)
    details = {
        name: value for name, value in record["dev"].items() if name not in ("errors", "confusion", "calibration")
    }
    emit(
        record | {"output": settings.output, "dev": details},
        as_json,
        score_table(record["dev"]),
        f"Dev F1 {100 * record['dev_f1']:.2f} at epoch {record['best_epoch']} of {len(record['history'])}, "
        f"in {record['seconds']:,.0f} s. The {record['paradigm']} model is in {settings.output}",
    )
