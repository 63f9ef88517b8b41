"""The log of a table in a project directory: numbered entries, `HEAD`, `KEPT` and `SETTINGS`."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from sverify_cli.errors import Damaged, NotFound
from sverify_cli.events import notice
from sverify_cli.store import fs
from sverify_cli.store.checksummed import checksummed_json, parse_checksummed
from sverify_cli.store.entry import Entry
from sverify_cli.store.kept import Kept
from sverify_cli.store.layers import Layers
from sverify_cli.store.log import Log
from sverify_cli.store.upgrade import upgraded_entry

_ENTRY_NAME = re.compile(r"[0-9]{20}\.json")


def entry_file(sequence: int) -> str:
    return f"log/{sequence:020}.json"


def parse_entry(content: bytes, path: Path, sequence: int, rewritten: dict[str, dict[str, Any]]) -> Entry:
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
        self.entries_directory = self.directory / "log"
        self.data_directory = self.directory / "data"
        self._noticed = False
        self._parsed_kept: tuple[bytes | None, Kept] = None, Kept()

    def prepare(self) -> None:
        """Make sure of the directories to write in, for a table that exists."""

    def path(self, file: str) -> Path:
        """Where a file is now or, if it is missing, where it belongs."""
        for directory in self._layers.directories(self.name):
            if fs.exists(path := directory / file):
                break
        return path

    def file(self, file: str) -> bytes | None:
        return self._located(file)[0]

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
        entry = self._pointed_at(pointer) or self._highest_listed()
        # A crash after a commit, or a writer at work, leaves the log ahead of HEAD.
        while fs.exists(self.entry_path(entry.sequence + 1)):
            entry, previous = self.load(entry.sequence + 1), entry
            self.require_chained(previous, entry)
        if fs.exists(self.entry_path(entry.sequence + 2)) and not fs.exists(self.entry_path(entry.sequence + 1)):
            raise Damaged(self.entry_path(entry.sequence + 1), "is missing")
        return entry

    def _pointed_at(self, pointer: bytes | None) -> Entry | None:
        try:
            newest = parse_checksummed(pointer or b"", self.directory)
        except Damaged:
            return None
        entry = self.load(newest["sequence"])
        if entry.checksum != newest["entry"]:
            raise Damaged(self.entry_path(entry.sequence), "is not the entry that HEAD names")
        return entry

    def _highest_listed(self) -> Entry:
        entry = self.load(max(self.listed_sequences(), default=0))
        if not self._noticed:
            self._noticed = True
            notice(
                f"{self.path('HEAD')} is missing or damaged, so the log was listed. The next write or gc repairs it."
            )
        return entry

    def load(self, sequence: int) -> Entry:
        content, path = self._located(entry_file(sequence))
        if content is None:
            raise Damaged(path, "is missing")
        return parse_entry(content, path, sequence, self.kept().files)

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
        pointer = self.file("HEAD")
        content, path = self._located("SETTINGS")
        if content is not None:
            return dict(parse_checksummed(content, path)["settings"])
        is_lost = False
        with suppress(Damaged):
            is_lost = parse_checksummed(pointer or b"", path).get("has_settings", False)
        if is_lost and self.file("HEAD") == pointer:
            raise Damaged(path, "is missing")
        return {}

    def write_head(self, entry: Entry, scratch: Path) -> None:
        """It tells whether there are settings, so that their loss is noticed."""
        try:
            has_settings = bool(self.settings())
        except Damaged:
            has_settings = True
        content, _ = checksummed_json(
            {"sequence": entry.sequence, "entry": entry.checksum, "has_settings": has_settings}
        )
        fs.replace_durably(self.directory / "HEAD", content, scratch)

    def write_settings(self, settings: dict[str, Any], scratch: Path) -> None:
        """Not yet durable: sync the directory, and then write `HEAD`."""
        fs.write_durably(scratch / "SETTINGS", checksummed_json({"settings": settings})[0])
        fs.rename(scratch / "SETTINGS", self.directory / "SETTINGS")

    def write_kept(self, kept: Kept, scratch: Path) -> None:
        fs.replace_durably(self.directory / "KEPT", kept.content(), scratch)
