"""A transaction's private layer: made, written by any process inside, and then committed, undone or abandoned.

Beside `tables/`, `dropped/` and its own `locks/`, `tmp/` and `cache/`, a stage has `pins/`: how each table stood in the
project when it was first read. A table that stands otherwise later is a conflict.

The transaction's process holds a lock on the directory, which tells a live stage from an abandoned one. Each write
inside holds a shared lock on the `TRANSACTION` file, so that the end can wait for it.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Self

from sverify_cli.errors import NotFound, Refused
from sverify_cli.events import committed, notice
from sverify_cli.locations.local import STAGE_VARIABLE, UNDO_DIRECTORY, put_back, recording_undo, transaction_ended
from sverify_cli.store import fs
from sverify_cli.store.layers import TRANSACTION, Layers
from sverify_cli.store.log import DiskLog

STAMPS = "cache/.stamps"
"""For each version file that `latest -o` wrote, the checksum of the entry that it stands for."""
_PREFIX = ".transaction-"  # No table's scratch directory begins with a dot.


class Stage(Layers):
    def __init__(self, directory: Path, *, pins: bool = True) -> None:
        super().__init__(directory.parent.parent, directory)
        self.outside = Layers(self.state)
        """The project as others see it."""
        self.is_committed = False
        self._pins, self._closed = pins, ExitStack()

    @classmethod
    def inherited(cls) -> Self | None:
        """That of the transaction which started this process."""
        return cls(Path(named)) if (named := os.environ.get(STAGE_VARIABLE)) else None

    @classmethod
    @contextmanager
    def begun(cls, state: Path, **options: object) -> Iterator[Self]:
        """A new stage. Unless it has been committed when the block ends, it is undone."""
        remove_abandoned(Layers(state))
        stage = cls(top := state.resolve() / "tmp" / f"{_PREFIX}{os.urandom(8).hex()}")
        with stage._closed, fs.in_use(top, fs.EXCLUSIVE, durable=False), recording_undo(top):
            try:
                for part in ("tables", "dropped", "cache", "locks", "pins"):
                    fs.make_like(top / part, state / part)
                for part in ("notes", UNDO_DIRECTORY):  # Error messages and output files hold rows.
                    fs.make_restricted(top / part, 0o700)
                fs.write(top / TRANSACTION, [json.dumps({"id": top.name, **options}).encode()])
                yield stage
            finally:
                try:
                    stage._undo(is_abandoned=False)
                except OSError as error:
                    notice(f"{error.filename} could not be tidied away ({error.strerror}). The next gc tries again.")

    def option(self, name: str) -> Any:
        """The transaction's `message` or `dry_run`."""
        return json.loads(fs.read(self.top / TRANSACTION) or b"{}").get(name)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """For a write."""
        with fs.tried(self.top / TRANSACTION, fs.SHARED) as is_open:
            if not is_open:
                raise transaction_ended()
            self._require_alive()
            yield

    def _require_alive(self) -> None:
        with fs.tried(self.top, fs.SHARED) as is_abandoned:
            if is_abandoned is not False:
                raise transaction_ended()

    def written(self) -> list[str]:
        return sorted({*fs.names(self.top / "tables"), *fs.names(self.top / "dropped")})

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """Whatever is read or goes wrong in the block counts only if the table has not moved by its end."""
        self._require_alive()
        if self._pins:
            self.pin(name)
        try:
            yield
        except Exception:
            self._require_unmoved(name)
            raise
        self._require_unmoved(name)

    def pin(self, name: str) -> None:
        if not fs.exists(pin := self.top / "pins" / name.lower()):
            self._write_new(pin, self._standing(name))

    def _require_unmoved(self, name: str) -> None:
        """A gc counts too: staged versions and caches may rest on the files that it replaces."""
        content = fs.read(self.top / "pins" / name.lower())
        if content is not None and (then := json.loads(content)) != (now := self._standing(name)):
            raise Refused(
                f"{(then or now)['name']} was changed from outside after this transaction had read it, "
                "so the transaction cannot commit.",
                "conflict",
                hint="Run it again.",
            )

    def _standing(self, name: str) -> dict[str, str]:
        def read() -> dict[str, str]:
            for spelled in (each for each in self.outside.names() if each.lower() == name.lower()):
                log = DiskLog(spelled, self.outside)
                with suppress(NotFound):
                    files = {file: hashlib.sha256(log.file(file) or b"").hexdigest() for file in ("SETTINGS", "KEPT")}
                    return {"name": spelled, "entry": log.head().checksum, **files}
            return {}

        return self.outside.at_one_moment(read)

    def cache(self, name: str) -> Path:
        """It starts as hard links to the project's, whose files are never changed in place."""
        own, shared = super().cache(name), self.outside.cache(name)
        if not fs.exists(own) and name not in fs.names(self.top / "dropped"):
            with suppress(OSError):
                fs.make_like(own, shared)
                for file in fs.names(shared):
                    fs.link(shared / file, own / file)
        return own

    def note(self, kind: str, content: Any) -> None:
        """Leave something for the end of the transaction."""
        self._write_new(self.top / "notes" / f"{kind}.{time.time_ns():020}.{os.urandom(4).hex()}", content)

    def note_failure(self, code: str, message: str) -> None:
        self.note("failure", {"code": code, "message": message})

    def notes(self, kind: str) -> list[Any]:
        directory = self.top / "notes"
        contents = [fs.read(directory / name) for name in fs.names(directory) if name.startswith(f"{kind}.")]
        return [json.loads(content) for content in contents if content]  # A power cut may have emptied one.

    def _write_new(self, path: Path, content: Any) -> None:
        with suppress(FileExistsError):  # The first writer wins.
            fs.put(path, [json.dumps(content).encode()], self.top / "notes", synced=False, exclusive=True)

    def close(self) -> None:
        """Wait for the writes under way, and admit no other for as long as the stage is there."""
        self._closed.enter_context(fs.locked(self.top / TRANSACTION, "this transaction"))

    def commit(self, what: str) -> None:
        """After `close`. `what` names its new versions, for messages."""
        pinned = fs.names(self.top / "pins")
        with ExitStack() as held:
            for name in pinned:  # In one order for all, so that no two writers wait for each other.
                held.enter_context(fs.locked(self.state / "locks" / name, name))
            for name in pinned:
                self._require_unmoved(name)
            for name in set(fs.names(self.top / "cache")) - set(pinned):
                fs.remove(self.top / "cache" / name)  # It may know of rows that gc has forgotten since.
            for name in set(fs.names(self.top / "dropped")) - set(self.outside.names()):
                fs.remove(self.top / "dropped" / name)  # It was both made and dropped inside.
            self._make_durable()
            held.enter_context(self.commit_lock())
            self.roll_forward()
            fs.rename(self.top, self.committing)
            self.is_committed = True
            if what:
                committed(what)
            fs.confirm(self.state, "the transaction", "status")
            try:
                self.roll_forward()
            except OSError as error:
                notice(f"it is committed, but not all filed away ({error.strerror}). The next write does that.")

    def _make_durable(self) -> None:
        """Files are synced before they get their names, but a writer may have been stopped before it synced those."""
        tables = [layer / "tables" / name for name in self.written() for layer in (self.top, self.state)]
        paths = [table / part for table in tables for part in ("data", "log", "journal", "")]
        paths += [self.top / "tables", self.top / "dropped", self.top, self.state / "tables", self.state.parent]
        for path in filter(fs.exists, paths):
            fs.sync(path)

    def _undo(self, *, is_abandoned: bool) -> None:
        if not fs.exists(self.top):
            return
        # An output that is put back looks newer than its version file, so that file must be written again.
        for name in self.notes("stamp"):
            fs.put_in_cache(self.state / STAMPS / name, [b"void"])
        put_back(self.top, unless_written_since=is_abandoned)
        fs.remove(self.top)


def remove_abandoned(project: Layers, *, dry_run: bool = False) -> dict[str, list[int]]:
    """Undo each stage whose process is gone, unless it is another user's. Gives the sizes of its files."""
    found = {}
    # One at a time: a stage that is removed before it is locked is made again, and must not be removed a second time.
    with nullcontext() if dry_run else project.commit_lock():
        if not dry_run:
            project.roll_forward()
        for name in (name for name in fs.names(project.state / "tmp") if name.startswith(_PREFIX)):
            stage = Stage(project.state / "tmp" / name)
            # The first lock keeps a stage from coming to life, and the second keeps out whoever outlived its process.
            with suppress(PermissionError), fs.tried(stage.top, fs.SHARED) as is_abandoned:
                if is_abandoned:
                    found[name] = fs.sizes(stage.top)
                    with fs.tried(stage.top / TRANSACTION, fs.EXCLUSIVE) as is_unused:
                        if not dry_run and is_unused is not False:
                            stage._undo(is_abandoned=True)
    return found
