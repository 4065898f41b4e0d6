"""The demo's labelled texts and corpus, composed from the phrases in `sample/`."""

import json
import random
import re
from dataclasses import asdict
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from ..models.documents import Document, Entity
from ..pipeline import storage

KINDS = ("titles", "judgments")

_SIZES = {"train": 400, "dev": 50, "corpus": 500}  # texts of each kind
_PIECE = re.compile(r"\{(?:(\w+):)?(\w+)\}|([<>])|([^{<>]+)")


class Sample:
    """No text is in two of the splits `train`, `dev` and `corpus`."""

    def __init__(self) -> None:
        content = yaml.safe_load(Path(__file__).with_name("sample").joinpath("phrases.yaml").read_bytes())
        self.types = set(content["types"])
        self.shown = [(kind, text) for kind in KINDS for text in content["shown"][kind]]  # the corpus begins with these
        self._phrases = {name: list(map(str.strip, text.split("|"))) for name, text in content["phrases"].items()}
        self._random, self._seen = random.Random(0), set[str]()
        self.splits = {name: {kind: self._documents(kind, size) for kind in KINDS} for name, size in _SIZES.items()}

    def write(self, folder: str) -> None:
        """`train.jsonl`, `dev.jsonl`, and under `corpus/` a partition of unlabelled Parquet for each kind."""
        for name in ("train", "dev"):
            lines = [json.dumps(asdict(each), ensure_ascii=False) for kind in KINDS for each in self.splits[name][kind]]
            storage.write_bytes(storage.join(folder, f"{name}.jsonl"), "\n".join([*lines, ""]).encode())
        corpus = self.shown + [(kind, each.text) for kind in KINDS for each in self.splits["corpus"][kind]]
        for kind in KINDS:
            rows = [{"id": number, "text": text} for number, (own, text) in enumerate(corpus) if own == kind]
            pq.write_table(pa.Table.from_pylist(rows), file := pa.BufferOutputStream())
            path = storage.join(folder, "corpus", f"kind={kind}", "part-0.parquet")
            storage.write_bytes(path, file.getvalue().to_pybytes())

    def _documents(self, kind: str, count: int) -> list[Document]:
        made = []
        while len(made) < count:
            entities: list[Entity] = []
            text = self._extend("", kind, None, entities)
            if text not in self._seen:
                self._seen.add(text)
                made.append(Document(f"{kind}-{len(self._seen)}", text, tuple(entities)))
        return made

    def _extend(self, text: str, phrase: str, label: str | None, entities: list[Entity]) -> str:
        """The text with one of a phrase's choices after it. Its entities join `entities`."""
        edges = [len(text)]
        for kind, name, gap, plain in _PIECE.findall(self._random.choice(self._phrases[phrase])):
            if name:
                text = self._extend(text, name, kind or (name if name in self.types else None), entities)
            edges += [len(text)] * len(gap)
            text += plain
        if label:
            entities.append(Entity(label, tuple(zip(edges[0::2], [*edges, len(text)][1::2], strict=True))))
        return text
