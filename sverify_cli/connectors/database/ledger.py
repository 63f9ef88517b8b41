"""The table `sverify_contracts`, which has a row for each table that was published beside it."""

import base64
import json
from dataclasses import dataclass

import pyarrow as pa

from sverify_cli.connectors.database.session import DatabaseSession
from sverify_cli.connectors.database.shape import TableName, literal
from sverify_cli.errors import NotFound, UnreadableInput, UsageError, listed, suggestion

LEDGER = "sverify_contracts"
_COLUMNS = {
    "table_name": "TEXT PRIMARY KEY",
    "contract": "TEXT NOT NULL",
    "row_count": "BIGINT NOT NULL",
    "key_columns": "TEXT NOT NULL",
    "arrow_schema": "TEXT NOT NULL",
}
_MOST_LISTED = 20
_EDITED = -1
"""The `row_count` that a trigger sets when another writer inserts or updates a row. Counting shows a delete."""
_WATCHED = {b"sverify.watched": b"true"}


@dataclass(frozen=True)
class Receipt:
    """What was last published to a table."""

    contract: str
    """Its JSON."""
    rows: int
    key: list[str]
    schema: pa.Schema
    """Our own types, of which the database may have fewer."""
    is_watched: bool
    """Whether the table was given our trigger. It is kept in the schema's metadata."""

    def edit_to(self, session: DatabaseSession, table: TableName) -> str | None:
        """What shows that another writer has been at the table, short of reading its rows."""
        if session.columns(table) != {field.name: session.declared_type(field.type) for field in self.schema}:
            return "its columns were altered after it was published"
        if self.rows == _EDITED:
            return "it was edited by another writer"
        if (count := session.count(table.sql)) != self.rows:
            has = "row-level security shows this role" if session.hides_rows(table) else "it has"
            return f"{has} {count:,} row(s), and {self.rows:,} were published"
        if self.is_watched and not session.is_watched(table):
            return "the trigger that shows edits by other writers is gone or disabled"
        return None


def receipt_of(session: DatabaseSession, table: TableName) -> Receipt | None:
    """None if nothing was published there."""
    if session.columns(ledger := ledger_beside(table)) is None:
        return None
    found = session.run(f"SELECT {', '.join(_COLUMNS)} FROM {ledger.sql} WHERE table_name = {literal(table.name)}")
    for _, contract, rows, key, encoded in found.fetchall():
        try:
            schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded)))
            return Receipt(contract, rows, json.loads(key), schema, schema.metadata == _WATCHED)
        except (ValueError, TypeError, OSError):
            raise UnreadableInput(
                f"the row for {table} in {LEDGER} is damaged.", hint="Delete that row, and publish with --force."
            ) from None
    return None


def file_receipt(session: DatabaseSession, table: TableName, receipt: Receipt) -> None:
    """Write a table's row, and have a trigger mark it when someone else edits the table."""
    if session.columns(ledger := ledger_beside(table)) is None:
        session.lock(ledger)
        session.run(f"CREATE TABLE IF NOT EXISTS {ledger.sql} ({', '.join(map(' '.join, _COLUMNS.items()))})")
    schema = base64.b64encode(receipt.schema.with_metadata(_WATCHED).serialize()).decode()
    values = (table.name, receipt.contract, str(receipt.rows), json.dumps(receipt.key), schema)
    session.run(f"DELETE FROM {ledger.sql} WHERE table_name = {literal(table.name)}")
    session.run(f"INSERT INTO {ledger.sql} ({', '.join(_COLUMNS)}) VALUES ({', '.join(map(literal, values))})")
    if not session.is_watched(table):
        session.watch(table, ledger, f"row_count = {_EDITED}")


def ledger_beside(table: TableName) -> TableName:
    """Each schema has its own."""
    return TableName(LEDGER, table.schema)


def existing_table(session: DatabaseSession, typed: str | None) -> TableName:
    """The table that was named, or else the only one."""
    if typed is not None and session.columns(table := session.resolve(require_text(typed))) is not None:
        return table
    tables = [table for table in session.tables() if table.name != LEDGER]
    if typed is None and len(tables) == 1:
        return tables[0]
    database = session.database.name
    known = listed(map(str, tables[:_MOST_LISTED])) + (" and more" if tables[_MOST_LISTED:] else "")
    if not tables:
        raise NotFound(f"{database} has no tables.", "no-location", hint="Check the location.")
    if typed is None:
        raise UsageError(f"{database} has several tables.", hint=f"Choose one with --table: {known}.")
    elsewhere = [str(table) for table in tables if table.name == typed and table.schema]
    guess = f" Did you mean {elsewhere[0]!r}?" if elsewhere else suggestion(typed, [table.name for table in tables])
    raise NotFound(f"{database} has no table {typed!r}.", "no-location", hint=f"{guess} It has {known}.".strip())


def require_text(text: str) -> str:
    """A statement would end at a NUL, and an argument can hold bytes that are not text."""
    if not text or "\0" in text or text != text.encode(errors="replace").decode():
        raise UsageError(f"a database cannot take {text!r:.200}: it is empty, or has a NUL or bytes that are not text.")
    return text
