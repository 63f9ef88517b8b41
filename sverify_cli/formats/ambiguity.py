"""What only a whole file can say of its cells: whether 1.250, 03/04/2030 or 2.10 has one reading, and which.

A cell with two readings takes the one that its own column shows, else the file's other columns, else earlier files
with the same separator. If none of them does, the file is refused.
"""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.formats.columns import Column, Plan
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import AmbiguousValue, Block
from sverify_cli.formats.options import MIXED
from sverify_cli.rows.buffers import as_mask
from sverify_cli.rows.types import ConversionError, is_number, type_name
from sverify_cli.values.candidates import AS_WRITTEN, OR_TEXT, STANDARD
from sverify_cli.values.cells import matches
from sverify_cli.values.convert import parse_scalar
from sverify_cli.values.numbers import MAYBE_GROUPED, MONEY, PERCENT, SYMBOLS, currencies
from sverify_cli.values.readings import COMMA, DAY_FIRST, MONTH_FIRST, POINT, Spelling, first_failure
from sverify_cli.values.render import as_text
from sverify_cli.values.times import format_flags

_FIRST = {DAY_FIRST: "day", MONTH_FIRST: "month"}


class _Example:
    """The first of a block's cells that a message is about."""

    def __init__(self, column: Column, block: Block, rows: Any) -> None:
        self.column, self.alike = column, column.cells(block).take(rows)
        self.place = f"{block.place(int(rows[0]))}, {column.named_value(block, int(rows[0]))}"
        self.text: str = self.alike.values[0].as_py().strip()


class _Refusal(AmbiguousValue):
    def __init__(self, example: _Example, problem: str, hint: str) -> None:
        super().__init__(f"{example.place} {problem}.", hint=f"{example.column.advice(hint)}.")
        self.column, self.example = example.column, example.text


class Undecided(_Refusal):
    """A column has several readings. Two files that spell it alike can still be compared."""


class _Evidence:
    """What one column's cells have shown in this pass. `spelling` is the one that they have yet to bear out."""

    def __init__(self, column: Column, spelling: Spelling | None) -> None:
        self.column, self.spelling = column, spelling
        self._target, self._locale, self._usual = column.plan.target, column.plan.locale, column.plan.options.remembered
        self.marker: _Example | None = None
        self.doubtful: _Example | None = None
        self.ambiguous: _Example | None = None
        self.padded_key: _Example | None = None
        self.proof: Block | None = None
        """One with a cell that can be read in no other spelling."""
        self.currencies: dict[str, _Example | None] = {}
        self.shows_percent = column.reading.style == PERCENT.name
        self._may_be_thousands = False
        """Some number is like 870 or 12.500, which a program that prints fractions would write as 870.0 and 12.5."""
        self._fractions: set[str] = set()
        """The forms of a key's fractions, with 9 for any digit but a last zero: 2.10 has `90`, and 2 the empty one."""
        self._has_text_with_last_zero = False

    def watch(self, block: Block) -> None:
        column, spelling = self.column, self.spelling
        reading, cells = column.reading, column.cells(block)

        def example(flags: pa.Array) -> _Example | None:
            return _Example(column, block, np.flatnonzero(as_mask(flags))) if flags.true_count else None

        if self.marker is None and reading.type != pa.string() and cells.has_common_markers:
            self.marker = example(cells.common_markers)
        if self.doubtful is None and reading.doubt:
            self.doubtful = example(reading.doubt.cells(cells))
        if spelling and not self.proof:
            if (flags := spelling.ambiguous(cells)) is None:
                self.proof, self.ambiguous = block, None
            elif self.ambiguous is None:
                self.ambiguous = example(flags)
            if not (self.proof or spelling.is_of_dates or self._may_be_thousands or cells.from_json):
                self._may_be_thousands = cells.spelled(r"\D*\d+\D*|.*\.\d\d0\D*").true_count > 0
        if reading.style == MONEY.name and len(self.currencies) < 2:
            for symbol in (symbols := currencies(cells.bare)).drop_null().unique().to_pylist():
                self.currencies.setdefault(symbol, example(pc.equal(symbols, symbol)))
        if cells.unit == "%" and is_number(reading.type):
            self.shows_percent = True
        elif cells.unit and is_number(reading.type):
            self.currencies.setdefault(cells.unit, example(cells.bare.is_valid()))
        if column.is_inferred and reading.spelling == STANDARD and not cells.from_json and cells.literal is not None:
            has_zero = cells.spelled(r".*\.\d*0")
            if spelling is None:  # --decimal-point has said that 12.500 is a number.
                has_zero = pc.and_not(has_zero, matches(cells.bare, MAYBE_GROUPED))
            self._has_text_with_last_zero |= has_zero.true_count > 0
        if column.may_merge_keys:
            digits = pc.replace_substring_regex(cells.bare, f"^[^{reading.choice}]*.?", "")
            forms = pc.replace_substring_regex(pc.unique(digits).drop_null(), r"[1-9]|0\B", "9")
            self._fractions.update(pc.unique(forms).to_pylist())
            self.padded_key = self.padded_key or example(matches(digits, r"\d+0"))

    @property
    def loses_zeros(self) -> bool:
        """In a workbook's text cell, or a key that has 2.9 and 2.10, or 2 and 2.0, the last zero is part of a name."""
        is_uneven = bool(self.padded_key) and len({len(form) for form in self._fractions if form}) > 1
        return self._has_text_with_last_zero or is_uneven or (self.column.is_new and {"", "0"} <= self._fractions)

    @property
    def merges_keys(self) -> bool:
        """Whether 2.10 may be another key than the table's 2.1. It is not where all keys have two places."""
        column = self.column
        is_vouched_for = column.is_declared or column.name in self._usual.get("padded_keys", ())
        if not self.padded_key or column.is_new or is_vouched_for:
            return False
        if self.loses_zeros or not (self._target.is_batch or column.name in column.plan.partition):
            return self.loses_zeros
        # A few rows cannot show that, but the table can: nine in ten of such numbers need their last place.
        stored = pa.chunked_array(self._target.values(column.name), column.type).unique().drop_null()
        places = max(map(len, self._fractions))
        return bool(3 * matches(as_text(stored), rf".*\.\d{{{places}}}").true_count <= 2 * len(stored))

    @property
    def is_customary(self) -> bool:
        """Whether a decimal point is the one sensible reading of the ambiguous cells in such a file."""
        column, example, separator = self.column, self.ambiguous, self._locale.separator
        if not example or column.reading.choice != POINT or separator == ";" or self._locale.usual_mark == MIXED:
            return False
        if POINT not in example.text:  # $1,200 is no price of one dollar twenty.
            return column.reading.style == MONEY.name and (separator == "," or example.text[-1].isdigit())
        if getattr(column.type, "scale", 0) >= 3 and not column.is_new and separator is not None:
            return True
        if pa.types.is_integer(column.type) or column.reading.style == MONEY.name:
            return False
        return separator == "," or example.alike.from_json or not (separator is None or self._may_be_thousands)

    @property
    def is_confirmed(self) -> bool:
        """A new column's `--type` can say that 12.500 is a fraction, and so can a table that holds 12.5."""
        column, spelling, example = self.column, self.spelling, self.ambiguous
        if not (example and spelling and spelling.choice == POINT):
            return False
        if column.is_new:
            return column.is_declared and POINT in example.text and not pa.types.is_integer(column.type)
        if 2 * self._held(column.reading.parse(example.alike)) <= len(example.alike):
            return False
        try:
            return not self._held(parse_scalar(spelling.rival_text(example.alike), column.type))
        except ConversionError:
            return True

    def _held(self, values: pa.Array) -> int:
        return 0 if self.column.is_new else self._target.count_held(self.column.name, values)

    def refusals(self, *, is_settled: bool) -> Iterator[AmbiguousValue]:
        column, spelling, doubt = self.column, self.spelling, self.column.reading.doubt
        if doubt and self.doubtful and not self._held(column.reading.parse(self.doubtful.alike)):
            hint = doubt.hint if isinstance(doubt.hint, str) else doubt.hint(self.doubtful.text)
            yield Undecided(self.doubtful, doubt.problem, hint)
        elif spelling and self.ambiguous and not is_settled:
            problem = "has a separator that could mark decimals or thousands"
            flags = "--decimal-comma if the file writes one and a half as 1,5, or --decimal-point if as 1.5"
            if spelling.is_of_dates:
                problem, flags = "could have the day or the month first", format_flags(self.ambiguous.text)
            yield Undecided(self.ambiguous, problem, f"Pass {flags}{f'; or {OR_TEXT}' if column.is_new else ''}")
        elif spelling and spelling.is_of_dates and self.proof:
            yield from self._swapped(spelling, self.proof)
        elif self.padded_key and self.merges_keys:
            hint = (
                f"Pass --type COLUMN={type_name(column.type)} if it is the same key without. If not, `replace` the "
                "table from a whole delivery with --allow-schema-change --type COLUMN=string"
            )
            yield _Refusal(self.padded_key, "is part of a key, which would lose its last zero as a number", hint)
        yield from self._other_currency()

    def _swapped(self, spelling: Spelling, block: Block) -> Iterator[AmbiguousValue]:
        """An unchanged line with 01/02/2030 would become another day. Two files in a `diff` may each show their own."""
        if self._target.rows is None and not self.column.plan.options.date_format:
            return
        order = self._locale.usual_order
        usual = {order} if order else set(self._usual.get("date_orders", {}).values())
        if usual and not usual & {spelling.choice, MIXED}:
            row = first_failure(spelling.rival_text, self.column.cells(block))
            proof, now, before = _Example(self.column, block, np.array([row])), spelling.choice, usual.pop()
            problem = f"has the {_FIRST[now]} first, but the remembered order has the {_FIRST[before]} first"
            yield _Refusal(proof, problem, f"If all of this file's dates are meant so, pass {format_flags(proof.text)}")

    def _other_currency(self) -> Iterator[AmbiguousValue]:
        usual, is_mixed = self._usual.get("currencies", {}).get(self.column.name), len(self.currencies) > 1
        first = next(iter(self.currencies)) if is_mixed else SYMBOLS.get(usual, usual)
        for symbol, example in self.currencies.items():
            if example and first not in (None, symbol):
                hint = f"Pass {OR_TEXT}" if self.column.is_new else f"Pass --allow-schema-change {OR_TEXT}"
                if self._target.is_batch:
                    hint = "Convert the amounts. Only a whole delivery to `replace` can change the column's currency"
                elif not is_mixed:
                    hint += ", or --forget-options if the column is now in that currency"
                others = "other cells are" if is_mixed else "earlier files were"
                yield _Refusal(
                    example, f"is in {symbol} and {others} in {first}, but only the numbers would be kept", hint
                )


class Review:
    """Watches one pass over a delivery in which every cell fits its column."""

    def __init__(self, columns: Sequence[Column], plan: Plan) -> None:
        self._plan, self._locale = plan, (locale := plan.locale)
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
        wrong = [each.column for each in self._columns if self._agreed(each) not in (None, each.column.reading.choice)]
        for column in wrong:
            column.limit_to(each for each in column.all_candidates if each.choice != column.reading.choice)
        names = [] if wrong else [each.column for each in self._columns if self._is_text(each)]
        for column in names:
            column.limit_to([AS_WRITTEN])
        return bool(wrong or names)

    def _is_text(self, evidence: _Evidence) -> bool:
        if not evidence.column.is_inferred:  # Without a table, the type is only that of the other file of a `diff`.
            return self._plan.target.rows is None and evidence.merges_keys
        # Where 12.500 may be a number of thousands, only the user can say that it is a name.
        spells_currencies = len(evidence.currencies) > 1 and evidence.column.reading.style == MONEY.name
        return (evidence.loses_zeros and self._is_settled(evidence)) or spells_currencies

    def refusals(self) -> Iterator[AmbiguousValue]:
        for each in self._columns:
            yield from each.refusals(is_settled=self._is_settled(each))

    def note(self, findings: Findings) -> None:
        for name, marker in ((each.column.name, each.marker) for each in self._columns if each.marker):
            flag = f"--null {shlex.quote(f'{name}={marker.text}')}"
            findings.note(f"marker {name}", f"{marker.place} is read as NULL, as {flag} would.")

    def learned(self, text_columns: Sequence[str]) -> dict[str, Any]:
        """What the source is to remember, each in place of the remembered option of that name."""
        options, separator, columns = self._plan.options, self._locale.separator or "", self._columns
        usual = {**options.remembered, "percent": options.usual("percent")}
        lists = {
            "text_columns": text_columns,
            "padded_keys": [each.column.name for each in columns if each.padded_key],
            "percent": [each.column.name for each in columns if each.column.is_inferred and each.shows_percent],
        }
        found: dict[str, Any] = {
            name: list(dict.fromkeys([*usual.get(name, ()), *new])) for name, new in lists.items() if new
        }
        shown = [each.spelling for each in columns if each.spelling and (each.proof or each.is_confirmed)]
        for name, of_dates in (("decimal_marks", False), ("date_orders", True)):
            choices = {each.choice for each in shown if each.is_of_dates == of_dates}
            if self._locale.given_mark and not of_dates:
                choices = {self._locale.given_mark}
            elif usual.get(name, {}).get(separator) == MIXED:
                continue
            if choices:
                found[name] = usual.get(name, {}) | {separator: choices.pop() if len(choices) == 1 else MIXED}
        if symbols := {each.column.name: symbol for each in columns for symbol in each.currencies}:
            found["currencies"] = usual.get("currencies", {}) | symbols
        return found

    def _agreed(self, evidence: _Evidence) -> str | None:
        """For a column with ambiguous cells, the choice that the file's other columns show, or else earlier files."""
        if not (evidence.ambiguous and (spelling := evidence.spelling)):
            return None
        usual = self._locale.usual_order if spelling.is_of_dates else self._locale.usual_mark
        proven = (each.spelling for each in self._columns if each.spelling and each.proof)
        shown = {each.choice for each in proven if each.is_of_dates == spelling.is_of_dates}
        return None if usual == MIXED or len(shown) > 1 else next(iter(shown), usual)

    def _is_settled(self, evidence: _Evidence) -> bool:
        if not evidence.ambiguous or self._agreed(evidence) == evidence.column.reading.choice:
            return True
        return evidence.is_customary or evidence.is_confirmed
