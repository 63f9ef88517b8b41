import json
from dataclasses import asdict
from pathlib import Path

import pyarrow as pa
import pytest

from sverify_cli import Changes, Guards, Project, Refused, Settings
from sverify_cli.store import log as store_log
from tests.store.deliveries import delivery, stored_entries
from tests.store.test_damage import harms
from tests.support import write

FILE = Path(".sverify/tables/orders/SETTINGS")
REPEATS = "id,amount\n1,30\n1,5\n"


def test_they_add_up_show_and_make_no_version(orders):
    orders("source set orders --key ID --require 'amount > 0' --max-delete 0")
    result = orders("source set orders --require 'not_null(id, amount)' --require 'amount > 0' --strict --json").json
    expected = Settings(
        key=["id"], require=["amount > 0", "not_null(id)", "not_null(amount)"], max_delete="0", strict=True
    )
    assert result["settings"] == orders("source show orders --json").json["settings"] == asdict(expected)
    assert ["max-delete", "0"] in map(str.split, orders("source show orders").out.splitlines())
    assert Project(".").set("orders", unset=["require", "key,strict"], require="id < 9") == Settings(
        require=["id < 9"], max_delete="0"
    )
    assert "no standing settings" in orders("source set orders --unset all").out
    assert orders.version("orders") == 0


@pytest.mark.parametrize(
    ("options", "words", "status"),
    [
        ("--key amount", "repeats in orders", 3),
        ("--key id --require 'amount > 5'", "nothing was set", 3),
        ("--require 'amont > 5'", "Did you mean 'amount'", 3),
        ("--require 'amount >'", "cannot be evaluated", 2),
        ("--key nope", "no column", 2),
        ("--max-delete lots", "such as 5%", 2),
        ("--unset kye", "Did you mean 'key'", 2),
        ("--require-contract nothing.json", "no file", 2),
        ("", "nothing to set", 2),
    ],
)
def test_a_setting_that_does_not_hold_sets_nothing(orders, options, words, status):
    orders("apply orders --insert-row 3,5")
    orders.refused(f"source set orders {options}", words, status=status)


def test_only_a_source_has_them(orders):
    orders("refresh", write("v.sql", "SELECT * FROM orders"))
    orders.refused("source set v --key id", "is a view", code="is-a-view")
    orders.refused("source set ordrs --key id", "Did you mean", status=2, code="no-table")


@pytest.mark.parametrize(
    "command",
    [
        "replace orders -",
        "replace orders - --dry-run",
        "replace orders - --key amount",
        "apply orders --insert-row 1,7",
        "apply orders --key amount --upsert -",
        "restore orders@1",
    ],
)
def test_no_write_repeats_the_key(orders, command):
    orders("replace orders -", stdin=REPEATS)
    orders("restore orders@0")
    orders("source set orders --key id")
    orders.refused(command, "the key (id) repeats", "source show orders", stdin=REPEATS, code="repeated-key")


def test_a_refusal_gives_a_cure_that_works(orders):
    orders("source set orders --key id --max-delete 0")
    orders.refused("replace orders -", "source set orders --key COLS", stdin=REPEATS, code="repeated-key")
    orders.refused(
        "replace orders - --allow-schema-change",
        "lack 'id' of the standing key",
        stdin="no,amount\n1,1\n",
        code="key-missing",
    )
    orders.refused("apply orders --delete -", "pass --key amount", stdin="amount\n5\n", code="schema-change")
    orders("apply orders --insert-row 3,3")
    orders.refused("restore orders@0", "raise the limit", code="too-many-deletes")
    orders("restore orders@0 --max-delete 1")


def test_history_does_without_the_key_where_it_has_not_its_columns(orders):
    orders("replace orders - --allow-schema-change", stdin="no,amount\n1,1\n")
    orders("source set orders --key no")
    keys = [orders(f"history {options} --json").json["key"] for options in ("orders", "orders@0", "orders --ignore no")]
    assert keys == [["no"], [], []]


def test_nor_does_python(orders):
    source = Project(".").source("orders")
    Project(".").set("orders", key="id")
    with pytest.raises(Refused, match="repeats"):
        source.apply(Changes([(1, 7)]))
    with pytest.raises(Refused, match="repeats"):
        source.replace(pa.table({"id": [1, 1], "amount": [1, 2]}), 1)


def test_whatever_creates_a_source_makes_its_key_stand(cli):
    cli.refused(f"source init t {write('repeats.csv', REPEATS)} --key id", "repeats", code="repeated-key")
    cli.init("t", "id,amount\n1,30\n", "--key ID")
    cli("replace u t.csv --create --key id")
    Project(".").init("w", "t.csv", guards=Guards(key="id"))
    assert [Project(".").settings(name).key for name in "tuw"] == [["id"]] * 3
    cli("source drop t --yes")
    cli("source init t repeats.csv")
    assert Project(".").settings("t") == Settings()


def test_rules_add_to_a_writes_own_and_its_limit_takes_their_place_once(orders):
    orders("source set orders --key id --require 'amount > 0' --max-delete 0")
    orders.refused("apply orders --insert-row 3,-1 --require 'id < 9'", "amount > 0", code="rule-broken")
    orders("apply orders --delete-row 1,30 --insert-row 1,31")
    orders.refused("apply orders --delete-row 1,31", "1 key(s)", code="too-many-deletes")
    orders("apply orders --delete-row 1,31 --max-delete 1")
    orders.refused("apply orders --delete-row 2,5", "--max-delete 0", code="too-many-deletes")


def test_a_contracts_promises_are_kept_without_its_file(orders):
    promises = "--ensure 'unique(id)' --ensure 'amount > 0'"
    orders(f"contract record orders.csv --view x --plan orders.csv --source orders -o c.json {promises}")
    orders("source set orders --require-contract c.json")
    Path("c.json").unlink()
    assert "c.json: unique(id); amount > 0" in orders("source show orders").out
    orders.refused("replace orders -", "unique(id)", stdin=REPEATS, code="rule-broken")
    orders.refused("apply orders --insert-row 3,0", "amount > 0", code="rule-broken")
    orders("source set orders --unset require-contract")
    orders("replace orders -", stdin=REPEATS)


def test_the_switches(cli):
    cli.init("t", delivery(100), "--type id=string")
    cli("source set t --any-order --allow-new-columns --strict --accept shrink")
    cli("replace t -", stdin=delivery(100, changed=1, order=range(99, -1, -1)))
    assert len({entry["contents"]["snapshot"]["path"] for entry in stored_entries("t")}) == 1
    cli("replace t -", stdin="id,amount,note\n1,1,a\n")
    cli.refused("replace t -", "--strict", stdin="id,amount,note\n1,1,a\nTotal,1,\n", code="strict")


def test_the_key_is_the_default_only_where_it_breaks_no_consumer(orders):
    orders("source set orders --key id")
    orders("apply orders --upsert -", stdin="id,amount\n1,31\n")
    orders.refused("apply orders --delete -", "does not hold", stdin="id,amount\n2,999\n", code="row-not-found")
    assert "update_after" in orders("history orders").out
    assert "update_after" not in str(Project(".").history("orders", key=()).table["_op"])
    assert "1 updated" in orders("changes orders --since 0 --format table").out
    assert "1 updated" not in orders("changes orders --since 0 --format table --ignore id").out
    assert orders("changes orders --since 0").out == "_op,id,amount\ndelete,1,30\ninsert,1,31\n"
    assert "updated" not in orders("changes orders --since 0 --json").json
    assert "updated" not in orders("changes orders --since 0 --stat").out


def test_a_key_does_not_stop_changes_from_before_it(orders):
    orders("replace orders -", stdin=REPEATS + "1,6\n")
    orders("restore orders@0")
    orders("source set orders --key id")
    assert "2 delete(s)" in orders("changes orders --since 1 --format table").out


def test_a_release_that_would_not_enforce_them_refuses_the_table(orders, monkeypatch):
    orders("source set orders --key id")
    orders("apply orders --insert-row 3,3")
    orders("gc")
    with monkeypatch.context() as earlier:
        earlier.setattr(store_log, "STORE_FORMAT", 2)
        orders.refused("apply orders --insert-row 1,1", code="newer-format", status=2)
    orders("source set orders --unset key")
    assert json.loads(FILE.with_name("HEAD").read_text())["has_settings"] is False


def test_a_setting_of_a_later_release_is_not_passed_over(orders):
    FILE.write_bytes(store_log.checksummed_json({"settings": {"min_rows": 5}}))
    orders.refused("apply orders --insert-row 3,3", "min_rows", code="newer-format", status=2)


def test_damage_stops_writes_until_they_are_set_anew(orders):
    orders("source set orders --key id")
    for harmed in harms(FILE.read_bytes()):
        FILE.unlink(missing_ok=True)
        if harmed is not None:
            FILE.write_bytes(harmed)
        orders("gc")
        orders.refused("apply orders --insert-row 1,1", "SETTINGS", status=4, code="damaged")
        assert "SETTINGS" in orders("verify", status=1).out
        orders("snapshot orders")
    orders("source set orders --unset all --key id")
    orders("verify")
