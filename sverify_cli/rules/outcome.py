"""What came of checking one rule, whoever wrote it and wherever it ran."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np
import pyarrow as pa

from sverify_cli.errors import SqlError, suggestion
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.buffers import Ints
from sverify_cli.rules.model import Condition
from sverify_cli.values.render import row_lines

AnyRule = TypeVar("AnyRule", covariant=True)
EXAMPLES = 5


@dataclass
class Outcome(Generic[AnyRule]):
    rule: AnyRule
    """With its columns spelled as the table spells them."""
    missing_column: str | None = None
    offenders: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """The positions of the rows that break it. For `unique`, all rows that share a key."""
    on_cluster: tuple[int, Bag] | None = None
    """In place of those, how many rows break it on a cluster, and the few that were fetched."""
    measured: float | None = None
    """What a metric or a query gave."""
    has_failed: bool = False
    """Whether it is broken as a whole, as by a measurement, even if no row is to blame."""
    remark: str = ""
    """What else a reader should know, such as why it is broken."""
    error: Exception | None = None
    """Why it could not be checked."""

    @property
    def offending_rows(self) -> int:
        return self.on_cluster[0] if self.on_cluster else len(self.offenders)

    @property
    def is_broken(self) -> bool:
        return self.has_failed or self.missing_column is not None or self.offending_rows > 0

    @property
    def is_warning(self) -> bool:
        """Whether a contract gives the rule so low a severity that breaking it is no failure."""
        return bool(getattr(self.rule, "is_warning", False))

    @property
    def reason(self) -> str:
        return first_line(self.error)

    def explain(self, rows: Bag) -> str:
        if (missing := self.missing_column) is not None:
            quotes = " If it is meant as text, put it in single quotes." if isinstance(self.rule, Condition) else ""
            return f"{self.rule}: there is no column {missing!r}.{suggestion(missing, rows.schema.names)}{quotes}"
        count = self.offending_rows
        broken_by = f"broken by {count:,} row(s)" if count and self.measured is None else ""
        said = "; ".join(filter(None, [broken_by, self.remark]))
        return f"{self.rule}: {said}{row_lines(self.examples(rows), count)}"

    def examples(self, rows: Bag) -> Bag:
        """The first few offenders."""
        if self.on_cluster:
            return self.on_cluster[1]
        return MemoryBag(pa.Table.from_batches(rows.batches_at(self.offenders[:EXAMPLES]), rows.schema))


class RuleError(SqlError):
    """A rule cannot be evaluated, so it neither holds nor is broken."""

    def __init__(self, rule: Condition, cause: SqlError, *, is_about_rows: bool = False) -> None:
        reason = cause.problem.partition("\n\n")[0]  # DuckDB goes on to quote the query that we made of the rule.
        super().__init__(f"{rule.title} cannot be evaluated: {reason}", hint=cause.hint)
        self.rule = rule
        self.is_about_rows = is_about_rows
        """Whether the rule suits the columns, and failed only as it ran."""


def first_line(error: Exception | None) -> str:
    """Why a rule was not checked, to go inside a sentence."""
    return str(error).partition("\n")[0].rstrip(".")
