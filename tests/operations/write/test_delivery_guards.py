"""The guards that need no flag, and what a source keeps from its first night."""

import re
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from sverify_cli import Project
from sverify_cli.formats import line_scan
from sverify_cli.operations.write import delivery_guards
from tests.store.test_released import RELEASED
from tests.support import public_data, write


def prices(count=100, factor=1, first=1):
    return "id,item,price\n" + "".join(f"{n},item {n},{(n + 0.25) * factor}\n" for n in range(first, first + count))


def without_prices(count, header="id,item,price"):
    return f"{header}\n" + "".join(f"{n},item {n}{',' * (header.count(',') - 1)}\n" for n in range(1, count + 1))


@pytest.fixture
def shop(cli):
    cli.init("t", prices(), "--key id")
    return cli


BAD = {
    "shrink": (prices(79), "100 rows", "79"),
    "cut": (prices()[:-2], "line end", "price=100.2"),
    "emptied": (without_prices(100), "'price'", "100 row(s)"),
    "rescaled": (prices(factor=100), "50.75", "5075"),
}


@pytest.mark.parametrize("flags", ["", "--any-order", "--dry-run", "--if-changed"])
@pytest.mark.parametrize("guard", BAD)
def test_a_bad_delivery_is_refused_with_the_flag_that_accepts_it(shop, guard, flags):
    content, *words = BAD[guard]
    command = f"replace t {write('tonight.csv', content)} {flags}"
    assert shop.refused(command, *words, code=guard).error.hint == f"If it is right, pass --accept {guard}."
    shop.refused(f"{command} --accept partial", code=guard)
    shop(f"{command} --accept {guard} --accept partial")
    assert shop("log t --json").json["versions"][0]["accepted"] == ([] if "dry" in flags else [guard])


@pytest.mark.parametrize("guard", BAD)
def test_they_hold_when_the_line_cache_is_used(shop, monkeypatch, guard):
    monkeypatch.setattr(line_scan, "SMALLEST_FILE", 0)
    for flags in ("", "--any-order"):
        shop(f"replace t t.csv {flags}")
        assert Path(".sverify/cache/t/lines").exists()
        shop.refused(f"replace t {write('tonight.csv', BAD[guard][0])} {flags}", code=guard)


def test_all_faults_are_named_at_once(shop):
    refusal = shop.refused(f"replace t {write('cut.csv', prices(30)[:-2])}", code="cut")
    shop("replace t cut.csv", *re.findall(r"--accept|(?<=--accept )\w+", refusal.error.hint))


def test_an_accepted_guard_can_be_standing(shop):
    shop.refused("source set t --accept shrnk", "Did you mean 'shrink'", status=2, code="usage")
    shop("source set t --accept shrink")
    shop("replace t -", stdin=prices(50))
    shop("source set t --unset accept")
    shop.refused("replace t -", code="shrink", stdin=prices(5))


@pytest.mark.parametrize(
    ("had", "tonight", "flags"),
    [
        (100, prices(80), ""),
        (10, prices(1), ""),
        (100, prices(1), "--max-delete 100%"),
        (100, prices(0), "--allow-empty"),
        (100, prices(factor=49), ""),
        (9, prices(9, factor=100), ""),
        (9, without_prices(9), ""),
        (10, prices(10_000), ""),
        (100, prices()[:-1], ""),
        (100, without_prices(100, "id,item"), "--allow-schema-change"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_an_ordinary_delivery_passes(cli, had, tonight, flags):
    cli.init("t", prices(had))
    cli(f"replace t - {flags}", stdin=tonight)


def test_a_key_that_counts_on_is_not_rescaled(cli):
    cli.init("t", "id\n" + "".join(f"{n}\n" for n in range(1, 21)), "--key id")
    cli("replace t -", stdin="id\n" + "".join(f"{n}\n" for n in range(9001, 9021)))


@pytest.mark.parametrize("factor", [100, 0.001])
def test_a_rescaled_column_is_found_in_a_sample_of_a_large_table(cli, monkeypatch, factor):
    monkeypatch.setattr(delivery_guards, "_ALWAYS_SCANNED_ROWS", 30)
    cli.init("t", prices(), "--type price=decimal(12,5)")
    lines = "".join(f"{n},item {n},{(n + 0.25) * factor:.5f}\n" for n in range(1, 101))
    cli.refused("replace t -", code="rescaled", stdin=f"id,item,price\n{lines}")


def test_a_feed_that_never_ends_in_a_line_end_is_not_cut(cli):
    cli.init("t", prices()[:-1])
    cli("replace t -", stdin=prices(101)[:-1])
    cli("replace t -", stdin=prices(102))
    cli("replace t -", stdin=prices(102)[:-1])
    cli("apply t --delete-row '1,item 1,1.25'")
    cli.refused("replace t -", code="cut", stdin=prices(103)[:-1])
    cli("replace t - --accept cut", stdin=prices(103)[:-1])
    cli("replace t -", stdin=prices(104)[:-1])


def test_a_remembered_fill_missing_empties_no_full_column(cli):
    cli.init("t", prices(3), "--fill-missing")
    cli.refused(f"replace t {write('less.csv', without_prices(3, 'id,item'))}", code="emptied")
    cli("replace t less.csv --fill-missing")


def test_a_delivery_that_says_it_is_not_whole_is_refused_on_the_first_night_too(cli):
    for number in (0, 2):
        write(f"shards/part-0000{number}-of-00003.csv", prices(2, first=10 * number))
    cli.refused("source init t shards", "--accept partial", code="partial")
    cli.refused("replace t shards --create", code="partial")
    assert not Path(".sverify").exists()
    cli("source init t shards --accept partial")
    cli.refused("replace t shards", code="partial")


def test_a_table_in_memory_is_taken_as_it_is(shop):
    Project(".").replace("t", shop.table("t").slice(0, 1))
    Project(".").source("t").replace(pa.table({"id": [1]}), 5)


def test_they_guard_a_source_of_an_earlier_release(cli):
    shutil.copytree(RELEASED / "format-2-views", ".", dirs_exist_ok=True)
    cli("source set orders --unset max-delete")
    whole = cli("snapshot orders").out
    cli.refused("replace orders -", code="cut", stdin=whole[:-2])
    cli.refused("replace orders -", code="shrink", stdin="".join(whole.splitlines(keepends=True)[:20]))
    cli.refused("replace orders -", code="emptied", stdin=re.sub(r"(?m)-?\d+$", "", whole))
    cli.refused("replace orders -", code="rescaled", stdin=re.sub(r"(?m)(\d)$", r"\g<1>00", whole))
    cli("replace orders -", stdin=f"{whole}61,1,61")


def test_max_update_bounds_the_rows_that_change_under_a_key(shop):
    tonight = write("tonight.csv", prices(95, factor=2) + "200,new,1\n")
    shop.refused(f"replace t {tonight} --max-update 94%", "95 row(s) of 100", code="too-many-updates")
    shop("source set t --max-update 0")
    shop.refused("apply t --upsert -", "standing", code="too-many-updates", stdin=prices(1, factor=2))
    shop("apply t --insert-row 300,new,1")
    shop(f"replace t {tonight} --max-update 95")
    shop.refused("restore t@0", code="too-many-updates")
    shop("restore t@0 --max-update 95")
    shop.refused("source set t --unset key", "--key", status=2, code="usage")


@pytest.mark.parametrize("first", ["source init t t.csv", "replace t t.csv --create"])
def test_settings_last_from_the_first_night(cli, first):
    write("t.csv", prices(4))
    cli(f"{first} --key ID --require 'price > 0' --max-delete 1")
    for code, tonight in {
        "repeated-key": prices(4) + "1,again,1\n",
        "null-key": prices(4) + ",nobody's,1\n",
        "rule-broken": prices(4) + "5,free,0\n",
        "too-many-deletes": prices(2),
    }.items():
        cli.refused("replace t -", code=code, stdin=tonight)
    cli("replace t t.csv --create --key item --max-delete 9")
    assert (Project(".").settings("t").key, Project(".").settings("t").max_delete) == (["id"], "1")


def test_only_a_key_that_is_all_null_is_refused(cli):
    cli.init("t", "a,b,n\n1,,1\n,1,2\n", "--key a,b")
    cli.refused("apply t --insert-row ,,3", code="null-key")
    cli.refused("source set t --key b", code="null-key")


def test_a_rejected_row_leaves_the_stored_one_in_place(cli):
    cli.init("t", prices(4), "--key id")
    cli("replace t - --rejects bad.csv", stdin="id,item,price\n1,item 1,oops\n2,item 2,7,extra\n3,new,3\n9,nine,oops\n")
    assert sorted(cli.rows("t")) == [(1, "item 1", 1.25), (2, "item 2", 2.25), (3, "new", 3)]


def test_so_it_does_in_a_slice_and_when_every_row_is_rejected(cli):
    cli.init("t", prices(2), "--key id")
    for flags in ("", "--where 'id < 3'"):
        cli(f"replace t - --rejects bad.csv {flags}", stdin="id,item,price\n1,item 1,oops\n2,item 2,oops\n")
        assert cli.digest("t") == cli.digest("t@0")


@pytest.mark.parametrize("flag", ["--partition day", "--where day=2"])
def test_a_rejected_row_of_another_day_does_not_bring_that_day_into_the_slice(cli, flag):
    cli.init("t", "id,day,n\n1,1,10\n3,1,30\n4,2,40\n", "--key id")
    cli(f"replace t - {flag} --rejects bad.csv", stdin="id,day,n\n3,2,oops\n4,2,41\n")
    assert cli.rows("t") == [(1, 1, 10), (3, 1, 30), (4, 2, 41)]


def test_half_of_an_update_is_not_applied(shop):
    change = "_op,id,item,price\ndelete,1,item 1,1.25\ndelete,2,item 2,2.25\ninsert,1,item 1,oops\n"
    shop("apply t - --rejects bad.csv", stdin=change)
    assert [row[0] for row in shop.rows("t")[:2]] == [1, 3]


def test_a_delivery_with_a_rejected_row_can_be_rerun(shop):
    write("bad.csv", prices().replace(",1.25", ",oops"))
    command = "replace t bad.csv --rejects r.csv --version 1 --idempotent --json"
    assert [shop(command).json["status"] for _ in range(2)] == ["committed", "unchanged"]


@pytest.fixture
def related(cli):
    cli.init("customers", "id,name\n1,Ada\n2,Bo\n3,Cy\n")
    cli.init("orders", "n,customer\n7,1\n8,2\n", "--require 'references(customer, Customers.id)'")
    return cli


@pytest.mark.parametrize(
    ("command", "stdin"),
    [
        ("replace customers -", "id,name\n1,Ada\n3,Cy\n"),
        ("apply customers --delete-row 2,Bo", ""),
        ("apply customers --delete-row 2,Bo --insert-row 4,Bo --dry-run", ""),
        ("replace customers - --allow-schema-change", "name\nAda\n"),
    ],
)
def test_a_write_that_would_orphan_a_row_is_refused(related, command, stdin):
    related.refused(command, "n=8, customer=2", code="rule-broken", stdin=stdin)


def test_rows_that_nothing_refers_to_can_go(related):
    related("replace customers -", stdin="id,name\n1,Ada\n2,Bob\n")
    related("apply orders --delete-row 8,2")
    related("apply customers --delete-row 2,Bob")


def test_nor_does_a_view_orphan_a_row(related):
    related("refresh", write("active.sql", "FROM customers"))
    related("source set orders --require 'references(customer, active.id)'")
    related.refused(f"refresh {write('active.sql', 'FROM customers WHERE id > 1')}", "n=7", code="rule-broken")


def test_an_upsert_can_add_columns(shop):
    fixes = write("fixes.csv", "id,item,price,stock\n1,item 1,2,7\n200,new,3,\n")
    shop.refused(f"apply t --upsert {fixes}", "--allow-new-columns", code="schema-change")
    result = shop(f"apply t --upsert {fixes} --allow-new-columns --json").json
    assert (result["inserted"], result["deleted"], shop.types("t")["stock"]) == (2, 1, "int64")
    assert sorted(shop.rows("t"))[:2] == [(1, "item 1", 2, 7), (2, "item 2", 2.25, None)]
    shop("verify --full")


def test_a_delete_can_name_just_the_standing_key(shop):
    shop("apply t --delete -", stdin="ID\n1\n2\n")
    assert len(shop.rows("t")) == 98
    shop.refused("apply t --delete -", code="row-not-found", stdin="id,item,price\n3,another,1\n")


def test_the_same_rows_heal_a_lost_file(shop):
    (file,) = Path(".sverify/tables/t/data").iterdir()
    file.unlink()
    assert shop("replace t t.csv --if-changed --json").json["status"] == "committed"
    assert len(shop.rows("t")) == 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "key", "refused"), [("sp500", "--key Symbol", {}), ("currency-codes", "", {"008": "empty-delivery"})]
)
def test_real_revisions_pass_but_for_the_bad_ones(cli, data, key, refused):
    found = {}
    for file in sorted(public_data(data).glob("*.csv")):
        flags = f"--create {key} --pad-short-rows --allow-schema-change --rejects bad.csv"
        if error := cli(f"replace t {file} {flags}", status=None).error:
            found[file.name[:3]] = error.code
    assert found == refused
