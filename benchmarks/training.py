"""An epoch of `crf` beside the stock peer: the same encoder, data and batch size.

    python benchmarks/training.py --peer stock.py --data DATA/ecommerce

Each side's first epoch is not counted. The others include scoring the dev set.
"""

import argparse
import gzip
import json
import statistics
import sys
import tempfile
from itertools import islice
from pathlib import Path
from typing import Any

from throughput import SPANMILL, measured

# Runs the peer as a script. It shuffles once, at the start of each epoch, and that is the clock.
TIMED_PEER = """
import json, random, runpy, sys, time
shuffle, marks, sys.argv = random.shuffle, [], sys.argv[1:]
random.shuffle = lambda rows: marks.append(time.perf_counter()) or shuffle(rows)
runpy.run_path(sys.argv[0], run_name="__main__")
print(json.dumps({"epoch": (time.perf_counter() - marks[1]) / (len(marks) - 1)}))
"""


def ours(options: argparse.Namespace, work: Path) -> dict[str, Any]:
    files = ["--train", work / "train.jsonl.gz", "--dev", work / "dev.jsonl.gz", "--output", work / "ours"]
    settings = ["--encoder", options.encoder, "--batch-size", options.batch, "--epochs", options.epochs]
    record = measured([*SPANMILL, "train", "--paradigm", "crf", *files, *settings, "--json"])
    epoch = statistics.mean(each["seconds"] + each["scoring_seconds"] for each in record["history"][1:])
    return {"epoch": epoch, "dev": round(100 * record["dev_f1"], 2), "device": record["device"], "wall": record["wall"]}


def stock(options: argparse.Namespace, work: Path) -> dict[str, Any]:
    peer = [sys.executable, "-c", TIMED_PEER, options.peer, "train", "--data", work, "--model", work / "stock"]
    record = measured([*peer, "--encoder", options.encoder, "--batch", options.batch, "--epochs", options.epochs])
    return {key: record[key] for key in ("epoch", "dev", "wall")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", type=Path, required=True)
    parser.add_argument("--data", type=Path, required=True, help="a folder with train.jsonl.gz and dev.jsonl.gz")
    parser.add_argument("--encoder", default="google-bert/bert-base-chinese")
    parser.add_argument("--epochs", type=int, default=2, choices=range(2, 21), metavar="N")
    parser.add_argument("--share", type=float, default=1.0, help="of each split's records, for slow machines")
    parser.add_argument("--batch", type=int, default=32)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        for split in ("train.jsonl.gz", "dev.jsonl.gz"):
            lines = gzip.decompress((options.data / split).read_bytes()).splitlines(keepends=True)
            (work / split).write_bytes(gzip.compress(b"".join(islice(lines, int(len(lines) * options.share)))))
        own, peer = ours(options, work), stock(options, work)
    print(json.dumps({"spanmill": own, "stock": peer, "ratio": round(peer["epoch"] / own["epoch"], 2)}))


if __name__ == "__main__":
    main()
