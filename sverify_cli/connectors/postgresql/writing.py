"""Our types in PostgreSQL, and our values as COPY takes them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.connectors.database.json_text import comparable_json
from sverify_cli.rows.buffers import elements, is_nested, offsets_and_bytes
from sverify_cli.rows.types import ConversionError
from sverify_cli.values.cast import exact_cast
from sverify_cli.values.render import as_text, concat

_DECLARED = {
    pa.bool_(): "boolean",
    **dict.fromkeys([pa.int8(), pa.uint8(), pa.int16()], "smallint"),
    **dict.fromkeys([pa.uint16(), pa.int32()], "integer"),
    **dict.fromkeys([pa.uint32(), pa.int64()], "bigint"),
    pa.uint64(): "numeric(20,0)",
    **dict.fromkeys([pa.float16(), pa.float32()], "real"),
    pa.float64(): "double precision",
    **dict.fromkeys([pa.string(), pa.null()], "text"),
    pa.binary(): "bytea",
    **dict.fromkeys([pa.date32(), pa.date64()], "date"),
}
_COPY_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}  # The backslash must go first.


def declared_type(kind: pa.DataType) -> str:
    """Spelled as `format_type` does. jsonb would drop a map's repeated key, so maps are json."""
    if _is_array(kind):
        return f"{declared_type(kind.value_type)}[]"
    if is_nested(kind):
        return "json" if _has_map(kind) else "jsonb"
    if pa.types.is_decimal(kind):
        return f"numeric({kind.precision},{kind.scale})"
    if pa.types.is_timestamp(kind):
        return f"timestamp {'with' if kind.tz else 'without'} time zone"
    if pa.types.is_time(kind):
        return "time without time zone"
    return "interval" if pa.types.is_duration(kind) else _DECLARED[kind]


def _is_array(kind: pa.DataType) -> bool:
    """An array of arrays would have to be a rectangle."""
    return bool(pa.types.is_list(kind) and not is_nested(kind.value_type))


def _has_map(kind: pa.DataType) -> bool:
    return pa.types.is_map(kind) or any(_has_map(kind.field(index).type) for index in range(kind.num_fields))


def copy_field(array: pa.Array) -> pa.Array:
    """A column in COPY's text format. Raises ConversionError for what PostgreSQL would round or reject."""
    text = _input_text(array)
    if array.type in (pa.string(), pa.binary()) or is_nested(array.type):
        content = offsets_and_bytes(text)[1]
        special = set(np.flatnonzero(np.bincount(content[(content < ord(" ")) | (content == ord("\\"))])))
        if 0 in special:
            raise ConversionError
        for character, escape in _COPY_ESCAPES.items():
            text = pc.replace_substring(text, character, escape) if ord(character) in special else text
    return text.fill_null("\\N") if text.null_count else text


def copy_lines(fields: list[pa.Array]) -> memoryview:
    """The rows of these `copy_field` columns."""
    return offsets_and_bytes(pc.binary_join_element_wise(*fields[:-1], concat(fields[-1], "\n"), "\t"))[1].data


def _input_text(array: pa.Array) -> pa.Array:
    kind = array.type
    if _is_array(kind):
        offsets, items = elements(array)
        escaped = pc.replace_substring_regex(_input_text(items), r'["\\]', r"\\\0")
        lists = pa.ListArray.from_arrays(
            offsets.astype(np.int32), concat('"', escaped, '"').fill_null("NULL"), mask=array.is_null()
        )
        return concat("{", pc.binary_join(lists, ","), "}")
    if is_nested(kind):
        text = comparable_json(array)
        if pc.match_substring_regex(text, r"(?:^|[^\\])(?:\\\\)*\\u0000").true_count:
            raise ConversionError
        return text
    if kind == pa.binary():
        return pc.binary_replace_slice(as_text(array), 0, 1, "\\")
    if kind == pa.float16():
        return as_text(array.cast(pa.float32()))
    if pa.types.is_duration(kind):
        return concat(as_text(exact_cast(array, pa.duration("us"))), " microseconds")
    if getattr(kind, "unit", None) == "ns":
        array = exact_cast(array, pa.time64("us") if pa.types.is_time(kind) else pa.timestamp("us", kind.tz))
    return as_text(array)
