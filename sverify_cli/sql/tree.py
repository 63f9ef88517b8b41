"""DuckDB's own syntax tree, which it reads from SQL and writes back as JSON."""

import json
import pickle
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from duckdb import DuckDBPyConnection, SerializationException

from sverify_cli.errors import SqlError
from sverify_cli.sql.session import shared_database

Node = dict[str, Any]
_BRANCHES = (dict, list)
_DEEPEST_RECURSION = 20_000


@contextmanager
def deep_trees() -> Iterator[None]:
    """Room to walk a syntax tree, which may nest deeper than Python's default allows."""
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _DEEPEST_RECURSION))
    try:
        yield
    except RecursionError:
        raise SqlError("the SQL is nested too deeply.", hint="Flatten it.") from None


def _call(function: str, text: str, database: DuckDBPyConnection | None = None) -> str:
    with (database or shared_database()).cursor() as cursor:
        return str(cursor.execute(f"SELECT {function}(?)", [text]).fetchall()[0][0])


@deep_trees()
def parse(sql: str, database: DuckDBPyConnection | None = None) -> Node | None:
    """The tree of one query. None for any other text, and for a PIVOT that finds its columns in the rows."""
    if re.search(r"[\ud800-\udfff]", sql):  # What Python makes of an argument's bytes that it cannot decode.
        raise SqlError("the SQL is not valid UTF-8.", hint="Convert it, or check the terminal's encoding.")
    parsed = json.loads(_call("json_serialize_sql", sql, database), object_hook=_without_positions)
    return None if parsed["error"] or len(parsed["statements"]) != 1 else dict(parsed["statements"][0]["node"])


def _without_positions(node: Node) -> Node:
    return {key: value for key, value in node.items() if not key.startswith("query_location")}


def as_sql(query: Node) -> str:
    try:
        return _call("json_deserialize_sql", json.dumps({"error": False, "statements": [{"node": query}]}))
    except SerializationException:  # DuckDB reads back far fewer levels than it parses.
        raise SqlError("the SQL is nested too deeply.", hint="Flatten it.") from None


@lru_cache(maxsize=256)
def own_query(sql: str) -> Node:
    """The tree of our own SQL, which follows the word SELECT. It is shared, so it must not be changed."""
    query = parse(f"SELECT {sql}")
    assert query is not None
    return query


def expression(sql: str, **parts: Node) -> Node:
    """Our own expression, with a copy of each of `parts` in place of the column of its name."""

    def filled(node: Node) -> Node | None:
        return unnamed(copied(parts[name])) if (name := column_name(node) or "") in parts else None

    return dict(rewritten(own_query(sql)["select_list"][0], filled))


def expression_text(node: Node) -> str:
    return as_sql(own_query("1") | {"select_list": [node]}).removeprefix("SELECT ")


def select(items: Sequence[Node], source: Node, where: Node | None = None) -> Node:
    return own_query("1") | {"select_list": list(items), "from_table": source, "where_clause": where}


def everything_in(source: Node) -> Node:
    return select([expression("*")], source)


def named_table(name: str, alias: str = "") -> Node:
    return dict(own_query("1 FROM t")["from_table"], table_name=name, qualified_name={"path": [name]}, alias=alias)


def as_table(query: Node, alias: str = "") -> Node:
    return with_subquery(own_query("1 FROM (SELECT 1)")["from_table"], query) | {"alias": alias}


def with_subquery(node: Node, query: Node) -> Node:
    """A table in brackets, an EXISTS or an IN, with another query inside."""
    return node | {"subquery": node["subquery"] | {"node": query}}


def limited(query: Node, count: int) -> Node:
    """In place of its own DISTINCT, ORDER BY and LIMIT."""
    return query | {"modifiers": own_query(f"1 LIMIT {count}")["modifiers"]}


def rewritten(tree: Any, replace: Callable[[Node], Node | None]) -> Any:
    """A copy, with what `replace` gives for a node in its place. Where that gives None, the node's parts are asked."""
    if isinstance(tree, list):
        return [rewritten(part, replace) for part in tree]
    if not isinstance(tree, dict):
        return tree
    return replace(tree) or {
        key: rewritten(part, replace) if isinstance(part, _BRANCHES) else part for key, part in tree.items()
    }


def unnamed(node: Node) -> Node:
    return node | {"alias": ""}


def copied(tree: Node) -> Node:
    """As `deepcopy`, in a tenth of the time."""
    return dict(pickle.loads(pickle.dumps(tree)))


def nodes(tree: Any, *, into_queries: bool = True) -> Iterator[Node]:
    """Every node under `tree`, parents first."""
    waiting = [tree]
    while waiting:
        if isinstance(part := waiting.pop(), list):
            waiting += reversed(part)
        elif isinstance(part, dict):
            yield part
            for key, child in reversed(part.items()):
                if child and isinstance(child, _BRANCHES) and (into_queries or key != "subquery"):
                    waiting.append(child)


def column_name(node: Node) -> str | None:
    """The name of a column that stands without its table's."""
    is_bare = node.get("class") == "COLUMN_REF" and len(node["column_names"]) == 1
    return str(node["column_names"][0]) if is_bare else None


def integer(node: Node | None) -> int | None:
    """The value of a whole number that is written out."""
    literal = (node or {}).get("literal", {})
    return int(literal["text"]) if literal.get("kind") == "INTEGER" and literal["text"].isdecimal() else None


def function_name(node: Node) -> str:
    return str(node["function_name"]).lower() if node.get("class") in ("FUNCTION", "WINDOW") else ""


def expands(node: Node) -> bool:
    """Whether it may stand for several columns."""
    return node.get("class") == "STAR" or function_name(node) in ("unnest", "unlist")


def of_class(name: str, tree: Any, *, into_queries: bool = True) -> list[Node]:
    return [node for node in nodes(tree, into_queries=into_queries) if node.get("class") == name]


def arguments(call: Node) -> list[Node]:
    return [argument["expression"] for argument in call.get("arguments", ())]


def references(tree: Any, scope: Mapping[str, Node] = {}) -> Iterator[tuple[Node, Node | None]]:
    """Each place that names a table, with the WITH query that it means, or None for a stored table."""
    if isinstance(tree, list):
        for part in tree:
            yield from references(part, scope)
    elif isinstance(tree, dict):
        for defined in tree.get("cte_map", {}).get("map", ()):
            yield from references(defined["value"], scope)
            scope = {**scope, defined["key"].lower(): defined["value"]}
        if tree.get("type") == "BASE_TABLE":
            yield tree, scope.get(table_name(tree).lower().removeprefix("recurring."))
        for key in (key for key, part in tree.items() if part and isinstance(part, _BRANCHES) and key != "cte_map"):
            recurs = tree.get("type") == "RECURSIVE_CTE_NODE" and key == "right"
            yield from references(tree[key], {**scope, tree["cte_name"].lower(): tree} if recurs else scope)


def stored_tables(query: Any) -> list[Node]:
    return [node for node, defined in references(query) if defined is None]


def table_name(table: Node) -> str:
    return ".".join(table["qualified_name"]["path"])


def definitions(query: Node) -> dict[int, Node]:
    """By the `id` of each place that reads a WITH query."""
    return {id(node): defined for node, defined in references(query) if defined is not None}
