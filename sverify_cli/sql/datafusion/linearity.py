"""Linearity, judged on DataFusion's unoptimised plan, which reads occurrence N from the schema `OCCURRENCE`N."""

from typing import Any

from datafusion import LogicalPlan

from sverify_cli.sql.linearity import OCCURRENCE, Linearity

_ROW_BY_ROW = {"Projection", "Filter", "SubqueryAlias", "Union"}
_STEP_NAMES = {
    "Aggregate": "an aggregate",
    "Distinct": "DISTINCT",
    "Window": "a window function",
    "Limit": "LIMIT",
    "Sort": "ORDER BY",
}


def step_of(plan: LogicalPlan) -> tuple[str, Any]:
    """The kind of a plan's top step, and the step."""
    try:
        step = plan.to_variant()
    except Exception:  # Its Python package has no class for some steps.
        return "a step", None
    return type(step).__name__, step


def linearity_of(plan: LogicalPlan) -> Linearity:
    kind, step = step_of(plan)
    if kind == "TableScan":
        space = step.fqn()[1] or ""
        return Linearity.scan([int(space.removeprefix(OCCURRENCE))] if space.startswith(OCCURRENCE) else [])
    inputs = [linearity_of(each) for each in plan.inputs()]
    if kind == "Join":
        return Linearity.join(str(step.join_type()).lower(), *inputs)
    result = Linearity.union(inputs)
    return result if kind in _ROW_BY_ROW else result.blocked(_STEP_NAMES.get(kind, f"the step {kind}"))
