"""A DuckDB connection that reaches nothing but the bags that it is given."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import pyarrow as pa
from duckdb._sources import ArrowScanSource

from sverify_cli.errors import SqlError, SverifyError, UsageError
from sverify_cli.rows.bag import Bag, projected
from sverify_cli.rows.layout import BATCH_ROWS, bounded
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import ConversionError, type_name
from sverify_cli.sql import types

FEW_ROWS = 10_000
"""They take less time to check than a database of their own takes to start."""

_MEMORY_LIMIT = "SVERIFY_MEMORY_LIMIT"
_MEGABYTES = {"M": 1, "G": 10**3, "T": 10**6}
_LEAST_MEGABYTES = 16
_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
}
# sverify writes `is_nan` and `is_inf` in its checks, and PostgreSQL's users write `regexp_like`.
_MACROS = """
    CREATE MACRO is_nan(x) AS isnan(x);
    CREATE MACRO is_inf(x) AS isinf(x);
    CREATE MACRO regexp_like(text, pattern) AS regexp_matches(text, pattern),
        (text, pattern, flags) AS regexp_matches(text, '(?' || flags || ')' || pattern)"""
# The zone and calendar would otherwise come from the machine. The last two lines shut the door, so they come last.
_SETTINGS = """
    SET GLOBAL TimeZone = 'UTC';
    SET GLOBAL Calendar = 'gregorian';
    SET enable_progress_bar = false;
    SET enable_external_access = false;
    SET lock_configuration = true"""


def _connect(**config: Any) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config=_CONFIG | config)
    connection.execute(_MACROS)
    connection.execute(_SETTINGS)
    return connection


def _memory_limit() -> dict[str, str]:
    """Without one, DuckDB takes up to 80% of the machine's memory before it spills."""
    if not (limit := os.environ.get(_MEMORY_LIMIT, "").strip()):
        return {}
    size = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) ?([MGT])i?B", limit, re.IGNORECASE)
    if not size or float(size[1]) * _MEGABYTES[size[2].upper()] < _LEAST_MEGABYTES:
        raise UsageError(
            f"{_MEMORY_LIMIT} is {limit!r}, which is not a size of at least {_LEAST_MEGABYTES}MB.",
            hint="Write it as 2GB or 512MiB.",
        )
    return {"memory_limit": limit}


def shared_database() -> duckdb.DuckDBPyConnection:
    """For all work on few rows or none, since each database is slow to start. Use it through a `cursor`."""
    return _small_database(**_memory_limit())


@cache
def _small_database(**config: str) -> duckdb.DuckDBPyConnection:
    return _connect(threads=1, temp_directory="", **config)


class Session(ExitStack):
    """A small one shares a database that has one thread and cannot spill."""

    def __init__(self, *, threads: int | None = None, is_small: bool = False) -> None:
        super().__init__()
        self.scan_failure: BaseException | None = None
        """What went wrong in reading our own rows, which reaches DuckDB only as text."""
        if is_small:
            self.connection = shared_database().cursor()
        else:
            config = _memory_limit() | ({"threads": threads} if threads else {})
            spill = self.enter_context(TemporaryDirectory(prefix="sverify-"))
            self.connection = _connect(temp_directory=spill, **config)
        self.callback(self.connection.close)

    def show(self, tables: Mapping[str, Bag]) -> None:
        """Let queries read these bags by name, in place of any earlier ones of those names."""
        with self.errors():
            for name, rows in tables.items():
                self.connection.register(name, _Scan(rows, self))

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            failure, self.scan_failure = self.scan_failure, None
            raise failure or _as_ours(error) from None

    def bound(self, sql: str) -> duckdb.DuckDBPyRelation:
        """For the names and types of a query, which is not run."""
        with self.errors():
            return self.connection.sql(sql)

    def run(self, sql: str, parameters: Mapping[str, Any] | None = None, *, limit: int | None = None) -> Stream:
        with self.errors():
            relation = self.connection.sql(sql, params=dict(parameters) if parameters else None)
            names, kinds = relation.columns, relation.types
            columns = [types.exported(f"#{n + 1}", name, kinds[n]) for n, name in enumerate(names)]
            if any(kind.id == "interval" for kind in kinds):
                relation = relation.project(", ".join(columns))
            reader = (relation if limit is None else relation.limit(limit)).to_arrow_reader(BATCH_ROWS // 2)
        schema = pa.schema(zip(names, map(types.result_type, kinds, reader.schema.types), strict=True))
        return Stream(schema, self._batches(reader, schema))

    def _batches(self, reader: pa.RecordBatchReader, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        with self.errors():
            for batch in bounded(reader):
                yield pa.RecordBatch.from_arrays(list(map(self._column, batch.columns, schema)), schema=schema)

    def _column(self, array: pa.Array, column: pa.Field) -> pa.Array:
        try:
            return types.result_array(array, column.type)
        except ConversionError as error:
            problem = f"column {column.name!r} has a value that {type_name(column.type)} cannot hold ({error})."
            raise SqlError(problem, hint="CAST it to VARCHAR.") from None


def _as_ours(error: Exception) -> BaseException:
    """Once rows flow, DuckDB's errors come through Arrow, and only their first words tell their kind."""
    kind, _, text = str(error).partition(" Error: ")
    if kind.upper() == "INTERRUPT":
        return KeyboardInterrupt()
    if kind == "Out of Memory":
        return SverifyError(
            f"DuckDB ran out of memory, or of space to spill to: {text.splitlines()[0]}",
            "out-of-memory",
            hint=f"Raise {_MEMORY_LIMIT} if it is set, or give TMPDIR more space.",
        )
    if kind == "IO":
        return SverifyError(f"DuckDB: {text}", "io-error", hint="Check the space in TMPDIR.")
    return SqlError((text or kind).strip())


class _Scan(ArrowScanSource):
    """A bag as DuckDB scans it: any number of times, and only the columns that it asks for."""

    schema_is_stable = True

    def __init__(self, rows: Bag, session: Session) -> None:
        super().__init__(rows)
        self._bag, self._session = rows, session

    def rows(self) -> int:
        return len(self._bag)

    def __arrow_c_schema__(self) -> object:
        return types.declared(self._bag.schema).__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.stream(None, ())[0]

    def stream(self, columns: Sequence[int] | None, filters: Sequence[Any]) -> tuple[object, bool]:
        names = self._bag.schema.names
        with self._noting_failure():
            rows = self._bag.with_dictionaries()
        schema = projected(rows.schema, names if columns is None else [names[index] for index in columns])
        reader = pa.RecordBatchReader.from_batches(types.declared(schema), self._batches(rows, schema))
        return reader.__arrow_c_stream__(), True

    def _batches(self, rows: Bag, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        with self._noting_failure():
            for name, obstacle in types.obstacles(self._bag.schema).items():
                if name in schema.names:
                    raise SqlError(f"DuckDB cannot read the rows: {obstacle}.")
            yield from types.canonical_batches(rows.batches(schema.names), schema)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            self._session.scan_failure = error
            raise
