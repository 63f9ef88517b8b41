"""CSV and TSV.

The file is cut into blocks of whole records here, and pyarrow parses each block alone. That lets blocks run in
parallel, and keeps pyarrow from ever cutting one itself, which loses the LF of a quoted CRLF at the edge. A block that
pyarrow cannot parse, for its dialect or an uneven row, is split by our own grammar, which is slower.
"""

import codecs
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from sverify_cli.errors import UnreadableInput
from sverify_cli.formats.csv.dialect import Dialect, find_dialect, literal
from sverify_cli.formats.footer import ROW_COUNT, footer_length, holds_data
from sverify_cli.formats.grid import (
    EMPTY_ROW,
    MOST_FOOTER_LINES,
    Block,
    Grid,
    Lines,
    Place,
    Reject,
    Stray,
    require_few_columns,
)
from sverify_cli.formats.header import comment_prefix, filled, has_values, is_value
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.target import Naming
from sverify_cli.formats.text import MAX_RECORD_SIZE, TOO_LONG, TextFile, is_utf8
from sverify_cli.locations.seekable import BLOCK_SIZE
from sverify_cli.rows.buffers import Ints, as_mask, offsets_and_bytes, single
from sverify_cli.values.cells import Cells, blank_rows, matches, nulled

_LINE = rb"([^\r\n]*)(?:\r\n|\n|\r)"
_Split = tuple[list[pa.Array], Ints | None, list[Reject]]
"""The columns, which of the lines they hold if not all, and the others."""
_AROUND = 1 << 14
_UNCLOSED = (
    "a quote opens here and is never closed",
    "The file may be cut off: fetch it again. If its quotes are plain text, pass --quote none.",
)
_COMMENT = Stray("looks like a comment", "Pass --comment '#' if it is one, or --comment '' if it is a row.")
_ESCAPE = Stray(
    "has an escape such as \\N, as a database's dump does",
    "Pass --escape backslash if it is one, or --escape none if it is text.",
)
_JOINED = Stray(
    "has a quote that joins lines into one row, though each looks like a row",
    "Pass --quote none if the file's quotes are plain text, or --quote double if not.",
)


def read_csv(file: TextFile, naming: Naming, likeliest_delimiter: str = ",") -> Grid:
    options, dialect = naming.options, find_dialect(file, naming, likeliest_delimiter)
    # DOS ended a file with a mark.
    size = file.size - (file.read(max(file.size - 2, 0), 2) in (b"\n\x1a", b"\r\x1a"))
    last = _before_padding(file, dialect, size)
    end, doubt = _before_footer(file, dialect, options, last)
    empty_row = dialect.syntax.gap * (len(dialect.header.names) - 1)
    padding = file.read(end, max(size - end, 0)).splitlines().count(empty_row) if end == last else 0
    ends_in_line_end = file.read(end - 1, 1) in (b"\n", b"\r")

    def grid(dialect: Dialect) -> Grid:
        body = CsvBody(file, dialect, options, end, last, doubt)
        return replace(body.grid(), ends_in_line_end=ends_in_line_end, padding=padding)

    as_written = replace(dialect, syntax=replace(dialect.syntax, trims=options.usual("trim")), quotes_nulls=False)
    return replace(grid(dialect), as_written=None if as_written == dialect else partial(grid, as_written))


read_tsv = partial(read_csv, likeliest_delimiter="\t")


class CsvBody:
    """The rows from the header to `end`. A footer reaches to `last`, and `doubt` is about the last row."""

    def __init__(
        self, file: TextFile, dialect: Dialect, options: ReadOptions, end: int, last: int, doubt: Stray | None = None
    ) -> None:
        self._file, self._dialect, self._options = file, dialect, options
        self._syntax, self._width = dialect.syntax, len(dialect.header.names)
        self._end, self._last, self._last_doubt = end, last, doubt

    def grid(self) -> Grid:
        file, start, options = self._file, self._dialect.body, self._options
        names = [name for name in self._dialect.header.names if name]
        spelling = repr((replace(self._dialect, body=0), list(options.null), options.usual("pad_short_rows")))
        lines = Lines(file, start, self._end, spelling, self._parse_if_valid)
        return Grid(file.label, names, self._blocks, self._end - start, delimiter=self._syntax.delimiter, lines=lines)

    def _parse_if_valid(self, data: bytes, offset: int) -> Block:
        if self._syntax.valid_length(data) < len(data):
            raise UnreadableInput("these lines are not whole rows.")
        return self._parse(data, offset)

    def _last_line(self) -> int:
        """The number of the line from which `--skip-footer` counts."""
        return self._file.line_at(self._last) - (self._file.read(self._last - 1, 1) in (b"\n", b"\r"))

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
                where, fault = self._syntax.trouble(data, self._file.place(offset))
                if not (fault or is_last or size >= MAX_RECORD_SIZE):
                    size *= 2
                    continue
                reason, cure = fault or (_UNCLOSED if is_last else (TOO_LONG, "Check it for an unclosed quote."))
                line = re.match(_LINE, data)
                if self._options.rejects is None or not line or not (fault or self._is_row_at(data, line.end())):
                    raise self._file.fault(offset + where, reason, cure)
                length = line.end()
                yield partial(self._lone_reject, Reject(self._file.place(offset), reason, _text(line[1])), length)
            offset, size = offset + length, BLOCK_SIZE

    def _is_row_at(self, data: bytes, start: int) -> bool:
        """Tells a stray quote from a file that is cut off inside a value."""
        records = self._syntax.leading_records(data[: start + _AROUND], start)
        return any(len(row) == self._width for row, *_ in islice(records, 1))

    def _lone_reject(self, reject: Reject, length: int) -> Block:
        nothing = {name: Cells(pa.array([], pa.string())) for name in self._dialect.header.names if name}
        return Block(nothing, lambda row: reject.place, length, rejects=[reject])

    def _parse(self, data: bytes, offset: int) -> Block:
        if self._options.rejects is None:
            self._file.require_utf8(data, offset)
        records = cache(partial(self._syntax.rows, data, keep_blank=self._width == 1))
        values, kept, rejects = self._split(data) or self._split_slowly(data, offset, *records())

        @cache
        def rows() -> tuple[pa.Array, Ints]:
            lines, starts = records()
            return (lines, starts) if kept is None else (lines.take(kept), starts[kept])

        def place(row: int) -> Place:
            return self._file.place(offset + int(rows()[1][row]))

        # Quotes tell the text "NA" from the marker NA, unless the writer puts them around everything.
        markers, header = self._options.null, self._dialect.header
        quoted_markers = [each for each in markers if self._dialect.quotes_names or not each]
        columns = [Cells(nulled(each, quoted_markers), null_markers=markers) for each in values]
        strays = self._doubtful(data, columns, lambda: rows()[0]) | header.strays_in(columns)
        strays |= dict.fromkeys(self._empty(columns, lambda: rows()[0]), EMPTY_ROW)
        if self._last_doubt and offset + len(data) >= self._end and len(values[0]):
            strays[len(values[0]) - 1] = self._last_doubt
        named = header.named(columns, place)
        return Block(
            named, place, len(data), lambda row: _text(rows()[0][row].as_py()), rejects, strays, self._last_line
        )

    def _doubtful(self, data: bytes, columns: Sequence[Cells], lines: Callable[[], pa.Array]) -> dict[int, Stray]:
        """Rows that may not be what their writer meant: the first of each kind, unless an option settles it."""
        found: dict[int, Stray] = {}
        options, is_wide = self._options, len(columns) > 1
        if b"\\" in data and not options.usual("escape"):
            found |= dict.fromkeys(_escaped(columns, lines, self._dialect), _ESCAPE)
        if is_wide and b'"' in data and not options.usual("quote"):
            found |= dict.fromkeys(_joined_lines(columns, self._syntax.delimiter), _JOINED)
        if is_wide and (data.startswith(b"# ") or b"\n# " in data) and options.usual("comment") is None:
            rows = np.flatnonzero(as_mask(pc.starts_with(lines(), "# "))).tolist()
            comments = (row for row in rows if not has_values(self._syntax.texts(lines()[row].as_py())))
            found |= dict.fromkeys(islice(comments, 1), _COMMENT)
        return found

    def _empty(self, columns: list[Cells], lines: Callable[[], pa.Array]) -> list[int]:
        """Rows of separators and spaces. A row of markers is one of NULLs, and so is an empty line in a lone column."""
        if self._width == 1:  # But for the one that SQL Server prints above its count of rows.
            *above, last = columns[0].values[-2:].to_pylist() or [None]
            return [len(columns[0]) - 2] if above == [None] and ROW_COUNT.fullmatch(last or "") else []
        if len(rows := blank_rows(columns)):
            filler = '[ "]' if self._dialect.quotes_nulls or "" in self._options.null else " "
            rows = rows[as_mask(matches(lines().take(rows), f"(?:{filler}|{literal(self._syntax.delimiter)})*"))]
        return list(rows.tolist())

    def _split(self, data: bytes) -> _Split | None:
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
                    quoted_strings_can_be_null=self._dialect.quotes_nulls,
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = list(map(single, table.columns))
        if self._syntax.trims:
            columns = [nulled(pc.ascii_trim(each, " "), ["", *self._options.null]) for each in columns]
        return columns, None, []

    def _split_slowly(self, data: bytes, offset: int, lines: pa.Array, starts: Ints) -> _Split:
        """Short rows are filled up if that is allowed."""
        counts, fields = self._syntax.fields(lines)
        may_pad = np.full(len(counts), self._options.usual("pad_short_rows"))
        # A short last row with no line end is what a cut-off download looks like.
        is_cut = offset + len(data) > self._file.size and not self._options.pad_short_rows
        may_pad[-1:] &= not is_cut
        # A closing count of rows passes as a row here, and is checked against the others later.
        if offset + len(data) >= self._end and len(lines) and self._options.usual("skip_footer") is None:
            may_pad[-1] |= bool(ROW_COUNT.fullmatch(_text(lines[-1].as_py()).strip()))
        is_bad = (counts > self._width) | ((counts < self._width) & ~may_pad)
        if not is_utf8(data):
            is_bad |= [not is_utf8(line) for line in lines.to_pylist()]
        rejects = []
        for row in np.flatnonzero(is_bad):
            line, start, count = lines[row].as_py(), offset + int(starts[row]), counts[row]
            require_few_columns(count, self._file.place(start))
            reason = f"{count} field(s) where there are {self._width} column(s)" if is_utf8(line) else "not UTF-8"
            rejects.append(Reject(self._file.place(start), reason, _text(line)))
            if self._options.rejects is None or (is_cut and row == len(lines) - 1 and count < self._width):
                raise self._file.fault(start, f"{reason}: {_text(line)!r:.200}", self._uneven_cure(line, start))
        kept = np.flatnonzero(~is_bad)
        firsts, counts = (np.cumsum(counts) - counts)[kept], counts[kept]
        slots = (pa.array(firsts + column, mask=counts <= column) for column in range(self._width))
        markers = [*self._options.null, '""'] if self._dialect.quotes_nulls else self._options.null
        return [self._syntax.values(fields.take(each), markers) for each in slots], kept, rejects

    def _uneven_cure(self, line: bytes, start: int) -> str:
        """Padding is advised only for what may be a row, since it would store any other line as one."""
        file, syntax, fields = self._file, self._syntax, self._syntax.texts(line)
        above = syntax.texts(b"".join(_last_lines(file, file.start, start, 1)[1]).rstrip(b"\r\n"))
        if prefix := comment_prefix(fields[0]) or comment_prefix(above[0]):
            return f"If lines that start with {prefix} are comments, pass --comment {shlex.quote(prefix)}."
        has_words = re.search(rb"[^\W_]", line)
        is_unlike = not is_value(fields[0]) and (is_value(above[0]) or not (filled(above) and has_words))
        cures: list[str] = []
        if len(fields) > self._width or b"\n" in line:
            cures += filter(None, [syntax.cure_for(line)])
        elif not is_unlike:
            cures.append("--pad-short-rows if it only lacks its last cells")
        footer = self._last_line() - file.line_at(start) + 1
        later = [row for row, *_ in syntax.leading_records(file.read(start, _AROUND) + b"\n", 0) if filled(row)]
        has_rows = self._width in map(len, later) or any(map(holds_data, later[1:]))
        if not is_value(fields[0]) and footer <= MOST_FOOTER_LINES and not has_rows:
            cures.append(f"--skip-footer {footer} if it closes the file")
        flags = f"Pass {', or '.join(cures)}. " if cures else ""
        return f"{flags}If the file is cut off, fetch it again. If the line is broken, {file.findings.bad_row_advice}."


def _before_footer(file: TextFile, dialect: Dialect, options: ReadOptions, end: int) -> tuple[int, Stray | None]:
    """Where the rows end, and any doubt about the last."""
    if not (count := options.usual("skip_footer")):
        return end, None
    above, closing = _last_lines(file, dialect.body, end, count)

    def fields(line: bytes) -> list[str]:
        records = dialect.syntax.leading_records(line.rstrip(b"\r\n") + b"\n", 0)
        return next((row for row, *_ in records), [line.decode(errors="replace")])

    rows, width = list(map(fields, closing)), len(dialect.header.names)
    # A last line without a line end may be a row that was cut short.
    cut = rows[-1] if closing and not closing[-1].endswith((b"\n", b"\r")) else None
    previous = fields(above[-1]) if above else []
    length, doubt = footer_length(rows, previous, lambda row: len(row) == width or row is cut, options, file)
    return _before_padding(file, dialect, end - sum(map(len, closing[len(closing) - length :]))), doubt


def _last_lines(file: TextFile, start: int, end: int, count: int) -> tuple[list[bytes], list[bytes]]:
    """At least one line before the last `count`, if there is one, and those."""
    size = _AROUND
    while True:
        offset = max(start, end - size)
        lines = file.read(offset, max(end - offset, 0)).splitlines(keepends=True)
        if len(lines) > count + 1 or offset == start:
            return lines[:-count], lines[-count:]
        size *= 4


def _before_padding(file: TextFile, dialect: Dialect, end: int) -> int:
    """Spreadsheets leave blank and all-empty rows after the last real one."""
    gap, last = dialect.syntax.gap, end
    filler = b"\r\n " + (gap if len(gap) == 1 else b"")
    while last > dialect.body:
        start = max(dialect.body, last - _AROUND)
        last = start + len(file.read(start, last - start).rstrip(filler))
        if last > start:
            line_end = re.search(rb"\r\n|\n|\r", file.read(last, end - last))
            return last + line_end.end() if line_end else end
    return last


def _text(line: bytes) -> str:
    return line.decode(errors="backslashreplace")


def _escaped(columns: Sequence[Cells], lines: Callable[[], pa.Array], dialect: Dialect) -> list[int]:
    """Databases dump NULL as \\N, and in tab-separated text a tab as \\t, both without quotes."""
    gap = literal(dialect.syntax.delimiter)
    in_cell, in_line = r"^\\N$", rf"(?:^|{gap})\\N(?:{gap}|$)"
    if dialect.syntax.delimiter == "\t" and not dialect.has_plain_backslashes:
        in_cell, in_line = rf"{in_cell}|\\[\\tnr]", rf'{in_line}|(?:^|\t)(?:[^"\t][^\t]*)?\\[\\tnr]'
    rows = np.flatnonzero(np.any([as_mask(pc.match_substring_regex(cells.bare, in_cell)) for cells in columns], axis=0))
    return rows[as_mask(pc.match_substring_regex(lines().take(rows), in_line))][:1].tolist() if len(rows) else []


def _joined_lines(columns: Sequence[Cells], gap: str) -> Iterator[int]:
    """Two stray quotes in one column make a well-formed value of the rows between them."""
    for number, cells in enumerate(columns):
        if offsets_and_bytes(cells.values)[1].min(initial=255) > ord("\n"):
            continue
        breaks = pc.count_substring(cells.values, "\n")
        is_rows = pc.equal(pc.count_substring(cells.values, gap), pc.multiply(breaks, len(columns) - 1))
        if (row := pc.index(pc.and_(pc.greater(breaks, 0), is_rows), True).as_py()) < 0:
            continue
        lines = (gap * number + cells.values[row].as_py() + gap * (len(columns) - 1 - number)).split("\n")
        # An address of two lines has a comma and a space in it.
        if all(line.count(gap) == len(columns) - 1 and (gap != "," or ", " not in line) for line in lines):
            yield row
