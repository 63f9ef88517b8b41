"""The hash indexes of recent snapshots and patches. Whatever is wrong with this cache costs time, never an answer."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from sverify_cli.rows.hashes import HASH
from sverify_cli.rows.index import POSITION, HashIndex
from sverify_cli.store import fs
from sverify_cli.store.cache_files import checksum_of, mapped_file, write_quietly
from sverify_cli.store.entry import Contents, DataFile

_CHECKSUM_SIZE = 32
LINES_FILE = "lines"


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
                for name in set(fs.names(self._directory)) - {LINES_FILE, *map(file_name, files)}:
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
