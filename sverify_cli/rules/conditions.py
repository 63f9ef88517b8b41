"""Rules that are SQL conditions, as checks for the evaluator. Only this part of `check` loads DuckDB."""

import shlex
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from sverify_cli.errors import listed
from sverify_cli.rows.bag import Bag
from sverify_cli.rules.evaluate import POSITION, ROWS, Check, Numbered, evaluate
from sverify_cli.rules.model import Condition
from sverify_cli.rules.outcome import Outcome, RuleError
from sverify_cli.sql.conditions import Binder, BoundCondition, MissingColumn
from sverify_cli.sql.errors import SqlError
from sverify_cli.sql.session import FEW_ROWS, Session
from sverify_cli.sql.text_order import notice_numbers_ordered_as_text, ordered_columns
from sverify_cli.sql.tree import Node, column_name, function_name, nodes
from sverify_cli.words import quoted

_ARITHMETIC = {"+", "-", "*", "/"}
_EQUALITIES = {"COMPARE_EQUAL", "COMPARE_NOT_DISTINCT_FROM"}
_MOST_PLACES = 9


def check_conditions(rows: Bag, rules: Sequence[Condition]) -> list[Outcome[Condition] | RuleError]:
    """For each rule, its outcome or why it has none."""
    results: dict[Condition, Outcome[Condition] | RuleError] = {}
    bound: dict[Condition, BoundCondition] = {}
    with Session(is_small=len(rows) <= FEW_ROWS) as session:
        binder = Binder(rows.schema, session)
        for rule in rules:
            try:
                bound[rule] = binder.condition(rule.sql)
            except MissingColumn as missing:
                results[rule] = Outcome(rule, missing.name)
            except SqlError as error:
                results[rule] = RuleError(rule, error)
        session.show({ROWS: Numbered(rows)})
        source = _by_name(rows, list(bound.values()))
        found = evaluate([Check.unless(source, each.sql) for each in bound.values()], session)
    for (rule, condition), result in zip(bound.items(), found, strict=True):
        if isinstance(result, SqlError):
            results[rule] = RuleError(rule, result, is_about_rows=len(rows) > 0)
            continue
        texts = {name.lower() for name in condition.columns.values() if rows.schema.field(name).type == pa.string()}
        if ordered_texts := texts & ordered_columns(condition.tree):
            notice_numbers_ordered_as_text(rule.title, ordered_texts, [rows])
        is_explained = result.offending and rule.noun == "rule"
        remark = _about_floats(condition, rows) if is_explained else ""
        results[rule] = Outcome(rule, offenders=result.offenders, remark=remark)
    return [results[rule] for rule in rules]


def _by_name(rows: Bag, conditions: Sequence[BoundCondition]) -> str:
    """For FROM: the columns that these conditions read, under the names that they use."""
    numbers = {name: number for number, name in enumerate(rows.schema.names)}
    columns = {typed: name for condition in conditions for typed, name in condition.columns.items()}
    named = (f"c{numbers[name]} AS {quoted(typed)}" for typed, name in columns.items())
    return f"(SELECT {', '.join([POSITION, *named])} FROM {ROWS})"


def _about_floats(condition: BoundCondition, rows: Bag) -> str:
    """Why an equation may be broken by rows that look right, as 0.1 + 0.2 = 0.3 is, and the cure."""
    equations = [node for node in nodes(condition.tree) if node.get("type") in _EQUALITIES and _calculates(node)]
    typed = {(column_name(node) or "").lower() for node in nodes(equations)}
    names = [name for name in condition.columns.values() if name.lower() in typed]
    if not (floats := [name for name in names if pa.types.is_floating(rows.schema.field(name).type)]):
        return ""
    remark = f"arithmetic on floats, here {listed(floats)}, rounds, so that 0.1 + 0.2 is not 0.3."
    tolerance = "a difference, as in abs(a - b) < 1e-9"
    places = _decimal_places(rows, floats)
    if places is None or any(function_name(node) == "/" for node in nodes(equations)):  # A quotient is a float.
        return f"{remark} Allow {tolerance}"
    flags = shlex.join(word for name in floats for word in ("--type", f"{name}=decimal(38,{max(places, 2)})"))
    return (
        f"{remark} Load them with {flags} (and --allow-schema-change, if the source has floats), or allow {tolerance}"
    )


def _calculates(node: Node) -> bool:
    return any(function_name(each) in _ARITHMETIC for each in nodes(node))


def _decimal_places(rows: Bag, floats: list[str]) -> int | None:
    """The fewest that hold every value of these columns. None if they are not such short decimals."""
    places = 0
    for batch in rows.batches(floats):
        for column in batch.columns:
            while not _has_places(column.drop_null().to_numpy(), places):
                if (places := places + 1) > _MOST_PLACES:
                    return None
    return places


def _has_places(values: np.ndarray, places: int) -> bool:
    return bool((abs(values) < 1e15).all() and (values.round(places) == values).all())
