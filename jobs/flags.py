"""The flags that several commands share."""

from typing import Annotated, Any

import typer


def option(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


MODEL_HELP = "A spanmill model or Transformers checkpoint: folder or hub name."

Model = Annotated[str, option(MODEL_HELP)]
Precision = Annotated[str, typer.Option(help="auto, fp32, bf16, fp16, fp8 or int8.")]
Rules = Annotated[list[str] | None, option("A dictionary or rules that add, veto or retype. Repeatable.")]
Train = Annotated[str | None, option("Labelled data to learn from: a file or a folder, in any supported format.")]
Dev = Annotated[str | None, option("Labelled data to choose the epoch by. Default: a tenth of --train.")]
Encoder = Annotated[str | None, option("A hub name or a folder. Default: google-bert/bert-base-chinese.")]
Epochs = Annotated[int | None, option("Run this many in full. Default: chosen from the data, with early stopping.")]
LearningRate = Annotated[float | None, option("The encoder's peak rate. Default: chosen from the encoder.")]
BatchSize = Annotated[int | None, option("Texts in a step, over all workers. Default: 8 to 32.")]
Seed = Annotated[int | None, option("Default: 0.")]
Workers = Annotated[int | None, option("Workers for one model, each with a GPU if there are any. Default: 1.")]
Zero = Annotated[int | None, option("DeepSpeed's ZeRO stage, from 0 to 3. Default: 0.")]
Auxiliary = Annotated[list[str] | None, option("Segmented text, or another domain's entities. Repeatable.")]
Init = Annotated[str | None, option("A model to start from.")]
Effort = Annotated[str | None, option("normal (the default), or high: slower to train, as fast to run.")]
Format = Annotated[str | None, option("The labelled data's format. Default: recognised from the content.")]
Encoding = Annotated[str | None, option("The labelled data's encoding. Default: detected.")]
Overwrite = Annotated[bool | None, option("Replace what an earlier run left in --output.", "--overwrite")]
