"""The table `sverify_contracts`, which has a row for each table that was published beside it."""

import base64
import json
from dataclasses import dataclass

import pyarrow as pa

from sverify_cli.connectors.database.session import Session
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


@dataclass(frozen=True)
class Receipt:
    """What was last published to a table."""

    contract: str
    """Its JSON."""
    rows: int
    key: list[str]
    schema: pa.Schema
    """Our own types, of which the database may have fewer."""

    def edit_to(self, session: Session, table: TableName) -> str | None:
        """What shows that another writer has been at the table, short of reading its rows."""
        if session.columns(table) != {field.name: session.declared_type(field.type) for field in self.schema}:
            return "its columns were altered after it was published"
        if (count := session.count(table.sql)) == self.rows:
            return None
        has = "row-level security shows this role" if session.hides_rows(table) else "it has"
        return f"{has} {count:,} row(s), and {self.rows:,} were published"


def receipt_of(session: Session, table: TableName) -> Receipt | None:
    """None if nothing was published there."""
    if session.columns(ledger := ledger_beside(table)) is None:
        return None
    found = session.run(f"SELECT {', '.join(_COLUMNS)} FROM {ledger.sql} WHERE table_name = {literal(table.name)}")
    for _, contract, rows, key, schema in found.fetchall():
        try:
            return Receipt(contract, rows, json.loads(key), pa.ipc.read_schema(pa.py_buffer(base64.b64decode(schema))))
        except (ValueError, TypeError, OSError):
            raise UnreadableInput(
                f"the row for {table} in {LEDGER} is damaged. Delete that row, and publish with --force."
            ) from None
    return None


def file_receipt(session: Session, table: TableName, receipt: Receipt) -> None:
    """Write a table's row."""
    if session.columns(ledger := ledger_beside(table)) is None:
        session.lock(ledger)
        session.run(f"CREATE TABLE IF NOT EXISTS {ledger.sql} ({', '.join(map(' '.join, _COLUMNS.items()))})")
    schema = base64.b64encode(receipt.schema.serialize()).decode()
    values = (table.name, receipt.contract, str(receipt.rows), json.dumps(receipt.key), schema)
    session.run(f"DELETE FROM {ledger.sql} WHERE table_name = {literal(table.name)}")
    session.run(f"INSERT INTO {ledger.sql} ({', '.join(_COLUMNS)}) VALUES ({', '.join(map(literal, values))})")


def ledger_beside(table: TableName) -> TableName:
    """Each schema has its own."""
    return TableName(LEDGER, table.schema)


def existing_table(session: Session, typed: str | None) -> TableName:
    """The table that was named, or else the only one."""
    if typed is not None and session.columns(table := session.resolve(require_text(typed))) is not None:
        return table
    tables = [table for table in session.tables() if table.name != LEDGER]
    if typed is None and len(tables) == 1:
        return tables[0]
    database = session.database.name
    known = listed(map(str, tables[:_MOST_LISTED])) + " and more" * (len(tables) > _MOST_LISTED)
    if not tables:
        raise NotFound(f"{database} has no tables. Check the location.", "no-location")
    if typed is None:
        raise UsageError(f"{database} has several tables. Choose one with --table: {known}.")
    elsewhere = [str(table) for table in tables if table.name == typed and table.schema]
    hint = f" Did you mean {elsewhere[0]!r}?" if elsewhere else suggestion(typed, [table.name for table in tables])
    raise NotFound(f"{database} has no table {typed!r}.{hint} It has {known}.", "no-location")


def require_text(text: str) -> str:
    """A statement would end at a NUL, and an argument can hold bytes that are not text."""
    if not text or "\0" in text or text != text.encode(errors="replace").decode():
        raise UsageError(f"a database cannot take {text!r:.200}: it is empty, or has a NUL or bytes that are not text.")
    return text
