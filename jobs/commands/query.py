"""`spanmill query`."""

from typing import Annotated

import typer

from ...models.errors import InputError
from ..console import JsonOption, emit, results, table


def query(
    tables: Annotated[str, typer.Argument(metavar="OUTPUT", help="The output folder of `spanmill extract`.")],
    sql: Annotated[str, typer.Argument(metavar="SQL", help="DuckDB SQL over `entities`, `documents` and `wide`.")],
    output: Annotated[
        str | None, typer.Option("--output", "-o", help="Write the result to a .csv, .json, .jsonl or .parquet file.")
    ] = None,
    format: Annotated[str | None, typer.Option(help="table, csv (for Excel), json, jsonl or parquet.")] = None,
    max_rows: Annotated[int, typer.Option(min=1, help="The most rows that a table shows.")] = 100,
    as_json: JsonOption = False,
) -> None:
    """Query extracted tables with SQL."""
    from ...pipeline import exports
    from ...pipeline.query import connect

    format = _checked_format(tables, output, format, as_json)
    with connect(tables) as database:
        result = database.run(sql)
        if result is None:
            if output or not sql.strip():
                raise InputError("the SQL returns no rows; end it with a query, such as SELECT * FROM entities")
            emit({"columns": [], "rows": []}, as_json, "Done.")
        elif output:
            count = exports.save(result, format, output)
            emit({"output": output, "row_count": count}, as_json, f"Wrote {_rows(count)} to {output}")
        elif as_json:
            columns, rows = exports.rows(result)
            emit({"columns": columns, "rows": rows, "row_count": len(rows)}, as_json)
        elif format == "table":
            columns, rows = exports.rows(result, max_rows + 1)
            more = f"The first {_rows(max_rows)}. For all of them, give --output, or raise --max-rows."
            shown = table(columns, [list(row.values()) for row in rows[:max_rows]])
            emit({}, as_json, shown, more if len(rows) > max_rows else _rows(len(rows)))
        else:
            exports.write(result, format, results().buffer)


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"


def _checked_format(tables: str, output: str | None, format: str | None, as_json: bool) -> str:
    from ...pipeline import storage
    from ...pipeline.exports import WRITERS

    known = ", ".join(WRITERS)
    if output:
        if storage.absolute(output).startswith(
            tuple(storage.join(tables, each) + "/" for each in ("entities", "documents"))
        ):
            raise InputError(f"{output}: this would become part of the table; write it somewhere else")
        format = (format or output.rpartition(".")[2]).lower()
        if format not in WRITERS:
            raise InputError(f"{output}: end the name in one of {known}, or give one of them as --format")
        return format
    format = (format or "table").lower()
    if format not in ("table", *WRITERS):
        raise InputError(f"--format {format}: no such format; choose from table, {known}")
    if format == "parquet" or (as_json and format not in ("table", "json")):
        raise InputError(f"--format {format} needs a file{' beside --json' * as_json}; give --output")
    return format
