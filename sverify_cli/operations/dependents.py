"""The tables that need another one."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from sverify_cli.compare.difference import net_change
from sverify_cli.errors import Refused, SverifyError
from sverify_cli.operations.settings import Settings
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.types import find_column
from sverify_cli.rules.check import orphans, require, tables_beside
from sverify_cli.rules.model import References, Rule
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.log import Log
from sverify_cli.store.proposal import Proposal
from sverify_cli.store.table import DiskTable, Table
from sverify_cli.values.render import row_lines


def reachable(names: Iterable[str], neighbours: Callable[[str], list[str]]) -> dict[str, list[str]]:
    """These tables and all that they lead to, each with its neighbours."""
    found: dict[str, list[str]] = {}
    for name in (waiting := list(names)):
        if name not in found:
            found[name] = neighbours(name)
            waiting += found[name]
    return found


def readers_of(project: ProjectDirectory, name: str) -> list[str]:
    """The views that read a table."""
    return _naming(project, name, lambda log: [] if (head := log.head()).is_of_renamed_view(log.name) else head.inputs)


def referrers_of(project: ProjectDirectory, name: str) -> list[str]:
    """The sources with a standing `references` to a table."""
    return _naming(project, name, lambda log: [rule.table for rule in Settings.of(log).references])


def require_no_new_orphans(table: DiskTable, proposal: Proposal) -> None:
    """Refuse to take away a row, or a column, that another source's standing `references` needs."""
    if not table.project.stage:  # A transaction checks this once, at its end.
        _refuse_new_orphans(table, proposal, "Change {} first, or both in one `sverify-cli transaction`.")


def require_no_staged_orphans(staged: ProjectDirectory, name: str) -> None:
    """`require_no_new_orphans`, for all that a transaction has done to a table."""
    from sverify_cli.operations.read import compare  # A plain write has no use for what that loads.

    if name in staged.outside().names():
        table, (old, before) = DiskTable(staged, name), DiskTable(staged.outside(), name).read(None)
        new, rows = table.read(None)
        change = compare(table, old, new).change if old.table_id == new.table_id else net_change(before, rows)
        _refuse_new_orphans(table, Proposal(new.contents, rows, before, change), "Change {} in this transaction too.")


def require_references(staged: ProjectDirectory, name: str, rules: Sequence[References]) -> None:
    """At the end of a transaction."""
    table = DiskTable(staged, name)
    _, rows = table.read(None)
    require(rows, rules, f"{name} would break a rule, so nothing was committed:", tables_beside(table, rows))


def due_now(table: Table, rules: Sequence[Rule]) -> list[Rule]:
    """In a transaction `references` wait for its end, so that headers and lines can come in either order."""
    waits = isinstance(table, DiskTable) and table.project.stage
    return [rule for rule in rules if not (waits and isinstance(rule, References))]


def defer(table: Table, rules: Sequence[str]) -> None:
    """After a write: leave its own rules for the end of the transaction, if it is in one."""
    if rules and isinstance(table, DiskTable) and (stage := table.project.stage):
        stage.note("references", {"table_id": table.log.head().table_id, "rules": list(rules)})


def _refuse_new_orphans(table: DiskTable, proposal: Proposal, cure: str) -> None:
    if proposal.before is None or not (proposal.change.deletes or proposal.before.schema != proposal.rows.schema):
        return
    for name in referrers_of(table.project, table.name):
        referrer = DiskTable(table.project, name)
        for rule in (rule for rule in Settings.of(referrer.log).references if rule.table.lower() == table.name.lower()):
            if orphaned := _newly_orphaned(referrer, rule, proposal.before, proposal):
                raise Refused(
                    f"{table.name} would leave {len(orphaned):,} row(s) of {name} without what they refer to, so "
                    f"nothing was changed. {name} requires {rule}:{row_lines(orphaned)}",
                    "rule-broken",
                    hint=cure.format(name),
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


def _naming(project: ProjectDirectory, name: str, named_by: Callable[[Log], list[str]]) -> list[str]:
    """The other tables that name this one. A damaged table must not stand in the way of a drop."""
    found = []
    for each in project.names():
        with suppress(SverifyError):
            if each != name and name.lower() in map(str.lower, named_by(project.scanning().unchecked_log(each))):
                found.append(each)
    return found
