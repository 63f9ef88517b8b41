"""The rows of a table or a query, copied out in one read-only transaction.

They go to a temporary file as text. Types may take more than one pass, and the database is not kept waiting for those.
"""

from collections.abc import Iterator
from contextlib import suppress
from tempfile import TemporaryFile

import pyarrow as pa

from sverify_cli.connectors.database.connect import transaction
from sverify_cli.connectors.database.ledger import existing_table, ledger_beside, receipt_of, require_text
from sverify_cli.connectors.database.session import Session
from sverify_cli.connectors.database.shape import TableName, column_list
from sverify_cli.errors import UnreadableInput
from sverify_cli.locations.database import Database
from sverify_cli.locations.seekable import SeekableFile
from sverify_cli.rows.types import require_distinct_names


class Extract:
    """With no query it is the database's table, or else its only one."""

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


def _queried(session: Session, query: str) -> tuple[str, dict[str, pa.DataType]]:
    session.hold(require_text(query))
    return query, {}


def _whole(session: Session, table: TableName) -> tuple[str, dict[str, pa.DataType]]:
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
