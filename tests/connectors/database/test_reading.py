import gzip
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import write

SERIES = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {})"


@pytest.fixture
def shop(db):
    db("CREATE TABLE orders (id BIGINT, amount BIGINT)", "INSERT INTO orders VALUES (1, 30), (2, 5)")
    return db


def test_every_command_that_reads_a_file_reads_a_database(cli, shop):
    cli(f"source init orders {shop}")
    assert cli.rows("orders") == [(1, 30), (2, 5)]
    shop("CREATE TABLE late AS SELECT id + 1 AS id, amount FROM orders", "UPDATE orders SET amount = 31 WHERE id = 1")
    cli(f"replace orders {shop}")
    cli(f"apply orders --key id --upsert {shop} --table late")
    assert sorted(cli.rows("orders")) == [(1, 31), (2, 30), (3, 5)]
    cli(f"apply orders {shop} --query", "SELECT 'delete' AS _op, * FROM late WHERE id = 3")
    assert sorted(cli.rows("orders")) == [(1, 31), (2, 30)]
    assert cli(f"query 'SELECT max(amount) AS most FROM t' --file t={shop}?table=late").out == "most\n30\n"
    write("plan", "")
    cli("contract record orders --view v --plan plan --source orders --ensure 'amount > 10' -o c.json")
    assert "id=2, amount=5" in cli(f"contract validate c.json --data {shop} --table orders", status=1).out
    cli(f"source init both {shop}?table=orders", write("more.csv", "id,amount\n7,7\n"))
    assert Counter(cli.rows("both")) == Counter([(1, 31), (2, 5), (7, 7)])


def test_a_source_remembers_its_table_or_its_query(cli, shop):
    cli(f"source init big {shop} --query 'SELECT * FROM orders WHERE amount > 10'")
    cli(f"replace big {shop}")
    assert cli.rows("big") == [(1, 30)]
    cli(f"replace big {shop} --table orders")
    cli(f"replace big {shop}")
    assert len(cli.rows("big")) == 2
    assert "--query is for a database" in cli("replace big - --query 'SELECT 1'", stdin="id,amount\n1,1\n").err
    assert "does not apply" in cli(f"replace big {shop}?table=orders --query 'SELECT 1'").err
    cli.refused(f"replace big {shop} --table orders --query 'SELECT 1'", "one of them", status=2)


def test_read_options_apply(cli, shop):
    cli(f"source init t {shop} --columns a,b --rename a=key --type b=string")
    assert (cli.types("t"), cli.rows("t")) == ({"key": "int64", "b": "string"}, [(1, "30"), (2, "5")])


def test_an_empty_result_has_types_and_many_rows_come_in_order(cli, shop):
    cli(f"source init none {shop} --query 'SELECT * FROM orders WHERE id < 0 -- none'")
    assert cli.types("none") == {"id": "int64", "amount": "int64"}
    wide = "x" * 400
    cli(f"source init many {shop} --query", f"{SERIES.format(30_000)} SELECT i, '{wide}' AS s FROM n")
    assert cli.rows("many") == [(i + 1, wide) for i in range(30_000)]
    cli(f"source init nulls {shop} --query 'SELECT NULL AS a FROM orders'")
    assert cli.rows("nulls") == [(None,), (None,)]


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM orders RETURNING *",
        "SELECT 1 AS a; DELETE FROM orders",
        "SELECT 1 AS a) AS q; COMMIT; DELETE FROM orders; SELECT * FROM (SELECT 1",
        "WITH gone AS (DELETE FROM orders RETURNING *) SELECT * FROM gone",
        "SELECT id, id FROM orders",
        "SELECT nope FROM orders",
        "",
    ],
)
def test_a_query_is_one_select(cli, shop, sql):
    cli(f"source init t {shop} --query", sql, status=2)
    assert len(shop.rows("orders")) == 2


def test_what_is_missing_is_named(cli, shop):
    cli.refused(f"source init t {shop} --table order", "Did you mean 'orders'", status=2)
    shop("CREATE VIEW other AS SELECT 1 AS a")
    cli.refused(f"source init t {shop}", "--table", "other", status=2)
    cli.refused("source init t sqlite:///absent.db", "No such file", status=2)
    assert not Path("absent.db").exists()


def test_text_in_an_integer_column_is_never_lost_silently(cli, sqlite):
    sqlite("CREATE TABLE t (n INTEGER)", f"{SERIES.format(200)} INSERT INTO t SELECT i FROM n")
    cli(f"source init typed {sqlite}")
    sqlite("INSERT INTO t VALUES ('soon')")
    assert "row 201, column 'n': \"soon\"" in cli(f"source init new {sqlite}").err
    assert cli.rows("new")[-2:] == [("200",), ("soon",)]
    cli.refused(f"source init strict {sqlite} --strict", "soon")
    assert cli(f"source init text {sqlite} --type n=string").err == ""
    assert cli(f"source init marked {sqlite} --null soon").err == ""
    assert cli.rows("marked")[-2:] == [(200,), (None,)]
    cli.refused(f"replace typed {sqlite}", "row 201", "does not fit int64")
    cli(f"replace typed {sqlite} --rejects rejects.csv")
    assert len(cli.rows("typed")) == 200 and "soon" in Path("rejects.csv").read_text()
    cli.refused(f"replace typed {sqlite} --rejects shop.db", "written over", status=2)


@pytest.mark.parametrize(
    ("declared", "values"),
    [("INTEGER", "1), (''"), ("TEXT", "'a'), (x'00'"), ("", "1), ('1'"), ("DATE", "'2026-03-01'), ('soon'")],
)
def test_other_mixtures_get_a_notice(cli, sqlite, declared, values):
    sqlite(f"CREATE TABLE t (c {declared})", f"INSERT INTO t VALUES ({values})")
    cli.refused(f"source init t {sqlite} --strict", "column 'c'", "--type c=string")


def test_text_that_is_not_utf8(cli, sqlite):
    sqlite("CREATE TABLE t AS SELECT CAST(x'ff' AS TEXT) AS c")
    cli.refused(f"source init t {sqlite}", "AS BLOB", status=2)
    cli(f"source init t {sqlite} --query 'SELECT CAST(c AS BLOB) AS c FROM t'")
    assert cli.rows("t") == [(b"\xff",)]


def test_a_sqlite_file_is_known_by_its_content(cli, sqlite):
    with closing(sqlite.connect()) as writer:
        writer.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t AS SELECT 1 AS a; BEGIN; DELETE FROM t;")
        cli("source init committed shop.db")
    cli("source init packed - --accept partial", stdin=gzip.compress(Path("shop.db").read_bytes()))
    assert cli.rows("committed") == cli.rows("packed") == [(1,)]
    cli.refused(f"source init t {write('cut.db', Path('shop.db').read_bytes()[:4200])}", "damaged", status=2)
