"""A value that does not fit its column: what to say of it, and setting its row aside."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from sverify_cli.errors import Refused, SverifyError, UnreadableInput
from sverify_cli.formats.columns import Column
from sverify_cli.formats.footer import is_total
from sverify_cli.formats.grid import REPEATED_HEADER, SET_ASIDE, Block, Reject
from sverify_cli.formats.target import Target
from sverify_cli.rows.buffers import Ints, is_nested
from sverify_cli.rows.types import is_number, type_name
from sverify_cli.values import numbers
from sverify_cli.values.cells import Cells, matches
from sverify_cli.values.infer import growing_ladder
from sverify_cli.values.locale import Locale
from sverify_cli.values.near_misses import MONEY, PERCENT, SERIAL
from sverify_cli.values.readings import Candidates, first_failure, narrowed
from sverify_cli.values.render import as_json, for_people, shown

# Finding them costs a few calls each, and a column with this many, unbroken by any that fit, has simply changed.
_MOST_IN_A_ROW = 1000


def cells_of(block: Block, column: Column) -> Cells:
    cells = block.columns.get(column.name_in_file or "")
    return Cells(pa.nulls(len(block), pa.string())) if cells is None else cells


def cell_at(block: Block, column: Column, row: int) -> str:
    return f"{block.place(row)}, {_named_value(block, column, row)}"


def _named_value(block: Block, column: Column, row: int) -> str:
    return f"column {column.name!r}: {shown(cells_of(block, column).values.slice(row, 1))[0]}"


def misfit_error(column: Column, block: Block, target: Target, locale: Locale) -> SverifyError:
    """The reading that gets furthest is the one that the file meant, so its first misfit is the real one."""
    cells, kind = cells_of(block, column), column.type
    row = max(first_failure(reading.parse, cells) or 0 for reading in column.ladder)
    own = f" is {type_name(cells.values.type)} and" if column.is_typed else ""
    fault = f"{cell_at(block, column, row)}{own} does not fit {type_name(kind)}"
    failure = UnreadableInput if column.is_declared or target.field(column.name) is None else Refused
    if cure := None if column.is_typed else _sure_cure(column, block, row, target, locale):
        return failure(f"{fault}. {cure}.", "value-does-not-fit")
    fault += ". Correct the value"
    if not column.is_typed:
        cell = cells.bare.slice(row, 1)
        if pa.types.is_temporal(kind):
            is_serial = matches(cell, SERIAL).true_count
            fault += ", or describe it with --date-format" + " excel" * is_serial
            if is_serial and pa.types.is_date(kind) and matches(cell, r".*\.0*[1-9]\d*").true_count:
                fault += column.advice(" and, since it has a time of day, --type COLUMN=timestamp")
        elif column.amount == "percent":
            fault += ": all of a column, or none, must have the percent sign"
        elif is_number(kind) and locale.decimal_comma:
            fault += " (commas mark decimals here)"
        elif is_number(kind) and locale.commas_usual and matches(cell, r"-?\d[\d,]*,\d{3}\.\d+").true_count:
            fault += " (earlier files had decimal commas), or pass --forget-options"
        elif is_number(kind) and not column.amount and matches(cell, f"{PERCENT}|{MONEY}").true_count:
            fault += column.advice(f", or pass --{'percent' if matches(cell, PERCENT).true_count else 'money'} COLUMN")
        fault += ". If it means a missing value, pass it as --null"
    fault += f"; {SET_ASIDE}"
    if column.is_declared:
        cure = "Or choose another --type"
    elif failure is UnreadableInput:
        cure = column.advice("Or keep the column as text with --type COLUMN=string")
    else:
        cure = f"If the column has changed, {target.schema_cure}"
    return failure(f"{fault}. {cure}.", "value-does-not-fit")


def _sure_cure(column: Column, block: Block, row: int, target: Target, locale: Locale) -> str | None:
    """Where the cause is plain, a change of schema would only store the fault."""
    cells = cells_of(block, column)
    if row in block.strays:
        return f"The line {block.strays[row]}"
    if cells.values[row].as_py() == column.name_in_file:
        return f"The row {REPEATED_HEADER}"
    label, *others = block.texts(row)
    is_first = cells is next(iter(block.columns.values()))
    is_worded = bool(others) and is_first and re.match(r"[^\W\d]{3,}(?:[ :]|$)", label)
    is_sum = is_total([label, *others])
    if (is_sum or is_worded) and row > 0 and (count := block.footer_from(row)):
        later = (cells.slice(each, each + 1) for each in range(row + 1, len(block)))
        if not any(cell.bare.null_count == 0 and narrowed(column.ladder, cell) for cell in later):
            return f"The line looks like a footer. If it is one, pass --skip-footer {count}; if not, {SET_ASIDE}"
    if is_sum or (is_worded and not any(others)):
        return f"The line looks like a subtotal or a heading: {SET_ASIDE}"
    if is_number(column.type) and matches(cells.bare.slice(row, 1), numbers.ROUNDED).true_count:
        return "A spreadsheet has rounded it, and its last digits are lost. Ask for a file that was not saved from one"
    if cells.has_fractions and _is_about_separators(cells.bare.slice(row, 1), column.type, locale):
        return (
            "Where commas mark decimals, a database's number such as 1.234 may be a fraction or a thousand. "
            "Correct the column there, or select it as it is meant with --query"
        )
    if is_nested(column.type) and not target.is_batch and narrowed(growing_ladder(column.type, locale), cells):
        return "It has a new key: pass --allow-new-columns to add it"
    return None


def _is_about_separators(cell: pa.Array, kind: pa.DataType, locale: Locale) -> bool:
    """Either kind of cell can be the first misfit, though 1.234 may also have too many places for its type."""
    has_room = locale.decimal_comma or pa.types.is_floating(kind)
    spellings = r"-?[\d.]*\d,\d+" + f"|{numbers.MAYBE_GROUPED}" * has_room
    return is_number(kind) and bool(matches(cell, spellings).true_count)


def sifted(block: Block, columns: Sequence[Column], ladders: dict[str, Candidates]) -> Block:
    """The block without its stray rows, and the rows with a cell that fits no rung of its column's ladder."""
    reasons = {row: f"it {stray.what}" for row, stray in block.strays.items() if stray.is_rejected}
    for column in columns:
        for row in misfit_rows(ladders[column.name], cells_of(block, column)):
            reasons.setdefault(row, f"{_named_value(block, column, row)} does not fit {type_name(column.type)}")
    if not reasons:
        return block
    text = block.text or (lambda row: _as_object(block, row))
    kept = np.delete(np.arange(len(block)), list(reasons))
    return replace(
        block,
        columns={name: cells.take(kept) for name, cells in block.columns.items()},
        place=lambda row: block.place(kept[row]),
        text=lambda row: text(kept[row]),
        rejects=[*block.rejects, *(Reject(block.place(row), reason, text(row)) for row, reason in reasons.items())],
        strays={int(kept.searchsorted(row)): what for row, what in block.strays.items() if row not in reasons},
    )


def misfit_rows(ladder: Candidates, cells: Cells) -> list[int]:
    """Found by halving, among the distinct values. None, if it is the column that does not fit."""
    if narrowed(ladder, cells):
        return []
    kind = cells.values.type
    codes: Ints = np.arange(len(cells))
    if kind == pa.string() and cells.literal is None:
        codes = cells.values.dictionary_encode("encode").indices.to_numpy()
    distinct = cells.take(np.unique(codes, return_index=True)[1])
    bad: list[int] = []
    spans = [(0, len(distinct))]
    while spans:
        start, stop = spans.pop()
        if narrowed(ladder, distinct.slice(start, stop)):
            continue
        if stop - start > 1:
            spans += [((start + stop) // 2, stop), (start, (start + stop) // 2)]
            continue
        bad.append(start)
        if len(bad) >= _MOST_IN_A_ROW and bad[-_MOST_IN_A_ROW] == start + 1 - _MOST_IN_A_ROW:
            return []
    return list(map(int, np.flatnonzero(np.isin(codes, bad))))


def _as_object(block: Block, row: int) -> str:
    values = {name: for_people(cells.values.slice(row, 1), as_json)[0] for name, cells in block.columns.items()}
    return "{" + ",".join(f"{json.dumps(name, ensure_ascii=False)}:{value}" for name, value in values.items()) + "}"
