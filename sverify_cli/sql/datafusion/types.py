"""The types in a syntax tree, as the engine has them. It is asked about one small piece at a time."""

from typing import Self

import pyarrow as pa
from sqlglot import exp

from sverify_cli.sql.datafusion.engine import DataFusion
from sverify_cli.sql.datafusion.tree import Node, as_sql, definitions_for

_PIECES = (exp.Column, exp.Subquery, exp.Binary, exp.Unary, exp.Predicate, exp.Func, exp.Window, exp.Filter)


class Types:
    def __init__(self, engine: DataFusion) -> None:
        self._engine = engine
        self._answers: dict[str, pa.Schema | None] = {}
        self._stand_ins: dict[tuple[pa.DataType, ...], str] = {}

    def of(self, node: Node) -> pa.DataType | None:
        """None if it cannot be found out. A node keeps its type through repairs, and so do its copies."""
        while isinstance(node, exp.Alias | exp.Ordered | exp.Order | exp.Paren):
            node = node.this or node.expressions[0]  # WITHIN GROUP has an order and nothing before it.
        if "arrow_type" not in node.meta:
            node.meta["arrow_type"] = _Known(self._find(node))
        return node.meta["arrow_type"].kind

    def of_query(self, query: Node) -> pa.Schema | None:
        """None if it cannot stand alone, as when it refers to a query around it."""
        return self.asked(as_sql(query), query)

    def asked(self, sql: str, place: Node) -> pa.Schema | None:
        """The columns of a query of ours, with the WITH queries in reach of `place`."""
        for whole, defined in definitions_for(place):
            if defined:
                opening = "WITH RECURSIVE" if whole.recursive else "WITH"
                sql = f"{opening} {', '.join(map(as_sql, defined))} SELECT * FROM ({sql})"
        if sql not in self._answers:
            self._answers[sql] = self._engine.schema_or_none(sql)
        return self._answers[sql]

    def _find(self, node: Node) -> pa.DataType | None:
        if isinstance(node, exp.Predicate | exp.Connector | exp.Not | exp.Boolean | exp.RegexpLike | exp.RegexpILike):
            return pa.bool_()
        if isinstance(node, exp.Literal) and (node.is_string or len(node.name) < 19):
            return pa.string() if node.is_string else pa.int64() if node.name.isdigit() else pa.float64()
        if isinstance(node, exp.Column):
            return self._of_column(node)
        if isinstance(node, exp.Subquery):
            return self._find(node.this)
        if isinstance(node, exp.Select):
            return self.of(node.expressions[0])
        return self._of_operation(node)

    def _of_column(self, column: exp.Column) -> pa.DataType | None:
        select = column.parent_select
        while select is not None:
            alias = next((each for each in select.expressions if each.alias == column.name and not column.table), None)
            is_sorted_by = isinstance(column.parent, exp.Ordered) and column.parent.parent is select.args.get("order")
            if not (alias and is_sorted_by) and (
                found := self.asked(f"SELECT {as_sql(column)} {from_clause(select)}", select.expressions[0])
            ):
                return found.types[0]
            if alias and not any(each is column for each in alias.walk()):
                return self.of(alias)
            select = select.parent_select
        return None

    def _of_operation(self, node: Node) -> pa.DataType | None:
        """Its operands are swapped for columns of their types."""
        if isinstance(node, exp.Window | exp.Filter):
            call = node.this.this if isinstance(node.this, exp.Filter) else node.this
            return self._with_stand_ins(call, " OVER ()" * isinstance(node, exp.Window))
        return self._with_stand_ins(node, "")

    def _with_stand_ins(self, node: Node, suffix: str) -> pa.DataType | None:
        kinds = tuple(self.of(operand) for operand in _operands(node))
        if None in kinds:
            return None
        piece = node.copy()
        for number, operand in enumerate(_operands(piece)):
            operand.replace(exp.column(f"c{number}"))
        if kinds not in self._stand_ins:
            self._stand_ins[kinds] = name = f"sverify_stand_in_{len(self._stand_ins)}"
            self._engine.add_rows(name, pa.schema([(f"c{n}", kind) for n, kind in enumerate([*kinds, pa.bool_()])]), [])
        found = self.asked(f"SELECT {as_sql(piece)}{suffix} FROM {self._stand_ins[kinds]}", piece)
        return found.types[0] if found else None


class _Known:
    """Copying a tree copies its notes, and a type needs none of that."""

    def __init__(self, kind: pa.DataType | None) -> None:
        self.kind = kind

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _operands(node: Node) -> list[Node]:
    def is_operand(inner: Node) -> bool:
        is_branch = isinstance(inner, exp.If) and isinstance(inner.parent, exp.Case)
        return inner is not node and isinstance(inner, _PIECES) and not is_branch

    return [inner for inner in node.dfs(prune=is_operand) if is_operand(inner)]


def from_clause(select: Node) -> str:
    parts = [select.args.get("from_"), *(select.args.get("joins") or ())]
    return " ".join(as_sql(part) for part in parts if part)
