"""Giving a SQLite table its shape, and keeping the foreign keys that refer to it true.

SQLite can add a column, but any other change means making the table anew. Its own enforcement of foreign keys therefore
stays off, since it would run every ON DELETE action then.
"""

import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from sverify_cli.connectors.database.session import DatabaseSession, turned_down
from sverify_cli.connectors.database.shape import OWN_CONSTRAINT, OWN_INDEX, TableName, TableShape, literal
from sverify_cli.events import notice
from sverify_cli.words import quoted


def reshape(session: DatabaseSession, shape: TableShape) -> tuple[int, set[str]]:
    """How many rows it deleted, and which checks and NOT NULL columns are new."""
    table, present = shape.table, session.columns(shape.table) or {}
    constraints = {*shape.not_null, *(check.name for check in shape.checks)}
    if not present:
        session.run(_definition(shape, shape.columns))
        return 0, constraints
    stored = session.run(
        f"SELECT name, sql FROM sqlite_master WHERE tbl_name = {literal(table.name)} COLLATE NOCASE "
        "AND sql IS NOT NULL ORDER BY type <> 'table', rowid"
    )
    (_, definition), *attached = stored.fetchall()
    added = [name for name in shape.columns if name not in present]
    can_grow = present.keys() <= shape.columns.keys() and not set(added) & set(shape.not_null)
    if can_grow and definition == _definition(shape, present):
        for name in added:
            session.run(f"ALTER TABLE {table.sql} ADD COLUMN {_column(shape, name)}")
        return 0, set()

    had = session.run(f'SELECT name FROM pragma_table_info({literal(table.name)}) WHERE "notnull"').fetchall()
    working = _working_views(session)
    deleted = session.clear(table)  # Users' triggers must see the rows go, as they will see the new ones come.
    session.run(f"DROP TABLE {table.sql}")
    session.run(_definition(shape, shape.columns))
    for name, sql in attached:
        if not re.fullmatch(OWN_INDEX, name):
            session.run(sql)
    if broken := sorted(working - _working_views(session)):
        raise turned_down(session.database, f"the view {broken[0]} needs a column that {table} would lose.")
    if re.search(r"(?i)\b(PRIMARY|UNIQUE|DEFAULT|COLLATE|REFERENCES|AS|CHECK)\b", _beyond_ours(definition)):
        notice(f"{table} is made anew, with our columns and constraints in place of these: {definition}")
    return deleted, constraints - {name for (name,) in had} - set(re.findall(OWN_CONSTRAINT, definition))


def _definition(shape: TableShape, order: Iterable[str]) -> str:
    """Spelled as SQLite keeps it, also after ADD COLUMN."""
    checks = (f"CONSTRAINT {check.name} CHECK ({check.definition})" for check in shape.checks)
    return f"CREATE TABLE {shape.table.sql} ({', '.join([*(_column(shape, name) for name in order), *checks])})"


def _column(shape: TableShape, name: str) -> str:
    return " ".join(filter(None, [quoted(name), shape.columns[name], "NOT NULL" if name in shape.not_null else ""]))


def _beyond_ours(definition: str) -> str:
    return re.sub(rf'(?s)"[^"]*"|CONSTRAINT {OWN_CONSTRAINT} .*', "", definition)


def _working_views(session: DatabaseSession) -> set[str]:
    """SQLite does not look at views when a table is dropped."""

    def works(view: str) -> bool:
        try:
            session.run(f"SELECT * FROM {quoted(view)} LIMIT 0").fetchall()
        except sqlite3.OperationalError:
            return False
        return True

    views = session.run("SELECT name FROM sqlite_master WHERE type = 'view'").fetchall()
    return {name for (name,) in views if works(name)}


@contextmanager
def keeping_foreign_keys(session: DatabaseSession, table: TableName) -> Iterator[None]:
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


def _orphans(session: DatabaseSession, child: str, table: TableName) -> Counter[int | None] | None:
    """The rowids of the child's rows that have no parent in the table. None if its foreign keys cannot be checked."""
    try:
        faults = session.run(f"PRAGMA foreign_key_check({quoted(child)})").fetchall()
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:  # That one means a foreign key without its index.
            raise
        return None
    return Counter(rowid for _, rowid, parent, _ in faults if parent.lower() == table.name.lower())
