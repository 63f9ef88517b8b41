"""Checking rules on rows. Conditions go to DuckDB; `not_null`, `unique` and `references` need no engine."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.compare.difference import Recast, common_schema, recast
from sverify_cli.errors import Refused
from sverify_cli.parallel import meanwhile
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.buffers import Ints, as_mask
from sverify_cli.rows.keyed import repeated_rows, rows_with_keys
from sverify_cli.rows.placement import all_but
from sverify_cli.rows.types import find_column, is_number, require_columns
from sverify_cli.rules.model import Condition, NotNull, References, Rule, Unique
from sverify_cli.rules.outcome import Outcome as Outcome
from sverify_cli.store.table import Table
from sverify_cli.values.cells import concat
from sverify_cli.values.render import as_text

Tables = Callable[[str], Bag]
"""The rows of the table that a `references` names."""

_NUMBER = r"^(?P<sign>-?)(?P<whole>\d+)\.?(?P<fraction>\d*)e?\+?(?P<exponent>-?\d*)$"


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
    kinds = values.type, rows.schema.field(rule.column).type
    cast: Callable[[pa.Array, pa.DataType], pa.Array] = recast
    if schema.types == [pa.string()] and all(map(is_number, kinds)):
        cast = _as_integer_text if any(map(pa.types.is_integer, kinds)) else _as_number_text
    found = rows_with_keys(Recast(rows, schema, cast), Recast(known, schema, cast))
    return np.flatnonzero(all_but(found, len(rows)))


def _as_number_text(numbers: pa.Array, kind: pa.DataType) -> pa.Array:
    """One spelling for each number, so that 100, 100.00 and 1e+2 are one as text too, and -0.0 is 0."""
    text = as_text(numbers)
    sign, whole, fraction, exponent = pc.extract_regex(text, _NUMBER).flatten()
    digits = pc.ascii_rtrim(concat(whole, fraction), "0")
    power = pc.add(
        pc.replace_substring_regex(exponent, "^$", "0").cast(pa.int32()),
        pc.subtract(pc.binary_length(whole), pc.binary_length(digits)),
    )
    spelled = concat(sign, pc.ascii_ltrim(digits, "0"), "e", power.cast(kind))
    return pc.coalesce(pc.if_else(pc.equal(digits, ""), "0", spelled), text)  # NaN and inf stay as they are.


def _as_integer_text(numbers: pa.Array, kind: pa.DataType) -> pa.Array:
    """Beside an integer a float counts with all of its digits, though a large one is rendered with only some."""
    text = _as_number_text(numbers, kind)
    if not pa.types.is_floating(numbers.type):
        return text
    floats = numbers.cast(pa.float64())
    is_whole = pc.and_(pc.equal(floats, pc.trunc(floats)), pc.less(pc.abs(floats), 2.0**64))
    whole = pc.if_else(is_whole, floats, None).cast(pa.decimal128(20, 0))
    return pc.coalesce(_as_number_text(whole, kind), text)
