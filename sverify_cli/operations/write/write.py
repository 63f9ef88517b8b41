"""The path of every write to a source: make a proposal, check the guards, stage it, commit.

It leaves a record of its delivery: in the entry of its version or, if it made none, in the journal.
"""

import hashlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Literal, get_args

from sverify_cli.compare.difference import describe_schema_change
from sverify_cli.errors import Damaged, NotFound, Refused, UnreadableInput, UsageError, listed
from sverify_cli.events import notice
from sverify_cli.operations.dependents import defer
from sverify_cli.operations.settings import Guards, Settings
from sverify_cli.operations.write import guards as checks
from sverify_cli.operations.write.origin import Origin, Write
from sverify_cli.rows.change import Change, paired_rows
from sverify_cli.rows.types import require_columns
from sverify_cli.rules.check import RuleError
from sverify_cli.store import journal
from sverify_cli.store.commit import Commit, commit
from sverify_cli.store.entry import MAX_VERSION, Arrival, Entry
from sverify_cli.store.log import entry_file
from sverify_cli.store.names import now, parse_moment, require_version, stored_moment
from sverify_cli.store.proposal import Proposal
from sverify_cli.store.table import DiskTable, Table
from sverify_cli.words import Policy


@dataclass(frozen=True)
class WriteResult:
    """What a write did. `inserted` and `deleted` are net counts."""

    name: str
    status: Literal["committed", "unchanged", "dry-run"]
    version: int
    previous_version: int | None
    digest: str
    rows: int
    inserted: int
    deleted: int
    schema_change: str | None = None
    updated: int | None = None
    """How many of the deletes and inserts pair up by the key. None without one, and for a first version."""

    def __str__(self) -> str:
        if self.status == "unchanged":
            return f"{self.name}@v{self.version}: unchanged; {self.rows} row(s)"
        start = "" if self.previous_version is None else f"v{self.previous_version}→"
        counts = f"{self.inserted} insert(s), {self.deleted} delete(s)"
        if (updated := self.updated) is not None:
            counts = f"{self.inserted - updated} added, {updated} updated, {self.deleted - updated} removed"
        line = f"{self.name}@{start}v{self.version}: {counts}; {self.rows} row(s)"
        return line + (" (dry run: nothing was committed)" if self.status == "dry-run" else "")


def write(
    table: Table,
    origin: Origin,
    *,
    create: Literal["never", "if-missing", "only"] = "never",
    version: int | None = None,
    guards: Guards | None = None,
    message: str | None = None,
    on_violation: Policy | None = None,
    time: str | datetime | None = None,
) -> WriteResult:
    """The order of judgement is fixed: `idempotent`, `expect_version`, `if_changed`, the version, the other guards."""
    name, own = table.name, guards or Guards()
    as_of = None if time is None else parse_moment(time)
    version = None if version is None else require_version(version)
    if own.idempotent and version is None:
        raise UsageError("--idempotent needs --version N, to know which version a rerun should find.")
    if on_violation not in (None, *get_args(Policy)):
        raise UsageError(f"on_violation must be one of {listed(get_args(Policy))}, not {on_violation!r}.")

    record = Record(table, origin, as_of, dry_run=own.dry_run)
    with record.noting_refusal(), _opened(table, origin, own) as staged:
        head = _writable_head(name, staged, create)
        settings = Settings.of(table.log) if head else Settings()
        this = Write(table, staged, own.under(settings), settings)
        with checks.naming_settings(name, settings):
            earlier = table.log.find(version, head) if head and version is not None and own.idempotent else None
            if earlier and origin.has_made(this, earlier):
                record.note_unchanged(this, earlier.contents.digest)
                return _unchanged(name, earlier)
            checks.require_expected_version(name, head, own.expect_version)
            if not own.if_changed:
                _next_version(name, head, version, own)  # So that a large file is not read in vain.

            may_stay = own.if_changed and head and on_violation in (None, head.on_violation or "error")
            proposal = None if head and may_stay and record.shows_no_change(this, head) else origin.propose(this)
            for receipt in origin.receipts:
                receipt.require_unchanged()
            if proposal is None or (head and may_stay and _is_same(head, proposal)):
                assert head is not None
                if origin.operation == "replace" and origin.options_at(head).to_remember() != head.read_options:
                    notice(f"no version was made, so {name} does not remember the new read options.")
                record.note_unchanged(this, head.contents.digest)
                return _unchanged(name, head)
            if head and proposal.change:
                record.tell_if_seen(head)
            draft = Entry(
                origin.operation if head else "init",
                _next_version(name, head, version, own),
                proposal.contents,
                inserted=len(proposal.change.inserts),
                deleted=len(proposal.change.deletes),
                message=message,
                as_of=_next_as_of(name, head, as_of),
                on_violation=on_violation or (head.on_violation if head else None),
                read_options=head.read_options if head else {},
                ends_in_line_end=head.ends_in_line_end if head else None,
                schema_change=describe_schema_change(head.contents.types, proposal.contents.types) if head else None,
            )
            checks.check(this, proposal)
        updated, arrival = _updated(this, proposal.change), record.arrival(this, proposal.contents.digest)
        draft = replace(draft, updated=updated, read_from=origin.inputs(), arrival=arrival)

        if head is None and (
            first := Settings.first(own, require_columns(own.key, proposal.rows.schema.names, "--key"))
        ):
            staged.stage_settings(first)
        if not own.dry_run:
            staged.stage(proposal, replace(draft, **this.details), swaps_table=draft.operation != "apply")
    if not own.dry_run:
        defer(table, own.require)
    return WriteResult(
        name,
        "dry-run" if own.dry_run else "committed",
        draft.version,
        head.version if head else None,
        draft.contents.digest,
        draft.contents.rows,
        draft.inserted,
        draft.deleted,
        draft.schema_change,
        draft.updated,
    )


def _opened(table: Table, origin: Origin, own: Guards) -> AbstractContextManager[Commit]:
    origin.open()
    return commit(table, *checks.referenced_tables(table, own), dry_run=own.dry_run)


def _updated(write: Write, change: Change) -> int | None:
    if not (write.head and write.key):
        return None
    key = require_columns(write.key, change.inserts.schema.names, "--key")
    with suppress(Damaged):  # The new version may be what mends the table.
        if set(key) <= set(change.deletes.schema.names):
            return len(paired_rows(change.deletes, change.inserts, key)[0]) if change.deletes and change.inserts else 0
    return None


def _writable_head(name: str, staged: Commit, create: str) -> Entry | None:
    head = staged.head
    if head is None and create == "never":
        raise NotFound(f"{name} was dropped.", "no-table")
    if head and head.kind == "view":
        raise Refused(f"{name} is a view: only `sverify-cli refresh` writes it.", "is-a-view")
    if head and create == "only":
        raise Refused(f"the table {name} already exists.", "name-taken", hint="Choose another name.")
    return head


def _is_same(head: Entry, proposal: Proposal) -> bool:
    """Rows that can no longer be read are not the same as a delivery, which heals them."""
    return proposal.contents.digest == head.contents.digest and proposal.before is not None


def _unchanged(name: str, entry: Entry) -> WriteResult:
    return WriteResult(
        name, "unchanged", entry.version, entry.version, entry.contents.digest, entry.contents.rows, 0, 0
    )


def _next_version(name: str, head: Entry | None, wanted: int | None, guards: Guards) -> int:
    if head is None:
        return wanted or 0
    if head.version == MAX_VERSION:
        raise Refused(f"{name} is at the highest possible version.", "version-not-above", hint="Start a new source.")
    if wanted is not None and wanted <= head.version:
        rerun = " It was not committed with these rows, so this is no rerun." if guards.idempotent else ""
        raise Refused(
            f"version {wanted} is not above the current version of {name}, {head.version}.{rerun}",
            "version-not-above",
            hint=f"Use --version {head.version + 1} or higher, or leave it out.",
        )
    return head.version + 1 if wanted is None else wanted


def _next_as_of(name: str, head: Entry | None, wanted: datetime | None) -> str | None:
    if wanted is None:
        return None
    if head is not None and wanted < head.moment:
        raise Refused(
            f"--time {stored_moment(wanted)} is before the as-of time of {name}@v{head.version}, "
            f"{stored_moment(head.moment)}.",
            "time-not-after",
            hint="Backfill a new source oldest first, giving every version a --time.",
        )
    if wanted > now() + timedelta(days=1):
        raise Refused(
            f"--time {stored_moment(wanted)} lies more than a day ahead, and no later version could be as of an "
            "earlier time.",
            "time-ahead",
            hint="Correct it, or leave it out.",
        )
    return stored_moment(wanted)


_VERSIONS_SEARCHED = 1000


class Record:
    """Only a write that goes to a project, and is no dry run, leaves a trace in the journal."""

    def __init__(self, table: Table, origin: Origin, as_of: datetime | None, *, dry_run: bool) -> None:
        self._table = table if isinstance(table, DiskTable) and origin.operation != "restore" else None
        self._origin, self._as_of, self._dry_run = origin, as_of, dry_run

    @contextmanager
    def noting_refusal(self) -> Iterator[None]:
        try:
            yield
        except (Refused, UsageError) as error:
            is_unfit = isinstance(error, UnreadableInput) or (isinstance(error, RuleError) and error.is_about_rows)
            if is_unfit or (isinstance(error, Refused) and error.code not in ("is-a-view", "name-taken")):
                self._note("refused", error.code, None)
            raise

    def note_unchanged(self, write: Write, digest: str) -> None:
        self._note("unchanged", None, self.arrival(write, digest))

    def _note(self, status: Literal["refused", "unchanged"], code: str | None, arrival: Arrival | None) -> None:
        if self._table and not self._dry_run:
            as_of = stored_moment(self._as_of) if self._as_of and self._as_of < now() else None
            event = journal.Event(status, self._origin.operation, self._origin.inputs(), code, as_of, arrival)
            journal.record(self._table.project, self._table.name, event)

    def _deliveries(self, head: Entry | None) -> journal.Deliveries | None:
        with suppress(Damaged):
            return journal.Deliveries.of(self._table.log, head) if self._table and head else None
        return None

    def arrival(self, write: Write, digest: str) -> Arrival | None:
        """Of a delivery that was taken, and left the table with this digest."""
        if self._table is None:
            return None
        files = [(receipt.sha256, receipt.modified) for receipt in self._origin.receipts]
        file = _hashed(files) if files and all(None not in each for each in files) else None
        before, first = self._deliveries(write.head), self._as_of or now()
        if before:
            is_repeated = file and before.good.arrival and before.good.arrival["file"] == file
            first = before.fresh_as_of if is_repeated else max(first, before.fresh_as_of)
        return Arrival(file=file, first=stored_moment(first), reading=self._reading(write, digest))

    def _reading(self, write: Write, digest: str) -> str | None:
        circumstances = self._origin.circumstances(write)
        return circumstances and _hashed([circumstances, [each.sha256 for each in self._origin.receipts], digest])

    def shows_no_change(self, write: Write, head: Entry) -> bool:
        """Whether these bytes, read in just this way, have given the current rows before, and those are intact."""
        before = self._deliveries(head)
        if not (before and before.good.arrival and (reading := before.good.arrival["reading"])):
            return False
        # Sizes are known at once, so that a new file is read beside its hashing and not after it.
        if [each["bytes"] for each in before.good.read_from or ()] != [each.size for each in self._origin.receipts]:
            return False
        with suppress(Damaged):
            write.before.check()
            return reading == self._reading(write, head.contents.digest)
        return False

    def tell_if_seen(self, head: Entry) -> None:
        """Entries are searched as bytes, since parsing them all would slow every write."""
        inputs = self._origin.inputs()
        hashes = [each["sha256"] for each in inputs]
        if self._table is None or not hashes or None in hashes:
            return
        log, wanted = self._table.log, str(hashes[0]).encode()
        for sequence in range(head.sequence, -1, -1)[:_VERSIONS_SEARCHED]:
            with suppress(Damaged):
                entry = log.read(sequence, head) if wanted in (log.file(entry_file(sequence)) or b"") else None
                if entry and [each["sha256"] for each in entry.read_from or ()] == hashes:
                    names = ", ".join(each["name"] for each in inputs)
                    notice(f"{names} is byte for byte what {log.name}@v{entry.version} was loaded from.")
                    return


def _hashed(facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
