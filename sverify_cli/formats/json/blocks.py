"""The bytes of a block as JSON values, with where in the block each of them ends.

Unless the block is known to be valid, it is checked, and what `check_text` raises is passed on.
"""

import numpy as np
import pyarrow as pa

from sverify_cli.rows.buffers import Ints, from_offsets
from sverify_cli.values.json_syntax import check_text, is_surely_valid
from sverify_cli.values.json_tokens import Tokens, find_marks


def array_values(data: bytes, *, is_first: bool, is_valid: bool) -> tuple[Tokens, Ints]:
    """A later block starts with the comma after the previous one, which needs a value before it."""
    opening = b"[" if is_first else b"[0 "
    document = b"".join([opening, data, b"]"])
    array = Tokens.of(from_offsets(pa.binary(), np.array([0, len(document)]), document))
    if not (is_valid or is_surely_valid(array)):
        check_text(document)
    values = array.children()[1][0 if is_first else 1 :]
    return values, values.stops - len(opening)


def line_values(data: bytes, *, is_valid: bool) -> tuple[Tokens, Ints]:
    """Values need not keep to their lines. Whatever follows the last array or object is taken as part of it."""
    marks = find_marks(content := np.frombuffer(data, np.uint8))
    ends = marks.ends()
    bounds = np.r_[0, ends[:-1], len(data)].astype(np.int32)
    values = Tokens(content, marks, bounds[:-1], bounds[1:])
    if is_valid or is_surely_valid(values):
        return values, ends
    with_commas = np.insert(content, ends[ends < len(data.rstrip())], ord(",")).tobytes()
    return array_values(with_commas, is_first=True, is_valid=False)[0], ends
