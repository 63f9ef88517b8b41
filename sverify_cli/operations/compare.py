"""The difference between two versions of a table, from its stored changes where it has them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa

from sverify_cli.compare.difference import Difference
from sverify_cli.rows.bag import MemoryBag, projected
from sverify_cli.rows.change import Change
from sverify_cli.store.entry import Entry
from sverify_cli.store.layouts import layout_of
from sverify_cli.store.table import Table

Mode = Literal["unchanged", "applied", "replaced"]


@dataclass(frozen=True)
class Comparison:
    since: Entry | None
    """None stands for the start: no rows at all."""
    until: Entry
    difference: Difference

    @property
    def change(self) -> Change:
        return self.difference.change

    @property
    def schema_change(self) -> str | None:
        return self.difference.schema_change

    @property
    def mode(self) -> Mode:
        if self.since is None or self.until.replaced_at > self.since.sequence:
            return "replaced"
        return "unchanged" if self.since.sequence == self.until.sequence else "applied"

    @property
    def layout(self) -> pa.Schema:
        """Deleted rows may not fit the newer layout, so it is used only if the older one is the same."""
        layout, schema = layout_of(self.until.contents), self.change.inserts.schema
        is_stable = self.since is None or self.mode == "applied" or layout == layout_of(self.since.contents)
        return projected(layout, schema.names) if is_stable else schema


def compare(table: Table, since: Entry | None, until: Entry, ignore: Sequence[str] = ()) -> Comparison:
    if since is None:
        rows = table.rows(until)
        difference = Difference.of(Change(MemoryBag.empty(rows.schema), rows))
    elif since.contents.schema == until.contents.schema:
        difference = Difference.of(table.change(since, until))
    else:
        difference = Difference.between(table.rows(since), table.rows(until))
    return Comparison(since, until, difference.ignoring(ignore))
