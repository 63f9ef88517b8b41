"""What spares a table work: indexes of its row hashes, and hashes of the lines that it was read from.

The files are large, never synced, and believed only if their checksum holds. Whatever is wrong with one costs time,
never an answer.
"""

import hashlib
import mmap
import os
import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sverify_cli.locations.local import atomic_write
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.hashes import HASH
from sverify_cli.rows.index import POSITION, HashIndex
from sverify_cli.rows.line_hashes import KnownLines
from sverify_cli.store import fs
from sverify_cli.store.entry import Contents, DataFile
from sverify_cli.store.notes import HELD_FILE

_SEGMENT = 16 << 20


def mapped_file(path: Path, size: int) -> mmap.mmap | None:
    """None unless it can be read, and has this size."""
    try:
        with os.fdopen(fs.open_descriptor(path), "rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError):
        return None
    return content if len(content) == size else None


def write_quietly(path: Path, parts: Iterable[Any]) -> None:
    """Readers write too, without a lock and perhaps without write access."""
    with suppress(OSError):
        fs.make_directory(path.parent, durable=False)
        fs.remove(path)  # Renaming over a file would make ext4 write the new one out at once.
        with atomic_write(path, durable=False) as file:
            file.writelines(parts)


def checksum_of(subject: bytes, parts: Sequence[NDArray[Any]]) -> bytes:
    """Covers what the parts are about too, so that a file under the wrong name is not believed."""
    segments = [
        part.view(np.uint8)[start : start + _SEGMENT] for part in parts for start in range(0, part.nbytes, _SEGMENT)
    ]
    hashing = map if sum(map(len, segments)) < _SEGMENT // 4 else ordered_map
    digests = hashing(lambda segment: hashlib.sha256(segment.data).digest(), segments)
    return hashlib.sha256(subject + b"".join(digests)).digest()


_CHECKSUM_SIZE = 32
LINES_FILE = "lines"
TOTALS_FILE = "totals"


class HashCache:
    """A file holds a checksum, the sorted hashes, and their positions."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def load(self, data: DataFile) -> HashIndex | None:
        size = _CHECKSUM_SIZE + data.rows * (HASH.itemsize + POSITION.itemsize)
        if (content := mapped_file(self._directory / file_name(data), size)) is None:
            return None
        hashes = np.frombuffer(content, HASH, data.rows, _CHECKSUM_SIZE)
        index = HashIndex(hashes, np.frombuffer(content, POSITION, data.rows, _CHECKSUM_SIZE + hashes.nbytes))
        return index if content[:_CHECKSUM_SIZE] == _checksum(data, index) else None

    def store(self, data: DataFile, index: HashIndex) -> None:
        parts = [_checksum(data, index), index.hashes.view(np.uint8), index.positions.view(np.uint8)]
        write_quietly(self._directory / file_name(data), parts)

    def keep_only(self, files: Sequence[DataFile]) -> None:
        with suppress(OSError):
            if fs.is_real_directory(self._directory):
                kept = {LINES_FILE, HELD_FILE, TOTALS_FILE, *map(file_name, files)}
                for name in set(fs.names(self._directory)) - kept:
                    fs.remove(self._directory / name)


def as_one_file(contents: Contents) -> DataFile:
    """What the index of a version's rows is kept under."""
    if len(contents.files) == 1:
        return contents.snapshot
    checksum = hashlib.sha256(" ".join(file.sha256 for file in contents.files).encode()).hexdigest()
    return DataFile("", size=0, sha256=checksum, rows=contents.rows)


def file_name(data: DataFile) -> str:
    return f"{data.sha256}.index"


def _checksum(data: DataFile, index: HashIndex) -> bytes:
    return checksum_of(data.sha256.encode(), [index.hashes, index.positions])


_HEADER = struct.Struct("32s32s32s32s")


class LineCache:
    """The file holds a hash of the version's contents, one of how its lines were read, a checksum, the secret, and the
    lines' hashes.
    """

    def __init__(self, directory: Path) -> None:
        self._path = directory / LINES_FILE

    def load(self, contents: Contents, meaning: str) -> KnownLines | None:
        found = self._read(contents)
        return found[1] if found and found[0] == _hashed(meaning) else None

    def store(self, contents: Contents, meaning: str, known: KnownLines) -> None:
        self._write(contents, _hashed(meaning), known)

    def move(self, old: Contents, new: Contents) -> None:
        """The same rows are now in other files."""
        if found := self._read(old):
            self._write(new, *found)

    def _read(self, contents: Contents) -> tuple[bytes, KnownLines] | None:
        if (content := mapped_file(self._path, _HEADER.size + contents.rows * HASH.itemsize)) is None:
            return None
        version, meaning, checksum, secret = _HEADER.unpack_from(content)
        known = KnownLines(secret, np.frombuffer(content, HASH, offset=_HEADER.size))
        is_sound = version == _hashed(contents) and checksum == _lines_checksum(version + meaning, known)
        return (meaning, known) if is_sound else None

    def _write(self, contents: Contents, meaning: bytes, known: KnownLines) -> None:
        # All of the contents count, since one data file can be the deletes of one version and the inserts of another.
        version = _hashed(contents)
        header = _HEADER.pack(version, meaning, _lines_checksum(version + meaning, known), known.secret)
        write_quietly(self._path, [header, known.hashes.view(np.uint8)])


def _hashed(subject: object) -> bytes:
    return hashlib.sha256(ascii(subject).encode()).digest()


def _lines_checksum(subject: bytes, known: KnownLines) -> bytes:
    return checksum_of(subject + known.secret, np.array_split(known.hashes, 4))  # Parts are summed side by side.
