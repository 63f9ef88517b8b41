"""`diff`: what each of its two words stands for, and what makes the one of the other."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import pyarrow as pa

from sverify_cli.compare.difference import (
    Recast,
    compared_columns,
    describe_schema_change,
    followed_by,
    in_common_schema,
    types_of,
)
from sverify_cli.compare.pairing import PairedChange, Tolerance, likely_key, repeated_keys
from sverify_cli.compare.together import File, ignoring, typed_together
from sverify_cli.connectors.lookup import as_input
from sverify_cli.errors import NotFound, Refused, UnreadableInput, UsageError
from sverify_cli.events import notice
from sverify_cli.formats.arrow import typed_grid
from sverify_cli.formats.delivery import Delivery, combined_grid
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Grid, renamed, with_names_of
from sverify_cli.formats.options import ReadOptions, WriteOptions
from sverify_cli.formats.target import Naming, Target
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.locations.locate import locate, names_table, require_stdin_once
from sverify_cli.locations.location import Location
from sverify_cli.operations.changed_rows import ChangedRows, DiffOptions
from sverify_cli.operations.settings import Settings
from sverify_cli.rows.bag import Bag, MemoryBag, held, projected
from sverify_cli.rows.change import Change
from sverify_cli.rows.types import find_column, require_columns
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.store.names import NAME, parse_reference
from sverify_cli.words import FilePath, as_typed

Comparable: TypeAlias = FilePath | Location | pa.Table
"""Only a string can name a table."""
SidesOptions: TypeAlias = ReadOptions | tuple[ReadOptions, ReadOptions]
"""For both sides, or for the old and the new."""

_ONE_SIDE = "A read option applies to both files, unless it is given inside --old-options '...' or --new-options '...'."


@dataclass(frozen=True)
class Side:
    label: str
    rows: Bag
    entry: Entry | None = None
    """None for a file."""
    key: list[str] = field(default_factory=list)
    """The table's standing key."""
    dropped: Sequence[str] = ()
    """What `--drop` was given for it."""
    is_on_cluster: bool = False
    shared: Bag | None = None
    """Rows that both sides were found to have, and that are therefore left out of `rows`."""


class _Given:
    """Rows from outside the project. Pipes are drained when it is made."""

    def __init__(self, given: Comparable, which: str, options: ReadOptions) -> None:
        self.options, self.findings = options, Findings("mend or remove such rows in the file")
        self._source: pa.Table | Delivery | None = given
        self.label = f"the {which} table"
        if not isinstance(given, pa.Table):
            location = given if isinstance(given, Location) else locate(given)
            self._source = None if location.label == os.devnull else Delivery([as_input(location)], self.findings)
            self.label = os.fsencode(location.label).decode(errors="replace")

    def grid(self, options: ReadOptions, target: Target) -> Grid | None:
        """None if it has no columns: /dev/null, or JSON with no rows."""
        source, naming = self._source, Naming(options, target.names)
        if source is None:
            return None
        if isinstance(source, Delivery):
            grid = combined_grid(source, target, options)
            source.require_whole(options.accept)
            return grid if grid.names else None
        grid = typed_grid(self.label, source.schema, source.to_batches, len(source))
        return renamed(grid, naming.changed(grid.names))

    def side(self, rows: Bag, shared: Bag | None = None) -> Side:
        return Side(self.label, rows, dropped=self.options.drop, shared=shared)

    def like(self, version: Side, key: Sequence[str], ignore: Sequence[str]) -> Side:
        """As `replace --allow-schema-change` would read it, but nothing is in doubt in the columns to `ignore`."""
        from sverify_cli.store.data_files import layout_of

        assert version.entry
        options, layout = self.options.over(version.entry.read_options), layout_of(version.entry.contents)
        target = Target(layout, key=key or version.key, rows=lambda: version.rows)
        with self.findings.reading(options):
            if (grid := self.grid(options, target)) is None:
                return self.side(MemoryBag.empty(version.rows.schema))
            unmatched = [name for name in grid.names if not find_column(name, layout.names)]
            ignored = require_columns(ignore, layout.names + unmatched, "--ignore")
            layout = pa.schema(
                [each.with_type(pa.string()) if each.name in ignored else each for each in layout], layout.metadata
            )
            target = replace(target, layout=layout, may_change=True)
            return self.side(TypedRows(grid, target, ignoring(options, grid, ignored), self.findings).feed(held))


def diff(
    project: ProjectDirectory, old: Comparable, new: Comparable, options: DiffOptions, reading: SidesOptions | None
) -> "TableDiff":
    old_options, new_options = reading if isinstance(reading, tuple) else [reading or ReadOptions()] * 2
    if old_options.rejects is not None or new_options.rejects is not None:
        raise UsageError("`diff` does not take --rejects, which would leave rows uncompared.", hint="Mend the file.")
    require_stdin_once(each for each in (old, new) if isinstance(each, str))

    def versions() -> list[Side | None]:
        heads: dict[str, Entry] = {}
        return [_version(project, word, heads) for word in (old, new)]

    before, after = project.at_one_moment(versions)
    sides = [before or _Given(old, "old", old_options), after or _Given(new, "new", new_options)]
    files = [each for each in sides if isinstance(each, _Given)]
    key, ignore = options.key or (), options.ignore
    try:
        if table := before or after:
            before, after = (each if isinstance(each, Side) else each.like(table, key, ignore) for each in sides)
        else:
            before, after = _files(files[0], files[1], key, ignore)
    except (Refused, UnreadableInput) as error:  # No write was turned down: a check could not be made.
        hint = f"{error.hint}\n  {_ONE_SIDE}" if error.hint and len(files) > 1 else error.hint
        raise UnreadableInput(error.problem, error.code, hint=hint) from None
    return TableDiff(before, after, options)


def _version(project: ProjectDirectory, word: Comparable, heads: dict[str, Entry]) -> Side | None:
    """A bare name that is no file is taken for a table too, so that a misspelt one gets a suggestion."""
    if not isinstance(word, str) or not (tables := project.names()):
        return None
    is_bare = NAME.fullmatch(word.partition("@")[0]) and "." not in word and not os.path.lexists(word)
    if not (names_table(word, tables) or is_bare):
        return None
    from sverify_cli.operations.status import tell_if_behind  # Two files have no use for these.
    from sverify_cli.store.table import DiskTable

    tell_if_behind(project, word)
    name, wanted = parse_reference(word)
    table = DiskTable(project, project.log(name).name)
    # Two versions of one table count from the same head, whatever is committed meanwhile.
    entry = table.log.at(wanted, heads.setdefault(name, table.log.head()))
    return Side(f"{name}@v{entry.version}", table.rows(entry), entry, list(Settings.of(table.log).key))


def _files(old: _Given, new: _Given, key: Sequence[str], ignore: Sequence[str]) -> tuple[Side, Side]:
    with new.findings.reading(new.options), old.findings.reading(old.options):
        grids = [file.grid(file.options, Target(key=key)) for file in (old, new)]
        if not (present := grids[0] or grids[1]):
            raise UnreadableInput(f"neither {old.label} nor {new.label} has columns.", hint="Check both.")
        # A side that has no columns takes the other's.
        first, second = (grid or replace(present, blocks=lambda: iter(()), lines=None) for grid in grids)
        second = with_names_of(second, first.names)
        files = File(first, old.options, old.findings, key), File(second, new.options, new.findings, key)
        before, after, shared = typed_together(*files, ignore)
    # An option that was meant for one file can change the other's rows without any error.
    both = f"both {old.label} and {new.label}"
    footers = {each.findings.learned.get("footer_label") for each in (old, new)} - {None}
    if old.options.skip_footer and old.options.skip_footer == new.options.skip_footer and len(footers) > 1:
        notice(f"--skip-footer left out the last line(s) of {both}, though they are not alike. {_ONE_SIDE}")
    separators = {first.delimiter, second.delimiter} - {None}
    if old.options.decimal_comma and new.options.decimal_comma and len(separators) > 1:
        notice(f"--decimal-comma reads 1.234 as 1234 in {both}, though their separators differ. {_ONE_SIDE}")
    return old.side(before, shared), new.side(after, shared)


class TableDiff(ChangedRows):
    """What makes one file or version of another. Its rows are those of a `ChangeSet`."""

    def __init__(self, old: Side, new: Side, options: DiffOptions) -> None:
        self.old, self.new = old.label, new.label
        """Each side's path, or its name and version."""
        self.title, self._sides = f"{self.old} → {self.new}", (old, new)
        if entry := old.entry or new.entry:
            self._write_options = WriteOptions(remembered=entry.read_options)
        lost = [field for field in old.rows.schema if field.name not in new.rows.schema.names]
        names = compared_columns(pa.schema([*new.rows.schema, *lost]), options.ignore)
        old_types, new_types = (types_of(side.rows.schema, names) for side in self._sides)
        self.added_columns = [name for name in names if name not in old_types]
        self.removed_columns = [name for name in names if name not in new_types]
        shared = [name for name in new_types if name in old_types]
        standing = new.key or old.key
        is_by_standing = options.key is None and set(standing) <= set(shared)
        options.require_key(key := standing if is_by_standing else require_columns(options.key or (), names, "--key"))
        for side in self._sides:
            for name in (name for name in key if name not in side.rows.schema.names):
                rename = shlex.quote(f"{find_column(name, side.rows.schema.names) or 'NAME'}={name}")
                hint = f"If it has another name there, pass --rename {rename}."
                if side.entry or side.is_on_cluster:  # Read options do not apply to these.
                    hint = "Choose columns that both sides have."
                raise NotFound(f"--key: {side.label} has no column {name!r}.", "no-column", hint=hint)
        paired = self._compare(names, key, options.tolerance)
        # The order of the columns is no difference, so the old ones are put in the new ones' order.
        schema_change = describe_schema_change({name: old_types[name] for name in shared} | old_types, new_types)
        super().__init__(paired, schema_change, paired.inserts.schema, options)
        if schema_change:
            lone = list(map(as_typed, self.added_columns + self.removed_columns))
            advice = f" To compare only the others, pass --ignore {shlex.quote(','.join(lone))}."
            notice(f"the columns differ: {schema_change}.{advice if lone and shared and paired.change else ''}")

    def _compare(self, names: list[str], key: list[str], tolerance: Tolerance) -> PairedChange:
        sides = in_common_schema(*(side.rows for side in self._sides))
        schema = projected(sides[0].schema, names)
        before, after = (rows if rows.schema == schema else Recast(rows, schema) for rows in sides)
        # A key that an unchanged row has too is no less in doubt, so more than the change is searched.
        repeated = repeated_keys({f"the rows of {self.old}": before, f"the rows of {self.new}": after}, key)
        return PairedChange.of(Change.between(before, after), key, repeated, tolerance)

    def suggested_key(self) -> str | None:
        """A column that is unique on both sides, and would pair some of the deletes and inserts as updates."""
        return likely_key(self._paired.change, [followed_by(side.rows, side.shared) for side in self._sides])

    def _details(self) -> dict[str, str | None]:
        dropped = dict.fromkeys(name for side in self._sides for name in side.dropped)
        return super()._details() | {"Dropped": ", ".join(dropped)}
