"""Time the commands that people wait for: --help, inspect, query and report.

    python benchmarks/interactive.py LABELLED_FILE

`inspect` reads the given records repeated, each with a distinct text. The tables are generated, and half of their
mentions are unique, which is the slow case for counting.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import duckdb
from spanmill.pipeline.query import literal
from spanmill.pipeline.readers.labelled import read_labelled

NIGHTS = 20
ENTITIES_A_DOCUMENT = 5


def write_labelled(source: str, count: int, path: Path) -> int:
    entities = 0
    with path.open("w", encoding="utf-8") as stream:
        for number, document in enumerate(islice(cycle(read_labelled(source)), count)):
            labels = [{"type": entity.type, "spans": entity.spans} for entity in document.entities]
            record = {"id": number, "text": f"{document.text} {number}", "entities": labels}
            stream.write(json.dumps(record, ensure_ascii=False) + "\n")
            entities += len(labels)
    return entities


def write_tables(entities: int, output: Path) -> None:
    tables = {
        "entities": f"""SELECT i // {ENTITIES_A_DOCUMENT} AS doc_id, 'type' || hash(i) % 12 AS type,
            '品牌商品' || CASE WHEN i % 2 = 0 THEN i ELSE hash(i) % 9973 END AS text, (i % 5 * 6)::INT AS start_char,
            start_char + 5 AS end_char, NULL::STRUCT(start_char INT, end_char INT)[] AS fragments,
            (1 - (hash(i) % 1000 / 1000) ^ 6 / 2)::FLOAT AS score, 'generated' AS model FROM range($1, $2) r(i)""",
        "documents": f"""SELECT i // {ENTITIES_A_DOCUMENT} AS doc_id, 'ok' AS status, NULL::VARCHAR AS reason,
            30 AS chars, {ENTITIES_A_DOCUMENT} AS entities, 'part.parquet' AS source, 'generated' AS model
            FROM range($1, $2, {ENTITIES_A_DOCUMENT}) r(i)""",
    }
    size = entities // NIGHTS
    for night in range(NIGHTS):
        for table, sql in tables.items():
            path = output / table / f"dt=2026-12-{night + 1:02}" / "part.parquet"
            path.parent.mkdir(parents=True)
            duckdb.execute(f"COPY ({sql}) TO {literal(str(path))}", [night * size, (night + 1) * size])


def timed(label: str, repeats: int, *arguments: str | Path) -> None:
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "spanmill.jobs", *arguments], check=True, stdout=subprocess.DEVNULL)
        seconds.append(time.perf_counter() - began)
    print(f"{label:<55}{statistics.median(seconds):6.2f} s  ({min(seconds):.2f} to {max(seconds):.2f})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("labelled")
    parser.add_argument("--records", type=int, default=100_000)
    parser.add_argument("--entities", type=int, default=20_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    repeats = options.repeats
    with tempfile.TemporaryDirectory() as scratch:
        labelled, output = Path(scratch, "labelled.jsonl"), Path(scratch, "output")
        timed("--help", 3 * repeats, "--help")
        entities = write_labelled(options.labelled, options.records, labelled)
        timed(f"inspect, {options.records:,} records with {entities:,} entities", repeats, "inspect", labelled)
        write_tables(options.entities, output)
        timed(f"report, {options.entities:,} entities", repeats, "report", output)
        timed("query, entities by type", repeats, "query", output, "SELECT type, count(*) FROM entities GROUP BY 1")
        timed("query, one night of wide", repeats, "query", output, "FROM wide WHERE dt = '2026-12-01'")


if __name__ == "__main__":
    main()
