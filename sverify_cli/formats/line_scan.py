"""A file as lines that are hashed and not parsed, of which chosen ones can then be read as rows."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Self

import numpy as np
import pyarrow as pa

from sverify_cli.errors import UnreadableInput
from sverify_cli.events import progress
from sverify_cli.formats.doubts import Doubts
from sverify_cli.formats.grid import Block, Lines, Telltale
from sverify_cli.formats.line_hashes import LONGEST_LINE, PIECE, line_hashes
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.bag import MemoryBag, within
from sverify_cli.rows.buffers import Ints, from_offsets, offsets_and_bytes, offsets_of
from sverify_cli.rows.hashes import HASH, Hashes, joined, row_hashes
from sverify_cli.rows.index import MOST_HASHES
from sverify_cli.rows.types import plain_schema

SPAN = 2 << 20
_LF, _CR = ord("\n"), ord("\r")
_LENGTH = np.dtype(np.uint16)
_GLANCE = 1024


class NotByLines(Exception):
    """Passing over lines is not safe or does not pay, so the file is to be parsed whole."""


@dataclass(frozen=True)
class _Span:
    offset: int
    size: int
    first_line: int
    lengths: Ints


@dataclass(frozen=True)
class LineScan:
    """The hash of every line, and enough to find each one again."""

    lines: Lines
    hashes: Hashes
    spans: list[_Span]

    @classmethod
    def of(cls, lines: Lines, secret: bytes, most: int, telltales: Collection[Telltale] | None = ()) -> Self:
        """Raises NotByLines beyond the `most` lines, or where they cannot be passed over."""
        if telltales is None:
            raise NotByLines

        def scan(bounds: tuple[int, int]) -> tuple[int, int, Ints, Hashes]:
            data, size = _read(lines, *bounds)
            if any(each.is_in(data) for each in (*lines.telltales, *telltales)):
                raise NotByLines
            starts, lengths = _split(data, size)
            return bounds[0], bounds[1] - bounds[0], lengths.astype(_LENGTH), line_hashes(data, starts, lengths, secret)

        spans, hashes, count = [], np.empty(most, HASH), 0  # What stays empty takes no memory.
        with progress(f"reading {lines.file.label}", lines.end - lines.start) as advance:
            for offset, size, lengths, some in ordered_map(scan, pairwise(_cuts(lines))):
                spans.append(_Span(offset, size, count, lengths))
                if (count := count + len(some)) > most:
                    raise NotByLines
                hashes[count - len(some) : count] = some
                advance(size)
        return cls(lines, hashes[:count], spans)

    @classmethod
    def beside(cls, known: Hashes, lines: Lines, secret: bytes, doubts: Doubts) -> Self:
        """For pairing with `known`, which can pay only if there are at most twice as many."""
        return cls.of(lines, secret, min(2 * len(known), MOST_HASHES - len(known)), doubts.telltales)

    def rows_at(self, chosen: Ints, reader: TypedRows, doubts: Doubts) -> MemoryBag:
        """The lines at these ascending positions. Each must be one row, fit the types and give no cause for doubt."""

        def read(text: pa.Array) -> tuple[Block, pa.RecordBatch, Hashes]:
            block = self._parsed(text, self.lines.start)
            if (batch := reader.typed(block)) is None:
                raise NotByLines
            return block, batch, row_hashes(batch)

        batches, hashes = [], []
        for block, batch, some in ordered_map(read, self._texts(chosen)):
            doubts.watch(block)
            batches.append(batch)
            hashes.append(some)
        # What is said of a last line depends on its being the last.
        ending = pa.concat_arrays(list(self._texts(np.arange(max(len(self.hashes) - 2, 0), len(self.hashes)))))
        is_open = not self.lines.file.read(self.lines.end - 1, 1).endswith(b"\n")
        doubts.watch(self._parsed(ending, self.lines.end + is_open - len(offsets_and_bytes(ending)[1])))
        doubts.finish()
        if not self.lines.file.is_untouched:
            raise NotByLines
        return MemoryBag(pa.Table.from_batches(batches, plain_schema(reader.layout)), joined(hashes))

    def _parsed(self, text: pa.Array, offset: int) -> Block:
        try:
            block = self.lines.parse(offsets_and_bytes(text)[1].tobytes(), offset)
        except UnreadableInput:
            raise NotByLines from None
        # No line can hold two rows, so if the counts agree each holds one.
        if block is None or len(block) != len(text):
            raise NotByLines
        return block

    def _texts(self, chosen: Ints) -> Iterator[pa.Array]:
        """The chosen lines, in arrays that are worth a thread."""

        def pick(wanted: tuple[_Span, Ints]) -> pa.Array:
            span, here = wanted
            data, size = _read(self.lines, span.offset, span.offset + span.size)
            if size != (offsets := offsets_of(span.lengths))[-1]:
                raise NotByLines
            return from_offsets(pa.binary(), offsets, data).take(here)

        wanted = ((span, within(chosen, span.first_line, len(span.lengths))) for span in self.spans)
        group, size = [], 0
        for text in ordered_map(pick, (each for each in wanted if len(each[1]))):
            group.append(text)
            if (size := size + text.nbytes) >= SPAN:
                yield pa.concat_arrays(group)
                group, size = [], 0
        if group:
            yield pa.concat_arrays(group)


def hashes_of_rows(lines: Lines, secret: bytes, rows: int, telltales: Collection[Telltale] | None = ()) -> Hashes:
    """For a file that was read as so many rows, the hash of each one's line."""
    hashes = LineScan.of(lines, secret, rows, telltales).hashes
    # No line can hold two rows, so if the counts agree each holds one.
    if len(hashes) != rows or not lines.file.is_untouched:
        raise NotByLines
    return hashes


def first_hashes(lines: Lines, secret: bytes) -> Hashes:
    """Those of the first span alone."""
    data, size = _read(lines, *islice(_cuts(lines), 2))
    return line_hashes(data, *_split(data, size), secret)


def _cuts(lines: Lines) -> Iterator[int]:
    """The start, the end, and between them the start of a line about every `SPAN` bytes."""
    yield (cut := lines.start)
    while (cut := cut + SPAN) < lines.end:
        found = lines.file.read(cut, _GLANCE).find(b"\n") + 1 or lines.file.read(cut, LONGEST_LINE).find(b"\n") + 1
        if not found and cut + LONGEST_LINE < lines.end:
            raise NotByLines
        if not found or (cut := cut + found) >= lines.end:
            break
        yield cut
    yield lines.end


def _read(lines: Lines, start: int, end: int) -> tuple[bytes, int]:
    """Whole lines with a `PIECE` to spare, and their size. The last one gets its LF if it has none."""
    data, size = lines.file.read(start, end - start + PIECE), end - start
    if end < lines.end and len(data) == size + PIECE:
        return data, size
    data = data[:size].removesuffix(b"\n") + b"\n"
    return data + bytes(PIECE), len(data)


def _split(data: bytes, size: int) -> tuple[Ints, Ints]:
    """The start and length of each line."""
    content = np.frombuffer(data, np.uint8, size)
    ends = np.flatnonzero(content == _LF) + 1
    lengths = np.diff(ends, prepend=0)
    # A CR without an LF ends a row too.
    has_lone_return = b"\r" in data and (content[np.flatnonzero(content[:-1] == _CR) + 1] != _LF).any()
    if content[-1] != _LF or has_lone_return or lengths.max() > LONGEST_LINE:
        raise NotByLines
    return ends - lengths, lengths
