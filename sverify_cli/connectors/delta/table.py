"""What every write to a Delta table has in common, and the tables and places that cannot take one."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, TableFeatures, write_deltalake

from sverify_cli.connectors.delta import log as delta_log
from sverify_cli.connectors.delta.rows import delta_errors
from sverify_cli.contracts.record import Contract
from sverify_cli.errors import Refused, SverifyError, UsageError, listed
from sverify_cli.events import notice
from sverify_cli.locations.location import Location, TreeLocation
from sverify_cli.locations.parts import NULL_PARTITION
from sverify_cli.locations.s3.bucket import Denied
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.stream import started

FEED_ON = {"delta.enableChangeDataFeed": "true"}
_FEED_COLUMNS = {"_change_type", "_commit_version", "_commit_timestamp"}
# A deleted row costs the rewriting of its file, so ours are a third of deltalake's usual size.
_FILE_SIZE = 32 << 20
ALTERATION: dict[str, Any] = {
    "commit_properties": CommitProperties(max_commit_retries=0),
    "post_commithook_properties": PostCommitHookProperties(cleanup_expired_logs=False),
}
"""For a commit that carries no contract: cleaning the log after it could remove the last one that does."""
_NULL_AS_PARTITION = ("", NULL_PARTITION)
# Hidden files, and what a first publish has written before its commit: one that was killed, or one that races us.
_HARMLESS = re.compile(rf"\..*|{delta_log.LOG}(_\$folder\$)?|part-\d+-[0-9a-f-]{{36}}-c000\.\w+\.parquet(#\d+)?")


def app_id(contract: Contract) -> str:
    """Whose `txn` action a commit carries."""
    return f"sverify:{contract.view}"


def has_feed(table: DeltaTable) -> bool:
    return all(_is_on(table, setting) for setting in FEED_ON)


def has_rows(table: DeltaTable) -> bool:
    """A file without statistics is taken to have some."""
    return any(count != 0 for count in pa.table(table.get_add_actions())["num_records"].to_pylist())


def declare_invariants(table: DeltaTable) -> None:
    """Spark refuses a table that lists its features and has a NOT NULL column, unless this one is among them."""
    features = table.protocol().writer_features
    if features is not None and "invariants" not in features and not all(f.nullable for f in table.schema().fields):
        table.alter.add_feature(TableFeatures.Invariants, **ALTERATION)


def require_holdable(sample: pa.Table) -> None:
    """The trial is made in memory, so that a full disk cannot be taken for a fault of the table."""
    with delta_errors(Refused, "Delta cannot hold this table"):
        write_deltalake("memory:///", sample)


def require_writable(table: DeltaTable, place: Location, *, keeps_columns: bool) -> None:
    """Refuses a table with a feature that another program has turned on, and that deltalake cannot honour."""
    if "rowTracking" in (table.protocol().writer_features or ()):
        obstacle = "row tracking, which deltalake cannot write"
    elif not keeps_columns and table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        obstacle = "column mapping, under which deltalake cannot change the columns"
    else:
        return
    raise Refused(f"the Delta table {place} uses {obstacle}.", "delta-cannot-hold", hint="Publish to a new place.")


def require_removable(table: DeltaTable, place: Location) -> None:
    """Refuses a table whose owner has forbidden removing rows."""
    if _is_on(table, "delta.appendOnly"):
        raise Refused(
            f"the Delta table {place} is append-only, and rows must be replaced.",
            "delta-cannot-hold",
            hint="Set its property delta.appendOnly to false, or publish to another place.",
        )


def _is_on(table: DeltaTable, setting: str) -> bool:
    return table.metadata().configuration.get(setting, "").lower() == "true"


def require_room_for_feed(schema: pa.Schema) -> None:
    if taken := [name for name in schema.names if name.lower() in _FEED_COLUMNS]:
        raise Refused(
            f"Delta's change feed needs the column name {listed(taken)} for itself.",
            "delta-cannot-hold",
            hint="Publish a view that renames it.",
        )


def require_room_in_partitions(table: DeltaTable, place: Location, rows: Bag) -> None:
    """We make no partitions, but an overwrite keeps those of a table that we take over."""

    def has_lost_text(name: str) -> bool:
        return any(pc.is_in(batch[0], pa.array(_NULL_AS_PARTITION)).true_count for batch in rows.batches([name]))

    partitioned = table.metadata().partition_columns
    for field in (field for field in rows.schema if field.name in partitioned):
        if field.type == pa.binary() or (field.type == pa.string() and has_lost_text(field.name)):
            raise Refused(
                f"the Delta table {place} is partitioned by {field.name!r}, and a partition can hold neither bytes "
                f"nor the texts {listed(_NULL_AS_PARTITION)} exactly.",
                "delta-cannot-hold",
                hint="Publish to a new place.",
            )


def write_rows(table: DeltaTable | str, schema: pa.Schema, batches: Iterable[pa.RecordBatch], **settings: Any) -> None:
    """`write_deltalake`, for batches whose columns have the types of `schema`."""
    failures: list[SverifyError] = []

    def declared() -> Iterator[pa.RecordBatch]:
        try:
            yield from (pa.RecordBatch.from_arrays(batch.columns, schema=schema) for batch in batches)
        except SverifyError as error:  # deltalake would pass it on as the text of a traceback.
            failures.append(error)
            raise

    has_own_size = isinstance(table, DeltaTable) and "delta.targetFileSize" in table.metadata().configuration
    reader = pa.RecordBatchReader.from_batches(schema, started(declared()))
    try:
        write_deltalake(table, reader, target_file_size=None if has_own_size else _FILE_SIZE, **settings)
    except Exception as error:
        raise (failures[0] if failures else error) from None


def require_room_at(place: TreeLocation) -> None:
    """Refuses a place where deltalake cannot keep a table."""
    if delta_log.LOG in place.label.split("/"):
        raise UsageError(f"{place} is in a Delta table's log.", hint="Name the table itself, or another place.")
    if (path := place.path) is None:
        if not place.is_directory and place.held_now(1):
            raise UsageError(f"{place} is an object.", hint="A Delta table is a prefix: name one.")
    elif file := next((each for each in (path, *path.parents) if each.is_file()), None):
        raise UsageError(f"{file} is a file.", hint="A Delta table is a directory: name one.")
    elif odd := set(str(path.absolute())) & set("%[]^|"):
        raise UsageError(
            f"deltalake mishandles {listed(sorted(odd))} in the path {path.absolute()}.", hint="Choose another."
        )


def require_unshared(place: TreeLocation, *, force: bool) -> None:
    """For a new table. Vacuuming one deletes every file under it that its log does not name."""
    if (danger := _danger_at(place)) and not force:
        raise Refused(f"{danger}.", "foreign-table", hint="Name a place of its own, or pass --force.")
    if danger:
        notice(f"{danger}.")


def _danger_at(place: TreeLocation) -> str | None:
    names = place.names() if place.is_directory else []
    if other := min((name for name in names if not _HARMLESS.fullmatch(name)), default=None):
        return f"{place} holds other data, such as {other!r}, which vacuuming a Delta table there could delete"
    for parent in place.parents():
        try:
            if delta_log.table_at(parent):
                return f"{place} is inside the Delta table {parent}, and vacuuming that one could delete its files"
        except Denied:  # The right to list often ends at one's own prefix.
            break
    return None
