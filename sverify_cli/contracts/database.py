"""The record of a table that was published to a database."""

from sverify_cli.connectors.database.connect import transaction
from sverify_cli.connectors.database.ledger import LEDGER, Receipt, existing_table, receipt_of
from sverify_cli.connectors.database.session import Session
from sverify_cli.connectors.database.shape import TableName
from sverify_cli.contracts.found import Found, no_record
from sverify_cli.errors import NotFound, UsageError
from sverify_cli.locations.database import Database, database_at
from sverify_cli.locations.locate import locate
from sverify_cli.locations.location import Absent


def table_url(location: str, table: str) -> str:
    """One word for a location and its `--table`."""
    if (database := database_at(locate(location), table)) is None:
        raise UsageError(f"--table picks a table of a database, which {location} is not. Leave it out.")
    return database.url


def record_in(database: Database) -> Found:
    """The record of the database's table, or else of its only one."""
    try:
        with transaction(database) as session:
            table = existing_table(session, database.table)
            if session.may_read(table):  # That it has no record can be told without that right.
                session.hold(f"SELECT 1 FROM {table.sql}")
            return record_of(session, table, receipt_of(session, table))
    except Absent as error:
        raise NotFound(str(error), "no-location") from None


def record_of(session: Session, table: TableName, receipt: Receipt | None) -> Found:
    """It is stale if the table's columns or its count of rows are not those that were published."""
    location = f"{session.database.name}, table {table}"
    if receipt is None:
        raise no_record(location, f"{LEDGER} has no row for it")
    return Found(location, "database", receipt.contract, location, stale=receipt.edit_to(session, table))
