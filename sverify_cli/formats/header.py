"""Which of the first rows of a CSV file or a sheet is the header, and what the columns are called."""

import re
import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar

import numpy as np
import pyarrow.compute as pc

from sverify_cli.errors import UnreadableInput, listed
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import REPEATED_HEADER, AmbiguousLine, Place, Stray, require_few_columns
from sverify_cli.formats.target import Naming
from sverify_cli.rows.buffers import as_mask
from sverify_cli.values.cells import Cells
from sverify_cli.words import as_typed

SAMPLE_ROWS = 50
_MOST_TITLE_ROWS = 10
_ENOUGH_ROWS = 10  # Above this many numbers, a single word is more likely their name than one of them.
Row = Sequence[str]

_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_KINDS = re.compile(
    rf"(?P<date>(?:\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?[- ]{_MONTH}[- ]\d\d+|{_MONTH} \d\d?, \d{{4}})(?:[ T]\d.*)?)"
    r"|(?P<number>[-+(]?[$€£¥]?[\d.,]*\d(?:[eE][-+]?\d+| ?[%€])?\)?)"
    r"|(?P<address>[\w.+-]+@[\w-]+\.[\w.-]+|https?://\S+)"
    r"|(?P<truth>(?i:true|false))"
)
_YEAR = re.compile(r"(?:19|20)\d\d")
NO_VALUE = re.compile(r"(?i)#?n/?a|n\.a\.|nan|-?inf|null|none|unknown|missing|--?|[?.]|\\N|#[a-z/0]+[!?]")
_RULE = re.compile(r" *:?(?:--+|==+):? *")
_COMMENT = re.compile(r"(#+|//|--|%) (?!of\b)|##|#\w+:")
ROW_OR_HEADER = "Pass --no-header if it is a row, or --header if it names the columns."


@dataclass(frozen=True)
class Top:
    """The first rows of a file, after those that are skipped."""

    rows: list[list[str]]
    place: Callable[[int], Place]
    first_line: int
    """The one from which `--skip-rows` counts."""

    def skip_to(self, row: int) -> int:
        return self.place(row).number - self.first_line

    @property
    def first(self) -> int:
        return self.after(-1) or 0

    @property
    def first_row(self) -> list[str]:
        return self.rows[self.first] if self.rows else []

    def after(self, number: int) -> int | None:
        """The next row that is not empty."""
        return next((each for each in range(number + 1, len(self.rows)) if filled(self.rows[each])), None)

    def below(self, number: int) -> list[list[str]]:
        return [row for row in self.rows[number + 1 :] if filled(row)]


AnyTop = TypeVar("AnyTop", bound=Top)


@dataclass(frozen=True)
class Header:
    names: list[str]
    """A column that has neither a name nor values stays for now, as ''."""
    written: Sequence[str] | None
    """The header as the file has it, if it has one."""
    other_lines: Sequence[tuple[Row, Stray]] = ()
    """Lines that belong to the header wherever they are, such as itself where files were joined."""

    def named(self, columns: Sequence[Cells], place: Callable[[int], Place]) -> dict[str, Cells]:
        """Drops the nameless columns, which must be empty."""
        for number, (name, cells) in enumerate(zip(self.names, columns, strict=True), 1):
            if not name and (row := pc.index(cells.bare.is_valid(), True).as_py()) >= 0:
                raise UnreadableInput(
                    f"{place(row)}: column {number} has no name but holds {cells.values[row].as_py()!r:.80}.",
                    hint=f"Name the columns, as with {columns_flag(self.names)}.",
                )
        return {name: cells for name, cells in zip(self.names, columns, strict=True) if name}

    def strays_in(self, columns: Sequence[Cells]) -> dict[int, Stray]:
        """The rows that are one of the `other_lines`, in any letter case."""
        found: dict[int, Stray] = {}
        for line, stray in self.other_lines:
            pairs = [(cells.values, text) for cells, text in zip(columns, line, strict=False)]
            # First by the length of the last name, which is quick. A byte-order mark may stand before the first.
            values, name = max(reversed(pairs), key=lambda pair: bool(pair[1].strip()))
            rows = np.flatnonzero(as_mask(pc.equal(pc.binary_length(values), len(name.encode()))))
            for values, text in pairs:
                if len(rows):
                    bare = pc.utf8_lower(pc.utf8_trim(values.take(rows).fill_null(""), '\ufeff" '))
                    rows = rows[as_mask(pc.equal(bare, pc.utf8_lower(text.strip('" '))))]
            found |= dict.fromkeys(rows.tolist(), stray)
        return found


def skips_to_try(naming: Naming) -> list[int]:
    """A remembered `--skip-rows` gives way to a file that has no title."""
    given = naming.options.skip_rows
    return list(dict.fromkeys([naming.options.remembered.get("skip_rows", 0), 0])) if given is None else [given]


def find_header(
    by_skip: Mapping[int, Sequence[AnyTop]],
    best_first: Callable[[Sequence[AnyTop]], Sequence[AnyTop]],
    naming: Naming,
    findings: Findings,
) -> tuple[AnyTop, int]:
    """Each of `skips_to_try` comes with the ways to split the rows after it. Returns the right way, and the row."""
    known = ((top, known_header(top.rows, naming)) for top in chain(*by_skip.values()))
    if not (found := next(((top, row) for top, row in known if row is not None), None)):
        options, tops = naming.options, best_first(by_skip[skip := _likeliest_skip(by_skip, naming)])
        is_told = skip or options.skip_rows == 0 or options.header or options.usual("no_header")
        titled = ((top, _header_below_title(top, naming)) for top in (() if is_told else sorted(tops, key=_rank)))
        found = next(((top, row) for top, row in titled if row is not None), (tops[0], tops[0].first))
    top, row = found
    if row > top.first:
        flag = f"--skip-rows {top.skip_to(row)}"
        findings.note("titles", f"{top.place(row)} is the header; what is above it was left out, as by {flag}.")
    return top, row


def known_header(rows: Sequence[Row], naming: Naming) -> int | None:
    """The row that names exactly the expected columns, or is the header that `--columns` replaced before."""
    for number, row in enumerate(() if naming.options.no_header else rows):
        if naming.is_exactly(filled(row)) or list(row) == naming.options.remembered.get("replaced_header"):
            # Rows of data above it would be lost, so what is above must look like titles.
            after_gap = 0 < number <= _MOST_TITLE_ROWS and not filled(rows[number - 1])
            are_titles = all(len(above) < len(row) or len(filled(above)) <= (len(row) > 2) for above in rows[:number])
            is_first = not any(map(filled, rows[:number]))
            return number if is_first or ((after_gap or are_titles) and not naming.options.header) else None
    return None


def _likeliest_skip(by_skip: Mapping[int, Sequence[Top]], naming: Naming) -> int:
    """Whether to skip as remembered, when no row has just the table's columns."""
    usual, first = next(iter(by_skip)), {skip: [top.first_row for top in tops] for skip, tops in by_skip.items()}
    shared = {skip: max(len(naming.known(row)) for row in rows) for skip, rows in first.items()}
    if len(by_skip) == 1 or any(shared.values()):
        return max(shared, key=shared.__getitem__)
    is_by_position = naming.options.usual("no_header") or naming.options.usual("columns")
    for skipped, row in zip(first[0], first[usual], strict=True):
        if not is_by_position or (has_values(skipped) and list(map(kind_of, skipped)) == list(map(kind_of, row))):
            problem = f"{by_skip[0][0].place(0)} may be part of the table, but the remembered --skip-rows leaves it out"
            raise AmbiguousLine(problem, skipped, f"Pass --skip-rows 0 if it is, or --skip-rows {usual} if not.")
    return usual


def _header_below_title(top: Top, naming: Naming) -> int | None:
    """Refuses a file in which the lines above the likeliest header could as well be part of the table."""
    if (number := _likeliest_header(top)) is None:
        return None
    row, below, above = top.rows[number], top.below(number), list(filter(filled, top.rows[:number]))
    first, width = above[0], len(row)
    has_gap = _follows_gap(top, number)
    are_comments = all(comment_prefix(each[0]) for each in above)
    are_lone = all(len(filled(each)) == 1 for each in above)
    is_narrower = len(filled(first)) < len(filled(row)) and not (len(first) == width and all(map(str.strip, first[1:])))
    if is_narrower:
        is_caption = width > 2 and (len(first) == width or " " in first[0]) and not row[1].startswith(" ")
        is_sure = has_gap or are_comments or heads(row, below, surely=not are_lone) or (are_lone and is_caption)
        if not is_sure and len(first) == width and _are_few_nameless(first):
            return None
    elif not (is_sure := (has_gap or are_comments) and heads(row, below)):
        return None
    is_table = len(above) > 1 and not are_comments and (heads(first, above[1:]) or len(filled(above[1])) >= width)
    if is_sure and not is_table:
        return number
    if naming.options.usual("header"):
        return None
    raise _two_starts(top, top.first, number)


def _two_starts(top: Top, first: int, other: int) -> AmbiguousLine:
    """The table may start at either of these rows."""
    row, later, skip = top.rows[first], top.rows[other], f"--skip-rows {top.skip_to(other)}"
    is_next = other == top.after(first)
    flags = " --no-header" if _looks_like_row(later, top.below(other)) else ""
    flags += " --pad-short-rows" if any(len(each) < len(later) for each in top.below(other)[:-1]) else ""
    cures = [f"{skip}{flags} if it does, to drop all above it"]
    if len(row) == len(later):
        cures.append("--header if the first line is the header")
        if is_next:
            cures.append(f"{skip} {columns_flag(row)}, with names of your choice, if the header takes both lines")
    elif len(row) == 1:
        cures.append("--delimiter tab if the file has one column")
    elif is_next:
        cures.append(f"--header {columns_flag(padded(row, len(later)))} if the header only lacks a name")
    line = top.place(other).wording.format(top.place(other).number)
    problem = f"{top.place(first)} may not be the header, since the table could start at {line}"
    return AmbiguousLine(problem, later, f"Pass {'; or '.join(cures)}.")


def _rank(top: Top) -> tuple[bool, int]:
    """Under a wrong separator some line passes for a header too, but seldom over numbers, and further down."""
    number = _likeliest_header(top)
    return number is None or not heads(top.rows[number], top.below(number)), number or SAMPLE_ROWS


def _likeliest_header(top: Top) -> int | None:
    """Among the rows after the first: one that is full of distinct names, and as wide as most rows after it."""
    rows = top.rows
    full = max((len(filled(row)) for row in top.below(top.first)), default=0)
    later = [n for n in range(top.first + 1, len(rows)) if len(filled(rows[n])) >= max(full - (not rows[n][0]), 2)]
    set_off = (n for n in later if n <= _MOST_TITLE_ROWS and _follows_gap(top, n) and heads(rows[n], top.below(n)))
    if (number := next(chain(set_off, later), None)) is None or not (below := top.below(number)):
        return None
    row = rows[number]
    is_even = 2 * sum(len(each) >= len(row) for each in below) >= len(below) - 1
    are_names = len(set(filled(row))) == len(filled(row)) and not _looks_like_row(row, below)
    is_near = number <= _MOST_TITLE_ROWS or all(len(filled(each)) < 3 for each in rows[:number])
    completes_first = not row[0] and len(filled(rows[top.first])) > 1
    return number if is_even and are_names and is_near and row != rows[top.first] and not completes_first else None


def _follows_gap(top: Top, number: int) -> bool:
    """Some files have an empty line after every row."""
    return not filled(top.rows[number - 1]) and any(map(filled, top.rows[number + 1 : number + 2]))


def read_header(top: Top, number: int, naming: Naming, findings: Findings) -> Header:
    """The columns of a table that starts at this row."""
    names, written = _names(top, number, naming, findings)
    own, below, place = written or names, top.below(number), top.place(number)
    if not any(names):
        raise UnreadableInput(f"{place} has no columns; a table needs at least one.")
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise UnreadableInput(
            f"{place}: the column name {listed(repeated):.200} is repeated.",
            hint=f"Name the columns, as with {columns_flag(names)}.",
        )
    # In a list of words, one may well be the column's name.
    can_repeat = len(filled(own)) > 1 or any(map(has_values, below[:1]))
    lines = [(own, REPEATED_HEADER)] if can_repeat else []
    if written and below and len(below[0]) == len(own) and all(map(_RULE.fullmatch, filled(below[0]))):
        lines.append((below[0], Stray("only rules off the header", can_be_rejected=True)))
    return Header(names, written, lines)


def _names(top: Top, number: int, naming: Naming, findings: Findings) -> tuple[list[str], Row | None]:
    """With the header as the file has it, if it has one."""
    first, below, place, options = top.rows[number], top.below(number), top.place(number), naming.options
    require_few_columns(len(first), place)
    if options.no_header or (options.usual("no_header") and not naming.is_header(first)):
        return naming.without_header(len(first)), None
    is_vouched_for = options.header or options.skip_rows == 0 or bool(naming.known(first))
    if (columns := options.usual("columns")) and any(len(row) == len(columns) for row in below):
        first = padded(first, len(columns))
    before = naming.replaced_header(findings)
    if (given := naming.in_place_of(first, place, findings)) is not None:
        is_new = not set(before) & set(first) if before else _looks_like_row(first, below)
        if is_new and not (is_vouched_for or options.skip_rows):
            raise AmbiguousLine(f"{place} may be a row, not a header for --columns to replace.", first, ROW_OR_HEADER)
        return given, first
    if not (is_vouched_for or options.usual("header")):
        _require_header(top, number)
    expected = set(naming.expected)
    names = [name if name in expected else name.strip() for name in first]
    for column, name in enumerate(names):
        numbered = f"column{column + 1}"
        if not name and (numbered in expected or any(filled(row[column : column + 1]) for row in below)):
            names[column] = numbered
    return names, first


def _require_header(top: Top, number: int) -> None:
    """Refuses a row that may be data, or a title, or only the upper half of the header."""
    first, below, other = top.rows[number], top.below(number), top.after(number)
    is_row = _looks_like_row(first, below) or _recurs(first, below)
    if other and len(first) < len(below[0]) and (is_row or (len(first) == 1 and min(map(len, below)) > 1)):
        raise _two_starts(top, number, other)
    if is_row:
        raise AmbiguousLine(f"{top.place(number)} looks like a row, where the header should be.", first, ROW_OR_HEADER)
    if not other or len(second := below[0]) != len(first):
        return
    # A gap in either line, as units or a header of two rows have, makes a single word over numbers enough.
    is_header_too = heads(second, below[1:], surely=filled(first) == first and bool(second[0].strip(" -")))
    is_list_title = len(first) == 1 and " " in first[0] and second[0].isidentifier() and _follows_gap(top, other)
    is_comment = comment_prefix(first[0]) and not has_values(second)
    is_named = _are_few_nameless([name for name, cell in zip(first, second, strict=True) if name or cell.strip()])
    if (is_header_too and second != first) or is_list_title or is_comment or not is_named:
        raise _two_starts(top, number, other)


def _are_few_nameless(row: Row) -> bool:
    """pandas leaves the first name out."""
    return all(map(str.strip, row[1:])) or 2 * len(filled(row)) > len(row)


def _looks_like_row(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row has a number over numbers, or a date over dates. Years are names, unless they head years."""
    has_years = sum(bool(_YEAR.fullmatch(cell.strip())) for cell in row) > 1
    for number, cell in enumerate(map(str.strip, row)):
        if not (kind := kind_of(cell)):
            continue
        column = [each[number].strip() for each in below if number < len(each) and each[number].strip()]
        if _YEAR.fullmatch(cell):
            if column and not has_years and all(map(_YEAR.fullmatch, column)):
                return True
        elif not below or kind in map(kind_of, column):
            return True
    return False


def _recurs(row: Row, below: Sequence[Row]) -> bool:
    """Whether, among rows of text, one's words recur in their columns with any digits: Rome, or SKU-7 in SKU-8.

    Once in the first column is no evidence, since a list of names or words may well have "name" or "word" in it.
    """
    header, *lines = ([cell.strip('\ufeff" ') for cell in each] for each in (row, *below))
    # The header itself recurs where files were joined.
    lines = [each for each in lines if str(each).lower() != str(header).lower()]
    own, *rows = ([re.sub(r"\d+", "9", cell) for cell in each] for each in (header, *lines))
    words = [number for number, cell in enumerate(own) if re.search(r"[^\W\d]{2}", cell)]
    columns = [number for each in rows for number in words if each[number : number + 1] == [own[number]]]
    return columns not in ([], [0]) and not heads(header, lines)


def heads(row: Row, below: Sequence[Row], *, surely: bool = False) -> bool:
    """Whether a row has only names over the columns of numbers or dates.

    One word over a few numbers may be a value, such as "free" among prices, so it does not `surely` head them.
    """
    columns = map(filled, zip(*(each for each in below if len(each) == len(row)), strict=True))
    of_values = (number for number, column in enumerate(columns) if column and all(map(is_value, column)))
    cells = {number: row[number].strip() for number in of_values if row[number].strip()}
    are_words = [bool(re.search(r"[^\W\d]|^[%$€£]$", cell)) and not NO_VALUE.fullmatch(cell) for cell in cells.values()]
    if not cells or any(map(is_value, cells.values())) or not all(are_words):
        return not surely and len(cells) > 1 and all(_YEAR.fullmatch(cell) for cell in cells.values())
    heads_ids = 0 in cells and not re.search(r"\d", cells[0])
    return not surely or heads_ids or len(below) >= (2 if len(cells) > 1 else _ENOUGH_ROWS)


def kind_of(cell: str) -> str | None:
    return found.lastgroup if (found := _KINDS.fullmatch(cell.strip())) else None


def is_value(cell: str) -> bool:
    """Numbers, dates and addresses are seldom the names of columns."""
    return kind_of(cell) is not None


def has_values(row: Row) -> bool:
    return any(map(is_value, row))


def filled(row: Row) -> list[str]:
    return list(filter(str.strip, row))


def padded(row: Row, width: int) -> list[str]:
    return [*row, *[""] * (width - len(row))]


def comment_prefix(line: str) -> str | None:
    return (found[1] or "#") if (found := _COMMENT.match(line)) else None


def columns_flag(names: Sequence[str]) -> str:
    """`--columns` with these names, made distinct and ready for a shell."""
    seen: Counter[str] = Counter()
    spelled = []
    for number, name in enumerate(map(str.strip, names), 1):
        seen[name] += 1
        distinct = f"column{number}" if not name else name if seen[name] == 1 else f"{name}_{seen[name]}"
        spelled.append(as_typed(distinct))
    return f"--columns {shlex.quote(','.join(spelled))}"
