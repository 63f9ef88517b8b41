"""Taking JSON apart with NumPy, a whole column at a time.

Parsers that build values round long numbers and drop repeated keys. Here every value stays the text it was written
as until its column's type is known. Input must be valid: `json.loads` checks that first.
"""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sverify_cli.rows.buffers import Ints, Mask, as_mask, from_offsets, offsets_and_bytes
from sverify_cli.rows.misfit import Misfit
from sverify_cli.values.cells import Cells, nulled, replaced_where

MAX_KEYS = 10_000
Bytes = NDArray[np.uint8]


def _byte_table(values: dict[bytes, int], dtype: type) -> NDArray[np.integer]:
    table: NDArray[np.integer] = np.zeros(256, dtype)
    for characters, value in values.items():
        table[list(characters)] = value
    return table


_IS_MARK = _byte_table({b"[]{},:": 1}, np.bool_)
_IS_SPACE = _byte_table({b" \t\r\n": 1}, np.bool_)
_DEPTH_STEP = _byte_table({b"[{": 1, b"]}": -1}, np.int8)


class BadRecord(Misfit):
    def __init__(self, row: int, text: str) -> None:
        super().__init__(text)
        self.row = row


def check_syntax(text: str | bytes) -> object:
    """Raises JSONDecodeError. Numbers are not converted, since they may be of any length."""
    return json.loads(text, parse_int=len, parse_float=len)


def _outside_strings(content: Bytes) -> Mask:
    if (content == ord("\\")).any():
        content = np.frombuffer(content.tobytes().replace(b"\\\\", b"..").replace(b'\\"', b".."), np.uint8)
    outside: Mask = ~np.logical_xor.accumulate(content == ord('"'))
    return outside


def structure(content: Bytes) -> tuple[Ints, Ints, Ints]:
    """Where the brackets, commas and colons are; by how much each changes the depth; and the depth after it."""
    marks = np.flatnonzero(_IS_MARK[content] & _outside_strings(content))
    steps = _DEPTH_STEP[content[marks]]
    return marks, steps, np.cumsum(steps, dtype=np.int32)


def minified(texts: pa.Array) -> pa.Array:
    offsets, content = offsets_and_bytes(texts)
    spaces = np.flatnonzero(_IS_SPACE[content] & _outside_strings(content))
    return from_offsets(pa.string(), offsets - np.searchsorted(spaces, offsets), np.delete(content, spaces))


def children(containers: pa.Array) -> tuple[Ints, pa.Array]:
    """The items of minified arrays and objects, and the offsets that divide them. Hashes and values alternate."""
    offsets, content = offsets_and_bytes(containers)
    marks, steps, depths = structure(content)
    cuts = marks[depths == (steps >= 0)]
    if not len(cuts):
        return np.zeros(len(offsets), np.int64), pa.array([], pa.string())
    pieces = from_offsets(pa.string(), cuts - np.arange(len(cuts)), np.delete(content, cuts))
    is_item = np.diff(cuts) > 1
    return np.searchsorted(cuts[:-1][is_item], offsets), pieces.filter(is_item)


def unquoted(strings: pa.Array) -> pa.Array:
    def unescape(escaped: pa.Array) -> pa.Array:
        try:
            return pa.array(json.loads('["' + '","'.join(escaped.to_pylist()) + '"]'), pa.string())
        except UnicodeEncodeError:
            raise Misfit("half of a surrogate pair") from None

    inner = pc.binary_slice(strings.view(pa.binary()), 1, -1).view(pa.string())
    return replaced_where(inner, pc.match_substring(inner, "\\"), unescape)


def as_cells(tokens: pa.Array) -> Cells:
    tokens = nulled(tokens, ["null"])
    is_string = pc.starts_with(tokens, '"')
    return Cells(replaced_where(tokens, is_string, unquoted), pc.invert(is_string), from_json=True)


def members(records: pa.Array, positional: Sequence[str] = ()) -> dict[str, pa.Array]:
    """The values of objects by key, NULL where a key is absent. Arrays take their keys from `positional`."""
    offsets, tokens = children(records)
    sizes = np.diff(offsets)
    is_array = as_mask(pc.starts_with(records, "["))
    if len(uneven := np.flatnonzero(is_array & (sizes != len(positional)))):
        raise BadRecord(uneven[0], f"{sizes[uneven[0]]} value(s) where there are {len(positional)} column(s)")

    owners = np.repeat(np.arange(len(records)), sizes)
    ranks = np.arange(len(tokens)) - offsets[owners]
    values = np.flatnonzero(is_array[owners] | (ranks % 2 == 1))
    owners = owners[values]
    spare_keys = pa.array(map(json.dumps, positional), pa.string())
    key_slots = np.where(is_array[owners], len(tokens) + ranks[values], values - 1)
    keys = unquoted(pa.concat_arrays([tokens, spare_keys]).take(key_slots)).dictionary_encode()
    if len(keys.dictionary) > MAX_KEYS:
        raise BadRecord(0, f"the objects have more than {MAX_KEYS:,} different keys")

    codes = keys.indices.to_numpy()
    by_key = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    columns = {}
    for key, chosen in zip(keys.dictionary.to_pylist(), by_key, strict=False):
        if len(twice := np.flatnonzero(np.diff(owners[chosen]) == 0)):
            raise BadRecord(owners[chosen[twice[0]]], f"the key {key!r} is repeated in one object")
        slots = np.full(len(records), -1)
        slots[owners[chosen]] = values[chosen]
        columns[key] = tokens.take(pa.array(slots, mask=slots < 0))
    # The fullest object gives the order, so that it does not depend on which keys the first one leaves out.
    fullest = keys.filter(owners == sizes.argmax()).to_pylist() if columns else []
    return {key: columns[key] for key in fullest} | columns
