"""Whether a directory or a prefix can take a Delta table."""

import re

from sverify_cli.connectors.delta import log as delta_log
from sverify_cli.errors import Refused, UsageError, listed
from sverify_cli.events import notice
from sverify_cli.locations.location import TreeLocation
from sverify_cli.locations.s3.bucket import Denied

# Hidden files, and what a first publish has written before its commit: one that was killed, or one that races us.
_HARMLESS = re.compile(rf"\..*|{delta_log.LOG}(_\$folder\$)?|part-\d+-[0-9a-f-]{{36}}-c000\.\w+\.parquet(#\d+)?")


def require_room_at(place: TreeLocation) -> None:
    """Refuses a place where deltalake cannot keep a table."""
    if delta_log.LOG in place.label.split("/"):
        raise UsageError(f"{place} is in a Delta table's log. Name the table itself, or another place.")
    if (path := place.path) is None:
        if not place.is_directory and place.held_now(1):
            raise UsageError(f"{place} is an object. A Delta table is a prefix: name one.")
    elif file := next((each for each in (path, *path.parents) if each.is_file()), None):
        raise UsageError(f"{file} is a file. A Delta table is a directory: name one.")
    elif odd := set(str(path.absolute())) & set("%[]^|"):
        raise UsageError(f"deltalake mishandles {listed(sorted(odd))} in the path {path.absolute()}. Choose another.")


def require_unshared(place: TreeLocation, *, force: bool) -> None:
    """For a new table. Vacuuming one deletes every file under it that its log does not name."""
    if (danger := _danger_at(place)) is None:
        return
    if place.path is None and not force:
        raise Refused(f"{danger}. Name a prefix of its own, or pass --force.", "foreign-table")
    notice(f"{danger}.")  # Scripts rely on a local directory being taken.


def _danger_at(place: TreeLocation) -> str | None:
    names = place.names() if place.is_directory else []
    if other := min((name for name in names if not _HARMLESS.fullmatch(name)), default=None):
        return f"{place} holds other data, such as {other!r}, which vacuuming a Delta table there could delete"
    for parent in place.parents():
        try:
            if delta_log.table_at(parent):
                return f"{place} is inside the Delta table {parent}, and vacuuming that one could delete its files"
        except Denied:  # The right to list often ends at one's own prefix.
            break
    return None
