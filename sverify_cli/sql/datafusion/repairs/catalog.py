"""The repairs, in the order in which they are tried."""

from sverify_cli.sql.datafusion.repairs import nulls, numbers, syntax, times
from sverify_cli.sql.datafusion.repairs.repair import Facts, Repair
from sverify_cli.sql.datafusion.tree import Node

_REPAIRS = (
    *(nulls.null_safe_key, nulls.coalesce, nulls.distinct_from, times.date_plus_hours, times.compared_moment),
    *(numbers.checked_arithmetic, numbers.checked_sum, numbers.rank_division),
    *(syntax.similar_to, times.local_time, times.part_of_duration, syntax.dollar_sign),
    *(nulls.any_of_list, nulls.constant_in_subquery, numbers.computed_float, syntax.other_name),
)


def repair_of(node: Node, facts: Facts) -> Repair | None:
    """The first that applies. A node's children are repaired before it is."""
    return next(filter(None, (attempt(node, facts) for attempt in _REPAIRS)), None)
