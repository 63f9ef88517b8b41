"""A JSON array of objects, or JSON Lines. Both are read a block at a time."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import UnreadableInput
from sverify_cli.formats.grid import Block, Grid
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.text import MAX_RECORD_SIZE, TOO_LONG, TextFile
from sverify_cli.locations.seekable import BLOCK_SIZE
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.types import MAX_NESTING, find_column, require_distinct_names
from sverify_cli.values import json_tokens
from sverify_cli.values.cells import Cells, nulled

_NOT_SPACE = re.compile(rb"[^ \t\r\n]")
_LONE_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


@dataclass(frozen=True)
class Records:
    """Valid, minified JSON values."""

    texts: pa.Array
    place: Callable[[int], str]
    share: int = 1
    positional: Sequence[str] = ()

    @cached_property
    def members(self) -> dict[str, pa.Array]:
        shapes = r"^[{\[]" if self.positional else r"^\{"
        if (row := pc.index(pc.match_substring_regex(self.texts, shapes), False).as_py()) >= 0:
            raise UnreadableInput(
                f"{self.place(row)}: {self.texts[row].as_py():.60} is not an object. "
                'Write each row as {"column": value, ...}.'
            )
        try:
            return json_tokens.members(self.texts, self.positional)
        except json_tokens.BadRecord as error:
            raise UnreadableInput(f"{self.place(error.row)}: {error}. Correct the file.") from None


Passes = Callable[[], Iterator[Callable[[], Records]]]


def read_json(delivery: TextFile, options: ReadOptions, expected: Sequence[str]) -> Grid:
    file = JsonFile(delivery)
    only = file.only_object
    if only is not None and not all(find_column(key, expected) for key in only.members):
        for key, value in only.members.items():
            if value[0].as_py()[:1] in "[{":
                raise UnreadableInput(
                    f"{delivery.label} is one object, not an array of rows. If the rows are under {key!r}, "
                    f"extract them, as jq '.[{json.dumps(key)}]' does; if it is one row, pass --input-format jsonl."
                )
    return json_grid(delivery.label, file.passes, delivery.size, options, expected)


def read_json_lines(delivery: TextFile, options: ReadOptions, expected: Sequence[str]) -> Grid:
    return json_grid(delivery.label, JsonFile(delivery).passes, delivery.size, options, expected)


def json_grid(label: str, passes: Passes, extent: int, options: ReadOptions, expected: Sequence[str]) -> Grid:
    """A key may first appear in the last record, so the names take a pass of their own."""
    names: dict[str, None] = {}
    count = 0
    for keys, rows in ordered_map(lambda parse: (list((records := parse()).members), len(records.texts)), passes()):
        names |= dict.fromkeys(keys)
        count += rows
    if not count:
        if not expected:
            raise UnreadableInput(f"{label} has no rows, so it names no columns. Start from a file that has some.")
        names = dict.fromkeys(expected)
    require_distinct_names(list(names), label)

    def block(parse: Callable[[], Records]) -> Block:
        records = parse()
        absent = pa.nulls(len(records.texts), pa.string())
        columns = {name: _cells(records.members.get(name, absent), options) for name in names}
        return Block(columns, records.place, records.share)

    return Grid(label, list(names), lambda: (partial(block, parse) for parse in passes()), extent)


def _cells(tokens: pa.Array, options: ReadOptions) -> Cells:
    """Markers are matched as written, so that an escape can protect a text as quotes do in CSV."""
    spelled = [json.dumps(marker, ensure_ascii=escaped) for marker in options.null for escaped in (False, True)]
    markers = [*options.null, *spelled, *(text.replace("/", "\\/") for text in spelled)]
    return replace(json_tokens.as_cells(nulled(tokens, markers)), null_markers=options.null)


class JsonFile:
    def __init__(self, delivery: TextFile) -> None:
        self._delivery = delivery
        self._start = self._next_content(delivery.start)
        self._is_array = delivery.read(self._start, 1) == b"["

    def _next_content(self, offset: int) -> int:
        while data := self._delivery.read(offset, 4096):
            if found := _NOT_SPACE.search(data):
                return offset + found.start()
            offset += len(data)
        return offset

    @cached_property
    def _only_block(self) -> Records | None:
        """Most files are one block, which is then parsed once for all passes."""
        blocks = list(islice(self._blocks(), 2))
        return blocks[0]() if len(blocks) == 1 else None

    @property
    def only_object(self) -> Records | None:
        only = None if self._is_array else self._only_block
        return only if only is not None and len(only.texts) == 1 else None

    def passes(self) -> Iterator[Callable[[], Records]]:
        only = self._only_block
        return self._blocks() if only is None else iter([lambda: only])

    def _blocks(self) -> Iterator[Callable[[], Records]]:
        offset, size, is_first = self._start + self._is_array, BLOCK_SIZE, True
        while True:
            data = self._delivery.read(offset, size)
            marks, steps, depths = json_tokens.structure(np.frombuffer(data, np.uint8))
            if len(too_deep := marks[depths > MAX_NESTING]):
                raise self._delivery.fault(offset + too_deep[0], f"values nest more than {MAX_NESTING} levels deep")
            closers = marks[depths < 0] if self._is_array else marks[:0]
            ends = marks[(depths == 0) & (steps < 0)] + 1
            is_last = len(closers) or len(data) < size
            if is_last or len(ends):
                length = closers[0] if len(closers) else len(data) if is_last else ends[-1]
                if data[:length].strip():
                    yield partial(self._parse, data[:length], offset, ends[ends <= length], is_first)
                if is_last:
                    return self._require_ending(offset + length)
                offset, size, is_first = offset + length, BLOCK_SIZE, False
            elif (size := size * 2) > MAX_RECORD_SIZE:
                raise self._delivery.fault(offset, f"{TOO_LONG}. Check it for an unclosed quote or bracket")

    def _require_ending(self, offset: int) -> None:
        if not self._is_array:
            return
        if self._delivery.read(offset, 1) != b"]":
            raise self._delivery.fault(
                offset, "the JSON array is never closed. The file may be cut off: fetch it again"
            )
        if (rest := self._next_content(offset + 1)) < self._delivery.size:
            raise self._delivery.fault(rest, "text follows the JSON array. Give one array of objects, or JSON Lines")

    def _parse(self, data: bytes, offset: int, ends: Ints, is_first: bool) -> Records:
        self._delivery.require_utf8(data, offset)
        content = np.frombuffer(data, np.uint8)
        if self._is_array:
            # A later block starts with the comma after the previous one, which needs a value before it.
            prefix, document = not is_first, b"[" + b"0 " * (not is_first) + data + b"]"
        else:
            between = ends[ends < len(data.rstrip())]
            prefix, document = False, b"[" + np.insert(content, between, ord(",")).tobytes() + b"]"
        self._check(document, offset)
        texts = json_tokens.children(json_tokens.minified(pa.array([document], pa.string())))[1][int(prefix) :]

        def place(row: int) -> str:
            after = offset + (int(ends[row - 1]) if 0 < row <= len(ends) else 0)
            start = self._next_content(after)
            return self._delivery.place(
                self._next_content(start + 1) if self._delivery.read(start, 1) == b"," else start
            )

        return Records(texts, place, len(data))

    def _check(self, document: bytes, offset: int) -> None:
        try:
            values = json_tokens.check_syntax(document.decode())
            if _LONE_SURROGATE.search(document):
                json.dumps(values, ensure_ascii=False).encode()
        except json.JSONDecodeError as error:
            line = self._delivery.line_at(offset) + error.lineno - 1
            raise UnreadableInput(
                f"{self._delivery.label}, line {line}: this is not valid JSON ({error.msg.removesuffix(' at')}). "
                "Correct it, or fetch the file again if it is cut off."
            ) from None
        except UnicodeEncodeError:
            raise self._delivery.fault(
                offset, "from here on, a string holds half of a surrogate pair. Correct it"
            ) from None
