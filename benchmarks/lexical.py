"""What word segmentation and a large dictionary cost on the host, and with --model, end to end.

The dictionary holds the labelled mentions of the titles, which match often, and splices of them, which nearly do.
"""

import argparse
import random
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa
from matrix import api_seconds, spliced
from spanmill.models.matchers import Expression
from spanmill.models.rules import Rules
from spanmill.models.segmentation import Segmenter
from spanmill.models.texts import Texts
from spanmill.pipeline.readers.labelled import read_labelled

CHUNK_CHARS = 250_000


def dictionary(data: Path, entries: int) -> Rules:
    documents = read_labelled(f"{data}/ecommerce/train.jsonl.gz")
    words = {each.text[entity.start : entity.end]: entity.type for each in documents for entity in each.entities}
    rng, mentions = random.Random(0), list(words)
    while len(words) < entries:
        front, back = rng.choices(mentions, k=2)
        words.setdefault(front + back, words[back])
    return Rules({"dictionary": pa.table({"text": list(words), "type": list(words.values())})})


def cpu_seconds(work: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(repeats):
        began = time.thread_time()
        work()
        times.append(time.thread_time() - began)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets")
    parser.add_argument("--model", help="a model to time with and without the dictionary")
    parser.add_argument("--entries", type=int, default=1_000_000)
    parser.add_argument("--chars", type=int, default=5_000_000, help="of titles for the model")
    options = parser.parse_args()
    rules, chunk = dictionary(options.data, options.entries), Texts.of(spliced(options.data, "titles", 0, CHUNK_CHARS))
    print(f"building the dictionary: {cpu_seconds(partial(rules.matchers, 'add'), 1):.2f} s")
    steps = {
        "segmentation": Segmenter().starts,
        "segmentation with parts of speech": partial(Segmenter().tagged, number=len),
        "dictionary": rules.matchers("add")[0].search,
        "one expression": Expression(r"\d+(?:\.\d+)?(?:ml|g|kg)", 0).search,
    }
    for name, step in steps.items():
        print(f"{name}: {len(chunk.points) / cpu_seconds(partial(step, chunk)) / 1e6:.1f}M characters a CPU second")
    if options.model:
        from spanmill.models import load

        model, texts = load(options.model), spliced(options.data, "titles", chars=options.chars)
        ruled = rules.around(model)
        ruled.tables(texts[: len(texts) // 5])
        rounds = [[api_seconds(each, texts) for each in (model, ruled)] for _ in range(3)]
        plain, with_rules = map(min, zip(*rounds, strict=True))
        print(f"{len(texts):,} titles: {plain:.2f} s; the dictionary adds {with_rules / plain - 1:.1%}")


if __name__ == "__main__":
    main()
