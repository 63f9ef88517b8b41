"""One input of a refresh: how it moved since the view last read it, and which of its rows break the view's rules."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.contracts.lineage import is_other_table, recorded_entries
from sverify_cli.contracts.record import Contract
from sverify_cli.errors import Collected, NotFound, UsageError, listed
from sverify_cli.operations.read import Comparison, Mode, TableRows, compare
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.change import Change, paired_rows, repeated_rows
from sverify_cli.rules.check import Outcome, Tables, check, explain_broken
from sverify_cli.rules.model import References, Rule, Unique
from sverify_cli.store.data_files import parse_layout, schema_of
from sverify_cli.store.entry import Entry
from sverify_cli.store.table import DiskTable, Table
from sverify_cli.words import Policy


@dataclass(frozen=True)
class Quarantine:
    rows: MemoryBag
    rules: pa.Array
    """Those that each row breaks."""
    since: Ints
    """The input's version at which each row was set aside."""

    @classmethod
    def empty(cls, schema: pa.Schema) -> Self:
        return cls(MemoryBag.empty(schema), pa.array([], pa.string()), np.empty(0, np.int64))

    @classmethod
    def of(cls, rows: Bag, outcomes: Sequence[Outcome[Rule]], version: int, earlier: "Quarantine") -> Self:
        """The rows that break a row rule; for each `unique` in turn, the clashes among those left; then the orphans."""
        broken: list[tuple[Rule, Ints]] = []
        aside = np.empty(0, np.int64)
        for each in sorted(outcomes, key=lambda each: {Unique: 1, References: 2}.get(type(each.rule), 0)):
            positions = each.offenders
            if isinstance(each.rule, Unique):
                suspects = np.setdiff1d(positions, aside)
                positions = suspects[_clashes(rows.select(suspects).loaded(), each.rule.columns)]
            broken.append((each.rule, positions))
            aside = np.union1d(aside, positions)

        names = [pc.if_else(np.isin(aside, positions), f"; {rule}", "") for rule, positions in broken]
        held = rows.select(aside).loaded()
        since = np.full(len(held), version)
        if earlier.rows.schema == held.schema:
            before, now = paired_rows(earlier.rows, held)
            since[now] = earlier.since[before]
        return cls(held, pc.utf8_slice_codeunits(pc.binary_join_element_wise(*names, ""), 2), since)

    @classmethod
    def stored(cls, view: Table, entry: Entry, source: str) -> Self:
        contents = entry.quarantines[source]
        table = view.open(contents.snapshot, schema_of(contents), entry).table()
        *own, rules, since = table.column_names
        return cls(MemoryBag(table.select(own)), table[rules].combine_chunks(), table[since].to_numpy())

    def as_table(self) -> pa.Table:
        """The two notes come last. Their names gain underscores if the input has columns of those names."""
        table = self.rows.table()
        for name, values in (("_rules", self.rules), ("_since", pa.array(self.since, pa.int64()))):
            while name in table.column_names:
                name = f"_{name}"
            table = table.append_column(name, values)
        return table


def _clashes(rows: MemoryBag, key: Sequence[str]) -> Ints:
    """All rows that share the key with a different row, and all copies but the first of any other."""
    is_copy = rows.index.later_copies()
    firsts = rows.index.rows(~is_copy)
    return np.union1d(rows.index.rows(is_copy), firsts[repeated_rows(rows.select(firsts), key)])


def quarantined_rows(view: DiskTable, entry: Entry, source: str | None) -> TableRows:
    """What a version of a view has set aside of one input."""
    if entry.contract is None:
        raise UsageError(f"{view.name} is a source, which sets no rows aside.", hint="Name a view that reads it.")
    if source is None and (len(entry.quarantines) > 1 or not entry.inputs):
        having = listed(entry.quarantines) or "no input"
        raise UsageError(f"{view.name} has set aside rows of {having}.", hint="Choose with --source.")
    if (source := source or next(iter(entry.quarantines or entry.inputs))) not in entry.inputs:
        raise NotFound(f"{view.name} does not read {source!r}.", "no-table", hint=f"It reads {listed(entry.inputs)}.")
    if source in entry.quarantines:
        aside = Quarantine.stored(view, entry, source)
    elif source in entry.input_layouts:
        aside = Quarantine.empty(parse_layout(entry.input_layouts[source]))
    else:  # An entry without the input's columns: they are known only while it exists.
        read = recorded_entries(Contract.from_record(entry.contract), view.project).get(source)
        aside = Quarantine.empty(schema_of(read.contents) if read else pa.schema([]))
    rows = MemoryBag(aside.as_table())
    return TableRows(view.name, entry, rows, rows.schema)


@dataclass(frozen=True)
class InputReport:
    """How one input of a view moved."""

    name: str
    since: int | None
    """None if the input was read whole, with no earlier version to compare."""
    until: int
    mode: Mode | None
    inserted: int
    deleted: int
    quarantined: int

    def __str__(self) -> str:
        span = f"v{self.since}→v{self.until}"
        if self.mode is None:
            line = f"{self.name}@v{self.until}: {self.inserted} row(s), read in full"
        elif self.mode == "unchanged":
            line = f"{self.name}@v{self.until}: unchanged"
        else:
            origin = "as applied to" if self.mode == "applied" else "from comparing"
            counts = f"{self.inserted} insert(s), {self.deleted} delete(s)"
            line = f"{self.name}@{span}: {counts}; Δ {origin} {self.name} {span}"
        return line + (f"; {self.quarantined} row(s) in quarantine" if self.quarantined else "")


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
        self._last_read: Entry | None = None
        self.comparison: Comparison | None = None
        """With the version that the view was made from, if there is one to compare with."""
        self._was_aside = self.aside = Quarantine.empty(self.schema)
        self.admitted: Bag = self._rows
        """What the query sees: the input without the rows that are set aside."""
        self._examined: Bag = self._rows
        self._outcomes: list[Outcome[Rule]] = []

    def link(self, view: Table, head: Entry, recorded: Contract) -> str | None:
        """Find the version that the view last read. Gives the reason if there is no change from it to follow."""
        name = self.name
        if name not in recorded.sources or is_other_table(recorded, name, self.entry):
            return f"{name} was made anew"
        self._last_read = self._table.log.find(recorded.sources[name], self.entry)
        if name in head.quarantines:
            self._was_aside = Quarantine.stored(view, head, name)
        if self._last_read is not None:
            with suppress(Collected):
                self.comparison = compare(self._table, self._last_read, self.entry)
        if self.comparison is None:
            return f"{name}@v{recorded.sources[name]} was collected"
        if self.comparison.schema_change:
            return f"the schema of {name} changed"
        return None if head.policies[name] == self.policy else f"the policy for {name} changed"

    @property
    def has_moved(self) -> bool:
        return self._last_read != self.entry

    @cached_property
    def _change(self) -> Change:
        assert self.comparison is not None
        return self.comparison.change.loaded()

    def examine(self, *, from_change: bool) -> None:
        """Check its own rules. With `from_change`, every row that the view has let through is known to meet them."""
        is_row_by_row = not self._references and not any(isinstance(rule, Unique) for rule in self._requires)
        if from_change and not self.has_moved and not self._references:
            self.keep_verdict()
            return
        if from_change and self._requires and is_row_by_row:
            returning = Change(MemoryBag.empty(self.schema), self._was_aside.rows)
            self._examined = Change.sum([returning, self._change]).inserts
        self._judge(check(self._examined, self._requires))

    def keep_verdict(self) -> None:
        """Set aside the same rows as last time."""
        self._set_aside(self._was_aside)

    def examine_references(self, tables: Tables) -> bool:
        """Whether that has set more rows aside."""
        count = len(self.aside.rows)
        if self._references:
            self._judge([*self._outcomes[: len(self._requires)], *check(self._rows, self._references, tables)])
        return len(self.aside.rows) > count

    def _judge(self, outcomes: list[Outcome[Rule]]) -> None:
        self._outcomes = outcomes
        if self.policy == "quarantine" and self.is_broken and not self.lacks_column:
            self._set_aside(Quarantine.of(self._examined, outcomes, self.entry.version, self._was_aside))

    def _set_aside(self, aside: Quarantine) -> None:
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
        assert self._last_read is not None
        return self._without(self._table.rows(self._last_read), self._was_aside)

    @cached_property
    def admitted_change(self) -> Change:
        """From `admitted_before` to `admitted`, once all inputs have been examined."""
        if not self.aside.rows and not self._was_aside.rows:
            return self._change
        return Change.sum([self._change, Change(self.aside.rows, self._was_aside.rows)])

    def _without(self, rows: Bag, aside: Quarantine) -> Bag:
        return Change(aside.rows, MemoryBag.empty(self.schema)).applied_to(rows)

    def report(self) -> InputReport:
        result = self.comparison
        if result is None or result.since is None:
            return InputReport(self.name, None, self.entry.version, None, len(self._rows), 0, len(self.aside.rows))
        counts = len(result.change.inserts), len(result.change.deletes), len(self.aside.rows)
        return InputReport(self.name, result.since.version, self.entry.version, result.mode, *counts)


def admitted(inputs: Mapping[str, Input]) -> dict[str, Bag]:
    return {name: source.admitted for name, source in inputs.items()}


def examine(inputs: Collection[Input], *, from_change: bool) -> None:
    """A row that is set aside makes orphans of those that refer to it, and they of others."""
    for source in inputs:
        source.examine(from_change=from_change)
    by_name = {source.name.lower(): source for source in inputs}
    while sum(source.examine_references(lambda name: by_name[name.lower()].admitted) for source in inputs):
        pass
