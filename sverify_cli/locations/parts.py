"""Where the parts of a delivery come from: files, directories as Spark and Hive write them, and archives.

Some writers keep books on which files of a directory count. Reading every file would bring back rows that are gone.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise, zip_longest
from pathlib import PurePosixPath
from typing import IO
from urllib.parse import unquote

from sverify_cli.errors import UnreadableInput, UsageError
from sverify_cli.locations.archives import members_of
from sverify_cli.locations.database import Database, database_at, require_no_log, require_none_beside
from sverify_cli.locations.location import Location, Snapshot, TreeLocation
from sverify_cli.locations.receipt import Receipt
from sverify_cli.locations.seekable import SeekableFile, duplicate, seekable, unpacked_name

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_HIDDEN = re.compile(r"\.(?!\.$).*|__MACOSX", re.DOTALL)
_NOT_DATA = re.compile(
    r"~\$.*|.*_\$folder\$|(?i:(?:readme|licen[cs]e)(?:\.(?:txt|md|pdf|html))?|thumbs\.db)"
    r"|(?i:.*\.(?:md5|sha\d*|crc|sig|done|ok|csv\.metadata))"
    r"|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}(?:-manifest\.csv|\.metadata)",  # Athena's, beside a query's files.
    re.DOTALL,
)
# What WinSCP, browsers, Hadoop, Flink and rsync call a file until it is whole.
_UNDER_WAY = re.compile(
    r"(?i).*\.(?:filepart|crdownload|partial|download|uploading|_copying_|inprogress(?:\.[\w-]+)?)"
    r"|(?!\d+\.part$).+\.part|(?P<is_weak>.*\.te?mp)|\..+\.(?:csv|tsv|jsonl?|parquet|xlsx|gz)\.[a-z0-9]{6}",
    re.DOTALL,
)
_LAKE_TABLES = {
    r"_delta_log/": "a Delta table",
    r"metadata/[^/]*\.metadata\.json$": "an Iceberg table",
    r"\.hoodie(?:/|_partition_metadata)": "a Hudi table",
}
_SPARK_LOG = re.compile(r"(?P<root>(?:.*/)?)(?:_spark_metadata/[^/.][^/]*|_(?:started|committed)_(?P<job>\w+))")
_SPARK_PART = re.compile(r"(?:.*/)?(?P<name>part-(?:\d+-tid-(?P<job>\d+)-)?[^/]*)")
_ONE_OF_SO_MANY = re.compile(
    r"(?i)(?P<before>.*?)(?P<number>\d{1,9})(?P<after>[-_ ]?of[-_ ]?(?P<count>\d{1,9})(?:\.\w+)*)"
)
_NUMBERED = re.compile(
    r"(?i)(?P<before>[^=]*(?:part|chunk|shard|page)[-_.]?)(?P<number>\d{1,9})(?P<after>(?:\.[a-z]\w*)*)"
)


@dataclass(frozen=True, slots=True)
class Part:
    """One file of a delivery. It is open only while it is read, so that there can be any number."""

    label: str
    open: Callable[[], IO[bytes]]
    """Gives a regular file, which the caller closes."""
    partition: Mapping[str, str | None] = field(default_factory=dict)
    """The columns that its directories name, as in `year=2030/`."""
    database: Database | None = None
    """Given if it is one that is read where it is, and not through `open`."""
    snapshot: Snapshot | None = None
    """Likewise."""
    is_passed_over: bool = False
    """Its path has a name such as `_logs` or `monday.done`, which suggests that it is no data."""
    is_under_way: bool = False
    """Its name says that it is still being written."""


def parts_at(locations: Sequence[Location], receipts: Sequence[Receipt] = ()) -> list[Part]:
    """Pipes are drained here. If there are receipts, one for each location, files are opened through them."""
    parts: dict[str, Part] = {}
    for location, receipt in zip_longest(locations, receipts):
        root = str(location.path.resolve()) if location.path else location.label.rstrip("/")
        for part in _parts_at(location, receipt):
            # An archive that was added to can hold a name twice, and `gzip -k` leaves a file beside its copy.
            identity = unpacked_name(root + part.label.removeprefix(location.label.rstrip("/")))
            identity += f"\0{part.database.table}" if part.database else ""
            if (first := parts.get(identity)) is None or first.is_passed_over:
                parts[identity] = part
            elif not part.is_passed_over:
                other = "" if first.label == part.label else f", also as {first.label}"
                raise UsageError(
                    f"{part.label} is given twice{other}, which would double its rows.",
                    hint="Give each part once, if need be by unpacking the delivery and naming its files.",
                )
    return list(parts.values())


def signs_of_more(parts: Sequence[Part]) -> Iterator[str]:
    """Why their names say that these parts are not all."""
    series: dict[tuple[str, str, int], dict[int, str]] = {}
    for part in parts:
        if part.is_under_way:
            yield f"{part.label} is still being uploaded."
        elif found := _ONE_OF_SO_MANY.fullmatch(part.label) or _NUMBERED.fullmatch(part.label):
            count = int(found.groupdict().get("count", 0))
            series.setdefault((found["before"], found["after"], count), {})[int(found["number"])] = found["number"]
    for (before, after, count), numbers in series.items():
        # A series starts at 0 or 1. Without a count, only a gap shows.
        first = min(*numbers, 1) if count else min(numbers)
        last = first + count - 1 if count else max(numbers)
        missing = next((number for number in range(first, last + 1) if number not in numbers), None)
        if missing is not None and max(numbers) <= last and (count or first <= 1):
            yield f"{before}{missing:0{len(numbers[min(numbers)])}}{after} is missing."


def partition_of(path: str) -> dict[str, str | None]:
    pairs = (directory.partition("=") for directory in PurePosixPath(path).parts[:-1])
    return {
        _unescaped(name): None if value == NULL_PARTITION else _unescaped(value)
        for name, equals, value in pairs
        if name and equals
    }


def _unescaped(text: str) -> str:
    """Escapes that are not UTF-8 stay as they are written, and do not all become U+FFFD."""
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        return text


def _parts_at(location: Location, receipt: Receipt | None) -> Iterable[Part]:
    if isinstance(location, Snapshot):
        if receipt:
            receipt.name, receipt.files = location.name, {}
        return [Part(location.label, location.reading, snapshot=location)]
    if database := database_at(location):
        return [Part(location.label, database.reading, database=database)]
    if (inside := location.files_inside()) is not None:
        _require_no_table_around(location)
        return _parts_among(inside, location, receipt)
    opened = partial(receipt.open if receipt else seekable, location)
    file = SeekableFile(location.label, opened())
    if (inside := members_of(file)) is not None:
        return _parts_among(inside, location, None)
    require_none_beside(location, file.read(0, 512))
    is_copy = location.is_stream or location.path is None
    # Whoever names a .tmp file has probably finished it.
    mark = _UNDER_WAY.fullmatch(PurePosixPath(location.label).name)
    is_under_way = mark is not None and not mark["is_weak"]
    return [Part(location.label, (lambda: duplicate(file.file)) if is_copy else opened, is_under_way=is_under_way)]


def _parts_among(files: list[tuple[str, Location]], whole: Location, receipt: Receipt | None) -> Iterator[Part]:
    """Those of a directory or an archive."""
    _require_plain_files(whole, dict(files))
    for name, file in sorted(files, key=lambda each: each[0]):
        path = PurePosixPath(name)
        label = f"{whole.label.rstrip('/')}/{path}"
        opener = partial(receipt.open, file, name) if receipt else partial(seekable, file)
        if _UNDER_WAY.fullmatch(path.name) and not any(map(_HIDDEN.fullmatch, path.parts[:-1])):
            yield Part(label, opener, is_under_way=True)
        elif not (any(map(_HIDDEN.fullmatch, path.parts)) or _NOT_DATA.fullmatch(path.name)):
            # A partition's value may be anything, as in region=US.OK.
            others = (each for each in path.parts if "=" not in each)
            is_passed_over = any(each.startswith("_") or _NOT_DATA.fullmatch(each) for each in others)
            if not is_passed_over:
                require_no_log(file)
            yield Part(label, opener, partition_of(name), is_passed_over=is_passed_over)


def _require_plain_files(location: Location, files: Mapping[str, Location]) -> None:
    """Refuses a directory or an archive whose data files are not its table."""

    def has(pattern: str) -> bool:
        return any(re.search(f"(?:^|/){pattern}", name) for name in files)

    for pattern, kind in _LAKE_TABLES.items():
        if has(pattern):
            raise UnreadableInput(
                f"{location} holds {kind}, whose files include deleted rows.",
                hint="Export its rows." if "Hudi" in kind else "Name the table's own directory, unpacked.",
            )
    if has("_temporary/"):
        raise UnreadableInput(
            f"{location} has files in _temporary, so the job that writes it has not finished.",
            hint="Wait, or run that again.",
        )
    if stray := min(_uncommitted(files), default=None):
        raise UnreadableInput(
            f"{location} has the file {stray}, which by Spark's log is not committed or has been replaced.",
            hint="Wait until the job has ended, and then move such files aside, or name the others.",
        )


def _require_no_table_around(directory: Location) -> None:
    if isinstance(directory, TreeLocation) and (kind := _table_around(directory)):
        raise UnreadableInput(
            f"{directory} belongs to {kind}, of whose files only some may count.",
            "ambiguous-part",
            hint="Give the whole table, or name the files one by one if all of them count.",
        )


def _table_around(directory: TreeLocation) -> str | None:
    """The kind of table that it is a partition of, if that keeps books on its files."""
    with suppress(UnreadableInput, PermissionError):  # The right to list often ends at one's own directory.
        for folder, parent in pairwise([directory, *directory.parents()]):
            # Iceberg keeps the partitions under `data`, and its books beside that.
            is_in_iceberg = folder.name == "data" and (books := parent / "metadata").is_directory
            if is_in_iceberg and any(name.endswith(".metadata.json") for name in books.names()):
                return "an Iceberg table"
            if "=" not in folder.name:
                break
            for log, kind in (("_delta_log", "a Delta table"), ("_spark_metadata", "the table of a Spark stream")):
                if (parent / log).is_directory:
                    return kind
    return None


def _uncommitted(files: Mapping[str, Location]) -> Iterator[str]:
    """A streaming job and Databricks both list the files that count. The latter then lists those that it `removed`.

    Only the names are looked for, so a log of any other layout leads to a refusal.
    """
    streams, jobs, added, removed = (set[str]() for _ in range(4))
    for log in filter(None, map(_SPARK_LOG.fullmatch, files)):
        (jobs if log["job"] else streams).add(log["job"] or log["root"])
        with files[log[0]].reading() as content:
            before, _, after = content.read().decode(errors="replace").partition('"removed"')
        for names, text in ((added, before), (removed, after)):
            names.update(map(unpacked_name, re.findall(r'[/"](part-[^/"]*)"', text)))
    roots = tuple(streams)
    for part in filter(None, map(_SPARK_PART.fullmatch, files)):
        name, must_be_listed = unpacked_name(part["name"]), part["job"] in jobs or part[0].startswith(roots)
        if name in removed or (must_be_listed and name not in added):
            yield part[0]
