"""Rows given as Python tuples or dicts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from sverify_cli.errors import Refused, UsageError, listed
from sverify_cli.rows.types import plain_type, type_name

Row = Sequence[Any] | Mapping[str, Any]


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
        misfit = next((value for value in values if _exactly([value], field.type) is None), values)
        kind = type_name(plain_type(field.type))
        raise Refused(f"column {field.name!r}: {misfit!r:.200} does not fit {kind} exactly.", "value-does-not-fit")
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
