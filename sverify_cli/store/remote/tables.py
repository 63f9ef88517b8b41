"""A table as both sides of a push or a pull know it, and which files it consists of."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Self

from sverify_cli.errors import Damaged, NotFound
from sverify_cli.events import Advance, progress
from sverify_cli.store import fs
from sverify_cli.store.checksummed import checksummed_json, parse_checksummed
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.disk_log import DiskLog, entry_file, parse_entry
from sverify_cli.store.entry import DataFile, Entry
from sverify_cli.store.journal import EVENT_NAME, is_expired

Reader = Callable[[str], tuple[bytes, Path]]
"""Gives a small file of a table, and the path by which an error is to name it."""
_CHUNK = 1 << 20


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


@dataclass(frozen=True)
class Kept:
    """What `KEPT` says."""

    oldest_version: int = 0
    files: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, content: bytes | None, path: Path) -> Self:
        stored = {} if content is None else parse_checksummed(content, path)
        kept = cls(stored.get("oldest_version", 0), stored.get("files", {}))
        if not (isinstance(kept.oldest_version, int) and isinstance(kept.files, dict)):
            raise Damaged(path, "is not a record of this store")
        return kept

    def content(self) -> bytes:
        return checksummed_json({"oldest_version": self.oldest_version, "files": self.files})[0]


class History:
    """A table's entries from the first on, as they are stored and with their chain checked."""

    def __init__(self, last: int, read: Reader) -> None:
        self.entries: list[Entry] = []
        self._stored: list[tuple[bytes, Path]] = []
        with progress("reading the log", last + 1) as advance:
            for sequence in range(last + 1):
                self._add(*read(entry_file(sequence)))
                advance(1)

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
    def of(cls, state: State, read: Reader) -> Self:
        head = (history := cls(state.sequence, read)).entries[-1]
        if (head.table_id, head.version, head.checksum) != (state.table_id, state.version, state.entry):
            raise Damaged(history._stored[-1][1], "is not the table's newest entry")
        return history

    def log_files(self, after: State | None = None) -> dict[str, bytes]:
        first = after.sequence + 1 if after else 0
        return {entry_file(number): content for number, (content, _) in enumerate(self._stored[first:], first)}

    def data_files(self, kept: Kept, up_to: State | None = None) -> dict[str, DataFile]:
        """Those that the kept versions need, by path."""
        files: dict[str, DataFile] = {}
        for entry in self.entries[: up_to.sequence + 1 if up_to else None]:
            if entry.version >= kept.oldest_version:
                for file in self.as_kept(entry, kept).files(with_change=entry.version > kept.oldest_version):
                    if files.setdefault(file.path, file).sha256 != file.sha256:
                        raise Damaged(self._stored[entry.sequence][1], f"gives {file.path} another checksum")
        return files

    def as_kept(self, entry: Entry, kept: Kept) -> Entry:
        is_rewritten = entry.checksum in kept.files
        return parse_entry(*self._stored[entry.sequence], entry.sequence, kept.files) if is_rewritten else entry

    def spliced(self, old: Kept, new: Kept, after: int) -> Kept:
        """For the side that has `old`: it keeps what it kept, and versions beyond `after` rest on the other's files."""
        sources = ((entry.checksum, new if entry.version > after else old) for entry in self.entries)
        return Kept(old.oldest_version, {entry: kept.files[entry] for entry, kept in sources if entry in kept.files})


def _follows(entry: Entry, previous: Entry) -> bool:
    return (entry.previous, entry.table_id) == (
        previous.checksum,
        previous.table_id,
    ) and entry.version > previous.version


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
        with suppress(Damaged):  # As for any reader, a damaged or outdated one is as good as none.
            if parse_checksummed(sql := self.log.file("SQL") or b"", Path()).get("entry") == head.checksum:
                notes["SQL"] = sql
        return head, notes

    def read(self, file: str) -> tuple[bytes, Path]:
        if (content := self.log.file(file)) is None:
            raise Damaged(self.log.path(file), "is missing")
        return content, self.log.path(file)

    @cached_property
    def history(self) -> History:
        return History.of(self.state, self.read)

    def chunks(self, file: DataFile) -> Iterator[bytes]:
        path = self.log.path(file.path)
        try:
            with path.open("rb") as opened:
                yield from checked(opened, file.sha256, file.size, lambda fault: Damaged(path, fault))
        except FileNotFoundError:
            raise Damaged(path, "is missing") from None

    def events(self) -> set[str]:
        """The files of its journal."""
        return {f"journal/{name}" for name in self.log.listed("journal") if EVENT_NAME.fullmatch(name)}

    def unexpired(self, events: set[str]) -> set[str]:
        """Without those that gc has removed here, or would."""
        if not events:
            return events
        oldest = self.log.find(self.kept.oldest_version, self.log.load(self.state.sequence))
        sequence = oldest.sequence if oldest else 0
        return {path for path in events if not is_expired(Path(path).name, sequence)} | (events & self.events())


def sound_events(events: dict[str, bytes | None]) -> dict[str, bytes]:
    """A damaged one is passed over, as it is by whoever reads the journal."""
    sound = {}
    for path, content in sorted(events.items()):
        with suppress(Damaged):
            parse_checksummed(whole := content or b"", Path())
            sound[path] = whole
    return sound


def local_tables(project: ProjectDirectory) -> dict[str, LocalTable]:
    """By their names in lower case, since no two may differ in case alone."""

    def read() -> dict[str, LocalTable]:
        tables = {}
        for name in project.names():
            with suppress(NotFound):
                tables[name.lower()] = LocalTable(project.unchecked_log(name))
        return tables

    return project.at_one_moment(read)
