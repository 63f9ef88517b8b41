"""Records in an Iceberg table's metadata."""

import json
import re
import zlib
from contextlib import suppress
from itertools import count
from typing import Any

from sverify_cli.contracts.record import FOOTER_KEY, Found, no_record
from sverify_cli.errors import UnreadableInput
from sverify_cli.locations.location import Absent, CatalogTable, Location, TreeLocation
from sverify_cli.parallel import ordered_map

MAX_METADATA_SIZE = 256 << 20
_HINT = "version-hint.text"
METADATA_NAME = re.compile(r"(?:v?(\d+)(?=[-.]))?.*metadata\.json(?:\.gz)?")


def metadata_for_rows(location: Location) -> Location | None:
    """The metadata file or the catalog by which a location's rows are read, or None if it is no Iceberg table."""
    if not isinstance(location, TreeLocation) or location.is_stream:
        return location if isinstance(location, CatalogTable) else None
    if location.is_directory:
        return current_metadata(location) if (location / "metadata").is_directory else None
    is_named_so = METADATA_NAME.fullmatch(location.label.rpartition("/")[2])
    return location if is_named_so and b'"last-column-id"' in metadata_text(location) else None


def current_metadata(table: Location) -> TreeLocation | None:
    """The current metadata file of a table's directory, or None if this is not one."""
    if not isinstance(table, TreeLocation) or not table.is_directory:
        return None
    directory = table / "metadata" if (table / "metadata").is_directory else table
    names = directory.names()
    matches = (METADATA_NAME.fullmatch(name) for name in names if not name.startswith("."))
    numbers = {name[0]: int(name[1] or -1) for name in matches if name}
    _require_one_table(directory, sorted(numbers, key=lambda name: (numbers[name], name)))
    versions = set(numbers.values())
    current = _hinted(directory / _HINT, versions) if _HINT in names else max(versions, default=0)
    newest = sorted(name for name, number in numbers.items() if number == current)
    if len(newest) > 1:
        raise UnreadableInput(f"{directory} has rival metadata files, {' and '.join(newest)}.", hint="Name one.")
    return directory / newest[0] if newest else None


def _hinted(file: Location, versions: set[int]) -> int:
    """The hint is written after a commit and may lag, so Iceberg's reader goes on while there is a next version."""
    hint = re.match(rb"\s*v?(\d+)\b", file.held_now(64))
    if not hint or int(hint[1]) not in versions:
        raise UnreadableInput(f"{file} names no version that is there.", hint="Give a metadata file instead.")
    return next(version for version in count(int(hint[1])) if version + 1 not in versions)


def _require_one_table(directory: TreeLocation, oldest_first: list[str]) -> None:
    """Dropping a table leaves its files, and their versions may be higher than those of the one made in its place."""
    uuids = ordered_map(_table_uuid, (directory / name for name in oldest_first))
    newest = {uuid: name for uuid, name in zip(uuids, oldest_first, strict=True) if uuid}
    if len(newest) > 1:
        raise UnreadableInput(
            f"{directory} holds the metadata of {len(newest)} tables, as after a drop and a create: "
            f"{' and '.join(sorted(newest.values()))} differ in table-uuid.",
            hint="Give the file that your catalog names, or iceberg://CATALOG/NAMESPACE.TABLE.",
        )


def _table_uuid(file: Location) -> bytes | None:
    with suppress(Absent):  # A writer may delete the oldest file with each commit.
        for limit in (4096, MAX_METADATA_SIZE):  # Writers put it near the start.
            if found := re.search(rb'"table-uuid"\s*:\s*"([^"]*)"', metadata_text(file, limit)):
                return found[1].lower()
    return None


def metadata_text(file: Location, limit: int = MAX_METADATA_SIZE) -> bytes:
    """The start of a metadata file, unpacked if need be."""
    with file.reading() as stream:
        content = stream.read(limit)
    return gunzipped(content, file.label, limit) if content.startswith(b"\x1f\x8b") else content


def gunzipped(content: bytes, file: str, limit: int) -> bytes:
    try:
        return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(content, limit + 1)
    except zlib.error as error:
        raise UnreadableInput(f"{file} is cut off or damaged ({error}).", hint="Fetch it again.") from None


def record_in(metadata: dict[str, Any], location: str, file: str) -> Found:
    try:
        text = (metadata.get("properties") or {}).get(FOOTER_KEY)
        if not isinstance(text, str):
            raise no_record(location, f"this Iceberg table has no property {FOOTER_KEY}")
        return Found(location, "iceberg", text, f"Iceberg metadata {file}", stale=_staleness(metadata, text))
    except (KeyError, TypeError, AttributeError) as error:
        raise UnreadableInput(f"{file} is not valid Iceberg metadata ({error!r:.200}).", hint="Restore it.") from None


def summary_of(plan: str, epoch: int) -> dict[str, str]:
    """What marks the snapshot that a record was written with."""
    return {"sverify.plan": plan, "sverify.epoch": str(epoch)}


def _staleness(metadata: dict[str, Any], text: str) -> str | None:
    try:
        record = json.loads(text)
        written_with = summary_of(record["plan"], record["epoch"])
    except (ValueError, KeyError, TypeError, RecursionError):
        return None  # Its real fault is reported when the record is read.
    snapshots = {snapshot["snapshot-id"]: snapshot for snapshot in metadata.get("snapshots") or ()}
    snapshot = snapshots.pop(metadata.get("current-snapshot-id"), None)
    while snapshot is not None:
        summary = snapshot.get("summary") or {}
        if all(summary.get(name) == value for name, value in written_with.items()):
            return _column_change(metadata, snapshot)
        if summary.get("operation") != "replace":
            return f"snapshot {snapshot['snapshot-id']} ({summary.get('operation')}) is not the one it was written with"
        snapshot = snapshots.pop(snapshot.get("parent-snapshot-id"), None)
    return "the snapshot it was written with is not in the table's current history"


def _column_change(metadata: dict[str, Any], snapshot: dict[str, Any]) -> str | None:
    """A change of schema makes no snapshot. A column that was dropped and added again has a new id, and no values."""
    columns = {  # A column's comment, its default for later writes and whether it may hold NULL change no row.
        schema["schema-id"]: [(field["id"], field["name"], field["type"]) for field in schema["fields"]]
        for schema in metadata.get("schemas") or ()
    }
    then, now = snapshot.get("schema-id"), metadata.get("current-schema-id")
    if then is None or then == now or (then in columns and columns[then] == columns.get(now)):
        return None
    return f"its columns were changed after it, from schema {then} to schema {now}"
