"""Titles, headers, totals and other lines that are no rows: each file is read rightly, or refused with its cures."""

import csv
import io
import json
import re
from dataclasses import dataclass

import pyarrow as pa
import pytest

from sverify_cli import Project
from sverify_cli.formats.csv import read as csv_read
from sverify_cli.formats.json import records as json_records
from tests.formats.made import parquet, workbook
from tests.support import mostly_slow, write

AB = [(1, "a"), (2, "b")]
PLAIN = "id,v\n1,a\n2,b\n"
NAMES = ["id", "name", "price"]
ANN, BO, CY = ROWS = [(1, "Ann", 12.5), (2, "Bo", 7.25), (3, "Cy", 3.5)]
EMPTY = [None] * 3
MANY = [(f"S{number}", number * 7 % 11 + 1) for number in range(12)]


def delimited(lines, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows(lines)
    return text.getvalue()


def objects(lines):
    return [json.dumps(dict(zip(lines[0], line, strict=True))) for line in lines[1:]]


SAVE = {
    "csv": lambda lines: delimited(lines, ","),
    "tsv": lambda lines: delimited(lines, "\t"),
    "xlsx": lambda lines: workbook(s=lines),
    "json": lambda lines: f"[{', '.join(objects(lines))}]",
    "jsonl": lambda lines: "\n".join(objects(lines)),
}
SHEETS = ["csv", "tsv", "xlsx"]


@pytest.fixture(params=["one block", "a block a row"])
def blocks(request, monkeypatch):
    for module in (csv_read, json_records) if request.param == "a block a row" else ():
        monkeypatch.setattr(module, "BLOCK_SIZE", 8)


# The lines of a file that holds ROWS, the words of its notice, and the formats that can have it.
ONE_READING = {
    "a title": ([["Orders"], [], NAMES, *ROWS], "--skip-rows 2", SHEETS),
    "a padded title": ([["Orders, April", None, None], NAMES, *ROWS], "--skip-rows 1", SHEETS),
    "details of the export": ([["# by us"], ["# on 2031-01-01"], NAMES, *ROWS], "--skip-rows 2", SHEETS),
    "names of groups": ([["Who", None, "Money"], NAMES, *ROWS], "--skip-rows 1", SHEETS),
    "a total": ([NAMES, *ROWS, ["Total", None, 23.25]], "is the total", SAVE),
    "a total that counts too": ([NAMES, *ROWS, ["Grand Total", 3, 23.25]], "is the total", SAVE),
    "a total beside its sum": ([NAMES, *ROWS, [None, "Summe:", "$23.25"]], "is the total", SAVE),
    "a total below a gap": ([NAMES, *ROWS, [], ["TOTAL", None, 23.25], ["(3 rows)"]], "is the total", SHEETS),
    "a count": ([NAMES, *ROWS, ["3 rows selected."]], "counts the rows", SHEETS),
    "a header again": ([NAMES, ANN, NAMES, BO, NAMES, CY], "repeats the header", SHEETS),
    "a header in capitals": ([NAMES, ANN, ["ID", "Name", "PRICE"], BO, CY], "repeats the header", SHEETS),
    "a row of spaces": ([NAMES, ANN, [" ", "  ", None], BO, CY], "is empty", SHEETS),
    "a rule below the header": ([NAMES, ["--", "----", "-----"], *ROWS], "rules off the header", SHEETS),
    "empty rows": ([NAMES, ANN, EMPTY, BO, EMPTY, CY], "is empty", SHEETS),
}


SAVED = [(name, kind) for name, (*_, kinds) in ONE_READING.items() for kind in kinds]


@pytest.mark.parametrize("case", mostly_slow(SAVED, 2), ids=" in ".join)
def test_every_command_takes_the_one_reading(cli, case):
    name, kind = case
    lines, words, _ = ONE_READING[name]
    file = write(f"night.{kind}", SAVE[kind](lines))
    assert words in cli(f"source init t {file}").err
    assert (cli.rows("t"), list(cli.types("t"))) == (ROWS, NAMES)
    cli.refused(f"replace t {file} --strict", words, code="strict")
    cli(f"apply t --insert {file}")
    assert cli.rows("t") == ROWS * 2
    cli(f"replace t {file}")
    assert cli.rows("t") == ROWS
    cli(f"diff {write('clean.csv', SAVE['csv']([NAMES, *ROWS]))} {file}")
    assert cli(f"query 'SELECT count(*) AS n, sum(price) AS s FROM f' --file f={file}").out == "n,s\n3,23.25\n"


@pytest.mark.parametrize("kind", SAVE)
def test_a_sum_without_the_key_is_the_total(cli, kind, blocks):
    file = write(f"night.{kind}", SAVE[kind]([NAMES, *ROWS, [None, None, 23.25]]))
    cli.refused(f"source init t {file}", "23.25", "--skip-footer 0", code="ambiguous-line", status=2)
    assert "is the total" in cli(f"source init t {file} --key ID").err
    assert cli(f"replace t {file} --if-changed --json").json["status"] == "unchanged"
    assert cli.rows("t") == ROWS


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("v;n\na;1.200,50\nb;7,25\nGesamt;1.207,75\n", [("a", 1200.5), ("b", 7.25)]),
        ("v,n\na,5\nb,-7\nTotal amount,(2)\n", [("a", 5), ("b", -7)]),
        ("id,n\n1,5\nNorth Total,5\n", [(1, 5)]),
        ("v,n\na,0.333\nb,0.333\nSum,0.67\n", [("a", 0.333), ("b", 0.333)]),
        ("v,n\nTotal,9\na,1\nb,2\nGrand total,12\n", [("Total", 9), ("a", 1), ("b", 2)]),
        ("v,n\na,5\nb,7\n  Total,12\n", [("a", 5), ("b", 7)]),
        ("v,n\na,5\nb,7\nTOtal,12\n", [("a", 5), ("b", 7)]),
        ("id,v\n1,a\n2,b\nRow count,2", AB),
        ("v\na\nb\n(2 rows affected)\n", [("a",), ("b",)]),
    ],
)
def test_ways_to_state_a_total(cli, content, rows, blocks):
    assert "--skip-footer 1" in cli.init("t", content).err
    assert cli.rows("t") == rows


@pytest.mark.parametrize("label", ["Total", "Colgate Total"])
def test_a_line_whose_key_the_table_has_is_no_total(cli, label):
    cli.init("t", f"item,n\n{label},1\nTea,3\nJam,9\n", "--key item")
    night = write("night.csv", f"{SUMS}{label},12\n")
    assert cli(f"diff t {night} --json", status=1).json["updated"] == 3
    for command in (f"apply t --upsert {night}", f"replace t {night}"):
        cli(f"{command} --strict")
        assert sorted(cli.rows("t")) == sorted([*TEA_AND_JAM, (label, 12)])


@pytest.mark.parametrize(
    "rows",
    [[*MANY, ("Max", 7)], [*MANY, ("Big", 999)], [*MANY[:4], ("S", 25)], [("a", 1), *[("b", 0)] * 12, ("c", 1)]],
    ids=["a name", "the largest", "the sum of few", "the sum of flags"],
)
def test_a_last_row_that_resembles_a_total_by_chance(cli, rows):
    cli.init("t", delimited([("item", "n"), *rows], ","), "--strict")
    assert cli.rows("t") == rows


def test_no_advice_skips_rows_as_a_footer(cli):
    report = ",no,n\nAnn,,\n,1,100\n,2,50\nTotal for Ann,,150\nBo,,\n,3,20\nTotal for Bo,,20\nTOTAL,,170\n"
    cli.init("t", PLAIN)
    for command, content in (
        ("source init u -", report),
        ("source init u - --no-header", "H|7\nD|1|a\nD|2|b\n"),
        ("replace t -", "id,v\n1,a\nSouth,\n2,b\n"),
    ):
        refusal = cli(command, stdin=content, status=None)
        assert "--rejects" in refusal.error.hint
        assert not re.search("--skip-footer [1-9]", refusal.err)
    cli.init("u", report, "--rejects r.csv")
    assert [row[1:] for row in cli.rows("u") if row[2]] == [(1, 100), (2, 50), (3, 20)]


@pytest.mark.parametrize("gap", "\t;|")
def test_commas_below_a_title_do_not_hide_the_header(cli, gap):
    cli.init("t", "Sales report\nitem;n;share\nTea;1.200,5;0,5\nJam;7,25;0,5\nOil;1,5;0\n".replace(";", gap))
    assert cli.rows("t") == [("Tea", 1200.5, 0.5), ("Jam", 7.25, 0.5), ("Oil", 1.5, 0)]


def test_a_firm_called_total_stays_one(cli):
    cli.init("t", SUMS + "Total,75\n")
    cli("replace t - --strict", stdin=SUMS + "Total,80\n")
    assert cli.rows("t") == [*TEA_AND_JAM, ("Total", 80)]


NO_NOTICE = {
    "years as names": ("country,2029,2030\nNorway,1,2\nChile,3,4\n", [("Norway", 1, 2), ("Chile", 3, 4)]),
    "days as names": ("item,2030-01-01\nTea,1\n", [("Tea", 1)]),
    "a firm called Total": ("firm,sales\nAcme,10\nBolt,20\nTotal,75\n", [("Acme", 10), ("Bolt", 20), ("Total", 75)]),
    "its rank": ("firm,rank,n\nAcme,1,5\nBolt,2,6\nTotal,3,7\n", [("Acme", 1, 5), ("Bolt", 2, 6), ("Total", 3, 7)]),
    "many called Total": (
        "k,n\n" + "a,1\nTotal,5\n" * 4 + "b,2\nTotal,2\nc,3\n",
        [*[("a", 1), ("Total", 5)] * 4, ("b", 2), ("Total", 2), ("c", 3)],
    ),
    "one, two, three": ("k,n\na,1\nb,2\nc,3\n", [("a", 1), ("b", 2), ("c", 3)]),
    "a word among prices": ("item,price\nTea,free\nJam,5\n", [("Tea", "free"), ("Jam", "5")]),
    "words among few numbers": ("k,a,b\nx,,absent\ny,5,6\n", [("x", None, "absent"), ("y", 5, "6")]),
    "an id with a letter": ("id,v\nA1,x\n2,y\n3,z\n", [("A1", "x"), ("2", "y"), ("3", "z")]),
    "a list of columns": ("name,type\nid,int\nname,text\n", [("id", "int"), ("name", "text")]),
    "letters under letters": ("a,b\nx,a\ny,b\n", [("x", "a"), ("y", "b")]),
    "a name as a placeholder": ("id,text\n1,text\n", [(1, "text")]),
    "numbered names": ("col1,col2\nval1,val2\n", [("val1", "val2")]),
    "a word that is the name": ("word\nword\nworld\n", [("word",), ("world",)]),
    "a gap above a sparse row": ("k,v\nAnn,hi\n\nBo,\n", [("Ann", "hi"), ("Bo", None)]),
    "a last row with gaps": ("k,n\na,1\nb,\n,7\n", [("a", 1), ("b", None), (None, 7)]),
    "records on sale": ("kind,n\nBooks,5\nFilms,7\nRecords,2\n", [("Books", 5), ("Films", 7), ("Records", 2)]),
    "empty rows at the end": (PLAIN + ",\n\n,\n", AB),
    "a blank line after a list": ("v\na\nb\n\n", [("a",), ("b",)]),
    "an empty line after each row": (PLAIN.replace("\n", "\n\n"), AB),
    "a separator after the only row": ("id,v\n1,a,\n", AB[:1]),
    "a header in a comment's clothes": ("# id,v\n1,a\n2,b\n", AB),
    "paths": ("id\tv\n1\tC:\\tmp\n", [(1, "C:\\tmp")]),
    "logins": ("id\tv\n1\tHQ\\tom\n2\tHQ\\ann\n", [(1, "HQ\\tom"), (2, "HQ\\ann")]),
    "a number one hit": ("title,n\n# 1 hit,3\n", [("# 1 hit", 3)]),
    "an address": ('id,v\n1,"Main St\nRome, IT"\n', [(1, "Main St\nRome, IT")]),
    "pandas' index": (",v\n1,a\n2,b\n", AB),
    "a name left out": ("a,,c\nx,y,z\nu,v,w\n", [("x", "y", "z"), ("u", "v", "w")]),
    "a space after each separator": ("id, v, w\n1, a, \n2, b, c\n", [(1, "a", None), (2, "b", "c")]),
    "columns of fixed width": ("id | v  \n1  | a  \n2  | b  \n", AB),
    "spaces before quotes": ('"id", "v"\n1, "a, b"\n2, " c "\n', [(1, "a, b"), (2, " c ")]),
    "one padded cell": ("id,v\n1, a \n2,b\n", [(1, " a "), (2, "b")]),
    "quotes around everything": ('"id","v"\n"1",""\n"2","b"\n', [(1, None), (2, "b")]),
    "quotes and spaces around everything": ('"id", "v"\n"1", ""\n"2", "b"\n', [(1, None), (2, "b")]),
    "quotes around text": ('"id","v"\n1,""\n2,\n', [(1, ""), (2, None)]),
    "quotes and a last separator": ('"id","v",\n"1","",\n"2","b",\n', [(1, None), (2, "b")]),
    "quotes around all but NULL": ('"id","v"\n"1",""\n"2",\n', [(1, ""), (2, None)]),
    "a sheet of notes": (workbook(note=[["Hello"]], s=[["id", "v"], *AB]), AB),
    "a table away from the corner": (workbook(s=[*[[]] * 70, [None, "id", "v"], *([None, *row] for row in AB)]), AB),
    "keys in two cases": ('[{"id": 1, "v": "a"}, {"ID": 2, "V ": "b"}]', AB),
    "keys that differ only in case": ('[{"x": 1, "X": 2}, {"X": 3}]', [(1, 2), (None, 3)]),
    "orders with their lines": ('{"id": 1, "total": 5, "items": [{"n": 2}]}\n' * 2, [(1, 5, [{"n": 2}])] * 2),
    "a row of quoted spaces": ('k,v\n" ",""\na,b\n', [(" ", ""), ("a", "b")]),
    "an object of nulls": ('{"a": 1}\n{"a": null}\n', [(1,), (None,)]),
}


@pytest.mark.parametrize("name", NO_NOTICE)
def test_no_false_alarm(cli, name):
    content, rows = NO_NOTICE[name]
    cli.init("t", content, "--strict", suffix="dat")
    assert cli.rows("t") == rows
    assert cli("replace t t.dat --strict --if-changed --json").json["status"] == "unchanged"


@pytest.mark.parametrize("content", ["n\n1\nn\n2\n", "n\n1\n2\n\n(2 rows affected)\n"])
def test_a_lone_column_has_strays_too(cli, content):
    assert "left out" in cli.init("t", content).err
    assert cli.rows("t") == [(1,), (2,)]


@pytest.mark.parametrize("kind", ["csv", "tsv", "json", "jsonl"])
def test_a_code_fence_is_left_out(cli, kind):
    assert "code fence" in cli.init("t", f"```{kind}\n{SAVE[kind]([NAMES, *ROWS]).strip()}\n```\n", suffix="txt").err
    assert cli.rows("t") == ROWS


def test_a_change_of_schema_takes_no_row_for_names(cli):
    cli.init("t", "k,v\nAnn,Oslo\n")
    for command, status in (("replace t - --allow-schema-change", 3), ("diff t -", 2)):
        cli.refused(command, "--no-header", stdin="Ann,Rome\nBo,Bern\n", code="schema-change", status=status)


def test_nameless_columns_are_numbered(cli):
    cli.init("t", ",a,,b,c,\n0,x,y,z,z,\n")
    assert list(cli.types("t")) == ["column1", "a", "column3", "b", "c"]
    cli("replace t -", stdin=",a,,b,c,\n1,x,,z,z,\n")
    assert cli.rows("t") == [(1, "x", None, "z", "z")]


@dataclass
class Refusal:
    content: str | bytes
    where: str
    cures: dict[str, list[tuple]]
    """The flags of each reading, as the message gives them, and its rows."""
    table: str | bytes | None = None
    """What the source was made from, if it exists."""
    given: str = ""


TEA_AND_JAM = [("Tea", 5), ("Jam", 7)]
SUMS = "item,n\nTea,5\nJam,7\n"
LONG, SUM = delimited([("item", "n"), *MANY], ","), sum(n for _, n in MANY)
REFUSALS = {
    **{
        f"{line} below many rows": Refusal(f"{LONG}{line}\n", "line 14", {"--skip-footer 1": MANY})
        for line in ("Total,5", "Total,999", "Total: all shops,5", "Average,6", f"All regions,{SUM}")
    },
    "a mean below a total": Refusal(SUMS + "Total,12\nMax,7\n", "line 5", {"--skip-footer 1": TEA_AND_JAM}),
    "a record before the rows": Refusal("H\t7\nD\t1\ta\n", "line 1", {"--skip-rows 1 --no-header": [("D", 1, "a")]}),
    "no header": Refusal("1,a\n2,b\n", "line 1", {"--no-header": AB, "--header": AB[1:]}),
    "no header, equal cells": Refusal("1,1\n2,3\n", "line 1", {"--no-header": [(1, 1), (2, 3)]}),
    "no header, but years": Refusal("2029,a\n2030,b\n", "line 1", {"--no-header": [(2029, "a"), (2030, "b")]}),
    "no header over addresses": Refusal(
        "a@x.test\nb@x.test\n", "line 1", {"--no-header": [("a@x.test",), ("b@x.test",)]}
    ),
    "no header over text": Refusal(
        "Ann,Rome\nBo,Bern\nCy,Rome\n",
        "line 1",
        {
            "--no-header": [("Ann", "Rome"), ("Bo", "Bern"), ("Cy", "Rome")],
            "--header": [("Bo", "Bern"), ("Cy", "Rome")],
        },
    ),
    "no header over codes": Refusal(
        workbook(s=[["Tea", "SKU-7"], ["Jam", "SKU-12"]]),
        "row 1",
        {"--no-header": [("Tea", "SKU-7"), ("Jam", "SKU-12")]},
    ),
    "no header, known text": Refusal(
        "Ann,Rome\nBo,Bern\n", "like a row", {"--no-header": [("Ann", "Rome"), ("Bo", "Bern")]}, "k,v\nAnn,Oslo\n"
    ),
    "no header, known table": Refusal("1,a\n2,b\n", "line 1", {"--no-header": AB}, "id,v\n9,z\n"),
    "no header in a sheet": Refusal(workbook(s=AB), "row 1", {"--no-header": AB, "--header": AB[1:]}),
    "no header to replace": Refusal("1,a\n2,b\n", "line 1", {"--no-header": AB}, "Nr,Wert\n9,z\n", "--columns id,v"),
    "another header to replace": Refusal(
        "p,q\nr,s\n",
        "line 1",
        {"--no-header": [("p", "q"), ("r", "s")], "--header": [("r", "s")]},
        "A,B\nx,y\n",
        "--columns a,b",
    ),
    "a title that is gone": Refusal(
        "1,a\n2,b\n",
        "line 1",
        {"--skip-rows 0": AB},
        "Sales\n9,z\n",
        "--no-header --skip-rows 1",
    ),
    "a title as wide": Refusal(
        "Sales,north\n" + PLAIN, "line 2", {"--skip-rows 1": AB, "--header": [("id", "v"), ("1", "a"), ("2", "b")]}
    ),
    "a sheet's title as wide": Refusal(
        workbook(s=[["Sales", "north"], ["id", "v"], *AB]), "row 2", {"--skip-rows 1": AB}
    ),
    "a comment as wide": Refusal("# sent,north\nk,v\na,b\n", "line 2", {"--skip-rows 1": [("a", "b")]}),
    "a title, or commas in a list": Refusal(
        "name\nSmith, J\nDoe, K\n",
        "line 2",
        {"--delimiter tab": [("Smith, J",), ("Doe, K",)], "--skip-rows 1": [("Doe", "K")]},
    ),
    "a statement": Refusal(
        'Account,Savings\nOpening,"1,200.00"\n\nMovements\nid,text,out,in\n1,CARD,4,\n,Bakery\n2,WAGE,,9\n,March\n',
        "line 5",
        {
            "--skip-rows 4 --pad-short-rows": [
                (1, "CARD", 4, None),
                (None, "Bakery", None, None),
                (2, "WAGE", None, 9),
                (None, "March", None, None),
            ]
        },
    ),
    "a short header": Refusal(
        "id,v\n1,a,x\n2,b,y\n", "1 name(s) short", {"--columns id,v,column3": [(1, "a", "x"), (2, "b", "y")]}
    ),
    "a short header over text": Refusal(
        "k,v\na,b,c\nd,e,f\n",
        "line 2",
        {"--header --columns k,v,column3": [tuple("abc"), tuple("def")], "--skip-rows 1": [tuple("def")]},
    ),
    "a repeated name": Refusal("v,v\n1,a\n2,b\n", "line 1", {"--columns v,v_2": AB}),
    "few names": Refusal(
        "list,\nk,v\na,b\n", "line 2", {"--skip-rows 1": [("a", "b")], "--header": [("k", "v"), ("a", "b")]}
    ),
    "a nameless column that fills late": Refusal(
        "id,\n" + "1,\n" * 60 + "2,b\n", "line 62", {"--columns id,column2": [(1, None)] * 60 + [(2, "b")]}
    ),
    "a header of two rows": Refusal(
        workbook(["B1:C1"], s=[["shop", "2030"], [None, "Q1", "Q2"], ["a", 1, 2]]),
        "row 2",
        {"--skip-rows 1 --columns shop,2030,column3": [("a", 1, 2)]},
    ),
    "a header of two rows over an id": Refusal(
        workbook(s=[["id", "Q1"], [None, "a", "b"], [1, 2, 3]]),
        "row 2",
        {"--skip-rows 1 --columns id,Q1,column3": [(1, 2, 3)]},
    ),
    "a row of units": Refusal(
        "id,kg\n,[kg]\n1,5\n2,6\n", "line 2", {"--skip-rows 1 --columns id,kg": [(1, 5), (2, 6)]}
    ),
    "a title over a list": Refusal("New staff\n\nname\nAnn\nBo\n", "line 3", {"--skip-rows 2": [("Ann",), ("Bo",)]}),
    "a title over no header": Refusal("Sales\n\n1,a\n2,b\n", "line 1", {"--skip-rows 2 --no-header": AB}),
    "a title over no rows": Refusal("Sales\n\nid,v\n", "line 1", {"--skip-rows 2": []}),
    "psql's rule": Refusal(" id | v \n----+---\n  1 | a\n  2 | b\n(2 rows)\n", "line 2", {"--rejects": AB}),
    "a total and a mean": Refusal(
        "k,v,n\na,x,5\nb,y,7\nTotal,,12\nAverage,,6\n", "line 5", {"--skip-footer 1": [("a", "x", 5), ("b", "y", 7)]}
    ),
    "a subtotal": Refusal(
        SUMS + "Subtotal,12\nOil,3\n",
        "line 4",
        {"--rejects": [*TEA_AND_JAM, ("Oil", 3)], "--skip-footer 0": [*TEA_AND_JAM, ("Subtotal", 12), ("Oil", 3)]},
    ),
    "subtotals and a total": Refusal(
        SUMS + "Food Total,12\nOil,3\nFuel Total,3\nGrand Total,15\n",
        "line 4",
        {"--rejects": [*TEA_AND_JAM, ("Oil", 3)]},
    ),
    "a total on top": Refusal("item,n\nTotal,12\nTea,5\nJam,7\n", "line 2", {"--rejects": TEA_AND_JAM}),
    "a bare sum": Refusal(
        SUMS + ",12\n", "line 4", {"--skip-footer 1": TEA_AND_JAM, "--skip-footer 0": [*TEA_AND_JAM, (None, 12)]}
    ),
    "a sum beside a mean": Refusal(
        "k,n,m\na,5,1\nb,7,7\nTotal,12,4\n", "line 4", {"--skip-footer 1": [("a", 5, 1), ("b", 7, 7)]}
    ),
    "a total that is no sum": Refusal("id,n\n1,5\n2,7\nTotal,99\n", "line 4", {"--skip-footer 1": [(1, 5), (2, 7)]}),
    "a total that counts": Refusal(PLAIN + "Total,2\n", "line 4", {"--skip-footer 1": AB}),
    "a count under text": Refusal(SUMS + "Total,2\n", "line 4", {"--skip-footer 1": TEA_AND_JAM}),
    "a total of zero": Refusal("k,n\na,5\nb,-5\nTotal,0\n", "line 4", {"--skip-footer 1": [("a", 5), ("b", -5)]}),
    "a total with a hyphen": Refusal(SUMS + "Grand-Total,12\n", "line 4", {"--skip-footer 1": TEA_AND_JAM}),
    "a subtotal after empty text": Refusal(
        'k,v,n\na,x,5\nb,y,7\n"",Subtotal,12\nc,z,3\n',
        "line 4",
        {"--rejects": [("a", "x", 5), ("b", "y", 7), ("c", "z", 3)]},
    ),
    "a product called Total": Refusal(
        SUMS + "Colgate Total,12\n",
        "line 4",
        {"--skip-footer 1": TEA_AND_JAM, "--skip-footer 0": [*TEA_AND_JAM, ("Colgate Total", 12)]},
    ),
    "the total of one row": Refusal("item,n\nTea,5\nTotal,5\n", "line 3", {"--skip-footer 1": TEA_AND_JAM[:1]}),
    "a total that is a little off": Refusal(
        SUMS + "Total,13\n",
        "line 4",
        {"--skip-footer 1": TEA_AND_JAM, "--skip-footer 0": [*TEA_AND_JAM, ("Total", 13)]},
    ),
    "a total that is far off": Refusal(SUMS + "TOTAL,99\n", "line 4", {"--skip-footer 1": TEA_AND_JAM}),
    "a label that the table lacks": Refusal(SUMS + "Total,99\n", "line 4", {"--skip-footer 1": TEA_AND_JAM}, SUMS),
    "a short last row": Refusal("k,v\na,1\nb\n", "line 3", {"--pad-short-rows": [("a", 1), ("b", None)]}),
    "a list beside notes": Refusal(
        workbook(staff=[["name"], ["Ann"], ["Bo"]], notes=[["by", "on"], ["us", "Monday"]]),
        "'staff', 'notes'",
        {"--sheet": [("Ann",), ("Bo",)]},
    ),
    "a wrong count": Refusal(PLAIN + "(5 rows)\n", "counts 5 row(s), but the file has 2", {"--skip-footer 1": AB}),
    "a footer": Refusal(PLAIN + "\nEnd of report\n", "line 5", {"--skip-footer 1": AB}),
    "a long footer": Refusal(PLAIN + "Rows: 2\n\nSent by us, with thanks, today", "line 4", {"--skip-footer 3": AB}),
    "notes below a sheet": Refusal(
        workbook(s=[["id", "v"], *AB, [], ["Source: us"], ["Page 1"]]), "row 5", {"--skip-footer 2": AB}
    ),
    "a footer that would be padded": Refusal(
        "k,v\na,1\n\nEnd\n", "line 4", {"--skip-footer 1": [("a", 1)]}, "k,v\nb\nc,2\n", "--pad-short-rows"
    ),
    "a footer as wide": Refusal(PLAIN + "Sent by us,today\n", "line 4", {"--skip-footer 1": AB}, PLAIN),
    "the usual footer is gone": Refusal(
        SUMS,
        "line 3",
        {"--skip-footer 0": TEA_AND_JAM, "--skip-footer 1 --forget-options": TEA_AND_JAM[:1]},
        "item,n\nOil,1\nSent,9\n",
        "--skip-footer 1",
    ),
    "a heading among rows": Refusal("id,v\n1,a\nSouth,\n2,b\n", "line 3", {"--rejects": AB}, PLAIN),
    "a comment among rows": Refusal("id,v\n1,a\n// swapped\n2,b\n", "line 3", {"--comment //": AB}),
    "a wide comment among rows": Refusal(
        "k,v\na,b\n# so,no\n", "line 3", {"--comment '#'": [("a", "b")], "--comment ''": [("a", "b"), ("# so", "no")]}
    ),
    "short rows": Refusal(
        "a,b,c\n1,x,x\n2,y\n3,z\n", "line 3", {"--pad-short-rows": [(1, "x", "x"), (2, "y", None), (3, "z", None)]}
    ),
    "a long row": Refusal("id,v\n1,a\n3,x,y\n2,b\n", "line 3", {"--rejects": AB}),
    "a line break without quotes": Refusal(
        "id,v,n\n1,long\ntext,6\n2,b,7\n",
        "line 2",
        {"--rejects": [(2, "b", 7)], "--pad-short-rows": [("1", "long", None), ("text", "6", None), ("2", "b", 7)]},
    ),
    "a quote swallows lines": Refusal(
        'id\tv\n1\t"Big\n2\t12"\n',
        "line 2",
        {"--quote none": [(1, '"Big'), (2, '12"')], "--quote double": [(1, "Big\n2\t12")]},
    ),
    "a quote swallows lines unevenly": Refusal(
        'a\tb\tc\n"x\t1\tp\ny\t2\tq"\n', "line 2", {"--quote none": [('"x', 1, "p"), ("y", 2, 'q"')]}
    ),
    "a value starts with a quote": Refusal('id\tv\n1\t"Red" Sea\n', "line 2", {"--quote none": [(1, '"Red" Sea')]}),
    "a lone quote": Refusal('id\tv\n1\t"a\n2\tb\n', "line 2", {"--quote none": [(1, '"a'), (2, "b")]}),
    "quotes again": Refusal('"id","v"\n"1","a"\n', "header", {"--quote double": AB[:1]}, PLAIN, "--quote none"),
    "spaces after quotes": Refusal('id,v\n1,"a"  \n2,b \n', "line 2", {"--trim": AB}),
    "escaped quotes": Refusal('id,v\n1,"a \\"b\\", c"\n', "line 2", {"--escape backslash": [(1, 'a "b", c')]}),
    "an escaped separator": Refusal("id,v\n1,a\\,b\n", "line 2", {"--escape backslash": [(1, "a,b")]}),
    "a database's dump": Refusal(
        "id\tv\n1\ta\\tb\n2\t\\N\n",
        "line 2",
        {"--escape backslash": [(1, "a\tb"), (2, None)], "--escape none": [(1, "a\\tb"), (2, "\\N")]},
    ),
    "a long separator": Refusal(
        "id~|~v\n1~|~a\n", "line 1", {"--delimiter '~|~'": AB[:1], "--delimiter '|'": [("1~", "~a")]}
    ),
    "a rare separator": Refusal("id::v\n1::a\n", "line 1", {"--delimiter ::": AB[:1], "--delimiter ,": [("1::a",)]}),
    "Hive's separator": Refusal("id\1v\n1\1a\n2\1b\n", "line 1", {"--delimiter '\\x01'": AB}),
    "a merged number": Refusal(
        workbook(["A2:A3"], s=[["id", "v"], [1, "a"], [None, "b"]]), "A2:A3", {"--fill-merged": [(1, "a"), (1, "b")]}
    ),
    "comments in JSON": Refusal(
        '{"id": 1, "v": "a"}\n  // so, "b\n{"id": 2, "v": "b"}', "line 2", {"--comment '//'": AB}
    ),
    "arrays with a header": Refusal('[["id", "v"], [1, "a"], [2, "b"]]', "line 1", {"--columns id,v": AB}),
    "a page and its rows": Refusal('[{"page": 1, "total": 1}, [{"n": 7}]]', "not an object", {"--records 1": [(7,)]}),
    "two arrays": Refusal(
        '{"a": [{"n": 1}], "in": {"b": [{"n": 2}]}}',
        "one object",
        {"--records a": [(1,)], "--records in.b": [(2,)], "--input-format jsonl": [([{"n": 1}], {"b": [{"n": 2}]})]},
    ),
    "pages": Refusal(
        '{"at": 7, "data": [{"n": 1}], "next": "/2"}{"at": 7, "data": [{"n": 2}], "next": null}',
        "series of pages",
        {"--records data": [(1,), (2,)], "--input-format jsonl": [(7, [{"n": 1}], "/2"), (7, [{"n": 2}], None)]},
    ),
    "bare pages": Refusal('{"data": [{"n": 1}]}\n{"data": [{"n": 2}]}\n', "pages", {"--records data": [(1,), (2,)]}),
    "an API's errors": Refusal(
        '{"data": [], "errors": [{"why": "no"}]}', "one object", {"--records errors": [("no",)]}
    ),
    "exchanged names": Refusal(
        parquet({"b": [3], "a": [4]}),
        "own header",
        {"--forget-options": [(3, 4)]},
        "a,b\n1,2\n",
        "--rename a=b --rename b=a",
    ),
}


@pytest.mark.parametrize(("name", "flags"), [(name, flags) for name, case in REFUSALS.items() for flags in case.cures])
def test_each_cure_gives_its_reading(cli, monkeypatch, name, flags):
    case = REFUSALS[name]
    if case.table:
        cli.init("t", case.table, case.given, "dat")
    command = f"replace t {write('night.dat', case.content)} --create"
    refusal = cli(command, status=None)
    assert refusal.status in (2, 3)
    assert case.where in str(refusal.error)
    assert flags in str(refusal.error)
    harmful = {"--allow-schema-change", "--pad-short-rows"} - set(" ".join(case.cures).split())
    assert [flag for flag in harmful if flag in refusal.err] == []
    with monkeypatch.context() as patch:
        for module in (csv_read, json_records):
            patch.setattr(module, "BLOCK_SIZE", 8)  # A block a row here, and one block below.
        cli(f"{command} {flags}", *{"--rejects": ["rejects.csv"], "--sheet": ["staff"]}.get(flags, []))
    assert cli.rows("t") == case.cures[flags]
    # The source remembers the cure, which does not get in the way of the tool's own output.
    cli("snapshot t -o out.csv")
    for again in ["out.csv"] if flags == "--rejects" else ["out.csv", "night.dat"]:
        assert cli(f"replace t {again} --if-changed --json").json["status"] == "unchanged"


@pytest.mark.parametrize("kind", SHEETS)
@pytest.mark.parametrize("between", [[EMPTY, ["Returns", None, None]], [["Returns", None, None]], [EMPTY], [[]]])
@pytest.mark.parametrize("order", [1, -1])
def test_a_second_table_is_not_read_as_rows(cli, kind, between, order):
    first = [("id", "v", "w"), *((number, "a", "x") for number in range(12))]
    second = [("no", "why", "by"), (7, "broken", "us")]
    first, second = ([row[::order] for row in table] for table in (first, second))
    file, cure = write(f"night.{kind}", SAVE[kind](first + between + second)), f"--skip-footer {len(between) + 2}"
    cli.refused(f"source init t {file}", "second table", cure, "--skip-footer 0", code="ambiguous-line", status=2)
    cli(f"source init t {file} {cure}")
    cli(f"replace t {file}")
    assert cli.rows("t") == first[1:]
    cli(f"source init whole {file} --skip-footer 0")
    assert cli.rows("whole")[-2] == second[0]


ODD_ROWS = [
    ("a", 1),
    (None, None),
    ("b", 2),
    ("Subtotal", 3),
    ("# c", None),
    ("\\N", 4),
    ("Total", 10),
    (None, 20),
    (None, None),
    (None, None),
]


@pytest.mark.parametrize("kind", ["csv", "tsv", "json", "jsonl"])
@pytest.mark.parametrize("count", range(2, len(ODD_ROWS) + 1, 2))
def test_a_line_that_the_table_has_is_a_row(cli, kind, count):
    rows = ODD_ROWS[: count - (count == 8)]
    Project(".").init("t", pa.table(list(zip(*rows, strict=True)), names=["k", "n"]))
    cli(f"snapshot t -o t.{kind}")
    cli(f"replace t t.{kind} --strict")
    assert cli.rows("t") == rows
    cli(f"diff t t.{kind}")


@pytest.mark.parametrize(
    ("columns", "content", "rows"),
    [
        ({"k": ["k", "x"], "v": ["v", "y"]}, "k,v\nk,v\nx,y\n", [("k", "v"), ("x", "y")]),
        ({"v": ["a", "(1 row)"]}, "v\na\n(1 row)\n", [("a",), ("(1 row)",)]),
        ({"v": ["a", None]}, "v\na\n\n\n\n", [("a",), (None,)]),
        ({"k": [None, "a"], "n": [None, 1]}, "k,n\n,\na,1\n,\n", [(None, None), ("a", 1)]),
        ({"k": ["a", "Total"], "n": [1, 1]}, "k,n\na,2\nb,3\nTotal,5\n", [("a", 2), ("b", 3)]),
        ({"id": [1, 2], "v": [" a", " b"]}, "id, v\n1, a\n2, c\n", [(1, " a"), (2, " c")]),
        ({"id": [1], "v": [""]}, '"id","v"\n"1",""\n', [(1, "")]),
        ({"id": [1, None], "ID": [None, 2]}, '[{"id": 1}, {"ID": 2}]', [(1, None), (None, 2)]),
        (
            {"k": ["a", None], "n": [1, 2]},
            workbook(["A2:A3"], s=[["k", "n"], ["a", 1], [None, 2]]),
            [("a", 1), (None, 2)],
        ),
        (
            {"n": [1, None], "k": ["a", "b"]},
            workbook(["A2:A3"], s=[["n", "k"], [1, "a"], [None, "b"]]),
            [(1, "a"), (None, "b")],
        ),
    ],
    ids=range(10),
)
def test_a_table_that_holds_a_file_as_it_is_written_keeps_doing_so(cli, columns, content, rows):
    Project(".").init("t", pa.table(columns))
    cli("replace t -", stdin=content)
    assert cli.rows("t") == rows


def test_rows_inside_a_document(cli):
    document = {"tags": ["x"], "data": {"n": "]", "items": [{"id": n, "v": v} for n, v in AB]}, "errors": []}
    assert "--records data.items" in cli.init("t", json.dumps(document), suffix="json").err
    assert cli.rows("t") == AB
    cli("replace t t.json --strict")
    cli.init("plain", PLAIN)
    cli.refused("replace plain -", "--allow-empty", stdin='{"data": []}')
    cli.refused("replace t -", "--records data.items", stdin='{"errors": [{"id": 1, "v": "a"}]}', status=2)


@pytest.mark.parametrize(
    "content",
    [",".join(f"c{n}" for n in range(count)) + "\n" for count in (10_001, 200_000)]
    + ["a,b\n1,2\n" + "," * count + "x\n3,4\n" for count in (20_000, 5_000_000)]
    + [parquet({f"c{n}": pa.nulls(0) for n in range(10_001)})],
    ids=["header", "long header", "row", "long row", "parquet"],
)
def test_the_limit_on_columns(cli, content):
    cli.refused("source init t -", "limit of 10,000 columns", stdin=content, status=2)


def test_one_encoding_a_file(cli):
    refusal = cli.refused("source init t -", "line 2", "--encoding", stdin="v\nPřerov\n".encode("cp1250"), status=2)
    assert "1252" not in refusal.err
    cli.init("t", "v\nPřerov\n".encode("cp1250"), "--encoding cp1250")
    for encoding in ("cp1250", "utf-8", "utf-16"):
        cli("replace t -", stdin="v\nDěčín\n".encode(encoding))
        assert cli.rows("t") == [("Děčín",)]
    cli.refused("replace t - --encoding cp1250", "would garble", stdin="v\nDěčín\n", status=2)
    cli.refused("replace t -", "line 3", "not cp1250", stdin=b"v\na\n\x81\n", status=2)
