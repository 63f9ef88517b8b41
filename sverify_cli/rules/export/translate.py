"""A condition's syntax tree, node by node. What is not listed here does not translate.

The tree is the one that runs here, repairs included. tests/rules/export holds every form to the same answer on our
engine, deltalake and Spark: add none without a case there.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import pyarrow as pa
from sqlglot import exp

from sverify_cli.errors import UsageError
from sverify_cli.rows.types import is_number
from sverify_cli.rules.export.arithmetic import calculated, signed
from sverify_cli.rules.export.coercion import alike, as_double, evaluated
from sverify_cli.rules.export.functions import FUNCTIONS, called
from sverify_cli.rules.export.terms import Constant, Operand, Term, Untranslatable, name, require
from sverify_cli.sql.datafusion.conditions import bind
from sverify_cli.sql.datafusion.engine import DataFusion, Optimiser, sql_type
from sverify_cli.sql.datafusion.functions import CHECKED, canonical_name
from sverify_cli.sql.datafusion.review import UNREAD
from sverify_cli.sql.datafusion.text import require_repeatable
from sverify_cli.sql.datafusion.tree import Node, as_sql, bare, function_name, stored_tables
from sverify_cli.sql.datafusion.types import Types

_COMPARISONS: dict[type, str] = {
    exp.EQ: "=",
    exp.NEQ: "<>",
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.NullSafeEQ: "IS NOT DISTINCT FROM",
    exp.NullSafeNEQ: "IS DISTINCT FROM",
}
_SIGNS: dict[type, str] = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.Mod: "%"}
_CHECKED_SIGNS = {"add": "+", "subtract": "-", "multiply": "*"}
# Syntax that is a call of a function: its name, and where the node keeps its arguments.
_CALLS: dict[type, tuple[str, tuple[str, ...]]] = {
    exp.DPipe: ("||", ("this", "expression")),
    exp.Like: ("like", ("this", "expression")),
    exp.RegexpLike: ("regexp_like", ("this", "expression")),
    exp.StrPosition: ("strpos", ("this", "substr")),
    exp.Substring: ("substr", ("this", "start", "length")),
    exp.Trim: ("trim", ("this", "expression", "position")),
    exp.Extract: ("date_part", ("this", "expression")),
}
_LONGEST = 1_000_000  # Some forms write an operand twice, so nesting could grow without bound.


def translate(sql: str, schema: pa.Schema) -> str:
    """SQL that is true of just the rows that the condition is true of.

    Raises `Untranslatable` if there is none that we trust, and `SqlError` if the condition is wrong on these columns.
    """
    condition = bind(sql, schema)
    if condition.review.tree is None:
        raise Untranslatable(UNREAD)
    try:
        require_repeatable(condition.sql, "")
    except UsageError:
        raise Untranslatable("a function whose value does not follow from the row") from None
    try:
        return _Translation(condition.review.tree.copy(), schema, condition.review.optimiser).whole()
    except RecursionError:
        raise Untranslatable("too deep a nesting") from None


class _Translation:
    def __init__(self, query: Node, schema: pa.Schema, optimiser: Optimiser) -> None:
        self._query, self._schema, self._optimiser = query, schema, optimiser

    def whole(self) -> str:
        return self._truth(self._query.expressions[0].this)

    def _truth(self, node: Node) -> str:
        operand = self._operand(node)
        require(lambda kind: kind in (pa.bool_(), pa.null()), "a test", operand)
        return "CAST(NULL AS BOOLEAN)" if operand.kind == pa.null() else operand.sql

    def _operand(self, node: Node) -> Operand:
        node = bare(node)
        if not node.find(exp.Column):
            return self._constant(node)
        forms: dict[type, Callable[[Any], Operand]] = {
            exp.Column: self._column,
            exp.Not: self._not,
            exp.Is: self._is,
            exp.Case: self._case,
            exp.Between: self._between,
            exp.In: self._in,
            exp.Cast: self._cast,
            exp.Anonymous: self._function,
            **dict.fromkeys((exp.And, exp.Or), self._connector),
            **dict.fromkeys(_COMPARISONS, self._comparison),
            **dict.fromkeys(_CALLS, self._call),
            **dict.fromkeys(_SIGNS, lambda node: self._calculation(node, _SIGNS[type(node)], node.left, node.right)),
            exp.Neg: lambda node: signed("-", self._operand(node.this)),
        }
        if type(node) not in forms:
            raise _unknown(node)
        term = forms[type(node)](node)
        if isinstance(term, Term) and len(term.sql) > _LONGEST:
            raise Untranslatable("too deep a nesting")
        if node.args.get("negate"):
            return Term(f"(NOT {term.sql})", pa.bool_())
        return term

    def _constant(self, node: Node) -> Constant:
        if node.is_string or isinstance(node, exp.Var):
            return Constant(pa.scalar(node.name))
        if isinstance(node, exp.Literal) and node.name.isdecimal() and len(node.name) < 19:
            return Constant(pa.scalar(int(node.name)))
        return evaluated(as_sql(node), optimiser=self._optimiser)

    def _column(self, node: exp.Column) -> Term:
        if node.table or node.name not in self._schema.names:
            raise _unknown(node)
        if "${" in node.name:
            raise Untranslatable(f"the name {node.name!r}, in which Spark would see a variable")
        return Term(name(node.name), sql_type(self._schema.field(node.name).type))

    def _connector(self, node: exp.Connector) -> Term:
        left, right = self._truth(node.left), self._truth(node.right)
        if _listed_columns(node.left) & _listed_columns(node.right):
            right = f"nullif({right}, CAST(NULL AS BOOLEAN))"  # Or deltalake merges the lists, and forgets NULL.
        return Term(f"({left} {node.key.upper()} {right})", pa.bool_())

    def _not(self, node: exp.Not) -> Term:
        return Term(f"(NOT {self._truth(node.this)})", pa.bool_())

    def _is(self, node: exp.Is) -> Term:
        if isinstance(node.expression, exp.Null):
            return Term(f"({self._operand(node.this).sql} IS NULL)", pa.bool_())
        if isinstance(node.expression, exp.Boolean):
            return Term(f"({self._truth(node.this)} IS {as_sql(node.expression)})", pa.bool_())
        raise _unknown(node)

    def _compared(self, *nodes: Node) -> list[Term]:
        return alike(list(map(self._operand, nodes)), are_compared=True)

    def _comparison(self, node: exp.Binary) -> Term:
        left, right = self._compared(node.left, node.right)
        return Term(f"({left.sql} {_COMPARISONS[type(node)]} {right.sql})", pa.bool_())

    def _between(self, node: exp.Between) -> Term:
        if node.args.get("symmetric"):
            raise _unknown(node)
        value, low, high = self._compared(node.this, node.args["low"], node.args["high"])
        return Term(f"({value.sql} >= {low.sql} AND {value.sql} <= {high.sql})", pa.bool_())

    def _in(self, node: exp.In) -> Term:
        if not node.expressions:
            raise _unknown(node)
        value, *listed = self._compared(node.this, *node.expressions)
        if pa.types.is_timestamp(value.kind):  # Outside ANSI mode, Spark's IN would compare them as texts.
            return Term(f"({' OR '.join(f'{value.sql} = {each.sql}' for each in listed)})", pa.bool_())
        sought = f"({value.sql} + 0e0)" if pa.types.is_floating(value.kind) else value.sql  # -0.0 becomes 0.0.
        return Term(f"({sought} IN ({', '.join(each.sql for each in listed)}))", pa.bool_())

    def _case(self, node: exp.Case) -> Term:
        branches, subject = node.args["ifs"], node.this
        if subject is None or subject == exp.true():
            tests = [self._truth(branch.this) for branch in branches]
        else:
            value, *others = self._compared(subject, *(branch.this for branch in branches))
            tests = [f"({value.sql} = {other.sql})" for other in others]
        outcomes = [*(branch.args["true"] for branch in branches), node.args.get("default") or exp.null()]
        *results, otherwise = alike(list(map(self._operand, outcomes)), are_compared=False)
        whens = " ".join(f"WHEN {test} THEN {result.sql}" for test, result in zip(tests, results, strict=True))
        # Without a subject, deltalake makes AND and OR of it, and so divides by the zero that it was to guard.
        return Term(f"CASE TRUE {whens} ELSE {otherwise.sql} END", otherwise.kind)

    def _cast(self, node: exp.Cast) -> Operand:
        operand, kind = self._operand(node.this), self._type_of(node)
        if kind == pa.float64() and is_number(operand.kind):
            return Term(as_double(operand), kind)
        if kind == pa.date32() and pa.types.is_timestamp(operand.kind) and not operand.kind.tz:
            return Term(f"CAST({operand.sql} AS DATE)", kind)
        if kind == operand.kind and not pa.types.is_decimal(kind):
            return operand
        raise _unknown(node)

    def _calculation(self, node: Node, sign: str, left: Node, right: Node) -> Term:
        operands, by_column = (self._operand(left), self._operand(right)), isinstance(bare(right), exp.Column)
        return calculated(sign, *operands, self._type_of(node), divides_by_column=by_column)

    def _function(self, node: exp.Anonymous) -> Operand:
        function = function_name(node)
        if function in map(canonical_name, (pa.float32(), pa.float64())):
            return self._operand(*node.expressions)
        if function.startswith(CHECKED):
            return self._calculation(node, _CHECKED_SIGNS[function.split("_")[-2]], *node.expressions)
        if function not in FUNCTIONS:
            raise Untranslatable(f"the function {function}")
        return called(function, list(map(self._operand, node.expressions)))

    def _call(self, node: Node) -> Term:
        function, keys = _CALLS[type(node)]
        arguments = [node.args[key] for key in keys if node.args.get(key) is not None]
        if not all(isinstance(argument, Node) for argument in arguments):
            raise _unknown(node)
        return called(function, list(map(self._operand, arguments)))

    def _type_of(self, node: Node) -> pa.DataType:
        if (kind := self._types.of(node)) is None:
            raise _unknown(node)
        return kind

    @cached_property
    def _types(self) -> Types:
        return Types(DataFusion.with_empty({table.name: self._schema for table in stored_tables(self._query)}))


def _listed_columns(node: Node) -> set[str]:
    """The columns that it may test against a list of values, written with IN or as a chain of equalities."""
    chains = (chain for chain in node.find_all(exp.Connector) if chain.find(exp.EQ, exp.NEQ))
    return {column.name for each in (*node.find_all(exp.In), *chains) for column in each.find_all(exp.Column)}


def _unknown(node: Node) -> Untranslatable:
    return Untranslatable(f"{as_sql(node):.80}")
