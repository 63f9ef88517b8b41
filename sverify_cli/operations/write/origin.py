"""Where a write's rows come from. Each kind of origin turns what it was given into a proposal."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from sverify_cli.compare.difference import Recast, net_change
from sverify_cli.connectors.lookup import as_input
from sverify_cli.events import notice
from sverify_cli.formats.delivery import Delivery
from sverify_cli.formats.findings import Findings, RejectedKeys
from sverify_cli.formats.options import ReadOptions
from sverify_cli.locations.parts import Receipt
from sverify_cli.operations.settings import Guards, Settings
from sverify_cli.operations.write.delivery_guards import Delivered
from sverify_cli.rows.bag import Bag, MemoryBag, Stream
from sverify_cli.rows.buffers import Ints, all_but
from sverify_cli.rows.change import Change, rows_with_keys
from sverify_cli.rows.types import plain_schema
from sverify_cli.store.commit import Commit
from sverify_cli.store.entry import Entry, Input, Operation, named_input
from sverify_cli.store.names import VersionSpec
from sverify_cli.store.proposal import Proposal
from sverify_cli.store.table import Table
from sverify_cli.words import as_unicode


@dataclass
class Write:
    """One write, while it holds the table's lock."""

    table: Table
    commit: Commit
    guards: Guards
    """Its own, together with the table's standing settings."""
    settings: Settings

    # What its origin finds out:
    details: dict[str, Any] = field(default_factory=dict)
    """More for the log entry."""
    checked_key: Sequence[str] = ()
    """A key that the change is known not to repeat."""
    delivered: Delivered | None = None

    @property
    def head(self) -> Entry | None:
        return self.commit.head

    @cached_property
    def before(self) -> Bag:
        """The current rows. They are opened once, so that their index is loaded once."""
        assert self.head is not None
        return self.table.rows(self.head)

    @property
    def key(self) -> Sequence[str]:
        return self.guards.key or self.settings.key

    def changing(self, layout: pa.Schema, find_change: Callable[[Bag], Change]) -> Proposal:
        """Propose a change to the current rows, which first get the columns of `layout` if they lack some."""
        assert self.head is not None
        before, schema = self.before, plain_schema(layout)
        if before.schema == schema:
            return Proposal.of_change(self.head, before, find_change(before))
        widened = Recast(before, schema)
        rows = find_change(widened).applied_to(widened)
        staged = self.commit.write_rows(Stream(layout, rows.batches()))
        return Proposal.of_rows(staged, before, net_change(before, staged.rows))


class Origin(ABC):
    """A delivery, a batch, or an earlier version."""

    operation: Operation
    options = ReadOptions()
    receipts: Sequence[Receipt] = ()

    def open(self) -> None:  # noqa: B027
        """Drain pipes, before any lock is taken."""

    def inputs(self) -> list[Input]:
        return [Input(name=as_unicode(each.name), bytes=each.size, sha256=each.sha256) for each in self.receipts]

    def circumstances(self, write: Write) -> str | None:
        """All that decides, beside its files' bytes, which rows it gives. None if a reading cannot be spared."""
        return None

    @abstractmethod
    def propose(self, write: Write) -> Proposal: ...

    def has_made(self, write: Write, entry: Entry) -> bool:
        """Whether an entry is what an earlier run of this very write committed."""
        return False

    def options_at(self, entry: Entry | None) -> ReadOptions:
        """The read options that were given, over those that a version remembers."""
        return self.options.over(entry.read_options if entry else {})


def delivery_of(receipts: Sequence[Receipt], findings: Findings) -> Delivery:
    return Delivery([as_input(receipt.location) for receipt in receipts], findings, receipts)


def spared_rows(leaving: Bag, arriving: Bag, rejected: RejectedKeys) -> Ints:
    """A row that could not be read is no news of its key, so the stored row of that key stays."""
    replaced = rows_with_keys(leaving, MemoryBag(arriving.table(rejected.sure.schema.names)))
    vanishing = np.flatnonzero(all_but(replaced, len(leaving)))
    if len(spared := vanishing[rejected.rows_in(leaving.select(vanishing))]):
        notice(f"{len(spared):,} stored row(s) stay as they are, since the new rows of their keys could not be read.")
    return spared


@dataclass
class FromVersion(Origin):
    """An earlier version. The new entry names its files again, so nothing is copied."""

    version: VersionSpec
    message: str | None
    operation = "restore"

    def propose(self, write: Write) -> Proposal:
        table, head = write.table, write.head
        assert head is not None
        wanted = table.log.at(self.version, head)
        before, rows = write.before, table.rows(wanted)
        rows.check()
        write.details["message"] = self.message or f"restored v{wanted.version}"
        write.details["read_from"] = [named_input(f"{table.name}@v{wanted.version}")]
        return Proposal(wanted.contents, rows, before, net_change(before, rows), "stored")
