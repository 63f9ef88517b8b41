"""Checking rules on rows: all of them in one streaming pass, but for `references`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from sverify_cli.errors import Refused, UsageError, suggestion
from sverify_cli.events import notice
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.buffers import Ints, as_mask
from sverify_cli.rows.keyed import FINGERPRINT, Fingerprints, fingerprints, repeated_rows
from sverify_cli.rows.types import find_column
from sverify_cli.rules.model import Condition, NotNull, References, Rule, Unique
from sverify_cli.sql.errors import SqlError
from sverify_cli.sql.plain.condition import PlainCondition, plain_condition
from sverify_cli.store.table import Table
from sverify_cli.values.render import row_lines

if TYPE_CHECKING:
    from sverify_cli.sql.datafusion.conditions import BoundCondition

    Bound = PlainCondition | BoundCondition | None

Tables = Callable[[str], Bag]
"""The rows of the table that a `references` names."""


def no_tables(name: str) -> Bag:
    raise UsageError(f"`references` to {name} holds only in --require and in a view's `requires`.")


def tables_beside(table: Table, rows: Bag) -> Tables:
    """The project's current rows, with `rows` in place of those of `table`."""
    return lambda name: rows if name.lower() == table.name.lower() else table.neighbour(name).read(None)[1]


@dataclass
class Outcome:
    rule: Rule
    """With its columns spelled as the table spells them."""
    missing_column: str | None = None
    offenders: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """The positions of the rows that break it. For `unique`, all rows that share a key."""

    @property
    def is_broken(self) -> bool:
        return self.missing_column is not None or len(self.offenders) > 0

    def explain(self, rows: Bag) -> str:
        if self.missing_column is not None:
            hint = suggestion(self.missing_column, rows.schema.names)
            return f"{self.rule}: there is no column {self.missing_column!r}.{hint}"
        return f"{self.rule}: broken by {len(self.offenders):,} row(s){row_lines(rows.select(self.offenders))}"


def check(rows: Bag, rules: Sequence[Rule], tables: Tables = no_tables) -> list[Outcome]:
    """One outcome for each rule. A rule that cannot be evaluated raises: it never passes."""
    bound = [_bind(rule, rows.schema) for rule in rules]
    outcomes = [outcome for outcome, _ in bound]
    checkable = [(outcome, condition) for outcome, condition in bound if outcome.missing_column is None]
    for outcome, condition in checkable:
        if condition and not isinstance(condition, PlainCondition) and isinstance(outcome.rule, Condition):
            _remark_on(outcome.rule, condition, rows)
        elif isinstance(outcome.rule, References):
            from sverify_cli.rules.references import orphans

            outcome.offenders = orphans(rows, outcome.rule, tables(outcome.rule.table))
    if rows and (scanned := [each for each in checkable if not isinstance(each[0].rule, References)]):
        _Scan(rows, scanned).run()
    return outcomes


def require(rows: Bag, rules: Sequence[Rule], subject: str, tables: Tables = no_tables) -> list[Rule]:
    """Refuse unless every rule holds. Returns the rules as `check` spells them."""
    outcomes = check(rows, rules, tables)
    if any(outcome.is_broken for outcome in outcomes):
        raise Refused(f"{subject}{explain_broken(outcomes, rows)}", "rule-broken")
    return [outcome.rule for outcome in outcomes]


def explain_broken(outcomes: Sequence[Outcome], rows: Bag) -> str:
    return "".join(f"\n{outcome.explain(rows)}" for outcome in outcomes if outcome.is_broken).replace("\n", "\n  ")


def is_repaired(rule: Rule, schema: pa.Schema) -> bool:
    """Whether DataFusion is given other SQL than the rule's own."""
    condition = _bind_on_engine(rule, schema)[1] if isinstance(rule, Condition) else None
    return condition is not None and condition.review.is_repaired


def _remark_on(rule: Condition, condition: "BoundCondition", rows: Bag) -> None:
    from sverify_cli.sql.text_order import notice_numbers_ordered_as_text

    subject = f"the {rule.noun} {rule.sql!r:.200}"
    notice_numbers_ordered_as_text(subject, condition.review.ordered_columns, [rows])
    if (untested := condition.review.untested) and not rule.is_trusted:
        notice(
            f"{subject} uses {'; '.join(untested)}. It runs on DataFusion, which has not been tested with that: "
            "`sverify-cli query` can check the same rows on DuckDB."
        )


def _bind(rule: Rule, schema: pa.Schema) -> tuple[Outcome, "Bound"]:
    if isinstance(rule, Condition):
        plain = plain_condition(rule.sql, schema)
        return (Outcome(rule), plain) if plain else _bind_on_engine(rule, schema)
    columns = []
    for typed in _columns(rule):
        if (column := find_column(typed, schema.names)) is None:
            return Outcome(rule, typed), None
        columns.append(column)
    return Outcome(Unique(tuple(columns)) if isinstance(rule, Unique) else replace(rule, column=columns[0])), None


def _bind_on_engine(rule: Condition, schema: pa.Schema) -> tuple[Outcome, "BoundCondition | None"]:
    from sverify_cli.sql.datafusion.conditions import bind
    from sverify_cli.sql.datafusion.engine import missing_column

    try:
        return Outcome(rule), bind(rule.sql, schema, rule.noun)
    except SqlError as error:
        if (missing := missing_column(error)) is None:
            raise
        return Outcome(rule, missing), None


def _columns(rule: Rule) -> list[str]:
    if isinstance(rule, NotNull | References):
        return [rule.column]
    return list(dict.fromkeys(rule.columns)) if isinstance(rule, Unique) else []


class _Scan:
    def __init__(self, rows: Bag, rules: list[tuple[Outcome, "Bound"]]) -> None:
        self._rows = rows
        self._not_nulls = [outcome for outcome, _ in rules if isinstance(outcome.rule, NotNull)]
        self._uniques = [outcome for outcome, _ in rules if isinstance(outcome.rule, Unique)]
        plain = [(outcome, each) for outcome, each in rules if isinstance(each, PlainCondition)]
        on_engine = [(outcome, each) for outcome, each in rules if each and not isinstance(each, PlainCondition)]
        self._plain, self._on_engine = [each for _, each in plain], [each for _, each in on_engine]
        self._row_rules = [*self._not_nulls, *(outcome for outcome, _ in (*plain, *on_engine))]
        used = {
            name
            for outcome, condition in rules
            for name in (condition.columns if condition else _columns(outcome.rule))
        }
        self._columns = [name for name in rows.schema.names if name in used] or rows.schema.names[:1]

    def run(self) -> None:
        offenders: list[list[Ints]] = [[] for _ in self._row_rules]
        prints = [np.empty(len(self._rows), FINGERPRINT) for _ in self._uniques]
        start = 0
        for count, broken, marks in ordered_map(self._examine, self._rows.batches(self._columns)):
            for found, positions in zip(offenders, broken, strict=True):
                found.append(positions + start)
            for whole, part in zip(prints, marks, strict=True):
                whole[start : start + count] = part
            start += count
        for outcome, found in zip(self._row_rules, offenders, strict=True):
            outcome.offenders = np.concatenate(found)
        for outcome, whole in zip(self._uniques, prints, strict=True):
            outcome.offenders = repeated_rows(self._rows, _columns(outcome.rule), whole)

    def _examine(self, batch: pa.RecordBatch) -> tuple[int, list[Ints], list[Fingerprints]]:
        columns = [batch.column(*_columns(outcome.rule)) for outcome in self._not_nulls]
        masks = [as_mask(column.is_null()) if column.null_count else np.empty(0, np.bool_) for column in columns]
        masks += [condition.not_true(batch) for condition in self._plain]
        if self._on_engine:
            from sverify_cli.sql.datafusion.conditions import not_true

            masks += not_true(self._on_engine, batch)
        marks = [fingerprints(batch.select(_columns(outcome.rule))) for outcome in self._uniques]
        return batch.num_rows, [np.flatnonzero(mask) for mask in masks], marks
