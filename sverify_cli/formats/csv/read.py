"""CSV and TSV.

The file is cut into blocks of whole records here, and pyarrow parses each block alone. That lets blocks run in
parallel, and keeps pyarrow from ever cutting one itself, which loses the LF of a quoted CRLF at the edge.
"""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from sverify_cli.formats.csv.dialect import Dialect, find_dialect
from sverify_cli.formats.csv.syntax import CsvSyntax
from sverify_cli.formats.grid import Block, Grid, named_columns
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.text import MAX_RECORD_SIZE, TOO_LONG, TextFile
from sverify_cli.locations.seekable import BLOCK_SIZE
from sverify_cli.rows.buffers import Ints, as_mask, offsets_and_bytes, single
from sverify_cli.values.cells import Cells, nulled


def read_csv(delivery: TextFile, options: ReadOptions, expected: Sequence[str], likeliest_delimiter: str = ",") -> Grid:
    body = CsvBody(delivery, find_dialect(delivery, options, likeliest_delimiter, expected), options)
    body.drop_empty_ending()
    return body.grid()


def read_tsv(delivery: TextFile, options: ReadOptions, expected: Sequence[str]) -> Grid:
    return read_csv(delivery, options, expected, "\t")


class CsvBody:
    def __init__(self, delivery: TextFile, dialect: Dialect, options: ReadOptions) -> None:
        self._delivery = delivery
        self._dialect = dialect
        self._options = options
        self._syntax = CsvSyntax(dialect.delimiter)
        self._width = len(dialect.names)
        self._end = delivery.size
        self._notices: dict[str, str] = {}

    def grid(self) -> Grid:
        names = [name for name in self._dialect.names if name]
        extent = self._end - self._dialect.body
        return Grid(self._delivery.label, names, self._blocks, extent, None, self._dialect.delimiter, self._notices)

    def drop_empty_ending(self) -> None:
        """Spreadsheets leave blank and all-empty rows after the last real one."""
        filler = b"\r\n " + self._dialect.delimiter.encode()
        size = last = self._end - (self._delivery.read(max(self._end - 2, 0), 2) in (b"\n\x1a", b"\r\x1a"))
        while last > self._dialect.body:
            start = max(self._dialect.body, last - 65536)
            last = start + len(self._delivery.read(start, last - start).rstrip(filler))
            if last > start:
                line_end = re.search(rb"\r\n|\n|\r", self._delivery.read(last, size - last))
                last = last + line_end.end() if line_end else size
                break
        self._end = last
        dropped = self._delivery.read(last, max(size - last, 0))
        if dropped.strip(b"\r\n ") if self._width > 1 else dropped:
            self._notices["ending"] = (
                f"{self._delivery.label} ends in empty rows, which were left out. "
                "If they are rows of NULLs, spell them with a marker and pass it as --null."
            )

    def _blocks(self) -> Iterator[Callable[[], Block]]:
        offset, size = self._dialect.body, BLOCK_SIZE
        while offset < self._end:
            data = self._delivery.read(offset, min(size, self._end - offset))
            is_last = offset + size >= self._end
            if is_last and not data.endswith(b"\n"):
                data += b"\n"
            if length := self._syntax.valid_length(data):
                yield partial(self._parse, data[:length], offset)
                offset, size = offset + length, BLOCK_SIZE
                continue
            where, reason = self._syntax.trouble(data)
            if reason is None and is_last:
                reason = "a quote opens here and is never closed. The file may be cut off: fetch it again"
            if reason or size >= MAX_RECORD_SIZE:
                raise self._delivery.fault(offset + where, reason or f"{TOO_LONG}. Check it for an unclosed quote")
            size *= 2

    def _parse(self, data: bytes, offset: int) -> Block:
        self._delivery.require_utf8(data, offset)
        try:
            table = self._split(data)
        except pa.ArrowInvalid:
            table = self._split(self._evened(data, offset))

        def place(row: int) -> str:
            return self._delivery.place(offset + int(self._rows(data)[1][row]))

        # Quotes tell the text "NA" from the marker NA, unless the writer puts them around everything.
        quoted_markers = self._options.null if self._dialect.quotes_everything else ()
        columns = [
            Cells(nulled(single(column), quoted_markers), null_markers=self._options.null) for column in table.columns
        ]
        self._look_for_header(columns, place)
        return Block(named_columns(self._dialect.names, columns, place), place, len(data))

    def _split(self, data: bytes) -> pa.Table:
        names = [str(number) for number in range(self._width)]
        if data.startswith(codecs.BOM_UTF8):
            data = codecs.BOM_UTF8 + data  # pyarrow drops one mark, and this one is part of a cell.
        return arrow_csv.read_csv(
            pa.BufferReader(data or b"\n"),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 2),
            arrow_csv.ParseOptions(
                delimiter=self._dialect.delimiter, newlines_in_values=True, ignore_empty_lines=self._width > 1
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                check_utf8=False,
                null_values=["", *self._options.null],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )

    def _rows(self, data: bytes) -> tuple[pa.Array, Ints]:
        """The records that are rows, without their line ends, and where each starts."""
        records = self._syntax.records(data)
        starts = offsets_and_bytes(records)[0][:-1]
        lines = pc.ascii_rtrim(records.view(pa.string()), "\r\n")
        if self._width == 1:
            return lines, starts
        is_row = pc.not_equal(pc.ascii_trim(lines, " ".replace(self._dialect.delimiter, "")), "")
        return lines.filter(is_row), starts[as_mask(is_row)]

    def _evened(self, data: bytes, offset: int) -> bytes:
        """The block with its short rows filled up, if that is allowed. Any other uneven row is refused."""
        lines, starts = self._rows(data)
        counts = self._syntax.field_counts(lines)
        may_pad = np.full(len(counts), self._options.pad_short_rows or "pad_short_rows" in self._options.habits)
        if offset + len(data) > self._delivery.size and not self._options.pad_short_rows:
            may_pad[-1:] = False  # A short last row with no line end is what a cut-off download looks like.
        if len(wrong := np.flatnonzero((counts > self._width) | ((counts < self._width) & ~may_pad))):
            row = wrong[0]
            cure = (
                "Quote the value that holds the separator, or check --delimiter and --skip-rows"
                if counts[row] > self._width
                else "If the file is not cut off, --pad-short-rows fills such rows with NULL"
            )
            found = f"{counts[row]} field(s) where there are {self._width} column(s): {lines[row].as_py()!r:.200}"
            raise self._delivery.fault(offset + int(starts[row]), f"{found}. {cure}")
        padding = pc.binary_repeat(self._dialect.delimiter, pa.array(self._width - counts))
        return offsets_and_bytes(pc.binary_join_element_wise(lines, padding, "\n", ""))[1].tobytes()

    def _look_for_header(self, columns: list[Cells], place: Callable[[int], str]) -> None:
        names = self._dialect.names
        row = pc.index(columns[0].values, names[0]).as_py() if self._width > 1 else -1
        if row >= 0 and [cells.values[row].as_py() or "" for cells in columns] == names:
            self._notices.setdefault(
                "header", f"{place(row)} repeats the header, as joined files do. It is read as a row."
            )
