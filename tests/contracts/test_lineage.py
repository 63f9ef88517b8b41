"""`contract record`, `status` and `diff`."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from tests.contracts.records import contract_file
from tests.support import write

RECORD = "contract record orders.csv --view report --plan plan.sql --source orders -o c.json"


@pytest.fixture
def recorded(orders):
    write("plan.sql", "anything")
    orders(f"{RECORD} --ensure 'not_null(ID, amount)' --ensure 'unique(id)' --ensure 'amount > 0'")
    return orders


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def test_the_record(recorded):
    source = recorded("source show orders --json").json
    assert json.loads(Path("c.json").read_text()) == {
        "format": 1,
        "view": "report",
        "plan": sha256("anything"),
        "sources": {"orders": 0},
        "epoch": 0,
        "digests": {"orders": source["digest"]},
        "table_ids": {"orders": source["table_id"]},
        "cursors": {},
        "not_null": ["id", "amount"],
        "unique": [["id"]],
        "checks": {"sverify_1": "amount > 0"},
    }
    several = recorded(f"contract record --view r --source orders --plan plan.sql --plan {write('b.sql', 'more')}").json
    assert several["plan"] == sha256("".join(sorted([sha256("anything") + "\n", sha256("more") + "\n"])))


def test_nothing_is_written_unless_it_should_be(recorded):
    before = Path("c.json").read_text()
    recorded.refused(f"{RECORD} --ensure 'amount > 10'", "id=2, amount=5", code="rule-broken")
    recorded.refused(
        "contract record --view r --plan plan.sql --source orders --ensure 'id > 0' -o c.json",
        "DATA",
        code="usage",
        status=2,
    )
    recorded.refused(f"{RECORD} -o orders.csv --force", code="not-a-contract")
    assert Path("c.json").read_text() == before


def test_a_rolled_back_source_needs_force(recorded):
    shutil.copytree(".sverify", "backup/.sverify")
    recorded("apply orders --insert-row 3,3")
    recorded(RECORD)
    recorded.refused(f"{RECORD} --project backup", "later", "--force", code="history-differs")
    recorded("apply orders --insert-row 4,4 --project backup")
    recorded.refused(f"{RECORD} --project backup", "other rows", code="history-differs")
    recorded(f"{RECORD} --project backup --force")


def status(cli, location="c.json"):
    result = cli(f"contract status {location} --json", status=None)
    assert result.status == (not result.json["current"])
    return result.json["sources"][0]


def test_status(recorded):
    assert status(recorded)["status"] == "current"
    recorded("contract status c.json --plan plan.sql")
    assert "changed" in recorded("contract status c.json --plan orders.csv", status=1).out
    recorded("apply orders --insert-row 3,3 --insert-row 4,4")
    recorded("apply orders --delete-row 3,3 --delete-row 1,30")
    assert [status(recorded)[key] for key in ("status", "inserted", "deleted")] == ["behind", 1, 1]
    recorded("gc --keep 1")
    assert [status(recorded)[key] for key in ("status", "inserted")] == ["behind", None]
    recorded("source drop orders --yes")
    assert status(recorded)["status"] == "missing"
    recorded("source init orders orders.csv")
    assert status(recorded)["status"] == "other-table"


def test_sverifys_own_digest_is_tried(cli):
    cli.init("orders", "id,x\n2,NaN\n1,-0.0\n", "--version 2")
    theirs = sha256(repr(("id: int64\nx: double", ["(1, 0.0)", "(2, 'NaN')"])))
    assert status(cli, contract_file(digests={"orders": theirs}))["status"] == "current"
    assert status(cli, contract_file(digests={"orders": theirs[::-1]}))["status"] == "digest-mismatch"


def test_a_view_whose_input_is_behind_is_behind(orders):
    orders(f"refresh {write('a.sql', 'SELECT * FROM orders')} {write('b.sql', 'SELECT * FROM a')}")
    orders("contract status b --plan b.sql")
    orders("apply orders --insert-row 3,3")
    assert status(orders, "b")["status"] == "behind"


def test_an_output_of_an_edited_view_is_behind(orders):
    orders(f"refresh {write('a.sql', 'SELECT * FROM orders')}")
    orders("contract record --view r --plan a.sql --source a -o c.json")
    assert status(orders)["status"] == "current"
    write("a.sql", "SELECT id FROM orders")
    assert status(orders)["status"] == "behind"


@pytest.mark.parametrize(
    ("new", "dropped", "added"),
    [
        ({"checks": {"renamed": "doubled >= 0"}}, [], []),
        ({"checks": {"sverify_1": "doubled > 0"}}, ["doubled >= 0"], ["doubled > 0"]),
        ({"not_null": ["a"]}, ["not_null(id)"], ["not_null(a)"]),
        ({"unique": [["id"]]}, [], ["unique(id)"]),
        ({"unique": [["a", "id"]]}, [], []),
        ({"unique": [["id", "a", "b"]]}, ["unique(id, a)"], []),
    ],
)
def test_diff(cli, new, dropped, added):
    old = {"unique": [["id", "a"]]}
    files = contract_file("old.json", **old), contract_file("new.json", **old | new, sources={"orders": 3})
    result = cli("contract diff --json", *files, status=int(bool(dropped))).json
    assert (result["dropped"], result["added"], result["changed"]) == (
        dropped,
        added,
        {"sources.orders": {"old": 2, "new": 3}},
    )
