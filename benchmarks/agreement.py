"""How many entities the tuned path shares with plain fp32, or with the Transformers pipeline.

    python benchmarks/agreement.py MODEL DATA/ecommerce/test.jsonl.gz --precisions auto int8
    python benchmarks/agreement.py dslim/bert-base-NER DATA/cadec/test.jsonl.gz --pipeline

Agreement is the entities that both find, over the reference's and over those that either finds. The latter counts a
moved boundary twice.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

from spanmill.models import load
from spanmill.pipeline.readers.labelled import read_labelled


def milliseconds(call: Callable[[str], Any], texts: list[str]) -> float:
    times = []
    for text in texts:
        began = time.perf_counter()
        call(text)
        times.append(1000 * (time.perf_counter() - began))
    return statistics.median(times)


def found(model: Any, texts: list[str]) -> set[tuple[Any, ...]]:
    return {(index, e.type, e.spans) for index, entities in enumerate(model.entities(texts)) for e in entities}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("texts", nargs="+", help="labelled files")
    parser.add_argument("--precisions", nargs="+", default=["auto"])
    parser.add_argument("--pipeline", action="store_true", help="compare with the pipeline's `first` strategy")
    parser.add_argument("--device")
    options = parser.parse_args()
    texts = [document.text for path in options.texts for document in read_labelled(path)]
    if options.pipeline:
        import transformers

        pipe = transformers.pipeline(
            "token-classification", options.model, aggregation_strategy="first", device=options.device
        )
        expected = {
            (i, e["entity_group"], ((e["start"], e["end"]),)) for i, each in enumerate(pipe(texts)) for e in each
        }
        one: Callable[[str], Any] = pipe
    else:
        plain = load(options.model, options.device, "fp32")
        expected, one = found(plain, texts), plain.extract
    latency = milliseconds(one, texts[:50])
    print(f"reference: {len(expected):,} entities in {len(texts):,} texts; one text {latency:.1f} ms")
    for precision in options.precisions:
        model = load(options.model, options.device, precision)
        ours = found(model, texts)
        both, latency = len(ours & expected), milliseconds(model.extract, texts[:50])
        shares = f"{both / len(expected):.2%} of the reference's, {both / len(ours | expected):.2%} of either's"
        print(f"{model.precision} on {model.device}: {shares}; one text {latency:.1f} ms", flush=True)


if __name__ == "__main__":
    main()
