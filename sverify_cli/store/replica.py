"""A table as both sides of a push or a pull know it, and which files it consists of."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import IO, Literal, Self

from sverify_cli.errors import Damaged, NotFound
from sverify_cli.store import fs
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import DataFile, Entry
from sverify_cli.store.journal import EVENT_NAME, is_expired
from sverify_cli.store.log import DiskLog, Kept, Stored, if_intact, parse_entry

Purpose = Literal["push", "prune", "pull"]
_CHUNK = 1 << 20


@dataclass(frozen=True)
class File:
    """One that is to be sent or fetched."""

    key: str
    """What a remote calls it."""
    size: int
    chunks: Iterable[bytes]

    @classmethod
    def of(cls, content: bytes, key: str | None = None) -> Self:
        return cls(key or hashlib.sha256(content).hexdigest(), len(content), [content])


def checked(file: IO[bytes], path: object, checksum: str, most: int) -> Iterator[bytes]:
    """A file's bytes. They may be used only once they have come to their end without an error."""
    hashed = hashlib.sha256()
    while most >= 0 and (chunk := file.read(_CHUNK)):
        hashed.update(chunk)
        most -= len(chunk)
        yield chunk
    if most < 0 or hashed.hexdigest() != checksum:
        raise Damaged(path, "fails its checksum")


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

    def __init__(self, stored: Sequence[Stored], state: State | None = None) -> None:
        self.stored = stored
        self.entries = [parse_entry(*each, sequence, {}) for sequence, each in enumerate(stored)]
        for previous, entry, (_, path) in zip([None, *self.entries], self.entries, stored, strict=False):
            named = {file.path for file in entry.named_files}
            if type(entry.version) is not int or not all(file.path in named for file in entry.contents.files):
                raise Damaged(path, "is not a valid log entry")
            if previous and not (
                (entry.previous, entry.table_id) == (previous.checksum, previous.table_id)
                and entry.version > previous.version
            ):
                raise Damaged(path, "does not follow the entry before it")
        head = self.entries[-1]
        if state and (head.table_id, head.version, head.checksum) != (state.table_id, state.version, state.entry):
            raise Damaged(stored[-1][1], "is not the table's newest entry")

    def data_files(self, kept: Kept, up_to: State | None = None) -> dict[str, DataFile]:
        """Those that the kept versions need, by path."""
        files: dict[str, DataFile] = {}
        for entry in self.entries[: up_to.sequence + 1 if up_to else None]:
            if entry.version >= (start := kept.start_of(entry.version)):
                for file in self.as_kept(entry, kept).files(with_change=entry.version > start):
                    if files.setdefault(file.path, file).sha256 != file.sha256:
                        raise Damaged(self.stored[entry.sequence][1], f"gives {file.path} another checksum")
        return files

    def as_kept(self, entry: Entry, kept: Kept) -> Entry:
        is_rewritten = entry.checksum in kept.files
        return parse_entry(*self.stored[entry.sequence], entry.sequence, kept.files) if is_rewritten else entry

    def joined(self, old: Kept, new: Kept, after: int, by: Purpose) -> Kept:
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


class LocalTable:
    """A table of the project, as it was at one moment. No lock is held, so its files may go at any time."""

    def __init__(self, log: DiskLog) -> None:
        self.log = log
        while (found := self._read()) != self._read():
            pass
        head, self._notes = found
        checksums = {name: File.of(content).key for name, content in self._notes.items()}
        settings, sql = checksums.get("SETTINGS"), checksums.get("SQL")
        self.state = State(log.name, head.table_id, head.sequence, head.version, head.checksum, settings, sql)
        self.kept = Kept.parse(self._notes.get("KEPT"), log.path("KEPT"))
        self.access = fs.access_to(log.path("data"))
        self.events = set(filter(EVENT_NAME.fullmatch, log.listed("journal")))
        """The names of its journal's files."""

    def _read(self) -> tuple[Entry, dict[str, bytes]]:
        head = self.log.head()
        self.log.settings()
        notes = {file: content for file in ("SETTINGS", "KEPT") if (content := self.log.file(file)) is not None}
        if if_intact(sql := self.log.file("SQL") or b"").get("entry") == head.checksum:
            notes["SQL"] = sql  # As for any reader, a damaged or outdated one is as good as none.
        return head, notes

    def note(self, name: str) -> bytes | None:
        return self._notes.get(name)

    def entries(self) -> list[Stored]:
        return list(map(self.log.stored_entry, range(self.state.sequence + 1)))

    @cached_property
    def history(self) -> History:
        return History(self.entries(), self.state)

    def chunks(self, file: DataFile) -> Iterator[bytes]:
        path = self.log.path(file.path)
        try:
            with path.open("rb") as opened:
                yield from checked(opened, path, file.sha256, file.size)
        except FileNotFoundError:
            raise Damaged(path, "is missing") from None

    def read_events(self, names: set[str]) -> dict[str, File]:
        """A damaged one is passed over, as it is by whoever reads the journal."""
        contents = {name: self.log.file(f"journal/{name}") or b"" for name in names}
        return {f"journal/{name}": File.of(content, name) for name, content in contents.items() if if_intact(content)}

    def unexpired(self, events: set[str]) -> set[str]:
        """Without those that gc has removed here, or would."""
        oldest = self.log.find(self.kept.first, self.log.load(self.state.sequence)) if events else None
        sequence = oldest.sequence if oldest else 0
        return {name for name in events if name in self.events or not is_expired(name, sequence)}


def local_tables(project: ProjectDirectory) -> dict[str, LocalTable]:
    """By their names in lower case, since no two may differ in case alone."""

    def read() -> dict[str, LocalTable]:
        tables = {}
        for name in project.names():
            with suppress(NotFound):
                tables[name.lower()] = LocalTable(project.unchecked_log(name))
        return tables

    return project.at_one_moment(read)
