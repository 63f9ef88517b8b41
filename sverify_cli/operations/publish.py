"""Sending a version to an outside system: which connector takes it."""

import re
from collections.abc import Sequence

from sverify_cli.connectors.delta import log as delta_log
from sverify_cli.connectors.iceberg.metadata import metadata_for_rows
from sverify_cli.connectors.publication import DatabasePublication, LakePublication, VersionToPublish
from sverify_cli.errors import UsageError
from sverify_cli.locations.locate import locate, locate_directory
from sverify_cli.locations.location import CatalogTable, Database, TreeLocation, database_at, require_extra
from sverify_cli.locations.seekable import unpacked_name
from sverify_cli.operations.settings import Settings
from sverify_cli.operations.status import lag_of
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.names import parse_reference
from sverify_cli.store.table import DiskTable
from sverify_cli.words import FilePath


def publish(
    project: ProjectDirectory, reference: str, target: FilePath, table: str | None, key: Sequence[str], **flags: bool
) -> LakePublication | DatabasePublication:
    """The `flags` are those of `VersionToPublish`. A view is refreshed only once the target has been understood."""
    project.require_no_transaction("publish")
    name, version = parse_reference(reference)
    source = DiskTable(project, project.log(name).name)
    place = _place_of(target, table)
    if not isinstance(place, Database) and (table is not None or key):
        hint = "Leave them out. To make a SQLite file, write sqlite:///FILE."
        raise UsageError(f"--table and --key are for a database, which {target} is not.", hint=hint)
    if flags["change_feed"] and not isinstance(place, TreeLocation):
        raise UsageError("--change-feed is for a Delta table, which the target is not.", hint="Leave it out.")
    if version is None and lag_of(project, name):
        from sverify_cli.operations.refresh.graph import refresh_to_publish

        refresh_to_publish(project, name)
    entry, rows = source.read(version)
    sent = VersionToPublish(source, entry, rows, key or Settings.of(source.log).key, **flags)
    if isinstance(place, Database):
        from sverify_cli.connectors.database import publish as database

        return database.publish(sent, place)
    if isinstance(place, CatalogTable):
        require_extra("iceberg", "pyiceberg")
        from sverify_cli.connectors.iceberg import table as iceberg

        return iceberg.publish(sent, place)
    require_extra("delta", "deltalake")
    from sverify_cli.connectors.delta.publish import DeltaPublisher

    return DeltaPublisher(sent, place).publish()


def _place_of(target: FilePath, table: str | None) -> Database | CatalogTable | TreeLocation:
    """Where there is no table yet, the name says what to make: a SQLite file, or else a Delta table."""
    if isinstance(location := locate(target), CatalogTable):
        return location
    if existing := delta_log.table_at(location) or database_at(location, table):
        return existing
    if metadata_for_rows(location):
        hint = "Name it as iceberg://CATALOG/NAMESPACE.TABLE."
        raise UsageError(f"{location} is an Iceberg table, which only its catalog can commit to.", hint=hint)
    place = locate_directory(target, "a Delta table")
    if str(target).endswith("/") or place.is_directory:
        return place
    if sqlite := re.search(r"\.(?:db|sqlite3?)(\?.*)?$", place.label, re.IGNORECASE):
        if place.path is None or sqlite[1]:
            hint = "Give a path on this machine. Only a URL names a table, as in sqlite:///shop.db?table=T."
            raise UsageError(f"{place} cannot be a SQLite file.", hint=hint)
        return Database(place.label, place.path, table)
    from sverify_cli.formats import catalog

    if catalog.by_extension(unpacked_name(place.label), catalog.WRITABLE):
        hint = f"To write that file, use `sverify-cli snapshot -o`. For a Delta table of that name, write {place}/."
        raise UsageError(f"{place} names a file, and `publish` writes to a database or a lake table.", hint=hint)
    return place
