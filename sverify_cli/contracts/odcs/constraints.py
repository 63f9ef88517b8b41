"""What a property's type and options ask of each value, and the standard's metrics with their operators."""

import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import partial
from typing import Any

import pyarrow as pa

from sverify_cli.contracts.odcs.contract import SIZED_TYPE, TEMPORAL, Unsupported
from sverify_cli.contracts.odcs.document import Element
from sverify_cli.contracts.odcs.subjects import NUMBER, STORED_AS, Mistyped, Subject, failing_if, literal
from sverify_cli.errors import listed
from sverify_cli.rows.types import find_column, is_number, type_name
from sverify_cli.rules.check import Check
from sverify_cli.words import quoted

_FINEST_SCALE = 38
_JSON_STRING = r'"(?:[^"\\]|\\.)*"'
_SPELLED_ONE_WAY = (pa.types.is_string, pa.types.is_integer, pa.types.is_decimal, pa.types.is_date, pa.types.is_boolean)
_ARGUMENTS = {
    "missingValues": {"missingValues"},
    "invalidValues": {"validValues", "pattern"},
    "duplicateValues": {"properties"},
}
_UNSUPPORTED = {
    "slaProperties": "a service level depends on the clock. A `sql` rule can state it",
    "logicalTypeOptions": "the standard has no options for a boolean or a map",
}


def offenders(subject: Subject, kind: str, value: Any) -> Check:
    """The values that break a rule of this kind."""
    if kind not in _RULES:
        raise Unsupported(_UNSUPPORTED.get(kind, f"{kind} is not an option that can be checked"))
    try:
        condition = _RULES[kind](subject, value)
    except Mistyped:
        return subject.mistyped()
    return condition if isinstance(condition, Check) else subject.unless(condition)


def _has_type(subject: Subject, logical: str) -> str | Check:
    if STORED_AS[logical](subject.kind) or (logical == "map" and pa.types.is_struct(subject.kind)):
        return "true"
    if logical == "integer" and is_number(subject.kind):
        return f"isfinite({subject.sql}) AND {subject.sql} = trunc({subject.sql})"
    if not subject.is_text:
        raise Mistyped
    if logical in TEMPORAL:
        return f"{subject.as_temporal().sql} IS NOT NULL"
    if logical in ("array", "object", "map"):
        return f"{_json(subject, 'ARRAY' if logical == 'array' else 'OBJECT')} IS NOT NULL"
    # One stray word makes a reader keep a whole column as text. Then that word is what to show, and not every row.
    number = subject.as_number().sql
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


def _is_multiple(subject: Subject, step: Any) -> str:
    """In decimals, where 0.3 is a multiple of 0.1. A float counts as the shortest digits that stand for it."""
    subject, digits = subject.as_number(), Decimal(str(step))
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
    if subject.logical in TEMPORAL:
        return f"{subject.as_temporal().sql} IS NOT NULL"
    if subject.logical == "integer":
        values = 2 ** int(name[1:])
        least = 0 if name[0] == "u" else -values // 2
        return f"{subject.compare('>=', least)} AND {subject.compare('<', least + values)}"
    if subject.logical == "number":
        number = subject.as_number().sql
        return f"NOT isfinite({number}) OR isfinite(TRY_CAST({number} AS {'FLOAT' if name == 'f32' else 'DOUBLE'}))"
    if name not in STRING_FORMATS:
        raise Unsupported(f"the format {name!r} is not known. Give a pattern in its place")
    return f"regexp_full_match({_text(subject)}, {literal(STRING_FORMATS[name])})"


def _fits(subject: Subject, physical_type: str) -> str:
    size = SIZED_TYPE.fullmatch(physical_type)
    assert size is not None
    if size["length"]:
        return f"len(CAST({subject.sql} AS VARCHAR)) <= {size['length']}"
    scale = int(size["scale"] or 0)
    whole = int(size["precision"]) - scale
    if subject.is_text:
        return f"regexp_full_match({subject.sql}, '{NUMBER}') AND {_has_digits(subject.sql, whole, scale)}"
    within = [subject.compare_number(*bound) for bound in ((">", f"-1e{whole}"), ("<", f"1e{whole}"))]
    return f"CASE WHEN {' AND '.join(within)} THEN {_is_multiple(subject, f'1e-{scale}')} END"


def _has_digits(number: str, whole: int, scale: int) -> str:
    """Whether a number in text needs no more digits than these before and after its point. Any cast would round it."""
    mantissa = f"regexp_extract({number}, '[0-9.]+')"
    exponent = f"coalesce(TRY_CAST(regexp_extract({number}, '[eE](.+)', 1) AS DOUBLE), 0)"
    digits, point = f"replace({mantissa}, '.', '')", f"strpos({mantissa} || '.', '.') - 1 + {exponent}"
    first, last = f"len({digits}) - len(ltrim({digits}, '0'))", f"len(rtrim({digits}, '0'))"
    return f"({last} = 0 OR ({point} - {whole} <= {first} AND {last} <= {point} + {scale}))"


def _matches(subject: Subject, pattern: Any) -> str:
    """Anywhere in the value, as in JSON Schema."""
    if not isinstance(pattern, str):
        raise Unsupported("its pattern is not text. Put it in quotes")
    if not any(has_one_spelling(subject.kind) for has_one_spelling in _SPELLED_ONE_WAY):
        refusal = f"a pattern is about text, and the column is stored as {type_name(subject.kind)}"
        return failing_if(f"{subject.sql} IS NOT NULL", refusal)
    return f"regexp_matches(CAST({subject.sql} AS VARCHAR), {literal(as_re2(pattern))})"


def _metric(subject: Subject, quality: Element) -> Check:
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
        return _duplicates([subject.child(str(name)) for name in names])
    if not subject.sql:
        raise Unsupported(f"{metric} belongs under a property")
    if metric == "duplicateValues":
        return _duplicates([subject])
    if metric == "nullValues":
        return _nulls(subject)
    if metric == "missingValues":
        # The empty string also stands for NULL, which is what an empty field of a CSV file is read as.
        values = arguments.get("missingValues", [None, ""] if subject.is_text else [None])
        is_listed = subject.is_among(values)
        return Check(subject.source, f"{subject.sql} IS NULL OR {is_listed}" if "" in values else is_listed)
    tests = [(_matches if name == "pattern" else Subject.is_among)(subject, value) for name, value in arguments.items()]
    if not tests:
        raise Unsupported("invalidValues needs `arguments.validValues` or `arguments.pattern`")
    return subject.unless(" AND ".join(tests))


def _nulls(subject: Subject) -> Check:
    return Check(subject.source, f"{subject.sql} IS NULL")


def _duplicates(subjects: Sequence[Subject]) -> Check:
    """Counts each copy after the first. A NULL alone repeats nothing, but one in a combination is like any value."""
    source = subjects[0].source
    value = subjects[0].identity() if len(subjects) == 1 else f"row({', '.join(map(Subject.identity, subjects))})"
    repeated = f"SELECT {value} AS copy FROM {source} GROUP BY ALL HAVING count(*) > 1"
    where = f"{value} IS NOT NULL AND EXISTS (FROM ({repeated}) WHERE copy IS NOT DISTINCT FROM {value})"
    return Check(source, where, aggregate=f"count({value}) - count(DISTINCT {value})")


def _key_offenders(table: Subject, names: list[str]) -> Check:
    """A primary key neither repeats nor has a NULL."""
    subjects = list(map(table.child, names))
    repeats, has_null = _duplicates(subjects), " OR ".join(_nulls(subject).where for subject in subjects)
    total = f"{repeats.total} + count(CASE WHEN {has_null} THEN 1 END)"
    return Check(repeats.source, f"({repeats.where}) OR {has_null}", aggregate=total)


# What each kind of rule makes of its value: a condition that every value but NULL must meet, or a check of its own.
_RULES: dict[str, Callable[[Subject, Any], str | Check]] = {
    "present": lambda *_: "true",
    "required": lambda subject, _: _nulls(subject),
    "unique": lambda subject, _: _duplicates([subject]),
    "primaryKey": _key_offenders,
    "library": _metric,
    "logicalType": _has_type,
    "physicalType": _fits,
    "enum": Subject.is_among,
    "format": _has_format,
    "pattern": _matches,
    "minimum": lambda subject, bound: subject.compare(">=", bound),
    "maximum": lambda subject, bound: subject.compare("<=", bound),
    "exclusiveMinimum": lambda subject, bound: subject.compare(">", bound),
    "exclusiveMaximum": lambda subject, bound: subject.compare("<", bound),
    "multipleOf": _is_multiple,
    "timezone": Subject.has_zone,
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


_SPACES = r"\t-\r \x{a0}\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}\x{feff}"
_TOKEN = re.compile(r"\\u[0-9a-fA-F]{4}|\\.|\[\^?\]|.", re.DOTALL)
_OUTSIDE_A_CLASS = {
    ".": r"[^\n\r\x{2028}\x{2029}]",
    r"\s": f"[{_SPACES}]",
    r"\S": f"[^{_SPACES}]",
    "[^]": r"[\s\S]",
    "[]": r"[^\s\S]",
}


def as_re2(pattern: str) -> str:
    """A pattern of ECMA-262. What RE2 lacks, such as lookahead, is left for it to refuse."""
    parts, is_in_class = [], False
    for token in _TOKEN.findall(pattern):
        if len(token) == 6:
            parts.append(rf"\x{{{token[2:]}}}")
        elif not is_in_class:
            parts.append(_OUTSIDE_A_CLASS.get(token, token))
            is_in_class = token == "["
        elif token == r"\S" and r"[\s\S]" not in pattern and r"[\S\s]" not in pattern:
            raise Unsupported(r"DuckDB reads \S between brackets differently. Write [^\s] or list the characters")
        else:
            parts.append(_SPACES if token == r"\s" else f"\\{token}" if token[0] == "[" else token)
            is_in_class = token not in ("]", "[]", "[^]")
    return "".join(parts)


_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
_HEX = "[0-9A-Fa-f]"
_GROUP = f"{_HEX}{{1,4}}"
_LABEL = "[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_ATOM = "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"


def _ipv6() -> str:
    """Eight groups, of which `::` stands for one or more and an IPv4 address for the last two."""
    last_two = f"(?:{_GROUP}:{_GROUP}|{_IPV4})"
    tails = [*(f"(?:{_GROUP}:){{{count}}}{last_two}" for count in range(5, -1, -1)), _GROUP, ""]
    heads = ["", *(f"(?:(?:{_GROUP}:){{0,{count}}}{_GROUP})?" for count in range(7))]
    return "|".join([f"(?:{_GROUP}:){{6}}{last_two}", *map("::".join, zip(heads, tails, strict=True))])


STRING_FORMATS = {
    "uuid": f"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
    "email": rf"{_ATOM}(?:\.{_ATOM})*@{_LABEL}(?:\.{_LABEL})*",
    "hostname": rf"{_LABEL}(?:\.{_LABEL})*\.?",
    "ipv4": _IPV4,
    "ipv6": _ipv6(),
    "uri": rf"[A-Za-z][A-Za-z0-9+.-]*:(?:[A-Za-z0-9._~:/?#\[\]@!$&'()*+,;=-]|%{_HEX}{{2}})*",
    "byte": "(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?",
    "password": "(?s).*",
    "binary": "(?s).*",
}
"""Each is matched whole. Ignoring case would let the Kelvin sign pass for a K."""
