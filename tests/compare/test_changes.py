import json
from pathlib import Path

import pytest


@pytest.fixture
def people(cli):
    cli.init("p", "id,name,seen\n1,Ann,1\n2,Bob,1\n3,Cy,1\n")
    cli("replace p - --version 4", stdin="id,name,seen\n4,Di,2\n2,Rob,2\n1,Ann,2\n")
    return cli


def test_json(people):
    assert people("changes p --since 0 --ignore seen --json").json == {
        "name": "p",
        "since": 0,
        "until": 4,
        "mode": "replaced",
        "inserted": 2,
        "deleted": 2,
        "schema_change": None,
        "inserts": [{"id": 4, "name": "Di"}, {"id": 2, "name": "Rob"}],
        "deletes": [{"id": 2, "name": "Bob"}, {"id": 3, "name": "Cy"}],
    }
    assert people("changes p --since 4 --stat --json").json.keys().isdisjoint({"inserts", "deletes"})


def test_key_pairs_updates(people):
    lines = people("changes p --since 0 --key id --ignore seen").out.splitlines()
    assert lines == ["_op,id,name", "delete,3,Cy", "update_before,2,Bob", "update_after,2,Rob", "insert,4,Di"]
    assert "1 added, 2 updated, 1 removed" in people("changes p --since 0 --key id --stat").out
    people.refused("changes p --since 0 --key seen", "Bob", code="repeated-key", status=2)


def test_a_pipe_gets_the_table_at_the_width_in_columns(cli, monkeypatch):
    text = "ab" * 100
    cli.init("t", f"id,v\n1,{text}\n")
    command = "changes t --since start --format table"
    monkeypatch.delenv("COLUMNS", raising=False)
    folded = cli(command).out
    assert max(map(len, folded.splitlines())) == 120 and text in "".join(folded.split())
    monkeypatch.setenv("COLUMNS", "100000")
    assert cli(command).out.splitlines()[2:] == [f"+   1  {text}", "t@start→v0: 1 insert(s), 0 delete(s)"]


def test_exit_code(people):
    people("changes p --since 0 --exit-code", status=1)
    assert people("changes p --since 4 --exit-code").out == "_op,id,name,seen\n"


def test_since_start(people):
    assert people("changes p@0 --since start --op-column what").out.splitlines()[:2] == [
        "what,id,name,seen",
        "insert,1,Ann,1",
    ]


@pytest.mark.parametrize(
    ("command", "status", "word", "code"),
    [
        ("changes p", 2, "--since", "usage"),
        ("changes p --since 2", 2, "no version 2", "no-version"),
        ("changes p@0 --since 4", 2, "no version 4", "no-version"),
        ("changes p --since 0 --until 0", 3, "p@0", "not-current"),
        ("snapshot p --version 0", 3, "p@0", "not-current"),
        ("changes p --since 0 --op-column id", 2, "--op-column", "usage"),
        ("changes p --since 0 --ignore sen", 2, "Did you mean 'seen'", "no-column"),
        ("changes p --since 0 --ignore id,name --ignore seen", 2, "no column to compare", "usage"),
    ],
)
def test_refusals(people, command, status, word, code):
    people.refused(command, word, code=code, status=status)


def test_across_a_schema_change(cli):
    cli.init("t", "id,n,code,old\n1,1,7,\n2,2,8,x\n")
    result = cli("replace t - --allow-schema-change --json", stdin="id,n,code,new\n1,1,7,\n2,2.5,008,y\n").json
    changes = cli("changes t --since 0")
    assert changes.out == "_op,id,n,code,new,old\ndelete,2,2.0,8,,x\ninsert,2,2.5,008,y,\n"
    assert "added 'new'; removed 'old'" in changes.err
    assert (result["inserted"], result["deleted"]) == (1, 1)


def test_a_schema_change_alone_is_a_difference(orders):
    orders("replace orders orders.csv --type amount=float64 --allow-schema-change")
    assert orders("changes orders --since 0 --exit-code", status=1).out == "_op,id,amount\n"
    orders("changes orders --since 0 --exit-code --ignore amount")


def test_a_contract_is_a_cursor(orders):
    step = "changes orders --since-contract cursor.json --or-start --cursor-out cursor.json"
    orders.refused("changes orders --since-contract cursor.json", "--or-start", code="no-location", status=2)
    orders.refused("changes orders --since-contract -", "--or-start", code="no-record", status=2)
    assert orders(step).out == "_op,id,amount\ninsert,1,30\ninsert,2,5\n"
    orders("apply orders --insert-row 3,50")
    assert orders(step).out == "_op,id,amount\ninsert,3,50\n"
    assert orders(step).out == "_op,id,amount\n"

    cursor = json.loads(Path("cursor.json").read_text())
    forged = json.dumps(cursor | {"digests": {"orders": "0" * 64}})
    orders.refused("changes orders --since-contract -", "digest", code="history-differs", stdin=forged)
    orders.refused(
        "changes orders --since-contract - --or-start", "JSON", code="invalid-contract", stdin="{broken", status=2
    )
    orders("source drop orders --yes")
    orders("source init orders orders.csv --version 1")
    orders.refused(step, "another table", code="history-differs")


def test_a_cursor_never_takes_the_place_of_a_recorded_contract(orders):
    orders("contract record orders.csv --view orders --plan orders.csv --source orders --ensure 'id > 0' -o c.json")
    Path("v.sql").write_text("SELECT * FROM orders")
    orders("refresh v.sql -o v.parquet")
    for name in ("c.json", "v.parquet"):
        before = Path(name).read_bytes()
        result = orders.refused(
            f"changes orders --since-contract {name} --cursor-out {name}", "contract record", code="not-a-cursor"
        )
        assert (result.out, Path(name).read_bytes()) == ("", before)
    orders.refused("changes orders --since 0 -o x.json --cursor-out x.json", "file of its own", code="usage", status=2)


@pytest.mark.parametrize("form", ["", "--json", "-o report.md"])
def test_a_cursor_never_moves_past_rows_that_were_only_counted(orders, form):
    step = "changes orders --since-contract cursor.json --or-start"
    assert orders.refused(f"{step} --stat --cursor-out cursor.json {form}", code="usage", status=2).out == ""
    assert not Path("cursor.json").exists() and not Path("report.md").exists()
    assert orders(f"{step} --stat --json").json["inserted"] == 2
    assert len(orders(f"{step} --cursor-out cursor.json --json").json["inserts"]) == 2
