"""What is published comes back, and what a database holds is kept."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import count

import pyarrow as pa
import pytest
from hypothesis import given

from sverify_cli import Changes, Project, ReadOptions, Refused
from tests import strategies

_names = (f"t{number}" for number in count())
SAMPLES = {
    "flag": (pa.bool_(), True, 1, True),
    "small": (pa.uint8(), 255, 255, 255),
    "huge": (pa.uint64(), 2**64 - 1, str(2**64 - 1), Decimal(2**64 - 1)),
    "single": (pa.float32(), 0.5, 0.5, 0.5),
    "double": (pa.float64(), float("-inf"), float("-inf"), float("-inf")),
    "money": (pa.decimal128(9, 2), Decimal("-1.10"), -1.1, Decimal("-1.10")),
    "bytes": (pa.binary(), b"\0\\", b"\0\\", b"\0\\"),
    "day": (pa.date32(), date(1, 1, 1), "0001-01-01", date(1, 1, 1)),
    "clock": (pa.time32("s"), time(23, 59), "23:59:00", time(23, 59)),
    "naive": (pa.timestamp("ns"), 1000, "1970-01-01 00:00:00.000001", datetime(1970, 1, 1, 0, 0, 0, 1)),
    "zoned": (pa.timestamp("s", "Asia/Tokyo"), 0, "1970-01-01 00:00:00+00:00", datetime(1970, 1, 1, tzinfo=UTC)),
    "span": (pa.duration("s"), -90_000, -90_000, timedelta(seconds=-90_000)),
    "words": (pa.list_(pa.string()), ["NULL", None, '"\\'], '["NULL",null,"\\"\\\\"]', ["NULL", None, '"\\']),
    "nothing": (pa.list_(pa.null()), [None], "[null]", [None]),
    "record": (pa.struct({"a": pa.int64()}), {"a": 1}, '{"a":1}', {"a": 1}),
}


def test_each_type_as_the_driver_sees_it(cli, db):
    Project(".").init("t", pa.table({name: pa.array([value], kind) for name, (kind, value, *_) in SAMPLES.items()}))
    cli(f"publish t {db}")
    assert db("SELECT * FROM t") == [tuple(sample[2 if db.is_sqlite else 3] for sample in SAMPLES.values())]
    cli(f"source init back {db}")
    assert cli.digest("back") == cli.digest("t")


@given(rows=strategies.tables)
def test_any_table_comes_back_and_any_row_can_be_deleted(cli, db, rows):
    project, name = Project("."), next(_names)
    rows = rows.rename_columns([f"c{number}" for number in range(rows.num_columns)])
    digest = project.init(name, rows).digest
    try:
        project.publish(name, db.url)
    except Refused as refusal:
        assert not db.is_sqlite and refusal.code == "database-cannot-hold"
        assert "[ns" in str(refusal) or has_nul(rows)
        return
    assert project.init(f"{name}_back", db.url, options=ReadOptions(table=name)).digest == digest
    project.source(name).apply(Changes(deletes=rows))
    assert project.publish(name, db.url, allow_empty=True).deleted == len(rows)
    assert db(f"SELECT count(*) FROM {name}") == [(0,)]


def has_nul(rows):
    return any("\\x00" in repr(column.to_pylist()) for column in rows.columns if "string" in str(column.type))


POSTGRESQL = [
    ("int2", "-32768", "int16", -32768),
    ("int4", "1", "int32", 1),
    ("int8", "9223372036854775807", "int64", 2**63 - 1),
    ("float4", "0.5", "float32", 0.5),
    ("float8", "0.30000000000000004", "float64", 0.1 + 0.2),
    ("float8", "-Infinity", "float64", float("-inf")),
    ("bool", "f", "bool", False),
    ("numeric(12,2)", "1.5", "decimal(12,2)", Decimal("1.50")),
    ("numeric", "0.1000000000000000000000010", "decimal(38,25)", Decimal("0.1000000000000000000000010")),
    ("numeric", "1" * 50, "decimal256(76,0)", Decimal("1" * 50)),
    ("numeric(3,-2)", "1234", "decimal(38,0)", Decimal(1200)),
    ("money", "1200.5", "decimal(38,2)", Decimal("1200.50")),
    ("text", "", "string", ""),
    ("varchar(9)", '\ufeff"\r\n\\.', "string", '\ufeff"\r\n\\.'),
    ("char(3)", "a", "string", "a  "),
    ("bytea", "\\x00ff", "binary", b"\0\xff"),
    ("date", "2026-03-01", "date32", date(2026, 3, 1)),
    ("time(3)", "01:02:03.5", "time64[us]", time(1, 2, 3, 500_000)),
    ("timestamp(0)", "2026-03-01 01:02:03", "timestamp[us]", datetime(2026, 3, 1, 1, 2, 3)),
    ("timestamptz", "2026-03-01 12:00+05:30", "timestamp[us, tz=UTC]", datetime(2026, 3, 1, 6, 30, tzinfo=UTC)),
    ("timestamptz", "0001-01-01 00:00Z", "timestamp[us, tz=UTC]", datetime(1, 1, 1, tzinfo=UTC)),
    ("interval", "-2 days +03:00:00.5", "duration[us]", timedelta(days=-2, hours=3, milliseconds=500)),
    ("interval", "1 day", "duration[us]", timedelta(days=1)),
    ("uuid", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "string", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ("json", '{"a":  1.10, "a": 2}', "string", '{"a":  1.10, "a": 2}'),
    ("jsonb", "null", "string", "null"),
    ("inet", "10.0.0.1", "string", "10.0.0.1"),
    ("positive", "3", "int32", 3),
    ("int4[]", "{1,NULL}", "list<int32>", [1, None]),
    ("int4[]", "{}", "list<int32>", []),
    ("text[]", '{"",NULL,"NULL","a\\"b"," [1]"}', "list<string>", ["", None, "NULL", 'a"b', " [1]"]),
    ("numeric(4,1)[]", "{1.5}", "list<decimal(4,1)>", [Decimal("1.5")]),
    ("timestamptz[]", '{"2026-03-01 12:00Z"}', "list<timestamp[us, tz=UTC]>", [datetime(2026, 3, 1, 12, tzinfo=UTC)]),
]


@pytest.mark.services
def test_postgresql_types_whatever_its_settings(cli, postgresql):
    name = postgresql.url.rpartition("/")[2]
    columns = ", ".join(f"$${text}$$::{declared} AS c{n}" for n, (declared, text, *_) in enumerate(POSTGRESQL))
    postgresql("CREATE DOMAIN positive AS int4", f"CREATE TABLE t AS SELECT {columns}", "INSERT INTO t DEFAULT VALUES")
    odd = "TimeZone='America/St_Johns'; DateStyle='German'; IntervalStyle='iso_8601'; extra_float_digits=-5"
    for setting in [*odd.split(";"), "bytea_output='escape'", "client_encoding='LATIN1'"]:
        postgresql(f"ALTER DATABASE {name} SET {setting}")
    assert cli(f"source init t {postgresql} --strict").out
    assert list(cli.types("t").values()) == [kind for _, _, kind, _ in POSTGRESQL]
    assert cli.rows("t") == [tuple(value for *_, value in POSTGRESQL), (None,) * len(POSTGRESQL)]


@pytest.mark.services
@pytest.mark.parametrize(
    ("declared", "text"),
    [
        ("date", "infinity"),
        ("date", "0044-03-15 BC"),
        ("timestamptz", "-infinity"),
        ("numeric", "NaN"),
        ("numeric", "1" * 80),
        ("interval", "1 mon"),
        ("time", "24:00:00"),
        ("text[]", "{{a},{b}}"),
        ("int4[]", "[0:1]={1,2}"),
    ],
)
def test_what_our_types_lack_stays_text_with_a_notice(cli, postgresql, declared, text):
    result = cli(f"source init t {postgresql} --query", f"SELECT '{text}'::{declared} AS c")
    assert "row 1, column 'c'" in result.err
    assert cli.rows("t") == [(text,)]


SQLITE = [
    ("INTEGER", "9223372036854775807", "int64", 2**63 - 1),
    ("INT", "1.5", "float64", 1.5),
    ("REAL", "0.1 + 0.2", "float64", 0.1 + 0.2),
    ("DOUBLE", "9e999", "float64", float("inf")),
    ("VARCHAR(9)", "'007'", "string", "007"),
    ("TEXT", "''", "string", ""),
    ("BLOB", "x'00ff'", "binary", b"\0\xff"),
    ("BLOB", "NULL", "binary", None),
    ("BOOLEAN", "1", "bool", True),
    ("BOOLEAN", "2", "int64", 2),
    ("DECIMAL(10,2)", "1.5", "decimal(10,2)", Decimal("1.50")),
    ("DECIMAL(10,2)", "1.505", "float64", 1.505),
    ("NUMERIC", "1", "float64", 1.0),
    ("DATE", "'2026-03-01'", "date32", date(2026, 3, 1)),
    ("DATETIME", "'2026-03-01 01:02:03'", "timestamp[us]", datetime(2026, 3, 1, 1, 2, 3)),
    ("TIMESTAMP", "'2026-03-01T01:00:00+01:00'", "timestamp[us, tz=UTC]", datetime(2026, 3, 1, tzinfo=UTC)),
    ("TIMESTAMP", "1772323200", "int64", 1772323200),
    ("JSON", "'{}'", "string", "{}"),
    ("", "'12'", "string", "12"),
    ("", "12", "int64", 12),
]


@pytest.mark.parametrize("choice", ["--table t", "--query 'SELECT * FROM t;'"])
def test_sqlite_types(cli, sqlite, choice):
    sqlite(f"CREATE TABLE t ({', '.join(f'c{n} {case[0]}' for n, case in enumerate(SQLITE))})")
    sqlite(f"INSERT INTO t VALUES ({', '.join(case[1] for case in SQLITE)})", "INSERT INTO t DEFAULT VALUES")
    cli(f"source init t {sqlite} {choice} --strict")
    assert list(cli.types("t").values()) == [kind for _, _, kind, _ in SQLITE]
    assert cli.rows("t") == [tuple(value for *_, value in SQLITE), (None,) * len(SQLITE)]
