"""What only a whole file can say of its cells: whether 1.250, 03/04/2030 or 2.10 has one reading, and which.

A cell with two readings takes the one that its own column shows, else the file's other columns, else earlier files
with the same separator. If none of them does, the file is refused.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import Refused
from sverify_cli.formats.columns import Column
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Block
from sverify_cli.formats.options import MIXED, ReadOptions
from sverify_cli.formats.target import Target
from sverify_cli.rows.buffers import Ints, as_mask
from sverify_cli.rows.types import ConversionError, type_name
from sverify_cli.values.cells import Cells, matches
from sverify_cli.values.date_formats import format_flags
from sverify_cli.values.infer import OR_TEXT
from sverify_cli.values.locale import MONEY, PERCENT, STANDARD, SYMBOLS, Locale, currencies
from sverify_cli.values.numbers import MAYBE_GROUPED
from sverify_cli.values.parse import parse_scalar
from sverify_cli.values.readings import COMMA, DAY_FIRST, MONTH_FIRST, POINT, Spelling, first_failure, standardised
from sverify_cli.values.render import as_text

_FIRST = {DAY_FIRST: "day", MONTH_FIRST: "month"}


@dataclass(frozen=True)
class Example:
    """A cell that a message is about."""

    place: str
    text: str
    alike: Cells
    """The cells of its block that the message would fit too."""


class Undecided(Refused):
    """A column has several readings. Two files that spell it alike can still be compared."""

    code = "ambiguous-value"

    def __init__(self, column: Column, example: Example, problem: str, hint: str) -> None:
        super().__init__(f"{example.place} {problem}.", hint=f"{column.advice(hint)}.")
        self.column, self.example = column.name, example.text


@dataclass
class _Evidence:
    """What one column's cells have shown in this pass."""

    column: Column
    spelling: Spelling | None
    marker: Example | None = None
    doubtful: Example | None = None
    ambiguous: Example | None = None
    proof: Block | None = None
    """One with a cell that can be read in no other spelling."""
    may_be_thousands: bool = False
    """Some number is like 870 or 12.500, which a program that prints fractions would write as 870.0 and 12.5."""
    currencies: dict[str, Example | None] = field(default_factory=dict)
    fractions: set[str] = field(default_factory=set)
    """The forms of a key's fractions, with 9 for any digit but a last zero: 2.10 has `90`, and 2 the empty one."""
    padded_key: Example | None = None
    has_text_with_last_zero: bool = False

    def watch(self, block: Block) -> None:
        reading, cells = self.column.reading, self.column.cells(block)
        if self.marker is None and reading.type != pa.string() and cells.has_common_markers:
            self.marker = self._example(block, cells.common_markers)
        if self.doubtful is None and reading.doubt and reading.doubt.cells(cells.present).true_count:
            self.doubtful = self._example(block, reading.doubt.cells(cells))
        if self.spelling and not self.proof:
            self._watch_spelling(block, self.spelling, cells)
        if reading.style == MONEY.name and len(self.currencies) < 2:
            symbols = currencies(cells.bare)
            for symbol in symbols.drop_null().unique().to_pylist():
                self.currencies.setdefault(symbol, self._example(block, pc.equal(symbols, symbol)))
        if self.column.is_inferred and reading.spelling == STANDARD and not cells.from_json:
            self._watch_text_cells(cells.present)
        if self.column.may_merge_keys:
            digits = pc.replace_substring_regex(cells.bare, f"^[^{reading.choice}]*.?", "")
            forms = pc.replace_substring_regex(pc.unique(digits).drop_null(), r"[1-9]|0\B", "9")
            self.fractions.update(pc.unique(forms).to_pylist())
            self.padded_key = self.padded_key or self._example(block, matches(digits, r"\d+0"))

    def _watch_spelling(self, block: Block, spelling: Spelling, cells: Cells) -> None:
        if (flags := spelling.ambiguous(cells.present)) is None:
            self.proof, self.ambiguous = block, None
            return
        if flags.true_count and self.ambiguous is None:
            self.ambiguous = self._example(block, spelling.ambiguous(cells))
        if not (spelling.is_of_dates or self.may_be_thousands or cells.from_json):
            self.may_be_thousands = cells.present.spelled(r"\D*\d+\D*|.*\.\d\d0\D*").true_count > 0

    def _watch_text_cells(self, cells: Cells) -> None:
        if cells.literal is not None and cells.literal.false_count:
            has_zero = cells.spelled(r".*\.\d*0")
            if self.spelling is None:  # --decimal-point has said that 12.500 is a number.
                has_zero = pc.and_not(has_zero, matches(cells.bare, MAYBE_GROUPED))
            self.has_text_with_last_zero |= has_zero.true_count > 0

    @property
    def loses_zeros(self) -> bool:
        """In a workbook's text cell, or a key that has 2.9 and 2.10, or 2 and 2.0, the last zero is part of a name."""
        is_uneven = self.padded_key and len({len(form) for form in self.fractions if form}) > 1
        return bool(self.has_text_with_last_zero or is_uneven or (self.column.is_new and {"", "0"} <= self.fractions))

    def _example(self, block: Block, flags: pa.Array) -> Example | None:
        return self.example_at(block, np.flatnonzero(as_mask(flags))) if flags.true_count else None

    def example_at(self, block: Block, rows: Ints) -> Example:
        alike = self.column.cells(block).take(rows)
        return Example(self.column.cell_at(block, int(rows[0])), alike.values[0].as_py().strip(), alike)


class Review:
    """Watches one pass over a delivery in which every cell fits its column."""

    def __init__(self, columns: Sequence[Column], target: Target, options: ReadOptions, locale: Locale) -> None:
        self._target, self._options, self._locale = target, options, locale
        spellings = [column.reading.spelling for column in columns]
        # Between commas, plain fractions need no evidence. That spares the commonest file any work here.
        is_plain = locale.separator == "," and locale.likely_mark != COMMA
        is_plain &= all(each is None or each.is_of_dates or each == STANDARD for each in spellings)
        self._columns = [
            _Evidence(column, each if each and (each.is_of_dates or not (is_plain or locale.given_mark)) else None)
            for column, each in zip(columns, spellings, strict=True)
        ]

    def watch(self, block: Block) -> None:
        for evidence in self._columns if len(block) else ():
            evidence.watch(block)

    @property
    def is_complete(self) -> bool:
        """Whether cells that fit, and that no reading doubts, can no longer change the outcome."""
        return not any(
            (each.spelling and not each.proof)
            or each.column.reading.style in (MONEY.name, PERCENT.name)
            or each.column.may_merge_keys
            for each in self._columns
        ) and not any(self.refusals())

    def revise(self) -> bool:
        """Rules out the readings that the file has shown to be wrong. True if it must therefore be read again."""
        is_revised = False
        for each in self._columns:
            if each.spelling and each.ambiguous and self._agreed(each.spelling) not in (None, each.spelling.choice):
                each.column.rule_out(each.spelling.choice)
                is_revised = True
        for each in () if is_revised else self._columns:
            # Where 12.500 may be a number of thousands, only the user can say that it is a name.
            loses_zeros = each.loses_zeros and (each.ambiguous is None or self._is_settled(each, each.ambiguous))
            is_text = each.column.is_inferred and (loses_zeros or len(each.currencies) > 1)
            if is_text or (self._target.rows is None and self._merges_keys(each)):
                each.column.keep_as_text()
                is_revised = True
        return is_revised

    def refusals(self) -> Iterator[Refused]:
        for each in self._columns:
            column, doubt = each.column, each.column.reading.doubt
            if doubt and each.doubtful and not self._held(column, column.reading.parse(each.doubtful.alike)):
                hint = doubt.hint if isinstance(doubt.hint, str) else doubt.hint(each.doubtful.text)
                yield Undecided(column, each.doubtful, doubt.problem, hint)
            elif each.spelling and each.ambiguous and not self._is_settled(each, each.ambiguous):
                yield _ambiguous(column, each.spelling, each.ambiguous)
            elif each.spelling and each.spelling.is_of_dates and each.proof:
                yield from self._swapped(each, each.spelling, each.proof)
            elif each.padded_key and self._merges_keys(each):
                yield Refused(
                    f"{each.padded_key.place} is part of a key, which would lose its last zero as a number.",
                    "ambiguous-value",
                    hint=column.advice(
                        f"Pass --type COLUMN={type_name(column.type)} if it is the same key without. If not, "
                        "`replace` the table from a whole delivery with --allow-schema-change --type COLUMN=string."
                    ),
                )
            yield from self._other_currencies(each)

    def note(self, findings: Findings) -> None:
        for each in self._columns:
            if each.marker:
                flag = each.column.flag("--null", each.marker.text)
                findings.note(f"marker {each.column.name}", f"{each.marker.place} is read as NULL, as {flag} would.")

    def learned(self) -> dict[str, Any]:
        """What the source is to remember, each in place of the remembered option of that name."""
        usual, separator = self._options.remembered, self._locale.separator or ""
        found: dict[str, Any] = {}
        for name, of_dates in (("decimal_marks", False), ("date_orders", True)):
            choices = {
                each.column.reading.choice
                for each in self._columns
                if each.spelling and each.spelling.is_of_dates == of_dates
                if each.proof or (each.ambiguous and self._is_confirmed(each.column, each.spelling, each.ambiguous))
            }
            if self._locale.given_mark and not of_dates:
                choices = {self._locale.given_mark}
            elif usual.get(name, {}).get(separator) == MIXED:
                continue
            if choices:
                found[name] = usual.get(name, {}) | {separator: choices.pop() if len(choices) == 1 else MIXED}
        if symbols := {each.column.name: symbol for each in self._columns for symbol in each.currencies}:
            found["currencies"] = usual.get("currencies", {}) | symbols
        if padded := [each.column.name for each in self._columns if each.padded_key]:
            found["padded_keys"] = list(dict.fromkeys([*usual.get("padded_keys", ()), *padded]))
        columns = (each.column for each in self._columns)
        if percentages := [each.name for each in columns if each.is_inferred and each.reading.style == PERCENT.name]:
            found["percent"] = list(dict.fromkeys([*self._options.usual("percent"), *percentages]))
        return found

    def _merges_keys(self, evidence: _Evidence) -> bool:
        """Whether 2.10 may be another key than the table's 2.1. It is not where all keys have two places."""
        column, example = evidence.column, evidence.padded_key
        is_known = column.is_declared or column.name in self._options.remembered.get("padded_keys", ())
        if example is None or column.is_new or is_known:
            return False
        if evidence.loses_zeros or not (self._target.is_batch or column.is_partition):
            return evidence.loses_zeros
        # A few rows cannot show that, but the table can: nine in ten of such numbers need their last place.
        stored = pa.chunked_array(self._target.values(column.name), column.type).unique().drop_null()
        places = max(map(len, evidence.fractions))
        return bool(3 * matches(as_text(stored), rf".*\.\d{{{places}}}").true_count <= 2 * len(stored))

    def _agreed(self, spelling: Spelling) -> str | None:
        """The choice that the file's other columns show, or else earlier files."""
        usual = self._locale.usual_order if spelling.is_of_dates else self._locale.usual_mark
        shown = {
            each.spelling.choice
            for each in self._columns
            if each.spelling and each.proof and each.spelling.is_of_dates == spelling.is_of_dates
        }
        if usual == MIXED or len(shown) > 1:
            return None
        return shown.pop() if shown else usual

    def _is_settled(self, evidence: _Evidence, example: Example) -> bool:
        column, spelling = evidence.column, evidence.spelling
        if spelling is None or self._agreed(spelling) == spelling.choice:
            return True
        return self._is_customary(evidence, example) or self._is_confirmed(column, spelling, example)

    def _is_customary(self, evidence: _Evidence, example: Example) -> bool:
        """Whether a decimal point is the one sensible reading of such a cell in such a file."""
        column, separator = evidence.column, self._locale.separator
        if column.reading.choice != POINT or separator == ";" or self._locale.usual_mark == MIXED:
            return False
        if POINT not in example.text:  # $1,200 is no price of one dollar twenty.
            return column.reading.style == MONEY.name and (separator == "," or example.text[-1].isdigit())
        if getattr(column.type, "scale", 0) >= 3 and not column.is_new and separator is not None:
            return True
        if pa.types.is_integer(column.type) or column.reading.style == MONEY.name:
            return False
        return separator == "," or example.alike.from_json or not (separator is None or evidence.may_be_thousands)

    def _is_confirmed(self, column: Column, spelling: Spelling, example: Example) -> bool:
        """A new column's `--type` can say that 12.500 is a fraction, and so can a table that holds 12.5."""
        if spelling.choice != POINT:
            return False
        if column.is_new:
            return column.is_declared and POINT in example.text and not pa.types.is_integer(column.type)
        if 2 * self._held(column, column.reading.parse(example.alike)) <= len(example.alike):
            return False
        try:
            return not self._held(column, parse_scalar(standardised(example.alike, spelling.rival), column.type))
        except ConversionError:
            return True

    def _held(self, column: Column, values: pa.Array) -> int:
        return 0 if column.is_new else self._target.count_held(column.name, values)

    def _swapped(self, evidence: _Evidence, spelling: Spelling, block: Block) -> Iterator[Refused]:
        """An unchanged line with 01/02/2030 would become another day."""
        order = spelling.choice
        of_any_separator = self._options.remembered.get("date_orders", {}).values()
        usual = {self._locale.usual_order} if self._locale.usual_order else set(of_any_separator)
        if usual and not usual & {order, MIXED}:
            row = first_failure(partial(standardised, standardise=spelling.rival), evidence.column.cells(block))
            proof = evidence.example_at(block, np.array([row]))
            yield Refused(
                f"{proof.place} has the {_FIRST[order]} first, but the remembered order has the "
                f"{_FIRST[usual.pop()]} first.",
                "ambiguous-value",
                hint=f"If all of this file's dates are meant so, pass {format_flags(proof.text)}.",
            )

    def _other_currencies(self, evidence: _Evidence) -> Iterator[Refused]:
        column = evidence.column
        usual = self._options.remembered.get("currencies", {}).get(column.name)
        first = next(iter(evidence.currencies), None) if len(evidence.currencies) > 1 else SYMBOLS.get(usual, usual)
        for symbol, example in evidence.currencies.items():
            if example and first not in (None, symbol):
                is_mixed = len(evidence.currencies) > 1
                hint = f"Pass {OR_TEXT}" if column.is_new else f"Pass --allow-schema-change {OR_TEXT}"
                if self._target.is_batch:
                    hint = "Convert the amounts. Only a whole delivery to `replace` can change the column's currency"
                elif not is_mixed:
                    hint += ", or --forget-options if the column is now in that currency"
                others = "other cells are" if is_mixed else "earlier files were"
                problem = f"is in {symbol} and {others} in {first}, but only the numbers would be kept"
                yield Refused(f"{example.place} {problem}.", "ambiguous-value", hint=f"{column.advice(hint)}.")
                return


def _ambiguous(column: Column, spelling: Spelling, example: Example) -> Undecided:
    if spelling.is_of_dates:
        problem, flags = "could have the day or the month first", format_flags(example.text)
    else:
        problem = "has a separator that could mark decimals or thousands"
        flags = "--decimal-comma if the file writes one and a half as 1,5, or --decimal-point if as 1.5"
    return Undecided(column, example, problem, f"Pass {flags}; or {OR_TEXT}" if column.is_new else f"Pass {flags}")
