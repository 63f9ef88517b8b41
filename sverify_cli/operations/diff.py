"""The result of `diff`, and what it shares with that of `changes`: a change as rows, as counts and as a report."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa

from sverify_cli.compare.difference import Difference, compared_columns, in_common_schema
from sverify_cli.compare.pairing import PairedChange, cell_rows, likely_key, repeated_keys
from sverify_cli.compare.repeating import Repeating
from sverify_cli.compare.tolerance import Tolerance, Tolerances
from sverify_cli.compare.twins import without_known_twins, without_twins
from sverify_cli.errors import NotFound, UsageError
from sverify_cli.events import notice
from sverify_cli.formats.catalog import Format
from sverify_cli.formats.options import WriteOptions, require_free
from sverify_cli.operations.sides import Side
from sverify_cli.reports.report import Report
from sverify_cli.reports.row_set import RowSet
from sverify_cli.rows.bag import Bag, MemoryBag, projected
from sverify_cli.rows.change import Change
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import find_column, named_types, require_columns
from sverify_cli.words import as_list, quoted


@dataclass(frozen=True)
class DiffOptions:
    """How a difference is to be shown. The fields are the flags."""

    key: list[str]
    ignore: list[str]
    cells: bool
    leeway: Tolerance
    op_column: str

    @classmethod
    def of(
        cls,
        key: Sequence[str] | None,
        ignore: Sequence[str],
        cells: bool,
        tolerance: Tolerances,
        ignore_case: bool,
        ignore_space: bool,
        op_column: str,
    ) -> Self:
        if both := [name for name in as_list(key) if name in as_list(ignore)]:
            raise NotFound(f"--key needs column {both[0]!r}, which --ignore drops. Leave it out of one.", "no-column")
        return cls(as_list(key), as_list(ignore), cells, Tolerance(tolerance, ignore_case, ignore_space), op_column)

    @property
    def needs_key(self) -> bool:
        return self.cells or bool(self.leeway)

    def by_standing_key(self, key: list[str], names: Sequence[str]) -> Self:
        """With that key, unless one of its columns is ignored or not among `names`."""
        return replace(self, key=key) if set(key) <= set(names) else self

    def require_key(self) -> None:
        if self.needs_key and not self.key:
            flags = "--cells" if self.cells else str(self.leeway)
            raise UsageError(f"{flags} needs --key, to know which rows to compare. Name the columns that tell a row.")


class ChangedRows(RowSet):
    """Deletes, updates and inserts, labelled in a first column; or with `cells`, the cells that they change."""

    def __init__(self, difference: Difference, layout: pa.Schema, showing: DiffOptions, unpaired: Bag | None) -> None:
        """`unpaired` is as `PairedChange.of` takes it."""
        showing.require_key()
        self.paired = PairedChange.of(difference.change, showing.key, showing.leeway, unpaired)
        self.key, self.change = self.paired.key, self.paired.change
        self.inserted, self.deleted = len(self.change.inserts), len(self.change.deletes)
        self.schema_change = difference.schema_change
        self.showing, self._layout, self._key_repeats = showing, layout, bool(unpaired)

    @property
    def updated(self) -> int | None:
        """How many of the deletes and inserts pair up by the key. None without one."""
        return len(self.paired.before) if self.key else None

    @property
    def columns(self) -> dict[str, int] | None:
        """How many updates changed each column that is not of the key, most first. None without a key."""
        return self.paired.column_counts() if self.key else None

    @property
    def hidden(self) -> int:
        """How many updates were within the tolerance, or only in case or spaces. No other count has them."""
        return self.paired.hidden

    @property
    def differs(self) -> bool:
        """Whether any row or the schema differs."""
        return bool(self.change or self.schema_change)

    @property
    def summary(self) -> str:
        """The counts, in words."""
        if not self.change:
            text = "no row differs" if self.schema_change else "no differences"
        else:
            updates = f"{self.updated:,} updated, " if self.key else ""
            text = f"{len(self.paired.inserts):,} added, {updates}{len(self.paired.deletes):,} removed"
        return text + f"; {self.hidden:,} update(s) hidden" * bool(self.showing.leeway)

    def stream(self) -> Stream:
        op_column = self.showing.op_column
        if self.showing.cells:
            return cell_rows(self.paired, op_column)
        require_free(op_column, self._layout.names)
        labelled = self._layout.insert(0, pa.field(op_column, pa.string())).remove_metadata()
        return Stream(labelled, self.paired.labelled(op_column))

    def _details(self) -> dict[str, str | None]:
        return {
            "Columns": self.schema_change,
            "Key": ", ".join(self.key),
            "Unpaired": "rows whose key repeats are shown as removed and added" if self._key_repeats else None,
            "Ignored": ", ".join(self.showing.ignore),
            "Hidden by": str(self.showing.leeway),
        }

    def report(self, kind: Format) -> Report:
        # A page shows pairs and no labels, so a column that is called like theirs is no obstacle.
        rows = Stream(self._layout, ()) if kind.is_for_people and not self.showing.cells else self.stream()
        return Report(
            rows.layout,
            rows.batches,
            title=self.title,
            summary=self.summary,
            details={label: text for label, text in self._details().items() if text},
            columns={name: count for name, count in (self.columns or {}).items() if count},
            pairs=None if self.showing.cells else self.paired,
        )


class TableDiff(ChangedRows):
    """What makes one file or version of another. Its rows are those of a `ChangeSet`."""

    def __init__(self, old: Side, new: Side, showing: DiffOptions, *, by_standing_key: bool) -> None:
        self.old, self.new = old.label, new.label
        """Each side's path, or its name and version."""
        self._sides = old, new
        rows = in_common_schema(old.rows, new.rows)
        schema = projected(rows[0].schema, compared_columns(rows[0].schema, showing.ignore))
        old_types, new_types = named_types(old.rows.schema), named_types(new.rows.schema)
        self.added_columns = [name for name in schema.names if name not in old_types]
        self.removed_columns = [name for name in schema.names if name not in new_types]
        if by_standing_key:
            shared = [name for name in schema.names if name in old_types and name in new_types]
            showing = showing.by_standing_key(new.key or old.key, shared)
        key = require_columns(showing.key, schema.names, "--key")
        for side in self._sides:
            _require_key(side, key)
        if isinstance(new.rows, Repeating) and new.rows.earlier is old.rows:
            rows = without_known_twins(new.rows, key or schema.names)
        elif isinstance(old.rows, MemoryBag) and isinstance(new.rows, MemoryBag):
            rows = without_twins(*rows, key or schema.names, schema.names)
        difference = Difference(Change.between(*rows), old_types, new_types).ignoring(showing.ignore).in_any_order()
        # A key that an unchanged row has too is no less in doubt, so more than the change is searched.
        labelled = [(f"the rows of {side.label}", bag) for side, bag in zip(self._sides, rows, strict=True)]
        super().__init__(difference, schema, showing, repeated_keys(labelled, key) if key else None)
        if self.schema_change:
            notice(f"the columns differ: {self.schema_change}.{self._column_advice()}")

    def _column_advice(self) -> str:
        if alike := {old: new for old in self.removed_columns if (new := find_column(old, self.added_columns))}:
            flags = " ".join(f"--rename {shlex.quote(f'{old}={new}')}" for old, new in alike.items())
            return f" To match the names that differ only in case or spaces, pass {flags}."
        lone = [quoted(name) if "," in name else name for name in self.added_columns + self.removed_columns]
        if 0 < len(lone) < len(self._layout) and self.change:
            return f" To compare only the others, pass --ignore {shlex.quote(','.join(lone))}."
        return ""

    def _details(self) -> dict[str, str | None]:
        dropped = dict.fromkeys(name for side in self._sides for name in side.dropped)
        return super()._details() | {"Dropped": ", ".join(dropped)}

    @property
    def title(self) -> str:
        """Both sides."""
        return f"{self.old} → {self.new}"

    @property
    def write_options(self) -> WriteOptions:
        entry = self._sides[0].entry or self._sides[1].entry
        return WriteOptions(remembered=entry.read_options if entry else {})

    def suggested_key(self) -> str | None:
        """A column that is unique on both sides, and would pair some of the deletes and inserts as updates."""
        return likely_key(self.change, [side.rows for side in self._sides])


def _require_key(side: Side, key: list[str]) -> None:
    names = side.rows.schema.names
    if lacking := [name for name in key if name not in names]:
        theirs = find_column(lacking[0], names) or "NAME"
        raise NotFound(
            f"--key: {side.label} has no column {lacking[0]!r}. If it has another name there, "
            f"pass --rename {shlex.quote(f'{theirs}={lacking[0]}')}.",
            "no-column",
        )
