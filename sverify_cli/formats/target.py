"""What a file's rows must become, and which of its columns is which of the table's."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import Refused, UnreadableInput, listed, suggestion
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Grid
from sverify_cli.formats.header import ROW_OR_HEADER, has_values
from sverify_cli.formats.names import Naming, columns_among
from sverify_cli.formats.options import ReadOptions
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.types import find_column


@dataclass(frozen=True)
class Target:
    """With no layout, the file decides."""

    layout: pa.Schema | None = None
    may_change: bool = False
    may_grow: bool = False
    """Columns and nested keys may be added."""
    ignored: Sequence[str] = ()
    """Columns that the file may have besides."""
    required: Sequence[str] = ()
    """Columns that `--fill-missing` cannot stand in for."""
    is_batch: bool = False
    """The rows are only some of the table's, so `replace` would lose the others."""
    is_patch: bool = False
    """Under `--fill-missing`, an absent column is left out instead of NULL."""
    is_deletion: bool = False
    """The rows are to be deleted, for which a key would do."""
    key: Sequence[str] = ()
    """As `--key` gives it. No two of its values may be read as one."""
    partition: Sequence[str] = ()
    """As `--partition` gives it. Nor may two of these."""
    rows: Callable[[], Bag] | None = None
    """The table as it is now. What it holds settles some cells, so that its own snapshot reads back."""
    may_type_empty: bool = True
    """A text column that never had a value may take the type of its first ones."""

    @cached_property
    def _fields(self) -> dict[str, pa.Field]:
        return {field.name: field for field in self.layout or ()}

    @property
    def names(self) -> list[str]:
        return list(self._fields)

    def field(self, name: str) -> pa.Field | None:
        return self._fields.get(name)

    def key_among(self, names: Sequence[str]) -> list[str]:
        return columns_among(self.key, names)

    def values(self, name: str) -> Iterator[pa.Array]:
        """Those that the table has in a column."""
        rows = self._rows
        if rows is not None and name in rows.schema.names:
            yield from (batch.column(0) for batch in rows.batches([name]))

    @cached_property
    def _rows(self) -> Bag | None:
        return self.rows() if self.rows else None

    def never_had_value(self, name: str) -> bool:
        is_known = self.may_type_empty and self._rows is not None and name in self._rows.schema.names
        return is_known and all(each.null_count == len(each) for each in self.values(name))

    def count_held(self, name: str, values: pa.Array) -> int:
        """How many of these values the table has in a column."""
        missing = values = values.drop_null()
        for stored in self.values(name):
            if not len(missing) or stored.type != values.type:
                break
            missing = missing.filter(pc.invert(pc.is_in(missing, stored)))
        return len(values) - len(missing)

    @property
    def schema_cure(self) -> str:
        if self.is_batch:
            return "first change the schema with a whole delivery and `replace --allow-schema-change`"
        return "`replace --allow-schema-change` accepts a new schema"


def matched(grid: Grid, target: Target, options: ReadOptions, findings: Findings) -> dict[str, str | None]:
    """Each resulting column's name in the file, in the resulting order. None stands for a column of NULLs."""
    known = {*target.names, *target.ignored}
    unclaimed = list(known - set(grid.names))
    in_file: dict[str, str | None] = {}
    for name_in_file in grid.names:
        name = name_in_file if name_in_file in known else find_column(name_in_file, unclaimed) or name_in_file
        if name in in_file:
            both = listed([in_file[name] or "", name_in_file])
            raise UnreadableInput(
                f"{grid.label}: the columns {both} both match {name!r}.", hint="Leave one out with --drop."
            )
        in_file[name] = name_in_file
    if target.layout is None:
        return in_file

    may_add = target.may_change or target.may_grow
    for name in (name for name in grid.optional if name in in_file and name not in known and not may_add):
        del in_file[name]
        findings.note(
            "index",
            f"{grid.label} keeps a column {name!r} as pandas' index, which the table lacks, so it is left out. "
            f"`replace --allow-new-columns` adds it, and --drop {shlex.quote(name)} keeps it out.",
        )
    missing = [name for name in target.names if name not in in_file]
    extra = [name for name in in_file if name not in known]
    if grid.layout is None and len(extra) == len(missing) == len(target.names) and not options.header:
        is_held = any(target.count_held(name, pa.array([cell])) for name, cell in zip(missing, extra, strict=True))
        if is_held or (has_values(extra) and not target.may_change):
            raise Refused(
                f"{grid.label} has other columns than the table, and they look like a row: {','.join(extra)!r:.200}.",
                "schema-change",
                hint=ROW_OR_HEADER,
            )
    if options.fill_missing and len(missing) < len(target.names):
        dropped = set(missing) - Naming(options, ()).changed(missing).keys()
        filled = [name for name in missing if name not in target.required and name not in dropped]
        missing = [name for name in missing if name not in filled]
        if filled and (new := [name for name in extra if name not in options.rename.values()]):
            confirmed = " ".join(_rename_flag(name, [name]) for name in new) + (
                "" if may_add else " --allow-new-columns"
            )
            raise Refused(
                f"{grid.label} lacks {listed(filled)}, which would be all NULL, and has the new {listed(new)}.",
                "schema-change",
                hint=f"If a column was renamed, pass {_rename_flag(new[0], filled)}; "
                f"if not, {confirmed} confirms what is new.",
            )
        in_file |= dict.fromkeys(() if target.is_patch else filled)
    if not target.may_change and (missing or (extra and not target.may_grow)):
        raise _other_columns(grid, target, missing, extra)
    in_order = [name for name in target.names if name in in_file]
    keeps_order = [name for name in in_file if target.field(name) is not None] == in_order
    if (extra or missing) and None not in in_file.values() and (target.may_change or keeps_order):
        return in_file
    return {name: in_file[name] for name in (*in_order, *extra)}


def _other_columns(grid: Grid, target: Target, missing: list[str], extra: list[str]) -> Refused:
    faults = [f"{label} {listed(names)}" for label, names in (("lacks", missing), ("has the new", extra)) if names]
    drop = " ".join(f"--drop {shlex.quote(name)}" for name in extra[:5])
    if extra and [name.strip('"') for name in extra] == missing:
        cure = "Its header is in quotes, which --quote none takes for text. Pass --quote double"
    elif lacking := [name for name in missing if name in target.required and not extra]:
        cure = f"A row cannot be told without {listed(lacking)}"
    elif missing and extra:
        cure = f"If a column was renamed, pass {_rename_flag(extra[0], missing)}. Otherwise, {target.schema_cure}"
    elif missing and target.is_deletion and (present := [name for name in target.names if name not in missing]):
        cure = (
            f"To delete rows by these columns alone, pass {' '.join(f'--key {shlex.quote(name)}' for name in present)}"
        )
    elif missing and target.is_patch:
        cure = "Pass --fill-missing to update only the columns that it has"
    elif missing:
        cure = "Pass --fill-missing to read an absent column, or JSON key, as NULL"
        if not target.is_batch:
            cure += f". If it is gone for good, {target.schema_cure}"
    elif target.is_batch:
        cure = f"Pass {drop} to go without, or first add to the table with a whole delivery and --allow-new-columns"
    else:
        cure = f"Pass --allow-new-columns to add columns, or {drop} to go without; {target.schema_cure} of any kind"
    hint = suggestion(extra[0], missing) if extra else ""
    return Refused(
        f"{grid.label} has other columns than the table: it {' and '.join(faults)}.",
        "schema-change",
        hint=f"{hint} {cure}.".lstrip(),
    )


def _rename_flag(extra: str, missing: Sequence[str]) -> str:
    return f"--rename {shlex.quote(f'{extra}={missing[0]}')}" if len(missing) == 1 else "--rename OLD=NEW"
