"""Giving a PostgreSQL table its shape in place, so that its grants, indexes and views stay.

ALTER TABLE keeps even readers out until the commit, so it is run only where there is something to alter.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import compress

import psycopg

from sverify_cli.connectors.database.session import DatabaseSession
from sverify_cli.connectors.database.shape import OWN_CONSTRAINT, TableName, TableShape, literal
from sverify_cli.errors import UsageError, listed
from sverify_cli.words import quoted

_LONGEST_NAME = 63
_SYSTEM_COLUMNS = {"tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"}
_INDEX_ROLES = {"indisclustered": "CLUSTER ON", "indisreplident": "REPLICA IDENTITY USING INDEX"}


def oid_of(table: TableName) -> str:
    """SQL for a table's number, which is NULL if there is no such table."""
    return f"to_regclass({literal(table.sql)})"


def require_short_names(names: Iterable[str]) -> None:
    """PostgreSQL would cut a longer one without an error."""
    for name in names:
        if len(name.encode()) > _LONGEST_NAME:
            raise UsageError(
                f"the name {name!r} is longer than PostgreSQL's {_LONGEST_NAME} bytes.", hint="Shorten it."
            )


def loosen(session: DatabaseSession, shape: TableShape, was_not_null: Collection[str]) -> int:
    """As `DatabaseSession.loosen`."""
    require_short_names(shape.columns)
    table, wanted = shape.table, shape.columns
    if taken := sorted(_SYSTEM_COLUMNS & wanted.keys()):
        raise UsageError(
            f"PostgreSQL keeps {listed(taken)} for its system columns.", hint="Publish a view with other names."
        )
    if (present := session.columns(table)) is None:
        session.run(f"CREATE TABLE {table.sql} ({', '.join(f'{quoted(name)} {wanted[name]}' for name in wanted)})")
        return 0
    session.drop_other_indexes(shape)
    retyped = [name for name in wanted if present.get(name, wanted[name]) != wanted[name]]
    kept_checks = set() if retyped else {check.name for check in shape.checks}
    relaxed = (_not_null(session, table) & set(was_not_null) & wanted.keys()) - set(shape.not_null)
    _alter(
        session,
        table,
        *(f"DROP CONSTRAINT {name}" for name in _own_checks(session, table) - kept_checks),
        *(f"ALTER {quoted(name)} DROP NOT NULL" for name in relaxed),
        *(f"ADD {quoted(name)} {wanted[name]}" for name in wanted if name not in present),
        *(f"DROP {quoted(name)}" for name in present if name not in wanted),
    )
    return sum(_retype(session, shape, name) for name in retyped)


def _retype(session: DatabaseSession, shape: TableShape, name: str) -> int:
    """Any value will do, since every row is compared with ours next. Returns how many rows had to go."""
    table, column, kind = shape.table, quoted(name), shape.columns[name]
    alter = f"ALTER TABLE {table.sql} ALTER {column}"
    blank = f"{alter} TYPE {kind} USING NULL"
    # What would refuse a column of NULLs. `tighten` brings it back.
    relax = session.index_drops(table, [index.name for index in shape.indexes if name in index.columns])
    relax += [f"{alter} DROP NOT NULL"] if name in shape.not_null else []
    if _succeeds(session, f"{alter} TYPE {kind} USING {column}::{kind}") or _succeeds(session, *relax, blank):
        return 0
    deleted = session.clear(table)
    session.run(blank)
    return deleted


def _succeeds(session: DatabaseSession, *statements: str) -> bool:
    """If not, none of them has any effect."""
    session.run("SAVEPOINT attempt")
    try:
        for statement in statements:
            session.run(statement)
    except (psycopg.DataError, psycopg.IntegrityError, psycopg.ProgrammingError):
        session.run("ROLLBACK TO attempt")
        return False
    return True


def tighten(session: DatabaseSession, shape: TableShape) -> set[str]:
    """As `DatabaseSession.tighten`."""
    table = shape.table
    not_null = set(shape.not_null) - _not_null(session, table)
    present = _own_checks(session, table) | session.own_indexes(table).keys()
    checks, indexes = ([each for each in kind if each.name not in present] for kind in (shape.checks, shape.indexes))
    _alter(
        session,
        table,
        *(f"ALTER {quoted(name)} SET NOT NULL" for name in not_null),
        *(f"ADD CONSTRAINT {check.name} CHECK ({check.definition})" for check in checks),
    )
    for index in indexes:
        session.add_index(table, index)
    return not_null | {each.name for each in (*checks, *indexes)}


@contextmanager
def keeping_index_roles(session: DatabaseSession, table: TableName) -> Iterator[None]:
    """An index of ours that is made anew gets back what a user has made it."""

    def roles() -> set[tuple[str, str]]:
        found = session.run(
            f"SELECT relname, {', '.join(_INDEX_ROLES)} FROM pg_index JOIN pg_class ON oid = indexrelid "
            f"WHERE indrelid = {oid_of(table)}"
        )
        return {(name, role) for name, *flags in found.fetchall() for role in compress(_INDEX_ROLES.values(), flags)}

    before = roles()
    yield
    for name, role in before and before - roles():
        if name in session.own_indexes(table).values():
            _alter(session, table, f"{role} {name}")


def _own_checks(session: DatabaseSession, table: TableName) -> set[str]:
    """A primary key that a user has made of our index has such a name too."""
    rows = f"pg_constraint WHERE contype = 'c' AND conname ~ '^{OWN_CONSTRAINT}$' AND conrelid"
    return _names(session, f"SELECT conname FROM {rows}", table)


def _not_null(session: DatabaseSession, table: TableName) -> set[str]:
    return _names(session, "SELECT attname FROM pg_attribute WHERE attnotnull AND attrelid", table)


def _names(session: DatabaseSession, query_up_to_table: str, table: TableName) -> set[str]:
    return {name for (name,) in session.run(f"{query_up_to_table} = {oid_of(table)}").fetchall()}


def _alter(session: DatabaseSession, table: TableName, *actions: str) -> None:
    if actions:
        session.run(f"ALTER TABLE {table.sql} {', '.join(actions)}")
