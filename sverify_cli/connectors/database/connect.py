"""Opening a transaction in either kind of database, and copying rows out in one."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from tempfile import TemporaryFile

import pyarrow as pa

from sverify_cli.connectors.database.ledger import existing_table, ledger_beside, receipt_of, require_text
from sverify_cli.connectors.database.session import DatabaseSession
from sverify_cli.connectors.database.shape import TableName, column_list
from sverify_cli.errors import UnreadableInput
from sverify_cli.locations.database import Database
from sverify_cli.locations.location import require_extra
from sverify_cli.locations.seekable import SeekableFile
from sverify_cli.rows.types import require_distinct_names

_READER_PATIENCE_SECONDS = 600


def transaction(
    database: Database, *, writes: bool = False, patience: float = _READER_PATIENCE_SECONDS
) -> AbstractContextManager[DatabaseSession]:
    """It commits if its block ends well. One that does not write is read-only, and sees the database at one moment.

    `patience` is how many seconds it waits for a lock.
    """
    if database.path is not None:
        from sverify_cli.connectors.sqlite.session import sqlite_transaction

        return sqlite_transaction(database, writes, patience)
    require_extra("postgresql", "psycopg")
    from sverify_cli.connectors.postgresql.session import postgresql_transaction

    return postgresql_transaction(database, writes, patience)


class Extract:
    """The rows of a query, or else of the database's table, or else of its only one.

    They go to a temporary file as text, so that the database is not kept waiting while their types are found.
    """

    def __init__(self, database: Database, query: str | None) -> None:
        self._file = SeekableFile(database.name, TemporaryFile())  # noqa: SIM115 (it closes when it is dropped)
        self._spans: list[tuple[int, int]] = []
        self.count = 0
        with transaction(database) as session:
            self.table = existing_table(session, database.table) if query is None else None
            sql, published = _queried(session, query or "") if self.table is None else _whole(session, self.table)
            self.columns = session.read(sql, published, self._keep)
            self.may_lack_rows = self.table is not None and session.hides_rows(self.table)
        self._file.file.flush()
        self.label = f"{database.name}, {'query' if self.table is None else f'table {self.table}'}"
        require_distinct_names([column.name for column in self.columns], self.label)

    def _keep(self, texts: list[pa.Array]) -> None:
        content = pa.record_batch(texts, [""] * len(texts)).serialize()
        self._spans.append((self._file.file.tell(), len(content)))
        self._file.file.write(content)
        self.count += len(texts[0])

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The rows as text."""
        schema = pa.schema([(column.name, pa.string()) for column in self.columns])
        return (pa.ipc.read_record_batch(pa.py_buffer(self._file.read(*span)), schema) for span in self._spans)


def _queried(session: DatabaseSession, query: str) -> tuple[str, dict[str, pa.DataType]]:
    session.hold(require_text(query))
    return query, {}


def _whole(session: DatabaseSession, table: TableName) -> tuple[str, dict[str, pa.DataType]]:
    """A table that we published comes back in the types and the order of columns that it left with."""
    session.hold(f"SELECT 1 FROM {table.sql}")
    declared, receipt = session.columns(table) or {}, None
    with suppress(UnreadableInput):
        receipt = receipt_of(session, table) if session.may_read(ledger_beside(table)) else None
    fields = receipt.schema if receipt else ()
    published = {f.name: f.type for f in fields if declared.get(f.name) == session.declared_type(f.type)}
    return (
        f"SELECT {column_list(published) if published.keys() == declared.keys() else '*'} FROM {table.sql}",
        published,
    )
