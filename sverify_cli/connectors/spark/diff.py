"""Comparing two tables where they are. Only counts and the differing rows come back.

Both tables are stacked and grouped by whole rows, so no hash stands in for a row. Spark groups as we compare: NULL with
NULL, NaN with NaN, and the two zeros together. There the columns are c0, c1, ..., whatever users call them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sverify_cli.compare.difference import Recast
from sverify_cli.compare.pairing import PairedChange, Tolerance
from sverify_cli.connectors.spark.cluster import Cluster, ClusterRows, Frame, SparkTable, schema_of
from sverify_cli.errors import UsageError
from sverify_cli.rows.bag import Stream, held, projected
from sverify_cli.rows.buffers import as_mask
from sverify_cli.rows.change import Change
from sverify_cli.rows.types import find_column, is_nested, type_name
from sverify_cli.rules.dialects import backticked

# Not a text with a collation, a variant or an interval, whose equality is Spark's own.
_PLAIN_TYPES = {"void", "boolean", "tinyint", "smallint", "int", "bigint", "float", "double", "decimal", "string"}
_PLAIN_TYPES |= {"binary", "date", "time", "timestamp", "timestamp_ntz"}
_MARKS = ["\0is_new", "\0repeats"]  # Columns of ours beside the user's.


@dataclass(frozen=True)
class CountedChange(PairedChange):
    """A change whose rows stayed on the cluster."""

    updates: int = 0
    by_column: dict[str, int] = field(default_factory=dict)

    def update_count(self) -> int:
        return self.updates

    def column_counts(self) -> dict[str, int]:
        return dict(sorted(self.by_column.items(), key=lambda each: -each[1]))


def read_both(session: Cluster, old: SparkTable, new: SparkTable) -> tuple[Frame, Frame]:
    """As here, a new column takes the name of an old one that differs from it only in case or spaces."""
    before, after = old.read(session), new.read(session)
    unclaimed = [name for name in before.columns if name not in after.columns]
    names = (name if name in before.columns else find_column(name, unclaimed) or name for name in after.columns)
    return before, after.toDF(*names)


class Comparison:
    """Of some columns. Making it refuses those that the cluster cannot compare, and reads no row."""

    def __init__(self, old: Frame, new: Frame, names: Sequence[str], key: Sequence[str]) -> None:
        self._key, self._key_numbers = list(key), [names.index(name) for name in key]
        _require_alike(schema_of(old), schema_of(new), names)
        before, after = (
            side.selectExpr(
                *(f"{backticked(name)} AS c{n}" for n, name in enumerate(names) if name in side.columns),
                f"{side is new} AS is_new",
            )
            for side in (old, new)
        )
        both = after.unionByName(before, allowMissingColumns=True)
        self._columns = [f"c{number}" for number in range(len(names))]
        self.schema = pa.schema(zip(names, schema_of(both.select(*self._columns)).types, strict=True))
        kinds = {each.name: each.dataType for each in both.schema}
        forms = (f"{_comparable(c, kinds[c], name)} AS g{c}" for c, name in zip(self._columns, names, strict=True))
        self._both = both.selectExpr("*", *forms)
        self._forms, self._key_forms = [f"g{c}" for c in self._columns], [f"gc{n}" for n in self._key_numbers]
        self.repeated_keys = (0, 0)
        """How many keys several rows have, on the old side and on the new."""
        self._changed = self._marking_repeats(self._unmatched())

    def _unmatched(self) -> Frame:
        """Each distinct row that one side has more of, with `surplus`: positive if that is the new side."""
        values, aggregates = [], ["sum(IF(is_new, 1, -1)) AS surplus"]
        for column, kind in zip(self._columns, self.schema.types, strict=True):
            if is_nested(kind) or pa.types.is_floating(kind):
                # A group has neither the sign of a zero nor the order of a map, so the value is taken from a row.
                aggregates.append(f"first({column}) FILTER (WHERE is_new) AS new_{column}")
                aggregates.append(f"first({column}) FILTER (WHERE NOT is_new) AS old_{column}")
                values.append(f"IF(surplus > 0, new_{column}, old_{column}) AS {column}")
            else:
                values.append(f"g{column} AS {column}")
        groups = _grouped(self._both, self._forms, aggregates).where("surplus != 0")
        return groups.selectExpr(*values, *self._forms, "surplus")

    def _marking_repeats(self, changed: Frame) -> Frame:
        """With `repeats`. A key that an unchanged row has too is no less in doubt, so all rows are searched."""
        if self._key:
            sides = ["count_if(NOT is_new) > 1 AS in_old", "count_if(is_new) > 1 AS in_new"]
            keys = _grouped(self._both, self._key_forms, sides).where("in_old OR in_new")
            self.repeated_keys = tuple(keys.selectExpr("count_if(in_old)", "count_if(in_new)").first())
            if any(self.repeated_keys):
                keys = keys.selectExpr(*(f"{form} AS k{form}" for form in self._key_forms), "true AS found")
                same = _sql(" AND ".join(f"{form} <=> k{form}" for form in self._key_forms))
                return changed.join(keys, same, "left").selectExpr("*", "found IS NOT NULL AS repeats")
        return changed.selectExpr("*", "false AS repeats")

    def rows(self, tolerance: Tolerance) -> PairedChange:
        """The differing rows, in the order of their key and values."""
        ordered = self._changed.orderBy(*dict.fromkeys([*self._key_forms, *self._forms]))
        copies = ordered.selectExpr(*self._columns, "surplus", "repeats", "explode(sequence(1, abs(surplus)))")
        marked = copies.selectExpr(*self._columns, "surplus > 0 AS is_new", "repeats")
        fetched = held(_streamed(marked, [*self.schema.names, *_MARKS]))
        is_new, repeats = (as_mask(column.combine_chunks()) for column in fetched.table(_MARKS).columns)
        named = Recast(fetched, self.schema)
        change = Change(named.select(np.flatnonzero(~is_new)), named.select(np.flatnonzero(is_new)))
        keys = Recast(named.select(np.flatnonzero(repeats)), projected(self.schema, self._key))
        return PairedChange.of(change, self._key, keys, tolerance)

    def counts(self) -> CountedChange:
        changed, others = self._changed, [n for n in range(len(self.schema)) if n not in self._key_numbers]
        sums = ["sum(greatest(-surplus, 0)) AS deleted", "sum(greatest(surplus, 0)) AS inserted"]
        if self._key:
            is_update = "count(*) = 2 AND NOT bool_or(repeats)"
            old, new = "FILTER (WHERE surplus < 0)", "FILTER (WHERE surplus > 0)"
            cells = (f"{is_update} AND NOT (first(gc{n}) {old} <=> first(gc{n}) {new}) AS cell{n}" for n in others)
            changed = _grouped(changed, self._key_forms, [*sums, f"{is_update} AS is_update", *cells])
            sums = ["sum(deleted)", "sum(inserted)", "count_if(is_update)", *(f"count_if(cell{n})" for n in others)]
        deleted, inserted, *by_key = (count or 0 for count in changed.selectExpr(*sums).first())
        updates, *by_column = by_key or [0]
        left_there, nothing = partial(ClusterRows, self.schema), self.schema.empty_table()
        return CountedChange(
            Change(left_there(deleted), left_there(inserted)),
            left_there(deleted - updates),
            left_there(inserted - updates),
            before=nothing,
            after=nothing,
            changed=np.zeros(nothing.shape, bool),
            key=self._key,
            updates=updates,
            by_column={self.schema.names[n]: count for n, count in zip(others, by_column, strict=False)},
        )


def _require_alike(old: pa.Schema, new: pa.Schema, names: Sequence[str]) -> None:
    """Spark widens whole numbers, and decimals of one scale, exactly. Any other cast may make two values one."""
    for name in (name for name in names if name in old.names and name in new.names):
        before, after = kinds = old.field(name).type, new.field(name).type
        are_decimals = all(map(pa.types.is_decimal, kinds)) and before.scale == after.scale
        if not (before == after or are_decimals or all(map(pa.types.is_integer, kinds))):
            raise _cannot_compare(name, f"it went from {type_name(before)} to {type_name(after)}")


def _comparable(value: str, kind: Any, column: str, depth: int = 0) -> str:
    """SQL for a form of the value that Spark can group and order. A map becomes the sorted list of its entries."""
    item = f"item{depth}"

    def inner(sql: str, of: Any) -> str:
        return _comparable(sql, of, column, depth + 1)

    match kind.typeName():
        case "map":
            key, mapped = inner(f"{item}.key", kind.keyType), inner(f"{item}.value", kind.valueType)
            return f"array_sort(transform(map_entries({value}), {item} -> named_struct('k', {key}, 'v', {mapped})))"
        case "array":
            return f"transform({value}, {item} -> {inner(item, kind.elementType)})"
        case "struct":
            parts = (f"'f{n}', {inner(f'{value}.{backticked(f.name)}', f.dataType)}" for n, f in enumerate(kind))
            return f"IF({value} IS NULL, NULL, named_struct({', '.join(parts)}))"
    if kind.simpleString().partition("(")[0] not in _PLAIN_TYPES:
        raise _cannot_compare(column, f"it holds the type {kind.simpleString()}")
    return value


def _cannot_compare(column: str, why: str) -> UsageError:
    hint = "Name it in --ignore, compare a view of the catalog that casts it, or leave out --spark."
    return UsageError(f"Spark cannot compare column {column!r} exactly: {why}.", "spark-cannot-compare", hint=hint)


def _sql(text: str) -> Any:
    from pyspark.sql.connect.functions import expr

    return expr(text)


def _grouped(frame: Frame, by: Sequence[str], aggregates: Sequence[str]) -> Frame:
    return frame.groupBy(*by).agg(*map(_sql, aggregates))


def _streamed(frame: Frame, names: list[str]) -> Stream:
    """`toArrow` would hold all rows at once, and `toLocalIterator` make Python objects of them."""
    layout, client = pa.schema(zip(names, schema_of(frame).types, strict=True)), frame.sparkSession.client
    parts = client.to_table_as_iterator(frame._plan.to_proto(client), {})
    tables = (part.rename_columns(names).cast(layout) for part in parts if isinstance(part, pa.Table))
    return Stream.of_arrow(layout, (batch for table in tables for batch in table.to_batches()))
