"""A transaction in PostgreSQL, and its failures in our terms."""

import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

import psycopg
import pyarrow as pa

from sverify_cli.connectors.database.session import OWN_NAME, DatabaseSession, Description, ReadColumn, Shape, TableName
from sverify_cli.connectors.postgresql.values import Selected, copied_texts, copy_field, copy_lines, declared_type
from sverify_cli.errors import NotFound, SverifyError, UnreadableInput, UsageError
from sverify_cli.locations.location import Database
from sverify_cli.parallel import ordered_map
from sverify_cli.words import column_list, literal, quoted, unquoted_name

# How values are spelled must not depend on the server's or the role's settings.
_SETTINGS = {
    "standard_conforming_strings": "on",
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "array_nulls": "on",
    "quote_all_identifiers": "off",
}
# The classes of SQLSTATE that blame the statement or its rows, and not the server.
_TURNED_DOWN = ("0A", "22", "23", "25", "2B", "40", "42", "44", "54", "55", "P0")
_CURES = {
    "22021": "The database has text in another encoding. If that is Latin-1, select a column c in --query as "
    "convert_from(convert(convert_to(c, 'SQL_ASCII'), 'LATIN1', 'UTF8'), 'UTF8').",
    "25006": "Connect to the primary, as a role without default_transaction_read_only.",
    "42701": "Publish a view with other names.",
    "22P05": "The database's encoding lacks that character. Use one in UTF8, or take the character out.",
    **dict.fromkeys(("25P03", "25P04"), "Allow the role more time, with ALTER ROLE ... SET."),
    **dict.fromkeys(("40001", "40P01"), "It ran into another transaction. Run it again."),
}
_NULLS_NOT_DISTINCT_SINCE = 15_00_00
_PART = r'"(?:[^"]|"")+"|[^."][^.]*'
_LONGEST_NAME = 63
_ATTEMPTS = 20
_TRIGGER = "sverify_edits"
_PUBLISHING = "sverify.publishing"
# Text that is equal in another letter case is not the type that we declare.
_DESCRIPTION = f"""
    SELECT (SELECT coalesce(json_object_agg(attname, format_type(atttypid, atttypmod) ||
                CASE WHEN NOT collisdeterministic THEN ' COLLATE ' || collname ELSE '' END ORDER BY attnum), '{{}}')
            FROM pg_attribute LEFT JOIN pg_collation ON pg_collation.oid = attcollation
            WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns,
        ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnotnull) AS not_null,
        ARRAY(SELECT conname FROM pg_constraint
            WHERE conrelid = c.oid AND contype = 'c' AND conname ~ '^{OWN_NAME}$') AS own_checks,
        ARRAY(SELECT relname FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = c.oid) AS indexes,
        ARRAY(SELECT relname FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = c.oid
            AND (indisreplident OR indisclustered OR EXISTS (SELECT FROM pg_constraint WHERE conindid = indexrelid))
        ) AS needed_indexes,
        relhasrules OR EXISTS (SELECT FROM pg_trigger
            WHERE tgrelid = c.oid AND NOT tgisinternal AND tgname <> '{_TRIGGER}') AS has_triggers,
        EXISTS (SELECT FROM pg_trigger
            WHERE tgrelid = c.oid AND tgname = '{_TRIGGER}' AND tgenabled IN ('O', 'A')) AS is_watched,
        ARRAY(SELECT json_build_array(conrelid::regclass::text,
                ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (confkey)))
            FROM pg_constraint WHERE confrelid = c.oid AND confdeltype NOT IN ('a', 'r') ORDER BY conname) AS cascades,
        row_security_active(c.oid) AS hides_rows,
        has_table_privilege(c.oid, 'SELECT') AS may_read
    FROM pg_class c"""
# The catalog is read as of the snapshot, while the function tells the present. Built-in tables have the lower numbers.
_LOCKED_A_NEWER_TABLE = (
    "EXISTS (SELECT FROM pg_locks LEFT JOIN pg_class ON oid = relation WHERE pid = pg_backend_pid() "
    "AND relation >= 16384 AND relfilenode IS DISTINCT FROM coalesce(pg_relation_filenode(relation), 0))"
)
_QUERY_ENDING = re.compile(r";(?:[;\s]|--[^\r\n]*|/\*.*?\*/)*+\Z", re.DOTALL)


@contextmanager
def postgresql_transaction(database: Database, writes: bool, lock_seconds: float) -> Iterator[DatabaseSession]:
    """A writer must see what was committed while it waited for its lock, so it takes no snapshot."""
    try:
        connection = psycopg.connect(
            str(database.address), autocommit=True, client_encoding="UTF8", fallback_application_name="sverify-cli"
        )
    except (psycopg.ProgrammingError, UnicodeError):  # Its message would quote the URL.
        hint = "Check its parameters, and write '%' in a password as %25."
        raise UsageError(f"the URL of {database.name} is not valid.", hint=hint) from None
    except psycopg.Error as error:
        reason = " ".join(str(error).split()).removeprefix("connection failed: ")
        raise UnreadableInput(f"cannot connect to {database.name}: {reason}", "no-connection") from None
    begin = "BEGIN ISOLATION LEVEL " + ("READ COMMITTED" if writes else "REPEATABLE READ, READ ONLY")
    settings = _SETTINGS | {"lock_timeout": f"{min(max(round(lock_seconds * 1000), 1), 2**31 - 1)}"}
    settings |= {"jit": "off"} if writes else {}  # Compiling our statements takes longer than running them.
    opening = "; ".join([begin, *(f"SET LOCAL {name} = '{to}'" for name, to in settings.items())])
    try:
        with closing(connection):
            connection.execute(opening)
            yield PostgresqlSession(database, connection, opening)
            connection.execute("COMMIT" if writes else "ROLLBACK")
    except psycopg.Error as error:
        raise _failure(database, error, writes) from None


def _failure(database: Database, error: psycopg.Error, writes: bool) -> SverifyError:
    said = [error.diag.message_primary or " ".join(str(error).split()), error.diag.message_detail]
    reason, state = " ".join(f"{text[:500].rstrip('.')}." for text in said if text), error.sqlstate or ""
    if isinstance(error, psycopg.errors.LockNotAvailable):
        return database.still_locked()
    if isinstance(error, psycopg.errors.InsufficientPrivilege):
        return UsageError(f"{database.name}: {reason}", "no-permission", hint="Grant that, or connect as another user.")
    if not state.startswith(_TURNED_DOWN):
        hint = "The table is wholly old or wholly new: publish again." if writes else "Try again."
        return SverifyError(f"{database.name} failed: {reason}", "database-failed", hint=hint)
    if not writes:
        return database.unreadable(reason, _CURES.get(state))
    if isinstance(error, psycopg.errors.UniqueViolation):
        return database.not_unique(reason)
    if error.diag.source_function == "CheckCmdReplicaIdentity":  # Its SQLSTATE has many other causes.
        return database.refusal(reason, "Give the table a primary key, or run ALTER TABLE ... REPLICA IDENTITY FULL.")
    return database.refusal(reason, _CURES.get(state))


class PostgresqlSession(DatabaseSession):
    """A table is `NAME` or `SCHEMA.NAME`, in the letter case that it is stored in."""

    product = "PostgreSQL"
    dialect = "postgresql"
    true = "TRUE"
    row_addresses = ("ctid",)
    limits = "no nanoseconds, no years past 9999 and no NUL character in text"
    declared_type = staticmethod(declared_type)

    def __init__(self, database: Database, connection: psycopg.Connection[Any], opening: str) -> None:
        self.database, self._connection, self._opening = database, connection, opening

    def run(self, sql: str) -> psycopg.Cursor[Any]:
        # Asking for binary results makes it one statement to the server, whatever a user's query holds.
        return self._connection.execute(sql, binary=True, prepare=False)

    def resolve(self, typed: str) -> TableName:
        if not (parts := re.fullmatch(rf"(?:({_PART})\.)?({_PART})", typed)):
            raise UsageError(f"--table {typed!r}: write NAME or SCHEMA.NAME, with double quotes around any dot.")
        table = TableName(unquoted_name(parts[2]), parts[1] and unquoted_name(parts[1]))
        _require_short_names(filter(None, (table.schema, table.name)))
        home = "current_schema()" if table.schema is None else literal(table.schema)
        found = self.run(
            f"SELECT nspname FROM pg_namespace WHERE oid = (SELECT relnamespace FROM pg_class WHERE oid = "
            f"{_oid(table)}) UNION ALL SELECT nspname FROM pg_namespace WHERE nspname = {home}"
        ).fetchall()
        if not found:
            missing = "on the search path" if table.schema is None else repr(table.schema)
            raise NotFound(
                f"{self.database.name} has no schema {missing}.", "no-location", hint="Create it, or name another."
            )
        return TableName(table.name, found[0][0])

    def tables(self) -> list[TableName]:
        found = self.run(
            "SELECT relname, nspname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace "
            "WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition "
            "AND nspname !~ '^pg_|^information_schema$' ORDER BY 2, 1"
        )
        return [TableName(*row) for row in found]

    def describe(self, table: TableName) -> Description:
        found = self.run(f"SELECT to_json(d) FROM ({_DESCRIPTION} WHERE c.oid = {_oid(table)}) AS d").fetchone()
        return Description(**found[0]) if found else Description()

    def is_taken(self, name: TableName) -> bool:
        return self._value(f"{_oid(name)}::text") is not None

    def _value(self, expression: str) -> Any:
        return self.run(f"SELECT {expression}").fetchall()[0][0]

    def hold(self, query: str) -> None:
        """A snapshot is taken before its statement's locks, and shows a table that was rewritten since as empty."""
        locking = f"SELECT * FROM {_as_subquery(query)} LIMIT 0"
        self.run(locking)
        for _ in range(_ATTEMPTS):
            self._connection.execute(f"ROLLBACK; {self._opening}")
            self.run(locking)
            if not self._value(_LOCKED_A_NEWER_TABLE):
                return
        raise self.database.still_locked()

    def read(self, query: str, published: Mapping[str, pa.DataType], keep: Callable[..., None]) -> list[ReadColumn]:
        rows = _as_subquery(query)
        empty = self.run(f"SELECT * FROM {rows} LIMIT 0")
        names, result = [column.name for column in empty.description or ()], empty.pgresult
        if result is None or not names:
            return []
        types = ", ".join(f"format_type({result.ftype(n)}, {result.fmod(n)})" for n in range(len(names)))
        columns = {f"c{n}": Selected(kind) for n, kind in enumerate(self._value(f"ARRAY[{types}]"))}
        selected = ", ".join(column.sql(alias) for alias, column in columns.items())
        statement = f"COPY (SELECT {selected} FROM {rows} ({', '.join(columns)})) TO STDOUT (FORMAT csv, FORCE_QUOTE *)"
        with closing(copied_texts(self._connection, statement, list(columns))) as blocks:
            for texts in blocks:
                for column, text in zip(columns.values(), texts, strict=True):
                    column.watch(text)
                keep(texts)
        return [
            ReadColumn(name, column.declared, column.candidates(published.get(name)))
            for name, column in zip(names, columns.values(), strict=True)
        ]

    def lock(self, table: TableName) -> None:
        """Readers go on. The advisory lock is for a table that two are about to create."""
        self.run(f"SELECT pg_advisory_xact_lock({int(hashlib.sha256(table.sql.encode()).hexdigest()[:15], 16)})")
        found = self.run(
            "SELECT relkind = 'r' AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid) "
            "FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
            f"WHERE relname = {literal(table.name)} AND nspname = {literal(table.schema or '')}"
        )
        for (is_ordinary,) in found.fetchall():
            if not is_ordinary:
                what = "it is a view, is partitioned or foreign, or others inherit from it"
                raise self.database.refusal(f"{table} is not an ordinary table: {what}", "Choose another --table.")
            self.run(f"LOCK TABLE {table.sql} IN SHARE ROW EXCLUSIVE MODE")

    @contextmanager
    def reshaping(self, shape: Shape, was_not_null: Collection[str]) -> Iterator[int]:
        """In place, so that grants, indexes and views stay."""
        table = shape.table
        _require_short_names(shape.columns)
        if (present := self.describe(table)).columns:
            self._loosen(shape, present, was_not_null)
        else:
            self.create(table, shape.columns)
        yield 0
        self.run("SET CONSTRAINTS ALL IMMEDIATE")  # For the triggers and foreign keys that would wait for the commit.
        self.add_indexes(table, shape.indexes)
        present = self.describe(table)
        checks = (check for check in shape.checks if check.name not in present.own_checks)
        self._alter(
            table,
            *(f"ALTER {quoted(name)} SET NOT NULL" for name in shape.not_null if name not in present.not_null),
            *(f"ADD CONSTRAINT {check.name} CHECK ({check.definition})" for check in checks),
        )

    def _loosen(self, shape: Shape, present: Description, was_not_null: Collection[str]) -> None:
        """Give a table its columns, and take away our constraints that it should not have."""
        table, wanted = shape.table, shape.columns
        self.drop_indexes(table, keep=shape.indexes)
        retyped = [name for name in wanted if present.columns.get(name, wanted[name]) != wanted[name]]
        kept_checks = [] if retyped else [check.name for check in shape.checks]
        relaxed = wanted.keys() & present.not_null & set(was_not_null) - set(shape.not_null)
        self._alter(
            table,
            *(f"DROP CONSTRAINT {name}" for name in present.own_checks if name not in kept_checks),
            *(f"ALTER {quoted(name)} DROP NOT NULL" for name in relaxed),
            *(f"ADD {quoted(name)} {wanted[name]}" for name in wanted if name not in present.columns),
            *(f"DROP {quoted(name)}" for name in present.columns if name not in wanted),
        )
        for name in retyped:
            self._retype(shape, name)

    def _retype(self, shape: Shape, name: str) -> None:
        """Any value will do, since every row is compared with ours next. So those that do not cast become NULL."""
        table, column, kind = shape.table, quoted(name), shape.columns[name]
        try:
            with self._connection.transaction():
                self._alter(table, f"ALTER {column} TYPE {kind} USING {column}::{kind}")
        except (psycopg.DataError, psycopg.IntegrityError, psycopg.ProgrammingError):
            self.drop_indexes(table, keep=(index for index in shape.indexes if name not in index.columns))
            relaxed = [f"ALTER {column} DROP NOT NULL"] if name in shape.not_null else []
            self._alter(table, *relaxed, f"ALTER {column} TYPE {kind} USING NULL")

    def _alter(self, table: TableName, *actions: str) -> None:
        """It keeps even readers out until the commit, so it is run only where there is something to alter."""
        if actions:
            self.run(f"ALTER TABLE {table.sql} {', '.join(actions)}")

    def unique_definition(self, columns: Sequence[str], nullable: Collection[str]) -> str | None:
        if not nullable:
            return f"({column_list(columns)})"
        is_recent = self._connection.info.server_version >= _NULLS_NOT_DISTINCT_SINCE
        return f"({column_list(columns)}) NULLS NOT DISTINCT" if is_recent else None

    def agree(self, columns: Mapping[str, str], with_nulls: Collection[str]) -> str:
        """IS NOT DISTINCT FROM would compare every row with every other, while arrays can be hashed."""
        terms = []
        for name, kind in columns.items():
            value = f"{quoted(name)}::text" if kind == "json" else quoted(name)
            terms.append(f"ARRAY[t.{value}] = ARRAY[s.{value}]" if name in with_nulls else f"t.{value} = s.{value}")
            if name in with_nulls and "[" in kind:  # Within another array, an empty one and NULL look alike.
                terms.append(f"(t.{value} IS NULL) = (s.{value} IS NULL)")
        return " AND ".join(terms)

    def insert(self, table: TableName, columns: Sequence[str], batches: Iterable[pa.RecordBatch]) -> None:
        with self._connection.cursor().copy(f"COPY {table.sql} ({column_list(columns)}) FROM STDIN") as copy:
            for lines in ordered_map(lambda batch: copy_lines(self._stored(batch, copy_field)), batches):
                copy.write(lines)

    def watch(self, table: TableName, ledger: TableName, assignment: str) -> None:
        """The function has our rights, since other writers may have none on the ledger. So nobody else may use it."""
        function = f"{TableName(table.own_name(_TRIGGER), table.schema).sql}()"
        mark = f"UPDATE %s SET {assignment} WHERE table_name = $1 AND NOT {assignment}"
        body = (
            f"DECLARE ledger regclass := to_regclass(format('%I.%I', TG_TABLE_SCHEMA, {literal(ledger.name)})); BEGIN "
            f"IF ledger IS NOT NULL THEN EXECUTE format('{mark}', ledger) USING TG_TABLE_NAME; END IF; RETURN NULL; END"
        )
        self.run(
            f"CREATE OR REPLACE FUNCTION {function} RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER "
            f"SET search_path = pg_catalog, pg_temp AS {literal(body)}"
        )
        self.run(f"REVOKE ALL ON FUNCTION {function} FROM PUBLIC")
        self.run(f"DROP TRIGGER IF EXISTS {_TRIGGER} ON {table.sql}")
        self.run(
            f"CREATE TRIGGER {_TRIGGER} AFTER INSERT OR UPDATE ON {table.sql} FOR EACH ROW WHEN "
            f"(current_setting('{_PUBLISHING}', true) IS DISTINCT FROM {literal(table.name)}) "
            f"EXECUTE FUNCTION {function}"
        )

    def pause_watching(self, table: TableName) -> None:
        """Dropping the trigger would keep readers out until the commit."""
        self.run(f"SET LOCAL {_PUBLISHING} = {literal(table.name)}")


def _oid(table: TableName) -> str:
    """SQL for a table's number, which is NULL if there is no such table."""
    return f"to_regclass({literal(table.sql)})"


def _require_short_names(names: Iterable[str]) -> None:
    """PostgreSQL would cut a longer one without an error."""
    if long := [name for name in names if len(name.encode()) > _LONGEST_NAME]:
        raise UsageError(f"the name {long[0]!r} is longer than PostgreSQL's {_LONGEST_NAME} bytes.", hint="Shorten it.")


def _as_subquery(query: str) -> str:
    """What follows FROM. The query may end in semicolons and comments, as in a file."""
    return f"(\n{_QUERY_ENDING.sub('', query)}\n) AS q"
