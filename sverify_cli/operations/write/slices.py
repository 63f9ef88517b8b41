"""Replacing only some rows: those of the partitions that a delivery has, or those that meet a condition."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sverify_cli.errors import Refused, SqlError
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.buffers import Mask, all_but
from sverify_cli.rows.keyed import rows_with_keys
from sverify_cli.rows.types import no_column, require_columns
from sverify_cli.rules.check import check
from sverify_cli.rules.model import Condition
from sverify_cli.values.render import row_lines


@dataclass(frozen=True)
class Slice:
    partition: Sequence[str] = ()
    where: str | None = None

    def __bool__(self) -> bool:
        return bool(self.partition) or self.where is not None

    def columns_in(self, rows: Bag) -> list[str]:
        return require_columns(self.partition, rows.schema.names, "--partition")

    def require_inside(self, delivered: Bag) -> None:
        self.columns_in(delivered)
        if self.where is not None and len(outside := np.flatnonzero(~meets(delivered, self.where))):
            raise Refused(
                f"{len(outside):,} row(s) of the delivery do not meet --where {self.where}, so nothing was changed:"
                + row_lines(delivered.select(outside)),
                "outside-slice",
                hint="Check that this is the right file, or widen the condition.",
            )

    def rows_of(self, table: Bag, delivered: Bag) -> Bag:
        """The table's rows that the delivered ones replace."""
        if self.where is not None:
            return rows_where(table, self.where)
        return table.select(rows_with_keys(table, MemoryBag(delivered.table(self.columns_in(table)))))


def rows_where(rows: Bag, where: str) -> Bag:
    return rows.select(np.flatnonzero(meets(rows, where)))


def meets(rows: Bag, where: str) -> Mask:
    """Which rows meet the condition of a `--where`."""
    try:
        (outcome,) = check(rows, [Condition(where, noun="condition")])
    except SqlError as error:
        raise SqlError(f"--where: {error.problem}", error.code, hint=error.hint) from None
    if outcome.missing_column is not None:
        raise no_column(outcome.missing_column, rows.schema.names, "--where")
    return all_but(outcome.offenders, len(rows))
