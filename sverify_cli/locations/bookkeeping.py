"""Directories whose writers keep books on which files count. Reading every file would bring back rows that are gone."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain, takewhile
from typing import IO

from sverify_cli.errors import UnreadableInput
from sverify_cli.locations.compression import unpacked_name
from sverify_cli.locations.location import Location, TreeLocation
from sverify_cli.locations.seekable import seekable

Files = Mapping[str, Callable[[], IO[bytes]]]
"""How to open each one, by its path in the delivery."""

_LAKE_TABLES = {
    r"_delta_log/": "a Delta table",
    r"metadata/[^/]*\.metadata\.json$": "an Iceberg table",
    r"\.hoodie/": "a Hudi table",
}
_STREAM_LOGS = "_spark_metadata"
_STREAM_LOG = re.compile(rf"(?P<root>(?:.*/)?){_STREAM_LOGS}/(?P<batch>[0-9]+)(?P<is_whole>\.compact)?")
_STREAM_OUTPUT = re.compile(r"(?P<root>(?:.*?/)??)(?:[^/]*=[^/]*/)*(?P<name>part-[^/]*)")
_JOB_MARKER = re.compile(r"(?P<folder>(?:.*/)?)_(?P<stage>started|committed)_(?P<job>\w+)")
_JOB_OUTPUT = re.compile(r"(?P<folder>(?:.*/)?)part-\d+-tid-(?P<job>\d+)-[^/]*")


def up_to_its_table(directory: Location) -> list[TreeLocation]:
    """A directory that may be inside a table, and those above it while they are partitions."""
    if not (isinstance(directory, TreeLocation) and re.search("=|^data$", directory.name)):
        return []
    folders = [directory, *directory.parents()]
    return folders[: 1 + len(list(takewhile(lambda folder: "=" in folder.name, folders)))]


def require_plain_files(location: Location, files: Files, folders: list[TreeLocation]) -> None:
    """Refuses a directory or an archive whose data files are not its table."""
    for pattern, kind in _LAKE_TABLES.items():
        if _has(files, pattern):
            raise UnreadableInput(f"{location} is {kind}, whose files include deleted rows. Export its rows.")
    if _has(files, "_temporary/"):
        raise UnreadableInput(
            f"{location} has files in _temporary, so the job that writes it has not finished. Wait, or run that again."
        )
    strays = chain(_outside_stream_logs({**files, **_logs_above(folders)}), _outside_jobs(files))
    if stray := min(strays, default=None):
        raise UnreadableInput(
            f"{location} has the file {stray}, which by Spark's log is not committed or has been replaced. "
            "Wait until the job has ended, and then move such files aside, or name the others."
        )


def lake_table_around(files: Files, folders: list[TreeLocation]) -> str | None:
    """The kind of table that a directory is a partition of."""
    if _has(files, r"\.hoodie_partition_metadata"):
        return "a Hudi table"
    with suppress(UnreadableInput, PermissionError):  # The right to list often ends at one's own directory.
        for folder in folders:
            if (folder / "_delta_log").is_directory:
                return "a Delta table"
            # Iceberg keeps the partitions under `data`, and its books beside that.
            books = folder.parents()[0] / "metadata" if folder.name == "data" and folder.parents() else None
            if books and books.is_directory and any(name.endswith(".metadata.json") for name in books.names()):
                return "an Iceberg table"
    return None


def _has(files: Files, pattern: str) -> bool:
    return any(re.search(f"(?:^|/){pattern}", name) for name in files)


def _logs_above(folders: list[TreeLocation]) -> Files:
    """Those of the stream that a directory is a partition of."""
    with suppress(UnreadableInput, PermissionError):
        for folder in folders[1:]:
            if logs := (folder / _STREAM_LOGS).files_inside():
                return {f"{_STREAM_LOGS}/{name}": partial(seekable, file) for name, file in logs}
    return {}


def _outside_stream_logs(files: Files) -> Iterator[str]:
    """A streaming job lists each batch's files in a log, and now and then all files so far in a `.compact` one."""
    committed, whole = defaultdict[str, set[str]](set), set()
    for log in sorted(filter(None, map(_STREAM_LOG.fullmatch, files)), key=lambda log: -int(log["batch"])):
        if log["root"] not in whole:
            with files[log[0]]() as content:
                names = re.findall(r'/(part-[^/"]*)"', content.read().decode(errors="replace"))
            committed[log["root"]].update(map(unpacked_name, names))
            whole |= {log["root"]} if log["is_whole"] else set()
    for part in filter(None, map(_STREAM_OUTPUT.fullmatch, files)) if committed else ():
        if part["root"] in committed and unpacked_name(part["name"]) not in committed[part["root"]]:
            yield part[0]


def _outside_jobs(files: Files) -> Iterator[str]:
    """Databricks marks each job as started, and then lists the files that it added and those that it replaced."""
    jobs, added, removed = set(), set[str](), set[str]()
    for marker in filter(None, map(_JOB_MARKER.fullmatch, files)):
        jobs.add((marker["folder"], marker["job"]))
        if marker["stage"] == "committed":
            with files[marker[0]]() as content, suppress(ValueError, LookupError, TypeError):
                commit = json.load(content)
                added.update(unpacked_name(marker["folder"] + name) for name in commit["added"])
                removed.update(unpacked_name(marker["folder"] + name) for name in commit["removed"])
    for name in files if jobs else ():
        is_of_a_job = (part := _JOB_OUTPUT.fullmatch(name)) and (part["folder"], part["job"]) in jobs
        if unpacked_name(name) in removed or (is_of_a_job and unpacked_name(name) not in added):
            yield name
