"""Which occurrences of tables a query is linear in, judged on its unoptimised plan.

If a query Q is linear in one occurrence, then with everything else held still, a change to that occurrence changes
the result by Q(inserts) - Q(deletes). Only steps on an allow-list keep that property.
"""

import re
from dataclasses import dataclass, field

from datafusion import LogicalPlan

OCCURRENCE = "sverify_occurrence_"
_ROW_BY_ROW = {"Projection", "Filter", "SubqueryAlias"}
# Which of its two inputs each join is linear in.
_JOINS = {
    "Inner Join": (True, True),
    "Cross Join": (True, True),
    "Left Join": (True, False),
    "Right Join": (False, True),
}
_STEP_NAMES = {
    "Aggregate": "an aggregate",
    "Distinct": "DISTINCT",
    "DistinctOn": "DISTINCT ON",
    "WindowAggr": "a window function",
    "Limit": "LIMIT",
    "Sort": "ORDER BY",
    "Left Join": "the optional side of a left join",
    "Right Join": "the optional side of a right join",
}


@dataclass
class Linearity:
    partners: dict[int, set[int]] = field(default_factory=dict)
    """For each occurrence under this step, those that its rows are joined with. No others affect its change."""
    obstacles: dict[int, str] = field(default_factory=dict)
    """For each occurrence that is not linear, what its rows pass through."""

    def absorb(self, other: "Linearity") -> None:
        for occurrence, partners in other.partners.items():
            self.partners.setdefault(occurrence, set()).update(partners)
        self.obstacles = other.obstacles | self.obstacles

    def block(self, occurrences: set[int], obstacle: str) -> None:
        self.obstacles = dict.fromkeys(occurrences, obstacle) | self.obstacles


def judge(plan: LogicalPlan) -> Linearity:
    """`plan` reads occurrence N from the schema `OCCURRENCE`N."""
    step, _, detail = plan.display().partition(":")
    result = Linearity()
    if step == "TableScan":
        if tag := re.match(rf" {OCCURRENCE}(\d+)\.", detail):
            result.partners[int(tag[1])] = set()
        return result

    inputs = [judge(each) for each in plan.inputs()]
    for each in inputs:
        result.absorb(each)
    obstacle = _STEP_NAMES.get(step, f"the step {step}")
    if step in _JOINS:
        left, right = (set(each.partners) for each in inputs)
        result.block(left & right, "a WITH query that is joined to itself")
        for own, other, is_linear in zip((left, right), (right, left), _JOINS[step], strict=True):
            result.absorb(Linearity(dict.fromkeys(own, other)))
            result.block(set() if is_linear else own, obstacle)
    elif step not in _ROW_BY_ROW and step != "Union":
        result.block(set(result.partners), obstacle)
    return result
