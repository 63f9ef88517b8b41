"""A DataFusion context that can only query the rows it is given."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import pyarrow as pa
from datafusion import DataFrame, SessionConfig, SessionContext, SQLOptions
from datafusion.catalog import Schema

from sverify_cli.errors import SverifyError
from sverify_cli.rows.buffers import with_leaves
from sverify_cli.rows.layout import BATCH_ROWS
from sverify_cli.sql.canonical import canonical_batch
from sverify_cli.sql.datafusion.functions import extra_functions
from sverify_cli.sql.errors import SqlError
from sverify_cli.words import quoted

_SETTINGS = {
    "datafusion.sql_parser.dialect": "PostgreSQL",
    "datafusion.sql_parser.enable_ident_normalization": "false",
    "datafusion.sql_parser.map_string_types_to_utf8view": "false",
    "datafusion.sql_parser.recursion_limit": "1000",
    # One partition keeps rows in order, and makes a sum of floats repeatable.
    "datafusion.execution.target_partitions": "1",
    # Otherwise Arrow files are read by ranges, and memory grows by the size of each.
    "datafusion.optimizer.repartition_file_scans": "false",
    "datafusion.execution.batch_size": str(BATCH_ROWS // 2),
}
_NOISE = re.compile(r"^(?:DataFusion error|Arrow error|Error during planning|Schema error|SQL error|Execution error): ")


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
        if ours := re.search(r"type: <class \'ValueError\'>, value: ValueError\(.(.*?).\), traceback", text):
            text = ours[1]  # One of our functions has refused a value.
        raise SqlError(f"{what}: {text}") from None


def missing_column(error: SqlError) -> str | None:
    found = re.search(r'No field named ("(?:[^"]|"")*"|.+?)\.(?:\s|$)', str(error))
    return found and found[1].removeprefix('"').removesuffix('"')


@dataclass(frozen=True)
class Optimiser:
    """Which of the optimiser's unsound steps a query is run with."""

    simplifies: bool = False
    pushes_filters: bool = True


class DataFusion:
    def __init__(self, optimiser: Optimiser) -> None:
        self._context = SessionContext(SessionConfig(_SETTINGS))
        for rule, is_on in (
            ("simplify_expressions", optimiser.simplifies),
            ("push_down_filter", optimiser.pushes_filters),
        ):
            if not is_on:
                self._context.remove_optimizer_rule(rule)
        for function in extra_functions():
            self._context.register_udf(function)

    @classmethod
    def with_empty(cls, tables: Mapping[str, pa.Schema], optimiser: Optimiser | None = None) -> Self:
        engine = cls(optimiser or Optimiser())
        for name, schema in tables.items():
            engine.add_rows(name, sql_schema(schema), [])
        return engine

    @cached_property
    def aggregates(self) -> set[str]:
        return set(self._context.udafs())

    @cached_property
    def scalar_functions(self) -> set[str]:
        return set(self._context.udfs())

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

    def schema_or_none(self, sql: str) -> pa.Schema | None:
        with suppress(SqlError), sql_errors(""):
            return self.result_schema(self.plan(sql))
        return None

    def value_or_none(self, constant: str) -> object:
        with suppress(SqlError), sql_errors(""):
            return next(self.run(f"SELECT {constant}")).column(0)[0].as_py()
        return None

    def can_run(self, sql: str) -> bool:
        with suppress(SqlError), sql_errors(""):
            return self.plan(sql).execution_plan() is not None
        return False

    def outcome_of(self, sql: str) -> str:
        """Its plan, or why it has none. Two texts with one outcome are one query."""
        try:
            with sql_errors(""):
                return str(self.plan(sql).logical_plan().display_indent())
        except SqlError as error:
            return str(error)

    def run(self, sql: str) -> Iterator[pa.RecordBatch]:
        """The branches of a union are partitions, which are read in turn to keep their order."""
        return (batch.to_pyarrow() for part in self.plan(sql).execute_stream_partitioned() for batch in part)


def sql_type(kind: pa.DataType) -> pa.DataType:
    """Narrow integers are computed in 64 bits. Time is in UTC."""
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
    return canonical_batch(batch, sql_schema(batch.schema))
