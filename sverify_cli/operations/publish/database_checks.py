"""A rule's condition as a CHECK, where it surely means the same in the database.

That is a short list: a column compared with a constant or with a column of its own type, joined by AND, OR and NOT.
Arithmetic and functions differ in overflow, division and Unicode, and the order of text differs by collation.
"""

import re
from datetime import date
from fractions import Fraction

import pyarrow as pa
from sqlglot import exp

from sverify_cli.connectors.database.session import Session
from sverify_cli.connectors.database.shape import literal
from sverify_cli.sql.datafusion.text import recased
from sverify_cli.sql.datafusion.tree import Node, bare, parse
from sverify_cli.words import quoted

_JOINS: dict[type, str] = {exp.And: "AND", exp.Or: "OR"}
_EQUALITIES: dict[type, str] = {exp.EQ: "=", exp.NEQ: "<>"}
_COMPARISONS = _EQUALITIES | {exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_MOST_DIGITS = 15
_MOST_NODES = 500


class _NotSure(Exception):
    pass


def check_for(condition: str, schema: pa.Schema, session: Session) -> str | None:
    """None if the condition is not on the list. NULL breaks a rule but passes a CHECK, so this asks for TRUE."""
    tree = parse(recased(condition, condition, schema.names), schema.names)
    if tree is None or sum(1 for _ in tree.walk()) > _MOST_NODES:
        return None
    try:
        return f"({_Translation(schema, session).condition(tree)}) IS {session.true}"
    except _NotSure:
        return None


class _Translation:
    def __init__(self, schema: pa.Schema, session: Session) -> None:
        self._schema = schema
        self._session = session

    def condition(self, node: Node) -> str:
        node = bare(node)
        parts = {name for name, value in node.args.items() if value}
        if type(node) in _JOINS:
            return f"({self.condition(node.this)}) {_JOINS[type(node)]} ({self.condition(node.expression)})"
        if type(node) is exp.Not:
            return f"NOT ({self.condition(node.this)})"
        if type(node) is exp.Is and type(node.expression) is exp.Null and parts <= {"this", "expression", "negate"}:
            return f"{quoted(self._field(node.this).name)} IS {'NOT ' * ('negate' in parts)}NULL"
        if type(node) in _COMPARISONS:
            return self._compared(node.this, type(node), node.expression)
        if type(node) is exp.Between and parts == {"this", "low", "high"}:
            low, high = node.args["low"], node.args["high"]
            return f"{self._compared(node.this, exp.GTE, low)} AND {self._compared(node.this, exp.LTE, high)}"
        if type(node) is exp.In and parts == {"this", "expressions"}:
            field = self._field(node.this)
            return (
                f"{quoted(field.name)} IN ({', '.join(self._constant(item, field.type) for item in node.expressions)})"
            )
        return self._compared(node, exp.EQ, exp.true())

    def _compared(self, left: Node, comparison: type, right: Node) -> str:
        kind = self._field(left if type(bare(left)) is exp.Column else right).type
        if kind == pa.string() and comparison not in _EQUALITIES:
            raise _NotSure
        return f"{self._operand(left, kind)} {_COMPARISONS[comparison]} {self._operand(right, kind)}"

    def _operand(self, node: Node, kind: pa.DataType) -> str:
        if type(bare(node)) is not exp.Column:
            return self._constant(node, kind)
        field = self._field(node)
        is_plain = _is_exact(kind) or kind in (pa.float64(), pa.string(), pa.bool_(), pa.date32())
        is_plain = is_plain or (pa.types.is_timestamp(kind) and kind.unit == "us")
        if field.type != kind or not is_plain or not self._session.compares_alike(kind):
            raise _NotSure
        return quoted(field.name)

    def _field(self, node: Node) -> pa.Field:
        node = bare(node)
        if type(node) is not exp.Column or node.table or node.name not in self._schema.names:
            raise _NotSure
        return self._schema.field(node.name)

    def _constant(self, node: Node, kind: pa.DataType) -> str:
        node = bare(node)
        if kind == pa.bool_() and type(node) is exp.Boolean:
            return self._session.true if node.this else f"(NOT {self._session.true})"
        if kind == pa.date32():
            is_cast = type(node) is exp.Cast and node.to.is_type("date")
            return literal(_day(_text(node.this if is_cast else node)))
        if kind == pa.string():
            return literal(_text(node))
        if not self._session.compares_alike(kind):
            raise _NotSure
        return _number(node, kind)


def _is_exact(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_decimal128(kind))


def _text(node: Node) -> str:
    if type(node) is not exp.Literal or not node.is_string or "\0" in node.name:
        raise _NotSure
    return str(node.name)


def _day(text: str) -> str:
    try:
        if date.fromisoformat(text).isoformat() == text:
            return text
    except ValueError:
        pass
    raise _NotSure


def _number(node: Node, kind: pa.DataType) -> str:
    sign, node = ("-", node.this) if type(node) is exp.Neg else ("", node)
    digits = node.name if type(node) is exp.Literal and not node.is_string else ""
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", digits) or len(digits) > _MOST_DIGITS:
        raise _NotSure
    if kind != pa.float64() and not (_is_exact(kind) and digits.isdigit()):
        raise _NotSure
    value = Fraction(sign + digits)
    if sign and not value:  # DataFusion's IN tells -0.0 from 0.0.
        raise _NotSure
    if value == float(value):
        return sign + digits
    # SQLite may read 0.1 as a neighbouring float, while a division is rounded rightly everywhere.
    return f"(CAST({value.numerator} AS DOUBLE PRECISION) / {value.denominator})"
