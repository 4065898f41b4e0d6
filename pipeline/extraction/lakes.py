"""Tables whose log says which of their Parquet files count. Read as folders, they give replaced and deleted rows."""

import re
from contextlib import suppress

from ...models.errors import InputError
from .. import storage

_MARK = re.compile(
    r"(?P<Delta>_delta_log)|(?P<Hudi>\.hoodie(_partition_metadata.*)?)|(?P<Paimon>manifest-list-[0-9a-f-]{36,})"
    r"|(?P<Iceberg>(v\d+|\d{5,}-[0-9a-f-]{36})(\.gz)?\.metadata\.json(\.gz)?)"
    r"|(?P<Hive_ACID>(base|delta_\d{7})_0\d{6}(_v?\d+)*)"
)
_MARKED_FOLDERS = ("", "metadata", "manifest")
_BELOW_TABLE = re.compile(r"(/data)?(/[^/=]+=[^/]*)*$")


def refuse_mark(root: str, name: str) -> None:
    """Raise if a file or folder of this name shows the input to be such a table."""
    if found := _MARK.fullmatch(name):
        format = str(found.lastgroup).replace("_", " ")
        raise InputError(
            f"{root}: these are the files of a table in {format} format, which keeps replaced and deleted "
            "rows among them; export its current rows as plain Parquet, and give that folder"
        )


def refuse_part(root: str) -> None:
    """Raise if the input is a partition or the data folder of such a table."""
    if (table := _BELOW_TABLE.sub("", root)) not in (root, "s3:/"):  # a bucket may be named data
        for folder in _MARKED_FOLDERS:
            with suppress(OSError):  # a user may be allowed to read only the input
                for name in storage.names(f"{table}/{folder}"):
                    refuse_mark(root, name)
