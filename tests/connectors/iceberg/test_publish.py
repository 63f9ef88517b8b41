"""`publish` to Iceberg, on pyiceberg's SQL catalog."""

import json
import subprocess
import sys
from collections import Counter
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.transforms import BucketTransform, DayTransform

from sverify_cli import Project
from tests.support import PROGRAM, write

URL = "iceberg://lake/db.t"
NAN = float("nan")
only_here = pytest.mark.parametrize("catalog", ["here"], indirect=True)


@pytest.fixture(autouse=True)
def configured(catalog):
    pass


def store(cli, rows):
    pq.write_table(rows, "t.parquet")
    cli("replace t t.parquet --create --allow-empty --allow-schema-change --accept shrink --accept emptied")


def publish(cli, more=""):
    return cli(f"publish t {URL} --json {more}").json


def files(catalog):
    return {task.file.file_path for task in catalog.load_table("db.t").scan().plan_files()}


def counted(rows):
    return Counter(repr(tuple(row.values())) for row in rows.to_pylist())


def held(catalog):
    return counted(catalog.load_table("db.t").scan().to_arrow())


def set_properties(catalog, properties):
    catalog.load_table("db.t").transaction().set_properties(properties).commit_transaction()


def test_a_table_s_life(orders, catalog):
    write("t.sql", "-- ensures: not_null(id)\n-- ensures: amount > 1\nSELECT * FROM orders")
    for change, mode in (
        ("--insert-row 3,3", "overwrite"),
        ("--insert-row 4,4", "append"),
        ("--delete-row 2,5", "overwrite"),
    ):
        orders(f"apply orders {change}")
        orders("refresh t.sql")
        assert publish(orders)["mode"] == mode
    table, again = catalog.load_table("db.t"), publish(orders)
    assert (again["status"], again["snapshot_id"]) == ("unchanged", str(table.current_snapshot().snapshot_id))
    assert held(catalog) == Counter(["(1, 30)", "(3, 3)", "(4, 4)"])
    assert (len(table.snapshots()), len(table.metadata.metadata_log)) == (3, 2)
    assert [field.required for field in table.schema().fields] == [True, False]
    assert list(table.properties) == ["sverify.contract"]

    record, summary = json.loads(table.properties["sverify.contract"]), table.current_snapshot().summary
    assert (summary["sverify.plan"], summary["sverify.epoch"]) == (record["plan"], str(record["epoch"]))
    for place in (URL, table.location()):
        assert "2 rule(s) on 3 row(s)" in orders(f"contract validate {place} --rows").out
        orders(f"contract status {place}")
        orders(f"diff t {place}")
    orders(f"source init back {URL}")
    assert orders.digest("back") == orders.digest("t")
    assert f"{URL}, snapshot {again['snapshot_id']}" in orders("log back --json").out


def test_a_version_with_the_same_rows_moves_only_the_contract(orders, catalog):
    orders("refresh", write("t.sql", "SELECT * FROM orders WHERE id = 1"))
    publish(orders)
    before = files(catalog)
    orders("apply orders --insert-row 3,3")
    assert (publish(orders)["rows_written"], files(catalog)) == (0, before)
    orders(f"contract status {URL}")


def test_duplicates_nulls_and_nans_are_deleted_copy_for_copy(cli, catalog):
    random = Random(1)
    schema = pa.schema(
        {"a.b": pa.int8(), "f x": pa.float64(), "é": pa.string(), "l": pa.list_(pa.struct({"x": pa.int64()}))}
    )
    choices = [None, 1], [None, NAN, 1.5], [None, ""], [None, [], [{"x": None}]]
    for _ in range(5):
        rows = pa.table([random.choices(values, k=60) for values in choices], schema=schema)
        store(cli, rows)
        publish(cli)
        assert held(catalog) == counted(rows)


def test_a_change_rewrites_only_the_files_that_it_touches(cli, catalog):
    for end in (100, 200, 300):
        store(cli, pa.table({"id": range(end)}))
        publish(cli)
    before = files(catalog)
    cli("apply t --delete-row 150")
    result = publish(cli)
    assert (result["rows_written"], result["rows_kept"], len(before & files(catalog))) == (99, 200, 2)
    cli(f"diff t {URL}")


def test_rows_that_share_values_with_a_deleted_one_stay(cli, catalog):
    rows = pa.table({"id": [1, None, 1, 2, None, 1], "f": [1.5, 2.5, 2.5, 1.5, 3.5, 1.5]})
    for kept in (rows, rows.slice(2), rows.slice(2, 3)):
        store(cli, kept)
        assert "rewritten" not in cli(f"publish t {URL}").err
        assert held(catalog) == counted(kept)


def test_changes_of_columns(cli, catalog):
    for ids in ([1], [1, 2]):
        store(cli, pa.table({"id": ids}))
        publish(cli)
    for columns, written in (
        ({"note": [None, "x"], "id": [1, 2]}, 1),
        ({"id": ["1", "b"], "note": [None, "x"]}, 2),
        ({"id": ["1", "b"]}, 2),
        ({"id": ["1", "b"], "note": pa.nulls(2, pa.string())}, 0),
    ):
        store(cli, pa.table(columns))
        assert publish(cli)["rows_written"] == written
        table = catalog.load_table("db.t")
        assert (table.schema().column_names, held(catalog)) == (list(cli.types("t")), counted(cli.table("t")))
        assert publish(cli)["status"] == "unchanged"
    assert len(table.metadata.metadata_log) == 5


def test_a_view_s_order_of_columns_and_its_promises(orders, catalog):
    for sql, fields in (
        ("-- ensures: not_null(id)\nSELECT id, amount FROM orders", [(1, True), (2, False)]),
        ("-- ensures: not_null(amount)\nSELECT amount, id FROM orders", [(2, True), (1, False)]),
        ("-- ensures: not_null(n)\nSELECT 1 AS n, id FROM orders", [(3, True), (1, False)]),
    ):
        orders("refresh", write("t.sql", sql))
        publish(orders)
        assert [(field.field_id, field.required) for field in catalog.load_table("db.t").schema().fields] == fields
        assert held(catalog) == counted(orders.table("t"))


def test_types_are_kept_or_widened(cli, catalog):
    rows = pa.table(
        {
            "u8": pa.array([255, 0, None], pa.uint8()),
            "u64": pa.array([2**64 - 1, 0, None], pa.uint64()),
            "f32": pa.array([1.5, float("inf"), None], pa.float32()),
            "d": pa.array([Decimal("-1.25"), 0, None], pa.decimal128(5, 2)),
            "b": [b"\xff" * 40, b"", None],
            "s": ["\U0010ffff" * 40, "", None],
            "day": [date.min, date.max, None],
            "time": pa.array([time(23, 59), time(), None], pa.time32("ms")),
            "at": pa.array([datetime(2030, 1, 1, tzinfo=UTC)] * 2 + [None], pa.timestamp("ns", "Asia/Tokyo")),
            "m": pa.array([[("k", {"x": 1})], None, []], pa.map_(pa.string(), pa.struct({"x": pa.int16()}))),
            "ll": [[[{"x": True}], None], None, []],
        }
    )
    for part in (rows, rows.slice(1)):
        store(cli, part)
        assert "rewritten" not in cli(f"publish t {URL}").err
        (path,) = files(catalog)
        with catalog.load_table("db.t").io.new_input(path).open() as file:
            assert pq.read_table(file).to_pylist() == part.to_pylist()


@only_here
@pytest.mark.parametrize(
    "column",
    [
        pa.array([1], pa.timestamp("ns")),
        pa.array([1], pa.time64("ns")),
        pa.array([1], pa.duration("s")),
        pa.array([[3_000_000]], pa.list_(pa.date32())),
        pa.array([-800_000], pa.date32()),
        pa.array([10**40], pa.decimal256(50, 0)),
    ],
    ids=lambda column: str(column.type),
)
def test_what_iceberg_cannot_hold_is_refused_before_anything_is_written(cli, catalog, column):
    Project(".").replace("t", pa.table({"odd": column}), create=True)
    cli.refused("publish t iceberg://lake/new.t", "'odd'", code="iceberg-cannot-hold")
    assert (catalog.list_namespaces(), Path("lake").exists()) == ([("db",)], False)


def test_another_writer_s_commit(cli, catalog):
    store(cli, rows := pa.table({"id": [1, 2]}))
    publish(cli)
    catalog.load_table("db.t").append(pa.table({"id": [9]}))
    cli.refused(f"publish t {URL}", "stale", code="foreign-table")
    publish(cli, "--force")
    assert held(catalog) == counted(rows)
    cli("apply t --delete-row 1 --delete-row 2 --allow-empty")
    cli.refused(f"publish t {URL}", code="empty-publish")
    publish(cli, "--allow-empty")
    assert (held(catalog), publish(cli)["status"]) == (Counter(), "unchanged")


@only_here
@pytest.mark.parametrize("value", [2.5, NAN])
def test_a_partitioned_table_that_is_taken_over(cli, catalog, value):
    store(cli, rows := pa.table({"id": [1, 2, 3], "f": [1.5, None, value]}))
    catalog.create_table("db.t", rows.schema).update_spec().add_identity("f").commit()
    cli.refused(f"publish t {URL}", code="foreign-table")
    if value is NAN:
        assert cli(f"publish t {URL} --force", status=None).status in (3, 4)
        assert held(catalog) == Counter()
        return
    publish(cli, "--force")
    cli("apply t --delete-row 2,")
    assert (publish(cli)["rows_kept"], held(catalog)) == (2, counted(rows.take([0, 2])))


@only_here
@pytest.mark.parametrize(("column", "transform"), [("at", DayTransform()), ("id", BucketTransform(4))])
def test_partitions_by_a_transform_are_kept_and_need_their_column(cli, catalog, column, transform):
    rows = pa.table({"id": [1, 2, 3], "at": [datetime(2030, 1, 1), None, datetime(2030, 1, 2)]})
    catalog.create_table("db.t", rows.schema).update_spec().add_field(column, transform).commit()
    store(cli, rows)
    publish(cli, "--force")
    store(cli, rows := rows.slice(1))
    publish(cli)
    before = set(Path("lake").rglob("*"))
    for other in (rows.drop_columns(column), rows.drop_columns(column).append_column(column, [["a", "b"]])):
        store(cli, other)
        cli.refused(f"publish t {URL}", repr(column), code="iceberg-cannot-hold", status=3)
    assert (held(catalog), set(Path("lake").rglob("*"))) == (counted(rows), before)


@pytest.mark.parametrize("exists", [False, True])
def test_a_commit_that_comes_between_is_a_conflict(cli, catalog, monkeypatch, exists):
    store(cli, pa.table({"id": [1]}))
    if exists:
        publish(cli)
    cli("apply t --insert-row 2")
    commit = SqlCatalog.commit_table

    def after_a_rival(*arguments):
        monkeypatch.setattr(SqlCatalog, "commit_table", commit)
        Project(".").publish("t", URL)
        return commit(*arguments)

    monkeypatch.setattr(SqlCatalog, "commit_table", after_a_rival)
    cli.refused(f"publish t {URL}", code="conflict")
    assert (publish(cli)["status"], held(catalog)) == ("unchanged", Counter(["(1,)", "(2,)"]))


def test_two_racing_publishes(cli, catalog):
    store(cli, pa.table({"id": [1]}))
    publish(cli)
    cli("apply t --insert-row 2")
    racers = [subprocess.Popen([*PROGRAM, "publish", "t", URL, "-q"]) for _ in range(2)]
    assert sorted(racer.wait() for racer in racers) in ([0, 0], [0, 3])
    assert (len(catalog.load_table("db.t").snapshots()), held(catalog)) == (2, Counter(["(1,)", "(2,)"]))


KILLED = """
import os, sys
from pyiceberg.catalog.sql import SqlCatalog
from sverify_cli import Project
step = getattr(SqlCatalog, sys.argv[1])
wrap = staticmethod if sys.argv[1] == "_write_metadata" else lambda function: function
setattr(SqlCatalog, sys.argv[1], wrap(lambda *given, **named: (step(*given, **named), os.kill(os.getpid(), 9))))
Project(".").publish("t", sys.argv[2])
"""


@pytest.mark.parametrize(("after", "is_done"), [("_write_metadata", False), ("commit_table", True)])
def test_a_kill_leaves_the_old_table_or_the_new(cli, catalog, after, is_done):
    store(cli, old := pa.table({"id": [1, 2]}))
    publish(cli)
    store(cli, new := pa.table({"id": [2, 3], "more": [4, 5]}))
    assert subprocess.run([sys.executable, "-c", KILLED, after, URL]).returncode == -9
    assert held(catalog) == counted(new if is_done else old)
    assert publish(cli)["status"] == ("unchanged" if is_done else "published")
    assert held(catalog) == counted(new)


def test_a_lost_file_is_mended_by_the_next_delete(cli, catalog):
    store(cli, pa.table({"id": [1, 2]}))
    publish(cli)
    catalog.load_table("db.t").io.delete(*files(catalog))
    cli("apply t --delete-row 1 --insert-row 3")
    assert "all of it is rewritten" in cli(f"publish t {URL}").err
    assert held(catalog) == Counter(["(2,)", "(3,)"])


def test_the_table_s_own_file_size(cli, catalog):
    store(cli, pa.table({"id": [-1]}))
    publish(cli)
    set_properties(catalog, settings := {"write.target-file-size-bytes": "1000"})
    store(cli, pa.table({"id": range(200_000)}))
    publish(cli)
    assert len(files(catalog)) > 1
    assert catalog.load_table("db.t").properties.items() > settings.items()


@only_here
@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("publish orders iceberg://other/db.t", "no-catalog"),
        ("publish orders iceberg://lake/t", "usage"),
        ("publish orders iceberg://me:hush@lake/db.t", "usage"),
        (f"publish orders {URL} --key id", "usage"),
        (f"publish orders {URL} --change-feed", "usage"),
        (f"snapshot orders -o {URL}", "usage"),
        (f"source init t {URL}", "no-location"),
        (f"contract show {URL}", "no-location"),
    ],
)
def test_refusals(orders, catalog, command, code):
    assert "hush" not in orders.refused(command, code=code, status=2).err
    assert catalog.list_tables("db") == []
