"""What `diff` and `changes` both give: a difference as rows, as counts and as a report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa

from sverify_cli.compare.cells import cell_rows
from sverify_cli.compare.difference import Difference
from sverify_cli.compare.leeway import Leeway, Tolerances
from sverify_cli.compare.pairing import PairedChange
from sverify_cli.errors import NotFound, UsageError
from sverify_cli.formats.catalog import Format
from sverify_cli.formats.operations import require_free
from sverify_cli.formats.write import RowSet
from sverify_cli.reports.report import Report
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.stream import Stream
from sverify_cli.words import as_list


@dataclass(frozen=True)
class Showing:
    """How a difference is to be shown. The fields are the flags."""

    key: list[str]
    ignore: list[str]
    cells: bool
    leeway: Leeway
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
        return cls(as_list(key), as_list(ignore), cells, Leeway(tolerance, ignore_case, ignore_space), op_column)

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

    def __init__(self, difference: Difference, layout: pa.Schema, showing: Showing, unpaired: Bag | None) -> None:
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
