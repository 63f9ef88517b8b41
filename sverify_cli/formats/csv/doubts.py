"""Lines of CSV that parse but may not be what their writer meant, and what to advise for one that does not parse."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.formats.csv.dialect import Dialect
from sverify_cli.formats.csv.syntax import literal
from sverify_cli.formats.grid import Stray
from sverify_cli.formats.header import is_value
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
