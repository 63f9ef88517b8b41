"""The two sides of `diff`: what each word stands for, and its rows."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import pyarrow as pa

from sverify_cli.diff.together import typed_together
from sverify_cli.errors import Refused, UnreadableInput, UsageError
from sverify_cli.formats.arrow import typed_grid
from sverify_cli.formats.combined import combined_grid
from sverify_cli.formats.delivery import Delivery
from sverify_cli.formats.file_bag import spooled
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Grid
from sverify_cli.formats.names import Naming
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.reshaping import renamed
from sverify_cli.formats.target import Target
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.locations.locate import locate, names_table, require_stdin_once
from sverify_cli.locations.location import Location
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.types import find_column, require_columns
from sverify_cli.sources.descriptions import Settings
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.disk import DiskTable
from sverify_cli.store.entry import Entry
from sverify_cli.store.layouts import layout_of
from sverify_cli.store.names import NAME, parse_reference
from sverify_cli.words import FilePath

Comparable: TypeAlias = FilePath | Location | pa.Table
"""Only a string can name a table."""


@dataclass(frozen=True)
class Side:
    label: str
    rows: Bag
    entry: Entry | None = None
    """None for a file."""
    key: list[str] = field(default_factory=list)
    """The table's standing key."""


class _Given:
    """Rows from outside the project. Pipes are drained when it is made."""

    def __init__(self, given: Comparable, which: str) -> None:
        self.findings = Findings()
        self._source: pa.Table | Delivery | None = given
        self.label = f"the {which} table"
        if not isinstance(given, pa.Table):
            location = given if isinstance(given, Location) else locate(given)
            self._source = None if location.label == os.devnull else Delivery([location], self.findings)
            self.label = os.fsencode(location.label).decode(errors="replace")

    def grid(self, options: ReadOptions, expected: Sequence[str] = ()) -> Grid | None:
        """None if it has no columns: /dev/null, or JSON with no rows."""
        source, naming = self._source, Naming(options, expected)
        if source is None:
            return None
        if isinstance(source, Delivery):
            grid = combined_grid(source, naming, may_differ=options.fill_missing)
            return grid if grid.names else None
        grid = typed_grid(self.label, source.schema, source.to_batches, source.num_rows)
        return renamed(grid, naming.changed(grid.names))

    def like(self, version: Side, entry: Entry, options: ReadOptions, ignore: Sequence[str]) -> Side:
        """As `replace --allow-schema-change` would read it, but nothing is in doubt in the columns to `ignore`."""
        options, layout = options.over(entry.read_options), layout_of(entry.contents)
        with self.findings.reading(options):
            if (grid := self.grid(options, layout.names)) is None:
                return Side(self.label, MemoryBag.empty(version.rows.schema))
            unmatched = [name for name in grid.names if not find_column(name, layout.names)]
            ignored = require_columns(ignore, layout.names + unmatched, "--ignore")
            layout = pa.schema(
                [each.with_type(pa.string()) if each.name in ignored else each for each in layout], layout.metadata
            )
            return Side(
                self.label, TypedRows(grid, Target(layout, may_change=True), options, self.findings).feed(spooled)
            )


def read_sides(
    project: ProjectDirectory, old: Comparable, new: Comparable, options: ReadOptions, ignore: Sequence[str] = ()
) -> Sequence[Side]:
    if options.rejects is not None:
        raise UsageError("--rejects would leave rows out of the comparison, so `diff` does not take it. Mend the file.")
    require_stdin_once(each for each in (old, new) if isinstance(each, str))
    heads: dict[str, Entry] = {}
    sides = [_version(project, each, heads) or _Given(each, which) for each, which in ((old, "old"), (new, "new"))]
    try:
        for version in sides:
            if isinstance(version, Side) and (entry := version.entry):
                return [
                    each if isinstance(each, Side) else each.like(version, entry, options, ignore) for each in sides
                ]
        return _files([each for each in sides if isinstance(each, _Given)], options, ignore)
    except Refused as refusal:  # No write was turned down: a check could not be made.
        raise UnreadableInput(str(refusal), refusal.code) from None


def _version(project: ProjectDirectory, word: Comparable, heads: dict[str, Entry]) -> Side | None:
    """A bare name that is no file is taken for a table too, so that a misspelt one gets a suggestion."""
    if not isinstance(word, str) or not (tables := project.names()):
        return None
    is_bare = NAME.fullmatch(word.partition("@")[0]) and "." not in word and not os.path.lexists(word)
    if not (names_table(word, tables) or is_bare):
        return None
    name, wanted = parse_reference(word)
    table = DiskTable(project, project.log(name).name)
    # Two versions of one table count from the same head, whatever is committed meanwhile.
    entry = table.log.at(wanted, heads.setdefault(name, table.log.head()))
    return Side(f"{name}@v{entry.version}", table.rows(entry), entry, list(Settings.of(table.log).key))


def _files(files: Sequence[_Given], options: ReadOptions, ignore: Sequence[str]) -> Sequence[Side]:
    with ExitStack() as stack:
        for file in reversed(files):
            stack.enter_context(file.findings.reading(options))
        grids = [file.grid(options) for file in files]
        if not (present := list(filter(None, grids))):
            raise UnreadableInput(f"neither {files[0].label} nor {files[1].label} has columns. Check both.")
        # A side that has no columns takes the other's.
        old, new = (grid or replace(present[0], blocks=lambda: iter(())) for grid in grids)
        bags = typed_together(old, new, options, ignore)
    return [Side(file.label, rows) for file, rows in zip(files, bags, strict=True)]
