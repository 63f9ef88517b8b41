"""Writing a version to a database table exactly once: rows, constraints and contract in one transaction.

The table is locked before its contract is read, so a second publisher waits and then decides on what the first wrote.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import pyarrow as pa

from sverify_cli.connectors.database.session import Constraint, DatabaseSession, Shape, TableName
from sverify_cli.connectors.database.tables import LEDGER, Receipt, existing_table, require_text, transaction
from sverify_cli.connectors.publication import DatabasePublication, Decision, Mode, VersionToPublish
from sverify_cli.contracts.record import Found, no_record
from sverify_cli.errors import NotFound, Refused, UsageError, listed
from sverify_cli.events import committed, notice, progress
from sverify_cli.locations.location import Absent, Database
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.change import Change, paired_rows, repeated_rows
from sverify_cli.rows.types import is_nested, require_columns
from sverify_cli.rules.dialects import Unexportable
from sverify_cli.rules.model import NotNull, Unique
from sverify_cli.store.fs import lock_timeout
from sverify_cli.values.render import row_lines
from sverify_cli.words import column_list, quoted

_PAST_POLICIES = "Publish as a role with BYPASSRLS, or as the table's owner without FORCE ROW LEVEL SECURITY."
STAGE = "sverify_stage"
_COPIES = "sverify_copies"
_ROWS_SENT = 1 << 14  # Few, so that the database is at work while the next are read.

Counts = tuple[int, int, int]
"""Inserts, updates and deletes."""


def record(database: Database) -> Found:
    try:
        with transaction(database) as session:
            table = existing_table(session)
            session.hold(f"SELECT 1 FROM {table.sql}")
            return _record_in(Receipt.read(session, table), session, table)
    except Absent as error:
        raise NotFound(error.problem, "no-location", hint=error.hint) from None


def _record_in(receipt: Receipt | None, session: DatabaseSession, table: TableName) -> Found:
    location = f"{session.database.name}, table {table}"
    if receipt is None:
        raise no_record(location, f"{LEDGER} has no row for it")
    return Found(location, "database", receipt.contract, location, stale=receipt.edit_to(session, table))


def publish(version: VersionToPublish, database: Database) -> DatabasePublication:
    """If no table is named, it has the version's own name."""
    rows, name, key = version.rows, version.table.name, list[str]()
    try:
        with transaction(database, writes=True, lock_seconds=lock_timeout()) as session:
            table = session.resolve(require_text(name if database.table is None else database.table))
            if table.name.lower() in (LEDGER, STAGE):
                raise UsageError(f"the name {table.name} is taken for our own use.", hint="Choose another --table.")
            session.lock(table)
            if (before := session.describe(table)).hides_rows:
                reason = f"row-level security may hide rows of {table} from this role."
                raise database.refusal(reason, _PAST_POLICIES)
            lost = [column for column in before.columns if column not in rows.schema.names]
            receipt = Receipt.read(session, table) if before.columns else None
            change, is_current = _decide(version, session, table, receipt, lost) if before.columns else Decision()
            key = _key_for(version, receipt.key if receipt else [], change)
            shape, left_out = _shape_for(version, session, table, key)
            if not is_current:
                session.pause_watching(table)
            with session.reshaping(shape, receipt.not_null if receipt else []) as cleared:
                change = None if cleared else change
                writer = _RowWriter(session, shape, is_whole=change is None)
                inserted, updated, deleted = writer.everything(rows) if change is None else writer.change(change)
            writer.require_size(len(rows))
            new_receipt = Receipt(version.contract.to_json(), len(rows), key, rows.schema)
            if (mode := _mode_of(change, is_current)) or receipt != new_receipt:
                new_receipt.write(session, table)
    except Refused:
        _require_unique(version, key)  # It may have been left to the key's index, which explains less.
        raise

    had = {*before.own_checks, *before.own_indexes}
    added = [str(NotNull(column)) for column in shape.not_null if column not in before.not_null]
    added += dict.fromkeys(each.rule for each in (*shape.indexes, *shape.checks) if each.name not in had)
    if mode or added:
        committed(f"{version} in {database.name}, table {table}")
    if version.force and lost:
        notice(f"dropped the column(s) {listed(lost)} of {table}, which {version} does not have.")
    for rule in left_out if mode == "overwrite" else ():
        product = session.product
        notice(f"{rule} may not mean the same in {product}, so it is no constraint there. The contract keeps it.")
    where, counts = (database.name, str(table)), (inserted, updated, cleared + deleted)
    return DatabasePublication(name, version.entry.version, mode, inserted + updated, added, *where, *counts)


def _decide(
    version: VersionToPublish, session: DatabaseSession, table: TableName, receipt: Receipt | None, lost: list[str]
) -> Decision:
    """A refusal that --force overrides also names the columns that would be `lost` by it."""
    found = partial(_record_in, receipt, session, table)
    try:
        decision = version.decide(found, has_rows=session.has_rows(table), adds_columns=not version.force)
    except Refused as refusal:
        if lost and refusal.code in ("foreign-table", "history-differs"):
            refusal.hint = f"{refusal.hint} That also drops the column(s) {listed(lost)}, with their values.".strip()
        raise
    return Decision() if version.force else decision  # --force also mends edits that were made while nothing watched.


def _mode_of(change: Change | None, is_current: bool) -> Mode | None:
    if change is None:
        return "overwrite"
    return None if is_current else "merge" if change.deletes else "append"


def _key_for(version: VersionToPublish, earlier: list[str], change: Change | None) -> list[str]:
    """If none is given, the `earlier` one stays while it can, since foreign keys may rest on its index."""
    rows = version.rows
    earlier = earlier if set(earlier) <= set(rows.schema.names) else []
    if not (key := require_columns(version.key, rows.schema.names, "--key") or earlier):
        return []
    if version.force and not version.key:
        return [] if len(repeated_rows(rows, key)) else key
    # That index saves a scan of the version, but it lets a repeat with a NULL pass.
    if key != earlier or change is None or any(c.null_count for b in change.inserts.batches(key) for c in b.columns):
        _require_unique(version, key)
    return key


def _require_unique(version: VersionToPublish, key: list[str]) -> None:
    if key and len(repeated := repeated_rows(version.rows, key)):
        problem = f"the key ({', '.join(key)}) repeats in {version}:{row_lines(version.rows.select(repeated))}"
        otherwise = "" if version.key else ", or --force to go on without one"
        raise Refused(problem, "repeated-key", hint=f"Correct the rows, or pass another --key{otherwise}.")


def _shape_for(
    version: VersionToPublish, session: DatabaseSession, table: TableName, key: list[str]
) -> tuple[Shape, list[str]]:
    """The shape, and the promises that it leaves out."""
    schema, contract = version.rows.schema, version.contract

    def index(columns: Sequence[str], nullable: Sequence[str]) -> Constraint | None:
        sql = session.unique_definition(columns, nullable)
        return Constraint(table.own_name(sql), sql, str(Unique(tuple(columns))), columns) if sql else None

    def promised(columns: Sequence[str]) -> Constraint | None:
        is_flat = not any(is_nested(schema.field(name).type) for name in columns)
        return index(columns, [name for name in columns if name not in contract.not_null]) if is_flat else None

    indexes = {str(Unique(tuple(columns))): promised(columns) for columns in contract.unique}
    if key and (of_key := index(key, ())):
        # In PostgreSQL a promise's index serves the key too. The key keeps the one that it has, for foreign keys' sake.
        present, shared = session.describe(table).own_indexes, index(key, key)
        at_hand = {*present, *(each.name for each in indexes.values() if each)}
        if session.dialect == "postgresql" and shared and shared.name in at_hand and of_key.name not in present:
            indexes, of_key = indexes | {of_key.rule: shared}, shared
        indexes = {"key": of_key} | indexes
    left_out, checks = [rule for rule, each in indexes.items() if each is None], {}
    for condition in contract.checks.values():
        from sverify_cli.rules.export import export

        try:  # NULL breaks a rule but passes a CHECK, so this asks for TRUE.
            sql = f"{export(condition, session.dialect, schema)} IS {session.true}"
            checks[sql] = Constraint(table.own_name(sql), sql, condition)
        except Unexportable:
            left_out.append(condition)
    declared = {require_text(field.name): session.declared_type(field.type) for field in schema}
    distinct = {each.name: each for each in indexes.values() if each}
    return Shape(table, declared, key, contract.not_null, list(checks.values()), list(distinct.values())), left_out


class _RowWriter:
    """Brings the rows of a table that has its columns already to those of a version, from the change or whole.

    Rows that must be found are loaded into a temporary table `s`, and one statement joins it to the table `t`.
    """

    def __init__(self, session: DatabaseSession, shape: Shape, *, is_whole: bool) -> None:
        self._session, self._shape, self._table = session, shape, shape.table.sql
        self._present = session.describe(shape.table)
        self._key = shape.key if shape.key and session.has_rows(shape.table) and self._index_key(is_whole) else []
        self._names = list(shape.columns)
        self._with_nulls: set[str] = set()
        # SQLite loops over a CROSS JOIN in the order given: it looks keys up, or else passes the table once.
        sides = [f"{STAGE} s", f"{self._table} t"]
        self._joined = " CROSS JOIN ".join(sides if self._key else reversed(sides))

    def _index_key(self, is_whole: bool) -> bool:
        """False if the rows that are there now repeat the key. Its index lets other writers repeat one with a NULL."""
        repeats = f"(SELECT 1 FROM {self._table} GROUP BY {column_list(self._shape.key)} HAVING count(*) > 1) AS twice"
        if (is_whole or self._shape.indexes[0].name not in self._present.own_indexes) and self._session.count(repeats):
            return False
        self._session.add_indexes(self._shape.table, self._shape.indexes[:1])
        return True

    def everything(self, rows: Bag) -> Counts:
        """By key where there is one, so that foreign keys and triggers see only the rows that differ."""
        if self._key:
            inserted, updated, deleted = self._merge(rows)
        else:
            deleted = self._delete("")  # After a TRUNCATE, a reader in mid-transaction would see an empty table.
            inserted, updated = self._insert(rows), 0
        for child, columns in self._present.cascades:
            if deleted and set(columns) != set(self._key):
                raise self._would_cascade(child, columns)
        return inserted, updated, deleted

    def _merge(self, rows: Bag) -> Counts:
        session, table, indexes = self._session, self._table, self._shape.indexes
        session.drop_indexes(self._shape.table, keep=(each for each in indexes if set(self._key) <= set(each.columns)))
        with self._staged(rows):
            session.run(f"CREATE INDEX {STAGE}_key ON {STAGE} ({column_list(self._key)})")
            deleted = self._delete(f"WHERE NOT EXISTS (SELECT 1 FROM {STAGE} s WHERE {self._agree(self._key)})")
            updated = self._update()
            new = f"SELECT * FROM {STAGE} s WHERE NOT EXISTS (SELECT 1 FROM {table} t WHERE {self._agree(self._key)})"
            inserted = session.run(f"INSERT INTO {table} ({column_list(self._names)}) {new}").rowcount
        return inserted, updated, deleted

    def change(self, change: Change) -> Counts:
        """Each row that it deletes or updates must be there, just as it was published."""
        old, new = paired_rows(change.deletes, change.inserts, self._key) if self._key else (np.empty(0, int),) * 2
        before, deletes = _split(change.deletes, old)
        after, inserts = _split(change.inserts, new)
        for child, columns in self._present.cascades:
            if len(paired_rows(deletes, change.inserts, columns)[0]):
                raise self._would_cascade(child, columns)
        if before:
            kept = (index for index in self._shape.indexes if not self._swaps_values(before, after, index))
            self._session.drop_indexes(self._shape.table, keep=kept)
            with self._staged(before):
                self._require(self._session.count(f"{self._joined} WHERE {self._agree(self._names)}"), len(before))
        if deletes:
            self._require(self._delete_copies(deletes), len(deletes))
        if after:
            with self._staged(after):
                self._require(self._update(), len(after))
        return self._insert(inserts), len(after), len(deletes)

    def _swaps_values(self, before: Bag, after: Bag, index: Constraint) -> bool:
        """Whether one row takes another's unique value. An index checks row by row, and may see both have it."""
        if (with_key := list(dict.fromkeys([*index.columns, *self._key]))) == list(index.columns):
            return False
        return len(paired_rows(before, after, index.columns)[0]) > len(paired_rows(before, after, with_key)[0])

    def _insert(self, rows: Bag) -> int:
        with progress(f"writing {self._shape.table}", len(rows)) as advance:

            def counted() -> Iterator[pa.RecordBatch]:
                for batch in rows.batches():
                    yield from (batch.slice(start, _ROWS_SENT) for start in range(0, batch.num_rows, _ROWS_SENT))
                    advance(batch.num_rows)

            self._session.insert(self._shape.table, self._names, counted())
        return len(rows)

    def _delete_copies(self, rows: Bag) -> int:
        """Delete one copy for each of the rows."""
        _, first, counts = np.unique(rows.hashes(), return_index=True, return_counts=True)
        order, taken = np.argsort(first), [name.lower() for name in self._names]
        if not (address := next((name for name in self._session.row_addresses if name not in taken), None)):
            raise Refused(f"columns hide all of {listed(self._session.row_addresses)}.", hint="Rename one.")
        with self._staged(rows.select(first[order]), counts[order]):
            copies = (
                f"SELECT t.{address} AS place, s.{_COPIES}, row_number() OVER (PARTITION BY s.{address}) AS nth "
                f"FROM {self._joined} WHERE {self._agree(self._names)}"
            )
            return self._delete(f"WHERE {address} IN (SELECT place FROM ({copies}) AS found WHERE nth <= {_COPIES})")

    def _delete(self, where: str) -> int:
        """A trigger may keep a row, and a foreign key by which the table refers to itself may take others along."""
        count, table = self._session.count, self._table
        is_unsure = self._present.has_triggers or self._present.cascades
        staying = count(table) - count(f"{table} t {where}") if is_unsure else 0
        deleted: int = self._session.run(f"DELETE FROM {table} AS t {where}").rowcount
        if is_unsure:
            self._require(count(table), staying)
        return deleted

    def _update(self) -> int:
        """Give each row that has a staged row's key its other values too."""
        session, others = self._session, [name for name in self._names if name not in self._key]
        if not others:
            return 0
        outdated = f"{self._agree(self._key)} AND NOT coalesce({self._agree(others)}, NOT {session.true})"
        due = session.count(f"{self._joined} WHERE {outdated}") if self._present.has_triggers else 0
        values = ", ".join(f"{quoted(name)} = s.{quoted(name)}" for name in others)
        updated: int = session.run(f"UPDATE {self._table} AS t SET {values} FROM {STAGE} s WHERE {outdated}").rowcount
        if due:
            self._require(updated, due)
        return updated

    def require_size(self, wanted: int) -> None:
        """A statement's own count does not show what triggers do afterwards."""
        if self._present.has_triggers:
            self._require(self._session.count(self._table), wanted)

    def _require(self, counted: int, due: int) -> None:
        if counted != due:
            raise self._session.database.refusal(
                f"a write to {self._shape.table} came to {counted:,} row(s) in place of {due:,}",
                "If another writer edited the rows, pass --force. If a trigger, a rule or a foreign key by which the "
                "table refers to itself is the cause, drop it for this publish.",
            )

    def _would_cascade(self, child: str, columns: list[str]) -> Refused:
        """The refusal to delete a row and insert it again, when the rows that refer to it would not come back."""
        return self._session.database.refusal(
            f"rows of {self._shape.table} would be deleted and inserted again, which sets off the ON DELETE action of "
            f"{child}.",
            f"With ({', '.join(columns)}) as --key, rows are updated in place. If that is the key already, drop the "
            "foreign key for this publish.",
        )

    def _agree(self, names: Sequence[str]) -> str:
        return self._session.agree({name: self._shape.columns[name] for name in names}, self._with_nulls)

    @contextmanager
    def _staged(self, rows: Bag, copies: Ints | None = None) -> Iterator[None]:
        self._with_nulls = {name for batch in rows.batches() for name in self._names if batch[name].null_count}
        columns, batches = dict(self._shape.columns), rows.batches()
        if copies is not None:
            columns[_COPIES], batches = "BIGINT", _with_copies(batches, copies)
        self._session.create(TableName(STAGE), columns, "TEMP TABLE")
        self._session.insert(TableName(STAGE), list(columns), batches)
        self._session.run(f"ANALYZE {STAGE}")
        yield
        self._session.run(f"DROP TABLE {STAGE}")


def _split(rows: Bag, positions: Ints) -> tuple[Bag, Bag]:
    return rows.select(np.sort(positions)), rows.select(np.delete(np.arange(len(rows)), positions))


def _with_copies(batches: Iterable[pa.RecordBatch], copies: Ints) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        yield batch.append_column(_COPIES, pa.array(copies[: batch.num_rows], pa.int64()))
        copies = copies[batch.num_rows :]
