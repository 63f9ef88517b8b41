"""The rows of a Delta table, through the optional `deltalake` package, and ours in the types that Delta has."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable, QueryBuilder

from sverify_cli.connectors.lake import LakeTypes, in_types
from sverify_cli.errors import Refused, SverifyError, UnreadableInput, UsageError, listed
from sverify_cli.locations.location import Snapshot, TreeLocation
from sverify_cli.locations.s3.objects import StoredObject
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import plain_schema
from sverify_cli.values.render import as_text

# Its statistics hold dates as text.
_TYPES = LakeTypes("Delta", {}, as_text, "past 9999")


@contextmanager
def delta_errors(failure: type[SverifyError], what: str) -> Iterator[None]:
    try:
        yield
    except (SverifyError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:  # deltalake raises bare exceptions, and its panics are not even Exceptions.
        raise failure(f"{what}: {reason_of(error)}") from None


def reason_of(error: BaseException) -> str:
    """Of an object store's answer only the code is kept, as the rest can repeat the request with its token."""
    reason = re.sub(r"(<\?xml.*)?<Error>.*?<Code>(\w*).*", r"\2", " ".join(str(error).split()))
    return re.sub(r"\b(External|Parquet) error: |\x1b\[\d+m", "", reason)[:500].rstrip(".") + "."


def delta_address(table: TreeLocation) -> tuple[str, dict[str, str] | None]:
    """The URI and the storage options by which deltalake finds a table."""
    if not isinstance(table, StoredObject):
        return str(cast(Path, table.path).absolute()), None
    if not re.fullmatch(r"[\w ./=@+,:()-]*", table.key) or {"", ".", ".."} & set(table.label.split("/")[2:]):
        raise UsageError(
            f"deltalake would take {table} for another place.", hint="Use letters, digits and . _ - = in its parts."
        )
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


def delta_snapshot(place: TreeLocation, version: int | None) -> Snapshot:
    """deltalake refuses by name a reader feature that it does not apply, such as type widening."""
    uri, options = delta_address(place)
    with delta_errors(UnreadableInput, f"cannot read the Delta table {place}"):
        table = DeltaTable(uri, version, options)
        # Unlike the pyarrow dataset, a query honours deletion vectors and column mapping.
        engine = QueryBuilder().register("t", table)
        engine.execute("SET datafusion.execution.target_partitions = 1")  # Or the rows' order varies by run.
        layout = plain_schema(pa.schema(engine.execute("SELECT * FROM t LIMIT 0").schema))
        count = pc.sum(pa.table(table.get_add_actions())["num_records"]).as_py() or 0

    def batches() -> Iterator[pa.RecordBatch]:
        with delta_errors(UnreadableInput, f"cannot read the rows of {place}, whose files may be missing or damaged"):
            yield from pa.RecordBatchReader.from_stream(engine.execute("SELECT * FROM t"))

    return Snapshot(place, f"version {table.version()}", lambda: Stream.of_arrow(layout, batches()), count)


def delta_schema(rows: Bag, not_null: Sequence[str]) -> pa.Schema:
    """Refuses, by name, a column that Delta cannot hold exactly."""
    folded = [name.lower() for name in rows.schema.names]
    if alike := [name for name in rows.schema.names if folded.count(name.lower()) > 1]:
        raise Refused(
            f"Delta does not tell {listed(alike)} apart, as it ignores case.",
            "delta-cannot-hold",
            hint="Publish a view that renames one.",
        )
    return _TYPES.schema(rows, not_null)


def delta_batches(rows: Bag, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    return (pa.RecordBatch.from_arrays(batch.columns, schema=schema) for batch in in_types(rows, schema).batches())
