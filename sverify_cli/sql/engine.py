"""A DataFusion context that can only query the rows it is given."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
from datafusion import DataFrame, SessionConfig, SessionContext, SQLOptions
from datafusion.catalog import Schema

from sverify_cli.errors import SverifyError, UsageError
from sverify_cli.rows.encoding import fixed_payload
from sverify_cli.rows.layout import BATCH_ROWS
from sverify_cli.rows.nested import is_nested, with_children, with_leaves
from sverify_cli.sql.functions import extra_functions
from sverify_cli.sql.simplifier import calls_simplifier, with_lazy_cases, without_coalesce
from sverify_cli.sql.tokens import Token, as_sql
from sverify_cli.words import quoted

_SETTINGS = {
    "datafusion.sql_parser.dialect": "PostgreSQL",
    "datafusion.sql_parser.enable_ident_normalization": "false",
    "datafusion.sql_parser.map_string_types_to_utf8view": "false",
    # One partition keeps rows in order, and makes a sum of floats repeatable.
    "datafusion.execution.target_partitions": "1",
    # Otherwise Arrow files are read by ranges, and memory grows by the size of each.
    "datafusion.optimizer.repartition_file_scans": "false",
    "datafusion.execution.batch_size": str(BATCH_ROWS // 2),
}
_NOISE = re.compile(r"^(?:DataFusion error|Arrow error|Error during planning|Schema error|SQL error|Execution error): ")


class SqlError(UsageError):
    code = "bad-sql"

    @property
    def missing_column(self) -> str | None:
        found = re.search(r'No field named ("(?:[^"]|"")*"|.+?)\.(?:\s|$)', str(self))
        return found and found[1].removeprefix('"').removesuffix('"')


@contextmanager
def sql_errors(what: str) -> Iterator[None]:
    try:
        yield
    except (SverifyError, OSError, MemoryError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:  # DataFusion raises bare exceptions, and its panics are not even Exceptions.
        text = " ".join(str(error).split())
        while _NOISE.match(text):
            text = _NOISE.sub("", text)
        text = re.sub(r"Column names are case sensitive.*?configuration\. ?", "", text)
        raise SqlError(f"{what}: {text}") from None


class Engine:
    def __init__(self, *, simplify: bool) -> None:
        self.simplify = simplify
        self._context = SessionContext(SessionConfig(_SETTINGS))
        if not simplify:
            self._context.remove_optimizer_rule("simplify_expressions")
        for function in extra_functions():
            self._context.register_udf(function)

    @classmethod
    def suited_to(cls, tokens: Sequence[Token], add_tables: Callable[["Engine"], None]) -> "Engine":
        """An engine for this SQL, with the simplifier only if it cannot do without, as in `LIMIT 1 + 1`."""
        if not calls_simplifier(tokens):
            add_tables(engine := cls(simplify=False))
            with suppress(SqlError), sql_errors(""):
                engine.plan(engine.spelled(tokens)).execution_plan()
                return engine
        add_tables(engine := cls(simplify=True))
        return engine

    def spelled(self, tokens: Sequence[Token]) -> str:
        """The SQL to run for these tokens. It gives the same values and types, but may name columns otherwise."""
        return as_sql(with_lazy_cases(tokens) if self.simplify else without_coalesce(tokens))

    def add_rows(
        self, name: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch], space: str | None = None
    ) -> None:
        """The batches must have been through `for_sql`."""
        rows = list(batches) or [pa.RecordBatch.from_pylist([], schema)]
        self._context.register_record_batches(self._path(name, space), [rows])

    def add_files(self, name: str, directory: Path, space: str | None = None) -> None:
        """Arrow IPC files of such batches, which are read as the query runs."""
        self._context.register_arrow(self._path(name, space), f"{directory}/")

    def _path(self, name: str, space: str | None) -> str:
        if space is None:
            return quoted(name)
        self._context.catalog().register_schema(space, Schema.memory_schema())
        return f"{space}.{quoted(name)}"

    def plan(self, sql: str) -> DataFrame:
        """Statements that could touch a file or a setting are rejected before anything runs."""
        queries_only = SQLOptions().with_allow_ddl(False).with_allow_dml(False).with_allow_statements(False)
        return self._context.sql_with_options(sql, queries_only)

    def result_schema(self, frame: DataFrame) -> pa.Schema:
        """Types are final only after the optimiser's coercions."""
        return self._context.create_dataframe_from_logical_plan(frame.optimized_logical_plan()).schema()

    def run(self, sql: str) -> Iterator[pa.RecordBatch]:
        """The branches of a union are partitions, which are read in turn to keep their order."""
        return (batch.to_pyarrow() for part in self.plan(sql).execute_stream_partitioned() for batch in part)


def sql_type(kind: pa.DataType) -> pa.DataType:
    """DataFusion wraps on overflow, so narrow integers are computed in 64 bits. Time is in UTC."""
    return with_leaves(kind, _sql_leaf)


def _sql_leaf(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_integer(kind) and kind.bit_width < 64:
        return pa.int64()
    if pa.types.is_timestamp(kind) and kind.tz:
        return pa.timestamp(kind.unit, "UTC")
    return pa.float32() if kind == pa.float16() else kind


def sql_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema([(field.name, sql_type(field.type)) for field in schema])


def for_sql(batch: pa.RecordBatch) -> pa.RecordBatch:
    schema = sql_schema(batch.schema)
    return pa.RecordBatch.from_arrays(list(map(_canonical, batch.columns, schema.types)), schema=schema)


def _canonical(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """DataFusion tells -0.0 from 0.0 and one NaN from another; rows that are equal to us must be equal to it."""
    if is_nested(kind):
        return with_children(array, kind, _canonical)
    array = array if array.type == kind else array.cast(kind)
    if not pa.types.is_floating(kind):
        return array
    validity = array.is_valid().buffers()[1] if array.null_count else None
    return pa.Array.from_buffers(kind, len(array), [validity, pa.py_buffer(fixed_payload(array))])
