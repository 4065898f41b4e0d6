"""A corpus and an output to run extraction on, with a simulated model and no Ray."""

import uuid
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from servers import BUCKET, s3_server
from simulated import InlinePool, SimulatedEngine
from spanmill.pipeline import storage
from spanmill.pipeline.extraction.run import extract
from spanmill.pipeline.extraction.spec import ExtractSpec
from spanmill.pipeline.extraction.units import Capacity

ENGINE = SimulatedEngine()
SMALL_UNITS = InlinePool(Capacity(actors=1, call_bytes=240))  # ten short rows


def parquet(table, **options):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(table), sink, **options)
    return sink.getvalue().to_pybytes()


@dataclass
class Site:
    root: str

    @property
    def input(self):
        return f"{self.root}/corpus"

    @property
    def output(self):
        return f"{self.root}/tables"

    def put(self, name, ids=(), text="text", **columns):
        """A Parquet file whose texts end in their ids."""
        ids = pa.array(ids) if len(ids) else pa.array([], pa.int64())
        texts = pa.array([f"{text} {id}" for id in ids.to_pylist()], pa.string()) if isinstance(text, str) else text
        self.write(name, parquet({"id": ids, "text": texts, **columns}))

    def write(self, name, data):
        storage.write_bytes(f"{self.input}/{name}", data)

    def remove(self, *names):
        for name in names:
            storage.remove(f"{self.input}/{name}")

    def spec(self, **options):
        return ExtractSpec(**{"model": "simulated", "input": self.input, "output": self.output} | options)

    def run(self, engine=ENGINE, pool=SMALL_UNITS, **options):
        return extract(self.spec(**options), engine=engine, pool=pool)

    def files(self, folder=""):
        return storage.list_files(f"{self.output}/{folder}")

    def parts(self, table):
        paths = [f"{self.output}/{table}/{file.name}" for file in self.files(table) if file.name.endswith(".parquet")]
        return [pq.ParquetFile(pa.BufferReader(data)).read() for data in map(storage.read_bytes, paths)]

    def rows(self, table="documents"):
        rows = [row for part in self.parts(table) for row in part.to_pylist()]
        return sorted(rows, key=lambda row: (row["doc_id"] is None, row["doc_id"], row.get("start_char", 0)))

    def ids(self):
        """The documents' ids, having checked that the entities are theirs."""
        documents = self.rows()
        expected = [row["doc_id"] for row in documents for _ in range(row["entities"])]
        assert [row["doc_id"] for row in self.rows("entities")] == expected
        return [row["doc_id"] for row in documents]


def counts(summary):
    return summary.files_done, summary.files_skipped, summary.files_failed


@pytest.fixture
def site(tmp_path):
    return Site(str(tmp_path))


_servers = {}


@pytest.fixture
def s3(request, monkeypatch):
    """An empty s3:// folder on moto's server, which starts once for the whole session."""
    if "settings" not in _servers:
        server = s3_server()
        _servers["settings"] = server.__enter__()
        request.config.add_cleanup(lambda: server.__exit__(None, None, None))
    for name, value in _servers["settings"].items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{uuid.uuid4().hex[:8]}"


@pytest.fixture(params=["local", "s3"])
def anywhere(request, tmp_path):
    return Site(request.getfixturevalue("s3") if request.param == "s3" else str(tmp_path))
