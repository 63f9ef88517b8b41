"""What every write to a Delta table has in common."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, write_deltalake

from sverify_cli.contracts.record import Contract
from sverify_cli.errors import Refused, SverifyError, listed
from sverify_cli.locations.location import Location
from sverify_cli.locations.parts import NULL_PARTITION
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


def app_id(contract: Contract) -> str:
    """Whose `txn` action a commit carries."""
    return f"sverify:{contract.view}"


def has_feed(table: DeltaTable) -> bool:
    return all(_is_on(table, setting) for setting in FEED_ON)


def require_removable(table: DeltaTable, place: Location) -> None:
    """Refuses a table whose owner has forbidden removing rows."""
    if _is_on(table, "delta.appendOnly"):
        raise Refused(
            f"the Delta table {place} is append-only, and rows must be replaced. "
            "Set its property delta.appendOnly to false, or publish to another place.",
            "delta-cannot-hold",
        )


def _is_on(table: DeltaTable, setting: str) -> bool:
    return table.metadata().configuration.get(setting, "").lower() == "true"


def require_room_for_feed(schema: pa.Schema) -> None:
    if taken := [name for name in schema.names if name.lower() in _FEED_COLUMNS]:
        raise Refused(
            f"Delta's change feed needs the column name {listed(taken)} for itself. Publish a view that renames it.",
            "delta-cannot-hold",
        )


def require_room_in_partitions(table: DeltaTable, place: Location, rows: Bag) -> None:
    """We make no partitions, but an overwrite keeps those of a table that we take over."""

    def has_lost_text(name: str) -> bool:
        return any(pc.is_in(batch[0], pa.array(_NULL_AS_PARTITION)).true_count for batch in rows.batches([name]))

    partitioned = table.metadata().partition_columns
    for field in (field for field in rows.schema if field.name in partitioned):
        if field.type == pa.binary() or (field.type == pa.string() and has_lost_text(field.name)):
            raise Refused(
                f"the Delta table {place} is partitioned by {field.name!r}, and a partition can hold neither bytes nor "
                f"the texts {listed(_NULL_AS_PARTITION)} exactly. Publish to a new place.",
                "delta-cannot-hold",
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
