"""A rule's SQL condition, bound to a table's columns. It may come from anyone, so it must be one expression."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sverify_cli.contracts.rules import Condition
from sverify_cli.rows.buffers import Mask, as_mask
from sverify_cli.sql.engine import Engine, SqlError, for_sql, sql_errors, sql_schema
from sverify_cli.sql.tokens import recased, significant, tokenize, verbatim

_TABLE = "checked_rows"


@dataclass(frozen=True)
class BoundCondition:
    subject: str
    sql: str
    columns: list[str]
    simplify: bool


def bind(rule: Condition, schema: pa.Schema) -> BoundCondition:
    subject = f"the rule {rule.sql!r:.200} cannot be evaluated"
    tokens = recased(tokenize(rule.sql, subject), schema.names)
    if not significant(tokens) or any(token.keyword == ";" for token in tokens):
        raise SqlError(f"{subject}: a rule is one SQL condition, such as amount >= 0.")
    query = [verbatim("SELECT ("), *tokens, verbatim(f") AS result FROM {_TABLE}")]
    with sql_errors(subject):
        engine = Engine.suited_to(query, lambda engine: engine.add_rows(_TABLE, sql_schema(schema), []))
        frame = engine.plan(engine.spelled(query))
        plan = frame.logical_plan()
        inputs = [step.display() for step in plan.inputs()]
        if inputs != [f"TableScan: {_TABLE}"] or any(token.keyword in ("SELECT", "VALUES") for token in tokens):
            raise SqlError(f"{subject}: a rule is about one row, so it has no subquery, aggregate or window.")
        if engine.result_schema(frame).types not in ([pa.bool_()], [pa.null()]):
            raise SqlError(f"{subject}: it is not true or false. Compare it with something.")
    named = {token.name for token in tokens}
    return BoundCondition(
        subject, f"({engine.spelled(tokens)})", [name for name in schema.names if name in named], engine.simplify
    )


def not_true(conditions: Sequence[BoundCondition], batch: pa.RecordBatch) -> list[Mask]:
    """For each condition, the rows on which it is FALSE or NULL."""
    if len({condition.simplify for condition in conditions}) == 1:
        with suppress(SqlError):
            return _evaluate(conditions, batch)
    # One at a time, each gets its own kind of engine, and an error names the rule that it belongs to.
    return [mask for condition in conditions for mask in _evaluate([condition], batch)]


def _evaluate(conditions: Sequence[BoundCondition], batch: pa.RecordBatch) -> list[Mask]:
    used = [name for name in batch.schema.names if any(name in condition.columns for condition in conditions)]
    rows = for_sql(batch.select(used or [0]))
    engine = Engine(simplify=conditions[0].simplify)
    engine.add_rows(_TABLE, rows.schema, [rows])
    results = ", ".join(f"{each.sql} IS NOT TRUE AS result_{number}" for number, each in enumerate(conditions))
    with sql_errors(conditions[0].subject):
        parts = list(engine.run(f"SELECT {results} FROM {_TABLE}"))
    return [np.concatenate([as_mask(part.column(number)) for part in parts]) for number in range(len(conditions))]
