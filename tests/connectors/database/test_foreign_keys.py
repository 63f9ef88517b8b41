"""A publish must not cost the tables that refer to ours their rows, or leave those without a parent."""

from collections import Counter

import pytest

from tests.support import write

BOTH = Counter([(1,), (2,)])


def refer(db, action="ON DELETE CASCADE", to="orders (id)"):
    db(f"CREATE TABLE notes (id bigint REFERENCES {to} {action})", "INSERT INTO notes VALUES (1), (2)")


@pytest.mark.parametrize("action", ["ON DELETE CASCADE", "ON DELETE SET NULL", ""])
def test_a_change_of_type_keeps_the_references(orders, db, action):
    orders(f"publish orders {db} --key id")
    refer(db, action)
    for one, other in [(5.5, 6.5), ("much", "little")]:
        orders("replace orders - --allow-schema-change", stdin=f"id,amount\n1,{one}\n2,{other}\n")
        orders(f"publish orders {db}")
        assert (db.rows("orders"), db.rows("notes")) == (Counter([(1, one), (2, other)]), BOTH)


def test_so_does_one_of_a_column_with_promises(orders, db):
    promises = "-- ensures: not_null(amount)\n-- ensures: unique(amount)\n"
    orders("refresh", write("clean.sql", f"{promises}SELECT id, 'x' || CAST(amount AS text) AS amount FROM orders"))
    orders(f"publish clean {db} --key id")
    refer(db, to="clean (id)")
    orders("refresh", write("clean.sql", f"{promises}SELECT * FROM orders"))
    orders(f"publish clean {db}")
    assert (db.rows("clean"), db.rows("notes")) == (Counter([(1, 30), (2, 5)]), BOTH)
    assert not db.accepts("INSERT INTO clean VALUES (3, NULL)") and not db.accepts("INSERT INTO clean VALUES (3, 5)")


@pytest.mark.parametrize("kind", ["integer", "bigint"])
def test_a_takeover_keeps_the_references(orders, db, kind):
    db(f"CREATE TABLE orders (id {kind} PRIMARY KEY, amount bigint)", "INSERT INTO orders VALUES (1, 30), (2, 6)")
    refer(db)
    orders.refused(f"publish orders {db} --force", "notes", "as --key")
    result = orders(f"publish orders {db} --force --key id --json").json
    assert result["constraints_added"] == ["unique(id)"]
    assert db.is_sqlite or (result["inserted"], result["updated"], result["deleted"]) == (0, 1, 0)
    assert (db.rows("orders"), db.rows("notes")) == (Counter([(1, 30), (2, 5)]), BOTH)


def test_a_takeover_of_rows_that_repeat_the_key(orders, db):
    db("CREATE TABLE orders (id bigint, amount bigint)", "INSERT INTO orders VALUES (1, 30), (1, 30)")
    orders(f"publish orders {db} --force --key id")
    assert db.rows("orders") == Counter([(1, 30), (2, 5)])


@pytest.mark.services
@pytest.mark.parametrize("force", ["", "--force"])
@pytest.mark.parametrize("key", ["", "--key amount"])
def test_a_row_that_stays_does_not_cascade_and_one_that_goes_does(orders, postgresql, key, force):
    orders(f"publish orders {postgresql} {key}")
    postgresql("ALTER TABLE orders ADD PRIMARY KEY (id)")
    refer(postgresql)
    orders("replace orders -", stdin="id,amount\n1,31\n")
    orders.refused(f"publish orders {postgresql} {force}", "ON DELETE action of notes", "(id) as --key")
    assert postgresql.rows("notes") == BOTH
    orders(f"publish orders {postgresql} {force} --key id")
    assert (postgresql("SELECT * FROM orders"), postgresql("SELECT * FROM notes")) == ([(1, 31)], [(1,)])


@pytest.mark.services
@pytest.mark.parametrize("force", ["", "--force"])
def test_a_cascade_does_not_take_our_own_rows(cli, postgresql, force):
    cli.init("t", "id,boss\n1,1\n2,1\n")
    cli(f"publish t {postgresql} --key id")
    postgresql("ALTER TABLE t ADD FOREIGN KEY (boss) REFERENCES t (id) ON DELETE CASCADE")
    cli("apply t --delete-row 1,1")
    cli.refused(f"publish t {postgresql} {force}", "refers to itself")
    cli("apply t --delete-row 2,1")
    assert "2 delete(s)" in cli(f"publish t {postgresql} {force} --allow-empty").out


@pytest.mark.services
def test_a_column_that_neither_casts_nor_takes_nulls(orders, postgresql):
    postgresql("CREATE TABLE orders (id bigint PRIMARY KEY, amount text NOT NULL)")
    postgresql("INSERT INTO orders VALUES (1, 'a'), (2, 'b')")
    orders.refused(f"publish orders {postgresql} --force --key id", '"amount"', code="database-refused")
    postgresql("ALTER TABLE orders ALTER amount DROP NOT NULL")
    assert "0 insert(s), 2 update(s), 0 delete(s)" in orders(f"publish orders {postgresql} --force --key id").out


@pytest.mark.parametrize("action", ["ON DELETE CASCADE", ""])
def test_sqlite_gets_no_new_orphans(orders, sqlite, action):
    orders(f"publish orders {sqlite} --key id")
    refer(sqlite, action, "ORDERS (id)")
    sqlite("INSERT INTO notes VALUES (9)")
    orders("apply orders --delete-row 2,5")
    before = sqlite.state()
    orders.refused(f"publish orders {sqlite}", "1 row(s) of notes")
    assert sqlite.state() == before
    sqlite("DELETE FROM notes WHERE id = 2")
    orders(f"publish orders {sqlite}")
    assert sqlite("SELECT * FROM orders") == [(1, 30)]
