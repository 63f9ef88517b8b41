"""`diff --spark` on real Spark gives what `diff` gives here."""

import json
import os
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sverify_cli import Project
from sverify_cli.connectors.spark.cluster import spark_session
from sverify_cli.connectors.spark.diff import Comparison
from sverify_cli.errors import UsageError

pytestmark = pytest.mark.spark

NAN = float("nan")
FLOATS = [None, NAN, -NAN, 0.0, -0.0, 1.5, float("inf")]
POINT = pa.struct({"x.y": pa.float64(), "m": pa.map_(pa.string(), pa.int32())})
MAPS = [None, [], [("a", 1), ("b", None)], [("b", None), ("a", 1)], [("a", 2)]]
POINTS = [None, *({"x.y": x, "m": m} for x in (None, 0.0, -0.0, NAN) for m in MAPS[:4])]
COLUMNS = {
    "f": (pa.float64(), FLOATS),
    "is_new": (pa.float32(), FLOATS),
    'q`"x ${y}': (pa.string(), [None, "", "a", "A", "a ", "é", "e\u0301", "\0"]),
    "a.b": (pa.binary(), [None, b"", b"\xff", b"\0"]),
    "c0": (pa.bool_(), [None, True, False]),
    "Order Total": (pa.decimal128(38, 2), [None, Decimal(0), Decimal("1" * 36 + ".01")]),
    "日": (pa.date32(), [None, date(1, 1, 1), date(1582, 10, 10), date(2030, 1, 1)]),
    "at": (pa.timestamp("us", "UTC"), [None, datetime(2030, 1, 1, tzinfo=UTC), datetime(1900, 1, 1, 0, 0, 0, 1, UTC)]),
    "local": (pa.timestamp("us"), [None, datetime(2030, 3, 31, 2, 30)]),
    "list": (pa.list_(pa.float64()), [None, [], [None], [0.0], [-0.0], [NAN, 1], [-NAN, 1], [1, NAN]]),
    "map": (pa.map_(pa.string(), pa.int32()), MAPS),
    "point": (POINT, POINTS),
    "points": (pa.list_(POINT), [None, [], *([point] for point in POINTS)]),
}


@pytest.fixture
def address():
    return os.environ["SVERIFY_TEST_SPARK"]


def save(old, new):
    pq.write_table(old, "old.parquet")
    pq.write_table(new, "new.parquet")


def generate(seed, names):
    """Ids repeat now and then, and a new row is most often an old one with one cell drawn again."""
    random = Random(seed)
    ids = [None, *range(400), *random.choices(range(400), k=30)]
    old = [{"id": id, **{name: random.choice(COLUMNS[name][1]) for name in names}} for id in ids]
    old += random.choices(old, k=20)
    new = [
        row | {(name := random.choice(names)): random.choice(COLUMNS[name][1])}
        for row in old[:-10]
        if random.random() < 0.95
    ]
    new += [row | {"id": -1} for row in random.choices(old, k=2) * 3]
    schema = pa.schema({"id": pa.int64(), **{name: COLUMNS[name][0] for name in names}})
    return pa.Table.from_pylist(old, schema), pa.Table.from_pylist(new, schema)


def canonical(value):
    """Of rows that are equal but written differently, either may be the one that is shown."""
    if isinstance(value, dict):
        return tuple(sorted((name, canonical(each)) for name, each in value.items()))
    return tuple(map(canonical, value)) if isinstance(value, list) else 0.0 if value == 0 else value


def assert_alike(cli, address, flags):
    command = f"diff old.parquet new.parquet --json {flags}"
    here, there = (cli(command + more, status=None) for more in ("", f" --spark {address}"))
    assert there.status == here.status < 2, there.err
    here, there = (
        {
            name: Counter(map(canonical, part)) if name in ("inserts", "deletes", "cells") else json.dumps(part)
            for name, part in result.json.items()
        }
        for result in (here, there)
    )
    assert there == here


@pytest.mark.parametrize("flags", ["", "--stat", "--key id", "--key id --stat", "--key id,map,f --stat"])
def test_generated_tables_of_every_type(cli, address, flags):
    save(*generate(len(flags), list(COLUMNS)))
    assert_alike(cli, address, flags)


@pytest.mark.parametrize("names", [["f", "list"], ["point", "points"], ["map", 'q`"x ${y}']], ids=str)
def test_few_columns_make_many_duplicates(cli, address, names):
    save(*(rows.drop_columns("id") for rows in generate(1, names)))
    assert_alike(cli, address, "")


@pytest.mark.parametrize(
    "flags", ["", "--key ID --stat", "--key id --ignore f,c0 --cells", "--key id --ignore-case --ignore f,c0"]
)
def test_differing_columns(cli, address, flags):
    old, new = generate(2, ["f", "c0", 'q`"x ${y}', "日"])
    new = new.set_column(0, "ID", new["id"].cast(pa.int16())).drop_columns("f")
    save(old.drop_columns("c0"), new.select(new.column_names[::-1]))
    assert_alike(cli, address, flags)


def test_equal_and_empty_tables(cli, address):
    rows = generate(3, ["f"])[0]
    for new, flags in ((rows[::-1], "--key id"), (rows[::-1], "--stat"), (rows[:0], "--key id --stat")):
        save(rows, new)
        assert_alike(cli, address, flags)


def test_rows_and_reports_are_written_alike(cli, address):
    maps = pa.array([[("b", 1), ("a", 2)]] * 3, COLUMNS["map"][0])
    save(
        pa.table({"id": [1, 2, 3], "f": [-0.0, 1, 2], "m": maps}),
        pa.table({"id": [2, 3, 4], "f": [-0.0, 2, NAN], "m": maps}),
    )
    for flags in ("--format csv", "--format markdown", "--format markdown --stat"):
        here, there = (
            cli(f"diff old.parquet new.parquet --key id {flags}{more}", status=1)
            for more in ("", f" --spark {address}")
        )
        assert there.out == here.out


def test_only_counts_and_differing_rows_come_back(cli, address, monkeypatch):
    from pyspark.sql.connect.client import SparkConnectClient

    fetch, received = SparkConnectClient._execute_and_fetch_as_iterator, []

    def counting(*arguments, **named):
        for part in fetch(*arguments, **named):
            received.append(part.num_rows if isinstance(part, pa.RecordBatch) else 0)
            yield part

    monkeypatch.setattr(SparkConnectClient, "_execute_and_fetch_as_iterator", counting)
    save(pa.table({"id": range(50_000)}), pa.table({"id": range(20_000, 50_000)}))
    counts = Project(".").diff("old.parquet", "new.parquet", key=["id"], spark=address, stat=True)
    assert (counts.deleted, sum(received)) == (20_000, 2)
    with pytest.raises(UsageError, match="still there"):
        counts.table  # noqa: B018
    received.clear()
    rows = Project(".").diff("old.parquet", "new.parquet", spark=address).table
    assert (rows["id"].to_pylist(), sum(received)) == (list(range(20_000)), 20_000)


def test_types_that_a_cast_would_blur_are_refused_by_name(cli, address):
    save(pa.table({"id": [1], "n": [2**53 + 1]}), pa.table({"id": [1], "n": [2.0**53]}))
    command = f"diff old.parquet new.parquet --spark {address}"
    cli.refused(command, "'n'", "int64 to float64", code="spark-cannot-compare", status=2)
    cli(f"{command} --ignore n")


def test_nanoseconds_are_never_cut(cli, address):
    save(*(pa.table({"at": pa.array([n], pa.timestamp("ns"))}) for n in (1, 2)))
    cli(f"diff old.parquet new.parquet --spark {address}", status=2)


def test_an_equality_of_spark_s_own_is_not_used(cli, address):
    with spark_session(address) as session:
        for value in ("array('a' COLLATE UTF8_LCASE)", "parse_json('1')"):
            old, new = (session.sql(f"SELECT {value} AS odd") for _ in range(2))
            with pytest.raises(UsageError, match="'odd'"):
                Comparison(old, new, ["odd"], [])


def test_a_directory_and_a_name_in_the_catalog(cli, address):
    Path("parts").mkdir()
    for n in (1, 2):
        pq.write_table(pa.table({"id": [n]}), f"parts/{n}.parquet")
    result = cli(f"diff parts 'parquet.`{Path('parts/1.parquet').absolute()}`' --spark {address}", status=1)
    assert result.out == "_op,id\ndelete,2\n"
