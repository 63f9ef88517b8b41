"""What DuckDB's catalog says of its functions."""

from collections.abc import Container
from dataclasses import dataclass, field
from functools import cache

from sverify_cli.errors import UsageError
from sverify_cli.sql.session import shared_database
from sverify_cli.sql.tree import Node, column_name, expression, function_name, nodes, stored_tables

# They need no brackets, so they look like columns.
CLOCKS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
# The catalog misjudges these: `error` only stops the query, and `version` follows the installation.
_IS_REPEATABLE = {"error": True, "version": False, **dict.fromkeys(CLOCKS, False)}


@dataclass
class Function:
    kinds: set[str] = field(default_factory=set)
    stabilities: set[str | None] = field(default_factory=set)
    macro: tuple[list[str], str] | None = None
    """Its parameters and its body."""


# Listing the catalog takes longer than all the rest of planning, so the commonest functions are known without it.
_COMMON_SCALARS = (
    *("*", "**", "/", "%", "||", "~~", "abs", "cast_to_type", "lower", "replace", "round", "row"),
    *("trunc", "typeof"),
)
_COMMON = {
    **{name: Function({"aggregate"}, {"CONSISTENT"}) for name in ("avg", "count", "count_star", "max", "min", "sum")},
    **{name: Function({"scalar"}, {"CONSISTENT"}) for name in _COMMON_SCALARS},
    **{name: Function() for name in ("dense_rank", "lag", "lead", "rank", "row_number")},
    **{name: Function({"scalar"}, {"CONSISTENT", "CONSISTENT_WITHIN_QUERY"}) for name in ("+", "-", "date_trunc")},
}


def _function(name: str) -> Function:
    return _COMMON.get(name) or _catalog().get(name, Function())


@cache
def _catalog() -> dict[str, Function]:
    listing = """SELECT lower(function_name), function_type, stability, parameters, macro_definition
        FROM duckdb_functions() WHERE function_type IN ('scalar', 'aggregate', 'macro')"""
    functions: dict[str, Function] = {}
    with shared_database().cursor() as cursor:
        for name, kind, stability, parameters, body in cursor.execute(listing).fetchall():
            function = functions.setdefault(name, Function())
            function.kinds.add(kind)
            function.stabilities.add(stability)
            function.macro = (parameters, body) if kind == "macro" else function.macro
    return functions


def macro_of(name: str) -> tuple[list[str], str] | None:
    return _function(name).macro


def is_aggregate(name: str) -> bool:
    return "aggregate" in _function(name).kinds


@cache
def _with_callees(name: str) -> frozenset[str]:
    """A function and, if it is a macro, all that it calls."""
    body = expression(macro[1]) if (macro := macro_of(name)) else {}
    inner = {function_name(node) for node in nodes(body)} - {"", name}
    inner |= CLOCKS & {(column_name(node) or "").lower() for node in nodes(body)}
    return frozenset({name}.union(*map(_with_callees, inner)))


def aggregates(node: Node) -> bool:
    """Whether this is a call that makes one value of many rows."""
    return node.get("class") == "FUNCTION" and any(map(is_aggregate, _with_callees(function_name(node))))


def is_repeatable(call: Node) -> bool:
    if function_name(call) == "age" and len(call["arguments"]) < 2:
        return False  # It counts from today.
    return all(map(_is_repeatable, _with_callees(function_name(call))))


def _is_repeatable(name: str) -> bool:
    """A form that follows the time zone counts as unstable, but ours is fixed: one stable form speaks for all."""
    stabilities = _function(name).stabilities - {None}
    return _IS_REPEATABLE.get(name, not stabilities or "CONSISTENT" in stabilities)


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
