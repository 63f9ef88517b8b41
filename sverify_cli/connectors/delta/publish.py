"""Writing a version to a Delta table exactly once: rows, contract and `txn` in one commit.

deltalake does not enforce `txn` versions. We decide from the contract in the table, and commit without retries on
the very snapshot that we inspected, so a racing writer makes the commit fail instead of doubling rows.
"""

import io
import json
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import CommitProperties, DeltaTable, Transaction
from deltalake.exceptions import CommitFailedError

from sverify_cli.connectors import lake
from sverify_cli.connectors.delta import constraints, log
from sverify_cli.connectors.delta.table import FEED, address_of, data_files, is_on, snapshot, write_rows
from sverify_cli.connectors.publication import Decision, LakePublication, Mode, VersionToPublish
from sverify_cli.contracts.record import FOOTER_KEY, Contract
from sverify_cli.errors import Refused, SverifyError, UnreadableInput, UsageError, listed
from sverify_cli.events import committed, notice
from sverify_cli.locations.local import LocalFile
from sverify_cli.locations.location import Absent, Location, TreeLocation
from sverify_cli.locations.parts import NULL_PARTITION
from sverify_cli.locations.s3 import Denied
from sverify_cli.locations.seekable import SeekableFile, seekable, unless_broken
from sverify_cli.rows.bag import Bag, Stream, held, spooled
from sverify_cli.rows.change import Change
from sverify_cli.rows.layout import bounded
from sverify_cli.rows.types import plain_schema
from sverify_cli.store.entry import MAX_VERSION
from sverify_cli.values.render import as_text

TYPES = lake.LakeTypes("Delta", {}, as_text, "past 9999")  # Its statistics hold dates as text.
_FEED_COLUMNS = {"_change_type", "_commit_version", "_commit_timestamp"}
_NULL_AS_PARTITION = ("", NULL_PARTITION)
# Hidden files, and what a first publish has written before its commit: one that was killed, or one that races us.
_HARMLESS = re.compile(rf"\..*|{log.LOG}(_\$folder\$)?|part-\d+-[0-9a-f-]{{36}}-c000\.\w+\.parquet(#\d+)?")
# What a writer must do for these, deltalake does in the scratch table or we do here. Versions up to 4 imply no others.
_KNOWN_FEATURES = {"appendOnly", "changeDataFeed", "checkConstraints", "generatedColumns", "invariants", "timestampNtz"}

Action = dict[str, dict[str, Any]]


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
            present = spooled(snapshot(place, table.version()).stream())
        except UnreadableInput as error:
            if not version.force:
                raise UnreadableInput(error.problem, hint="To overwrite them, pass --force.") from None
            self._is_damaged = True
            return decision
        return Decision(Change.between(lake.in_types(present, self._schema), lake.in_types(version.rows, self._schema)))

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
                _checkpoint_if_due(table)
            is_ours = log.record(self._place, table.version()).contract == version.contract
            added = constraints.add_missing(table, self._checks) if is_ours else []
        return LakePublication.of(version, mode, written, added, delta_version=table.version())

    def _write(self, table: DeltaTable | None, change: Change | None) -> tuple[Mode, int]:
        if table is None:
            return self._write_all("overwrite", self._version.rows)
        if change is not None and not change.deletes:
            return self._write_all("append", change.inserts)
        if change is not None and (obstacle := _obstacle_in(table)):
            notice(f"the Delta table {self._place} {obstacle}, so all of it is rewritten.")
        elif change is not None:
            change = Change(lake.in_types(change.deletes, self._schema), lake.in_types(change.inserts, self._schema))
            with suppress(lake.Damaged):
                return "overwrite", _commit_change(table, self._place, change, self._schema, self._version.contract)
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


def _obstacle_in(table: DeltaTable) -> str | None:
    """Another program may have given a table settings under which only deltalake itself may write it."""
    protocol = table.protocol()
    if unknown := sorted(set(protocol.writer_features or ()) - _KNOWN_FEATURES):
        return f"uses {', '.join(unknown)}"
    if protocol.min_writer_version not in (1, 2, 3, 4, 7):
        return f"needs writer version {protocol.min_writer_version}"
    are_plain = all(re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)*", file.path, re.ASCII) for file in data_files(table))
    return None if are_plain and not table.metadata().partition_columns else "is partitioned, or has unusual file names"


def _commit_change(
    table: DeltaTable, place: TreeLocation, change: Change, schema: pa.Schema, contract: Contract
) -> int:
    """One commit that replaces only the files which a change touches. Gives the number of rows in the new ones.

    deltalake cannot delete one of two equal rows, nor be handed the rows of a change feed. So it writes the new files
    into a scratch table, with their statistics and under this table's constraints, and we commit them here.

    Raises `Damaged`, or `FileExistsError` if another writer has committed since `table` was opened.
    """
    removal, now = lake.Removal(data_files(table), change.deletes), time.time_ns() // 1_000_000
    survivors = removal.survivors(lambda file: _rows_in(place / file.path, change.deletes.schema))
    with TemporaryDirectory(prefix="sverify-") as scratch:
        rows, feed = (LocalFile(name, Path(scratch, name)) for name in ("rows", "feed"))
        added = _staged(_empty_twin(table, rows), rows, schema, chain(survivors, change.inserts.batches()))
        removed = {"dataChange": True, "deletionTimestamp": now, "extendedFileMetadata": True, "partitionValues": {}}
        actions: list[Action] = [{"remove": {"path": f.path, "size": f.size, **removed}} for f in removal.touched]
        actions += [{"add": _moved(file, rows, place, "")} for file in added]
        if is_on(table, FEED):
            labelled = change.inserts.schema.append(pa.field("_change_type", pa.string()))
            for file in _staged(None, feed, labelled, _labelled(change)):
                facts = {"path": file["path"], "size": file["size"], "partitionValues": {}, "dataChange": False}
                actions.append({"cdc": _moved(facts, feed, place, "_change_data/")})
    info = {
        "timestamp": now,
        "operation": "MERGE",
        "operationParameters": {},
        "readVersion": table.version(),
        "isBlindAppend": False,
        "engineInfo": "sverify-cli",
        "txnId": str(uuid4()),
        FOOTER_KEY: contract.to_json(),
    }
    transaction = {"appId": log.APP_PREFIX + contract.view, "version": contract.epoch}
    _commit(place, table.version() + 1, [{"commitInfo": info}, *actions, {"txn": transaction}])
    return sum(json.loads(file["stats"])["numRecords"] for file in added)


def _checkpoint_if_due(table: DeltaTable) -> None:
    """As deltalake does after a commit of its own. Readers only get slower without one, so a failure is let pass."""
    with suppress(Exception):
        if (table.version() + 1) % int(table.metadata().configuration.get("delta.checkpointInterval", 100)) == 0:
            table.create_checkpoint()


def _rows_in(location: Location, schema: pa.Schema) -> Bag:
    """Delta matches fields by name, and one that was added after the file was written is NULL in it."""
    with suppress(Absent):  # Any other failure to download is an error.
        source = SeekableFile(location.label, seekable(location)).as_arrow_file()
        with suppress(UnreadableInput), unless_broken(location.label, "Parquet"):
            # A file that Spark compacted has INT96 timestamps, which overflow if they are read as nanoseconds.
            file = pq.ParquetFile(source, coerce_int96_timestamp_unit="us", page_checksum_verification=True)
            structs = (batch.to_struct_array().cast(pa.struct(schema)) for batch in bounded(file.iter_batches()))
            rows = held(Stream.of_arrow(schema, map(pa.RecordBatch.from_struct_array, structs)))
            if len(rows) == file.metadata.num_rows:
                return rows
    raise lake.Damaged(f"{location} is gone or cannot be read.")


def _empty_twin(table: DeltaTable, place: LocalFile) -> DeltaTable:
    """A table with the same columns and settings. `DeltaTable.create` would leave its constraints unenforced."""
    names = ("minReaderVersion", "minWriterVersion", "writerFeatures", "readerFeatures")
    protocol = {name: value for name, value in zip(names, table.protocol(), strict=True) if value is not None}
    metadata = {
        "id": str(uuid4()),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": table.schema().to_json(),
        "partitionColumns": [],
        "configuration": table.metadata().configuration,
    }
    place.path.mkdir()
    _commit(place, 0, [{"protocol": protocol}, {"metaData": metadata}])
    return DeltaTable(place.path)


def _staged(
    table: DeltaTable | None, place: LocalFile, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> list[dict[str, Any]]:
    """Write rows to a scratch table, and give the `add` actions of their files."""
    write_rows(table or str(place.path), schema, batches, mode="append")
    with log.commit_file(place, 1 if table else 0).reading() as lines:
        return [action["add"] for action in map(json.loads, lines) if "add" in action]


def _moved(file: dict[str, Any], scratch: LocalFile, place: TreeLocation, folder: str) -> dict[str, Any]:
    path = folder + Path(file["path"]).name
    with (scratch / file["path"]).reading() as content:
        (place / path).create(content)
    return file | {"path": path}


def _labelled(change: Change) -> Iterator[pa.RecordBatch]:
    for label, rows in (("delete", change.deletes), ("insert", change.inserts)):
        for batch in rows.batches():
            yield batch.append_column("_change_type", pa.repeat(label, batch.num_rows))


def _commit(place: TreeLocation, version: int, actions: list[Action]) -> None:
    log.commit_file(place, version).create(io.BytesIO("".join(f"{json.dumps(each)}\n" for each in actions).encode()))
