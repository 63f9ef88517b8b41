"""Where the rows of a CSV file end: before any padding, and before its footer."""

import re

from sverify_cli.formats.csv.dialect import Dialect
from sverify_cli.formats.footer import footer_length
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.text import TextFile

_STEP = 1 << 16


def end_of_rows(file: TextFile, dialect: Dialect, options: ReadOptions) -> int:
    size = _size(file)
    end, width = _before_padding(file, dialect, size), len(dialect.heading.names)
    padding = file.read(end, max(size - end, 0))
    if count := options.usual("skip_footer"):
        *above, closing = _last_lines(file, dialect.body, end, count)

        def fields(line: bytes) -> list[str]:
            records = dialect.syntax.leading_records(line.rstrip(b"\r\n") + b"\n", 0)
            return next((row for row, *_ in records), [line.decode(errors="replace")])

        rows, last_row = list(map(fields, closing)), fields(above[0][-1]) if above[0] else []
        # A last line without a line end may be a row that was cut short.
        cut = rows[-1] if closing and not closing[-1].endswith((b"\n", b"\r")) else None
        if length := footer_length(
            rows, last_row, lambda row: len(row) == width or row is cut, options, file.label, file.findings
        ):
            return _before_padding(file, dialect, end - sum(map(len, closing[-length:])))
    if padding.strip(b"\r\n ") if width > 1 else padding:
        file.findings.note(
            "ending",
            f"{file.label} ends in empty rows, which were left out. "
            "If they are rows of NULLs, spell them with a marker and pass it as --null.",
            is_harmless=True,
        )
    return end


def last_line(file: TextFile, dialect: Dialect) -> int:
    """The number of the line from which `--skip-footer` counts."""
    end = _before_padding(file, dialect, _size(file))
    return file.line_at(end) - file.read(end - 1, 1).endswith((b"\n", b"\r"))


def _size(file: TextFile) -> int:
    """Without the mark with which DOS ended a file."""
    return file.size - (file.read(max(file.size - 2, 0), 2) in (b"\n\x1a", b"\r\x1a"))


def _before_padding(file: TextFile, dialect: Dialect, end: int) -> int:
    """Spreadsheets leave blank and all-empty rows after the last real one."""
    filler, last = b"\r\n " + dialect.syntax.gap * (len(dialect.syntax.gap) == 1), end
    while last > dialect.body:
        start = max(dialect.body, last - _STEP)
        last = start + len(file.read(start, last - start).rstrip(filler))
        if last > start:
            line_end = re.search(rb"\r\n|\n|\r", file.read(last, end - last))
            return last + line_end.end() if line_end else end
    return last


def _last_lines(file: TextFile, start: int, end: int, count: int) -> tuple[list[bytes], list[bytes]]:
    """At least one line before the last `count`, if there is one, and those."""
    size = _STEP
    while True:
        offset = max(start, end - size)
        lines = file.read(offset, max(end - offset, 0)).splitlines(keepends=True)
        if len(lines) > count + 1 or offset == start:
            return lines[:-count], lines[-count:]
        size *= 4
