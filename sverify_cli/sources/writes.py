"""Making a source's next version.

Guards are judged in a fixed order: `idempotent`, `expect_version`, `if_changed`, the version's order, then the rest.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Self, get_args

import pyarrow as pa

from sverify_cli.contracts.check import tables_beside
from sverify_cli.diff.difference import net_change
from sverify_cli.diff.drift import Drift, text_samples
from sverify_cli.diff.schema_change import describe_schema_change
from sverify_cli.errors import Damaged, NotFound, Refused, UsageError, listed
from sverify_cli.events import notice
from sverify_cli.formats.delivery import Delivery
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.read import read_rows, table_rows
from sverify_cli.formats.target import Target
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.locations.locate import locate, require_stdin_once
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.change import Change
from sverify_cli.rows.stream import Rows, Stream
from sverify_cli.rows.types import require_columns
from sverify_cli.sources.batch import Batch, BatchFiles, load_batch
from sverify_cli.sources.descriptions import Settings
from sverify_cli.sources.guards import Guards
from sverify_cli.sources.results import Changes, WriteResult
from sverify_cli.sources.standing import check_standing_key, guards_under, naming_settings
from sverify_cli.sources.succession import next_as_of, next_version
from sverify_cli.store.entry import Contents, Entry, Operation
from sverify_cli.store.layouts import layout_of
from sverify_cli.store.moments import parse_moment
from sverify_cli.store.names import Wanted, require_version
from sverify_cli.store.table import Table
from sverify_cli.store.transaction import Transaction
from sverify_cli.words import FilePath, Policy, as_list


@dataclass(frozen=True)
class Write:
    """One attempt to write a table."""

    table: Table
    version: int | None = None
    guards: Guards = field(default_factory=Guards)
    options: ReadOptions = field(default_factory=ReadOptions)
    message: str | None = None
    on_violation: Policy | None = None
    as_of: datetime | None = None
    settings: Settings = field(default_factory=Settings)
    """Those to give a new source. Once the lock is held they are the table's, and `guards` includes them."""

    @classmethod
    def of(
        cls,
        table: Table,
        version: int | None,
        guards: Guards | None,
        options: ReadOptions | None,
        message: str | None,
        on_violation: Policy | None = None,
        time: str | datetime | None = None,
        standing_key: Sequence[str] = (),
    ) -> Self:
        as_of = None if time is None else parse_moment(time)
        settings = Settings(key=as_list(standing_key))
        return cls(table, version, guards or Guards(), options or ReadOptions(), message, on_violation, as_of, settings)

    def __post_init__(self) -> None:
        if self.version is not None:
            object.__setattr__(self, "version", require_version(self.version))
        elif self.guards.idempotent:
            raise UsageError("--idempotent needs --version N, to know which version a rerun should find.")
        if self.on_violation not in (None, *get_args(Policy)):
            raise UsageError(f"on_violation must be one of {listed(get_args(Policy))}, not {self.on_violation!r}.")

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
        head = transaction.head
        findings = given.findings if isinstance(given, Delivery) else Findings()
        if earlier := self._earlier_attempt(head):
            with findings.reading(self.options):
                again = self._rows(given, earlier, findings).feed(transaction.stage_replacement)
            if again.contents.digest == earlier.contents.digest:
                return self._unchanged(earlier)
        self._check_early(head)
        with findings.reading(self.options, strict=self.guards.strict):
            rows = self._rows(given, head, findings)
            staged = rows.feed(transaction.stage_replacement)
        remembered = self._options_at(head).to_remember()
        if head and self.guards.if_changed and self._is_same(head, staged.contents):
            if remembered != head.read_options:
                notice(f"no version was made, so {self.table.name} does not remember the new read options.")
            return self._unchanged(head)
        self._next_version(head)
        if head is not None:
            self.guards.check_delivery(self.table.name, head, staged.contents)
        self.guards.check_unique_key(staged.rows, "the new rows")
        before = MemoryBag.empty(staged.rows.schema) if head is None else self.table.rows(head)
        change = net_change(before, staged.rows)
        if isinstance(rows, TypedRows) and not self._options_at(head).all_text:
            drift = Drift(self.table.name, before, change, staged.rows)
            self._tell(drift.notices(rows.text_samples(), is_batch=False), findings)
        self._check_outcome(head, change, staged.rows)
        if head is None and self.settings.key:
            key = require_columns(self.settings.key, staged.rows.schema.names, "--key")
            transaction.keep_settings(replace(self.settings, key=key).stored())
        staged = transaction.settle(staged, before, change, any_order=self.guards.any_order)
        return self._commit(
            transaction,
            "replace" if head else "init",
            staged.contents,
            change,
            change=staged.change,
            read_options=remembered | findings.learned,
        )

    def _restore(self, transaction: Transaction, version: Wanted) -> WriteResult:
        head = self._existing(transaction)
        self._check_early(head)
        wanted = self.table.log.at(version, head)
        self.table.check(wanted)
        change = net_change(self.table.rows(head), after := self.table.rows(wanted))
        self._check_outcome(head, change, after)
        message = self.message or f"restored v{wanted.version}"
        return self._commit(transaction, "restore", wanted.contents, change, message=message)

    @contextmanager
    def _locked(self, *, with_key: bool) -> Iterator[tuple[Self, Transaction]]:
        """Yields this write under the table's standing settings."""
        with self.table.transaction(dry_run=self.guards.dry_run) as transaction:
            if transaction.head is not None and transaction.head.kind == "view":
                raise Refused(f"{self.table.name} is a view: only `sverify-cli refresh` writes it.", "is-a-view")
            settings = self.settings if transaction.head is None else Settings.of(self.table.log)
            guards = guards_under(settings, self.guards, with_key=with_key)
            with naming_settings(self.table.name, settings) if transaction.head else nullcontext():
                yield replace(self, guards=guards, settings=settings), transaction

    def _check_outcome(self, head: Entry | None, change: Change, after: Bag) -> None:
        key = self.settings.key
        if list(self.guards.key) != key:  # The write's own key has been checked.
            key = key if head else require_columns(key, after.schema.names, "--key")
            check_standing_key(self.table.name, key, after, may_repeat=bool(change.inserts))
        guards = replace(self.guards, key=self.guards.key or key)
        guards.check_outcome(self.table.name, head, change, after, tables_beside(self.table, after))
        if self.settings.odcs:
            from sverify_cli.contracts.odcs.guard import require_guard

            require_guard(self.settings.odcs, self.table, after)

    def _existing(self, transaction: Transaction) -> Entry:
        if transaction.head is None:
            raise NotFound(f"{self.table.name} was dropped.", "no-table")
        return transaction.head

    def _options_at(self, entry: Entry | None) -> ReadOptions:
        return self.options.over(entry.read_options if entry else {})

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

    def _tell(self, notices: Iterable[str], findings: Findings) -> None:
        with suppress(Damaged):  # A new version may be what mends the table.
            for text in notices:
                findings.note(text, text)
        findings.tell(strict=self.guards.strict)

    def _earlier_attempt(self, head: Entry | None) -> Entry | None:
        if head is None or self.version is None or not self.guards.idempotent:
            return None
        return self.table.log.find(self.version, head)

    def _check_early(self, head: Entry | None) -> None:
        """What can be refused before a large file is read."""
        self.guards.check_expected_version(self.table.name, head)
        if not self.guards.if_changed:
            self._next_version(head)

    def _is_same(self, head: Entry, contents: Contents) -> bool:
        same_policy = self.on_violation in (None, head.on_violation or "error")
        return same_policy and contents.digest == head.contents.digest

    def _next_version(self, head: Entry | None) -> int:
        return next_version(self.table.name, head, self.version, is_rerun=self.guards.idempotent)

    def _unchanged(self, entry: Entry) -> WriteResult:
        contents = entry.contents
        return WriteResult(
            self.table.name, "unchanged", entry.version, entry.version, contents.digest, contents.rows, 0, 0
        )

    def _commit(
        self, transaction: Transaction, operation: Operation, contents: Contents, net: Change, **more: Any
    ) -> WriteResult:
        head = transaction.head
        draft = Entry(
            operation,
            self._next_version(head),
            contents,
            inserted=len(net.inserts),
            deleted=len(net.deletes),
            message=self.message,
            as_of=next_as_of(self.table.name, head, self.as_of),
            on_violation=self.on_violation or (head.on_violation if head else None),
            read_options=head.read_options if head else {},
            schema_change=describe_schema_change(head.contents.types, contents.types) if head else None,
        )
        if not self.guards.dry_run:
            transaction.commit(replace(draft, **more), swaps_table=operation != "apply")
        return WriteResult(
            self.table.name,
            "dry-run" if self.guards.dry_run else "committed",
            draft.version,
            head.version if head else None,
            contents.digest,
            contents.rows,
            draft.inserted,
            draft.deleted,
            draft.schema_change,
        )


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
