"""`blame`, against a replay of every snapshot."""

import random

import pyarrow as pa
import pytest

from sverify_cli import Project
from tests.support import mostly_slow, write


def replayed(project, until):
    """For each cell, the oldest version since which every snapshot has had it as it is."""
    since = {}
    for version in range(until + 1):
        rows = project.snapshot(f"t@{version}").table.to_pylist()
        cells = [
            (row["id"], column, None if value is None else str(value)) for row in rows for column, value in row.items()
        ]
        since = {cell: since.get(cell, version) for cell in cells}
    return since


@pytest.mark.parametrize("seed", mostly_slow(range(8), 4))
def test_it_equals_a_replay_of_the_snapshots(cli, seed):
    pick, project = random.Random(seed), Project(".")
    rows, columns = {key: {"a": 0, "b": 0, "c": None} for key in range(30)}, {"a": pa.int64(), "b": pa.int64()}

    def table():
        present = [key for key in rows if key > 4 or pick.random() < 0.7]
        values = {
            name: pa.array([rows[key][name] for key in present], pa.int64()).cast(kind)
            for name, kind in columns.items()
        }
        return pa.table({"id": present, **values})

    project.init("t", table(), key=["id"])
    for version in range(1, 16):
        for _ in range(pick.randrange(6)):
            rows[pick.randrange(10)][pick.choice("abc")] = pick.choice([0, 1, 2, None])
        if (luck := pick.random()) < 0.15:
            project.restore(f"t@{pick.randrange(version)}")
            continue
        if luck < 0.4 and columns.pop(name := pick.choice("bc"), None) is None:
            columns[name] = pa.int64()
        elif luck < 0.5:
            columns["a"] = pick.choice([pa.int32(), pa.int64(), pa.string()])
        project.source("t").replace(table(), version)
    for until in (15, 7, 0):
        found = project.blame(f"t@{until}", "id < 12").table.to_pylist()
        expected = {cell: version for cell, version in replayed(project, until).items() if cell[0] < 12}
        assert {(row["id"], row["_column"], row["_value"]): row["_version"] for row in found} == expected
        assert len(found) == len(expected)


@pytest.fixture
def t(cli, monkeypatch):
    monkeypatch.setenv("SVERIFY_USER", "ann")
    cli.init("t", "id,name,price\n1,tea,3\n2,jam,5\n", "--key id --time 2026-01-01")
    monkeypatch.setenv("SVERIFY_USER", "bob")
    cli("replace t --time 2026-01-02", write("second.csv", "id,name,price\n1,tea,4\n2,jam,5\n"))
    return cli


def origins(result):
    return [(row["_column"], row["_version"], row["_user"], row["_input"]) for row in result.json["data"]]


def test_it_names_the_user_and_the_input(t):
    assert t("blame t --where 'price = 4' --columns name,price").out.splitlines() == [
        "id,_column,_value,_version,_as_of,_user,_input",
        "1,name,tea,0,2026-01-01T00:00:00Z,ann,t.csv",
        "1,price,4,1,2026-01-02T00:00:00Z,bob,second.csv",
    ]
    assert t("blame t --where 'id = 9' --json").json["data"] == []


def test_a_view_names_the_versions_that_it_read(t):
    t("refresh", write("v.sql", "SELECT id AS _value, price FROM t"))
    t("apply t --insert-row 1,tea,9 --delete-row 1,tea,4")
    t("refresh v")
    t.refused("blame v --where true", code="no-key", status=2)
    result = t("blame v --key _value --where '_value = 1' --json")
    assert origins(result) == [("_value", 0, "bob", "t@v1"), ("price", 1, "bob", "t@v2")]
    assert result.json["data"][1]["__value"] == "9"


def test_it_blames_nobody_for_what_gc_has_cut_off(t):
    t("apply t --insert-row 1,chai,4 --delete-row 1,tea,4")
    t("gc --keep 2")
    result = t("blame t --where 'id = 1' --columns name,price --json")
    assert origins(result) == [("name", 2, "bob", None), ("price", 1, None, None)]
    assert result.json["cut_at"] == 1
    assert "gc removed" in result.err
    assert t("blame t --where 'id = 1' --columns name").err == ""


def test_a_key_may_have_repeated_in_the_past_but_not_now(cli):
    cli.init("t", "id,name\n1,a\n")
    cli("apply t --insert-row 1,b")
    cli.refused("blame t --key id --where true", code="repeated-key", status=2)
    cli("apply t --delete-row 1,b")
    assert {row["_version"] for row in cli("blame t --key id --where true --json").json["data"]} == {0}
    cli.refused("blame t --key id --where 'nme = 1'", code="no-column", status=2)
