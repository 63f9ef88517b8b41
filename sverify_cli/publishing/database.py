"""Writing a version to a database table exactly once: rows, constraints and contract in one transaction.

The table is locked before its contract is read, so a second publisher waits and then decides on what the first wrote.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np

from sverify_cli.contracts.database import record_of
from sverify_cli.contracts.record import Contract
from sverify_cli.contracts.rules import NotNull
from sverify_cli.databases.connect import transaction
from sverify_cli.databases.ledger import LEDGER, Receipt, file_receipt, receipt_of, require_text
from sverify_cli.databases.row_writer import STAGE, RowWriter
from sverify_cli.databases.session import Session, turned_down
from sverify_cli.databases.shape import Constraint, Shape
from sverify_cli.errors import Collected, InvalidContract, Refused, UsageError, listed
from sverify_cli.events import committed, notice
from sverify_cli.locations.database import Database
from sverify_cli.publishing.database_shape import key_index, shape_for
from sverify_cli.publishing.decision import Decision, Edition, not_ours
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.change import Change
from sverify_cli.rows.keyed import paired_rows, repeated_rows
from sverify_cli.rows.types import require_columns
from sverify_cli.sources.descriptions import Settings
from sverify_cli.store.locks import lock_timeout
from sverify_cli.values.render import row_lines

Mode = Literal["append", "merge", "overwrite"]
Counts = tuple[int, int, int]
"""Inserts, updates and deletes."""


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
    with transaction(database, writes=True, patience=lock_timeout()) as session:
        if (table := session.resolve(typed)).name.lower() in (LEDGER, STAGE):
            raise UsageError(f"the name {table.name} is taken for our own use. Choose another --table.")
        session.lock(table)
        exists = session.columns(table) is not None
        receipt = receipt_of(session, table) if exists else None
        decision = Decision("everything")
        if exists and not force:
            decision = edition.decide(lambda: record_of(session, table, receipt), force=False)
            key = key or (receipt.key if receipt and set(receipt.key) <= set(schema.names) else [])
        new_receipt = Receipt(contract.to_json(), len(edition.rows), key, schema)
        if receipt != new_receipt or force:
            _require_unique(edition, key)

        shape, left_out = shape_for(session, table, schema, contract, key)
        has_rows = session.loosen(shape, _not_null_in(receipt))
        change = _change_for(decision, edition) if has_rows else None
        writing = _Writing(session, shape, key, edition)
        inserted, updated, deleted = writing.everything(has_rows) if change is None else writing.change(change)
        added = _rules_named(session.tighten(shape) - writing.set_aside, shape)
        if (mode := _mode_of(decision, change)) or receipt != new_receipt:
            file_receipt(session, table, new_receipt)
    if mode or added:
        committed(f"{edition} in {database.name}, table {table}")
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
        deleted,
    )


def _require_unique(edition: Edition, key: Sequence[str]) -> None:
    if key and len(repeated := repeated_rows(edition.rows, key)):
        raise Refused(
            f"the key {listed(key)} is not unique in {edition}. Pass another --key, or --force to drop the one of an "
            f"earlier publish:{row_lines(edition.rows.select(repeated))}",
            "repeated-key",
        )


def _not_null_in(receipt: Receipt | None) -> list[str]:
    with suppress(InvalidContract):
        return Contract.from_json(receipt.contract).not_null if receipt else []
    return []


def _change_for(decision: Decision, edition: Edition) -> Change | None:
    """None if everything is to be written. A column that was just added is NULL in the rows that are there."""
    if decision.write == "nothing":
        return Change.none(edition.rows.schema)
    if decision.write == "everything" and decision.published is not None:
        from sverify_cli.diff.recast import Recast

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


class _Writing:
    def __init__(self, session: Session, shape: Shape, key: Sequence[str], edition: Edition) -> None:
        self._session = session
        self._shape = shape
        self._edition = edition
        # A key that is new gets its index after the rows, since those that are there now may repeat it.
        self._key = key if key and session.has_index(shape.table, key_index(session, shape.table, key)) else []
        self._writer = RowWriter(session, shape, self._key)
        self.set_aside: set[str] = set()
        """The indexes that were dropped for the while, and so are not new afterwards."""

    def everything(self, has_rows: bool) -> Counts:
        """By key where there is one, so that foreign keys and triggers see only the rows that differ."""
        rows = self._edition.rows
        if self._key:
            self._drop(self._indexes_beside_key())
            counts = self._writer.merge(rows)
            if self._session.count(self._shape.table.sql) == len(rows):  # Others can repeat a key that has a NULL.
                return counts
        deleted = self._writer.clear() if has_rows else 0
        self._writer.insert(rows)
        if has_rows and (count := self._session.count(self._shape.table.sql)) != len(rows):
            raise turned_down(self._session.database, f"a trigger or a rule left {count:,} of {len(rows):,} row(s).")
        return len(rows), 0, deleted

    def change(self, change: Change) -> Counts:
        """Each row that it deletes or updates must be there, just as it was published."""
        old, new = paired_rows(change.deletes, change.inserts, self._key) if self._key else (np.empty(0, int),) * 2
        before, deletes = _split(change.deletes, old)
        after, inserts = _split(change.inserts, new)
        self._drop([index for index in self._indexes_beside_key() if self._hands_on(before, after, index)])
        found = self._writer.find(before) + self._writer.delete(deletes)
        if found != len(change.deletes) or self._writer.update(after) != len(after):
            raise not_ours(
                f"{self._session.database.name}, table {self._shape.table} was edited by another writer: it does not "
                f"hold all of the {len(change.deletes):,} row(s) that {self._edition} deletes or updates. "
                "`sverify-cli diff` compares it with ours."
            )
        self._writer.insert(inserts)
        return len(inserts), len(after), len(deletes)

    def _indexes_beside_key(self) -> list[Constraint]:
        return [index for index in self._shape.indexes if not set(self._key) <= set(index.columns)]

    def _hands_on(self, before: Bag, after: Bag, index: Constraint) -> bool:
        """Whether one row takes another's unique value. An index checks row by row, and may see both have it."""
        with_key = list(dict.fromkeys([*index.columns, *self._key]))
        return len(paired_rows(before, after, index.columns)[0]) > len(paired_rows(before, after, with_key)[0])

    def _drop(self, indexes: list[Constraint]) -> None:
        for index in indexes:
            if self._session.has_index(self._shape.table, index):
                self._session.drop_index(self._shape.table, index.name)
                self.set_aside.add(index.name)


def _split(rows: Bag, positions: np.ndarray) -> tuple[Bag, Bag]:
    is_chosen = np.zeros(len(rows), np.bool_)
    is_chosen[positions] = True
    return rows.select(np.flatnonzero(is_chosen)), rows.select(np.flatnonzero(~is_chosen))
