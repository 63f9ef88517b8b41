import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from sverify_cli import Project
from sverify_cli.operations.refresh import refresh
from sverify_cli.rows import layout
from sverify_cli.rows.change import Change
from tests.support import store_files, write

BIG = "SELECT * FROM orders WHERE amount > 10"
RULES = "-- requires orders: amount >= 0\n-- requires orders: unique(id)\n"


def refreshed(cli, options="", view="v"):
    return cli(f"refresh {view}.sql --json {options}").json["views"][0]


def test_the_documented_example(orders):
    orders(f"refresh {write('big_orders.sql', BIG)}")
    orders("apply orders --insert-row 3,50 --delete-row 1,30")
    assert orders("refresh big_orders.sql").out == (
        "big_orders:\n"
        "  orders@v0→v1: 1 insert(s), 1 delete(s); Δ as applied to orders v0→v1\n"
        "  view big_orders: orders@v1\n"
    )
    assert orders.rows("big_orders") == [(3, 50)]
    record = orders("contract show big_orders --json").json
    assert (record["sources"], record["digests"]) == ({"orders": 1}, {"orders": orders.digest("orders")})
    assert orders("changes big_orders --since 0").out == "_op,id,amount\ndelete,1,30\ninsert,3,50\n"

    before = store_files()
    (report,) = Project(".").refresh("big_orders.sql")
    assert (report.status, report.mode, report.version, store_files()) == ("unchanged", None, 1, before)
    orders("refresh big_orders.sql -o out.csv")
    assert Path("out.csv").read_text() == "id,amount\n3,50\n"
    orders.refused("apply big_orders --insert-row 1,1", "is a view", code="is-a-view")


def test_quarantine_releases_rows(cli):
    cli.init("orders", "id,amount\n1,30\n2,-5\n3,7\n3,8\n", "--on-violation quarantine")
    write("v.sql", f"{RULES}SELECT * FROM orders")
    assert "3 row(s) are set aside" in cli("refresh v.sql --exit-code", status=1).err
    assert (
        cli("quarantine v").out == "id,amount,_rules,_since\n2,-5,amount >= 0,0\n3,7,unique(id),0\n3,8,unique(id),0\n"
    )
    cli("apply orders --insert-row 2,5 --delete-row 2,-5 --delete-row 3,8")
    assert refreshed(cli, "--exit-code")["mode"] == "incremental"
    assert (sorted(cli.rows("v")), cli("quarantine v").out) == ([(1, 30), (2, 5), (3, 7)], "id,amount,_rules,_since\n")


def test_quarantine_takes_a_row_back_out_of_the_view(orders):
    orders(f"refresh {write('v.sql', f'{RULES}-- on_violation: quarantine{chr(10)}{BIG}')}")
    orders("apply orders --insert-row 1,31")
    assert (refreshed(orders)["quarantined"], orders.rows("v")) == (2, [])
    orders("apply orders --insert-row 2,5")
    assert refreshed(orders)["version"] == 2
    assert [(row["id"], row["_since"]) for row in orders("quarantine v --json").json["data"]] == [
        (1, 1),
        (1, 1),
        (2, 2),
    ]
    orders("apply orders --delete-row 1,31")
    assert (refreshed(orders)["quarantined"], orders.rows("v")) == (1, [(1, 30)])


def test_a_held_view_catches_up(orders):
    orders(f"refresh {write('v.sql', f'{RULES}-- on_violation: hold{chr(10)}{BIG}')}")
    orders("apply orders --insert-row 3,-1 --insert-row 4,40")
    before = store_files()
    assert "amount=-1" in orders("refresh v.sql -o out.csv").err
    assert (store_files(), Path("out.csv").exists()) == (before, False)
    orders("refresh v.sql --exit-code", status=1)
    shutil.copy("v.sql", "fresh.sql")
    orders.refused("refresh fresh.sql -o out.csv", "no rows", code="held")
    result = orders(f"refresh fresh.sql {write('top.sql', 'SELECT * FROM fresh')} --json").json["views"]
    assert [(each["status"], each["version"]) for each in result] == [("held", None)] * 2

    orders("apply orders --delete-row 3,-1 --insert-row 5,50")
    assert (refreshed(orders)["mode"], orders.rows("v")) == ("incremental", [(1, 30), (4, 40), (5, 50)])


@pytest.mark.parametrize(
    ("first", "second", "own", "expected"),
    [("error", "hold", "", None), ("quarantine", "hold", "", "held"), ("error", "hold", "quarantine", "refreshed")],
)
def test_which_policy_wins(cli, first, second, own, expected):
    cli.init("a", "n\n-1\n", f"--on-violation {first}")
    cli.init("b", "n\n-2\n", f"--on-violation {second}")
    header = "-- requires a: n > 0\n-- requires b: n > 0\n" + (f"-- on_violation: {own}\n" if own else "")
    write("v.sql", f"{header}SELECT * FROM a UNION ALL SELECT * FROM b")
    if expected is None:
        cli.refused("refresh v.sql", "n=-1", code="rule-broken")
    else:
        assert refreshed(cli)["status"] == expected
    if own:
        cli.refused("quarantine v", "--source", status=2, code="usage")
        assert "-2,n > 0,0" in cli("quarantine v --source b").out


def test_ensures_are_checked_before_each_commit(orders):
    orders(f"refresh {write('v.sql', f'-- ensures: amount < 99{chr(10)}-- ensures: unique(id){chr(10)}{BIG}')}")
    orders("apply orders --insert-row 1,31")
    orders.refused("refresh v.sql", "unique(id)", code="rule-broken")
    orders("apply orders --delete-row 1,31 --insert-row 7,100")
    orders.refused("refresh v.sql", "amount=100", code="rule-broken")


@pytest.mark.parametrize(
    ("sql", "word"),
    [
        ("SELECT * FROM ordres", "Did you mean 'orders'"),
        ("SELECT nope FROM orders", "nope"),
        ("SELECT * FROM v", "v → v"),
        ("SELECT * FROM 'orders.csv'", "no table 'orders.csv'"),
        ("SELECT 1; SELECT 2", "one SELECT"),
        ("COPY orders TO 'out.csv'", "one SELECT"),
        ("SELECT * INTO other FROM orders", "INTO"),
        ("SELECT id FROM orders WHERE random() < 2", "random"),
        ("SELECT (SELECT NOW ()) AS t", "now"),
        ("SELECT current_date AS t", "current_date"),
        ("SELECT * FROM orders a, orders b", "repeated"),
        (f"-- ensures id is null\n{BIG}", "nearly"),
        (f"-- requires public.orders: id is null\n{BIG}", "nearly"),
        ("SELECT TIMETZ '10:00' AS t", "CAST"),
        (f"-- engine: datafusion\n{BIG}", "Delete the line"),
        (f"-- engine: sqlite\n{BIG}", "Delete the line"),
        (f"-- require orders: id > 0\n{BIG}", "require orders"),
        (f"-- requires orders unique(id)\n{BIG}", "nearly"),
        (f"-- Ensures: id > 0\n{BIG}", "nearly"),
        (f"/* ensures: id > 0 */ {BIG}", "nearly"),
        (f"-- on-violation: hold\n{BIG}", "nearly"),
        (f"-- on_violation: ignore\n{BIG}", "quarantine or hold"),
        (f"-- requires other: id > 0\n{BIG}", "'other'"),
    ],
)
def test_a_mistake_in_one_view_commits_none(orders, sql, word):
    orders.refused(f"refresh {write('good.sql', BIG)} {write('v.sql', sql)}", word, status=2)


def test_a_cycle_through_a_stored_view(orders):
    orders(f"refresh {write('b.sql', 'SELECT * FROM a')} {write('a.sql', BIG)}")
    orders.refused(f"refresh {write('a.sql', 'SELECT * FROM b')}", "cycle", status=2, code="cycle")
    orders.refused(f"refresh {write('orders.sql', 'SELECT 1 AS n')}", "is a source", code="name-taken")


def test_a_column_that_was_taken_away(orders):
    write("w.sql", "-- requires orders: amount > 0\n-- on_violation: quarantine\nSELECT id FROM orders")
    orders(f"refresh {write('v.sql', BIG)} w.sql")
    orders("replace orders - --allow-schema-change", stdin="id\n1\n")
    orders.refused("refresh v.sql", "amount", status=2, code="bad-sql")
    orders.refused("refresh w.sql", "no column 'amount'", code="rule-broken")


def test_the_plan_ignores_layout_and_never_changes(orders):
    write("v.sql", f"{RULES}{BIG}")
    refreshed(orders)
    assert (
        orders("contract show v --json").json["plan"]
        == "e259cf227d0fdbc6033ab82b916ca37885562077b6ae25ca54416161868a1919"
    )
    write("v.sql", f"-- Requires a fresh load of orders.\n{RULES}select *\n  from orders /* all */ where amount>10;\n")
    assert refreshed(orders)["status"] == "unchanged"
    write("v.sql", f"{RULES}{BIG}0")
    assert (refreshed(orders)["mode"], orders.rows("v")) == ("recomputed", [])


@pytest.mark.parametrize("upheaval", ["made anew", "collected", "retyped"])
def test_a_lost_history_means_recomputing(orders, upheaval):
    orders(f"refresh {write('v.sql', BIG)}")
    if upheaval == "made anew":
        orders("source drop orders --yes")
    amount = "70.5" if upheaval == "retyped" else "70"
    orders("replace orders - --create --allow-schema-change", stdin=f"id,amount\n7,{amount}\n")
    if upheaval == "collected":
        orders("gc --keep 1")
    assert (refreshed(orders)["mode"], orders.rows("v")) == ("recomputed", [(7, float(amount))])


def test_a_rolled_back_source_needs_force(orders):
    shutil.copytree(".sverify/tables/orders", "backup")
    orders("apply orders --insert-row 3,50")
    orders(f"refresh {write('v.sql', BIG)}")
    shutil.rmtree(".sverify/tables/orders")
    shutil.copytree("backup", ".sverify/tables/orders")
    orders.refused("refresh v.sql --full", "--force", code="history-differs")
    orders("apply orders --insert-row 4,40")
    orders.refused("refresh v.sql", "other rows", code="history-differs")
    assert (refreshed(orders, "--force")["mode"], orders.rows("v")) == ("recomputed", [(1, 30), (4, 40)])


def test_rows_that_never_coexisted_do_not_fail_a_join(cli):
    cli.init("a", "x\n1\n")
    cli.init("b", "y\n2\n")
    cli(f"refresh {write('v.sql', 'SELECT (10 / (x - y))::INT AS q FROM a, b')}")
    cli("apply a --delete-row 1 --insert-row 2")
    cli("apply b --delete-row 2 --insert-row 1")
    assert (refreshed(cli)["mode"], cli.rows("v")) == ("recomputed", [(10,)])


def test_an_audit_catches_a_wrong_update(orders, monkeypatch):
    orders(f"refresh {write('v.sql', BIG)}")
    orders("apply orders --insert-row 3,50")
    monkeypatch.setattr(refresh.Updater, "_update", lambda _, head, before: Change.none(before.schema))
    orders.refused("refresh v.sql --audit", "audit failed", status=4, code="audit-failed")
    orders("refresh v.sql")
    assert (refreshed(orders, "--full")["inserted"], orders.rows("v")) == (1, [(1, 30), (3, 50)])


def test_a_large_input_streams_in_order(cli, monkeypatch):
    monkeypatch.setattr(layout, "BATCH_ROWS", 4)
    Project(".").init("t", pa.table({"n": range(200, 0, -1)}))
    cli(f"refresh {write('v.sql', 'SELECT * FROM t')}")
    assert cli.rows("v") == cli.rows("t")


def test_names_and_types(cli):
    at = pa.array([0], pa.timestamp("s", "Asia/Tokyo"))
    Project(".").init("My-Table", pa.table({"Size": pa.array([65536], pa.int32()), "Name": ["x"], "at": at}))
    write("v.sql", 'SELECT size, SIZE::BIGINT * size AS Area, upper(name) AS name, "at" FROM "My-Table"')
    cli("refresh v.sql")
    assert cli.types("v") == {"Size": "int32", "Area": "int64", "name": "string", "at": "timestamp[us, tz=UTC]"}
    assert cli("snapshot v").out == "Size,Area,name,at\n65536,4294967296,X,1970-01-01T00:00:00Z\n"


@pytest.mark.parametrize(
    ("sql", "shown"),
    [
        ("-- Required by: finance\nSELECT name, NAME.n FROM name", "Name,n\nx,65536\n"),
        ("SELECT n FROM name AS N", "n\n65536\n"),
        ("SELECT n::BIGINT * n n, l[1]::BIGINT * l[1] AS m FROM name", "n,m\n4294967296,4294967296\n"),
        ("SELECT n FROM name UNION ALL SELECT 4294967296", "n\n65536\n4294967296\n"),
    ],
)
def test_a_name_alone_decides_neither_case_nor_type(cli, sql, shown):
    narrow = pa.array([65536], pa.int32())
    Project(".").init("name", pa.table({"Name": ["x"], "n": narrow, "l": pa.ListArray.from_arrays([0, 1], narrow)}))
    cli(f"refresh {write('v.sql', sql)}")
    assert cli("snapshot v").out == shown


@pytest.mark.parametrize(
    "sql", ["SELECT sum(n) / count(*) AS mean FROM t", "SELECT n / 2 AS half FROM t WHERE n / 2 > 0.7"]
)
def test_a_view_answers_as_a_query_does(cli, sql):
    cli.init("t", "n\n1\n2\n")
    cli("refresh", write("v.sql", sql))
    assert cli("snapshot v").out == cli("query", sql).out
    assert cli.rows("v") in ([(1.5,)], [(1.0,)])


def test_a_views_rules_mean_what_its_query_does(cli):
    cli.init("t", "n\n7\n")
    cli("refresh", write("v.sql", "-- ensures: n / 2 > 3\nSELECT * FROM t WHERE n / 2 > 3"))
    assert cli.rows("v") == [(7,)]


@pytest.mark.parametrize("line", ["-- engine: duckdb", "--engine:DuckDB"])
def test_naming_duckdb_changes_no_plan(orders, line):
    orders("refresh", write("v.sql", BIG))
    write("v.sql", f"{line}\n{BIG}")
    assert refreshed(orders)["status"] == "unchanged"


def test_quarantine_has_the_columns_of_its_own_time(orders):
    orders("refresh", write("v.sql", "SELECT id FROM orders"))
    orders("replace orders - --allow-schema-change", stdin="id,other\n1,x\n")
    orders("refresh v.sql")
    orders("source drop orders --yes")
    assert [orders(f"quarantine v@{n}").out for n in (0, 1)] == [
        "id,amount,_rules,_since\n",
        "id,other,_rules,_since\n",
    ]


@pytest.mark.parametrize("rest", ["--   AND amount < 15", "-- or id = 1", "-- + id", "-- <> 3", "--     amount < 15"])
def test_a_rule_that_goes_on_in_the_next_comment_is_refused(orders, rest):
    write("v.sql", f"-- ensures: amount > 0\n{rest}\n{BIG}")
    orders.refused("refresh v.sql", code="bad-header", status=2)


def test_a_comment_may_follow_a_rule(orders):
    comments = ["-- Orders of some size.", "-- ======", "------", "--", "\n-- and that is all"]
    write("v.sql", "".join(f"-- ensures: amount > 0\n{comment}\n" for comment in comments) + BIG)
    orders("refresh v.sql")
