"""Connecting to PostgreSQL for one transaction, and its failures in our terms."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

import psycopg

from sverify_cli.connectors.database.refusals import IN_THE_WAY, lock_timed_out, not_unique, turned_down
from sverify_cli.connectors.database.session import Session
from sverify_cli.connectors.postgresql.session import PostgresqlSession
from sverify_cli.errors import SverifyError, UnreadableInput, UsageError
from sverify_cli.locations.database import Database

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
_CURES = {
    "22P05": "The database's encoding lacks that character. Publish to one in UTF8, or take the character out.",
    "25006": "Connect to the primary server, as a role without default_transaction_read_only.",
    "25P03": _IN_TIME,
    "25P04": _IN_TIME,
}
_FOR_REPLICATION = "Give the table a primary key, or run ALTER TABLE ... REPLICA IDENTITY FULL."
_NOT_UTF8 = (
    "The database has text in another encoding. If that is Latin-1, select a column c in --query as "
    "convert_from(convert(convert_to(c, 'SQL_ASCII'), 'LATIN1', 'UTF8'), 'UTF8')."
)


@contextmanager
def postgresql_transaction(database: Database, writes: bool, patience: float) -> Iterator[Session]:
    """A writer must see what was committed while it waited for its lock, so it takes no snapshot."""
    try:
        connection = psycopg.connect(
            str(database.address), autocommit=True, client_encoding="UTF8", fallback_application_name="sverify-cli"
        )
    except (psycopg.ProgrammingError, UnicodeError):  # Its message would quote the URL.
        raise UsageError(
            f"the URL of {database.name} is not valid. Check its parameters, and write '%' in a password as %25."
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
        return UsageError(f"{database.name}: {reason} Grant that, or connect as another user.", "no-permission")
    if not (error.sqlstate or "").startswith(_TURNED_DOWN):
        advice = "The table is wholly old or wholly new: publish again." if writes else "Try again."
        return SverifyError(f"{database.name} failed: {reason} {advice}", "database-failed")
    if not writes:
        is_misencoded = isinstance(error, psycopg.errors.CharacterNotInRepertoire)
        cure = _NOT_UTF8 if is_misencoded else "Check --table or --query, which is one SELECT."
        return UnreadableInput(f"cannot read {database}: {reason} {cure}")
    if isinstance(error, psycopg.errors.UniqueViolation):
        return not_unique(database, reason)
    if error.diag.source_function == "CheckCmdReplicaIdentity":  # Its SQLSTATE has many other causes.
        return turned_down(database, reason, _FOR_REPLICATION)
    return turned_down(database, reason, _CURES.get(error.sqlstate or "", IN_THE_WAY))
