"""SQL that spells a value for CSV or JSON, so that DuckDB formats a result on all cores."""

import re
from typing import Any

from .query import literal

_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"
# Text that Excel would turn into a number or a date: 007, an identity number, 5E3, 1-2.
_RETYPED = r"^(0\d+|\d{12,}|\d+[eE][+-]?\d+|\d{1,4}[-/:]\d{1,2})$"
_SUSPECT = r'^[\s\d=+\-@＝＋－＠]|[",\r\n]'  # one search clears most texts of all that follows
_DIGITS = 15  # that a double holds, in Excel and in most readers of JSON


def csv_cell(value: str, kind: Any) -> str:
    """A quote keeps a formula from running, and a tab keeps digits as they are."""
    if kind.id in ("float", "double"):
        return f"CASE WHEN isfinite({value}) THEN {value}::VARCHAR END"
    if kind.id == "decimal" or kind.id.endswith(("int", "integer")):
        whole = f"{value} % 1 = 0 AND {value}::DOUBLE NOT BETWEEN 1 - 1e{_DIGITS} AND 1e{_DIGITS} - 1"
        return f"CASE WHEN {whole} THEN chr(9) || {_digits(value, kind)} ELSE {_digits(value, kind)} END"
    return csv_text(f"array_to_string({value}, '; ')" if kind.id in ("list", "array") else f"{value}::VARCHAR")


def csv_text(text: str) -> str:
    inert = rf"regexp_replace(regexp_replace({text}, '{_FORMULA}', '''\1'), '{_RETYPED}', chr(9) || '\1')"
    return rf"""CASE WHEN NOT regexp_matches({text}, '{_SUSPECT}') THEN {text}
        WHEN regexp_matches({text}, '[",\r\n]') THEN '"' || replace({inert}, '"', '""') || '"' ELSE {inert} END"""


def json_value(value: str, kind: Any) -> str:
    """For `to_json`. JSON has no NaN, and a fraction that no double holds becomes a string."""
    if not re.search("FLOAT|DOUBLE|DECIMAL", str(kind)):
        return value
    each = f"_spanmill_{len(str(kind))}"  # differs at each depth
    match kind.id:
        case "float" | "double":
            return f"CASE WHEN isfinite({value}) THEN {value}::VARCHAR::DOUBLE END"  # 0.9, not 0.8999999761581421
        case "decimal":
            digits = _digits(value, kind)
            fits = f"{value} % 1 = 0 OR length(trim(replace({digits}, '.', ''), '-0')) <= {_DIGITS}"
            return f"CASE WHEN {fits} THEN {digits}::JSON ELSE to_json({digits}) END"
        case "list" | "array":
            return f"[{json_value(each, kind.children[0][1])} FOR {each} IN {value}]"
        case "map":
            entry = f"({each}.key, {json_value(f'{each}.value', kind.children[1][1])})"
            return f"map_from_entries([{entry} FOR {each} IN map_entries({value})])"
        case "struct" if all(name for name, _ in kind.children):
            fields = [(name, f"struct_extract({value}, {literal(name)})", inner) for name, inner in kind.children]
            return f"CASE WHEN {value} IS NOT NULL THEN {json_object(fields)} END"
    return value


def json_object(fields: list[tuple[str, str, Any]]) -> str:
    """Each field is a name, a value and its type."""
    return "{" + ", ".join(f"{literal(name)}: {json_value(value, kind)}" for name, value, kind in fields) + "}"


def _digits(number: str, kind: Any) -> str:
    """Without the zeros that fill a decimal's places."""
    if kind.id != "decimal" or not dict(kind.children)["scale"]:
        return f"{number}::VARCHAR"
    return rf"rtrim(rtrim(regexp_replace({number}::VARCHAR, '^(-?)\.', '\10.'), '0'), '.')"
