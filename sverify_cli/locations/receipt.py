"""A receipt for what a write reads: its name, size and SHA-256."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import BoundedSemaphore, Thread
from typing import IO, TypeVar, cast

from sverify_cli.errors import UnreadableInput
from sverify_cli.locations.database import database_at
from sverify_cli.locations.local import StandardStream
from sverify_cli.locations.locate import locate, require_stdin_once
from sverify_cli.locations.location import Location
from sverify_cli.locations.seekable import BLOCK_SIZE, seekable
from sverify_cli.parallel import THREADS
from sverify_cli.words import FilePath, as_list

Rows = TypeVar("Rows")


class _Opening:
    """A file as it was when it was opened. A thread hashes it through a descriptor of its own."""

    def __init__(self, location: Location, file: IO[bytes], turns: BoundedSemaphore) -> None:
        self.location, self.status = location, os.fstat(file.fileno())
        is_original = location.path is not None and not location.is_stream
        self.modified = self.status.st_mtime_ns if is_original else location.modified
        self._sha256: str | None = None
        turns.acquire()
        self._thread = Thread(target=self._hash, args=(os.dup(file.fileno()), turns.release), daemon=True)
        self._thread.start()

    def _hash(self, descriptor: int, done: Callable[[], None]) -> None:
        try:
            with suppress(OSError):  # The reader meets the same fault, and reports it.
                digest = hashlib.sha256()
                for offset in range(0, self.status.st_size, BLOCK_SIZE):
                    digest.update(os.pread(descriptor, BLOCK_SIZE, offset))
                self._sha256 = digest.hexdigest()
        finally:
            done()
            os.close(descriptor)

    @property
    def sha256(self) -> str | None:
        self._thread.join()
        return self._sha256

    def is_of(self, status: os.stat_result) -> bool:
        """Whether that is this local file, untouched."""
        same_times = (status.st_size, status.st_mtime_ns) == (self.status.st_size, self.modified)
        return same_times and os.path.samestat(status, self.status)

    @property
    def was_written_to(self) -> bool:
        """Another file that has taken its name since does no harm."""
        with suppress(OSError):
            if self.location.path is not None and not self.location.is_stream:
                status = self.location.path.stat()
                return os.path.samestat(status, self.status) and not self.is_of(status)
        return False


class Receipt:
    """For one location that a user has named. What is never opened, such as a database, has only a name.

    A plain file is hashed from the start, so a receipt that is made before pyarrow is loaded uses the idle cores.
    """

    def __init__(self, location: Location) -> None:
        self.location = location
        self.name = "-" if isinstance(location, StandardStream) else location.label
        self._openings: dict[str, list[_Opening]] = {}
        self._turns = BoundedSemaphore(THREADS)  # A directory may have more files than can be open at once.
        self._early: _Opening | None = None
        # Closing a descriptor of a SQLite file would drop the lock that its reader holds.
        with suppress(OSError, UnreadableInput):  # The reader meets the same fault, and reports it.
            if location.path and location.path.is_file() and not (location.is_stream or database_at(location)):
                with location.reading() as file:
                    self._early = _Opening(location, file, self._turns)

    def open(self, location: Location, inside: str = "") -> IO[bytes]:
        """`seekable`, of the location itself or of the file at a path inside it."""
        file, openings = seekable(location), self._openings.setdefault(inside, [])
        status, early = os.fstat(file.fileno()), self._early
        if not (openings and openings[-1].is_of(status)):
            openings.append(early if early and early.is_of(status) else _Opening(location, file, self._turns))
        return file

    def _files(self) -> list[tuple[str, _Opening]]:
        return [(inside, openings[-1]) for inside, openings in sorted(self._openings.items()) if openings]

    @property
    def size(self) -> int | None:
        return sum(file.status.st_size for _, file in files) if (files := self._files()) else None

    @property
    def sha256(self) -> str | None:
        """Of a directory, that of the lines which `sha256sum` prints for the files that were read, by name."""
        if not (files := self._files()) or not files[0][0]:
            return files[0][1].sha256 if files else None
        return hashlib.sha256(os.fsencode("".join(f"{file.sha256}  {name}\n" for name, file in files))).hexdigest()

    @property
    def modified(self) -> int | None:
        """The latest modification time, in nanoseconds. A pipe has none."""
        return max((file.modified for _, file in self._files() if file.modified is not None), default=None)

    def require_unchanged(self) -> None:
        """After the last pass. Rows from two states of a file would be those of neither."""
        for openings in filter(None, self._openings.values()):
            if len({each.sha256 for each in openings}) > 1 or openings[-1].was_written_to:
                raise UnreadableInput(
                    f"{openings[0].location} changed while it was being read.",
                    "input-changed",
                    hint="Run this again when it is whole.",
                )


def received(rows: Rows | FilePath | Sequence[FilePath]) -> Rows | list[Receipt]:
    """A receipt for each path. Rows that are in memory have none, and are given back."""
    if not isinstance(rows, str | os.PathLike | list | tuple):
        return cast(Rows, rows)
    require_stdin_once(paths := as_list(rows))
    return [Receipt(locate(path)) for path in paths]
