"""Real hashes hardly ever share a prefix, so these tests make hashes that do."""

from collections import Counter
from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sverify_cli.rows import index
from sverify_cli.rows.index import HashIndex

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
