"""Whether text is JSON. Python's parser is the judge, but it is slow, so it sees only what we cannot vouch for.

JSON is no regular language, but it is two of them. One pattern says which token may follow which. Sorted by depth,
the marks of each array and object stand together, and a second pattern says which marks those may be.
"""

import json
import re

import numpy as np
import pyarrow as pa

from sverify_cli.rows.buffers import Mask, as_mask, from_offsets
from sverify_cli.values.cells import matches
from sverify_cli.values.json_tokens import Tokens

SPACE = r"[ \t\r\n]*"
# Half of a surrogate pair is no text, so it is left to the judge.
_CODE_POINT = r"(?i:[0-9a-ce-f][0-9a-f]{3}|d[0-7][0-9a-f]{2}|d[89ab][0-9a-f]{2}(?-i:\\u)d[c-f][0-9a-f]{2})"
_STRING = rf'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u{_CODE_POINT})*"'
SCALAR = rf"{_STRING}|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?|NaN|-?Infinity|true|false|null"
KEY = rf"{_STRING}{SPACE}:{SPACE}"
_LEAF = rf"(?:{SCALAR}|\[{SPACE}\]|\{{{SPACE}\}}){SPACE}"
_LEAF_AND_BRACKETS = rf"(?:\[{SPACE}|\{{{SPACE}{KEY})*{_LEAF}(?:[\]}}]{SPACE})*"
_TOKENS = rf"{SPACE}{_LEAF_AND_BRACKETS}(?:,{SPACE}(?:{KEY})?{_LEAF_AND_BRACKETS})*"
_SORTED_MARKS = r"(?:\[,*\]|\{(?::(?:,:)*)?\})*"
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_DEEPEST = 100  # Python's parser gives up somewhere beyond this.


def check_syntax(text: str | bytes) -> object:
    """Raises JSONDecodeError. Numbers are not converted, since they may be of any length."""
    return json.loads(text, parse_int=len, parse_float=len)


def check_text(document: bytes) -> object:
    """`check_syntax`, which also raises UnicodeError unless every string is text."""
    values = check_syntax(document.decode())
    if _SURROGATE.search(document):
        json.dumps(values, ensure_ascii=False).encode()
    return values


def is_surely_valid(values: Tokens) -> bool:
    """Whether all of some adjoining texts are valid, if they are UTF-8. False may be wrong, but True is not."""
    texts = from_offsets(pa.binary(), np.append(values.starts, len(values.content)), values.content)
    return bool(are_well_spelled(texts).all()) and are_well_nested(values)


def are_well_spelled(texts: pa.Array) -> Mask:
    """Which texts have valid tokens in a possible order. Their UTF-8 is not checked."""
    return as_mask(matches(texts.view(pa.binary()), _TOKENS))


def are_well_nested(values: Tokens) -> bool:
    """Whether each of these texts, if it is well spelled, is valid JSON."""
    marks = values.marks
    if not len(marks.places):
        return True
    if marks.depths.min() < 0 or marks.depths.max() > _DEEPEST:
        return False
    depths_at_ends = marks.depths[marks.places.searchsorted(values.stops) - 1]
    levels = marks.depths.astype(np.uint8) + (marks.steps < 0)
    signs = marks.signs.take(levels.argsort(kind="stable"))
    text = from_offsets(pa.binary(), np.array([0, len(signs)]), signs)
    return not depths_at_ends.any() and bool(matches(text, _SORTED_MARKS).true_count)
