"""What a file's rows must become, and which of its columns is which of the table's."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import Refused, listed, suggestion
from sverify_cli.formats.grid import Grid
from sverify_cli.formats.header import ROW_OR_HEADER, has_values
from sverify_cli.formats.names import Naming
from sverify_cli.formats.options import ReadOptions
from sverify_cli.rows.bag import Bag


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
    def fields(self) -> dict[str, pa.Field]:
        return {field.name: field for field in self.layout or ()}

    @property
    def names(self) -> list[str]:
        return list(self.fields)

    def values(self, name: str) -> Iterator[pa.Array]:
        """Those that the table has in a column."""
        if self.table is not None and name in self.table.schema.names:
            yield from (batch.column(0) for batch in self.table.batches([name]))

    @cached_property
    def table(self) -> Bag | None:
        return self.rows() if self.rows else None

    def never_had_value(self, name: str) -> bool:
        is_known = self.may_type_empty and self.table is not None and name in self.table.schema.names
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


class SchemaChange(Refused):
    code = "schema-change"


def resulting_names(grid: Grid, target: Target, options: ReadOptions) -> list[str]:
    """In their order. Those that the grid lacks are all NULL."""
    known, may_add = {*target.names, *target.ignored}, target.may_change or target.may_grow
    if target.layout is None:
        return grid.names
    in_file = dict.fromkeys(grid.names)
    missing = [name for name in target.names if name not in in_file]
    extra = [name for name in in_file if name not in known]
    if grid.layout is None and len(extra) == len(missing) == len(target.names) and not options.header:
        pairs = zip(missing, extra, strict=True)
        is_held = any(len(cell) > 1 and target.count_held(name, pa.array([cell])) for name, cell in pairs)
        if is_held or (has_values(extra) and not target.may_change):
            problem = f"has other columns than the table, and they look like a row: {','.join(extra)!r:.200}"
            raise SchemaChange(f"{grid.label} {problem}.", hint=ROW_OR_HEADER)
    filled = []
    if options.fill_missing and len(missing) < len(target.names):
        filled = [name for name in missing if name not in target.required and Naming(options, ()).changed([name])]
        missing = [name for name in missing if name not in filled]
    if filled and (new := [name for name in extra if name not in options.rename.values()]):
        flags = " ".join([*(_rename_flag(name, [name]) for name in new), *([] if may_add else ["--allow-new-columns"])])
        raise SchemaChange(
            f"{grid.label} lacks {listed(filled)}, which would be all NULL, and has the new {listed(new)}.",
            hint=f"If a column was renamed, pass {_rename_flag(new[0], filled)}; if not, {flags} confirms what is new.",
        )
    if not target.may_change and (missing or (extra and not target.may_grow)):
        raise _other_columns(grid, target, missing, extra)
    in_order = [name for name in target.names if name in in_file or (name in filled and not target.is_patch)]
    keeps_order = [name for name in in_file if name in target.fields] == in_order
    if (extra or missing) and in_file.keys() >= set(in_order) and (target.may_change or keeps_order):
        return list(in_file)
    return [*in_order, *extra]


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
        keys = " ".join(f"--key {shlex.quote(name)}" for name in present)
        cure = f"To delete rows by these columns alone, pass {keys}"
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
    hint = f"{suggestion(extra[0], missing) if extra else ''} {cure}.".lstrip()
    return SchemaChange(f"{grid.label} has other columns than the table: it {' and '.join(faults)}.", hint=hint)


def _rename_flag(extra: str, missing: Sequence[str]) -> str:
    return f"--rename {shlex.quote(f'{extra}={missing[0]}')}" if len(missing) == 1 else "--rename OLD=NEW"
