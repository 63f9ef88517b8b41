"""Real hashes hardly ever share a prefix, so these tests make hashes that do."""

import random
from collections import Counter, defaultdict, deque
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sverify_cli.rows import index
from sverify_cli.rows.hashes import HASH
from sverify_cli.rows.index import HashIndex
from sverify_cli.rows.placement import GONE

key = st.tuples(*[st.sampled_from([0, 1, 255])] * 3).map(lambda b: bytes([b[0], *[0] * 6, b[1], *[0] * 7, b[2]]))
keys = st.lists(key, max_size=60)


def indexed(items):
    return HashIndex.of(np.frombuffer(b"".join(items), "S16"))


@given(keys)
def test_keys_sort_bytewise_and_stably(items):
    result = indexed(items)
    assert result.hashes.tobytes() == b"".join(sorted(items))
    assert result.positions.tolist() == sorted(range(len(items)), key=items.__getitem__)


@given(keys, keys, st.integers(1, 9))
def test_matching_is_bag_intersection(left, right, chunk):
    with mock.patch.object(index, "CHUNK", chunk):
        sides = indexed(left), indexed(right)
        masks = sides[0].matched(sides[1])
    for items, side, mask in zip((left, right), sides, masks, strict=True):
        assert Counter(items[row] for row in side.rows(mask)) == Counter(left) & Counter(right)


@pytest.mark.parametrize("seed", range(40))
def test_each_copy_finds_the_next_one_that_is_free(monkeypatch, seed):
    monkeypatch.setattr(index, "CHUNK", 7)
    chance = random.Random(seed)
    # Many share the half that is sorted by.
    halves = [chance.randbytes(8) for _ in range(chance.choice([2, 30, 300]))]
    pool = [chance.choice(halves) + chance.randbytes(8) for _ in range(chance.choice([3, 100]))]
    old, new = (chance.choices(pool, k=chance.choice([1, 5, 90])) for _ in range(2))
    free = defaultdict(deque)
    for position, each in enumerate(old):
        free[each].append(position)
    found = index.origins(*(np.frombuffer(b"".join(side), HASH) for side in (old, new)))
    assert found.tolist() == [free[each].popleft() if free[each] else GONE for each in new]
