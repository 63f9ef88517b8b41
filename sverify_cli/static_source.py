"""A versioned table, in memory or in a project."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self, Unpack

import pyarrow as pa

from sverify_cli.errors import UsageError
from sverify_cli.operations.read import Mode, compare_since, snapshot
from sverify_cli.operations.settings import Guards, WriteFlags
from sverify_cli.operations.write.batch import FromBatch
from sverify_cli.operations.write.delivery import FromDelivery
from sverify_cli.operations.write.origin import FromVersion, Origin
from sverify_cli.operations.write.write import WriteResult, write
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.layout import all_laid_out
from sverify_cli.store.data_files import layout_of
from sverify_cli.store.entry import Entry
from sverify_cli.store.names import parse_version_spec, require_version
from sverify_cli.store.table import MemoryTable, Table
from sverify_cli.values.convert import Row
from sverify_cli.words import Policy


@dataclass(frozen=True)
class Changes:
    """Rows to insert and to delete: Arrow tables, tuples in schema order, or dicts."""

    inserts: pa.Table | Iterable[Row] | None = None
    deletes: pa.Table | Iterable[Row] | None = None


@dataclass(frozen=True)
class Snapshot:
    """A version and its rows."""

    version: int
    table: pa.Table


@dataclass(frozen=True)
class SourceBatch:
    """The net change between two versions."""

    since: int
    until: int
    mode: Mode
    inserts: pa.Table
    deletes: pa.Table
    table: pa.Table | None
    """The whole table at `until` if it was replaced in between."""


class StaticSource:
    """A table whose versions the caller numbers, and that tells exactly which rows changed between them.

    Built directly it lives in memory. `Project.source` gives one that lives in a project directory.
    """

    def __init__(self, table: pa.Table, *, name: str, version: int = 0, on_violation: Policy | None = None) -> None:
        self._table: Table = MemoryTable(name)
        self._pinned: int | None = None
        write(self._table, _delivered(table), create="only", version=version, on_violation=on_violation)

    @classmethod
    def _over(cls, table: Table, pinned: int | None = None) -> Self:
        source = cls.__new__(cls)
        source._table, source._pinned = table, pinned
        return source

    def __repr__(self) -> str:
        return f"<StaticSource {self.name}@v{self.version}>"

    @property
    def name(self) -> str:
        """The table's name."""
        return self._table.name

    @property
    def version(self) -> int:
        """The current version."""
        return self._entry().version

    @property
    def digest(self) -> str:
        """SHA-256 of the schema and the bag of rows."""
        return self._entry().contents.digest

    @property
    def on_violation(self) -> Policy | None:
        """What a view does with rows that break its `requires`, unless it says itself."""
        return self._entry().on_violation

    @property
    def table(self) -> pa.Table:
        """The current rows."""
        return self.snapshot().table

    def latest(self) -> int:
        """The current version."""
        return self.version

    def schema(self) -> pa.Schema:
        """The current schema, as it was declared."""
        return layout_of(self._entry().contents)

    def at(self, version: int | str | datetime) -> Self:
        """The source as it was at a version, read-only. Besides a number, that may be `"previous"` or a time."""
        return self._over(self._table, self._table.log.at(parse_version_spec(version)).version)

    def snapshot(self, version: int | None = None) -> Snapshot:
        """The rows. `version`, if given, must be the current one: `at` reads earlier ones."""
        rows = snapshot(self._table, self._pinned, version)
        return Snapshot(rows.version, rows.table)

    def changes(self, since: int | str | datetime, until: int | None = None) -> SourceBatch:
        """The net change after version `since`. `until`, if given, must be the current version."""
        result = compare_since(self._table, parse_version_spec(since), self._pinned, until)
        change, layout, current = result.change, result.layout, result.until
        whole = snapshot(self._table, current.version, None).table if result.mode == "replaced" else None
        inserts, deletes = _in_layout(change.inserts, layout), _in_layout(change.deletes, layout)
        assert result.since is not None
        return SourceBatch(result.since.version, current.version, result.mode, inserts, deletes, whole)

    def apply(self, changes: Changes, version: int | None = None, **flags: Unpack[WriteFlags]) -> WriteResult:
        """Insert and delete rows as one version, by default the next.

        Raises ValueError, and changes nothing, if `version` is not above the current one or a deleted row is absent.
        """
        return write(self._writable(), FromBatch(python_rows=vars(changes)), version=version, **flags)

    def replace(
        self, table: pa.Table, version: int, *, on_violation: Policy | None = None, **flags: Unpack[WriteFlags]
    ) -> WriteResult:
        """Swap in any table, even an empty or retyped one. Raises ValueError unless `version` is a higher one."""
        flags["guards"] = replace(flags.get("guards") or Guards(), allow_empty=True, allow_schema_change=True)
        origin = _delivered(table)
        return write(self._writable(), origin, version=require_version(version), on_violation=on_violation, **flags)

    def restore(
        self,
        old_version: int | str | datetime,
        version: int | None = None,
        *,
        message: str | None = None,
        max_delete: int | str | None = None,
        max_update: int | str | None = None,
    ) -> WriteResult:
        """Make an earlier version's rows the next version."""
        origin = FromVersion(parse_version_spec(old_version), message)
        guards = Guards(max_delete=max_delete, max_update=max_update)
        return write(self._writable(), origin, version=version, guards=guards)

    def _entry(self) -> Entry:
        return self._table.log.at(self._pinned)

    def _writable(self) -> Table:
        if self._pinned is not None:
            problem = f"{self.name}@v{self._pinned} is read-only."
            raise UsageError(problem, "read-only", hint="Write to the source itself.")
        return self._table


def _delivered(table: pa.Table) -> Origin:
    if not isinstance(table, pa.Table):
        raise TypeError(f"expected a pyarrow.Table, not {type(table).__name__}")
    return FromDelivery(table)


def _in_layout(rows: Bag, layout: pa.Schema) -> pa.Table:
    return pa.Table.from_batches(all_laid_out(rows.batches(), layout), layout)
