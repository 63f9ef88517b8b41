"""A copy of a project in a directory or a bucket. docs/remotes.md states its layout, which is a stored format.

Objects are written first, and creating the next index makes them visible. Nobody takes a lock. An object's name starts
with the number of prunes that its writer had seen. A prune first creates its index, which every push under way then
loses to, and removes only objects from before it. So it never takes one that a later index can name. Indexes are never
removed, or a slow push could take a number again.
"""

import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Self, TypeVar

from sverify_cli.errors import Damaged, UsageError
from sverify_cli.events import progress
from sverify_cli.locations.local import LocalFile
from sverify_cli.locations.location import Absent, TreeLocation
from sverify_cli.locations.s3 import StoredObject
from sverify_cli.store import fs
from sverify_cli.store.entry import DataFile
from sverify_cli.store.journal import EVENT_NAME
from sverify_cli.store.log import DiskLog, Kept, Stored, checksummed_json, if_intact, parse_checksummed
from sverify_cli.store.names import NAME
from sverify_cli.store.replica import File, History, LocalTable, State, checked

INDEXES, OBJECTS = "sverify-index", "sverify-objects"
_LARGEST_READ_WHOLE = 64 << 20
_LAST_INDEX = 10**12 - 1
_INDEX_NAME = re.compile(r"[0-9]{12}\.json")
_OBJECT_PATH = re.compile(r"(?P<directory>[^/]+/[^/]+)/(?P<prunes>[0-9]{1,12})-(?P<key>[^/]+)")
_NOTE_NAME = re.compile(r"[0-9]{1,12}-[0-9a-f]{64}")
_ENTRY_KEY = re.compile(r"([0-9]{1,12})\.[0-9a-f]{64}")
_UUID = re.compile(r"[0-9a-f-]{32,36}")
# For each note, a key that it must have and its type.
NOTES = {
    "SETTINGS": ("settings", dict),
    "SQL": ("view_file", dict),
    "KEPT": ("oldest_version", int),
    "JOURNAL": ("events", list),
}
_TRANSFERS = 8  # They wait on a disk or a network, so the number of cores does not matter.
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def several_at_a_time(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    with ThreadPoolExecutor(_TRANSFERS) as pool:
        return list(pool.map(work, items))


@contextmanager
def with_progress(label: str, files: Mapping[str, File]) -> Iterator[dict[str, Iterable[bytes]]]:
    def advancing(file: File) -> Iterator[bytes]:
        for chunk in file.chunks:
            yield chunk
            advance(len(chunk))

    with progress(label, sum(file.size for file in files.values())) as advance:
        yield {name: advancing(file) for name, file in files.items()}


def _put_all(files: Mapping[Path, Iterable[bytes]], *, exclusive: bool = False) -> None:
    """Durably. All are on their way to the disk before the first is synced, which makes one wait of many."""
    suffix, directories = f".{os.urandom(4).hex()}.tmp", {path.parent for path in files}
    drafts = {path: path.with_name(path.name + suffix) for path in files}
    for directory in directories:
        fs.make_directory(directory)
    try:
        several_at_a_time(lambda path: fs.write(drafts[path], files[path], flushing=True), files)
        several_at_a_time(fs.sync, drafts.values())
        for path, draft in drafts.items():
            (fs.link_new if exclusive else fs.rename)(draft, path)
    finally:
        for draft in drafts.values():
            fs.remove(draft)
    for directory in directories:
        fs.sync(directory)


def receive(log: DiskLog, files: Mapping[str, File], access: int) -> None:
    """Put a remote's files in a table's directory. Its data gets no permission that `access` lacks."""
    access &= fs.access_to(log.path("data"))
    fs.make_directory(log.directory / "data")
    fs.restrict(log.directory / "data", access)
    with with_progress(f"fetching {log.name}", files) as chunks:
        _put_all({log.directory / path: each for path, each in chunks.items()})
    for path in (path for path in files if path.startswith("data/")):
        fs.restrict(log.directory / path, access)


@dataclass(frozen=True)
class Listed:
    """What an index says of one table."""

    state: State
    access: int = 0o777
    notes: dict[str, str] = field(default_factory=dict)
    """The objects that hold `SETTINGS`, `SQL`, `KEPT`, and in `JOURNAL` the names of the journal's files."""

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> Self:
        state = State(*(stored["state"][each.name] for each in fields(State)))
        access, notes = stored["access"], stored["notes"]
        checksums = {note: name[-64:] for note, name in notes.items()}
        if not (
            NAME.fullmatch(state.name)
            and _UUID.fullmatch(state.table_id)
            and all(type(number) is int and number >= 0 for number in (state.sequence, state.version, access))
            and access in (0o777, 0o770, 0o700)
            and all(map(_NOTE_NAME.fullmatch, notes.values()))
            and (state.settings, state.sql) == (checksums.get("SETTINGS"), checksums.get("SQL"))
        ):
            raise ValueError
        return cls(state, access, notes)


@dataclass(frozen=True)
class Index:
    id: str
    """The remote's own, wherever it is moved."""
    number: int = 0
    """0 before the first push."""
    prunes: int = 0
    tables: dict[str, Listed] = field(default_factory=dict)
    """By their names in lower case."""


class _Directory:
    def __init__(self, location: TreeLocation) -> None:
        self._location, self._root = location, Path(location.path or "").resolve()

    def _path(self, name: str) -> Path:
        """Whoever can write to the remote must not be able to lead us elsewhere, or to leave us waiting on a pipe."""
        path = self._root / name
        if Path(os.path.realpath(path)) != path or path.is_fifo():
            raise Damaged(f"{self._location}/{name}", "is or lies behind a link or a pipe")
        return path

    def reading(self, name: str) -> IO[bytes]:
        return LocalFile(str(path := self._path(name)), path).reading()

    def names(self, directory: str) -> Iterable[str]:
        return fs.names(self._path(directory))

    def walk(self, directory: str) -> list[str]:
        paths = [f"{directory}/{name}" for name in self.names(directory)]
        is_directory = fs.is_real_directory
        return [file for path in paths for file in (self.walk(path) if is_directory(self._root / path) else [path])]

    def restrict(self, directory: str, access: int) -> None:
        fs.make_directory(path := self._path(directory))
        fs.restrict(path, access & fs.access_to(path))

    def write(self, files: Mapping[str, Iterable[bytes]], *, exclusive: bool = False) -> None:
        _put_all({self._path(name): chunks for name, chunks in files.items()}, exclusive=exclusive)

    def remove(self, name: str) -> None:
        fs.remove(self._path(name))


class _Prefix:
    def __init__(self, root: StoredObject) -> None:
        self._root = root

    def reading(self, name: str) -> AbstractContextManager[IO[bytes]]:
        return (self._root / name).reading()

    def names(self, directory: str) -> Iterable[str]:
        return (self._root / directory).names_in_order(page_size=10)

    def walk(self, directory: str) -> list[str]:
        return [f"{directory}/{name}" for name, _ in (self._root / f"{directory}/").files_inside() or ()]

    def restrict(self, directory: str, access: int) -> None:
        """Who may read is up to the bucket's policy."""

    def write(self, files: Mapping[str, Iterable[bytes]], *, exclusive: bool = False) -> None:
        def send(name: str) -> None:
            with TemporaryFile() as file:  # Nothing is sent before its last chunk has passed the check.
                file.writelines(files[name])
                file.seek(0)
                (StoredObject.create if exclusive else StoredObject.upload)(self._root / name, file)

        several_at_a_time(send, files)

    def remove(self, name: str) -> None:
        (self._root / name).remove()


class Remote:
    def __init__(self, location: TreeLocation) -> None:
        self.location = location
        self.files = _Prefix(location) if isinstance(location, StoredObject) else _Directory(location)

    def label(self, name: str) -> str:
        return f"{self.location}/{name}"

    def owns(self, path: str) -> bool:
        return path.startswith((self.label(INDEXES), self.label(OBJECTS)))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Damage to its files has another cure than damage to the project's."""
        try:
            yield
        except Damaged as error:
            if self.owns(error.path):
                error.hint = "Push a project that is whole to a new remote."
            raise

    @contextmanager
    def _opened(self, name: str) -> Iterator[IO[bytes]]:
        try:
            with self.files.reading(name) as file:
                yield file
        except Absent:
            raise Damaged(self.label(name), "is missing") from None

    def chunks(self, name: str, size: int) -> Iterator[bytes]:
        """For a file whose name ends in its SHA-256."""
        with self._opened(name) as file:
            yield from checked(file, self.label(name), name[-64:], size)

    def read(self, name: str) -> Stored:
        """For a file that carries its own checksum."""
        with self._opened(name) as file:
            return file.read(_LARGEST_READ_WHOLE), self.label(name)

    def newest(self) -> int:
        """Names count down, so the newest index is the first of a listing however many there are."""
        name = next(filter(_INDEX_NAME.fullmatch, self.files.names(INDEXES)), None)
        return _LAST_INDEX - int(name[:12]) if name else 0

    def index(self, number: int) -> Index:
        if number == 0:
            is_file = self.location.path and self.location.path.is_file()
            if is_file or any(name not in (INDEXES, OBJECTS, "lost+found") for name in self.files.names("")):
                hint = "Name a new directory."
                raise UsageError(f"{self.location} is not a remote, and not empty.", "not-a-remote", hint=hint)
            return Index(str(uuid.uuid4()))
        stored = parse_checksummed(*self.read(name := index_file(number)))
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            tables = {each.state.name.lower(): each for each in map(Listed.parse, stored["tables"])}
            if stored["number"] == number and type(stored["prunes"]) is int and _UUID.fullmatch(stored["id"]):
                return Index(stored["id"], number, stored["prunes"], tables)
        raise Damaged(self.label(name), "is not a valid index")

    def publish(self, index: Index) -> None:
        """Raises FileExistsError if another push has taken its number."""
        content = checksummed_json(asdict(index) | {"tables": list(map(asdict, index.tables.values()))})
        self.files.write({index_file(index.number): [content]}, exclusive=True)

    def objects(self, directory: str, prunes: int) -> dict[str, tuple[str, str]]:
        """The table's directory and the key of each, killed pushes' drafts too. Of two copies, the newer is last."""
        found = filter(None, map(_OBJECT_PATH.fullmatch, self.files.walk(directory)))
        in_order = sorted(found, key=lambda path: int(path["prunes"]))
        return {path[0]: (path["directory"], path["key"]) for path in in_order if int(path["prunes"]) <= prunes}


class RemoteTable:
    """A table as one index lists it. Its directory is listed only if more than a note is wanted."""

    def __init__(self, remote: Remote, listed: Listed, prunes: int) -> None:
        self.remote, self.listed, self._prunes = remote, listed, prunes
        self.state, self.access = listed.state, listed.access
        self.directory = f"{OBJECTS}/{self.state.name}.{self.state.table_id}"

    @cached_property
    def _objects(self) -> dict[str, str]:
        """By key, the newest copy: a prune under way may be about to remove an older one."""
        return {key: path for path, (_, key) in self.remote.objects(self.directory, self._prunes).items()}

    def _path(self, key: str) -> str:
        if key not in self._objects:
            raise Damaged(self.remote.label(f"{self.directory}/*-{key}"), "is missing")
        return self._objects[key]

    def note(self, name: str) -> bytes | None:
        if name not in self.listed.notes:
            return None
        path, (key, kind) = f"{self.directory}/{self.listed.notes[name]}", NOTES[name]
        content = b"".join(self.remote.chunks(path, _LARGEST_READ_WHOLE))
        if not isinstance(parse_checksummed(content, self.remote.label(path)).get(key), kind):
            raise Damaged(self.remote.label(path), f"is not a table's {name}")
        return content

    @cached_property
    def kept(self) -> Kept:
        path = self.remote.label(f"{self.directory}/{self.listed.notes.get('KEPT')}")
        if (kept := Kept.parse(self.note("KEPT"), path)).oldest_version > self.state.version:
            raise Damaged(path, "keeps no version")
        return kept

    @cached_property
    def events(self) -> set[str]:
        return set(filter(EVENT_NAME.fullmatch, map(str, if_intact(self.note("JOURNAL")).get("events", ()))))

    def read_events(self, names: set[str]) -> dict[str, File]:
        def read(name: str) -> File:
            parse_checksummed(*(stored := self.remote.read(self._path(name))))
            return File.of(stored[0], name)

        return {f"journal/{file.key}": file for file in several_at_a_time(read, names)}

    def entries(self, first: int) -> list[Stored]:
        """From this one on. The chain tells them from those of a push that was killed or lost a race."""
        keys = filter(None, map(_ENTRY_KEY.fullmatch, self._objects))
        paths = [self._objects[key[0]] for key in keys if int(key[1]) >= first]
        fetched = dict(zip(paths, several_at_a_time(self.remote.read, paths), strict=True))
        chain, checksum = [], self.state.entry
        for sequence in range(self.state.sequence, first - 1, -1):
            path = self._path(entry_key(sequence, checksum))
            chain.append(fetched.get(path) or self.remote.read(path))
            checksum = parse_checksummed(*chain[-1]).get("previous", "")
        return chain[::-1]

    def history(self, ours: LocalTable | None = None) -> History:
        """What `ours` has of it is not fetched."""
        own = ours.entries() if ours else []
        return History([*own, *self.entries(len(own))], self.state)

    def chunks(self, file: DataFile) -> Iterator[bytes]:
        yield from self.remote.chunks(self._path(file.sha256), file.size)


def index_file(number: int) -> str:
    return f"{INDEXES}/{_LAST_INDEX - number:012}.json"


def entry_key(sequence: int, checksum: str) -> str:
    return f"{sequence}.{checksum}"
