"""`spanmill demo`."""

import posixpath
import shlex
import time
from typing import Annotated, Any

import typer

from ...models.errors import InputError
from ..console import JsonOption, emit, note, table, warn
from ..highlight import entity_views
from ..progress import training_progress
from .extract import extraction_progress

_MARK = "README.txt"
_ABOUT = b"Written by `spanmill demo`, which replaces what is here. The texts are invented and model-labelled.\n"
_EPOCHS = 5
_SQL = "SELECT kind, type, count(*) AS entities, mode(text) AS commonest FROM entities GROUP BY ALL ORDER BY ALL"


def demo(
    output: Annotated[str, typer.Option(help="The folder for the sample, model, tables and report.")] = "spanmill-demo",
    as_json: JsonOption = False,
) -> None:
    """Train a small model on a sample, extract an unseen corpus and query it. Needs no GPU and no download."""
    began = time.perf_counter()
    _claim(output)
    from ...pipeline import cluster, storage
    from ...pipeline.extraction.run import extract
    from ...pipeline.extraction.spec import ExtractSpec
    from ...pipeline.reports import write_report
    from ...pipeline.training.spec import TrainSpec
    from ...pipeline.training.train import train
    from ..sampling import Sample

    paths = {name: posixpath.join(output, name) for name in ("train.jsonl", "dev.jsonl", "corpus", "model", "tables")}
    sample = Sample()
    sample.write(output)
    storage.remove_folder(paths["tables"])
    training = TrainSpec(
        train=paths["train.jsonl"],
        dev=paths["dev.jsonl"],
        output=paths["model"],
        paradigm="idcnn-crf",
        epochs=_EPOCHS,
        gpus_per_worker=0,
        overwrite=True,
    )
    note("1/3 Starting Ray, and training idcnn-crf on invented product titles and judgment sentences")
    with cluster.connect():
        with training_progress() as progress:
            record = train(training, warn, progress)
        note("2/3 Extracting a Parquet corpus that the model has not seen")
        with extraction_progress() as progress:
            extraction = ExtractSpec(model=paths["model"], input=paths["corpus"], output=paths["tables"], gpus=(0, 0))
            summary = extract(extraction, progress)
    if summary.problems:
        raise OSError(summary.problems[0])
    note("3/3 Querying the tables and writing the report")
    views = _views([text for _, text in sample.shown], paths["tables"])
    report = write_report(paths["tables"], storage.join(output, "report.html"))
    result = {"dev_f1": record["dev_f1"], "documents": summary.documents, "entities": summary.entities}
    result |= {"model": paths["model"], "tables": paths["tables"], "report": report}
    result["seconds"] = round(time.perf_counter() - began, 2)
    emit(
        result,
        as_json,
        *views,
        f"{summary.entities:,} entities from {summary.documents:,} texts; {result['seconds']:.0f} s in all. Dev F1 is "
        f"{100 * record['dev_f1']:.1f}, but the sample follows a few patterns: real texts need your own labels.",
        f"Try: spanmill predict --model {shlex.quote(paths['model'])} '沐棠 保湿面膜 5片 包邮'",
        f"Report: {report}",
    )


def _claim(output: str) -> None:
    """The demo overwrites its files, so it takes only an empty folder or its own."""
    from ...pipeline import storage

    mark = storage.join(output, _MARK)
    if storage.names(output) and not (storage.exists(mark) and storage.read_bytes(mark) == _ABOUT):
        raise InputError(f"{output}: holds files that are not the demo's; give a new or empty folder as --output")
    storage.write_bytes(mark, _ABOUT)


def _views(texts: list[str], tables: str) -> list[Any]:
    """The corpus's first texts with their rows, and a query, all read back from the tables."""
    import pyarrow as pa

    from ...pipeline.query import connect

    with connect(tables) as database:
        rows = database.rows("FROM entities WHERE doc_id < ? ORDER BY doc_id, start_char, end_char DESC", len(texts))
        counts = database.rows(_SQL)
    return [
        "",
        *entity_views(texts, pa.Table.from_pylist(rows)),
        "",
        f'$ spanmill query {shlex.quote(tables)} "{_SQL}"',
        table(["kind", "type", "entities", "commonest"], [list(row.values()) for row in counts]),
        "",
    ]
