"""Counting the rows that break each rule, where they are. Only counts and a few of those rows come back."""

from collections.abc import Sequence

import pyarrow as pa

from sverify_cli.connectors.spark.cluster import ClusterRows, Frame, SparkTable, schema_of, spark_session
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.types import is_nested
from sverify_cli.rules.check import EXAMPLES, Outcome, check
from sverify_cli.rules.dialects import Unexportable, backticked
from sverify_cli.rules.export import export
from sverify_cli.rules.model import NotNull, Rule, Unique


def check_on_spark(address: str, table: SparkTable, rules: Sequence[Rule]) -> tuple[Bag, list[Outcome[Rule]]]:
    """One pass counts for all rules about a row, and each `unique` takes another."""
    with spark_session(address) as session:
        frame = table.read(session)
        schema = schema_of(frame)
        # On no rows, our own check finds the columns and refuses a rule that is wrong.
        outcomes = check(MemoryBag(schema.empty_table()), rules)
        by_row: list[tuple[Outcome[Rule], str]] = []
        for outcome in (each for each in outcomes if each.missing_column is None):
            try:
                if isinstance(outcome.rule, Unique):
                    outcome.on_cluster = _with_examples(*_repeated(frame, outcome.rule.columns, schema), schema)
                else:
                    by_row.append((outcome, _breach(outcome.rule, schema)))
            except Unexportable as reason:
                outcome.error = Unexportable(f"it uses {reason}, which does not translate faithfully to Spark")
        counters = (f"count_if({breach}) AS c{number}" for number, (_, breach) in enumerate(by_row))
        total, *counts = frame.selectExpr("count(*)", *counters).first()
        for (outcome, breach), count in zip(by_row, counts, strict=True):
            outcome.on_cluster = _with_examples(count, frame.where(breach), schema)
        return ClusterRows(schema, total), outcomes


def _with_examples(count: int, offenders: Frame, schema: pa.Schema) -> tuple[int, Bag]:
    return count, MemoryBag(offenders.limit(EXAMPLES).toArrow().cast(schema) if count else schema.empty_table())


def _breach(rule: Rule, schema: pa.Schema) -> str:
    """SQL that is true of a row that breaks a condition or a `not_null`. A contract has no `references`."""
    if isinstance(rule, NotNull):
        return f"{backticked(rule.column)} IS NULL"
    return f"{export(str(rule), 'spark', schema)} IS NOT TRUE"


def _repeated(frame: Frame, columns: Sequence[str], schema: pa.Schema) -> tuple[int, Frame]:
    """How many rows share a key, and the rows of the first few such keys."""
    if any(is_nested(schema.field(column).type) for column in columns):
        raise Unexportable("a nested column as a key")
    keys = [f"k{number}" for number in range(len(columns))]
    renamed = frame.selectExpr(*(f"{backticked(column)} AS {key}" for column, key in zip(columns, keys, strict=True)))
    shared = renamed.groupBy(*keys).count().where("count > 1")
    few = shared.limit(EXAMPLES)
    is_same = [frame[backticked(column)].eqNullSafe(few[key]) for column, key in zip(columns, keys, strict=True)]
    return shared.selectExpr("sum(count)").first()[0] or 0, frame.join(few, is_same, "left_semi")
