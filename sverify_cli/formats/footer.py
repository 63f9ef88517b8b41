"""Lines that speak of the rows instead of being one: totals, counts of rows, and what `--skip-footer` leaves out."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import dropwhile, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sverify_cli.formats.grid import MOST_FOOTER_LINES, AmbiguousLine, Block, Grid, Stray
from sverify_cli.formats.header import SAMPLE_ROWS, Row, filled, has_values, heads, is_value, kind_of
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.text import TextFile
from sverify_cli.rows.buffers import Ints, as_mask, offsets_and_bytes
from sverify_cli.values.cells import COMMON_MARKERS, Cells, matches, nulled

Floats = NDArray[np.float64]
_Line = tuple[Block, int]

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
_STATISTIC = re.compile(r"(?i)(?:(?P<average>average|avg|mean|median)|count|min(?:imum)?|max(?:imum)?):?")
_AMOUNT = r"(?:[A-Z]{3})?[^\pL\d]*\d[\d.,'\pZ]*[^\pL\d]*(?:[A-Z]{3})?"
_LABEL_COLUMNS = 8
_SUM_COLUMNS = 50
_ENOUGH_ROWS = 10  # Below fewer, a line may have the sum, or be called Total, by chance.
_MAY_BE_TOTAL = "may be a total, since it has the sum of other rows"
_IF_A_ROW = "--skip-footer 0 if it is a row"


def is_total(row: Row) -> bool:
    """Whether the first thing in a row is a word for "total"."""
    return any(_TOTAL.fullmatch(cell.strip()) for cell in filled(row)[:1])


def holds_data(row: Row) -> bool:
    """Whether a line has a number or a date among several cells, and is no summary. No advice may leave it out."""
    if len(cells := filled(row)) < 2 or not has_values(cells):
        return False
    return not (_has_total_word(row) or _STATISTIC.fullmatch(cells[0]) or _count_in(row) is not None)


def _has_total_word(row: Row) -> bool:
    return any(_TOTAL_OF_SOMETHING.fullmatch(cell.strip()) for cell in filled(row)[:1])


def footer_from(block: Block, row: int) -> int | None:
    """The `--skip-footer` that leaves out this row and all after it, if those are few and hold no data."""
    count = block.last_line() - block.place(row).number + 1 if block.last_line else 0
    later = map(block.texts, range(row + 1, len(block)))
    return count if 0 < count <= MOST_FOOTER_LINES and not any(map(holds_data, later)) else None


def suspects(block: Block, key: Sequence[str], *, is_last: bool) -> Ints:
    """The rows that only their neighbours can tell from a total, a count or a closing note. Cheap."""
    found = labelled = _labelled(block)
    for row in reversed(range(len(block))[-MOST_FOOTER_LINES:] if is_last else ()):
        # A report that names each group once leaves the first cell of its rows empty, down to the group's total.
        is_in_group = row + 1 in labelled and not block.texts(row)[0].strip()
        if row not in labelled and row not in block.strays and (is_in_group or not _may_close(block, row, key)):
            break
        found = np.union1d(found, [row])
    return found[~np.isin(found, list(block.strays))] if block.strays else found


def second_header(block: Block) -> dict[int, Stray]:
    """Where another table may start: below a gap or a title, a line has names in the columns of numbers or dates."""
    if block.last_line is None or len(block) < 2:
        return {}
    pairs = zip(block.columns.values(), block.texts(0), strict=True)
    numbers = next((cells.bare for cells, text in pairs if is_value(text) and not text[0].isalpha()), None)
    if numbers is None or not _has_letters(numbers):
        return {}
    words = as_mask(matches(nulled(numbers, COMMON_MARKERS), r"\pL.*"))
    for row in np.flatnonzero(words)[:MOST_FOOTER_LINES].tolist():
        if row in block.strays or len(filled(cells := block.texts(row))) < 2 or not heads(cells, [block.texts(0)]):
            continue
        end = next(above for above in reversed(range(row)) if not above or _is_no_title(block.texts(above)))
        last = block.place(end).number + "".join(block.texts(end)).count("\n")
        if block.place(row).number > last + 1:
            cure = f"--skip-footer {block.last_line() - last} leaves out all below the first table"
            return {row: Stray("may be the header of a second table", f"If it is, {cure}; pass {_IF_A_ROW}.")}
    return {}


def _is_no_title(cells: Sequence[str]) -> bool:
    return len(filled(cells)) > 1 or any(map(is_value, cells))


def _has_letters(text: pa.Array) -> bool:
    """Spares a column of numbers any pattern."""
    return bool(offsets_and_bytes(text)[1].max(initial=0) >= ord("A"))


def _labelled(block: Block) -> Ints:
    labels, *others = list(block.columns.values())[:_LABEL_COLUMNS]
    text = labels.bare
    for cells in others:
        if text.null_count:
            text = pc.coalesce(text, cells.bare)
    if not _has_letters(text):
        return np.empty(0, np.int64)
    return np.flatnonzero(as_mask(matches(text, _TOTAL_OF_SOMETHING.pattern)))


def _may_close(block: Block, row: int, key: Sequence[str]) -> bool:
    cells = block.texts(row)
    has_gaps = not cells[0].strip() or (len(cells) > 1 and len(filled(cells)) == 1)
    # Among rows that are nearly all gaps, as JSON with many keys has, one more is not worth reading the file again.
    values = (each.values for each in block.columns.values())
    if has_gaps and 20 * sum(len(each) - each.null_count for each in values) >= len(block) * len(cells):
        return True
    is_summary = bool(_STATISTIC.fullmatch(cells[0])) or _count_in(cells) is not None
    return is_summary or _lacks(key, block, row) or _may_be_sum(block, row)


def _may_be_sum(block: Block, row: int) -> bool:
    """Whether a line starts with a word and has the sum of many numbers above it, or more, as from earlier blocks."""
    if row < _ENOUGH_ROWS or is_value((texts := block.texts(row))[0]):
        return False
    columns = [cells for cells, text in zip(block.columns.values(), texts, strict=True) if kind_of(text) == "number"]
    for cells in columns[:_SUM_COLUMNS]:
        for numbers in _numbers(cells.bare[: row + 1]):
            above, own = numbers[:-1], numbers[-1]
            is_sum = abs(own - above.sum()) <= 0.005 * np.sqrt(row) or abs(own) > np.abs(above).sum()
            if is_sum and own and np.count_nonzero(above) >= _ENOUGH_ROWS:
                return True
    return False


def _lacks(key: Sequence[str], block: Block, row: int) -> bool:
    return bool(key) and all(block.columns[name].slice(row, row + 1).bare.null_count for name in key)


def _count_in(cells: Row) -> int | None:
    found = ROW_COUNT.fullmatch(",".join(filled(cells)).strip())
    return int(found[1] or found[2]) if found else None


class _Evidence(IntEnum):
    """What a suspect's numbers are."""

    NONE = 0
    NEAR = 1
    """Near the sum, as when a total has a mistake or rows are missing; or only zero, or the count of the rows."""
    SOME_SUMS = 2
    ALL_SUMS = 3


@dataclass(frozen=True)
class _Suspects:
    """Those of one block."""

    rows: Ints
    columns: Mapping[str, Cells]
    rows_above: Ints
    """In the whole file, without suspects and strays."""


def totals_in(grid: Grid, key: Sequence[str], set_aside: str) -> dict[int, dict[int, Stray]]:
    """By block and row, the suspects that are no rows, or may be none. This reads the file twice."""
    found: list[_Suspects] = []
    closing: dict[int, Block] = {}  # The blocks from the last plain row on.
    last_rows, count = deque[_Line](maxlen=SAMPLE_ROWS), 0
    for number, parse, is_last in grid.numbered():
        rows = suspects(block := parse(), key, is_last=is_last)
        plain = np.delete(np.arange(len(block)), np.append(rows, list(block.strays)).astype(int))
        found.append(_Suspects(rows, block.take(rows).columns, count + plain.searchsorted(rows)))
        closing = ({} if len(plain) else closing) | {number: block}
        last_rows.extend((block, row) for row in plain[-SAMPLE_ROWS:])
        count += len(plain)
    evidence, rows = _evidence(grid, found), np.concatenate([each.rows for each in found]).tolist()
    blocks = np.repeat(np.arange(len(found)), [len(each.rows) for each in found]).tolist()
    is_inner = np.concatenate([each.rows_above for each in found]) < count
    is_inner[:-MOST_FOOTER_LINES] = True
    subtotals = np.flatnonzero(is_inner & (evidence >= _Evidence.SOME_SUMS))
    strays: dict[int, dict[int, Stray]] = defaultdict(dict)
    # Among many rows that are called Total, a few have the sum of their neighbours by chance.
    for each in subtotals if 2 * len(subtotals) >= is_inner.sum() else ():
        strays[blocks[each]][rows[each]] = _in_doubt(_MAY_BE_TOTAL, set_aside)
    for each in np.flatnonzero(~is_inner):
        line = closing[blocks[each]], rows[each]
        if stray := _closing_line(line, last_rows, (count, count + int(each)), evidence[each], key, set_aside):
            strays[blocks[each]][rows[each]] = stray
    return strays


def _in_doubt(what: str, cure: str) -> Stray:
    return Stray(what, f"If it is no row, {cure}; pass {_IF_A_ROW}.", can_be_rejected=True)


def _closing_line(
    line: _Line, above: Sequence[_Line], counts: Sequence[int], evidence: _Evidence, key: Sequence[str], set_aside: str
) -> Stray | None:
    """A suspect that no plain row follows. `counts` are of the rows above it, without and with other suspects."""
    (block, row), count = line, counts[0]
    cells, footer = block.texts(row), footer_from(block, row)
    cure = f"--skip-footer {footer} leaves it out" if footer else set_aside
    if (stated := _count_in(cells)) in counts:
        return Stray("counts the rows above")
    if stated is not None:
        what = f"counts {stated:,} row(s), but the file has {count:,}"
        return Stray(what, f"Fetch it again if rows are missing. {_in_doubt(what, cure).hint}")
    # "Colgate Total" only contains the word, and any number is the sum of one row that has it too.
    has_word, is_unlike, has_all_sums = _has_total_word(cells), _is_unlike(line, above), evidence == _Evidence.ALL_SUMS
    if has_all_sums and ((is_total(cells) and count > 1) or (has_word and is_unlike) or _lacks(key, block, row)):
        return Stray("is the total of the rows above")
    has_sum = evidence >= _Evidence.SOME_SUMS and (has_word or _may_be_sum(block, row))
    if has_sum or (has_all_sums and count > 1 and not cells[0].strip()):
        return _in_doubt(_MAY_BE_TOTAL, cure)
    if is_unlike or _is_statistic(block, row, count):
        return _in_doubt("may be a closing line, since it is unlike the rows above", cure)
    if not (count and is_total(cells) and has_values(cells)):
        return None
    may_be_name = evidence == _Evidence.NONE and count < _ENOUGH_ROWS and cells[0].istitle() and cells[0].isalpha()
    return replace(_in_doubt("may be a total, though it lacks the sum of the rows above", cure), is_hunch=may_be_name)


def _is_statistic(block: Block, row: int, count: int) -> bool:
    """Below a total it is one. Below many rows an average is, while Max may be somebody's name."""
    if not (found := _STATISTIC.fullmatch(block.texts(row)[0])):
        return False
    is_below_total = any(is_total(block.texts(each)) for each in range(row)[-MOST_FOOTER_LINES:])
    return is_below_total or (bool(found["average"]) and count >= _ENOUGH_ROWS)


def _is_unlike(line: _Line, last_rows: Sequence[_Line]) -> bool:
    cells, *above = (block.texts(row) for block, row in (line, *last_rows))
    if not above or len(cells) < 2 or is_value(cells[0]):
        return False
    is_under_values = bool(cells[0]) and all(is_value(each[0]) for each in above)
    if is_total(cells) or _STATISTIC.fullmatch(cells[0]):
        return is_under_values or any(all(column) for cell, *column in zip(cells, *above, strict=True) if not cell)
    if is_under_values and _TOTAL_OF_SOMETHING.fullmatch(cells[0]):
        return True
    if line[0].last_line is None or filled(cells) != cells[:1]:
        return False
    own, previous = (block.place(row).number for block, row in (line, last_rows[-1]))
    is_set_off, is_sentence = own > previous + "".join(above[-1]).count("\n") + 1, " " in cells[0].strip()
    return (is_set_off and (is_sentence or has_values(above[-1]))) or (is_under_values and is_sentence)


def _evidence(grid: Grid, found: list[_Suspects]) -> Ints:
    """A sum is of the rows above, with or without other suspects, of those since the last suspect, or of all."""
    counts = np.concatenate([each.rows_above for each in found])
    texts = {name: pa.concat_arrays([each.columns[name].bare for each in found]) for name in grid.names}
    stated = {name: own for name, text in texts.items() if (own := _numbers(text)).any()}
    has_sum, has_telling_sum, has_near_sum, has_other = np.zeros((4, len(counts)), np.bool_)
    for name, (above, whole) in _running_sums(grid, list(stated), found).items():
        own = stated[name]
        sums = (above, above + own.cumsum(axis=1) - own, np.diff(above, prepend=0), whole)
        # Amounts in cents may each have been rounded for display.
        error = 0.005 * np.sqrt(counts) * as_mask(matches(texts[name], r".*[.,]\d\d\D*")) + 1e-9 * np.abs(own)
        is_sum = np.any([(np.abs(own - each) <= error) & (own != 0) for each in sums], axis=(0, 1))
        is_telling = own[0] != counts + 1  # The running number 3 is 1 + 2 by chance.
        has_sum |= is_sum
        has_telling_sum |= is_sum & is_telling
        is_near = (0.9 * np.abs(above) < np.abs(own)) & (np.abs(own) < 2.1 * np.abs(above))  # Or counted twice.
        has_near_sum |= is_near.any(axis=0) & is_telling
        has_other |= own.any(axis=0) & ~is_sum & (own[0] != counts)
    cases = [has_sum & ~has_other, has_telling_sum, has_near_sum | ~has_other]
    return np.select(cases, [_Evidence.ALL_SUMS, _Evidence.SOME_SUMS, _Evidence.NEAR], _Evidence.NONE)


def _running_sums(grid: Grid, names: list[str], found: list[_Suspects]) -> dict[str, tuple[Floats, Floats]]:
    """For each column and decimal mark, the sum of the plain rows above each suspect, and of all."""
    above: dict[str, list[Floats]] = {name: [] for name in names}
    so_far = {name: np.zeros((2, 1)) for name in names}
    for parse, here in zip(grid.blocks() if names else (), found, strict=False):
        block = parse()
        for name in names:
            numbers = _numbers(block.columns[name].bare)
            numbers[:, here.rows] = numbers[:, list(block.strays)] = 0
            running = np.hstack([so_far[name], numbers]).cumsum(axis=1)
            above[name].append(running[:, here.rows])
            so_far[name] = running[:, -1:].copy()
    return {name: (np.hstack(above[name]), so_far[name]) for name in names}


def _numbers(text: pa.Array) -> Floats:
    """The cells as numbers with a decimal point and, in a second row, with a decimal comma. Zero for other text."""
    with suppress(pa.ArrowInvalid):
        plain = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
        if not pc.match_substring_regex(text[:1000], r"\.\d{3}$").true_count:
            return np.nan_to_num([plain, plain], posinf=0, neginf=0)
    text = pc.if_else(matches(text, _AMOUNT), text, None)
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
    footer_labels = set(before) - {"", _label(above or ["9"])}

    def starts_footer(row: Row) -> bool:
        if is_total(row) or _label(row) in footer_labels:
            return True
        if options.skip_footer:
            return not (filled(row) and is_row(row))
        # Another line of the wrong width may be a broken row. A lone `2 rows` starts as rows do, and is none.
        return len(filled(row)) == 1 and not is_row(row) and _label(row) in before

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
        found.learned["footer_label"] = "\n".join(map(_label, closing))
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


def _label(row: Row) -> str:
    """What stays the same in a footer's line from night to night: its first word, and the cell that it is in."""
    word = re.match(r",*\s*[^\s,]*", ",".join(row))
    return re.sub(r"\d[\d.]*", "9", word[0])[:80] if word and filled(row) else ""
