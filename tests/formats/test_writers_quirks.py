"""What Spark, pandas, spreadsheets and printf do to values."""

import datetime
import json
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sverify_cli.formats import xlsx
from tests.formats.made import parquet, with_sheet_xml, workbook
from tests.support import write

DAY, MOMENT = datetime.date, datetime.datetime


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        (MOMENT(9999, 12, 31), "timestamp[us]"),
        (MOMENT(1, 1, 1, 0, 0, 0, 5), "timestamp[us]"),
        ([{"at": MOMENT(9999, 12, 31)}], 'list<struct<"at":timestamp[us]>>'),
        (MOMENT(2030, 1, 1), "timestamp[ns]"),
    ],
)
@pytest.mark.parametrize("store_schema", [False, True])
def test_int96(cli, value, kind, store_schema):
    cli.init("t", parquet({"v": [None, value]}, use_deprecated_int96_timestamps=True, store_schema=store_schema))
    assert (cli.rows("t"), cli.types("t")["v"]) == ([(None,), (value,)], kind)


def test_int96_is_the_same_for_a_contract(orders):
    write("t.parquet", parquet({"v": [MOMENT(9999, 12, 31)]}, use_deprecated_int96_timestamps=True))
    orders(
        "contract record t.parquet --view v --plan orders.csv --source orders --ensure", "date_part('year', v) > 9000"
    )


def test_int96_that_no_type_holds(cli):
    columns = {"a": [MOMENT(9999, 12, 31)], "b": pa.array([1], pa.timestamp("ns"))}
    content = parquet(columns, use_deprecated_int96_timestamps=True, store_schema=False)
    cli.refused("source init t -", "no type holds both", stdin=content, status=2)


def test_a_named_range_index(cli):
    def frame(name, stop):
        index = {"kind": "range", "name": name, "start": 10, "stop": stop, "step": 5}
        return parquet({"v": ["a", "b"]}, {"pandas": json.dumps({"index_columns": [index]})})

    cli.init("t", frame("id", 20))
    assert cli.rows("t") == [("a", 10), ("b", 15)]
    cli("snapshot t -o out.parquet")
    assert b"pandas" not in (pq.read_schema("out.parquet").metadata or {})
    for name, content in (("nameless", frame(None, 20)), ("stale", frame("id", 50))):
        cli.init(name, content)
        assert cli.rows(name) == [("a",), ("b",)]
    cli.refused("replace stale t.csv", "--allow-new-columns", "--drop id", code="schema-change")
    cli("replace stale t.csv --drop id")
    assert cli.digest("stale") == cli.digest("nameless")
    cli("replace stale t.csv --allow-new-columns --forget-options")
    assert cli.digest("stale") == cli.digest("t")


@pytest.mark.parametrize(
    ("frequency", "count", "value"),
    [("M", 648, DAY(2024, 1, 1)), ("Q-DEC", -1, DAY(1969, 10, 1)), ("D", 1, DAY(1970, 1, 2)), ("W-SUN", 5, 5)],
)
def test_periods(cli, frequency, count, value):
    notes = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": json.dumps({"freq": frequency})}
    table = pa.table([[count, None]], schema=pa.schema([pa.field("p", pa.int64(), metadata=notes)]))
    if value == count:
        cli.refused(f"source init t {write('t.csv', parquet(table))}", "--type p=int64", code="ambiguous-value")
    else:
        cli.init("t", parquet(table))
        assert cli.rows("t") == [(value,), (None,)]
    cli("source init counts t.csv --type p=int64 --strict")
    cli("replace counts t.csv --strict")
    assert cli.rows("counts") == [(count,), (None,)]


def test_a_dashed_uuid(cli):
    one, two = uuid.UUID(int=1), uuid.UUID(int=2**127 + 171)
    cli.init("t", parquet({"id": pa.array([one.bytes], pa.uuid())}))
    cli(f"apply t --delete-row {one} --insert-row {str(two).upper()}")
    assert cli.rows("t") == [(two,)]


def test_hours(cli):
    spans = [datetime.timedelta(hours=36), datetime.timedelta(minutes=90), -datetime.timedelta(seconds=3661)]
    cli.init("t", workbook(s=[["worked", "at"], *([span, datetime.time(12)] for span in spans)]))
    assert cli.rows("t") == [(span, "12:00:00") for span in spans]
    cli("apply t --insert-row 100:00:01,x")
    assert cli.rows("t")[-1][0] == datetime.timedelta(hours=100, seconds=1)


def test_a_formulas_placeholder(cli):
    book = with_sheet_xml(workbook(s=[["a", "b"], [2, "=A2*2"], [3, "=A3*2"]]), rb"<v ?/>|<v></v>", b"<v>0</v>")
    cli.refused("source init t -", "B2", "no result", stdin=book, status=2)
    partly = with_sheet_xml(book, rb"(A2\*2</f><v>)0", rb"\g<1>4")
    cli("source init t -", stdin=partly)
    assert cli.rows("t") == [(2, 4), (3, 0)]


@pytest.mark.parametrize("cell", ["Z1048576", "XFD1048576", "A1048576"])
def test_a_stray_cell(cli, cell):
    stray = f'<row r="1048576"><c r="{cell}"><v>1</v></c></row></sheetData>'.encode()
    book = with_sheet_xml(workbook(s=[["a"], [1]]), b"</sheetData>", stray)
    cli.refused("source init t -", f"cell {cell}", stdin=book, status=2)
    cli("source init formatted -", stdin=with_sheet_xml(book, rb'(1048576")><v>1</v></c>', rb"\1/>"))
    assert cli.rows("formatted") == [(1,)]


@pytest.mark.parametrize("limit", ["MOST_XML", "MOST_CELLS"])
def test_a_sheets_limits(cli, monkeypatch, limit):
    monkeypatch.setattr(xlsx, limit, 3)
    cli.refused("source init t -", "limit", stdin=workbook(s=[["a", "b"], [1, 2]]), status=2)


@pytest.mark.parametrize("pattern", ["%.17g", "%.18e", "%.25g"])
def test_floats_printed_in_full_are_no_change(cli, pattern):
    values = [0.1, 0.3, -1 / 3, 1e-7, 123456.789, 5e-324, 1e23]
    cli.init("t", "v\n" + "".join(f"{value!r}\n" for value in values))
    later = "v\n" + "".join(pattern % value + "\n" for value in values)
    assert cli("replace t - --if-changed --json", stdin=later).json["status"] == "unchanged"
    cli.refused("replace t -", "float64", stdin="v\n0.10000000000000002001\n")


@pytest.mark.parametrize("first", ["4006381333931", "89440000000000000001"])
def test_ids_that_a_spreadsheet_rounded(cli, first):
    cli.init("t", f"id\n{first}\n")
    refusal = cli.refused("replace t -", "line 3", "spreadsheet", stdin="id\n1e+05\n4.00638E+12\n")
    assert "--allow-schema-change" not in refusal.err
    cli.refused("apply t --insert-row 4.00638e+12", "rounded")
    cli.init("text", "id\n0123\n")
    for command in ("replace t - --allow-schema-change", "replace text -", "source init new -"):
        cli.refused(f"{command} --strict", "spreadsheet", stdin="id\n4.00638E+12\n")


@pytest.mark.parametrize("cell", ["5 Mar 2024", "05-MAR-2024", '"March 5, 2024"', "5th March 2024", "05MAR2024"])
def test_a_month_by_name(cli, cell):
    cli.init("t", "day,at\n2030-01-01,2030-01-01 10:00\n")
    cli("replace t -", stdin=f"day,at\n{cell},5 Mar 2024 9:30\n")
    assert cli.rows("t") == [(DAY(2024, 3, 5), MOMENT(2024, 3, 5, 9, 30))]
    cli.refused("apply t --insert-row '30 Feb 2024,'", "does not fit")
