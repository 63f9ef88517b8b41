"""What spares a table work, such as indexes of its row hashes, hashes of the lines that it was read from, and totals.

The files are large, never synced, and believed only if their checksum holds. Whatever is wrong with one costs time,
never an answer.
"""

import hashlib
import mmap
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import stringzilla

from sverify_cli.rows.hashes import HASH, Hashes
from sverify_cli.rows.index import POSITION, HashIndex
from sverify_cli.store import fs
from sverify_cli.store.entry import Contents, DataFile, Entry

TOTALS_FILE = "totals"
_HEADER_SIZE = 128


class Cache:
    """A file holds some runs of bytes, after a header with their sizes and a checksum.

    The checksum covers their `subject` too, so that they are never taken for another version's.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def load(self, name: str, subject: object) -> list[memoryview] | None:
        with suppress(OSError, ValueError), os.fdopen(fs.open_descriptor(self.directory / name), "rb") as file:
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            header = bytes(content[:_HEADER_SIZE])
            bounds = accumulate(map(int, header.split()[1:]), initial=_HEADER_SIZE)
            parts = [content[start:end] for start, end in pairwise(bounds)]
            return parts if header == _header(subject, parts) else None
        return None

    def store(self, name: str, subject: object, parts: Sequence[Any]) -> None:
        views = [np.frombuffer(part, np.uint8).data for part in parts]
        fs.put_in_cache(self.directory / name, [_header(subject, views), *views])

    def index(self, files: Sequence[DataFile]) -> HashIndex | None:
        """That of the rows of one file, or of a snapshot and its patches."""
        parts = self.load(name := _index_name(files), name)
        return HashIndex(np.frombuffer(parts[0], HASH), np.frombuffer(parts[1], POSITION)) if parts else None

    def store_index(self, files: Sequence[DataFile], index: HashIndex) -> None:
        self.store(name := _index_name(files), name, [index.hashes, index.positions])

    def keep_only_indexes(self, kept: Iterable[Sequence[DataFile]]) -> None:
        """Whatever else is unknown goes too: killed writers' drafts, and the indexes of earlier releases."""
        staying = {"lines", "held", TOTALS_FILE, *map(_index_name, kept)}
        self._remove(lambda name: name not in staying)

    def _remove(self, is_unwanted: Callable[[str], bool]) -> None:
        with suppress(OSError):
            if fs.is_real_directory(self.directory):
                for name in filter(is_unwanted, fs.names(self.directory)):
                    fs.remove(self.directory / name)

    # All of the contents count, since one data file can be the deletes of one version and the inserts of another.

    def lines(self, contents: Contents, meaning: str) -> tuple[bytes, Hashes] | None:
        """The secret and the hashes of the lines that a version was read from, if they were read with this meaning."""
        parts = self.load("lines", contents)
        if not parts or parts[2] != ascii(meaning).encode():
            return None
        return bytes(parts[1]), np.frombuffer(parts[0], HASH)

    def store_lines(self, contents: Contents, meaning: str, secret: bytes, hashes: Hashes) -> None:
        self.store("lines", contents, [hashes, secret, ascii(meaning).encode()])

    def keep_only_lines(self, old: Contents, new: Contents) -> None:
        """Those of one version, whose rows may now be in other files."""
        if not (parts := self.load("lines", old)):
            self._remove(lambda name: name == "lines")
        elif new != old:
            self.store("lines", new, parts)

    def totals(self, entry: Entry, sql: str) -> pa.Table | None:
        """The running totals that `sql` added up for this version of a view."""
        parts = self.load(TOTALS_FILE, entry.outcome)
        return pa.ipc.open_stream(parts[0]).read_all() if parts and parts[1] == sql.encode() else None

    def store_totals(self, entry: Entry, sql: str, totals: pa.Table) -> None:
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), totals.schema) as writer:
            writer.write_table(totals)
        self.store(TOTALS_FILE, entry.outcome, [sink.getvalue(), sql.encode()])


def _index_name(files: Sequence[DataFile]) -> str:
    checksums = " ".join(file.sha256 for file in files)
    return f"{checksums if len(files) == 1 else hashlib.sha256(checksums.encode()).hexdigest()}.index"


def _header(subject: object, parts: Sequence[memoryview]) -> bytes:
    """The parts need a check against damage only, for which SHA-256 is many times too slow."""
    checksum = hashlib.sha256(ascii([subject, *map(stringzilla.hash, parts)]).encode()).hexdigest()
    return " ".join([checksum, *(str(len(part)) for part in parts)]).ljust(_HEADER_SIZE).encode()
