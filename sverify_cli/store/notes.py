"""What is known beside the logs: the SQL and the state of a view, and what a version file for make stands for."""

import hashlib
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from sverify_cli.locations.location import Location
from sverify_cli.store import fs
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.store.log import checksummed_json, if_intact
from sverify_cli.store.stage import STAMPS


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
