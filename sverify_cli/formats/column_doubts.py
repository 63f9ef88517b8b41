"""Columns whose numbers are read without fault, but are probably not spelled as they are taken."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.formats.columns import Column
from sverify_cli.formats.grid import Block, Telltale
from sverify_cli.formats.misfits import cell_at
from sverify_cli.rows.buffers import offsets_and_bytes
from sverify_cli.rows.types import is_number, type_name
from sverify_cli.values import numbers
from sverify_cli.values.amounts import CURRENCY
from sverify_cli.values.cells import Cells, matches
from sverify_cli.values.locale import Locale
from sverify_cli.values.readings import bare_texts, first_failure

_SAMPLE = 2000
_GROUPED = rf"\D*{numbers.MAYBE_GROUPED}[^\d%]*"
_ID = r"[\w-]*"
_SMALL = r"\D*\d{1,3}\D*"
_TWO_OR_MORE = r"-?(?:[2-9]|[1-9]\d+)(?:[.,]\d+)?"


@dataclass
class Doubt:
    """Watches a column for one pass, until a cell settles the matter."""

    column: Column
    is_settled: bool = False
    text: str | None = None
    """The notice, as things stand."""
    telltale: ClassVar[Telltale | None] = None
    """None if it must see every cell."""

    def watch(self, block: Block, cells: Cells) -> None:
        raise NotImplementedError

    def _say(self, block: Block, flags: pa.Array, words: str) -> None:
        """The notice is about the first cell that is flagged."""
        if self.text is None and flags.true_count:
            self.text = f"{cell_at(block, self.column, pc.index(flags, True).as_py())} {self.column.advice(words)}"


def doubts_about(column: Column, locale: Locale, currencies: dict[str, str], *, is_new: bool) -> Iterator[Doubt]:
    """`is_new` says that the table lacks the column with this type. `currencies`, by column, are kept up to date."""
    is_money = column.amount == "money" and is_number(column.type)
    if is_money and not column.is_typed:
        yield _Currencies(column, usual=currencies)
    if column.ladder[0].reads_decimal_commas and not (is_new or locale.commas_usual):
        yield _NewCommas(column)
    if column.is_typed or column.is_declared:
        return
    is_float = pa.types.is_floating(column.type)
    if column.type == pa.string() or (is_float and is_new):
        yield _RoundedIds(column)
    if is_new and pa.types.is_decimal(column.type) and column.type.scale and not column.amount:
        yield _PrintedFloats(column)
    if column.amount == "percent" and is_number(column.type):
        yield _BarePercentages(column)
    reads_points = not (locale.decimal_comma or locale.commas_preferred or column.ladder[0].reads_decimal_commas)
    if reads_points and is_money and (is_new or getattr(column.type, "scale", 0) < 3):
        yield _Thousands(column, is_likely=True)
    elif reads_points and is_float:
        yield _Thousands(column, is_likely=is_new and locale.semicolons)


class _RoundedIds(Doubt):
    telltale = Telltale(b"+", rb"\+(?<=[Ee]\+)[1-9]\d")

    def watch(self, block: Block, cells: Cells) -> None:
        # The test for a plus sign spares nearly every block a look at all its cells.
        if has_plus := (offsets_and_bytes(cells.values)[1] == ord("+")).any():
            are_ids = not matches(cells.bare, f"{numbers.ROUNDED}|{_ID}").false_count
        else:
            are_ids = (
                re.fullmatch(_ID, "".join(bare_texts(cells.values[:100], cells.null_markers)), re.ASCII) is not None
            )
        if not are_ids:
            self.is_settled, self.text = True, None
        elif has_plus:
            self._say(
                block,
                _spelled(cells, numbers.ROUNDED),
                "looks like a long id that a spreadsheet has rounded. Ask for a file that was not saved from one, or "
                f"pass --type COLUMN={type_name(self.column.type)} to keep it as it is.",
            )


class _PrintedFloats(Doubt):
    """No digit is lost either way, so the first cells are enough to go by."""

    def watch(self, block: Block, cells: Cells) -> None:
        def floats(cells: Cells, *, printed: bool = False) -> pa.Array:
            return numbers.parse_number(cells.bare, pa.float64(), printed=printed)

        self.is_settled, sample = True, cells.slice(0, _SAMPLE)
        row = first_failure(floats, sample)
        if row is not None and first_failure(partial(floats, printed=True), sample) is None:
            self.text = f"{cell_at(block, self.column, row)} " + self.column.advice(
                "looks like a float printed in full. It is kept digit for digit, so a shorter spelling would be a "
                "change. Pass --type COLUMN=float64 to read floats."
            )


class _BarePercentages(Doubt):
    """Fractions are seldom mostly 2 or more."""

    def watch(self, block: Block, cells: Cells) -> None:
        is_large = matches(cells.slice(0, _SAMPLE).bare, _TWO_OR_MORE)
        self.is_settled = is_large.null_count < len(is_large)
        if is_large.true_count > is_large.false_count:
            self._say(
                block,
                is_large,
                "has no percent sign, so it is not divided by 100. Ask for a file that has the signs, or pass "
                f"--type COLUMN={type_name(self.column.type)} to keep the numbers as they are.",
            )


class _NewCommas(Doubt):
    """A cell such as 12.500 meant twelve and a half in earlier files."""

    def watch(self, block: Block, cells: Cells) -> None:
        self._say(
            block,
            _spelled(cells, _GROUPED),
            "is read as thousands, since other cells now have decimal commas. Pass --decimal-comma if that is right; "
            "if those cells are the mistake, they need correcting.",
        )
        self.is_settled = self.text is not None


@dataclass
class _Thousands(Doubt):
    """Every cell is like 12.500 or 870."""

    is_likely: bool = False
    _example: str | None = None
    _has_small: bool = False
    _has_last_zero: bool = False

    def watch(self, block: Block, cells: Cells) -> None:
        for some in (cells.slice(0, 100), cells):
            is_grouped, is_small = _spelled(some, _GROUPED), matches(some.bare, _SMALL)
            if pc.or_(is_grouped, is_small).false_count:
                self.is_settled, self.text = True, None
                return
        if self._example is None and is_grouped.true_count:
            self._example = cell_at(block, self.column, pc.index(is_grouped, True).as_py())
        self._has_small |= is_small.true_count > 0
        self._has_last_zero |= pc.and_(is_grouped, pc.ends_with(cells.bare, "0")).true_count > 0
        # A program that writes 12.500 for twelve and a half would write 870.000 too.
        if self._example and (self.is_likely or (self._has_small and self._has_last_zero)):
            kind = "float64" if pa.types.is_floating(self.column.type) else "decimal(38,3)"
            self.text = f"{self._example} " + self.column.advice(
                "is read with a decimal point. If the point marks thousands, pass --decimal-comma; "
                f"if not, --type COLUMN={kind}."
            )


@dataclass
class _Currencies(Doubt):
    usual: dict[str, str] = field(default_factory=dict)
    _first: str | None = None

    def watch(self, block: Block, cells: Cells) -> None:
        symbols = pc.struct_field(pc.extract_regex(cells.bare, f"(?P<symbol>{CURRENCY})"), 0)
        for symbol in symbols.drop_null().unique().to_pylist():
            if self._first is None:
                before, self._first = self.usual.get(self.column.name, symbol), symbol
                self.usual[self.column.name] = symbol
                if before != symbol:
                    self._say(
                        block,
                        pc.equal(symbols, symbol),
                        f"is in {symbol} and earlier files were in {before}, but only the numbers are kept. "
                        "If that is meant, pass --forget-options with --money COLUMN and the other read options.",
                    )
            elif symbol != self._first:
                self.is_settled = True
                self._say(
                    block,
                    pc.equal(symbols, symbol),
                    f"is in {symbol} and others in {self._first}, but only the numbers are kept. "
                    "Pass --type COLUMN=string to keep the text.",
                )


def _spelled(cells: Cells, pattern: str) -> pa.Array:
    """A number in JSON or a spreadsheet has no spelling of its own."""
    found = matches(cells.bare, pattern)
    return found if cells.literal is None else pc.and_not(found, cells.literal)
