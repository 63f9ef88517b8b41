"""Version files for make: `latest -o` touches one only when what it stands for has changed."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sverify_cli.locations.location import Location
from sverify_cli.store import fs
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry


@dataclass(frozen=True)
class VersionStamp:
    """What `latest -o` did."""

    name: str
    version: int
    table_id: str
    written: bool


def stamp(project: ProjectDirectory, name: str, entry: Entry, location: Location) -> VersionStamp:
    """The file holds the bare version, so the cache remembers which table it was written for."""
    content, table_id = f"{entry.version}\n".encode(), entry.table_id.encode()
    location.require_writable()
    is_current = location.held_now(len(content) + 1) == content
    if location.path is not None and is_current:
        written_for = fs.read(_note(project, location.path))
        born = fs.status(project.log(name).entry_path(0))
        is_younger = born is not None and location.path.stat().st_mtime_ns >= born.st_mtime_ns
        is_current = written_for == table_id if written_for else is_younger
    if not is_current:
        location.write(content)
    if location.path is not None:
        note = _note(project, location.path)
        with suppress(OSError):  # Readers need no write access.
            fs.make_directory(note.parent, durable=False)
            fs.remove(note)
            fs.write(note, [table_id])
    return VersionStamp(name, entry.version, entry.table_id, not is_current)


def _note(project: ProjectDirectory, path: Path) -> Path:
    relative = os.path.relpath(path.resolve(), project.root.resolve())
    return project.state / "cache" / ".version-files" / hashlib.sha256(os.fsencode(relative)).hexdigest()
