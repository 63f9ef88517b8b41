"""For each row of a source's current version, the hash of a line of text that was read as that row.

Whatever is wrong with this cache costs time, never an answer.
"""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sverify_cli.rows.hashes import HASH, Hashes
from sverify_cli.store.cache_files import checksum_of, mapped_file, write_quietly
from sverify_cli.store.entry import Contents
from sverify_cli.store.hash_cache import LINES_FILE, as_one_file

_PART = 32


@dataclass(frozen=True)
class KnownLines:
    secret: bytes
    """What the lines were hashed with."""
    hashes: Hashes


def new_secret() -> bytes:
    return os.urandom(_PART)


class LineCache:
    """The file holds a subject, which stands for the version and for how its lines were read; a checksum; the secret;
    and the hashes.
    """

    def __init__(self, directory: Path) -> None:
        self._path = directory / LINES_FILE

    def load(self, contents: Contents, meaning: str) -> KnownLines | None:
        content, subject = (
            mapped_file(self._path, 3 * _PART + contents.rows * HASH.itemsize),
            _subject(contents, meaning),
        )
        if content is None or content[:_PART] != subject:
            return None
        known = KnownLines(content[2 * _PART : 3 * _PART], np.frombuffer(content, HASH, offset=3 * _PART))
        return known if content[_PART : 2 * _PART] == _checksum(subject, known) else None

    def store(self, contents: Contents, meaning: str, known: KnownLines) -> None:
        subject = _subject(contents, meaning)
        checksum = _checksum(subject, known)
        write_quietly(self._path, [subject, checksum, known.secret, known.hashes.view(np.uint8)])


def _subject(contents: Contents, meaning: str) -> bytes:
    return hashlib.sha256(f"{as_one_file(contents).sha256} {meaning}".encode(errors="backslashreplace")).digest()


def _checksum(subject: bytes, known: KnownLines) -> bytes:
    return checksum_of(subject + known.secret, np.array_split(known.hashes, 4))  # Parts are summed side by side.
