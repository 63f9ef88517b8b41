"""Stores that releases wrote. They are never regenerated: if this fails, the change needs a migration."""

import json
import re
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from sverify_cli import Project
from sverify_cli.rows.types import plain_schema
from sverify_cli.store.log import checksummed_json
from tests import oracle
from tests.store.deliveries import delivery
from tests.support import write

RELEASED = Path(__file__).with_name("released")


@pytest.mark.parametrize("store", sorted(RELEASED.iterdir()), ids=lambda path: path.name)
def test_it_opens_whole(cli, store):
    shutil.copytree(store, ".", dirs_exist_ok=True)
    for reference, digest in json.loads(Path("digests.json").read_text()).items():
        table = cli.table(reference)
        assert (
            cli.digest(reference)
            == digest
            == oracle.digest(pa.Table.from_pylist(table.to_pylist(), plain_schema(table.schema)))
        )
    cli("verify --full")


@pytest.mark.parametrize("store", ["format-1", "format-2"])
def test_it_goes_on(cli, store):
    shutil.copytree(RELEASED / store, ".", dirs_exist_ok=True)
    cli.refused("snapshot orders@0", "removed by gc", status=2, code="collected")
    cli("contract status report.contract.json --plan clean.sql")
    assert cli("quarantine clean").out == "id,amount,_rules,_since\n3,-1,amount >= 0,5\n"
    assert cli("refresh clean.sql --json").json["views"][0]["reason"] == "DataFusion made it"
    assert "unchanged" in cli("apply orders --insert-row 3,-1 --delete-row 1,30 --version 5 --idempotent").out

    cli("apply orders --delete-row 2,5 --insert-row 5,NA")
    assert cli("refresh clean.sql --json").json["views"][0]["mode"] == "incremental"
    assert cli.rows("clean") == [(4, 40)]


@pytest.mark.parametrize("store", ["format-1", "format-2"])
def test_it_has_no_record_of_users_and_inputs(cli, store):
    shutil.copytree(RELEASED / store, ".", dirs_exist_ok=True)
    assert {(each["user"], each["inputs"]) for each in cli("log orders --all --json").json["versions"]} == {
        (None, None)
    }
    cells = cli("blame orders --key id --where true --json").json["data"]
    assert {(cell["_user"], cell["_input"]) for cell in cells} == {(None, None)}
    cli("report -o health.html")


def test_format_2_keeps_its_row_order_and_its_settings(cli):
    """Its versions are a snapshot, a pending change, a fold, a patch, a row that moved, and another fold."""
    shutil.copytree(RELEASED / "format-2", ".", dirs_exist_ok=True)
    moved = [38, *range(38)]
    delivered = [delivery(40), delivery(39), delivery(39, 1), delivery(39, 2), delivery(39, 2, moved)]
    delivered.append(delivery(39, 3, moved))
    assert [cli(f"snapshot nightly@{version}").out for version in range(6)] == delivered
    cli.refused("apply nightly --insert-row 1,1", "repeats", code="repeated-key")
    cli.refused("apply nightly --insert-row 99,-1", "amount >= 0", code="rule-broken")
    cli("replace nightly -", stdin=delivery(39, 4, moved))
    assert cli("snapshot nightly").out == delivery(39, 4, moved)


@pytest.fixture
def old(cli):
    """A project of release 0.3.1, whose views ran on DataFusion unless they named DuckDB."""
    shutil.copytree(RELEASED / "format-2-views", ".", dirs_exist_ok=True)
    return cli


def test_its_settings_cursor_and_published_table_carry_on(old):
    old.refused("apply orders --insert-row 61,1,1000", "amount < 1000", code="rule-broken")
    old.refused("apply orders --insert-row 61,9,1", "references", code="rule-broken")
    old("source set customers --unset key")
    old.refused("apply customers --insert-row ,Flo,2026-06-01", "required", code="rule-broken")
    old("apply customers --insert-row 6,Flo,2026-06-01 --delete-row 5,Eve,2026-05-29")
    assert [row[0] for row in old.rows("customers")] == [1, 2, 3, 6]
    old("apply orders --insert-row 61,6,70")
    assert old("changes orders --since-contract cursor.json").out == "_op,id,customer,amount\ninsert,61,6,70\n"
    assert old("publish orders sqlite:///shop.db --json").json["rows_written"] == 1
    old("publish alike sqlite:///shop.db --key id")
    assert not old("diff alike sqlite:///shop.db?table=alike --json").json["differs"]
    old("verify --full")


@pytest.mark.parametrize("view", ["alike", "widens", "stacked", "on_duckdb"])
@pytest.mark.parametrize("has_file", [True, False])
def test_a_view_that_duckdb_answers_alike_goes_on(old, view, has_file):
    sql = Path(f"{view}.sql").read_text()
    if not has_file:
        Path(f"{view}.sql").unlink()
    for number, mode in ((61, "incremental" if view == "on_duckdb" else "recomputed"), (62, "incremental")):
        old(f"apply orders --insert-row {number},1,{number}")
        report = old(f"refresh {view} --json").json["views"][-1]
        assert report["mode"] == mode or "sum(" in sql or "max(" in sql
        assert sorted(old(f"snapshot {view}").out.split()) == sorted(old("query --", sql).out.split())
    assert old.digest(f"{view}@1") == json.loads(Path("digests.json").read_text())[f"{view}@1"]


@pytest.mark.parametrize(
    "command", ["refresh differs", "refresh differs.sql --full --force", "publish differs sqlite:///shop.db"]
)
def test_a_view_that_duckdb_answers_differently_is_refused(old, command):
    old("apply orders --insert-row 61,1,61")
    old.refused(command, "id=1, half=0.5", "refresh differs --accept engine", code="engine-differs")


@pytest.mark.parametrize("header", ["-- engine: duckdb", "-- ensures: id > 0", "-- A new comment."])
def test_only_an_edit_of_the_query_settles_that(old, header):
    write("differs.sql", f"{header}\nSELECT id, amount / 2 AS half FROM orders")
    old.refused("refresh differs.sql", code="engine-differs")
    write("differs.sql", "SELECT id, amount // 2 AS half FROM orders")
    old("refresh differs.sql")
    assert sorted(old.rows("differs")) == sorted(old.rows("differs@1"))


def test_accepting_takes_the_new_answer_for_the_named_view_alone(old):
    old.refused(f"refresh {write('top.sql', 'FROM differs')} --accept engine", code="engine-differs")
    old("refresh differs --accept engine")
    assert sorted(old.rows("differs")) == sorted(old.rows("on_duckdb"))
    assert old("log differs --json").json["versions"][0]["accepted"] == ["engine"]


@pytest.mark.parametrize("loss", ["gc orders --keep 1", "source drop orders --yes"])
def test_a_view_that_cannot_be_compared_is_refused(old, loss):
    rows = old("snapshot orders").out
    old("apply orders --insert-row 61,1,61")
    old(loss)
    old("replace orders - --create", stdin=rows)
    old.refused("refresh widens", "cannot be compared", code="engine-differs")
    old("refresh widens --accept engine")


def test_sql_of_the_other_dialect_is_refused_with_its_cure(old):
    old.refused("refresh unportable", "to_char", "Rewrite", code="engine-differs")
    old("refresh", write("unportable.sql", "SELECT strftime(joined, '%Y-%m') AS month FROM customers"))
    assert old.rows("unportable") == old.rows("unportable@0")
    old.refused("refresh pinned", "Delete the line", code="bad-header", status=2)
    old("refresh", write("pinned.sql", "SELECT id, name FROM customers"))


def test_a_bare_refresh_moves_every_view_that_it_can(old):
    before = {name: old.version(name) for name in Project(".").tables()}
    old("refresh", status=3)
    assert [name for name in before if old.version(name) > before[name]] == ["alike", "stacked", "widens"]


def test_a_standing_rule_of_the_other_dialect_stops_writes_until_its_cure_is_followed(old):
    rules = [*Project(".").settings("stock").require, "items > 0"]
    write(".sverify/tables/stock/SETTINGS", checksummed_json({"settings": {"require": rules}}))
    error = old.refused("apply stock --insert-row 2026-03-02,5", "to_char(day", code="bad-sql", status=2).error
    old(re.search("`sverify-cli (.*)`", error.hint)[1])
    old("apply stock --insert-row 2026-03-02,5")
    assert Project(".").settings("stock").require == ["items > 0"]
