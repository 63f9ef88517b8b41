"""Writing a version to a database table exactly once: rows, constraints and contract in one transaction.

The table is locked before its contract is read, so a second publisher waits and then decides on what the first wrote.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal

from sverify_cli.connectors.database.connect import transaction
from sverify_cli.connectors.database.ledger import LEDGER, Receipt, file_receipt, receipt_of, require_text
from sverify_cli.connectors.database.refusals import turned_down
from sverify_cli.connectors.database.row_writer import STAGE
from sverify_cli.connectors.database.shape import Shape
from sverify_cli.contracts.database import record_of
from sverify_cli.contracts.found import Found
from sverify_cli.contracts.record import Contract
from sverify_cli.errors import Collected, InvalidContract, Refused, UsageError, listed
from sverify_cli.events import committed, notice
from sverify_cli.locations.database import Database
from sverify_cli.operations.publish.database_key import publishing_key
from sverify_cli.operations.publish.database_rows import TableWriting
from sverify_cli.operations.publish.database_shape import shape_for
from sverify_cli.operations.publish.decision import Decision, Edition
from sverify_cli.operations.settings import Settings
from sverify_cli.rows.change import Change
from sverify_cli.rows.types import require_columns
from sverify_cli.rules.model import NotNull
from sverify_cli.store.locks import lock_timeout

Mode = Literal["append", "merge", "overwrite"]
_PAST_POLICIES = "Publish as a role with BYPASSRLS, or as the table's owner without FORCE ROW LEVEL SECURITY."


@dataclass(frozen=True)
class DatabasePublication:
    """What `publish` did in a database."""

    name: str
    version: int
    status: Literal["published", "unchanged"]
    mode: Mode | None
    rows_written: int
    constraints_added: list[str]
    database: str
    """Its URL, without a password."""
    table: str
    inserted: int
    updated: int
    deleted: int

    def __str__(self) -> str:
        counts = f"{self.inserted} insert(s), {self.updated} update(s), {self.deleted} delete(s)"
        added = f"; added the constraint(s) {', '.join(self.constraints_added)}" if self.constraints_added else ""
        done = counts if self.mode else "unchanged"
        return f"{self.name}@v{self.version} → {self.database}, table {self.table}: {done}{added}"


def publish_to_database(
    edition: Edition, database: Database, key: Sequence[str], *, force: bool
) -> DatabasePublication:
    """With no `key`, the standing one is taken, or else the one that the table was last published with."""
    schema, contract = edition.rows.schema, edition.contract
    key = require_columns(key or Settings.of(edition.table.log).key, schema.names, "--key")
    typed = require_text(edition.table.name if database.table is None else database.table)
    # The key's block ends last, because only the transaction's end makes a refusal of the database's error.
    with ExitStack() as outer, transaction(database, writes=True, patience=lock_timeout()) as session:
        if (table := session.resolve(typed)).name.lower() in (LEDGER, STAGE):
            raise UsageError(f"the name {table.name} is taken for our own use. Choose another --table.")
        session.lock(table)
        present = session.columns(table)
        exists, lost = present is not None, [name for name in present or () if name not in schema.names]
        if session.hides_rows(table):
            raise turned_down(database, f"row-level security may hide rows of {table} from this role.", _PAST_POLICIES)
        receipt = receipt_of(session, table) if exists else None
        find_record = partial(record_of, session, table, receipt) if exists else None
        # --force also mends edits that neither the record nor the change would show.
        decision = Decision("everything") if force else _decide(edition, find_record, lost)
        key = outer.enter_context(publishing_key(edition, key, receipt.key if receipt else [], decision, force=force))
        new_receipt = Receipt(contract.to_json(), len(edition.rows), key, schema)

        shape, left_out = shape_for(session, table, schema, contract, key)
        with session.keeping_attachments(table):
            cleared = session.loosen(shape, _not_null_in(receipt))
            has_rows = exists and not cleared
            change = _change_for(decision, edition) if has_rows else None
            writing = TableWriting(session, shape, key, edition, has_rows=has_rows)
            inserted, updated, deleted = writing.everything() if change is None else writing.change(change)
            added = _rules_named(writing.tighten(), shape)
        if (mode := _mode_of(decision, change)) or receipt != new_receipt:
            file_receipt(session, table, new_receipt)
    if mode or added:
        committed(f"{edition} in {database.name}, table {table}")
    if force and lost:
        notice(f"dropped the column(s) {listed(lost)} of {table}, which {edition} does not have.")
    for rule in left_out if mode == "overwrite" else ():
        notice(
            f"{rule} may not mean the same in {session.product}, so it is no constraint there. The contract keeps it."
        )
    return DatabasePublication(
        edition.table.name,
        edition.entry.version,
        "published" if mode else "unchanged",
        mode,
        inserted + updated,
        added,
        database.name,
        str(table),
        inserted,
        updated,
        cleared + deleted,
    )


def _decide(edition: Edition, find_record: Callable[[], Found] | None, lost: list[str]) -> Decision:
    """A refusal that advises --force also names the columns that would be `lost` by it."""
    try:
        return edition.decide(find_record, force=False)
    except Refused as refusal:
        if lost and "--force" in str(refusal):
            refusal.args = (f"{refusal} That also drops the column(s) {listed(lost)}, with their values.",)
        raise


def _not_null_in(receipt: Receipt | None) -> list[str]:
    with suppress(InvalidContract):
        return Contract.from_json(receipt.contract).not_null if receipt else []
    return []


def _change_for(decision: Decision, edition: Edition) -> Change | None:
    """None if everything is to be written. A column that was just added is NULL in the rows that are there."""
    if decision.write == "nothing":
        return Change.none(edition.rows.schema)
    if decision.write == "everything" and decision.published is not None:
        from sverify_cli.compare.difference import Recast

        with suppress(Collected):
            old, schema = edition.table.rows(decision.published), edition.rows.schema
            if set(old.schema) <= set(schema):
                return Change.between(Recast(old, schema), edition.rows)
    return decision.change


def _mode_of(decision: Decision, change: Change | None) -> Mode | None:
    if change is None:
        return "overwrite"
    return None if decision.write == "nothing" else "merge" if change.deletes else "append"


def _rules_named(names: set[str], shape: Shape) -> list[str]:
    rules = [str(NotNull(column)) for column in shape.not_null if column in names]
    return list(dict.fromkeys([*rules, *(each.rule for each in (*shape.indexes, *shape.checks) if each.name in names)]))
