"""Keeping the foreign keys of a SQLite file true.

SQLite's own enforcement stays off: it would run every ON DELETE action when a table is made anew.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from sverify_cli.connectors.database.refusals import turned_down
from sverify_cli.connectors.database.session import Session
from sverify_cli.connectors.database.shape import TableName, literal
from sverify_cli.words import quoted


@contextmanager
def keeping_foreign_keys(session: Session, table: TableName) -> Iterator[None]:
    """Refuses a change that breaks a reference to the table. What was broken before is not its fault."""
    children = session.run(
        "SELECT DISTINCT child.name FROM sqlite_master child, pragma_foreign_key_list(child.name) parent "
        f"WHERE child.type = 'table' AND parent.\"table\" = {literal(table.name)} COLLATE NOCASE"
    ).fetchall()
    orphans = {child: _orphans(session, child, table) for (child,) in children}
    yield
    for child, before in orphans.items():
        if before is None:
            continue
        if (after := _orphans(session, child, table)) is None:
            raise turned_down(
                session.database,
                f"{table} would lose the primary key or unique index that a foreign key of {child} refers to.",
                f"Pass the columns that it refers to as --key, and have it name them: REFERENCES {table} (COLUMNS).",
            )
        if count := (after - before).total():
            raise turned_down(
                session.database,
                f"{count:,} row(s) of {child} refer by a foreign key to rows that {table} would lose.",
                f"Delete or change those rows of {child} first. A publish runs no ON DELETE action in SQLite.",
            )


def _orphans(session: Session, child: str, table: TableName) -> Counter[int | None] | None:
    """The rowids of the child's rows that have no parent in the table. None if its foreign keys cannot be checked."""
    try:
        faults = session.run(f"PRAGMA foreign_key_check({quoted(child)})").fetchall()
    except sqlite3.OperationalError as error:
        if "foreign key mismatch" not in str(error):
            raise
        return None
    return Counter(rowid for _, rowid, parent, _ in faults if parent.lower() == table.name.lower())
