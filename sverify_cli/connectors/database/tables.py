"""Finding a table in either kind of database, and its row in the ledger, which says what was published to it."""

import base64
import json
from contextlib import AbstractContextManager, suppress
from typing import NamedTuple, Self

import pyarrow as pa

from sverify_cli.connectors.database.session import DatabaseSession, TableName
from sverify_cli.errors import NotFound, UnreadableInput, UsageError, listed, suggestion
from sverify_cli.locations.location import Database, require_extra
from sverify_cli.words import literal

LEDGER = "sverify_contracts"
_COLUMNS = "table_name, contract, row_count, key_columns, arrow_schema"
_DECLARED = """table_name TEXT PRIMARY KEY, contract TEXT NOT NULL, row_count BIGINT NOT NULL,
    key_columns TEXT NOT NULL, arrow_schema TEXT NOT NULL"""
_MOST_LISTED = 20
_EDITED = -1
"""The `row_count` that a trigger sets when another writer inserts or updates a row. Counting shows a delete."""
_WATCHED = {b"sverify.watched": b"true"}


def transaction(
    database: Database, *, writes: bool = False, lock_seconds: float = 600
) -> AbstractContextManager[DatabaseSession]:
    """It commits if its block ends well. One that does not write is read-only, and sees the database at one moment."""
    if database.path is not None:
        from sverify_cli.connectors.sqlite import sqlite_transaction

        return sqlite_transaction(database, writes, lock_seconds)
    require_extra("postgresql", "psycopg")
    from sverify_cli.connectors.postgresql.session import postgresql_transaction

    return postgresql_transaction(database, writes, lock_seconds)


def existing_table(session: DatabaseSession) -> TableName:
    """The table that was named, or else the only one."""
    database, typed = session.database.name, session.database.table
    if typed is not None and session.describe(table := session.resolve(require_text(typed))).columns:
        return table
    tables = [table for table in session.tables() if table.name != LEDGER]
    if typed is None and len(tables) == 1:
        return tables[0]
    known = listed(map(str, tables[:_MOST_LISTED])) + (" and more" if tables[_MOST_LISTED:] else "")
    if not tables:
        raise NotFound(f"{database} has no tables.", "no-location", hint="Check the location.")
    if typed is None:
        raise UsageError(f"{database} has several tables.", hint=f"Choose one with --table: {known}.")
    hint = f"It has {known}.{suggestion(typed, [table.name for table in tables])}"
    raise NotFound(f"{database} has no table {typed!r}.", "no-location", hint=hint)


def require_text(text: str) -> str:
    """A statement would end at a NUL, and an argument can hold bytes that are not text."""
    if not text or "\0" in text or text != text.encode(errors="replace").decode():
        raise UsageError(f"a database cannot take {text!r:.200}: it is empty, or has a NUL or bytes that are not text.")
    return text


class Receipt(NamedTuple):
    """A row of the ledger. Each schema has a ledger of its own."""

    contract: str
    rows: int
    key: list[str]
    schema: pa.Schema
    """Our own types, of which the database may have fewer."""
    is_watched: bool = True
    """Whether the table was given our trigger. It is kept in the schema's metadata."""

    @classmethod
    def read(cls, session: DatabaseSession, table: TableName) -> Self | None:
        """None if nothing was published there."""
        if not session.describe(ledger := TableName(LEDGER, table.schema)).columns:
            return None
        found = session.run(f"SELECT {_COLUMNS} FROM {ledger.sql} WHERE table_name = {literal(table.name)}")
        for _, contract, rows, key, encoded in found.fetchall():
            try:
                schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded)))
                return cls(contract, rows, json.loads(key), schema, schema.metadata == _WATCHED)
            except (ValueError, TypeError, OSError):
                hint = "Delete that row, and publish with --force."
                raise UnreadableInput(f"the row for {table} in {LEDGER} is damaged.", hint=hint) from None
        return None

    @property
    def not_null(self) -> list[str]:
        """The columns that we made so."""
        with suppress(ValueError, TypeError, KeyError):  # --force replaces a contract that is damaged.
            return list(map(str, json.loads(self.contract)["not_null"]))
        return []

    def write(self, session: DatabaseSession, table: TableName) -> None:
        """A trigger marks the row when someone else edits the table."""
        if not session.describe(ledger := TableName(LEDGER, table.schema)).columns:
            session.lock(ledger)
            session.run(f"CREATE TABLE IF NOT EXISTS {ledger.sql} ({_DECLARED})")
        schema = base64.b64encode(self.schema.with_metadata(_WATCHED).serialize()).decode()
        values = (table.name, self.contract, str(self.rows), json.dumps(self.key), schema)
        session.run(f"DELETE FROM {ledger.sql} WHERE table_name = {literal(table.name)}")
        session.run(f"INSERT INTO {ledger.sql} ({_COLUMNS}) VALUES ({', '.join(map(literal, values))})")
        if not session.describe(table).is_watched:
            session.watch(table, ledger, f"row_count = {_EDITED}")

    def edit_to(self, session: DatabaseSession, table: TableName) -> str | None:
        """What shows that another writer has been at the table, short of reading its rows."""
        present = session.describe(table)
        if present.columns != {field.name: session.declared_type(field.type) for field in self.schema}:
            return "its columns were altered after it was published"
        if self.rows == _EDITED:
            return "it was edited by another writer"
        if (count := session.count(table.sql)) != self.rows:
            has = "row-level security shows this role" if present.hides_rows else "it has"
            return f"{has} {count:,} row(s), and {self.rows:,} were published"
        if self.is_watched and not present.is_watched:
            return "the trigger that shows edits by other writers is gone or disabled"
        return None
