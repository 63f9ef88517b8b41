"""`blame`: for each cell of some rows, the version that gave it its present value."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from sverify_cli.compare.history import MOMENT
from sverify_cli.compare.pairing import repeated_keys
from sverify_cli.errors import UsageError
from sverify_cli.events import notice, progress
from sverify_cli.operations.history import Timeline, added_fields
from sverify_cli.operations.settings import Settings
from sverify_cli.operations.write.slices import rows_where
from sverify_cli.reports.report import RowSet
from sverify_cli.rows.bag import MemoryBag, projected
from sverify_cli.rows.buffers import Ints, all_but
from sverify_cli.rows.change import Change
from sverify_cli.rows.keyed import differing_cells, paired_rows, repeated_rows, rows_with_keys
from sverify_cli.rows.layout import BATCH_ROWS
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import require_columns
from sverify_cli.store.entry import Entry
from sverify_cli.store.names import VersionSpec
from sverify_cli.store.table import Table
from sverify_cli.values.render import as_text

_ADDED = {
    "_column": pa.string(),
    "_value": pa.string(),
    "_version": pa.int64(),
    "_as_of": MOMENT,
    "_user": pa.string(),
    "_input": pa.string(),
}


class Blame(RowSet):
    """A row for each cell: its key, `_column`, `_value`, and the `_version`, `_as_of`, `_user` and `_input` of that."""

    def __init__(
        self, table: Table, at: VersionSpec | None, where: str, key: Sequence[str], columns: Sequence[str]
    ) -> None:
        until, present = table.read(at)
        names = present.schema.names
        self.name, self.version = table.name, until.version
        self.title = f"Where the cells of {self.name}@v{self.version} came from"
        self.key = require_columns(key or Settings.of(table.log).key, names, "--key")
        if not self.key:
            raise UsageError(f"blame follows a row by its key, and {self.name} has none.", "no-key", hint="Give --key.")
        self._columns = require_columns(columns, names, "--columns") or names
        self._rows = rows_where(present, where).loaded()
        repeated_keys({f"these rows of {self.name}": self._rows}, self.key, refuse=True)
        timeline = Timeline(table, until)
        self._entries = timeline.entries
        self._sources = self._trace(timeline)
        is_cut = self._entries[0].sequence > 0 and not self._sources.all()
        self.cut_at = self._entries[0].version if is_cut else None
        """The oldest version that gc has kept, if a cell already had its value there."""
        if is_cut:
            notice(
                f"gc removed the versions before v{self.cut_at}. A cell that is given that version may be older, "
                "so its _user and _input are NULL."
            )

    def _trace(self, timeline: Timeline) -> Ints:
        """For each cell, the place of its version among the entries. Rows are followed back, change by change."""
        rows, changes = timeline.recast(self._rows).loaded(), []
        keys = MemoryBag(rows.table(self.key))
        with progress(f"tracing {self.name}", len(self._entries) - 1) as advance:
            for change in timeline.changes() if rows else ():
                sides = (side.select(rows_with_keys(side, keys)).loaded() for side in (change.deletes, change.inserts))
                changes.append(Change(*sides))
                advance(1)
        sources, numbers = np.zeros((len(rows), len(rows.schema)), np.int64), np.arange(len(rows))
        for place, change in reversed(list(enumerate(changes, 1))):
            if not (rows and change.inserts and len(came := np.sort(paired_rows(rows, change.inserts)[0]))):
                continue
            new, left = rows.select(came), change.deletes
            # Where several rows of one key left at once, none of them is known to be the earlier form of this one.
            left = left.select(np.flatnonzero(all_but(repeated_rows(left, self.key), len(left))))
            earlier, updated = paired_rows(left, new, self.key)
            old, differs = left.table().take(earlier), np.ones((len(new), len(new.schema)), np.bool_)
            differs[updated] = differing_cells(old, new.table().take(updated))
            found = sources[numbers[came]]
            sources[numbers[came]] = np.where(differs & (found == 0), place, found)
            others = np.flatnonzero(all_but(came, len(rows)))
            rows = MemoryBag.concat([rows.select(others), MemoryBag(old)])
            numbers = np.concatenate([numbers[others], numbers[came][updated]])
        wanted = [timeline.schema.names.index(name) for name in self._columns]
        # A column that a version lacks is compared as NULL, but its NULLs are no older than the column.
        return np.maximum(sources[:, wanted], list(map(self._added_at, self._columns)))

    def _added_at(self, column: str) -> int:
        return max((n for n, entry in enumerate(self._entries, 1) if column not in entry.contents.types), default=0)

    def _stream(self) -> Stream:
        own = projected(self._rows.schema, self.key)
        schema = pa.schema([*own, *added_fields(_ADDED, own.names)])
        versions = pa.table(list(zip(*map(self._described, self._entries), strict=True)), pa.schema(list(schema)[-4:]))
        step = max(BATCH_ROWS // len(self._columns), 1)
        parts = (self._cells(start, step, versions, schema) for start in range(0, len(self._rows), step))
        return Stream(schema, (batch for part in parts for batch in part.combine_chunks().to_batches()))

    def _described(self, entry: Entry) -> tuple[object, ...]:
        inputs = ", ".join(each["name"] for each in entry.made_from or ()) or None
        return entry.version, entry.moment, *((None, None) if entry.version == self.cut_at else (entry.user, inputs))

    def _cells(self, start: int, count: int, versions: pa.Table, schema: pa.Schema) -> pa.Table:
        rows, sources = self._rows.table().slice(start, count), self._sources[start : start + count]
        row, column = np.divmod(np.arange(sources.size), len(self._columns))
        texts = pa.concat_arrays([as_text(rows[name].combine_chunks()) for name in self._columns])
        cells = [pa.array(self._columns).take(column), texts.take(column * len(rows) + row)]
        keys = rows.select(self.key).take(row)
        return pa.table([*keys.columns, *cells, *versions.take(sources.ravel()).columns], schema=schema)
