"""What SQL may do: a query reads only tables, a condition only one row, and a view always answers alike.

The session stops any access to a file or a setting by itself. What is refused here would be stopped too late, or with a
message that names no cure. SQL that is allowed but sorts numbers as text gets a notice.
"""

import re
from collections.abc import Container, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import NotFound, SqlError, UsageError, listed, suggestion
from sverify_cli.events import notice
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.sql.session import Session, obstacles, shared_database
from sverify_cli.sql.tree import (
    Node,
    arguments,
    column_name,
    deep_trees,
    expression,
    function_name,
    nodes,
    of_class,
    parse,
    stored_tables,
    table_name,
)
from sverify_cli.values import numbers
from sverify_cli.values.cells import matches
from sverify_cli.words import quoted, unquoted_name

_TABLE_FUNCTIONS = {"generate_series", "json_each", "json_tree", "range", "repeat", "repeat_row", "unnest"}
_REACHING_OUT = {
    *("current_setting", "getvariable", "json_serialize_plan", "setseed", "sleep_ms", "write_log"),
    *("get_block_size", "pg_get_constraintdef", "pg_get_viewdef", "pg_sleep"),  # Macros that do the same.
}
_FRACTION_OR_MOMENT = re.compile(r"[-+]?[\d_]*(\.[\d_]*[1-9][\d_]*|[\d_.]+[eE][-+]?\d+)|\d{4}-\d+-\d+[ T]\d+:.*")


class Statement:
    def __init__(self, sql: str, database: duckdb.DuckDBPyConnection | None = None) -> None:
        """A database that is open anyway saves starting one."""
        self.sql = sql
        self.tree = parse(sql, database)
        """None for a PIVOT that finds its columns in the rows, which DuckDB runs as several statements."""
        self.table_names = list(map(table_name, stored_tables(self.tree))) if self.tree else self._pivot_words()
        """As typed. Without a tree, every word may be one."""
        for node in nodes(self.tree):
            if node.get("type") == "TABLE_FUNCTION":
                require_inside(function_name(node["function"]), makes_table=True)
            elif node.get("type") == "SHOW_REF" and not node.get("query"):
                raise SqlError("SHOW is not available.", hint="Use `sverify-cli source list`, or DESCRIBE a table.")
            require_inside(function_name(node))

    def require_exact_parameters(self, given: Mapping[str, object]) -> None:
        """DuckDB casts text to the type of the column beside it, so 29.5 would be compared as 30."""
        cast = {id(node["child"]) for node in of_class("CAST", self.tree)}
        bare = {use["identifier"].lower() for use in of_class("PARAMETER", self.tree) if id(use) not in cast}
        for name, value in given.items():
            if name.lower() in bare and isinstance(value, str) and _FRACTION_OR_MOMENT.fullmatch(value.strip()):
                raise SqlError(
                    f"DuckDB would round ${name} to fit the column beside it.",
                    hint=f"Give it a type: ${name}::DOUBLE, or DECIMAL(38,9), TIMESTAMP, TIMESTAMPTZ or VARCHAR.",
                )

    def _pivot_words(self) -> list[str]:
        """The name or the first sign of each of DuckDB's tokens. Any other text without a tree is refused."""
        content = self.sql.encode()
        spans = pairwise([*duckdb.tokenize(self.sql), (len(content), None)])
        tokens = (content[start:end].decode() for (start, kind), (end, _) in spans if kind != duckdb.token_type.comment)
        words = [unquoted_name(first[0]) for token in tokens if (first := re.match(r'"(?:[^"]|"")*"|\w+|.', token))]
        with Session(is_small=True) as session, session.errors():
            kinds = [statement.type.name for statement in session.connection.extract_statements(self.sql)]
        if kinds != ["MULTI"] or words[0].lower() not in ("pivot", "pivot_wider", "select", "from", "with", "("):
            raise SqlError("SQL here only reads.", hint="Give exactly one SELECT query.")
        for word, after in pairwise(map(str.lower, words)):
            if after == "(":
                require_inside(word, makes_table=function(word).makes_table)
        return words


def require_inside(function: str, *, makes_table: bool = False) -> None:
    if function in _REACHING_OUT or (makes_table and function not in _TABLE_FUNCTIONS):
        raise SqlError(
            f"{function} reaches outside the project's tables, which SQL here may not.",
            hint="Load a file as a source, or give it to `query` with --file NAME=PATH.",
        )


def find_table(typed: str, tables: Iterable[str]) -> str | None:
    """SQL names a table in any letter case. Of two that differ only in that, the later hides the earlier."""
    return {table.lower(): table for table in tables}.get(typed.lower())


def require_table(typed: str, tables: Sequence[str], advice: str) -> str:
    if (name := find_table(typed, tables)) is None:
        hint = f"{suggestion(typed, tables).strip() or advice} A name with '-' or '@' needs double quotes."
        raise NotFound(f"there is no table {typed!r}.", "no-table", hint=hint)
    return name


# These functions need no brackets, so the tree has them as columns.
CLOCKS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
# The catalog misjudges these: `error` only stops the query, and `version` follows the installation.
_IS_REPEATABLE = {"error": True, "version": False, **dict.fromkeys(CLOCKS, False)}


class Function(NamedTuple):
    is_aggregate: bool = False
    makes_table: bool = False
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
            bool_and(function_type ^@ 'table'), coalesce(bool_or(stability = 'CONSISTENT'), true),
            last((parameters, macro_definition)) FILTER (function_type = 'macro')
        FROM duckdb_functions() WHERE function_type <> 'pragma' GROUP BY 1"""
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


def require_repeatable(query: Node | None, columns: Container[str]) -> None:
    """Refuse what is not settled by the rows of its tables. One of `columns` hides a clock of its name."""
    stored = stored_tables(query)
    for node in nodes(query):
        name = (column_name(node) or "").lower()
        if node.get("ref_type") == "POSITIONAL" and (node["left"] in stored or node["right"] in stored):
            raise _volatile("POSITIONAL JOIN", "A table's rows have no order. Join on a key, or sort both sides.")
        if node.get("sample") and node["sample"]["seed"] < 0:
            raise _volatile("a sample", "Give it a seed.")
        if (function_name(node) and not is_repeatable(node)) or (name in CLOCKS and name not in columns):
            raise _volatile(function_name(node) or name, "Keep the value in a source, and join that.")


def _volatile(what: str, hint: str) -> UsageError:
    problem = f"{what} changes from run to run, so the input versions would not determine the rows."
    return UsageError(problem, "volatile-query", hint=hint)


_SAMPLE_ROWS = 10_000
_BY_SIZE = ("COMPARE_LESSTHAN", "COMPARE_GREATERTHAN", "COMPARE_BETWEEN", "COMPARE_NOT_BETWEEN")


def ordered_columns(query: Node) -> set[str]:
    """The names, in lower case, of the columns that are sorted or compared by size."""
    operands: list[Any] = []
    for node in nodes(query):
        if "null_order" in node or str(node.get("type")).startswith(_BY_SIZE):
            operands += node.values()
        elif function_name(node) in ("min", "max", "greatest", "least"):
            operands += arguments(node)
    return {each["column_names"][-1].lower() for each in operands if isinstance(each, dict) and "column_names" in each}


def notice_numbers_ordered_as_text(subject: str, ordered: Set[str], tables: Iterable[Bag]) -> None:
    """`ordered` are column names in lower case."""
    suspects: dict[str, pa.Array] = {}
    for rows in tables:
        names = [field.name for field in rows.schema if field.name.lower() in ordered and field.type == pa.string()]
        for name in names:
            values = rows.head(_SAMPLE_ROWS).table([name]).column(0).combine_chunks().drop_null()
            if len(values) and not matches(values, numbers.FINITE).false_count:
                suspects[name] = values
    if suspects and not _sort_alike(pa.concat_arrays(list(suspects.values()))):
        first = quoted(next(iter(suspects)))
        notice(
            f"{subject} orders {listed(suspects)} as text, where 100 comes before 20, though the values are numbers. "
            f"Write CAST({first} AS DOUBLE), or retype the source with `replace --allow-schema-change --type`."
        )


def _sort_alike(values: pa.Array) -> bool:
    """Digits of one length, as in a code, are in the same order either way."""
    return not matches(values, r"\d+").false_count and len(pc.binary_length(values).unique()) == 1


_EQUALITIES = {"COMPARE_EQUAL", "COMPARE_NOT_DISTINCT_FROM"}
_ARITHMETIC = {"+", "-", "*", "/"}
_TABLE = "bound$row"
_NOT_ONE_ROW = "it must be about one row, with no subquery, aggregate or window."


class MissingColumn(SqlError):
    def __init__(self, name: str) -> None:
        super().__init__(f"there is no column {name!r}.")
        self.name = name


@dataclass(frozen=True)
class BoundCondition:
    sql: str
    """In brackets that it cannot leave."""
    tree: Node
    columns: Mapping[str, str]
    """For each name that it reads, the column meant. A name is in lower case as DuckDB sees it: only A to Z change."""

    def ordered(self) -> list[str]:
        """The columns that it compares by size."""
        names = ordered_columns(self.tree)
        return [name for name in self.columns.values() if name.lower() in names]

    def equated(self) -> list[str]:
        """The columns in an equation that has arithmetic."""
        equations = (list(nodes(node)) for node in nodes(self.tree) if node.get("type") in _EQUALITIES)
        terms = [node for equation in equations if _ARITHMETIC & set(map(function_name, equation)) for node in equation]
        names = {name.lower() for name in map(column_name, terms) if name}
        return [name for name in self.columns.values() if name.lower() in names]


class Binder:
    """Binds expressions to the columns of one table. The work for each follows its own size, not the table's width.

    A condition may come from anyone, so it must be one expression that reads only its row.
    """

    def __init__(self, schema: pa.Schema, session: Session) -> None:
        self._schema, self._session = schema, session
        self._exact = set(schema.names)
        self._by_lower_case = {name.lower(): name for name in schema.names}
        self._obstacles = obstacles(schema)
        self._parse = partial(parse, database=session.connection)
        self._bare_select = self._parse("SELECT 1")

    def condition(self, sql: str) -> BoundCondition:
        bracketed = f"({sql}\n)"
        with deep_trees():
            tree = self._one_expression(sql, bracketed)
        columns = self._columns(tree)
        fields = [self._schema.field(name).with_name(typed) for typed, name in columns.items()]
        self._session.show({_TABLE: MemoryBag.empty(pa.schema([*fields, (_TABLE, pa.bool_())]))})
        try:
            # WHERE admits no aggregate and no `unnest`, even inside a macro.
            query = self._session.bound(f"SELECT {bracketed} FROM {quoted(_TABLE)} WHERE {bracketed} IS NULL")
        except SqlError:
            if any(map(aggregates, nodes(tree))):
                raise SqlError(_NOT_ONE_ROW) from None
            raise
        if str(query.types[0]) not in ("BOOLEAN", '"NULL"'):
            raise SqlError("it is not true or false.", hint="Compare it with something.")
        return BoundCondition(bracketed, tree, columns)

    def _one_expression(self, sql: str, bracketed: str) -> Node:
        """Text that closes our bracket cannot be read without it, and a clause or a `;` cannot be read within it."""
        query = self._parse(f"SELECT {sql}")
        if (
            query is None
            or query != self._parse(f"SELECT {bracketed}")
            or query | {"select_list": []} != (self._bare_select or {}) | {"select_list": []}
        ):
            raise SqlError(
                "it is not one SQL condition.",
                hint='Write one such as amount >= 0. A column named like a keyword needs double quotes: "order" > 0.',
            )
        for node in nodes(query["select_list"]):
            if node.get("class") in ("SUBQUERY", "WINDOW"):
                raise SqlError(_NOT_ONE_ROW)
            if node.get("class") in ("STAR", "POSITIONAL_REFERENCE", "PARAMETER"):
                raise SqlError("it must name each column that it reads, and takes no parameter.")
            require_inside(function_name(node))
        return dict(query["select_list"][0])

    def _columns(self, tree: Node) -> dict[str, str]:
        lambdas = [node["lhs"] for node in nodes(tree) if node.get("syntax_type") == "LAMBDA_KEYWORD"]
        may_be_no_column = CLOCKS | {name.lower() for name in _names_in(lambdas)}
        return {
            typed.encode().lower().decode(): self._column(typed)
            for typed in _names_in(tree)
            if typed.lower() in self._by_lower_case or typed.lower() not in may_be_no_column
        }

    def _column(self, typed: str) -> str:
        name = typed if typed in self._exact else self._by_lower_case.get(typed.lower())
        if name is None:
            raise MissingColumn(typed)
        if name in self._obstacles:
            raise SqlError(f"DuckDB cannot read the rows: {self._obstacles[name]}.")
        return name


def require_repeatable_condition(sql: str) -> None:
    """Its other faults are left for `Binder`."""
    require_repeatable(parse(f"SELECT {sql}"), {name for name in CLOCKS if quoted(name) in sql.lower()})


def _names_in(tree: Node | list[Node]) -> list[str]:
    return [node["column_names"][0] for node in of_class("COLUMN_REF", tree)]
