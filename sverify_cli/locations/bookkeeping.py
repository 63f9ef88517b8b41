"""Directories whose writers keep books on which files count. Reading every file would bring back rows that are gone."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import IO

from sverify_cli.errors import UnreadableInput
from sverify_cli.locations.location import Location, TreeLocation
from sverify_cli.locations.seekable import seekable, unpacked_name

Files = Mapping[str, Callable[[], IO[bytes]]]
"""How to open each one, by its path in the delivery."""

_LAKE_TABLES = {
    r"_delta_log/": "a Delta table",
    r"metadata/[^/]*\.metadata\.json$": "an Iceberg table",
    r"\.hoodie/": "a Hudi table",
}
_STREAM_LOGS = "_spark_metadata"
_SPARK_LOG = re.compile(rf"(?P<root>(?:.*/)?)(?:{_STREAM_LOGS}/[^/.][^/]*|_(?:started|committed)_(?P<job>\w+))")
_SPARK_PART = re.compile(r"(?:.*/)?(?P<name>part-(?:\d+-tid-(?P<job>\d+)-)?[^/]*)")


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
            raise UnreadableInput(
                f"{location} holds {kind}, whose files include deleted rows.",
                hint="Export its rows." if "Hudi" in kind else "Name the table's own directory, unpacked.",
            )
    if _has(files, "_temporary/"):
        raise UnreadableInput(
            f"{location} has files in _temporary, so the job that writes it has not finished.",
            hint="Wait, or run that again.",
        )
    if stray := min(_uncommitted({**files, **_logs_above(folders)}), default=None):
        raise UnreadableInput(
            f"{location} has the file {stray}, which by Spark's log is not committed or has been replaced.",
            hint="Wait until the job has ended, and then move such files aside, or name the others.",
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


def _uncommitted(files: Files) -> Iterator[str]:
    """A streaming job and Databricks both list the files that count. The latter then lists those that it `removed`.

    Only the names are looked for, so a log of any other layout leads to a refusal.
    """
    streams, jobs, added, removed = (set[str]() for _ in range(4))
    for log in filter(None, map(_SPARK_LOG.fullmatch, files)):
        (jobs if log["job"] else streams).add(log["job"] or log["root"])
        with files[log[0]]() as content:
            before, _, after = content.read().decode(errors="replace").partition('"removed"')
        for names, text in ((added, before), (removed, after)):
            names.update(map(unpacked_name, re.findall(r'[/"](part-[^/"]*)"', text)))
    roots = tuple(streams)
    for part in filter(None, map(_SPARK_PART.fullmatch, files)):
        name, must_be_listed = unpacked_name(part["name"]), part["job"] in jobs or part[0].startswith(roots)
        if name in removed or (must_be_listed and name not in added):
            yield part[0]
