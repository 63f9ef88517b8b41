"""What every write to a source shares: the lock, the guards and the commit.

Guards are judged in a fixed order: `idempotent`, `expect_version`, `if_changed`, the version's order, then the rest.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Self, get_args

from sverify_cli.compare.difference import describe_schema_change
from sverify_cli.errors import Damaged, NotFound, Refused, UsageError, listed
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.options import ReadOptions
from sverify_cli.operations.descriptions import Settings
from sverify_cli.operations.results import WriteResult
from sverify_cli.operations.write.guards import Guards
from sverify_cli.operations.write.standing import check_standing_key, guards_under, naming_settings
from sverify_cli.operations.write.succession import next_as_of, next_version
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.change import Change
from sverify_cli.rows.types import require_columns
from sverify_cli.rules.check import tables_beside
from sverify_cli.store.entry import Contents, Entry, Operation
from sverify_cli.store.moments import parse_moment
from sverify_cli.store.names import require_version
from sverify_cli.store.table import Table
from sverify_cli.store.transaction import Transaction
from sverify_cli.words import Policy, as_list


@dataclass(frozen=True)
class Attempt:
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
