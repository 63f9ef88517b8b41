"""What a property's type and options ask of each value, and the standard's metrics with their operators."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import partial
from operator import eq, ge, gt, le, lt, ne
from typing import Any

import pyarrow as pa

from sverify_cli.contracts.odcs import scalars
from sverify_cli.contracts.odcs.patterns import STRING_FORMATS, as_re2, time_format
from sverify_cli.contracts.odcs.rules import TEMPORAL, operators, sized_type
from sverify_cli.contracts.odcs.scalars import exact, identity, is_among
from sverify_cli.contracts.odcs.shape import Element
from sverify_cli.contracts.odcs.subjects import Mistyped, Subject, Unsupported, failing_if, literal
from sverify_cli.errors import listed
from sverify_cli.rows.types import find_column, is_number, type_name
from sverify_cli.rules.evaluate import Check
from sverify_cli.words import quoted

_FINEST_SCALE = 38
_JSON_STRING = r'"(?:[^"\\]|\\.)*"'
_SPELLED_ONE_WAY = (pa.types.is_string, pa.types.is_integer, pa.types.is_decimal, pa.types.is_date, pa.types.is_boolean)
_STORED_AS: dict[str, Callable[[pa.DataType], bool]] = {
    "string": pa.types.is_string,
    "boolean": pa.types.is_boolean,
    "integer": pa.types.is_integer,
    "number": is_number,
    "date": pa.types.is_date,
    "timestamp": pa.types.is_timestamp,
    "time": pa.types.is_time,
    "array": pa.types.is_list,
    "map": pa.types.is_map,
    "object": lambda kind: pa.types.is_struct(kind) or pa.types.is_map(kind),
    "vector": lambda kind: pa.types.is_list(kind) and is_number(kind.value_type),
}


def logical_type(kind: pa.DataType) -> str | None:
    """The narrowest that holds a type. The standard has none for bytes or durations."""
    return next((name for name, holds in _STORED_AS.items() if holds(kind)), None)


def offenders(subject: Subject, keyword: str, value: Any) -> Check:
    """The values that break a constraint."""
    if keyword not in _CONDITIONS:
        raise Unsupported(f"{keyword} is not an option that can be checked")
    try:
        condition = _CONDITIONS[keyword](subject, value)
    except Mistyped:
        return subject.mistyped()
    return condition if isinstance(condition, Check) else subject.unless(condition)


def _has_type(subject: Subject, logical: str) -> str | Check:
    if _STORED_AS[logical](subject.kind) or (logical == "map" and pa.types.is_struct(subject.kind)):
        return "true"
    if logical == "integer" and is_number(subject.kind):
        return f"isfinite({subject.sql}) AND {subject.sql} = trunc({subject.sql})"
    if not subject.is_text:
        raise Mistyped
    if logical in TEMPORAL:
        return f"{scalars.as_temporal(subject).sql} IS NOT NULL"
    if logical in ("array", "object", "map"):
        return f"{_json(subject, 'ARRAY' if logical == 'array' else 'OBJECT')} IS NOT NULL"
    # One stray word makes a reader keep a whole column as text. Then that word is what to show, and not every row.
    number = scalars.as_number(subject).sql
    fits = {"integer": f"{number} % 1 = 0", "number": f"{number} IS NOT NULL"}
    strays = subject.unless(fits.get(logical, f"lower({subject.sql}) IN ('true', 'false')")).where
    none_stray = f"NOT EXISTS (FROM {subject.source} WHERE {strays})"
    every = subject.mistyped()
    remark = f"{every.remark}, which --type changes when a file is read"
    return Check(subject.source, f"({strays}) OR ({every.where} AND {none_stray})", remark)


def _text(subject: Subject) -> str:
    if not subject.is_text:
        raise Mistyped
    return subject.sql


def _json(subject: Subject, shape: str) -> str:
    """Text that holds a JSON value of this shape, or else NULL."""
    value = f"TRY_CAST({_text(subject)} AS JSON)"
    # DuckDB also takes NaN, Infinity and a comma with nothing after it.
    is_lax = rf"regexp_matches(regexp_replace({subject.sql}, '{_JSON_STRING}', '0', 'g'), '(?i),\s*[]}}]|nan|inf')"
    return f"CASE WHEN json_type({value}) = '{shape}' AND NOT {is_lax} THEN {value} END"


def _items(subject: Subject) -> str:
    return subject.sql if pa.types.is_list(subject.kind) else f"json_extract({_json(subject, 'ARRAY')}, '$[*]')"


def _keys(subject: Subject) -> str:
    """A struct has every field in every row, so there a NULL stands for an absent one."""
    if pa.types.is_struct(subject.kind):
        names = [each.name for each in subject.kind]
        present = (f"CASE WHEN ({subject.sql}).{quoted(name)} IS NOT NULL THEN {literal(name)} END" for name in names)
        return f"list_distinct([{', '.join(present)}])"
    if pa.types.is_map(subject.kind):
        return f"CAST(map_keys({subject.sql}) AS VARCHAR[])"
    return f"json_keys({_json(subject, 'OBJECT')})"


def _has_keys(subject: Subject, names: list[str]) -> str:
    if pa.types.is_struct(subject.kind):
        names = [find_column(name, [each.name for each in subject.kind]) or name for name in names]
    return f"list_has_all({_keys(subject)}, [{', '.join(map(literal, names))}])"


def _has_unique_items(subject: Subject, _: bool) -> str:
    items = _items(subject)
    if subject.is_text:  # In JSON, neither the order of keys nor a number's .0 makes a difference.
        plain = rf"regexp_replace(json_normalize(element), '({_JSON_STRING})|\.0\b', '\1', 'g')"
        items = f"list_transform({items}, lambda element: {plain})"
    return f"list_unique({items}) + least(len({items}) - list_count({items}), 1) = len({items})"


def _size(measure: Callable[[Subject], str], operator: str, subject: Subject, limit: int) -> str:
    return f"len({measure(subject)}) {operator} {limit}"


def _bound(operator: str, subject: Subject, bound: Any) -> str:
    is_temporal = subject.element.get("logicalType") in TEMPORAL
    return (scalars.temporal_comparison if is_temporal else scalars.number_comparison)(subject, operator, bound)


def _is_multiple(subject: Subject, step: Any) -> str:
    """In decimals, where 0.3 is a multiple of 0.1. A float counts as the shortest digits that stand for it."""
    subject, digits = scalars.as_number(subject), Decimal(str(step))
    scale = max(-int(digits.as_tuple().exponent), getattr(subject.kind, "scale", 0))
    if scale > _FINEST_SCALE:
        raise Unsupported(f"{step} has too many digits")
    kind = f"DECIMAL(38, {scale})"
    if not pa.types.is_floating(subject.kind):
        return f"TRY_CAST({subject.sql} AS {kind}) % CAST('{digits:f}' AS {kind}) = 0"
    rounded = f"TRY_CAST(CAST({subject.sql} AS VARCHAR) AS {kind})"
    is_unrounded = f"cast_to_type(CAST({rounded} AS VARCHAR), {subject.sql}) = {subject.sql}"
    return f"CASE WHEN isfinite({subject.sql}) THEN {is_unrounded} AND {rounded} % CAST('{digits:f}' AS {kind}) = 0 END"


def _has_format(subject: Subject, name: str) -> str | Check:
    logical = subject.element.get("logicalType")
    if logical in TEMPORAL:
        return f"{scalars.as_temporal(subject).sql} IS NOT NULL"
    if logical == "integer":
        values = 2 ** int(name[1:])
        least = 0 if name[0] == "u" else -values // 2
        return f"{_bound('>=', subject, least)} AND {_bound('<', subject, least + values)}"
    if logical == "number":
        number = scalars.as_number(subject).sql
        return f"NOT isfinite({number}) OR isfinite(TRY_CAST({number} AS {'FLOAT' if name == 'f32' else 'DOUBLE'}))"
    if name not in STRING_FORMATS:
        raise Unsupported(f"the format {name!r} is not known. Give a pattern in its place")
    return f"regexp_full_match({_text(subject)}, {literal(STRING_FORMATS[name])}, 'i')"


def _has_zone(subject: Subject, wanted: bool) -> str:
    if not subject.is_text:
        if bool(getattr(scalars.as_temporal(subject).kind, "tz", None)) != wanted:
            raise Mistyped
        return "true"
    if "format" in subject.options:
        return str(("%z" in time_format(subject.options["format"]).strptime) == wanted)
    return f"regexp_matches({subject.sql}, '{scalars.OFFSET}') = {wanted}"


def _fits(subject: Subject, physical_type: str) -> str:
    size = sized_type(physical_type)
    assert size is not None
    if size["length"]:
        return f"len(CAST({subject.sql} AS VARCHAR)) <= {size['length']}"
    scale = int(size["scale"] or 0)
    limit = f"1e{int(size['precision']) - scale}"
    within = [scalars.number_comparison(subject, *bound) for bound in ((">", f"-{limit}"), ("<", limit))]
    return f"CASE WHEN {' AND '.join(within)} THEN {_is_multiple(subject, f'1e-{scale}')} END"


def matches(subject: Subject, pattern: Any) -> str:
    """Anywhere in the value, as in JSON Schema."""
    if not isinstance(pattern, str):
        raise Unsupported("its pattern is not text. Put it in quotes")
    if not any(has_one_spelling(subject.kind) for has_one_spelling in _SPELLED_ONE_WAY):
        refusal = f"a pattern is about text, and the column is stored as {type_name(subject.kind)}"
        return failing_if(f"{subject.sql} IS NOT NULL", refusal)
    return f"regexp_matches(CAST({subject.sql} AS VARCHAR), {literal(as_re2(pattern))})"


_CONDITIONS: dict[str, Callable[[Subject, Any], str | Check]] = {
    "logicalType": _has_type,
    "physicalType": _fits,
    "enum": scalars.is_among,
    "format": _has_format,
    "pattern": matches,
    "minimum": partial(_bound, ">="),
    "maximum": partial(_bound, "<="),
    "exclusiveMinimum": partial(_bound, ">"),
    "exclusiveMaximum": partial(_bound, "<"),
    "multipleOf": _is_multiple,
    "timezone": _has_zone,
    "minLength": partial(_size, _text, ">="),
    "maxLength": partial(_size, _text, "<="),
    "minItems": partial(_size, _items, ">="),
    "maxItems": partial(_size, _items, "<="),
    "dimensions": partial(_size, _items, "="),
    "uniqueItems": _has_unique_items,
    "minProperties": partial(_size, _keys, ">="),
    "maxProperties": partial(_size, _keys, "<="),
    "requiredProperties": _has_keys,
}


_ARGUMENTS = {
    "missingValues": {"missingValues"},
    "invalidValues": {"validValues", "pattern"},
    "duplicateValues": {"properties"},
}
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "mustBe": eq,
    "mustNotBe": ne,
    "mustBeGreaterThan": gt,
    "mustBeGreaterOrEqualTo": ge,
    "mustBeLessThan": lt,
    "mustBeLessOrEqualTo": le,
    # The standard defines it as mustBeGreaterThan and mustBeLessThan.
    "mustBeBetween": lambda measured, bounds: bounds[0] < measured < bounds[1],
    "mustNotBeBetween": lambda measured, bounds: not bounds[0] < measured < bounds[1],
}


def is_met(quality: Element, measured: Fraction | float) -> bool:
    """True and false count as 1 and 0."""
    ((operator, wanted),) = operators(quality).items()
    if not operator.endswith("Between"):
        return _COMPARISONS[operator](measured, exact(int(wanted) if isinstance(wanted, bool) else wanted))
    if (bounds := list(map(exact, wanted))) != sorted(bounds):
        raise Unsupported(f"{operator} takes the smaller number first")
    return _COMPARISONS[operator](measured, bounds)


def counted(subject: Subject, quality: Element) -> Check:
    """What a metric counts."""
    metric, arguments = quality.get("metric"), quality.get("arguments", {})
    if metric is None:
        raise Unsupported("it names no metric. Give it one, or `type: text`")
    if unknown := arguments.keys() - _ARGUMENTS.get(metric, ()):
        raise Unsupported(f"{metric} has no argument {listed(sorted(unknown))}")
    if quality.get("unit", "rows") not in (("rows",) if metric == "rowCount" else ("rows", "percent")):
        raise Unsupported(f"{metric} is not measured in {quality['unit']!r}")
    if metric == "rowCount":
        return Check(subject.source, "false", aggregate="count(*)")
    if metric == "duplicateValues" and (arguments or not subject.sql):
        if not (isinstance(names := arguments.get("properties"), list) and names):
            raise Unsupported("duplicateValues on an object needs a list in `arguments.properties`")
        return duplicates([subject.child(str(name)) for name in names])
    if not subject.sql:
        raise Unsupported(f"{metric} belongs under a property")
    if metric == "duplicateValues":
        return duplicates([subject])
    if metric == "nullValues":
        return nulls(subject)
    if metric == "missingValues":
        return _missing(subject, arguments.get("missingValues", [None, ""] if subject.is_text else [None]))
    tests = [(matches if name == "pattern" else is_among)(subject, value) for name, value in arguments.items()]
    if not tests:
        raise Unsupported("invalidValues needs `arguments.validValues` or `arguments.pattern`")
    return subject.unless(" AND ".join(tests))


def _missing(subject: Subject, values: Any) -> Check:
    """The empty string also stands for NULL, which is what an empty field of a CSV file is read as."""
    condition = is_among(subject, values)
    return Check(subject.source, f"{subject.sql} IS NULL OR {condition}" if "" in values else condition)


def nulls(subject: Subject) -> Check:
    return Check(subject.source, f"{subject.sql} IS NULL")


def duplicates(subjects: Sequence[Subject]) -> Check:
    """Counts each copy after the first. A NULL alone repeats nothing, but one in a combination is like any value."""
    source = subjects[0].source
    value = identity(subjects[0]) if len(subjects) == 1 else f"row({', '.join(map(identity, subjects))})"
    repeated = f"SELECT {value} AS copy FROM {source} GROUP BY ALL HAVING count(*) > 1"
    where = f"{value} IS NOT NULL AND EXISTS (FROM ({repeated}) WHERE copy IS NOT DISTINCT FROM {value})"
    return Check(source, where, aggregate=f"count({value}) - count(DISTINCT {value})")


def key_offenders(subjects: Sequence[Subject]) -> Check:
    """A primary key neither repeats nor has a NULL."""
    repeats, has_null = duplicates(subjects), " OR ".join(nulls(subject).where for subject in subjects)
    total = f"{repeats.total} + count(CASE WHEN {has_null} THEN 1 END)"
    return Check(repeats.source, f"({repeats.where}) OR {has_null}", aggregate=total)
