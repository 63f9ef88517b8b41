"""A stretch of a table's log as a timeline, in one schema that holds the rows of all its versions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise

import pyarrow as pa

from sverify_cli.compare.history import Timeline
from sverify_cli.compare.recast import Recast, common_schema
from sverify_cli.errors import UsageError
from sverify_cli.rows.bag import Bag, Columns, MemoryBag
from sverify_cli.rows.change import Change
from sverify_cli.rows.types import require_columns
from sverify_cli.rows.variants import has_variants
from sverify_cli.store.entry import Entry
from sverify_cli.store.layouts import schema_of
from sverify_cli.store.table import Table


def timeline_of(table: Table, entries: Sequence[Entry], ignore: Sequence[str], *, from_nothing: bool) -> Timeline:
    """`entries` are oldest first. The first is where it starts, or `from_nothing` a step that inserts every row."""
    schema = _schema_of_all(table, entries)
    ignored = require_columns(ignore, schema.names, "--ignore")
    if not (columns := [name for name in schema.names if name not in ignored]):
        raise UsageError("--ignore leaves no column to compare. Ignore fewer.")

    def recast(rows: Bag) -> Bag:
        return rows if rows.schema == schema else Recast(rows, schema)

    def changes() -> Iterator[Change]:
        if from_nothing:
            yield Change(MemoryBag.empty(schema), recast(table.rows(entries[0])))
        for old, new in pairwise(entries):
            if old.contents.schema == new.contents.schema and _keeps_equality(schema_of(new.contents), schema):
                change = table.change(old, new)
                yield Change(recast(change.deletes), recast(change.inserts))
            else:
                yield Change.between(recast(table.rows(old)), recast(table.rows(new)))

    steps = entries[0 if from_nothing else 1 :]
    return Timeline([entry.version for entry in steps], [entry.moment for entry in steps], changes, schema, columns)


def _keeps_equality(own: pa.Schema, common: pa.Schema) -> bool:
    """As text, 0.0 and -0.0 differ, though no stored change tells of that."""
    return not any(has_variants(field.type) and common.field(field.name).type == pa.string() for field in own)


def _schema_of_all(table: Table, entries: Sequence[Entry]) -> pa.Schema:
    """Rows are read only for a column whose type changed."""
    eras = [list(era) for _, era in groupby(entries, lambda entry: entry.contents.schema)]
    seen, *later = (_Joined(schema_of(era[0].contents), partial(_all_rows, table, era)) for era in eras)
    for era in later:
        seen = _Joined(common_schema(seen, era), partial(iter, (seen, era)))
    return seen.schema


def _all_rows(table: Table, era: Sequence[Entry]) -> Iterator[Bag]:
    yield table.rows(era[0])
    yield from (table.change(old, new).inserts for old, new in pairwise(era))


class _Joined(Bag):
    """Bags one after another, only to be scanned: they are opened too late to be counted."""

    def __init__(self, schema: pa.Schema, parts: Callable[[], Iterable[Bag]]) -> None:
        super().__init__(schema, 0)
        self._parts = parts

    def batches(self, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        return (batch for part in self._parts() for batch in Recast(part, self.schema).batches(columns))
