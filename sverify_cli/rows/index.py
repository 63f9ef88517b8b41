"""Sorted hashes with their row positions. With them a delete is a search and a diff is a merge."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sverify_cli.errors import Refused
from sverify_cli.parallel import for_each, ordered_map
from sverify_cli.rows.buffers import GONE, Ints, Mask, all_but, spans
from sverify_cli.rows.hashes import Hashes, equal, joined, prefixes

POSITION = np.dtype(np.uint32)
MAX_ROWS = 2**32 - 1
MOST_HASHES = 2**31 - 1
CHUNK = 1 << 16  # Hashes that are worked on together, few enough to stay in the processor's cache.


@dataclass(frozen=True)
class HashIndex:
    hashes: Hashes
    """Sorted bytewise. Equal hashes are in row order."""
    positions: Ints
    """The row that each hash belongs to."""

    @classmethod
    def of(cls, hashes: Hashes) -> Self:
        """Index hashes that are given in row order."""
        count = len(hashes)
        if count > MAX_ROWS:
            raise Refused(f"a table holds at most {MAX_ROWS:,} rows.", "too-large", hint="Split it into several.")
        packed, position_bits = sorted_with_positions([hashes.view(">u8")[::2]])
        positions = packed.astype(POSITION)
        positions &= POSITION.type(position_bits)
        packed |= position_bits
        tied = in_runs(packed[1:] == packed[:-1], count)
        del packed

        ordered = np.empty_like(hashes)

        def gather(start: int) -> None:
            hashes.take(positions[start : start + CHUNK], out=ordered[start : start + CHUNK], mode="clip")

        for_each(gather, range(0, count, CHUNK))
        slots = np.flatnonzero(tied)
        order = slots[np.argsort(ordered[slots], kind="stable")]
        ordered[slots], positions[slots] = ordered[order], positions[order]
        return cls(ordered, positions)

    @classmethod
    def untying(cls, hashes: Hashes, positions: Ints) -> Self:
        """Index sorted hashes, of which equal ones may be out of row order. Reorders `positions` in place."""
        index = cls(hashes, positions)
        slots = np.flatnonzero(index.repeats())
        runs = np.cumsum(~index.later_copies()[slots]) if len(slots) else slots
        positions[slots] = positions[slots[np.lexsort((positions[slots], runs))]]
        return index

    @classmethod
    def merged(cls, parts: Iterable[tuple[Hashes, Ints]]) -> Self:
        """Index hashes that are given with their positions, leaving out those that are GONE."""
        present = [(hashes[places != GONE], places[places != GONE].astype(POSITION)) for hashes, places in parts]
        index = cls.of(joined(hashes for hashes, _ in present))
        return cls.untying(index.hashes, joined((places for _, places in present), POSITION)[index.positions])

    def __len__(self) -> int:
        return len(self.hashes)

    def rows(self, chosen: Mask | Ints) -> Ints:
        """The positions of the chosen hashes, in row order."""
        return np.sort(self.positions[chosen])

    def slots_of(self, rows: Ints) -> Ints:
        """Where the hashes of the rows at these positions are."""
        is_chosen = ~all_but(rows, len(self))

        def find(start: int) -> Ints:
            return np.flatnonzero(is_chosen.take(self.positions[start : start + CHUNK])) + start

        return joined(ordered_map(find, range(0, len(self) if len(rows) else 0, CHUNK)), np.dtype(np.int64))

    def repeats(self) -> Mask:
        """Which hashes occur more than once."""
        return in_runs(equal(self.hashes[1:], self.hashes[:-1]), len(self))

    def later_copies(self) -> Mask:
        """Which hashes equal the one before them."""
        copies = np.zeros(len(self), np.bool_)
        copies[1:] = equal(self.hashes[1:], self.hashes[:-1])
        return copies

    def partners(self, other: "HashIndex") -> Iterator[tuple[Ints, Ints]]:
        """Pair equal hashes copy for copy. Yields the slots of the pairs here and in `other`, a chunk at a time."""

        def pair(start: int) -> tuple[Ints, Ints]:
            hashes = self.hashes[start : start + CHUNK]
            slots = np.arange(len(hashes))
            run_starts = slots.copy()
            run_starts[1:][equal(hashes[1:], hashes[:-1])] = -MAX_ROWS
            run_starts[0] = np.searchsorted(self.hashes, hashes[:1])[0] - start
            wanted = first_slots(other.hashes, hashes) + slots - np.maximum.accumulate(run_starts)
            found = (wanted < len(other)) & equal(other.hashes.take(wanted, mode="clip"), hashes)
            return slots[found] + start, wanted[found]

        return ordered_map(pair, range(0, len(self) if len(other) else 0, CHUNK))

    def matched(self, other: "HashIndex") -> tuple[Mask, Mask]:
        """Which hashes have a partner, here and in `other`."""
        here, there = np.zeros(len(self), np.bool_), np.zeros(len(other), np.bool_)
        for mine, theirs in self.partners(other):
            here[mine] = there[theirs] = True
        return here, there

    def among(self, other: "HashIndex") -> "HashIndex":
        """The part with the hashes that `other` has too."""
        wanted = other.hashes[~other.later_copies()]
        starts = first_slots(self.hashes, wanted)
        slots = spans(starts, np.searchsorted(self.hashes, wanted, "right") - starts)
        return HashIndex(self.hashes[slots], self.positions[slots])

    def contains(self, hashes: Hashes) -> Mask:
        """Which of `hashes`, in any order, occur here."""
        if not len(self):
            return np.zeros(len(hashes), np.bool_)
        return equal(self.hashes.take(np.searchsorted(self.hashes, hashes), mode="clip"), hashes)


def sorted_with_positions(parts: Sequence[NDArray[np.uint64]]) -> tuple[NDArray[np.uint64], np.uint64]:
    """The numbers with their positions in place of their low bits, sorted, and which bits those are.

    That is several times faster than an argsort.
    """
    chunks = [part[start : start + CHUNK] for part in parts for start in range(0, len(part), CHUNK)]
    bounds = [0, *accumulate(map(len, chunks))]
    packed, position_bits = np.empty(bounds[-1], np.uint64), np.uint64((1 << bounds[-1].bit_length()) - 1)

    def pack(number: int) -> None:
        start, end = bounds[number : number + 2]
        np.bitwise_or(chunks[number] & ~position_bits, np.arange(start, end, dtype=np.uint64), out=packed[start:end])

    for_each(pack, range(len(chunks)))
    if len(chunks) > 2:
        packed.partition(half := len(packed) // 2)
        for_each(np.ndarray.sort, np.split(packed, [half]))
    else:
        packed.sort()
    return packed, position_bits


def in_runs(equals_next: Mask, count: int) -> Mask:
    """Which items equal a neighbour, given which equal the next one."""
    members = np.zeros(count, np.bool_)
    members[1:] = equals_next
    members[:-1] |= equals_next
    return members


def first_slots(haystack: Hashes, needles: Hashes) -> Ints:
    """`np.searchsorted` for sorted needles, on integer prefixes where the two are of similar density."""
    if not len(needles):
        return np.empty(0, np.int64)
    low = np.searchsorted(haystack, needles[:1])[0]
    window = haystack[low : np.searchsorted(haystack, needles[-1:], "right")[0]]
    if not 0 < len(window) <= 16 * len(needles):
        return np.searchsorted(window, needles) + int(low)
    slots = np.searchsorted(prefixes(window), prefixes(needles))
    found = window.take(slots, mode="clip")
    unsure = (prefixes(found) == prefixes(needles)) & ~equal(found, needles)
    slots[unsure] = np.searchsorted(window, needles[unsure])
    return slots + int(low)


def spliced(items: NDArray[Any], removed: Ints, added: NDArray[Any], before: Ints) -> Iterator[NDArray[Any]]:
    """`items` without the slots `removed` and with `added` put in `before` the given slots, a chunk at a time."""

    def splice(start: int) -> NDArray[Any]:
        span = (start, start + CHUNK)
        gone = removed[slice(*np.searchsorted(removed, span))]
        new = slice(*np.searchsorted(before, span))
        chunk = items[slice(*span)]
        if len(gone):
            chunk = np.delete(chunk, gone - start)
        if new.start < new.stop:
            chunk = np.insert(chunk, before[new] - start - np.searchsorted(gone, before[new]), added[new])
        return chunk

    return ordered_map(splice, range(0, len(items) + 1, CHUNK))
