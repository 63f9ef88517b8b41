"""A value that does not fit its column: what to say of it, and setting its row aside."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import Refused, SverifyError, UnreadableInput
from sverify_cli.formats.columns import Column
from sverify_cli.formats.footer import is_total
from sverify_cli.formats.grid import Block, Reject
from sverify_cli.formats.target import Target
from sverify_cli.rows.buffers import as_mask, is_nested
from sverify_cli.rows.types import ConversionError, is_number, type_name
from sverify_cli.values import numbers
from sverify_cli.values.amounts import CURRENCY, PERCENT
from sverify_cli.values.cells import Cells, matches, nulled
from sverify_cli.values.date_formats import SERIAL, format_flags
from sverify_cli.values.infer import OR_TEXT, growing_candidates
from sverify_cli.values.locale import Locale
from sverify_cli.values.parse import parse
from sverify_cli.values.readings import COMMA, Reading, first_failure, narrowed, unfit_rows
from sverify_cli.values.render import as_json, as_text, for_people
from sverify_cli.values.times import SHORT_YEAR


def conversion_error(column: Column, block: Block, target: Target, locale: Locale, or_aside: str) -> SverifyError:
    """The reading that gets furthest is the one that the file meant, so its first failure is the real one."""
    cells = column.tolerant(column.cells(block))
    row = max(first_failure(reading.parse, cells) or 0 for reading in column.candidates)
    own = f" is {type_name(cells.values.type)} and" if column.is_typed else ""
    problem = f"{column.cell_at(block, row)}{own} does not fit {type_name(column.type)}."
    failure = UnreadableInput if column.is_declared or column.stored is None else Refused
    if cure := None if column.is_typed else _sure_cure(column, block, row, target, locale, or_aside):
        return failure(problem, "value-does-not-fit", hint=f"{cure}.")
    cure = "Correct the value"
    if not column.is_typed:
        cure += _spelling_cure(column, cells.bare.slice(row, 1), locale)
        cure += ". If it means a missing value, pass it as --null"
    if column.is_declared:
        otherwise = "Or choose another --type"
    elif failure is UnreadableInput:
        otherwise = column.advice(f"Or pass {OR_TEXT}")
    else:
        otherwise = f"If the column has changed, {target.schema_cure}"
    return failure(problem, "value-does-not-fit", hint=f"{cure}; {or_aside}. {otherwise}.")


def _spelling_cure(column: Column, cell: pa.Array, locale: Locale) -> str:
    def is_like(pattern: str) -> bool:
        return bool(matches(cell, pattern).true_count)

    if pa.types.is_temporal(column.type):
        if not is_like(SERIAL):
            return ", or describe it with --date-format"
        if pa.types.is_date(column.type) and is_like(r".*\.0*[1-9]\d*"):
            return column.advice(", or pass --date-format excel and, for its time of day, --type COLUMN=timestamp")
        return ", or pass --date-format excel"
    if column.amount == PERCENT:
        return ": all of a column, or none, must have the percent sign"
    if not is_number(column.type):
        return ""
    if not column.amount and is_like(r".*\d.*") and is_like(f".*%|.*{CURRENCY}.*"):
        return column.advice(", or pass --percent COLUMN" if is_like(".*%") else ", or pass --money COLUMN")
    return " (commas mark decimals here)" if locale.given_mark == COMMA else ""


def _sure_cure(column: Column, block: Block, row: int, target: Target, locale: Locale, or_aside: str) -> str | None:
    """Where the cause is plain, a change of schema would only store the fault."""
    cells = column.cells(block)
    label, *others = block.texts(row)
    is_first = cells is next(iter(block.columns.values()))
    is_worded = bool(others) and is_first and re.match(r"[^\W\d]{3,}(?:[ :]|$)", label)
    is_sum = is_total([label, *others])
    if (is_sum or is_worded) and row > 0 and (count := block.footer_from(row)):
        later = (cells.slice(each, each + 1) for each in range(row + 1, len(block)))
        if not any(cell.bare.null_count == 0 and narrowed(column.candidates, cell) for cell in later):
            return f"The line looks like a footer. If it is one, pass --skip-footer {count}; if not, {or_aside}"
    if is_sum or (is_worded and not any(others)):
        return f"The line looks like a subtotal or a heading: {or_aside}"
    if pa.types.is_temporal(column.type) and matches(cell := cells.bare.slice(row, 1), SHORT_YEAR).true_count:
        return f"It does not show its century. Pass {format_flags(cell[0].as_py())}"
    if is_number(column.type) and matches(cells.bare.slice(row, 1), numbers.ROUNDED).true_count:
        return "A spreadsheet has rounded it, and its last digits are lost. Ask for a file that was not saved from one"
    if cells.has_fractions and _is_about_separators(cells.bare.slice(row, 1), column.type, locale):
        return (
            "Where commas mark decimals, a database's number such as 1.234 may be a fraction or a thousand. "
            "Correct the column there, or select it as it is meant with --query"
        )
    if is_nested(column.type) and not target.is_batch and narrowed(growing_candidates(column.type, locale), cells):
        return "It has a new key: pass --allow-new-columns to add it"
    return None


def _is_about_separators(cell: pa.Array, kind: pa.DataType, locale: Locale) -> bool:
    """Either kind of cell can be the first that fails, though 1.234 may also have too many places for its type."""
    spellings = r"-?[\d.]*\d,\d+"
    if locale.given_mark == COMMA or pa.types.is_floating(kind):
        spellings += f"|{numbers.MAYBE_GROUPED}"
    return is_number(kind) and bool(matches(cell, spellings).true_count)


def sifted(block: Block, columns: Sequence[Column]) -> Block:
    """The block without the rows with a cell that fits none of its column's readings."""
    reasons: dict[int, str] = {}
    for column in columns:
        for row in unfit_rows(column.all_candidates, column.tolerant(column.cells(block))):
            reasons.setdefault(row, f"{column.named_value(block, row)} does not fit {type_name(column.type)}")
    if not reasons:
        return block
    text = block.text or (lambda row: _as_object(block, row))
    keys = {each.name_in_file or "": each.cells(block) for each in columns if each.is_key}

    def key(row: int) -> dict[str, str | None]:
        return {name: for_people(cells.slice(row, row + 1).values, as_text)[0] for name, cells in keys.items()}

    kept = np.delete(np.arange(len(block)), list(reasons))
    return replace(
        block,
        columns={name: cells.take(kept) for name, cells in block.columns.items()},
        place=lambda row: block.place(kept[row]),
        text=lambda row: text(kept[row]),
        rejects=[
            *block.rejects,
            *(Reject(block.place(row), reason, text(row), key(row)) for row, reason in reasons.items()),
        ],
    )


def keys_of(rejects: Sequence[Reject], columns: Sequence[Column]) -> pa.Table:
    """The key of each row that was set aside, where all of it can be read."""
    found, is_whole = {}, np.ones(len(rejects), np.bool_)
    for column in (column for column in columns if column.is_key):
        reading = Reading(column.type, partial(parse, kind=column.type)) if column.is_typed else column.reading
        text = pa.array([each.cells.get(column.name_in_file or "") for each in rejects], pa.string())
        cells = Cells(nulled(text, [""]))
        fits = np.isin(np.arange(len(cells)), unfit_rows((reading,), cells), invert=True)
        try:
            found[column.name] = reading.parse(Cells(pc.if_else(fits, cells.values, None)))
        except ConversionError:  # Not one of them fits.
            found[column.name] = pa.nulls(len(cells), column.type)
        is_whole &= as_mask(found[column.name].is_valid())
    return pa.table(found).filter(is_whole)


def _as_object(block: Block, row: int) -> str:
    values = {name: for_people(cells.values.slice(row, 1), as_json)[0] for name, cells in block.columns.items()}
    return "{" + ",".join(f"{json.dumps(name, ensure_ascii=False)}:{value}" for name, value in values.items()) + "}"
