"""Keeping up to date what is made from tables: views, and published copies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from sverify_cli.errors import Refused
from sverify_cli.project.reading import ReadingMethods
from sverify_cli.store.moments import parse_age
from sverify_cli.store.names import parse_reference
from sverify_cli.words import FilePath

if TYPE_CHECKING:
    import pyarrow as pa

    from sverify_cli.operations.publish.database import DatabasePublication
    from sverify_cli.operations.publish.publish import Publication
    from sverify_cli.operations.read import TableRows
    from sverify_cli.operations.refresh.report import RefreshReport
    from sverify_cli.operations.status import ProjectStatus


class ViewMethods(ReadingMethods):
    def refresh(
        self, *views: FilePath, audit: bool = False, full: bool = False, force: bool = False
    ) -> list[RefreshReport]:
        """Bring views up to date, in dependency order: those in these SQL files or of these names, or else all."""
        return list(self.refreshing(*views, audit=audit, full=full, force=force))

    def refreshing(
        self, *views: FilePath, audit: bool = False, full: bool = False, force: bool = False
    ) -> Iterator[RefreshReport]:
        """`refresh`, giving each report as soon as its view is done."""
        from sverify_cli.operations.refresh.graph import refresh_views
        from sverify_cli.operations.refresh.refresh import RefreshOptions

        return refresh_views(self.store, views, RefreshOptions(audit, full, force))

    def refreshed_rows(self, report: RefreshReport) -> TableRows | None:
        """What `refresh -o` writes: nothing for a view that is held, which is refused if it has no version yet."""
        if report.version is None:
            raise Refused(
                f"{report.name} is held before its first version, so it has no rows for -o. Mend its input.", "held"
            )
        return None if report.status == "held" else self.snapshot(f"{report.name}@{report.version}")

    def quarantine(self, reference: str, source: str | None = None) -> pa.Table:
        """The rows of an input that a view has set aside, with `_rules` and `_since`."""
        return self.quarantined(reference, source).table

    def quarantined(self, reference: str, source: str | None = None) -> TableRows:
        """`quarantine`, to stream or to write."""
        from sverify_cli.operations.refresh.quarantine import quarantined_rows

        return quarantined_rows(self._table(parse_reference(reference)[0]), self.entry(reference), source)

    def status(self, *names: str, max_age: str | timedelta | None = None) -> ProjectStatus:
        """How these tables stand, or all: whether a view is current, and a source no older than `max_age`."""
        from sverify_cli.operations.status import ProjectStatus, Survey

        survey = Survey(self.store, None if max_age is None else parse_age(max_age, "--max-age"))
        return ProjectStatus([survey.status(name) for name in names or self._names(None)])

    def readers(self, name: str) -> list[str]:
        """The views that read a table."""
        from sverify_cli.operations.dependents import readers_of

        return readers_of(self.store, self.require_table(name))

    def publish(
        self,
        reference: str,
        directory: FilePath,
        *,
        force: bool = False,
        change_feed: bool = False,
        table: str | None = None,
        key: Sequence[str] = (),
    ) -> Publication | DatabasePublication:
        """Write a version exactly once: to a Delta table or, if `directory` is a database's URL, to a `table` there."""
        from sverify_cli.operations.publish.publish import publish

        name, version = parse_reference(reference)
        return publish(
            self._table(name), version, directory, force=force, change_feed=change_feed, table=table, key=key
        )
