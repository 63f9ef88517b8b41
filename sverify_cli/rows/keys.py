"""A row's key, and the digest of a table's keys."""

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

KEY = np.dtype("S16")
Keys = NDArray[np.bytes_]

_DIGEST_TAG = b"sverify-cli digest 1\n"
# Importing DataFusion costs about as much as hashing this many rows with hashlib.
_ENGINE_PAYS_FROM = 50_000

_rows_hashed = 0
_thread = threading.local()


def row_keys(batch: pa.RecordBatch) -> Keys:
    """The first 16 bytes of the SHA-256 of each row's encoding."""
    global _rows_hashed
    _rows_hashed += batch.num_rows
    encoded = encode_rows(batch.columns)
    use_engine = _rows_hashed >= _ENGINE_PAYS_FROM and batch.num_rows > 1000
    hashes = _engine_sha256(encoded) if use_engine else _hashlib_sha256(encoded)
    return np.frombuffer(hashes, KEY)[::2].copy()


def _hashlib_sha256(encoded: pa.Array) -> bytes:
    return b"".join([hashlib.sha256(row).digest() for row in encoded.to_pylist()])


def _engine_sha256(encoded: pa.Array) -> NDArray[np.uint8]:
    from datafusion import SessionConfig, SessionContext, col, functions

    if not hasattr(_thread, "engine"):
        # One partition keeps the rows in order.
        _thread.engine = SessionContext(SessionConfig().with_target_partitions(1).with_batch_size(1 << 20))
    _thread.engine.register_record_batches("encoded", [[pa.record_batch({"row": encoded})]])
    try:
        batches = _thread.engine.table("encoded").select(functions.sha256(col("row"))).collect()
    finally:
        _thread.engine.deregister_table("encoded")
    hashes = [offsets_and_bytes(batch.column(0))[1] for batch in batches]
    return hashes[0] if len(hashes) == 1 else np.concatenate(hashes)


def joined(parts: Iterable[NDArray[Any]], dtype: np.dtype[Any] = KEY) -> NDArray[Any]:
    """Concatenate in a buffer that grows in place, so that memory never holds everything twice."""
    buffer = bytearray()
    for part in parts:
        buffer += part.data
    return np.frombuffer(buffer, dtype)


def prefixes(keys: Keys) -> NDArray[np.uint64]:
    """The first eight bytes of each key, as integers that sort the way the keys do."""
    return keys.view(">u8")[::2].astype(np.uint64)


def equal(left: Keys, right: Keys) -> Mask:
    """`left == right`, several times faster than NumPy compares strings."""
    halves = left.view(np.uint64) == right.view(np.uint64)
    both: Mask = halves.view(np.uint16) == 0x0101
    return both


def digest(schema: pa.Schema, row_count: int, sorted_keys: Iterable[Keys]) -> str:
    hashed = hashlib.sha256(_DIGEST_TAG + struct.pack("<Q", len(schema)))
    for column in named_types(schema).items():
        for text in map(str.encode, column):
            hashed.update(struct.pack("<Q", len(text)) + text)
    hashed.update(struct.pack("<Q", row_count))
    for keys in sorted_keys:
        hashed.update(keys.data)
    return hashed.hexdigest()
