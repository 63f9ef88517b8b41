"""Records in a Delta table's log. Only its JSON files are read, so no Delta package is needed."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sverify_cli.contracts.found import Found, no_record
from sverify_cli.contracts.record import FOOTER_KEY
from sverify_cli.errors import NotFound, UnreadableInput
from sverify_cli.locations.location import Location

_KEEP_THE_ROWS = {"OPTIMIZE", "VACUUM START", "VACUUM END", "SET TBLPROPERTIES", "ADD CONSTRAINT", "DROP CONSTRAINT"}


def table_at(location: Location) -> Path | None:
    """The directory of the Delta table at a location, if there is one."""
    return location.path if location.path and (location.path / "_delta_log").is_dir() else None


def newest_record(table: Path, at: int | None) -> Found:
    if found := next(records(table, at), None):
        return found
    cleaned = "log cleanup may have removed it, as the first commits are gone"
    raise no_record(str(table), "no commit of this Delta table carries one" if 0 in _commits(table) else cleaned)


def records(table: Path, at: int | None) -> Iterator[Found]:
    """Newest first, as of a Delta version."""
    commits = _commits(table)
    if at is not None and at not in commits:
        held = f"{min(commits)} to {max(commits)}" if commits else "none"
        raise NotFound(f"{table} has no Delta version {at}. Its log holds {held}.", "no-version")
    stale = None
    versions = sorted((version for version in commits if at is None or version <= at), reverse=True)
    for later, version in zip([None, *versions], versions, strict=False):
        if later is not None and later != version + 1:
            stale = f"commit {version + 1} is missing from the log"
        info = _commit_info(commits[version])
        text = info.get(FOOTER_KEY, info.get("sverify"))
        if text is not None:
            record = text if isinstance(text, str) else json.dumps(text)
            yield Found(str(table), "delta", record, f"Delta table {table}, commit {version}", version, stale)
        if (operation := str(info.get("operation", "no operation named"))) not in _KEEP_THE_ROWS:
            stale = f"commit {version} ({operation}) changed the rows after it"


def _commits(table: Path) -> dict[int, Path]:
    files = (table / "_delta_log").iterdir()
    return {int(file.stem): file for file in files if re.fullmatch(r"[0-9]{20}\.json", file.name)}


def _commit_info(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as lines:
            for action in map(json.loads, filter(bytes.strip, lines)):
                if action.get("commitInfo") is not None:
                    return dict(action["commitInfo"])
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise UnreadableInput(f"{path} is not a Delta commit ({error}). Restore the table's log.") from None
    return {}
