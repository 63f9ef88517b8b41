"""Reading a stored table: the rows of one version, and the change between two.

`at` is the version to read, or None for the current one. `expected` only asserts which version that is.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import pyarrow as pa

from sverify_cli.compare.difference import compared_columns, describe_schema_change, in_columns, net_change, types_of
from sverify_cli.errors import Collected, Refused, UsageError
from sverify_cli.formats.options import WriteOptions
from sverify_cli.reports.report import Report, RowSet
from sverify_cli.rows.bag import Bag, MemoryBag, Stream, projected
from sverify_cli.rows.change import Change
from sverify_cli.rows.types import require_columns
from sverify_cli.store.data_files import layout_of, schema_of
from sverify_cli.store.entry import Entry
from sverify_cli.store.names import VersionSpec
from sverify_cli.store.table import Table

Mode = Literal["unchanged", "applied", "replaced"]


class TableRows(RowSet):
    """Rows that belong to one version of a table."""

    def __init__(self, name: str, entry: Entry, rows: Bag, layout: pa.Schema, *, is_whole: bool = False) -> None:
        """`layout` has the columns to give, as declared. Only a whole version carries its contract into a file."""
        self.name, self.version, self.title = name, entry.version, f"{name}@v{entry.version}"
        self.digest = entry.contents.digest
        """That of the whole version."""
        self.rows = len(rows)
        self._rows, self._layout, footer = rows, layout, {}
        if is_whole and entry.contract:
            from sverify_cli.contracts.record import FOOTER_KEY, Contract

            footer[FOOTER_KEY] = Contract.from_record(entry.contract).to_json()
        self._write_options = WriteOptions(remembered=entry.read_options, footer=footer)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"<TableRows {self.title}>"

    def _stream(self) -> Stream:
        return Stream(self._layout, self._rows.batches(self._layout.names))

    def _report(self, *, for_people: bool) -> Report:
        return replace(super()._report(for_people=for_people), total=len(self))


def snapshot(
    table: Table, at: VersionSpec | None, expected: int | None, columns: Sequence[str] = (), limit: int | None = None
) -> TableRows:
    """A version's rows, or only some columns or the first few."""
    entry, rows = table.read(at)
    _require_expected(table, entry, expected)
    if limit is not None and limit < 0:
        raise UsageError(f"--limit cannot be {limit}.", hint="Give a count of rows, from 0.")
    chosen = require_columns(columns, rows.schema.names, "--columns") or None
    rows = rows if limit is None else rows.head(limit)
    is_whole = len(rows) == entry.contents.rows and chosen in (None, rows.schema.names)
    return TableRows(table.name, entry, rows, projected(layout_of(entry.contents), chosen), is_whole=is_whole)


@dataclass(frozen=True)
class Comparison:
    """The net change between two versions of a table."""

    since: Entry | None
    """None stands for the start: no rows at all."""
    until: Entry
    change: Change
    """Both sides have the columns of both versions."""
    schema_change: str | None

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
    """From the table's stored changes, where it has them."""
    if since is None:
        rows = table.rows(until)
        change = Change(MemoryBag.empty(rows.schema), rows)
    elif since.contents.schema == until.contents.schema:
        change = table.change(since, until)
    else:
        change = net_change(table.rows(since), table.rows(until))
    columns = compared_columns(change.inserts.schema, ignore)
    old, new = (types_of(schema_of(entry.contents), columns) for entry in (since or until, until))
    return Comparison(since, until, in_columns(change, columns), describe_schema_change(old, new))


def compare_since(
    table: Table,
    since: VersionSpec | None,
    at: VersionSpec | None = None,
    expected: int | None = None,
    ignore: Sequence[str] = (),
) -> Comparison:
    """`compare`, for versions as users name them. `since` counts back from the version that is read."""
    while True:
        until = table.log.at(at)
        _require_expected(table, until, expected)
        try:
            return compare(table, None if since is None else table.log.at(since, until), until, ignore)
        except Collected:
            if table.log.at(at) == until:  # Otherwise a write and a gc overtook us.
                raise


def _require_expected(table: Table, entry: Entry, expected: int | None) -> None:
    if expected is not None and expected != entry.version:
        raise Refused(
            f"the version of {table.name} being read is {entry.version}, not {expected}.",
            "not-current",
            hint=f"To read another, write {table.name}@{expected} (in Python, .at({expected})).",
        )
