"""Why a database does not take a write, in our words."""

from sverify_cli.connectors.database.shape import Cascade, TableName
from sverify_cli.errors import Refused
from sverify_cli.locations.database import Database

IN_THE_WAY = "Remove what stands in the way there, or publish to another --table."
ONLY_TABLES = "Only an ordinary table can be published to: choose another --table."


def lock_timed_out(database: Database) -> Refused:
    """The failure to get a lock in time."""
    return Refused(f"{database.name} is still locked by another process. Try again later.", "lock-timeout")


def turned_down(database: Database, reason: object, cure: str = IN_THE_WAY) -> Refused:
    """The refusal of a write because of something in the database."""
    return Refused(f"{database.name} refused the change, and nothing was written: {reason}\n{cure}", "database-refused")


def not_unique(database: Database, reason: object) -> Refused:
    """The refusal by a unique index. Our rows satisfy ours, so there it is a foreign edit that stands in the way."""
    return turned_down(
        database,
        reason,
        "If another writer edited the rows, pass --force. If the index or its constraint is your own, "
        "drop it for this publish: it also refuses two rows that swap their values.",
    )


def would_cascade(database: Database, table: TableName, cascade: Cascade) -> Refused:
    """The refusal to delete a row and insert it again, when the rows that refer to it would not come back."""
    return turned_down(
        database,
        f"rows of {table} would be deleted and inserted again, which sets off the ON DELETE action of {cascade.child}.",
        f"With ({', '.join(cascade.columns)}) as --key, rows are updated in place. If that is the key already, drop "
        "the foreign key for this publish.",
    )


def thwarted(database: Database, what: str) -> Refused:
    """The refusal when a user's code in the database undoes what we write."""
    return turned_down(database, f"a trigger or a rule {what}.")
