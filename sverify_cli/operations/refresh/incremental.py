"""A view's change, computed from its inputs' changes."""

from collections.abc import Mapping

from sverify_cli.operations.refresh.inputs import Input
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.change import Change
from sverify_cli.rows.stream import Stream
from sverify_cli.sql.query import Plan

# A change is held in memory while a recomputation streams, so past this size and share recomputing is cheaper.
_LARGE_CHANGE = 500_000


def obstacle(query: Plan, inputs: Mapping[str, Input]) -> str | None:
    """Why the view cannot be updated from the change, if it cannot."""
    for number, name in enumerate(query.occurrences):
        source = inputs[name]
        if source.comparison is None or not source.admits_other_rows:
            continue
        if number in query.linearity.obstacles:
            return f"{name} passes through {query.linearity.obstacles[number]}"
        if len(source.comparison.change) > max(_LARGE_CHANGE, source.entry.contents.rows // 4):
            return f"much of {name} changed"
    return None


def view_change(query: Plan, inputs: Mapping[str, Input]) -> Change:
    """Move the occurrences from old to new one at a time, and add up what each step changes.

    In a step, the occurrences before it are already new and those after it are still old. Branches of a union that
    the occurrence is not in give the same rows on both sides of the subtraction, so they are run on no rows.
    """
    changes = {name: source.admitted_change for name, source in inputs.items() if source.admits_other_rows}
    steps = [Change.none(query.schema)]
    for moving, name in enumerate(query.occurrences):
        if not changes.get(name):
            continue
        rows: list[Bag] = []
        for number, source in enumerate(inputs[each] for each in query.occurrences):
            if number not in query.linearity.partners[moving]:
                rows.append(MemoryBag.empty(source.schema))
            else:
                rows.append(source.admitted_before if number > moving and source.name in changes else source.admitted)
        sides = (changes[name].deletes, changes[name].inserts)
        results = (query.run_occurrences([*rows[:moving], side, *rows[moving + 1 :]]) for side in sides)
        steps.append(Change(*(Stream(query.schema, result).loaded() for result in results)))
    return Change.sum(steps).loaded()
