"""Rows in the types that Delta has. deltalake would cut nanoseconds and wrap unsigned integers, so we convert first."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from sverify_cli.errors import Refused, listed
from sverify_cli.rows.bag import Bag, Columns, projected
from sverify_cli.rows.buffers import leaf_types, with_leaves
from sverify_cli.rows.conversion import ConversionError
from sverify_cli.rows.types import plain_schema, type_name
from sverify_cli.values.cast import exact_cast
from sverify_cli.values.render import Unrenderable, as_text

_WIDER = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
}


def _delta_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", "UTC" if kind.tz else None)
    if pa.types.is_decimal(kind):
        return pa.decimal128(min(kind.precision, 38), min(kind.scale, 38))
    if pa.types.is_time(kind) or pa.types.is_duration(kind) or kind == pa.null():
        raise ConversionError
    return _WIDER.get(kind, kind)


def delta_schema(rows: Bag, not_null: Sequence[str]) -> pa.Schema:
    """Refuses, by name, a column that Delta cannot hold exactly."""
    folded = [name.lower() for name in rows.schema.names]
    if alike := [name for name in rows.schema.names if folded.count(name.lower()) > 1]:
        raise Refused(
            f"Delta does not tell {listed(alike)} apart, as it ignores case. Publish a view that renames one.",
            "delta-cannot-hold",
        )
    fields = []
    for field in rows.schema:
        try:
            kind = with_leaves(field.type, _delta_type)
            has_dates = any(map(pa.types.is_temporal, leaf_types(kind)))
            for batch in rows.batches([field.name]) if has_dates or kind != field.type else ():
                as_text(exact_cast(batch.column(0), kind))  # Delta's statistics hold dates as text.
        except (ConversionError, Unrenderable):
            raise Refused(
                f"Delta cannot hold column {field.name!r} ({type_name(field.type)}) exactly: it has no such type, "
                "no nanoseconds and no years past 9999. Publish a view that casts or drops the column.",
                "delta-cannot-hold",
            ) from None
        fields.append(pa.field(field.name, kind, nullable=field.name not in not_null))
    return pa.schema(fields)


def delta_batches(rows: Bag, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    return (_cast(batch, schema) for batch in rows.batches())


class InDeltaTypes(Bag):
    """The same rows as Delta holds them, and so with the hashes that they have there."""

    def __init__(self, rows: Bag, schema: pa.Schema) -> None:
        super().__init__(plain_schema(schema), len(rows))
        self._rows = rows

    def batches(self, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        return (_cast(batch, projected(self.schema, columns)) for batch in self._rows.batches(columns))


def _cast(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(list(map(exact_cast, batch.columns, schema.types)), schema=schema)
