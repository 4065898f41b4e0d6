"""DuckDB over an extraction's output, with the views `entities`, `documents` and `wide`."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ..models.errors import InputError
from ..models.schema import DOCUMENTS
from . import storage
from .credentials import redact

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

# Extensions are downloads, so none is fetched unasked. Nor may SQL see this program's variables.
_CONFIG = {"autoinstall_known_extensions": False, "python_enable_replacements": False}
# Kept columns and types share these queries, and may well be named `_type` or `m`.
UNIT, _ALL, _EACH = "_spanmill_unit", "_spanmill_all", "_spanmill_each"


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Database:
    """The tables of one output."""

    def __init__(self, connection: "DuckDBPyConnection", output: str) -> None:
        import duckdb

        self.connection = connection
        self._root = storage.absolute(output) + "/"
        # DuckDB reads S3 through an extension, and any path as a pattern with partition keys. A filesystem
        # rooted at the output avoids all three.
        if storage.is_remote(output) or re.search(r"[*?\[\]=\\]", self._root):
            connection.register_filesystem(_rooted(output))
            self._root = "output:///"
        try:
            for table in ("entities", "documents"):
                connection.execute(f"CREATE VIEW {table} AS FROM {self._scan(table)}")
        except duckdb.Error as error:
            if "No files found" not in str(error):
                raise
            raise InputError(f"{output}: no tables here; give the --output of `spanmill extract`") from None

    def _scan(self, table: str, options: str = "") -> str:
        return f"read_parquet({literal(f'{self._root}{table}/**/*.parquet')}{options})"

    def with_unit(self, table: str) -> str:
        """A table with a `UNIT` column: its file's name, which an entity shares with its document."""
        scan = self._scan(table, f", filename = '{UNIT}'")
        return f"(SELECT * REPLACE ({UNIT}[{len(self._root + table) + 2}:] AS {UNIT}) FROM {scan})"

    def rows(self, sql: str, *parameters: Any) -> list[dict[str, Any]]:
        cursor = self.connection.execute(sql, parameters)
        names = [column[0] for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]

    def run(self, sql: str) -> "DuckDBPyRelation | None":
        """The result of the last statement, not yet fetched, if it has one."""
        if re.search(r"\b(wide|show)\b", sql, re.IGNORECASE):  # finding its columns takes a pass over the entities
            self._create_wide()
        return self.connection.sql(sql)

    def _create_wide(self) -> None:
        ours = {*DOCUMENTS.names, "source"} - {"doc_id"}
        columns = [name for name in self.connection.view("documents").columns if name not in ours]
        taken = {name.lower() for name in columns}
        keys, lists = ", ".join(map(identifier, columns)), []
        for row in self.rows("SELECT DISTINCT type FROM entities ORDER BY type"):
            name = row["type"]
            while name.lower() in taken:  # DuckDB's names ignore case
                name = f"type_{name}"
            taken.add(name.lower())
            mentions = f"[{_EACH}.text FOR {_EACH} IN {_ALL} IF {_EACH}.type = {literal(row['type'])}]"
            lists.append(f"coalesce({mentions}, []) AS {identifier(name)}")
        # One list for a document: with one for each type, memory would grow with documents times types.
        # A union, not a join, so that a filter on a partition key spares the other partitions of both tables.
        self.connection.execute(
            f"""CREATE OR REPLACE VIEW wide AS SELECT {keys}, {", ".join(lists)} FROM (
                SELECT {keys}, list_sort(
                    list({{'start': start_char, 'end': end_char, 'type': type, 'text': text}}) FILTER (type IS NOT NULL)
                ) AS {_ALL} FROM (
                    SELECT {UNIT}, {keys}, start_char, end_char, type, text FROM {self.with_unit("entities")}
                    UNION ALL BY NAME SELECT {UNIT}, {keys} FROM {self.with_unit("documents")}
                ) GROUP BY {UNIT}, {keys}
            )"""
        )


@contextmanager
def connect(output: str) -> Iterator[Database]:
    """A mistake in SQL is an `InputError`, and a failure to read is an `OSError`."""
    import duckdb

    with (
        tempfile.TemporaryDirectory(prefix="spanmill-") as spill,
        duckdb.connect(config={**_CONFIG, "temp_directory": spill}) as connection,
    ):
        connection.execute("SET enable_progress_bar = false")
        try:
            yield Database(connection, output)
        except duckdb.CatalogException as error:
            raise InputError(f"{_one_line(error)} (the views are entities, documents and wide)") from None
        except (duckdb.ProgrammingError, duckdb.DataError, duckdb.NotSupportedError) as error:
            raise InputError(_one_line(error)) from None
        except duckdb.Error as error:
            raise OSError(f"{output}: {_one_line(error)}") from None


def _one_line(error: Exception) -> str:
    return redact(" ".join(re.split(r"\nLINE |\n\nAt:", str(error))[0].split()))


def _rooted(output: str) -> Any:
    from fsspec.implementations.dirfs import DirFileSystem

    class Output(DirFileSystem):
        protocol = "output"
        cachable = False

        def glob(self, path: str, maxdepth: int | None = None, **options: Any) -> Any:
            table = str(self._strip_protocol(path)).lstrip("/").partition("/")[0]
            files = storage.list_files(storage.join(output, table))
            return [f"/{table}/{file.name}" for file in files if file.name.endswith(".parquet")]

        def _join(self, path: str) -> str:
            return f"{self.path}/{str(self._strip_protocol(path)).lstrip('/')}"

    filesystem, root = storage.locate(output)
    return Output(root, filesystem)
