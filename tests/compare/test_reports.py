"""Markdown, HTML and xlsx, each read by a parser that is not ours."""

import datetime as dt
import re
from decimal import Decimal
from html.parser import HTMLParser
from pathlib import Path

import openpyxl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from markdown_it import MarkdownIt

from sverify_cli import Project, Refused
from sverify_cli.reports import xlsx
from tests import strategies
from tests.support import write

LIVELY = [
    *("<script>x</script>", "</td><b>", "<r><t>x</t></r>", "[a](b)", "![a](b)", "www.example.invalid", "&amp;"),
    *("@someone", "#1", ":smile:", "$x$", "*a*", "a|b", "a\\|b", "a\\", "`", "``a`", "=1+1", "{=1}", "_x0041_"),
]
OLD = "id,name,amount,due\n1,Ann,30,2030-01-02\n2,Bob,5,2030-01-03\n"
NEW = "id,name,amount,due\n2,Bob,6.5,2030-01-03\n3,Cy,,2030-01-04\n"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.rows, self._open = set(), [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self._open += [tag] * (tag not in ("meta", "input"))
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        self.texts.append((self._open[-1] if self._open else "", data))
        if {"td", "th"} & set(self._open):
            self.rows[-1][-1] += data


def page(form, text):
    return Page(MarkdownIt().enable(["table", "strikethrough"]).render(text) if form == "markdown" else text)


@pytest.fixture
def files(cli):
    write("a.csv", OLD)
    write("b.csv", NEW)
    return cli


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_a_change(files, form):
    text = files(f"diff a.csv b.csv --key id --format {form}", status=1).out
    assert text.index("1 added, 1 updated, 1 removed") < text.index("amount")
    shown = page(form, text)
    updated = ["2", "5.0 → 6.5"] if form == "markdown" else ["2", "Bob", "5.0 → 6.5", "2030-01-03"]
    for row in (["amount", "1"], updated, ["1", "Ann", "30.0", "2030-01-02"], ["3", "Cy", "NULL", "2030-01-04"]):
        assert row in [list(filter(None, each)) for each in shown.rows]
    assert {("s", "5.0"), ("del", "5.0")} & set(shown.texts)
    brief = files(f"diff a.csv b.csv --key id --format {form} --stat", status=1).out
    assert ("1 updated" in brief, "Ann" in brief) == (True, False)


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_users_text_stays_text(cli, form):
    def rendered(texts):
        name, old, new = texts[0], [f"{text}." for text in texts], texts
        sides = [pa.table({name: range(len(texts)), "v": values}) for values in (old, new)]
        sides[1] = sides[1].append_column(texts[1], [new])
        Project().diff(*sides, key=[name]).write("r", format=form)
        return page(form, Path("r").read_text())

    shown = rendered(LIVELY)
    assert shown.tags == rendered([f"word{n}" for n in range(len(LIVELY))]).tags
    assert shown.rows[-len(LIVELY) :] == [[str(n), f"{v}. → {v}", f"NULL → {v}"] for n, v in enumerate(LIVELY)]
    if form == "markdown":  # GitHub leaves only code alone.
        assert [text for tag, text in shown.texts if tag != "code" and re.search("[@#$<]|www|smile", text)] == []
    else:
        assert not shown.tags & {"script", "link", "img", "a"}


@pytest.mark.parametrize("form", ["markdown", "html"])
def test_what_cannot_be_seen_is_shown(cli, form):
    Project().init("t", pa.table({"v": ["a\nb", "a\xa0b", " a", "", "NULL", None, "\u202ea"]}))
    rows = page(form, cli(f"snapshot t --format {form}").out).rows
    assert rows[1:] == [[r"a\nb"], [r"a\xa0b"], ['" a"'], ['""'], ['"NULL"'], ["NULL"], [r"\u202ea"]]


@pytest.mark.parametrize("form", ["markdown", "html", "table"])
def test_values_that_look_alike_are_told_apart(cli, form):
    write("a.csv", 'id,v\n1,\xe9\n2,ab\n3,"a\nb"\n4,\xe9\n')
    write("b.csv", "id,v\n1,e\u0301\n2,a\u200db\n3,a\\nb\n4,\xe8\n")
    text = cli(f"diff a.csv b.csv --key id --format {form}", status=1).out
    shown = text if form == "table" else str.join("\n", (row[-1] for row in page(form, text).rows))
    for change in (r"\xe9 → e\u0301", r"ab → a\u200db", r"a\nb → a\\nb", "é → è"):
        assert change in shown


@pytest.mark.parametrize(("rows", "columns", "length"), [(300, 2, 1), (120, 60, 200), (2, 600, 5)])
def test_markdown_fits_a_comment_and_counts_what_it_leaves_out(cli, rows, columns, length):
    def side(first, letter):
        return pa.table(
            {"id": range(first, first + 2 * rows)} | {f"c{n}": [letter * length] * 2 * rows for n in range(columns)}
        )

    Project().diff(side(0, "é"), side(rows, "界"), key="id").write("r.md")
    assert Path("r.md").stat().st_size <= 60_000
    sections = re.split(r"\*\*[\d,]+ rows \w+\*\*", Path("r.md").read_text())[1:]
    assert len(sections) == 3
    for section in sections:
        left_out = re.search(r"(\d+) more row", section)
        assert len(page("markdown", section).rows[1:]) + int(left_out[1] if left_out else 0) == rows
        assert (f"{columns - 49} more column(s)" in section) == (columns > 50)


def test_a_report_says_what_is_unpaired_or_dropped(files):
    write("b.csv", NEW + "2,Rob,1,\n")
    text = files("diff a.csv b.csv --key id --drop due --format markdown", status=1).out
    assert ("key repeats" in text, "Dropped: `due`" in text) == (True, True)


def test_markdown_that_may_leave_out_the_changed_column_suggests_a_key(cli):
    Project().diff(*(pa.table({f"c{n}": [last * (n == 60)] for n in range(61)}) for last in (1, 2))).write("r.md")
    assert "--key" in Path("r.md").read_text()


def test_a_long_page_says_what_it_leaves_out(cli):
    text = cli("query 'FROM range(5003)' --format html").out
    assert (text.count("<tr>"), "3 more row(s) left out" in text) == (5001, True)


@pytest.mark.parametrize("extension", ["md", "html", "xlsx"])
@pytest.mark.parametrize("command", ["snapshot orders", "history orders", "changes orders --since start"])
def test_every_command_has_reports(orders, command, extension):
    orders(f"{command} -o r.{extension}")
    first = Path(f"r.{extension}").read_bytes()
    if extension == "xlsx":
        assert 30 in [cell.value for cell in openpyxl.load_workbook("r.xlsx").active[2]]
    else:
        assert "30" in page("markdown" if extension == "md" else "html", first.decode()).rows[1]
    orders(f"{command} -o r.{extension}")
    assert Path(f"r.{extension}").read_bytes() == first


def test_a_workbook_marks_what_changed(files):
    assert files("diff a.csv b.csv --key id -o r.xlsx", status=1).err == ""
    book = openpyxl.load_workbook("r.xlsx")
    sheet = book["rows"]
    assert sheet.freeze_panes == "A2"
    assert [cell.value for cell in sheet[4]] == ["update_after", 2, "Bob", 6.5, dt.datetime(2030, 1, 3)]
    marked = {cell.coordinate: cell.font.b for row in sheet[3:4] for cell in row if cell.font.b or cell.font.strike}
    assert marked == {"D3": False, "D4": True}
    assert {("Result", "1 added, 1 updated, 1 removed"), ("amount", 1)} <= set(book["summary"].values)


@pytest.mark.parametrize(
    ("kind", "native", "texts"),
    [
        (pa.int64(), [-(10**15) + 1, 0], {10**15 + 1: "1000000000000001"}),
        (pa.float64(), [0.1, 1e300], {0.1 + 0.2: "0.30000000000000004", float("inf"): "inf", 5e-324: "5e-324"}),
        (pa.decimal128(38, 2), [Decimal("1.50")], {Decimal("1234567890123456.78"): "1234567890123456.78"}),
        (pa.date32(), [dt.date(1900, 3, 1), dt.date(9999, 12, 31)], {dt.date(1900, 2, 28): "1900-02-28"}),
        (
            pa.timestamp("us"),
            [dt.datetime(2030, 1, 2), dt.datetime(1960, 1, 2, 23, 59, 59, 999000)],
            {dt.datetime(2030, 1, 2, 0, 0, 0, 1): "2030-01-02T00:00:00.000001"},
        ),
        (pa.timestamp("us", "UTC"), [], {dt.datetime(2030, 1, 2, tzinfo=dt.UTC): "2030-01-02T00:00:00Z"}),
        (pa.bool_(), [True, False], {}),
        (pa.string(), [], {text: text for text in [*LIVELY[:-1], "00742", " a\nb "]}),
    ],
    ids=str,
)
def test_what_excel_would_round_or_run_is_text(cli, kind, native, texts):
    Project().init("t", pa.table({"=v": pa.array([*native, *texts], kind)}))
    assert cli("snapshot t -o t.xlsx").err == ""
    cells = openpyxl.load_workbook("t.xlsx").active["A"]
    values = [cell.value.date() if kind == pa.date32() and cell.is_date else cell.value for cell in cells]
    assert values == ["=v", *native, *texts.values()]
    assert not any(cell.data_type == "f" or cell.hyperlink for cell in cells)
    cli("source init back t.xlsx")
    assert cli.digest("back") == cli.digest("t")


def test_a_workbook_says_how_to_get_its_types_back(cli):
    Project().init("t", pa.table({"zip": ["742"]}))
    advice = re.search(r"(--type \S+)\.", cli("snapshot t -o t.xlsx").err)[1]
    cli(f"source init back t.xlsx {advice}")
    assert cli.digest("back") == cli.digest("t")


@pytest.mark.parametrize(
    ("values", "words"), [(["", "a"], "row 2, column 'v', \"\" becomes null"), (["a", None], "1 of")]
)
def test_a_workbook_says_what_it_loses(cli, values, words):
    Project().init("t", pa.table({"v": values}))
    assert words in cli("snapshot t -o t.xlsx").err


@settings(max_examples=settings().max_examples // 3)
@pytest.mark.slow
@given(strategies.tables)
def test_any_workbook_reads_back_or_says_why_not(cli, tmp_path_factory, table):
    project = Project(directory := tmp_path_factory.mktemp("project"))
    digest, file = project.init("t", table).digest, directory / "t.xlsx"
    told = cli(f"snapshot t -o {file} --project {directory}").err
    if "does not read back" not in told:
        assert project.replace("t", file).digest == digest
    if not told:
        assert project.init("back", file).digest == digest


def test_what_a_sheet_cannot_hold_is_refused(cli):
    write("r.xlsx", "old")
    cli.refused(f"query 'FROM range({xlsx.MOST_ROWS + 1})' -o r.xlsx", "1,048,575 rows", "Parquet", code="too-large")
    with pytest.raises(Refused, match="Excel would cut"):
        Project().query("SELECT repeat('😀', 16384) AS v").write("r.xlsx")
    cli.refused("query 'SELECT 1' -o r.xlsm", ".xlsx", code="usage", status=2)
    assert Path("r.xlsx").read_text() == "old"
