"""For each row of a source's current version, the hash of a line of text that was read as that row.

Whatever is wrong with this cache costs time, never an answer.
"""

import hashlib
import struct
from pathlib import Path

import numpy as np

from sverify_cli.rows.hashes import HASH
from sverify_cli.rows.line_hashes import KnownLines
from sverify_cli.store.cache_files import checksum_of, mapped_file, write_quietly
from sverify_cli.store.entry import Contents
from sverify_cli.store.hash_cache import LINES_FILE

_HEADER = struct.Struct("32s32s32s")


class LineCache:
    """The file holds a subject, which stands for the version and for how its lines were read; a checksum; the secret;
    and the hashes.
    """

    def __init__(self, directory: Path) -> None:
        self._path = directory / LINES_FILE

    def load(self, contents: Contents, meaning: str) -> KnownLines | None:
        if (content := mapped_file(self._path, _HEADER.size + contents.rows * HASH.itemsize)) is None:
            return None
        subject, checksum, secret = _HEADER.unpack_from(content)
        known = KnownLines(secret, np.frombuffer(content, HASH, offset=_HEADER.size))
        return known if subject == _subject(contents, meaning) and checksum == _checksum(subject, known) else None

    def store(self, contents: Contents, meaning: str, known: KnownLines) -> None:
        subject = _subject(contents, meaning)
        header = _HEADER.pack(subject, _checksum(subject, known), known.secret)
        write_quietly(self._path, [header, known.hashes.view(np.uint8)])


def _subject(contents: Contents, meaning: str) -> bytes:
    """It covers all of `contents`, since one data file can be the deletes of one version and the inserts of another."""
    return hashlib.sha256(ascii((contents, meaning)).encode()).digest()


def _checksum(subject: bytes, known: KnownLines) -> bytes:
    return checksum_of(subject + known.secret, np.array_split(known.hashes, 4))  # Parts are summed side by side.
