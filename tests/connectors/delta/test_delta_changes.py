"""A change rewrites only the files that it touches. deltalake's own reader is the judge of table and feed."""

import json
import os
import random
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, Field, TableFeatures, write_deltalake

from sverify_cli import Project, Refused
from sverify_cli.connectors.delta import constraints
from sverify_cli.connectors.delta import publish as delta
from tests.support import write

NAN = float("nan")
VALUES = {
    "Row Id": (pa.uint8(), [0, 200]),
    "ratio": (pa.float64(), [NAN, 1.5, float("inf")]),
    "text": (pa.string(), ["", "é" * 70, "é" * 71]),
    "price": (pa.decimal128(30, 2), [Decimal("1234567890123456789012.01"), Decimal("1234567890123456789012.02")]),
    "day": (pa.date32(), [date(1, 1, 1), date(2030, 1, 1)]),
    "at": (pa.timestamp("ms"), [datetime(2030, 1, 1), datetime(9999, 1, 1)]),
    "zoned": (pa.timestamp("us", "UTC"), [datetime(2030, 1, 1, 0, 0, 0, 1, UTC)]),
    "list": (pa.list_(pa.float32()), [[], [NAN, None]]),
    "inner": (pa.struct({"n": pa.uint16()}), [{"n": None}, {"n": 1}]),
    "map": (pa.map_(pa.string(), pa.binary()), [[], [("a", b"\xff")]]),
}


def as_text(row):
    """In text a NaN equals a NaN."""
    return str([str(value) for value in row.values()])


def counted(table):
    return Counter(map(as_text, pa.table(table).to_pylist()))


def held(place="delta"):
    return counted(DeltaTable(place).scan())


def feed(version):
    rows = pa.table(DeltaTable("delta").load_cdf(version, version))
    sides = {"delete": Counter(), "insert": Counter()}
    for row in rows.drop_columns(["_commit_version", "_commit_timestamp"]).to_pylist():
        side = sides[row.pop("_change_type")]
        side[as_text(row)] += 1
    return list(sides.values())


def files():
    return set(DeltaTable("delta").file_uris())


def publish(name="orders", **settings):
    return Project(".").publish(name, "delta", **settings)


@pytest.fixture
def three_files(orders):
    """(1,30) and (2,5); (3,3) and (4,4); (5,5) and (6,6)."""
    publish()
    for first in (3, 5):
        orders(f"apply orders --insert-row {first},{first} --insert-row {first + 1},{first + 1}")
        publish()
    return orders


@pytest.mark.parametrize("seed", range(3))
def test_random_histories(cli, seed):
    chance, schema = random.Random(seed), pa.schema({name: kind for name, (kind, _) in VALUES.items()})
    kinds = [{name: chance.choice([None, *values]) for name, (_, values) in VALUES.items()} for _ in range(6)]
    rows, before, some_kept = [], Counter(), False
    for version in range(8):
        rows = [row for row in rows if version < 3 or chance.random() < 0.8] + chance.choices(kinds, k=3)
        table = pa.Table.from_pylist(rows, schema)
        Project(".").replace("t", table, create=True)
        result = publish("t", change_feed=not version)
        assert held() == counted(table)
        if result.mode:
            assert feed(result.delta_version) == [before - held(), held() - before]
        some_kept |= bool(before - held() and result.rows_kept)
        before = held()
    assert some_kept


def test_only_the_touched_file_is_read_and_replaced(three_files, monkeypatch):
    before, opened, seekable = files(), [], delta.seekable
    monkeypatch.setattr(delta, "seekable", lambda file: opened.append(str(file.path.absolute())) or seekable(file))
    three_files("apply orders --delete-row 3,3 --insert-row 7,7")
    result = three_files("publish orders delta --json").json
    assert (result["rows_kept"], result["rows_written"], result["delta_version"]) == (4, 2, 3)
    assert (len(opened), list(before - files()), len(files() - before)) == (1, opened, 1)
    assert held() == counted(three_files.table("orders"))
    assert DeltaTable("delta").transaction_version("sverify:orders") == 3
    assert not Path("delta/_change_data").exists()
    three_files("contract status delta")


def test_wrong_statistics_hide_no_row(three_files):
    file = Path(f"delta/_delta_log/{1:020}.json")
    file.write_text(file.read_text().replace('\\"id\\":3', '\\"id\\":4'))
    assert pa.table(DeltaTable("delta").get_add_actions(flatten=True))["min.id"].to_pylist().count(4) == 1
    three_files("apply orders --delete-row 3,3")
    assert (publish().rows_kept, held()) == (4, counted(three_files.table("orders")))


@pytest.mark.parametrize("columns", ["0", "1"])
def test_files_without_statistics(three_files, columns):
    DeltaTable("delta").alter.set_table_properties({"delta.dataSkippingNumIndexedCols": columns})
    for row in ("3,3", "4,4"):
        three_files(f"apply orders --delete-row {row}")
        assert (publish().rows_kept, held()) == (4, counted(three_files.table("orders")))


def test_a_table_is_emptied_and_filled_again(three_files):
    publish(change_feed=True)
    before = held()
    three_files("snapshot orders -o all.csv")
    three_files("apply orders --delete all.csv")
    assert (feed(publish(allow_empty=True).delta_version), held(), files()) == ([before, Counter()], Counter(), set())
    three_files("apply orders --insert all.csv")
    assert (feed(publish().delta_version), held()) == ([Counter(), before], before)


@pytest.mark.parametrize("upheaval", ["collected", "foreign write"])
def test_the_feed_is_exact_where_the_history_is_lost(three_files, upheaval):
    assert three_files("publish orders delta --change-feed --json").json["status"] == "unchanged"
    three_files("replace orders -", stdin="id,amount\n1,30\n2,5\n3,3\n5,5\n6,6\n8,8\n")
    if upheaval == "collected":
        three_files("gc --keep 1")
    else:
        write_deltalake("delta", pa.table({"id": [9], "amount": [9]}), mode="append")
    before, after = held(), counted(three_files.table("orders"))
    assert (feed(publish(force=True).delta_version), held()) == ([before - after, after - before], after)


def test_a_new_column_under_the_feed(three_files):
    publish(change_feed=True)
    three_files("replace orders - --allow-schema-change", stdin="id,amount,note\n1,30,a\n2,5,b\n")
    assert publish().mode == "overwrite"
    three_files("apply orders --delete-row 1,30,a")
    assert feed(publish().delta_version) == [Counter(["['1', '30', 'a']"]), Counter()]


def test_files_from_before_a_column_was_added(three_files):
    publish(change_feed=True)
    DeltaTable("delta").alter.add_columns(Field("note", "string"))
    rows = "id,amount,note\n1,30,\n2,5,b\n3,3,\n4,4,\n5,5,\n6,6,\n"
    three_files("replace orders - --allow-schema-change", stdin=rows)
    result = publish(force=True)
    assert (result.rows_kept, held()) == (4, counted(three_files.table("orders")))
    assert feed(result.delta_version) == [Counter(["['2', '5', 'None']"]), Counter(["['2', '5', 'b']"])]


def test_a_column_that_the_feed_needs(cli):
    cli.init("t", "_change_type\n1\n")
    cli.refused("publish t delta --change-feed", "'_change_type'")
    assert not Path("delta").exists()


def test_columns_that_differ_only_in_case(cli):
    Project(".").init("t", pa.table({"v": [1], "V": [2]}))
    cli.refused("publish t delta", code="delta-cannot-hold")


def test_a_file_that_spark_compacted(cli):
    times = pa.array([datetime(2030, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)])
    Project(".").init("t", pa.table({"at": times}))
    publish("t")
    (file,) = files()
    pq.write_table(pa.table({"at": times}), file, use_deprecated_int96_timestamps=True, store_schema=False)
    Project(".").replace("t", pa.table({"at": times[1:]}))
    publish("t")
    assert held() == counted(cli.table("t"))


DAMAGE = {
    "other rows": lambda file: pq.write_table(pa.table({"id": [8], "amount": [8]}), file),
    "other types": lambda file: pq.write_table(pa.table({"id": [3], "amount": [3.5]}), file),
    "cut off": lambda file: file.write_bytes(file.read_bytes()[:-9]),
    "bad page": lambda file: file.write_bytes(b"PAR1" + b"\xff" * 30 + file.read_bytes()[34:]),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_files_are_overwritten(three_files, damage):
    for file in files():
        DAMAGE[damage](Path(file))
    three_files("apply orders --delete-row 3,3")
    assert "missing, damaged or altered, so all of it is rewritten" in three_files("publish orders delta").err
    assert (DeltaTable("delta").version(), held()) == (3, counted(three_files.table("orders")))


def test_readers_of_the_feed_are_told_of_a_damaged_file(three_files):
    publish(change_feed=True)
    for file in files():
        DAMAGE["cut off"](Path(file))
    three_files("apply orders --delete-row 3,3")
    assert "afresh" in three_files("publish orders delta").err


@pytest.mark.parametrize("change", [None, "--insert-row 7,7", "--delete-row 3,3"])
def test_a_lost_file_is_made_good(three_files, change):
    publish(change_feed=True)
    Path(files().pop()).unlink()
    three_files.refused("contract validate delta --rows", "may be missing", status=2)
    if change:
        three_files(f"apply orders {change}")
    assert "a data file that is missing" in three_files("publish orders delta").err
    assert (held(), publish().status) == (counted(three_files.table("orders")), "unchanged")


def test_a_damaged_table_whose_feed_cannot_be_exact(three_files):
    publish(change_feed=True)
    DAMAGE["cut off"](Path(files().pop()))
    three_files("apply orders --delete-row 3,3")
    three_files("gc --keep 1")
    three_files.refused("publish orders delta", "cannot read the rows", "--force", status=2)
    assert (publish(force=True).rows_kept, held()) == (0, counted(three_files.table("orders")))


def test_dates_that_python_does_not_have(cli):
    days = pa.table({"day": pa.array([0, -719528, 5], pa.date32())})
    for rows in (days[:2], days, days[1:]):
        Project(".").replace("t", rows, create=True)
        result = publish("t")
    back = pa.table(DeltaTable("delta").scan())["day"].cast("int32")
    assert (result.rows_kept, sorted(back.to_pylist())) == (1, [-719528, 5])


@pytest.mark.parametrize("rows", ["id,amount\n1,30\n", "id,total\n1,30\n"])
def test_an_append_only_table(three_files, rows):
    DeltaTable("delta").alter.set_table_properties({"delta.appendOnly": "true"})
    three_files("replace orders - --allow-schema-change", stdin=rows)
    three_files.refused("publish orders delta", "delta.appendOnly to false")
    DeltaTable("delta").alter.set_table_properties({"delta.appendOnly": "false"})
    assert (publish().delta_version, held()) == (5, counted(three_files.table("orders")))


@pytest.mark.parametrize("change", ["--insert-row 7,7", "--delete-row 3,3 --insert-row 7,7"])
def test_a_rival_between_the_feed_s_commit_and_the_rows(three_files, monkeypatch, change):
    three_files(f"apply orders {change}")

    def race(what):
        monkeypatch.setattr(delta, "committed", lambda what: None)
        publish()

    monkeypatch.setattr(delta, "committed", race)
    three_files.refused("publish orders delta --change-feed", code="conflict")
    assert (DeltaTable("delta").version(), held()) == (4, counted(three_files.table("orders")))


def test_the_owner_s_constraints_hold(three_files):
    DeltaTable("delta").alter.add_constraint({"modest": "amount < 100"})
    three_files("apply orders --delete-row 3,3 --insert-row 3,300")
    three_files.refused("publish orders delta", "validation", status=4)
    assert DeltaTable("delta").version() == 3


@pytest.mark.parametrize("why", ["uses deletionVectors", "is partitioned"])
def test_a_table_with_other_features_is_rewritten_whole(orders, why):
    if why == "is partitioned":
        write_deltalake("delta", orders.table("orders"), partition_by="id")
    publish(force=True)
    if why != "is partitioned":
        DeltaTable("delta").alter.add_feature(TableFeatures.DeletionVectors, allow_protocol_versions_increase=True)
    orders("apply orders --delete-row 2,5")
    assert why in orders("publish orders delta").err
    assert DeltaTable("delta").to_pyarrow_table(engine="datafusion").to_pylist() == [{"id": 1, "amount": 30}]


def test_checkpoints_are_kept_up(three_files):
    DeltaTable("delta").alter.set_table_properties({"delta.checkpointInterval": "5"})
    for row in ("3,3", "5,5"):
        three_files(f"apply orders --delete-row {row}")
        publish()
    assert json.loads(Path("delta/_delta_log/_last_checkpoint").read_text())["version"] == 4
    assert held() == counted(three_files.table("orders"))


def test_a_view_keeps_its_promises(orders):
    write("v.sql", "-- ensures: not_null(id)\n-- ensures: amount > 1\nSELECT * FROM orders")
    for change in ("--insert-row 3,3", "--insert-row 4,4", "--delete-row 3,3"):
        orders(f"apply orders {change}")
        orders("refresh v.sql")
        result = publish("v", change_feed=True)
    assert (result.rows_kept, feed(result.delta_version)) == (1, [Counter(["['3', '3']"]), Counter()])
    orders("contract validate delta --rows")


@pytest.fixture(params=["here", pytest.param("in a bucket", marks=pytest.mark.services)])
def place(request, monkeypatch):
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")  # For the judge.
    return "delta" if request.param == "here" else f"{request.getfixturevalue('bucket')}/delta"


def test_diff_shows_a_foreign_edit(cli):
    rows = pa.table({name: pa.array([values[0], None], kind) for name, (kind, values) in VALUES.items()})
    Project(".").init("t", rows)
    publish("t")
    cli("diff t delta")
    DeltaTable("delta").update({"text": "'edited'"}, predicate="day IS NULL")
    change = cli("diff t delta --json", status=1).json
    assert [[row["text"] for row in change[side]] for side in ("deletes", "inserts")] == [[None], ["edited"]]
    DeltaTable("delta").delete()
    assert cli("diff t delta --json", status=1).json["deleted"] == 2


def test_a_place_that_is_shared(orders, place):
    orders(f"publish orders {place}/a")
    for shared, why in ((place, "other data, such as 'a'"), (f"{place}/a/b/c", "inside the Delta table")):
        orders.refused(f"publish orders {shared}", why, code="foreign-table")
        assert why in orders(f"publish orders {shared} --force").err
        assert not orders(f"publish orders {shared}").err
    orders.refused(f"publish orders {place}/a/_delta_log", "table's log", status=2)


def test_what_a_killed_first_publish_left_is_no_other_data(orders):
    publish()
    Path(f"delta/_delta_log/{0:020}.json").unlink()
    assert (orders("publish orders delta").err, held()) == ("", counted(orders.table("orders")))


@pytest.mark.parametrize("change", [None, "--insert-row 3,3", "--delete-row 2,5 --insert-row 3,3"])
def test_of_two_publishers_one_wins(orders, place, monkeypatch, change):
    monkeypatch.setenv("AWS_S3_ALLOW_UNSAFE_RENAME", "true")
    if change:
        orders(f"publish orders {place}")
        orders(f"apply orders {change}")
    enforceable = constraints.exported

    def race(*arguments):
        monkeypatch.setattr(constraints, "exported", enforceable)
        Project(".").publish("orders", place)
        return enforceable(*arguments)

    monkeypatch.setattr(constraints, "exported", race)
    with pytest.raises(Refused, match="another writer"):
        Project(".").publish("orders", place)
    assert (held(place), DeltaTable(place).version()) == (counted(orders.table("orders")), bool(change))


def constrained(cli, rule):
    cli("refresh", write("v.sql", f"-- ensures: {rule}\nSELECT * FROM orders"))


@pytest.mark.parametrize("obstacle", ["append-only", "modest"])
def test_a_publish_that_fails_leaves_the_old_promises_enforced(orders, obstacle):
    constrained(orders, "amount > 0")
    orders("publish v delta")
    if obstacle == "append-only":
        DeltaTable("delta").alter.set_table_properties({"delta.appendOnly": "true"})
    else:
        DeltaTable("delta").alter.add_constraint({"modest": "amount < 100"})
    before = constraints.constraints_of(DeltaTable("delta")), held()
    orders("apply orders --delete-row 2,5 --insert-row 2,500")
    constrained(orders, "amount > 1")
    orders.refused("publish v delta", obstacle, status=3 if obstacle == "append-only" else 4)
    assert (constraints.constraints_of(DeltaTable("delta")), held()) == before
    assert DeltaTable("delta").version() == (2 if obstacle == "append-only" else 4)
    orders("contract validate delta --rows")


def test_a_constraint_on_a_column_that_goes_is_named(orders):
    orders("publish orders delta")
    DeltaTable("delta").alter.add_constraint({"modest": "amount < 100"})
    orders("replace orders - --allow-schema-change", stdin="id\n1\n")
    orders.refused("publish orders delta", "constraint(s) 'modest'", status=4)
    DeltaTable("delta").alter.drop_constraint("modest")
    orders("publish orders delta")


@pytest.mark.parametrize("name", ["orders", "v"], ids=["the feed is turned on", "a constraint returns"])
def test_no_commit_of_ours_cleans_the_contract_out_of_the_log(orders, name):
    constrained(orders, "amount > 0")
    orders(f"publish {name} delta")
    DeltaTable("delta").alter.drop_constraint("sverify_1", raise_if_not_exists=False)
    DeltaTable("delta").alter.set_table_properties({"delta.checkpointInterval": str(DeltaTable("delta").version() + 3)})
    for file in Path("delta/_delta_log").iterdir():
        os.utime(file, (1, 1))
    assert "unchanged" in orders(f"publish {name} delta" + (" --change-feed" if name == "orders" else "")).out
    assert list(Path("delta/_delta_log").glob("*.checkpoint.parquet"))
    orders("contract validate delta --rows")


@pytest.mark.parametrize(
    ("delivery", "breaks"), [("id,amount,more\n1,30,x\n", False), ("id,amount\n1,much\n", True), ("id\n1\n", True)]
)
def test_readers_of_the_feed_are_told_when_to_start_afresh(orders, delivery, breaks):
    orders("publish orders delta --change-feed")
    orders("replace orders - --allow-schema-change", stdin=delivery)
    assert ("afresh" in orders("publish orders delta").err) == breaks
    orders("apply orders --insert -", stdin=delivery)
    orders("publish orders delta")
    assert pa.table(DeltaTable("delta").load_cdf(2))["_change_type"].to_pylist() == ["insert"]


@pytest.mark.parametrize("value", ["", "__HIVE_DEFAULT_PARTITION__", b"a"])
def test_a_value_that_a_partition_would_alter_is_refused(cli, value):
    write_deltalake("delta", pa.table({"id": [1], "kind": ["a"]}), partition_by=["kind"])
    Project(".").init("t", pa.table({"id": [1, 2], "kind": [None, value]}))
    cli.refused("publish t delta --force", "partitioned by 'kind'")
    assert DeltaTable("delta").version() == 0


def test_a_partition_column_cannot_go(cli):
    write_deltalake("delta", pa.table({"id": [1], "kind": ["a"]}), partition_by=["kind"])
    cli.init("t", "id,sort\n1,a\n")
    cli.refused("publish t delta --force", "partitioned by 'kind'", code="delta-cannot-hold")
    assert DeltaTable("delta").version() == 0


def test_a_table_with_column_mapping_takes_any_rows_but_no_other_columns(orders):
    write_deltalake("delta", orders.table("orders"), configuration={"delta.columnMapping.mode": "name"})
    publish(force=True)
    for change in ("--insert-row 3,3", "--delete-row 2,5"):
        orders(f"apply orders {change}")
        publish()
        assert held() == counted(orders.table("orders"))
    orders("replace orders - --allow-schema-change", stdin="id\n1\n")
    orders.refused("publish orders delta", "column mapping", code="delta-cannot-hold")


def test_row_tracking_is_refused_by_name(orders):
    publish()
    features = [TableFeatures.RowTracking, TableFeatures.DomainMetadata]
    DeltaTable("delta").alter.add_feature(features, allow_protocol_versions_increase=True)
    assert publish().status == "unchanged"
    orders("apply orders --insert-row 3,3")
    orders.refused("publish orders delta", "row tracking", code="delta-cannot-hold")
