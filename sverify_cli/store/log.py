"""A table's versions in order, and their files: numbered entries, `HEAD`, `KEPT` and `SETTINGS`.

Each file is JSON that carries its own checksum: the first line holds the SHA-256 of every byte after it.
"""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Self

from sverify_cli.errors import Collected, Damaged, NotFound, TooNew
from sverify_cli.events import notice
from sverify_cli.store import fs
from sverify_cli.store.entry import Entry
from sverify_cli.store.layers import Layers
from sverify_cli.store.names import Back, VersionSpec, stored_moment
from sverify_cli.store.upgrade import upgraded_entry

STORE_FORMAT = 3
"""The one that this release writes. It reads all earlier ones too."""
Stored = tuple[bytes, object]
"""A small file of a table, and the path by which an error is to name it."""


def _with_checksum(body: bytes) -> bytes:
    return b'{"checksum": "%s",\n%s' % (hashlib.sha256(body).hexdigest().encode(), body)


def checksummed_json(fields: dict[str, Any]) -> bytes:
    return _with_checksum(json.dumps({"format": STORE_FORMAT, **fields}, indent=1).removeprefix("{\n").encode() + b"\n")


def parse_checksummed(content: bytes, path: object) -> dict[str, Any]:
    if content != _with_checksum(content.partition(b"\n")[2]):
        raise Damaged(path, "fails its checksum")
    try:
        fields: dict[str, Any] = json.loads(content)
        newer = fields["format"] > STORE_FORMAT
    except (ValueError, KeyError, TypeError):
        raise Damaged(path, "is not a record of this store") from None
    if newer:
        raise TooNew(
            f"{path} has store format {fields['format']} and this release reads up to {STORE_FORMAT}.",
            hint="Upgrade sverify-cli.",
        )
    return fields


def if_intact(content: bytes | None, path: object = "a file of the store") -> dict[str, Any]:
    """What a checksummed file says, or nothing if it is missing or damaged."""
    with suppress(Damaged):
        return parse_checksummed(content or b"", path)
    return {}


@dataclass(frozen=True)
class Kept:
    oldest_version: int = 0
    """All from this one on are kept."""
    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By an entry's checksum, the files that gc has put in place of those that its contents name."""
    earlier: tuple[tuple[int, int], ...] = ()
    """The first and last version of each older run. Those in between were collected before a push could send them."""

    @classmethod
    def parse(cls, content: bytes | None, path: object) -> Self:
        if content is None:
            return cls()
        stored = parse_checksummed(content, path)
        try:
            earlier = tuple((int(first), int(last)) for first, last in stored.get("earlier", ()))
            return cls(int(stored["oldest_version"]), dict(stored.get("files", {})), earlier)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise Damaged(path, "is not a record of this store") from None

    def content(self) -> bytes:
        return checksummed_json(asdict(self))

    @property
    def first(self) -> int:
        return self.earlier[0][0] if self.earlier else self.oldest_version

    def start_of(self, version: int) -> int:
        """Where the run begins that has this version or, if it was collected, the next run."""
        return next((first for first, last in self.earlier if version <= last), self.oldest_version)

    def has(self, version: int) -> bool:
        return version >= self.start_of(version)

    def since(self, version: int, files: dict[str, dict[str, Any]]) -> "Kept":
        earlier = tuple((max(first, version), last) for first, last in self.earlier if last >= version)
        return Kept(max(self.oldest_version, version), files, earlier)


class Log(ABC):
    name: str

    @abstractmethod
    def head(self) -> Entry:
        """The newest entry."""

    @abstractmethod
    def read(self, sequence: int, head: Entry) -> Entry:
        """An entry of the table that `head` belongs to."""

    def kept(self) -> Kept:
        return Kept()

    def settings(self) -> dict[str, Any]:
        """The standing settings, by name. They belong to the table, and to none of its versions."""
        return {}

    def find(self, version: int, head: Entry) -> Entry | None:
        """The entry of a version up to `head`."""
        if version >= head.version:
            return head if version == head.version else None
        # Versions rise by at least one a commit, so where they have no gaps the lowest candidate is the answer.
        low = max(0, head.sequence - (head.version - version))
        if (entry := self.read(low, head)).version < version:
            found = bisect_left(range(head.sequence), version, low, key=lambda each: self.read(each, head).version)
            entry = self.read(found, head)
        return entry if entry.version == version else None

    def at(self, version: VersionSpec | None, head: Entry | None = None) -> Entry:
        """The entry of a version, or of the current one for None."""
        head = head or self.head()
        if isinstance(version, datetime):
            if entry := self.as_of(version, head):
                return entry
            asked, first = stored_moment(version.replace(microsecond=0)), stored_moment(self.read(0, head).moment)
            problem = f"{self.name} has no version as of {asked}: its first is as of {first}."
            raise NotFound(problem, "no-version", hint="Name a later time.")
        if isinstance(version, Back):
            if version.commits <= head.sequence:
                return self.read(head.sequence - version.commits, head) if version.commits else head
            problem = f"{self.name}@v{head.version} has {head.sequence} version(s) before it, not {version.commits}."
        elif entry := head if version is None else self.find(version, head):
            return entry
        else:
            problem = f"{self.name} has no version {version} (up to v{head.version})."
        raise NotFound(problem, "no-version", hint=f"`sverify-cli log {self.name}` lists its versions.")

    def as_of(self, moment: datetime, head: Entry) -> Entry | None:
        """Not a binary search: the clock may have gone backwards between two commits of the first release."""
        return next((entry for entry in self.newest_first(head) if entry.moment <= moment), None)

    def newest_first(self, head: Entry | None = None) -> Iterator[Entry]:
        head = head or self.head()
        yield head
        yield from (self.read(sequence, head) for sequence in reversed(range(head.sequence)))

    def require_kept(self, entry: Entry) -> None:
        if not (kept := self.kept()).has(entry.version):
            which = "oldest" if entry.version < kept.first else "next"
            raise Collected(
                f"the rows of {self.name}@v{entry.version} were removed by gc.",
                hint=f"The {which} version kept is v{kept.start_of(entry.version)}.",
            )


_ENTRY_NAME = re.compile(r"[0-9]{20}\.json")


def entry_file(sequence: int) -> str:
    return f"log/{sequence:020}.json"


def parse_entry(content: bytes, path: object, sequence: int, rewritten: dict[str, dict[str, Any]]) -> Entry:
    stored = parse_checksummed(content, path)
    try:
        if files := rewritten.get(stored["checksum"]):
            stored["contents"] |= files
        entry = Entry.parse(upgraded_entry(stored))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Damaged(path, f"is not a valid log entry ({error})") from None
    if entry.sequence != sequence:
        raise Damaged(path, f"holds entry {entry.sequence}")
    return entry


class DiskLog(Log):
    def __init__(self, name: str, layers: Layers) -> None:
        self.name = name
        self._layers = layers
        self.directory = layers.top / "tables" / name
        """Where its files are written. `path` says where one is read."""
        self._noticed = False
        self._parsed_kept: tuple[bytes | None, Kept] = None, Kept()

    def prepare(self) -> None:
        """Before a write to a table that exists: a stage has no directories for it yet."""
        for part in () if self._layers.top is self._layers.state else ("", "data", "log"):
            fs.make_like(self.directory / part, self.path(part))

    def path(self, file: str) -> Path:
        """Where a file is now or, if it is missing, where it belongs."""
        for directory in self._layers.directories(self.name):
            if fs.exists(path := directory / file):
                break
        return path

    def file(self, file: str) -> bytes | None:
        return self._located(file)[0]

    def stored_entry(self, sequence: int) -> Stored:
        content, path = self._located(entry_file(sequence))
        if content is None:
            raise Damaged(path, "is missing")
        return content, path

    def _located(self, file: str) -> tuple[bytes | None, Path]:
        for directory in self._layers.directories(self.name):
            if (content := fs.read(path := directory / file)) is not None:
                break
        return content, path

    def size(self) -> int:
        return sum(sum(fs.sizes(directory)) for directory in self._layers.directories(self.name))

    def entry_path(self, sequence: int) -> Path:
        return self.path(entry_file(sequence))

    def listed(self, part: str) -> set[str]:
        return {name for directory in self._layers.directories(self.name) for name in fs.names(directory / part)}

    def listed_sequences(self) -> list[int]:
        return sorted(int(name[:20]) for name in self.listed("log") if _ENTRY_NAME.fullmatch(name))

    def head(self) -> Entry:
        with self._layers.reading(self.name):
            return self._layers.at_one_moment(self._head)

    def _head(self) -> Entry:
        while True:
            pointer = self.file("HEAD")
            try:
                return self._head_from(pointer)
            except Damaged:
                # What looks like damage may be a drop, or a drop and an init, between two of our reads.
                if not fs.exists(self.path("")):
                    raise self._dropped() from None
                if self.file("HEAD") == pointer:
                    raise

    def _head_from(self, pointer: bytes | None) -> Entry:
        if newest := if_intact(pointer, self.directory):
            if (entry := self.load(newest["sequence"])).checksum != newest["entry"]:
                raise Damaged(self.entry_path(entry.sequence), "is not the entry that HEAD names")
        else:
            entry = self.load(max(self.listed_sequences(), default=0))
            if not self._noticed:
                self._noticed = True
                notice(f"{self.path('HEAD')} is missing or damaged. The next write or gc repairs it.")
        # A crash after a commit, or a writer at work, leaves the log ahead of HEAD.
        while fs.exists(self.entry_path(entry.sequence + 1)):
            entry, previous = self.load(entry.sequence + 1), entry
            self.require_chained(previous, entry)
        if fs.exists(self.entry_path(entry.sequence + 2)) and not fs.exists(self.entry_path(entry.sequence + 1)):
            raise Damaged(self.entry_path(entry.sequence + 1), "is missing")
        return entry

    def load(self, sequence: int) -> Entry:
        return parse_entry(*self.stored_entry(sequence), sequence, self.kept().files)

    def read(self, sequence: int, head: Entry) -> Entry:
        try:
            entry = self.load(sequence)
            if entry.table_id != head.table_id:
                raise Damaged(self.entry_path(sequence), "belongs to another table")
        except Damaged:
            self.require_same_table(head)
            raise
        return entry

    def require_chained(self, previous: Entry, entry: Entry) -> None:
        if entry.previous != previous.checksum:
            raise Damaged(self.entry_path(entry.sequence), "does not follow the entry before it")

    def require_same_table(self, entry: Entry) -> None:
        with suppress(Damaged):
            if self.head().table_id != entry.table_id:
                raise self._dropped()

    def _dropped(self) -> NotFound:
        return NotFound(f"{self.name} was dropped while it was being read.", "no-table")

    def kept(self) -> Kept:
        content, path = self._located("KEPT")
        if content != (parsed := self._parsed_kept)[0]:
            parsed = self._parsed_kept = content, Kept.parse(content, path)
        return parsed[1]

    def settings(self) -> dict[str, Any]:
        # The file comes before the HEAD that tells of it and is never removed, so they are read the other way round.
        with self._layers.reading(self.name):
            pointer = self.file("HEAD")
            content, path = self._located("SETTINGS")
            if content is None and if_intact(pointer).get("has_settings") and self.file("HEAD") == pointer:
                raise Damaged(path, "is missing")
            return {} if content is None else dict(parse_checksummed(content, path)["settings"])

    def write_head(self, entry: Entry, scratch: Path) -> None:
        """It tells whether there are settings, so that their loss is noticed."""
        try:
            has_settings = bool(self.settings())
        except Damaged:
            has_settings = True
        pointer = {"sequence": entry.sequence, "entry": entry.checksum, "has_settings": has_settings}
        fs.put_durably(self.directory / "HEAD", checksummed_json(pointer), scratch)
