"""A table in SQLite or PostgreSQL."""

from dataclasses import dataclass

from sverify_cli.connectors.base import Connector, DatabasePublication, VersionToPublish
from sverify_cli.connectors.database.connect import transaction
from sverify_cli.connectors.database.ledger import existing_table, receipt_of
from sverify_cli.connectors.database.publish import publish_to_database, record_of
from sverify_cli.contracts.found import Found
from sverify_cli.errors import NotFound
from sverify_cli.locations.database import Database
from sverify_cli.locations.location import Absent
from sverify_cli.rows.bag import Bag


@dataclass(frozen=True)
class DatabaseConnector(Connector):
    """If no table is named, it reads the only one, and publishes under the version's own name."""

    database: Database

    def record(self) -> Found:
        try:
            with transaction(self.database) as session:
                table = existing_table(session, self.database.table)
                if session.may_read(table):  # That it has no record can be told without that right.
                    session.hold(f"SELECT 1 FROM {table.sql}")
                return record_of(session, table, receipt_of(session, table))
        except Absent as error:
            raise NotFound(error.problem, "no-location", hint=error.hint) from None

    def rows(self) -> Bag:
        from sverify_cli.formats.options import ReadOptions
        from sverify_cli.formats.read import file_bag

        return file_bag(self.database, ReadOptions())

    def publish(self, version: VersionToPublish) -> DatabasePublication:
        return publish_to_database(version, self.database)
