"""A kill at any moment, or two publishers at once, leave the old table or the new one."""

import os
import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import pytest

from sverify_cli import Project
from tests.support import ROOT

# Forks a publisher for each number that it reads, which is killed after that many statements.
KILLER = """
import os, signal, sys
import sverify_cli.connectors.database.publish, sverify_cli.operations.publish
from sverify_cli import Project
from sverify_cli.connectors.sqlite import SqliteSession as Kind
if sys.argv[1].startswith("postgresql"):
    from sverify_cli.connectors.postgresql.session import PostgresqlSession as Kind

def fatal(method):
    def counted(*arguments):
        global left
        result = method(*arguments)
        if not (left := left - 1):
            os.kill(os.getpid(), signal.SIGKILL)
        return result
    return counted

Kind.run, Kind.insert = fatal(Kind.run), fatal(Kind.insert)
for line in sys.stdin:
    if not os.fork():
        left = int(line)
        Project(".").publish("orders", sys.argv[1], key=["id"])
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize("delivery", ["id,amount\n1,31\n3,3\n", "id,amount\n1,much\n"], ids=["change", "reshaping"])
def test_killed_after_each_statement(orders, db, delivery):
    orders(f"publish orders {db} --key id")
    orders("replace orders - --allow-schema-change", stdin=delivery)
    old, pipes = db.state(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen([sys.executable, "-c", KILLER, db.url], env=environment, **pipes) as killer:
        for statements in range(1, 100):
            print(statements, file=killer.stdin, flush=True)
            if (status := int(killer.stdout.readline())) != -signal.SIGKILL:
                break
            assert db.state() == old
    assert (status, statements > 15) == (0, True)
    assert db.rows("orders") == Counter(orders.rows("orders"))
    assert "unchanged" in orders(f"publish orders {db}").out


def test_of_racing_publishers_one_writes(orders, db):
    """Two tables, so that they also race to create the table of contracts."""
    tables = ["a", "b"] * 3
    start = Barrier(len(tables))

    def publish(table):
        start.wait()
        return Project(".").publish("orders", db.url, table=table).status

    for row in range(3):
        with ThreadPoolExecutor(len(tables)) as pool:
            assert Counter(pool.map(publish, tables)) == {"published": 2, "unchanged": 4}
        assert db.rows("a") == db.rows("b") == Counter(orders.rows("orders"))
        orders(f"apply orders --insert-row {row},{row}")


def test_it_waits_for_another_writer_only_so_long(orders, db, monkeypatch):
    orders(f"publish orders {db}")
    monkeypatch.setenv("SVERIFY_LOCK_TIMEOUT", "0.05")
    with closing(db.connect()) as other:
        other.execute("BEGIN")
        other.execute("UPDATE orders SET amount = 0")
        orders.refused(f"publish orders {db}", "still locked")
        orders(f"source init back {db}")
    assert orders.digest("back") == orders.digest("orders")
