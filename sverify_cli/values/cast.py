"""Typed values, of Arrow or of Python, to another type of the same kind, where nothing is lost."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import Refused, UsageError, listed
from sverify_cli.rows.buffers import with_children
from sverify_cli.rows.hashes import encode_rows
from sverify_cli.rows.types import (
    ConversionError,
    checked_cast,
    entry_type,
    is_nested,
    is_number,
    plain_type,
    type_name,
)
from sverify_cli.values.cells import Cells, require
from sverify_cli.values.parse import parse
from sverify_cli.values.render import Unrenderable, as_text

Row = Sequence[Any] | Mapping[str, Any]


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
