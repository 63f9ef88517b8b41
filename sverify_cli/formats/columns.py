"""Matching a file's columns to a table's, and choosing how each may be read."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import pyarrow as pa

from sverify_cli.errors import Refused
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Grid
from sverify_cli.formats.names import names_in
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.parquet_quirks import UNNAMED_INDEX, first_days, has_first_days, period_of
from sverify_cli.formats.target import Target, matched
from sverify_cli.rows.conversion import ConversionError
from sverify_cli.rows.types import find_column, is_number, plain_type, require_columns, type_name
from sverify_cli.values.amounts import money_ladder, percent_ladder
from sverify_cli.values.cast import exact_cast, padded_cast, same_kind, through_text, with_fields_of
from sverify_cli.values.cells import Cells
from sverify_cli.values.infer import TEXT, growing_ladder, inferred_ladder
from sverify_cli.values.locale import Locale, stored_ladder
from sverify_cli.values.readings import Candidates, Reading
from sverify_cli.values.type_names import parse_type

_AMOUNTS = {"money": money_ladder, "percent": percent_ladder}


@dataclass
class Column:
    name: str
    name_in_file: str | None
    """None if the file lacks it, and it is all NULL."""
    ladder: Candidates
    layouts: list[pa.Field]
    """Declared fields, of which the first that has the type read is kept."""
    is_declared: bool = False
    is_typed: bool = False
    """Whether the file brings its type."""
    amount: str | None = None
    """`money` or `percent`."""
    example: str | None = None
    """Where the cell is that the current rung's remark is about."""

    @property
    def type(self) -> pa.DataType:
        return self.ladder[0].type

    @property
    def field(self) -> pa.Field:
        fitting = (field.with_name(self.name) for field in self.layouts if plain_type(field.type) == self.type)
        return next(fitting, pa.field(self.name, self.type))

    def advice(self, text: str) -> str:
        """Advice with this column's name in place of COLUMN, ready for a shell."""
        return re.sub(r"COLUMN(=\w+(?:\([\d,]+\))?)?", lambda found: shlex.quote(self.name + (found[1] or "")), text)


def plan_columns(grid: Grid, target: Target, options: ReadOptions, locale: Locale, findings: Findings) -> list[Column]:
    in_file = matched(grid, target, options, findings)
    declared = {
        name: parse_type(kind)
        for names, kind in options.types.items()
        for name in require_columns(names, list(in_file), "--type")
    }
    amounts = _amounts(list(in_file), target, options)
    inferred = inferred_ladder(locale, nested=grid.delimiter is None)
    columns = []
    for name, name_in_file in in_file.items():
        stored = target.field(name)
        own = None if name_in_file is None else grid.field(name_in_file)
        kind, amount = declared.get(name), amounts.get(name)
        if (
            kind is None
            and options.all_text
            and not amount
            and stored is None
            and (own is None or target.layout is None)
        ):
            kind = pa.string()
        if stored is not None and not target.may_change and kind not in (None, plain_type(stored.type)):
            raise _other_type(f"--type makes column {name!r} {type_name(kind)}", stored, target)
        is_typed = own is not None and not (amount and plain_type(own.type) == pa.string())
        if is_typed:
            ladder = _typed_ladder(kind, own, grid.other_types.get(name_in_file or "", ()), stored, target)
            _note_pandas(grid, own, ladder[0].type, stored is None and kind is None, findings)
        elif amount:
            ladder = _amount_ladder(amount, name, kind, stored, target, locale)
        else:
            ladder = _text_ladder(kind, stored, target, locale, inferred)
        layouts = [field for field in (own, stored) if field is not None]
        columns.append(Column(name, name_in_file, ladder, layouts, kind is not None, is_typed, amount))
    return columns


def _amounts(names: list[str], target: Target, options: ReadOptions) -> dict[str, str]:
    """A column that is only remembered need not be there, and may since have become text."""
    found: dict[str | None, str] = {}
    numeric = [name for name in names if (stored := target.field(name)) is None or is_number(plain_type(stored.type))]
    for amount in _AMOUNTS:
        remembered = (name for item in options.habits.get(amount, ()) for name in names_in(item))
        found |= {find_column(name, numeric): amount for name in remembered}
    for amount in _AMOUNTS:
        found |= dict.fromkeys(require_columns(getattr(options, amount), names, f"--{amount}"), amount)
    return {name: amount for name, amount in found.items() if name is not None}


def _amount_ladder(
    amount: str, name: str, declared: pa.DataType | None, stored: pa.Field | None, target: Target, locale: Locale
) -> Candidates:
    ladder = _AMOUNTS[amount]
    if declared is not None:
        return ladder(declared, locale) if is_number(declared) else stored_ladder(declared, locale)
    if stored is None:
        return ladder(None, locale)
    kept = ladder(kind, locale) if is_number(kind := plain_type(stored.type)) else ()
    if not kept and not target.may_change:
        raise _other_type(f"--{amount} makes column {name!r} a number", stored, target)
    return (*kept, *ladder(None, locale)) if target.may_change else kept


def _text_ladder(
    declared: pa.DataType | None, stored: pa.Field | None, target: Target, locale: Locale, inferred: Candidates
) -> Candidates:
    if declared is not None:
        return stored_ladder(declared, locale)
    if stored is None:
        return inferred
    kept = stored_ladder(kind := plain_type(stored.type), locale)
    if target.may_change and kind != TEXT.type:
        return (*kept, *inferred)
    return (*kept, *growing_ladder(kind, locale)[1:]) if target.may_grow else kept


def _typed_ladder(
    declared: pa.DataType | None, own: pa.Field, others: Sequence[pa.DataType], stored: pa.Field | None, target: Target
) -> Candidates:
    own_types = [plain_type(own.type), *others]
    stored_type = None if stored is None else plain_type(stored.type)
    frequency = period_of(own)
    if frequency and has_first_days(frequency) and not is_number(declared or stored_type or pa.date32()):
        kind = declared or stored_type or pa.date32()
        return (Reading(kind, lambda cells: through_text(_first_days(cells, frequency), kind)),)
    if declared is not None:
        return (Reading(declared, partial(_as_declared, kind=declared)),)

    def reading(kind: pa.DataType, cast: Callable[[pa.Array, pa.DataType], pa.Array] = padded_cast) -> Reading:
        return Reading(kind, lambda cells: cast(cells.values, kind))

    as_they_are = tuple(reading(reduce(with_fields_of, own_types, kind)) for kind in own_types)
    if stored_type is None:
        return as_they_are
    kept = reading(stored_type, exact_cast)
    if target.may_change:
        return (kept, *as_they_are) if same_kind(own_types[0], stored_type) else as_they_are
    return (kept, reading(reduce(with_fields_of, own_types, stored_type))) if target.may_grow else (kept,)


def _first_days(cells: Cells, frequency: str) -> pa.Array:
    if cells.values.type != pa.int64():
        raise ConversionError
    return first_days(cells.values, frequency)


def _as_declared(cells: Cells, kind: pa.DataType) -> pa.Array:
    return (exact_cast if same_kind(cells.values.type, kind) else through_text)(cells.values, kind)


def _note_pandas(grid: Grid, own: pa.Field, kind: pa.DataType, is_new: bool, findings: Findings) -> None:
    if is_new and re.fullmatch(UNNAMED_INDEX, own.name):
        findings.note(
            "index",
            f"{grid.label} has the column {own.name!r}, which is pandas' numbering of the rows and may be gone "
            f"from the next file. Pass --drop {own.name} to leave it out.",
        )
    if is_new and (frequency := period_of(own)) and is_number(kind):
        findings.note(
            f"period {own.name}",
            f"{grid.label}, column {own.name!r} holds pandas periods ({frequency}), and is read as their counts since "
            f"1970. Write it with .dt.to_timestamp(), or pass --type {shlex.quote(own.name)}=int64 to keep the counts.",
        )


def _other_type(subject: str, stored: pa.Field, target: Target) -> Refused:
    was = type_name(plain_type(stored.type))
    return Refused(f"{subject}, but the table has {was}. If this is meant, {target.schema_cure}.", "schema-change")
