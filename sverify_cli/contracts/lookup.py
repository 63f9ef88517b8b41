"""Finding the record at a LOCATION: a JSON or ODCS file, stdin, a Parquet file, a Delta or Iceberg table, or a view."""

import io
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import IO

from sverify_cli.connectors.delta import log as delta_log
from sverify_cli.connectors.iceberg import metadata as iceberg
from sverify_cli.contracts.found import Found, no_record
from sverify_cli.contracts.record import FOOTER_KEY, MAX_CONTRACT_SIZE
from sverify_cli.errors import NotFound, UnreadableInput, UsageError, suggestion
from sverify_cli.locations.database import database_at
from sverify_cli.locations.locate import locate, locate_directory, names_table
from sverify_cli.locations.location import Absent, Location, TreeLocation
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.store.names import parse_reference
from sverify_cli.words import FilePath

_ODCS_NAMES = (".odcs.yaml", ".odcs.yml", ".odcs.json")
_ODCS_KIND = re.compile(rb"""(?<!\w)kind["']?\s*:\s*["']?DataContract\b""")


def find(given: FilePath, project: ProjectDirectory, at: int | None = None, database_table: str | None = None) -> Found:
    word = os.fspath(given)
    location = None if names_table(word, project.names()) else locate(word)
    if location and (table := delta_log.table_at(location)):
        return delta_log.newest_record(table, at)
    if at is not None:
        raise UsageError(f"--at picks a version of a Delta table, which {word} is not. For a view, write NAME@V.")
    if location is None:
        name, version = parse_reference(word)
        return _in_entry(name, project.log(name).at(version))
    if database := database_at(location, database_table):
        from sverify_cli.contracts.database import record_in

        return record_in(database)
    file = iceberg.current_metadata(location) or location
    if isinstance(file, TreeLocation) and file.is_directory:
        raise UnreadableInput(f"{word} is a directory, but not a Delta or Iceberg table. Check the path.")
    try:
        return in_file(file, location.label)
    except Absent:
        raise NotFound(
            f"there is no file or view {word!r}.{suggestion(word, project.names())}", "no-location"
        ) from None


def history(location: FilePath, project: ProjectDirectory, at: int | None = None) -> list[Found]:
    """Every record of a Delta table or a view, newest first."""
    newest = find(location, project, at)
    if newest.kind == "delta":
        return list(delta_log.records(locate_directory(location, "a Delta table"), at))
    if newest.kind != "view":
        raise UsageError(f"--history needs a Delta table or a view; {location} holds one record only.")
    log = project.log(parse_reference(newest.location)[0])
    return [_in_entry(log.name, entry) for entry in log.newest_first(log.at(newest.commit))]


def _in_entry(name: str, entry: Entry) -> Found:
    if entry.contract is None:
        raise no_record(name, "it is a source. Views have contracts, and `contract record` writes one for any output")
    reference = f"{name}@v{entry.version}"
    return Found(reference, "view", json.dumps(entry.contract), f"view {reference}", entry.version)


def in_file(place: Location, location: str) -> Found:
    """`location` is what the user called it: the file, or the table that the file belongs to."""
    file = place.label
    with place.reading() as stream:
        content = stream.read(4)
        if content == b"PAR1":
            return _in_parquet(io.BytesIO(content + stream.read()) if place.is_stream else stream, location)
        is_gzip = content.startswith(b"\x1f\x8b")
        limit = iceberg.MAX_METADATA_SIZE if is_gzip or iceberg.is_metadata_name(Path(file).name) else MAX_CONTRACT_SIZE
        content += stream.read(limit + 1)
    if is_gzip:
        content = iceberg.gunzipped(content, file, limit)
    if not content.strip():
        raise no_record(location, "it is empty")
    document = None
    says_odcs = _ODCS_KIND.search(content)
    if says_odcs or b'"format-version"' in content:
        with suppress(ValueError, RecursionError):
            document = json.loads(content)
    if document is not None and iceberg.is_metadata(document):
        return iceberg.record_in(document, location, file)
    # A record of ours may have those words in a check.
    if (says_odcs or file.lower().endswith(_ODCS_NAMES)) and not (isinstance(document, dict) and "plan" in document):
        return Found(location, "odcs", content, file if file == "stdin" else f"ODCS file {file}")
    return Found(location, "json", content, file if file == "stdin" else f"JSON file {file}")


def _in_parquet(source: IO[bytes], location: str) -> Found:
    import pyarrow.parquet as pq

    from sverify_cli.formats.arrow import unless_broken

    with unless_broken(location, "Parquet"):
        footer = pq.ParquetFile(source).metadata
    text = (footer.metadata or {}).get(FOOTER_KEY.encode())
    if text is None:
        raise no_record(location, f"its Parquet footer has no key {FOOTER_KEY}")
    return Found(location, "parquet", text, f"Parquet footer of {location}")
