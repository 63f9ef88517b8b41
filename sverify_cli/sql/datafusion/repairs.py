"""Other ways to write the expressions that DataFusion 55 gets wrong, or cannot run without its simplifier."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

import pyarrow as pa
from sqlglot import exp

from sverify_cli.sql.datafusion.constructs import COMPARISONS, is_constant_test, is_in_expression
from sverify_cli.sql.datafusion.engine import DataFusion
from sverify_cli.sql.datafusion.functions import CHECKED, IN_ZONE, WHOLE_DAY, canonical_name, checked_name
from sverify_cli.sql.datafusion.tree import Node, as_sql, built, function_name, outside, parse, text_constant
from sverify_cli.sql.datafusion.types import Types
from sverify_cli.sql.errors import SqlError

_ARITHMETIC: dict[type, str] = {exp.Add: "add", exp.Sub: "subtract", exp.Mul: "multiply"}
_CALCULATIONS = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Neg)
_RANKS = {"row_number", "rank", "dense_rank", "ntile"}
_RANK_TYPES = (pa.uint64(), pa.decimal128(20, 0))  # The second is where a rank and an integer meet.
_NEXT_UNIT = {"HOUR": 24, "MINUTE": 60, "SECOND": 60}
_SQL_TYPES = {pa.int64(): "BIGINT", pa.float64(): "DOUBLE", pa.date32(): "DATE", pa.bool_(): "BOOLEAN"}
_NANOSECONDS_A_DAY = 86_400 * 10**9
_MOST_NODES = 30_000  # A repair may write an operand twice, so nesting could grow without bound.


@dataclass(frozen=True)
class Repair:
    node: Node
    respelling: str | None = None
    """What to write instead, if the form is surely wrong as it stands."""


class Repairs:
    def __init__(self, engine: DataFusion, types: Types, columns: Collection[pa.Field]) -> None:
        self._engine, self._types = engine, types
        self._columns = {column.name for column in columns}
        self._stored_types = {column.type for column in columns}

    def of(self, node: Node) -> Repair | None:
        """A node's children are repaired before it is."""
        attempts = (
            self._null_safe_key,
            *(self._coalesce, self._distinct_from, self._date_plus_hours, self._checked_arithmetic, self._checked_sum),
            *(self._rank_division, self._similar_to, self._local_time, self._part_of_duration, self._dollar_sign),
            *(self._any_of_list, self._constant_in_subquery, self._computed_float, self._other_name),
        )
        return next(filter(None, (attempt(node) for attempt in attempts)), None)

    def _is(self, node: Node, is_kind: Callable[[pa.DataType], bool]) -> bool:
        return (kind := self._types.of(node)) is not None and is_kind(kind)

    def _coalesce(self, node: Node) -> Repair | None:
        if function_name(node) not in ("coalesce", "ifnull", "nvl") or not node.expressions:
            return None
        if sum(1 for _ in node.walk()) > _MOST_NODES:
            raise SqlError("coalesce is nested too deeply in its own first argument. Flatten it.")
        # CASE would make text of a number where a quoted one stands beside it.
        others = {self._types.of(each) for each in node.expressions if text_constant(each) is None} - {pa.null()}
        kind = _SQL_TYPES.get(self._types.of(node)) or (_SQL_TYPES.get(*others) if len(others) == 1 else None)
        *firsts, last = (
            built(f"CAST(x AS {kind})", x=each)
            if kind and text_constant(each) is not None
            else exp.Paren(this=each.copy())
            for each in node.expressions
        )
        branches = [exp.If(this=built("x IS NOT NULL", x=each), true=each) for each in firsts]
        return Repair(exp.Case(ifs=branches, default=last) if branches else last)

    def _null_safe_key(self, node: Node) -> Repair | None:
        """A join has one treatment of NULLs for all its keys, and the optimiser moves keys between joins."""
        if not isinstance(node, exp.NullSafeEQ) or not (
            node.this.find(exp.Column) and node.expression.find(exp.Column)
        ):
            return None
        if not any(isinstance(each, exp.Join) or is_in_expression(each) for each in node.root().walk()):
            return None
        # Lists are equal if their NULLs are, and can still be the key of a join.
        is_plain = self._is(node.this, lambda kind: kind == self._types.of(node.expression) and not kind.num_fields)
        form = "make_array(x) = make_array(y)" if is_plain else "NOT (x IS DISTINCT FROM y)"
        bracketed = self._distinct_from(node)
        return Repair(built(form, x=node.this, y=node.expression), bracketed.respelling if bracketed else None)

    def _distinct_from(self, node: Node) -> Repair | None:
        """The engine takes all that follows for the right-hand side."""
        if not isinstance(node, exp.NullSafeEQ | exp.NullSafeNEQ):
            return None
        whole: Node = node
        is_followed = False
        while isinstance(whole.parent, exp.Connector | exp.Not | exp.Predicate):
            is_followed |= whole.arg_key == "this" and not isinstance(whole.parent, exp.Not)
            whole = whole.parent
        return Repair(exp.Paren(this=node.copy()), "Put IS DISTINCT FROM in brackets") if is_followed else None

    def _date_plus_hours(self, node: Node) -> Repair | None:
        """The engine gives a date, whatever the interval. Where that is right, the result keeps its type."""
        if not isinstance(node, exp.Add | exp.Sub) or not self._is(node, pa.types.is_date):
            return None
        day, span = node.this, node.expression
        day, span = (span, day) if self._is(day, pa.types.is_interval) else (day, span)
        if not self._is(span, pa.types.is_interval):
            return None
        moment = built(f"CAST(x AS TIMESTAMP) {'+' if isinstance(node, exp.Add) else '-'} y", x=day, y=span)
        if span.find(exp.Column):
            return Repair(moment if isinstance(outside(node), exp.Predicate) else built(f"{WHOLE_DAY}(x)", x=moment))
        has_hours = getattr(self._engine.value_or_none(as_sql(span)), "nanoseconds", 0) % _NANOSECONDS_A_DAY
        return Repair(moment, "Cast the date to TIMESTAMP before adding hours to it") if has_hours else None

    def _checked_arithmetic(self, node: Node) -> Repair | None:
        """The engine wraps around on overflow, and below zero for the unsigned numbers that rank() gives."""
        if type(node) not in _ARITHMETIC or node.find_ancestor(exp.Limit, exp.Offset, exp.WindowSpec):
            return None
        if not all(self._is(each, pa.types.is_integer) for each in (node, node.this, node.expression)):
            return None
        if self._types.of(node) == pa.uint64() and self._is_rank(node) and _is_only_tested(node):
            function = checked_name(_ARITHMETIC[type(node)], pa.int64())
            return Repair(built(f"{function}(CAST(x AS BIGINT), CAST(y AS BIGINT))", x=node.this, y=node.expression))
        function = checked_name(_ARITHMETIC[type(node)], self._types.of(node))
        return Repair(built(f"{function}(x, y)", x=node.this, y=node.expression))

    def _checked_sum(self, node: Node) -> Repair | None:
        call = node
        while isinstance(call, exp.Window | exp.Filter):
            call = call.this
        if function_name(call) != "sum" or (
            isinstance(node.parent, exp.Window | exp.Filter) and node.arg_key == "this"
        ):
            return None
        if self._types.of(node) != pa.int64():
            return None
        widened = node.copy()
        (term,) = next(
            each for each in widened.find_all(exp.Anonymous, bfs=False) if function_name(each) == "sum"
        ).expressions
        term = term.expressions[0] if isinstance(term, exp.Distinct) else term
        term.replace(built("x + CAST(0 AS DECIMAL(20, 0))", x=term))
        return Repair(built("CAST(x AS BIGINT)", x=widened))

    def _rank_division(self, node: Node) -> Repair | None:
        """An unsigned rank and an integer meet in a decimal, which does not divide as whole numbers do."""
        if not isinstance(node, exp.Div) or not self._is(node, pa.types.is_decimal):
            return None
        leaves = [each for each in node.dfs(prune=_is_leaf) if _is_leaf(each)]
        if all(self._is_rank(each) or self._is(each, pa.types.is_signed_integer) for each in leaves):
            fixed = built("CAST(x AS BIGINT) / CAST(y AS BIGINT)", x=node.this, y=node.expression)
            return Repair(fixed, "Cast the rank to BIGINT before dividing it")
        return None

    def _is_rank(self, node: Node) -> bool:
        """A rank, or what is computed from one: nothing else has these types, unless a table does."""
        if isinstance(node, exp.Window) and function_name(node.this) in _RANKS:
            return True
        if not any(function_name(each) in _RANKS for each in node.root().find_all(exp.Anonymous)):
            return False
        if self._stored_types.isdisjoint(_RANK_TYPES):
            return self._types.of(node) in _RANK_TYPES
        return isinstance(node, exp.Column) and node.name not in self._columns and self._types.of(node) == pa.uint64()

    def _similar_to(self, node: Node) -> Repair | None:
        """The engine takes the pattern for a regular expression, and looks for it anywhere in the text."""
        if not isinstance(node, exp.SimilarTo):
            return None
        respelling = "Write SIMILAR TO with ~ and a regular expression, as in s ~ '^[0-9]+$'"
        pattern = text_constant(node.expression)
        pieces = re.findall(r"\[[^]]*\]|\\?.", pattern or "", re.DOTALL)
        wildcards = {"%": ".*", "_": "."}
        if pattern is None or (wildcards.keys() & pieces and {".", "^", "$"} & set(pieces)):
            raise SqlError(f"the engine would look for this pattern anywhere in the text. {respelling}.")
        whole = f"(?s)^(?:{''.join(wildcards.get(piece, piece) for piece in pieces)})$"
        return Repair(exp.RegexpLike(this=node.this.copy(), expression=exp.Literal.string(whole)), respelling)

    def _local_time(self, node: Node) -> Repair | None:
        """The engine only relabels the instant, so a cast gives the clock of UTC."""
        is_cast = isinstance(cast := outside(node), exp.Cast) and cast.to.is_type("timestamp", "date", "time")
        if not is_cast or not isinstance(node, exp.AtTimeZone | exp.Column):
            return None
        zone = getattr(self._types.of(node), "tz", None)
        if isinstance(node, exp.AtTimeZone):
            origins = [node]
        else:
            origins = [each for each in node.root().find_all(exp.AtTimeZone) if each.args["zone"].name == zone]
        if origins and all(getattr(self._types.of(each.this), "tz", None) for each in origins):
            return Repair(built("to_local_time(x)", x=node), "Write to_local_time(t AT TIME ZONE 'zone')")
        return None

    def _part_of_duration(self, node: Node) -> Repair | None:
        """The engine gives the whole length in that unit."""
        if isinstance(node, exp.Extract):
            part, span = node.name, node.expression
        elif function_name(node) in ("date_part", "datepart") and len(node.expressions) == 2:
            part, span = text_constant(node.expressions[0]) or "", node.expressions[1]
        else:
            return None
        if (most := _NEXT_UNIT.get(part.upper().removesuffix("S"))) and self._is(span, pa.types.is_duration):
            return Repair(built(f"CAST(x % {most} AS INT)", x=node), "Take EXTRACT(EPOCH FROM ...), and divide it")
        return None

    def _dollar_sign(self, node: Node) -> Repair | None:
        """`$1` and `${1}` are groups to the engine, but any other dollar sign is meant as one."""
        typed = (
            text_constant(node.expressions[2])
            if function_name(node) == "regexp_replace" and node.expressions[2:]
            else None
        )
        escaped = re.sub(r"\$\$|\$(?=\\)", "$$", typed or "")
        if typed is None or escaped == typed:
            return None
        fixed = node.copy()
        fixed.expressions[2].replace(exp.Literal.string(escaped))
        return Repair(fixed, "Write the dollar sign as $$")

    def _any_of_list(self, node: Node) -> Repair | None:
        """The engine gives FALSE where a NULL in the list leaves it unknown."""
        if not isinstance(node, COMPARISONS) or not isinstance(node.expression, exp.Any) or node.find(exp.Query):
            return None
        fixed = built(
            "x OR CASE WHEN array_position(y, NULL) IS NOT NULL THEN NULL ELSE FALSE END",
            x=node,
            y=node.expression.this,
        )
        return Repair(fixed, "Write ANY as comparisons joined by OR")

    def _constant_in_subquery(self, node: Node) -> Repair | None:
        """With no column to join on, the engine's NOT IN overlooks NULLs."""
        if not isinstance(node, exp.In) or not is_constant_test(node) or not isinstance(outside(node), exp.Not):
            return None
        equal = f"v = ({as_sql(node.this)})"
        answer = f"CASE WHEN bool_or({equal}) THEN TRUE WHEN count({equal}) = count(*) THEN FALSE END"
        fixed = parse(f"(SELECT {answer} FROM {as_sql(node.args['query'])} AS listed(v))")
        return Repair(fixed, "Write NOT IN (SELECT ...) with NOT EXISTS") if fixed else None

    def _computed_float(self, node: Node) -> Repair | None:
        """The engine tells a computed -0.0 from 0.0 in IN, and sorts the NaN of 0 / 0 below every number."""
        if isinstance(node, exp.Neg) and isinstance(node.this, exp.Literal) and re.fullmatch(r"0*\.0*", node.this.name):
            return Repair(node.this.copy())
        is_computed = (
            isinstance(node, (exp.Cast, *_CALCULATIONS)) or function_name(node) in self._engine.scalar_functions
        )
        if not is_computed or isinstance(outside(node), _CALCULATIONS) or not node.find(exp.Column):
            return None
        kind = self._types.of(node)
        is_float = kind in (pa.float32(), pa.float64())
        return Repair(built(f"{canonical_name(kind)}(x)", x=node)) if is_float else None

    def _other_name(self, node: Node) -> Repair | None:
        """The engine has `suffix` under another name, and takes one list of arguments for each function of ours."""
        names = {("suffix", 2): "ends_with", ("make_timestamptz", 7): IN_ZONE}
        name = names.get((function_name(node), len(node.expressions)))
        return Repair(exp.Anonymous(this=name, expressions=node.copy().expressions)) if name else None

    def named_window(self, node: Node) -> Repair | None:
        """The engine ignores a window that another builds on."""
        if not isinstance(node, exp.Window) or not node.alias or not node.parent_select:
            return None
        named = {each.name.lower(): each for each in node.parent_select.args.get("windows") or ()}
        if (base := named.get(node.alias.lower())) is None:
            return None
        fixed = node.copy()
        fixed.set("alias", None)
        for key in ("partition_by", "order", "spec"):
            fixed.set(key, fixed.args.get(key) or base.copy().args.get(key))
        return Repair(fixed, "Write the whole window after OVER" if node.meta.get("has_brackets") else None)


def _is_only_tested(node: Node) -> bool:
    """Its type then reaches no column of the result."""
    while isinstance(above := outside(node), _CALCULATIONS) or function_name(above) == "abs":
        assert above is not None
        node = above
    return isinstance(above, exp.Predicate)


def _is_leaf(node: Node) -> bool:
    return not isinstance(node, (exp.Paren, *_CALCULATIONS)) and not function_name(node).startswith(CHECKED)
