"""A transaction in a SQLite file."""

import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pyarrow as pa

from sverify_cli.connectors.database.session import OWN_NAME, DatabaseSession, Description, ReadColumn, Shape, TableName
from sverify_cli.connectors.sqlite import values
from sverify_cli.errors import SverifyError, UnreadableInput
from sverify_cli.events import notice
from sverify_cli.locations.local import LocalFile
from sverify_cli.locations.location import Database
from sverify_cli.words import column_list, literal, quoted

_WATCHED_EVENTS = ("INSERT", "UPDATE")
_CELLS_FETCHED = 100_000
_BYTES_FETCHED = 8 << 20
_MOST_SECONDS = 2_000_000  # SQLite counts milliseconds in 32 bits.


@contextmanager
def sqlite_transaction(database: Database, writes: bool, lock_seconds: float) -> Iterator[DatabaseSession]:
    """A writer takes the file's one write lock at once, so what it has looked at cannot change under it."""
    file = LocalFile(database.name, Path(database.address))
    if writes:
        file.require_writable()
    else:
        file.reading().close()
    # A reader opens it for writing too where it may, because only then can SQLite roll back what a killed writer left.
    url = f"{file.path.absolute().as_uri()}?mode={'rwc' if writes else 'rw'}"
    try:
        timeout = min(lock_seconds, _MOST_SECONDS)
        with closing(sqlite3.connect(url, timeout=timeout, isolation_level=None, uri=True)) as connection:
            connection.execute("PRAGMA foreign_keys = OFF")  # Some builds have it on. See `reshaping`.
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
        return database.still_locked()
    if code in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
        return UnreadableInput(f"{database.name} is damaged or not a SQLite database: {error}.", hint="Check the file.")
    if isinstance(error, sqlite3.OperationalError) and not code:  # Python's own: a text is not UTF-8.
        return UnreadableInput(f"{database}: {error!s:.200}.", hint="Read it with CAST(... AS BLOB) in --query.")
    if not writes:
        return database.unreadable(error)
    if extended in (sqlite3.SQLITE_CONSTRAINT_UNIQUE, sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY):
        return database.not_unique(error)
    if code in (sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_TOOBIG):
        return database.refusal(error)
    return SverifyError(f"cannot write {database.name}: {error}.", "io-error", hint="Check its disk and permissions.")


class SqliteSession(DatabaseSession):
    """Names of tables and columns are the same in any letter case."""

    product = "SQLite"
    dialect = "sqlite"
    true = "1"
    row_addresses = ("rowid", "_rowid_", "oid")
    limits = "no years past 9999"
    declared_type = staticmethod(values.declared_type)

    def __init__(self, database: Database, connection: sqlite3.Connection) -> None:
        self.database, self._connection = database, connection
        self._noticed: set[str] = set()

    def run(self, sql: str) -> sqlite3.Cursor:
        return self._connection.execute(sql)

    def _defined(self, condition: str) -> dict[str, str]:
        """The statements that made some tables, views, indexes or triggers, by name and the oldest first."""
        return dict(self.run(f"SELECT name, sql FROM sqlite_master WHERE sql NOTNULL AND {condition} ORDER BY rowid"))

    def _defined_on(self, table: TableName, kind: str) -> dict[str, str]:
        return self._defined(f"type = '{kind}' AND tbl_name = {literal(table.name)} COLLATE NOCASE")

    def resolve(self, typed: str) -> TableName:
        found = self._defined(f"type IN ('table', 'view') AND name = {literal(typed)} COLLATE NOCASE")
        return TableName(next(iter(found), typed))

    def tables(self) -> list[TableName]:
        return sorted(map(TableName, self._defined("type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'")))

    def describe(self, table: TableName) -> Description:
        columns = self.run(f'SELECT name, type, "notnull" FROM pragma_table_xinfo({literal(table.name)})').fetchall()
        triggers = self._defined_on(table, "trigger")
        return Description(
            columns={name: kind for name, kind, _ in columns},
            not_null=[name for name, _, is_required in columns if is_required],
            own_checks=re.findall(OWN_NAME, self._defined_on(table, "table").get(table.name, "")),
            indexes=self._defined_on(table, "index"),
            has_triggers=any(not re.fullmatch(OWN_NAME, name) for name in triggers),
            is_watched=all(table.own_name(event) in triggers for event in _WATCHED_EVENTS),
        )

    def is_taken(self, name: TableName) -> bool:
        return bool(self._defined(f"name = {literal(name.name)} COLLATE NOCASE"))

    def read(self, query: str, published: Mapping[str, pa.DataType], keep: Callable[..., None]) -> list[ReadColumn]:
        # Only a SELECT can be a view, and only a view tells the declared types of a query's columns.
        self.run(f"CREATE TEMP VIEW sverify_query AS {query}")
        self.run("PRAGMA query_only = ON")
        declared = self.describe(TableName("sverify_query")).columns
        cursor, count = self.run(query), 1
        classes: list[set[type]] = [set() for _ in declared]
        while rows := cursor.fetchmany(count):
            texts = []
            for seen, column in zip(classes, zip(*rows, strict=True), strict=True):
                seen |= (here := set(map(type, column)) - {type(None)})
                texts.append(values.text_of(column, here))
            keep(texts)
            row_size = sum(text.nbytes for text in texts) // len(rows) + 1
            count = max(1, min(count * 64, _CELLS_FETCHED // len(texts), _BYTES_FETCHED // row_size))
        return [
            ReadColumn(name, kind, values.candidates_of(kind, seen, published.get(name)), float in seen)
            for (name, *_), kind, seen in zip(cursor.description, declared.values(), classes, strict=True)
        ]

    def lock(self, table: TableName) -> None:
        if self._defined(f"name = {literal(table.name)} AND (type = 'view' OR sql GLOB 'CREATE VIRTUAL *')"):
            raise self.database.refusal(f"{table} is not an ordinary table, but a view or virtual", "Choose another.")

    @contextmanager
    def reshaping(self, shape: Shape, was_not_null: Collection[str]) -> Iterator[int]:
        """SQLite's own enforcement of foreign keys stays off: it would run every ON DELETE action in `_make_anew`.

        Instead, a change that breaks a reference is refused. What was broken before is not its fault.
        """
        table = shape.table
        children = self.run(
            "SELECT DISTINCT child.name FROM sqlite_master child, pragma_foreign_key_list(child.name) parent "
            f"WHERE child.type = 'table' AND parent.\"table\" = {literal(table.name)} COLLATE NOCASE"
        ).fetchall()
        orphans = {child: found for (child,) in children if (found := self._orphans(child, table)) is not None}
        self.drop_indexes(table, keep=shape.indexes)
        yield self._give_columns(shape)
        self.add_indexes(table, shape.indexes)
        for child, before in orphans.items():
            if (after := self._orphans(child, table)) is None:
                reason = f"{table} would lose the primary key or unique index that a foreign key of {child} refers to."
                cure = f"Pass those columns as --key, and have it name them: REFERENCES {table} (COLUMNS)."
                raise self.database.refusal(reason, cure)
            if count := (after - before).total():
                reason = f"{count:,} row(s) of {child} refer by a foreign key to rows that {table} would lose."
                cure = f"Delete or change those rows of {child} first. A publish runs no ON DELETE action in SQLite."
                raise self.database.refusal(reason, cure)

    def _orphans(self, child: str, table: TableName) -> Counter[int | None] | None:
        """The rowids of the child's rows that have no parent. None if its foreign keys cannot be checked."""
        try:
            faults = self.run(f"PRAGMA foreign_key_check({quoted(child)})").fetchall()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:  # That one means a foreign key without its index.
                raise
            return None
        return Counter(rowid for _, rowid, parent, _ in faults if parent.lower() == table.name.lower())

    def _give_columns(self, shape: Shape) -> int:
        """SQLite can add a column, but any other change means making the table anew."""
        table, present = shape.table, self.describe(shape.table).columns
        if not present:
            self.run(_definition(shape, shape.columns))
            return 0
        (definition,), added = self._defined_on(table, "table").values(), [n for n in shape.columns if n not in present]
        can_grow = present.keys() <= shape.columns.keys() and not set(added) & set(shape.not_null)
        if not (can_grow and definition == _definition(shape, present)):
            return self._make_anew(shape, definition)
        for name in added:
            self.run(f"ALTER TABLE {table.sql} ADD COLUMN {_column(shape, name)}")
        return 0

    def _make_anew(self, shape: Shape, definition: str) -> int:
        table, working = shape.table, set(self._working_views())
        self.drop_indexes(table, keep=())
        attached = [*self._defined_on(table, "index").values(), *self._defined_on(table, "trigger").values()]
        # Users' triggers must see the rows go, as they will see the new ones come.
        deleted = self.run(f"DELETE FROM {table.sql}").rowcount
        for statement in (f"DROP TABLE {table.sql}", _definition(shape, shape.columns), *attached):
            self.run(statement)
        if broken := working.difference(self._working_views()):
            raise self.database.refusal(f"the view {min(broken)} needs a column that {table} would lose.")
        beyond_ours = re.sub(rf'(?s)"[^"]*"|CONSTRAINT {OWN_NAME} .*', "", definition)
        if re.search(r"(?i)\b(PRIMARY|UNIQUE|DEFAULT|COLLATE|REFERENCES|AS|CHECK)\b", beyond_ours):
            notice(f"{table} is made anew, with our columns and constraints in place of these: {definition}")
        return deleted

    def _working_views(self) -> Iterator[str]:
        """SQLite does not look at views when a table is dropped."""
        for view in self._defined("type = 'view'"):
            with suppress(sqlite3.OperationalError):
                self.run(f"SELECT * FROM {quoted(view)} LIMIT 0").fetchall()
                yield view

    def unique_definition(self, columns: Sequence[str], nullable: Collection[str]) -> str:
        terms = (
            f"{quoted(name)} IS NULL, ifnull({quoted(name)}, 0)" if name in nullable else quoted(name)
            for name in columns
        )
        return f"({', '.join(terms)})"

    def agree(self, columns: Mapping[str, str], with_nulls: Collection[str]) -> str:
        return " IS ".join(f"({', '.join(f'{side}.{quoted(name)}' for name in columns)})" for side in "ts")

    def insert(self, table: TableName, columns: Sequence[str], batches: Iterable[pa.RecordBatch]) -> None:
        statement = f"INSERT INTO {table.sql} ({column_list(columns)}) VALUES ({', '.join('?' * len(columns))})"
        for batch in batches:
            for name in (field.name for field in batch.schema if values.may_be_long(field.type)):
                if name not in self._noticed and values.is_long_number(batch[name]).true_count:
                    self._noticed.add(name)
                    notice(
                        f"column {name!r} has numbers with more digits than SQLite keeps. Those are stored exactly, "
                        "as text, which SQLite orders after every number."
                    )
            self._connection.executemany(statement, zip(*self._stored(batch, values.stored_values), strict=True))

    def watch(self, table: TableName, ledger: TableName, assignment: str) -> None:
        self.pause_watching(table)  # A table that was renamed aside has taken the triggers with it.
        mark = f"UPDATE {ledger.sql} SET {assignment} WHERE table_name = {literal(table.name)} AND NOT {assignment}"
        for event in _WATCHED_EVENTS:
            self.run(f"CREATE TRIGGER {table.own_name(event)} AFTER {event} ON {table.sql} BEGIN {mark}; END")

    def pause_watching(self, table: TableName) -> None:
        for event in _WATCHED_EVENTS:
            self.run(f"DROP TRIGGER IF EXISTS {table.own_name(event)}")


def _definition(shape: Shape, order: Iterable[str]) -> str:
    """Spelled as SQLite keeps it, also after ADD COLUMN."""
    checks = (f"CONSTRAINT {check.name} CHECK ({check.definition})" for check in shape.checks)
    return f"CREATE TABLE {shape.table.sql} ({', '.join([*(_column(shape, name) for name in order), *checks])})"


def _column(shape: Shape, name: str) -> str:
    return " ".join(filter(None, [quoted(name), shape.columns[name], "NOT NULL" if name in shape.not_null else ""]))
