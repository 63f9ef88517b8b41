"""How cells become values: each case gives the right table, or a message that names the cause."""

import datetime
import json
import math
import os
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sverify_cli.formats.csv import read as csv_grid
from sverify_cli.formats.json import records as json_grid
from sverify_cli.values import numbers
from tests.support import write

DAY = datetime.date


def column(*cells):
    return "id,v\n" + "".join(f"{number},{cell}\n" for number, cell in enumerate(cells))


def values(cli):
    return cli.table("t")["v"].to_pylist()


@pytest.fixture(params=["one block", "a block a row"], autouse=True)
def block_size(request, monkeypatch):
    """No result may depend on where blocks end."""
    if request.param == "a block a row":
        monkeypatch.setattr(csv_grid, "BLOCK_SIZE", 8)
        monkeypatch.setattr(json_grid, "BLOCK_SIZE", 8)


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "00742"],
        ["1", "0x1F"],
        ["123", "12E3", "456"],
        ["+4930123", "1"],
        ["1.5", "007.5"],
        ["NA"],
        ["Jan 2030", "March 2030"],
        ["null"],
        ["None", "x"],
        ["NaN", "inf"],
        ["1", "03/04/2030"],
        ["2030.1.2", "1.2.3"],
        ["912 345 678", "+1 234 567"],
        ["912 345 678"],
        ["10.100.200.123", "192.168.100.200"],
        ["CAD101", "CAD102"],
        ["$10.00", "€10.00"],
        ["1", "on request"],
        ["N/A", "-"],
        ["2030-02-30"],
        ["2030-01-01T10:00", "2030-01-01T10:00Z"],
        ["2030-01-01T00:00:00.1234567891"],
        ["1" * 39],
        ["1e-400", "1.5"],
        ["yes", "no"],
        ["[1]"],
    ],
    ids=" ".join,
)
def test_stays_text(cli, cells):
    cli.init("t", column(*cells))
    assert values(cli) == cells


@pytest.mark.parametrize(
    ("cells", "kind", "expected"),
    [
        (["1", "", "-9223372036854775808"], "int64", [1, None, -(2**63)]),
        (
            ["89440000000000000001", "89440000000000000002"],
            "decimal(38,0)",
            [89440000000000000001, 89440000000000000002],
        ),
        (
            ["90071992547409.94", "90071992547409.93"],
            "decimal(38,2)",
            [Decimal("90071992547409.94"), Decimal("90071992547409.93")],
        ),
        (["9007199254740993", "0.125"], "decimal(38,3)", [9007199254740993, Decimal("0.125")]),
        (["0.30000000000000004", "1e-07", "2"], "float64", [0.30000000000000004, 1e-7, 2]),
        (["inf", "1", "-Infinity"], "float64", [math.inf, 1, -math.inf]),
        (["true", "FALSE", '""'], "bool", [True, False, None]),
        (["", "2030-06-01"], "date32", [None, DAY(2030, 6, 1)]),
        (["2030-06-01 12:30"], "timestamp[us]", [datetime.datetime(2030, 6, 1, 12, 30)]),
        (["", ""], "string", [None, None]),
        (["", '""', "x"], "string", [None, "", "x"]),
    ],
)
def test_inferred(cli, cells, kind, expected):
    cli.init("t", column(*cells))
    assert (cli.types("t")["v"], values(cli)) == (kind, expected)


def test_nan_is_a_float_not_null(cli):
    cli.init("t", column("NaN", "1"))
    assert math.isnan(values(cli)[0])


def test_a_late_fraction(cli, monkeypatch):
    monkeypatch.setattr(csv_grid, "BLOCK_SIZE", 50_000)
    cli.init("t", column(*range(30_000), 2.6))
    assert (cli.types("t")["v"], values(cli)[-2:]) == ("float64", [29_999, 2.6])
    cli.init("whole", column(1))
    cli.refused("apply whole --insert t.csv", "t.csv, line 30002", "'v'", "2.6", "int64", "--allow-schema-change")


def test_quotes_protect_a_marker_unless_everything_is_quoted(cli):
    cli.init("t", 'id,v\n1,NA\n2,"NA"\n', "--null NA")
    assert values(cli) == [None, "NA"]
    cli.init("all", '"id","v"\n"1","NA"\n"2","x"\n"3",\n', "--null NA")
    cli("""apply all --insert-row '"4","NA"' --insert-row 5,- --null -""")
    assert cli.rows("all") == [(1, None), (2, "x"), (3, None), (4, "NA"), (5, None)]


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (["7.10"], ["7.1000"]),
        (["true"], ["TRUE"]),
        (["5"], ["5.0"]),
        (["5"], [" 5 "]),
        (["1234567.5"], ['"1,234,567.5"']),
        (["2030-04-03", "2030-12-25"], ["03/04/2030", "25/12/2030"]),
        (["2030-03-04", "2030-12-25"], ["3/4/2030", "12/25/2030"]),
        (["2030-04-04"], ["04.04.2030"]),
        (["2030-04-03"], ["2030/4/3"]),
        (["2030-04-03"], ["2030-04-03 00:00:00"]),
        (["2030-06-01T00:00:00.123456789Z"], ["2030-06-01 02:00:00.123456789+02:00"]),
    ],
)
def test_another_spelling_is_no_change(cli, first, later):
    cli.init("t", column(*first))
    assert cli(f"replace t {write('later.csv', column(*later))} --if-changed --json").json["status"] == "unchanged"


@pytest.mark.parametrize(
    ("first", "later", "words"),
    [
        ("1", ["2", "00742"], ["line 3", "00742"]),
        ("1", ["0x1F"], ["0x1F"]),
        ("1", ["12E3"], ["12E3"]),
        ("1", ["9223372036854775808"], ["int64"]),
        ("1", ["k.A."], ["--null"]),
        ("1", ['"1,234"'], ["1,234", "--decimal-comma"]),
        ("2", ["1.000"], ["--decimal-comma"]),
        ("1.5", ["90071992547409.93"], ["float64"]),
        ("true", ["maybe"], ["bool"]),
        ("2030-01-01", ["04/04/2030", "03/04/2030"], ["line 3", "03/04/2030", "--date-format"]),
        ("2030-01-01", ["25/12/2030", "31/02/2030"], ["line 3", "31/02/2030"]),
        ("2030-01-01T00:00Z", ["2030-01-01T00:00"], ["timestamp"]),
        ("2030-01-01T00:00", ["2030-01-01T00:00:00.0000001"], ["timestamp[us]"]),
    ],
)
def test_what_does_not_fit_is_refused(cli, first, later, words):
    cli.init("t", column(first))
    cli.refused(f"replace t {write('later.csv', column(*later))}", "later.csv", "'v'", *words)


def test_nanoseconds_and_one_digest_in_every_zone(cli):
    cli.init("t", column("2030-06-01T00:00:00.123456789Z"))
    assert cli("snapshot t").out == "id,v\n0,2030-06-01T00:00:00.123456789Z\n"
    cli.process("source init far t.csv", env=os.environ | {"TZ": "Pacific/Chatham", "LC_ALL": "C"})
    assert cli.digest("far") == cli.digest("t")


@pytest.mark.parametrize(
    ("pattern", "cell", "expected"),
    [
        ("%d/%m/%Y", "03/04/2030", DAY(2030, 4, 3)),
        ("%Y%m%d", "20300403", DAY(2030, 4, 3)),
        ("%d %b %Y %H:%M", "3 Apr 2030 09:05", datetime.datetime(2030, 4, 3, 9, 5)),
        ("%d.%m.%Y %H:%M:%S.%f", "03.04.2030 09:05:01.25", datetime.datetime(2030, 4, 3, 9, 5, 1, 250000)),
        ("%d/%m/%Y %H:%M%z", "03/04/2030 09:05+0200", datetime.datetime(2030, 4, 3, 7, 5, tzinfo=datetime.UTC)),
        ("%Y%m%d", "203011", 203011),
    ],
)
def test_date_format(cli, pattern, cell, expected):
    cli.init("t", column(cell), f"--date-format '{pattern}'")
    assert values(cli) == [expected]


def test_a_date_format_admits_iso_and_a_time_of_day(cli):
    cli.init("t", "a,b\n03/04/2030,03/04/2030 10:00\n", "--date-format %d/%m/%Y --type b=timestamp")
    cli("apply t --insert -", stdin="a,b\n2030-01-02,\n02/01/2030,\n")
    assert cli("snapshot t").out == "a,b\n2030-04-03,2030-04-03T10:00:00\n2030-01-02,\n2030-01-02,\n"
    cli.refused("source init u t.csv --date-format '%d/%m/%Y %H:%M %Z'", "%z", status=2)


def test_declared_types(cli):
    cli.init(
        "t",
        "a,b,c,d\n1,2,3.5,2030-01-01T00:00Z\n",
        "--type a=TEXT --type 'b=decimal(18, 2)' --type c=real --type 'd=timestamp[s, tz=UTC]'",
    )
    assert list(cli.types("t").values()) == ["string", "decimal(18,2)", "float32", "timestamp[s, tz=UTC]"]
    cli.refused("source init u t.csv --type c=int64", "line 2", "3.5", status=2)
    cli.refused("source init u t.csv --type c=flaot64", "float64", status=2)
    cli.refused("source init u t.csv --type cc=int64", "Did you mean 'c'", status=2)
    cli.refused("replace t t.csv --type a=int64", "--allow-schema-change")


def test_a_schema_change_keeps_the_types_that_still_fit(cli):
    cli.init("t", "code,price,n\n007,1.5,1\n")
    result = cli("replace t - --allow-schema-change", stdin="code,price,n,new\n8,2,2.5,1\n")
    assert cli.types("t") == {"code": "string", "price": "float64", "n": "float64", "new": "int64"}
    assert "'n' went from int64 to float64" in result.err
    assert "added 'new'" in cli("log t").out


def test_json_numbers_are_exact_and_strings_stay_strings(cli):
    rows = '{"big": 89440000000000000001, "money": 90071992547409.93, "zip": "12345", "day": "2030-06-01", "mix": 1}\n'
    cli.init("t", rows + '{"mix": "a", "late": [{"k": 1.5}]}\n', suffix="jsonl")
    assert cli.rows("t") == [
        (89440000000000000001, Decimal("90071992547409.93"), "12345", DAY(2030, 6, 1), "1", None),
        (None, None, None, None, "a", [{"k": 1.5}]),
    ]


@pytest.mark.parametrize(
    ("content", "options", "suffix"),
    [
        ('{"v": 9007199254740993}\n{"v": null}', "", "jsonl"),
        (column(9007199254740993, " NA"), "--null NA", "csv"),
        (column(9007199254740993, '"NA"'), "--null NA", "csv"),
        (column(9007199254740993, "\\N"), "--escape backslash", "csv"),
    ],
)
def test_whole_numbers_beside_a_null_stay_whole(cli, content, options, suffix):
    cli.init("t", content, options, suffix)
    assert (cli.types("t")["v"], values(cli)) == ("int64", [9007199254740993, None])


def test_json_columns_are_in_the_order_of_the_fullest_object(cli, monkeypatch):
    monkeypatch.setattr(json_grid, "BLOCK_SIZE", 1000)
    cli.init("t", '{"a": 1, "c": 1}\n{"a": 1, "b": 1, "c": 1}', suffix="jsonl")
    assert list(cli.types("t")) == ["a", "b", "c"]


def test_objects_with_a_few_of_many_keys_stay_json_text(cli, monkeypatch):
    monkeypatch.setattr(json_grid, "BLOCK_SIZE", 1 << 20)
    cli.init("t", "".join(json.dumps({"v": {f"k{n}": n}}) + "\n" for n in range(120)), suffix="jsonl")
    assert values(cli)[:2] == ['{"k0":0}', '{"k1":1}']


def test_json_and_csv_give_one_digest(cli):
    cli.init("t", 'id,text,at\n1,"é ""q"" \\",2030-06-01T00:00:00Z\n2,,\n')
    records = [{"id": 1, "text": 'é "q" \\', "at": "2030-06-01T00:00:00Z"}, {"id": 2}]
    cli.init("array", json.dumps(records, indent=2), suffix="json")
    cli.init("stream", "".join(json.dumps(record, indent=1) for record in records), suffix="txt")
    assert cli.digest("array") == cli.digest("stream") == cli.digest("t")


def test_typed_files_take_stored_types_only_without_loss(cli):
    cli.init("t", column(1))
    pq.write_table(pa.table({"v": [1.0], "ID": pa.array([0], pa.uint8())}), "same.parquet")
    assert cli("replace t same.parquet --if-changed --json").json["status"] == "unchanged"
    for misfit in (1.5, "1", True):
        pq.write_table(pa.table({"id": [0], "v": [misfit]}), "other.parquet")
        cli.refused("replace t other.parquet", "row 1", "'v'", "--allow-schema-change")
    cli("replace t other.parquet --allow-schema-change")
    assert cli.types("t")["v"] == "bool"


def test_a_bug_does_not_pass_for_a_value_that_does_not_fit(cli, monkeypatch):
    monkeypatch.setattr(numbers, "is_plain", lambda *_, **__: int("a bug"))
    cli.refused("source init t -", "This is a bug", stdin=column(1), status=4)
