"""Reading a stored table: the rows of one version, the change between two, and cursors that say where a reader is.

`at` is the version to read, or None for the current one. `expected` only asserts which version that is.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING, Literal

import pyarrow as pa

from sverify_cli.compare.difference import compared_columns, describe_schema_change, in_columns, net_change, types_of
from sverify_cli.compare.pairing import PairedChange, repeated_keys
from sverify_cli.errors import Collected, InvalidContract, NotFound, Refused, UsageError
from sverify_cli.events import notice
from sverify_cli.formats.options import WriteOptions
from sverify_cli.locations.locate import locate
from sverify_cli.locations.location import Location
from sverify_cli.operations.changed_rows import ChangedRows, DiffOptions
from sverify_cli.operations.settings import Settings
from sverify_cli.reports.report import Report, RowSet
from sverify_cli.rows.bag import Bag, MemoryBag, Stream, projected
from sverify_cli.rows.change import Change
from sverify_cli.rows.types import require_columns
from sverify_cli.store.data_files import layout_of, schema_of
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.entry import Entry
from sverify_cli.store.names import VersionSpec, optional_version, parse_version_spec
from sverify_cli.store.table import DiskTable, Table
from sverify_cli.words import FilePath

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


if TYPE_CHECKING:
    from sverify_cli.contracts.record import Contract

_START_AGAIN = "Empty the consumer and load it with --since start."


class ChangeSet(ChangedRows):
    """The net change between two versions. Its rows are deletes, updates and inserts, labelled in a first column."""

    def __init__(
        self, name: str, comparison: Comparison, options: DiffOptions, standing_key: list[str], for_people: bool = False
    ) -> None:
        self.name = name
        self.since = comparison.since.version if comparison.since else None
        """None stands for the start."""
        self.until = comparison.until.version
        self.mode = comparison.mode
        self.title = f"{name}@{'start' if self.since is None else f'v{self.since}'}→v{self.until}"
        self._comparison, self._standing_key = comparison, standing_key
        self._write_options = WriteOptions(remembered=comparison.until.read_options)
        layout = comparison.layout
        key = require_columns(options.key or (), layout.names, "--key")
        if not key and (for_people or options.cells or options.tolerance) and set(standing_key) <= set(layout.names):
            key = standing_key
        options.require_key(key)
        change = comparison.change.loaded() if key else comparison.change
        sides = {"the deleted rows": change.deletes, "the inserted rows": change.inserts}
        # A standing key may have been set after these versions, so it is no error if that repeats.
        paired = PairedChange.of(change, key, repeated_keys(sides, key, refuse=bool(options.key)), options.tolerance)
        super().__init__(paired, comparison.schema_change, layout, options)

    def for_people(self) -> "ChangeSet":
        """The same, paired by the standing key if by no other. Programs get pairs only if they ask for them."""
        if self.key or not self._standing_key:
            return self
        return ChangeSet(self.name, self._comparison, self._options, self._standing_key, for_people=True)

    @property
    def cursor(self) -> "Contract":
        """The contract to hand back next time, to go on from the version that was read."""
        from sverify_cli.contracts.lineage import copy_contract

        self._require_nothing_hidden()
        return copy_contract(self.name, self._comparison.until)

    def check_cursor_file(self, location: FilePath) -> None:
        """Raise what `save_cursor` would, so that a caller can find out before it takes the rows."""
        self._require_nothing_hidden()
        (place := locate(location)).require_writable()
        if place.held_now(1) and _holds_promises(place):
            raise Refused(
                f"{place} holds a recorded or an ODCS contract, whose promises a cursor would drop.",
                "not-a-cursor",
                hint="Name another file with --cursor-out, or write a record anew with `sverify-cli contract record`.",
            )

    def save_cursor(self, location: FilePath) -> None:
        """Write `cursor` to a file, once the rows are safe. A contract that is no cursor is never overwritten."""
        from sverify_cli.contracts.lineage import write_contract

        self.check_cursor_file(location)
        write_contract(self.cursor, locate(location))

    def _require_nothing_hidden(self) -> None:
        """Refuses even if nothing is hidden this time, so that a script fails on its first run and not a later one."""
        if tolerance := self._options.tolerance:
            raise UsageError(
                f"a cursor would move past the updates that {tolerance} hides, and its reader would never get them.",
                hint="Leave out that, or --cursor-out.",
            )

    def _report(self, *, for_people: bool) -> Report:
        return ChangedRows._report(self.for_people() if for_people else self, for_people=for_people)


def changes(
    table: DiskTable,
    at: VersionSpec | None,
    options: DiffOptions,
    since: int | str | datetime | None,
    until: int | str | None,
    since_contract: FilePath | None,
    or_start: bool,
) -> ChangeSet:
    """The change that leads to version `at`. `until` only asserts which version that is."""
    if (since is None) == (since_contract is None):
        raise UsageError(
            "say where to start: give one of --since V, --since start and --since-contract LOCATION.",
            hint="The last commit's change is --since previous.",
        )
    cursor = None
    if since_contract is not None:
        cursor = _read_cursor(since_contract, table.name, table.project, or_start=or_start)
        since = cursor.version if cursor else None
    elif or_start:
        raise UsageError("--or-start goes with --since-contract.", hint="For every row, use --since start.")
    start = None if since is None or since == "start" else parse_version_spec(since)
    comparison = compare_since(table, start, at, optional_version(until), options.ignore)
    if cursor and comparison.since != cursor:
        raise Refused(f"{table.name} was made anew while it was being read.", "history-differs", hint="Run this again.")
    if comparison.schema_change:
        notice(f"the schema changed in between: {comparison.schema_change}. The columns of both versions are given.")
    return ChangeSet(table.name, comparison, options, list(Settings.of(table.log).key))


def _read_cursor(location: FilePath, name: str, project: ProjectDirectory, *, or_start: bool) -> Entry | None:
    """The version that a consumer has loaded, or None for the start. Refuses a contract about other rows."""
    from sverify_cli.connectors.lookup import find
    from sverify_cli.contracts.lineage import find_recorded

    try:
        found = find(location, project)
        contract = found.contract
    except (InvalidContract, NotFound) as error:
        is_absent = error.code in ("no-record", "no-location")
        if is_absent and or_start:
            return None
        hint = f"{error.hint} For a first load, add --or-start.".lstrip() if is_absent else error.hint
        raise UsageError(error.problem, error.code, hint=hint) from None
    if found.stale:
        problem = f"the contract of {location} is stale, so it is no cursor: {found.stale}."
        raise Refused(problem, "stale-contract", hint=_START_AGAIN)
    if name not in contract.sources:
        raise NotFound(f"{location} records no version of {name}.", "no-cursor", hint="Check the location.")
    if isinstance(recorded := find_recorded(contract, name, project, project.log(name).head()), Entry):
        return recorded
    trouble = f"a {name}@v{contract.sources[name]} with a digest that this project does not have"
    if recorded == "other-table":
        trouble = f"another table called {name}, which was dropped or lives elsewhere"
    raise Refused(f"the contract was made from {trouble}.", "history-differs", hint=_START_AGAIN)


def _holds_promises(location: Location) -> bool:
    """Whether a file is a contract, even an invalid one, that says more than a cursor does."""
    from sverify_cli.connectors.lookup import in_file
    from sverify_cli.contracts.lineage import is_copy

    is_contract = False
    with suppress(InvalidContract, UsageError):
        found = in_file(location, location.label)
        is_contract = found.kind != "json" or (isinstance(found.record, dict) and "plan" in found.record)
        return found.kind != "json" or not is_copy(found.contract)
    return is_contract
