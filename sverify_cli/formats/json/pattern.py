"""Most blocks of a file have the keys of the first, in its order. One match of a pattern then shows that a block is
valid and brings no new column, without taking it apart.
"""

import json
import re

import numpy as np
import pyarrow as pa

from sverify_cli.rows.buffers import from_offsets, offsets_and_bytes
from sverify_cli.values.cells import matches
from sverify_cli.values.json_members import Members
from sverify_cli.values.json_syntax import KEY, SCALAR, SPACE
from sverify_cli.values.json_tokens import find_marks, is_bracket

# RE2 has room for a few thousand states, and is fifty times slower without. These limits keep well within that.
_MOST_KEYS = 50
_DEEPEST = 4
_LONGEST = 20_000
_KEY_WEIGHT = 12  # A key's characters make more states than the rest of the pattern.
_BYTES_PER_CHARACTER = 32  # Of the pattern, which is compiled for each block. A short block would not repay that.


class ObjectPattern:
    """Objects that start with the first of these keys, may have the others in order, and nest as these values do."""

    def __init__(self, members: Members) -> None:
        self.keys = tuple(members)
        self._object = _object_pattern(members) if 0 < len(members) <= _MOST_KEYS else None

    def fits(self, data: bytes, *, in_array: bool) -> bool:
        """Whether a block of UTF-8 is surely such objects. In an array, each follows a comma."""
        if self._object is None or len(self._object) * _BYTES_PER_CHARACTER > len(data):
            return False
        pattern = f"{SPACE}(?:{f',{SPACE}' * in_array}{self._object}{SPACE})*"
        return bool(matches(from_offsets(pa.binary(), np.array([0, len(data)]), data), pattern).true_count)


def _object_pattern(members: Members) -> str | None:
    values = [_value_pattern(column) for column in members.values()]
    first, *others = (f"{SPACE}{_key_pattern(key)}{SPACE}:{SPACE}{v}" for key, v in zip(members, values, strict=True))
    pattern = rf"\{{{first}{''.join(f'(?:,{member})?' for member in others)}\}}"
    size = len(pattern) + _KEY_WEIGHT * len(json.dumps(list(members)))
    return pattern if all(values) and size <= _LONGEST else None


def _key_pattern(key: str) -> str:
    spellings = {json.dumps(key, ensure_ascii=escaped).encode() for escaped in (False, True)}
    literals = (
        re.sub(r"(?a)\W", lambda found: rf"\x{ord(found[0]):02x}", each.decode("latin-1")) for each in spellings
    )
    return f"(?:{'|'.join(literals)})"


def _value_pattern(values: pa.Array) -> str | None:
    """Any value with the kinds of bracket that these have at each depth. It doubles with every kind."""
    marks = find_marks(offsets_and_bytes(values)[1], is_bracket)
    if (deepest := marks.depths.max(initial=0)) > _DEEPEST:
        return None
    pattern = f"(?:{SCALAR}){SPACE}"
    for depth in range(deepest, 0, -1):
        signs, choices = marks.signs[(marks.depths == depth) & (marks.steps > 0)], [SCALAR]
        for (opening, closing), item in (("[]", pattern), ("{}", KEY + pattern)):
            if ord(opening) in signs:
                choices.append(rf"\{opening}{SPACE}(?:{item}(?:,{SPACE}{item})*)?\{closing}")
        pattern = f"(?:{'|'.join(choices)}){SPACE}"
    return pattern
