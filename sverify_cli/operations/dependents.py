"""The tables that need another one."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from sverify_cli.errors import Refused, SverifyError
from sverify_cli.operations.settings import Settings
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.types import find_column
from sverify_cli.rules.model import References, parse_rules
from sverify_cli.rules.references import orphans
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.disk import DiskTable
from sverify_cli.store.log import Log
from sverify_cli.store.proposal import Proposal
from sverify_cli.values.render import row_lines


def readers_of(project: ProjectDirectory, name: str) -> list[str]:
    """The views that read a table."""
    return _naming(project, name, lambda log: log.head().inputs)


def referrers_of(project: ProjectDirectory, name: str) -> list[str]:
    """The sources with a standing `references` to a table."""
    return _naming(project, name, lambda log: [rule.table for rule in _references(log)])


def require_no_new_orphans(table: DiskTable, proposal: Proposal) -> None:
    """Refuse to take away a row, or a column, that another source's standing `references` needs."""
    if proposal.before is None or not (proposal.change.deletes or proposal.before.schema != proposal.rows.schema):
        return
    for name in referrers_of(table.project, table.name):
        referrer = DiskTable(table.project, name)
        for rule in (rule for rule in _references(referrer.log) if rule.table.lower() == table.name.lower()):
            if orphaned := _newly_orphaned(referrer, rule, proposal.before, proposal):
                raise Refused(
                    f"{table.name} would leave {len(orphaned):,} row(s) of {name} without what they refer to, so "
                    f"nothing was changed. {name} requires {rule}:{row_lines(orphaned)}",
                    "rule-broken",
                    hint=f"Change {name} first, or both in one `sverify-cli transaction`.",
                )


def _newly_orphaned(referrer: DiskTable, rule: References, before: Bag, proposal: Proposal) -> Bag | None:
    if (target := find_column(rule.target, before.schema.names)) is None:
        return None
    change = proposal.change
    # An update leaves the value in place, which the change shows without a look at the other table.
    if before.schema == proposal.rows.schema and not len(
        orphans(change.deletes, replace(rule, column=target), change.inserts)
    ):
        return None
    rows = referrer.read(None)[1]
    if (column := find_column(rule.column, rows.schema.names)) is None:
        return None
    rule = replace(rule, column=column)
    remaining = proposal.rows if find_column(target, proposal.rows.schema.names) else MemoryBag.empty(before.schema)
    return rows.select(np.setdiff1d(orphans(rows, rule, remaining), orphans(rows, rule, before)))


def _references(log: Log) -> list[References]:
    return [rule for rule in parse_rules(Settings.of(log).require) if isinstance(rule, References)]


def _naming(project: ProjectDirectory, name: str, named_by: Callable[[Log], list[str]]) -> list[str]:
    """The other tables that name this one. A damaged table must not stand in the way of a drop."""
    found = []
    for each in project.names():
        with suppress(SverifyError):
            if each != name and name.lower() in map(str.lower, named_by(project.log(each))):
                found.append(each)
    return found
