"""What a run will do: the input's listing set against the output's ledger. Planning writes nothing."""

import os
from dataclasses import dataclass, field
from typing import Literal

from ...models.errors import InputError
from .. import storage
from ..credentials import redact
from ..readers.corpora import MissingColumn
from .layout import Layout, WrongColumn, first_layout, later_layout
from .ledger import Ledger, Places, Staged
from .reading import Columns, Shape, survey
from .sources import Source, fingerprint, is_selected, recency
from .spec import ExtractSpec

# stale: made with another model or option. missing: someone has deleted part of its output.
Reason = Literal["new", "changed", "stale", "missing"]


@dataclass
class Plan:
    layout: Layout | None = None  # None: not one file of a first run could be read
    recipe: str = ""
    reasons: dict[Source, Reason] = field(default_factory=dict)  # all that is not up to date, newest partitions first
    shapes: dict[Source, Shape] = field(default_factory=dict)  # those of them that can be read
    failures: dict[str, str] = field(default_factory=dict)  # and the others, with the cause
    skipped: list[str] = field(default_factory=list)
    vanished: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    reusable: list[Staged] = field(default_factory=list)
    obsolete: list[str] = field(default_factory=list)  # tokens of staged units that nothing will use


def check_output(root: str, ledger: Ledger) -> None:
    """Refuse an output that is not ours, or not this input's."""
    output = ledger.output
    inner, outer = sorted((_real(root) + "/", _real(output) + "/"), key=len, reverse=True)
    if inner.startswith(outer):
        raise InputError(f"{output}: the output and the input {root} lie one in the other; give an --output beside it")
    if ledger.layout is None:
        foreign = [name for name in storage.names(output) if name not in ("_spanmill", "lost+found")]
        if foreign := [name for name in foreign if not name.startswith(".")]:
            raise InputError(
                f"{output}: it holds {foreign[0] or 'a file'!r}, which `spanmill extract` did not write; "
                "give a new or empty folder as --output"
            )
    elif ledger.records and _real(ledger.layout.input) != _real(root):
        raise InputError(
            f"{output}: it belongs to the input {ledger.layout.input}, not to {root}; give that --input "
            "(with --partition for a part of it), or a new --output"
        )


def make_plan(spec: ExtractSpec, sources: list[Source], ledger: Ledger, engine_recipe: str) -> Plan:
    plan = Plan()
    fixed = ledger.layout if ledger.records else None
    has_notes = fixed.has_notes if fixed else any(source.is_parquet for source in sources)
    plan.ignored = [source.name for source in sources if has_notes and source.may_be_note]
    present = {source.name for source in sources}
    plan.vanished = [name for name in ledger.records if name not in present and is_selected(name, spec.partition)]
    sources = [source for source in sources if not (has_notes and source.may_be_note)]
    selected = [source for source in sources if is_selected(source.name, spec.partition)]
    if not selected and not (spec.prune and spec.partition and plan.vanished):
        if spec.partition:
            raise InputError(f"{spec.input}: no partition matches {' or '.join(spec.partition)}; correct --partition")
        raise InputError(f"{spec.input}: only notes such as {plan.ignored[0]!r} are left of the corpus; check --input")
    selected.sort(key=lambda source: recency(source.name), reverse=True)

    if fixed:
        plan.layout = later_layout(spec, fixed, sources)
        plan.recipe = _recipe(plan.layout, engine_recipe)
        _compare(plan, spec, selected, ledger)
        columns = plan.layout.columns
    else:
        plan.reasons = dict.fromkeys(selected, "new")
        columns = Columns(spec.text_column, spec.keep, spec.encoding, spec.id_column or "id")
    errors = _survey(plan, columns)
    if not fixed and plan.shapes:
        plan.layout = first_layout(spec, storage.absolute(spec.input), plan.shapes, has_notes)
        plan.recipe = _recipe(plan.layout, engine_recipe)
    errors |= _admit(plan)
    misnamed = [error for error in errors.values() if isinstance(error, MissingColumn | WrongColumn)]
    if misnamed and not plan.shapes and (not fixed or fixed.text_column != spec.text_column):
        raise misnamed[0]
    plan.failures = {source.name: explain(error, source) for source, error in errors.items()}
    _sort_staged(plan, spec, ledger)
    return plan


def explain(error: Exception, source: Source) -> str:
    """One line on why a file failed."""
    message = redact(" ".join(str(error).split()))
    return message if isinstance(error, InputError) else f"{source.path}: {type(error).__name__}: {message}"


def _real(path: str) -> str:
    return path if storage.is_remote(path) else os.path.realpath(path)


def _recipe(layout: Layout, engine_recipe: str) -> str:
    return fingerprint(engine_recipe, layout.columns, str(layout.carried))


def _compare(plan: Plan, spec: ExtractSpec, sources: list[Source], ledger: Ledger) -> None:
    entities, documents = (storage.list_files(f"{ledger.output}/{table}") for table in ("entities", "documents"))
    published = {file.name for file in entities} & {file.name for file in documents}
    published |= {f"{name}.parquet" for name in ledger.last.publish}
    for source in sources:
        record = ledger.records.get(source.name)
        if record is None:
            plan.reasons[source] = "new"
        elif record.version != source.version:
            plan.reasons[source] = "changed"
        elif any(f"{part.name}.parquet" not in published for part in record.parts):
            plan.reasons[source] = "missing"
        elif record.recipe != plan.recipe and not spec.only_new:
            plan.reasons[source] = "stale"
        else:
            plan.skipped.append(source.name)


def _survey(plan: Plan, columns: Columns) -> dict[Source, Exception]:
    def attempt(source: Source) -> Shape | Exception:
        try:
            return survey(source, columns)
        except Exception as error:  # whatever a damaged file makes a reader raise, the file fails alone
            return error.with_traceback(None)

    threads = any(storage.is_remote(source.path) for source in list(plan.reasons)[:1])
    results = dict(zip(plan.reasons, storage.each(attempt, plan.reasons, threads), strict=True))
    plan.shapes = {source: result for source, result in results.items() if isinstance(result, Shape)}
    return {source: result for source, result in results.items() if isinstance(result, Exception)}


def _admit(plan: Plan) -> dict[Source, Exception]:
    errors: dict[Source, Exception] = {}
    for source, shape in list(plan.shapes.items()):
        try:
            assert plan.layout
            plan.layout.admit(source, shape)
        except InputError as error:
            errors[source] = error
            del plan.shapes[source]
    return errors


def _sort_staged(plan: Plan, spec: ExtractSpec, ledger: Ledger) -> None:
    """Units that an earlier run finished are used if they are what this run would make."""
    places = Places.of(ledger.output, plan.layout)
    files = {file.name for file in storage.list_files(places.staging)} if ledger.staged else set()
    wanted = {(source.name, source.version, plan.recipe) for source in plan.shapes}
    for unit in ledger.staged.values():
        whole = all(f"{unit.token}.{table}" in files for table in places.tables)
        if whole and (unit.source, unit.version, unit.recipe) in wanted:
            plan.reusable.append(unit)
        elif is_selected(unit.source, spec.partition):
            plan.obsolete.append(unit.token)
