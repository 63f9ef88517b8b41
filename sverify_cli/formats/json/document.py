"""The document around a JSON array of rows: where the array is, and what is said beside it of further pages."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from sverify_cli.errors import UnreadableInput, listed
from sverify_cli.formats.grid import Page
from sverify_cli.formats.text import MAX_RECORD_SIZE, TextFile
from sverify_cli.values.json_tokens import find_brackets, find_marks

_KEY = rb'\s*("(?:[^"\\]|\\.)*+")\s*:'
CUT_OFF = "The file may be cut off: fetch it again."
_STEP = 4096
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
