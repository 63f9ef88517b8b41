import random
from collections import defaultdict, deque

import numpy as np
import pytest

from sverify_cli.rows import index as module
from sverify_cli.rows.hashes import HASH
from sverify_cli.rows.placement import GONE


@pytest.mark.parametrize("seed", range(40))
def test_each_copy_finds_the_next_one_that_is_free(monkeypatch, seed):
    monkeypatch.setattr(module, "CHUNK", 7)
    chance = random.Random(seed)
    # Many share the half that is sorted by.
    halves = [chance.randbytes(8) for _ in range(chance.choice([2, 30, 300]))]
    pool = [chance.choice(halves) + chance.randbytes(8) for _ in range(chance.choice([3, 100]))]
    old, new = (chance.choices(pool, k=chance.choice([1, 5, 90])) for _ in range(2))
    free = defaultdict(deque)
    for position, each in enumerate(old):
        free[each].append(position)
    found = module.origins(*(np.frombuffer(b"".join(side), HASH) for side in (old, new)))
    assert found.tolist() == [free[each].popleft() if free[each] else GONE for each in new]
