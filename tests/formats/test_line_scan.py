import hashlib
import random
import struct
from collections import defaultdict, deque

import numpy as np
import pytest

from sverify_cli.formats import line_scan
from sverify_cli.formats.line_scan import LONGEST_LINE, PIECE, line_hashes
from sverify_cli.rows.buffers import GONE
from sverify_cli.rows.hashes import HASH


def by_the_definition(line, secret):
    """In Python's integers, which cannot round."""
    sums = [0] * 4
    for offset in range(0, len(line), PIECE):
        words = struct.unpack("<128H", line[offset : offset + PIECE].ljust(PIECE, b"\0"))
        factors = struct.unpack("<512I", hashlib.shake_128(secret + struct.pack("<I", offset)).digest(2048))
        sums = [sums[n] + sum(word * (factors[4 * at + n] >> 2) for at, word in enumerate(words)) for n in range(4)]
    return struct.pack("<4I", *(each % (2**32 - 5) for each in sums))


@pytest.mark.parametrize("longest", [1, 8, 9, 70, 256, 257, 1000])
def test_floats_give_the_exact_sums(longest):
    chance = random.Random(longest)
    lines = [chance.randbytes(chance.randrange(longest)) + b"\n" for _ in range(600)]
    lines += [b"\xff" * (longest - 1) + b"\n", *[b"\xff" * (LONGEST_LINE - 1) + b"\n"] * (longest == 1000)]
    lengths, secret = np.array(list(map(len, lines))), chance.randbytes(32)
    hashes = line_hashes(b"".join(lines) + b"\xff" * PIECE, np.cumsum(lengths) - lengths, lengths, secret)
    assert hashes.tobytes() == b"".join(by_the_definition(line, secret) for line in lines)


def as_hashes(*sides):
    return [np.frombuffer(b"".join(side), HASH) for side in sides]


def one_by_one(old, new):
    free = defaultdict(deque)
    for position, each in enumerate(old):
        free[each].append(position)
    return [free[each].popleft() if free[each] else GONE for each in new]


@pytest.mark.parametrize("seed", range(40))
def test_each_copy_finds_the_next_one_that_is_free(monkeypatch, seed):
    monkeypatch.setattr(line_scan, "CHUNK", 7)
    chance = random.Random(seed)
    # Many share the half that is sorted by.
    halves = [chance.randbytes(8) for _ in range(chance.choice([2, 30, 300]))]
    pool = [chance.choice(halves) + chance.randbytes(8) for _ in range(chance.choice([3, 100]))]
    old, new = (chance.choices(pool, k=chance.choice([1, 5, 90])) for _ in range(2))
    assert line_scan.origins(*as_hashes(old, new)).tolist() == one_by_one(old, new)
