"""Setting aside the rows that two files share, which is quicker than hashing them.

A cheap number per row proposes pairs, and comparing their cells decides. A row stays if any other of its table has
its number, so the result never depends on which of two copies was taken.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.compare.repeating import Repeating
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.buffers import Ints, Mask, as_mask, is_nested, offsets_and_bytes, offsets_of, single
from sverify_cli.rows.hashes import encode_rows, fixed_payload, joined
from sverify_cli.rows.index import in_runs, likely_origins, sorted_with_positions
from sverify_cli.rows.keyed import FINGERPRINT, Fingerprints
from sverify_cli.rows.placement import GONE, all_but

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_WORD = 8
_MOST_BYTES = 64
_BYTES = (pa.string(), pa.binary())
_FIRST_BYTES = np.array([256**count - 1 for count in range(_WORD + 1)], np.uint64)


def without_twins(old: Bag, new: Bag, key: Sequence[str], compared: Sequence[str]) -> tuple[Bag, Bag]:
    """Leaves out most rows that are equal in the `compared` columns, and none whose `key` repeats in either bag."""
    if not (old and new):
        return old, new
    before, after = old.table(), new.table()
    origins, are_twins = _proposed(old, new, key)
    is_aligned = len(old) == len(new) and bool((origins == np.arange(len(new))).all())

    def compare(name: str) -> Mask:
        return _same_cells(before[name], after[name], None if is_aligned else origins)

    # The longest go first, so that the threads end together.
    for are_same in ordered_map(compare, sorted(compared, key=lambda name: -before[name].get_total_buffer_size())):
        are_twins &= are_same
    stays = all_but(origins[are_twins], len(old))
    return MemoryBag(before.filter(stays).combine_chunks()), MemoryBag(after.filter(~are_twins).combine_chunks())


def without_known_twins(new: Repeating, key: Sequence[str]) -> tuple[Bag, Bag]:
    """The same, where the lines of two files have shown which rows are equal."""
    old, fresh, origins = new.earlier, new.fresh, new.origins
    # The one place more is where GONE leads.
    is_crowded = np.zeros(len(old) + len(fresh) + 1, np.bool_)
    is_crowded[_crowded(old, fresh, key)] = is_crowded[GONE] = True
    are_twins = ~is_crowded[origins]
    old_rest, new_rest = np.flatnonzero(all_but(origins[are_twins], len(old))), origins[~are_twins]
    if not new.fits_in_memory(max(len(old_rest), len(new_rest))):
        return old, new
    before = old.select(old_rest).table().combine_chunks()
    if len(new_rest) == len(fresh):
        return MemoryBag(before), fresh
    is_fresh = new_rest == GONE
    slots = np.where(is_fresh, len(before) + np.cumsum(is_fresh) - 1, np.searchsorted(old_rest, new_rest))
    return MemoryBag(before), MemoryBag(pa.concat_tables([before, fresh.table()]).take(slots))


def _proposed(old: Bag, new: Bag, key: Sequence[str]) -> tuple[Ints, Mask]:
    """For each new row an old one, and whether just these two have their fingerprint."""
    origins, _ = likely_origins(_all_fingerprints(old, key), _all_fingerprints(new, key))
    is_paired = origins != GONE
    lone = np.flatnonzero(~is_paired)
    origins[lone] = np.minimum(lone, len(old) - 1)
    return origins, is_paired


def _crowded(old: Bag, new: Bag, key: Sequence[str]) -> Ints:
    """The rows that share their fingerprint with another, counting on from `old` into `new`."""
    packed, position_bits = sorted_with_positions([_all_fingerprints(old, key), _all_fingerprints(new, key)])
    is_like_next = packed[1:] ^ packed[:-1] <= position_bits
    return (packed[in_runs(is_like_next, len(packed))] & position_bits).astype(np.int64)


def _all_fingerprints(rows: Bag, key: Sequence[str]) -> Fingerprints:
    return joined(ordered_map(_fingerprints, rows.batches(key)), FINGERPRINT)


def _fingerprints(batch: pa.RecordBatch) -> Fingerprints:
    """Equal for equal rows. The high bits are the well-mixed ones."""
    prints = np.zeros(len(batch), FINGERPRINT)
    for words in chain.from_iterable(map(_words, batch.columns)):
        prints ^= prints >> np.uint64(32)
        prints += words.astype(FINGERPRINT, copy=False)
        prints *= _MIXER
    return prints


def _words(column: pa.Array) -> Iterator[Ints]:
    """Numbers that are equal for equal values, whichever batch they are in."""
    if _is_fixed(column.type) and column.type.bit_width <= 64:
        yield fixed_payload(column)
        return
    text = column.view(pa.binary()).fill_null(b"") if column.type in _BYTES else encode_rows([column])
    offsets, content = offsets_and_bytes(text)
    word_at = np.ndarray(len(content) + 1, "<u8", np.append(content, np.zeros(_WORD, np.uint8)), strides=(1,))
    starts, ends = offsets[:-1], offsets[1:]
    lengths = ends - starts
    yield lengths
    # A long value is known by its start and its end. Past its end a value has zeros, which add nothing to the sum.
    total = np.zeros(len(column), FINGERPRINT)
    for skip in range(0, min(lengths.max(initial=0), _MOST_BYTES), _WORD):
        words = word_at[np.minimum(starts + skip, ends)] & _FIRST_BYTES.take(lengths - skip, mode="clip")
        words *= _MIXER + np.uint64(2 * skip)
        total += words ^ (words >> np.uint64(32))
    yield total
    yield word_at[np.maximum(ends - _WORD, 0)] * (lengths > _MOST_BYTES)


def _same_cells(old: pa.ChunkedArray, new: pa.ChunkedArray, origins: Ints | None) -> Mask:
    """Which new cells equal the old one at their origin; without origins, the one in the same place."""
    if origins is None:
        pairs = (batch.columns for batch in pa.table([old, new], ["old", "new"]).to_batches())
    else:
        whole, bounds = single(old), offsets_of(np.array(list(map(len, new.chunks))))
        pairs = (
            [whole.take(origins[start:][: len(chunk)]), chunk] for start, chunk in zip(bounds, new.chunks, strict=False)
        )
    return np.concatenate([_are_equal(*pair) for pair in pairs])


def _are_equal(old: pa.Array, new: pa.Array) -> Mask:
    if _is_fixed(old.type):
        are_equal: Mask = fixed_payload(old) == fixed_payload(new)
    elif old.type in _BYTES:
        are_equal = as_mask(pc.equal(old, new).fill_null(True))
    else:
        return as_mask(pc.equal(encode_rows([old]), encode_rows([new])))
    return (
        are_equal & as_mask(pc.equal(old.is_null(), new.is_null())) if old.null_count or new.null_count else are_equal
    )


def _is_fixed(kind: pa.DataType) -> bool:
    return not (is_nested(kind) or kind in (*_BYTES, pa.null()))
