"""Checking rules on rows. Conditions go to DuckDB; `not_null`, `unique` and `references` need no engine."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.compare.difference import Recast, common_schema, recast
from sverify_cli.errors import Refused, SqlError, UsageError
from sverify_cli.parallel import meanwhile
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.buffers import Ints, Mask, all_but, as_mask
from sverify_cli.rows.keyed import repeated_rows, rows_with_keys
from sverify_cli.rows.types import ConversionError, find_column, is_number, no_column, require_columns
from sverify_cli.rules.model import Condition, NotNull, References, Rule, Unique
from sverify_cli.rules.outcome import Outcome
from sverify_cli.store.table import Table
from sverify_cli.values import cells
from sverify_cli.values.cast import exact_cast

Tables = Callable[[str], Bag]
"""The rows of the table that a `references` names."""

_ANY_NUMBER = pa.decimal256(76, 38)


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
            from sverify_cli.rules.evaluate import check_conditions

            check_conditions(rows, conditions)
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
