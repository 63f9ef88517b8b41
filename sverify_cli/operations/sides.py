"""The two sides of `diff`: what each word stands for, and its rows."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import pyarrow as pa

from sverify_cli.compare.together import ignoring, typed_together
from sverify_cli.connectors.lookup import as_input
from sverify_cli.errors import Refused, UnreadableInput, UsageError
from sverify_cli.events import notice
from sverify_cli.formats.arrow import typed_grid
from sverify_cli.formats.combined import combined_grid
from sverify_cli.formats.delivery import Delivery
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Grid, renamed, with_names_of
from sverify_cli.formats.names import Naming
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.target import Target
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.locations.locate import locate, names_table, require_stdin_once
from sverify_cli.locations.location import Location
from sverify_cli.operations.settings import Settings
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.stream import held
from sverify_cli.rows.types import find_column, require_columns
from sverify_cli.store.data_files import layout_of
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.store.names import NAME, parse_reference
from sverify_cli.words import FilePath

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
            source.tell_partial()
            return grid if grid.names else None
        grid = typed_grid(self.label, source.schema, source.to_batches, len(source))
        return renamed(grid, naming.changed(grid.names))

    def side(self, rows: Bag) -> Side:
        return Side(self.label, rows, dropped=self.options.drop)

    def like(self, version: Side, entry: Entry, key: Sequence[str], ignore: Sequence[str]) -> Side:
        """As `replace --allow-schema-change` would read it, but nothing is in doubt in the columns to `ignore`."""
        options, layout = self.options.over(entry.read_options), layout_of(entry.contents)
        with self.findings.reading(options):
            if (grid := self.grid(options, Target(layout, key=key, rows=lambda: version.rows))) is None:
                return self.side(MemoryBag.empty(version.rows.schema))
            unmatched = [name for name in grid.names if not find_column(name, layout.names)]
            ignored = require_columns(ignore, layout.names + unmatched, "--ignore")
            layout = pa.schema(
                [each.with_type(pa.string()) if each.name in ignored else each for each in layout], layout.metadata
            )
            target = Target(layout, may_change=True, key=key, rows=lambda: version.rows)
            return self.side(TypedRows(grid, target, ignoring(options, grid, ignored), self.findings).feed(held))


def read_sides(
    project: ProjectDirectory,
    old: Comparable,
    new: Comparable,
    options: SidesOptions,
    ignore: Sequence[str],
    key: Sequence[str] | None,
) -> Sequence[Side]:
    old_options, new_options = options if isinstance(options, tuple) else (options, options)
    if old_options.rejects is not None or new_options.rejects is not None:
        raise UsageError(
            "`diff` does not take --rejects, which would leave rows out of the comparison.", hint="Mend the file."
        )
    require_stdin_once(each for each in (old, new) if isinstance(each, str))

    def versions() -> list[Side | None]:
        heads: dict[str, Entry] = {}
        return [_version(project, word, heads) for word in (old, new)]

    before, after = project.at_one_moment(versions)
    sides = [before or _Given(old, "old", old_options), after or _Given(new, "new", new_options)]
    files = [each for each in sides if isinstance(each, _Given)]
    try:
        for version in sides:
            if isinstance(version, Side) and (entry := version.entry):
                return [
                    each if isinstance(each, Side) else each.like(version, entry, key or version.key, ignore)
                    for each in sides
                ]
        return _files(files, key or (), ignore)
    except (Refused, UnreadableInput) as error:  # No write was turned down: a check could not be made.
        hint = f"{error.hint}\n  {_ONE_SIDE}" if error.hint and len(files) > 1 else error.hint
        raise UnreadableInput(error.problem, error.code, hint=hint) from None


def _version(project: ProjectDirectory, word: Comparable, heads: dict[str, Entry]) -> Side | None:
    """A bare name that is no file is taken for a table too, so that a misspelt one gets a suggestion."""
    if not isinstance(word, str) or not (tables := project.names()):
        return None
    is_bare = NAME.fullmatch(word.partition("@")[0]) and "." not in word and not os.path.lexists(word)
    if not (names_table(word, tables) or is_bare):
        return None
    from sverify_cli.store.table import DiskTable

    name, wanted = parse_reference(word)
    table = DiskTable(project, project.log(name).name)
    # Two versions of one table count from the same head, whatever is committed meanwhile.
    entry = table.log.at(wanted, heads.setdefault(name, table.log.head()))
    return Side(f"{name}@v{entry.version}", table.rows(entry), entry, list(Settings.of(table.log).key))


def _files(files: Sequence[_Given], key: Sequence[str], ignore: Sequence[str]) -> Sequence[Side]:
    with ExitStack() as stack:
        for file in reversed(files):
            stack.enter_context(file.findings.reading(file.options))
        grids = [file.grid(file.options, Target(key=key)) for file in files]
        if not (present := list(filter(None, grids))):
            raise UnreadableInput(f"neither {files[0].label} nor {files[1].label} has columns.", hint="Check both.")
        # A side that has no columns takes the other's.
        old, new = (grid or replace(present[0], blocks=lambda: iter(()), lines=None) for grid in grids)
        new = with_names_of(new, old.names)
        bags = typed_together(
            (old, files[0].options, files[0].findings), (new, files[1].options, files[1].findings), key, ignore
        )
    if len(present) == len(files):
        _note_shared_options(files, present)
    return [file.side(rows) for file, rows in zip(files, bags, strict=True)]


def _note_shared_options(files: Sequence[_Given], grids: Sequence[Grid]) -> None:
    """An option that was meant for one file can change the other's rows without any error."""
    old, new = (file.options for file in files)
    both = " and ".join(file.label for file in files)
    if old.skip_footer and old.skip_footer == new.skip_footer:
        footers = {file.findings.learned.get("footer_label") for file in files} - {None}
        if len(footers) > 1:
            notice(f"--skip-footer left out the last line(s) of both {both}, though they are not alike. {_ONE_SIDE}")
    if old.decimal_comma and new.decimal_comma and len({grid.delimiter for grid in grids} - {None}) > 1:
        notice(f"--decimal-comma reads 1.234 as 1234 in both {both}, though their separators differ. {_ONE_SIDE}")
