"""An output's columns and partition keys, which its first run fixes, and the fitting of source files to them."""

import base64
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from ...models.errors import InputError
from ...models.schema import DOCUMENTS, ENTITIES
from ...models.settings import Settings
from .reading import Columns, Shape, is_one_document
from .sources import Source, fingerprint, partitions
from .spec import ExtractSpec

OURS = frozenset([*ENTITIES.names, *DOCUMENTS.names, "source"])
_NEW_OUTPUT = "give a new --output"
_ESCAPES = {ord(sign): f"%{ord(sign):X}" for sign in "=?"}  # as Hive's; DuckDB would find no key in such a folder


class WrongColumn(InputError):
    """A column is missing, or its type cannot serve."""


class Layout(Settings):
    input: str
    text_column: str
    id_column: str | None  # None: ids are made from file and row
    keep: tuple[str, ...]
    keys: tuple[str, ...]
    types: str  # an Arrow schema in base64: doc_id, then the kept columns
    encoding: str | None = None
    has_notes: bool = False  # .txt and .json files are no part of this corpus
    revisions: dict[str, str] = Field(default_factory=dict)  # the commit that each hub model is pinned to

    @cached_property
    def carried(self) -> pa.Schema:
        """The columns that go from a source row to both tables."""
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(self.types)))

    @property
    def columns(self) -> Columns:
        return Columns(self.text_column, self.keep, self.encoding, self.id_column)

    def part_name(self, source: str, start: int, *identity: object) -> str:
        """Where rows from `start` on go, below each table's folder and without the extension."""
        folders = [f"{free_name(key, folder=True)}={value.translate(_ESCAPES)}/" for key, value in partitions(source)]
        stem = re.sub(r"[^\w-]+", "_", source.rpartition("/")[2].partition(".")[0]).lstrip("_-")[:48] or "part"
        return f"{''.join(folders)}{stem}-{start:09}-{fingerprint(source, start, *identity)}"

    def admit(self, source: Source, shape: Shape) -> None:
        """Raise unless the file's folders and column types fit. Its values are checked when they are read."""
        if _keys(source) != self.keys:
            raise InputError(
                f"{source.path}: its partition keys are {_listed(_keys(source))}, and the output's are "
                f"{_listed(self.keys)}; move the file, or {_NEW_OUTPUT}"
            )
        kind = plain(shape.schema.field(self.text_column).type)
        if kind not in (pa.string(), pa.binary(), pa.null()):
            raise WrongColumn(
                f"{source.path}: the column {self.text_column!r} holds {kind}, not text; "
                "name the right one with --text-column"
            )
        if self.id_column and self.id_column not in shape.schema.names and not is_one_document(shape.schema):
            raise WrongColumn(f"{source.path}: no column {self.id_column!r}; add it, or name another with --id-column")

    def carry(self, rows: pa.RecordBatch, source: Source, first_row: int) -> pa.RecordBatch:
        """The id and kept columns of some source rows, in the output's types."""
        if is_one_document(rows.schema):
            ids = pa.repeat(source.name, len(rows))
        elif self.id_column:
            ids = rows[self.id_column]
        else:
            numbers = pa.array(np.arange(first_row + 1, first_row + len(rows) + 1)).cast(pa.string())
            ids = pc.call_function("binary_join_element_wise", [pa.scalar(source.name), numbers, pa.scalar("#")])
        arrays = [ids, *(rows[name] if name in rows.schema.names else pa.nulls(len(rows)) for name in self.keep)]
        fitted = []
        for name, array, kind in zip((self.id_column, *self.keep), arrays, self.carried.types, strict=True):
            if (cast := _cast_losslessly(array, kind)) is None:
                raise InputError(
                    f"{source.path}, from row {first_row + 1}: the column {name!r} holds {array.type} values that the "
                    f"output's {kind} cannot hold without loss; mend the file, or {_NEW_OUTPUT}"
                )
            fitted.append(cast)
        return pa.record_batch(fitted, schema=self.carried)


def first_layout(spec: ExtractSpec, root: str, shapes: Mapping[Source, Shape], has_notes: bool) -> Layout:
    """The layout that fits most of the files of a first run."""
    keys = Counter(map(_keys, shapes)).most_common(1)[0][0]
    id_column: str | None = spec.id_column or "id"
    if not spec.id_column and not any("id" in shape.schema.names for shape in shapes.values()):
        id_column = None
    keep = tuple(name for name in spec.keep if name not in keys)
    example = next(iter(shapes)).path
    fields = [("doc_id", _common_type(shapes, id_column, "--id-column") if id_column else pa.string())]
    if pa.types.is_nested(fields[0][1]) or pa.types.is_boolean(fields[0][1]):
        raise InputError(f"{example}: the column {id_column!r} holds {fields[0][1]}; name ids with --id-column")
    fields += [(free_name(name), _common_type(shapes, name, "--keep")) for name in keep]
    names = Counter(name.casefold() for name in [*(name for name, _ in fields), *map(free_name, keys)])
    if repeated := [name for name, count in names.items() if count > 1]:
        raise InputError(f"{example}: two kept columns or partition keys would be named {repeated[0]!r}; drop one")
    types = base64.b64encode(pa.schema(fields).serialize()).decode()
    return Layout(
        input=root,
        text_column=spec.text_column,
        id_column=id_column,
        keep=keep,
        keys=keys,
        types=types,
        encoding=spec.encoding,
        has_notes=has_notes,
    )


def later_layout(spec: ExtractSpec, first: Layout, sources: list[Source]) -> Layout:
    """The output's layout for this run, unless the run asks for what would change its columns or keys."""
    keep = [name for name in spec.keep if name not in first.keys]
    if set(keep) != set(first.keep):
        raise InputError(
            f"{spec.output}: it keeps the columns {_listed(first.keep)}, and this run asks for {_listed(keep)}; "
            f"changing --keep needs a new output, so restore it or {_NEW_OUTPUT}"
        )
    if first.id_column != (spec.id_column or (first.id_column and "id")):
        was = f"the column {first.id_column!r}" if first.id_column else "file names and rows"
        raise InputError(f"{spec.output}: its ids come from {was}; restore --id-column, or {_NEW_OUTPUT}")
    if all(_keys(source) != first.keys for source in sources):
        raise InputError(
            f"{spec.output}: its partition keys are {_listed(first.keys)}, and the input's are now "
            f"{_listed(_keys(sources[0]))}; changing the keys needs a new output, so {_NEW_OUTPUT}"
        )
    return first.model_copy(update={"text_column": spec.text_column, "encoding": spec.encoding})


def plain(kind: pa.DataType) -> pa.DataType:
    """One type for all the ways in which Arrow holds the same values."""
    if pa.types.is_dictionary(kind):
        return plain(kind.value_type)
    if kind in (pa.large_string(), pa.string_view()):
        return pa.string()
    return pa.binary() if kind in (pa.large_binary(), pa.binary_view()) else kind


def _keys(source: Source) -> tuple[str, ...]:
    return tuple(key for key, _ in partitions(source.name))


def _listed(names: tuple[str, ...] | list[str]) -> str:
    return f"({', '.join(names) or 'none'})"


def free_name(name: str, folder: bool = False) -> str:
    """SQL engines ignore case, and skip folders that start with an underscore."""
    return f"source_{name}" if name.casefold() in OURS or (folder and name.startswith("_")) else name


def _common_type(shapes: Mapping[Source, Shape], name: str, flag: str) -> pa.DataType:
    kinds = Counter(plain(shape.schema.field(name).type) for shape in shapes.values() if name in shape.schema.names)
    if not kinds:
        raise InputError(f"{next(iter(shapes)).path}: no column {name!r}, here or in any other file; correct {flag}")
    del kinds[pa.null()]
    if not kinds:
        return pa.string()
    if all(map(pa.types.is_signed_integer, kinds)) or len({kind.id for kind in kinds}) == 1:
        with suppress(pa.ArrowException):  # writers fit a width, a precision or a list's items to each file's values
            schemas = [pa.schema({name: kind}) for kind in kinds]
            return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    return max(kinds, key=lambda kind: (kinds[kind], kind == pa.string()))


def _cast_losslessly(array: pa.Array, kind: pa.DataType) -> pa.Array | None:
    array = _valid(array.cast(plain(array.type)))
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    try:
        cast = array.cast(kind)
        back = array if array.type == pa.list_(pa.null()) else cast.cast(array.type)  # lists that are all empty
    except pa.ArrowException:
        return None
    if pa.types.is_floating(array.type):
        same = np.array_equal(back.to_numpy(zero_copy_only=False), array.to_numpy(zero_copy_only=False), equal_nan=True)
        return cast if same else None
    return cast if back.equals(array) else None


def _valid(array: pa.Array) -> pa.Array:
    """One invalid string would make a whole file unreadable to SQL engines, so its bad bytes become escapes."""
    if array.type != pa.string():
        return array
    try:
        array.validate(full=True)
    except pa.ArrowInvalid:
        values = array.cast(pa.binary()).to_pylist()
        return pa.array([value and value.decode(errors="backslashreplace") for value in values], pa.string())
    return array
