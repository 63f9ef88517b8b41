"""The one evaluator of rules in SQL: it counts the values that offend, and finds the rows that have them."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from sverify_cli.errors import SqlError
from sverify_cli.rows.bag import Bag, Columns, projected
from sverify_cli.rows.buffers import Ints, as_mask
from sverify_cli.sql.session import Session

ROWS = "numbered$rows"
"""What checks call the rows that they are about. No table of a project can have this name."""
POSITION = "row$position"


class Numbered(Bag):
    """Rows with their `POSITION`, and with columns named c0, c1 and so on, which SQL cannot confuse."""

    def __init__(self, rows: Bag) -> None:
        self._rows, self._names = rows, {f"c{number}": name for number, name in enumerate(rows.schema.names)}
        columns = zip(self._names, rows.schema.types, strict=True)
        super().__init__(pa.schema([(POSITION, pa.int64()), *columns]), len(rows))

    def with_dictionaries(self) -> Bag:
        return Numbered(self._rows.with_dictionaries())

    def batches(self, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        schema, start = projected(self.schema, columns), 0
        wanted = [self._names[name] for name in schema.names if name != POSITION]
        for batch in self._rows.batches(wanted or self._rows.schema.names[:1]):
            end = start + batch.num_rows
            arrays = [np.arange(start, end) if name == POSITION else batch[self._names[name]] for name in schema.names]
            yield pa.RecordBatch.from_arrays(arrays, schema=schema)
            start = end


@dataclass(frozen=True)
class Check:
    """The rows of `source` that meet the condition `where` are the offenders."""

    source: str
    """For FROM. It has the `POSITION` of the table's row that each of its own comes from."""
    where: str
    remark: str = ""
    """What to say if there are any."""
    aggregate: str | None = None
    """How to count them, if not by `where`."""

    @classmethod
    def unless(cls, source: str, condition: str, *, may_be_null: str | None = None, remark: str = "") -> Self:
        """A condition must be true, so NULL offends. A row is exempt where the value `may_be_null` is NULL.

        Under CASE, as under WHERE, a term guards those after it: `k <> 0 AND n // k > 1` never divides by zero.
        """
        exempt = f"WHEN {may_be_null} IS NULL THEN NULL " if may_be_null else ""
        offends = f"CASE {exempt}WHEN {condition} THEN NULL ELSE true END"
        return cls(source, f"({offends} IS NOT NULL)", remark, f"count({offends})")

    @property
    def total(self) -> str:
        # With FILTER, DuckDB's work grows with the square of the number of checks.
        return self.aggregate or f"count(CASE WHEN {self.where} THEN 1 END)"


class Tally(NamedTuple):
    offending: int
    """What the check counted."""
    examined: int
    """The rows of its source."""
    offenders: Ints
    """The ascending positions of the table's rows."""


def evaluate(checks: Sequence[Check], session: Session) -> list[Tally | SqlError]:
    """For each check, what it found or why it failed. The session has been shown the tables that they read."""
    by_source: dict[str, list[Check]] = defaultdict(list)
    for check in dict.fromkeys(checks):
        by_source[check.source].append(check)
    results: dict[Check, Tally | SqlError] = {}
    groups = deque(by_source.values())
    while groups:
        group = groups.popleft()
        try:
            results.update(zip(group, _together(group, session), strict=True))
        except SqlError as error:
            if middle := len(group) // 2:  # They are halved, until each failure stays with its own check.
                groups += group[:middle], group[middle:]
            else:
                results[group[0]] = error
    return [results[check] for check in checks]


def _together(checks: Sequence[Check], session: Session) -> list[Tally]:
    """One pass counts for all. Only if some have offenders does another look for them."""
    source, totals = checks[0].source, ", ".join(check.total for check in checks)
    with session.errors():
        ((examined, *counts),) = session.connection.execute(f"SELECT count(*), {totals} FROM {source}").fetchall()
    offended = [check for check, count in zip(checks, counts, strict=True) if count and check.where != "false"]
    positions = {check: [np.empty(0, np.int64)] for check in checks}
    if offended:
        flags = ", ".join(f"CASE WHEN {check.where} THEN true ELSE false END" for check in offended)
        for batch in session.run(f"SELECT {POSITION}, {flags} FROM {source}").batches:
            numbers, *flagged = batch.columns
            for check, flag in zip(offended, flagged, strict=True):
                positions[check].append(numbers.to_numpy()[as_mask(flag)])
    # A row may offend with several items of a list. `np.unique` would take longer than the check did.
    distinct = (np.flatnonzero(np.bincount(np.concatenate(positions[check]))) for check in checks)
    return [Tally(count, examined, offenders) for count, offenders in zip(counts, distinct, strict=True)]
