"""A row that someone else edits makes the record stale, even if no change of ours ever meets it."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from tests.connectors.database.test_administration import app, await_waiters  # noqa: F401


def is_stale(cli, db):
    return cli(f"contract validate {db} --table orders --json", status=None).json["results"][0]["stale"]


@pytest.mark.parametrize("key", ["", "--key id"])
@pytest.mark.parametrize(
    "edits",
    [
        ["UPDATE orders SET amount = 6 WHERE id = 2"],
        ["DELETE FROM orders WHERE id = 2", "INSERT INTO orders VALUES (2, 6)"],
        [
            "CREATE TABLE next (id {integer}, amount {integer})",
            "INSERT INTO next VALUES (1, 30), (2, 6), (3, 3)",
            "DROP TABLE orders",
            "ALTER TABLE next RENAME TO orders",
        ],
    ],
    ids=["update", "delete and insert", "swap"],
)
def test_an_edit_that_keeps_the_count(orders, db, key, edits):
    orders(f"publish orders {db} {key}")
    orders("apply orders --insert-row 3,3")
    orders(f"publish orders {db}")
    orders(f"contract status {db}")
    db(*(edit.format(integer="INTEGER" if db.is_sqlite else "bigint") for edit in edits))
    assert "stale" in orders(f"contract status {db}", status=1).out
    orders.refused(f"publish orders {db}", code="foreign-table")
    orders(f"publish orders {db} --force")
    assert (db.rows("orders"), is_stale(orders, db)) == (Counter(orders.rows("orders")), False)
    db("UPDATE orders SET amount = 0")
    assert is_stale(orders, db)


def test_what_changes_no_row_is_no_edit(orders, db):
    for table in ("orders", "aside"):
        orders(f"publish orders {db} --table {table}")
    db("UPDATE orders SET amount = 0 WHERE id = 7", "UPDATE aside SET amount = 0", "VACUUM")
    assert db.accepts("UPDATE orders SET amount = 0")  # It is rolled back.
    assert not is_stale(orders, db)
    db("ALTER TABLE orders RENAME TO monday")
    orders(f"publish orders {db}")
    db("UPDATE monday SET amount = 0")
    assert not is_stale(orders, db)


def test_a_publish_with_nothing_to_do_leaves_the_file_alone(orders, sqlite):
    orders(f"publish orders {sqlite}")
    before = Path("shop.db").read_bytes()
    orders(f"publish orders {sqlite}")
    assert Path("shop.db").read_bytes() == before


@pytest.mark.services
def test_a_writer_needs_no_right_to_the_contracts(orders, postgresql, app):  # noqa: F811
    import psycopg

    orders(f"publish orders {postgresql}")
    postgresql("GRANT SELECT, UPDATE ON orders TO PUBLIC")
    with psycopg.connect(app, autocommit=True) as writer:
        writer.execute("UPDATE orders SET amount = 0")
    assert is_stale(orders, postgresql)
    postgresql("DROP TABLE sverify_contracts", "UPDATE orders SET amount = 1")


@pytest.mark.services
def test_a_trigger_that_was_disabled_is_put_back(orders, postgresql):
    orders(f"publish orders {postgresql}")
    postgresql("ALTER TABLE orders DISABLE TRIGGER ALL")
    orders.refused(f"publish orders {postgresql}", "disabled", code="foreign-table")
    orders(f"publish orders {postgresql} --force")
    assert not is_stale(orders, postgresql)


@pytest.mark.services
def test_a_deadlock_is_cured_by_running_again(orders, postgresql):
    orders(f"publish orders {postgresql}")
    orders("apply orders --insert-row 3,3")
    postgresql(
        "CREATE FUNCTION pause() RETURNS trigger AS $$BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END$$ "
        "LANGUAGE plpgsql",
        "CREATE TRIGGER pause AFTER INSERT ON orders EXECUTE FUNCTION pause()",
    )
    # A waiter looks for a deadlock only once, so the gate makes the publisher the one who closes the circle.
    with ThreadPoolExecutor(2) as pool, closing(postgresql.connect()) as gate, closing(postgresql.connect()) as other:
        gate.execute("BEGIN; SELECT pg_advisory_xact_lock(1)")
        other.execute("SET deadlock_timeout = '1h'; BEGIN; SELECT FROM sverify_contracts FOR UPDATE")
        publishing = pool.submit(orders.process, f"publish orders {postgresql}")
        await_waiters(postgresql, 1, publishing)
        locking = pool.submit(other.execute, "LOCK orders; ROLLBACK")
        await_waiters(postgresql, 2, publishing)
        gate.execute("ROLLBACK")
        locking.result()
    assert (publishing.result().status, "Run it again" in publishing.result().err) == (3, True)
    orders(f"publish orders {postgresql}")
