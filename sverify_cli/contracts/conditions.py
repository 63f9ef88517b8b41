"""A rule's SQL condition, bound to a table's columns. It may come from anyone, so it must be one expression."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sverify_cli.contracts.rules import Condition
from sverify_cli.rows.buffers import Mask, as_mask
from sverify_cli.sql.engine import Engine, SqlError, for_sql, sql_errors, sql_schema
from sverify_cli.sql.tokens import as_sql, respelled, significant, tokenize, with_lazy_cases

_TABLE = "checked_rows"


@dataclass(frozen=True)
class BoundCondition:
    subject: str
    sql: str
    columns: list[str]


def bind(rule: Condition, schema: pa.Schema) -> BoundCondition:
    subject = f"the rule {rule.sql!r:.200} cannot be evaluated"
    tokens = respelled(tokenize(rule.sql, subject), schema.names)
    if not significant(tokens) or any(token.keyword == ";" for token in tokens):
        raise SqlError(f"{subject}: a rule is one SQL condition, such as amount >= 0.")
    sql = f"({as_sql(with_lazy_cases(tokens))})"
    engine = Engine()
    engine.add_rows(_TABLE, sql_schema(schema), [])
    with sql_errors(subject):
        frame = engine.plan(f"SELECT {sql} AS result FROM {_TABLE}")
        plan = frame.logical_plan()
        inputs = [step.display() for step in plan.inputs()]
        if inputs != [f"TableScan: {_TABLE}"] or any(token.keyword in ("SELECT", "VALUES") for token in tokens):
            raise SqlError(f"{subject}: a rule is about one row, so it has no subquery, aggregate or window.")
        if engine.result_schema(frame).types not in ([pa.bool_()], [pa.null()]):
            raise SqlError(f"{subject}: it is not true or false. Compare it with something.")
    named = {token.name for token in tokens}
    return BoundCondition(subject, sql, [name for name in schema.names if name in named])


def not_true(conditions: Sequence[BoundCondition], batch: pa.RecordBatch) -> list[Mask]:
    """For each condition, the rows on which it is FALSE or NULL."""
    used = [name for name in batch.schema.names if any(name in condition.columns for condition in conditions)]
    rows = for_sql(batch.select(used or [0]))

    def evaluate(some: Sequence[BoundCondition], *, simplify: bool) -> list[Mask]:
        engine = Engine(simplify=simplify)
        engine.add_rows(_TABLE, rows.schema, [rows])
        results = ", ".join(f"{condition.sql} IS NOT TRUE AS result_{number}" for number, condition in enumerate(some))
        with sql_errors(some[0].subject):
            parts = list(engine.run(f"SELECT {results} FROM {_TABLE}"))
        return [np.concatenate([as_mask(part.column(number)) for part in parts]) for number in range(len(some))]

    try:
        # The simplifier folds some conditions to TRUE that are NULL for a NULL, so it is a last resort.
        return evaluate(conditions, simplify=False)
    except SqlError:
        if len(conditions) == 1:
            return evaluate(conditions, simplify=True)  # Some functions, such as coalesce, exist only through it.
        return [mask for condition in conditions for mask in not_true([condition], batch)]
