"""Records in an Iceberg table's metadata."""

import json
import re
from pathlib import Path
from typing import Any

from sverify_cli.contracts.found import Found, no_record
from sverify_cli.contracts.record import FOOTER_KEY
from sverify_cli.errors import UnreadableInput

MAX_METADATA_SIZE = 256 << 20
_METADATA_NAME = re.compile(r"(?:v?(\d+)(?=[-.]))?.*metadata\.json(?:\.gz)?")


def is_metadata_name(name: str) -> bool:
    return bool(_METADATA_NAME.fullmatch(name))


def current_metadata(table: Path) -> Path | None:
    """The metadata file of a table's directory, or None if this is not one."""
    directory = table / "metadata" if (table / "metadata").is_dir() else table
    names = (_METADATA_NAME.fullmatch(file.name) for file in directory.iterdir() if not file.name.startswith("."))
    numbers = {name[0]: int(name[1] or -1) for name in names if name}
    if (hint_file := directory / "version-hint.text").is_file():
        hint = hint_file.read_text("utf-8", "replace").strip()
        hinted = [name for name, number in numbers.items() if hint in (name, str(number), name.partition(".")[0])]
        if not hinted:
            raise UnreadableInput(f"{hint_file} names {hint!r:.80}, which is not there. Give a metadata file instead.")
        numbers = dict.fromkeys(hinted, 0)
    newest = sorted(name for name, number in numbers.items() if number == max(numbers.values()))
    if len(newest) > 1:
        raise UnreadableInput(f"{directory} has rival metadata files, {' and '.join(newest)}. Give the one to read.")
    return directory / newest[0] if newest else None


def is_metadata(document: object) -> bool:
    return isinstance(document, dict) and "format-version" in document and "plan" not in document


def record_in(metadata: dict[str, Any], location: str, file: str) -> Found:
    try:
        text = (metadata.get("properties") or {}).get(FOOTER_KEY)
        if not isinstance(text, str):
            raise no_record(location, f"this Iceberg table has no property {FOOTER_KEY}")
        return Found(location, "iceberg", text, f"Iceberg metadata {file}", stale=_staleness(metadata, text))
    except (KeyError, TypeError, AttributeError) as error:
        raise UnreadableInput(f"{file} is not valid Iceberg metadata ({error!r}). Restore it.") from None


def _staleness(metadata: dict[str, Any], text: str) -> str | None:
    try:
        record = json.loads(text)
        written_with = (record["plan"], str(record["epoch"]))
    except (ValueError, KeyError, TypeError, RecursionError):
        return None  # Its real fault is reported when the record is read.
    snapshots = {snapshot["snapshot-id"]: snapshot for snapshot in metadata.get("snapshots") or ()}
    snapshot = snapshots.pop(metadata.get("current-snapshot-id"), None)
    while snapshot is not None:
        summary = snapshot.get("summary") or {}
        if (summary.get("sverify.plan"), summary.get("sverify.epoch")) == written_with:
            return None
        if summary.get("operation") != "replace":
            return f"snapshot {snapshot['snapshot-id']} ({summary.get('operation')}) is not the one it was written with"
        snapshot = snapshots.pop(snapshot.get("parent-snapshot-id"), None)
    return "the snapshot it was written with is not in the table's current history"
