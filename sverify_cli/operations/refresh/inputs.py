"""One input of a refresh: how it moved since the view last read it, and whether it meets the view's `requires`."""

from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

from sverify_cli.errors import Collected
from sverify_cli.operations.read import Comparison, compare
from sverify_cli.operations.refresh.quarantine import Quarantine
from sverify_cli.operations.refresh.report import InputReport
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.change import Change
from sverify_cli.rules.check import Outcome, Tables, check, explain_broken
from sverify_cli.rules.model import References, Rule, Unique
from sverify_cli.store.entry import Entry
from sverify_cli.store.table import Table
from sverify_cli.words import Policy


class Input:
    def __init__(
        self, table: Table, requires: list[Rule], view_policy: Policy | None, version: int | None = None
    ) -> None:
        self.name = table.name
        self._table = table
        self._requires = [rule for rule in requires if not isinstance(rule, References)]
        self._references = [rule for rule in requires if isinstance(rule, References)]
        self.entry, self._rows = table.read(version)
        self.schema = self._rows.schema
        own_policy = self.entry.on_violation if self.entry.kind == "source" else None
        self.policy: Policy = view_policy or own_policy or "error"
        self.last_read: Entry | None = None
        """The version that the view was made from, if it is one of this table."""
        self.was_aside = self.aside = Quarantine.empty(self.schema)
        self.admitted: Bag = self._rows
        """What the query sees: the input without the rows that are set aside."""
        self._examined: Bag = self._rows
        self._outcomes: list[Outcome[Rule]] = []

    @property
    def has_moved(self) -> bool:
        return self.last_read != self.entry

    @property
    def admits_other_rows(self) -> bool:
        """An input that stands still can gain or lose orphans."""
        return self.has_moved or (self.aside is not self.was_aside and bool(self.admitted_change))

    @cached_property
    def comparison(self) -> Comparison | None:
        """None if there is nothing to compare with."""
        if self.last_read is not None:
            with suppress(Collected):
                return compare(self._table, self.last_read, self.entry)
        return None

    @cached_property
    def _change(self) -> Change:
        assert self.comparison is not None
        return self.comparison.change.loaded()

    def examine(self, *, from_change: bool) -> None:
        """Check its own rules. With `from_change`, every row that the view has let through is known to meet them."""
        needs_all_rows = self._references or (self.has_moved and any(isinstance(r, Unique) for r in self._requires))
        if from_change and not self.has_moved and not needs_all_rows:
            self.set_aside(self.was_aside)
            return
        if from_change and self._requires and not needs_all_rows:
            returning = Change(MemoryBag.empty(self.schema), self.was_aside.rows)
            self._examined = Change.sum([returning, self._change]).inserts
        self._judge(check(self._examined, self._requires))

    def examine_references(self, tables: Tables) -> bool:
        """Whether that has set more rows aside."""
        count = len(self.aside.rows)
        if self._references:
            self._judge([*self._outcomes[: len(self._requires)], *check(self._rows, self._references, tables)])
        return len(self.aside.rows) > count

    def _judge(self, outcomes: list[Outcome[Rule]]) -> None:
        self._outcomes = outcomes
        if self.policy == "quarantine" and self.is_broken and not self.lacks_column:
            self.set_aside(Quarantine.of(self._examined, outcomes, self.entry.version, self.was_aside))

    def set_aside(self, aside: Quarantine) -> None:
        """Keep these rows from the query, in place of any earlier ones."""
        self.aside, self.admitted = aside, self._without(self._rows, aside)

    @property
    def is_broken(self) -> bool:
        return any(outcome.is_broken for outcome in self._outcomes)

    @property
    def lacks_column(self) -> bool:
        return any(outcome.missing_column is not None for outcome in self._outcomes)

    def explain(self) -> str:
        broken = explain_broken(self._outcomes, self._examined)
        return f"{self.name}@v{self.entry.version} breaks what the view requires:{broken}"

    @cached_property
    def admitted_before(self) -> Bag:
        """What the query saw last time."""
        assert self.last_read is not None
        return self._without(self._table.rows(self.last_read), self.was_aside)

    @cached_property
    def admitted_change(self) -> Change:
        """From `admitted_before` to `admitted`, once all inputs have been examined."""
        if not self.aside.rows and not self.was_aside.rows:
            return self._change
        return Change.sum([self._change, Change(self.aside.rows, self.was_aside.rows)])

    def _without(self, rows: Bag, aside: Quarantine) -> Bag:
        return Change(aside.rows, MemoryBag.empty(self.schema)).applied_to(rows)

    def report(self) -> InputReport:
        result = self.comparison
        if result is None or result.since is None:
            return InputReport(self.name, None, self.entry.version, None, len(self._rows), 0, len(self.aside.rows))
        counts = len(result.change.inserts), len(result.change.deletes), len(self.aside.rows)
        return InputReport(self.name, result.since.version, self.entry.version, result.mode, *counts)


def examine(inputs: Collection[Input], *, from_change: bool) -> None:
    """A row that is set aside makes orphans of those that refer to it, and they of others."""
    if from_change and not any(source.has_moved for source in inputs):
        for source in inputs:
            source.set_aside(source.was_aside)
        return
    for source in inputs:
        source.examine(from_change=from_change)
    by_name = {source.name.lower(): source for source in inputs}
    while sum(source.examine_references(lambda name: by_name[name.lower()].admitted) for source in inputs):
        pass
