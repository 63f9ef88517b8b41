import hashlib
import random
import struct

import numpy as np
import pytest

from sverify_cli.rows.line_hashes import LONGEST_LINE, PIECE, line_hashes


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
