"""Handing a version to its target, and what came of it."""

import re
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Literal

from sverify_cli.errors import UsageError
from sverify_cli.events import notice
from sverify_cli.locations.database import database_at
from sverify_cli.locations.locate import locate, locate_directory
from sverify_cli.operations.publish.database import DatabasePublication, publish_to_database
from sverify_cli.operations.publish.decision import Edition
from sverify_cli.store.disk import DiskTable
from sverify_cli.store.names import Wanted
from sverify_cli.words import FilePath


@dataclass(frozen=True)
class Publication:
    """What `publish` did."""

    name: str
    version: int
    status: Literal["published", "unchanged"]
    mode: Literal["append", "overwrite"] | None
    """An overwrite replaces files, though not always all of them."""
    rows_written: int
    delta_version: int
    constraints_added: list[str]
    rows_kept: int = 0
    """Those in files that stayed as they were. With `rows_written` they make up the table."""


def publish(
    source: DiskTable,
    version: Wanted | None,
    target: FilePath,
    *,
    force: bool,
    change_feed: bool,
    table: str | None,
    key: Sequence[str],
) -> Publication | DatabasePublication:
    """The target is a database if it is a database's URL or a SQLite file, and otherwise a Delta table."""
    if database := database_at(locate(target), table):
        if change_feed:
            raise UsageError(f"--change-feed is for a Delta table, and {database.name} is a database. Leave it out.")
        return publish_to_database(Edition.of(source, version), database, key, force=force)
    if table is not None or key:
        raise UsageError(
            f"--table and --key are for a database, which {target} is not. To make a SQLite file, write sqlite:///FILE."
        )
    from sverify_cli.connectors.delta.rows import require_deltalake

    require_deltalake()
    from sverify_cli.operations.publish.delta import DeltaTarget

    place = locate_directory(target, "a Delta table")
    if re.search(r"\.(db|sqlite3?)(\?table=.*)?$", place.label) and place.path and not place.path.exists():
        notice(f"{target} becomes a Delta table. To make a SQLite file, remove it and write sqlite:///{target}.")
    edition = Edition.of(source, version)
    done = DeltaTarget(edition, place, force=force, change_feed=change_feed).publish()
    return Publication(source.name, edition.entry.version, "published" if done.mode else "unchanged", *astuple(done))
