"""The values of a JSON file, a block at a time: those of an array, of JSON Lines, or of an array inside a document."""

import json
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import UnreadableInput
from sverify_cli.formats.grid import Place, Reject
from sverify_cli.formats.header import is_value
from sverify_cli.formats.heading import columns_flag
from sverify_cli.formats.json.paths import JsonWalk
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.text import MAX_RECORD_SIZE, TOO_LONG, TextFile
from sverify_cli.locations.seekable import BLOCK_SIZE
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.types import MAX_NESTING
from sverify_cli.values import json_tokens

_LONE_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
_FIRST_LOOK = 1 << 16


@dataclass(frozen=True)
class Records:
    """Valid, minified JSON values."""

    texts: pa.Array
    place: Callable[[int], Place]
    share: int = 1
    positional: Sequence[str] = ()
    rejects: Sequence[Reject] = ()

    @cached_property
    def members(self) -> dict[str, pa.Array]:
        shapes = r"^[{\[]" if self.positional else r"^\{"
        if (row := pc.index(pc.match_substring_regex(self.texts, shapes), False).as_py()) >= 0:
            text = self.texts[row].as_py()
            cure = "Name its values with --columns" if text[0] == "[" else 'Write each row as {"column": value, ...}'
            if row == 0 and (names := _names_in(text)):
                cure += f". If it is the header, pass {columns_flag(names)}"
            raise UnreadableInput(f"{self.place(row)}: {text:.60} is not an object. {cure}.")
        try:
            return json_tokens.members(self.texts, self.positional)
        except json_tokens.BadRecord as error:
            raise UnreadableInput(f"{self.place(error.row)}: {error}. Correct the file.") from None


Passes = Callable[[], Iterator[Callable[[], Records]]]


class JsonFile:
    def __init__(self, file: TextFile, path: str | None = None, options: ReadOptions | None = None) -> None:
        self._file = file
        self._walk = JsonWalk(file)
        self._start = self._walk.next_content(file.start)
        self.is_array = file.read(self._start, 1) == b"["
        self._path = path
        self._options = options or ReadOptions()

    @cached_property
    def _only_block(self) -> Records | None:
        """Most files are one block, which is then parsed once for all passes."""
        blocks = list(islice(self._blocks(), 2))
        return blocks[0]() if len(blocks) == 1 else None

    @property
    def only_object(self) -> Records | None:
        only = None if self.is_array or self._path else self._only_block
        return only if only is not None and len(only.texts) == 1 else None

    def passes(self) -> Iterator[Callable[[], Records]]:
        only = self._only_block
        return self._blocks() if only is None else iter([lambda: only])

    def _blocks(self) -> Iterator[Callable[[], Records]]:
        if self._path is None:
            end = yield from self._values(self._start + self.is_array, BLOCK_SIZE, in_array=self.is_array)
            if self.is_array and (rest := self._walk.next_content(end)) < self._file.size:
                raise self._file.fault(rest, "text follows the JSON array. Give one array of objects, or JSON Lines")
            return
        # An API's pages may follow one another.
        document = self._start
        while document < self._file.size:
            start = self._walk.array_at(document, self._path)
            end = yield from self._values(start + 1, min(BLOCK_SIZE, _FIRST_LOOK), in_array=True)
            document = self._walk.after_document(document, start, end)

    def _values(self, offset: int, size: int, *, in_array: bool) -> Generator[Callable[[], Records], None, int]:
        """Returns where they end."""
        file, is_first = self._file, True
        while True:
            data = file.read(offset, size)
            marks, steps, depths = json_tokens.structure(np.frombuffer(data, np.uint8))
            closers = marks[depths < 0] if in_array else marks[:0]
            within = closers[0] if len(closers) else len(data)
            if len(too_deep := marks[(depths > MAX_NESTING) & (marks < within)]):
                raise file.fault(offset + too_deep[0], f"values nest more than {MAX_NESTING} levels deep")
            ends = marks[(depths == 0) & (steps < 0) & (marks < within)] + 1
            is_last = len(closers) or len(data) < size
            if is_last or len(ends):
                length = int(within if is_last else ends[-1])
                if data[:length].strip():
                    yield partial(self._parse, data[:length], offset, ends, in_array, is_first)
                if is_last and in_array and data[length : length + 1] != b"]":
                    raise file.fault(
                        offset + length, "the JSON array is never closed. The file may be cut off: fetch it again"
                    )
                if is_last:
                    return offset + length + 1
                offset, size, is_first = offset + length, BLOCK_SIZE, False
            elif (size := size * 2) > MAX_RECORD_SIZE:
                cure = "Check it for an unclosed quote or bracket; --records PATH reads an array inside it"
                raise file.fault(offset, f"{TOO_LONG}. {cure}")

    def _parse(self, data: bytes, offset: int, ends: Ints, in_array: bool, is_first: bool) -> Records:
        self._file.require_utf8(data, offset)
        if in_array:
            # A later block starts with the comma after the previous one, which needs a value before it.
            prefix, document = not is_first, b"[" + b"0 " * (not is_first) + data + b"]"
        else:
            between = ends[ends < len(data.rstrip())]
            prefix, document = (
                False,
                b"[" + np.insert(np.frombuffer(data, np.uint8), between, ord(",")).tobytes() + b"]",
            )
        try:
            _check(document)
        except json.JSONDecodeError as error:
            cure = ", or set such lines aside with --rejects FILE" * (not in_array)
            raise self._walk.invalid(offset, error, cure) from None
        except UnicodeEncodeError:
            raise self._file.fault(
                offset, "from here on, a string holds half of a surrogate pair. Correct it"
            ) from None
        texts = json_tokens.children(json_tokens.minified(pa.array([document], pa.string())))[1][int(prefix) :]
        place = partial(self._walk.place_of_value, offset, ends)
        skip = self._header_rows(texts, place) if is_first else 0
        return Records(texts[skip:], lambda row: place(row + skip), len(data), self._options.usual("columns"))

    def _header_rows(self, texts: pa.Array, place: Callable[[int], Place]) -> int:
        """Where rows are arrays, the first may name the columns."""
        options, columns = self._options, list(self._options.usual("columns"))
        if not (columns and len(texts) and (first := texts[0].as_py()).startswith("[")):
            return 0
        names = _names_in(first)
        if sorted(names) == sorted(columns) and names != columns:
            raise UnreadableInput(f"{place(0)}: the header has another order. Pass {columns_flag(names)}.")
        skip = options.usual("skip_rows") if names else options.skip_rows
        return int(names == columns if skip is None else skip)


def _names_in(text: str) -> list[str]:
    """The strings of an array that could be a header."""
    values = json.loads(text, parse_int=len) if text.startswith("[") else []
    return values if all(isinstance(value, str) and value and not is_value(value) for value in values) else []


def lines_with_rejects(file: TextFile) -> Iterator[Callable[[], Records]]:
    """JSON Lines by the line, so that a broken one takes no other with it."""
    offset = file.start
    while data := file.read(offset, BLOCK_SIZE):
        while b"\n" not in data and offset + len(data) < file.size:
            if len(data) >= MAX_RECORD_SIZE:
                raise file.fault(offset, TOO_LONG)
            data = file.read(offset, 2 * len(data))
        length = len(data) if offset + len(data) == file.size else data.rfind(b"\n") + 1
        yield partial(_sifted, file, data[:length], offset)
        offset += length


def _sifted(file: TextFile, data: bytes, offset: int) -> Records:
    """Each line is checked alone, since two broken ones can be valid together."""
    good, starts, rejects, start = [], [], [], offset
    for line in data.split(b"\n"):
        if line.strip():
            if (reason := _fault_of(line)) is None:
                good.append(line)
                starts.append(start)
            elif start + len(line) == file.size:
                raise file.fault(start, f"{reason}, and has no line end. The file may be cut off: fetch it again")
            else:
                rejects.append(Reject(file.place(start), reason, line.decode(errors="backslashreplace").rstrip()))
        start += len(line) + 1
    texts = json_tokens.minified(pa.array(good, pa.string()))
    return replace(Records(texts, lambda row: file.place(starts[row]), len(data)), rejects=rejects)


def _fault_of(line: bytes) -> str | None:
    try:
        return None if isinstance(_check(line), dict) else "this is not an object"
    except json.JSONDecodeError as error:
        return f"this is not valid JSON ({error.msg.removesuffix(' at')})"
    except UnicodeError:
        return "this is not UTF-8"
    except RecursionError:
        return f"values nest more than {MAX_NESTING} levels deep"


def _check(document: bytes) -> object:
    values = json_tokens.check_syntax(document.decode())
    if _LONE_SURROGATE.search(document):
        json.dumps(values, ensure_ascii=False).encode()
    return values
