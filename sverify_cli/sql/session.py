"""A DuckDB connection that reaches nothing but the bags that it is given, and alters no value on the way in or out."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from duckdb._sources import ArrowScanSource
from duckdb.sqltypes import DuckDBPyType

from sverify_cli.errors import SqlError, SverifyError, UnreadableInput, UsageError
from sverify_cli.rows.bag import Bag, Stream, projected
from sverify_cli.rows.buffers import fixed_values, with_children
from sverify_cli.rows.hashes import fixed_payload
from sverify_cli.rows.layout import BATCH_ROWS, bounded, plain_array
from sverify_cli.rows.types import (
    ConversionError,
    converting,
    is_nested,
    leaf_types,
    plain_schema,
    plain_type,
    require_distinct_names,
    type_name,
    with_leaves,
)
from sverify_cli.words import literal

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

# The types that pass between our rows and DuckDB. One that is not listed here is refused by name.
_CARRIED_IN = (
    *(pa.types.is_null, pa.types.is_boolean, pa.types.is_integer, pa.types.is_float32, pa.types.is_float64),
    *(pa.types.is_decimal32, pa.types.is_decimal64, pa.types.is_decimal128, pa.types.is_string, pa.types.is_binary),
    *(pa.types.is_date, pa.types.is_time, pa.types.is_timestamp),
    lambda kind: pa.types.is_duration(kind) and kind.unit != "ns",
    lambda kind: kind == pa.dictionary(pa.int32(), pa.string()),
)
_CARRIED_OUT = {
    *("null", "boolean", "float", "double", "decimal", "varchar", "blob", "uuid", "enum", "hugeint"),
    *(f"{sign}{size}" for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint")),
    *("date", "time", "time_ns", "timestamp with time zone", "timestamptz_ns"),
    *("timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns"),
}
_CONTAINERS = {"list", "array", "struct", "tuple", "map"}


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
            columns = [_exported(f"#{n + 1}", name, kinds[n]) for n, name in enumerate(names)]
            if any(kind.id == "interval" for kind in kinds):
                relation = relation.project(", ".join(columns))
            reader = (relation if limit is None else relation.limit(limit)).to_arrow_reader(BATCH_ROWS // 2)
        schema = pa.schema(
            (name, pa.duration("us") if kind.id == "interval" else plain_type(in_arrow))
            for name, kind, in_arrow in zip(names, kinds, reader.schema.types, strict=True)
        )
        return Stream(schema, self._batches(reader, schema))

    def _batches(self, reader: pa.RecordBatchReader, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        with self.errors():
            for batch in bounded(reader):
                yield pa.RecordBatch.from_arrays(list(map(self._column, batch.columns, schema)), schema=schema)

    def _column(self, array: pa.Array, column: pa.Field) -> pa.Array:
        try:
            return _result_array(array, column.type)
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
        return _declared(self._bag.schema).__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.stream(None, ())[0]

    def stream(self, columns: Sequence[int] | None, filters: Sequence[Any]) -> tuple[object, bool]:
        names = self._bag.schema.names
        with self._noting_failure():
            rows = self._bag.with_dictionaries()
        schema = projected(rows.schema, names if columns is None else [names[index] for index in columns])
        reader = pa.RecordBatchReader.from_batches(_declared(schema), self._batches(rows, schema))
        return reader.__arrow_c_stream__(), True

    def _batches(self, rows: Bag, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        with self._noting_failure():
            for name, obstacle in obstacles(self._bag.schema).items():
                if name in schema.names:
                    raise SqlError(f"DuckDB cannot read the rows: {obstacle}.")
            yield from _canonical_batches(rows.batches(schema.names), schema)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            self._session.scan_failure = error
            raise


def obstacles(schema: pa.Schema) -> dict[str, str]:
    """For each column that DuckDB would alter or confuse, why."""
    found = {
        name: f"it takes column {name!r} for another that differs only in case. Rename one"
        for name in _alike(schema.names)
    }
    for column in schema:
        if not _is_carried(column.type):
            kind = type_name(column.type)
            found[column.name] = f"it cannot carry column {column.name!r} ({kind}) exactly. Leave it out, or retype it"
    return found


def _alike(names: Sequence[str]) -> list[str]:
    counts = Counter(name.lower() for name in names)
    return [name for name in names if counts[name.lower()] > 1]


def _is_carried(kind: pa.DataType) -> bool:
    if not is_nested(kind):
        return any(is_kind(kind) for is_kind in _CARRIED_IN)
    children = [kind.field(index) for index in range(kind.num_fields)]
    return not _alike([child.name for child in children]) and all(_is_carried(child.type) for child in children)


def _declared(schema: pa.Schema) -> pa.Schema:
    """The schema that DuckDB is shown. A type that it lacks has a stand-in, whose values are never handed over."""

    def leaf(kind: pa.DataType) -> pa.DataType:
        return kind if _is_carried(kind) else pa.duration("us") if pa.types.is_duration(kind) else pa.float64()

    return pa.schema([(column.name, with_leaves(column.type, leaf)) for column in schema])


def _canonical_batches(batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """With one zero and one NaN: values that are equal to us must not be told apart by DuckDB."""
    floats = [n for n, kind in enumerate(schema.types) if any(map(pa.types.is_floating, leaf_types(kind)))]
    for batch in batches:
        columns = batch.columns
        for number in floats:
            columns[number] = _canonical_array(columns[number], columns[number].type)
        yield pa.RecordBatch.from_arrays(columns, schema=schema) if floats else batch


def _canonical_array(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if is_nested(kind):
        return with_children(array, kind, _canonical_array)
    if not pa.types.is_floating(kind) or not _has_nan_or_minus_zero(array):
        return array
    validity = array.is_valid().buffers()[1] if array.null_count else None
    return pa.Array.from_buffers(kind, len(array), [validity, pa.py_buffer(fixed_payload(array))])


def _has_nan_or_minus_zero(floats: pa.Array) -> bool:
    """The least of any floats with a NaN is NaN, and the bits of -0.0 are those of the least integer."""
    bits = fixed_values(floats, f"i{floats.type.byte_width}")
    least = bits.view(f"f{bits.itemsize}").min(initial=0)
    return bool(np.isnan(least) or bits.min(initial=0) == np.iinfo(bits.dtype).min)


def _require_carried(name: str, kind: DuckDBPyType) -> None:
    if kind.id in _CONTAINERS:
        for _, child in kind.children:
            if not isinstance(child, int | list):  # An array also lists its size.
                _require_carried(name, child)
    elif kind.id not in _CARRIED_OUT:
        raise SqlError(f"column {name!r} has the type {kind}, which a table cannot hold.", hint="CAST it to VARCHAR.")


def storable(result: pa.Schema) -> pa.Schema:
    try:
        require_distinct_names(result.names, "its result")
        return plain_schema(result)
    except UnreadableInput as error:
        raise SqlError(error.problem, hint="Use AS or CAST in the query.") from None


def _exported(column: str, name: str, kind: DuckDBPyType) -> str:
    """SQL for what Arrow is given of a column. DuckDB would hand over an interval without a look at its range."""
    if kind.id != "interval":
        _require_carried(name, kind)
        return column
    fault = literal(f"column {name!r} has an interval of months, which has no fixed length. CAST it to VARCHAR.")
    return f"CASE WHEN year({column}) <> 0 OR month({column}) <> 0 THEN error({fault}) ELSE epoch_us({column}) END"


def _result_array(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """Raises ConversionError for a value that `kind` cannot hold."""
    if is_nested(kind):
        return with_children(array, kind, _result_array)
    if pa.types.is_decimal(kind) or pa.types.is_time(kind):
        with converting():
            array.validate(full=True)  # A HUGEINT may have 39 digits, and a TIME may be 24:00.
    return array.view(kind) if pa.types.is_duration(kind) else plain_array(array, kind)
