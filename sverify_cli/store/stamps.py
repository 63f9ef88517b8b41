"""Version files for make: `latest -o` touches one only when what it stands for has changed."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from sverify_cli.store import fs
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry


class VersionFile:
    """The file holds the bare version, so the cache remembers which table it was written for."""

    def __init__(self, project: ProjectDirectory, name: str, entry: Entry, path: Path) -> None:
        self.content = f"{entry.version}\n".encode()
        self._first_entry = project.log(name).entry_path(0)
        self._table_id = entry.table_id.encode()
        self._path = path
        relative = os.path.relpath(path.resolve(), project.root.resolve())
        self._note = project.state / "cache" / ".version-files" / hashlib.sha256(os.fsencode(relative)).hexdigest()

    def is_current(self) -> bool:
        if not self._path.is_file() or self._path.stat().st_size > 32 or self._path.read_bytes() != self.content:
            return False
        if written_for := fs.read(self._note):
            return written_for == self._table_id
        return self._path.stat().st_mtime_ns >= self._first_entry.stat().st_mtime_ns

    def remember(self) -> None:
        with suppress(OSError):  # Readers need no write access.
            fs.make_directory(self._note.parent, durable=False)
            fs.remove(self._note)
            fs.write(self._note, [self._table_id])
