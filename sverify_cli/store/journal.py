"""What is known beside the logs: the journal of deliveries that made no version, and notes on views and version files.

The journal is `journal/SEQUENCE-NANOSECONDS-RANDOM.json` in a table's directory. SEQUENCE is that of the log entry
which the event came after. A file is never changed, so writers need no lock and two journals merge by union. Nothing
depends on a journal: a failure to write it, and a damaged file, are passed over.
"""

import hashlib
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Literal

from sverify_cli.errors import SverifyError
from sverify_cli.locations.location import Location
from sverify_cli.store import fs
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Arrival, Entry, Input, Operation, current_user, known_fields
from sverify_cli.store.log import DiskLog, checksummed_json, if_intact
from sverify_cli.store.names import now, stored_moment
from sverify_cli.store.stage import STAMPS

KEPT_FOR = timedelta(days=400)
EVENT_NAME = re.compile(r"(?P<sequence>[0-9]{20})-(?P<event>[0-9]{20}-[0-9a-f]{8})\.json")


@dataclass(frozen=True)
class Event:
    status: Literal["refused", "unchanged"]
    operation: Operation
    read_from: list[Input]
    code: str | None = None
    """The error's. Its message may quote a cell, so that is not kept."""
    as_of: str | None = None
    arrival: Arrival | None = None
    time: str = field(default_factory=lambda: stored_moment(now()))
    user: str = field(default_factory=current_user)
    sequence: int = 0
    identity: str = field(default_factory=lambda: f"{time.time_ns():020}-{os.urandom(4).hex()}")

    @property
    def file_name(self) -> str:
        return f"{self.sequence:020}-{self.identity}.json"

    @property
    def moment(self) -> datetime:
        return datetime.fromisoformat(self.as_of or self.time)


def record(project: ProjectDirectory, name: str, event: Event) -> None:
    """A refusal outlives its transaction, and an unchanged delivery counts only if that commits."""
    with suppress(OSError, SverifyError):
        if project.stage and project.stage.option("dry_run"):
            return
        logs = [project.scanning().log(name)]
        if project.stage and event.status == "refused" and name in project.outside().names():
            logs.append(project.outside().log(name))
        table_id = logs[0].head().table_id
        # After a staged version it is written twice. The copy in the stage puts it in its place if that commits.
        places = {head.sequence: log for log in logs if (head := log.head()).table_id == table_id}
        for sequence, log in sorted(places.items()):
            log.prepare()
            fs.make_like(directory := log.directory / "journal", log.path("log"))
            placed = replace(event, sequence=sequence)
            fs.put(directory / placed.file_name, [checksummed_json(asdict(placed))])


def events(log: DiskLog, since: int = 0) -> Iterator[Event]:
    """Those after the entry with this sequence number, newest first."""
    seen = set()
    with suppress(OSError):
        for name in filter(None, map(EVENT_NAME.fullmatch, sorted(log.listed("journal"), reverse=True))):
            if int(name["sequence"]) < since:
                return
            if name["event"] not in seen:
                seen.add(name["event"])
                with suppress(SverifyError, OSError, TypeError):
                    stored = if_intact(log.file(f"journal/{name[0]}")) | {"identity": name["event"]}
                    yield Event(**known_fields(Event, stored))


@dataclass(frozen=True)
class Deliveries:
    """How a source's deliveries stand."""

    good: Entry | Event
    """The last one that was taken, changed or not."""
    refused: list[Event]
    """Those since, newest first."""

    @classmethod
    def of(cls, log: DiskLog, head: Entry) -> "Deliveries":
        delivered = next(entry for entry in log.newest_first(head) if entry.operation != "restore")
        refused: list[Event] = []
        for event in events(log, delivered.sequence):
            if event.status == "unchanged":
                return cls(event, refused)
            refused.append(event)
        return cls(delivered, refused)

    @property
    def fresh_as_of(self) -> datetime:
        """When the last good delivery came, or first came if the very same file has come again."""
        return datetime.fromisoformat(self.good.arrival["first"]) if self.good.arrival else self.good.moment


def is_expired(file_name: str, oldest_kept_sequence: int) -> bool:
    sequence, nanoseconds, _ = file_name.split("-")
    return int(sequence) < oldest_kept_sequence or time.time() - int(nanoseconds) / 1e9 > KEPT_FOR.total_seconds()


def garbage(log: DiskLog, head: Entry, oldest_kept: Entry) -> list[Path]:
    """What `gc` removes. `status` needs the last good delivery and the refusals since, however old they are."""
    last = Deliveries.of(log, head)
    needed = {each.file_name for each in (last.good, *last.refused) if isinstance(each, Event)}
    directory, an_hour_ago = log.directory / "journal", time.time_ns() - 3600 * 10**9
    names = sorted(set(fs.names(directory)) - needed) if fs.is_real_directory(directory) else []
    expired = [name for name in names if EVENT_NAME.fullmatch(name) and is_expired(name, oldest_kept.sequence)]
    # A file under another name is being written, or was left by a writer that was killed.
    drafts = [name for name in names if not EVENT_NAME.fullmatch(name) and fs.modified(directory / name) < an_hour_ago]
    return [directory / name for name in expired + drafts]


@dataclass(frozen=True)
class VersionStamp:
    """What `latest -o` did."""

    name: str
    version: int
    table_id: str
    written: bool


def stamp(project: ProjectDirectory, name: str, entry: Entry, location: Location) -> VersionStamp:
    """The file holds the bare version, which a drop or an abort frees for other rows. A note names the entry."""
    content, checksum = f"{entry.version}\n".encode(), entry.checksum.encode()
    location.require_writable()
    is_current = location.held_now(len(content) + 1) == content
    note = None
    if path := location.path:
        relative = os.fsencode(os.path.relpath(path.resolve(), project.root.resolve()))
        note = project.state / STAMPS / hashlib.sha256(relative).hexdigest()
        if project.stage:
            project.stage.note("stamp", note.name)
        if is_current:
            is_younger = path.stat().st_mtime_ns >= fs.modified(project.log(name).entry_path(entry.sequence))
            is_current = written_for == checksum if (written_for := fs.read(note)) else is_younger
    if not is_current:
        location.write(content)
    if note:
        fs.put_in_cache(note, [checksum])
    return VersionStamp(name, entry.version, entry.table_id, not is_current)


# A refresh that makes no version leaves notes. Each names the entry that it is about, so an old one is ignored.


@dataclass(frozen=True)
class ViewText:
    sql: str
    """The whole file, with its header."""
    path: str
    """Where the file was, from the project's directory. Empty if it was not a local one."""


def text_of(project: ProjectDirectory, name: str, entry: Entry) -> ViewText | None:
    note = _about(entry, project.unchecked_log(name).file("SQL"))
    stored = note["view_file"] if note else entry.view_file
    return ViewText(stored["sql"], stored["path"]) if stored else None


def keep_text(project: ProjectDirectory, name: str, entry: Entry, text: ViewText) -> None:
    """For the holder of the view's lock, with a text that has the entry's plan."""
    if text != text_of(project, name, entry):
        content = checksummed_json({"entry": entry.checksum, "view_file": asdict(text)})
        (log := project.log(name)).prepare()
        fs.put_durably(log.directory / "SQL", content, project.scratch(name))


def note_held(project: ProjectDirectory, name: str, entry: Entry, inputs: Mapping[str, Entry]) -> None:
    """It is in the cache: without it, the view is merely behind."""
    note = {"entry": entry.checksum, "inputs": {each: read.checksum for each, read in inputs.items()}}
    fs.put_in_cache(project.layers.cache(name) / "held", [checksummed_json(note)])


def forget_held(project: ProjectDirectory, name: str) -> None:
    with suppress(OSError):
        fs.remove(project.layers.cache(name) / "held")


def is_held(project: ProjectDirectory, name: str, entry: Entry) -> bool:
    """Whether its last refresh was held, by inputs that have not moved since."""
    note, tables = _about(entry, fs.read(project.layers.cache(name) / "held")), project.names()
    inputs = note["inputs"].items() if note else ()
    return bool(note) and all(each in tables and project.log(each).head().checksum == read for each, read in inputs)


def _about(entry: Entry, content: bytes | None) -> dict[str, Any] | None:
    """A damaged note is as good as none: the next refresh with the view's file writes it again."""
    note = if_intact(content)
    return note if note.get("entry") == entry.checksum else None
