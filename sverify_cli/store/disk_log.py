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
from sverify_cli.store.log import Log
from sverify_cli.store.upgrade import upgraded_entry

_ENTRY_NAME = re.compile(r"[0-9]{20}\.json")


class DiskLog(Log):
    def __init__(self, name: str, directory: Path) -> None:
        self.name = name
        self.directory = directory
        self.entries_directory = directory / "log"
        self.data_directory = directory / "data"
        self._head_path = directory / "HEAD"
        self._kept_path = directory / "KEPT"
        self._settings_path = directory / "SETTINGS"
        self._noticed = False
        self._parsed_kept: tuple[bytes | None, dict[str, Any]] = None, {}

    def entry_path(self, sequence: int) -> Path:
        return self.entries_directory / f"{sequence:020}.json"

    def listed_sequences(self) -> list[int]:
        return [int(name[:20]) for name in fs.names(self.entries_directory) if _ENTRY_NAME.fullmatch(name)]

    def head(self) -> Entry:
        while True:
            pointer = fs.read(self._head_path)
            try:
                return self._head_from(pointer)
            except Damaged:
                # What looks like damage may be a drop, or a drop and an init, between two of our reads.
                if not fs.exists(self.directory):
                    raise self._dropped() from None
                if fs.read(self._head_path) == pointer:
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
            newest = parse_checksummed(pointer or b"", self._head_path)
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
            notice(f"{self._head_path} is missing or damaged, so the log was listed. The next write or gc repairs it.")
        return entry

    def load(self, sequence: int) -> Entry:
        path = self.entry_path(sequence)
        content = fs.read(path)
        if content is None:
            raise Damaged(path, "is missing")
        stored = parse_checksummed(content, path)
        try:
            if files := self.rewritten().get(stored["checksum"]):
                stored["contents"] |= files
            entry = Entry.parse(upgraded_entry(stored))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise Damaged(path, f"is not a valid log entry ({error})") from None
        if entry.sequence != sequence:
            raise Damaged(path, f"holds entry {entry.sequence}")
        return entry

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

    def oldest_kept(self) -> int:
        return int(self._kept().get("oldest_version", 0))

    def rewritten(self) -> dict[str, dict[str, Any]]:
        """By an entry's checksum, the files that gc has put in place of those that its contents name."""
        files: dict[str, dict[str, Any]] = self._kept().get("files", {})
        return files

    def _kept(self) -> dict[str, Any]:
        content = fs.read(self._kept_path)
        if content is not None and content != self._parsed_kept[0]:
            self._parsed_kept = content, parse_checksummed(content, self._kept_path)
        return {} if content is None else self._parsed_kept[1]

    def settings(self) -> dict[str, Any]:
        # The file comes before the HEAD that tells of it and is never removed, so they are read the other way round.
        pointer = fs.read(self._head_path)
        if (content := fs.read(self._settings_path)) is not None:
            return dict(parse_checksummed(content, self._settings_path)["settings"])
        is_lost = False
        with suppress(Damaged):
            is_lost = parse_checksummed(pointer or b"", self._head_path).get("has_settings", False)
        if is_lost and fs.read(self._head_path) == pointer:
            raise Damaged(self._settings_path, "is missing")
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
        fs.replace_durably(self._head_path, content, scratch)

    def write_settings(self, settings: dict[str, Any], scratch: Path) -> None:
        """Not yet durable: sync the directory, and then write `HEAD`."""
        fs.write_durably(scratch / self._settings_path.name, checksummed_json({"settings": settings})[0])
        fs.rename(scratch / self._settings_path.name, self._settings_path)

    def write_kept(self, oldest_version: int, rewritten: dict[str, dict[str, Any]], scratch: Path) -> None:
        content, _ = checksummed_json({"oldest_version": oldest_version, "files": rewritten})
        fs.replace_durably(self._kept_path, content, scratch)
