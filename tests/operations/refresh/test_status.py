"""`status`, and views that are refreshed without their files."""

import shutil
from pathlib import Path
from unittest import mock

import pytest

from sverify_cli import Project
from tests.support import ROOT, store_files, write

CLEAN = "-- requires orders: amount > 0\n-- on_violation: {}\nFROM orders\n"


def states(cli, options=""):
    result = cli(f"status {options} --json", status=None)
    assert result.status == (not result.json["ok"]) == any(each["state"] != "current" for each in result.json["tables"])
    return {table["name"]: table["state"] for table in result.json["tables"]}


@pytest.fixture
def chain(orders):
    orders("refresh", write("sql/clean.sql", CLEAN.format("hold")), write("sql/top.sql", "SELECT id FROM clean"))
    return orders


def test_a_failed_night_shows(chain):
    assert set(states(chain).values()) == {"current"}
    chain("apply orders --insert-row 3,-1")
    assert states(chain) == {"clean": "behind", "orders": "current", "top": "behind"}
    chain("refresh")
    assert states(chain, "clean top") == {"clean": "held", "top": "behind"}
    assert [line.split()[0] for line in chain("status -q", status=1).out.splitlines()] == ["name", "clean", "top"]
    chain("apply orders --insert-row 4,4")
    assert states(chain, "clean") == {"clean": "behind"}
    chain("refresh", write("sql/clean.sql", CLEAN.format("quarantine")))
    chain("refresh top")
    assert states(chain) == {"clean": "quarantine", "orders": "current", "top": "current"}
    assert chain.rows("top") == [(1,), (2,), (4,)]


def test_a_bare_refresh_goes_on_with_the_views_that_a_failure_does_not_touch(chain):
    chain.init("other", "n\n1\n")
    files = write("a.sql", "SELECT * FROM other"), write("z.sql", "SELECT amount FROM orders")
    chain("refresh", write("sql/clean.sql", CLEAN.format("error")), *files)
    chain("source drop other --yes")
    chain("apply orders --insert-row 3,-1")
    said = chain("refresh", status=3).err
    assert [words for words in ("amount > 0", "top was skipped", "source drop a --yes") if words not in said] == []
    assert states(chain, "a clean top z") == {"a": "behind", "clean": "behind", "top": "behind", "z": "current"}


def test_a_source_that_is_too_old(cli):
    cli.init("t", "n\n1\n", "--time 2020-01-01")
    assert [states(cli, age)["t"] for age in ("", "--max-age 26h", "--max-age 9999w")] == [
        "current",
        "too-old",
        "current",
    ]
    (table,) = Project(".").status().tables
    assert (table.rows, table.bytes) == (1, sum(map(len, store_files().values())))
    cli.refused("status --max-age 26", "90d", status=2)
    cli.refused("status tt", "Did you mean 't'", status=2)


def test_a_drop_names_the_views_that_it_leaves_without_an_input(chain):
    chain.refused("source drop orders", "'clean'", status=2)
    result = chain("source drop orders --yes --json")
    assert (result.json["views_without_input"], "'clean'" in result.err) == (["clean"], True)
    assert "orders is gone" in chain("status", status=1).out
    chain("source init orders orders.csv")
    assert "made anew" in chain("status", status=1).out


def test_a_bare_refresh_uses_the_stored_sql_and_says_if_the_file_differs(chain, monkeypatch):
    assert chain("source show clean --json").json["sql"] == CLEAN.format("hold")
    assert "-- on_violation: hold\n" in chain("source show clean").out
    write("sql/top.sql", "SELECT amount FROM clean")
    Path("sql/clean.sql").unlink()
    chain("apply orders --insert-row 3,3")
    monkeypatch.chdir("sql")
    said = chain("refresh").err
    assert ("`sverify-cli refresh top.sql`" in said, "clean" in said) == (True, False)
    assert chain("snapshot top").out == "id\n1\n2\n3\n"
    chain("refresh top.sql")
    assert (chain("refresh").err, chain("snapshot top --limit 1").out) == ("", "amount\n30\n")


@pytest.mark.parametrize(
    ("name", "words"), [("claen", "Did you mean 'clean'"), ("orders", "is a source"), ("sql", "such as sql.sql")]
)
def test_a_name_that_is_no_views(chain, name, words):
    chain.refused(f"refresh {name}", words, status=2)


def test_a_view_of_the_first_release_needs_its_file_once(cli):
    shutil.copytree(ROOT / "tests/store/released/format-1", ".", dirs_exist_ok=True)
    version = cli.version("clean")
    cli.refused("refresh", "sverify-cli refresh clean.sql", status=2)
    cli("refresh clean.sql")
    assert cli.version("clean") == version
    Path("clean.sql").unlink()
    cli("apply orders --insert-row 7,7")
    cli("refresh")
    assert (7, 7) in cli.rows("clean")


@pytest.mark.parametrize(("value", "mode"), [("id IS DISTINCT FROM 1 AND id > 0", "recomputed"), ("id > 1", None)])
def test_a_view_of_the_first_release_is_recomputed_if_its_sql_needs_repair(orders, value, mode):
    file = write("v.sql", f"SELECT {value} AS x FROM orders")
    with mock.patch(
        "sverify_cli.operations.refresh.refresh.asdict", return_value=None
    ):  # As that release, store no SQL.
        orders("refresh", file)
    assert [Project(".").refresh(file)[0].mode for _ in range(2)] == [mode, None]


def test_a_repair_that_changes_only_the_quarantine_is_committed(orders):
    header = "-- requires orders: id IS DISTINCT FROM 1 AND id > 0\n-- on_violation: quarantine\n"
    file = write("v.sql", header + "SELECT id FROM orders WHERE id > 1")
    with (  # As the first release, store no SQL and let a wrong row through.
        mock.patch("sverify_cli.operations.refresh.refresh.asdict", return_value=None),
        mock.patch("sverify_cli.operations.refresh.inputs.check", return_value=[]),
    ):
        orders("refresh", file)
    assert [report.quarantined for report in Project(".").refresh(file)] == [1]
