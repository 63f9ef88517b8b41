"""Matching a file's columns to a table's, and choosing how each may be read."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from sverify_cli.errors import Refused, UnreadableInput, listed, suggestion
from sverify_cli.formats.grid import Grid
from sverify_cli.formats.options import ReadOptions
from sverify_cli.rows.types import find_column, plain_type, require_columns, type_name
from sverify_cli.values.cast import exact_cast, same_kind, through_text
from sverify_cli.values.infer import TEXT, inferred_ladder
from sverify_cli.values.locale import Locale, stored_ladder
from sverify_cli.values.readings import Ladder, Reading
from sverify_cli.values.type_names import parse_type

SCHEMA_CURE = "`replace --allow-schema-change` accepts a new schema"


@dataclass(frozen=True)
class Target:
    """What the rows must become. With no layout, the file decides."""

    layout: pa.Schema | None = None
    may_change: bool = False
    ignored: Sequence[str] = ()
    """Columns that the file may have besides."""

    @property
    def names(self) -> list[str]:
        return [] if self.layout is None else self.layout.names

    @property
    def is_fixed(self) -> bool:
        return self.layout is not None and not self.may_change


@dataclass
class Column:
    name: str
    name_in_file: str
    ladder: Ladder
    layouts: list[pa.Field]
    """Declared fields, of which the first that has the type read is kept."""
    is_declared: bool
    example: str | None = None
    """Where the cell is that the current rung's remark is about."""

    @property
    def field(self) -> pa.Field:
        kind = self.ladder[0].type
        fitting = (field.with_name(self.name) for field in self.layouts if plain_type(field.type) == kind)
        return next(fitting, pa.field(self.name, kind))


def plan_columns(grid: Grid, target: Target, options: ReadOptions, locale: Locale) -> list[Column]:
    in_file = _matched(grid, target)
    declared = {
        name: parse_type(kind)
        for names, kind in options.types.items()
        for name in require_columns(names, list(in_file), "--type")
    }
    columns = []
    for name, name_in_file in in_file.items():
        stored = target.layout.field(name) if target.layout is not None and name in target.names else None
        own = None if grid.layout is None else grid.layout.field(name_in_file)
        kind = declared.get(name)
        if kind is None and options.all_text and stored is None and (own is None or target.layout is None):
            kind = pa.string()
        if stored is not None and target.is_fixed and kind not in (None, plain_type(stored.type)):
            raise _other_type(f"--type makes column {name!r}", kind, stored)
        if own is None:
            ladder = _text_ladder(kind, stored, target, locale, nested=grid.delimiter is None)
        else:
            ladder = _typed_ladder(kind, own, stored, target)
        layouts = [field for field in (own, stored) if field is not None]
        columns.append(Column(name, name_in_file, ladder, layouts, is_declared=kind is not None))
    return columns


def _matched(grid: Grid, target: Target) -> dict[str, str]:
    """Each resulting column's name in the file, in the resulting order."""
    known = [*target.names, *target.ignored]
    unclaimed = [name for name in known if name not in grid.names]
    in_file: dict[str, str] = {}
    for name_in_file in grid.names:
        name = name_in_file if name_in_file in known else find_column(name_in_file, unclaimed) or name_in_file
        if name in in_file:
            both = listed([in_file[name], name_in_file])
            raise UnreadableInput(f"{grid.label}: the columns {both} both match {name!r}. Rename or remove one.")
        in_file[name] = name_in_file

    missing = [name for name in target.names if name not in in_file]
    extra = [name for name in in_file if name not in known]
    if target.layout is not None and not missing and not extra:
        return {name: in_file[name] for name in target.names}
    if target.is_fixed:
        faults = [f"{label} {listed(names)}" for label, names in (("lacks", missing), ("has the new", extra)) if names]
        hint = suggestion(extra[0], missing) if extra else ""
        raise Refused(
            f"{grid.label} has other columns than the table: it {' and '.join(faults)}.{hint} "
            f"Give it the table's columns (in JSON, each key at least once). If this is meant, {SCHEMA_CURE}.",
            "schema-change",
        )
    return in_file


def _text_ladder(
    declared: pa.DataType | None, stored: pa.Field | None, target: Target, locale: Locale, *, nested: bool
) -> Ladder:
    if declared is not None:
        return stored_ladder(declared, locale)
    kept = () if stored is None else stored_ladder(plain_type(stored.type), locale)
    if kept and (target.is_fixed or kept[0].type == TEXT.type):
        return kept
    return (*kept, *inferred_ladder(locale, nested=nested))


def _typed_ladder(declared: pa.DataType | None, own: pa.Field, stored: pa.Field | None, target: Target) -> Ladder:
    own_type = plain_type(own.type)
    if declared is not None:
        change = exact_cast if same_kind(own_type, declared) else through_text
        return (Reading(declared, lambda cells: change(cells.values, declared)),)
    as_it_is = Reading(own_type, lambda cells: cells.values)
    if stored is None:
        return (as_it_is,)
    stored_type = plain_type(stored.type)
    kept = Reading(stored_type, lambda cells: exact_cast(cells.values, stored_type))
    if target.is_fixed:
        return (kept,)
    return (kept, as_it_is) if same_kind(own_type, stored_type) else (as_it_is,)


def _other_type(subject: str, kind: pa.DataType, stored: pa.Field) -> Refused:
    was = type_name(plain_type(stored.type))
    return Refused(
        f"{subject} {type_name(kind)}, but the table has {was}. If this is meant, {SCHEMA_CURE}.", "schema-change"
    )
