"""The type names that `--type` takes."""

import re

import pyarrow as pa

from sverify_cli.errors import UsageError, suggestion
from sverify_cli.rows.types import SIMPLE_TYPES

_SYNONYMS = {
    "string": ("text", "varchar", "char", "str", "utf8"),
    "int64": ("bigint", "long", "int", "integer"),
    "int16": ("smallint",),
    "int8": ("tinyint",),
    "float64": ("double", "doubleprecision", "float"),
    "float32": ("real",),
    "bool": ("boolean",),
    "date32": ("date", "date32[day]"),
    "time64[us]": ("time",),
    "binary": ("blob", "bytea", "varbinary"),
    "timestamp[us]": ("timestamp", "datetime"),
    "timestamp[us,tz=UTC]": ("timestamptz", "timestampwithtimezone"),
}
_MEANING = {synonym: name for name, synonyms in _SYNONYMS.items() for synonym in synonyms}


def parse_type(typed: str) -> pa.DataType:
    name = re.sub(r"(?i)^((?:var)?char)\(\d+\)$", r"\1", typed.replace(" ", ""))
    name = _MEANING.get(name.lower(), name)
    if name.lower() in SIMPLE_TYPES:
        return SIMPLE_TYPES[name.lower()]
    if timestamp := re.fullmatch(r"timestamp\[(s|ms|us|ns)(?:,(?:tz=)?([\w/+:-]+))?\]", name, re.IGNORECASE):
        return pa.timestamp(timestamp[1].lower(), timestamp[2])
    if decimal := re.fullmatch(r"(?:decimal(?:128)?|numeric)\((\d\d?)(?:,(\d\d?))?\)", name.lower()):
        precision, scale = int(decimal[1]), int(decimal[2] or 0)
        if 1 <= precision <= 38 and scale <= precision:
            return pa.decimal128(precision, scale)
    raise UsageError(
        f"--type: {typed!r} is not a type.{suggestion(typed, [*SIMPLE_TYPES, *_MEANING])} "
        "Use string, int64, float64, bool, date32, timestamp[us] or decimal(18,2), with up to 38 digits."
    )
