"""A transaction in a SQLite file."""

import re
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

import pyarrow as pa

from sverify_cli.connectors.database.session import (
    ONLY_TABLES,
    DatabaseSession,
    ReadColumn,
    lock_timed_out,
    not_unique,
    turned_down,
)
from sverify_cli.connectors.database.shape import OWN_CONSTRAINT, TableName, TableShape, column_list, literal, own_name
from sverify_cli.connectors.sqlite import values
from sverify_cli.connectors.sqlite.reshaping import keeping_foreign_keys, reshape
from sverify_cli.errors import Refused, SverifyError, UnreadableInput
from sverify_cli.events import notice
from sverify_cli.locations.database import Database
from sverify_cli.locations.local import LocalFile
from sverify_cli.words import quoted

_WATCHED_EVENTS = ("INSERT", "UPDATE")
_CELLS_FETCHED = 100_000
_BYTES_FETCHED = 8 << 20
_MOST_SECONDS = 2_000_000  # SQLite counts milliseconds in 32 bits.


@contextmanager
def sqlite_transaction(database: Database, writes: bool, patience: float) -> Iterator[DatabaseSession]:
    """A writer takes the file's one write lock at once, so what it has looked at cannot change under it."""
    file = LocalFile(database.name, Path(database.address))
    if writes:
        file.require_writable()
    else:
        file.reading().close()
    # A reader opens it for writing too where it may, because only then can SQLite roll back what a killed writer left.
    url = f"{file.path.absolute().as_uri()}?mode={'rwc' if writes else 'rw'}"
    try:
        timeout = min(patience, _MOST_SECONDS)
        with closing(sqlite3.connect(url, timeout=timeout, isolation_level=None, uri=True)) as connection:
            connection.execute("PRAGMA foreign_keys = OFF")  # Some builds have it on. See `keeping_foreign_keys`.
            connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            connection.execute("PRAGMA schema_version")  # The first read recovers from a crash.
            # SQLite would take the missing end of its last page for zeros.
            if file.path.stat().st_size % connection.execute("PRAGMA page_size").fetchone()[0]:
                raise UnreadableInput(f"{database.name} is cut off or damaged.", hint="Fetch it again.")
            yield SqliteSession(database, connection)
            connection.execute("COMMIT" if writes else "ROLLBACK")
    except sqlite3.Error as error:
        raise _failure(database, error, writes) from None


def _failure(database: Database, error: sqlite3.Error, writes: bool) -> SverifyError:
    extended = getattr(error, "sqlite_errorcode", 0)
    code = extended & 0xFF
    if code == sqlite3.SQLITE_BUSY:
        return lock_timed_out(database)
    if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
        return UnreadableInput(
            f"{database.name} is damaged or not a SQLite database ({error}).", hint="Check the file."
        )
    if isinstance(error, sqlite3.OperationalError) and not code:  # Python's own: a text is not UTF-8.
        return UnreadableInput(
            f"{database}: {error!s:.200}.", hint="Read it as bytes, with CAST(... AS BLOB) in --query."
        )
    if not writes:
        return UnreadableInput(
            f"cannot read {database}: {error}.", hint="Check --table or --query, which is one SELECT."
        )
    if extended in (sqlite3.SQLITE_CONSTRAINT_UNIQUE, sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY):
        return not_unique(database, error)
    if code in (sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_TOOBIG):
        return turned_down(database, error)
    return SverifyError(
        f"cannot write {database.name}: {error}.", "io-error", hint="Check the disk's space and permissions."
    )


class SqliteSession(DatabaseSession):
    """Names of tables and columns are the same in any letter case."""

    product = "SQLite"
    dialect = "sqlite"
    true = "1"
    limits = "no years past 9999"

    def __init__(self, database: Database, connection: sqlite3.Connection) -> None:
        super().__init__(database)
        self._connection = connection
        self._added: set[str] = set()
        self._noticed: set[str] = set()

    def run(self, sql: str) -> sqlite3.Cursor:
        return self._connection.execute(sql)

    def resolve(self, typed: str) -> TableName:
        found = self._names(f"type IN ('table', 'view') AND name = {literal(typed)} COLLATE NOCASE")
        return TableName(found[0] if found else typed)

    def tables(self) -> list[TableName]:
        return list(map(TableName, self._names("type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'")))

    def _names(self, condition: str) -> list[str]:
        return [name for (name,) in self.run(f"SELECT name FROM sqlite_master WHERE {condition} ORDER BY name")]

    def columns(self, table: TableName) -> dict[str, str] | None:
        return dict(self.run(f"SELECT name, type FROM pragma_table_xinfo({literal(table.name)})")) or None

    def read(
        self, query: str, published: Mapping[str, pa.DataType], keep: Callable[[list[pa.Array]], None]
    ) -> list[ReadColumn]:
        # Only a SELECT can be a view, and only a view tells the declared types of a query's columns.
        self.run(f"CREATE TEMP VIEW sverify_query AS {query}")
        self.run("PRAGMA query_only = ON")
        declared = self.columns(TableName("sverify_query")) or {}
        cursor, count = self.run(query), 1
        classes: list[set[type]] = [set() for _ in declared]
        while rows := cursor.fetchmany(count):
            texts = []
            for seen, column in zip(classes, zip(*rows, strict=True), strict=True):
                seen |= (here := values.classes_of(column))
                texts.append(values.text_of(column, here))
            keep(texts)
            row_size = sum(text.nbytes for text in texts) // len(rows) + 1
            count = max(1, min(count * 64, _CELLS_FETCHED // len(texts), _BYTES_FETCHED // row_size))
        return [
            ReadColumn(name, kind, values.candidates_of(kind, seen, published.get(name)), float in seen)
            for (name, *_), kind, seen in zip(cursor.description, declared.values(), classes, strict=True)
        ]

    def declared_type(self, kind: pa.DataType) -> str:
        return values.declared_type(kind)

    def unique_definition(self, columns: Sequence[str], nullable: Collection[str]) -> str:
        terms = (
            f"{quoted(name)} IS NULL, ifnull({quoted(name)}, 0)" if name in nullable else quoted(name)
            for name in columns
        )
        return f"({', '.join(terms)})"

    def agree(self, left: Sequence[str], right: Sequence[str], declared: Sequence[str], nulls: Sequence[bool]) -> str:
        return f"({', '.join(left)}) IS ({', '.join(right)})"

    def among(self, column: str, declared: str, values: str) -> str | None:
        return f"{column} IN ({values})" if declared == "INTEGER" else None

    def row_address(self, columns: Collection[str]) -> str:
        for name in ("rowid", "_rowid_", "oid"):
            if name not in map(str.lower, columns):
                return name
        raise Refused("SQLite cannot tell rows apart if columns are called rowid, _rowid_ and oid.", hint="Rename one.")

    def lock(self, table: TableName) -> None:
        if self._names(f"name = {literal(table.name)} AND (type = 'view' OR sql GLOB 'CREATE VIRTUAL *')"):
            raise turned_down(
                self.database, f"{table} is not an ordinary table: it is a view, or virtual.", ONLY_TABLES
            )

    def keeping_attachments(self, table: TableName) -> AbstractContextManager[None]:
        return keeping_foreign_keys(self, table)

    def loosen(self, shape: TableShape, was_not_null: Collection[str]) -> int:
        self.drop_other_indexes(shape)
        deleted, self._added = reshape(self, shape)
        return deleted

    def tighten(self, shape: TableShape) -> set[str]:
        missing = [index for index in shape.indexes if not self.has_index(shape.table, index)]
        for index in missing:
            self.add_index(shape.table, index)
        return self._added | {index.name for index in missing}

    def index_names(self, table: TableName) -> list[str]:
        return self._names(f"type = 'index' AND tbl_name = {literal(table.name)}")

    def is_taken(self, name: TableName) -> bool:
        return bool(self._names(f"name = {literal(name.name)} COLLATE NOCASE"))

    def has_triggers(self, table: TableName) -> bool:
        return any(not re.fullmatch(OWN_CONSTRAINT, name) for name in self._triggers(table))

    def _triggers(self, table: TableName) -> list[str]:
        return self._names(f"type = 'trigger' AND tbl_name = {literal(table.name)} COLLATE NOCASE")

    def watch(self, table: TableName, ledger: TableName, assignment: str) -> None:
        self.pause_watching(table)  # A table that was renamed aside has taken the triggers with it.
        mark = f"UPDATE {ledger.sql} SET {assignment} WHERE table_name = {literal(table.name)} AND NOT {assignment}"
        for event in _WATCHED_EVENTS:
            self.run(f"CREATE TRIGGER {own_name(table, event)} AFTER {event} ON {table.sql} BEGIN {mark}; END")

    def is_watched(self, table: TableName) -> bool:
        return {own_name(table, event) for event in _WATCHED_EVENTS} <= set(self._triggers(table))

    def pause_watching(self, table: TableName) -> None:
        for event in _WATCHED_EVENTS:
            self.run(f"DROP TRIGGER IF EXISTS {own_name(table, event)}")

    def insert(self, table: TableName, columns: Sequence[str], batches: Iterable[pa.RecordBatch]) -> None:
        statement = f"INSERT INTO {table.sql} ({column_list(columns)}) VALUES ({', '.join('?' * len(columns))})"
        for batch in batches:
            for field, column in zip(batch.schema, batch.columns, strict=True):
                if values.may_be_long(field.type) and values.is_long_number(column).true_count:
                    self._notice_long(field.name)
            self._connection.executemany(statement, zip(*self._stored(batch, values.stored_values), strict=True))

    def _notice_long(self, column: str) -> None:
        if column not in self._noticed:
            self._noticed.add(column)
            notice(
                f"column {column!r} has numbers with more digits than SQLite keeps. Those are stored exactly, as text, "
                "which SQLite orders after every number."
            )
