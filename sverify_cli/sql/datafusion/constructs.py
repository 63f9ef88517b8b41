"""Naming what a query is made of: each clause, and each operation with the kinds of value that it is given."""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
from sqlglot import exp

from sverify_cli.sql.datafusion.tree import Node, as_sql, bare, function_name, outside, own_nodes, text_constant
from sverify_cli.sql.datafusion.types import Types, from_clause

_PARTS = (
    *(exp.Alias, exp.Boolean, exp.Column, exp.CTE, exp.DataType, exp.DataTypeParam, exp.Distinct, exp.From, exp.Group),
    *(exp.Having, exp.Identifier, exp.If, exp.Limit, exp.Literal, exp.Null, exp.Offset, exp.Order, exp.Paren, exp.Star),
    *(exp.Table, exp.TableAlias, exp.Var, exp.Where, exp.With, exp.Subquery, exp.Select, exp.Join, exp.SetOperation),
)
# What a node may have without more being said of it.
_USUAL = {
    *("this", "expression", "expressions", "alias", "table", "quoted", "is_string", "to", "nested", "query", "true"),
    *("default", "ifs", "low", "high", "negate", "typed", "safe", "desc", "nulls_first", "from_", "joins", "on"),
    *("side", "kind", "method", "over", "partition_by", "order", "distinct", "limit", "offset", "where", "with_"),
    *("group", "having", "start", "length", "unit", "values"),
}
# Parts that the node's own name covers.
_IMPLIED = {"start_side", "end", "end_side", "spec", "zone"}
_CLAUSES = {"windows": "a WINDOW clause", "columns": "a list of column names"}
COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE)
_SYMBOLS: dict[type, str] = {
    **dict.fromkeys(COMPARISONS, "a comparison"),
    **dict.fromkeys((exp.NullSafeEQ, exp.NullSafeNEQ), "IS DISTINCT FROM"),
    exp.Add: "+",
    exp.Sub: "-",
    exp.Neg: "-",
    exp.Mul: "*",
    exp.Div: "/",
    exp.Mod: "%",
    exp.DPipe: "||",
    exp.Pow: "^",
    exp.RegexpLike: "~",
    exp.RegexpILike: "~*",
    exp.ILike: "ILIKE",
    exp.Bracket: "[...]",
    exp.Substring: "substring",
    exp.Trim: "trim",
    exp.Ordered: "ORDER BY",
    exp.Window: "OVER",
    exp.WindowSpec: "a window's frame",
}
_IN_ANY_ORDER = {
    "a comparison",
    "IS DISTINCT FROM",
    "IN",
    "BETWEEN",
    "CASE",
    "+",
    "*",
    "coalesce",
    "nullif",
    "greatest",
    "least",
}
_KINDS = {
    pa.bool_(): "boolean",
    pa.string(): "text",
    pa.int64(): "integer",
    pa.int32(): "integer",
    pa.uint64(): "unsigned",
}
_KINDS |= {pa.float64(): "float", pa.date32(): "date", pa.null(): "NULL"}
_QUOTED = {"quoted date": r"\d{4}-\d\d-\d\d", "quoted time": r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d"}


class Constructs:
    def __init__(self, types: Types) -> None:
        self._types = types

    def of(self, node: Node) -> Iterator[str]:
        """Those of one node, without its children's."""
        unusual = (key for key, value in node.args.items() if value and key not in _USUAL | _IMPLIED)
        for key in unusual:
            is_clause = isinstance(node, _PARTS)
            yield _CLAUSES.get(key) or (key.rstrip("_").upper() if is_clause else f"a rare form of {_name_of(node)}")
        if isinstance(node, exp.Query):
            yield from self._of_query(node)
        elif isinstance(node, exp.Join):
            yield " ".join(
                filter(None, (node.method, node.side, node.kind.replace("INNER", "").replace("OUTER", ""), "JOIN"))
            )
            yield from self._of_using(node)
        elif isinstance(node, exp.Distinct) and node.args.get("on"):
            yield "DISTINCT ON"
        elif isinstance(node, exp.Literal) and not node.is_string and len(node.name) > (18 if node.is_int else 16):
            yield "a number of many digits"
        elif not isinstance(node, _PARTS):
            yield from self._of_operation(node)

    def _of_query(self, query: exp.Query) -> Iterator[str]:
        if query.args.get("with_"):
            yield "WITH"
        if query.args.get("limit") or query.args.get("offset"):
            is_plain = isinstance(query, exp.Select) and not (query.args.get("group") or query.args.get("distinct"))
            yield "LIMIT" if is_plain and query.parent is None else "LIMIT in a subquery or after grouping"
        if isinstance(query, exp.SetOperation):
            yield self._of_set_operation(query)
        elif isinstance(query, exp.Select):
            clauses = {"where": "WHERE", "group": "GROUP BY", "distinct": "DISTINCT", "having": "HAVING"}
            yield from (name for key, name in clauses.items() if query.args.get(key))
            if query.args.get("having") and not query.args.get("group"):
                yield "HAVING without GROUP BY"
            for key in ("group", "order"):
                if self._is_ambiguous(query, key):
                    yield f"{key.upper()} BY a name that is both a column and an alias"
        if is_in_expression(query):
            place = test.key.upper() if isinstance(test := outside(query), exp.In | exp.Exists) else "a value"
            is_plain = isinstance(inner := query.unnest(), exp.Select) and _is_plain_filter(inner)
            if isinstance(test, exp.In) and is_constant_test(test):
                yield "a constant IN a subquery"
            if self._types.of_query(query):
                yield f"a subquery as {place}"
            else:
                yield f"a {'simple ' * is_plain}correlated subquery as {place}"
            if not isinstance(query.find_ancestor(exp.Where, exp.Select), exp.Where):
                yield "a subquery outside WHERE"

    def _is_ambiguous(self, select: exp.Select, key: str) -> bool:
        """Engines agree only that a name which stands alone in ORDER BY is the alias."""
        aliases = {
            each.alias
            for each in select.expressions
            if each.alias and not (isinstance(each.this, exp.Column) and each.this.name == each.alias)
        }
        named = select.args[key].find_all(exp.Column) if select.args.get(key) else ()
        return any(
            self._types.asked(f"SELECT {as_sql(column)} {from_clause(select)}", select.expressions[0])
            for column in named
            if column.name in aliases and not column.table and not isinstance(column.parent, exp.Ordered)
        )

    def _of_set_operation(self, operation: exp.SetOperation) -> str:
        name = operation.key.upper() + " ALL" * (not operation.args["distinct"])
        if isinstance(operation.left, exp.SetOperation) and operation.left.key != operation.key:
            return "set operations of different kinds without brackets"
        sides = [self._types.of_query(side) for side in (operation.left, operation.right)]
        return name if sides[0] and sides[1] and sides[0].types == sides[1].types else f"{name} of different types"

    def _of_using(self, join: exp.Join) -> Iterator[str]:
        select = join.parent
        for name in join.args.get("using") or ():
            sides = [each.this for each in (select.args.get("from_"), join) if each] if select else []
            found = [self._types.asked(f"SELECT {as_sql(name)} FROM {as_sql(side)}", join) for side in sides]
            if len(found) < 2 or found[0] is None or found[0] != found[1]:
                yield "USING on different types"

    def _of_operation(self, node: Node) -> Iterator[str]:
        name, operands = self._name_and_operands(node)
        if isinstance(node, exp.Predicate) and any(isinstance(each, exp.Predicate | exp.Not) for each in operands):
            yield "a condition compared without brackets"
        if isinstance(node, exp.Case) and node.this:
            yield described("a comparison", self._kinds([node.this, *(each.this for each in node.args["ifs"])], True))
        yield described(name, self._kinds(operands, name in _IN_ANY_ORDER))

    def _name_and_operands(self, node: Node) -> tuple[str, list[Node]]:
        name = _name_of(node)
        operands = [each for each in node.iter_expressions() if not isinstance(each, exp.Var | exp.DataType | exp.Star)]
        if isinstance(node, exp.Anonymous):
            name = function_name(node) + " OVER" * isinstance(node.parent, exp.Window)
            if operands and isinstance(operands[0], exp.Distinct):
                name, operands = f"{name} DISTINCT", operands[0].expressions
        elif isinstance(node, exp.Cast):
            if text_constant(node.this) is not None and node.to.is_type("date", "timestamp"):
                return f"a {node.to.this.name} constant", []
            name = f"{name} to {node.to.this.name}" + "(...)" * bool(node.to.expressions)
        elif isinstance(node, exp.Extract):
            name = f"{name} {node.name.upper()}"
        elif isinstance(node, exp.Case):
            operands = [
                each
                for each in (*(branch.args["true"] for branch in node.args["ifs"]), node.args.get("default"))
                if each
            ]
        elif isinstance(node, exp.Like | exp.ILike) and "\\" in (text_constant(node.expression) or "\\"):
            name = f"{name} with a computed pattern or a backslash"
        elif any(isinstance(each, exp.Any | exp.All) for each in operands):
            return "a comparison with ANY or ALL", []
        elif isinstance(node, exp.Is):
            return ("IS NULL", []) if isinstance(node.expression, exp.Null) else ("IS TRUE", [node.this])
        elif isinstance(node, exp.Window | exp.Filter | exp.Exists | exp.Interval | exp.WindowSpec) or (
            isinstance(node, exp.Ordered) and node.this.is_int
        ):
            return name, []
        return name, [] if name == "count" else operands

    def _kinds(self, operands: Sequence[Node], in_any_order: bool) -> list[str]:
        kinds = [kind for kind in map(self._kind, operands) if kind != "NULL"]
        if not in_any_order or set(kinds) <= {"text", *_QUOTED}:
            kinds = ["text" if kind in _QUOTED else kind for kind in kinds]
        return sorted(set(kinds)) if in_any_order else kinds

    def _kind(self, node: Node) -> str:
        kind, node = self._types.of(node), bare(node)
        constant = bare(node.this) if isinstance(node, exp.Neg) else node
        if (text := text_constant(node)) is not None:
            return next((name for name, pattern in _QUOTED.items() if re.fullmatch(pattern, text)), "text")
        if kind is None:
            return "a value of unknown type"
        if isinstance(constant, exp.Literal) and kind == pa.float64():
            return "fraction"
        if pa.types.is_timestamp(kind):
            return "zoned timestamp" if kind.tz else "timestamp"
        if kind in (pa.large_string(), pa.string_view()):
            return "text"
        if pa.types.is_interval(kind):
            return "interval"
        return _KINDS.get(kind) or ("decimal" if pa.types.is_decimal128(kind) else str(kind).partition("<")[0])


def described(name: str, kinds: Sequence[str]) -> str:
    return f"{name} of {', '.join(kinds)}" if kinds else name


def is_in_expression(query: Node) -> bool:
    """Whether this is the outermost node of a subquery that stands for a value or in a condition."""
    places = (exp.From, exp.Join, exp.CTE, exp.Subquery, exp.SetOperation, exp.Lateral)
    return isinstance(query, exp.Query) and query.parent is not None and not isinstance(query.parent, places)


def is_constant_test(test: exp.In) -> bool:
    """As in `3 IN (SELECT ...)`."""
    return bool(test.args.get("query")) and not test.this.find(exp.Column, exp.Query, exp.Star)


def _is_plain_filter(select: exp.Select) -> bool:
    """One table, and equalities joined by AND."""
    clauses = {key for key, value in select.args.items() if value}
    plain = (exp.Select, exp.From, exp.Table, exp.TableAlias, exp.Identifier, exp.Where, exp.And, exp.EQ, exp.Column)
    return clauses <= {"expressions", "from_", "where"} and all(
        isinstance(node, (*plain, exp.Literal, exp.Star)) for node in own_nodes(select)
    )


def _name_of(node: Node) -> str:
    return _SYMBOLS.get(type(node)) or re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(node).__name__).upper()
