"""Counting the rows that break each rule, where they are. Only counts and a few of those rows come back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sverify_cli.connectors.spark.session import Frame, spark_session
from sverify_cli.connectors.spark.tables import SparkTable
from sverify_cli.errors import UsageError
from sverify_cli.rows.bag import Bag, Columns, MemoryBag
from sverify_cli.rows.buffers import Ints, is_nested
from sverify_cli.rows.types import plain_schema
from sverify_cli.rules.check import Outcome, check
from sverify_cli.rules.export.terms import Untranslatable, name
from sverify_cli.rules.export.translate import translate
from sverify_cli.rules.model import Condition, NotNull, Rule, Unique
from sverify_cli.values.render import row_lines

_EXAMPLES = 5


class ClusterRows(Bag):
    """A table on a cluster. Its columns and its length are known, and positions count only the rows fetched."""

    def __init__(self, schema: pa.Schema, count: int) -> None:
        super().__init__(schema, count)
        self.fetched = MemoryBag(schema.empty_table())

    def batches(self, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        raise UsageError("the rows were checked on Spark, and are still there.", "no-rows")

    def batches_at(self, positions: Ints, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        return self.fetched.batches_at(positions, columns)

    def fetch(self, frame: Frame) -> Ints:
        """Bring a few of these rows here. Returns their positions."""
        start, rows = len(self.fetched), frame.limit(_EXAMPLES).toArrow().cast(self.schema)
        self.fetched = MemoryBag(pa.concat_tables([self.fetched.table(), rows]))
        return np.arange(start, len(self.fetched))


@dataclass
class SparkOutcome(Outcome):
    """Its `offenders` are only the few that were fetched."""

    count: int = 0
    """How many rows break the rule."""

    @property
    def is_broken(self) -> bool:
        return self.missing_column is not None or self.count > 0

    @property
    def facts(self) -> dict[str, int]:
        """What a report cannot tell from `offenders`."""
        return {"offending_rows": self.count}

    def explain(self, rows: Bag) -> str:
        if self.missing_column is not None:
            return super().explain(rows)
        examples = MemoryBag(pa.Table.from_batches(rows.batches_at(self.offenders), rows.schema))
        return f"{self.rule}: broken by {self.count:,} row(s){row_lines(examples, self.count)}"


class Checked(NamedTuple):
    """What a cluster found."""

    rows: Bag
    outcomes: list[Outcome]
    unchecked: dict[Rule, str]
    """The rules that do not translate, each with the reason."""


def check_on_spark(address: str, table: SparkTable, rules: Sequence[Rule]) -> Checked:
    """One pass counts for all rules about a row, and each `unique` takes another."""
    with spark_session(address) as session:
        frame = _with_plain_text(table.read(session))
        schema = plain_schema(frame.limit(0).toArrow().schema)
        # On no rows, our own check finds the columns and refuses a rule that is wrong.
        bound = [SparkOutcome(each.rule, each.missing_column) for each in check(MemoryBag(schema.empty_table()), rules)]
        outcomes, unchecked = [], {}
        tested: list[tuple[SparkOutcome, str]] = []
        for outcome in bound:
            try:
                if outcome.missing_column is None and (breach := _breach(outcome.rule, schema)):
                    tested.append((outcome, breach))
                outcomes.append(outcome)
            except Untranslatable as reason:
                unchecked[outcome.rule] = f"it uses {reason}, which does not translate faithfully to Spark"

        counters = (f"count_if({breach}) AS c{number}" for number, (_, breach) in enumerate(tested))
        total, *counts = frame.selectExpr("count(*)", *counters).first()
        rows = ClusterRows(schema, total)
        for (outcome, breach), count in zip(tested, counts, strict=True):
            if count:
                outcome.count, outcome.offenders = count, rows.fetch(frame.where(breach))
        for outcome in outcomes:
            if isinstance(outcome.rule, Unique) and outcome.missing_column is None:
                outcome.count, repeated = _repeated(frame, list(dict.fromkeys(outcome.rule.columns)))
                if outcome.count:
                    outcome.offenders = rows.fetch(repeated)
        return Checked(rows, [*outcomes], unchecked)


def _with_plain_text(frame: Frame) -> Frame:
    """Text compares by its bytes, whatever collation or padding the catalog gives a column."""
    from pyspark.sql.types import CharType, StringType, VarcharType

    return frame.selectExpr(
        *(
            f"CAST(CAST({name(column.name)} AS BINARY) AS STRING) AS {name(column.name)}"
            if isinstance(column.dataType, StringType | CharType | VarcharType)
            else name(column.name)
            for column in frame.schema
        )
    )


def _breach(rule: Rule, schema: pa.Schema) -> str | None:
    """SQL that is true of a row that breaks the rule. None for `unique`, which is not about one row."""
    if isinstance(rule, NotNull):
        return f"{name(rule.column)} IS NULL"
    if isinstance(rule, Condition):
        return f"{translate(rule.sql, schema)} IS NOT TRUE"
    if not isinstance(rule, Unique):
        raise Untranslatable("another table")
    if any(is_nested(schema.field(column).type) for column in rule.columns):
        raise Untranslatable("a nested column as a key")
    return None


def _repeated(frame: Frame, columns: list[str]) -> tuple[int, Frame]:
    """How many rows share a key, and the rows of the first few such keys."""
    keys = [f"k{number}" for number in range(len(columns))]
    renamed = frame.selectExpr(*(f"{name(column)} AS {key}" for column, key in zip(columns, keys, strict=True)))
    shared = renamed.groupBy(*keys).count().where("count > 1")
    few = shared.limit(_EXAMPLES)
    is_same = [frame[name(column)].eqNullSafe(few[key]) for column, key in zip(columns, keys, strict=True)]
    return shared.selectExpr("sum(count)").first()[0] or 0, frame.join(few, is_same, "left_semi")
