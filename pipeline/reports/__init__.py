"""Self-contained HTML reports on a model, a comparison or an extraction's output."""

from pathlib import Path


def write_report(folder: str | Path, destination: str | Path | None = None) -> str:
    """Write the report on a local or S3 folder, by default into it, and return the report's path."""
    from .pages import write

    return write(str(folder), None if destination is None else str(destination))[1]
