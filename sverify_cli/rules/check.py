"""Checking rules on rows. Conditions go to DuckDB; `not_null`, `unique` and `references` need no engine."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.compare.difference import Recast, common_schema, recast
from sverify_cli.errors import Refused, SqlError, UsageError, listed, suggestion
from sverify_cli.parallel import meanwhile
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.buffers import Ints, Mask, all_but, as_mask
from sverify_cli.rows.keyed import repeated_rows, rows_with_keys
from sverify_cli.rows.types import ConversionError, find_column, is_number, no_column, require_columns
from sverify_cli.rules.model import Condition, NotNull, References, Rule, Unique
from sverify_cli.store.table import Table
from sverify_cli.values import cells
from sverify_cli.values.cast import exact_cast
from sverify_cli.values.render import row_lines
from sverify_cli.words import quoted

AnyRule = TypeVar("AnyRule", covariant=True)
Tables = Callable[[str], Bag]
"""The rows of the table that a `references` names."""

EXAMPLES = 5
_ANY_NUMBER = pa.decimal256(76, 38)


@dataclass
class Outcome(Generic[AnyRule]):
    """What came of checking one rule, whoever wrote it and wherever it ran."""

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


def tables_beside(table: Table, rows: Bag) -> Tables:
    """The project's current rows, with `rows` in place of those of `table`."""
    return lambda name: rows if name.lower() == table.name.lower() else table.neighbour(name).read(None)[1]


def require(rows: Bag, rules: Sequence[Rule], subject: str, tables: Tables | None = None) -> list[Rule]:
    """Refuse unless every rule holds. Returns the rules with their columns spelled as the table spells them."""
    outcomes = check(rows, rules, tables)
    if any(outcome.is_broken for outcome in outcomes):
        raise Refused(f"{subject}{explain_broken(outcomes, rows)}", "rule-broken")
    return [outcome.rule for outcome in outcomes]


def explain_broken(outcomes: Sequence[Outcome[Any]], rows: Bag) -> str:
    return "".join(f"\n{outcome.explain(rows)}" for outcome in outcomes if outcome.is_broken).replace("\n", "\n  ")


def check(rows: Bag, rules: Sequence[Rule], tables: Tables | None = None) -> list[Outcome[Rule]]:
    """One outcome for each rule. A rule that cannot be evaluated raises `RuleError`: it never passes."""
    names = rows.schema.names
    outcomes = [_spelled(rule, names) for rule in rules]

    def pending(kind: type) -> list[Outcome[Any]]:
        return [each for each in outcomes if isinstance(each.rule, kind) and each.missing_column is None]

    def check_columns() -> None:
        _find_nulls(rows, pending(NotNull))
        for outcome in pending(Unique):
            outcome.offenders = repeated_rows(rows, outcome.rule.columns)

    if conditions := pending(Condition):
        with meanwhile(check_columns):  # DuckDB starts on one core.
            _check_conditions(rows, conditions)
    else:
        check_columns()
    for outcome in pending(References):
        assert tables, "`parse_promises` refuses a `references`"
        outcome.offenders = orphans(rows, outcome.rule, tables(outcome.rule.table))
    return outcomes


def _spelled(rule: Rule, names: Sequence[str]) -> Outcome[Rule]:
    """An outcome with no offenders yet, whose rule spells its columns as the table does."""
    if isinstance(rule, Condition):
        return Outcome(rule)
    columns = []
    for typed in rule.columns if isinstance(rule, Unique) else [rule.column]:
        if (column := find_column(typed, names)) is None:
            return Outcome(rule, missing_column=typed)
        columns.append(column)
    if isinstance(rule, Unique):
        return Outcome(Unique(tuple(dict.fromkeys(columns))))
    return Outcome(replace(rule, column=columns[0]))


def _find_nulls(rows: Bag, outcomes: Sequence[Outcome[NotNull]]) -> None:
    """One pass serves all."""
    found: dict[str, list[Ints]] = {outcome.rule.column: [np.empty(0, np.int64)] for outcome in outcomes}
    start = 0
    for batch in rows.batches(list(found)) if found else ():
        for name, positions in found.items():
            if batch[name].null_count:
                positions.append(start + np.flatnonzero(as_mask(batch[name].is_null())))
        start += batch.num_rows
    for outcome in outcomes:
        outcome.offenders = np.concatenate(found[outcome.rule.column])


def _check_conditions(rows: Bag, outcomes: Sequence[Outcome[Condition]]) -> None:
    """Fill in the outcomes, or raise `RuleError`. Only this loads DuckDB."""
    from sverify_cli.rules.evaluate import POSITION, ROWS, Check, Numbered, evaluate
    from sverify_cli.sql.conditions import Binder, BoundCondition, MissingColumn
    from sverify_cli.sql.session import FEW_ROWS, Session
    from sverify_cli.sql.statement import equated_columns, notice_numbers_ordered_as_text, ordered_columns

    numbers = {name: number for number, name in enumerate(rows.schema.names)}
    bound: list[tuple[Outcome[Condition], BoundCondition]] = []
    with Session(is_small=len(rows) <= FEW_ROWS) as session:
        binder = Binder(rows.schema, session)
        for outcome in outcomes:
            try:
                bound.append((outcome, binder.condition(outcome.rule.sql)))
            except MissingColumn as missing:
                outcome.missing_column = missing.name
            except SqlError as error:
                raise RuleError(outcome.rule, error) from None
        columns = {typed: name for _, condition in bound for typed, name in condition.columns.items()}
        as_typed = (f"c{numbers[name]} AS {quoted(typed)}" for typed, name in columns.items())
        source = f"(SELECT {', '.join([POSITION, *as_typed])} FROM {ROWS})"
        session.show({ROWS: Numbered(rows)})
        results = evaluate([Check.unless(source, condition.sql) for _, condition in bound], session)
    for (outcome, condition), result in zip(bound, results, strict=True):
        if isinstance(result, SqlError):
            raise RuleError(outcome.rule, result, is_about_rows=len(rows) > 0)
        outcome.offenders = result.offenders
        if result.offending:
            equated = equated_columns(condition.tree)
            names = [name for name in condition.columns.values() if name.lower() in equated]
            outcome.remark = _about_floats(names, rows)
        texts = {name.lower() for name in condition.columns.values() if rows.schema.field(name).type == pa.string()}
        if ordered_texts := texts & ordered_columns(condition.tree):
            notice_numbers_ordered_as_text(outcome.rule.title, ordered_texts, [rows])


def _about_floats(names: Sequence[str], rows: Bag) -> str:
    """Why an equation may be broken by rows that look right, as 0.1 + 0.2 = 0.3 is, and the cure."""
    if not (floats := [name for name in names if pa.types.is_floating(rows.schema.field(name).type)]):
        return ""
    flags = shlex.join(word for name in floats for word in ("--type", f"{name}=decimal(38,2)"))
    return (
        f"arithmetic on floats, here {listed(floats)}, rounds, so that 0.1 + 0.2 is not 0.3. Allow a difference, as in "
        f"abs(a - b) < 1e-9. Or, if it has no quotient, load them with their decimal places, as by {flags} (and "
        "--allow-schema-change, if the source has floats)"
    )


def orphans(rows: Bag, rule: References, referenced: Bag) -> Ints:
    """Their positions. Columns of two types are compared in the one that holds both, or else as text."""
    (target,) = require_columns([rule.target], referenced.schema.names, f"{rule}, in {rule.table}")
    values = referenced.table([target]).column(0)
    known = MemoryBag(pa.table({rule.column: pa.chunked_array([*values.chunks, pa.nulls(1, values.type)])}))
    schema = pa.schema([common_schema(known, rows).field(rule.column)])
    cast: Callable[[pa.Array, pa.DataType], pa.Array] = recast
    if schema.types == [pa.string()] and is_number(values.type) and is_number(rows.schema.field(rule.column).type):
        schema, cast = pa.schema({rule.column: _ANY_NUMBER}), _as_any_number  # As text, 100 would not be 100.00.
    try:
        found = rows_with_keys(Recast(rows, schema, cast), Recast(known, schema, cast))
    except ConversionError:
        problem = f"{rule} cannot be checked: no one type holds the numbers of both columns."
        raise UsageError(problem, hint="Load them with the same --type.") from None
    return np.flatnonzero(all_but(found, len(rows)))


def _as_any_number(numbers: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_floating(numbers.type):  # A larger one is printed as another whole number than it is.
        cells.require(pc.less_equal(pc.abs(numbers.cast(pa.float64())), 2.0**53))
    return exact_cast(numbers, kind)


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
