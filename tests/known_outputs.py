"""Real extraction outputs whose entities are known beforehand, made without Ray or a model."""

import pyarrow as pa
from extraction_kit import parquet
from simulated import InlinePool
from spanmill.models.schema import DOCUMENTS, ENTITIES, Tables
from spanmill.models.texts import screen
from spanmill.pipeline import storage
from spanmill.pipeline.extraction.run import extract
from spanmill.pipeline.extraction.spec import ExtractSpec
from spanmill.pipeline.extraction.units import Capacity


class Known:
    """An engine that answers with the labels of its documents."""

    id = recipe = "known"

    def __init__(self, documents):
        self.labels = {document.text: document.entities for document in documents}

    def load(self, gpu, threads):
        return self.tables

    def tables(self, texts):
        screened, rows, counts = screen(texts), [], []
        for at, text in enumerate(screened.strings.to_pylist()):
            entities = sorted(self.labels.get(text, ()), key=lambda entity: (entity.start, entity.end))
            counts.append(len(entities))
            for each in entities:
                mention = "".join(text[start:end] for start, end in each.spans)
                fragments = list(each.spans) if each.discontinuous else None
                rows.append((at, each.type, mention, each.start, each.end, fragments, 0.9, self.id))
        columns = [
            range(len(counts)),
            screened.status,
            screened.reason,
            screened.chars,
            counts,
            [self.id] * len(counts),
        ]
        entities = [dict(zip(ENTITIES.names, row, strict=True)) for row in rows]
        return Tables(pa.Table.from_pylist(entities, ENTITIES), pa.table(columns, schema=DOCUMENTS))


def extracted(files, corpus, output):
    """Write each list of documents to the Parquet file of its name, and extract them all."""
    for name, documents in files.items():
        columns = {"id": [each.id for each in documents], "text": [each.text for each in documents]}
        storage.write_bytes(storage.join(corpus, name), parquet(columns))
    known = Known(each for documents in files.values() for each in documents)
    spec = ExtractSpec(model="known", input=str(corpus), output=str(output))
    assert not extract(spec, engine=known, pool=InlinePool(Capacity(1, 1 << 20))).failures
    return output
