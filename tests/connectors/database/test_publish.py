import random
import shlex
import shutil
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest

from sverify_cli import Changes, Guards, Project
from tests.store.test_released import RELEASED
from tests.support import write


def publish(cli, db, options="", name="orders"):
    result = cli(f"publish {name} {db} --json {options}").json
    return result["mode"], result["inserted"], result["updated"], result["deleted"]


def view(cli, *rules, sql="SELECT * FROM orders"):
    cli("refresh", write("clean.sql", "".join(f"-- ensures: {rule}\n" for rule in rules) + sql))


def test_it_creates_the_table_and_then_writes_only_the_change(orders, db):
    assert publish(orders, db) == ("overwrite", 2, 0, 0)
    db.watch("orders")
    assert orders(f"publish orders {db}").out.endswith("orders: unchanged\n")
    orders("apply orders --insert-row 3,50")
    assert publish(orders, db) == ("append", 1, 0, 0)
    orders("apply orders --delete-row 1,30 --insert-row 1,31")
    assert publish(orders, db) == ("merge", 1, 0, 1)
    assert db.seen() == {"insert": 2, "delete": 1}
    assert db.rows("orders") == Counter([(1, 31), (2, 5), (3, 50)])
    assert orders(f"contract show {db} --table orders --json").json["sources"] == {"orders": 2}
    orders(f"contract status {db} --table orders")


@pytest.mark.parametrize("how", ["--key id", "standing"])
def test_with_a_key_rows_are_updated(orders, db, how):
    if how == "standing":
        orders("source set orders --key id")
    publish(orders, db, how.removeprefix("standing"))
    db.watch("orders")
    orders("apply orders --delete-row 1,30 --insert-row 1, --delete-row 2,5 --insert-row 3,5")
    assert publish(orders, db) == ("merge", 1, 1, 1)
    assert db.seen() == {"insert": 1, "update": 1, "delete": 1}
    assert not db.accepts("INSERT INTO orders VALUES (1, 1)")


def test_a_key_must_be_unique_and_can_change(orders, db):
    publish(orders, db, "--key id")
    orders("apply orders --insert-row 1,31")
    orders.refused(f"publish orders {db}", "(id) repeats", "id=1, amount=31", "--force")
    assert publish(orders, db, "--key amount") == ("append", 1, 0, 0)
    orders("apply orders --insert-row 1,31")
    assert publish(orders, db, "--force") == ("overwrite", 4, 0, 3)
    orders.refused(f"publish orders {db} --key nope", "no column 'nope'", status=2)


@pytest.mark.parametrize(
    "change",
    ["--insert-row ,2", "--insert-row 3,1 --insert-row 3,1", "--delete-row 1,30 --insert-row 1,1 --insert-row 1,2"],
)
def test_no_change_makes_a_key_repeat(orders, db, change):
    orders("apply orders --insert-row ,1")
    publish(orders, db, "--key id")
    before = db.state()
    orders(f"apply orders {change}")
    orders.refused(f"publish orders {db}", code="repeated-key")
    assert db.state() == before


@pytest.mark.parametrize("key", [(), ("a",), ("a", "b")])
def test_any_history_leaves_the_same_rows(cli, db, key):
    """Few distinct values, so that copies, NULLs and NaNs meet all the time."""
    chance, project, held = random.Random(7), Project("."), []
    choices = [None, 1, 2, 3], [None, 0.5, float("nan")], [None, "", "a", "A"]
    source = project.source(project.init("t", pa.table({"a": [1], "b": [0.5], "c": ["x"]}).slice(1)).name)

    def spelled(rows):
        return Counter(repr(row).replace("'NaN'", "nan") for row in rows)

    for _ in range(25):
        wanted = [row for row in held if chance.random() < 0.7]
        wanted += [tuple(map(chance.choice, choices)) for _ in range(chance.randrange(12))]
        wanted = list({repr(row[: len(key)]): row for row in wanted}.values()) if key else wanted
        source.apply(Changes(inserts=wanted, deletes=held))
        held = wanted
        if chance.random() < 0.7:
            project.publish("t", db.url, key=key, force=chance.random() < 0.15, allow_empty=True)
            assert spelled(db("SELECT * FROM t")) == spelled(held)


def test_a_deleted_row_may_be_spelled_otherwise(cli, db):
    kinds = pa.schema({"m": pa.map_(pa.string(), pa.float64()), "f": pa.float64(), "l": pa.list_(pa.int64())})
    one, same = ([("a", 0.0), ("b", 1.0)], 0.0, None), ([("b", 1.0), ("a", -0.0)], -0.0, None)
    project = Project(".")
    project.init("t", pa.Table.from_pylist([], kinds))
    project.source("t").apply(Changes(inserts=[(*one[:2], []), one]))
    publish(cli, db, name="t")
    project.source("t").apply(Changes(deletes=[same]))
    assert publish(cli, db, name="t") == ("merge", 0, 0, 1)
    assert db("SELECT l FROM t") in ([([],)], [("[]",)])


def test_a_new_column_is_added_and_what_users_made_survives(orders, db):
    view(orders, "not_null(id)", "amount > 0")
    for name in ("orders", "clean"):
        publish(orders, db, "--key id", name)
        db(f"CREATE INDEX {name}_mine ON {name} (amount)", f"CREATE VIEW {name}_ids AS SELECT id FROM {name}")
        if not db.is_sqlite:
            db(f"GRANT SELECT ON {name} TO PUBLIC")
    db.watch("orders")
    orders("replace orders - --allow-schema-change", stdin="id,note,amount\n1,new,30\n2,,5\n")
    assert publish(orders, db) == ("merge", 0, 1, 0)
    assert db.seen() == {"update": 1}
    view(orders, "not_null(amount)", "amount > 1")
    publish(orders, db, name="clean")
    assert db.accepts("INSERT INTO clean (amount) VALUES (2)")
    assert not db.accepts("INSERT INTO clean (id, amount) VALUES (9, 1)")
    for name in ("orders", "clean"):
        assert sorted(db(f"SELECT id, note, amount FROM {name}")) == [(1, "new", 30), (2, None, 5)]
        assert db.rows(f"{name}_ids") == Counter([(1,), (2,)])
        db(f"DROP INDEX {name}_mine")
        assert db.is_sqlite or db(f"SELECT has_table_privilege('public', '{name}', 'SELECT')") == [(True,)]


def test_a_column_may_change_its_type_or_go_unless_a_view_needs_it(orders, db):
    publish(orders, db, "--key id")
    orders("replace orders - --allow-schema-change", stdin="id,amount\n1,much\n")
    publish(orders, db)
    assert db.rows("orders") == Counter([(1, "much")])
    db("CREATE VIEW amounts AS SELECT amount FROM orders")
    orders("replace orders - --allow-schema-change", stdin="id\n1\n2\n")
    before = db.state()
    orders.refused(f"publish orders {db}", "view amounts", "nothing was written")
    assert db.state() == before
    db("DROP VIEW amounts")
    publish(orders, db)
    assert db.rows("orders") == Counter([(1,), (2,)])


def test_a_table_that_is_not_ours_is_refused(orders, db):
    db(
        "CREATE TABLE orders (id INTEGER PRIMARY KEY, amount TEXT, more TEXT)",
        "INSERT INTO orders VALUES (7, 'x', 'y')",
    )
    orders.refused(f"publish orders {db}", "--force", code="foreign-table")
    orders.refused(f"contract show {db}", "has no contract", status=1)
    assert db.rows("orders") == Counter([(7, "x", "y")])
    assert ("PRIMARY KEY" in orders(f"publish orders {db} --force").err) == db.is_sqlite
    assert db.rows("orders") == Counter([(1, 30), (2, 5)])
    orders.init("other", "id,amount\n1,30\n")
    orders.refused(f"publish other {db} --table orders", "holds orders, not other")
    db("CREATE VIEW v AS SELECT 1 AS id")
    orders.refused(f"publish orders {db} --table v --force", "not an ordinary table")
    orders.refused(f"publish orders {db} --table sverify_contracts --force", "our own use", status=2)


@pytest.mark.parametrize("key", ["", "--key id"])
@pytest.mark.parametrize(
    ("edit", "said"),
    [
        ("UPDATE orders SET amount = 31 WHERE id = 1", "edited by another writer"),
        ("DELETE FROM orders", "it has 0 row(s), and 2 were published"),
        ("INSERT INTO orders VALUES (9, 9)", "edited by another writer"),
        ("ALTER TABLE orders ADD COLUMN mine TEXT", "That also drops the column(s) 'mine'"),
        ("ALTER TABLE orders DROP COLUMN amount", "columns were altered"),
    ],
)
def test_a_foreign_edit_refuses_the_whole_change(orders, db, edit, said, key):
    publish(orders, db, key)
    db(edit)
    before = db.state()
    orders("apply orders --delete-row 2,5 --delete-row 1,30 --insert-row 1,32 --insert-row 3,3")
    orders.refused(f"publish orders {db}", said, "--force")
    assert db.state() == before
    assert ("dropped the column(s) 'mine'" in orders(f"publish orders {db} --force").err) == ("mine" in edit)
    assert db.rows("orders") == Counter([(1, 32), (3, 3)])


def test_the_advice_on_a_unique_index_works(orders, db):
    publish(orders, db, "--key id")
    db("UPDATE orders SET id = 3 WHERE id = 2")
    orders("apply orders --insert-row 3,50")
    orders.refused(f"publish orders {db}", "--force", code="foreign-table")
    publish(orders, db, "--force")
    db("CREATE UNIQUE INDEX mine ON orders (amount)")
    orders("replace orders -", stdin="id,amount\n1,5\n2,30\n")
    orders.refused(f"publish orders {db}", "drop it for this publish")
    db("DROP INDEX mine")
    assert publish(orders, db) == ("merge", 0, 2, 1)


def test_the_rows_that_a_rewrite_deletes_are_counted(orders, db):
    publish(orders, db)
    orders("replace orders - --allow-schema-change", stdin="id,amount\n1,much\n")
    assert publish(orders, db) == ("overwrite", 1, 0, 2)


def test_force_by_key_touches_only_the_rows_that_differ(orders, db):
    publish(orders, db, "--key id")
    db("UPDATE orders SET amount = NULL WHERE id = 1")
    db.watch("orders")
    assert publish(orders, db, "--force") == ("overwrite", 0, 1, 0)
    assert (db.seen(), db.rows("orders")) == ({"update": 1}, Counter([(1, 30), (2, 5)]))


def test_the_rules_of_exactly_once(orders, db):
    shutil.copytree(".sverify", "old/.sverify")
    orders("apply orders --insert-row 3,50")
    publish(orders, db)
    orders.refused(f"publish orders@0 {db}", code="history-differs")
    orders("apply orders --insert-row 4,4 --project old")
    orders.refused(f"publish orders {db} --project old", code="history-differs")
    orders("apply orders --insert-row 5,5")
    orders("replace orders -", stdin="id,amount\n6,6\n")
    orders("gc --keep 1")
    assert publish(orders, db) == ("overwrite", 1, 0, 3)
    db("DROP TABLE orders")
    assert publish(orders, db) == ("overwrite", 1, 0, 0)


def test_promises_become_constraints(orders, db):
    view(orders, "not_null(id)", "unique(amount)", "id > 0", "id / 2 >= 0")
    result = orders(f"publish clean {db} --json")
    assert result.json["constraints_added"] == ["not_null(id)", "unique(amount)", "id > 0"]
    assert "id / 2 >= 0 may not mean the same" in result.err
    assert db.accepts("INSERT INTO clean VALUES (3, NULL), (4, 0)")
    for rows in ("(NULL, 1)", "(3, 30)", "(0, 1)", "(3, NULL), (4, NULL)"):
        assert not db.accepts(f"INSERT INTO clean VALUES {rows}")
    assert "checked 4 rule(s) on 2 row(s)" in orders(f"contract validate {db} --table clean --rows").out


def test_validate_checks_the_rows_there(orders, db):
    view(orders, "amount % 5 = 0")
    publish(orders, db, name="clean")
    db("UPDATE clean SET amount = 6 WHERE id = 2")
    assert "id=2, amount=6" in orders(f"contract validate {db} --rows", status=1).out
    db("DELETE FROM clean")
    assert orders(f"contract validate {db} --json", status=1).json["results"][0]["stale"]


def test_rows_may_swap_unique_values_and_a_lost_constraint_returns(orders, db):
    view(orders, "unique(amount)")
    publish(orders, db, "--key id", "clean")
    orders("replace orders -", stdin="id,amount\n1,5\n2,30\n")
    view(orders, "unique(amount)")
    result = orders(f"publish clean {db} --json").json
    assert (result["updated"], result["constraints_added"]) == (2, [])
    assert not db.accepts("INSERT INTO clean VALUES (3, 5)")
    indexes = "name FROM sqlite_master WHERE sql" if db.is_sqlite else "indexname FROM pg_indexes WHERE indexdef"
    db(f"DROP INDEX {db(f'''SELECT {indexes} LIKE '%INDEX%amount%' ''')[0][0]}")
    assert "unchanged; added the constraint(s) unique(amount)" in orders(f"publish clean {db}").out


def test_names_and_values_stay_text(cli, db):
    odd = ["'); DROP TABLE t; --", 'a"b', "%s ? $1 :x", "rowid", "copies", "\\.", "\\N", "tab\tline\r\n", "é😀"]
    table, project = 'my "t"; x', Project(".")
    project.init("t", pa.table(dict.fromkeys(odd, odd)))
    publish(cli, db, f"--table {shlex.quote(table)}", "t")
    project.replace("t", pa.table(dict.fromkeys(odd, odd[::2])))
    assert publish(cli, db, f"--table {shlex.quote(table)}", "t") == ("merge", 0, 0, 4)
    assert db.rows('"my ""t""; x"') == Counter((value,) * len(odd) for value in odd[::2])
    cli(f"source init back {db} --table", table)
    assert cli.digest("back") == cli.digest("t")


def test_a_value_that_cannot_be_held_is_named(orders, db):
    publish(orders, db)
    before = db.state()
    far = pa.table({"id": [1], "day": pa.array([10**7], pa.date32())})
    Project(".").replace("orders", far, guards=Guards(allow_schema_change=True))
    orders.refused(f"publish orders {db}", "column 'day'", code="database-cannot-hold")
    assert db.state() == before


def test_sqlite_keeps_long_numbers_and_compares_short_ones(cli, sqlite):
    cli.init("t", "n\n9.5\n10.25\n12345678901234567890.12\n", "--type 'n=decimal(38,2)'")
    assert "stored exactly, as text" in cli(f"publish t {sqlite}").err
    assert sqlite("SELECT n FROM t WHERE n > 10") == [(10.25,), ("12345678901234567890.12",)]


def test_where_a_sqlite_file_is(orders, sqlite, tmp_path):
    orders(f"publish orders sqlite:///{tmp_path}/shop.db")
    orders("publish orders shop.db --table ORDERS")
    orders("publish orders shop.db?table=x --key id", status=2)
    orders("publish orders sqlite:///shop.db?table=second")
    assert sqlite.rows("second") == sqlite.rows("orders")
    orders.refused("contract show shop.db", "--table", "'orders', 'second'", status=2)
    orders.refused("contract show orders.csv --table t", "--table picks", status=2)
    orders.refused("publish orders shop.db --change-feed", "for a Delta table", status=2)
    orders.refused("publish orders new --table t", "sqlite:///FILE", status=2)
    orders.refused("publish orders sqlite://shop.db", "sqlite:///relative.db", status=2)
    orders.refused("publish orders sqlite:///no/shop.db", "no directory", status=2)
    orders.refused("publish orders sqlite:///orders.csv", "not a SQLite database", status=2)
    orders.refused(f"snapshot orders -o {sqlite}", "publish", status=2)
    assert Path("orders.csv").read_text() == "id,amount\n1,30\n2,5\n"


@pytest.mark.parametrize("name", ["new.db", "new.SQLite", "touched.sqlite3"])
def test_a_new_file_that_is_named_so_becomes_sqlite(orders, name):
    Path("touched.sqlite3").touch()
    assert publish(orders, name, "--table t --key id") == ("overwrite", 2, 0, 0)
    assert Path(name).read_bytes().startswith(b"SQLite format 3")


def test_a_table_that_the_release_published_carries_on(cli, sqlite):
    shutil.copytree(RELEASED / "format-2-views", ".", dirs_exist_ok=True)
    before = sqlite.rows("alike")
    for name in ("orders", "alike"):
        result = cli(f"publish {name} shop.db --json").json
        assert (result["status"], result["constraints_added"]) == ("unchanged", [])
    cli("refresh alike.sql")
    assert (publish(cli, sqlite, name="alike")[1:], sqlite.rows("alike")) == ((0, 0, 0), before)
    assert not sqlite.accepts("INSERT INTO alike VALUES (99, 10)")
    cli("apply orders --insert-row 99,1,50")
    assert publish(cli, sqlite) == ("append", 1, 0, 0)
    sqlite("UPDATE alike SET amount = 12 WHERE id = 11")
    cli.refused(f"publish alike@{cli.version('alike')} shop.db", code="foreign-table")


def test_diff_shows_a_foreign_edit(cli, db):
    cli.init("t", '{"id": 1, "tags": [{"a": 1}], "x": "NaN"}\n{"id": 2, "tags": [], "x": 0.5}\n', "--key id", "jsonl")
    publish(cli, db, name="t")
    cli(f"diff t {db} --table t")
    db("UPDATE t SET x = 1.5 WHERE id = 2")
    assert cli(f"diff t {db} --table t --cells", status=1).out.splitlines()[1:] == ["2,update,x,0.5,1.5"]
