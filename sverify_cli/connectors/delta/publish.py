"""Writing a version to a Delta table exactly once: rows, contract and `txn` in one commit.

deltalake does not enforce `txn` versions. We decide from the contract in the table, and commit without retries on
the very snapshot that we inspected, so a racing writer makes the commit fail instead of doubling rows.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import CommitProperties, DeltaTable, Transaction
from deltalake.exceptions import CommitFailedError

from sverify_cli.connectors import lake
from sverify_cli.connectors.delta import constraints, log
from sverify_cli.connectors.delta.commit import checkpoint_if_due, commit_change, obstacle_in
from sverify_cli.connectors.delta.table import FEED, address_of, data_files, is_on, snapshot, write_rows
from sverify_cli.connectors.publication import Decision, LakePublication, Mode, VersionToPublish
from sverify_cli.contracts.record import FOOTER_KEY
from sverify_cli.errors import Refused, SverifyError, UnreadableInput, UsageError, listed
from sverify_cli.events import committed, notice
from sverify_cli.locations.location import TreeLocation
from sverify_cli.locations.parts import NULL_PARTITION
from sverify_cli.locations.s3 import Denied
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.change import Change
from sverify_cli.rows.stream import spooled
from sverify_cli.rows.types import plain_schema
from sverify_cli.store.entry import MAX_VERSION
from sverify_cli.values.render import as_text

TYPES = lake.LakeTypes("Delta", {}, as_text, "past 9999")  # Its statistics hold dates as text.
_FEED_COLUMNS = {"_change_type", "_commit_version", "_commit_timestamp"}
_NULL_AS_PARTITION = ("", NULL_PARTITION)
# Hidden files, and what a first publish has written before its commit: one that was killed, or one that races us.
_HARMLESS = re.compile(rf"\..*|{log.LOG}(_\$folder\$)?|part-\d+-[0-9a-f-]{{36}}-c000\.\w+\.parquet(#\d+)?")


class DeltaPublisher:
    """One publication to one table. Making it inspects the table and the rows, and commits nothing."""

    def __init__(self, version: VersionToPublish, place: TreeLocation) -> None:
        self._version, self._place, (self._uri, self._options) = version, place, address_of(place)
        _require_room_at(place)
        with lake.library_errors(UnreadableInput, f"cannot open the Delta table {place}"):
            self._table = table = self._open() if DeltaTable.is_deltatable(self._uri, self._options) else None
            # Only the top level is listed, which is where we write.
            paths = {file.path for file in data_files(table) if not set(file.path) & set("/%")} if table else set()
            self._is_damaged = bool(paths and paths - set(place.names()))
        self._feeds = version.change_feed or (table is not None and is_on(table, FEED))
        self._schema = _schema_for(version, feeds=self._feeds)
        if table is None and (danger := _danger_at(place)):
            if not version.force:
                raise Refused(f"{danger}.", "foreign-table", hint="Name a place of its own, or pass --force.")
            notice(f"{danger}.")
        self._change, self._is_current = self._decide(table) if table else Decision()
        if table and not self._is_current and (objection := next(self._objections(table), None)):
            raise _cannot_hold(f"the Delta table {place} {objection}.", "Change that, or publish to a new place.")
        self._checks = constraints.exported(version.contract.checks, version.rows.schema)

    def _open(self) -> DeltaTable:
        return DeltaTable(self._uri, storage_options=self._options)

    def _decide(self, table: DeltaTable) -> Decision:
        version, place = self._version, self._place
        counts = pa.table(table.get_add_actions())["num_records"].to_pylist()  # None in a file without statistics.
        decision = version.decide(partial(log.record, place, table.version()), has_rows=any(n != 0 for n in counts))
        if self._is_damaged:
            return Decision()
        if decision.change is not None or not (self._feeds and self._has_our_columns(table)):
            return decision
        try:  # Overwriting would tell the feed's readers that every row has changed.
            held = spooled(snapshot(place, table.version()).stream())
        except UnreadableInput as error:
            if not version.force:
                raise UnreadableInput(error.problem, hint="To overwrite them, pass --force.") from None
            self._is_damaged = True
            return decision
        return Decision(Change.between(lake.in_types(held, self._schema), lake.in_types(version.rows, self._schema)))

    def _objections(self, table: DeltaTable) -> Iterator[str]:
        """Another program's settings that deltalake cannot honour, or that forbid this publish."""
        metadata, rows = table.metadata(), self._version.rows
        if "rowTracking" in (table.protocol().writer_features or ()):
            yield "uses row tracking, which deltalake cannot write"
        maps_columns = metadata.configuration.get("delta.columnMapping.mode", "none") != "none"
        if maps_columns and not self._has_our_columns(table):
            yield "uses column mapping, under which deltalake cannot change the columns"
        if is_on(table, "delta.appendOnly") and (self._change is None or self._change.deletes):
            yield "is append-only until you set delta.appendOnly to false, and rows must be replaced"
        # We make no partitions, but an overwrite keeps those of a table that we take over.
        for name in metadata.partition_columns:
            if name not in rows.schema.names or not all(_suits_partition(batch[0]) for batch in rows.batches([name])):
                yield f"is partitioned by {name!r}, which is gone or holds bytes or {listed(_NULL_AS_PARTITION)}"

    def _has_our_columns(self, table: DeltaTable) -> bool:
        theirs = pa.schema(table.schema().to_arrow())
        is_required_alike = [field.nullable for field in theirs] == [field.nullable for field in self._schema]
        return is_required_alike and plain_schema(theirs) == plain_schema(self._schema)

    def publish(self) -> LakePublication:
        version, table, failure = self._version, self._table, f"cannot write the Delta table {self._place}"
        present = constraints.constraints_of(table) if table else {}
        # deltalake does not name a constraint whose column is gone.
        if theirs := listed(name for name in present if not name.startswith(constraints.OURS)):
            failure += f" under its constraint(s) {theirs}"
        with lake.library_errors(SverifyError, failure), self._minding_races():
            if table and self._feeds and not is_on(table, FEED):
                table.alter.set_table_properties({FEED: "true"}, **constraints.ALTERATION)
                committed(f"the change feed of the Delta table {self._place}")
            with constraints.without_outdated(table, self._checks) if table else nullcontext():
                mode, written = (None, 0) if self._is_current else self._write(table, self._change)
            if mode:
                committed(f"{version} in the Delta table {self._place}")
            # Opened anew: a writer may have come since, and constraints must not be added to its table.
            self._table = table = self._open()
            if mode:
                checkpoint_if_due(table)
            is_ours = log.record(self._place, table.version()).contract == version.contract
            added = constraints.add_missing(table, self._checks) if is_ours else []
        return LakePublication.of(version, mode, written, added, delta_version=table.version())

    def _write(self, table: DeltaTable | None, change: Change | None) -> tuple[Mode, int]:
        if table is None:
            return self._write_all("overwrite", self._version.rows)
        if change is not None and not change.deletes:
            return self._write_all("append", change.inserts)
        if change is not None and (obstacle := obstacle_in(table)):
            notice(f"the Delta table {self._place} {obstacle}, so all of it is rewritten.")
        elif change is not None:
            change = Change(lake.in_types(change.deletes, self._schema), lake.in_types(change.inserts, self._schema))
            with suppress(lake.Damaged):
                return "overwrite", commit_change(table, self._place, change, self._schema, self._version.contract)
            self._is_damaged = True
        lost_columns = set(plain_schema(pa.schema(table.schema().to_arrow()))) - set(plain_schema(self._schema))
        done = self._write_all("overwrite", self._version.rows)
        if self._is_damaged:
            lake.tell_damaged(self._place)
        if self._feeds and (self._is_damaged or lost_columns):
            notice(
                f"the change feed of {self._place} cannot give the old rows as they were, since a column or a file is "
                "gone or altered. Its readers must load the table afresh, and go on from the version after this one."
            )
        return done

    def _write_all(self, mode: Mode, rows: Bag) -> tuple[Mode, int]:
        contract, batches = self._version.contract, lake.in_types(rows, self._schema).batches()
        properties = CommitProperties(
            custom_metadata={FOOTER_KEY: contract.to_json()},
            max_commit_retries=0,
            app_transactions=[Transaction(log.APP_PREFIX + contract.view, contract.epoch)],
        )
        write = partial(write_rows, schema=self._schema, batches=batches, commit_properties=properties)
        if self._table is None:
            feed = {FEED: "true"} if self._feeds else None
            write(self._uri, mode="error", configuration=feed, storage_options=self._options)
        else:
            schema_mode = None if mode == "append" or self._has_our_columns(self._table) else "overwrite"
            write(self._table, mode=mode, schema_mode=schema_mode)
        return mode, len(rows)

    @contextmanager
    def _minding_races(self) -> Iterator[None]:
        """deltalake's errors do not tell a race from a denied request, but the log does."""
        try:
            yield
        except Exception as error:
            if self._table is None or isinstance(error, CommitFailedError | FileExistsError):
                attempted = log.commit_file(self._place, self._table.version() + 1 if self._table else 0)
                with suppress(UnreadableInput, OSError):
                    if attempted.held_now(1):
                        raise lake.lost_race(self._place) from None
            raise


def _suits_partition(values: pa.Array) -> bool:
    if values.type == pa.string():
        return not pc.is_in(values, pa.array(_NULL_AS_PARTITION)).true_count
    return bool(values.type != pa.binary())


def _cannot_hold(problem: str, hint: str) -> Refused:
    return Refused(problem, "delta-cannot-hold", hint=hint)


def _schema_for(version: VersionToPublish, *, feeds: bool) -> pa.Schema:
    """Refuses, by name, what Delta cannot hold exactly."""
    rows = version.rows
    if version.contract.epoch > MAX_VERSION:
        raise _cannot_hold(f"the source versions add up to more than Delta's txn can hold, {MAX_VERSION}.", "")
    if taken := [name for name in rows.schema.names if feeds and name.lower() in _FEED_COLUMNS]:
        raise _cannot_hold(f"Delta's change feed needs the column name {listed(taken)} for itself.", "Rename it.")
    schema = TYPES.schema(rows, version.contract.not_null)
    # In memory, so that a full disk is not blamed on the rows.
    with lake.library_errors(partial(_cannot_hold, hint=""), "Delta cannot hold this table"):
        write_rows("memory:///", schema, lake.in_types(rows.head(1), schema).batches())
    return schema


def _require_room_at(place: TreeLocation) -> None:
    """Refuses a place where deltalake cannot keep a table."""
    if log.LOG in place.label.split("/"):
        raise UsageError(f"{place} is in a Delta table's log.", hint="Name the table itself, or another place.")
    path = place.path
    is_in_file = any(map(Path.is_file, (path, *path.parents))) if path else not place.is_directory and place.held_now(1)
    if is_in_file:
        raise UsageError(f"{place} is a file, or is inside one.", hint="A Delta table is a directory: name one.")
    if path and (odd := set(str(path.absolute())) & set("%[]^|")):
        raise UsageError(f"deltalake mishandles {listed(sorted(odd))} in {path.absolute()}.", hint="Choose another.")


def _danger_at(place: TreeLocation) -> str | None:
    """For a new table. Vacuuming one deletes every file under it that its log does not name."""
    names = place.names() if place.is_directory else []
    if other := min((name for name in names if not _HARMLESS.fullmatch(name)), default=None):
        return f"{place} holds other data, such as {other!r}, which vacuuming a Delta table there could delete"
    for parent in place.parents():
        try:
            if log.table_at(parent):
                return f"{place} is inside the Delta table {parent}, and vacuuming that one could delete its files"
        except Denied:  # The right to list often ends at one's own prefix.
            break
    return None
