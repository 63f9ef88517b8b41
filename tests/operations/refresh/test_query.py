"""`query`."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sverify_cli import Project
from sverify_cli.rows.parquet_bag import ParquetBag
from tests.support import store_files, write


def test_versions_go_by_their_usual_names(orders):
    orders("apply orders --insert-row 3,50 --delete-row 1,30")
    before = store_files()
    result = orders("""query 'FROM Orders EXCEPT FROM "orders@previous" EXCEPT FROM "orders@v0"' --json""").json
    assert result == {
        "sources": {"orders": 1, "orders@previous": 0, "orders@v0": 0},
        "schema": [{"name": "id", "type": "int64"}, {"name": "amount", "type": "int64"}],
        "data": [{"id": 3, "amount": 50}],
        "rows": 1,
    }
    assert store_files() == before


def test_files_are_read_by_our_readers_and_need_no_project(cli):
    write("q.sql", "SELECT a.zip, b.n FROM a JOIN b USING (zip);\n")
    files = f"--file a={write('a.csv', 'zip;x' + chr(10) + '00742;1')} --file b=- --null NA"
    assert cli(f"query -f q.sql {files}", stdin="zip,n\n00742,NA\n742,1\n").out == "zip,n\n00742,\n"
    assert not Path(".sverify").exists()


@pytest.mark.parametrize("text", ["x' OR '1'='1", "$other; DROP TABLE orders --", "007", ""])
def test_a_parameter_stays_text(orders, text):
    sql = "SELECT $p AS p, count(*) FILTER ('x' = $p) AS n, count(*) FILTER (amount > $least) AS m FROM orders"
    result = orders("query --json", sql, "--param", f"p={text}", "--param", "least=10").json
    assert result["data"] == [{"p": text, "n": 0, "m": 1}]


@pytest.mark.parametrize(
    ("column", "value", "kind"),
    [
        ("amount", "29.5", "DECIMAL(38,1)"),
        ("amount", "2.96e1", "DOUBLE"),
        ("current_date", "2024-01-01 09:00", "TIMESTAMP"),
    ],
)
def test_a_parameter_is_never_rounded(orders, column, value, kind):
    sql = f"SELECT count(*) AS n FROM orders WHERE id = 1 AND {column} > $x"
    assert "round $x" in orders("query", sql, "--param", f"x={value}", status=2).err
    assert orders("query", f"{sql}::{kind}", "--param", f"x={value}").out == "n\n1\n"


def test_output_options(orders):
    assert orders("query 'FROM orders a JOIN orders b ON a.id < b.id'").out == "id,amount,id_1,amount_1\n1,30,2,5\n"
    assert orders("query 'FROM orders' -o out.parquet").out == "2 row(s); written to out.parquet\n"
    assert pq.read_table("out.parquet") == orders.table("orders")
    assert "99,960 more row(s)" in orders.terminal("query 'FROM range(100000)'")


def test_only_the_columns_needed_are_read_and_only_as_far_as_needed(cli, monkeypatch):
    Project(".").init("t", pa.table({"a": range(5), "b": range(5), "c": range(5)}))
    asked, scan = [], ParquetBag._scan
    monkeypatch.setattr(ParquetBag, "_scan", lambda bag, at, columns: asked.append(columns) or scan(bag, at, columns))
    assert cli("query 'SELECT max(c) AS m FROM (FROM t)'").out == "m\n4\n"
    assert asked == [["c"]]
    endless = Project(".").query("FROM range(1000000000000) WHERE range > $n", params={"n": 1})
    assert next(endless.batches())["range"][0].as_py() == 2


def test_a_result_can_be_read_twice_and_keeps_its_version(orders):
    result = Project(".").query("SELECT sum(amount) AS total FROM orders")
    first = result.table
    orders("apply orders --insert-row 3,50")
    assert (result.table, result.rows) == (first, 1)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("query 'FROM ordrs'", "Did you mean 'orders'"),
        ("""query 'FROM "orders@7"'""", "no version 7"),
        ("query 'SELECT amont FROM orders'", "amount"),
        ("query 'SELEC 1'", "syntax error"),
        ("query ''", "exactly one"),
        ("query", "-f FILE"),
        ("query 'SELECT $x'", "parameters: x"),
        ("query 'SELECT 1' --param x=1", "Parameter"),
        ("query 'SELECT 1' --file a.csv", "orders=orders.csv"),
        ("query \"SELECT error('stop') FROM orders\"", "stop"),
    ],
)
def test_refusals(orders, command, words):
    orders.refused(command, words, status=2)


def test_damage_is_told_as_damage(orders):
    (snapshot,) = Path(".sverify/tables/orders/data").iterdir()
    snapshot.write_bytes(snapshot.read_bytes()[::-1])
    assert orders.refused("query 'FROM orders'", "fails its checksum", status=4, code="damaged").out == ""
