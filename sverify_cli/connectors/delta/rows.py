"""The rows of a Delta table, through the optional `deltalake` package."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import pyarrow as pa

from sverify_cli.errors import SverifyError, UnreadableInput, UsageError
from sverify_cli.formats.spool import spooled
from sverify_cli.locations.extras import require_extra
from sverify_cli.locations.location import TreeLocation
from sverify_cli.locations.s3.objects import StoredObject
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.stream import Stream


def require_deltalake() -> None:
    require_extra("delta", "deltalake")


@contextmanager
def delta_errors(failure: type[SverifyError], what: str) -> Iterator[None]:
    try:
        yield
    except (SverifyError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # deltalake raises bare exceptions, and its panics are not even Exceptions.
        # Of an object store's answer only the code is kept, as the rest can repeat the request with its token.
        reason = re.sub(r"(<\?xml.*)?<Error>.*?<Code>(\w*).*", r"\2", " ".join(str(error).split()))
        reason = re.sub(r"\b(External|Parquet) error: ", "", reason)
        raise failure(f"{what}: {reason[:500]}") from None


def delta_address(table: TreeLocation) -> tuple[str, dict[str, str] | None]:
    """The URI and the storage options by which deltalake finds a table."""
    if not isinstance(table, StoredObject):
        return str(cast(Path, table.path).absolute()), None
    if not re.fullmatch(r"[\w ./=@+,:()-]*", table.key) or {"", ".", ".."} & set(table.label.split("/")[2:]):
        raise UsageError(
            f"deltalake would take {table} for another place. Use letters, digits and . _ - = in its parts."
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


def delta_rows(place: TreeLocation, version: int | None) -> Bag:
    require_deltalake()
    from deltalake import DeltaTable, QueryBuilder

    uri, options = delta_address(place)
    with delta_errors(UnreadableInput, f"cannot read the rows of {place}, whose files may be missing or damaged"):
        table = DeltaTable(uri, version, options)
        # Unlike the pyarrow dataset, a query honours deletion vectors and column mapping.
        reader = pa.RecordBatchReader.from_stream(QueryBuilder().register("t", table).execute("SELECT * FROM t"))
        return spooled(Stream.of_arrow(reader.schema, reader))
