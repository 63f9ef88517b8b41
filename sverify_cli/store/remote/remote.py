"""A remote's index and objects. Objects are written first, and creating the next index makes them visible.

Nobody takes a lock. An object's name starts with the number of prunes that its writer had seen. A prune first creates
its index, which every push under way then loses to, and removes only objects from before it. So it never takes one
that a later index can name. Indexes are never removed, or a slow push could take a number again.
"""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Self

from sverify_cli.errors import Damaged, UsageError
from sverify_cli.locations.location import Absent, TreeLocation
from sverify_cli.store.entry import DataFile
from sverify_cli.store.journal import EVENT_NAME
from sverify_cli.store.log import Kept, checksummed_json, parse_checksummed
from sverify_cli.store.names import NAME
from sverify_cli.store.remote.backends import DamagedRemote, backend_of
from sverify_cli.store.remote.tables import History, LocalTable, State, Stored, checked, parsed, several_at_a_time

INDEXES, OBJECTS = "sverify-index", "sverify-objects"
_LARGEST_READ_WHOLE = 64 << 20
_LAST_INDEX = 10**12 - 1
_INDEX_NAME = re.compile(r"[0-9]{12}\.json")
_OBJECT_PATH = re.compile(r"(?P<directory>[^/]+/[^/]+)/(?P<prunes>[0-9]{1,12})-(?P<key>[^/]+)")
_NOTE_NAME = re.compile(r"[0-9]{1,12}-[0-9a-f]{64}")
_ENTRY_KEY = re.compile(r"([0-9]{1,12})\.[0-9a-f]{64}")
_NOTES = {
    "SETTINGS": ("settings", dict),
    "SQL": ("view_file", dict),
    "KEPT": ("oldest_version", int),
    "JOURNAL": ("events", list),
}
"""For each, a key that it must have and its type."""
_UUID = re.compile(r"[0-9a-f-]{32,36}")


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
        listed = cls(state, stored["access"], stored["notes"])
        numbers = (state.sequence, state.version, listed.access)
        if not (
            NAME.fullmatch(state.name)
            and _UUID.fullmatch(state.table_id)
            and all(type(number) is int and number >= 0 for number in numbers)
            and listed.access in (0o777, 0o770, 0o700)
            and all(map(_NOTE_NAME.fullmatch, listed.notes.values()))
            and (state.settings, state.sql) == (listed.checksum_of("SETTINGS"), listed.checksum_of("SQL"))
        ):
            raise ValueError
        return listed

    def checksum_of(self, note: str) -> str | None:
        return self.notes[note][-64:] if note in self.notes else None


@dataclass(frozen=True)
class Index:
    id: str
    """The remote's own, wherever it is moved."""
    number: int = 0
    """0 before the first push."""
    prunes: int = 0
    tables: dict[str, Listed] = field(default_factory=dict)
    """By their names in lower case."""


class Remote:
    def __init__(self, location: TreeLocation) -> None:
        self.location, self.backend = location, backend_of(location)

    def damaged(self, name: object, fault: str) -> DamagedRemote:
        return DamagedRemote(f"{self.location}/{name}", fault)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """For parsing its files, which are known by relative paths as none of the project's is."""
        try:
            yield
        except Damaged as error:
            is_its_own = error.path.startswith((INDEXES, OBJECTS)) and not isinstance(error, DamagedRemote)
            raise self.damaged(error.path, error.fault) if is_its_own else error from None

    @contextmanager
    def reading(self, name: str) -> Iterator[IO[bytes]]:
        try:
            with self.backend.reading(name) as file:
                yield file
        except Absent:
            raise self.damaged(name, "is missing") from None

    def newest(self) -> int:
        """Names count down, so the newest index is the first of a listing however many there are."""
        name = next(filter(_INDEX_NAME.fullmatch, self.backend.names(INDEXES)), None)
        return _LAST_INDEX - int(name[:12]) if name else 0

    def index(self, number: int) -> Index:
        if number == 0:
            is_file = self.location.path and self.location.path.is_file()
            if is_file or any(name not in (INDEXES, OBJECTS, "lost+found") for name in self.backend.names("")):
                raise UsageError(
                    f"{self.location} is not a remote, and not empty.", "not-a-remote", hint="Name a new directory."
                )
            return Index(str(uuid.uuid4()))
        stored = parse_checksummed(*self.read(name := index_file(number)))
        try:
            tables = {each.state.name.lower(): each for each in map(Listed.parse, stored["tables"])}
            if stored["number"] != number or type(stored["prunes"]) is not int or not _UUID.fullmatch(stored["id"]):
                raise ValueError
        except (ValueError, KeyError, TypeError, AttributeError):
            raise self.damaged(name, "is not a valid index") from None
        return Index(stored["id"], number, stored["prunes"], tables)

    def publish(self, index: Index) -> None:
        """Raises FileExistsError if another push has taken its number."""
        content, _ = checksummed_json(asdict(index) | {"tables": list(map(asdict, index.tables.values()))})
        try:
            self.backend.write({index_file(index.number): [content]}, exclusive=True)
        except FileExistsError:
            if self.index(index.number) != index:  # A request whose answer was lost is sent again, and meets itself.
                raise

    def objects(self, directory: str, prunes: int) -> dict[str, tuple[str, str]]:
        """The table's directory and the key of each, killed pushes' drafts too. Of two copies, the newer is last."""
        found = filter(None, map(_OBJECT_PATH.fullmatch, self.backend.walk(directory)))
        in_order = sorted(found, key=lambda path: int(path["prunes"]))
        return {path[0]: (path["directory"], path["key"]) for path in in_order if int(path["prunes"]) <= prunes}

    def chunks(self, name: str, checksum: str, most: int) -> Iterator[bytes]:
        with self.reading(name) as file:
            yield from checked(file, checksum, most, lambda fault: self.damaged(name, fault))

    def read(self, name: str) -> Stored:
        """For a file that carries its own checksum."""
        with self.reading(name) as file:
            return file.read(_LARGEST_READ_WHOLE), Path(name)


class RemoteTable:
    """A table as one index lists it. Its directory is listed only if more than a note is wanted."""

    def __init__(self, remote: Remote, listed: Listed, prunes: int) -> None:
        self.remote, self.listed, self.state, self._prunes = remote, listed, listed.state, prunes
        self.directory = f"{OBJECTS}/{self.state.name}.{self.state.table_id}"

    @cached_property
    def _objects(self) -> dict[str, str]:
        """By key, the newest copy: a prune under way may be about to remove an older one."""
        return {key: path for path, (_, key) in self.remote.objects(self.directory, self._prunes).items()}

    def _path(self, key: str) -> str:
        if key not in self._objects:
            raise self.remote.damaged(f"{self.directory}/*-{key}", "is missing")
        return self._objects[key]

    def note(self, name: str) -> bytes | None:
        if name not in self.listed.notes:
            return None
        path = f"{self.directory}/{self.listed.notes[name]}"
        content = b"".join(self.remote.chunks(path, path[-64:], _LARGEST_READ_WHOLE))
        key, kind = _NOTES[name]
        if not isinstance(parse_checksummed(content, Path(path)).get(key), kind):
            raise self.remote.damaged(path, f"is not a table's {name}")
        return content

    @cached_property
    def kept(self) -> Kept:
        kept = Kept.parse(self.note("KEPT"), path := Path(self.directory, self.listed.notes.get("KEPT", "")))
        if kept.oldest_version > self.state.version:
            raise self.remote.damaged(path, "keeps no version")
        return kept

    @cached_property
    def events(self) -> set[str]:
        return set(filter(EVENT_NAME.fullmatch, map(str, parsed(self.note("JOURNAL")).get("events", ()))))

    def read_events(self, names: set[str]) -> dict[str, bytes]:
        events = several_at_a_time(self.remote.read, map(self._path, names))
        for event in events:
            parse_checksummed(*event)
        return {name: content for name, (content, _) in zip(names, events, strict=True)}

    def entries(self, first: int) -> list[Stored]:
        """From this one on. The chain tells them from those of a push that was killed or lost a race."""
        keys = filter(None, map(_ENTRY_KEY.fullmatch, self._objects))
        paths = [self._objects[key[0]] for key in keys if int(key[1]) >= first]
        fetched = dict(zip(paths, several_at_a_time(self.remote.read, paths), strict=True))
        chain, checksum = [], self.state.entry
        for sequence in range(self.state.sequence, first - 1, -1):
            if (path := self._path(entry_key(sequence, checksum))) not in fetched:
                raise self.remote.damaged(path, "is not a log entry")
            chain.append(fetched[path])
            checksum = parse_checksummed(*chain[-1]).get("previous", "")
        return chain[::-1]

    def history(self, ours: LocalTable | None = None) -> History:
        """What `ours` has of it is not fetched."""
        own = ours.entries() if ours else []
        return History.of(self.state, [*own, *self.entries(len(own))])

    def chunks(self, file: DataFile) -> Iterator[bytes]:
        return self.remote.chunks(self._path(file.sha256), file.sha256, file.size)


def index_file(number: int) -> str:
    return f"{INDEXES}/{_LAST_INDEX - number:012}.json"


def entry_key(sequence: int, checksum: str) -> str:
    return f"{sequence}.{checksum}"
