"""The files that a delivery is read from: named ones, and those in archives or in Spark's and Hive's directories.

Some writers keep books on which files of a directory count. Reading every file would bring back rows that are gone.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise, zip_longest
from operator import attrgetter
from pathlib import PurePosixPath
from threading import BoundedSemaphore, Thread
from typing import IO, TypeVar, cast
from urllib.parse import unquote

from sverify_cli.errors import UnreadableInput, UsageError
from sverify_cli.locations.local import StandardStream
from sverify_cli.locations.locate import locate, require_stdin_once
from sverify_cli.locations.location import (
    SQLITE_SIGNATURE,
    Database,
    Location,
    Snapshot,
    TreeLocation,
    database_at,
    is_wal_database,
)
from sverify_cli.locations.seekable import SeekableFile, duplicate, members_of, seekable, unpacked_name
from sverify_cli.parallel import THREADS
from sverify_cli.words import FilePath, as_list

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
# Without its log, a copy of a SQLite file may lack commits or hold half a transaction. One that is not in use is empty,
# or starts with zeros.
_LOG_SIGNATURES = (b"\x37\x7f\x06", b"\xd9\xd5\x05")


Rows = TypeVar("Rows")


class _HashedFile:
    """A file as it was when it was first opened. A thread hashes it through a descriptor of its own."""

    def __init__(self, location: Location, file: IO[bytes], turns: BoundedSemaphore) -> None:
        self.location, self.status = location, os.fstat(file.fileno())
        self.path = None if location.is_stream else location.path
        """None if what is read is a copy, which nobody else can write to."""
        self.modified = self.status.st_mtime_ns if self.path else location.modified
        self._sha256: str | None = None
        turns.acquire()
        self._thread = Thread(target=self._hash, args=(duplicate(file), turns), daemon=True)
        self._thread.start()

    def _hash(self, file: IO[bytes], turns: BoundedSemaphore) -> None:
        try:
            digest = hashlib.sha256()
            for block in SeekableFile(self.location.label, file).blocks():
                digest.update(block)
            self._sha256 = digest.hexdigest()
        except OSError:  # The reader meets the same fault, and reports it.
            pass
        finally:
            turns.release()

    @property
    def sha256(self) -> str | None:
        self._thread.join()
        return self._sha256

    def require_same(self, status: os.stat_result) -> None:
        """Rows from two states of a file would be those of neither."""
        state = attrgetter("st_size", "st_mtime_ns")
        if self.path and state(status) != state(self.status):
            problem = f"{self.location} changed while it was being read."
            raise UnreadableInput(problem, "input-changed", hint="Run this again when it is whole.")


class Receipt:
    """The name, size and SHA-256 of one location that a write reads. What is never opened has only a name.

    A plain file is hashed from the start, so a receipt that is made before pyarrow is loaded uses the idle cores.
    """

    def __init__(self, location: Location) -> None:
        self.location = location
        self.name = "-" if isinstance(location, StandardStream) else location.label
        self.files: dict[str, _HashedFile] = {}
        """Those that were opened, by their paths inside the location."""
        self._turns = BoundedSemaphore(THREADS)  # A directory may have more files than can be open at once.
        # Closing a descriptor of a SQLite file would drop the lock that its reader holds.
        with suppress(OSError, UnreadableInput):  # The reader meets the same fault, and reports it.
            if location.path and location.path.is_file() and not (location.is_stream or database_at(location)):
                self.open(location).close()

    def open(self, location: Location, inside: str = "") -> IO[bytes]:
        """`seekable`, of the location itself or of the file at a path inside it."""
        with seekable(location) as file:
            if inside not in self.files:
                self.files[inside] = _HashedFile(location, file, self._turns)
            self.files[inside].require_same(os.fstat(file.fileno()))
            return duplicate(file)

    @property
    def size(self) -> int | None:
        return sum(file.status.st_size for file in self.files.values()) if self.files else None

    @property
    def sha256(self) -> str | None:
        """Of a directory, that of the lines which `sha256sum` prints for the files that were read, by name."""
        if "" in self.files:
            return self.files[""].sha256
        lines = "".join(f"{self.files[name].sha256}  {name}\n" for name in sorted(self.files))
        return hashlib.sha256(os.fsencode(lines)).hexdigest() if lines else None

    @property
    def modified(self) -> int | None:
        """The latest modification time, in nanoseconds. A pipe has none."""
        return max((file.modified for file in self.files.values() if file.modified is not None), default=None)

    def require_unchanged(self) -> None:
        """After the last pass. Another file that has taken the name of one since does no harm."""
        for file in self.files.values():
            with suppress(OSError):
                if file.path and os.path.samestat(status := file.path.stat(), file.status):
                    file.require_same(status)


def received(rows: Rows | FilePath | Sequence[FilePath]) -> Rows | list[Receipt]:
    """A receipt for each path. Rows that are in memory have none, and are given back."""
    if not isinstance(rows, str | os.PathLike | list | tuple):
        return cast(Rows, rows)
    require_stdin_once(paths := as_list(rows))
    return [Receipt(locate(path)) for path in paths]


@dataclass(frozen=True, slots=True)
class Part:
    """One file of a delivery. It is open only while it is read, so that there can be any number."""

    label: str
    open: Callable[[], IO[bytes]]
    """Gives a regular file, which the caller closes."""
    partition: Mapping[str, str | None] = field(default_factory=dict)
    """The columns that its directories name, as in `year=2030/`."""
    in_place: Database | Snapshot | None = None
    """Given if it is a table that is read where it is, and not through `open`."""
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
            identity += f"\0{part.in_place.table}" if isinstance(part.in_place, Database) else ""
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
        return [Part(location.label, location.reading, in_place=location)]
    if database := database_at(location):
        return [Part(location.label, database.reading, in_place=database)]
    if (inside := location.files_inside()) is not None:
        if isinstance(location, TreeLocation) and (kind := _table_around(location)):
            raise UnreadableInput(
                f"{location} belongs to {kind}, of whose files only some may count.",
                "ambiguous-part",
                hint="Give the whole table, or name the files one by one if all of them count.",
            )
        return _parts_among(inside, location, receipt)
    opened = partial(receipt.open if receipt else seekable, location)
    file = SeekableFile(location.label, opened())
    if (inside := members_of(file)) is not None:
        return _parts_among(inside, location, None)
    # A lone object is read from a copy, which would be without the log beside it.
    if (
        (head := file.read(0, 512)).startswith(SQLITE_SIGNATURE)
        and isinstance(location, TreeLocation)
        and not location.path
    ):
        _require_no_log(location.parents()[0] / (location.name + ("-wal" if is_wal_database(head) else "-journal")))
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
                _require_no_log(file)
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


def _require_no_log(file: Location) -> None:
    """Refuses a file of a delivery if it is a log that is in use."""
    start = b""
    with suppress(UnreadableInput):  # A reader may have the right to one object alone.
        start = file.held_now(3) if file.label.endswith(("-wal", "-journal")) else b""
    if start in _LOG_SIGNATURES:
        raise UnreadableInput(
            f"{file} is the log of a SQLite database that was in use, and the two cannot be read together from here.",
            hint="Name the database by a path on this machine, or send a copy made by VACUUM INTO in place of both.",
        )
