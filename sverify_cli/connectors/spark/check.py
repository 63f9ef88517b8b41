"""Counting the rows that break each rule, where they are. Only counts and a few of those rows come back."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from sverify_cli.connectors.spark.cluster import ClusterRows, Frame, SparkTable, schema_of, spark_session
from sverify_cli.rows.bag import Bag, Columns, MemoryBag
from sverify_cli.rows.buffers import Ints, is_nested
from sverify_cli.rules.check import check
from sverify_cli.rules.dialects import Unexportable, backticked
from sverify_cli.rules.export import export
from sverify_cli.rules.model import Condition, NotNull, Rule, Unique
from sverify_cli.rules.outcome import Outcome

_EXAMPLES = 5


class _CheckedRows(ClusterRows):
    """Positions count only the rows fetched."""

    fetched: MemoryBag

    def batches_at(self, positions: Ints, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        return self.fetched.batches_at(positions, columns)


def check_on_spark(address: str, table: SparkTable, rules: Sequence[Rule]) -> tuple[Bag, list[Outcome[Rule]]]:
    """One pass counts for all rules about a row, and each `unique` takes another."""
    with spark_session(address) as session:
        frame = table.read(session)
        schema = schema_of(frame)
        # On no rows, our own check finds the columns and refuses a rule that is wrong.
        outcomes = check(MemoryBag(schema.empty_table()), rules)
        tested: list[tuple[Outcome[Rule], str]] = []
        for outcome in outcomes:
            try:
                if outcome.missing_column is None and (breach := _breach(outcome.rule, schema)):
                    tested.append((outcome, breach))
            except Unexportable as reason:
                outcome.error = Unexportable(f"it uses {reason}, which does not translate faithfully to Spark")

        counters = (f"count_if({breach}) AS c{number}" for number, (_, breach) in enumerate(tested))
        total, *counts = frame.selectExpr("count(*)", *counters).first()
        found = [(outcome, n, frame.where(breach)) for (outcome, breach), n in zip(tested, counts, strict=True)]
        for outcome in outcomes:
            if isinstance(outcome.rule, Unique) and outcome.missing_column is None and not outcome.error:
                found.append((outcome, *_repeated(frame, list(dict.fromkeys(outcome.rule.columns)))))
        rows = _CheckedRows(schema, total)
        rows.fetched = MemoryBag.empty(schema)
        for outcome, count, offenders in (each for each in found if each[1]):
            few = MemoryBag(offenders.limit(_EXAMPLES).toArrow().cast(schema))
            outcome.offenders, outcome.unfetched = len(rows.fetched) + np.arange(len(few)), count - len(few)
            rows.fetched = MemoryBag.concat([rows.fetched, few])
        return rows, outcomes


def _breach(rule: Rule, schema: pa.Schema) -> str | None:
    """SQL that is true of a row that breaks the rule. None for `unique`, which is not about one row."""
    if isinstance(rule, NotNull):
        return f"{backticked(rule.column)} IS NULL"
    if isinstance(rule, Condition):
        return f"{export(rule.sql, 'spark', schema)} IS NOT TRUE"
    if not isinstance(rule, Unique):
        raise Unexportable("another table")
    if any(is_nested(schema.field(column).type) for column in rule.columns):
        raise Unexportable("a nested column as a key")
    return None


def _repeated(frame: Frame, columns: list[str]) -> tuple[int, Frame]:
    """How many rows share a key, and the rows of the first few such keys."""
    keys = [f"k{number}" for number in range(len(columns))]
    renamed = frame.selectExpr(*(f"{backticked(column)} AS {key}" for column, key in zip(columns, keys, strict=True)))
    shared = renamed.groupBy(*keys).count().where("count > 1")
    few = shared.limit(_EXAMPLES)
    is_same = [frame[backticked(column)].eqNullSafe(few[key]) for column, key in zip(columns, keys, strict=True)]
    return shared.selectExpr("sum(count)").first()[0] or 0, frame.join(few, is_same, "left_semi")
