"""Which rows of an input are set aside. That depends on its current rows alone, never on how they arrived."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.contracts.lineage import recorded_entries
from sverify_cli.contracts.record import Contract
from sverify_cli.errors import NotFound, UsageError, listed
from sverify_cli.operations.read import TableRows
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.keyed import paired_rows, repeated_rows
from sverify_cli.rules.check import Outcome
from sverify_cli.rules.model import References, Rule, Unique
from sverify_cli.store.data_files import parse_layout, schema_of
from sverify_cli.store.entry import Entry
from sverify_cli.store.table import DiskTable, Table

RULES_COLUMN, SINCE_COLUMN = "_rules", "_since"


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
        later = Unique | References
        broken = [(str(each.rule), each.offenders) for each in outcomes if not isinstance(each.rule, later)]
        aside = np.unique(np.concatenate([np.empty(0, np.int64), *(positions for _, positions in broken)]))
        for each in outcomes:
            if isinstance(each.rule, Unique):
                suspects = np.setdiff1d(each.offenders, aside)
                clashing = suspects[_clashes(rows.select(suspects).loaded(), each.rule.columns)]
                broken.append((str(each.rule), clashing))
                aside = np.union1d(aside, clashing)
        for each in outcomes:
            if isinstance(each.rule, References):
                broken.append((str(each.rule), each.offenders))
                aside = np.union1d(aside, each.offenders)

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
        for name, values in ((RULES_COLUMN, self.rules), (SINCE_COLUMN, pa.array(self.since, pa.int64()))):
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
    rows = MemoryBag(_set_aside(view, entry, _choose_input(view.name, entry, source)).as_table())
    return TableRows(view.name, entry, rows, rows.schema)


def _set_aside(view: DiskTable, entry: Entry, source: str) -> Quarantine:
    if source in entry.quarantines:
        return Quarantine.stored(view, entry, source)
    if source in entry.input_layouts:
        return Quarantine.empty(parse_layout(entry.input_layouts[source]))
    # An entry without the input's columns: they are known only while it exists.
    read = recorded_entries(Contract.from_record(entry.contract or {}), view.project).get(source)
    return Quarantine.empty(schema_of(read.contents) if read else pa.schema([]))


def _choose_input(view: str, entry: Entry, source: str | None) -> str:
    if entry.contract is None:
        raise UsageError(f"{view} is a source. Rows are set aside by the views that read it: name one of those.")
    inputs = entry.inputs
    if source is not None and source not in inputs:
        raise NotFound(f"{view} does not read {source!r}. Its inputs are {listed(inputs)}.", "no-table")
    if source is None and (len(entry.quarantines) > 1 or not inputs):
        raise UsageError(
            f"{view} has set aside rows of {listed(entry.quarantines) or 'no input'}.", hint="Choose with --source."
        )
    return source or str(next(iter(entry.quarantines or inputs)))
