"""`history` and `blame`: a stretch of a table's log as rows, in one schema that holds all its versions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import groupby, pairwise, takewhile

import numpy as np
import pyarrow as pa

from sverify_cli.compare.difference import Recast, Spellings, compared_columns, schema_of_all, spellings_in
from sverify_cli.compare.history import MOMENT, Events, chunks, periods
from sverify_cli.compare.pairing import ranked, repeated_keys
from sverify_cli.errors import NotFound, UsageError
from sverify_cli.events import notice, progress
from sverify_cli.formats.options import WriteOptions
from sverify_cli.operations.settings import Settings
from sverify_cli.reports.report import RowSet
from sverify_cli.rows.bag import Bag, MemoryBag, Stream, projected
from sverify_cli.rows.buffers import Ints, all_but
from sverify_cli.rows.change import Change, differing_cells, paired_rows, repeated_rows, rows_with_keys
from sverify_cli.rows.layout import BATCH_ROWS
from sverify_cli.rows.placement import has_variants
from sverify_cli.rows.types import plain_schema, require_columns
from sverify_cli.rules.check import meets, rows_where
from sverify_cli.store.data_files import layout_of, schema_of
from sverify_cli.store.entry import Entry
from sverify_cli.store.log import Log
from sverify_cli.store.names import VersionSpec, parse_version_spec, stored_moment
from sverify_cli.store.table import Table
from sverify_cli.values.render import as_text

_EVENT_START = {"_version": pa.int64(), "_as_of": MOMENT, "_op": pa.string()}
_EVENT_END = {"_changed": pa.string()}
_PERIOD_END = {"_from_version": pa.int64(), "_to_version": pa.int64(), "_valid_from": MOMENT, "_valid_to": MOMENT}


@dataclass(frozen=True)
class VersionCounts:
    """How many rows one version changed."""

    version: int
    as_of: str
    inserted: int
    deleted: int
    updated: int | None
    """How many of the deletes and inserts pair up by the key. None without one."""


@dataclass(frozen=True)
class HistoryCounts:
    """What `history --stat` prints."""

    versions: list[VersionCounts]
    columns: dict[str, int] | None
    """How many updates changed each column that is not of the key, most first. None without a key."""


class Timeline:
    """A table's versions from `oldest` to `until`, in one schema that holds them all."""

    def __init__(self, table: Table, until: Entry, oldest: int | None = None) -> None:
        """Without `oldest`, it goes back as far as gc has left it."""
        first = table.log.kept().start_of(until.version) if oldest is None else oldest
        self.entries = list(takewhile(lambda entry: entry.version >= first, table.log.newest_first(until)))[::-1]
        for entry in self.entries or [until]:
            table.log.require_kept(entry)
        self._table = table
        eras = [list(era) for _, era in groupby(self.entries, lambda entry: entry.contents.schema)]
        self.schema = schema_of_all([(schema_of(era[0].contents), partial(self._all_rows, era)) for era in eras])
        self._spellings: Spellings = {}
        for (*_, old), (new, *_) in pairwise(eras):
            for typed, text in ((old, new), (new, old)):
                self._spellings = {**spellings_in(table.rows(text), schema_of(typed.contents)), **self._spellings}

    def _all_rows(self, era: Sequence[Entry]) -> Iterator[Bag]:
        yield self._table.rows(era[0])
        yield from (self._table.change(old, new).inserts for old, new in pairwise(era))

    def recast(self, rows: Bag) -> Bag:
        return rows if rows.schema == self.schema else Recast(rows, self.schema, spellings=self._spellings)

    def changes(self, *, from_nothing: bool = False) -> Iterator[Change]:
        """The change that led to each version but the first, or `from_nothing` to that too."""
        table, recast = self._table, self.recast
        if from_nothing:
            yield Change(MemoryBag.empty(self.schema), recast(table.rows(self.entries[0])))
        for old, new in pairwise(self.entries):
            # Where a float becomes text, 0.0 and -0.0 differ, which no stored change records.
            floats = (field.name for field in schema_of(new.contents) if has_variants(field.type))
            if (
                old.contents.schema == new.contents.schema
                and pa.string() not in projected(self.schema, [*floats]).types
            ):
                change = table.change(old, new)
                yield Change(recast(change.deletes), recast(change.inserts))
            else:
                yield Change.between(recast(table.rows(old)), recast(table.rows(new)))


class History(RowSet):
    """Every change of every version, oldest first; or with `scd2`, each period that a row lasted."""

    def __init__(
        self,
        table: Table,
        at: VersionSpec | None,
        since: int | str | datetime | None = None,
        key: Sequence[str] | None = None,
        where: str | None = None,
        ignore: Sequence[str] = (),
        columns: Sequence[str] = (),
        scd2: bool = False,
    ) -> None:
        until = table.log.at(at)
        start = _starting_point(table.log, since, until)
        table.log.require_kept(start or until)
        self.name, self.until = table.name, until.version
        self.since = start.version if start else None
        """None stands for the start."""
        self._from_nothing = start is None or scd2  # A period may have begun long before `since`.
        self._timeline = Timeline(table, until, None if self._from_nothing else self.since)
        entries, schema = self._timeline.entries, self._timeline.schema
        self._steps = entries if self._from_nothing else entries[1:]
        self.cut_at = entries[0].version if self._from_nothing and entries[0].sequence else None
        """The oldest version that gc has kept, if the history would have begun before it."""
        self._compared = compared = compared_columns(schema, ignore)
        if key is None and not set(key := Settings.of(table.log).key) <= set(compared):
            key = ()  # A column of the standing key is ignored, or came only later.
        self.key = require_columns(key or (), compared, "--key")
        self._where, self._scd2, self._has_told_of_keys = where, scd2, False
        is_stable = len({entry.contents.arrow_schema for entry in entries}) == 1
        own = projected(layout_of(until.contents) if is_stable else schema, compared)
        added = partial(added_fields, taken=compared)
        fields = [*own, *added(_PERIOD_END)] if scd2 else [*added(_EVENT_START), *own, *added(_EVENT_END)]
        self._layout, self._schema = pa.schema(fields), plain_schema(pa.schema(fields))
        self._shown = require_columns(columns, self._layout.names, "--columns") or self._layout.names
        self._write_options = WriteOptions(remembered=until.read_options)
        if where is not None:
            meets(MemoryBag.empty(self._schema), where)
        if self.cut_at is not None:
            notice(f"gc removed the versions before v{self.cut_at}, so every row of that one appears to begin there.")
        if reshaped := [f"v{entry.version}" for entry in entries[1:] if entry.schema_change]:
            notice(f"the schema changed at {', '.join(reshaped)}. The columns of all versions are given.")

    def _stream(self) -> Stream:
        tables = self._periods() if self._scd2 else map(self._labelled, self._events())
        batches = (batch for table in tables for batch in table.select(self._shown).combine_chunks().to_batches())
        return Stream(projected(self._layout, self._shown), (batch for batch in batches if batch.num_rows))

    def counts(self) -> HistoryCounts:
        """The changes counted by version and, with a key, by column."""
        if self._scd2:
            raise UsageError("--stat counts changes, and --scd2 gives periods.", hint="Leave out one of them.")
        rows, cells = np.zeros((len(self._steps), 3), np.int64), np.zeros(len(self._compared), np.int64)
        for events in self._events():
            rows += events.counts(len(rows))
            cells += events.cells.sum(axis=0)
        versions = [
            VersionCounts(entry.version, stored_moment(entry.moment), inserted, deleted, updated if self.key else None)
            for entry, (inserted, deleted, updated) in zip(self._steps, rows.tolist(), strict=True)
        ]
        return HistoryCounts(versions, ranked(self._compared, cells, self.key) if self.key else None)

    def _chunks(self) -> Iterator[Change]:
        timeline, is_paired = self._timeline, bool(self.key) and not self._scd2
        is_netted = len(self._compared) < len(timeline.schema)
        changes = timeline.changes(from_nothing=self._from_nothing)
        for chunk in chunks(changes, projected(timeline.schema, self._compared), keep_whole=is_paired or is_netted):
            yield Change.between(chunk.deletes, chunk.inserts) if is_netted else chunk

    def _stamps(self, steps: Ints) -> list[pa.Array]:
        """The version and the time of these steps. Both are NULL for the step after the last."""
        versions = pa.array([*(entry.version for entry in self._steps), None], pa.int64())
        return [versions.take(steps), pa.array([*(entry.moment for entry in self._steps), None], MOMENT).take(steps)]

    def _events(self) -> Iterator[Events]:
        for events in (Events.of(chunk, self.key) for chunk in self._chunks()):
            if events.has_repeats and not self._has_told_of_keys:
                self._has_told_of_keys = True
                notice(f"some rows share the key ({', '.join(self.key)}), so they are plain inserts and deletes.")
            yield events if self._where is None else events.where(meets(MemoryBag(self._labelled(events)), self._where))

    def _labelled(self, events: Events) -> pa.Table:
        return pa.table([*self._stamps(events.steps), *events.columns()], schema=self._schema)

    def _periods(self) -> Iterator[pa.Table]:
        start = -1 if self.since is None else [entry.version for entry in self._steps].index(self.since)
        for rows, came, went in periods(self._chunks, len(self._steps)):
            (first, since), (last, until) = self._stamps(came), self._stamps(went)
            table = pa.table([*rows.columns, first, last, since, until], schema=self._schema).filter(went > start)
            yield table if self._where is None else table.filter(meets(MemoryBag(table), self._where))


def added_fields(columns: dict[str, pa.DataType], taken: Sequence[str]) -> Iterator[pa.Field]:
    """They gain underscores if the table has columns of their names."""
    for name, kind in columns.items():
        while name in taken:
            name = f"_{name}"
        yield pa.field(name, kind)


def _starting_point(log: Log, since: int | str | datetime | None, until: Entry) -> Entry | None:
    """None for the start, which is also where a time before the first version lies."""
    if since is None or since == "start":
        return None
    wanted = parse_version_spec(since)
    if isinstance(wanted, int) and until.version < wanted <= log.head().version:
        raise NotFound(f"--since {wanted} is after {log.name}@v{until.version}.", "no-version", hint="Swap the two.")
    return log.as_of(wanted, until) if isinstance(wanted, datetime) else log.at(wanted, until)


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
