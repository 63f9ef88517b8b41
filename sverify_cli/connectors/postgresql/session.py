"""A transaction in PostgreSQL, and its failures in our terms."""

import hashlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from itertools import takewhile
from typing import Any

import psycopg
import pyarrow as pa

from sverify_cli.connectors.database.session import (
    IN_THE_WAY,
    ONLY_TABLES,
    DatabaseSession,
    ReadColumn,
    lock_timed_out,
    not_unique,
    turned_down,
)
from sverify_cli.connectors.database.shape import (
    Cascade,
    Constraint,
    TableName,
    TableShape,
    column_list,
    literal,
    own_name,
)
from sverify_cli.connectors.postgresql import reshaping, writing
from sverify_cli.connectors.postgresql.reshaping import oid_of
from sverify_cli.errors import NotFound, SverifyError, UnreadableInput, UsageError
from sverify_cli.locations.database import Database
from sverify_cli.parallel import ordered_map
from sverify_cli.words import unquoted_name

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
_IN_TIME = "Allow the role more time, with ALTER ROLE ... SET."
_RAN_INTO_ANOTHER = "It ran into another transaction. Run it again."
_CURES = {
    "22P05": "The database's encoding lacks that character. Publish to one in UTF8, or take the character out.",
    "25006": "Connect to the primary server, as a role without default_transaction_read_only.",
    "25P03": _IN_TIME,
    "25P04": _IN_TIME,
    "40001": _RAN_INTO_ANOTHER,
    "40P01": _RAN_INTO_ANOTHER,
}
_FOR_REPLICATION = "Give the table a primary key, or run ALTER TABLE ... REPLICA IDENTITY FULL."
_NOT_UTF8 = (
    "The database has text in another encoding. If that is Latin-1, select a column c in --query as "
    "convert_from(convert(convert_to(c, 'SQL_ASCII'), 'LATIN1', 'UTF8'), 'UTF8')."
)
_READERS_CURES = {"22021": _NOT_UTF8, "40001": _RAN_INTO_ANOTHER, "40P01": _RAN_INTO_ANOTHER}
_HASHED_LISTS_SINCE = 14_00_00
_NULLS_NOT_DISTINCT_SINCE = 15_00_00
_PART = r'"(?:[^"]|"")+"|[^."][^.]*'
_OTHER_KINDS = {
    "r": "has tables that inherit from it",
    "p": "is partitioned",
    "v": "is a view",
    "m": "is a materialized view",
    "f": "is a foreign table",
}
_ATTEMPTS = 20
_TRIGGER = "sverify_edits"
_PUBLISHING = "sverify.publishing"
# The catalog is read as of the snapshot, while the function tells the present. Built-in tables have the lower numbers.
_LOCKED_A_NEWER_TABLE = (
    "EXISTS (SELECT FROM pg_locks LEFT JOIN pg_class ON oid = relation WHERE pid = pg_backend_pid() "
    "AND relation >= 16384 AND relfilenode IS DISTINCT FROM coalesce(pg_relation_filenode(relation), 0))"
)
_TOKEN = re.compile(
    r"""(?P<skipped> ; | --[^\r\n]* | /\*.*?\*/ )
    | [eE](?:'(?:[^'\\]|\\.)*+')+ | '[^']*' | "[^"]*" | (?P<tag>\$\w*\$).*?(?P=tag) | \w[\w$]* | \S""",
    re.VERBOSE | re.DOTALL,
)


@contextmanager
def postgresql_transaction(database: Database, writes: bool, patience: float) -> Iterator[DatabaseSession]:
    """A writer must see what was committed while it waited for its lock, so it takes no snapshot."""
    try:
        connection = psycopg.connect(
            str(database.address), autocommit=True, client_encoding="UTF8", fallback_application_name="sverify-cli"
        )
    except (psycopg.ProgrammingError, UnicodeError):  # Its message would quote the URL.
        raise UsageError(
            f"the URL of {database.name} is not valid.",
            hint="Check its parameters, and write '%' in a password as %25.",
        ) from None
    except psycopg.Error as error:
        reason = " ".join(str(error).split()).removeprefix("connection failed: ")
        raise UnreadableInput(f"cannot connect to {database.name}: {reason}", "no-connection") from None
    begin = "BEGIN ISOLATION LEVEL " + ("READ COMMITTED" if writes else "REPEATABLE READ, READ ONLY")
    settings = _SETTINGS | {"lock_timeout": f"{min(max(round(patience * 1000), 1), 2**31 - 1)}"}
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
    reason = " ".join(f"{text[:500].rstrip('.')}." for text in said if text)
    if isinstance(error, psycopg.errors.LockNotAvailable):
        return lock_timed_out(database)
    if isinstance(error, psycopg.errors.InsufficientPrivilege):
        return UsageError(f"{database.name}: {reason}", "no-permission", hint="Grant that, or connect as another user.")
    if not (error.sqlstate or "").startswith(_TURNED_DOWN):
        hint = "The table is wholly old or wholly new: publish again." if writes else "Try again."
        return SverifyError(f"{database.name} failed: {reason}", "database-failed", hint=hint)
    if not writes:
        hint = _READERS_CURES.get(error.sqlstate or "", "Check --table or --query, which is one SELECT.")
        return UnreadableInput(f"cannot read {database}: {reason}", hint=hint)
    if isinstance(error, psycopg.errors.UniqueViolation):
        return not_unique(database, reason)
    if error.diag.source_function == "CheckCmdReplicaIdentity":  # Its SQLSTATE has many other causes.
        return turned_down(database, reason, _FOR_REPLICATION)
    return turned_down(database, reason, _CURES.get(error.sqlstate or "", IN_THE_WAY))


class PostgresqlSession(DatabaseSession):
    """A table is `NAME` or `SCHEMA.NAME`, in the letter case that it is stored in."""

    product = "PostgreSQL"
    dialect = "postgresql"
    true = "TRUE"
    limits = "no nanoseconds, no years past 9999 and no NUL character in text"
    any_index_serves_a_key = True

    def __init__(self, database: Database, connection: psycopg.Connection[Any], opening: str) -> None:
        super().__init__(database)
        self._opening = opening
        self._connection = connection

    def run(self, sql: str) -> psycopg.Cursor[Any]:
        # Asking for binary results makes it one statement to the server, whatever a user's query holds.
        return self._connection.execute(sql, binary=True, prepare=False)

    def resolve(self, typed: str) -> TableName:
        if not (parts := re.fullmatch(rf"(?:({_PART})\.)?({_PART})", typed)):
            raise UsageError(f"--table {typed!r}: write NAME or SCHEMA.NAME, with double quotes around any dot.")
        table = TableName(unquoted_name(parts[2]), parts[1] and unquoted_name(parts[1]))
        reshaping.require_short_names(filter(None, (table.schema, table.name)))
        home = "current_schema()" if table.schema is None else literal(table.schema)
        found = self.run(
            f"SELECT nspname FROM pg_namespace WHERE oid = (SELECT relnamespace FROM pg_class WHERE oid = "
            f"{oid_of(table)}) UNION ALL SELECT nspname FROM pg_namespace WHERE nspname = {home}"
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

    def columns(self, table: TableName) -> dict[str, str] | None:
        # Text that is equal in another letter case is not the type that we declare.
        found = self.run(
            "SELECT attname, format_type(atttypid, atttypmod) || "
            "CASE WHEN NOT collisdeterministic THEN ' COLLATE ' || collname ELSE '' END "
            "FROM pg_attribute LEFT JOIN pg_collation ON pg_collation.oid = attcollation "
            f"WHERE attrelid = {oid_of(table)} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        )
        return dict(found.fetchall()) or None

    def may_read(self, table: TableName) -> bool:
        return self._is_true(f"has_table_privilege({oid_of(table)}, 'SELECT')")

    def _is_true(self, condition: str) -> bool:
        return bool(self.run(f"SELECT {condition}").fetchall()[0][0])

    def hold(self, query: str) -> None:
        """A snapshot is taken before its statement's locks, and shows a table that was rewritten since as empty."""
        locking = f"SELECT * FROM {_as_subquery(query)} LIMIT 0"
        self.run(locking)
        for _ in range(_ATTEMPTS):
            self._connection.execute(f"ROLLBACK; {self._opening}")
            self.run(locking)
            if not self._is_true(_LOCKED_A_NEWER_TABLE):
                return
        raise lock_timed_out(self.database)

    def read(
        self, query: str, published: Mapping[str, pa.DataType], keep: Callable[[list[pa.Array]], None]
    ) -> list[ReadColumn]:
        from sverify_cli.connectors.postgresql.reading import Selected, copied_blocks, copied_columns

        rows = _as_subquery(query)
        empty = self.run(f"SELECT * FROM {rows} LIMIT 0")
        names, result = [column.name for column in empty.description or ()], empty.pgresult
        if result is None or not names:
            return []
        types = ", ".join(f"format_type({result.ftype(n)}, {result.fmod(n)})" for n in range(len(names)))
        columns = {f"c{n}": Selected(kind) for n, kind in enumerate(self.run(f"SELECT {types}").fetchall()[0])}

        def watched(texts: list[pa.Array]) -> None:
            for column, text in zip(columns.values(), texts, strict=True):
                column.watch(text)
            keep(texts)

        selected = ", ".join(column.sql(alias) for alias, column in columns.items())
        statement = f"COPY (SELECT {selected} FROM {rows} ({', '.join(columns)})) TO STDOUT (FORMAT csv, FORCE_QUOTE *)"
        with closing(copied_blocks(self._connection, statement)) as blocks:
            copied_columns(blocks, len(names), watched)
        return [
            ReadColumn(name, column.declared, column.candidates(published.get(name)))
            for name, column in zip(names, columns.values(), strict=True)
        ]

    def declared_type(self, kind: pa.DataType) -> str:
        return writing.declared_type(kind)

    def unique_definition(self, columns: Sequence[str], nullable: Collection[str]) -> str | None:
        if not nullable:
            return f"({column_list(columns)})"
        is_recent = self._connection.info.server_version >= _NULLS_NOT_DISTINCT_SINCE
        return f"({column_list(columns)}) NULLS NOT DISTINCT" if is_recent else None

    def agree(self, left: Sequence[str], right: Sequence[str], declared: Sequence[str], nulls: Sequence[bool]) -> str:
        """IS NOT DISTINCT FROM would compare every row with every other, while arrays can be hashed."""
        terms = []
        for one, other, kind, has_nulls in zip(left, right, declared, nulls, strict=True):
            one, other = (f"{one}::text", f"{other}::text") if kind == "json" else (one, other)
            null_safe = f"ARRAY[{one}] = ARRAY[{other}]"
            if "[" in kind:  # Within another array, an empty one and NULL look alike.
                null_safe += f" AND ({one} IS NULL) = ({other} IS NULL)"
            terms.append(null_safe if has_nulls else f"{one} = {other}")
        return " AND ".join(terms)

    def among(self, column: str, declared: str, values: str) -> str | None:
        """A list of constants is hashed, and tested during the scan, at a fraction of the cost of a join."""
        if self._connection.info.server_version < _HASHED_LISTS_SINCE:
            return None
        (listed,) = self.run(f"SELECT ARRAY({values})::text").fetchall()[0]
        return f"{column} = ANY ({literal(listed)})"

    def row_address(self, columns: Collection[str]) -> str:
        return "ctid"

    def lock(self, table: TableName) -> None:
        """Readers go on. The advisory lock is for a table that two are about to create."""
        self.run(f"SELECT pg_advisory_xact_lock({int(hashlib.sha256(table.sql.encode()).hexdigest()[:15], 16)})")
        found = self.run(
            "SELECT relkind::text, EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid) "
            "FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
            f"WHERE relname = {literal(table.name)} AND nspname = {literal(table.schema or '')}"
        ).fetchall()
        for kind, has_children in found:
            if kind != "r" or has_children:
                what = _OTHER_KINDS.get(kind, "is another kind of object")
                raise turned_down(self.database, f"{table} is not an ordinary table: it {what}.", ONLY_TABLES)
            self.run(f"LOCK TABLE {table.sql} IN SHARE ROW EXCLUSIVE MODE")

    def cascades(self, table: TableName) -> list[Cascade]:
        found = self.run(
            "SELECT conrelid::regclass::text, "
            "ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = confrelid AND attnum = ANY (confkey)) "
            "FROM pg_constraint WHERE contype = 'f' AND confdeltype NOT IN ('a', 'r') "
            f"AND confrelid = {oid_of(table)} ORDER BY 1"
        )
        return [Cascade(*row) for row in found]

    def loosen(self, shape: TableShape, was_not_null: Collection[str]) -> int:
        return reshaping.loosen(self, shape, was_not_null)

    def tighten(self, shape: TableShape) -> set[str]:
        return reshaping.tighten(self, shape)

    def index_names(self, table: TableName) -> list[str]:
        found = self.run(
            f"SELECT relname FROM pg_index JOIN pg_class ON oid = indexrelid WHERE indrelid = {oid_of(table)}"
        )
        return [name for (name,) in found]

    def is_taken(self, name: TableName) -> bool:
        return self._is_true(f"{oid_of(name)} IS NOT NULL")

    def is_built_on(self, table: TableName, index: Constraint) -> bool:
        called = TableName(self.own_indexes(table)[index.name], table.schema)
        is_ours = f"schemaname = {literal(table.schema or '')} AND tablename = {literal(table.name)}"
        return self._is_true(
            "EXISTS (SELECT FROM pg_constraint WHERE conindid = indexrelid) "
            f"OR indisreplident AND EXISTS (SELECT FROM pg_publication_tables WHERE {is_ours}) "
            f"FROM pg_index WHERE indexrelid = {oid_of(called)}"
        )

    def has_triggers(self, table: TableName) -> bool:
        return self._is_true(
            "relhasrules OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal "
            f"AND tgname <> '{_TRIGGER}') FROM pg_class c WHERE c.oid = {oid_of(table)}"
        )

    def watch(self, table: TableName, ledger: TableName, assignment: str) -> None:
        """The function has our rights, since other writers may have none on the ledger. So nobody else may use it."""
        function = f"{TableName(own_name(table, _TRIGGER), table.schema).sql}()"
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

    def is_watched(self, table: TableName) -> bool:
        ours = f"tgrelid = {oid_of(table)} AND tgname = '{_TRIGGER}' AND tgenabled IN ('O', 'A')"
        return self._is_true(f"EXISTS (SELECT FROM pg_trigger WHERE {ours})")

    def pause_watching(self, table: TableName) -> None:
        """Dropping the trigger would keep readers out until the commit."""
        self.run(f"SET LOCAL {_PUBLISHING} = {literal(table.name)}")

    def finish_triggers(self) -> None:
        self.run("SET CONSTRAINTS ALL IMMEDIATE")

    def keeping_attachments(self, table: TableName) -> AbstractContextManager[None]:
        return reshaping.keeping_index_roles(self, table)

    def hides_rows(self, table: TableName) -> bool:
        return self._is_true(f"row_security_active({oid_of(table)})")

    def insert(self, table: TableName, columns: Sequence[str], batches: Iterable[pa.RecordBatch]) -> None:
        with self._connection.cursor().copy(f"COPY {table.sql} ({column_list(columns)}) FROM STDIN") as copy:
            for lines in ordered_map(
                lambda batch: writing.copy_lines(self._stored(batch, writing.copy_field)), batches
            ):
                copy.write(lines)


def _as_subquery(query: str) -> str:
    """What follows FROM. The query may end in semicolons and comments, as in a file."""
    tokens = reversed(list(_TOKEN.finditer(query)))
    ending = takewhile(lambda token: token["skipped"], tokens)
    end = min((token.start() for token in ending if token[0] == ";"), default=None)
    return f"(\n{query[:end]}\n) AS q"
