"""What DuckDB's catalog says of its functions."""

from collections.abc import Container
from functools import cache
from typing import NamedTuple

from sverify_cli.errors import UsageError
from sverify_cli.sql.session import shared_database
from sverify_cli.sql.tree import Node, column_name, expression, function_name, nodes, stored_tables

# They need no brackets, so they look like columns.
CLOCKS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
# The catalog misjudges these: `error` only stops the query, and `version` follows the installation.
_IS_REPEATABLE = {"error": True, "version": False, **dict.fromkeys(CLOCKS, False)}


class Function(NamedTuple):
    is_aggregate: bool = False
    is_stable: bool = True
    macro: tuple[list[str], str] | None = None
    """Its parameters and its body."""


# Listing the catalog takes longer than all the rest of planning, so the commonest functions are known without it.
_COMMON = dict.fromkeys(("avg", "count", "count_star", "max", "median", "min", "sum"), Function(is_aggregate=True))
_COMMON |= dict.fromkeys(("+", "-", "*", "/", "%", "||", "~~", "abs", "round", "row", "lower", "upper"), Function())
_COMMON |= dict.fromkeys(("date_trunc", "year", "month", "dense_rank", "lag", "lead", "rank", "row_number"), Function())
_COMMON |= dict.fromkeys(("exact$whole", "exact$upper", "exact$lower", "exact$misfit"), Function())


def function(name: str) -> Function:
    return _COMMON.get(name) or _catalog().get(name, Function())


@cache
def _catalog() -> dict[str, Function]:
    """A form that follows the time zone counts as unstable, but ours is fixed: one stable form speaks for all."""
    listing = """SELECT lower(function_name), bool_or(function_type = 'aggregate'),
            coalesce(bool_or(stability = 'CONSISTENT'), true),
            last((parameters, macro_definition)) FILTER (function_type = 'macro')
        FROM duckdb_functions() WHERE function_type IN ('scalar', 'aggregate', 'macro') GROUP BY 1"""
    with shared_database().cursor() as cursor:
        return {name: Function(*facts) for name, *facts in cursor.execute(listing).fetchall()}


@cache
def _with_callees(name: str) -> frozenset[str]:
    """A function and, if it is a macro, all that it calls."""
    body = expression(macro[1]) if (macro := function(name).macro) else {}
    inner = {function_name(node) for node in nodes(body)} - {"", name}
    inner |= CLOCKS & {(column_name(node) or "").lower() for node in nodes(body)}
    return frozenset({name}.union(*map(_with_callees, inner)))


def aggregates(node: Node) -> bool:
    """Whether this is a call that makes one value of many rows."""
    called = _with_callees(function_name(node)) if node.get("class") == "FUNCTION" else ()
    return any(function(name).is_aggregate for name in called)


def needs_many_rows(node: Node) -> bool:
    return node.get("class") == "WINDOW" or aggregates(node)


def is_repeatable(call: Node) -> bool:
    if function_name(call) == "age" and len(call["arguments"]) < 2:
        return False  # It counts from today.
    return all(_IS_REPEATABLE.get(name, function(name).is_stable) for name in _with_callees(function_name(call)))


def require_repeatable(query: Node | None, label: str, columns: Container[str]) -> None:
    """Refuse what is not settled by the rows of its tables. One of `columns` hides a clock of its name."""
    stored = stored_tables(query)
    for node in nodes(query):
        if node.get("ref_type") == "POSITIONAL" and (node["left"] in stored or node["right"] in stored):
            raise UsageError(
                f"{label}: POSITIONAL JOIN pairs rows by their order, and a table's rows have none.",
                "volatile-query",
                hint="Join on a key, or join subqueries that each have an ORDER BY.",
            )
        if what := _volatile_part(node, columns):
            raise UsageError(
                f"{label}: {what} changes from run to run, so the input versions would not determine the rows.",
                "volatile-query",
                hint="Keep the value in a source, and join that.",
            )


def _volatile_part(node: Node, columns: Container[str]) -> str | None:
    if function_name(node) and not is_repeatable(node):
        return function_name(node)
    if node.get("sample") and node["sample"]["seed"] < 0:
        return "a sample without a seed"
    name = (column_name(node) or "").lower()
    return name if name in CLOCKS and name not in columns else None
