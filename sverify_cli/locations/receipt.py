"""A receipt for what a write reads: its name, size and SHA-256."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from threading import BoundedSemaphore, Thread
from typing import IO, TypeVar, cast

from sverify_cli.errors import UnreadableInput
from sverify_cli.locations.database import database_at
from sverify_cli.locations.local import StandardStream
from sverify_cli.locations.locate import locate, require_stdin_once
from sverify_cli.locations.location import Location
from sverify_cli.locations.seekable import SeekableFile, duplicate, seekable
from sverify_cli.parallel import THREADS
from sverify_cli.words import FilePath, as_list

Rows = TypeVar("Rows")


class _HashedFile:
    """A file as it was when it was first opened. A thread hashes it through a descriptor of its own."""

    def __init__(self, location: Location, file: IO[bytes], turns: BoundedSemaphore) -> None:
        self.location, self.status = location, os.fstat(file.fileno())
        self.path = None if location.is_stream else location.path
        """None if what is read is a copy, which nobody else can write to."""
        self.modified = self.status.st_mtime_ns if self.path else location.modified
        self._sha256: str | None = None
        turns.acquire()
        self._thread = Thread(target=self._hash, args=(duplicate(file), turns), daemon=True)
        self._thread.start()

    def _hash(self, file: IO[bytes], turns: BoundedSemaphore) -> None:
        try:
            digest = hashlib.sha256()
            for block in SeekableFile(self.location.label, file).blocks():
                digest.update(block)
            self._sha256 = digest.hexdigest()
        except OSError:  # The reader meets the same fault, and reports it.
            pass
        finally:
            turns.release()

    @property
    def sha256(self) -> str | None:
        self._thread.join()
        return self._sha256

    def require_same(self, status: os.stat_result) -> None:
        """Rows from two states of a file would be those of neither."""
        state = attrgetter("st_size", "st_mtime_ns")
        if self.path and state(status) != state(self.status):
            problem = f"{self.location} changed while it was being read."
            raise UnreadableInput(problem, "input-changed", hint="Run this again when it is whole.")


class Receipt:
    """For one location that a user has named. What is never opened, such as a database, has only a name.

    A plain file is hashed from the start, so a receipt that is made before pyarrow is loaded uses the idle cores.
    """

    def __init__(self, location: Location) -> None:
        self.location = location
        self.name = "-" if isinstance(location, StandardStream) else location.label
        self.files: dict[str, _HashedFile] = {}
        """Those that were opened, by their paths inside the location."""
        self._turns = BoundedSemaphore(THREADS)  # A directory may have more files than can be open at once.
        # Closing a descriptor of a SQLite file would drop the lock that its reader holds.
        with suppress(OSError, UnreadableInput):  # The reader meets the same fault, and reports it.
            if location.path and location.path.is_file() and not (location.is_stream or database_at(location)):
                self.open(location).close()

    def open(self, location: Location, inside: str = "") -> IO[bytes]:
        """`seekable`, of the location itself or of the file at a path inside it."""
        with seekable(location) as file:
            if inside not in self.files:
                self.files[inside] = _HashedFile(location, file, self._turns)
            self.files[inside].require_same(os.fstat(file.fileno()))
            return duplicate(file)

    @property
    def size(self) -> int | None:
        return sum(file.status.st_size for file in self.files.values()) if self.files else None

    @property
    def sha256(self) -> str | None:
        """Of a directory, that of the lines which `sha256sum` prints for the files that were read, by name."""
        if "" in self.files:
            return self.files[""].sha256
        lines = "".join(f"{self.files[name].sha256}  {name}\n" for name in sorted(self.files))
        return hashlib.sha256(os.fsencode(lines)).hexdigest() if lines else None

    @property
    def modified(self) -> int | None:
        """The latest modification time, in nanoseconds. A pipe has none."""
        return max((file.modified for file in self.files.values() if file.modified is not None), default=None)

    def require_unchanged(self) -> None:
        """After the last pass. Another file that has taken the name of one since does no harm."""
        for file in self.files.values():
            with suppress(OSError):
                if file.path and os.path.samestat(status := file.path.stat(), file.status):
                    file.require_same(status)


def received(rows: Rows | FilePath | Sequence[FilePath]) -> Rows | list[Receipt]:
    """A receipt for each path. Rows that are in memory have none, and are given back."""
    if not isinstance(rows, str | os.PathLike | list | tuple):
        return cast(Rows, rows)
    require_stdin_once(paths := as_list(rows))
    return [Receipt(locate(path)) for path in paths]
