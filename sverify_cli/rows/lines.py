"""Knowing lines of text again, by a 16-byte hash that is several times quicker to take than SHA-256.

A line is read as 16-bit words. Each quarter of its hash is the sum of those words times secret random numbers below
2**30, modulo a prime. Whatever two lines differ in, at most one value of the number for a differing word makes their
sums agree. So the chance that two given lines have the same hash is at most 2**-120, by proof and not by assumption.
The sums are a product of matrices, which is what makes them quick.
"""

import hashlib
import os
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from sverify_cli.parallel import for_each
from sverify_cli.rows.buffers import GONE, Ints
from sverify_cli.rows.hashes import HASH, Hashes, equal
from sverify_cli.rows.index import CHUNK, HashIndex, sorted_with_positions

LONGEST_LINE = (1 << 16) - 1
PIECE = 256
"""The bytes that are summed at once. With 128 words of 16 bits and factors of 30, a float's 53 bits stay exact."""
_PRIME = np.uint64(2**32 - 5)
_SUMS = 4
_BYTES_AT_ONCE = 1 << 18  # So that they stay in the processor's cache, as floats too.
_MASKS = np.where(np.arange(PIECE) < np.arange(PIECE + 1)[:, None], 255, 0).astype(np.uint8).view(np.uint64)


@dataclass(frozen=True)
class KnownLines:
    """For each of some rows, in their order, the hash of a line that was read as that row."""

    secret: bytes
    """What the lines were hashed with."""
    hashes: Hashes


def new_secret() -> bytes:
    """Nobody who writes a file may know it, or they could make two lines agree."""
    return os.urandom(32)


def line_hashes(data: bytes, starts: Ints, lengths: Ints, secret: bytes) -> Hashes:
    """A line must include its one LF, so that zeros behind it make no other line. A `PIECE` must follow the last."""
    sums = _piece_sums(data, starts, lengths, _factors(secret, 0))
    longer = np.arange(len(starts))
    for done in range(PIECE, int(lengths.max()), PIECE):
        longer = longer[lengths[longer] > done]
        sums[longer] += _piece_sums(data, starts[longer] + done, lengths[longer] - done, _factors(secret, done))
    sums -= sums // _PRIME * _PRIME  # NumPy divides many times faster than it takes a remainder.
    return sums.astype("<u4").view(HASH).ravel()


def _piece_sums(data: bytes, starts: Ints, lengths: Ints, factors: NDArray[np.float64]) -> NDArray[np.uint64]:
    width = min(PIECE, (int(lengths.max()) + 7) // 8 * 8)
    pieces = np.ndarray(len(data) - width + 1, f"V{width}", data, strides=(1,))
    masks, sums = np.ascontiguousarray(_MASKS[: width + 1, : width // 8]), np.empty((len(starts), _SUMS))
    for first in range(0, len(starts), step := _BYTES_AT_ONCE // width):
        some = slice(first, first + step)
        words = pieces[starts[some]].view(np.uint64).reshape(-1, width // 8)
        words &= masks.take(lengths[some], axis=0, mode="clip")
        np.matmul(words.view("<u2").astype(np.float64), factors[: width // 2], out=sums[some])
    return sums.astype(np.int64).view(np.uint64)


@lru_cache(LONGEST_LINE // PIECE + 1)
def _factors(secret: bytes, offset: int) -> NDArray[np.float64]:
    random = hashlib.shake_128(secret + offset.to_bytes(4, "little")).digest(PIECE // 2 * _SUMS * 4)
    return np.array(np.frombuffer(random, "<u4").reshape(-1, _SUMS) >> 2, np.float64)


def origins(old: Hashes, new: Hashes) -> Ints:
    """For each of `new` its position in `old`, or GONE. Equal hashes are paired copy for copy, in order."""
    found, crowded = _likely_origins(old, new)

    def confirm(start: int) -> None:
        some = found[start : start + CHUNK]
        some[~equal(old.take(some, mode="clip"), new[start : start + CHUNK])] = GONE

    for_each(confirm, range(0, len(new), CHUNK))
    were, are = crowded[crowded < len(old)], crowded[crowded >= len(old)] - len(old)
    found[are] = GONE
    left, right = HashIndex.of(old[were]), HashIndex.of(new[are])
    for mine, theirs in left.partners(right):
        found[are[right.positions[theirs]]] = were[left.positions[mine]]
    return found


def _likely_origins(old: Hashes, new: Hashes) -> tuple[Ints, Ints]:
    """Sorted together by their first bits, the two lines of a pair are neighbours. Two indexes would take far longer.

    Also lists those of which three or more are alike, counting on from `old` into `new`.
    """
    count = len(old) + len(new)
    packed, position_bits = sorted_with_positions([old.view(np.uint64)[::2], new.view(np.uint64)[::2]])
    found, is_crowded = np.full(len(new), GONE, np.int32), np.zeros(count, np.bool_)

    def pair(start: int) -> None:
        some = packed[start : start + CHUNK + 2]
        places, is_like_next = (some & position_bits).view(np.int64), some[1:] ^ some[:-1] <= position_bits
        is_old = places < len(old)
        firsts = np.flatnonzero(is_like_next & is_old[:-1] & ~is_old[1:])
        found[places.take(firsts + 1) - len(old)] = places.take(firsts)
        threes = np.flatnonzero(is_like_next[1:] & is_like_next[:-1])
        is_crowded[places[threes[:, None] + np.arange(3)]] = True

    for_each(pair, range(0, count, CHUNK))
    return found, np.flatnonzero(is_crowded)
