"""What `diff` and `changes` share: their flags, and a change as rows, as counts and as a report."""

from collections.abc import Sequence
from typing import TypedDict

import pyarrow as pa

from sverify_cli.compare.pairing import PairedChange, Tolerance, Tolerances, cell_rows
from sverify_cli.errors import NotFound, UsageError
from sverify_cli.formats.options import require_free
from sverify_cli.reports.report import Report, RowSet
from sverify_cli.rows.bag import Stream
from sverify_cli.words import as_list


class DiffFlags(TypedDict, total=False):
    """The keywords of both `diff` and `changes`. With no `key` at all, the standing one may serve."""

    key: Sequence[str] | None
    ignore: Sequence[str]
    cells: bool
    tolerance: Tolerances
    ignore_case: bool
    ignore_space: bool
    op_column: str


class DiffOptions:
    def __init__(self, flags: DiffFlags) -> None:
        if unknown := flags.keys() - DiffFlags.__optional_keys__:
            raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
        self.key = None if (key := flags.get("key")) is None else as_list(key)
        self.ignore = as_list(flags.get("ignore", ()))
        self.cells, self.op_column = flags.get("cells", False), flags.get("op_column", "_op")
        ignore_case, ignore_space = flags.get("ignore_case", False), flags.get("ignore_space", False)
        self.tolerance = Tolerance(flags.get("tolerance", ()), ignore_case, ignore_space)
        if both := [name for name in self.key or () if name in self.ignore]:
            raise NotFound(f"--key needs column {both[0]!r}, which --ignore drops.", "no-column", hint="Leave one out.")

    def require_key(self, key: Sequence[str] | None) -> None:
        if (self.cells or self.tolerance) and not key:
            raise UsageError(
                f"{'--cells' if self.cells else self.tolerance} needs --key, to know which rows to compare.",
                hint="Name the columns that tell one row from another.",
            )


class ChangedRows(RowSet):
    """Deletes, updates and inserts, labelled in a first column; or with `cells`, the cells that they change."""

    def __init__(
        self, paired: PairedChange, schema_change: str | None, layout: pa.Schema, options: DiffOptions
    ) -> None:
        self._paired, self._layout, self._options = paired, layout, options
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
            "Unpaired": "rows whose key repeats are shown as removed and added" if self._paired.has_repeats else None,
            "Ignored": ", ".join(self._options.ignore),
            "Hidden by": str(self._options.tolerance),
        }
