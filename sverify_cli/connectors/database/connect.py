"""Opening a transaction in either kind of database."""

from contextlib import AbstractContextManager

from sverify_cli.connectors.database.session import Session
from sverify_cli.locations.database import Database
from sverify_cli.locations.extras import require_extra

_READER_PATIENCE_SECONDS = 600


def transaction(
    database: Database, *, writes: bool = False, patience: float = _READER_PATIENCE_SECONDS
) -> AbstractContextManager[Session]:
    """It commits if its block ends well. One that does not write is read-only, and sees the database at one moment.

    `patience` is how many seconds it waits for a lock.
    """
    if database.path is not None:
        from sverify_cli.connectors.sqlite.session import sqlite_transaction

        return sqlite_transaction(database, writes, patience)
    require_extra("postgresql", "psycopg")
    from sverify_cli.connectors.postgresql.transaction import postgresql_transaction

    return postgresql_transaction(database, writes, patience)
