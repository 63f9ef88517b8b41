"""The one definition of equality: a row's canonical bytes, their hash, and the digest of a table's hashes.

docs/storage.md gives the recipe, which is frozen. A row is the fixed-size heads of its values, then their variable-size
tails. That lets NumPy fill all heads a column at a time and Arrow append all tails in one call.
"""

import hashlib
import struct
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from stringzilla import Sha256s, Strs

from sverify_cli.rows.buffers import (
    Ints,
    Mask,
    as_mask,
    elements,
    fixed_values,
    from_offsets,
    offsets_and_bytes,
    validity,
)
from sverify_cli.rows.types import is_nested, named_types

HASH = np.dtype("S16")
Hashes = NDArray[np.bytes_]

_DIGEST_TAG = b"sverify-cli digest 1\n"
_NAN_BITS = {2: 0x7E00, 4: 0x7FC00000, 8: 0x7FF8000000000000}
_SPARSE = 0.9
_ROWS_AT_ONCE = 8192  # So that the states of their hashes stay in the processor's cache.
_NOTHING = pa.scalar(b"")


def row_hashes(batch: pa.RecordBatch) -> Hashes:
    """The first 16 bytes of the SHA-256 of each row's encoding."""
    # `Strs` ignores the offset of a sliced array. Encoded rows are always a new array, which has none.
    encoded = Strs(encode_rows(batch.columns), view=True)
    digests = np.empty((batch.num_rows, 2 * HASH.itemsize), np.uint8)
    for start in range(0, batch.num_rows, _ROWS_AT_ONCE):
        some = encoded[start : start + _ROWS_AT_ONCE]
        Sha256s(len(some)).update(some).digest(out=digests[start : start + _ROWS_AT_ONCE])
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


def encode_rows(columns: Sequence[pa.Array]) -> pa.Array:
    """One binary value per row of these plain-typed columns."""
    count = len(columns[0])
    parts: list[tuple[Ints | slice, NDArray[Any]]] = []
    tails = []
    for column in columns:
        # The head of a NULL is all zeros, so a column of little else is written only where it has a value.
        is_sparse = column.null_count > count * _SPARSE
        present = validity(column)
        rows: Ints | slice = np.flatnonzero(present) if is_sparse else slice(None)
        parts.append((rows, present[rows]))
        if is_nested(column.type) or column.type in (pa.string(), pa.binary()):
            tails.append(_tail(column))
            parts.append((rows, np.diff(offsets_and_bytes(tails[-1])[0])[rows]))
        elif column.type != pa.null():
            parts.append((rows, fixed_payload(column.take(rows) if is_sparse else column)))
    heads = np.zeros(count, [("", part.dtype.newbyteorder("<")) for _, part in parts])
    for name, (rows, part) in zip(heads.dtype.names or (), parts, strict=True):
        heads[name][rows] = part
    joined = from_offsets(pa.binary(), np.arange(count + 1) * heads.itemsize, heads.view(np.uint8))
    return pc.binary_join_element_wise(joined, *tails, _NOTHING) if tails else joined


def fixed_payload(column: pa.Array) -> NDArray[Any]:
    """The canonical bytes of each value of a fixed-width column; zeros for a NULL."""
    if column.type == pa.bool_():
        return as_mask(column)
    width = column.type.byte_width
    values = fixed_values(column, f"u{width}" if width <= 8 else f"V{width}")
    if pa.types.is_floating(column.type):
        floats = values.view(f"f{width}")
        with np.errstate(invalid="ignore"):
            values = np.where(np.isnan(floats), values.dtype.type(_NAN_BITS[width]), values * (floats != 0))
    if column.null_count:
        values = np.where(validity(column), values, np.zeros(1, values.dtype))
    return values


def _tail(column: pa.Array) -> pa.Array:
    if pa.types.is_struct(column.type):
        return pc.if_else(column.is_valid(), encode_rows(column.flatten()), _NOTHING)
    if not is_nested(column.type):
        tail = column.view(pa.binary())
        return pc.coalesce(tail, _NOTHING) if column.null_count else tail
    offsets, values = elements(column)
    if pa.types.is_map(column.type):
        encoded = encode_rows(values.flatten())
        owners = np.repeat(np.arange(len(column)), np.diff(offsets))
        order = pc.sort_indices(
            pa.table({"map": owners, "entry": encoded}), [("map", "ascending"), ("entry", "ascending")]
        )
        encoded = encoded.take(order)
    else:
        encoded = encode_rows([values])
    starts, content = offsets_and_bytes(encoded)
    return from_offsets(pa.binary(), starts[offsets], content)
