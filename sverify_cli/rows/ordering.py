"""Finding the rows that two bags have in the same order, so that only the others need be stored."""

import numpy as np

from sverify_cli.rows.bag import Bag
from sverify_cli.rows.buffers import Ints, Mask
from sverify_cli.rows.index import HashIndex
from sverify_cli.rows.placement import Placement, all_but, run_starts, spans
from sverify_cli.rows.variants import differing_variants

_SAMPLE = 2048
# In a shuffle, half of all rows come before the one that they used to follow.
_SHUFFLED_SHARE = 1 / 3
_MOST_ROUNDS = 32


def placement_between(old: Bag, new: Bag, *, are_canonical: bool = False) -> Placement | None:
    """What makes exactly `new` of `old`, in its order. A row that moved leaves and enters. None for a shuffle."""
    sample = HashIndex(new.index.hashes[:_SAMPLE], new.index.positions[:_SAMPLE])
    if len(new) > _SAMPLE and is_shuffled(_origins(old.index, sample, len(new))[0]):
        return None
    was, now = _origins(old.index, new.index, len(new))
    if is_shuffled(was):
        return None
    stays = ascending_part(was)
    if not are_canonical:
        stays[np.flatnonzero(stays)[differing_variants(old, was[stays], new, now[stays])]] = False
    was, now = was[stays], now[stays]
    return Placement(np.flatnonzero(all_but(was, len(old))), np.flatnonzero(all_but(now, len(new))))


def _origins(old: HashIndex, new: HashIndex, count: int) -> tuple[Ints, Ints]:
    """The positions in each of the rows that both have, in the order of `new`."""
    origins, is_shared = np.zeros(count, old.positions.dtype), np.zeros(count, np.bool_)
    for mine, theirs in new.partners(old):
        places = new.positions[mine]
        origins[places], is_shared[places] = old.positions[theirs], True
    return origins[is_shared], np.arange(count, dtype=origins.dtype)[is_shared]


def is_shuffled(origins: Ints) -> bool:
    """Whether rows that used to be at these positions have lost their order."""
    return bool(np.count_nonzero(origins[1:] < origins[:-1]) > len(origins) * _SHUFFLED_SHARE)


def ascending_part(values: Ints) -> Mask:
    """Many of these distinct values that ascend. The most possible would take a loop over them."""
    if (values[1:] > values[:-1]).all():
        return np.ones(len(values), np.bool_)
    places = run_starts(values)
    lengths, firsts = np.diff(places, append=len(values)), values[places]
    for _ in range(_MOST_ROUNDS):
        if (strays := _strays(firsts, lengths)) is None:
            break
        places, lengths, firsts = places[~strays], lengths[~strays], firsts[~strays]
    ascends = firsts == np.maximum.accumulate(firsts)
    return ~all_but(spans(places[ascends], lengths[ascends]), len(values))


def _strays(firsts: Ints, lengths: Ints) -> Mask | None:
    """Where one stretch of runs is followed by a lower one, the shorter has probably moved. None if all ascend."""
    ranks = np.empty(len(firsts), np.int64)
    ranks[np.argsort(firsts)] = np.arange(len(firsts))
    starts = run_starts(ranks)
    weights = np.add.reduceat(lengths, starts)
    if not len(descents := np.flatnonzero(np.diff(ranks[starts]) < 0)):
        return None
    shorter = descents + (weights[descents + 1] < weights[descents])
    # The shortest go first, which joins the stretches that they had cut, so that those weigh what they should.
    chosen = shorter[weights[shorter] <= np.median(weights[shorter])]
    return np.repeat(~all_but(chosen, len(starts)), np.diff(starts, append=len(firsts)))
