"""What is made of a query before DataFusion runs it: each node is named, and then refused, repaired or left alone.

The tree is trusted only if the engine plans its text just as it plans the user's. A query with nothing to repair runs
as it was typed.
"""

from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, replace

import pyarrow as pa
from sqlglot import exp

from sverify_cli.sql.datafusion.allowed import ALLOWED
from sverify_cli.sql.datafusion.conjunctions import rewritten_chain
from sverify_cli.sql.datafusion.constructs import Constructs
from sverify_cli.sql.datafusion.engine import DataFusion, Optimiser
from sverify_cli.sql.datafusion.faults import fault_in
from sverify_cli.sql.datafusion.repairs.catalog import repair_of
from sverify_cli.sql.datafusion.repairs.repair import Facts
from sverify_cli.sql.datafusion.repairs.syntax import named_window
from sverify_cli.sql.datafusion.stars import spelled_out
from sverify_cli.sql.datafusion.text import calls_in, words_of
from sverify_cli.sql.datafusion.tree import Node, as_sql, function_name, own_nodes, parse
from sverify_cli.sql.datafusion.types import Types
from sverify_cli.sql.errors import SqlError, deep_trees

UNREAD = "syntax that could not be checked"
# The simplifier merges IN lists as if they held no NULL, so it is on only for SQL that cannot run without it.
_ONLY_SIMPLIFIED = {
    *("now", "today", "current_date", "current_time", "current_timestamp", "nvl2", "coalesce", "ifnull", "nvl"),
    *("arrow_cast", "arrow_try_cast", "cast_to_type", "try_cast_to_type"),
}
_SOURCES_FIRST = ("with_", "from_", "joins", "windows", "expressions")
_MOST_NAMED = 6
_BY_SIZE = (exp.LT, exp.LTE, exp.GT, exp.GTE, exp.Between, exp.Ordered)


@dataclass(frozen=True)
class Reviewed:
    sql: str
    typed_sql: str
    tree: Node | None
    """None unless it is surely what the engine sees."""
    optimiser: Optimiser
    constructs: list[str]
    ordered_columns: set[str]

    @property
    def is_repaired(self) -> bool:
        return self.sql != self.typed_sql or not self.optimiser.pushes_filters

    @property
    def untested(self) -> list[str]:
        """The first few that are not on the allow-list."""
        names = [construct for construct in self.constructs if construct not in ALLOWED]
        return names if len(names) <= _MOST_NAMED else [*names[:_MOST_NAMED], f"{len(names) - _MOST_NAMED} more"]


def reviewed(sql: str, label: str, tables: Mapping[str, pa.Schema]) -> Reviewed:
    """Raises SqlError for a query that would be answered wrongly."""
    with deep_trees(label):
        try:
            return _reviewed(sql, tables)
        except SqlError as error:
            raise SqlError(f"{label}: {error}") from None


def _reviewed(sql: str, tables: Mapping[str, pa.Schema]) -> Reviewed:
    columns = {name for schema in tables.values() for name in schema.names}
    engine, tree = DataFusion.with_empty(tables), parse(sql, columns)
    if tree is None:
        return Reviewed(sql, sql, None, _optimiser_for(sql, Optimiser(), tables), [UNREAD], set())
    ordered = {column.name.lower() for column in tree.find_all(exp.Column) if _is_ordered(column)}
    as_parsed = as_sql(tree)
    is_faithful = _words(as_parsed) == _words(sql) or engine.outcome_of(as_parsed) == engine.outcome_of(sql)
    walk = _Walk(engine, [column for schema in tables.values() for column in schema])
    tree = walk.visit(tree)
    optimiser, repaired = Optimiser(pushes_filters=not _filters_a_total(tree, engine.aggregates)), as_sql(tree)
    if is_faithful and repaired == as_parsed:
        repaired = sql
    elif not is_faithful or engine.schema_or_none(repaired) is None:
        if walk.respellings and engine.schema_or_none(sql) is not None:
            raise SqlError(f"the engine would answer this wrongly. {walk.respellings[0]}.")
        return Reviewed(sql, sql, None, _optimiser_for(sql, optimiser, tables), [*walk.constructs, UNREAD], ordered)

    if (optimiser := _optimiser_for(repaired, optimiser, tables)).simplifies:
        # The simplifier turns a boolean CASE into AND and OR, which divides by the zero that it was to guard.
        for case in tree.find_all(exp.Case):
            case.set("this", case.this or exp.true())
        repaired = as_sql(tree)
        walk.constructs["a function or a computed constant that needs the simplifier"] = None
    return Reviewed(repaired, sql, tree, optimiser, list(walk.constructs), ordered)


class _Walk:
    def __init__(self, engine: DataFusion, columns: Collection[pa.Field]) -> None:
        self._aggregates, self._types = engine.aggregates, Types(engine)
        self._namer, self._facts = Constructs(self._types), Facts(engine, self._types, columns)
        self.constructs: dict[str, None] = {}
        self.respellings: list[str] = []

    def visit(self, node: Node) -> Node:
        """Sources come before what reads them, so that types are those of the repaired query."""
        for key in dict.fromkeys([*_SOURCES_FIRST, *node.args]):
            for index in range(len(children := node.args[key])) if isinstance(node.args.get(key), list) else ():
                if isinstance(children[index], exp.Expr):
                    self.visit(children[index])
            if isinstance(node.args.get(key), exp.Expr):
                self.visit(node.args[key])
        if fault := fault_in(node, self._types, self._aggregates):
            raise SqlError(f"{fault}.")
        self.constructs |= dict.fromkeys(self._namer.of(node))
        if isinstance(node, exp.Select):
            self._spell_out_stars(node)
        if chain := rewritten_chain(node):
            return node.replace(chain)
        for attempt in (named_window, repair_of):
            if repair := attempt(node, self._facts):
                self.respellings += filter(None, [repair.respelling])
                node = node.replace(repair.node)
        return node

    def _spell_out_stars(self, select: exp.Select) -> None:
        for star in list(select.expressions):
            if columns := spelled_out(star, self._types):
                self.respellings.append("Join with ON")
                star.replace(columns)


def _words(sql: str) -> list[str]:
    """Names have their case by now, so the case of what is left is that of keywords."""
    return [word if word[0] in "'\"" else word.lower() for word in words_of(sql)]


def _is_ordered(column: exp.Column) -> bool:
    return isinstance(column.parent, _BY_SIZE) or function_name(column.parent) in ("min", "max", "greatest", "least")


def _filters_a_total(tree: Node, aggregates: Set[str]) -> bool:
    """The engine moves a condition on no column below an aggregate of all rows, which gives its row all the same."""
    has_total = any(
        not select.args.get("group") or select.args["group"].find(exp.Rollup, exp.Cube, exp.GroupingSets)
        for select in tree.find_all(exp.Select)
        if aggregates & set(map(function_name, own_nodes(select)))
    )
    filters = (each.this for each in tree.find_all(exp.Where, exp.Having))
    terms = (term for each in filters for term in (each.flatten() if isinstance(each, exp.And) else [each]))
    return has_total and any(not term.find(exp.Column, exp.Star) for term in terms)


def _optimiser_for(sql: str, optimiser: Optimiser, tables: Mapping[str, pa.Schema]) -> Optimiser:
    """Planning does not tell of the functions: they fail on the first row. It does tell of `LIMIT 1 + 1`."""
    needs_it = calls_in(sql).keys() & _ONLY_SIMPLIFIED or not DataFusion.with_empty(tables, optimiser).can_run(sql)
    return replace(optimiser, simplifies=bool(needs_it))
