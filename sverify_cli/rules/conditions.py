"""Rules that are SQL conditions, as checks for the evaluator. Only this part of `check` loads DuckDB."""

from collections.abc import Sequence

from sverify_cli.rows.bag import Bag
from sverify_cli.rules.evaluate import POSITION, ROWS, Check, Numbered, evaluate
from sverify_cli.rules.model import Condition
from sverify_cli.rules.outcome import Outcome, RuleError
from sverify_cli.sql.conditions import Binder, BoundCondition, MissingColumn
from sverify_cli.sql.errors import SqlError
from sverify_cli.sql.session import FEW_ROWS, Session
from sverify_cli.sql.text_order import notice_numbers_ordered_as_text
from sverify_cli.sql.tree import ordered_columns
from sverify_cli.words import quoted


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
        notice_numbers_ordered_as_text(rule.title, ordered_columns(condition.tree), [rows])
        results[rule] = Outcome(rule, offenders=result.offenders)
    return [results[rule] for rule in rules]


def _by_name(rows: Bag, conditions: Sequence[BoundCondition]) -> str:
    """For FROM: the columns that these conditions read, under the names that they use."""
    numbers = {name: number for number, name in enumerate(rows.schema.names)}
    columns = {typed: name for condition in conditions for typed, name in condition.columns.items()}
    named = (f"c{numbers[name]} AS {quoted(typed)}" for typed, name in columns.items())
    return f"(SELECT {', '.join([POSITION, *named])} FROM {ROWS})"
