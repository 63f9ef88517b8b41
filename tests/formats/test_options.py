"""The read options, and what a source remembers of them."""

import csv
import datetime
import io
import tempfile
from contextlib import chdir
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sverify_cli import Guards, Project, ReadOptions, Refused
from tests.formats.made import parquet, workbook, zipped
from tests.support import Cli, store_files, write

DAY, MOMENT = datetime.date, datetime.datetime
AB = [(1, "a"), (2, "b")]
PAGE = '{"meta": {"items": 1}, "data": {"items": [%s]}, "n": [1]}'


@pytest.mark.parametrize(
    ("content", "options", "rows"),
    [
        ("id,v\n1,a,\n2,b,\n", "", AB),
        ("id,v,\n1,a\n2,b\n", "", AB),
        ("id§v\n1§a\n2§b\n", "--delimiter §", AB),
        ('id||v\n1||"a||b"\n2||a|b\n', "--delimiter '||'", [(1, "a||b"), (2, "a|b")]),
        (" id   v\n  1   a\n  2   b\n", "--delimiter space --trim", AB),
        ('id,v\n1,"a\n# b"\n#\n', "--comment '#'", [(1, "a\n# b")]),
        ("# x\n" * 99 + "id;v\r\n1;a\r\n2;b\r\n# x", "--comment '#'", AB),
        ("id,v\n1,a\n2,b\n\nEnd\n\n", "--skip-footer 2", AB),
        ("Title\n1;a\n2;b\nEnd, at last\n", "--skip-rows 1 --no-header --skip-footer 1", AB),
        ("id\tv\n1\ta\\\nb\n", "--escape backslash", [(1, "a\nb")]),
        ("id,v\n1,a\n2,b,c\n", "--columns id,v,x --pad-short-rows --drop x", AB),
        ("1,x,a\n2,y,b\n", "--no-header --drop column2", AB),
        (workbook(s=[["id", "v"], [1, " a "], ["# x"], [2, "b"]]), "--comment '#' --trim", AB),
        (parquet({"x": [1, 2], "y": ["a", "b"], "z": [0, 0]}), "--columns id,v,z --drop z", AB),
        (PAGE % '{"id": 1, "v": "a"}' + PAGE % "" + PAGE % '{"id": 2, "v": "b"}', "--records data.items", AB),
        ('[["Nr", "Wert"], [1, "a"], [2, "b"]]', "--columns id,v --skip-rows 1", AB),
        ('{"odata.value": [{"id": 1, "v": "a"}]}', "--records odata.value", AB[:1]),
        ('v\n"1 200.50"\n-$3\nUSD 4\n$(5)\n\u22126\n', "--money v", [(Decimal("1200.5"),), (-3,), (4,), (-5,), (-6,)]),
        ('v\n ₹ -  \n"₹1,20,000.50"\n', "--money v", [(0,), (Decimal("120000.5"),)]),
        ("v;p\n1.200,50 €;7,5%\n3 €;1%\n", "--money v --percent p", [(Decimal("1200.5"), 0.075), (3, 0.01)]),
        (
            "a,b\n01/02/2030,01/02/2030 10:05\n",
            "--date-format %m/%d/%Y --date-format '%m/%d/%Y %H:%M'",
            [(DAY(2030, 1, 2), MOMENT(2030, 1, 2, 10, 5))],
        ),
        (
            "a\n01.02.2030\n2 Feb 2030\n",
            "--date-format %d.%m.%Y --date-format '%d %b %Y'",
            [(DAY(2030, 2, 1),), (DAY(2030, 2, 2),)],
        ),
        (
            "a,b\n01/02/2030,01/02/2030\n13/02/2030,02/13/2030\n",
            "--date-format %m/%d/%Y --date-format %d/%m/%Y",
            [(DAY(2030, 2, 1), DAY(2030, 1, 2)), (DAY(2030, 2, 13), DAY(2030, 2, 13))],
        ),
        ("n,a\n45376,45376.75\n", "--date-format excel --type a=timestamp", [(45376, MOMENT(2024, 3, 25, 18))]),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("--") else "",
)
def test_rows(cli, content, options, rows):
    cli.init("t", content, options, suffix="dat")
    assert cli.rows("t") == rows
    assert cli("replace t t.dat --if-changed --json").json["status"] == "unchanged"


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ("id,v\n1,Smith, J,\n2,b\n", "", ["line 2", "4 field(s)"]),
        ("a,b\n1,2\n", "--columns a", ["--columns names 1"]),
        ("a,b\n1,2\n", "--columns a,a", ["repeated"]),
        ("a,b\n1,2\n", "--rename a=b", ["both 'a', 'b'"]),
        ("a,b\n1,2\n", "--rename a", ["Company=name"]),
        ("a,b\n1,2\n", "--drop a,b", ["no column"]),
        ("a,b\n1,2\n", "--money c", ["--money", "'c'"]),
        ("a,b\n1,2\n", "--delimiter tabs", ["--delimiter"]),
        ("a,b\n1,2\n", "--max-rejects 1", ["--rejects"]),
        ("a\n12%\n12\n", "--percent a", ["line 3", "percent sign"]),
        *((f"a\n$1\n{cell}\n", "--money a", ["line 3"]) for cell in ("5 CR", "(-5)", "5¢", "$", "1-2")),
        ('[["v", "id"], ["a", 1]]', "--columns id,v", ["--columns v,id"]),
        ("a\n45377.5\n", "--date-format excel --type a=date", ["--type a=timestamp"]),
        (PAGE % "", "--records data.item", ["The keys there are 'items'"]),
        (PAGE % "", "--records data", ["not an array"]),
        ((PAGE % '{"a": 1}')[:-1], "--records data.items", ["cut off"]),
        (PAGE.replace("[1]", "[1,]") % '{"a": 1}', "--records data.items", ["not valid JSON"]),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("--") else "",
)
def test_refusals(cli, content, options, words):
    cli.refused(f"source init t {write('t.dat', content)} {options}", *words, status=2)


def test_doubtful_values_are_not_guessed(cli):
    cli.refused("source init t - --columns a,b", "--no-header", stdin="1,x\n2,y\n", status=2)
    formats = "--date-format %m/%d/%Y --date-format %d/%m/%Y"
    cli.refused(f"source init t - {formats} --type a=date", "two of the formats", stdin="a\n01/02/2030\n")
    cli.init("fuel", "a\n1.200 €\n", "--money a --strict --type 'a=decimal(38,3)'")
    cli.init("mixed", "a\n$1\n€1\n", "--money a --strict --type a=string")
    for name in ("fuel", "mixed"):
        cli(f"replace {name} {name}.csv --strict")
    assert (cli.rows("fuel"), cli.rows("mixed")) == ([(Decimal("1.2"),)], [("$1",), ("€1",)])
    cli.refused("source init t - --date-format excel --strict", "--type COLUMN=date", stdin="a\n45376\n")


cell = st.text('ab ,|~"\\\n\r\t#Né', min_size=1, max_size=5)


@given(st.lists(st.tuples(cell, cell), min_size=1, max_size=4), st.sampled_from([",", "\t"]), st.booleans())
def test_escapes_as_pythons_writer_makes_them(rows, delimiter, quotes):
    text = io.StringIO()
    quoting = csv.QUOTE_ALL if quotes else csv.QUOTE_NONE
    writer = csv.writer(text, delimiter=delimiter, escapechar="\\", doublequote=False, quoting=quoting)
    writer.writerows([("a", "b", "c"), *((*row, "x") for row in rows)])
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        cli = Cli()
        cli.init("t", text.getvalue(), "--escape backslash --all-text")
        assert cli.rows("t") == [(*row, "x") for row in rows]


@pytest.mark.parametrize("options", ["--escape backslash --quote none --trim --comment '#'", "--escape backslash"])
@given(st.lists(st.tuples(cell, cell), min_size=1, max_size=4), st.sampled_from(["csv", "tsv"]))
def test_a_remembered_dialect_does_not_misread_our_own_output(cli, options, rows, kind):
    if not store_files():
        cli.init("t", "a\tb\nx\ty\n", options)
    Project(".").replace("t", pa.table(list(zip(*rows, strict=True)), names=["a", "b"]))
    cli(f"snapshot t -o out.{kind}")
    assert cli(f"replace t out.{kind} --if-changed --json").json["status"] == "unchanged"


def test_a_remembered_footer_never_takes_a_row(cli):
    cli.init("t", "v,n\na,1\nSent 2030,1\n", "--skip-footer 1")
    cli("replace t - --strict", stdin="v,n\na,1\nb,2\nSent 2031,3\n")
    assert cli.rows("t") == [("a", 1), ("b", 2)]
    for again in ("", "--skip-footer 1"):
        cli.refused(f"replace t - {again}", "--skip-footer 0", stdin="v,n\na,1\nc,3\n", code="ambiguous-line", status=2)
    cli("replace t -", stdin=cli("snapshot t").out)
    assert cli.rows("t") == [("a", 1), ("b", 2)]
    cli("replace t t.csv --skip-footer 0")
    assert cli("source show t --json").json["read_options"]["skip_footer"] == 0


def test_a_remembered_footer_hides_no_loss(cli):
    cli.init("t", "v,n\na,1\nRows,1\nEnd\n", "--skip-footer 2")
    assert "footer of 1 line(s)" in cli("replace t -", stdin="v,n\na,1\nb,2\nEnd").err
    assert cli.rows("t") == [("a", 1), ("b", 2)]
    cli.refused("replace t -", "cut off", stdin="v,n\na,1\nb,2\nc", status=2)


@pytest.mark.parametrize("footer", ["End of report", "2 lines"])
@pytest.mark.parametrize("last", ["5,Smith, J,6", "3,c", "5;e;6"])
def test_a_remembered_footer_takes_no_broken_row(cli, footer, last):
    cli.init("t", f"id,name,qty\n1,a,2\n2,b,3\n{footer}\n", "--key id --skip-footer 1")
    cli("replace t t.csv --strict")
    night = write("night.csv", f"id,name,qty\n4,d,2\n{last}\n")
    for command in ("apply t --upsert", "replace t", "diff t"):
        cli.refused(f"{command} {night}", "line 3", code="unreadable-input", status=2)


def test_a_remembered_footer_takes_no_row_after_a_blank_line(cli):
    cli.init("t", "id,v\n1,a\n\nEnd\n", "--skip-footer 2")
    cli("replace t t.csv --strict")
    cli("replace t -", stdin="id,v\n1,a\n\n2,b\n")
    assert cli.rows("t") == AB


def test_a_new_footer_is_refused_until_it_is_named(cli):
    cli.init("t", "id,v\n1,a\nEnd\n", "--skip-footer 1")
    night = write("night.csv", "id,v\n1,a\n2,b\nSent by us\n")
    cli.refused(f"replace t {night}", "--skip-footer 1", status=2)
    cli(f"replace t {night} --skip-footer 1")
    assert cli.rows("t") == AB


def test_a_document_without_the_remembered_records(cli):
    cli.init("t", '{"data": [{"id": 1, "status": "open"}]}', "--records data --fill-missing", suffix="json")
    cli.refused("replace t -", "--records data", stdin='{"status": "error"}', status=2)


def test_remembered_names_do_not_follow_moved_columns(cli):
    cli.init("t", "Nr,Menge\n1,2\n", "--columns id,qty")
    for flags, header in (("", "Menge,Nr"), ("", "Menge,No"), ("--columns id,qty", "Menge,Nr")):
        cli.refused(f"replace t - {flags}", "have moved", stdin=f"{header}\n2,1\n", status=2)
    parts = zipped({"a.csv": "Nr,Menge\n1,2\n", "b.csv": "Menge,Nr\n4,3\n"})
    cli.refused("source init u - --columns id,qty", "b.csv", "have moved", stdin=parts, status=2)
    assert cli("replace t - --columns qty,id --dry-run --json", stdin="Menge,Nr\n2,1\n").json["inserted"] == 0
    assert "named in order" in cli("replace t -", stdin="Nr,Anzahl\n3,4\n").err
    cli("replace t -", stdin="qty,id\n6,5\n")
    assert cli.rows("t") == [(5, 6)]


def test_a_header_that_flips_makes_no_change(cli):
    cli.init("t", "id,Security\n1,a\n", "--rename Company=Security --drop note")
    for header, row in (("id,Company", "1,a"), ("note,id,Security", "x,1,a"), ("ID,company", "1,a")):
        assert cli("replace t - --if-changed --json", stdin=f"{header}\n{row}\n").json["status"] == "unchanged"


def test_what_is_remembered(cli):
    def remembered(options):
        cli(f"replace t - --create --forget-options {options}", stdin="a\n2030-01-01\n")
        return cli("source show t --json").json["read_options"]

    assert remembered("--date-format %d/%m/%Y") == {"date_format": "%d/%m/%Y"}
    assert remembered("--date-format excel") == {"date_format": "excel"}
    assert remembered("--encoding latin-1") == {"encoding": "latin-1"}
    assert remembered("--strict --rejects r.csv --max-rejects 1 --allow-new-columns") == {}


@pytest.mark.parametrize(
    "later",
    ["id,x\n1,1\n", "id,v,x\n1.5,a,1\n", parquet({"id": ["a"], "v": ["a"], "x": [1]})],
    ids=["a loss", "a retype", "a typed retype"],
)
def test_allow_new_columns_allows_nothing_else(cli, later):
    cli.init("t", "id,v\n1,a\n")
    cli.refused("replace t - --allow-new-columns", stdin=later)


@pytest.mark.parametrize("flag", ["--allow-new-columns", "--allow-schema-change"])
def test_a_new_nested_key_changes_only_its_row(cli, flag):
    cli.init("t", '{"id":1,"o":{"a":1}}\n{"id":2,"o":{"a":3}}\n', suffix="jsonl")
    result = cli(f"replace t - {flag} --json", stdin='{"id":1,"o":{"a":1,"c":9}}\n{"id":2,"o":{"a":3}}\n').json
    assert (result["inserted"], result["deleted"]) == (1, 1)
    changed = cli("changes t --since 0 --format json").json
    assert [row["o"] for row in changed] == [{"a": 1, "c": None}, {"a": 1, "c": 9}]


def test_in_python(cli):
    project = Project(".")
    parts = [write("a.csv", "1,a\nx\n"), write("b.csv", "2,b\n")]
    project.init("t", parts, options=ReadOptions(no_header=True, columns=["id", "v"], rejects="r.csv"))
    assert cli.rows("t") == AB
    grow, renaming = Guards(allow_new_columns=True), ReadOptions(rename={"value": "v"})
    project.replace("t", pa.table({"value": ["a"], "o": [{"k": 1}], "id": [1]}), guards=grow, options=renaming)
    project.replace("t", pa.table({"id": [1], "v": ["a"], "o": [{"j": 2, "k": 1}]}), guards=grow)
    assert cli.rows("t") == [(1, "a", {"k": 1, "j": 2})]
    with pytest.raises(Refused, match="lacks 'o'"):
        project.replace("t", pa.table({"id": [1], "v": ["a"]}), guards=grow)
    with pytest.raises(Refused, match="--strict"):
        project.init("u", write("u.csv", "Title\n\na,b\n3,4\n"), guards=Guards(strict=True))
