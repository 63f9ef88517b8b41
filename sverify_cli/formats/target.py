"""What a file's rows must become, and the names that its columns get on the way."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import UnreadableInput, listed
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.options import ReadOptions
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.types import find_column
from sverify_cli.words import split_names, unquoted_name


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


@dataclass(frozen=True)
class Naming:
    options: ReadOptions
    expected: Sequence[str]
    """The table's columns, if there is a table."""

    @cached_property
    def _changes(self) -> dict[str, str | None]:
        dropped = (name for item in self.options.usual("drop") for name in names_in(item))
        return {**self.options.usual("rename"), **dict.fromkeys(dropped)}

    @cached_property
    def _folded(self) -> set[str]:
        return {name.strip().casefold() for name in self.expected}

    def changed(self, names: Sequence[str]) -> dict[str, str]:
        """What `--rename` and `--drop` leave of these names, each with what it becomes."""
        if list(names) == list(self.expected) and self.options.remembered:
            # These are the table's own names, as it writes them.
            return Naming(replace(self.options, remembered={}), ()).changed(names)
        changes = {find_column(old, names): new for old, new in self._changes.items()}
        return {name: new for name in names if (new := changes.get(name, name)) is not None}

    def unswapped(self, names: Sequence[str]) -> list[str]:
        """The names that a remembered `--rename` exchanges, where `changed` takes them for the table's own."""
        renames, changed = self.options.usual("rename"), self.changed(names)
        cycle = (old for old, new in renames.items() if old != new and new in renames and new in names)
        return [name for name in cycle if changed.get(name) == name]

    def known(self, row: Sequence[str]) -> set[str]:
        """The table's columns that a row of a file names."""
        names = set(self.changed(row).values())
        exact = names.intersection(self.expected)
        # Each search takes as long as the table is wide, and most rows that are tried are data.
        alike = (name for name in names - exact if name.strip().casefold() in self._folded)
        return exact | set(filter(None, (find_column(name, self.expected) for name in alike)))

    def is_exactly(self, row: Sequence[str]) -> bool:
        width = len(self.expected)
        return width > 0 and len(set(row)) == len(row) and len(self.changed(row)) == width == len(self.known(row))

    def is_header(self, row: Sequence[str]) -> bool:
        """Whether a row names all of the table's columns, or nothing else. Remembered names then give way."""
        return 0 < len(self.known(row)) >= min(len(self.changed(row)), len(self.expected))

    def without_header(self, width: int) -> list[str]:
        if columns := self.options.usual("columns"):
            return list(columns)
        numbered = [f"column{number + 1}" for number in range(width)]
        if any(re.fullmatch(r"column\d+", name) for name in self._changes):
            return numbered
        return [*self.expected, *numbered[len(self.expected) :]]

    def replaced_header(self, findings: Findings) -> list[str]:
        """The header that the same names replaced in an earlier part or delivery, if any."""
        usual = self.options.remembered
        are_usual = list(self.options.usual("columns")) == usual.get("columns")
        return list(findings.learned.get("replaced_header") or (usual.get("replaced_header", ()) if are_usual else ()))

    def in_place_of(self, header: Sequence[str], place: object, findings: Findings) -> list[str] | None:
        """The names of `--columns`, if they apply to a file with this header."""
        options, header, before = self.options, list(header), self.replaced_header(findings)
        names = list(options.usual("columns"))
        change = f"{place}: the header was {listed(before):.200} and is now {listed(header):.200}"
        if options.columns:
            surplus = len(names) - len(header)
            if (surplus > 0 and not options.pad_short_rows) or (surplus < 0 and any(header[surplus:])):
                raise UnreadableInput(
                    f"{place} has {len(header)} column(s), but --columns names {len(names)}: {listed(header):.200}.",
                    hint="Give each a name, and leave any out with --drop.",
                )
        elif header != before and (len(before) != len(header) or self.is_header(header)):
            return None
        if any(new != old and new and new in before for old, new in zip(before, header, strict=False)):
            raise UnreadableInput(
                f"{change}, so the columns have moved.",
                hint="Pass --columns in their new order, or --forget-options and --rename OLD=NEW, which goes by name.",
            )
        if not options.columns and header != before:
            findings.note("header", f"{change}. Its columns were named in order, as by --columns.")
        findings.learned["replaced_header"] = header
        return [*names, *[""] * (len(header) - len(names))]


def names_in(item: str) -> list[str]:
    """What one value of `--drop` may mean: a name, or several."""
    return [item, *(unquoted_name(part) for part in split_names(item))]


def columns_among(items: Sequence[str], names: Sequence[str]) -> list[str]:
    """Those of `names` that the values of an option mean."""
    found = (find_column(name, names) for item in items for name in names_in(item))
    return list(dict.fromkeys(filter(None, found)))
