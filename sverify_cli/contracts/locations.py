"""Finding the record at a LOCATION: a JSON file, stdin, a Parquet file, a Delta or Iceberg table, or a view."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

from sverify_cli.contracts import delta_log, iceberg
from sverify_cli.contracts.found import Found, no_record
from sverify_cli.contracts.record import FOOTER_KEY, MAX_CONTRACT_SIZE
from sverify_cli.errors import NotFound, UnreadableInput, UsageError, suggestion
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.store.names import parse_reference


def names_table(word: str, project: ProjectDirectory) -> bool:
    """Whether a word that may be a path or a table is the table."""
    if word.partition("@")[0] not in project.names():
        return False
    if Path(word).exists():
        table = word if "@" in word else f"{word}@latest"
        raise UsageError(f"{word!r} is both a path and a table. Write ./{word} or {table}.", "ambiguous-location")
    return True


def find(location: str, project: ProjectDirectory, at: int | None = None) -> Found:
    path, is_table = Path(location), names_table(location, project)
    if delta_log.is_delta_table(path):
        return delta_log.newest_record(path, at)
    if at is not None:
        raise UsageError(f"--at picks a version of a Delta table, which {location} is not. For a view, write NAME@V.")
    if is_table:
        name, version = parse_reference(location)
        return _in_entry(name, project.log(name).at(version))
    if location == "-":
        if sys.stdin is None or sys.stdin.isatty():
            raise UnreadableInput("'-' means standard input, but nothing is piped in. Pipe a contract or name one.")
        return _in_stream(sys.stdin.buffer, "stdin", "stdin")
    if path.is_dir():
        if (metadata := iceberg.current_metadata(path)) is None:
            raise UnreadableInput(f"{location} is a directory, but not a Delta or Iceberg table. Check the path.")
        path = metadata
    try:
        with path.open("rb") as file:
            return _in_stream(file, location, str(path))
    except FileNotFoundError:
        hint = suggestion(location, project.names())
        raise NotFound(f"there is no file or view {location!r}.{hint}", "no-location") from None
    except (PermissionError, NotADirectoryError) as error:
        raise UnreadableInput(f"cannot read {location}: {error.strerror}. Check the path.") from None


def history(location: str, project: ProjectDirectory, at: int | None = None) -> list[Found]:
    """Every record of a Delta table or a view, newest first."""
    newest = find(location, project, at)
    if newest.kind == "delta":
        return list(delta_log.records(Path(location), at))
    if newest.kind != "view":
        raise UsageError(f"--history needs a Delta table or a view; {location} holds one record only.")
    log = project.log(parse_reference(location)[0])
    return [_in_entry(log.name, entry) for entry in log.newest_first(log.at(newest.commit))]


def _in_entry(name: str, entry: Entry) -> Found:
    if entry.contract is None:
        raise no_record(name, "it is a source. Views have contracts, and `contract record` writes one for any output")
    reference = f"{name}@v{entry.version}"
    return Found(reference, "view", json.dumps(entry.contract), f"view {reference}", entry.version)


def _in_stream(stream: IO[bytes], location: str, file: str) -> Found:
    content = stream.read(4)
    if content == b"PAR1":
        return _in_parquet(file if file != "stdin" and stream.seekable() else content + stream.read(), location)
    is_gzip = content.startswith(b"\x1f\x8b")
    limit = iceberg.MAX_METADATA_SIZE if is_gzip or iceberg.is_metadata_name(Path(file).name) else MAX_CONTRACT_SIZE
    content += stream.read(limit + 1)
    if is_gzip:
        content = _gunzipped(content, file, limit)
    if not content.strip():
        raise no_record(location, "it is empty")
    document = None
    if b'"format-version"' in content:
        with suppress(ValueError, RecursionError):
            document = json.loads(content)
    if document is not None and iceberg.is_metadata(document):
        return iceberg.record_in(document, location, file)
    return Found(location, "json", content, file if file == "stdin" else f"JSON file {file}")


def _gunzipped(content: bytes, file: str, limit: int) -> bytes:
    import zlib

    try:
        return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(content, limit + 1)
    except zlib.error as error:
        raise UnreadableInput(f"{file} is cut off or damaged ({error}). Fetch it again.") from None


def _in_parquet(source: str | bytes, location: str) -> Found:
    import pyarrow as pa
    import pyarrow.parquet as pq

    from sverify_cli.formats.arrow_grid import unless_broken

    with unless_broken(location, "Parquet"):
        footer = pq.ParquetFile(pa.OSFile(source) if isinstance(source, str) else pa.BufferReader(source)).metadata
    text = (footer.metadata or {}).get(FOOTER_KEY.encode())
    if text is None:
        raise no_record(location, f"its Parquet footer has no key {FOOTER_KEY}")
    return Found(location, "parquet", text, f"Parquet footer of {location}")
