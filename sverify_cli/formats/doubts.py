"""Columns that are read without fault, but probably not as their writer meant.

All but the check of currencies look only at a file's first rows, which costs nothing on a large one.
"""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.formats.columns import Column
from sverify_cli.formats.grid import Block
from sverify_cli.formats.misfits import cell_at, cells_of
from sverify_cli.values import numbers
from sverify_cli.values.amounts import CURRENCY
from sverify_cli.values.cells import Cells, matches
from sverify_cli.values.locale import Locale
from sverify_cli.values.readings import first_misfit

SAMPLE = 2000


def column_doubts(column: Column, block: Block, locale: Locale, *, is_new: bool) -> Iterator[str]:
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
            kind = "'decimal(38,3)'" if is_money else "float64"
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


def currencies(column: Column, block: Block) -> dict[str, int]:
    """The symbols in a column of money, each with the first row that has it."""
    found = pc.struct_field(pc.extract_regex(cells_of(block, column).bare, f"(?P<symbol>{CURRENCY})"), 0)
    return {symbol: pc.index(found, symbol).as_py() for symbol in found.drop_null().unique().to_pylist()}
