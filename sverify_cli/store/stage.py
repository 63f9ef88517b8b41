"""A transaction's private layer, as the processes inside it use it.

Beside `tables/`, `dropped/` and its own `locks/`, `tmp/` and `cache/`, a stage has `pins/`: how each table stood in the
project when it was first read. A table that stands otherwise later is a conflict.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from sverify_cli.errors import NotFound, Refused
from sverify_cli.locations.undo import STAGE_VARIABLE, transaction_ended
from sverify_cli.store import fs, locks
from sverify_cli.store.entry import Entry
from sverify_cli.store.layers import Layers
from sverify_cli.store.log import DiskLog

_Standing = dict[str, str | None]


class Stage:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.outside = Layers(directory.parent.parent)
        """The project as others see it."""
        self.is_committed = False

    @classmethod
    def inherited(cls) -> Self | None:
        """That of the transaction which started this process."""
        return cls(Path(named)) if (named := os.environ.get(STAGE_VARIABLE)) else None

    def option(self, name: str) -> Any:
        """The transaction's `message` or `dry_run`."""
        return json.loads(fs.read(self.directory / "options") or b"{}").get(name)

    def require_alive(self) -> None:
        if not locks.is_held(self.directory):
            raise transaction_ended()

    @contextmanager
    def entered(self) -> Iterator[None]:
        """For a write. The transaction waits for those under way before it ends, and admits no other."""
        with locks.shared(self.directory / "gate") as is_open:
            if not is_open:
                raise transaction_ended()
            self.require_alive()
            yield

    def closed(self) -> AbstractContextManager[None]:
        return locks.locked(self.directory / "gate", "this transaction")

    def written(self) -> list[str]:
        return sorted({*fs.names(self.directory / "tables"), *fs.names(self.directory / "dropped")})

    def pinned(self) -> list[str]:
        """In lower case, like the names of locks."""
        return fs.names(self.directory / "pins")

    @contextmanager
    def reading(self, name: str, *, pins: bool = True) -> Iterator[None]:
        """Whatever is read or goes wrong in the block counts only if the table has not moved by its end."""
        self.require_alive()
        if pins and not fs.exists(pin := self.directory / "pins" / name.lower()):
            self._write_new(pin, self._standing(name))
        try:
            yield
        except Exception:
            self.require_unmoved(name)
            raise
        self.require_unmoved(name)

    def require_unmoved(self, name: str) -> bool:
        """Gives whether gc has left it alone too. Staged versions may rest on the files that gc replaces."""
        if (content := fs.read(self.directory / "pins" / name.lower())) is None:
            return False
        then, now = json.loads(content), self._standing(name)
        moved = {key for key in then.keys() | now.keys() if then.get(key) != now.get(key)}
        if moved - {"KEPT"} or (moved and then["name"] in fs.names(self.directory / "tables")):
            raise Refused(
                f"{then.get('name') or now['name']} was changed from outside after this transaction had read it, "
                "so the transaction cannot commit.",
                "conflict",
                hint="Run it again.",
            )
        return not moved

    def _standing(self, name: str) -> _Standing:
        def read() -> _Standing:
            for spelled in (each for each in self.outside.names() if each.lower() == name.lower()):
                log = DiskLog(spelled, self.outside)
                with suppress(NotFound):
                    files = {file: hashlib.sha256(log.file(file) or b"").hexdigest() for file in ("SETTINGS", "KEPT")}
                    return {"name": spelled, "entry": log.head().checksum, **files}
            return {}

        return self.outside.at_one_moment(read)

    def cache(self, name: str) -> Path:
        """It starts as hard links to the project's, whose files are never changed in place."""
        own, shared = (layer / "cache" / name.lower() for layer in (self.directory, self.outside.state))
        if not fs.exists(own) and name not in fs.names(self.directory / "dropped"):
            with suppress(OSError):
                fs.make_like(own, shared)
                for file in fs.names(shared):
                    fs.link(shared / file, own / file)
        return own

    def note(self, kind: str, content: Any) -> None:
        """Leave something for the end of the transaction."""
        self._write_new(self.directory / "notes" / f"{kind}.{os.urandom(8).hex()}", content)

    def note_failure(self, code: str, message: str) -> None:
        self.note("failure", {"code": code, "message": message})

    def notes(self, kind: str) -> list[Any]:
        directory = self.directory / "notes"
        paths = [directory / name for name in fs.names(directory) if name.partition(".")[0] == kind]
        contents = map(fs.read, sorted(paths, key=fs.modified))
        return [json.loads(content) for content in contents if content]  # A power cut may have emptied one.

    def _write_new(self, path: Path, content: Any) -> None:
        """Whole or not at all, and the first writer wins."""
        draft = self.directory / "notes" / f".{os.urandom(8).hex()}"
        fs.write(draft, [json.dumps(content).encode()])
        with suppress(FileExistsError):
            fs.link_new(draft, path)


class StagedLog(DiskLog):
    """A table's log as it is seen from inside a transaction."""

    def __init__(self, name: str, layers: Layers, stage: Stage, *, pins: bool) -> None:
        super().__init__(name, layers)
        self._stage, self._pins = stage, pins

    def head(self) -> Entry:
        with self._stage.reading(self.name, pins=self._pins):
            return super().head()

    def settings(self) -> dict[str, Any]:
        with self._stage.reading(self.name, pins=self._pins):
            return super().settings()

    def prepare(self) -> None:
        for part in ("", "data", "log"):
            fs.make_like(self.directory / part, self.path(part))
