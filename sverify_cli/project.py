"""A project directory, and everything that can be done in one.

Modules that need pyarrow are imported where they are used: `latest`, `digest` and `log` come through here too.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from sverify_cli.errors import UsageError
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry, Policy
from sverify_cli.store.names import parse_reference, require_name

if TYPE_CHECKING:
    import pyarrow as pa

    from sverify_cli.contracts.record import Contract
    from sverify_cli.formats.delivery import Delivery
    from sverify_cli.formats.options import ReadOptions
    from sverify_cli.publishing.publish import Publication
    from sverify_cli.sources.guards import Guards
    from sverify_cli.sources.static_source import StaticSource
    from sverify_cli.sources.values import WriteResult
    from sverify_cli.store.disk import DiskTable
    from sverify_cli.store.gc import Collection
    from sverify_cli.store.verify import Verification
    from sverify_cli.views.report import RefreshReport

FilePath = str | os.PathLike[str]


class Project:
    """The tables kept in a directory's `.sverify/`. With no directory, it is found as the command line finds it.

    A `reference` is `NAME` or `NAME@V`. `rows` are an Arrow table or the path of a file.
    """

    def __init__(self, directory: FilePath | None = None) -> None:
        self.store = ProjectDirectory.discover() if directory is None else ProjectDirectory(Path(directory))

    def __repr__(self) -> str:
        return f"Project({str(self.store.root)!r})"

    def tables(self) -> list[str]:
        return self.store.names()

    def source(self, reference: str) -> StaticSource:
        """A source, or a view to read."""
        from sverify_cli.sources.static_source import StaticSource

        name, version = parse_reference(reference)
        source = StaticSource._over(self._table(name))
        return source if version is None else source.at(version)

    def entry(self, reference: str) -> Entry:
        """What the log says of a version."""
        name, version = parse_reference(reference)
        return self.store.log(name).at(version)

    def log(self, reference: str) -> Iterator[Entry]:
        """A version and those before it, newest first."""
        return self.store.log(parse_reference(reference)[0]).newest_first(self.entry(reference))

    def contract(self, location: FilePath, at: int | None = None) -> Contract:
        """The record of a view, a JSON or Parquet file, or a Delta or Iceberg table. Warns if it is stale."""
        from sverify_cli.contracts.locations import find

        return find(os.fspath(location), self.store, at).noting_staleness().contract

    def init(
        self,
        name: str,
        rows: pa.Table | FilePath,
        *,
        version: int = 0,
        on_violation: Policy | None = None,
        guards: Guards | None = None,
        options: ReadOptions | None = None,
        message: str | None = None,
    ) -> WriteResult:
        """Create a source."""
        from sverify_cli.sources.writes import Write

        self.store.require_free(require_name(name))
        write = Write.of(self._table(name, exists=False), version, guards, options, message, on_violation)
        with _opened(rows) as given:
            return write.replace(given, must_create=True)

    def replace(
        self,
        name: str,
        rows: pa.Table | FilePath,
        *,
        version: int | None = None,
        create: bool = False,
        on_violation: Policy | None = None,
        guards: Guards | None = None,
        options: ReadOptions | None = None,
        message: str | None = None,
    ) -> WriteResult:
        """Swap a source's rows for a delivery, with the command line's guards against empty and reshaped ones."""
        from sverify_cli.sources.writes import Write

        write = Write.of(self._table(name, exists=not create), version, guards, options, message, on_violation)
        with _opened(rows) as given:
            return write.replace(given, may_create=create)

    def drop(self, name: str) -> None:
        """Remove a table and its history."""
        self.store.drop(name)

    def refresh(
        self, *views: FilePath, audit: bool = False, full: bool = False, force: bool = False
    ) -> list[RefreshReport]:
        """Bring the views in these SQL files up to date, in dependency order."""
        return list(self.refreshing(*views, audit=audit, full=full, force=force))

    def refreshing(
        self, *views: FilePath, audit: bool = False, full: bool = False, force: bool = False
    ) -> Iterator[RefreshReport]:
        """`refresh`, giving each report as soon as its view is done."""
        from sverify_cli.views.graph import refresh_views
        from sverify_cli.views.refresh import RefreshOptions
        from sverify_cli.views.view_file import ViewFile

        return refresh_views(
            self.store, [ViewFile.load(Path(view)) for view in views], RefreshOptions(audit, full, force)
        )

    def quarantine(self, reference: str, source: str | None = None) -> pa.Table:
        """The rows of an input that a view has set aside, with `_rules` and `_since`."""
        from sverify_cli.store.table import schema_of
        from sverify_cli.views.quarantine import Quarantine, choose_input

        name, entry = parse_reference(reference)[0], self.entry(reference)
        source = choose_input(name, entry, source)
        if source in entry.quarantines:
            return Quarantine.stored(self._table(name), entry, source).as_table()
        return Quarantine.empty(schema_of(self.entry(source).contents)).as_table()

    def publish(self, reference: str, directory: FilePath, *, force: bool = False) -> Publication:
        """Write a version to a Delta table, exactly once. Needs the extra `delta`."""
        from sverify_cli.contracts.delta_rows import require_deltalake

        require_deltalake()
        from sverify_cli.publishing.publish import publish

        name, version = parse_reference(reference)
        return publish(self._table(name), version, Path(directory), force=force)

    def verify(self, name: str | None = None, *, full: bool = False) -> list[Verification]:
        """Look for damage in one table, or in all."""
        from sverify_cli.store.verify import verify

        return [verify(self.store, each, full=full) for each in self._names(name)]

    def gc(self, name: str | None = None, *, keep: int | None = None, dry_run: bool = False) -> list[Collection]:
        """Remove leftovers of interrupted writes and, with `keep`, the data of all but the newest versions."""
        from sverify_cli.store.gc import collect

        if keep is not None and keep < 1:
            raise UsageError("--keep must be at least 1: the current version always stays.")
        names = self._names(name)
        orphans = set() if name else set(self.store.scratch_names()) - set(map(str.lower, names))
        return [collect(self.store, each, keep=keep, dry_run=dry_run) for each in [*names, *sorted(orphans)]]

    def _names(self, name: str | None) -> list[str]:
        self.store.require_project()
        return self.tables() if name is None else [self.store.log(name).name]

    def _table(self, name: str, *, exists: bool = True) -> DiskTable:
        from sverify_cli.store.disk import DiskTable

        return DiskTable(self.store, self.store.log(name).name if exists else name)


def _opened(rows: pa.Table | FilePath) -> AbstractContextManager[pa.Table | Delivery]:
    """A pipe is drained here, before the table's lock is taken."""
    from sverify_cli.formats.delivery import Delivery
    from sverify_cli.sources.static_source import arrow_table

    return Delivery.open(rows) if isinstance(rows, str | os.PathLike) else nullcontext(arrow_table(rows))
