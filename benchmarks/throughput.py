"""Whole `extract` jobs beside the stock peer: the same encoder, the same distinct texts, start-up included.

    python benchmarks/throughput.py --peer stock.py --data DATA/ecommerce --rows 10000 --styles tuned recipe

Both sides train on `--data` for one epoch first, so that they write about as many entities as a real model does.
Models and corpora are kept under `--work` and reused.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

SPANMILL = [sys.executable, "-m", "spanmill.jobs"]


def measured(command: list[Any]) -> dict[str, Any]:
    """The command's JSON lines as one, with the wall time, mean cores and peak memory of all of its processes."""
    began, cpu, peak = time.perf_counter(), {}, 0
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        job = psutil.Popen(list(map(str, command)), stdout=out, stderr=log)
        while job.poll() is None:
            memory = 0
            with suppress(psutil.Error):
                for process in [job, *job.children(recursive=True)]:
                    cpu[process.pid] = sum(process.cpu_times()[:2])
                    usage = process.memory_info()
                    memory += usage.rss - usage.shared  # libraries and mapped files are not counted
            peak = max(peak, memory)
            with suppress(psutil.TimeoutExpired):
                job.wait(0.5)
        seconds = time.perf_counter() - began
        out.seek(0)
        log.seek(0)
        lines = [line for line in out if line.startswith('{"')]
        if not lines:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{log.read()[-3000:]}")
    result = {key: value for line in lines for key, value in json.loads(line).items()}
    return result | {"wall": seconds, "cores": sum(cpu.values()) / seconds, "gigabytes": peak / 1e9}


def corpus(options: argparse.Namespace, rows: int) -> Path:
    texts = options.texts or options.data / "train.jsonl.gz"
    folder = options.work / f"corpus-{texts.parent.name}-{rows}"
    if not folder.exists():
        command = [sys.executable, options.peer, "corpus", "--texts", texts, "--rows", str(rows), "--out", folder]
        subprocess.run(command, check=True, stdout=sys.stderr)
    return folder


def ours(options: argparse.Namespace, rows: int, precision: str) -> dict[str, Any]:
    model = options.model or options.work / f"spanmill-{options.data.name}"
    if not model.exists():
        splits = [f"--{split}={options.data}/{split}.jsonl.gz" for split in ("train", "dev")]
        settings = ["--paradigm=crf", "--epochs=1", f"--encoder={options.encoder}"]
        measured([*SPANMILL, "train", *splits, *settings, "--output", model, "--json"])
    paths = ["--model", model, "--input", corpus(options, rows), "--output", options.work / "tables"]
    result = measured([*SPANMILL, "extract", *paths, "--precision", precision, "--json"])
    return result | {"job": f"spanmill {precision}"}


def stock(options: argparse.Namespace, style: str) -> dict[str, Any]:
    model, peer = options.work / f"stock-{options.data.name}", [sys.executable, options.peer]
    if not model.exists():
        measured([*peer, "train", "--data", options.data, "--epochs=1", "--encoder", options.encoder, "--model", model])
    paths = ["--model", model, "--input", corpus(options, options.peer_rows or options.rows[0])]
    settings = ["--style", style, "--actors", options.peer_actors, "--batch", options.peer_batch]
    result = measured([*peer, "extract", *paths, "--output", options.work / "tables", *settings])
    return result | {"job": f"stock {style}", "documents": result["docs"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", type=Path, required=True, help="the stock peer's script")
    parser.add_argument("--data", type=Path, required=True, help="a folder with train and dev .jsonl.gz")
    parser.add_argument("--texts", type=Path, help="what the corpus is spliced from; default: the training texts")
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000], help="several sizes show how memory grows")
    parser.add_argument("--precisions", nargs="*", default=["auto"])
    parser.add_argument("--model", type=Path, help="a spanmill model to time, such as a student")
    parser.add_argument("--encoder", default="google-bert/bert-base-chinese")
    parser.add_argument("--styles", nargs="*", default=["tuned"], help="the peer's: tuned, recipe")
    parser.add_argument("--peer-rows", type=int, help="default: the first of --rows")
    parser.add_argument("--peer-actors", type=int, default=max(1, (os.cpu_count() or 1) - 2))
    parser.add_argument("--peer-batch", type=int, default=4096, help="rows; 32 suits long documents")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), "spanmill-throughput"))
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)

    jobs = [(stock, style) for style in options.styles]
    jobs += [(ours, rows, precision) for rows in options.rows for precision in options.precisions]
    print(
        "| Job | Documents | Seconds | A second | Once started | Cores | Peak GB | Against stock |\n" + "|---" * 8 + "|"
    )
    rates: dict[str, float] = {}
    for run, *arguments in jobs:
        shutil.rmtree(options.work / "tables", ignore_errors=True)
        result = run(options, *arguments)
        rate, steady = result["documents"] / result["wall"], result.get("documents_per_second")
        ratios = ", ".join(f"{rate / other:.2f}× {name}" for name, other in rates.items())
        cells = [result["job"], f"{result['documents']:,}", f"{result['wall']:.1f}", f"{rate:,.1f}"]
        cells += [f"{steady:,.1f}" if steady else "", f"{result['cores']:.1f}", f"{result['gigabytes']:.2f}", ratios]
        print(f"| {' | '.join(cells)} |", flush=True)
        print(json.dumps(result, ensure_ascii=False), file=sys.stderr, flush=True)
        if run is stock:
            rates[arguments[0]] = rate


if __name__ == "__main__":
    main()
