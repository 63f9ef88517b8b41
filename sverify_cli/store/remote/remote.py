"""A remote's index and objects. Objects are written first, and creating the next index makes them visible.

Nobody takes a lock. An object's name starts with the number of prunes that its writer had seen. A prune first creates
its index, which every push under way then loses to, and removes only objects from before it. So it never takes one
that a later index can name. Indexes are never removed, or a slow push could take a number again.
"""

import io
import os
import re
import threading
import uuid
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Self

from sverify_cli.errors import Damaged, UsageError
from sverify_cli.locations.location import Absent, TreeLocation
from sverify_cli.store.checksummed import checksummed_json, parse_checksummed
from sverify_cli.store.entry import DataFile
from sverify_cli.store.journal import EVENT_NAME
from sverify_cli.store.names import NAME
from sverify_cli.store.remote.backends import DamagedRemote, backend_of
from sverify_cli.store.remote.tables import Kept, State, checked, sha256

INDEXES, OBJECTS = "sverify-index", "sverify-objects"
LINK = "links/"
"""Before the path of a data file that is too large for a pack. That member holds the name of its object."""
PACK_SIZE = 2 << 20
_LARGEST_READ_WHOLE = 64 << 20
_LAST_INDEX = 10**12 - 1
_INDEX_NAME = re.compile(r"[0-9]{12}\.json")
_OBJECT_NAME = re.compile(r"([0-9]{1,12})-([0-9a-f]{64})")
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
    """The objects that hold `SETTINGS`, `SQL`, `KEPT`, and in `JOURNAL` the paths of the journal's files."""
    packs: dict[str, int] = field(default_factory=dict)
    """The size of each, oldest first."""

    @classmethod
    def parse(cls, stored: dict[str, Any]) -> Self:
        state = State(*(stored["state"][each.name] for each in fields(State)))
        listed = cls(state, stored["access"], stored["notes"], stored["packs"])
        numbers = (state.sequence, state.version, listed.access, *listed.packs.values())
        if not (
            NAME.fullmatch(state.name)
            and _UUID.fullmatch(state.table_id)
            and all(type(number) is int and number >= 0 for number in numbers)
            and listed.access in (0o777, 0o770, 0o700)
            and all(map(_OBJECT_NAME.fullmatch, [*listed.notes.values(), *listed.packs]))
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
    def __init__(self, location: TreeLocation, spool: IO[bytes]) -> None:
        self.location, self.backend = location, backend_of(location)
        self._spool, self._lock = spool, threading.Lock()
        self._packs: dict[str, dict[str, tuple[int, int]]] = {}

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
        with self.reading(name := index_file(number)) as file, self.blamed():
            stored = parse_checksummed(file.read(_LARGEST_READ_WHOLE), Path(name))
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
            self.backend.write(index_file(index.number), [content], exclusive=True)
        except FileExistsError:
            if self.index(index.number) != index:  # A request whose answer was lost is sent again, and meets itself.
                raise

    def objects_up_to(self, prunes: int) -> set[str]:
        """With the drafts that killed pushes have left."""
        found = ((name, _OBJECT_NAME.match(name.rpartition("/")[2])) for name in self.backend.walk(OBJECTS))
        return {name for name, parts in found if parts and int(parts[1]) <= prunes}

    def chunks(self, name: str, checksum: str, most: int) -> Iterator[bytes]:
        with self.reading(name) as file:
            yield from checked(file, checksum, most, lambda fault: self.damaged(name, fault))

    def read(self, name: str) -> bytes:
        return b"".join(self.chunks(name, name[-64:], _LARGEST_READ_WHOLE))

    def members(self, pack: str, content: bytes | None = None) -> Mapping[str, tuple[int, int]]:
        """Where each is in the spool. A pack is fetched once, unless it was just made of this `content`."""
        with self._lock:
            if pack not in self._packs:
                self._packs[pack] = dict(self._spooled(pack, content or self.read(pack)))
                self._spool.flush()
            return self._packs[pack]

    def _spooled(self, pack: str, content: bytes) -> Iterator[tuple[str, tuple[int, int]]]:
        try:
            members = (archive := zipfile.ZipFile(io.BytesIO(content))).infolist()
            if any(each.compress_type for each in members) or sum(each.compress_size for each in members) > len(
                content
            ):
                raise ValueError
            for member in members:
                yield member.filename, (self._spool.tell(), self._spool.write(archive.read(member)))
        except (zipfile.BadZipFile, ValueError, RuntimeError, EOFError):
            raise self.damaged(pack, "is not a valid pack") from None

    def member(self, pack: str, path: str) -> bytes:
        start, size = self.members(pack)[path]
        return os.pread(self._spool.fileno(), size, start)


class RemoteTable:
    """A table as one index lists it."""

    def __init__(self, remote: Remote, listed: Listed) -> None:
        self.remote, self.listed, self.state = remote, listed, listed.state
        self.directory = f"{OBJECTS}/{self.state.name}.{self.state.table_id}"

    def note(self, name: str) -> bytes | None:
        if name not in self.listed.notes:
            return None
        content = self.remote.read(path := f"{self.directory}/{self.listed.notes[name]}")
        with self.remote.blamed():
            stored = parse_checksummed(content, Path(path))
        key, kind = _NOTES[name]
        if not isinstance(stored.get(key), kind):
            raise self.remote.damaged(path, f"is not a table's {name}")
        return content

    @cached_property
    def kept(self) -> Kept:
        with self.remote.blamed():
            kept = Kept.parse(self.note("KEPT"), path := Path(self.directory, self.listed.notes.get("KEPT", "")))
        if kept.oldest_version > self.state.version:
            raise self.remote.damaged(path, "keeps no version")
        return kept

    def events(self) -> set[str]:
        content = self.note("JOURNAL")
        names = map(str, parse_checksummed(content, Path())["events"] if content else ())
        return {f"journal/{name}" for name in names if EVENT_NAME.fullmatch(name)}

    def packs(self) -> list[str]:
        return [f"{self.directory}/{pack}" for pack in self.listed.packs]

    def _holder(self, *paths: str) -> tuple[str, str]:
        """The newest pack that has one of these, and which. Older ones are not fetched."""
        for pack in reversed(self.packs()):
            for path in filter(self.remote.members(pack).__contains__, paths):
                return pack, path
        raise self.remote.damaged(self.directory, f"lacks {paths[0]}")

    def read(self, path: str) -> tuple[bytes, Path]:
        pack, _ = self._holder(path)
        return self.remote.member(pack, path), Path(pack, path)

    def linked(self, pack: str, link: str) -> str:
        if not _OBJECT_NAME.fullmatch(name := self.remote.member(pack, link).decode("latin-1")):
            raise self.remote.damaged(pack, "is not a valid pack")
        return f"{self.directory}/{name}"

    def chunks(self, file: DataFile) -> Iterable[bytes]:
        pack, path = self._holder(file.path, LINK + file.path)
        if path != file.path:
            return self.remote.chunks(self.linked(pack, path), file.sha256, file.size)
        if sha256(content := self.remote.member(pack, path)) != file.sha256:
            raise self.remote.damaged(f"{pack}/{path}", "fails its checksum")
        return [content]

    def objects(self) -> set[str]:
        """All that it needs."""
        links = ((pack, path) for pack in self.packs() for path in self.remote.members(pack) if path.startswith(LINK))
        notes = (f"{self.directory}/{name}" for name in self.listed.notes.values())
        return {*notes, *self.packs(), *(self.linked(*link) for link in links)}


def index_file(number: int) -> str:
    return f"{INDEXES}/{_LAST_INDEX - number:012}.json"


def journal_note(events: Iterable[str]) -> bytes:
    return checksummed_json({"events": sorted(path.removeprefix("journal/") for path in events)})[0]


def packed(members: Iterable[tuple[str, bytes]]) -> Iterator[bytes]:
    """ZIP files of about `PACK_SIZE`. The same members give the same bytes."""
    remaining = iter(members)
    while True:
        with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
            for path, member in remaining:
                archive.writestr(zipfile.ZipInfo(path), member)
                if content.tell() >= PACK_SIZE:
                    break
        if not archive.namelist():
            return
        yield content.getvalue()
