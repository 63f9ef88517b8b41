"""The change between two versions, also across a change of schema or without some columns."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from sverify_cli.errors import UsageError
from sverify_cli.formats.convert import convert, same_kind
from sverify_cli.formats.spell import as_text
from sverify_cli.rows.bag import Bag, Columns, MemoryBag, projected
from sverify_cli.rows.change import Change
from sverify_cli.rows.types import require_columns
from sverify_cli.sources.schema_change import describe_schema_change
from sverify_cli.store.entry import Entry
from sverify_cli.store.table import Table, layout_of

Mode = Literal["unchanged", "applied", "replaced"]


@dataclass(frozen=True)
class Comparison:
    since: Entry | None
    """None stands for the start: no rows at all."""
    until: Entry
    change: Change
    schema_change: str | None

    @property
    def mode(self) -> Mode:
        if self.since is None or self.until.replaced_at > self.since.sequence:
            return "replaced"
        return "unchanged" if self.since.sequence == self.until.sequence else "applied"

    @property
    def layout(self) -> pa.Schema:
        """Deleted rows may not fit the newer layout, so it is used only if the older one is the same."""
        layout, schema = layout_of(self.until.contents), self.change.inserts.schema
        is_stable = self.since is None or self.mode == "applied" or layout == layout_of(self.since.contents)
        return projected(layout, schema.names) if is_stable else schema


def compare(table: Table, since: Entry | None, until: Entry, ignore: Sequence[str] = ()) -> Comparison:
    old_types, new_types = (since or until).contents.types, until.contents.types
    if since is None:
        rows = table.rows(until)
        change = Change(MemoryBag.empty(rows.schema), rows)
    elif since.contents.schema == until.contents.schema:
        change = table.change(since, until)
    else:
        change = net_change(table.rows(since), table.rows(until))

    if ignored := require_columns(ignore, change.inserts.schema.names, "--ignore"):
        kept = [name for name in change.inserts.schema.names if name not in ignored]
        if not kept:
            raise UsageError("--ignore leaves no column to compare. Ignore fewer.")
        schema = projected(change.inserts.schema, kept)
        change = Change.between(Recast(change.deletes, schema), Recast(change.inserts, schema))
        old_types, new_types = (
            {name: types[name] for name in types if name in kept} for types in (old_types, new_types)
        )
    return Comparison(since, until, change, describe_schema_change(old_types, new_types))


def net_change(old: Bag, new: Bag) -> Change:
    """Bags of different schemas are compared in one that has the columns of both."""
    if old.schema == new.schema:
        return Change.between(old, new)
    names = dict.fromkeys([*new.schema.names, *old.schema.names])
    schema = pa.schema([(name, _common_type(name, [new, old])) for name in names])
    return Change.between(*(bag if bag.schema == schema else Recast(bag, schema) for bag in (old, new)))


def _common_type(name: str, bags: list[Bag]) -> pa.DataType:
    bags = [bag for bag in bags if name in bag.schema.names]
    kinds = [bag.schema.field(name).type for bag in bags]
    for kind in kinds:
        with suppress(ValueError):
            for bag, own in zip(bags, kinds, strict=True):
                for batch in bag.batches([name]) if own != kind else ():
                    convert(batch.column(0), kind)
            return kind
    return pa.string()


class Recast(Bag):
    """A bag in another schema, which must hold its values. Columns that it lacks are NULL."""

    def __init__(self, bag: Bag, schema: pa.Schema) -> None:
        super().__init__(schema, len(bag))
        self._bag = bag

    def batches(self, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        schema, own = projected(self.schema, columns), self._bag.schema.names
        for batch in self._bag.batches([name for name in schema.names if name in own] or own[:1]):
            arrays = [_recast(batch[f.name], f.type) if f.name in own else pa.nulls(len(batch), f.type) for f in schema]
            yield pa.RecordBatch.from_arrays(arrays, schema=schema)


def _recast(array: pa.Array, kind: pa.DataType) -> pa.Array:
    return as_text(array) if kind == pa.string() and not same_kind(array.type, kind) else convert(array, kind)
