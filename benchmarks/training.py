"""An epoch of `crf` beside the stock peer: the same encoder, data and batch size.

    python benchmarks/training.py --peer stock.py --data DATA/ecommerce

The peer is timed by the difference between a longer and a shorter run, which takes start-up out. Its epoch includes
scoring and saving, so it gets no test split, and ours includes scoring too.
"""

import argparse
import gzip
import json
import statistics
import sys
import tempfile
from itertools import islice
from pathlib import Path

from throughput import SPANMILL, measured


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer", type=Path, required=True)
    parser.add_argument("--data", type=Path, required=True, help="a folder with train.jsonl.gz and dev.jsonl.gz")
    parser.add_argument("--encoder", default="google-bert/bert-base-chinese")
    parser.add_argument("--epochs", type=int, default=3, help="the first is not counted")
    parser.add_argument("--share", type=float, default=1.0, help="of each split's records, for slow machines")
    parser.add_argument("--batch", type=int, default=32)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        for split in ("train.jsonl.gz", "dev.jsonl.gz"):
            lines = gzip.decompress((options.data / split).read_bytes()).splitlines(keepends=True)
            (work / split).write_bytes(gzip.compress(b"".join(islice(lines, int(len(lines) * options.share)))))
        files = ["--train", work / "train.jsonl.gz", "--dev", work / "dev.jsonl.gz", "--output", work / "ours"]
        settings = ["--encoder", options.encoder, "--batch-size", options.batch, "--epochs", options.epochs]
        ours = measured([*SPANMILL, "train", "--paradigm", "crf", *files, *settings, "--json"])
        peer = [sys.executable, options.peer, "train", "--data", work, "--model", work / "stock"]
        peer += ["--encoder", options.encoder, "--batch", options.batch, "--epochs"]
        short, long = measured([*peer, 1]), measured([*peer, options.epochs])
    own = statistics.mean(epoch["seconds"] + epoch["scoring_seconds"] for epoch in ours["history"][1:])
    stock = (long["wall"] - short["wall"]) / (options.epochs - 1)
    result = {
        "device": ours["device"],
        "documents": ours["train_documents"],
        "epoch_seconds": round(own, 2),
        "stock_epoch_seconds": round(stock, 2),
        "ratio": round(stock / own, 2),
        "first_epoch_seconds": round(ours["history"][0]["seconds"], 2),
        "job_seconds": round(ours["wall"], 1),
        "stock_job_seconds": round(long["wall"], 1),
        "dev_f1": round(100 * ours["dev_f1"], 2),
        "stock_dev_f1": long["dev"],
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
