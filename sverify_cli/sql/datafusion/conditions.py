"""A rule's SQL condition, bound to a table's columns. It may come from anyone, so it must be one expression."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from sverify_cli.rows.bag import projected
from sverify_cli.rows.buffers import Mask, as_mask
from sverify_cli.sql.datafusion.engine import DataFusion, for_sql, sql_errors
from sverify_cli.sql.datafusion.linearity import step_of
from sverify_cli.sql.datafusion.review import Reviewed, reviewed
from sverify_cli.sql.datafusion.text import recased, words_of
from sverify_cli.sql.errors import SqlError
from sverify_cli.words import unquoted_name

_TABLE = "checked_rows"


@dataclass(frozen=True)
class BoundCondition:
    subject: str
    sql: str
    columns: list[str]
    review: Reviewed


@lru_cache(maxsize=256)
def bind(sql: str, schema: pa.Schema, noun: str = "rule") -> BoundCondition:
    subject = f"the {noun} {sql!r:.200} cannot be evaluated"
    condition = recased(sql, subject, schema.names)
    words = words_of(condition)
    if not words or ";" in words:
        raise SqlError(f"{subject}: write one SQL condition, such as amount >= 0.")
    # Only the columns that it may name, so that a wide table costs nothing.
    named = set(map(unquoted_name, words))
    used = projected(schema, [name for name in schema.names if name in named] or schema.names[:1])
    review = reviewed(f"SELECT ({condition}) AS result FROM {_TABLE}", subject, {_TABLE: used})
    engine = DataFusion.with_empty({_TABLE: used}, review.optimiser)
    with sql_errors(subject):
        frame = engine.plan(review.sql)
        is_one_row = [step_of(step)[0] for step in frame.logical_plan().inputs()] == ["TableScan"]
        if not is_one_row or "SELECT" in map(str.upper, set(words) - set(schema.names)):
            raise SqlError(f"{subject}: a {noun} is about one row, so it has no subquery, aggregate or window.")
        if engine.result_schema(frame).types not in ([pa.bool_()], [pa.null()]):
            raise SqlError(f"{subject}: it is not true or false. Compare it with something.")
    runnable = review.sql.removeprefix("SELECT ").removesuffix(f" AS result FROM {_TABLE}")
    return BoundCondition(subject, runnable, used.names, review)


def not_true(conditions: Sequence[BoundCondition], batch: pa.RecordBatch) -> list[Mask]:
    """For each condition, the rows on which it is FALSE or NULL."""
    if len({condition.review.optimiser for condition in conditions}) == 1:
        with suppress(SqlError):
            return _evaluate(conditions, batch)
    # One at a time, each gets its own kind of engine, and an error names the rule that it belongs to.
    return [mask for condition in conditions for mask in _evaluate([condition], batch)]


def _evaluate(conditions: Sequence[BoundCondition], batch: pa.RecordBatch) -> list[Mask]:
    used = [name for name in batch.schema.names if any(name in condition.columns for condition in conditions)]
    rows = for_sql(batch.select(used))
    engine = DataFusion(conditions[0].review.optimiser)
    engine.add_rows(_TABLE, rows.schema, [rows])
    results = ", ".join(f"{each.sql} IS NOT TRUE AS result_{number}" for number, each in enumerate(conditions))
    with sql_errors(conditions[0].subject):
        parts = list(engine.run(f"SELECT {results} FROM {_TABLE}"))
    return [np.concatenate([as_mask(part.column(number)) for part in parts]) for number in range(len(conditions))]
