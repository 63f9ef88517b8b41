"""Which occurrences of tables a query is linear in.

If a query Q is linear in one occurrence, then with everything else held still, a change to that occurrence changes
the result by Q(inserts) - Q(deletes). Only steps on an allow-list keep that.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from sverify_cli.sql.functions import aggregates
from sverify_cli.sql.tree import Node, definitions, nodes, reachable, stored_tables

OCCURRENCE = "sverify_occurrence_"
SUBQUERY = "a query that has a subquery in an expression"
INDISTINCT = "a query whose tables cannot be told apart"
# Which of its two inputs each join is linear in.
_JOINS = {"inner": (True, True), "left": (True, False), "right": (False, True)}
_ROW_BY_ROW = {
    *("BETWEEN", "CASE", "CAST", "COLLATE", "COLUMN_REF", "COMPARISON", "CONJUNCTION", "CONSTANT"),
    *("FUNCTION", "LAMBDA", "OPERATOR", "POSITIONAL_REFERENCE", "STAR", "TYPE"),
}
_PLAIN_CLAUSES = {"type", "cte_map", "select_list", "from_table", "where_clause", "aggregate_handling"}
_PLAIN_JOINS = {"REGULAR", "NATURAL", "CROSS"}
_MODIFIERS = {"DISTINCT_MODIFIER": "DISTINCT", "ORDER_MODIFIER": "ORDER BY", "LIMIT_MODIFIER": "LIMIT"}


@dataclass(frozen=True)
class Linearity:
    partners: Mapping[int, frozenset[int]] = field(default_factory=dict)
    """For each occurrence under a step, those that its rows are joined with. No others affect its change."""
    obstacles: Mapping[int, str] = field(default_factory=dict)
    """For each occurrence that is not linear, what its rows pass through."""

    @classmethod
    def scan(cls, occurrences: Iterable[int]) -> Self:
        return cls(dict.fromkeys(occurrences, frozenset()))

    @classmethod
    def union(cls, parts: Iterable["Linearity"]) -> Self:
        partners: dict[int, frozenset[int]] = {}
        obstacles: dict[int, str] = {}
        for part in parts:
            partners |= {each: partners.get(each, frozenset()) | others for each, others in part.partners.items()}
            obstacles = {**part.obstacles, **obstacles}
        return cls(partners, obstacles)

    @classmethod
    def join(cls, kind: str, left: "Linearity", right: "Linearity") -> "Linearity":
        sides = frozenset(left.partners), frozenset(right.partners)
        pairing = cls(dict.fromkeys(sides[0], sides[1]) | dict.fromkeys(sides[1], sides[0]))
        result = cls.union([left, right, pairing]).blocked("a WITH query that is joined to itself", sides[0] & sides[1])
        if kind not in _JOINS:
            return result.blocked(f"a {kind} join")
        for side, is_linear in zip(sides, _JOINS[kind], strict=True):
            result = result.blocked(f"the optional side of a {kind} join", () if is_linear else side)
        return result

    def blocked(self, obstacle: str, occurrences: Iterable[int] | None = None) -> "Linearity":
        """With these occurrences, by default all, not linear. The first obstacle met is the one reported."""
        chosen = self.partners if occurrences is None else occurrences
        return Linearity(self.partners, {**dict.fromkeys(chosen, obstacle), **self.obstacles})


def linearity_of(query: Node) -> Linearity:
    judge = _Judge(query)
    everything = Linearity.scan(judge.numbers.values())
    if any(node.get("class") == "SUBQUERY" for node in nodes(query)):
        return everything.blocked(SUBQUERY)
    return Linearity.union([everything, judge.query(query)])


class _Judge:
    def __init__(self, query: Node) -> None:
        self._defined = definitions(query)
        self.numbers = {id(node): n for n, node in enumerate(stored_tables(query))}

    def query(self, node: Node) -> Linearity:
        if node["type"] == "SELECT_NODE":
            result, obstacle = self._table(node["from_table"]), _obstacle_in(node)
        elif node["type"] == "SET_OPERATION_NODE":
            result = Linearity.union(map(self.query, node["children"]))
            is_union_all = node["setop_type"] in ("UNION", "UNION_BY_NAME") and node["setop_all"]
            obstacle = None if is_union_all else node["setop_type"].replace("_", " ")
        else:
            return self._all_under(node).blocked("a recursive query")
        obstacle = obstacle or next((_MODIFIERS.get(each["type"], "LIMIT") for each in node["modifiers"]), None)
        return result.blocked(obstacle) if obstacle else result

    def _table(self, node: Node) -> Linearity:
        if node["sample"]:
            return self._all_under(node).blocked("a sample")
        if id(node) in self._defined:
            return self.query(self._defined[id(node)])
        if node["type"] == "SUBQUERY":
            return self.query(node["subquery"]["node"])
        if node["type"] == "JOIN":
            kind = node["join_type"] if node["ref_type"] in _PLAIN_JOINS else node["ref_type"]
            return Linearity.join(kind.lower(), self._table(node["left"]), self._table(node["right"]))
        return self._all_under(node) if node["type"] == "BASE_TABLE" else self._all_under(node).blocked(node["type"])

    def _all_under(self, node: Node) -> Linearity:
        tables = (id(each) for each in reachable(node, self._defined))
        return Linearity.scan(self.numbers[each] for each in tables if each in self.numbers)


def _obstacle_in(select: Node) -> str | None:
    if select["group_sets"] or select["aggregate_handling"] != "STANDARD_HANDLING":
        return "an aggregate"
    for node in nodes([select["select_list"], select["where_clause"]]):
        if aggregates(node):
            return "an aggregate"
        if node.get("class", "STAR") not in _ROW_BY_ROW:
            return "a window function" if node["class"] == "WINDOW" else f"the expression {node['class']}"
    others = (key for key, value in select.items() if value and key not in {*_PLAIN_CLAUSES, "modifiers"})
    return next(map(str.upper, others), None)
