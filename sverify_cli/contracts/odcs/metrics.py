"""The standard's library of metrics, and the operators that judge a measurement."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from operator import eq, ge, gt, le, lt, ne
from typing import Any

from sverify_cli.contracts.odcs.constraints import matches
from sverify_cli.contracts.odcs.rules import operators
from sverify_cli.contracts.odcs.scalars import exact, identity, is_among
from sverify_cli.contracts.odcs.shape import Element
from sverify_cli.contracts.odcs.subjects import Subject, Unsupported
from sverify_cli.errors import listed
from sverify_cli.rules.evaluate import Check

_ARGUMENTS = {
    "missingValues": {"missingValues"},
    "invalidValues": {"validValues", "pattern"},
    "duplicateValues": {"properties"},
}
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "mustBe": eq,
    "mustNotBe": ne,
    "mustBeGreaterThan": gt,
    "mustBeGreaterOrEqualTo": ge,
    "mustBeLessThan": lt,
    "mustBeLessOrEqualTo": le,
    # The standard defines it as mustBeGreaterThan and mustBeLessThan.
    "mustBeBetween": lambda measured, bounds: bounds[0] < measured < bounds[1],
    "mustNotBeBetween": lambda measured, bounds: not bounds[0] < measured < bounds[1],
}


def is_met(quality: Element, measured: Fraction | float) -> bool:
    """True and false count as 1 and 0."""
    ((operator, wanted),) = operators(quality).items()
    if not operator.endswith("Between"):
        return _COMPARISONS[operator](measured, exact(int(wanted) if isinstance(wanted, bool) else wanted))
    if (bounds := list(map(exact, wanted))) != sorted(bounds):
        raise Unsupported(f"{operator} takes the smaller number first")
    return _COMPARISONS[operator](measured, bounds)


def counted(subject: Subject, quality: Element) -> Check:
    """What a metric counts."""
    metric, arguments = quality.get("metric"), quality.get("arguments", {})
    if metric is None:
        raise Unsupported("it names no metric. Give it one, or `type: text`")
    if unknown := arguments.keys() - _ARGUMENTS.get(metric, ()):
        raise Unsupported(f"{metric} has no argument {listed(sorted(unknown))}")
    if quality.get("unit", "rows") not in (("rows",) if metric == "rowCount" else ("rows", "percent")):
        raise Unsupported(f"{metric} is not measured in {quality['unit']!r}")
    if metric == "rowCount":
        return Check(subject.source, "false", aggregate="count(*)")
    if metric == "duplicateValues" and (arguments or not subject.sql):
        if not (isinstance(names := arguments.get("properties"), list) and names):
            raise Unsupported("duplicateValues on an object needs a list in `arguments.properties`")
        return duplicates([subject.child(str(name)) for name in names])
    if not subject.sql:
        raise Unsupported(f"{metric} belongs under a property")
    if metric == "duplicateValues":
        return duplicates([subject])
    if metric == "nullValues":
        return nulls(subject)
    if metric == "missingValues":
        return _missing(subject, arguments.get("missingValues", [None, ""] if subject.is_text else [None]))
    tests = [(matches if name == "pattern" else is_among)(subject, value) for name, value in arguments.items()]
    if not tests:
        raise Unsupported("invalidValues needs `arguments.validValues` or `arguments.pattern`")
    return subject.unless(" AND ".join(tests))


def _missing(subject: Subject, values: Any) -> Check:
    """The empty string also stands for NULL, which is what an empty field of a CSV file is read as."""
    condition = is_among(subject, values)
    return Check(subject.source, f"{subject.sql} IS NULL OR {condition}" if "" in values else condition)


def nulls(subject: Subject) -> Check:
    return Check(subject.source, f"{subject.sql} IS NULL")


def duplicates(subjects: Sequence[Subject]) -> Check:
    """Counts each copy after the first. A NULL alone repeats nothing, but one in a combination is like any value."""
    source = subjects[0].source
    value = identity(subjects[0]) if len(subjects) == 1 else f"row({', '.join(map(identity, subjects))})"
    repeated = f"SELECT {value} AS copy FROM {source} GROUP BY ALL HAVING count(*) > 1"
    where = f"{value} IS NOT NULL AND EXISTS (FROM ({repeated}) WHERE copy IS NOT DISTINCT FROM {value})"
    return Check(source, where, aggregate=f"count({value}) - count(DISTINCT {value})")


def key_offenders(subjects: Sequence[Subject]) -> Check:
    """A primary key neither repeats nor has a NULL."""
    repeats, has_null = duplicates(subjects), " OR ".join(nulls(subject).where for subject in subjects)
    total = f"{repeats.total} + count(CASE WHEN {has_null} THEN 1 END)"
    return Check(repeats.source, f"({repeats.where}) OR {has_null}", aggregate=total)
