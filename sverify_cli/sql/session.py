"""A DuckDB connection that reaches nothing but the bags that it is given."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import pyarrow as pa
from duckdb._sources import ArrowScanSource

from sverify_cli.errors import SverifyError
from sverify_cli.rows.bag import Bag, projected
from sverify_cli.rows.conversion import ConversionError
from sverify_cli.rows.layout import BATCH_ROWS, bounded
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import type_name
from sverify_cli.sql import types
from sverify_cli.sql.canonical import canonical_batch
from sverify_cli.sql.errors import SqlError

FEW_ROWS = 10_000
"""They take less time to check than a database of their own takes to start."""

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


@cache
def planner() -> duckdb.DuckDBPyConnection:
    """A database for all work that reads no rows, since each one is slow to start. Use it through a `cursor`."""
    return _connect(threads=1, temp_directory="")


class Session(ExitStack):
    """`label` starts its messages. A small one shares a database that has one thread and cannot spill."""

    def __init__(self, label: str = "", *, threads: int | None = None, is_small: bool = False) -> None:
        super().__init__()
        self.label = label
        self.scan_failure: Exception | None = None
        """What went wrong in reading our own rows, which reaches DuckDB only as text."""
        if is_small:
            self.connection = planner().cursor()
        else:
            spill = self.enter_context(TemporaryDirectory(prefix="sverify-"))
            self.connection = _connect(temp_directory=spill, **({"threads": threads} if threads else {}))
        self.callback(self.connection.close)

    def show(self, tables: Mapping[str, Bag]) -> None:
        """Let queries read these bags by name, in place of any earlier ones of those names."""
        with self.errors():
            for name, rows in tables.items():
                self.connection.register(name, _Scan(rows, name, self))

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            failure, self.scan_failure = self.scan_failure, None
            raise failure or _as_ours(error, self.label) from None

    def schema_of(self, sql: str) -> pa.Schema:
        """The columns of a query, which is not run."""
        with self.errors():
            names, relation = self._relation(sql, None)
            return _result_schema(names, relation.limit(0).to_arrow_table().schema)

    def run(self, sql: str, parameters: Mapping[str, Any] | None = None) -> Stream:
        with self.errors():
            names, relation = self._relation(sql, dict(parameters) if parameters else None)
            reader = relation.to_arrow_reader(BATCH_ROWS // 2)
        schema = _result_schema(names, reader.schema)
        return Stream(schema, self._batches(reader, schema))

    def _relation(self, sql: str, parameters: dict[str, Any] | None) -> tuple[list[str], duckdb.DuckDBPyRelation]:
        relation = self.connection.sql(sql, params=parameters)
        checked = types.checked_columns(relation.columns, relation.types, self.label)
        return relation.columns, relation.project(checked) if checked else relation

    def _batches(self, reader: pa.RecordBatchReader, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        with self.errors():
            for batch in bounded(reader):
                yield pa.RecordBatch.from_arrays(list(map(self._column, batch.columns, schema)), schema=schema)

    def _column(self, array: pa.Array, column: pa.Field) -> pa.Array:
        try:
            return types.result_array(array, column.type)
        except ConversionError as misfit:
            raise SqlError(
                f"{self.label}: column {column.name!r} has a value that {type_name(column.type)} cannot hold "
                f"({misfit}). CAST it to VARCHAR."
            ) from None


def _result_schema(names: Sequence[str], exported: pa.Schema) -> pa.Schema:
    return pa.schema(zip(names, map(types.result_type, exported.types), strict=True))


def _as_ours(error: Exception, label: str) -> BaseException:
    """Once rows flow, DuckDB's errors come through Arrow, and only their first words tell their kind."""
    kind, _, text = str(error).partition(" Error: ")
    if kind.upper() == "INTERRUPT":
        return KeyboardInterrupt()
    if kind == "Out of Memory":
        return SverifyError(f"{label}: out of memory or of space in TMPDIR. {text.splitlines()[0]}", "out-of-memory")
    if kind == "IO":
        return SverifyError(f"{label}: {text} Check the space in TMPDIR.", "io-error")
    return SqlError((text or kind).strip(), label=label)


class _Scan(ArrowScanSource):
    """A bag as DuckDB scans it: any number of times, and only the columns that it asks for."""

    schema_is_stable = True

    def __init__(self, rows: Bag, name: str, session: Session) -> None:
        super().__init__(rows)
        self._bag, self._name, self._session = rows, name, session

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
                    raise SqlError(f"DuckDB cannot read {self._name}: {obstacle}.", label=self._session.label)
            for batch in rows.batches(schema.names):
                yield canonical_batch(batch, schema)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._session.scan_failure = error
            raise
