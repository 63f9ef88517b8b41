"""Making a source's next version: from a batch, from a whole delivery, or from an earlier version."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

import pyarrow as pa

from sverify_cli.compare.difference import net_change
from sverify_cli.compare.drift import Drift, text_samples
from sverify_cli.errors import Refused
from sverify_cli.events import notice
from sverify_cli.formats.delivery import Delivery
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.read import read_rows, table_rows
from sverify_cli.formats.target import Target
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.locations.locate import locate, require_stdin_once
from sverify_cli.operations.results import Changes, WriteResult
from sverify_cli.operations.write.attempt import Attempt
from sverify_cli.operations.write.batch import Batch, BatchFiles, load_batch
from sverify_cli.operations.write.line_matcher import LineMatcher
from sverify_cli.parallel import meanwhile
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.change import Change
from sverify_cli.rows.stream import Rows, Stream
from sverify_cli.rows.types import require_columns
from sverify_cli.store.entry import Contents, Entry
from sverify_cli.store.layouts import layout_of
from sverify_cli.store.names import Wanted
from sverify_cli.store.staging import Staged
from sverify_cli.store.transaction import Transaction
from sverify_cli.words import FilePath, as_list

_SHOWING_ROWS = ("repeated-key", "rule-broken")


class Write(Attempt):
    def apply(self, given: Changes | BatchFiles) -> WriteResult:
        # A key changes what a batch's other parts mean, so a standing one applies only where one is needed.
        with self._locked(with_key=isinstance(given, BatchFiles) and bool(given.upserts)) as (write, transaction):
            return write._apply(transaction, given)

    def replace(
        self, given: pa.Table | Delivery, *, may_create: bool = False, must_create: bool = False
    ) -> WriteResult:
        with self._locked(with_key=must_create) as (write, transaction):
            if must_create and transaction.head is not None:
                raise Refused(f"the table {self.table.name} already exists. Choose another name.", "name-taken")
            if not (may_create or must_create):
                self._existing(transaction)
            return write._replace(transaction, given)

    def restore(self, version: Wanted) -> WriteResult:
        """The new entry names the old version's files, so nothing is copied."""
        with self._locked(with_key=False) as (write, transaction):
            return write._restore(transaction, version)

    def _apply(self, transaction: Transaction, given: Changes | BatchFiles) -> WriteResult:
        def batch_for(entry: Entry) -> Batch:
            return load_batch(given, layout_of(entry.contents), self._options_at(entry), self.guards)

        head = self._existing(transaction)
        if (earlier := self._earlier_attempt(head)) and earlier.batch == batch_for(earlier).identity:
            return self._unchanged(earlier)
        self._check_early(head)
        before, batch = self.table.rows(head), batch_for(head)
        change = batch.resolve(self.table.name, before, self.guards)
        if self.guards.if_changed and not change:
            return self._unchanged(head)
        self._next_version(head)
        after = change.applied_to(before)
        if isinstance(given, BatchFiles) and not self._options_at(head).all_text:
            drift = Drift(self.table.name, before, change, after)
            declared = require_columns(self.options.types, before.schema.names, "--type")
            self._tell(drift.notices(text_samples(change.inserts, declared), is_batch=True), given.findings)
        self._check_outcome(head, change, after)
        staged = transaction.stage_change(head.contents, change, after)
        # A batch's options describe that batch; only whole deliveries teach the source how its files look.
        return self._commit(transaction, "apply", staged.contents, change, change=staged.change, batch=batch.identity)

    def _replace(self, transaction: Transaction, given: pa.Table | Delivery) -> WriteResult:
        head, any_order = transaction.head, self.guards.any_order
        findings = given.findings if isinstance(given, Delivery) else Findings()
        if earlier := self._earlier_attempt(head):
            with findings.reading(self.options):
                again = self._rows(given, earlier, findings).feed(transaction.stage_replacement)
            if again.contents.digest == earlier.contents.digest:
                return self._unchanged(earlier)
        self._check_early(head)
        with findings.reading(self.options, strict=self.guards.strict):
            rows = self._rows(given, head, findings)
            # Messages show rows in the delivery's order, which the shortcut does not keep under --any-order.
            may_warn = any_order and self.settings.odcs
            shortcut = None if may_warn else LineMatcher.of(self.table, head, rows, any_order=any_order)
            if (staged := shortcut.stage() if shortcut else None) is None:
                is_change_likely = shortcut is not None and shortcut.expects_change()
                staged = rows.feed(partial(transaction.stage_replacement, is_change_likely=is_change_likely))
        remembered = self._options_at(head).to_remember()
        if head and self.guards.if_changed and self._is_same(head, staged.contents):
            if remembered != head.read_options:
                notice(f"no version was made, so {self.table.name} does not remember the new read options.")
            return self._unchanged(head)
        try:
            before, change = self._judged(head, staged, rows, findings)
        except Refused as refusal:
            if staged.recognised and any_order and refusal.code in _SHOWING_ROWS:
                self._judged(head, rows.feed(transaction.stage_replacement), rows, findings)
            raise
        if head is None and self.settings.key:
            key = require_columns(self.settings.key, staged.rows.schema.names, "--key")
            transaction.keep_settings(replace(self.settings, key=key).stored())
        stored = transaction.settle(staged, before, change, any_order=any_order)
        lesson = shortcut.lesson(staged, stored.contents, len(change)) if shortcut and not self.guards.dry_run else None
        more = {"change": stored.change, "read_options": remembered | findings.learned}
        with meanwhile(lesson.prepare) if lesson else nullcontext():  # A commit mostly waits for the disk.
            result = self._commit(transaction, "replace" if head else "init", stored.contents, change, **more)
        del staged, stored, before, change  # Their indexes are large.
        if lesson:
            lesson.store(self.table)
        return result

    def _judged(self, head: Entry | None, staged: Staged, rows: Rows, findings: Findings) -> tuple[Bag, Change]:
        """The current rows and the delivery's change to them, if every guard allows it."""
        self._next_version(head)
        if head is not None:
            self.guards.check_delivery(self.table.name, head, staged.contents)
        self.guards.check_unique_key(staged.rows, "the new rows")
        before = MemoryBag.empty(staged.rows.schema) if head is None else self.table.rows(head)
        change = staged.recognised.change if staged.recognised else net_change(before, staged.rows)
        if isinstance(rows, TypedRows) and not self._options_at(head).all_text:
            drift = Drift(self.table.name, before, change, staged.rows)
            self._tell(drift.notices(rows.text_samples(), is_batch=False), findings)
        self._check_outcome(head, change, staged.rows)
        return before, change

    def _restore(self, transaction: Transaction, version: Wanted) -> WriteResult:
        head = self._existing(transaction)
        self._check_early(head)
        wanted = self.table.log.at(version, head)
        self.table.check(wanted)
        change = net_change(self.table.rows(head), after := self.table.rows(wanted))
        self._check_outcome(head, change, after)
        message = self.message or f"restored v{wanted.version}"
        return self._commit(transaction, "restore", wanted.contents, change, message=message)

    def _rows(self, given: pa.Table | Delivery, like: Entry | None, findings: Findings) -> Rows:
        guards = self.guards
        target = (
            Target(layout_of(like.contents), guards.allow_schema_change, guards.allow_new_columns) if like else Target()
        )
        if isinstance(given, Delivery):
            return read_rows(given, target, self._options_at(like))
        # A table in memory has the types that its caller chose, so only what names columns applies to it.
        options = ReadOptions(
            rename=self.options.rename, drop=self.options.drop, fill_missing=self.options.fill_missing
        )
        if options.reshapes or (target.may_grow and not target.may_change):
            return table_rows(given, "the new table", target, options, findings)
        return Stream.of_table(given)

    def _is_same(self, head: Entry, contents: Contents) -> bool:
        same_policy = self.on_violation in (None, head.on_violation or "error")
        return same_policy and contents.digest == head.contents.digest


def arrow_table(table: object) -> pa.Table:
    if not isinstance(table, pa.Table):
        raise TypeError(f"expected a pyarrow.Table, not {type(table).__name__}")
    return table


def opened(rows: pa.Table | FilePath | Sequence[FilePath]) -> AbstractContextManager[pa.Table | Delivery]:
    """A pipe is drained here, before the table's lock is taken."""
    if not isinstance(rows, str | os.PathLike | list | tuple):
        return nullcontext(arrow_table(rows))
    if not all(isinstance(path, str | os.PathLike) for path in as_list(rows)):
        raise TypeError("expected a pyarrow.Table, a path or a list of paths")
    require_stdin_once(as_list(rows))
    return nullcontext(Delivery([locate(path) for path in as_list(rows)]))
