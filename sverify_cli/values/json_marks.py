"""Where the punctuation of JSON is, found with NumPy. A *mark* is a bracket, comma or colon outside any string.

Sets of bytes are held as bits, so that one operation on a word deals with 64 bytes of text.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sverify_cli.rows.buffers import Ints, Mask, from_offsets, offsets_and_bytes

Bytes = NDArray[np.uint8]
_Bits = NDArray[np.uint64]

_TILE = 1 << 18  # Bytes that stay in the processor's cache while several tests are made of them.


@dataclass(frozen=True)
class Marks:
    """The marks of some text, in order."""

    places: Ints
    signs: Bytes
    steps: Ints
    """By how much each changes the depth."""
    depths: Ints
    """The depth after each."""

    def ends(self) -> Ints:
        """Where each outermost array or object ends."""
        return np.compress((self.depths == 0) & (self.steps < 0), self.places) + 1

    def between(self, start: int, stop: int) -> "Marks":
        """Those in a stretch of the text."""
        chosen = slice(*self.places.searchsorted(np.array([start, stop], np.int32)))
        return Marks(self.places[chosen], self.signs[chosen], self.steps[chosen], self.depths[chosen])


def is_bracket(content: Bytes) -> Mask:
    """A square bracket differs from a curly one in a single bit."""
    curly = content | 0x20
    found: Mask = (curly == ord("{")) | (curly == ord("}"))
    return found


def _is_mark(content: Bytes) -> Mask:
    found: Mask = is_bracket(content) | (content == ord(",")) | (content == ord(":"))
    return found


def find_marks(content: Bytes, is_wanted: Callable[[Bytes], Mask] = _is_mark) -> Marks:
    """The text must start outside a string, and need not be valid."""
    places = np.flatnonzero(_flags(_bits(content, is_wanted) & _outside_strings(content)))
    curly = (signs := content.take(places)) | 0x20
    steps = (curly == ord("{")).view(np.int8) - (curly == ord("}")).view(np.int8)
    return Marks(places.astype(np.int32), signs, steps, np.cumsum(steps, dtype=np.int32))


def minified(texts: pa.Array) -> pa.Array:
    """Valid JSON without the space between its tokens."""
    offsets, content = offsets_and_bytes(texts)
    spaces = _bits(content, lambda tile: tile <= ord(" "))
    if not spaces.any() or not (spaces := spaces & _outside_strings(content)).any():
        return texts
    is_space = _flags(spaces)[: len(content)]
    return from_offsets(pa.string(), offsets - np.flatnonzero(is_space).searchsorted(offsets), content[~is_space])


def _outside_strings(content: Bytes) -> _Bits:
    """A byte is inside a string if an odd number of quotes leads up to it."""
    is_odd = _bits(content, lambda tile: tile == ord('"'))
    if (backslashes := _bits(content, lambda tile: tile == ord("\\"))).any():
        is_odd &= ~_escaped(backslashes)
    for shift in (1, 2, 4, 8, 16, 32):
        is_odd ^= is_odd << shift
    # So far each word has counted from its own start. One that follows an odd count is inverted.
    is_odd[1:] ^= -np.bitwise_xor.accumulate(is_odd[:-1] >> 63)
    return ~is_odd


def _escaped(backslashes: _Bits) -> _Bits:
    """In a run of backslashes, the first, the third and so on escape the next byte."""
    places = np.flatnonzero(_flags(backslashes))
    run_starts = np.maximum.accumulate(places * (np.diff(places, prepend=-1) > 1))
    is_escaped = np.zeros(64 * len(backslashes) + 1, np.bool_)
    is_escaped[places + 1] = (places - run_starts) & 1 == 0
    return np.packbits(is_escaped[:-1], bitorder="little").view("<u8")


def _bits(content: Bytes, test: Callable[[Bytes], Mask]) -> _Bits:
    tiles = (content[start : start + _TILE] for start in range(0, len(content), _TILE))
    padding = np.zeros(8 - (len(content) + 7) // 8 % 8, np.uint8)
    return np.concatenate([*(np.packbits(test(tile), bitorder="little") for tile in tiles), padding]).view("<u8")


def _flags(bits: _Bits) -> Mask:
    return np.unpackbits(bits.view(np.uint8), bitorder="little").view(np.bool_)
