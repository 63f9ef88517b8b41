"""Advice is code: each case gets a notice or a refusal, follows the flags in it, and must then have the right table."""

import datetime
import json
from dataclasses import dataclass

import pytest

from sverify_cli.formats.csv import read as csv_grid
from sverify_cli.formats.json import records as json_grid
from tests.formats.made import workbook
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
    "a quote swallows lines": Case(
        'id\tv\tn\n1\t"Big\t5\n2\tb\t6\n3\t12"\t7\n',
        "--quote none",
        [(1, '"Big', 5), (2, "b", 6), (3, '12"', 7)],
        "line 2",
    ),
    "a quote swallows lines unevenly": Case(
        'a\tb\tc\n"x\t1\tp\ny\t2\tq"\n', "--quote none", [('"x', 1, "p"), ("y", 2, 'q"')], "line 2"
    ),
    "a value starts with a quote": Case('id\tv\n1\t"Red" Sea\n', "--quote none", [(1, '"Red" Sea')], "line 2"),
    "a lone quote": Case('id\tv\n1\t"a\n2\tb\n', "--quote none", [(1, '"a'), (2, "b")], "line 2"),
    "escaped quotes": Case(
        'id,v\n1,"a \\"b\\", c"\n2,"C:\\\\tmp"\n', "--escape backslash", [(1, 'a "b", c'), (2, "C:\\tmp")], "line 2"
    ),
    "an escaped separator": Case("id,v\n1,a\\,b\n", "--escape backslash", [(1, "a,b")], "line 2"),
    "a database's dump": Case(
        "id\tv\n1\ta\\tb\\nc\n2\t\\N\n3\t\\\\t\\\\N\n",
        "--escape backslash",
        [(1, "a\tb\nc"), (2, None), (3, "\\t\\N")],
        "line 3",
    ),
    "a dump with no NULL": Case("id\tv\n1\ta\\tb\n", "--escape backslash", [(1, "a\tb")], "line 2"),
    "a path that is no dump": Case("id\tv\n1\tC:\\tmp\n", "--escape none", [(1, "C:\\tmp")], "line 2"),
    "spaces before quotes": Case('"id", "v"\n1, "a"\n2, "b"\n', "--trim", AB),
    "spaces before quoted commas": Case('id,v\n1, "a, b"\n2, " c "\n', "--trim", [(1, "a, b"), (2, " c ")]),
    "spaces after quotes": Case('id,v\n1,"a"  \n2,b \n', "--trim", AB, "line 2"),
    "a long separator": Case("id~|~v\n1~|~a\n2~|~b\n", "--delimiter '~|~'", AB),
    "a rare separator": Case("id::v\n1::a\n2::b\n", "--delimiter ::", AB),
    "Hive's separator": Case("id\1v\n1\1a\n2\1b\n", "--delimiter '\\x01'", AB),
    "a comment as wide as the table": Case("# sent today,north\n" + PLAIN, "--comment '#'", AB, "line 1"),
    "a title as wide as the table": Case("Sales,north\n" + PLAIN, "--skip-rows 1", AB, "line 1"),
    "a sheet's title as wide": Case(workbook(s=[["Sales", "north"], ["id", "v"], *AB]), "--skip-rows 1", AB, "row 1"),
    "comments anywhere": Case('# by "us\nid,v\n1,a\n# swapped\n2,b\n', "--comment '#'", AB),
    "a comment among rows": Case("id,v\n1,a\n// swapped\n2,b\n", "--comment //", AB, "line 3"),
    "a wide comment among rows": Case("id,v\n1,a\n# so, swapped\n2,b\n", "--comment '#'", AB, "line 3", PLAIN),
    "a footer": Case(PLAIN + "\nEnd of report\n", "--skip-footer 1", AB, "line 5"),
    "a long footer": Case(PLAIN + "Rows: 2\n\nSent by us, with thanks, today", "--skip-footer 3", AB, "line 4"),
    "a footer that would be padded": Case(
        "k,v\na,1\n\nEnd\n", "--skip-footer 1", [("a", 1)], "line 4", "k,v\nb\nc,2\n", "--pad-short-rows"
    ),
    "totals": Case(PLAIN + "Total,2\n", "--skip-footer 1", AB, "line 4"),
    "totals in a known table": Case(PLAIN + "Total,2\n", "--skip-footer 1", AB, "line 4", PLAIN),
    "a footer as wide as the table": Case(PLAIN + "Sent by us,today\n", "--skip-footer 1", AB, "line 4", PLAIN),
    "a heading among rows": Case("id,v\n1,a\nSouth,\n2,b\n", "--rejects", AB, "line 3", PLAIN),
    "totals in a sheet": Case(workbook(s=[["id", "v"], *AB, [], ["Total", 2]]), "--skip-footer 1", AB, "row 5"),
    "totals above the footer that was named": Case(
        PLAIN + "Total,2\n\nEnd\n", "--skip-footer 3", AB, "line 4", PLAIN + "End\n", "--skip-footer 1"
    ),
    "two closing lines as wide": Case(PLAIN + "Total,2\nSent by us,today\n", "--skip-footer 2", AB, "line 4", PLAIN),
    "totals in the second column": Case(PLAIN + ",Total (2 rows)\n", "--skip-footer 1", AB, "line 4"),
    "an empty row in a sheet": Case(workbook(s=[["id", "v"], AB[0], [], AB[1]]), "--rejects", AB, "row 3"),
    "a sheet of notes": Case(workbook(note=[["Hello"]], s=[["id", "v"], *AB]), "--sheet s", AB),
    "a separator after the only row": Case("id,v\n1,a,\n", "--columns id,v", AB[:1]),
    "a title that is gone": Case(
        "1,a\n2,b\n", "--skip-rows 0", AB, table="Sales\n9,z\n", given="--no-header --skip-rows 1"
    ),
    "two short rows": Case(
        "a,b,c\n1,x\n2,y\n3,z,z\n", "--pad-short-rows", [(1, "x", None), (2, "y", None), (3, "z", "z")], never=()
    ),
    "a short row": Case("id,v\n1\n2,b\n", "--pad-short-rows", [(1, None), (2, "b")], "line 2", never=()),
    "pandas' index": Case(",v\n1,a\n2,b\n", "--columns column1,v", AB, "column 1"),
    "a repeated name": Case("v,v\n1,a\n2,b\n", "--columns v,v_2", AB, "line 1"),
    "a header of two rows": Case(
        workbook(["B1:C1"], s=[["shop", "2030"], [None, "Q1", "Q2"], ["a", 1, 2]]),
        "--skip-rows 1 --columns 'shop,2030 Q1,2030 Q2'",
        [("a", 1, 2)],
    ),
    "a header of two rows over an id": Case(
        workbook(s=[["id", "Q1"], [None, "a", "b"], [1, 2, 3]]), "--skip-rows 1 --columns 'id,Q1 a,Q1 b'", [(1, 2, 3)]
    ),
    "a header that is gone": Case("1,a\n2,b\n", "--no-header", AB, "line 1", "Nr,Wert\n9,z\n", "--columns id,v"),
    "a line break without quotes": Case("id,v,n\n1,long\ntext,6\n2,b,7\n", "--rejects", [(2, "b", 7)], "line 2"),
    "quotes again": Case('"id","v"\n"1","a"\n', "--quote double", AB[:1], "", PLAIN, "--quote none"),
    "a shorter footer": Case(
        PLAIN + "Total,2\n", "--skip-footer 1", AB, "", "id,v\n9,z\n\nTotal,1\n", "--skip-footer 2"
    ),
    "a row of units": Case("id,kg\n,[kg]\n1,5\n2,6\n", "--skip-rows 1 --columns id,kg", [(1, 5), (2, 6)], "line 1"),
    "comments in JSON": Case('{"id": 1, "v": "a"}\n  // so, "b\n{"id": 2, "v": "b"}', "--comment '//'", AB, "line 2"),
    "no header": Case("1,a\n2,b\n", "--no-header", AB, "line 1"),
    "no header, equal cells": Case("1,1\n2,3\n", "--no-header", [(1, 1), (2, 3)], "line 1"),
    "no header, known table": Case("1,a\n2,b\n", "--no-header", AB, table="id,v\n9,z\n"),
    "no header in a sheet": Case(workbook(s=AB), "--no-header", AB, "row 1"),
    "arrays as rows": Case('[[1, "a"], [2, "b"]]', "--columns", AB),
    "arrays with a header": Case('[["id", "v"], [1, "a"], [2, "b"]]', "--columns id,v", AB),
    "wrapped rows": Case(
        json.dumps({"tags": ["x"], "data": {"n": "]", "items": [{"id": n, "v": v} for n, v in AB]}, "next": None}),
        "--records data.items",
        AB,
    ),
    "two encodings": Case(
        b"id,v\n1,caf\xc3\xa9\n2,th\xe9\n", "--encoding utf-8,windows-1252", [(1, "café"), (2, "thé")], "line 2"
    ),
    "two encodings, one remembered": Case(
        b"id,v\n1,caf\xc3\xa9\n2,th\xe9\n",
        "--encoding utf-8,latin-1",
        [(1, "café"), (2, "thé")],
        "line 2",
        b"id,v\n1,\xe9\n",
        "--encoding latin-1",
    ),
    "merged cells": Case(
        workbook(["A2:A3"], s=[["id", "v"], [1, "a"], [None, "b"]]), "--fill-merged", [(1, "a"), (1, "b")], "A2:A3"
    ),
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
    ),
    "an optional key": Case('{"id": 1}\n{"id": 2}', "--fill-missing", [(1, None), (2, None)], table=PLAIN, never=()),
    "a repeated header": Case("id,v\n1,a\n\ufeffid,v\n2,b\n", "--rejects", AB, "repeats the header", PLAIN),
    "a long row": Case("id,v\n1,a\n3,x,y\n2,b\n", "--rejects", AB, "line 3"),
}
VALUES = {"--rejects": " rejects.csv", "--columns": " id,v"}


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
    flags = case.flags + VALUES.get(case.flags, "")
    with monkeypatch.context() as patch:
        for module in (csv_grid, json_grid):
            patch.setattr(module, "BLOCK_SIZE", 8)  # A block a row here, and one block below.
        cli(f"{command} --strict {flags}")
    assert cli.rows("t") == case.rows

    def is_unchanged_by(arguments):
        return cli(f"replace t {arguments} --if-changed --json").json["status"] == "unchanged"

    # --rejects is not remembered.
    if case.flags == "--rejects":
        assert is_unchanged_by(f"night.dat --strict {flags}")
        return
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
        ("a,b\n1,2\n", "--rename a=b --rename b=a", "b,a\n3,4\n", "--forget-options", [(3, 4)]),
        ("a,b\n1,2\n", "--fill-missing", "a,c\n3,4\n", "--rename c=c", [(3, None, 4)]),
        ("A,B\nx,y\n", "--columns a,b", "p,q\n", "--no-header", [("p", "q")]),
        ("v\nx\n", "--encoding latin-1", "v\né\n", "--encoding utf-8,latin-1", [("é",)]),
        ("v,n\na,1\nTotal,1\n", "--skip-footer 1", "v,n\na,1\nb,2\n", "--skip-footer 0", [("a", 1), ("b", 2)]),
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


def test_empty_rows_at_the_end_are_no_reason_to_refuse(cli):
    assert "ends in empty rows" in cli.init("t", PLAIN + ",\n,\n", "--strict").err
    assert cli.rows("t") == AB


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
