"""The share of a set's gold entities that each paradigm can represent. Nothing is trained.

    python benchmarks/ceilings.py DATA

DATA holds a folder for each set, with train, dev and test `.jsonl.gz` files. A head chooses its shapes from the
training split. The gold of all splits then goes through tokens, windows and targets, and back.
"""

import argparse
from pathlib import Path

from spanmill.models.building import choose_windows, read_recipe
from spanmill.models.corpus import Corpus
from spanmill.models.examples import Examples
from spanmill.models.network import Network
from spanmill.models.presets import preset
from spanmill.pipeline.readers.labelled import read_labelled

CHINESE, ENGLISH = "google-bert/bert-base-chinese", "google-bert/bert-base-cased"
SETS = {"cail2021": CHINESE, "cmeee": CHINESE, "genia": ENGLISH, "cadec": ENGLISH}
PARADIGMS = [
    *("softmax", "crf", "global-pointer", "efficient-global-pointer", "additive", "biaffine", "boundary-smoothing"),
    *("span", "w2ner", "mrc", "mrc-crf", "lear"),
]


def ceilings(folder: Path, encoder_name: str, paradigms: list[str]) -> dict[str, str]:
    """Each paradigm's ceiling, in percent, over all splits and on the test split."""
    train, dev, test = (read_labelled(str(folder / f"{split}.jsonl.gz")) for split in ("train", "dev", "test"))
    config, tokenizer = read_recipe(preset("crf", encoder=encoder_name)).encoder.prepared(train)
    corpus, encoder = Corpus(train, tokenizer), config.build()
    parts, results = [Corpus(part, tokenizer, corpus.types) for part in ([*train, *dev], test)], {}
    gold = [sum(len(document.entities) for document in part.documents) for part in parts]
    for paradigm in paradigms:
        head = read_recipe(preset(paradigm)).head.fitted(corpus)
        network = Network.assemble(tokenizer, corpus.types, encoder, [], head)
        lost = [len(Examples(network, part, *choose_windows(corpus, network.room)).lost()) for part in parts]
        results[paradigm] = f"{100 - 100 * sum(lost) / sum(gold):.2f} ({100 - 100 * lost[1] / gold[1]:.2f})"
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--paradigms", nargs="+", default=PARADIGMS)
    arguments = parser.parse_args()
    columns = {name: ceilings(arguments.data / name, encoder, arguments.paradigms) for name, encoder in SETS.items()}
    print(f"| Paradigm | {' | '.join(f'`{name}`' for name in columns)} |\n|---|{'---:|' * len(columns)}")
    for paradigm in arguments.paradigms:
        print(f"| `{paradigm}` | {' | '.join(column[paradigm] for column in columns.values())} |")


if __name__ == "__main__":
    main()
