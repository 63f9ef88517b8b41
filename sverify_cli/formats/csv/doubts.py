"""Lines of CSV that parse but may not be what their writer meant, and what to advise for one that does not parse."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.formats.csv.dialect import Dialect
from sverify_cli.formats.csv.syntax import CsvSyntax, literal
from sverify_cli.formats.footer import is_total
from sverify_cli.formats.grid import MOST_FOOTER_LINES, Stray
from sverify_cli.formats.header import Row, comment_prefix, filled, is_value
from sverify_cli.formats.options import ReadOptions
from sverify_cli.rows.buffers import as_mask, offsets_and_bytes
from sverify_cli.values.cells import Cells

_COMMENT = Stray("looks like a comment", "Pass --comment '#' if it is one, or --comment '' if it is a row.")
_ESCAPE = Stray(
    "has an escape such as \\N, as a database's dump does",
    "Pass --escape backslash if it is one, or --escape none if it is text.",
)
_JOINED = Stray(
    "has a quote that joins lines into one row, though each looks like a row",
    "Pass --quote none if the file's quotes are plain text, or --quote double if not.",
)


def doubtful_rows(
    data: bytes, lines: Callable[[], pa.Array], columns: Sequence[Cells], dialect: Dialect, options: ReadOptions
) -> dict[int, Stray]:
    """The first row of each kind among these, which are parsed from `data`. An option settles its kind."""
    found: dict[int, Stray] = {}
    if b"\\" in data and not options.usual("escape"):
        found |= dict.fromkeys(_escaped(columns, lines, dialect), _ESCAPE)
    if len(columns) > 1 and b'"' in data and not options.usual("quote"):
        found |= dict.fromkeys(_joined_lines(columns, dialect.syntax.delimiter), _JOINED)
    if len(columns) > 1 and b"#" in data and b'"# ' not in data and options.usual("comment") is None:
        row = pc.index(pc.starts_with(columns[0].values, "# "), True).as_py()
        if row >= 0 and not any(is_value(cells.values[row].as_py() or "") for cells in columns):
            found[row] = _COMMENT
    return found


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


def uneven_cure(line: str, later: bytes, footer: int, above: Row, syntax: CsvSyntax, width: int, set_aside: str) -> str:
    """Padding is advised only for what looks like a row: it would store any other line as one.

    `above` is the line before it, and `footer` the `--skip-footer` that would leave it out.
    """
    records = list(syntax.leading_records(line.encode() + b"\n" + later.rstrip() + b"\n", 0))
    fields, rest = records[0][0], [row for row, *_ in records[1:]]
    if prefix := comment_prefix(line) or (line.startswith("#") and "#") or comment_prefix(above[0]):
        return f"If lines that start with {prefix} are comments, pass --comment {shlex.quote(prefix)}."
    if syntax.quotes and any("\n" in field and syntax.delimiter in field for field in fields):
        return f"If the file's quotes are plain text, pass --quote none. Otherwise {set_aside}."
    is_unlike = is_total(fields) or (
        not is_value(fields[0]) and (not filled(above) or len(fields) == 1 or is_value(above[0]))
    )
    is_closing = footer <= MOST_FOOTER_LINES and all(len(row) != width or not filled(row) for row in rest)
    if is_unlike and is_closing:
        return f"If this closes the file, pass --skip-footer {footer}. If the file is cut off, fetch it again."
    if len(fields) < width:
        if (is_unlike and is_value(above[0])) or not re.search(r"\w", line):
            return f"If it is no row, {set_aside}."
        is_half = bool(rest) and len(fields) + len(rest[0]) == width + 1 and 1 < len(rest[0]) < width
        if is_half and is_value(fields[0]) != is_value(rest[0][0]):
            return f"With the next line it makes one row. If a value holds a line break without quotes, {set_aside}."
        return "If the file is not cut off, --pad-short-rows fills such rows with NULL."
    if "\\" + syntax.delimiter in line and not syntax.escapes:
        return "If a backslash protects the separator, pass --escape backslash."
    if f'{syntax.delimiter} "' in line and not syntax.trims:
        return "Pass --trim to ignore the spaces before its quotes."
    return f"A value may hold the separator without quotes: {set_aside}. Or check --delimiter and --skip-rows."
