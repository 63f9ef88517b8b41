"""`diff`, and what its result shares with that of `changes`: a change as rows, as counts and as a report."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import pyarrow as pa

from sverify_cli.compare.difference import Recast, compared_columns, describe_schema_change, in_common_schema, types_of
from sverify_cli.compare.pairing import PairedChange, cell_rows, likely_key, repeated_keys
from sverify_cli.compare.tolerance import Tolerance, Tolerances
from sverify_cli.errors import NotFound, UsageError
from sverify_cli.events import notice
from sverify_cli.formats.options import ReadOptions, WriteOptions, require_free
from sverify_cli.reports.report import Report, RowSet
from sverify_cli.rows.bag import Bag, projected
from sverify_cli.rows.change import Change
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import find_column, require_columns
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.words import as_list, quoted

if TYPE_CHECKING:
    from sverify_cli.operations.sides import Comparable, Side, SidesOptions


@dataclass(frozen=True)
class DiffOptions:
    """The flags that `diff` and `changes` share."""

    key: list[str] | None
    """None if it was not given, and the standing key may serve."""
    ignore: list[str]
    cells: bool
    tolerance: Tolerance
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
            raise NotFound(
                f"--key needs column {both[0]!r}, which --ignore drops.", "no-column", hint="Leave it out of one."
            )
        key = None if key is None else as_list(key)
        return cls(key, as_list(ignore), cells, Tolerance(tolerance, ignore_case, ignore_space), op_column)

    @property
    def needs_key(self) -> bool:
        return self.cells or bool(self.tolerance)

    def require_key(self) -> None:
        if self.needs_key and not self.key:
            raise UsageError(
                f"{'--cells' if self.cells else self.tolerance} needs --key, to know which rows to compare.",
                hint="Name the columns that tell one row from another.",
            )

    def by_standing_key(self, key: list[str], names: Sequence[str]) -> Self:
        """With that key, unless one of its columns is ignored or not among `names`."""
        return replace(self, key=key) if set(key) <= set(names) else self


class ChangedRows(RowSet):
    """Deletes, updates and inserts, labelled in a first column; or with `cells`, the cells that they change."""

    def __init__(
        self,
        change: Change | PairedChange,
        schema_change: str | None,
        layout: pa.Schema,
        options: DiffOptions,
        unpaired: Bag | None,
    ) -> None:
        """`unpaired` is as `PairedChange.of` takes it."""
        options.require_key()
        if isinstance(change, Change):
            change = PairedChange.of(change, options.key or [], options.tolerance, unpaired)
        self._paired = paired = change
        self._options, self._layout, self._key_repeats = options, layout, bool(unpaired)
        self.key = paired.key
        self.inserted, self.deleted = len(paired.change.inserts), len(paired.change.deletes)
        self.updated = paired.update_count() if self.key else None
        """How many of the deletes and inserts pair up by the key. None without one."""
        self.columns = paired.column_counts() if self.key else None
        """How many updates changed each column that is not of the key, most first. None without a key."""
        self.hidden = paired.hidden
        """How many updates were within the tolerance, or only in case or spaces. No other count has them."""
        self.schema_change = schema_change
        self.differs = bool(paired.change or schema_change)
        """Whether any row or the schema differs."""

    @property
    def summary(self) -> str:
        """The counts, in words."""
        if not self._paired.change:
            text = "no row differs" if self.schema_change else "no differences"
        else:
            updates = f"{self.updated:,} updated, " if self.key else ""
            text = f"{len(self._paired.inserts):,} added, {updates}{len(self._paired.deletes):,} removed"
        return f"{text}; {self.hidden:,} update(s) hidden" if self._options.tolerance else text

    def _stream(self) -> Stream:
        op_column = self._options.op_column
        if self._options.cells:
            return cell_rows(self._paired, op_column)
        require_free(op_column, self._layout.names)
        labelled = self._layout.insert(0, pa.field(op_column, pa.string())).remove_metadata()
        return Stream(labelled, self._paired.labelled(op_column))

    def _report(self, *, for_people: bool) -> Report:
        # A page shows pairs and no labels, so there the table may have a column with the labels' name.
        rows = Stream(self._layout, ()) if for_people and not self._options.cells else self._stream()
        return Report(
            rows.layout,
            rows.batches,
            title=self.title,
            summary=self.summary,
            details={label: text for label, text in self._details().items() if text},
            columns={name: count for name, count in (self.columns or {}).items() if count},
            pairs=None if self._options.cells else self._paired,
        )

    def _details(self) -> dict[str, str | None]:
        return {
            "Columns": self.schema_change,
            "Key": ", ".join(self.key),
            "Unpaired": "rows whose key repeats are shown as removed and added" if self._key_repeats else None,
            "Ignored": ", ".join(self._options.ignore),
            "Hidden by": str(self._options.tolerance),
        }


def diff(
    project: ProjectDirectory,
    old: "Comparable",
    new: "Comparable",
    options: DiffOptions,
    read_options: "SidesOptions | None",
) -> "TableDiff":
    from sverify_cli.operations.sides import read_sides  # It loads the readers, which `changes` has no use for.

    before, after = read_sides(project, old, new, read_options or ReadOptions(), options.ignore, options.key)
    return TableDiff(before, after, options)


class TableDiff(ChangedRows):
    """What makes one file or version of another. Its rows are those of a `ChangeSet`."""

    def __init__(self, old: "Side", new: "Side", options: DiffOptions) -> None:
        self.old, self.new = old.label, new.label
        """Each side's path, or its name and version."""
        self._sides = old, new
        lost = [field for field in old.rows.schema if field.name not in new.rows.schema.names]
        names = compared_columns(pa.schema([*new.rows.schema, *lost]), options.ignore)
        old_types, new_types = (types_of(side.rows.schema, names) for side in self._sides)
        self.added_columns = [name for name in names if name not in old_types]
        self.removed_columns = [name for name in names if name not in new_types]
        shared = [name for name in new_types if name in old_types]
        if options.key is None:
            options = options.by_standing_key(new.key or old.key, shared)
        key = require_columns(options.key or [], names, "--key")
        for side in self._sides:
            _require_key(side, key)
        schema, change, unpaired = self._compare(names, key)
        # The order of the columns is no difference, so the old ones are put in the new ones' order.
        schema_change = describe_schema_change({name: old_types[name] for name in shared} | old_types, new_types)
        super().__init__(change, schema_change, schema, options, unpaired)
        if schema_change:
            notice(f"the columns differ: {schema_change}.{self._column_advice()}")

    def _compare(self, names: list[str], key: list[str]) -> tuple[pa.Schema, Change | PairedChange, Bag | None]:
        """The types in which those columns are compared, the change, and the keys that repeat."""
        from sverify_cli.compare.together import without_matched_rows

        before, after = in_common_schema(*(side.rows for side in self._sides))
        schema = projected(before.schema, names)
        rest = without_matched_rows(before, after, key or names)
        before, after = (rows if rows.schema == schema else Recast(rows, schema) for rows in rest)
        # A key that an unchanged row has too is no less in doubt, so more than the change is searched.
        named = [(f"the rows of {self.old}", before), (f"the rows of {self.new}", after)]
        unpaired = repeated_keys(named, key) if key else None
        return schema, Change.between(before, after), unpaired

    @property
    def title(self) -> str:
        """Both sides."""
        return f"{self.old} → {self.new}"

    def suggested_key(self) -> str | None:
        """A column that is unique on both sides, and would pair some of the deletes and inserts as updates."""
        return likely_key(self._paired.change, [side.rows for side in self._sides])

    def _column_advice(self) -> str:
        lone = [quoted(name) if "," in name else name for name in self.added_columns + self.removed_columns]
        if 0 < len(lone) < len(self._layout) and self._paired.change:
            return f" To compare only the others, pass --ignore {shlex.quote(','.join(lone))}."
        return ""

    def _details(self) -> dict[str, str | None]:
        dropped = dict.fromkeys(name for side in self._sides for name in side.dropped)
        return super()._details() | {"Dropped": ", ".join(dropped)}

    @property
    def _write_options(self) -> WriteOptions:
        entry = self._sides[0].entry or self._sides[1].entry
        return WriteOptions(remembered=entry.read_options if entry else {})


def _require_key(side: "Side", key: list[str]) -> None:
    names = side.rows.schema.names
    if lacking := [name for name in key if name not in names]:
        if side.entry or side.is_on_cluster:  # Read options do not apply to these.
            hint = "Choose columns that both sides have."
        else:
            theirs = find_column(lacking[0], names) or "NAME"
            hint = f"If it has another name there, pass --rename {shlex.quote(f'{theirs}={lacking[0]}')}."
        raise NotFound(f"--key: {side.label} has no column {lacking[0]!r}.", "no-column", hint=hint)
