"""Finding the record or the rows at a location: in an outside system, a file, stdin or a table of the project."""

from __future__ import annotations

import io
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, TYPE_CHECKING

from sverify_cli.connectors.delta import log as delta
from sverify_cli.connectors.iceberg import metadata as iceberg
from sverify_cli.contracts import MAX_CONTRACT_SIZE
from sverify_cli.contracts.record import FOOTER_KEY, Found, no_record
from sverify_cli.errors import NotFound, UnreadableInput, UsageError, suggestion
from sverify_cli.locations.locate import locate, locate_directory, names_table
from sverify_cli.locations.location import (
    Absent,
    CatalogTable,
    Location,
    Snapshot,
    TreeLocation,
    database_at,
    require_extra,
)
from sverify_cli.locations.seekable import unless_broken
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.store.names import parse_reference
from sverify_cli.words import FilePath

if TYPE_CHECKING:
    from sverify_cli.formats.options import ReadOptions
    from sverify_cli.rows.bag import Bag

_ODCS_NAMES = (".odcs.yaml", ".odcs.yml", ".odcs.json")
_ODCS_KIND = re.compile(rb"""(?<!\w)kind["']?\s*:\s*["']?DataContract\b""")


def as_input(location: Location, at: int | None = None) -> Location:
    """What a `Delivery` takes for it: a lake table opened at one version, or else itself. `at` is Delta's."""
    if table := delta.table_at(location):
        require_extra("delta", "deltalake")
        from sverify_cli.connectors.delta.table import snapshot

        return snapshot(table, at)
    return _iceberg_rows(location, metadata) if (metadata := iceberg.metadata_for_rows(location)) else location


def _iceberg_rows(location: Location, metadata: Location) -> Snapshot:
    require_extra("iceberg", "pyiceberg")
    from sverify_cli.connectors.iceberg.table import snapshot

    return snapshot(location, metadata)


def table_url(location: str, table: str) -> str:
    """One word for a location and its `--table`."""
    if (database := database_at(locate(location), table)) is None:
        raise UsageError(f"--table picks a table of a database, which {location} is not.", hint="Leave it out.")
    return database.url


def find(given: FilePath, project: ProjectDirectory, at: int | None = None, database_table: str | None = None) -> Found:
    word = os.fspath(given)
    location = None if names_table(word, project.names()) else locate(word)
    if location and (table := delta.table_at(location)):
        return delta.record(table, at)
    if at is not None:
        raise UsageError(
            f"--at is for a Delta table, which {location or word} is not.", hint="For a view, write NAME@V."
        )
    if location is None:
        name, version = parse_reference(word)
        return _in_entry(name, project.log(name).at(version))
    if isinstance(location, CatalogTable):
        require_extra("iceberg", "pyiceberg")
        from sverify_cli.connectors.iceberg.table import record

        return record(location)
    if database := database_at(location, database_table):
        from sverify_cli.connectors.database import publish

        return publish.record(database)
    try:
        file = iceberg.current_metadata(location) or location
        if isinstance(file, TreeLocation) and file.is_directory:
            raise UnreadableInput(f"{word} is a directory, but not a Delta or Iceberg table.", hint="Check the path.")
        return in_file(file, location.label)
    except Absent:
        hint = suggestion(word, project.names()).strip()
        raise NotFound(f"there is no file or view {word!r}.", "no-location", hint=hint) from None


def rows_at(given: FilePath, project: ProjectDirectory, options: ReadOptions, text_columns: Sequence[str] = ()) -> Bag:
    """The rows of a table of the project, a Delta or Iceberg table, a database or a file."""
    if names_table(given, project.names()):
        from sverify_cli.store.table import DiskTable

        name, version = parse_reference(os.fspath(given))
        return DiskTable(project, name).read(version)[1]
    from sverify_cli.formats.read import file_bag

    return file_bag(as_input(locate(given)), options, text_columns)


def stored_rows(word: str, found: Found, project: ProjectDirectory, at: int | None, table: str | None = None) -> Bag:
    """The rows that the record `found` at `word` is stored with."""
    from sverify_cli.formats.options import ReadOptions
    from sverify_cli.formats.read import file_bag
    from sverify_cli.rows.bag import spooled

    if found.kind == "view":
        return rows_at(found.location, project, ReadOptions())
    if (location := locate(word)).is_stream or found.kind in ("json", "odcs"):
        hint = "Give the rows as a file, with --data."
        raise UsageError(f"--rows on {found.location}: no rows can be read there.", "no-rows", hint=hint)
    if found.kind == "iceberg":
        return spooled(_iceberg_rows(location, iceberg.current_metadata(location) or location).stream())
    rows = database_at(location, table) or as_input(location, at)
    options = ReadOptions(accept=["partial"])  # If row-level security does hide rows, the record is stale.
    return spooled(rows.stream()) if isinstance(rows, Snapshot) else file_bag(rows, options)


def history(location: FilePath, project: ProjectDirectory, at: int | None = None) -> list[Found]:
    """Every record of a Delta table or a view, newest first."""
    newest = find(location, project, at)
    if newest.kind == "delta":
        return list(delta.records(locate_directory(location, "a Delta table"), at))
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
            return _in_parquet(io.BytesIO(content + stream.read()) if place.is_stream else _footer(place), location)
        is_gzip = content.startswith(b"\x1f\x8b")
        is_metadata = is_gzip or iceberg.METADATA_NAME.fullmatch(file.rpartition("/")[2])
        limit = iceberg.MAX_METADATA_SIZE if is_metadata else MAX_CONTRACT_SIZE
        content += stream.read(limit + 1)
    if is_gzip:
        content = iceberg.gunzipped(content, file, limit)
    if not content.strip():
        raise no_record(location, "it is empty")
    document, says_odcs = {}, _ODCS_KIND.search(content)
    if says_odcs or b'"format-version"' in content:
        with suppress(ValueError, TypeError, RecursionError):
            document = {**json.loads(content)}
    is_ours = "plan" in document  # A record of ours may have those words in a check.
    if "format-version" in document and not is_ours:
        return iceberg.record_in(document, location, file)
    if (says_odcs or file.lower().endswith(_ODCS_NAMES)) and not is_ours:
        return Found(location, "odcs", content, file if file == "stdin" else f"ODCS file {file}")
    return Found(location, "json", content, file if file == "stdin" else f"JSON file {file}")


def _footer(place: Location) -> IO[bytes]:
    """A Parquet file ends with it, its length and the signature. The rest need not be fetched."""
    end = place.tail(8)
    return io.BytesIO(place.tail(8 + int.from_bytes(end[:4], "little")) if end.endswith(b"PAR1") else end)


def _in_parquet(source: IO[bytes], location: str) -> Found:
    import pyarrow.parquet as pq

    with unless_broken(location, "Parquet"):
        footer = pq.ParquetFile(source).metadata
    text = (footer.metadata or {}).get(FOOTER_KEY.encode())
    if text is None:
        raise no_record(location, f"its Parquet footer has no key {FOOTER_KEY}")
    return Found(location, "parquet", text, f"Parquet footer of {location}")
