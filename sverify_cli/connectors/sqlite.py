"""SQLite, through the standard library: a transaction in a file, our types in it, and its values in ours.

SQLite has five kinds of value, and any column may hold any of them.
"""

import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.connectors.database.session import OWN_NAME, DatabaseSession, Description, ReadColumn, Shape, TableName
from sverify_cli.errors import SverifyError, UnreadableInput
from sverify_cli.events import notice
from sverify_cli.locations.local import LocalFile
from sverify_cli.locations.location import Database
from sverify_cli.rows.buffers import as_mask
from sverify_cli.rows.types import ConversionError, is_nested
from sverify_cli.values.cells import Cells
from sverify_cli.values.convert import comparable_json, exact_cast, parse_json, parse_scalar
from sverify_cli.values.readings import Candidates, Reading
from sverify_cli.values.render import as_text
from sverify_cli.words import column_list, literal, quoted

_WATCHED_EVENTS = ("INSERT", "UPDATE")
_CELLS_FETCHED = 100_000
_BYTES_FETCHED = 8 << 20
_MOST_SECONDS = 2_000_000  # SQLite counts milliseconds in 32 bits.
_FLOAT_DIGITS = 15
_INTEGER_DIGITS = 18
_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string(), bytes: pa.binary()}
_MOMENTS = [pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")]
_WRITTEN_AS_TEXT = {
    "DATETIME|TIMESTAMP": _MOMENTS,
    "DATE": [pa.date32(), *_MOMENTS],
    "TIME": [pa.time64("us"), pa.time64("ns")],
}
_DECLARED = {
    "BOOLEAN": pa.types.is_boolean,
    "INTEGER": lambda kind: pa.types.is_integer(kind) or pa.types.is_duration(kind),
    "REAL": pa.types.is_floating,
    "BLOB": pa.types.is_binary,
    "DATE": pa.types.is_date,
    "TIMESTAMP": pa.types.is_timestamp,
    "TIME": pa.types.is_time,
}


def _may_be_long(kind: pa.DataType) -> bool:
    """Whether it has numbers with more digits than SQLite's."""
    return bool(kind == pa.uint64() or (pa.types.is_decimal(kind) and kind.precision > _FLOAT_DIGITS))


def declared_type(kind: pa.DataType) -> str:
    """A long number is stored as text, which SQLite would round in any numeric column. So those have no type."""
    if _may_be_long(kind):
        return ""
    if pa.types.is_decimal(kind):
        return f"DECIMAL({kind.precision},{kind.scale})"
    return next((name for name, is_kind in _DECLARED.items() if is_kind(kind)), "TEXT")


def _stored_values(array: pa.Array) -> list[Any]:
    """A column as Python's sqlite3 binds it. Equal values are stored alike."""
    kind = array.type
    if pa.types.is_floating(kind):
        floats = array.cast(pa.float64())
        return _either(pc.is_nan(floats), pa.repeat("NaN", len(array)), floats)  # SQLite makes NULL of a NaN.
    if pa.types.is_decimal(kind) or kind == pa.uint64():
        text = as_text(array)
        is_long = _is_long_number(array)
        short = pc.if_else(is_long, pa.scalar(None, pa.string()), text)
        return _either(is_long, text, short.cast(pa.float64() if getattr(kind, "scale", 0) else pa.int64()))
    if is_nested(kind):
        array = comparable_json(array)
    elif pa.types.is_duration(kind):
        array = array.view(pa.int64())
    elif pa.types.is_timestamp(kind):
        # SQLite's own spelling, which also sorts in the order of time.
        array = pc.replace_substring(pc.replace_substring(as_text(array), "T", " "), "Z", "+00:00")
    elif pa.types.is_temporal(kind):
        array = as_text(array)
    return list(array.to_pylist())


def _is_long_number(array: pa.Array) -> pa.Array:
    """Which of these exact numbers SQLite has no number for."""
    digits = pc.replace_substring_regex(as_text(array), r"[-.]", "")
    if getattr(array.type, "scale", 0):
        return pc.greater(pc.binary_length(pc.ascii_trim(digits, "0")), _FLOAT_DIGITS)
    return pc.greater(pc.binary_length(digits), _INTEGER_DIGITS)


def _either(chosen: pa.Array, text: pa.Array, numbers: pa.Array) -> list[Any]:
    if not chosen.true_count:
        return list(numbers.to_pylist())
    values = np.array(numbers.to_pylist(), object)
    values[as_mask(chosen)] = text.filter(chosen).to_pylist()
    return list(values)


def _text_of(values: Sequence[Any], classes: Set[type]) -> pa.Array:
    """Fetched values as text that loses nothing of them."""
    if len(classes) < 2:
        return as_text(pa.array(values, _TYPES[next(iter(classes), str)]))
    mixed = np.fromiter(values, object, len(values))
    types, text = np.fromiter(map(type, values), object, len(values)), pa.nulls(len(values), pa.string())
    for each in classes:
        chosen = np.equal(types, np.array(each, object))
        text = pc.replace_with_mask(text, pa.array(chosen), as_text(pa.array(mixed[chosen], _TYPES[each])))
    return text


def _candidates_of(declared: str, classes: Set[type], published: pa.DataType | None) -> Candidates:
    """The types that a column may have, from its declaration and the kinds of value in it."""
    kinds = [] if published is None else [published]
    kinds += _types_of(declared.upper(), classes)
    has_blobs = bytes in classes
    possible = (kind for kind in kinds if not classes or has_blobs == (kind == pa.binary()))
    return tuple(Reading(kind, partial(_parse, kind=kind)) for kind in possible if not has_blobs or len(classes) == 1)


def _types_of(declared: str, classes: Set[type]) -> list[pa.DataType]:
    """The first tests are SQLite's own, for a column's affinity."""
    if classes == {bytes}:
        return [pa.binary()]
    if "INT" in declared:
        return [pa.int64(), pa.float64()]
    if re.search("CHAR|CLOB|TEXT", declared):
        return [pa.string()]
    if re.search("REAL|FLOA|DOUB", declared):
        return [pa.float64(), pa.int64()]
    if declared.startswith("BOOL"):
        return [pa.bool_(), pa.int64()]
    if decimal := re.fullmatch(r"(?:DECIMAL|NUMERIC) *(?:\( *(\d+) *(?:, *(\d+) *)?\))?", declared):
        precision, scale = int(decimal[1] or 0), int(decimal[2] or 0)
        exact = [pa.decimal128(precision, scale)] if max(scale, 1) <= precision <= 38 else []
        return [*exact, pa.float64(), pa.int64()]
    if classes and str not in classes:
        return [pa.float64() if float in classes else pa.int64()]
    for pattern, kinds in _WRITTEN_AS_TEXT.items():
        if re.match(pattern, declared):
            return kinds
    if len(classes) > 1:
        return []
    return [pa.binary() if declared == "BLOB" and not classes else pa.string()]


def _parse(cells: Cells, kind: pa.DataType) -> pa.Array:
    """Unlike in a file, empty text is a value and not a NULL."""
    text = cells.values
    if kind == pa.string():
        return text
    if text.null_count == len(text):
        return pa.nulls(len(text), kind)
    if is_nested(kind):
        return parse_json(text, kind)
    if pc.min(pc.binary_length(text)).as_py() == 0:
        raise ConversionError
    return exact_cast(parse_scalar(text, pa.float64() if pa.types.is_floating(kind) else kind), kind)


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
    declared_type = staticmethod(declared_type)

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
                texts.append(_text_of(column, here))
            keep(texts)
            row_size = sum(text.nbytes for text in texts) // len(rows) + 1
            count = max(1, min(count * 64, _CELLS_FETCHED // len(texts), _BYTES_FETCHED // row_size))
        return [
            ReadColumn(name, kind, _candidates_of(kind, seen, published.get(name)), float in seen)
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
            for name in (field.name for field in batch.schema if _may_be_long(field.type)):
                if name not in self._noticed and _is_long_number(batch[name]).true_count:
                    self._noticed.add(name)
                    notice(
                        f"column {name!r} has numbers with more digits than SQLite keeps. Those are stored exactly, "
                        "as text, which SQLite orders after every number."
                    )
            self._connection.executemany(statement, zip(*self._stored(batch, _stored_values), strict=True))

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
