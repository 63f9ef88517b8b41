"""Pairing the rows of two long lists that are mostly alike. One sort of both is quicker than an index of each."""

import numpy as np

from sverify_cli.parallel import for_each
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.hashes import Hashes, equal
from sverify_cli.rows.index import CHUNK, HashIndex, Numbers, sorted_with_positions
from sverify_cli.rows.placement import GONE

MOST_HASHES = 2**31 - 1


def origins(old: Hashes, new: Hashes) -> Ints:
    """For each of `new` its position in `old`, or GONE. Equal hashes are paired copy for copy, in order."""
    found, crowded = likely_origins(old.view(np.uint64)[::2], new.view(np.uint64)[::2])

    def confirm(start: int) -> None:
        some = found[start : start + CHUNK]
        some[~equal(old.take(some, mode="clip"), new[start : start + CHUNK])] = GONE

    for_each(confirm, range(0, len(new), CHUNK))
    were, are = crowded[crowded < len(old)], crowded[crowded >= len(old)] - len(old)
    left, right = HashIndex.of(old[were]), HashIndex.of(new[are])
    for mine, theirs in left.partners(right):
        found[are[right.positions[theirs]]] = were[left.positions[mine]]
    return found


def likely_origins(old: Numbers, new: Numbers) -> tuple[Ints, Ints]:
    """For each of `new` the position in `old` of a number with the same high bits, if no third has them, or GONE.

    Also lists the numbers of which three or more are alike, counting on from `old` into `new`.
    """
    count = len(old) + len(new)
    packed, position_bits = sorted_with_positions([old, new])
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
    crowded = np.flatnonzero(is_crowded)
    found[crowded[crowded >= len(old)] - len(old)] = GONE
    return found, crowded
