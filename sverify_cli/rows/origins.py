"""Pairing two files' lines by their hashes, with less work and memory than an index of each would take.

A quick pass pairs nearly all of them, and lists the doubtful ones, counting on from `old` into `new`. Only those are
indexed.
"""

import numpy as np

from sverify_cli.parallel import for_each, ordered_map
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.hashes import Hashes, equal
from sverify_cli.rows.index import CHUNK, HashIndex, sorted_with_positions
from sverify_cli.rows.placement import GONE

_MOST_OUT_OF_PLACE = 1 / 32


def origins(old: Hashes, new: Hashes) -> Ints:
    """For each of `new` its position in `old`, or GONE. Equal hashes are paired copy for copy, in order."""
    found, doubtful = _by_place(old, new) or _by_sorting(old, new)
    were, are = doubtful[doubtful < len(old)], doubtful[doubtful >= len(old)] - len(old)
    found[are] = GONE
    left, right = HashIndex.of(old[were]), HashIndex.of(new[are])
    for mine, theirs in left.partners(right):
        found[are[right.positions[theirs]]] = were[left.positions[mine]]
    return found


def _by_place(old: Hashes, new: Hashes) -> tuple[Ints, Ints] | None:
    """Where rows were only updated or appended, most lines are where they were. None if too many are not."""
    shared, longest = sorted([len(old), len(new)])
    is_same = equal(old[:shared], new[:shared])
    if longest - np.count_nonzero(is_same) >= shared * _MOST_OUT_OF_PLACE:
        return None
    # A line in its place may be a copy of one that is not. So all that share a bucket with one of those are in doubt.
    changed, last_bucket = np.flatnonzero(~is_same), (1 << shared.bit_length()) - 1
    is_doubtful = np.zeros(last_bucket + 1, np.bool_)
    unplaced = np.concatenate([old[changed], new[changed], old[shared:], new[shared:]])
    is_doubtful[unplaced.view(np.uint32)[::4] & last_bucket] = True

    def doubtful(start: int) -> Ints:
        buckets = old[:shared][start : start + CHUNK].view(np.uint32)[::4] & last_bucket
        return np.flatnonzero(is_doubtful.take(buckets)) + start

    places = np.concatenate([*ordered_map(doubtful, range(0, shared, CHUNK)), np.arange(shared, longest)])
    both = np.concatenate([places[places < len(old)], places[places < len(new)] + len(old)])
    return np.arange(len(new), dtype=np.int32), both


def _by_sorting(old: Hashes, new: Hashes) -> tuple[Ints, Ints]:
    """Sorted together by their first bits, the two lines of a pair are neighbours. Three alike are in doubt."""
    count = len(old) + len(new)
    packed, position_bits = sorted_with_positions([old.view(np.uint64)[::2], new.view(np.uint64)[::2]])
    found, is_doubtful = np.full(len(new), GONE, np.int32), np.zeros(count, np.bool_)

    def pair(start: int) -> None:
        some = packed[start : start + CHUNK + 2]
        places, is_like_next = (some & position_bits).view(np.int64), some[1:] ^ some[:-1] <= position_bits
        is_old = places < len(old)
        firsts = np.flatnonzero(is_like_next & is_old[:-1] & ~is_old[1:])
        found[places.take(firsts + 1) - len(old)] = places.take(firsts)
        threes = np.flatnonzero(is_like_next[1:] & is_like_next[:-1])
        is_doubtful[places[threes[:, None] + np.arange(3)]] = True

    def confirm(start: int) -> None:
        some = found[start : start + CHUNK]
        some[~equal(old.take(some, mode="clip"), new[start : start + CHUNK])] = GONE

    for_each(pair, range(0, count, CHUNK))
    for_each(confirm, range(0, len(new), CHUNK))
    return found, np.flatnonzero(is_doubtful)
