"""Lines that speak of the rows instead of being one: totals, counts of rows, and what `--skip-footer` leaves out."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import dropwhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import MOST_FOOTER_LINES, AmbiguousLine, Block, Grid, Stray
from sverify_cli.formats.header import SAMPLE_ROWS, Row, filled, is_value
from sverify_cli.formats.options import ReadOptions
from sverify_cli.rows.buffers import Ints, as_mask, offsets_and_bytes
from sverify_cli.values.cells import Cells, matches

Floats = NDArray[np.float64]

_TOTAL_WORDS = (
    *("total", "totals", "subtotal", "sub-total", "sub total", "grand total", "sum", "totaal", "totale", "totales"),
    *("totalt", "sous-total", "somme", "suma", "summa", "soma", "summe", "zwischensumme", "gesamt", "gesamtsumme"),
    *(
        "gesamtergebnis",
        "insgesamt",
        "ergebnis",
        "razem",
        "celkem",
        "toplam",
        "yhteensä",
        "итого",
        "合計",
        "合计",
        "总计",
    ),
)
_TOTAL_WORD = f"(?i)(?:{'|'.join(_TOTAL_WORDS)})"
_TOTAL = re.compile(rf"{_TOTAL_WORD}(?: rows| records)?(?::? *\(.*\)|: *[\d.,]*)?")
_TOTAL_OF_SOMETHING = re.compile(rf"{_TOTAL_WORD}(?:[ :(].*)?|.* Total")
ROW_COUNT = re.compile(
    r"(?i)\(?(\d+) (?:rows?|records?)(?:\(s\))?(?: affected| selected| returned| exported)?\.?\)?"
    r"|(?:(?:total )?(?:rows|records):|total (?:rows|records)|(?:row|record) count:?|total \()[ ,]*(\d+)(?: rows\))?"
)
_AMOUNT = r"(?:[A-Z]{3})?[^\pL\d]*\d[\d.,'\pZ]*[^\pL\d]*(?:[A-Z]{3})?"
_LABEL_COLUMNS = 8
_IS_TOTAL = Stray("is the total of the rows above")
_IS_COUNT = Stray("counts the rows above")
_IF_A_ROW = "--skip-footer 0 if it is a row"


def _starts_of_totals() -> NDArray[np.bool_]:
    starts = np.zeros((256, 256), np.bool_)
    for word in _TOTAL_WORDS:
        for spelling in (word, word.upper(), word.capitalize()):
            starts[tuple(spelling.encode()[:2])] = True
    return starts.ravel()


# A look at two bytes of each cell spares nearly all of them the pattern.
_STARTS_OF_TOTALS = _starts_of_totals()


def is_total(row: Row) -> bool:
    """Whether the first thing in a row is a word for "total"."""
    return any(_TOTAL.fullmatch(cell.strip()) for cell in filled(row)[:1])


def suspects(block: Block, key: Sequence[str], *, is_last: bool) -> Ints:
    """The rows that only their neighbours can tell from a total, a count or a closing note. Cheap."""
    found = set(_labelled(block).tolist())
    for row in reversed(range(len(block))[-MOST_FOOTER_LINES:] if is_last else ()):
        if row not in found and row not in block.strays and not _may_close(block, row, key):
            break
        found.add(row)
    return np.array(sorted(found - block.strays.keys()), np.int64)


def _labelled(block: Block) -> Ints:
    labels, *others = list(block.columns.values())[:_LABEL_COLUMNS]
    text = labels.values
    for cells in others:
        if text.null_count:
            text = pc.coalesce(text, cells.values)
    offsets, content = offsets_and_bytes(text)
    if content.max(initial=0) < ord("A"):
        return np.empty(0, np.int64)
    pairs = content.take(offsets[:-1], mode="clip").astype(np.uint16) << 8 | content.take(offsets[:-1] + 1, mode="clip")
    rows = np.flatnonzero(_STARTS_OF_TOTALS[pairs] | as_mask(pc.ends_with(text, " Total")))
    return rows[as_mask(matches(text.take(rows), _TOTAL_OF_SOMETHING.pattern))]


def _may_close(block: Block, row: int, key: Sequence[str]) -> bool:
    cells = block.texts(row)
    is_alone = len(cells) > 1 and len(filled(cells)) == 1
    return is_alone or not cells[0].strip() or _lacks(key, block, row) or _count_in(cells) is not None


def _lacks(key: Sequence[str], block: Block, row: int) -> bool:
    return bool(key) and all(block.columns[name].slice(row, row + 1).bare.null_count for name in key)


def _count_in(cells: Row) -> int | None:
    found = ROW_COUNT.fullmatch(",".join(filled(cells)).strip())
    return int(found[1] or found[2]) if found else None


@dataclass
class _Suspect:
    block_number: int
    row: int
    rows_above: int
    """Without suspects and strays."""
    cells: list[str]
    lacks_key: bool
    footer: int | None = None
    """The `--skip-footer` that would leave it out."""
    is_unlike: bool = False
    """Whether, total or not, it is made otherwise than the rows above."""
    sums: list[float] = field(default_factory=list)
    others: list[float] = field(default_factory=list)
    """Its numbers that are not sums."""


def totals_in(grid: Grid, key: Sequence[str], set_aside: str) -> dict[int, dict[int, Stray]]:
    """By block and row, the suspects that are no rows, or may be none. This reads the file twice."""
    found: list[_Suspect] = []
    count = 0
    recent = deque[tuple[Block, int]](maxlen=SAMPLE_ROWS)
    for number, (parse, is_last) in enumerate(with_last(grid.blocks())):
        rows = suspects(block := parse(), key, is_last=is_last)
        plain = np.delete(np.arange(len(block)), [*rows, *block.strays])
        recent.extend((block, row) for row in plain[-SAMPLE_ROWS:])
        for row, above in zip(rows.tolist(), plain.searchsorted(rows).tolist(), strict=True):
            suspect = _Suspect(number, row, count + above, block.texts(row), _lacks(key, block, row))
            if above == len(plain) and len(block) - row <= MOST_FOOTER_LINES:
                suspect.footer, suspect.is_unlike = block.footer_from(row), _is_unlike(block, row, recent)
            found.append(suspect)
        count += len(plain)
    _compare_with_sums(grid, found)
    strays: dict[int, dict[int, Stray]] = {}
    for suspect in found:
        if stray := _verdict(suspect, count + len(found) - 1, set_aside, is_closing=suspect.rows_above == count):
            strays.setdefault(suspect.block_number, {})[suspect.row] = stray
    return strays


def _is_unlike(block: Block, row: int, rows_above: Sequence[tuple[Block, int]]) -> bool:
    cells, above = block.texts(row), [each.texts(number) for each, number in rows_above]
    if not above or len(cells) < 2 or is_value(cells[0]):
        return False
    is_under_values = bool(cells[0]) and all(is_value(each[0]) for each in above)
    if is_total(cells):
        return is_under_values or any(all(column) for cell, *column in zip(cells, *above, strict=True) if not cell)
    is_note = block.last_line is not None and filled(cells) == cells[:1]
    earlier, number = rows_above[-1]
    is_set_off = block.place(row).number > earlier.place(number).number + "".join(above[-1]).count("\n") + 1
    return is_note and (is_set_off or (is_under_values and " " in cells[0].strip()))


def _compare_with_sums(grid: Grid, found: list[_Suspect]) -> None:
    """A sum is of all the rows above, with or without other suspects, or of those since the last suspect."""
    stated = {
        name: pa.array([each.cells[number] for each in found], pa.string()) for number, name in enumerate(grid.names)
    }
    stated = {name: text for name, text in stated.items() if not np.isnan(_numbers(Cells(text))).all()}
    rows_of: dict[int, list[int]] = {}
    for each in found:
        rows_of.setdefault(each.block_number, []).append(each.row)
    # For each column and decimal mark, the sums of the stretches that suspects and the ends of blocks divide.
    stretches: dict[str, list[Floats]] = {name: [] for name in stated}
    ends_at_suspect: list[bool] = []
    for number, parse in enumerate(grid.blocks() if stated else ()):
        block, rows = parse(), rows_of.get(number, [])
        ends_at_suspect += [*[True] * len(rows), False]
        for name in stated:
            numbers = np.pad(np.nan_to_num(_numbers(block.columns[name]), posinf=0, neginf=0), ((0, 0), (0, 1)))
            numbers[:, [*rows, *block.strays]] = 0
            stretches[name].append(np.add.reduceat(numbers, [0, *rows], axis=1))
    for name, text in stated.items():
        running = np.concatenate(stretches[name], axis=1).cumsum(axis=1)
        above, own = running[:, ends_at_suspect], _numbers(Cells(text))
        earlier = np.nan_to_num(own).cumsum(axis=1) - np.nan_to_num(own)
        sums = (above, above + earlier, np.diff(above, prepend=0), running[:, -1:])
        # Rows and total may each have been rounded for display.
        places = pc.utf8_length(pc.replace_substring_regex(text, r"^.*[.,](\d\d?)\D*$|^.*$", r"\1")).to_numpy()
        error = np.sqrt([each.rows_above for each in found]) * np.where(places > 1, 0.005, 0) + 1e-9 * np.abs(own)
        is_sum = np.any([np.abs(own - each) <= error for each in sums], axis=(0, 1))
        for each, number, adds_up in zip(found, np.fmax(*own).tolist(), is_sum.tolist(), strict=True):
            if number and not np.isnan(number):
                (each.sums if adds_up else each.others).append(number)


def _numbers(cells: Cells) -> Floats:
    """The cells as numbers with a decimal point and, in a second row, with a decimal comma. NaN for other text."""
    text = cells.bare
    with suppress(pa.ArrowInvalid):
        plain = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
        if not pc.match_substring_regex(text[:1000], r"\.\d{3}$").true_count:
            return np.array([plain, plain])
    text = pc.if_else(matches(text, _AMOUNT), text, None)
    signs = np.where(as_mask(pc.match_substring_regex(text, r"[-(\x{2212}]")), -1, 1)
    readings = []
    for mark in ".,":
        digits = pc.replace_substring(pc.replace_substring_regex(text, rf"[^\d{mark}]", ""), mark, ".")
        digits = pc.if_else(matches(digits, r"\d*\.?\d+"), digits, None)
        readings.append(signs * digits.cast(pa.float64()).to_numpy(zero_copy_only=False))
    return np.array(readings)


def _verdict(suspect: _Suspect, all_lines: int, set_aside: str, *, is_closing: bool) -> Stray | None:
    cells, count = suspect.cells, suspect.rows_above
    label = next(iter(filled(cells)), "").strip()
    is_labelled = bool(_TOTAL_OF_SOMETHING.fullmatch(label))
    # A line of totals may count the rows in one cell. A running number is the sum of 1 and 2 by chance.
    adds_up = bool(suspect.sums or (suspect.is_unlike and suspect.others)) and set(suspect.others) <= {count}
    partly_adds_up = bool(set(suspect.sums) - {count + 1})
    flag = f"--skip-footer {suspect.footer} leaves it out" if is_closing and suspect.footer else set_aside
    hint = f"If it is no row, {flag}; pass {_IF_A_ROW}."
    if is_closing and (stated := _count_in(cells)) is not None:
        if stated in (count, all_lines):
            return _IS_COUNT
        return Stray(
            f"counts {stated:,} row(s), but the file has {count:,}", f"Fetch it again if rows are missing. {hint}"
        )
    if is_closing and adds_up and (is_labelled or suspect.lacks_key):
        return _IS_TOTAL
    if (is_labelled and (adds_up or partly_adds_up)) or (adds_up and count > 1 and not cells[0].strip()):
        return Stray("may be a total, since it has the sum of other rows", hint, can_be_rejected=True)
    if is_closing and suspect.is_unlike:
        return Stray("may be a closing line, since it is unlike the rows above", hint, can_be_rejected=True)
    return None


def with_last(parsers: Iterable[Callable[[], Block]]) -> Iterator[tuple[Callable[[], Block], bool]]:
    """Each with whether it is the last."""
    remaining = iter(parsers)
    current = next(remaining, None)
    while current is not None:
        following = next(remaining, None)
        yield current, following is None
        current = following


def footer_length(
    closing: Sequence[Row], above: Row, is_row: Callable[[Row], bool], options: ReadOptions, label: str, found: Findings
) -> tuple[int, Stray | None]:
    """How many of the last lines `--skip-footer` leaves out, and any doubt about the line that is then the last.

    A count that is only remembered never takes what looks like a row.
    """
    usual, before = options.usual("skip_footer"), options.remembered.get("footer_label", "").split("\n")
    # With no row above to go by, a line that starts with a number is taken for one.
    footer_labels = set(before) - {"", _label(above or ["9"])}

    def starts_footer(row: Row) -> bool:
        return not filled(row) or not is_row(row) or is_total(row) or _label(row) in footer_labels

    length = len(list(dropwhile(lambda row: not starts_footer(row), closing)))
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
    found.note(
        "footer", f"{label} has a footer of {length} line(s), not {usual}, and is read as by --skip-footer {length}."
    )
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
