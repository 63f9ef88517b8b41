"""A Delta table through the optional `deltalake` package: where it is, its rows, its files and its settings."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable, QueryBuilder, write_deltalake

from sverify_cli.connectors.lake import DataFile, library_errors
from sverify_cli.errors import SverifyError, UnreadableInput, UsageError
from sverify_cli.locations.location import Snapshot, TreeLocation
from sverify_cli.locations.s3 import StoredObject
from sverify_cli.rows.bag import Stream, started
from sverify_cli.rows.types import plain_schema

FEED = "delta.enableChangeDataFeed"
# A deleted row costs the rewriting of its file, so ours are a third of deltalake's usual size.
_FILE_SIZE = 32 << 20


def address_of(table: TreeLocation) -> tuple[str, dict[str, str] | None]:
    """The URI and the storage options by which deltalake finds a table."""
    if not isinstance(table, StoredObject):
        return str(cast(Path, table.path).absolute()), None
    if not re.fullmatch(r"[\w ./=@+,:()-]*", table.key) or {"", ".", ".."} & set(table.label.split("/")[2:]):
        raise UsageError(f"deltalake would take {table} for another place.", hint="Use letters, digits and . _ - =.")
    access = table.bucket.access()
    options = {
        "aws_endpoint_url": access.endpoint,
        "aws_allow_http": str(access.endpoint).startswith("http:") and "true",
        "aws_region": access.region,
        "aws_access_key_id": access.key_id,
        "aws_secret_access_key": access.secret,
        "aws_session_token": access.token,
        # Whatever the environment says, a commit must fail if its version is taken.
        "aws_conditional_put": "etag",
        "aws_s3_allow_unsafe_rename": "false",
    }
    return table.label, {name: value for name, value in options.items() if value}


def snapshot(place: TreeLocation, version: int | None) -> Snapshot:
    """deltalake refuses by name a reader feature that it does not apply, such as type widening."""
    uri, options = address_of(place)
    with library_errors(UnreadableInput, f"cannot read the Delta table {place}"):
        table = DeltaTable(uri, version, options)
        # Unlike the pyarrow dataset, a query honours deletion vectors and column mapping.
        engine = QueryBuilder().register("t", table)
        engine.execute("SET datafusion.execution.target_partitions = 1")  # Or the rows' order varies by run.
        layout = plain_schema(pa.schema(engine.execute("SELECT * FROM t LIMIT 0").schema))
        count = pc.sum(pa.table(table.get_add_actions())["num_records"]).as_py() or 0

    def batches() -> Iterator[pa.RecordBatch]:
        with library_errors(UnreadableInput, f"cannot read the rows of {place}, whose files may be missing or damaged"):
            yield from pa.RecordBatchReader.from_stream(engine.execute("SELECT * FROM t"))

    return Snapshot(place, f"version {table.version()}", lambda: Stream.of_arrow(layout, batches()), count)


def data_files(table: DeltaTable) -> list[DataFile]:
    actions = pa.table(table.get_add_actions())
    unknown = pa.repeat(pa.scalar({}), len(actions))
    ends = (actions[end] if end in actions.column_names else unknown for end in ("min", "max"))
    return list(map(DataFile, actions["path"].to_pylist(), actions["size_bytes"].to_pylist(), *ends))


def is_on(table: DeltaTable, setting: str) -> bool:
    return table.metadata().configuration.get(setting, "").lower() == "true"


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
