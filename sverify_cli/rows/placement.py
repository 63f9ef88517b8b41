"""Where rows leave a sequence, and where others enter it. The rows that stay keep their order."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sverify_cli.rows.buffers import Ints, Mask

GONE = -1


@dataclass(frozen=True)
class Placement:
    removed: Ints
    """Ascending positions in the sequence before."""
    inserted: Ints
    """Ascending positions in the sequence after."""

    def __len__(self) -> int:
        return len(self.removed) + len(self.inserted)

    @cached_property
    def _inverse(self) -> "Placement":
        return Placement(self.inserted, self.removed)

    @cached_property
    def _stayers_before_each_insert(self) -> Ints:
        return self.inserted - np.arange(len(self.inserted))

    def of_stayers(self, ranks: Ints) -> Ints:
        """The positions afterwards of the rows that stay, which are counted from 0."""
        return ranks + np.searchsorted(self._stayers_before_each_insert, ranks, "right")

    def forward(self, positions: Ints) -> Ints:
        """Where the rows at these positions are afterwards, or GONE."""
        earlier, is_removed = looked_up(self.removed, positions)
        return np.where(is_removed, GONE, self.of_stayers(positions - earlier))

    def backward(self, positions: Ints) -> Ints:
        """Where the rows at these positions were before, or GONE."""
        return self._inverse.forward(positions)


def combined(placements: Sequence[Placement]) -> tuple[Placement, Ints]:
    """One placement with the effect of these in turn, and where each row that they insert ends up, or GONE."""
    if len(placements) == 1:
        return placements[0], placements[0].inserted
    # By halves, so that a position is renumbered a few times and not once for every later placement.
    half = len(placements) // 2
    (first, early), (second, late) = combined(placements[:half]), combined(placements[half:])
    early = np.where(early == GONE, GONE, second.forward(early))
    places = np.concatenate([early, late])
    removed = np.concatenate([first.removed, first.backward(second.removed)])
    return Placement(_ascending(removed), _ascending(places)), places


def _ascending(positions: Ints) -> Ints:
    return np.sort(positions[positions != GONE])


def looked_up(ascending: Ints, values: Ints) -> tuple[Ints, Mask]:
    """For each value, how many of `ascending` are below it, and whether it is one of them."""
    slots = np.searchsorted(ascending, values)
    return slots, ascending.take(slots, mode="clip") == values if len(ascending) else np.zeros(len(values), np.bool_)


def spans(starts: Ints, lengths: Ints) -> Ints:
    """The integers of these ranges, one range after another."""
    shifts: Ints = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    return shifts + np.arange(len(shifts))


def run_starts(values: Ints) -> Ints:
    """Where each run of consecutive integers begins."""
    return np.flatnonzero(np.diff(values, prepend=values[:1]) != 1)


def all_but(positions: Ints, count: int) -> Mask:
    others = np.ones(count, np.bool_)
    others[positions] = False
    return others
