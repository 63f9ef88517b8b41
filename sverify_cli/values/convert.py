"""Values of a given type, exactly or not at all: parsed from cells, cast from a type of the same kind, or from Python.

`parse` is the inverse of `render`, and `parse_type` reads the name of a type.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import Refused, UsageError, listed, suggestion
from sverify_cli.rows.buffers import Ints, assemble, elements, from_offsets, offsets_and_bytes, with_children
from sverify_cli.rows.hashes import encode_rows
from sverify_cli.rows.types import (
    SIMPLE_TYPES,
    ConversionError,
    checked_cast,
    entry_type,
    is_nested,
    is_number,
    plain_type,
    type_name,
)
from sverify_cli.values.cells import Cells, concat, matches, replaced_where, require
from sverify_cli.values.json_tokens import Members, Tokens, as_cells
from sverify_cli.values.numbers import parse_number
from sverify_cli.values.render import Unrenderable, as_text
from sverify_cli.values.times import parse_duration, parse_temporal

Row = Sequence[Any] | Mapping[str, Any]

_TRUE = ("true", "t", "yes", "y", "1")
_FALSE = ("false", "f", "no", "n", "0")
_UUID = r"(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})"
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
        f"--type: {typed!r} is not a type.{suggestion(typed, [*SIMPLE_TYPES, *_MEANING])}",
        hint="Use string, int64, float64, bool, date32, timestamp[us] or decimal(18,2), with up to 38 digits.",
    )


def parse(cells: Cells, kind: pa.DataType) -> pa.Array:
    """Raises ConversionError unless every cell is exactly a value of the type."""
    if kind == pa.string():
        return cells.values
    if cells.bare.null_count == len(cells):
        return pa.nulls(len(cells), kind)
    if pa.types.is_struct(kind):
        return parse_struct(cells, kind, lambda members, field: parse(members, field.type))
    if pa.types.is_map(kind):
        return _parse_map(cells, kind)
    if is_nested(kind):
        offsets, items = list_items(cells)
        return assemble(kind, offsets, parse(items, kind.value_type), cells.bare.is_null())
    return parse_scalar(cells.bare, kind)


def parse_scalar(text: pa.Array, kind: pa.DataType) -> pa.Array:
    if is_number(kind):
        return parse_number(text, kind, printed=True)
    if pa.types.is_duration(kind):
        return parse_duration(text, kind)
    if pa.types.is_temporal(kind):
        return parse_temporal(text, kind)
    if kind == pa.bool_():
        word = pc.index_in(pc.ascii_lower(text), pa.array(_TRUE + _FALSE))
        require(pc.equal(word.is_null(), text.is_null()))
        return pc.less(word, len(_TRUE))
    if kind == pa.binary():
        text = replaced_where(text, matches(text, _UUID), lambda ids: concat("0x", pc.replace_substring(ids, "-", "")))
        require(matches(text, r"0x(?:[0-9a-fA-F]{2})*"))
        offsets, digits = offsets_and_bytes(pc.utf8_slice_codeunits(text.fill_null("0x"), 2))
        binary = from_offsets(kind, offsets // 2, bytes.fromhex(digits.tobytes().decode()))
        return pc.if_else(text.is_valid(), binary, pa.scalar(None, kind))
    raise ConversionError


def _containers(cells: Cells, opening: str) -> Tokens:
    """The cells as valid JSON. A NULL is empty."""
    text = cells.bare
    require(pc.starts_with(text, opening))
    tokens = Tokens.of(text.fill_null(""))
    is_known = cells.from_json and not cells.has_strings
    if not (is_known or (Tokens.of(text.drop_null()) if text.null_count else tokens).are_valid()):
        raise ConversionError
    return tokens


def list_items(cells: Cells) -> tuple[Ints, Cells]:
    offsets, tokens = _containers(cells, "[").children()
    return offsets, as_cells(tokens.texts())


def struct_members(cells: Cells) -> Members:
    """Count them before making cells of them: each key takes as much memory as the column is long."""
    return Members(_containers(cells, "{"))


def parse_struct(cells: Cells, kind: pa.DataType, parse_field: Callable[[Cells, pa.Field], pa.Array]) -> pa.Array:
    found = struct_members(cells)
    if found.keys - kind.names:
        raise ConversionError
    own = {f.name: parse_field(as_cells(found.column(f.name)), f) for f in kind if f.name in found.keys}
    fields = [own[f.name] if f.name in own else pa.nulls(len(cells), f.type) for f in kind]
    return pa.StructArray.from_arrays(fields, fields=list(kind), mask=cells.bare.is_null())


def _parse_map(cells: Cells, kind: pa.DataType) -> pa.Array:
    """Maps are objects, or arrays of `[key, value]`. Either way their items alternate keys and values."""
    if pc.starts_with(cells.bare, "[").true_count:
        offsets, pairs = list_items(cells)
        bounds, items = list_items(pairs)
        require(pa.array(np.diff(bounds) == 2))
    else:
        offsets, tokens = _containers(cells, "{").children()
        offsets, items = offsets // 2, as_cells(tokens.texts())
    fields = list(entry_type(kind))
    sides = [parse(items.take(np.arange(side, len(items), 2)), field.type) for side, field in enumerate(fields)]
    return assemble(kind, offsets, pa.StructArray.from_arrays(sides, fields=fields), cells.bare.is_null())


def same_kind(own: pa.DataType, wanted: pa.DataType) -> bool:
    if own == wanted or own == pa.null():
        return True
    if pa.types.is_struct(own) and pa.types.is_struct(wanted):
        return sorted(own.names) == sorted(wanted.names) and all(same_kind(own[f.name].type, f.type) for f in wanted)
    if is_nested(own) and own.id == wanted.id:
        return same_kind(entry_type(own), entry_type(wanted))
    if pa.types.is_timestamp(own) and pa.types.is_timestamp(wanted):
        return bool(own.tz) == bool(wanted.tz)
    kinds = (is_number, pa.types.is_date, pa.types.is_time, pa.types.is_duration)
    return any(is_kind(own) and is_kind(wanted) for is_kind in kinds)


def exact_cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Raises ConversionError unless every value is kept exactly."""
    if array.null_count < len(array) and not same_kind(array.type, kind):
        raise ConversionError
    return padded_cast(array, kind)


def padded_cast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """`exact_cast`, where the fields that a struct lacks are NULL."""
    if array.type == kind:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), kind)
    if not same_kind(with_fields_of(array.type, kind), kind):
        raise ConversionError
    if pa.types.is_struct(kind):
        own = dict(zip(array.type.names, array.flatten(), strict=True))
        fields = [own[name] if name in own else pa.nulls(len(array)) for name in kind.names]
        array = pa.StructArray.from_arrays(fields, kind.names, mask=array.is_null())
    if is_nested(kind):
        return with_children(array, kind, padded_cast)
    if pa.types.is_decimal(kind) or pa.types.is_decimal(array.type):
        return through_text(array, kind)
    result = checked_cast(array, kind)
    require(pc.equal(encode_rows([checked_cast(result, array.type)]), encode_rows([array])))
    return result


def with_fields_of(kind: pa.DataType, other: pa.DataType) -> pa.DataType:
    """`kind`, with the fields that only the structs of `other` have added to its own, at any depth."""
    if pa.types.is_struct(kind) and pa.types.is_struct(other):
        kept = [(f.name, with_fields_of(f.type, other[f.name].type) if f.name in other.names else f.type) for f in kind]
        return pa.struct([*kept, *(field for field in other if field.name not in kind.names)])
    if pa.types.is_list(kind) and pa.types.is_list(other):
        return pa.list_(with_fields_of(kind.value_type, other.value_type))
    return kind


def through_text(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """The values as they would be read from CSV."""
    try:
        return parse(Cells(as_text(array)), kind)
    except Unrenderable:
        raise ConversionError from None


def table_of(rows: Iterable[Row], layout: pa.Schema) -> pa.Table:
    tuples = [_in_order(row, layout.names) for row in rows]
    columns = zip(*tuples, strict=True) if tuples else [()] * len(layout)
    return pa.table([_column(values, field) for values, field in zip(columns, layout, strict=True)], layout.names)


def _in_order(row: Row, names: list[str]) -> Sequence[Any]:
    if isinstance(row, Mapping) and row.keys() == set(names):
        return [row[name] for name in names]
    if isinstance(row, Sequence) and not isinstance(row, str | bytes) and len(row) == len(names):
        return row
    raise UsageError(f"the row {row!r:.200} must have one value for each of the columns {listed(names)}.")


def _column(values: Sequence[Any], field: pa.Field) -> pa.Array:
    array = _exactly(values, field.type)
    if array is None:
        odd = next((value for value in values if _exactly([value], field.type) is None), values)
        kind = type_name(plain_type(field.type))
        raise Refused(f"column {field.name!r}: {odd!r:.200} does not fit {kind} exactly.", "value-does-not-fit")
    return array


def _exactly(values: Sequence[Any], kind: pa.DataType) -> pa.Array | None:
    """pyarrow quietly makes 1 of 1.5, so the values must come back as they went in."""
    try:
        array = pa.array(values, kind.value_type if pa.types.is_dictionary(kind) else kind)
        return array if _same(list(values), array.to_pylist()) else None
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        return None


def _same(given: Any, kept: Any) -> bool:
    if isinstance(given, pa.Scalar):
        given = given.as_py()
    if isinstance(kept, dict):
        given = given if isinstance(given, Mapping) else dict(zip(kept, given, strict=True))
        return given.keys() <= kept.keys() and all(_same(given.get(key), value) for key, value in kept.items())
    if isinstance(kept, list | tuple):
        items = list(given.items() if isinstance(given, Mapping) else given)
        return not isinstance(given, str) and len(items) == len(kept) and all(map(_same, items, kept))
    return bool(given == kept or (given != given and kept != kept))


def comparable_json(array: pa.Array) -> pa.Array:
    """Nested values as JSON that a database can compare: equal values get the same text.

    Rows are equal whatever the sign of a zero and the order of a map, so a deleted row may differ in those.
    """
    return as_text(_canonical(array, array.type))


def parse_json(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """The inverse of `comparable_json`."""
    values = parse(Cells(text), kind)
    require(pc.equal(values.is_null(), text.is_null()))
    return values


def _canonical(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_floating(kind):
        return pc.if_else(pc.equal(array.cast(pa.float64()), 0), pa.scalar(0.0).cast(kind), array)
    if not pa.types.is_map(kind):
        return with_children(array, kind, _canonical) if is_nested(kind) else array
    offsets, entries = elements(with_children(array, kind, _canonical))
    keys = pa.table({"map": np.repeat(np.arange(len(array)), np.diff(offsets)), "entry": encode_rows([entries])})
    order = pc.sort_indices(keys, [("map", "ascending"), ("entry", "ascending")])
    return assemble(kind, offsets, entries.take(order), array.is_null())
