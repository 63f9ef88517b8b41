"""The record of a delivery: in the entry of its version or, if it made none, in the journal."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Literal

from sverify_cli.errors import Damaged, Refused, UnreadableInput, UsageError
from sverify_cli.events import notice
from sverify_cli.operations.write.origin import Origin, Write
from sverify_cli.rules.check import RuleError
from sverify_cli.store import journal
from sverify_cli.store.entry import Arrival, Entry
from sverify_cli.store.log import entry_file
from sverify_cli.store.names import now, stored_moment
from sverify_cli.store.table import DiskTable, Table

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
