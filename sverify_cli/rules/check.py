"""Checking rules on rows. Conditions go to DuckDB; `not_null`, `unique` and `references` need no engine."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from sverify_cli.errors import Refused, UsageError
from sverify_cli.parallel import meanwhile, ordered_map
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.buffers import Ints, as_mask
from sverify_cli.rows.keyed import FINGERPRINT, Fingerprints, fingerprints, repeated_rows
from sverify_cli.rows.types import find_column
from sverify_cli.rules.model import Condition, NotNull, References, Rule, Unique
from sverify_cli.rules.outcome import Outcome as Outcome
from sverify_cli.rules.outcome import RuleError
from sverify_cli.store.table import Table
from sverify_cli.words import quoted

Tables = Callable[[str], Bag]
"""The rows of the table that a `references` names."""


def no_tables(name: str) -> Bag:
    raise UsageError(f"`references` to {name} holds only in --require and in a view's `requires`.")


def tables_beside(table: Table, rows: Bag) -> Tables:
    """The project's current rows, with `rows` in place of those of `table`."""
    return lambda name: rows if name.lower() == table.name.lower() else table.neighbour(name).read(None)[1]


def check(rows: Bag, rules: Sequence[Rule], tables: Tables = no_tables) -> list[Outcome[Rule]]:
    """One outcome for each rule. A rule that cannot be evaluated raises `RuleError`: it never passes."""
    outcomes = []
    for result in check_each(rows, rules, tables):
        if isinstance(result, RuleError):
            raise result
        outcomes.append(result)
    return outcomes


def check_each(rows: Bag, rules: Sequence[Rule], tables: Tables = no_tables) -> list[Outcome[Rule] | RuleError]:
    """For each rule, its outcome or why it has none."""
    on_columns = {rule: _spelled(rule, rows.schema.names) for rule in rules if not isinstance(rule, Condition)}
    results: dict[Rule, Outcome[Any] | RuleError] = dict(on_columns.items())
    present = [outcome for outcome in on_columns.values() if outcome.missing_column is None]
    if conditions := [rule for rule in rules if isinstance(rule, Condition)]:
        # A column that a condition is about to read is not decoded a second time for its NULLs.
        words = set(re.findall(r"\w+", " ".join(rule.sql for rule in conditions)))
        shared = [each for each in present if isinstance(each.rule, NotNull) and each.rule.column in words]
        as_conditions = [Condition(f"{quoted(each.rule.column)} IS NOT NULL") for each in shared]
        others = [each for each in present if not (isinstance(each.rule, NotNull) and each.rule.column in words)]
        with meanwhile(lambda: _find_nulls_and_repeats(rows, others)):  # DuckDB starts on one core.
            from sverify_cli.rules.conditions import check_conditions

            found = check_conditions(rows, [*conditions, *as_conditions])
        results.update(zip(conditions, found, strict=False))
        for outcome, result in zip(shared, found[len(conditions) :], strict=True):
            if isinstance(result, RuleError):  # DuckDB cannot hold every type.
                _find_nulls_and_repeats(rows, [outcome])
            else:
                outcome.offenders = result.offenders
    else:
        _find_nulls_and_repeats(rows, present)
    for outcome in present:
        if isinstance(outcome.rule, References):
            from sverify_cli.rules.references import orphans

            outcome.offenders = orphans(rows, outcome.rule, tables(outcome.rule.table))
    return [results[rule] for rule in rules]


def require(rows: Bag, rules: Sequence[Rule], subject: str, tables: Tables = no_tables) -> list[Rule]:
    """Refuse unless every rule holds. Returns the rules as `check` spells them."""
    outcomes = check(rows, rules, tables)
    if any(outcome.is_broken for outcome in outcomes):
        raise Refused(f"{subject}{explain_broken(outcomes, rows)}", "rule-broken")
    return [outcome.rule for outcome in outcomes]


def explain_broken(outcomes: Sequence[Outcome[Any]], rows: Bag) -> str:
    return "".join(f"\n{outcome.explain(rows)}" for outcome in outcomes if outcome.is_broken).replace("\n", "\n  ")


def _spelled(rule: NotNull | Unique | References, names: Sequence[str]) -> Outcome[Any]:
    """An outcome with no offenders yet, whose rule spells its columns as the table does."""
    columns = []
    for typed in _columns(rule):
        if (column := find_column(typed, names)) is None:
            return Outcome(rule, typed)
        columns.append(column)
    return Outcome(Unique(tuple(columns)) if isinstance(rule, Unique) else replace(rule, column=columns[0]))


def _columns(rule: NotNull | Unique | References) -> list[str]:
    return list(dict.fromkeys(rule.columns)) if isinstance(rule, Unique) else [rule.column]


def _find_nulls_and_repeats(rows: Bag, outcomes: Sequence[Outcome[Any]]) -> None:
    """Fill in the offenders of each `not_null` and `unique`, in one streaming pass."""
    not_nulls = [outcome for outcome in outcomes if isinstance(outcome.rule, NotNull)]
    uniques = [outcome for outcome in outcomes if isinstance(outcome.rule, Unique)]
    if not rows or not (not_nulls or uniques):
        return
    required = [outcome.rule.column for outcome in not_nulls]
    keys = [_columns(outcome.rule) for outcome in uniques]

    def examine(batch: pa.RecordBatch) -> tuple[int, list[Ints], list[Fingerprints]]:
        nulls = [_null_positions(batch[name]) for name in required]
        return batch.num_rows, nulls, [fingerprints(batch.select(key)) for key in keys]

    used = set(required).union(*keys)
    batches = rows.batches([name for name in rows.schema.names if name in used])
    offenders: list[list[Ints]] = [[] for _ in required]
    prints = [np.empty(len(rows), FINGERPRINT) for _ in keys]
    start = 0
    for count, nulls, marks in ordered_map(examine, batches):
        for found, positions in zip(offenders, nulls, strict=True):
            found.append(positions + start)
        for whole, part in zip(prints, marks, strict=True):
            whole[start : start + count] = part
        start += count
    for not_null, found in zip(not_nulls, offenders, strict=True):
        not_null.offenders = np.concatenate(found)
    for unique, key, whole in zip(uniques, keys, prints, strict=True):
        unique.offenders = repeated_rows(rows, key, whole)


def _null_positions(column: pa.Array) -> Ints:
    return np.flatnonzero(as_mask(column.is_null())) if column.null_count else np.empty(0, np.int64)
