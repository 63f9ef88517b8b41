"""Reading a stored table: the rows of one version, and the change between two."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

import pyarrow as pa

from sverify_cli.compare.difference import Difference
from sverify_cli.contracts.record import FOOTER_KEY, Contract
from sverify_cli.errors import UsageError
from sverify_cli.formats.options import WriteOptions
from sverify_cli.reports.row_set import RowSet
from sverify_cli.rows.bag import Bag, MemoryBag, projected
from sverify_cli.rows.change import Change
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import require_columns
from sverify_cli.store.entry import Entry
from sverify_cli.store.layouts import layout_of
from sverify_cli.store.table import Table


@dataclass(frozen=True)
class TableRows(RowSet):
    """Rows that belong to one version of a table."""

    name: str
    entry: Entry = field(repr=False)
    rows: Bag = field(repr=False)
    layout: pa.Schema = field(repr=False)
    """The columns that are given, as declared."""
    is_whole: bool = False

    @classmethod
    def cut(cls, name: str, entry: Entry, rows: Bag, columns: Sequence[str], limit: int | None) -> Self:
        """A version's rows, or only some columns or the first few."""
        if limit is not None and limit < 0:
            raise UsageError("--limit takes a count of rows, from 0.")
        chosen = require_columns(columns, rows.schema.names, "--columns") or None
        rows = rows if limit is None else rows.head(limit)
        is_whole = len(rows) == entry.contents.rows and chosen in (None, rows.schema.names)
        return cls(name, entry, rows, projected(layout_of(entry.contents), chosen), is_whole)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def version(self) -> int:
        """The version that was read."""
        return self.entry.version

    @property
    def digest(self) -> str:
        """The digest of that whole version."""
        return self.entry.contents.digest

    @property
    def title(self) -> str:
        """The table and its version."""
        return f"{self.name}@v{self.version}"

    @property
    def write_options(self) -> WriteOptions:
        record = self.entry.contract if self.is_whole else None
        footer = {FOOTER_KEY: Contract.from_record(record).to_json()} if record else {}
        return WriteOptions(remembered=self.entry.read_options, footer=footer)

    def stream(self) -> Stream:
        return Stream(self.layout, self.rows.batches(self.layout.names))


Mode = Literal["unchanged", "applied", "replaced"]


@dataclass(frozen=True)
class Comparison:
    since: Entry | None
    """None stands for the start: no rows at all."""
    until: Entry
    difference: Difference

    @property
    def change(self) -> Change:
        return self.difference.change

    @property
    def schema_change(self) -> str | None:
        return self.difference.schema_change

    @property
    def mode(self) -> Mode:
        if self.since is None or self.until.replaced_at > self.since.sequence:
            return "replaced"
        return "unchanged" if self.since.sequence == self.until.sequence else "applied"

    @property
    def layout(self) -> pa.Schema:
        """Deleted rows may not fit the newer layout, so it is used only if the older one is the same."""
        layout, schema = layout_of(self.until.contents), self.change.inserts.schema
        is_stable = self.since is None or self.mode == "applied" or layout == layout_of(self.since.contents)
        return projected(layout, schema.names) if is_stable else schema


def compare(table: Table, since: Entry | None, until: Entry, ignore: Sequence[str] = ()) -> Comparison:
    if since is None:
        rows = table.rows(until)
        difference = Difference.of(Change(MemoryBag.empty(rows.schema), rows))
    elif since.contents.schema == until.contents.schema:
        difference = Difference.of(table.change(since, until))
    else:
        difference = Difference.between(table.rows(since), table.rows(until))
    return Comparison(since, until, difference.ignoring(ignore))
