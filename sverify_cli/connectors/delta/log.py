"""Records in a Delta table's log. Only its JSON files are read, so no Delta package is needed."""

import json
import re
from collections.abc import Iterator
from typing import Any

from sverify_cli.contracts.record import FOOTER_KEY, Found, no_record
from sverify_cli.errors import NotFound, UnreadableInput
from sverify_cli.locations.location import Location, TreeLocation

LOG = "_delta_log"
APP_PREFIX = "sverify:"
"""With a table's name, it says whose `txn` action a commit carries."""
# These restate the schema without changing it, so the log need not be searched for the one before.
_KEEP_THE_COLUMNS = {"SET TBLPROPERTIES", "ADD CONSTRAINT", "DROP CONSTRAINT"}


def table_at(location: Location) -> TreeLocation | None:
    """The location, if a Delta table is there."""
    if isinstance(location, TreeLocation) and location.is_directory and (location / LOG).is_directory:
        return location
    return None


def commit_file(table: TreeLocation, version: int) -> TreeLocation:
    return table / f"{LOG}/{version:020}.json"


def record(table: TreeLocation, at: int | None) -> Found:
    if found := next(records(table, at), None):
        return found
    cleaned = "log cleanup may have removed it, as the first commits are gone"
    raise no_record(str(table), "no commit of this Delta table carries one" if 0 in _versions(table) else cleaned)


def records(table: TreeLocation, at: int | None) -> Iterator[Found]:
    """Newest first, as of a Delta version."""
    held = _versions(table)
    if at is not None and at not in held:
        span = f"{held[-1]} to {held[0]}" if held else "none"
        raise NotFound(f"{table} has no Delta version {at}. Its log holds {span}.", "no-version")
    stale = None
    versions = [version for version in held if at is None or version <= at]
    for later, version in zip([None, *versions], versions, strict=False):
        if later is not None and later != version + 1:
            stale = f"commit {version + 1} is missing from the log"
        info, changes_rows, columns = _read(commit_file(table, version))
        text = info.get(FOOTER_KEY, info.get("sverify"))
        if text is not None:
            record = text if isinstance(text, str) else json.dumps(text)
            yield Found(str(table), "delta", record, f"Delta table {table}, commit {version}", version, stale)
        operation = str(info.get("operation", "no operation named"))
        if changes_rows:
            stale = f"commit {version} ({operation}) changed the rows after it"
        elif columns is not None and operation not in _KEEP_THE_COLUMNS:
            # A column is added, dropped or renamed without touching a file.
            earlier = (_read(commit_file(table, each))[2] for each in versions if each < version)
            if columns != (before := next(filter(None, earlier), None)):
                stale = f"commit {version} ({operation}) {'' if before else 'may have '}changed the columns after it"


def _versions(table: TreeLocation) -> list[int]:
    """Newest first."""
    names = (table / LOG).names()
    return sorted((int(name[:20]) for name in names if re.fullmatch(r"[0-9]{20}\.json", name)), reverse=True)


def _read(file: Location) -> tuple[dict[str, Any], bool, object]:
    """A commit's remarks, whether it changes rows, and the columns' names and types if it states a schema."""
    info, changes_rows, columns = {}, False, None
    try:
        with file.reading() as lines:
            for action in map(json.loads, filter(bytes.strip, lines)):
                if action.get("commitInfo") is not None:
                    info = dict(action["commitInfo"])
                elif schema := (action.get("metaData") or {}).get("schemaString"):
                    columns = json.loads(schema, object_hook=_without_remarks)
                elif data_file := action.get("add") or action.get("remove"):
                    changes_rows |= data_file.get("dataChange") is not False
    except UnreadableInput:
        raise
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise UnreadableInput(f"{file} is not a Delta commit ({error}).", hint="Restore the table's log.") from None
    return info, changes_rows, columns


def _without_remarks(part: dict[str, Any]) -> dict[str, Any]:
    """A column's comment, and whether it may hold NULL, change no row."""
    return {key: value for key, value in part.items() if key not in ("metadata", "nullable")}
