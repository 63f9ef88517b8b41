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
from sverify_cli.formats.findings import RejectedKeys
from sverify_cli.formats.grid import Block, Reject
from sverify_cli.rows.buffers import as_mask, is_nested
from sverify_cli.rows.types import ConversionError, is_number, type_name
from sverify_cli.values import numbers
from sverify_cli.values.cells import Cells, matches, nulled
from sverify_cli.values.infer import OR_TEXT, growing_candidates
from sverify_cli.values.locale import CURRENCY, PERCENT
from sverify_cli.values.parse import parse
from sverify_cli.values.readings import Reading, first_failure, narrowed, unfit_rows
from sverify_cli.values.render import as_json, as_text, for_people
from sverify_cli.values.times import SERIAL, SHORT_YEAR, format_flags


def conversion_error(column: Column, block: Block, or_aside: str) -> SverifyError:
    """The reading that gets furthest is the one that the file meant, so its first failure is the real one."""
    cells, target, locale = column.tolerant(column.cells(block)), column.plan.target, column.plan.locale
    row = max(first_failure(reading.parse, cells) or 0 for reading in column.candidates)
    own = f" is {type_name(cells.values.type)} and" if column.is_typed else ""
    problem = f"{block.place(row)}, {column.named_value(block, row)}{own} does not fit {type_name(column.type)}."
    failure = UnreadableInput if column.is_declared or column.stored is None else Refused
    otherwise = f"If the column has changed, {target.schema_cure}"
    if failure is UnreadableInput:
        otherwise = "Or choose another --type" if column.is_declared else column.advice(f"Or pass {OR_TEXT}")
    if column.is_typed:
        hint = f"Correct the value; {or_aside}. {otherwise}"
    elif is_nested(column.type) and not target.is_batch and narrowed(growing_candidates(column.type, locale), cells):
        hint = "It has a new key: pass --allow-new-columns to add it"
    elif _may_be_no_row(column, block, row):
        footer = f"pass --skip-footer {count} if it is the last, or " if (count := block.footer_from(row)) else ""
        hint = f"The line looks like a heading or a footer: {footer}{or_aside}"
    else:
        describe = ", describe it with --date-format" if pa.types.is_temporal(column.type) else ""
        hint = column.advice(_known_cure(column, cells.bare.slice(row, 1), cells.has_fractions)) or (
            f"Correct the value{describe}, or pass it as --null if it means a missing one; {or_aside}. {otherwise}"
        )
    return failure(problem, "value-does-not-fit", hint=f"{hint}.")


def _may_be_no_row(column: Column, block: Block, row: int) -> bool:
    """A word starts the line, and stands alone or at the end. A change of schema would only store such a fault."""
    label, *others = block.texts(row)
    is_worded = column.name == next(iter(block.columns)) and re.match(r"[^\W\d]{3,}(?:[ :]|$)", label)
    return bool(is_worded and others) and (not any(others) or (row > 0 and block.footer_from(row) == 1))


def _known_cure(column: Column, cell: pa.Array, is_from_database: bool) -> str:
    """For a spelling that a flag reads, or that has lost something."""
    cures = {}
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        cures = {
            SHORT_YEAR: f"It does not show its century. Pass {format_flags(cell[0].as_py() or '')}",
            SERIAL: "Pass --date-format excel if it counts days, and --type COLUMN=timestamp for a time of day",
        }
    elif column.amount == PERCENT:
        cures = {".*": "All of a column, or none, must be numbers with a percent sign"}
    elif is_number(column.type):
        cures = {numbers.ROUNDED: "A spreadsheet has rounded it. Ask for a file that was not saved from one"}
        if is_from_database:
            cures[rf"-?[\d.]*\d,\d+|{numbers.MAYBE_GROUPED}"] = (
                "Beside decimal commas, 1.234 may be a fraction or a thousand. Select the column as meant, with --query"
            )
        if not column.amount:
            cures[r".*\d.*%"] = "Pass --percent COLUMN to read it as a fraction"
            cures[rf".*\d.*{CURRENCY}.*|.*{CURRENCY}.*\d.*"] = "Pass --money COLUMN to read it as an amount"
    return next((cure for pattern, cure in cures.items() if matches(cell, pattern).true_count), "")


def sifted(block: Block, columns: Sequence[Column]) -> Block:
    """The block without the rows with a cell that fits none of its column's readings."""
    reasons: dict[int, str] = {}
    for column in columns:
        for row in unfit_rows(column.all_candidates, column.tolerant(column.cells(block))):
            reasons.setdefault(row, f"{column.named_value(block, row)} does not fit {type_name(column.type)}")
    if not reasons:
        return block
    text = block.text or (lambda row: _as_object(block, row))
    keys = {each.name: each.cells(block) for each in columns if each.is_key}

    def key(row: int) -> dict[str, str | None]:
        return {name: for_people(cells.slice(row, row + 1).values, as_text)[0] for name, cells in keys.items()}

    rejects = (Reject(block.place(row), reason, text(row), key(row)) for row, reason in reasons.items())
    return replace(block, text=text).without(reasons, rejects)


def keys_of(rejects: Sequence[Reject], columns: Sequence[Column]) -> RejectedKeys:
    rejects = [each for each in rejects if not each.is_stray]
    found, is_whole = {}, np.ones(len(rejects), np.bool_)
    for column in (column for column in columns if column.is_key):
        reading = Reading(column.type, partial(parse, kind=column.type)) if column.is_typed else column.reading
        text = pa.array([each.key and each.key[column.name] for each in rejects], pa.string())
        cells = Cells(nulled(text, [""]))
        fits = np.isin(np.arange(len(cells)), unfit_rows((reading,), cells), invert=True)
        try:
            found[column.name] = reading.parse(Cells(pc.if_else(fits, cells.values, None)))
        except ConversionError:  # Not one of them fits.
            found[column.name] = pa.nulls(len(cells), column.type)
        is_whole &= as_mask(found[column.name].is_valid())
    return RejectedKeys(pa.table(found).filter(is_whole), [rejects[row].text for row in np.flatnonzero(~is_whole)])


def _as_object(block: Block, row: int) -> str:
    values = {name: for_people(cells.values.slice(row, 1), as_json)[0] for name, cells in block.columns.items()}
    return "{" + ",".join(f"{json.dumps(name, ensure_ascii=False)}:{value}" for name, value in values.items()) + "}"
