"""A row's hash, and the digest of a table's hashes."""

import hashlib
import struct
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from stringzilla import Sha256s, Strs

from sverify_cli.rows.buffers import Mask
from sverify_cli.rows.encoding import encode_rows
from sverify_cli.rows.types import named_types

HASH = np.dtype("S16")
Hashes = NDArray[np.bytes_]

_DIGEST_TAG = b"sverify-cli digest 1\n"


def row_hashes(batch: pa.RecordBatch) -> Hashes:
    """The first 16 bytes of the SHA-256 of each row's encoding."""
    # `Strs` ignores the offset of a sliced array. Encoded rows are always a new array, which has none.
    encoded = Strs(encode_rows(batch.columns), view=True)
    digests = np.empty((batch.num_rows, 2 * HASH.itemsize), np.uint8)
    Sha256s(batch.num_rows).update(encoded).digest(out=digests)
    return digests.view(HASH)[:, 0].copy()


def joined(parts: Iterable[NDArray[Any]], dtype: np.dtype[Any] = HASH) -> NDArray[Any]:
    """Concatenate in a buffer that grows in place, so that memory never holds everything twice."""
    buffer = bytearray()
    for part in parts:
        buffer += part.data
    return np.frombuffer(buffer, dtype)


def prefixes(hashes: Hashes) -> NDArray[np.uint64]:
    """The first eight bytes of each hash, as integers that sort the way the hashes do."""
    return hashes.view(">u8")[::2].astype(np.uint64)


def equal(left: Hashes, right: Hashes) -> Mask:
    """`left == right`, several times faster than NumPy compares strings."""
    halves = left.view(np.uint64) == right.view(np.uint64)
    both: Mask = halves.view(np.uint16) == 0x0101
    return both


def digest(schema: pa.Schema, row_count: int, sorted_hashes: Iterable[Hashes]) -> str:
    hashed = hashlib.sha256(_DIGEST_TAG + struct.pack("<Q", len(schema)))
    for column in named_types(schema).items():
        for text in map(str.encode, column):
            hashed.update(struct.pack("<Q", len(text)) + text)
    hashed.update(struct.pack("<Q", row_count))
    for hashes in sorted_hashes:
        hashed.update(hashes.data)
    return hashed.hexdigest()
