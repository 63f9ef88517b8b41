"""A table as both sides of a push or a pull know it, and which files it consists of."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Literal, Self, TypeVar

from sverify_cli.errors import Damaged, NotFound
from sverify_cli.events import Advance
from sverify_cli.store import fs
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import DataFile, Entry
from sverify_cli.store.journal import EVENT_NAME, is_expired
from sverify_cli.store.log import DiskLog, Kept, entry_file, parse_checksummed, parse_entry

Stored = tuple[bytes, Path]
"""A small file of a table, and the path by which an error is to name it."""
_CHUNK = 1 << 20
_TRANSFERS = 8  # They wait on a disk or a network, so the number of cores does not matter.
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def several_at_a_time(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    with ThreadPoolExecutor(_TRANSFERS) as pool:
        return list(pool.map(work, items))


def write_all(files: Mapping[Path, Iterable[bytes]]) -> None:
    several_at_a_time(lambda path: fs.write_flushing(path, files[path]), files)
    several_at_a_time(fs.sync, files)


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def checked(file: IO[bytes], checksum: str, most: int, damaged: Callable[[str], Damaged]) -> Iterator[bytes]:
    """A file's bytes. They may be used only once they have come to their end without an error."""
    hashed = hashlib.sha256()
    while most >= 0 and (chunk := file.read(_CHUNK)):
        hashed.update(chunk)
        most -= len(chunk)
        yield chunk
    if most < 0 or hashed.hexdigest() != checksum:
        raise damaged("fails its checksum")


def advancing(chunks: Iterable[bytes], advance: Advance) -> Iterator[bytes]:
    for chunk in chunks:
        yield chunk
        advance(len(chunk))


@dataclass(frozen=True)
class State:
    """What tells whether someone has written to a table. A gc does not change it."""

    name: str
    table_id: str
    sequence: int
    version: int
    entry: str
    """The checksum of the newest entry."""
    settings: str | None
    sql: str | None
    """The SHA-256 of `SQL`, as the one before is of `SETTINGS`."""


class History:
    """A table's entries from the first on, as they are stored and with their chain checked."""

    def __init__(self, stored: Iterable[Stored]) -> None:
        self.entries: list[Entry] = []
        self._stored: list[Stored] = []
        for content, path in stored:
            self._add(content, path)

    def _add(self, content: bytes, path: Path) -> None:
        entry = parse_entry(content, path, len(self.entries), {})
        named = {file.path for file in entry.named_files}
        if type(entry.version) is not int or not all(file.path in named for file in entry.contents.files):
            raise Damaged(path, "is not a valid log entry")
        if self.entries and not _follows(entry, self.entries[-1]):
            raise Damaged(path, "does not follow the entry before it")
        self.entries.append(entry)
        self._stored.append((content, path))

    @classmethod
    def of(cls, state: State, stored: Iterable[Stored]) -> Self:
        head = (history := cls(stored)).entries[-1]
        if (head.table_id, head.version, head.checksum) != (state.table_id, state.version, state.entry):
            raise Damaged(history._stored[-1][1], "is not the table's newest entry")
        return history

    def after(self, state: State | None) -> list[tuple[Entry, bytes]]:
        entries = self.entries[state.sequence + 1 if state else 0 :]
        return [(entry, self._stored[entry.sequence][0]) for entry in entries]

    def data_files(self, kept: Kept, up_to: State | None = None) -> dict[str, DataFile]:
        """Those that the kept versions need, by path."""
        files: dict[str, DataFile] = {}
        for entry in self.entries[: up_to.sequence + 1 if up_to else None]:
            if entry.version >= (start := kept.start_of(entry.version)):
                for file in self.as_kept(entry, kept).files(with_change=entry.version > start):
                    if files.setdefault(file.path, file).sha256 != file.sha256:
                        raise Damaged(self._stored[entry.sequence][1], f"gives {file.path} another checksum")
        return files

    def as_kept(self, entry: Entry, kept: Kept) -> Entry:
        is_rewritten = entry.checksum in kept.files
        return parse_entry(*self._stored[entry.sequence], entry.sequence, kept.files) if is_rewritten else entry

    def joined(self, old: Kept, new: Kept, after: int, by: Literal["push", "prune", "pull"]) -> Kept:
        """For the side that has `old`, once it gets the versions beyond `after` from the side that has `new`.

        Only a prune gives up a version. It and a pull move the later ones to the files of the side that has forgotten
        one, or the next write would be a patch on the forgotten rows.
        """
        runs: list[tuple[int, int]] = []
        files, takes_new = {}, False
        for entry in self.entries:
            version = entry.version
            if by != "push" and old.has(version) != new.has(version):
                takes_new = old.has(version)
            limits = [new] if version > after else [old, new] if by == "prune" else [old]
            if (start := max(kept.start_of(version) for kept in limits)) <= version:
                runs.append((runs.pop()[0] if runs and start < version else start, version))
                source = new if version > after or (takes_new and new.has(version)) else old
                if entry.checksum in source.files:
                    files[entry.checksum] = source.files[entry.checksum]
        return Kept(runs[-1][0], files, tuple(runs[:-1]))


def _follows(entry: Entry, previous: Entry) -> bool:
    is_chained = entry.previous == previous.checksum and entry.table_id == previous.table_id
    return is_chained and entry.version > previous.version


class LocalTable:
    """A table of the project, as it was at one moment. No lock is held, so its files may go at any time."""

    def __init__(self, log: DiskLog) -> None:
        self.log = log
        while (found := self._read()) != self._read():
            pass
        head, self.notes = found
        settings, sql = (sha256(self.notes[file]) if file in self.notes else None for file in ("SETTINGS", "SQL"))
        self.state = State(log.name, head.table_id, head.sequence, head.version, head.checksum, settings, sql)
        self.kept = Kept.parse(self.notes.get("KEPT"), log.path("KEPT"))
        self.access = fs.access_to(log.path("data"))

    def _read(self) -> tuple[Entry, dict[str, bytes]]:
        head = self.log.head()
        self.log.settings()
        notes = {file: content for file in ("SETTINGS", "KEPT") if (content := self.log.file(file)) is not None}
        if parsed(sql := self.log.file("SQL") or b"").get("entry") == head.checksum:
            notes["SQL"] = sql  # As for any reader, a damaged or outdated one is as good as none.
        return head, notes

    def read(self, file: str) -> Stored:
        if (content := self.log.file(file)) is None:
            raise Damaged(self.log.path(file), "is missing")
        return content, self.log.path(file)

    def entries(self) -> list[Stored]:
        return [self.read(entry_file(sequence)) for sequence in range(self.state.sequence + 1)]

    @cached_property
    def history(self) -> History:
        return History.of(self.state, self.entries())

    def chunks(self, file: DataFile) -> Iterator[bytes]:
        path = self.log.path(file.path)
        try:
            with path.open("rb") as opened:
                yield from checked(opened, file.sha256, file.size, lambda fault: Damaged(path, fault))
        except FileNotFoundError:
            raise Damaged(path, "is missing") from None

    def events(self) -> set[str]:
        """The names of its journal's files."""
        return set(filter(EVENT_NAME.fullmatch, self.log.listed("journal")))

    def read_events(self, names: set[str]) -> dict[str, bytes]:
        """A damaged one is passed over, as it is by whoever reads the journal."""
        return {name: content for name in names if parsed(content := self.log.file(f"journal/{name}") or b"")}

    def unexpired(self, events: set[str]) -> set[str]:
        """Without those that gc has removed here, or would."""
        if not events:
            return events
        oldest = self.log.find(self.kept.first, self.log.load(self.state.sequence))
        sequence = oldest.sequence if oldest else 0
        return {name for name in events if not is_expired(name, sequence)} | (events & self.events())


def parsed(content: bytes | None) -> dict[str, Any]:
    """What a checksummed file says, or nothing if it is missing or damaged."""
    with suppress(Damaged):
        return parse_checksummed(content or b"", Path())
    return {}


def local_tables(project: ProjectDirectory) -> dict[str, LocalTable]:
    """By their names in lower case, since no two may differ in case alone."""

    def read() -> dict[str, LocalTable]:
        tables = {}
        for name in project.names():
            with suppress(NotFound):
                tables[name.lower()] = LocalTable(project.unchecked_log(name))
        return tables

    return project.at_one_moment(read)
