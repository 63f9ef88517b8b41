"""A proposal from a whole delivery, as `source init` and `replace` make it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path, PurePath

import numpy as np
import pyarrow as pa

from sverify_cli import __version__
from sverify_cli.compare.difference import Recast, common_schema, describe_schema_change, net_change
from sverify_cli.errors import Damaged, Refused
from sverify_cli.events import notice
from sverify_cli.formats.delivery import Delivery
from sverify_cli.formats.findings import Findings, RejectedKeys
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.read import read_rows, table_rows
from sverify_cli.formats.target import Target
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.locations.parts import Receipt
from sverify_cli.operations.settings import Guards
from sverify_cli.operations.write.delivery_guards import Delivered
from sverify_cli.operations.write.line_matcher import LineMatcher
from sverify_cli.operations.write.origin import Origin, Write, delivery_of, spared_rows
from sverify_cli.rows.bag import Bag, MemoryBag, Stream
from sverify_cli.rows.change import Change, rows_with_keys
from sverify_cli.rows.types import ConversionError, require_columns
from sverify_cli.rules.check import meets, rows_where
from sverify_cli.store import fs
from sverify_cli.store.data_files import layout_of
from sverify_cli.store.entry import Contents, Entry
from sverify_cli.store.proposal import Proposal, Staged, may_be_patched
from sverify_cli.values.render import row_lines


@dataclass(frozen=True)
class Slice:
    partition: Sequence[str] = ()
    where: str | None = None

    def __bool__(self) -> bool:
        return bool(self.partition) or self.where is not None

    def columns_in(self, rows: Bag) -> list[str]:
        return require_columns(self.partition, rows.schema.names, "--partition")

    def require_inside(self, delivered: Bag) -> None:
        self.columns_in(delivered)
        if self.where is not None and len(outside := np.flatnonzero(~meets(delivered, self.where))):
            raise Refused(
                f"{len(outside):,} row(s) of the delivery do not meet --where {self.where}, so nothing was changed:"
                + row_lines(delivered.select(outside)),
                "outside-slice",
                hint="Check that this is the right file, or widen the condition.",
            )

    def rows_of(self, table: Bag, delivered: Bag) -> Bag:
        """The table's rows that the delivered ones replace."""
        if self.where is not None:
            return rows_where(table, self.where)
        return table.select(rows_with_keys(table, MemoryBag(delivered.table(self.columns_in(table)))))


_NEWEST_ROWS = 1000


class FromDelivery(Origin):
    operation = "replace"

    def __init__(self, rows: pa.Table | list[Receipt], options: ReadOptions | None = None) -> None:
        self.options, self._findings = options or ReadOptions(), Findings()
        self._given: pa.Table | Delivery = rows
        if isinstance(rows, list):
            self.receipts = rows
        elif not isinstance(rows, pa.Table):
            raise TypeError(f"expected a pyarrow.Table, a path or a list of paths, not {type(rows).__name__}")

    def open(self) -> None:
        if not isinstance(self._given, pa.Table):
            self._given = delivery_of(self.receipts, self._findings)

    def circumstances(self, write: Write) -> str | None:
        """Only for a lone file that gets no notice, so that leaving it unread keeps nothing from the user."""
        given, head, guards = self._given, write.head, write.guards
        if not (head and isinstance(given, Delivery) and given.only_file and self._findings.is_silent):
            return None
        if self.options.rejects is not None or Slice(guards.partition, guards.where):
            return None
        kind = PurePath(given.only_file.label).suffixes[-2:]
        allowed = guards.allow_schema_change, guards.allow_new_columns, guards.strict
        options = self.options, sorted(head.read_options.items())
        return repr((__version__, kind, head.contents.arrow_schema, options, list(write.key), allowed))

    def has_made(self, write: Write, entry: Entry) -> bool:
        with self._findings.reading(self.options):
            again = self._rows(write, entry).feed(write.commit.write_rows)
        return again.contents.digest in (entry.contents.digest, entry.batch)

    def propose(self, write: Write) -> Proposal:
        head, table, guards = write.head, write.table, write.guards
        if head is None and isinstance(self._given, Delivery):
            write.commit.restrict(map(fs.access_to, self._local_files()))
        part = Slice(guards.partition, guards.where)
        with self._findings.reading(self.options, strict=guards.strict):
            rows = self._rows(write, head)
            may_match = not (part or self._may_be_cut(write))
            matcher = LineMatcher.of(table, head, rows, any_order=guards.any_order) if may_match else None
            proposal = matcher.propose() if matcher else None
            write_rows = partial(write.commit.write_rows, is_change_likely=bool(head and part))
            staged = Staged(proposal.contents, proposal.rows) if proposal else rows.feed(write_rows)
        write.details["read_options"] = self.options_at(head).to_remember() | self._findings.learned
        if head and not isinstance(self._given, Delivery):  # A reader refuses other columns by itself.
            _require_same_schema(head, staged.contents, guards)
        part.require_inside(staged.rows)
        rejected = self._findings.rejected_keys()
        if part or rejected:  # The table will not have just these rows, so a rerun is known by their digest.
            write.details["batch"] = staged.contents.digest
        if head and rejected:
            staged = _with_stored_rows(write, part, staged, rejected)
        if head and part:
            return self._of_slice(write, head, part, staged)
        proposal = proposal or _against_head(write, staged)
        before = staged.rows if not proposal.change else write.before if head else proposal.change.deletes
        self._describe(write, Delivered(before, staged.rows, proposal.change, bool(before), write.key))
        if matcher is None:
            return proposal
        return replace(proposal, around_commit=partial(matcher.leaving_lines, staged.rows, len(proposal.change)))

    def _of_slice(self, write: Write, head: Entry, part: Slice, staged: Staged) -> Proposal:
        def find_change(table: Bag) -> Change:
            replaced = part.rows_of(table, rows).loaded()
            change = Change.between(replaced, rows).loaded()
            needs_rows, partition = bool(replaced or part.partition), part.columns_in(table)
            newest = None if replaced else table.select(np.arange(max(len(table) - _NEWEST_ROWS, 0), len(table)))
            self._describe(write, Delivered(replaced, rows, change, needs_rows, write.key, partition, newest))
            return change

        rows, before = staged.rows.loaded(), write.before
        if common_schema(before, rows) != rows.schema:
            raise Refused(
                f"the rows outside the slice do not fit the new schema: "
                f"{describe_schema_change(head.contents.types, staged.contents.types)}.",
                "schema-change",
                hint="Change the schema with a whole delivery, after `source set --unset partition` if that is set.",
            )
        return write.changing(layout_of(staged.contents), find_change)

    def _local_files(self) -> Iterator[Path]:
        for location in (receipt.location for receipt in self.receipts):
            if location.path is not None and not location.is_stream:
                yield from (location.path, *(location.path.rglob("[!._]*") if location.path.is_dir() else ()))

    def _may_be_cut(self, write: Write) -> bool:
        """Under --any-order the line matcher does not keep which row came last."""
        if not isinstance(self._given, Delivery) or not write.guards.any_order or write.head is None:
            return False
        return self._given.ends_in_line_end is False and write.head.ends_in_line_end is not False

    def _describe(self, write: Write, delivered: Delivered) -> None:
        """Leave what the guards need to know, and what the next delivery's will."""
        if isinstance(given := self._given, Delivery):
            earlier = write.head.ends_in_line_end if write.head else None
            delivered = replace(
                delivered,
                is_read=True,
                partial=given.partial,
                ends_in_line_end=given.ends_in_line_end,
                earlier_ended_in_line_end=earlier,
                fills_unasked=self.options_at(write.head).fill_missing and not self.options.fill_missing,
            )
            # One file that lacks only its last line end does not switch the guard off, unless that is accepted.
            is_kept = earlier and given.ends_in_line_end is False and "cut" not in write.guards.accept
            write.details["ends_in_line_end"] = is_kept or given.ends_in_line_end
        write.delivered = delivered

    def _rows(self, write: Write, like: Entry | None) -> TypedRows | Stream:
        """The delivery, read in the types of a version."""
        guards, target = write.guards, Target(key=write.key, partition=write.guards.partition)
        if like:
            target = replace(
                target,
                layout=layout_of(like.contents),
                may_change=guards.allow_schema_change,
                may_grow=guards.allow_new_columns,
                rows=partial(write.table.rows, like),
            )
        if isinstance(self._given, Delivery):
            return read_rows(self._given, target, self.options_at(like))
        # A table in memory has the types that its caller chose, so only what names columns applies to it.
        options = ReadOptions(
            rename=self.options.rename, drop=self.options.drop, fill_missing=self.options.fill_missing
        )
        if options.reshapes or (target.may_grow and not target.may_change):
            return table_rows(self._given, "the new table", target, options, self._findings)
        return Stream.of_table(self._given)


def _require_same_schema(head: Entry, contents: Contents, guards: Guards) -> None:
    difference = describe_schema_change(head.contents.types, contents.types)
    if difference and not (guards.allow_schema_change or guards.allow_new_columns):
        raise Refused(
            f"the schema differs: {difference}.", "schema-change", hint="If this is meant, pass --allow-schema-change."
        )


def _with_stored_rows(write: Write, part: Slice, staged: Staged, rejected: RejectedKeys) -> Staged:
    stored = Recast(write.before, staged.rows.schema)
    try:
        replaced = part.rows_of(stored, staged.rows) if part else stored
        kept = replaced.select(spared_rows(replaced, staged.rows, rejected)).loaded()
    except ConversionError:
        raise Refused(
            "the stored rows of the rejected keys do not fit the delivery's new types.",
            "schema-change",
            hint="Mend the rejected rows, so that the schema changes with a whole delivery.",
        ) from None
    if not kept:
        return staged
    return write.commit.write_rows(Stream(layout_of(staged.contents), chain(staged.rows.batches(), kept.batches())))


def _against_head(write: Write, staged: Staged) -> Proposal:
    """What delivered rows change. They can take the place of damaged ones, wherever that change is known."""
    head, schema = write.head, staged.rows.schema
    if head is None:
        return Proposal.of_rows(staged, None, Change(MemoryBag.empty(schema), staged.rows))
    is_same = staged.contents.digest == head.contents.digest
    change = Change.none(schema) if is_same else net_change(write.before, staged.rows)
    keeps_order = (
        write.guards.any_order
        and staged.contents.schema == head.contents.schema
        and (is_same or may_be_patched(head.contents, len(staged.rows), len(change.inserts)))
    )
    try:
        proposal = Proposal.of_rows(staged, write.before, change)
        if is_same or keeps_order:
            write.before.check()
    except Damaged as error:
        notice(f"the previous version is damaged, but the new one does not need it: {error}")
        return Proposal.of_rows(staged, None, change)
    return proposal.in_stored_order(head) if keeps_order else proposal
