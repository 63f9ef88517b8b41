"""A new, empty database for each test. Tests look into it through the driver alone."""

import os
import secrets
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from tests.locations.buckets import bucket  # noqa: F401


class Db:
    def __init__(self, url, connect, error):
        self.url, self.connect, self.error = url, connect, error
        self.is_sqlite = url.startswith("sqlite")

    def __str__(self):
        return self.url

    def __call__(self, *statements):
        """The rows of the last statement."""
        with closing(self.connect()) as connection:
            for statement in statements:
                cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def rows(self, table):
        return Counter(self(f"SELECT * FROM {table}"))

    def state(self, table="orders"):
        return self.rows(table), self.rows("sverify_contracts")

    def accepts(self, statement):
        with closing(self.connect()) as connection:
            connection.execute("BEGIN")
            try:
                connection.execute(statement)
            except self.error:
                return False
        return True

    def watch(self, table):
        """From now on the table `seen` gets a row for each row that is written."""
        self("CREATE TABLE seen (op TEXT)")
        for op in ("INSERT", "UPDATE", "DELETE"):
            note = f"INSERT INTO seen VALUES ('{op.lower()}');"
            trigger = f"CREATE TRIGGER on_{op} AFTER {op} ON {table} FOR EACH ROW"
            if self.is_sqlite:
                self(f"{trigger} BEGIN {note} END")
            else:
                self(f"CREATE FUNCTION on_{op}() RETURNS trigger AS $$BEGIN {note} RETURN NULL; END$$ LANGUAGE plpgsql")
                self(f"{trigger} EXECUTE FUNCTION on_{op}()")

    def seen(self):
        """What was written since the last call."""
        counts = dict(self("SELECT op, count(*) FROM seen GROUP BY op"))
        self("DELETE FROM seen")
        return counts


@pytest.fixture
def sqlite(cli, tmp_path):
    return Db("sqlite:///shop.db", lambda: sqlite3.connect("shop.db", isolation_level=None), sqlite3.IntegrityError)


@pytest.fixture
def postgresql(cli):
    import psycopg

    server, name = os.environ["SVERIFY_TEST_POSTGRESQL"], f"test_{secrets.token_hex(6)}"
    url = f"{server.rpartition('/')[0]}/{name}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        yield Db(url, lambda: psycopg.connect(url, autocommit=True), psycopg.IntegrityError)
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.services)])
def db(request):
    return request.getfixturevalue(request.param)
