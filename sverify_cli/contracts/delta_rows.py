"""The rows of a Delta table, through the optional `deltalake` package."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import pyarrow as pa

from sverify_cli.errors import SverifyError, UnreadableInput, UsageError
from sverify_cli.formats.file_bag import spooled
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.stream import Stream


def require_deltalake() -> None:
    if find_spec("deltalake") is None:
        raise UsageError(
            "this needs the deltalake package. Install the extra 'delta': pip install '.[delta]' in a clone.",
            "missing-extra",
        )


@contextmanager
def delta_errors(failure: type[SverifyError], what: str) -> Iterator[None]:
    try:
        yield
    except (SverifyError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # deltalake raises bare exceptions, and its panics are not even Exceptions.
        raise failure(f"{what}: {' '.join(str(error).split())[:500]}") from None


def delta_rows(table_path: Path, version: int | None) -> Bag:
    require_deltalake()
    from deltalake import DeltaTable, QueryBuilder

    with delta_errors(UnreadableInput, f"cannot read the rows of {table_path}"):
        table = DeltaTable(table_path.absolute(), version)
        # Unlike the pyarrow dataset, a query honours deletion vectors and column mapping.
        reader = pa.RecordBatchReader.from_stream(QueryBuilder().register("t", table).execute("SELECT * FROM t"))
        return spooled(Stream.of_arrow(reader.schema, reader))
