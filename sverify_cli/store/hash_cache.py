"""The hash indexes of recent snapshots and patches. Whatever is wrong with this cache costs time, never an answer."""

import hashlib
import mmap
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sverify_cli.parallel import ordered_map
from sverify_cli.rows.hashes import HASH
from sverify_cli.rows.index import POSITION, HashIndex
from sverify_cli.store import fs
from sverify_cli.store.entry import Contents, DataFile

# The tag and the files' suffix are those of the first release, whose caches stay valid.
_TAG = b"sverify-cli key index 1"
_CHECKSUM_SIZE = 32
_SEGMENT = 16 << 20


class HashCache:
    """A file holds a checksum, the sorted hashes, and their positions."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def load(self, data: DataFile) -> HashIndex | None:
        try:
            with os.fdopen(fs.open_descriptor(self._directory / file_name(data)), "rb") as file:
                content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (OSError, ValueError):
            return None
        if len(content) != _CHECKSUM_SIZE + data.rows * (HASH.itemsize + POSITION.itemsize):
            return None
        hashes = np.frombuffer(content, HASH, data.rows, _CHECKSUM_SIZE)
        positions = np.frombuffer(content, POSITION, data.rows, _CHECKSUM_SIZE + hashes.nbytes)
        intact = content[:_CHECKSUM_SIZE] == _checksum(data, [hashes, positions])
        return HashIndex(hashes, positions) if intact else None

    def store(self, data: DataFile, index: HashIndex) -> None:
        """Readers store too, without a lock and perhaps without write access."""
        temporary = self._directory / f"{os.urandom(8).hex()}.tmp"
        with suppress(OSError):
            try:
                fs.make_directory(self._directory, durable=False)
                parts = [index.hashes, index.positions]
                fs.write(temporary, [_checksum(data, parts), *(part.view(np.uint8) for part in parts)])
                fs.rename(temporary, self._directory / file_name(data))
            finally:
                fs.remove(temporary)

    def keep_only(self, files: Sequence[DataFile]) -> None:
        with suppress(OSError):
            if fs.is_real_directory(self._directory):
                for name in set(fs.names(self._directory)) - set(map(file_name, files)):
                    fs.remove(self._directory / name)


def as_one_file(contents: Contents) -> DataFile:
    """What the index of a version's rows is kept under."""
    if len(contents.files) == 1:
        return contents.snapshot
    checksum = hashlib.sha256(" ".join(file.sha256 for file in contents.files).encode()).hexdigest()
    return DataFile("", size=0, sha256=checksum, rows=contents.rows)


def file_name(data: DataFile) -> str:
    return f"{data.sha256}.keys"


def _checksum(data: DataFile, parts: Sequence[NDArray[Any]]) -> bytes:
    """Covers the data file's checksum too, so that an index under the wrong name is not believed."""
    segments = [
        part.view(np.uint8)[start : start + _SEGMENT] for part in parts for start in range(0, part.nbytes, _SEGMENT)
    ]
    hashing = map if len(segments) <= len(parts) else ordered_map
    digests = hashing(lambda segment: hashlib.sha256(segment.data).digest(), segments)
    return hashlib.sha256(_TAG + data.sha256.encode() + b"".join(digests)).digest()
