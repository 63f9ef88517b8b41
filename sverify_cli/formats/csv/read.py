"""CSV and TSV.

The file is cut into blocks of whole records here, and pyarrow parses each block alone. That lets blocks run in
parallel, and keeps pyarrow from ever cutting one itself, which loses the LF of a quoted CRLF at the edge. A block that
pyarrow cannot parse, for its dialect or an uneven row, is split by our own grammar, which is slower.
"""

import codecs
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from sverify_cli.formats.csv import doubts
from sverify_cli.formats.csv.dialect import Dialect, find_dialect
from sverify_cli.formats.csv.ending import end_of_rows, last_line
from sverify_cli.formats.grid import Block, Grid, Lines, Place, Reject
from sverify_cli.formats.names import Naming
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.text import MAX_RECORD_SIZE, TOO_LONG, TextFile, is_utf8
from sverify_cli.locations.seekable import BLOCK_SIZE
from sverify_cli.rows.buffers import Ints, single
from sverify_cli.values.cells import Cells, nulled

_LINE = re.compile(rb"([^\r\n]*)(?:\r\n|\n|\r)")
_AROUND = 1 << 14
_UNCLOSED = (
    "a quote opens here and is never closed",
    "The file may be cut off: fetch it again. If its quotes are plain text, pass --quote none",
)


def read_csv(file: TextFile, naming: Naming, likeliest_delimiter: str = ",") -> Grid:
    dialect = find_dialect(file, naming, likeliest_delimiter)
    return CsvBody(file, dialect, naming.options, end_of_rows(file, dialect, naming.options)).grid()


def read_tsv(file: TextFile, naming: Naming) -> Grid:
    return read_csv(file, naming, "\t")


class CsvBody:
    def __init__(self, file: TextFile, dialect: Dialect, options: ReadOptions, end: int) -> None:
        self._file = file
        self._dialect = dialect
        self._options = options
        self._syntax = dialect.syntax
        self._width = len(dialect.heading.names)
        self._end = end

    def grid(self) -> Grid:
        file, start, options = self._file, self._dialect.body, self._options
        names = [name for name in self._dialect.heading.names if name]
        spelling = repr((replace(self._dialect, body=0), list(options.null), options.usual("pad_short_rows")))
        telltales = list(doubts.telltales(self._syntax, options))
        lines = Lines(file, start, self._end, spelling, self._parse_if_valid, telltales)
        return Grid(file.label, names, self._blocks, self._end - start, delimiter=self._syntax.delimiter, lines=lines)

    def _parse_if_valid(self, data: bytes, offset: int) -> Block | None:
        return self._parse(data, offset) if self._syntax.valid_length(data) == len(data) else None

    def _blocks(self) -> Iterator[Callable[[], Block]]:
        offset, size = self._dialect.body, BLOCK_SIZE
        while offset < self._end:
            data = self._file.read(offset, min(size, self._end - offset))
            is_last = offset + size >= self._end
            if is_last and not data.endswith(b"\n"):
                data += b"\n"
            if length := self._syntax.valid_length(data):
                yield partial(self._parse, data[:length], offset)
            else:
                where, fault = self._syntax.trouble(data)
                if not (fault or is_last or size >= MAX_RECORD_SIZE):
                    size *= 2
                    continue
                reason, cure = fault or (_UNCLOSED if is_last else (TOO_LONG, "Check it for an unclosed quote"))
                line = _LINE.match(data)
                if self._options.rejects is None or not line or not (fault or self._is_row_at(data, line.end())):
                    raise self._file.fault(offset + where, f"{reason}. {cure}")
                length = line.end()
                yield partial(self._lone_reject, Reject(self._file.place(offset), reason, _text(line[1])), length)
            offset, size = offset + length, BLOCK_SIZE

    def _is_row_at(self, data: bytes, start: int) -> bool:
        """Tells a stray quote from a file that is cut off inside a value."""
        return any(
            len(row) == self._width for row, *_ in [*self._syntax.leading_records(data[: start + _AROUND], start)][:1]
        )

    def _lone_reject(self, reject: Reject, length: int) -> Block:
        nothing = {name: Cells(pa.array([], pa.string())) for name in self._dialect.heading.names if name}
        return Block(nothing, lambda row: reject.place, length, rejects=[reject])

    def _parse(self, data: bytes, offset: int) -> Block:
        if self._options.rejects is None:
            self._file.require_utf8(data, offset)
        rows: Callable[[], tuple[pa.Array, Ints]] = cache(partial(self._syntax.rows, data, keep_blank=self._width == 1))
        rejects: list[Reject] = []
        if (values := self._split(data)) is None:
            values, kept, rejects = self._split_slowly(data, offset, *rows())
            rows = cache(partial(_taken, rows, kept))

        def place(row: int) -> Place:
            return self._file.place(offset + int(rows()[1][row]))

        # Quotes tell the text "NA" from the marker NA, unless the writer puts them around everything.
        markers = self._options.null
        quoted_markers = markers if self._dialect.quotes_everything else [each for each in markers if not each]
        columns = [Cells(nulled(each, quoted_markers), null_markers=markers) for each in values]
        doubts.note_escapes(self._file, data, offset, self._syntax, self._options)
        if b'"' in data and not self._options.usual("quote"):
            doubts.note_swallowed_lines(self._file, columns, place, self._syntax.delimiter)
        heading = self._dialect.heading
        named, strays = heading.named(columns, place), doubts.stray_rows(data, columns, heading, self._options)
        end = partial(last_line, self._file, self._dialect)
        return Block(named, place, len(data), lambda row: _text(rows()[0][row].as_py()), rejects, strays, end)

    def _split(self, data: bytes) -> list[pa.Array] | None:
        if not self._syntax.is_plain(data) or (self._options.rejects is not None and not is_utf8(data)):
            return None
        names = [str(number) for number in range(self._width)]
        if data.startswith(codecs.BOM_UTF8):
            data = codecs.BOM_UTF8 + data  # pyarrow drops one mark, and this one is part of a cell.
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 2),
                arrow_csv.ParseOptions(
                    delimiter=self._syntax.delimiter,
                    quote_char=self._syntax.quotes and '"',
                    newlines_in_values=True,
                    ignore_empty_lines=self._width > 1,
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()),
                    check_utf8=False,
                    null_values=["", *self._options.null],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        return list(map(single, table.columns))

    def _split_slowly(
        self, data: bytes, offset: int, lines: pa.Array, starts: Ints
    ) -> tuple[list[pa.Array], Ints, list[Reject]]:
        """The columns, which of the lines they hold, and the others. Short rows are filled up if that is allowed."""
        counts, fields = self._syntax.fields(lines)
        may_pad = np.full(len(counts), self._options.usual("pad_short_rows"))
        # A short last row with no line end is what a cut-off download looks like.
        is_cut = offset + len(data) > self._file.size and not self._options.pad_short_rows
        may_pad[-1:] &= not is_cut
        is_bad = (counts > self._width) | ((counts < self._width) & ~may_pad)
        if not is_utf8(data):
            is_bad |= [not is_utf8(line) for line in lines.to_pylist()]
        rejects = []
        for row in np.flatnonzero(is_bad):
            line, start, count = lines[row].as_py(), offset + int(starts[row]), counts[row]
            reason = f"{count} field(s) where there are {self._width} column(s)" if is_utf8(line) else "not UTF-8"
            rejects.append(Reject(self._file.place(start), reason, _text(line)))
            if self._options.rejects is None or (is_cut and row == len(lines) - 1 and count < self._width):
                raise self._file.fault(start, f"{reason}: {_text(line)!r:.200}. {self._uneven_cure(line, start)}")
        kept = np.flatnonzero(~is_bad)
        if offset + len(data) >= self._end and len(kept) and counts[kept[-1]] < self._width:
            self._look_for_footer(lines[kept[-1]].as_py(), offset + int(starts[kept[-1]]))
        firsts, counts = (np.cumsum(counts) - counts)[kept], counts[kept]
        slots = (pa.array(firsts + column, mask=counts <= column) for column in range(self._width))
        return [self._syntax.values(fields.take(each), self._options.null) for each in slots], kept, rejects

    def _look_for_footer(self, padded: bytes, start: int) -> None:
        if self._options.usual("skip_footer") is None and "--skip-footer" in self._uneven_cure(padded, start):
            self._file.findings.note(
                "footer",
                f"{self._file.place(start)} looks like a footer, but is padded and read as a row. "
                "Pass --skip-footer 1 to leave it out, or --skip-footer 0 if it is one.",
            )

    def _uneven_cure(self, line: bytes, start: int) -> str:
        before = self._file.read(top := max(self._file.start, start - _AROUND), start - top).splitlines()
        last = next((each for each in reversed(before) if each.strip()), b"")
        above = next((row for row, *_ in self._syntax.leading_records(last + b"\n", 0)), [])
        later = _LINE.sub(b"", self._file.read(start + len(line), _AROUND), 1)
        footer = last_line(self._file, self._dialect) - self._file.line_at(start) + 1
        after_gap = bool(before) and not before[-1].strip()
        return doubts.uneven_cure(_text(line), later, footer, after_gap, above, self._syntax, self._width)


def _taken(rows: Callable[[], tuple[pa.Array, Ints]], kept: Ints) -> tuple[pa.Array, Ints]:
    lines, starts = rows()
    return lines.take(kept), starts[kept]


def _text(line: bytes) -> str:
    return line.decode(errors="backslashreplace")
