"""Finding the record or the rows at a location: in an outside system, a file, stdin or a table of the project."""

from __future__ import annotations

import io
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

from sverify_cli.connectors.base import Connector, LakeConnector
from sverify_cli.connectors.delta import log as delta_log
from sverify_cli.connectors.delta.connector import DeltaConnector
from sverify_cli.connectors.iceberg import metadata as iceberg
from sverify_cli.connectors.iceberg.connector import CatalogConnector, IcebergConnector
from sverify_cli.contracts.found import Found, no_record
from sverify_cli.contracts.record import FOOTER_KEY, MAX_CONTRACT_SIZE
from sverify_cli.errors import NotFound, UnreadableInput, UsageError, suggestion
from sverify_cli.locations.database import database_at
from sverify_cli.locations.locate import locate, locate_directory, names_table
from sverify_cli.locations.location import Absent, CatalogTable, Location, TreeLocation
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.store.names import parse_reference
from sverify_cli.words import FilePath

if TYPE_CHECKING:
    from sverify_cli.formats.options import ReadOptions
    from sverify_cli.rows.bag import Bag

_ODCS_NAMES = (".odcs.yaml", ".odcs.yml", ".odcs.json")
_ODCS_KIND = re.compile(rb"""(?<!\w)kind["']?\s*:\s*["']?DataContract\b""")


def connector_at(location: Location, at: int | None = None, table: str | None = None) -> Connector | None:
    """The outside table that is at a location. `at` picks a Delta table's version, and `table` a database's table."""
    lake = _lake_at(location, at)
    if not isinstance(lake, DeltaConnector):
        _require_newest(location.label, at)
    if lake is None and (database := database_at(location, table)):
        from sverify_cli.connectors.database.connector import DatabaseConnector

        return DatabaseConnector(database)
    return lake


def _lake_at(location: Location, at: int | None = None) -> LakeConnector | None:
    if isinstance(location, CatalogTable):
        return CatalogConnector(location)
    if delta := delta_log.table_at(location):
        return DeltaConnector(delta, at)
    metadata = iceberg.metadata_for_rows(location)
    return IcebergConnector(location, metadata) if metadata else None


def as_input(location: Location) -> Location:
    """What a `Delivery` takes for it: a Delta or Iceberg table opened at its present version, or else itself."""
    return lake.snapshot() if (lake := _lake_at(location)) else location


def _require_newest(word: str, at: int | None) -> None:
    if at is not None:
        raise UsageError(
            f"--at picks a version of a Delta table, which {word} is not.", hint="For a view, write NAME@V."
        )


def table_url(location: str, table: str) -> str:
    """One word for a location and its `--table`."""
    if (database := database_at(locate(location), table)) is None:
        raise UsageError(f"--table picks a table of a database, which {location} is not.", hint="Leave it out.")
    return database.url


def find(given: FilePath, project: ProjectDirectory, at: int | None = None, database_table: str | None = None) -> Found:
    word = os.fspath(given)
    if names_table(word, project.names()):
        _require_newest(word, at)
        name, version = parse_reference(word)
        return _in_entry(name, project.log(name).at(version))
    location = locate(word)
    try:
        if connector := connector_at(location, at, database_table):
            return connector.record()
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

    if found.kind == "view" or (found.kind == "parquet" and not locate(word).is_stream):
        return rows_at(found.location, project, ReadOptions())
    location = locate(word)
    if found.kind == "iceberg" and isinstance(location, TreeLocation) and not location.is_stream:
        return IcebergConnector(location, iceberg.current_metadata(location) or location).rows()
    if connector := connector_at(location, at, table):
        return connector.rows()
    raise UsageError(
        f"--rows on {found.location}: no rows can be read there.",
        "no-rows",
        hint="Give the rows as a file, with --data.",
    )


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
