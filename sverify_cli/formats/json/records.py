"""The values of a JSON file, a block at a time: those of an array, of JSON Lines, or of an array inside a document."""

import json
import re
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from sverify_cli.errors import UnreadableInput, listed
from sverify_cli.formats.grid import Page, Place, Reject
from sverify_cli.formats.header import columns_flag, is_value
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.text import MAX_RECORD_SIZE, TOO_LONG, TextFile, is_utf8
from sverify_cli.locations.seekable import BLOCK_SIZE
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.types import MAX_NESTING
from sverify_cli.values.json_tokens import (
    BadRecord,
    Members,
    Tokens,
    find_brackets,
    find_marks,
    first_fault,
    has_only_keys,
)

_KEY = rb'\s*("(?:[^"\\]|\\.)*+")\s*:'
CUT_OFF = "The file may be cut off: fetch it again."
_STEP = 4096
_FIRST_LOOK = 1 << 16
_DEEPEST_ARRAY = 5
_MOST_ELEMENTS = 10
# Members by their names in lower case, without punctuation. These are the spellings of widely used APIs.
_SAYS_MORE = r"hasmore\w*|more|hasnext(page)?|(is)?truncated|incompleteresults"
_SAYS_LAST = r"done|islast(page)?|last|lastpage"
_LEADS_ON = (
    r"(odata)?next(page)?(cursor|token|link|url|uri|offset|recordsurl|marker)?"
    "|continuationtoken|lastevaluatedkey"
)
_COUNTS_ALL = r"total(count|results|rows|records|items|elements|size|entries)|odatacount"
_PAGING = r"page(number|size)?|perpage|limit|offset|skip|startat|previous|next|hasmore|relation|maxscore"
_ANNOUNCES_PAGES = f"{_SAYS_MORE}|{_LEADS_ON}|paging|pagination"
_OF_AN_ENVELOPE = f"{_PAGING}|{_COUNTS_ALL}|{_SAYS_LAST}|total(pages)?|count|meta(data)?|links|status|success|ok|errors"


class JsonWalk:
    def __init__(self, file: TextFile) -> None:
        self._file = file
        self.start = self.next_content(file.start)
        self.is_array = file.read(self.start, 1) == b"["

    @property
    def is_one_object(self) -> bool:
        """Found without parsing it, since it may hold all the rows."""
        with suppress(UnreadableInput):  # Reading it as rows says what is wrong.
            if self._file.read(self.start, 1) == b"{":
                return self.next_content(self._next_mark(self.start, 0, b"}") + 1) == self._file.size
        return False

    def next_content(self, offset: int) -> int:
        while data := self._file.read(offset, _STEP):
            if rest := data.lstrip(b" \t\r\n"):
                return offset + len(data) - len(rest)
            offset += len(data)
        return offset

    def array_at(self, document: int, path: str) -> int:
        """Where the array starts. A key may itself hold points, as `odata.value` does."""
        offset, rest = document, path.removeprefix("$").removeprefix(".").removesuffix("[]")
        while rest:
            keys = []
            for key, value in chain(self.members(offset), self.elements(offset)):
                if rest == key or rest.startswith(f"{key}."):
                    offset, rest = value, rest[len(key) + 1 :]
                    break
                keys.append(key)
            else:
                hint = f"The keys there are {listed(keys[:20])}." if keys else "Check the file."
                raise self._file.fault(offset, f"--records {path} finds no key {rest.partition('.')[0]!r}", hint)
        if self._file.read(offset, 1) != b"[":
            raise self._file.fault(offset, f"--records {path} is not an array", "Name the rows.")
        return offset

    def arrays_in(self, offset: int, path: tuple[str, ...] = ()) -> Iterator[tuple[str, bytes]]:
        """The path of each array in the object there, and the first byte inside it."""
        for key, value in self.members(offset) if len(path) < _DEEPEST_ARRAY else ():
            if self._file.read(value, 1) == b"[":
                yield ".".join((*path, key)), self._file.read(self.next_content(value + 1), 1)
            yield from self.arrays_in(value, (*path, key))

    def around_array(self, document: int, array_start: int, array_end: int) -> tuple[Any, int]:
        """All of a document but its array, and where the next one starts."""

        def distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            if len(members := dict(pairs)) < len(pairs):
                raise ValueError
            return members

        before = self._file.read(document, array_start - document)
        depths = find_brackets(before).depths
        closing = b"]" if before.startswith(b"[") else b"}"
        end = self._next_mark(array_end, -int(depths[-1]), closing) + 1 if len(depths) else array_end
        after = self._file.read(array_end, end - array_end)
        try:
            envelope = json.loads((before + b"[]" + after).decode(), parse_int=float, object_pairs_hook=distinct)
        except (ValueError, RecursionError):
            problem = "what is around the rows is not valid JSON, or has a repeated key"
            raise self._file.fault(document, problem, "Correct the file.") from None
        return envelope, self.next_content(end)

    def members(self, offset: int) -> Iterator[tuple[str, int]]:
        """The keys of the object there, if it is one, and where each one's value starts."""
        mark = self._file.read(offset, 1).replace(b",", b"")
        while mark in (b"{", b",") and (key := re.match(_KEY, self._file.read(offset + 1, _STEP))):
            value = self.next_content(offset + 1 + key.end())
            try:
                yield json.loads(key[1]), value
            except ValueError:
                return
            offset = self._next_mark(value, 0, b",")
            mark = self._file.read(offset, 1)

    def elements(self, offset: int) -> Iterator[tuple[str, int]]:
        """The same for the first few values of an array, whose keys are their numbers from 0."""
        for number in range(_MOST_ELEMENTS):
            if self._file.read(offset, 1) != (b"," if number else b"["):
                return
            yield str(number), (value := self.next_content(offset + 1))
            offset = self._next_mark(value, 0, b",")

    def _next_mark(self, offset: int, depth: int, mark: bytes) -> int:
        """The first such mark that leaves this depth, counted from `offset`, or else the first that goes below it."""
        size = _STEP
        while size <= MAX_RECORD_SIZE:
            content = np.frombuffer(self._file.read(offset, size), np.uint8)
            marks = find_marks(content)
            is_it = (marks.depths < depth) | (marks.depths == depth) & (marks.signs == ord(mark))
            if is_it.any():
                return offset + int(marks.places[is_it][0])
            if len(content) < size:
                raise self._file.fault(offset, "the JSON document is never closed", CUT_OFF)
            size *= 2
        raise self._file.fault(offset, f"a value beside the rows is over the limit of {MAX_RECORD_SIZE >> 20} MiB")


def may_be_pages(keys: Sequence[str], path: str) -> bool:
    """Whether objects with these keys say nothing of their own beside the array at `path`, or announce another page."""
    others = [key for key in keys if not f"{path}.".startswith(f"{key}.")]
    return all(_is(_OF_AN_ENVELOPE, key) for key in others) or any(_is(_ANNOUNCES_PAGES, key) for key in others)


def _is(pattern: str, key: str) -> bool:
    return bool(re.fullmatch(pattern, re.sub(r"[\W_]", "", key.lower())))


def page_of(envelope: Any, rows: int) -> Page:
    parts = envelope if isinstance(envelope, list) else [envelope]
    members = dict(chain.from_iterable(map(_scalars, parts)))

    def named(pattern: str) -> dict[str, Any]:
        return {key: value for key, value in members.items() if _is(pattern, key)}

    verdicts = {key: value for key, value in named(_SAYS_MORE).items() if isinstance(value, bool)}
    verdicts |= {key: not value for key, value in named(_SAYS_LAST).items() if isinstance(value, bool)}
    # Some APIs give a cursor on the last page too, from which to ask tomorrow.
    verdicts = verdicts or {key: bool(value) for key, value in named(_LEADS_ON).items()}
    # An offset that is no number is a cursor.
    verdicts = verdicts or {key: str(value)[:1].islower() for key, value in named("offset").items()}
    more = next((f"{key!r} is {json.dumps(members[key]):.60}" for key, is_more in verdicts.items() if is_more), None)
    # Elsewhere "total" may as well be an order's amount.
    totals = named(_COUNTS_ALL) or (named("total|count") if named(_PAGING) else {})
    counts = (int(each) for each in totals.values() if type(each) is float and each < 2**53)
    return Page(rows, max(counts, default=0), more)


def _scalars(value: Any) -> Iterator[tuple[str, Any]]:
    for key, inner in value.items() if isinstance(value, dict) else ():
        if isinstance(inner, dict):
            yield from _scalars(inner)
            yield key, inner.get("value", inner)  # Elasticsearch's total is an object.
        elif not isinstance(inner, list):
            yield key, inner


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
            if text.startswith("[{"):  # Some APIs answer with `[{about the page}, [rows]]`.
                cure = "If that array holds the rows, name it by its index, as in --records 1"
            elif row == 0 and (names := _names_in(text)):
                cure += f". If it is the header, pass {columns_flag(names)}"
            problem = f"{self.place(row)}: {text:.60} is not an {'array' if positional else 'object'}."
            raise UnreadableInput(problem, hint="Write all rows alike." if self.positional else f"{cure}.")
        try:
            return Members(self.values, positional)
        except BadRecord as error:
            raise UnreadableInput(f"{self.place(error.row)}: {error}.", hint="Correct the file.") from None

    def slice(self, start: int, stop: int) -> Self:
        """The first slice takes the rejects."""
        values, rejects = self.values[start:stop], () if start else self.rejects
        share = self.share * len(values) // len(self.values) if len(values) else self.share
        return replace(self, values=values, place=lambda row: self.place(start + row), share=share, rejects=rejects)


class Surveyed(NamedTuple):
    """A block of valid JSON."""

    parse: Callable[[], Records]
    """Reads it, on any thread and as often as need be."""
    rows: int
    keys: Sequence[str]


def surveyed(parse: Callable[[], Records]) -> Surveyed:
    records = parse()
    return Surveyed(parse, len(records.values), list(records.members.keys))


class _Cut(NamedTuple):
    """Where a block is."""

    offset: int
    length: int
    rows: int
    in_array: bool
    is_first: bool
    """Of its array, or of the lines."""


class JsonFile:
    def __init__(self, file: TextFile, path: str | None = None, options: ReadOptions | None = None) -> None:
        self._file, self._path, self._options = file, path, options or ReadOptions()
        self._walk = JsonWalk(file)
        self._count = 0
        self._checksums: dict[_Cut, int] = {}
        """Once a block has been found valid, a later pass need only see that it is the same."""
        self.page: Page | None = None
        """Known after the survey, if the rows are inside documents."""

    def survey(self) -> Iterator[Surveyed]:
        """Checks all of the file."""
        cuts = self._cuts()
        for cut in islice(cuts, 1):
            yield (first := surveyed(partial(self._records, cut)))
            yield from ordered_map(partial(self._survey, first.keys), cuts)

    def only_object(self) -> Members | None:
        """None if the file has other values."""
        return self._records(next(self._cuts())).members if self._walk.is_one_object else None

    def _survey(self, keys: Sequence[str], cut: _Cut) -> Surveyed:
        """Most blocks have the keys of the first. One match then shows that a block is valid and brings no new column,
        without taking it apart, which saves a fifth of the time.
        """
        parse, data = partial(self._records, cut), self._file.read(cut.offset, cut.length)
        if cut.is_first or not (has_only_keys(data, keys, after_commas=cut.in_array) and is_utf8(data)):
            return surveyed(parse)
        self._checksums[cut] = zlib.crc32(data)
        return Surveyed(parse, cut.rows, [])

    def _cuts(self) -> Iterator[_Cut]:
        walk, document = self._walk, self._walk.start
        if self._path is None:
            end = yield from self._values(document + walk.is_array, BLOCK_SIZE, in_array=walk.is_array)
            if walk.is_array and (rest := walk.next_content(end)) < self._file.size:
                raise self._file.fault(rest, "text follows the JSON array", "Give one array of objects, or JSON Lines.")
            return
        # An API's pages may follow one another.
        while document < self._file.size:
            start = walk.array_at(document, self._path)
            end = yield from self._values(start + 1, min(BLOCK_SIZE, _FIRST_LOOK), in_array=True)
            envelope, document = walk.around_array(document, start, end)
            self.page = page_of(envelope, self._count)

    def _values(self, offset: int, size: int, *, in_array: bool) -> Generator[_Cut, None, int]:
        """Returns where they end."""
        file, is_first = self._file, True
        while True:
            data = file.read(offset, size)
            brackets = find_brackets(data)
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
                    yield _Cut(offset, length, len(ends), in_array, is_first)
                if is_last and in_array and data[length : length + 1] != b"]":
                    raise file.fault(offset + length, "the JSON array is never closed", CUT_OFF)
                if is_last:
                    return offset + length + 1
                offset, size, is_first = offset + length, BLOCK_SIZE, False
            elif (size := size * 2) > MAX_RECORD_SIZE:
                cure = "Check it for an unclosed quote or bracket; --records PATH reads an array inside it."
                raise file.fault(offset, TOO_LONG, cure)

    def _records(self, cut: _Cut) -> Records:
        file, data = self._file, self._file.read(cut.offset, cut.length)
        checksum = zlib.crc32(data)
        if len(data) < cut.length or checksum != self._checksums.get(cut, checksum):
            raise UnreadableInput(f"{file.label} changed while it was read.", hint="Try again.")
        if cut.in_array:
            # A later block starts with the comma after the previous one, which needs a value before it.
            opening = b"[" if cut.is_first else b"[0 "
            whole, offset = Tokens.of(pa.array([b"".join([opening, data, b"]"])])), cut.offset - len(opening)
        else:
            whole, offset = Tokens.in_series(data), cut.offset
        if cut not in self._checksums:
            file.require_utf8(data, cut.offset)
            if not whole.are_valid():
                raise self._invalid(whole, offset, in_array=cut.in_array)
            self._checksums[cut] = checksum
        values = whole.children()[1][0 if cut.is_first else 1 :] if cut.in_array else whole
        starts = values.starts

        def place(row: int) -> Place:
            return file.place(self._walk.next_content(offset + int(starts[row])))

        records = Records(values, place, cut.length, self._options.usual("columns"))
        return records.slice(self._header_rows(values, place), len(values)) if cut.is_first else records

    def _invalid(self, values: Tokens, offset: int, *, in_array: bool) -> UnreadableInput:
        texts = zip(values.starts.tolist(), values.written(slice(None)).view(pa.binary()).to_pylist(), strict=True)
        faults = ((start + fault[0], fault[1]) for start, text in texts if (fault := first_fault(text)))
        at, problem = next(faults, (0, "from here on, this is not valid JSON"))
        cure = "Correct it, or fetch the file again if it is cut off"
        if found := re.match(b"#|//", values.content[at : at + 2].tobytes()):
            cure = f"If lines that start so are comments, pass --comment '{found[0].decode()}'"
        elif not in_array:
            cure += f"; {self._file.findings.bad_row_advice}"
        return self._file.fault(max(offset + at, 0), problem, f"{cure}.")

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
