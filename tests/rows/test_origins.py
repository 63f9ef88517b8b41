import random
from collections import defaultdict, deque

import numpy as np
import pytest

from sverify_cli.rows import origins
from sverify_cli.rows.hashes import HASH
from sverify_cli.rows.placement import GONE


def as_hashes(*sides):
    return [np.frombuffer(b"".join(side), HASH) for side in sides]


def one_by_one(old, new):
    free = defaultdict(deque)
    for position, each in enumerate(old):
        free[each].append(position)
    return [free[each].popleft() if free[each] else GONE for each in new]


@pytest.mark.parametrize("seed", range(40))
def test_each_copy_finds_the_next_one_that_is_free(monkeypatch, seed):
    monkeypatch.setattr(origins, "CHUNK", 7)
    chance = random.Random(seed)
    # Many share the half that is sorted by.
    halves = [chance.randbytes(8) for _ in range(chance.choice([2, 30, 300]))]
    pool = [chance.choice(halves) + chance.randbytes(8) for _ in range(chance.choice([3, 100]))]
    old, new = (chance.choices(pool, k=chance.choice([1, 5, 90])) for _ in range(2))
    assert origins.origins(*as_hashes(old, new)).tolist() == one_by_one(old, new)


@pytest.mark.parametrize("seed", range(40))
def test_lines_that_kept_their_place_are_paired_in_the_same_way(monkeypatch, seed):
    monkeypatch.setattr(origins, "CHUNK", 64)
    monkeypatch.delattr(origins, "_by_sorting")
    chance = random.Random(seed)
    pool = [chance.randbytes(16) for _ in range(chance.choice([3, 300, 5000]))]
    sides = [chance.choices(pool, k=500)]
    sides.append(sides[0] + chance.choices(pool, k=chance.choice([0, 4])))
    for place in chance.sample(range(500), chance.choice([0, 1, 9])):
        sides[1][place] = chance.choice(pool)
    chance.shuffle(sides)
    assert origins.origins(*as_hashes(*sides)).tolist() == one_by_one(*sides)
