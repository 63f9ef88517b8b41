"""`history`: a stretch of a table's log as rows, in one schema that holds all its versions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import groupby, pairwise, takewhile

import numpy as np
import pyarrow as pa

from sverify_cli.compare.difference import Recast, Spellings, common_schema, compared_columns, spellings_in
from sverify_cli.compare.history import MOMENT, Events, Timeline
from sverify_cli.errors import NotFound, UsageError, listed, suggestion
from sverify_cli.events import notice
from sverify_cli.formats.options import WriteOptions
from sverify_cli.operations.settings import Settings
from sverify_cli.reports.report import RowSet
from sverify_cli.rows.bag import Bag, Columns, MemoryBag, projected
from sverify_cli.rows.buffers import Mask
from sverify_cli.rows.change import Change
from sverify_cli.rows.ordering import has_variants
from sverify_cli.rows.placement import all_but
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import find_column, plain_schema, require_columns
from sverify_cli.rules.check import check
from sverify_cli.rules.model import Condition
from sverify_cli.sql.errors import SqlError
from sverify_cli.store.data_files import layout_of, schema_of
from sverify_cli.store.entry import Entry
from sverify_cli.store.log import Log
from sverify_cli.store.names import parse_version_spec, stored_moment
from sverify_cli.store.table import Table

_EVENT_START = {"_version": pa.int64(), "_as_of": MOMENT, "_op": pa.string()}
_EVENT_END = {"_changed": pa.string()}
_SPELL_END = {"_from_version": pa.int64(), "_to_version": pa.int64(), "_valid_from": MOMENT, "_valid_to": MOMENT}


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


class History(RowSet):
    """Every change of every version, oldest first; or with `scd2`, each spell that a row lasted."""

    def __init__(
        self,
        table: Table,
        until: Entry,
        *,
        since: int | str | datetime | None,
        key: Sequence[str] | None,
        where: str | None,
        ignore: Sequence[str],
        columns: Sequence[str],
        scd2: bool,
    ) -> None:
        start = _starting_point(table.log, since, until)
        # A spell may have begun long before `since`.
        from_nothing = start is None or scd2
        oldest = start.version if start and not scd2 else table.log.kept().start_of(until.version)
        table.log.require_kept(start or until)
        entries = list(takewhile(lambda entry: entry.version >= oldest, table.log.newest_first(until)))[::-1]
        for entry in entries:
            table.log.require_kept(entry)
        self.name = table.name
        self.since = start.version if start else None
        """None stands for the start."""
        self.until = until.version
        self.cut_at = entries[0].version if from_nothing and entries[0].sequence else None
        """The oldest version that gc has kept, if the history would have begun before it."""
        self._timeline = timeline_of(table, entries, ignore, from_nothing=from_nothing)
        compared = self._timeline.columns
        self.key = _standing_key(table.log, compared) if key is None else require_columns(key, compared, "--key")
        self._where, self._scd2, self._remembered = where, scd2, until.read_options
        self._has_told_of_keys = False
        self._layout = self._layout_of(entries)
        self._schema = plain_schema(self._layout)
        self._shown = require_columns(columns, self._layout.names, "--columns") or self._layout.names
        if where is not None:
            self._matches(self._schema.empty_table(), where)
        self._tell_of(entries)

    def _layout_of(self, entries: Sequence[Entry]) -> pa.Schema:
        timeline = self._timeline
        is_stable = len({entry.contents.arrow_schema for entry in entries}) == 1
        own = projected(layout_of(entries[0].contents) if is_stable else timeline.schema, timeline.columns)
        added = partial(added_fields, taken=own.names)
        return pa.schema([*own, *added(_SPELL_END)] if self._scd2 else [*added(_EVENT_START), *own, *added(_EVENT_END)])

    def _tell_of(self, entries: Sequence[Entry]) -> None:
        if self.cut_at is not None:
            notice(f"gc removed the versions before v{self.cut_at}, so every row of that one appears to begin there.")
        if reshaped := [f"v{entry.version}" for entry in entries[1:] if entry.schema_change]:
            notice(f"the schema changed at {', '.join(reshaped)}. The columns of all versions are given.")

    @property
    def _write_options(self) -> WriteOptions:
        return WriteOptions(remembered=self._remembered)

    def _stream(self) -> Stream:
        tables = self._spells() if self._scd2 else map(self._labelled, self._events())
        batches = (batch for table in tables for batch in table.select(self._shown).combine_chunks().to_batches())
        return Stream(projected(self._layout, self._shown), (batch for batch in batches if batch.num_rows))

    def counts(self) -> HistoryCounts:
        """The changes counted by version and, with a key, by column."""
        if self._scd2:
            raise UsageError("--stat counts changes, and --scd2 gives spells.", hint="Leave out one of them.")
        timeline = self._timeline
        rows, cells = np.zeros((len(timeline.versions), 3), np.int64), np.zeros(len(timeline.columns), np.int64)
        for events in self._events():
            rows += events.counts(len(rows))
            cells += events.cells.sum(axis=0)
        versions = [
            VersionCounts(version, stored_moment(moment), inserted, deleted, updated if self.key else None)
            for version, moment, (inserted, deleted, updated) in zip(
                timeline.versions, timeline.moments, rows.tolist(), strict=True
            )
        ]
        ranked = sorted(zip(timeline.columns, cells.tolist(), strict=True), key=lambda column: -column[1])
        return HistoryCounts(versions, {name: n for name, n in ranked if name not in self.key} if self.key else None)

    def _events(self) -> Iterator[Events]:
        for events in self._timeline.events(self.key):
            if events.has_shared_keys and not self._has_told_of_keys:
                self._has_told_of_keys = True
                notice(f"some rows share the key ({', '.join(self.key)}), so they are plain inserts and deletes.")
            yield events if self._where is None else events.where(self._matches(self._labelled(events), self._where))

    def _labelled(self, events: Events) -> pa.Table:
        stamps = self._timeline.stamps(events.steps)
        return pa.table([*stamps, events.op_names(), *events.rows.columns, events.changed_names()], schema=self._schema)

    def _spells(self) -> Iterator[pa.Table]:
        timeline = self._timeline
        start = -1 if self.since is None else timeline.versions.index(self.since)
        for rows, came, went in timeline.spells():
            (first, since), (last, until) = timeline.stamps(came), timeline.stamps(went)
            spells = pa.table([*rows.columns, first, last, since, until], schema=self._schema).filter(went > start)
            yield spells if self._where is None else spells.filter(self._matches(spells, self._where))

    def _matches(self, rows: pa.Table, where: str) -> Mask:
        try:
            (outcome,) = check(MemoryBag(rows), [Condition(where, noun="condition")])
        except SqlError as error:
            raise SqlError(f"--where: {error.problem}", error.code, hint=error.hint) from None
        if (missing := outcome.missing_column) is not None:
            names = rows.column_names
            is_ignored = find_column(missing, self._timeline.schema.names) is not None
            guess = " --ignore has taken it away." if is_ignored else suggestion(missing, names)
            hint = f"{guess} The columns are {listed(names)}.".lstrip()
            raise NotFound(f"--where: no column {missing!r}.", "no-column", hint=hint)
        return all_but(outcome.offenders, rows.num_rows)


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


def _standing_key(log: Log, compared: Sequence[str]) -> list[str]:
    """It is no key where a column of it is ignored, or came only later."""
    key = list(Settings.of(log).key)
    return key if set(key) <= set(compared) else []


def timeline_of(table: Table, entries: Sequence[Entry], ignore: Sequence[str], *, from_nothing: bool) -> Timeline:
    """`entries` are oldest first. The first is where it starts, or `from_nothing` a step that inserts every row."""
    schema = _schema_of_all(table, entries)
    columns = compared_columns(schema, ignore)

    spellings: Spellings = {}
    for old, new in pairwise(entries):
        if old.contents.schema != new.contents.schema:
            for typed, text in ((old, new), (new, old)):
                spellings = {**spellings_in(table.rows(text), schema_of(typed.contents)), **spellings}

    def recast(rows: Bag) -> Bag:
        return rows if rows.schema == schema else Recast(rows, schema, spellings=spellings)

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
    versions, moments = [entry.version for entry in steps], [entry.moment for entry in steps]
    return Timeline(versions, moments, changes, schema, columns, recast)


def _keeps_equality(own: pa.Schema, common: pa.Schema) -> bool:
    """Not where a float becomes text: then 0.0 and -0.0 differ, which no stored change records."""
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
