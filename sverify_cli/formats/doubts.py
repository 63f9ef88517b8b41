"""Rows and columns that are read without fault, but probably not as their writer meant.

How a column spells its numbers is judged by a file's first rows, which costs nothing on a large one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.formats.columns import Column
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.footer import is_total
from sverify_cli.formats.grid import Block
from sverify_cli.formats.misfits import cell_at, cells_of
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.target import Target
from sverify_cli.rows.types import is_number, plain_type
from sverify_cli.values import numbers
from sverify_cli.values.amounts import CURRENCY
from sverify_cli.values.cells import Cells, matches
from sverify_cli.values.date_formats import EXCEL
from sverify_cli.values.locale import Locale
from sverify_cli.values.readings import first_misfit
from sverify_cli.words import as_list

SAMPLE = 2000


@dataclass
class Doubts:
    """Watches one pass over a file whose types are settled."""

    columns: Sequence[Column]
    target: Target
    options: ReadOptions
    locale: Locale
    findings: Findings
    _last: Block | None = None
    _currencies: dict[str, str] = field(default_factory=dict)

    def watch(self, block: Block) -> None:
        if not len(block):
            return
        last, self._last = self._last, block
        for row, what in islice(block.strays.items(), 1):
            self.findings.note("stray", f"{block.place(row)} {what}. For now it is read as a row.")
        if last is not None and self._has_total(last) and last.place(0).label != block.place(0).label:
            self._note_total(last)
        for column in self.columns:
            if last is None:
                stored = self.target.field(column.name)
                is_new = stored is None or plain_type(stored.type) != column.type
                for text in _column_doubts(column, block, self.locale, is_new=is_new):
                    self.findings.note(text, text)
            if column.amount == "money" and not column.is_typed and is_number(column.type):
                self._watch_currencies(column, block)

    def finish(self) -> None:
        if self._last is not None and self._has_total(self._last):
            self._note_total(self._last)
        expects_serials = self.target.layout is None and EXCEL in as_list(self.options.date_format)
        if expects_serials and not any(pa.types.is_temporal(column.type) for column in self.columns):
            self.findings.note(
                "serials", "--date-format excel reads only columns that hold dates. Name one with --type COLUMN=date."
            )

    def _has_total(self, block: Block) -> bool:
        if self.options.skip_footer == 0 or len(block) < 2 or any(column.is_typed for column in self.columns):
            return False
        labels = next(iter(block.columns.values())).values
        return labels.type == pa.string() and is_total(labels[-1].as_py() or "")

    def _note_total(self, block: Block) -> None:
        count = (self.options.usual("skip_footer") or 0) + 1
        self.findings.note(
            "total",
            f"{block.place(len(block) - 1)} looks like a line of totals, and is read as a row. "
            f"Pass --skip-footer {count} to leave it out, or --skip-footer 0 if it is one.",
        )

    def _watch_currencies(self, column: Column, block: Block) -> None:
        found = pc.struct_field(pc.extract_regex(cells_of(block, column).bare, f"(?P<symbol>{CURRENCY})"), 0)
        for symbol in found.drop_null().unique().to_pylist():
            if (first := self._currencies.setdefault(column.name, symbol)) != symbol:
                self.findings.note(
                    f"currencies {column.name}",
                    f"{cell_at(block, column, pc.index(found, symbol).as_py())} is in {symbol} and others in {first}, "
                    + column.advice("but only the numbers are kept. Pass --type COLUMN=string to keep the text."),
                )


def _column_doubts(column: Column, block: Block, locale: Locale, *, is_new: bool) -> Iterator[str]:
    if column.is_typed or column.is_declared:
        return
    cells = cells_of(block, column).slice(0, SAMPLE)
    is_fraction = pa.types.is_floating(column.type) and is_new
    if is_fraction or column.type == pa.string():
        is_rounded = _spelled(cells, numbers.ROUNDED)
        if is_rounded.true_count and not matches(cells.bare, rf"{numbers.ROUNDED}|[\w-]+").false_count:
            yield (
                f"{cell_at(block, column, pc.index(is_rounded, True).as_py())} looks like a long id that a spreadsheet "
                "has rounded. Ask for a file that was not saved from one, or "
                + column.advice(f"pass --type COLUMN={'float64' if is_fraction else 'string'} to keep it as it is.")
            )
    if is_new and pa.types.is_decimal(column.type) and column.type.scale and not column.amount:
        row = first_misfit(_floats, cells)
        if row is not None and first_misfit(partial(_floats, printed=True), cells) is None:
            yield (
                f"{cell_at(block, column, row)} looks like a float printed in full. It is kept digit for digit, so a "
                + column.advice("shorter spelling would be a change. Pass --type COLUMN=float64 to read floats.")
            )
    is_money = column.amount == "money" and (is_new or getattr(column.type, "scale", 0) < 3)
    if (is_fraction or is_money) and not (locale.decimal_comma or locale.commas_preferred):
        row = _thousands_after_points(cells, is_likely=locale.semicolons or is_money)
        if row is not None:
            kind = "decimal(38,3)" if is_money else "float64"
            yield (
                f"{cell_at(block, column, row)} is read with a decimal point. If the point marks thousands, "
                + column.advice(f"pass --decimal-comma; if not, --type COLUMN={kind}.")
            )


def _floats(cells: Cells, *, printed: bool = False) -> pa.Array:
    return numbers.parse_number(cells.bare, pa.float64(), printed=printed)


def _spelled(cells: Cells, pattern: str) -> pa.Array:
    """A number in JSON or a spreadsheet has no spelling of its own."""
    found = matches(cells.bare, pattern)
    return found if cells.literal is None else pc.and_not(found, cells.literal)


def _thousands_after_points(cells: Cells, *, is_likely: bool) -> int | None:
    is_grouped = _spelled(cells, rf"\D*{numbers.MAYBE_GROUPED}[^\d%]*")
    is_small = matches(cells.bare, r"\D*\d{1,3}\D*")
    if not is_grouped.true_count or pc.or_(is_grouped, is_small).false_count:
        return None
    # A program that writes 12.500 for twelve and a half would write 870.000 too.
    is_uneven = is_small.true_count and pc.and_(is_grouped, pc.ends_with(cells.bare, "0")).true_count
    return int(pc.index(is_grouped, True).as_py()) if is_likely or is_uneven else None
