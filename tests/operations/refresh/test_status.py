"""`status`, and views that are refreshed without their files."""

import shutil
from pathlib import Path
from unittest import mock

import pytest

from sverify_cli import Project
from sverify_cli.operations.status import Survey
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
    cli.refused("status --max-age 26", "90d", status=2, code="bad-time")
    cli.refused("status tt", "Did you mean 't'", status=2, code="no-table")


def test_a_drop_names_the_views_that_it_leaves_without_an_input(chain):
    chain.refused("source drop orders", "'clean'", status=2, code="usage")
    result = chain("source drop orders --yes --json")
    assert (result.json["views_without_input"], "'clean'" in result.err) == (["clean"], True)
    assert "orders is gone" in chain("status", status=1).out
    chain("source init orders orders.csv")
    assert "made anew" in chain("status", status=1).out


def test_a_refresh_reads_the_file_again_or_else_the_stored_sql(chain, monkeypatch):
    assert chain("source show clean --json").json["sql"] == CLEAN.format("hold")
    assert "-- on_violation: hold\n" in chain("source show clean").out
    write("sql/top.sql", "-- Only a comment is new.\nselect id from clean;")
    assert states(chain, "top") == {"top": "current"}
    write("sql/top.sql", "SELECT amount FROM clean")
    Path("sql/clean.sql").unlink()
    assert states(chain) == {"clean": "current", "orders": "current", "top": "edited"}
    chain("apply orders --insert-row 3,3")
    monkeypatch.chdir("sql")
    assert "the file of clean is gone" in chain("refresh").err
    assert chain("snapshot top").out == "amount\n30\n5\n3\n"
    assert set(states(chain).values()) == {"current"}


def test_a_view_whose_file_was_moved_says_so_until_it_is_refreshed_from_there(chain):
    Path("sql/top.sql").rename("top.sql")
    assert "sql/top.sql is gone" in chain("status top").out
    assert chain("refresh top.sql").err == ""
    assert "gone" not in chain("status top").out
    write("top.sql", "SELECT amount FROM clean")
    assert states(chain, "top") == {"top": "edited"}


def test_a_file_that_no_longer_parses_is_edited_and_stops_only_its_own_readers(chain):
    chain("refresh", write("z.sql", "FROM orders"))
    write("sql/clean.sql", "SELECT 'unclosed")
    chain("apply orders --insert-row 3,3")
    chain("refresh", status=2)
    assert states(chain, "clean top z") == {"clean": "edited", "top": "behind", "z": "current"}


@pytest.mark.parametrize("word", ["top", "sql/top.sql", "sql", "sql/"])
def test_the_views_that_one_reads_come_first(chain, word):
    chain("apply orders --insert-row 3,3")
    assert [view["name"] for view in chain(f"refresh {word} --json").json["views"]] == ["clean", "top"]
    assert chain.rows("top") == [(1,), (2,), (3,)]


def test_o_has_the_rows_of_the_named_view(chain):
    chain("apply orders --insert-row 3,3")
    assert chain("refresh top -o -").out == "id\n1\n2\n3\n"
    assert [view["name"] for view in chain("refresh top --json").json["views"]] == ["top"]


@pytest.mark.parametrize(
    "reader", ["SELECT id FROM clean", "-- requires clean: id > 0\nSELECT amount FROM clean", "SELECT id FROM middle"]
)
def test_new_sql_that_would_break_a_reader_is_refused(chain, reader):
    chain("refresh", write("middle.sql", "FROM clean"), write("sql/top.sql", reader))
    write("sql/clean.sql", "SELECT id AS number, amount FROM orders")
    chain.refused("refresh sql/clean.sql", "would break top", code="breaks-view")
    write("sql/top.sql", reader.replace("id", "number").replace("mnumberdle", "middle"))
    chain("refresh sql/clean.sql")
    chain("refresh")
    assert set(states(chain).values()) == {"current"}


@pytest.mark.parametrize(
    "command", ["snapshot top", "changes top --since 0", "history top", "query 'FROM top'", "diff top top@0"]
)
def test_reading_a_view_that_is_behind_gives_a_notice(chain, command):
    assert "behind" not in chain(command).err
    chain("apply orders --insert-row 3,3")
    assert "top is behind" in chain(command).err
    assert chain("snapshot top@0").err == ""


def test_publish_refreshes_a_view_but_not_from_an_edited_file(chain):
    def published(reference):
        chain(f"publish {reference} sqlite:///shop.db")
        return chain("snapshot top").out, chain("diff top sqlite:///shop.db?table=top --json").json["differs"]

    chain("apply orders --insert-row 3,3")
    assert published("top@0") == ("id\n1\n2\n", False)
    assert published("top") == ("id\n1\n2\n3\n", False)
    for name in ("top", "clean"):
        write(f"sql/{name}.sql", "SELECT id FROM orders WHERE id > 1")
        chain.refused("publish top sqlite:///shop.db", name, code="edited")
        write("sql/top.sql", "SELECT id FROM clean")


def test_a_view_is_as_of_its_newest_input(cli):
    cli.init("a", "n\n1\n", "--time 2020-01-01")
    cli.init("b", "n\n2\n", "--time 2020-01-05")
    cli("refresh", write("v.sql", "FROM a UNION ALL FROM b"))
    for day in ("03", "09"):
        cli(f"apply a --insert-row {int(day)} --time 2020-01-{day}")
        cli("refresh")
    cli("refresh", write("v.sql", "FROM a"))
    cli("apply a --insert-row 0 --time 2020-01-10")
    cli("refresh")
    later, edited, *backfilled = cli("log v --json").json["versions"]
    assert [version["as_of"][:10] for version in backfilled] == ["2020-01-09", "2020-01-05", "2020-01-05"]
    assert later["as_of"] == edited["as_of"] == edited["time"]
    assert len(cli.rows("v@2020-01-06")) == 3


@pytest.mark.parametrize(
    ("name", "words"), [("claen", "Did you mean 'clean'"), ("orders", "`replace`"), ("new", "an SQL file")]
)
def test_a_name_that_is_no_views(chain, name, words):
    chain.refused(f"refresh {name}", words, status=2, code="unreadable-input")


def test_a_view_of_the_first_release_needs_its_file_once(cli):
    shutil.copytree(ROOT / "tests/store/released/format-1", ".", dirs_exist_ok=True)
    cli.refused("refresh", "sverify-cli refresh clean.sql", status=2, code="needs-its-file")
    cli("refresh clean.sql")
    Path("clean.sql").unlink()
    cli("apply orders --insert-row 7,7")
    cli("refresh")
    assert (7, 7) in cli.rows("clean")


def test_contract_status_follows_each_view_once(cli):
    for name in ("v0", "v1"):
        cli.init(name, "n\n1\n")
    for n in range(2, 12):
        write(f"views/v{n}.sql", f"FROM v{n - 1} JOIN v{n - 2} USING (n)")
    cli("refresh views")
    with mock.patch.object(Survey, "_input_lag", autospec=True, side_effect=Survey._input_lag) as looked_at:
        cli("contract status v11")
    assert looked_at.call_count == 18 + 16  # Once for each of its two sources.
    cli("apply v0 --insert-row 2")
    assert "the view itself is behind" in cli("contract status v11", status=1).out
