"""`--rejects`: every line ends up in the table or in that file."""

import csv
from pathlib import Path

import pytest

from sverify_cli.formats.csv import read as csv_grid
from sverify_cli.formats.json import records as json_grid
from sverify_cli.values import readings
from tests.formats.made import parquet, workbook
from tests.support import write

MIXED = b'id,amount\n1,1\n2,x\n3\n\n4,4,4\n5,"5"5\n6,\xe9\n7,"\n7"\nid,amount\n8,"8\n9,9\n'


def rejects():
    with Path("r.csv").open(newline="") as file:
        return [(row["file"], int(row["line"]), row["row"], row["reason"]) for row in csv.DictReader(file)]


@pytest.fixture(params=["one block", "a block a row"])
def blocks(request, monkeypatch):
    for module in (csv_grid, json_grid) if request.param == "a block a row" else ():
        monkeypatch.setattr(module, "BLOCK_SIZE", 8)


def test_csv(orders, blocks):
    assert "7 row(s) of 10" in orders(f"replace orders {write('in.csv', MIXED)} --rejects r.csv --strict").err
    assert orders.rows("orders") == [(1, 1), (7, 7), (9, 9)]
    assert rejects() == [
        ("in.csv", 3, "2,x", "column 'amount': \"x\" does not fit int64"),
        ("in.csv", 4, "3", "1 field(s) where there are 2 column(s)"),
        ("in.csv", 6, "4,4,4", "3 field(s) where there are 2 column(s)"),
        ("in.csv", 7, '5,"5"5', "text follows the closing quote of a field"),
        ("in.csv", 8, "6,\\xe9", "not UTF-8"),
        ("in.csv", 11, "id,amount", "it repeats the header"),
        ("in.csv", 12, '8,"8', "a quote opens here and is never closed"),
    ]


def test_json_lines(orders, blocks):
    lines = ['{"id": 1, "amount": 1}', '{"id": 2, "amount": "x', "[3]", '{"id": 4, "amount": 0.5}', '{"id": 5}', ""]
    orders(f"apply orders --insert {write('in.jsonl', chr(10).join(lines))} --rejects r.csv")
    assert orders.rows("orders")[2:] == [(1, 1), (5, None)]
    assert [line for _, line, *_ in rejects()] == [2, 3, 4]
    orders.refused(f"replace orders {write('in.jsonl', '{]' + chr(10))} --rejects r.csv", "1 row(s) of 1", "no rows")


@pytest.mark.parametrize(
    ("content", "line"),
    [(parquet({"id": [1, 2], "amount": [1.0, 2.5]}), 2), (workbook(s=[["id", "amount"], [1, 1], [2, 2.5]]), 3)],
    ids=["parquet", "xlsx"],
)
def test_other_formats(orders, content, line):
    orders("replace orders - --rejects r.csv", stdin=content)
    assert (orders.rows("orders"), rejects()[0][1], "2.5" in rejects()[0][2]) == ([(1, 1)], line, True)


def test_a_stray_spelling(cli):
    cli.init("t", "v\n1.5\n")
    cli("replace t - --rejects r.csv", stdin='v\n2.5\n"1,5"\n3.5\n')
    assert (cli.rows("t"), rejects()[0][1]) == ([(2.5,), (3.5,)], 3)


@pytest.mark.parametrize(("limit", "status"), [("7", 0), ("6", 3), ("70%", 0), ("69%", 3)])
def test_the_limit(orders, limit, status):
    orders(f"replace orders - --rejects r.csv --max-rejects {limit}", stdin=MIXED, status=status)
    assert (orders.version("orders"), len(rejects())) == (int(not status), 7)


@pytest.mark.parametrize("content", ["id,amount\n1,1\n2", 'id,amount\n1,1\n2,"2\n', '{"id":1,"amount":1}\n{"id":2'])
def test_a_cut_off_file_is_still_refused(orders, content):
    assert "--rejects" not in orders.refused("replace orders - --rejects r.csv", "cut off", stdin=content, status=2).err


def test_a_column_that_has_changed_is_refused(orders, monkeypatch):
    monkeypatch.setattr(readings, "_MOST_IN_A_ROW", 20)
    content = "id,amount\n" + "".join(f"{n},x{n}\n" for n in range(20))
    refusal = orders.refused("replace orders - --rejects r.csv", "line 2", "does not fit", stdin=content)
    assert "--rejects" not in refusal.err


def test_the_file_is_tonights_and_never_the_input(orders):
    write("r.csv", "old")
    orders("replace orders orders.csv --rejects r.csv")
    assert rejects() == []
    write("parts/a.csv", "id,amount\n1,1\n")
    for given, file in (("orders.csv", "./orders.csv"), ("parts", "parts/r.csv"), ("orders.csv", "no/r.csv")):
        orders.refused(f"replace orders {given} --rejects {file}", status=2)
    assert Path("orders.csv").read_text() == "id,amount\n1,30\n2,5\n"


@pytest.mark.parametrize(
    "night",
    [
        "name,id\nAnn,1\nSmith, Bob,02\n",
        "name,id\nAnn,1\nBob;2\n",
        "id,name\n1,Ann\n2;Bob,x\nid,name\n",
        '{"name": "Ann", "id": 1}\n{"name": "Bob, "id": 2}\n',
    ],
)
def test_a_stored_row_stays_if_its_key_may_be_on_a_rejected_line(cli, night):
    cli.init("t", "name,id\nAnn,1\nBob,2\nCy,3\n", "--key id")
    cli(f"replace t {write('night.jsonl' if '{' in night else 'night.csv', night)} --rejects r.csv")
    assert sorted(cli.rows("t")) == [("Ann", 1), ("Bob", 2)]


def test_all_of_such_a_key_must_be_on_one_line(cli):
    cli.init("t", "city,k,n\nKöln,a,1\nKöln,b,1\nBonn,a,1\nBonn,b,1\n", "--key city,k")
    cli("replace t - --rejects r.csv", stdin="city,k,n\nKöln,a,2\nBonn,b,2,2\nUlm,a,1\n".encode("latin-1"))
    assert sorted(row[:2] for row in cli.rows("t")) == [("Bonn", "b"), ("Köln", "a"), ("Ulm", "a")]
