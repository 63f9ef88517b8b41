import json

import pytest

from tests.support import store_files, write

NEXT = "id,amount\n2,5\n3,50\n"


def test_the_main_job(orders):
    assert (
        orders("apply orders --insert-row 3,50 --delete-row 1,30").out
        == "orders@v0→v1: 1 insert(s), 1 delete(s); 2 row(s)\n"
    )
    assert orders("changes orders --since 0").out == "_op,id,amount\ndelete,1,30\ninsert,3,50\n"
    assert orders("snapshot orders@v0").out == "id,amount\n1,30\n2,5\n"


def test_a_write_reports_net_counts(orders):
    assert orders("source replace orders - --version 20261225 --json", stdin=NEXT).json == {
        "name": "orders",
        "status": "committed",
        "version": 20261225,
        "previous_version": 0,
        "digest": orders.digest("orders"),
        "rows": 2,
        "inserted": 1,
        "deleted": 1,
        "schema_change": None,
        "updated": None,
    }


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("apply orders --insert-row 3,1 --version 0", 3, ["not above", "--version 1"]),
        ("replace orders orders.csv --version 0", 3, ["not above"]),
        ("apply orders --insert-row 3,1 --delete-row 1,31", 3, ["id=1, amount=31"]),
        ("apply orders --delete-row 1,30 --delete-row 1,30", 3, ["id=1, amount=30"]),
        ("apply orders --insert-row 7,7 --delete-row 7,7", 3, ["id=7"]),
        ("apply orders --insert-row 3", 2, ["--insert-row", "1 field(s)"]),
        ("apply orders --insert-row 3,x", 3, ["'amount'", '"x"']),
        ("apply orders --insert-row ''", 2, ["Give a value for each"]),
        ("apply orders", 2, ["nothing to apply"]),
        ("apply orders --insert - --delete -", 2, ["only once"]),
        ("apply orders orders.csv", 2, ["'_op'", "--insert"]),
        ("apply orders --upsert orders.csv", 2, ["--key"]),
        ("apply orders@0 --insert-row 3,1", 2, ["read-only"]),
        ("apply orders --insert-row 3,1 --idempotent", 2, ["--version"]),
        ("apply orders --insert-row 3,1 --version 9223372036854775808", 2, ["not a version"]),
        ("apply orders --insert-row 3,1 --expect-version 4", 3, ["is at v0"]),
        ("apply orders --insert-row 1,1 --require 'unique(id)'", 3, ["unique(id)", "id=1, amount=30"]),
        ("apply orders --delete-row 1,30 --max-delete 49%", 3, ["50.0%"]),
        ("apply orders --delete-row 1,30 --max-delete some", 2, ["5%"]),
        ("source init orders orders.csv", 3, ["already exists"]),
        ("source init ORDERS orders.csv", 3, ["case"]),
        ("replace Orders orders.csv --create", 3, ["case"]),
        ("source init ../up orders.csv", 2, ["not a table name"]),
        ("source init small orders.csv --require 'amount < 10'", 3, ["amount=30"]),
        ("replace order orders.csv", 2, ["Did you mean 'orders'"]),
        ("replace orders missing.csv", 2, ["missing.csv"]),
        ("restore orders@7", 2, ["no version 7"]),
        ("source drop orders", 2, ["--yes"]),
    ],
)
def test_refusals(orders, command, status, words):
    orders.refused(command, *words, status=status)


@pytest.mark.parametrize(
    ("delivery", "flag"), [("id,amount\n", "--allow-empty"), ("id,total\n1,30\n", "--allow-schema-change")]
)
def test_a_suspicious_delivery_needs_its_flag(orders, delivery, flag):
    orders.refused("replace orders -", flag, stdin=delivery)
    orders(f"replace orders - {flag}", stdin=delivery)
    assert orders("snapshot orders").out == delivery


@pytest.mark.parametrize(
    "content",
    [
        "_op,id,amount\ndelete,1,30\ninsert,3,50\n",
        "amount,_op,id\n30,update_before,1\n50,update_after,3\n",
        '{"inserts": [[3, 50]], "deletes": [{"amount": 30, "id": 1}]}',
        '{"_op": "delete", "id": 1, "amount": 30}\n{"_op": "insert", "id": 3, "amount": 50}\n',
    ],
)
def test_change_files(orders, content):
    orders("apply orders -", stdin=content)
    assert orders.rows("orders") == [(2, 5), (3, 50)]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("_op,id,amount\ninsert,3,1\nupsert,3,50\n", ["row 2", "'upsert'"]),
        (json.dumps({"inserts": [], "delets": [[1, 30]]}), ["'delets'"]),
        (json.dumps({"inserts": [[1, 2], [3]]}), ["inserts[1]", "1 value(s)"]),
    ],
)
def test_bad_change_files(orders, content, words):
    orders.refused("apply orders -", *words, stdin=content, status=2, code="unreadable-input")


def test_an_empty_batch_makes_a_version_unless_if_changed(orders):
    orders("apply orders -", stdin="_op,id,amount\n")
    assert orders("apply orders --insert-row 1,30 --delete-row 1,30 --if-changed --json").json["status"] == "unchanged"
    assert (orders.version("orders"), orders.digest("orders")) == (1, orders.digest("orders@0"))


def test_by_key(orders):
    write("up.csv", "id,amount\n2,6\n3,7\n")
    orders("apply orders --key id --upsert up.csv --delete -", stdin="id\n1\n")
    assert orders("changes orders --since 0").out == "_op,id,amount\ndelete,1,30\ndelete,2,5\ninsert,2,6\ninsert,3,7\n"
    assert orders("apply orders --key id --upsert up.csv --if-changed --json").json["status"] == "unchanged"
    orders.refused(
        "apply orders --key id --upsert -",
        "repeats in the batch",
        "id=9",
        stdin="id,amount\n9,1\n9,2\n",
        code="repeated-key",
    )
    orders.refused("apply orders --key id --upsert up.csv --delete up.csv", "repeats in the batch", code="repeated-key")
    orders.refused("apply orders --key id --delete -", "id=1", stdin="id\n1\n", code="row-not-found")
    orders.refused("apply orders --key id --insert-row 2,9", "--upsert", code="key-taken")
    orders("apply orders --insert-row 2,9")
    orders.refused("apply orders --key id --upsert up.csv", "repeats in orders", "id=2, amount=9", code="repeated-key")


def test_keys_compare_like_rows(cli):
    cli.init("t", "k,j,v\nNaN,0,1\n,0,2\n0.0,0,3\n")
    cli("apply t --key k,j --upsert -", stdin="k,j,v\nNaN,0,4\n,0,5\n-0.0,0,6\n")
    assert [value for *_, value in cli.rows("t")] == [4, 5, 6]
    cli.refused("replace t - --key k,j", "k=null", code="repeated-key", stdin="k,j,v\n,0,1\n,0,2\n")


def test_max_delete_counts_vanished_keys(orders):
    updated = "id,amount\n1,31\n2,6\n"
    orders.refused("replace orders - --max-delete 1", "2 row(s)", stdin=updated, code="too-many-deletes")
    orders("replace orders - --max-delete 0 --key id", stdin=updated)
    orders.refused("replace orders - --max-delete 0 --key id", "1 key(s)", stdin=NEXT, code="too-many-deletes")
    orders("replace orders - --max-delete 50% --key id", stdin=NEXT)


@pytest.mark.parametrize("command", ["replace orders -", "apply orders --insert -", "replace fresh - --create"])
def test_a_dry_run_commits_nothing(orders, command):
    before = store_files()
    dry = orders(f"{command} --dry-run --json", stdin=NEXT).json
    assert store_files() == before
    assert dry == orders(f"{command} --json", stdin=NEXT).json | {"status": "dry-run"}


def test_a_new_policy_is_a_change(orders):
    orders("replace orders orders.csv --if-changed --on-violation hold")
    orders("replace orders orders.csv --if-changed --on-violation hold")
    orders("apply orders --insert-row 3,3")
    shown = orders("source show orders --json").json
    assert (shown["version"], shown["on_violation"]) == (2, "hold")


@pytest.mark.parametrize("command", ["replace orders -", "apply orders --insert -", "apply orders --key id --upsert -"])
def test_a_rerun_is_recognised_before_any_other_guard(orders, command):
    command += " --version 5 --idempotent --expect-version 0"
    orders(command, stdin=NEXT)
    orders("replace orders - --allow-schema-change", stdin="other\nx\n")
    before = store_files()
    result = orders(f"{command} --json", stdin=NEXT).json
    assert (result["status"], result["version"]) == ("unchanged", 5)
    assert store_files() == before
    orders.refused(command, "--expect-version", stdin="id,amount\n8,8\n", code="unexpected-version")


def test_if_changed_is_judged_before_the_versions_order(orders):
    orders("replace orders orders.csv --version 0 --if-changed")
    orders.refused("replace orders - --version 0 --if-changed", "not above", stdin=NEXT, code="version-not-above")
    orders.refused("replace orders orders.csv --if-changed --expect-version 1", "is at v0", code="unexpected-version")


def test_restore(orders):
    orders("replace orders - --allow-schema-change -m 'a bad night'", stdin="other\nx\n")
    orders("restore orders@0 --version 7")
    log = orders("log orders --json").json["versions"]
    assert [(each["version"], each["operation"], each["message"]) for each in log] == [
        (7, "restore", "restored v0"),
        (1, "replace", "a bad night"),
        (0, "init", None),
    ]
    assert (log[0]["digest"], orders.rows("orders")) == (log[2]["digest"], [(1, 30), (2, 5)])


def test_drop_frees_the_name_and_the_identity(orders):
    first = orders("source list --json").json["tables"][0]
    orders("source drop orders --yes")
    assert orders("source list --json").json == {"tables": []}
    orders("source init orders orders.csv")
    again = orders("source show orders --json").json
    assert {key for key in first if first[key] != again[key]} == {"table_id"}


def test_compaction_keeps_the_order_of_rows(cli):
    cli.init("t", "n\n" + "".join(f"{n}\n" for n in range(5000, 0, -1)))
    expected = list(range(5000, 0, -1))
    for step in range(12):
        gone, new = expected[step::40], list(range(10_000 + 200 * step, 10_100 + 200 * step))
        cli("apply t -", stdin=json.dumps({"deletes": [[n] for n in gone], "inserts": [[n] for n in new]}))
        expected = [n for n in expected if n not in gone] + new
        assert cli.rows("t") == [(n,) for n in expected]
    cli("verify --full")
