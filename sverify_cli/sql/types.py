"""The types that pass between our rows and DuckDB. One that is not listed here is refused by name."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from sverify_cli.errors import SqlError, UnreadableInput
from sverify_cli.rows.buffers import fixed_values, with_children
from sverify_cli.rows.hashes import fixed_payload
from sverify_cli.rows.layout import plain_array
from sverify_cli.rows.types import (
    converting,
    is_nested,
    leaf_types,
    plain_schema,
    plain_type,
    require_distinct_names,
    type_name,
    with_leaves,
)
from sverify_cli.words import literal

if TYPE_CHECKING:
    from duckdb.sqltypes import DuckDBPyType

_CARRIED_IN = (
    *(pa.types.is_null, pa.types.is_boolean, pa.types.is_integer, pa.types.is_float32, pa.types.is_float64),
    *(pa.types.is_decimal32, pa.types.is_decimal64, pa.types.is_decimal128, pa.types.is_string, pa.types.is_binary),
    *(pa.types.is_date, pa.types.is_time, pa.types.is_timestamp),
    lambda kind: pa.types.is_duration(kind) and kind.unit != "ns",
    lambda kind: kind == pa.dictionary(pa.int32(), pa.string()),
)
_CARRIED_OUT = {
    *("null", "boolean", "float", "double", "decimal", "varchar", "blob", "uuid", "enum", "hugeint"),
    *(f"{sign}{size}" for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")),
    *("date", "time", "time_ns", "timestamp with time zone", "timestamptz_ns"),
    *("timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns"),
}
_CONTAINERS = {"list", "array", "struct", "tuple", "map"}


def obstacles(schema: pa.Schema) -> dict[str, str]:
    """For each column that DuckDB would alter or confuse, why."""
    found = {
        name: f"it takes column {name!r} for another that differs only in case. Rename one"
        for name in _alike(schema.names)
    }
    for column in schema:
        if not _is_carried(column.type):
            kind = type_name(column.type)
            found[column.name] = f"it cannot carry column {column.name!r} ({kind}) exactly. Leave it out, or retype it"
    return found


def _alike(names: Sequence[str]) -> list[str]:
    counts = Counter(name.lower() for name in names)
    return [name for name in names if counts[name.lower()] > 1]


def _is_carried(kind: pa.DataType) -> bool:
    if not is_nested(kind):
        return any(is_kind(kind) for is_kind in _CARRIED_IN)
    children = [kind.field(index) for index in range(kind.num_fields)]
    return not _alike([child.name for child in children]) and all(_is_carried(child.type) for child in children)


def declared(schema: pa.Schema) -> pa.Schema:
    """The schema that DuckDB is shown. A type that it lacks has a stand-in, whose values are never handed over."""

    def leaf(kind: pa.DataType) -> pa.DataType:
        return kind if _is_carried(kind) else pa.duration("us") if pa.types.is_duration(kind) else pa.float64()

    return pa.schema([(column.name, with_leaves(column.type, leaf)) for column in schema])


def canonical_batches(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """With one zero and one NaN: values that are equal to us must not be told apart by DuckDB."""
    floats = [n for n, kind in enumerate(schema.types) if any(map(pa.types.is_floating, leaf_types(kind)))]
    for batch in batches:
        columns = batch.columns
        for number in floats:
            columns[number] = _canonical_array(columns[number], columns[number].type)
        yield pa.RecordBatch.from_arrays(columns, schema=schema) if floats else batch


def _canonical_array(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if is_nested(kind):
        return with_children(array, kind, _canonical_array)
    if not pa.types.is_floating(kind) or not _has_nan_or_minus_zero(array):
        return array
    validity = array.is_valid().buffers()[1] if array.null_count else None
    return pa.Array.from_buffers(kind, len(array), [validity, pa.py_buffer(fixed_payload(array))])


def _has_nan_or_minus_zero(floats: pa.Array) -> bool:
    """The least of any floats with a NaN is NaN, and the bits of -0.0 are those of the least integer."""
    bits = fixed_values(floats, f"i{floats.type.byte_width}")
    least = bits.view(f"f{bits.itemsize}").min(initial=0)
    return bool(np.isnan(least) or bits.min(initial=0) == np.iinfo(bits.dtype).min)


def _require_carried(name: str, kind: "DuckDBPyType") -> None:
    if kind.id in _CONTAINERS:
        for _, child in kind.children:
            if not isinstance(child, int | list):  # An array also lists its size.
                _require_carried(name, child)
    elif kind.id not in _CARRIED_OUT:
        raise SqlError(f"column {name!r} has the type {kind}, which a table cannot hold.", hint="CAST it to VARCHAR.")


def storable(result: pa.Schema) -> pa.Schema:
    try:
        require_distinct_names(result.names, "its result")
        return plain_schema(result)
    except UnreadableInput as error:
        raise SqlError(error.problem, hint="Use AS or CAST in the query.") from None


def exported(column: str, name: str, kind: "DuckDBPyType") -> str:
    """SQL for what Arrow is given of a column. DuckDB would hand over an interval without a look at its range."""
    if kind.id != "interval":
        _require_carried(name, kind)
        return column
    fault = literal(f"column {name!r} has an interval of months, which has no fixed length. CAST it to VARCHAR.")
    return f"CASE WHEN year({column}) <> 0 OR month({column}) <> 0 THEN error({fault}) ELSE epoch_us({column}) END"


def result_type(kind: "DuckDBPyType", in_arrow: pa.DataType) -> pa.DataType:
    return pa.duration("us") if kind.id == "interval" else plain_type(in_arrow)


def result_array(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Raises ConversionError for a value that `kind` cannot hold."""
    if is_nested(kind):
        return with_children(array, kind, result_array)
    if pa.types.is_decimal(kind) or pa.types.is_time(kind):
        with converting():
            array.validate(full=True)  # A HUGEINT may have 39 digits, and a TIME may be 24:00.
    return array.view(kind) if pa.types.is_duration(kind) else plain_array(array, kind)
