"""The rows of a Delta table, through the optional `deltalake` package, and ours in the types that Delta has.

deltalake would cut nanoseconds and wrap unsigned integers, so we convert first.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import DeltaTable, QueryBuilder

from sverify_cli.errors import Refused, SverifyError, UnreadableInput, UsageError, listed
from sverify_cli.locations.lake import Snapshot
from sverify_cli.locations.location import TreeLocation
from sverify_cli.locations.s3.objects import StoredObject
from sverify_cli.rows.bag import Bag, Columns, projected
from sverify_cli.rows.buffers import leaf_types, with_leaves
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import ConversionError, plain_schema, type_name
from sverify_cli.values.cast import exact_cast
from sverify_cli.values.render import Unrenderable, as_text

_WIDER = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
}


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


def _delta_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", "UTC" if kind.tz else None)
    if pa.types.is_decimal(kind):
        return pa.decimal128(min(kind.precision, 38), min(kind.scale, 38))
    if pa.types.is_time(kind) or pa.types.is_duration(kind) or kind == pa.null():
        raise ConversionError
    return _WIDER.get(kind, kind)


def delta_schema(rows: Bag, not_null: Sequence[str]) -> pa.Schema:
    """Refuses, by name, a column that Delta cannot hold exactly."""
    folded = [name.lower() for name in rows.schema.names]
    if alike := [name for name in rows.schema.names if folded.count(name.lower()) > 1]:
        raise Refused(
            f"Delta does not tell {listed(alike)} apart, as it ignores case.",
            "delta-cannot-hold",
            hint="Publish a view that renames one.",
        )
    fields = []
    for field in rows.schema:
        try:
            kind = with_leaves(field.type, _delta_type)
            has_dates = any(map(pa.types.is_temporal, leaf_types(kind)))
            for batch in rows.batches([field.name]) if has_dates or kind != field.type else ():
                as_text(exact_cast(batch.column(0), kind))  # Delta's statistics hold dates as text.
        except (ConversionError, Unrenderable):
            raise Refused(
                f"Delta cannot hold column {field.name!r} ({type_name(field.type)}) exactly: it has no such type, no "
                "nanoseconds and no years past 9999.",
                "delta-cannot-hold",
                hint="Publish a view that casts or drops the column.",
            ) from None
        fields.append(pa.field(field.name, kind, nullable=field.name not in not_null))
    return pa.schema(fields)


def delta_batches(rows: Bag, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    return (_cast(batch, schema) for batch in rows.batches())


class InDeltaTypes(Bag):
    """The same rows as Delta holds them, and so with the hashes that they have there."""

    def __init__(self, rows: Bag, schema: pa.Schema) -> None:
        super().__init__(plain_schema(schema), len(rows))
        self._rows = rows

    def batches(self, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        return (_cast(batch, projected(self.schema, columns)) for batch in self._rows.batches(columns))


def _cast(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(list(map(exact_cast, batch.columns, schema.types)), schema=schema)
