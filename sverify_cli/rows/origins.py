"""Where each of some hashes stands among others, for two lists that are not indexed and mostly alike."""

import numpy as np

from sverify_cli.parallel import ordered_map
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.hashes import Hashes, equal
from sverify_cli.rows.index import CHUNK, HashIndex
from sverify_cli.rows.placement import GONE

MOST_HASHES = 2**31 - 1


def origins(old: Hashes, new: Hashes) -> Ints:
    """For each of `new` its position in `old`, or GONE. Equal hashes are paired copy for copy, in order."""
    found, crowded = _neighbours(old, new)

    def confirm(start: int) -> None:
        some = found[start : start + CHUNK]
        some[~equal(old.take(some, mode="clip"), new[start : start + CHUNK])] = GONE

    list(ordered_map(confirm, range(0, len(new), CHUNK)))
    were, are = crowded[crowded < len(old)], crowded[crowded >= len(old)] - len(old)
    found[are] = GONE
    left, right = HashIndex.of(old[were]), HashIndex.of(new[are])
    for mine, theirs in left.partners(right):
        found[are[right.positions[theirs]]] = were[left.positions[mine]]
    return found


def _neighbours(old: Hashes, new: Hashes) -> tuple[Ints, Ints]:
    """Pairs hashes by some of their bits, in one sort. Also lists those, old then new, of which three are alike."""
    count = len(old) + len(new)
    position_bits = np.uint64((1 << count.bit_length()) - 1)
    packed = np.arange(count, dtype=np.uint64)

    def pack(part: tuple[Hashes, int, int]) -> None:
        hashes, shift, start = part
        bits = hashes[start : start + CHUNK].view(np.uint64)[::2] & ~position_bits
        packed[shift + start : shift + start + len(bits)] |= bits

    sides = ((old, 0), (new, len(old)))
    list(ordered_map(pack, ((side, shift, at) for side, shift in sides for at in range(0, len(side), CHUNK))))
    packed.sort()
    found, is_crowded = np.full(len(new), GONE, np.int32), np.zeros(count, np.bool_)

    def pair(start: int) -> None:
        some = packed[start : start + CHUNK + 2]
        places, is_like_next = (some & position_bits).view(np.int64), some[1:] ^ some[:-1] <= position_bits
        is_old = places < len(old)
        firsts = np.flatnonzero(is_like_next & is_old[:-1] & ~is_old[1:])
        found[places.take(firsts + 1) - len(old)] = places.take(firsts)
        threes = np.flatnonzero(is_like_next[1:] & is_like_next[:-1])
        is_crowded[places[threes[:, None] + np.arange(3)]] = True

    list(ordered_map(pair, range(0, count, CHUNK)))
    return found, np.flatnonzero(is_crowded)
