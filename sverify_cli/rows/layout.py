"""Rows are handled in plain types. This module takes a caller's layout off them, and puts it back."""

import base64
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import Refused
from sverify_cli.rows.buffers import as_mask, fixed_values, with_children
from sverify_cli.rows.types import ConversionError, checked_cast, is_nested, plain_type

BATCH_ROWS = 1 << 17
BATCH_BYTES = 16 << 20
_COLUMN_BYTES = 96 << 10  # In a batch of hundreds of columns, less than this would not repay the calls for each.
_DAY_MS = 86_400_000
_CATEGORIES = b"sverify.categories"
_FEW_CATEGORIES = 100


def bounded(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The same rows in batches that are neither empty nor large."""
    for batch in batches:
        if batch.num_rows:
            most = max(BATCH_BYTES, min(batch.num_columns * _COLUMN_BYTES, 3 * BATCH_BYTES))
            step = max(1, min(BATCH_ROWS, batch.num_rows * most // max(batch.nbytes, 1)))
            yield from (batch.slice(start, step) for start in range(0, batch.num_rows, step))


def regrouped(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """The same rows in groups large enough to be worth a Parquet row group or a query."""
    group: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        group.append(batch)
        rows, size = rows + batch.num_rows, size + batch.nbytes
        if rows >= BATCH_ROWS // 2 or size >= BATCH_BYTES // 2:
            yield pa.Table.from_batches(group)
            group, rows, size = [], 0, 0
    if rows:
        yield pa.Table.from_batches(group)


def plain_array(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """`array` as `kind`, which is its plain type."""
    if isinstance(array, pa.ExtensionArray):
        return plain_array(array.storage, kind)
    if pa.types.is_dictionary(array.type):
        return plain_array(array.dictionary, kind).take(array.indices)
    if pa.types.is_run_end_encoded(array.type):
        return plain_array(pc.run_end_decode(array), kind)
    if is_nested(kind):
        return with_children(array, kind, plain_array)
    if array.type == pa.date64():
        days, time_of_day = divmod(fixed_values(array, "i8")[as_mask(array.is_valid())], _DAY_MS)
        if time_of_day.any() or (days != days.astype("i4")).any():
            raise ConversionError("a date64 value has a time of day or a year that Parquet would alter")
    return array if array.type == kind else checked_cast(array, kind)


def plain_batch(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    columns = []
    for column, field in zip(batch.columns, schema, strict=True):
        try:
            columns.append(plain_array(column, field.type))
        except ConversionError as error:
            raise Refused(
                f"column {field.name!r}: {error}.", "value-does-not-fit", hint="Make it a timestamp column."
            ) from None
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def with_categories(layout: pa.Schema, batch: pa.RecordBatch | None) -> pa.Schema:
    """A dictionary's order is not in its type, so the field is given a note of it: if it is ordered, or short."""
    for index, field in enumerate(layout):
        if batch is None or not pa.types.is_dictionary(field.type):
            continue
        if field.type.ordered or len(batch.column(index).dictionary) <= _FEW_CATEGORIES:
            values = plain_array(batch.column(index).dictionary, plain_type(field.type))
            note = {_CATEGORIES: base64.b64encode(pa.record_batch([values], [""]).serialize())}
            layout = layout.set(index, field.with_metadata((field.metadata or {}) | note))
    return layout


def without_listed_values(layout: pa.Schema) -> pa.Schema:
    """Without the notes on unordered dictionaries, whose values are only cells. An ordered one's are its scale."""
    for index, field in enumerate(layout):
        if _CATEGORIES in (field.metadata or {}) and not field.type.ordered:
            others = {key: note for key, note in field.metadata.items() if key != _CATEGORIES}
            layout = layout.set(index, field.with_metadata(others) if others else field.remove_metadata())
    return layout


def _laid_out_column(column: pa.Array, field: pa.Field) -> pa.Array:
    if not pa.types.is_dictionary(field.type) or _CATEGORIES not in (field.metadata or {}):
        return laid_out_array(column, field.type)
    note = pa.py_buffer(base64.b64decode(field.metadata[_CATEGORIES]))
    categories = pa.ipc.read_record_batch(note, pa.schema([("", column.type)])).column(0)
    return laid_out_array(pa.concat_arrays([categories, column]), field.type).slice(len(categories))


def laid_out_array(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """The inverse of `plain_array`. Raises ConversionError for values that the layout has no room for."""
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, laid_out_array(array, kind.storage_type))
    if pa.types.is_dictionary(kind):
        encoded = array.dictionary_encode()
        values = laid_out_array(encoded.dictionary, kind.value_type)
        indices = checked_cast(encoded.indices, kind.index_type)
        return pa.DictionaryArray.from_arrays(indices, values, ordered=kind.ordered)
    if pa.types.is_run_end_encoded(kind):
        raise ConversionError("Parquet has no run-end encoding")
    if is_nested(kind):
        _require_present(array, kind)
        return with_children(array, kind, laid_out_array)
    return array if array.type == kind else checked_cast(array, kind)


def _require_present(array: pa.Array, kind: pa.DataType) -> None:
    if pa.types.is_map(kind):
        return  # Its entries are checked as a struct.
    present = array.drop_null()
    children = present.flatten() if pa.types.is_struct(kind) else [present.flatten()]
    if any(child.null_count and not kind.field(index).nullable for index, child in enumerate(children)):
        raise ConversionError("a NULL in a field that allows none")


def laid_out(batch: pa.RecordBatch, layout: pa.Schema) -> Iterator[pa.RecordBatch]:
    """The batch in a declared layout, halved as often as a narrow dictionary index requires."""
    try:
        columns = list(map(_laid_out_column, batch.columns, layout))
    except ConversionError:
        if batch.num_rows < 2:
            raise
        yield from laid_out(batch.slice(0, batch.num_rows // 2), layout)
        yield from laid_out(batch.slice(batch.num_rows // 2), layout)
    else:
        yield pa.RecordBatch.from_arrays(columns, schema=layout)


def all_laid_out(batches: Iterable[pa.RecordBatch], layout: pa.Schema) -> Iterator[pa.RecordBatch]:
    return (part for batch in batches for part in laid_out(batch, layout))


def relaxed(layout: pa.Schema, batch: pa.RecordBatch) -> pa.Schema:
    """The layout, loosened wherever the batch does not fit it: layout never decides whether a row is accepted."""
    for index, (column, field) in enumerate(zip(batch.columns, layout, strict=True)):
        if column.null_count and not field.nullable:
            layout = layout.set(index, field.with_nullable(True))
        if field.type != column.type:
            try:
                _laid_out_column(column, field)
            except (ConversionError, pa.ArrowNotImplementedError):
                layout = layout.set(index, pa.field(field.name, plain_type(field.type)))
    return layout
