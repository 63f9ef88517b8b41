"""Checking JSON and taking it apart, a whole column at a time.

Parsers that build values round long numbers and drop repeated keys. Here every value stays the text it was written
as until its column's type is known, and is not even copied until it is asked for.

A *mark* is a bracket, comma or colon outside any string. To find them, sets of bytes are held as bits, so that one
operation on a word deals with 64 bytes of text.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sverify_cli.rows.buffers import Ints, Mask, from_offsets, offsets_and_bytes, single
from sverify_cli.rows.types import ConversionError, converting
from sverify_cli.values.cells import Cells, concat, matches, nulled, replaced_where

Bytes = NDArray[np.uint8]
_Bits = NDArray[np.uint64]

_TILE = 1 << 18  # Bytes that stay in the processor's cache while several tests are made of them.
SPACE = r"[ \t\r\n]*"
# Half of a surrogate pair is no text.
_CODE_POINT = r"(?i:[0-9a-ce-f][0-9a-f]{3}|d[0-7][0-9a-f]{2}|d[89ab][0-9a-f]{2}(?-i:\\u)d[c-f][0-9a-f]{2})"
_STRING = rf'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u{_CODE_POINT})*"'
SCALAR = rf"{_STRING}|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?|NaN|-?Infinity|true|false|null"
KEY = rf"{_STRING}{SPACE}:{SPACE}"
_LEAF = rf"(?:{SCALAR}|\[{SPACE}\]|\{{{SPACE}\}}){SPACE}"
_LEAF_AND_BRACKETS = rf"(?:\[{SPACE}|\{{{SPACE}{KEY})*{_LEAF}(?:[\]}}]{SPACE})*"
_TOKENS = rf"{SPACE}{_LEAF_AND_BRACKETS}(?:,{SPACE}(?:{KEY})?{_LEAF_AND_BRACKETS})*"
_SORTED_MARKS = r"(?:\[,*\]|\{(?::(?:,:)*)?\})*"
_DEEPEST = 100  # Python's parser gives up somewhere beyond this.
MAX_KEYS = 10_000
# RE2 has room for a few thousand states, and is fifty times slower without. These limits keep well within that.
_PATTERN_DEPTH, _PATTERN_KEY_LENGTH = 2, 1500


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


def _is_bracket(content: Bytes) -> Mask:
    """A square bracket differs from a curly one in a single bit."""
    curly = content | 0x20
    found: Mask = (curly == ord("{")) | (curly == ord("}"))
    return found


def _is_mark(content: Bytes) -> Mask:
    found: Mask = _is_bracket(content) | (content == ord(",")) | (content == ord(":"))
    return found


def find_marks(content: Bytes, is_wanted: Callable[[Bytes], Mask] = _is_mark) -> Marks:
    """The text must start outside a string, and need not be valid."""
    places = np.flatnonzero(_flags(_bits(content, is_wanted) & _outside_strings(content)))
    curly = (signs := content.take(places)) | 0x20
    steps = (curly == ord("{")).view(np.int8) - (curly == ord("}")).view(np.int8)
    return Marks(places.astype(np.int32), signs, steps, np.cumsum(steps, dtype=np.int32))


def find_brackets(text: bytes) -> Marks:
    return find_marks(np.frombuffer(text, np.uint8), _is_bracket)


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


@dataclass(frozen=True)
class Tokens:
    """Consecutive values at one depth of a text, each with the space around it."""

    content: Bytes
    marks: Marks
    starts: Ints
    stops: Ints
    depth: int = 0

    @classmethod
    def of(cls, texts: pa.Array) -> Self:
        """A value for each text. An empty text holds nothing."""
        offsets, content = offsets_and_bytes(texts)
        return cls(content, find_marks(content), offsets[:-1], offsets[1:])

    @classmethod
    def in_series(cls, text: bytes) -> Self:
        """Arrays and objects that follow one another, on any lines. Other text is taken as part of one of them."""
        marks = find_marks(content := np.frombuffer(text, np.uint8))
        bounds = np.r_[0, marks.ends()[:-1], len(text)].astype(np.int32)
        return cls(content, marks, bounds[:-1], bounds[1:])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice) -> Self:
        starts, stops = self.starts[rows], self.stops[rows]
        marks = self.marks.between(starts[0], stops[-1]) if len(starts) else self.marks.between(0, 0)
        return replace(self, marks=marks, starts=starts, stops=stops)

    def written(self, chosen: Ints | slice) -> pa.Array:
        """Some of the values, in rising order, as the text has them."""
        starts = self.starts[chosen]
        bounds = np.zeros(2 * len(starts) + 1, np.int32)
        bounds[1::2], bounds[2::2] = starts, self.stops[chosen]
        pieces = from_offsets(pa.string(), bounds, self.content)
        return pc.take(pieces, np.arange(1, len(pieces), 2, dtype=np.int32), boundscheck=False)

    def texts(self, chosen: Ints | slice = slice(None)) -> pa.Array:
        """Some of the values, or all of them, without the space around and between their tokens."""
        offsets, content = offsets_and_bytes(texts := self.written(chosen))
        if min(content.take(offsets[:-1]).min(initial=255), content.take(offsets[1:] - 1).min(initial=255)) <= ord(" "):
            offsets, content = offsets_and_bytes(texts := pc.ascii_trim_whitespace(texts))
        if not _is_bracket(content.take(offsets[:-1])).any():
            return texts
        spaces = _bits(content, lambda tile: tile <= ord(" "))
        if not spaces.any() or not (spaces := spaces & _outside_strings(content)).any():
            return texts
        is_space = _flags(spaces)[: len(content)]
        return from_offsets(pa.string(), offsets - np.flatnonzero(is_space).searchsorted(offsets), content[~is_space])

    def text(self, row: int) -> str:
        """One value, minified."""
        return str(self.texts(slice(row, row + 1))[0].as_py())

    def brackets(self) -> Bytes:
        """The bracket that each value opens with, or zero."""
        marks = self.marks
        opening = np.flatnonzero((marks.steps > 0) & (marks.depths == self.depth + 1))
        brackets = np.zeros(len(self), np.uint8)
        brackets[self.stops.searchsorted(marks.places[opening], "right")] = marks.signs[opening]
        return brackets

    def are_valid(self) -> bool:
        """Whether all of the texts, which must adjoin, are JSON, if they are UTF-8 and do not nest beyond reason.

        JSON is no regular language, but it is two of them. One pattern says which token may follow which. Sorted by
        depth, the marks of each array and object stand together, and a second pattern says which marks those may be.
        """
        texts = from_offsets(pa.binary(), np.append(self.starts, len(self.content)), self.content)
        if matches(texts, _TOKENS).false_count:
            return False
        marks = self.marks
        if not len(marks.places):
            return True
        if marks.depths.min() < 0 or marks.depths.max() > _DEEPEST:
            return False
        depths_at_ends = marks.depths[marks.places.searchsorted(self.stops) - 1]
        levels = marks.depths.astype(np.uint8) + (marks.steps < 0)
        signs = marks.signs.take(levels.argsort(kind="stable"))
        text = from_offsets(pa.binary(), np.array([0, len(signs)]), signs)
        return not depths_at_ends.any() and bool(matches(text, _SORTED_MARKS).true_count)

    def children(self) -> tuple[Ints, Self]:
        """What the arrays and objects hold, and the offsets that divide it. Keys and values alternate."""
        marks = self.marks
        is_own = marks.depths - (marks.steps >= 0) == self.depth
        own = None if is_own.all() else np.flatnonzero(is_own)
        cuts, steps = (marks.places, marks.steps) if own is None else (marks.places.take(own), marks.steps.take(own))
        pieces = replace(self, starts=cuts[:-1] + 1, stops=cuts[1:], depth=self.depth + 1)
        is_child = (steps[:-1] >= 0) & (pieces.stops > pieces.starts)
        # Between two brackets there may be nothing but space.
        alone = np.flatnonzero((steps[:-1] > 0) & (steps[1:] < 0))
        if len(spaced := alone[self.content.take(pieces.starts.take(alone)) <= ord(" ")]):
            is_child[spaced] = pc.binary_length(pc.ascii_ltrim_whitespace(pieces.written(spaced))).to_numpy() > 0
        children = replace(pieces, starts=pieces.starts[is_child], stops=pieces.stops[is_child])
        return np.append(0, children.starts.searchsorted(self.stops)), children


def unquoted(strings: pa.Array) -> pa.Array:
    """The text that JSON's strings stand for."""
    inner = pc.binary_slice(strings.view(pa.binary()), 1, -1).view(pa.string())
    if not (offsets_and_bytes(inner)[1] == ord("\\")).any():
        return inner
    return replaced_where(inner, pc.match_substring(inner, "\\"), _unescaped)


def _unescaped(escaped: pa.Array) -> pa.Array:
    """Strings are all that Arrow's own reader is trusted with. Half of a surrogate pair does not fit."""
    from pyarrow import json

    objects = offsets_and_bytes(concat('{"text":"', escaped, '"}'))[1]
    in_one_block = json.ReadOptions(use_threads=False, block_size=len(objects))
    as_text = json.ParseOptions(explicit_schema=pa.schema({"text": pa.string()}))
    with converting():
        texts = single(json.read_json(pa.BufferReader(pa.py_buffer(objects)), in_one_block, as_text)["text"])
        texts.validate(full=True)
    return texts


def as_cells(texts: pa.Array) -> Cells:
    """Minified values as the cells of a column."""
    if pc.equal(texts, "null").true_count:
        texts = nulled(texts, ["null"])
    is_string = pc.starts_with(texts, '"')
    values = unquoted(texts) if pc.all(is_string).as_py() else replaced_where(texts, is_string, unquoted)
    return Cells(values, pc.invert(is_string), from_json=True)


def first_fault(text: bytes) -> tuple[int, str] | None:
    """Where one JSON value goes wrong, and how. Python's parser can say that, but is too slow for every row."""
    try:
        value = json.loads(text.decode(), parse_int=len, parse_float=len)  # Numbers may be of any length.
        json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        # A value that is cut off comes joined to the one before it, where the parser takes it for a surplus.
        why = "" if error.msg == "Extra data" else f" ({error.msg.removesuffix(' at')})"
        return len(error.doc[: error.pos].encode()), f"this is not valid JSON{why}"
    except UnicodeEncodeError:
        return len(text) - len(text.lstrip()), "from here on, a string holds half a surrogate pair"
    except (UnicodeDecodeError, RecursionError):
        return 0, "this is not UTF-8, or nests too deeply"
    return None


def has_only_keys(text: bytes, keys: Sequence[str], *, after_commas: bool) -> bool:
    """Whether it is all valid objects that have no other keys and do not nest deeply. False if that is slow to tell."""
    if not keys or len("".join(keys).encode()) > _PATTERN_KEY_LENGTH:
        return False

    def some(item: str) -> str:
        return f"{SPACE}(?:{item}{SPACE}(?:,{SPACE}{item}{SPACE})*)?"

    value = f"(?:{SCALAR})"
    for _ in range(_PATTERN_DEPTH):
        value = rf"(?:{SCALAR}|\[{some(value)}\]|\{{{some(KEY + value)}\}})"
    spellings = {re.escape(json.dumps(key, ensure_ascii=escaped)) for key in keys for escaped in (False, True)}
    member = f"(?:{'|'.join(spellings)}){SPACE}:{SPACE}{value}"
    comma = f",{SPACE}" if after_commas else ""
    return bool(matches(pa.array([text]), rf"{SPACE}(?:{comma}\{{{some(member)}\}}{SPACE})*").true_count)


class BadRecord(ConversionError):
    """An object, or an array that stands for one, that cannot be a row."""

    def __init__(self, row: int, text: str) -> None:
        super().__init__(text)
        self.row = row


class Members:
    """Minified values by key, NULL where an object lacks the key. With `positional` keys, the records are arrays.

    A column is made only when it is asked for, so the keys alone are cheap.
    """

    def __init__(self, records: Tokens, positional: Sequence[str] = ()) -> None:
        offsets, self._tokens = records.children()
        self._count, sizes, step = len(records), np.diff(offsets), 1 if positional else 2
        owners = np.arange(len(records), dtype=np.int32).repeat(sizes // step)
        values = np.arange(step - 1, len(self._tokens), step)
        if not positional:
            # One key has many spellings.
            spellings = self._tokens.written(slice(0, None, 2)).dictionary_encode()
            names = unquoted(pc.ascii_trim_whitespace(spellings.dictionary)).dictionary_encode()
            keys, codes = names.dictionary.to_pylist(), names.indices.to_numpy().take(spellings.indices.to_numpy())
        elif len(uneven := np.flatnonzero(sizes != len(positional))):
            raise BadRecord(uneven[0], f"{sizes[uneven[0]]} value(s) where there are {len(positional)} column(s)")
        else:
            keys, codes = list(positional), values % len(positional)
        if len(keys) > MAX_KEYS:
            raise BadRecord(0, f"the objects have more than {MAX_KEYS:,} different keys")

        # The fullest object gives the order, so that it does not depend on which keys the first one leaves out.
        fullest = codes[owners == sizes.argmax()].tolist() if len(codes) else []
        by_key = codes.astype(np.uint16).argsort(kind="stable")
        self._owners, self._values = owners, values
        codes, owners = codes[by_key], owners[by_key]
        if len(twice := np.flatnonzero((owners[1:] == owners[:-1]) & (codes[1:] == codes[:-1]))):
            raise BadRecord(owners[twice[0]], f"the key {keys[codes[twice[0]]]!r} is repeated in one object")
        places = np.split(by_key, codes.searchsorted(np.arange(1, len(keys), dtype=codes.dtype)))
        self._places = {keys[code]: places[code] for code in (*fullest, *range(len(keys)))}
        self.keys = self._places.keys()

    def is_sparse(self, objects: int) -> bool:
        """Whether the objects each have a few of many keys."""
        return len(self.keys) > 100 and 50 * len(self._values) < objects * len(self.keys)

    def column(self, *keys: str) -> pa.Array:
        """Each object's value for whichever of the keys it has."""
        places = self._places_of(keys)
        values, rows = self._tokens.texts(self._values[places]), self._owners[places]
        return values if len(rows) == self._count else pc.scatter(values, rows, max_index=self._count - 1)

    def all_values(self) -> pa.Array:
        return self._tokens.texts(self._values)

    def indices(self, *keys: str) -> pa.Array:
        """Where the values of a `column` are among `all_values`."""
        places = self._places_of(keys)
        return pc.scatter(places, self._owners[places], max_index=self._count - 1)

    def has_together(self, keys: Sequence[str]) -> bool:
        """Whether some object has two of the keys."""
        return not np.diff(self._owners[self._places_of(keys)]).all()

    def _places_of(self, keys: Sequence[str]) -> Ints:
        return np.sort(np.concatenate([self._places.get(key, np.arange(0)) for key in keys]), kind="stable")
