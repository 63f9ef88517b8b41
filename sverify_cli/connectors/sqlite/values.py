"""Our types in SQLite, and its values in ours. SQLite has five kinds of value, and any column may hold any of them."""

import re
from collections.abc import Sequence, Set
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.connectors.database.json_text import comparable_json, parse_json
from sverify_cli.rows.buffers import as_mask
from sverify_cli.rows.types import ConversionError, is_nested
from sverify_cli.values.cells import Cells
from sverify_cli.values.convert import exact_cast, parse_scalar
from sverify_cli.values.readings import Candidates, Reading
from sverify_cli.values.render import as_text

_FLOAT_DIGITS = 15
_INTEGER_DIGITS = 18
_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string(), bytes: pa.binary()}
_MOMENTS = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")]
_WRITTEN_AS_TEXT = {
    "DATETIME|TIMESTAMP": _MOMENTS,
    "DATE": [pa.date32(), *_MOMENTS],
    "TIME": [pa.time64("us"), pa.time64("ns")],
}
_DECLARED = {
    "BOOLEAN": pa.types.is_boolean,
    "INTEGER": lambda kind: pa.types.is_integer(kind) or pa.types.is_duration(kind),
    "REAL": pa.types.is_floating,
    "BLOB": pa.types.is_binary,
    "DATE": pa.types.is_date,
    "TIMESTAMP": pa.types.is_timestamp,
    "TIME": pa.types.is_time,
}


def may_be_long(kind: pa.DataType) -> bool:
    """Whether it has numbers with more digits than SQLite's."""
    return bool(kind == pa.uint64() or (pa.types.is_decimal(kind) and kind.precision > _FLOAT_DIGITS))


def declared_type(kind: pa.DataType) -> str:
    """A long number is stored as text, which SQLite would round in any numeric column. So those have no type."""
    if may_be_long(kind):
        return ""
    if pa.types.is_decimal(kind):
        return f"DECIMAL({kind.precision},{kind.scale})"
    return next((name for name, is_kind in _DECLARED.items() if is_kind(kind)), "TEXT")


def stored_values(array: pa.Array) -> list[Any]:
    """A column as Python's sqlite3 binds it. Equal values are stored alike."""
    kind = array.type
    if pa.types.is_floating(kind):
        floats = array.cast(pa.float64())
        return _either(pc.is_nan(floats), pa.repeat("NaN", len(array)), floats)  # SQLite makes NULL of a NaN.
    if pa.types.is_decimal(kind) or kind == pa.uint64():
        text = as_text(array)
        is_long = is_long_number(array)
        short = pc.if_else(is_long, pa.scalar(None, pa.string()), text)
        return _either(is_long, text, short.cast(pa.float64() if getattr(kind, "scale", 0) else pa.int64()))
    if is_nested(kind):
        array = comparable_json(array)
    elif pa.types.is_duration(kind):
        array = array.view(pa.int64())
    elif pa.types.is_timestamp(kind):
        # SQLite's own spelling, which also sorts in the order of time.
        array = pc.replace_substring(pc.replace_substring(as_text(array), "T", " "), "Z", "+00:00")
    elif pa.types.is_temporal(kind):
        array = as_text(array)
    return list(array.to_pylist())


def is_long_number(array: pa.Array) -> pa.Array:
    """Which of these exact numbers SQLite has no number for."""
    digits = pc.replace_substring_regex(as_text(array), r"[-.]", "")
    if getattr(array.type, "scale", 0):
        return pc.greater(pc.binary_length(pc.ascii_trim(digits, "0")), _FLOAT_DIGITS)
    return pc.greater(pc.binary_length(digits), _INTEGER_DIGITS)


def _either(chosen: pa.Array, text: pa.Array, numbers: pa.Array) -> list[Any]:
    if not chosen.true_count:
        return list(numbers.to_pylist())
    values = np.array(numbers.to_pylist(), object)
    values[as_mask(chosen)] = text.filter(chosen).to_pylist()
    return list(values)


def text_of(values: Sequence[Any], classes: Set[type]) -> pa.Array:
    """Fetched values as text that loses nothing of them."""
    if len(classes) < 2:
        return as_text(pa.array(values, _TYPES[next(iter(classes), str)]))
    mixed = np.fromiter(values, object, len(values))
    types, text = np.fromiter(map(type, values), object, len(values)), pa.nulls(len(values), pa.string())
    for each in classes:
        chosen = np.equal(types, np.array(each, object))
        text = pc.replace_with_mask(text, pa.array(chosen), as_text(pa.array(mixed[chosen], _TYPES[each])))
    return text


def candidates_of(declared: str, classes: Set[type], published: pa.DataType | None) -> Candidates:
    """The types that a column may have, from its declaration and the kinds of value in it."""
    kinds = [] if published is None else [published]
    kinds += _types_of(declared.upper(), classes)
    has_blobs = bytes in classes
    possible = (kind for kind in kinds if not classes or has_blobs == (kind == pa.binary()))
    return tuple(Reading(kind, partial(_parse, kind=kind)) for kind in possible if not has_blobs or len(classes) == 1)


def _types_of(declared: str, classes: Set[type]) -> list[pa.DataType]:
    """The first tests are SQLite's own, for a column's affinity."""
    if classes == {bytes}:
        return [pa.binary()]
    if "INT" in declared:
        return [pa.int64(), pa.float64()]
    if re.search("CHAR|CLOB|TEXT", declared):
        return [pa.string()]
    if re.search("REAL|FLOA|DOUB", declared):
        return [pa.float64(), pa.int64()]
    if declared.startswith("BOOL"):
        return [pa.bool_(), pa.int64()]
    if decimal := re.fullmatch(r"(?:DECIMAL|NUMERIC) *(?:\( *(\d+) *(?:, *(\d+) *)?\))?", declared):
        precision, scale = int(decimal[1] or 0), int(decimal[2] or 0)
        exact = [pa.decimal128(precision, scale)] if max(scale, 1) <= precision <= 38 else []
        return [*exact, pa.float64(), pa.int64()]
    if classes and str not in classes:
        return [pa.float64() if float in classes else pa.int64()]
    for pattern, kinds in _WRITTEN_AS_TEXT.items():
        if re.match(pattern, declared):
            return kinds
    if len(classes) > 1:
        return []
    return [pa.binary() if declared == "BLOB" and not classes else pa.string()]


def _parse(cells: Cells, kind: pa.DataType) -> pa.Array:
    """Unlike in a file, empty text is a value and not a NULL."""
    text = cells.values
    if kind == pa.string():
        return text
    if text.null_count == len(text):
        return pa.nulls(len(text), kind)
    if is_nested(kind):
        return parse_json(text, kind)
    if pc.min(pc.binary_length(text)).as_py() == 0:
        raise ConversionError
    return exact_cast(parse_scalar(text, pa.float64() if pa.types.is_floating(kind) else kind), kind)
