"""Lines that speak of the rows instead of being one: totals, counts of rows, and what `--skip-footer` leaves out.

`summaries` alone judges them, from the whole file. `suspects` spares most files that work. It goes only by single
lines and by the last `ENDING` rows, which line matching always shows it, so the line cache changes no outcome.
"""

import re
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import dropwhile, islice, takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sverify_cli.formats.grid import MOST_FOOTER_LINES, AmbiguousLine, Block, Grid, Stray
from sverify_cli.formats.header import NO_VALUE, Row, filled, has_values, is_value
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.text import TextFile
from sverify_cli.rows.buffers import Ints, Mask, as_mask, offsets_and_bytes
from sverify_cli.values.cells import matches

Floats = NDArray[np.float64]

ENDING = 100
SMALL_FILE = 4 << 20
"""Up to this size, adding up a file costs too little to ask first whether its last line could be the sum."""

_TOTAL_WORD = (
    "(?i)(?:total|totals|sub[- ]?total|grand total|sum|totaal|totale|totales|totalt|sous-total|somme|suma|summa|soma"
    "|summe|zwischensumme|gesamt|gesamtsumme|gesamtergebnis|insgesamt|ergebnis|razem|celkem|toplam|yhteensä|итого"
    "|合計|合计|总计)"
)
_OF_WHAT = "(?i:rows|records|amount|value|sum|sales|price|cost|due|net|gross|general|général)"
_TOTAL = re.compile(rf"{_TOTAL_WORD}(?: {_OF_WHAT})?(?::? *\(.*\)|:.*)?")
_TOTAL_OF_SOMETHING = re.compile(rf"{_TOTAL_WORD}(?:[- \xa0:(].*)?|.*[- ]Total")
ROW_COUNT = re.compile(
    r"(?i)\(?(\d+) (?:rows?|records?)(?:\(s\))?(?: affected| selected| returned| exported)?\.?\)?"
    r"|(?:(?:total )?(?:rows|records):|total (?:rows|records)|(?:row|record) count:?|total \()[ ,]*(\d+)(?: rows\))?"
)
_AVERAGE = re.compile(r"(?i)(?:average|avg|mean|median):?")
_STATISTIC = re.compile(rf"{_AVERAGE.pattern}|(?:count|min(?:imum)?|max(?:imum)?):?")
_AMOUNT = re.compile("(?:[A-Z]{3})?\\W*\\d[\\d.,' \xa0\u2009\u202f]*\\W*(?:[A-Z]{3})?")
_LABEL_COLUMNS = 8
_SUM_COLUMNS = 50
_ENOUGH_ROWS = 10  # Below fewer, a line may have the sum, or be called Total, by chance.
_IF_A_ROW = "--skip-footer 0 if it is a row"
_IN_DOUBT = f"If it is no row, CURE; pass {_IF_A_ROW}."
_MAY_BE_TOTAL = Stray("may be a total, since it has the sum of other rows", _IN_DOUBT, can_be_rejected=True)
_MAY_BE_NO_ROW = Stray("may be a total or a closing note", _IN_DOUBT, can_be_rejected=True)


class _Line(NamedTuple):
    """One of a file's last rows."""

    block: Block
    block_number: int
    row: int
    cells: Row


def _label(row: Row) -> str:
    return next(iter(filled(row)), "").strip()


def _is_total(row: Row) -> bool:
    return bool(_TOTAL.fullmatch(_label(row)))


def _count_in(row: Row) -> int | None:
    found = ROW_COUNT.fullmatch(",".join(filled(row)).strip())
    return int(found[1] or found[2]) if found else None


def _is_summary(row: Row) -> bool:
    is_labelled = _TOTAL_OF_SOMETHING.fullmatch(_label(row)) or _STATISTIC.fullmatch(row[0])
    return bool(is_labelled) or _count_in(row) is not None


def holds_data(row: Row) -> bool:
    """Whether a line has a number or a date among several cells, and is no summary. No advice may leave it out."""
    return len(filled(row)) > 1 and has_values(row) and not _is_summary(row)


def footer_from(block: Block, row: int) -> int | None:
    """The `--skip-footer` that leaves out this row and all after it, if those are few and hold no data."""
    count = block.last_line() - block.place(row).number + 1 if block.last_line else 0
    later = map(block.texts, range(row + 1, len(block)))
    return count if 0 < count <= MOST_FOOTER_LINES and not any(map(holds_data, later)) else None


def suspects(grid: Grid, block: Block, key: Sequence[str], *, is_last: bool) -> list[int]:
    """The rows that only the whole file can tell from a total, a count or a closing note."""
    closing = _closing(grid, _last_lines(block), key) if is_last else []
    return [*np.flatnonzero(_labelled(block)).tolist(), *(line.row for line in closing)]


def _labelled(block: Block) -> Mask:
    """Which rows start with a word for "total"."""
    text = pc.coalesce(*(cells.bare for cells in islice(block.columns.values(), _LABEL_COLUMNS)))
    found = _matching_words(text, _TOTAL_OF_SOMETHING.pattern)
    found[list(block.strays)] = False
    return found


def _matching_words(text: pa.Array, pattern: str) -> Mask:
    """Spares a column of numbers the pattern."""
    has_letters = offsets_and_bytes(text)[1].max(initial=0) >= ord("A")
    return as_mask(matches(text, pattern)).copy() if has_letters else np.zeros(len(text), np.bool_)


def _last_lines(block: Block, number: int = 0) -> list[_Line]:
    rows = np.delete(np.arange(len(block)), list(block.strays))[-ENDING:]
    columns = (cells.values.take(rows).fill_null("").to_pylist() for cells in block.columns.values())
    return [_Line(block, number, row, cells) for row, *cells in zip(rows.tolist(), *columns, strict=True)]


def _lacks_key(line: _Line, key: Sequence[str]) -> bool:
    return bool(key) and all(line.block.columns[name].slice(line.row, line.row + 1).bare.null_count for name in key)


def _closing(grid: Grid, ending: Sequence[_Line], key: Sequence[str]) -> list[_Line]:
    """The last lines that do not look like rows, and the one before them if it could be a sum under any label."""
    has_first_cells = any(line.cells[0].strip() for line in ending)

    def is_odd(line: _Line) -> bool:
        first = line.cells[0].strip()
        is_note = len(filled(line.cells)) == 1 < len(line.cells) and not is_value(first)
        return (is_note if first else has_first_cells) or _is_summary(line.cells) or _lacks_key(line, key)

    count = len(list(takewhile(is_odd, reversed(ending[-MOST_FOOTER_LINES:]))))
    rows = [line.cells for line in ending[: len(ending) - count]]
    if len(rows) > _ENOUGH_ROWS and not is_value(rows[-1][0]):
        columns = islice((each for each in zip(*rows, strict=True) if _AMOUNT.fullmatch(each[-1])), _SUM_COLUMNS)
        count += any(grid.extent <= SMALL_FILE or _outweighs_others(each) for each in columns)
    return list(ending[len(ending) - count :])


def _outweighs_others(column: Row) -> bool:
    """Whether the last number is larger than all the others together, as the sum of a long file is."""
    sizes = np.abs(_numbers(pa.array(column)))
    return bool((sizes[:, -1] > sizes[:, :-1].sum(axis=1)).any() and np.count_nonzero(sizes[0]) > _ENOUGH_ROWS)


def summaries(grid: Grid, key: Sequence[str]) -> dict[tuple[int, int], Stray]:
    """By block and row, the suspects that are no rows, or may be none."""
    sample = _last_lines(first) if (first := grid.first_block) else []
    columns = enumerate(zip(*(line.cells for line in sample), strict=True))
    amounts = [column for column, cells in columns if any(map(_AMOUNT.fullmatch, cells))][:_SUM_COLUMNS]
    sums, last_blocks = _Sums(amounts or [0]), deque[tuple[Block, int]](maxlen=MOST_FOOTER_LINES)
    for number, parse in enumerate(grid.blocks()):
        sums.add(block := parse(), number)
        last_blocks.append((block, number))
    last_first = (line for each in reversed(last_blocks) for line in reversed(_last_lines(*each)))
    ending = list(islice(last_first, ENDING))[::-1]
    found = dict.fromkeys(sums.subtotals(), _MAY_BE_TOTAL)
    closing = _closing(grid, ending, key)
    left_out: list[_Line] = []
    for number, line in enumerate(closing):
        above = [each for each in ending[: number - len(closing)] if not (_is_summary(each.cells) or each in left_out)]
        evidence = sums.compare(line, above, [*left_out, *closing[number:]])
        is_unlike = _is_unlike(line, above, is_below_total=any(_is_total(each.cells) for each in closing[:number]))
        if stray := _closing_stray(line, evidence, key, is_unlike=is_unlike):
            place = line.block_number, line.row
            found[place] = found.get(place, stray) if stray.is_hunch else stray
            left_out.append(line)
    return found


class _Evidence(NamedTuple):
    """How the numbers of a line compare with the sums of the `rows` above it."""

    rows: int
    are_sums: bool
    has_long_sum: bool
    """Of too many numbers for chance."""
    is_far: bool
    """Not even a mistake or some missing rows would make it a total."""


class _Sums:
    """Adds up some columns of a file. The arrays go by column, decimal mark and line."""

    def __init__(self, columns: Sequence[int]) -> None:
        self._columns, self._count = columns, 0
        self._total = self._unlabelled = np.zeros((len(columns), 2, 1))
        self._labelled: list[tuple[Ints, Floats, Floats]] = []

    def add(self, block: Block, number: int) -> None:
        columns, rows = list(block.columns.values()), np.flatnonzero(is_labelled := _labelled(block))
        numbers = np.array([_numbers(columns[each].bare) for each in self._columns])
        numbers[..., list(block.strays)] = 0
        running = np.dstack([self._unlabelled, numbers * ~is_labelled]).cumsum(axis=2)
        places = np.array([np.full(len(rows), number), rows, self._count + rows])
        self._labelled.append((places, numbers[..., rows], running[..., rows]))
        self._total, self._unlabelled = self._total + numbers.sum(axis=2, keepdims=True), running[..., -1:].copy()
        self._count += len(block) - len(block.strays)

    def subtotals(self) -> list[tuple[int, int]]:
        """The labelled lines that add up the rows above, those since the last such line, or all."""
        places, own, above = (np.concatenate(each, axis=-1) for each in zip(*self._labelled, strict=True))
        sums, counts = (above, np.diff(above, prepend=0), self._unlabelled), places[2]
        is_sum = np.any([_is_sum(own, each, counts) for each in sums], axis=0)
        is_telling = own[:, 0] != counts + 1  # The running number 3 is 1 + 2 by chance.
        found = places[:2, (is_sum & is_telling).any(axis=0)].T
        # Among many rows that are called Total, a few have the sum of their neighbours by chance.
        return list(map(tuple, found.tolist())) if 2 * len(found) >= len(counts) else []

    def compare(self, line: _Line, above: Sequence[_Line], no_rows: Sequence[_Line]) -> _Evidence:
        own, count = self._of([line]), self._count - len(no_rows)
        total = self._total - self._of(no_rows).sum(axis=2, keepdims=True)
        is_sum, is_long = _is_sum(own, total, count), np.count_nonzero(self._of(above)[:, :1], axis=2) >= _ENOUGH_ROWS
        is_other = own.any(axis=1) & ~is_sum & (own[:, 0] != count)
        is_near = ((0.9 * abs(total) < abs(own)) & (abs(own) < 2.1 * abs(total))).any(axis=1)  # Or counted twice.
        are_sums, is_far = is_sum.any() and not is_other.any(), is_other.any() and not (is_near & is_other).any()
        return _Evidence(count, bool(are_sums), bool((is_sum & is_long).any()), bool(is_far))

    def _of(self, lines: Sequence[_Line]) -> Floats:
        columns = ([line.cells[each] for line in lines] for each in self._columns)
        return np.array([_numbers(pa.array(cells, pa.string())) for cells in columns])


def _is_sum(own: Floats, sums: Floats, counts: Ints | int) -> Mask:
    """Under either decimal mark. Amounts in cents may each have been rounded for display."""
    error = np.minimum(0.005 * np.sqrt(counts), 0.01 * abs(own)) * (own == own.round(2)) + 1e-9 * abs(own)
    return np.asarray(((abs(own - sums) <= error) & (own != 0)).any(axis=1))


def _closing_stray(line: _Line, sums: _Evidence, key: Sequence[str], *, is_unlike: bool) -> Stray | None:
    cells, count = line.cells, sums.rows
    if (stated := _count_in(cells)) == count:
        return Stray("counts the rows above")
    if stated is not None:
        hint = f"Fetch it again if rows are missing. {_IN_DOUBT}"
        return Stray(f"counts {stated:,} row(s), but the file has {count:,}", hint, can_be_rejected=True)
    # "Colgate Total" only contains the word, and any number is the sum of one row that has it too.
    has_word = _TOTAL_OF_SOMETHING.fullmatch(_label(cells))
    if sums.are_sums and ((_is_total(cells) and count > 1) or (has_word and is_unlike) or _lacks_key(line, key)):
        return Stray("is the total of the rows above")
    if sums.has_long_sum or (sums.are_sums and (has_word or (count > 1 and not cells[0].strip()))):
        return _MAY_BE_TOTAL
    # Max may be somebody's name, and in a short table so may Total or Mean.
    if is_unlike or (count >= _ENOUGH_ROWS and _AVERAGE.fullmatch(cells[0])):
        return _MAY_BE_NO_ROW
    may_be_name = count < _ENOUGH_ROWS and sums.is_far and cells[0].istitle() and cells[0].isalpha()
    return replace(_MAY_BE_NO_ROW, is_hunch=may_be_name) if _is_total(cells) and count and has_values(cells) else None


def _is_unlike(line: _Line, above: Sequence[_Line], *, is_below_total: bool) -> bool:
    """Whether a line's label stands out from the rows above, or it has nothing but a note."""
    cells, columns = line.cells, list(zip(*(each.cells for each in above), strict=True))
    if is_below_total and _STATISTIC.fullmatch(cells[0]):
        return True
    if not above or len(cells) < 2 or is_value(cells[0]):
        return False
    is_under_values = bool(cells[0]) and all(map(is_value, columns[0]))
    if _is_total(cells) or _STATISTIC.fullmatch(cells[0]):
        return is_under_values or any(all(column) for cell, column in zip(cells, columns, strict=True) if not cell)
    if is_under_values and _is_summary(cells):
        return True
    if line.block.last_line is None or filled(cells) != cells[:1]:
        return False
    is_set_off = line.block.place(line.row).number > _last_line_of(above[-1].block, above[-1].row) + 1
    return (is_set_off or is_under_values) if " " in cells[0].strip() else is_set_off and has_values(above[-1].cells)


def _last_line_of(block: Block, row: int) -> int:
    return block.place(row).number + "".join(block.texts(row)).count("\n")


def _numbers(text: pa.Array) -> Floats:
    """The cells as numbers with a decimal point and, in a second row, with a decimal comma. Zero for other text."""
    with suppress(pa.ArrowInvalid):
        plain = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
        if not pc.match_substring_regex(text[:1000], r"\.\d{3}$").true_count:
            return np.nan_to_num([plain, plain], posinf=0, neginf=0)
    text = pc.if_else(matches(text, _AMOUNT.pattern), text, None)
    signs = np.where(as_mask(pc.match_substring_regex(text, r"[-(\x{2212}]")), -1, 1)
    readings = []
    for mark in ".,":
        digits = pc.replace_substring(pc.replace_substring_regex(text, rf"[^\d{mark}]", ""), mark, ".")
        digits = pc.if_else(matches(digits, r"\d*\.?\d+"), digits, None)
        readings.append(signs * digits.cast(pa.float64()).to_numpy(zero_copy_only=False))
    return np.nan_to_num(readings, posinf=0, neginf=0)


def footer_length(
    closing: Sequence[Row], above: Row, is_row: Callable[[Row], bool], options: ReadOptions, file: TextFile
) -> tuple[int, Stray | None]:
    """How many of the last lines `--skip-footer` leaves out, and any doubt about the line that is then the last.

    A count that is only remembered takes only lines like those that it took before.
    """
    label, found = file.label, file.findings
    usual, before = options.usual("skip_footer"), options.remembered.get("footer_label", "").split("\n")
    # With no row above to go by, a line that starts with a number is taken for one.
    footer_labels = set(before) - {"", _form(above or ["9"])}

    def starts_footer(row: Row) -> bool:
        if _is_total(row) or _form(row) in footer_labels:
            return True
        if options.skip_footer:
            return not (filled(row) and is_row(row))
        # Another line of the wrong width may be a broken row. A lone `2 rows` starts as rows do, and is none.
        return len(filled(row)) == 1 and not is_row(row) and _form(row) in before

    rows = list(takewhile(lambda row: not starts_footer(row), closing))
    length = len(closing) - len(list(dropwhile(lambda row: not filled(row), reversed(rows))))
    if options.skip_footer:
        # A script may pass the same count every night.
        if length < len(closing) and footer_labels and usual == options.remembered.get("skip_footer"):
            raise AmbiguousLine(
                f"{label} does not end in its usual footer, so --skip-footer {usual} may leave out a row.",
                closing[0],
                f"Pass --skip-footer {length} if it is one, or --forget-options if not.",
            )
        found.learned["footer_label"] = "\n".join(map(_form, closing))
        return len(closing), None
    if length == len(closing):
        return length, None
    found.note("footer", f"{label} has a footer of {length} line(s), not {usual}, as by --skip-footer {length}.")
    if length or is_value(closing[-1][0]):
        return length, None
    return 0, Stray(
        "is not the usual footer, so the file may be cut off",
        f"Pass --skip-footer {usual} --forget-options if it is a new footer, or {_IF_A_ROW}.",
    )


def _form(row: Row) -> str:
    """What stays the same in a footer's line from night to night: its first word, and the cell that it is in."""
    word = re.match(r",*\s*[^\s,]*", ",".join(row))
    return re.sub(r"\d[\d.]*", "9", word[0])[:80] if word and filled(row) else ""


def lines_of_names(grid: Grid, block: Block) -> list[int]:
    """Those that have words wherever the first row of a CSV file or a sheet has a number or a date."""
    if not (block.last_line and (first := grid.first_block)):
        return []
    pairs = zip(block.columns.values(), first.texts(0), strict=True)
    columns = [cells.bare for cells, text in pairs if is_value(text) and not text[0].isalpha()]
    rows = np.flatnonzero(_matching_words(columns[0], r"\pL.*") if columns else [])
    for text in columns if len(rows) else ():
        rows = rows[~as_mask(matches(text.take(rows), rf"{NO_VALUE.pattern}|\d.*|\PL*"))]
    return [row for row in rows[:MOST_FOOTER_LINES].tolist() if row not in block.strays]


def second_header(grid: Grid, block: Block) -> dict[int, Stray]:
    """Where another table may start: a line of names below a gap or a title."""
    for row in lines_of_names(grid, block):
        above = ((each, block.texts(each)) for each in reversed(range(row)))
        end = next((each for each, cells in above if len(filled(cells)) > 1 or has_values(cells)), 0)
        last = _last_line_of(block, end)
        if block.last_line and len(filled(block.texts(row))) > 1 and block.place(row).number > last + 1:
            cure = f"--skip-footer {block.last_line() - last} leaves out all below the first table"
            return {row: Stray("may be the header of a second table", f"If it is, {cure}; pass {_IF_A_ROW}.")}
    return {}
