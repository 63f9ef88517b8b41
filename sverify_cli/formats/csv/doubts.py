"""CSV that parses, but is probably not what its writer meant, and what to advise for a row that does not parse."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from os.path import commonprefix

import numpy as np
import pyarrow.compute as pc

from sverify_cli.formats import header
from sverify_cli.formats.csv.syntax import CsvSyntax, literal
from sverify_cli.formats.footer import is_total
from sverify_cli.formats.grid import MOST_FOOTER_LINES, REPEATED_HEADER, SET_ASIDE, Place, Stray, Telltale
from sverify_cli.formats.heading import Heading, comment_prefix
from sverify_cli.formats.names import Naming
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.text import TextFile
from sverify_cli.rows.buffers import as_mask, offsets_and_bytes
from sverify_cli.values.cells import Cells

_COMMENT = Stray("looks like a comment", "Pass --comment '#', or --comment '' if it is none")
_DUMPED_CONTROL = rb"\\[\\tnr]"
_SEPARATOR = re.compile(r"[\^~:\x01\x1e\x1f§¦þ@*!]+")


def note_odd_separators(file: TextFile, rows: Sequence[header.Row], syntax: CsvSyntax, naming: Naming) -> None:
    """`rows` start with the header."""
    first, rows = rows[0], [row for row in rows if header.filled(row)]
    is_spaced = len(first) > 1 and all(name.startswith(" ") and name not in naming.expected for name in first[1:])
    quoting = (row for row in rows if syntax.quotes and ' "' in "".join(row))
    has_spaced_quotes = any(re.fullmatch(r' +".*" *', cell) for row in quoting for cell in row[1:])
    if (is_spaced or has_spaced_quotes) and not syntax.trims:
        file.findings.note(
            "spaces",
            f"{file.label} has a space after each separator. Text keeps such spaces, and any quotes behind them; "
            "pass --trim to drop them.",
        )
    if not naming.options.delimiter and not naming.known(first) and (wider := _wider_separator(rows, syntax)):
        shown = wider if wider.isprintable() else wider.encode("unicode_escape").decode()
        file.findings.note(
            "separator",
            f"{file.label} is split at {syntax.delimiter!r}, but its separator looks like {wider!r}. "
            f"Pass --delimiter {shlex.quote(shown)} if it is.",
        )


def _wider_separator(rows: Sequence[header.Row], syntax: CsvSyntax) -> str | None:
    if len(rows[0]) == 1:
        found = _SEPARATOR.search(rows[0][0])
        is_even = found and len(rows) > 1 and len({row[0].count(found[0]) for row in rows}) == 1
        return found[0] if found and is_even else None
    before = _shared_marks(cell[::-1] for row in rows for cell in row[:-1])
    after = _shared_marks(cell for row in rows for cell in row[1:])
    return before[::-1] + syntax.delimiter + after if len(rows) > 1 and (before or after) else None


def _shared_marks(cells: Iterator[str]) -> str:
    """The punctuation that all these cells start with."""
    marks = re.split(r"[\w\s\"']", next(cells, ""))[0]
    return marks and commonprefix([marks, *cells])  # noqa: RUF071


def note_escapes(file: TextFile, data: bytes, offset: int, syntax: CsvSyntax, options: ReadOptions) -> None:
    """Databases dump NULL as \\N, and in tab-separated text a tab as \\t."""
    if b"\\" not in data or options.usual("escape"):
        return
    found = None if "\\N" in options.null else re.search(_dumped_null(syntax), data)
    if not found and syntax.delimiter == "\t" and re.fullmatch(rb"(?:[^\\]++|\\[\\tnrN])*+", data):
        found = re.search(_DUMPED_CONTROL, data)
    if found:
        file.findings.note(
            "escapes",
            f"{file.place(offset + found.start())} has {found[0].decode()}, as a database's dump does, and it stays as "
            "text. Pass --escape backslash if it is an escape, or --escape none if not.",
        )


def _dumped_null(syntax: CsvSyntax) -> bytes:
    edge = rf"[^{literal(syntax.delimiter)}\r\n]"
    return rf"\\N(?<!{edge}\\N)(?!{edge})".encode()


def note_swallowed_lines(file: TextFile, columns: Sequence[Cells], place: Callable[[int], Place], gap: str) -> None:
    """Two stray quotes in one column make a well-formed value of the rows between them."""
    for number, cells in enumerate(columns if len(columns) > 1 else ()):
        if offsets_and_bytes(cells.values)[1].min(initial=255) > ord("\n"):
            continue
        breaks = pc.count_substring(cells.values, "\n")
        is_rows = pc.equal(pc.count_substring(cells.values, gap), pc.multiply(breaks, len(columns) - 1))
        if (row := pc.index(pc.and_(pc.greater(breaks, 0), is_rows), True).as_py()) < 0:
            continue
        lines = (gap * number + cells.values[row].as_py() + gap * (len(columns) - 1 - number)).split("\n")
        # An address of two lines has a comma and a space in it.
        if all(line.count(gap) == len(columns) - 1 and (gap != "," or ", " not in line) for line in lines):
            file.findings.note(
                "quotes",
                f"{place(row)}: a quote joins {len(lines)} lines into one row, though each looks like a row. "
                "Pass --quote none if the file's quotes are plain text, or --quote double if not.",
            )


def stray_rows(data: bytes, columns: Sequence[Cells], heading: Heading, options: ReadOptions) -> dict[int, Stray]:
    """Repeated headers, and comments that have as many fields as a row."""
    strays: dict[int, Stray] = {}
    names = heading.header or heading.names
    if min(len(columns), len(names)) < 2:
        return strays
    # First by the second name, since a byte-order mark may stand before the first.
    rows = np.flatnonzero(as_mask(pc.equal(columns[1].values, names[1])))
    for cells, name in zip(columns, names, strict=False) if len(rows) else ():
        rows = rows[as_mask(pc.equal(pc.utf8_trim(cells.values.take(rows).fill_null(""), '\ufeff"'), name))]
    strays |= dict.fromkeys(rows.tolist(), REPEATED_HEADER)
    if b"#" in data and b'"# ' not in data and options.usual("comment") is None:
        first = pc.index(pc.starts_with(columns[0].values, "# "), True).as_py()
        if first >= 0 and comment_prefix(columns[0].values[first].as_py()):
            strays[first] = _COMMENT
    return strays


def telltales(syntax: CsvSyntax, options: ReadOptions) -> Iterator[Telltale]:
    """For `note_escapes`, and for the comments among `stray_rows`."""
    if not options.usual("escape"):
        if "\\N" not in options.null:
            yield Telltale(b"\\", _dumped_null(syntax))
        if syntax.delimiter == "\t":
            yield Telltale(b"\\", _DUMPED_CONTROL)
    if options.usual("comment") is None:
        before = rb"\n" + b" " * syntax.trims + rb'\\"' * syntax.escapes
        yield Telltale(b"#", rb"#(?<![^%s]#)\\? " % before)


def uneven_cure(
    line: str, later: bytes, footer: int, after_gap: bool, above: header.Row, syntax: CsvSyntax, width: int
) -> str:
    """Padding is advised only for what looks like a row: it would store any other line as one.

    `footer` is the `--skip-footer` that would leave it out.
    """
    records = list(syntax.leading_records(line.encode() + b"\n" + later.rstrip() + b"\n", 0))
    fields, rest = records[0][0], [row for row, *_ in records[1:]]
    if prefix := comment_prefix(line) or (line.startswith("#") and "#") or comment_prefix(above[0] if above else ""):
        return f"If lines that start with {prefix} are comments, pass --comment {shlex.quote(prefix)}"
    if syntax.quotes and any("\n" in field and syntax.delimiter in field for field in fields):
        return f"If the file's quotes are plain text, pass --quote none. Otherwise {SET_ASIDE}"
    if width == 1 and rest and len(rest[0]) == len(fields) and not header.has_values(fields):
        return "If this is the header, skip what is above it with --skip-rows N, and any footer with --skip-footer N"
    is_unlike = is_total(fields) or (
        not header.is_value(fields[0]) and (after_gap or len(fields) == 1 or header.has_values(above[:1]))
    )
    is_closing = footer <= MOST_FOOTER_LINES and all(len(row) != width or not header.filled(row) for row in rest)
    if is_unlike and is_closing:
        return f"If this closes the file, pass --skip-footer {footer}. If the file is cut off, fetch it again"
    if len(fields) < width:
        padding = "If the file is not cut off, --pad-short-rows fills such rows with NULL"
        if rest and len(fields) + len(rest[0]) == width + 1 and 1 < len(rest[0]) < width:
            split = f"With the next line it makes one row. If a value holds a line break without quotes, {SET_ASIDE}"
            are_alike = header.is_value(fields[0]) == header.is_value(rest[0][0])
            return f"{split}. If both are whole rows, pass --pad-short-rows" if are_alike else split
        return f"If it is no row, {SET_ASIDE}" if is_unlike and header.has_values(above[:1]) else padding
    if f'{syntax.delimiter} "' in line and not syntax.trims:
        return "Pass --trim to ignore the spaces before its quotes"
    if "\\" + syntax.delimiter in line and not syntax.escapes:
        return "If a backslash protects the separator, pass --escape backslash"
    return f"A value may hold the separator without quotes: {SET_ASIDE}. Or check --delimiter and --skip-rows"
