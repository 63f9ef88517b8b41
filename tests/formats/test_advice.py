"""Advice is code: each case gets a notice or a refusal, follows the flags in it, and must then have the right table."""

import datetime
import json
from dataclasses import dataclass

import pytest

from sverify_cli.formats.csv import read as csv_grid
from sverify_cli.formats.json import records as json_grid
from tests.support import write

DAY = datetime.date
AB = [(1, "a"), (2, "b")]
PLAIN = "id,v\n1,a\n2,b\n"
HARMFUL = ("--allow-schema-change", "--pad-short-rows")


@dataclass
class Case:
    content: str | bytes
    flags: str
    """As the message gives them."""
    rows: list[tuple]
    where: str = ""
    table: str | bytes | None = None
    """What the source was made from, if it exists."""
    given: str = ""
    never: tuple[str, ...] = HARMFUL


CASES = {
    "a renamed column": Case("id,value\n1,a\n2,b\n", "--rename value=v", AB, table=PLAIN, never=()),
    "a renamed column that could be filled": Case(
        "id,value\n1,a\n2,b\n", "--rename value=v", AB, table=PLAIN, given="--fill-missing", never=()
    ),
    "a column too many": Case("id,x y,v\n1,,a\n2,,b\n", "--drop 'x y'", AB, table=PLAIN, never=()),
    "a new column": Case("id,x,v\n1,5,a\n", "--allow-new-columns", [(1, 5, "a")], table=PLAIN, never=()),
    "a new nested key": Case(
        '{"o": {"b": [{"c": 1, "d": 2}], "a": 1}}\n{"o": {"a": 2}}',
        "--allow-new-columns",
        [({"a": 1.0, "b": [{"c": 1, "d": 2}]},), ({"a": 2.0, "b": None},)],
        table='{"o": {"a": 0.5, "b": [{"c": 1}]}}\n' * 2,
        given="--input-format jsonl",
    ),
    "an optional key": Case('{"id": 1}\n{"id": 2}', "--fill-missing", [(1, None), (2, None)], table=PLAIN, never=()),
}


@pytest.mark.parametrize("name", CASES)
def test_following_the_advice_gives_the_right_table(cli, monkeypatch, name):
    case = CASES[name]
    if case.table:
        cli.init("t", case.table, case.given, "dat")
    command = f"replace t {write('night.dat', case.content)} --create"
    refusal = cli(f"{command} --strict", status=None)
    assert refusal.status in (2, 3)
    assert [words for words in (case.flags, case.where) if words not in refusal.err] == [], refusal.err
    assert [flag for flag in case.never if flag in refusal.err] == [], refusal.err
    with monkeypatch.context() as patch:
        for module in (csv_grid, json_grid):
            patch.setattr(module, "BLOCK_SIZE", 8)  # A block a row here, and one block below.
        cli(f"{command} --strict {case.flags}")
    assert cli.rows("t") == case.rows

    def is_unchanged_by(arguments):
        return cli(f"replace t {arguments} --if-changed --json").json["status"] == "unchanged"

    # The source remembers the cure, and it does not get in the way of the tool's own output.
    assert is_unchanged_by("night.dat")
    for own in ("out.csv", "out.jsonl"):
        cli(f"snapshot t -o {own}")
        assert is_unchanged_by(own), own


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ("id,zip\n1,00742\n2,10115\n", "id,zip\n2,10115\n"),
        ("id,v\n1,a\n", 'id,v\n1,""\n'),
        ('id,v\n1,"Main St\nRome, IT"\n', 'id,v\n1,"High St\nBern, CH"\n'),
        ("id,lat\n1,48.137\n2,52.520\n", "id,lat\n1,48.138\n"),
        ("# of items,v\n1,#5\n", "# of items,v\n2,#6\n"),
        ("id\tv\n1\tC:\\Users\\tom\n", "id\tv\n1\tC:\\Users\\nina\n"),
    ],
)
def test_ordinary_files_get_no_notice(cli, first, later):
    cli.init("t", first, "--strict")
    cli("replace t - --strict", stdin=later)


@pytest.mark.parametrize(
    ("first", "given", "later", "flags", "rows"),
    [
        ("a,b\n1,2\n", "--fill-missing", "a,c\n3,4\n", "--rename c=c", [(3, None, 4)]),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("--") else "",
)
def test_a_doubt_on_a_later_night_can_be_settled(cli, first, given, later, flags, rows):
    cli.init("t", first, given)
    again = "" if "--rename" in given else given
    command = f"replace t {write('night.csv', later)} --allow-schema-change --strict {again}"
    cli.refused(command, flags)
    cli(f"{command} {flags}")
    assert cli.rows("t") == rows


def test_a_new_column_under_max_delete(orders):
    command, wider = "replace orders - --allow-new-columns --max-delete 5%", "id,amount,tax\n1,30,3\n2,5,1\n"
    orders.refused(command, "because the columns did", "--key", stdin=wider)
    orders(f"{command} --key id", stdin=wider)
    assert orders.rows("orders") == [(1, 30, 3), (2, 5, 1)]


def test_a_partial_upsert(cli):
    cli.init("t", "id,name,qty\n1,a,5\n2,b,6\n3,c,7\n")
    write("qty.csv", "qty,id\n4,8\n9,1\n")
    command = "apply t --key id --upsert qty.csv"
    assert "replace" not in cli.refused(command, "--fill-missing").err
    for _ in range(2):
        cli(f"{command} --upsert - --fill-missing --version 1 --idempotent", stdin="id,name\n2,\n")
    assert sorted(cli.rows("t")) == [(1, "a", 9), (2, None, 6), (3, "c", 7), (8, None, 4)]
    cli.refused("apply t --key id --upsert - --fill-missing", "'id'", stdin="qty\n1\n")
    cli.refused("apply t --key id --upsert - --fill-missing", "repeats", stdin="id,qty\n1,1\n1,2\n")


@pytest.mark.parametrize(
    ("cure", "rows"), [("--fill-missing", [("p", "y"), ("x", "q")]), ("--accept emptied", [("p", None), (None, "q")])]
)
def test_a_json_upsert_erases_no_value_by_leaving_out_its_key(cli, cure, rows):
    cli.init("t", "id,a,b\n1,x,y\n2,x,y\n3,x,\n", "--key id")
    harmless = [{"id": 3, "a": "z"}, {"id": 4, "b": "z"}]
    cli(f"apply t --upsert {write('harmless.json', json.dumps(harmless))}")
    write("patch.json", json.dumps([{"id": 1, "a": "p"}, {"id": 2, "b": "q"}]))
    cli.refused("apply t --upsert patch.json", cure, code="emptied")
    cli(f"apply t --upsert patch.json {cure}")
    assert [row[1:] for row in sorted(cli.rows("t"))] == [*rows, ("z", None), (None, "z")]


def test_a_partial_upsert_keeps_what_each_json_object_lacks(cli):
    cli.init("t", "id,name,qty\n1,a,5\n2,b,6\n3,c,7\n")
    patch = [{"id": 1, "qty": 9}, {"id": 4, "qty": "x"}, {"id": 2, "name": "z"}, {"id": 3, "name": None, "qty": 1}]
    cli("apply t --key id --upsert - --fill-missing --rejects r.csv", stdin=json.dumps(patch))
    assert sorted(cli.rows("t")) == [(1, "a", 9), (2, "z", 6), (3, None, 1)]


@pytest.mark.parametrize("how", ["--key id --upsert -", "--insert -", "--delete -", "-"])
def test_a_quiet_night(orders, how):
    orders.refused(f"apply orders {how} --if-changed", "--allow-empty", status=2)
    assert orders(f"apply orders {how} --if-changed --allow-empty --json").json["status"] == "unchanged"
    orders.refused("replace orders - --allow-empty", "zero bytes", status=2)


def test_apply_is_advised_only_what_it_can_do(cli):
    cli.init("t", "id,price\n1,$5\n", "--key id")
    hint = cli.refused("apply t --insert-row 2,€6", code="ambiguous-value").error.hint
    assert "--allow-schema-change" not in hint
    assert "--pad" not in cli.refused("apply t --delete-row 1", "--delete a file of keys", status=2).err
    cli("apply t --delete - --allow-empty", stdin="id\n1\n")
    assert cli.rows("t") == []
