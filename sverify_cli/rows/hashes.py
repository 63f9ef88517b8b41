"""A row's hash, and the digest of a table's hashes."""

import hashlib
import struct
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sverify_cli.rows.buffers import Mask, offsets_and_bytes
from sverify_cli.rows.encoding import encode_rows
from sverify_cli.rows.types import named_types

HASH = np.dtype("S16")
Hashes = NDArray[np.bytes_]

_DIGEST_TAG = b"sverify-cli digest 1\n"
# DataFusion hashes faster than hashlib but is slow to import. A batch this large is usually one of many.
_ENGINE_ROWS = 25_000
_ENGINE_BYTES = 2 << 20

_thread = threading.local()


def row_hashes(batch: pa.RecordBatch) -> Hashes:
    """The first 16 bytes of the SHA-256 of each row's encoding."""
    encoded = encode_rows(batch.columns)
    use_engine = batch.num_rows >= _ENGINE_ROWS or (batch.num_rows > 1000 and encoded.nbytes >= _ENGINE_BYTES)
    hashes = _engine_sha256(encoded) if use_engine else _hashlib_sha256(encoded)
    return np.frombuffer(hashes, HASH)[::2].copy()


def _hashlib_sha256(encoded: pa.Array) -> bytes:
    return b"".join([hashlib.sha256(row).digest() for row in encoded.to_pylist()])


def _engine_sha256(encoded: pa.Array) -> NDArray[np.uint8]:
    from datafusion import SessionConfig, SessionContext, col, functions

    if not hasattr(_thread, "engine"):
        # One partition keeps the rows in order.
        config = SessionConfig().with_target_partitions(1).with_batch_size(1 << 20)
        _thread.engine = SessionContext(config.set("datafusion.optimizer.max_passes", "0"))
    _thread.engine.register_record_batches("encoded", [[pa.record_batch({"row": encoded})]])
    try:
        batches = _thread.engine.table("encoded").select(functions.sha256(col("row"))).collect()
    finally:
        _thread.engine.deregister_table("encoded")
    hashes = [offsets_and_bytes(batch.column(0))[1] for batch in batches]
    return hashes[0] if len(hashes) == 1 else np.concatenate(hashes)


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
