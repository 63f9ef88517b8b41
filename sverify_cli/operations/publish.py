"""Sending a version to an outside system exactly once: which connector takes it, and what that has to write."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from sverify_cli.connectors.base import (
    Connector,
    DatabasePublication,
    Decision,
    Existing,
    LakeConnector,
    Publication,
    VersionToPublish,
    not_ours,
)
from sverify_cli.connectors.delta.connector import DeltaConnector
from sverify_cli.connectors.lookup import connector_at
from sverify_cli.contracts.lineage import copy_contract, recorded_entries, require_no_rewind
from sverify_cli.contracts.record import Contract
from sverify_cli.errors import Collected, InvalidContract, Refused, UsageError
from sverify_cli.locations.database import Database
from sverify_cli.locations.locate import locate, locate_directory
from sverify_cli.locations.seekable import unpacked_name
from sverify_cli.operations.settings import Settings
from sverify_cli.store.entry import Entry
from sverify_cli.store.names import VersionSpec
from sverify_cli.store.table import DiskTable
from sverify_cli.words import FilePath


def publish(
    source: DiskTable,
    version: VersionSpec | None,
    target: FilePath,
    *,
    force: bool,
    allow_empty: bool,
    change_feed: bool,
    table: str | None,
    key: Sequence[str],
) -> Publication | DatabasePublication:
    """A source has no contract of its own, so it gets one that names it and promises nothing."""
    connector = connector_at(locate(target), table=table) or _new_target(target, table)
    if isinstance(connector, LakeConnector) and (table is not None or key):
        raise UsageError(
            f"--table and --key are for a database, which {target} is not.",
            hint="Leave them out. To make a SQLite file, write sqlite:///FILE.",
        )
    if change_feed and not isinstance(connector, DeltaConnector):
        raise UsageError("--change-feed is for a Delta table, which the target is not.", hint="Leave it out.")
    entry, rows = source.read(version)
    contract = Contract.from_record(entry.contract) if entry.contract else copy_contract(source.name, entry)
    decide = _ExactlyOnce(source, entry, contract, force, allow_empty).decide
    key = key or Settings.of(source.log).key
    return connector.publish(
        VersionToPublish(source.name, entry.version, rows, contract, decide, key, force, change_feed)
    )


def _new_target(target: FilePath, table: str | None) -> Connector:
    """Where there is no table yet, the name says what to make: a SQLite file, or else a Delta table."""
    place = locate_directory(target, "a Delta table")
    if str(target).endswith("/") or place.is_directory:
        return DeltaConnector(place)
    if sqlite := re.search(r"\.(?:db|sqlite3?)(\?.*)?$", place.label, re.IGNORECASE):
        if place.path is None:
            raise UsageError(f"{place} names a SQLite file, which must be on this machine.", hint="Give a path.")
        if sqlite[1]:
            raise UsageError("only a URL can name a table.", hint=f"Write sqlite:///{place} in its place.")
        from sverify_cli.connectors.database.connector import DatabaseConnector

        return DatabaseConnector(Database(place.label, place.path, table))
    from sverify_cli.formats import catalog

    if catalog.by_extension(unpacked_name(place.label), catalog.WRITABLE):
        raise UsageError(
            f"{place} names a file, and `publish` writes to a database or a lake table.",
            hint=f"To write that file, use `sverify-cli snapshot -o`. For a Delta table of that name, write {place}/.",
        )
    return DeltaConnector(place)


@dataclass(frozen=True)
class _ExactlyOnce:
    """The decision that all targets share. It compares the record in the target with the one that it is to have."""

    table: DiskTable
    entry: Entry
    contract: Contract
    force: bool
    allow_empty: bool

    def decide(self, target: Existing | None) -> Decision:
        if target is None:
            return Decision("everything")
        try:
            recorded = self._own_record(target)
        except Refused:
            if not self.force:
                raise
            recorded = None
        if not (self.entry.contents.rows or self.allow_empty) and target.has_rows():
            raise Refused(
                f"{self.table.name}@v{self.entry.version} has no rows, so every row of the target would be deleted.",
                "empty-publish",
                hint="If that is meant, pass --allow-empty.",
            )
        if recorded == self.contract:
            return Decision("nothing")
        if recorded and (published := self._version_with(recorded)):
            with suppress(Collected):
                if published.contents.schema == self.entry.contents.schema:
                    return Decision("change", self.table.change(published, self.entry))
                return Decision("everything", earlier=self.table.rows(published))
        return Decision("everything")

    def _own_record(self, target: Existing) -> Contract:
        try:
            found = target.record()
            recorded = found.contract
        except InvalidContract as error:
            raise not_ours(error.problem) from None
        if found.stale:
            raise not_ours(f"The contract of {found.location} is stale: {found.stale}.")
        if recorded.view != self.contract.view:
            raise not_ours(f"{found.location} holds {recorded.view}, not {self.contract.view}.")
        if not self._is_from_this_project(recorded):
            raise not_ours(
                f"{found.location} holds another table called {recorded.view!r}: one of another project, or one that "
                "was dropped."
            )
        project = self.table.project
        require_no_rewind(recorded, recorded_entries(self.contract, project), project, found.location)
        return recorded

    def _is_from_this_project(self, recorded: Contract) -> bool:
        """Tables have random ids, so one that the project shares with the record is proof."""
        project, names = self.table.project, self.table.project.names()
        ids = recorded.table_ids.items()
        if any(name in names and project.log(name).head().table_id == table_id for name, table_id in ids):
            return True
        return self._entry_with(recorded, self.table.log.head()) is not None

    def _version_with(self, recorded: Contract) -> Entry | None:
        """The earlier version that was published with this contract, if today's has the same plan and policies."""
        if self.entry.contract is None:
            earlier = self.table.log.find(recorded.sources.get(self.table.name, -1), self.entry)
            earlier = earlier if earlier and copy_contract(self.table.name, earlier) == recorded else None
        elif (self.contract.plan, self.contract.table_ids) == (recorded.plan, recorded.table_ids):
            earlier = self._entry_with(recorded, self.entry)
        else:
            return None
        return earlier if earlier and earlier.policies == self.entry.policies else None

    def _entry_with(self, recorded: Contract, newest: Entry) -> Entry | None:
        record = recorded.to_record()
        return next((each for each in self.table.log.newest_first(newest) if each.contract == record), None)
