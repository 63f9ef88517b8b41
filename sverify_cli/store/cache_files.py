"""Files of the cache: large, never synced, and believed only if their checksum holds."""

import hashlib
import mmap
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sverify_cli.parallel import ordered_map
from sverify_cli.store import fs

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
    temporary = path.with_name(f"{os.urandom(8).hex()}.tmp")
    with suppress(OSError):
        try:
            fs.make_directory(path.parent, durable=False)
            fs.write(temporary, parts)
            fs.remove(path)  # Renaming over a file would make ext4 write the new one out at once.
            fs.rename(temporary, path)
        finally:
            fs.remove(temporary)


def checksum_of(subject: bytes, parts: Sequence[NDArray[Any]]) -> bytes:
    """Covers what the parts are about too, so that a file under the wrong name is not believed."""
    segments = [
        part.view(np.uint8)[start : start + _SEGMENT] for part in parts for start in range(0, part.nbytes, _SEGMENT)
    ]
    hashing = map if sum(map(len, segments)) < _SEGMENT // 4 else ordered_map
    digests = hashing(lambda segment: hashlib.sha256(segment.data).digest(), segments)
    return hashlib.sha256(subject + b"".join(digests)).digest()
