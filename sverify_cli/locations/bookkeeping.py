"""Deliveries whose writers keep books beside the data. Reading every file would bring back rows, or miss some."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, pairwise
from pathlib import PurePosixPath
from typing import IO

from sverify_cli.errors import UnreadableInput
from sverify_cli.locations.database import is_wal_database
from sverify_cli.locations.location import Location, TreeLocation

Files = Mapping[str, Callable[[], IO[bytes]]]
"""How to open each one, by its path in the delivery."""

# The directory that marks each kind, and the name of a file in it.
_LAKE_TABLES = {
    "a Delta table": ("_delta_log", ""),
    "an Iceberg table": ("metadata", r"[^/]*\.metadata\.json$"),
    "a Hudi table": (".hoodie", ""),
}
_EXPORT = "whose files include deleted rows. Export its rows."
_STREAM_LOG = re.compile(r"(?P<root>(?:.*/)?)_spark_metadata/(?P<batch>[0-9]+)(?P<is_whole>\.compact)?")
_JOB_MARKER = re.compile(r"(?P<folder>(?:.*/)?)_(?P<stage>started|committed)_(?P<job>\w+)")
_JOB_OUTPUT = re.compile(r"(?P<folder>(?:.*/)?)part-\d+-tid-(?P<job>\d+)-[^/]*")


def require_plain_files(location: Location, files: Files) -> None:
    """Refuses a directory or an archive unless its data files are the table."""
    for kind, (folder, file) in _LAKE_TABLES.items():
        if any(re.search(f"(?:^|/){re.escape(folder)}/{file}", name) for name in files):
            raise UnreadableInput(f"{location} is {kind}, {_EXPORT}")
    if table := _table_above(location):
        raise UnreadableInput(f"{location} is part of {table}, {_EXPORT}")
    if any(re.search("(?:^|/)_temporary/", name) for name in files):
        raise UnreadableInput(
            f"{location} has files in _temporary, so the job that writes it has not finished. Wait, or run that again."
        )
    if stray := min(chain(_outside_stream_logs(files), _outside_jobs(files)), default=None):
        raise UnreadableInput(
            f"{location} has the file {stray}, which by Spark's log there is not committed or has been replaced. "
            "Wait until the job has ended, and then remove such files."
        )
    if database := next((name for name in files if f"{name}-wal" in files), None):
        raise _apart_from_its_log(f"{location.label.rstrip('/')}/{database}")


def require_no_log_beside(location: Location, head: bytes) -> None:
    """For a lone file that will be read from a copy."""
    if is_wal_database(head) and isinstance(location, TreeLocation) and location.path is None:
        try:
            log = (location.parents()[0] / f"{_name_of(location)}-wal").held_now(1)
        except UnreadableInput:  # A reader may have the right to one object alone.
            return
        if log:
            raise _apart_from_its_log(location.label)


def _apart_from_its_log(database: str) -> UnreadableInput:
    return UnreadableInput(
        f"{database}-wal may hold commits that its SQLite database lacks, and cannot be read with it from here. "
        "Name the database by a path on this machine, or send a copy made by VACUUM INTO in place of both."
    )


def _table_above(location: Location) -> str | None:
    """The lake table that a directory is a partition of. Iceberg keeps those under `data`."""
    if not isinstance(location, TreeLocation):
        return None
    with suppress(UnreadableInput, PermissionError):  # The right to list often ends at one's own directory.
        for inner, outer in pairwise([location, *location.parents()]):
            if not ("=" in (name := _name_of(inner)) or name == "data") or not inner.is_directory:
                break
            for kind, (folder, file) in _LAKE_TABLES.items():
                books, fits_layout = outer / folder, (name == "data") == (folder == "metadata")
                if fits_layout and books.is_directory and any(re.match(file, each) for each in books.names()):
                    return f"{outer}, {kind}"
    return None


def _name_of(location: Location) -> str:
    return (location.path.resolve() if location.path else PurePosixPath(location.label)).name


def _outside_stream_logs(files: Files) -> Iterator[str]:
    """A streaming job lists each batch's files in a log, and now and then all files so far in a `.compact` one."""
    logs = sorted(filter(None, map(_STREAM_LOG.fullmatch, files)), key=lambda log: -int(log["batch"]))
    for root in {log["root"] for log in logs}:
        committed: set[bytes] = set()
        for log in (log for log in logs if log["root"] == root):
            with files[log[0]]() as content:
                committed.update(re.findall(rb'/(part-[^/"]*)"', content.read()))
            if log["is_whole"]:
                break
        output = re.compile(rf"{re.escape(root)}(?:[^/]*=[^/]*/)*(part-[^/]*)")
        parts = filter(None, map(output.fullmatch, files))
        yield from (part[0] for part in parts if part[1].encode(errors="replace") not in committed)


def _outside_jobs(files: Files) -> Iterator[str]:
    """Databricks marks each job as started, and then lists the files that it added and those that it replaced."""
    jobs, added, removed = set(), set[str](), set[str]()
    for marker in filter(None, map(_JOB_MARKER.fullmatch, files)):
        jobs.add((marker["folder"], marker["job"]))
        if marker["stage"] == "committed":
            with files[marker[0]]() as content, suppress(ValueError, LookupError, TypeError):
                commit = json.load(content)
                added.update(marker["folder"] + name for name in commit["added"])
                removed.update(marker["folder"] + name for name in commit["removed"])
    yield from removed & files.keys()
    parts = filter(None, map(_JOB_OUTPUT.fullmatch, files))
    yield from (part[0] for part in parts if (part["folder"], part["job"]) in jobs and part[0] not in added)
