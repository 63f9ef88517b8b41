"""The values of a JSON file, a block at a time: those of an array, of JSON Lines, or of an array inside a document."""

import json
import re
import zlib
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sverify_cli.errors import UnreadableInput
from sverify_cli.formats.csv.syntax import literal
from sverify_cli.formats.grid import Page, Place, Reject
from sverify_cli.formats.header import columns_flag, is_value
from sverify_cli.formats.json.document import CUT_OFF, JsonWalk, page_of
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.text import MAX_RECORD_SIZE, TOO_LONG, TextFile
from sverify_cli.locations.seekable import BLOCK_SIZE
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.buffers import Ints, offsets_and_bytes
from sverify_cli.rows.types import MAX_NESTING
from sverify_cli.values.cells import matches
from sverify_cli.values.json_tokens import (
    KEY,
    SCALAR,
    SPACE,
    BadRecord,
    Members,
    Tokens,
    check_text,
    find_marks,
    is_bracket,
    is_surely_valid,
)

_FIRST_LOOK = 1 << 16
# RE2 has room for a few thousand states, and is fifty times slower without. These limits keep well within that.
_MOST_KEYS = 50
_DEEPEST = 4
_LONGEST = 20_000
_KEY_WEIGHT = 12  # A key's characters make more states than the rest of the pattern.

Keys = tuple[str, ...] | None
"""None for a block without rows, which is not the same as rows without keys."""


@dataclass(frozen=True)
class Records:
    """Valid JSON values, and where each is."""

    values: Tokens
    place: Callable[[int], Place]
    share: int = 1
    positional: Sequence[str] = ()
    rejects: Sequence[Reject] = ()

    @property
    def members(self) -> Members:
        """The values by key. Refuses what cannot be a row."""
        brackets = self.values.brackets()
        positional = self.positional if ord("[") in brackets[:1] else ()
        if len(others := np.flatnonzero(brackets != ord("[" if positional else "{"))):
            text = self.values.text(row := int(others[0]))
            cure = "Name its values with --columns" if text[0] == "[" else 'Write each row as {"column": value, ...}'
            if row == 0 and (names := _names_in(text)):
                cure += f". If it is the header, pass {columns_flag(names)}"
            problem = f"{self.place(row)}: {text:.60} is not an {'array' if positional else 'object'}."
            raise UnreadableInput(problem, hint="Write all rows alike." if self.positional else f"{cure}.")
        try:
            return Members(self.values, positional)
        except BadRecord as error:
            raise UnreadableInput(f"{self.place(error.row)}: {error}.", hint="Correct the file.") from None

    @property
    def keys(self) -> Keys:
        """Refuses what cannot be a row."""
        return tuple(self.members) if len(self.values) else None


Passes = Callable[[], Iterator[Callable[[], Records]]]


class _Cut(NamedTuple):
    """Where a block is."""

    offset: int
    length: int
    in_array: bool
    is_first: bool
    """Of its array, or of the lines."""
    checksum: int | None = None
    """Once the block has been found valid, a later pass need only see that it is the same."""


def _object_pattern(members: Members) -> str | None:
    """Objects that start with the first of these keys, may have the others in order, and nest as these values do.

    Most blocks of a file have the keys of the first. One match then shows that a block is valid and brings no new
    column, without taking it apart, which saves a fifth of the time.
    """
    if not 0 < len(members) <= _MOST_KEYS:
        return None
    values = [_value_pattern(column) for column in members.values()]
    first, *others = (f"{SPACE}{_key_pattern(key)}{SPACE}:{SPACE}{v}" for key, v in zip(members, values, strict=True))
    pattern = rf"\{{{first}{''.join(f'(?:,{member})?' for member in others)}\}}"
    size = len(pattern) + _KEY_WEIGHT * len(json.dumps(list(members)))
    return pattern if all(values) and size <= _LONGEST else None


def _key_pattern(key: str) -> str:
    spellings = {json.dumps(key, ensure_ascii=escaped) for escaped in (False, True)}
    return f"(?:{'|'.join(map(literal, spellings))})"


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


class JsonFile:
    """A file that is read once for its keys, and then for its values as often as need be."""

    def __init__(self, file: TextFile, path: str | None = None, options: ReadOptions | None = None) -> None:
        self._file, self._path, self._options = file, path, options or ReadOptions()
        self._walk = JsonWalk(file)
        self._start = self._walk.start
        self.is_array = file.read(self._start, 1) == b"["
        self._count = 0
        self.page: Page | None = None
        """Known once the file has been surveyed, if its rows are inside documents."""

    @cached_property
    def _first_cuts(self) -> list[_Cut]:
        return list(islice(self._cuts, 2))

    @cached_property
    def _first(self) -> Records:
        """Most files are one block, which is then parsed once for all passes."""
        return self._parse(self._first_cuts[0], self._read(self._first_cuts[0]))

    @cached_property
    def _pattern(self) -> tuple[str | None, Keys]:
        return _object_pattern(members := self._first.members), tuple(members)

    @property
    def is_one_object(self) -> bool:
        """Found without parsing it, since it may hold all the rows."""
        is_object = self._file.read(self._start, 1) == b"{"
        return is_object and not self._path and len(self._first_cuts) == 1 and self._count == 1

    @property
    def members_of_only_object(self) -> Mapping[str, pa.Array]:
        """None of them if the file has more values."""
        return self._first.members if self.is_one_object and len(self._first.values) == 1 else {}

    def survey(self) -> tuple[Passes, list[Keys]]:
        """Checks all of the file, once. Returns the passes over its values, and the keys of each block."""
        found = list(ordered_map(self._survey, chain(self._first_cuts, self._cuts)))
        return lambda: (partial(self._records, cut) for cut, _ in found), [keys for _, keys in found]

    def _survey(self, cut: _Cut) -> tuple[_Cut, Keys]:
        data = self._read(cut)
        pattern, keys = (None, None) if cut.is_first else self._pattern
        comma = f",{SPACE}" if cut.in_array else ""
        if not (pattern and matches(pa.array([data]), f"{SPACE}(?:{comma}{pattern}{SPACE})*").true_count):
            keys = self._records(cut, data).keys
        return cut._replace(checksum=zlib.crc32(data)), keys

    def _records(self, cut: _Cut, data: bytes | None = None) -> Records:
        return self._first if cut.offset == self._first_cuts[0].offset else self._parse(cut, data or self._read(cut))

    @cached_property
    def _cuts(self) -> Iterator[_Cut]:
        """Those not yet taken. The file is cut only once, so that its blocks adjoin whatever becomes of it."""
        if self._path is None:
            end = yield from self._values(self._start + self.is_array, BLOCK_SIZE, in_array=self.is_array)
            if self.is_array and (rest := self._walk.next_content(end)) < self._file.size:
                raise self._file.fault(rest, "text follows the JSON array", "Give one array of objects, or JSON Lines.")
            return
        # An API's pages may follow one another.
        document = self._start
        while document < self._file.size:
            start = self._walk.array_at(document, self._path)
            end = yield from self._values(start + 1, min(BLOCK_SIZE, _FIRST_LOOK), in_array=True)
            envelope, document = self._walk.around_array(document, start, end)
            self.page = page_of(envelope, self._count)

    def _values(self, offset: int, size: int, *, in_array: bool) -> Generator[_Cut, None, int]:
        """Returns where they end."""
        file, is_first = self._file, True
        while True:
            data = file.read(offset, size)
            brackets = find_marks(np.frombuffer(data, np.uint8), is_bracket)
            closers = brackets.places[brackets.depths < 0] if in_array else brackets.places[:0]
            within = int(closers[0]) if len(closers) else len(data)
            brackets = brackets.between(0, within)
            if len(too_deep := brackets.places[brackets.depths > MAX_NESTING]):
                raise file.fault(offset + int(too_deep[0]), f"values nest more than {MAX_NESTING} levels deep")
            ends = brackets.ends()
            is_last = len(closers) or len(data) < size
            if is_last or len(ends):
                length = int(within if is_last else ends[-1])
                self._count += len(ends)
                if data[:length].lstrip():
                    yield _Cut(offset, length, in_array, is_first)
                if is_last and in_array and data[length : length + 1] != b"]":
                    raise file.fault(offset + length, "the JSON array is never closed", CUT_OFF)
                if is_last:
                    return offset + length + 1
                offset, size, is_first = offset + length, BLOCK_SIZE, False
            elif (size := size * 2) > MAX_RECORD_SIZE:
                cure = "Check it for an unclosed quote or bracket; --records PATH reads an array inside it."
                raise file.fault(offset, TOO_LONG, cure)

    def _read(self, cut: _Cut) -> bytes:
        data = self._file.read(cut.offset, cut.length)
        if len(data) < cut.length or (cut.checksum is not None and cut.checksum != zlib.crc32(data)):
            raise UnreadableInput(f"{self._file.label} changed while it was read.", hint="Try again.")
        if cut.checksum is None:
            self._file.require_utf8(data, cut.offset)
        return data

    def _parse(self, cut: _Cut, data: bytes) -> Records:
        offset, length, in_array, is_first, checksum = cut
        try:
            split = partial(_array_values, is_first=is_first) if in_array else _line_values
            values, ends = split(data, is_valid=checksum is not None)
        except json.JSONDecodeError as error:
            cure = "Correct it, or fetch the file again if it is cut off"
            if found := re.match("#|//", error.doc[error.pos :]):
                cure = f"If lines that start with {found[0]} are comments, pass --comment '{found[0]}'"
            elif not in_array:
                cure += f"; {self._file.findings.bad_row_advice}"
            where = Place(self._file.label, self._file.line_at(offset) + error.lineno - 1)
            problem = f"{where}: this is not valid JSON ({error.msg.removesuffix(' at')})."
            raise UnreadableInput(problem, hint=f"{cure}.") from None
        except UnicodeEncodeError:
            raise self._file.fault(offset, "from here on, a string holds half a surrogate pair", "Mend it.") from None
        place = partial(self._walk.place_of_value, offset, ends)
        skip = self._header_rows(values, place) if is_first else 0
        return Records(values[skip:], lambda row: place(row + skip), length, self._options.usual("columns"))

    def _header_rows(self, values: Tokens, place: Callable[[int], Place]) -> int:
        """Where rows are arrays, the first may name the columns."""
        options, columns = self._options, list(self._options.usual("columns"))
        if not (columns and len(values) and (first := values.text(0)).startswith("[")):
            return 0
        names = _names_in(first)
        if sorted(names) == sorted(columns) and names != columns:
            raise UnreadableInput(f"{place(0)}: the header has another order.", hint=f"Pass {columns_flag(names)}.")
        skip = options.usual("skip_rows") if names else options.skip_rows
        return int(names == columns if skip is None else skip)


def _names_in(text: str) -> list[str]:
    """The strings of an array that could be a header."""
    values = json.loads(text, parse_int=len) if text.startswith("[") else []
    return values if all(isinstance(value, str) and value and not is_value(value) for value in values) else []


def _array_values(data: bytes, *, is_first: bool, is_valid: bool) -> tuple[Tokens, Ints]:
    """A block's values, checked unless it is known to be valid, and where in it each ends.

    A later block starts with the comma after the previous one, which needs a value before it.
    """
    opening = b"[" if is_first else b"[0 "
    document = b"".join([opening, data, b"]"])
    array = Tokens.of(pa.array([document]))
    if not (is_valid or is_surely_valid(array)):
        check_text(document)
    values = array.children()[1][0 if is_first else 1 :]
    return values, values.stops - len(opening)


def _line_values(data: bytes, *, is_valid: bool) -> tuple[Tokens, Ints]:
    """Values need not keep to their lines. Whatever follows the last array or object is taken as part of it."""
    marks = find_marks(content := np.frombuffer(data, np.uint8))
    ends = marks.ends()
    bounds = np.r_[0, ends[:-1], len(data)].astype(np.int32)
    values = Tokens(content, marks, bounds[:-1], bounds[1:])
    if is_valid or is_surely_valid(values):
        return values, ends
    with_commas = np.insert(content, ends[ends < len(data.rstrip())], ord(",")).tobytes()
    return _array_values(with_commas, is_first=True, is_valid=False)[0], ends
