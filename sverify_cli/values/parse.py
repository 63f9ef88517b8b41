"""Cells to values of a given type, which is the inverse of `render`, and the names of the types."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import UsageError, suggestion
from sverify_cli.rows.buffers import Ints, assemble, from_offsets, offsets_and_bytes
from sverify_cli.rows.types import SIMPLE_TYPES, ConversionError, entry_type, is_nested, is_number
from sverify_cli.values.cells import Cells, concat, matches, replaced_where, require
from sverify_cli.values.json_tokens import Members, Tokens, as_cells
from sverify_cli.values.numbers import parse_number
from sverify_cli.values.times import parse_duration, parse_temporal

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
