"""Repairs of dates, timestamps and durations."""

import re

import pyarrow as pa
from sqlglot import exp

from sverify_cli.sql.datafusion.constructs import COMPARISONS
from sverify_cli.sql.datafusion.functions import WHOLE_DAY
from sverify_cli.sql.datafusion.repairs.repair import Facts, Repair
from sverify_cli.sql.datafusion.tree import Node, as_sql, bare, built, function_name, outside, text_constant

_NEXT_UNIT = {"HOUR": 24, "MINUTE": 60, "SECOND": 60}
_NANOSECONDS_A_DAY = 86_400 * 10**9
_TESTS = (*COMPARISONS, exp.Between, exp.In)
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[-+]\d\d:\d\d)?)?")


def date_plus_hours(node: Node, facts: Facts) -> Repair | None:
    """The engine gives a date, whatever the interval. Where that is right, the result keeps its type."""
    if not isinstance(node, exp.Add | exp.Sub) or not facts.is_of(node, pa.types.is_date):
        return None
    day, span = node.this, node.expression
    day, span = (span, day) if facts.is_of(day, pa.types.is_interval) else (day, span)
    if not facts.is_of(span, pa.types.is_interval):
        return None
    moment = built(f"CAST(x AS TIMESTAMP) {'+' if isinstance(node, exp.Add) else '-'} y", x=day, y=span)
    if span.find(exp.Column):
        return Repair(moment if isinstance(outside(node), exp.Predicate) else built(f"{WHOLE_DAY}(x)", x=moment))
    has_hours = getattr(facts.engine.value_or_none(as_sql(span)), "nanoseconds", 0) % _NANOSECONDS_A_DAY
    return Repair(moment, "Cast the date to TIMESTAMP before adding hours to it") if has_hours else None


def compared_moment(node: Node, facts: Facts) -> Repair | None:
    """The engine compares a timestamp with a constant in nanoseconds, which end in 2262, and fails on any later one."""
    if not isinstance(node, _TESTS) or not any(map(_moment_text, operands := list(node.iter_expressions()))):
        return None
    others = [each for each in operands if not _moment_text(each) and not isinstance(each, exp.Null)]
    if not others or not all(facts.is_of(each, _is_coarse_timestamp) for each in others):
        return None
    fixed = node.copy()
    for operand in list(fixed.iter_expressions()):
        if text := _moment_text(operand):
            operand.replace(built("CAST(x AS TIMESTAMP(6))", x=exp.Literal.string(text)))
    return Repair(fixed)


def _moment_text(node: Node) -> str | None:
    """The text of a constant that is a moment in whole microseconds."""
    node = bare(node)
    cast_to = node.to.this.name if type(node) is exp.Cast and not node.to.expressions else None
    moment = _MOMENT.fullmatch(text_constant(node.this if cast_to else node) or "")
    return moment[0] if moment and (cast_to in (None, "TIMESTAMP") or (cast_to == "DATE" and not moment[1])) else None


def _is_coarse_timestamp(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) and kind.unit != "ns")


def local_time(node: Node, facts: Facts) -> Repair | None:
    """The engine only relabels the instant, so a cast gives the clock of UTC."""
    is_cast = isinstance(cast := outside(node), exp.Cast) and cast.to.is_type("timestamp", "date", "time")
    if not is_cast or not isinstance(node, exp.AtTimeZone | exp.Column):
        return None
    zone = getattr(facts.types.of(node), "tz", None)
    if isinstance(node, exp.AtTimeZone):
        origins = [node]
    else:
        origins = [each for each in node.root().find_all(exp.AtTimeZone) if each.args["zone"].name == zone]
    if origins and all(getattr(facts.types.of(each.this), "tz", None) for each in origins):
        return Repair(built("to_local_time(x)", x=node), "Write to_local_time(t AT TIME ZONE 'zone')")
    return None


def part_of_duration(node: Node, facts: Facts) -> Repair | None:
    """The engine gives the whole length in that unit."""
    if isinstance(node, exp.Extract):
        part, span = node.name, node.expression
    elif function_name(node) in ("date_part", "datepart") and len(node.expressions) == 2:
        part, span = text_constant(node.expressions[0]) or "", node.expressions[1]
    else:
        return None
    if (most := _NEXT_UNIT.get(part.upper().removesuffix("S"))) and facts.is_of(span, pa.types.is_duration):
        return Repair(built(f"CAST(x % {most} AS INT)", x=node), "Take EXTRACT(EPOCH FROM ...), and divide it")
    return None
