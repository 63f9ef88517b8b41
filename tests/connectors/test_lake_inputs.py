"""A Delta or Iceberg table in the place of a file."""

import json
import struct
import sys
import zlib
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyiceberg.types import LongType

from tests.support import write

POINT = pa.struct({"x y": pa.int64()})
ROWS = pa.table(
    {
        "id": [1, 2, 3],
        "Order Status": ["a/b=c", None, "é"],
        "f": [float("nan"), -0.0, None],
        "price": pa.array([Decimal("1.50"), None, Decimal("-3.00")], pa.decimal128(9, 2)),
        "day": [date(2030, 1, 1), None, date(1, 1, 1)],
        "at": [datetime(2030, 1, 1, tzinfo=UTC), None, datetime(1969, 1, 1, tzinfo=UTC)],
        "points": pa.array([None, [], [{"x y": 1}, None]], pa.list_(POINT)),
        "named": pa.array([None, [], [("k", {"x y": None})]], pa.map_(pa.string(), POINT)),
    }
)


class Delta:
    extra, package, place = "delta", "deltalake", "delta"

    def append(self, rows):
        write_deltalake("delta", rows, mode="append")

    def delete(self, condition):
        DeltaTable("delta").delete(condition)


class Iceberg:
    extra, package = "iceberg", "pyiceberg"

    def __init__(self, catalog):
        self.catalog, self.table = catalog, None

    def append(self, rows):
        import sverify_cli.connectors.iceberg.table  # noqa: F401  Or pyiceberg would write [] for a NULL list.

        self.table = self.table or self.catalog.create_table("db.t", rows.schema)
        self.table.append(rows)
        self.place = self.table.location()

    def delete(self, condition):
        self.table.delete(condition)


@pytest.fixture(params=["delta", "iceberg"])
def lake(request, catalog):
    return Delta() if request.param == "delta" else Iceberg(catalog)


def test_every_command_that_takes_a_file(cli, lake):
    lake.append(ROWS)
    pq.write_table(ROWS, "same.parquet")
    cli("source init file same.parquet")
    cli(f"source init t {lake.place}")
    assert cli.digest("t") == cli.digest("file")

    lake.append(ROWS.slice(0, 1))
    lake.delete("id = 2")
    for old in ("t", "same.parquet"):
        counts = cli(f"diff {old} {lake.place} --stat --json", status=1).json
        assert (counts["inserted"], counts["deleted"], counts["schema_change"]) == (1, 1, None)
    assert cli(f"query 'SELECT sum(id) AS n FROM x' --file x={lake.place}").out == "n\n5\n"
    assert "1 insert(s), 1 delete(s)" in cli(f"replace t {lake.place}").out
    cli(f"apply file --insert {lake.place}")
    assert len(cli.rows("file")) == 6


def test_the_log_has_the_place_and_its_version(cli, lake):
    lake.append(ROWS)
    cli(f"source init t {lake.place}")
    version = "version 0" if lake.extra == "delta" else f"snapshot {lake.table.current_snapshot().snapshot_id}"
    assert json.dumps(f"{lake.place}, {version}") in cli("log t --json").out


def test_read_options_and_guards_apply(cli, lake):
    lake.append(pa.table({"id": range(20), "code": ["007"] * 20, "secret": ["x"] * 20}))
    cli(f"source init t {lake.place} --drop secret --rename code=sku --key id")
    assert cli.rows("t")[0] == (0, "007")
    lake.delete("id > 2")
    cli.refused(f"replace t {lake.place}", "--accept shrink")


def test_a_table_without_rows(cli, lake):
    lake.append(ROWS)
    lake.delete("id > 0")
    cli(f"source init t {lake.place}")
    assert (cli.rows("t"), list(cli.types("t"))) == ([], ROWS.column_names)


def test_a_missing_extra(cli, lake, monkeypatch):
    lake.append(ROWS)
    monkeypatch.setitem(sys.modules, lake.package, None)
    cli.refused(f"source init t {lake.place}", f"sverify-cli[{lake.extra}]", code="missing-extra", status=2)


@pytest.mark.parametrize("catalog", ["here"], indirect=True)
def test_a_lost_file_is_no_smaller_table(cli, lake):
    lake.append(ROWS)
    lake.append(ROWS)
    next(Path().rglob("*.parquet")).unlink()
    cli.refused(f"source init t {lake.place}", code="unreadable-input", status=2)


def commit(*actions):
    write(f"delta/_delta_log/{1:020}.json", "\n".join(map(json.dumps, actions)))


def protocol(feature):
    features = {"readerFeatures": [feature], "writerFeatures": [feature]}
    return {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}


@pytest.mark.parametrize("feature", ["typeWidening", "variantShredding", "notInventedYet"])
def test_a_delta_feature_that_is_not_applied_is_refused_by_name(cli, feature):
    Delta().append(ROWS)
    commit(protocol(feature))
    assert feature.lower() in cli.refused("source init t delta", code="unreadable-input", status=2).err.lower()


def test_a_deletion_vector_is_applied(cli):
    Delta().append(pa.table({"id": [10, 11, 12]}))
    actions = map(json.loads, Path(f"delta/_delta_log/{0:020}.json").read_text().splitlines())
    (file,) = (action["add"] for action in actions if "add" in action)
    # One 32-bit Roaring bitmap, with one array container that holds position 1.
    bitmap = struct.pack("<IQIIIHHIH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, 1)
    path = Path(write("delta/vector.bin", struct.pack(">BI34sI", 1, 34, bitmap, zlib.crc32(bitmap)))).absolute()
    vector = {"storageType": "p", "pathOrInlineDv": path.as_uri(), "offset": 1, "sizeInBytes": 34, "cardinality": 1}
    removed = {"path": file["path"], "dataChange": True}
    commit(protocol("deletionVectors"), {"remove": removed}, {"add": file | {"deletionVector": vector}})
    cli("source init t delta")
    assert cli.rows("t") == [(10,), (12,)]


def test_delta_s_partitions_are_columns_and_the_order_is_steady(cli):
    for start in range(0, 120_000, 30_000):
        rows = pa.table({"id": range(start, start + 30_000), "part": ["a b", None] * 15_000})
        write_deltalake("delta", rows, mode="append", partition_by=["part"])
    for name in "tu":
        cli(f"source init {name} delta")
    assert cli.table("t") == cli.table("u")
    assert sorted(cli.rows("t"))[:2] == [(0, "a b"), (1, None)]


def add_file(table, content, rows, kind=FileFormat.PARQUET, **facts):
    path = f"{table.location()}/data/by-hand"
    with table.io.new_output(path).create() as file:
        pq.write_table(rows, file)
    facts |= {"record_count": len(rows), "file_size_in_bytes": len(table.io.new_input(path)), "partition": Record()}
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(DataFile.from_args(content=content, file_path=path, file_format=kind, **facts))


@pytest.fixture
def iceberg(catalog):
    (lake := Iceberg(catalog)).append(pa.table({"id": [10, 11, 12]}))
    return lake


def test_iceberg_s_position_deletes_are_applied(cli, iceberg):
    (task,) = iceberg.table.scan().plan_files()
    add_file(
        iceberg.table, DataFileContent.POSITION_DELETES, pa.table({"file_path": [task.file.file_path], "pos": [1]})
    )
    cli(f"source init t {iceberg.place}")
    assert cli.rows("t") == [(10,), (12,)]


@pytest.mark.parametrize(
    ("content", "kind", "name"),
    [
        (DataFileContent.EQUALITY_DELETES, FileFormat.PARQUET, "equality deletes"),
        (DataFileContent.DATA, FileFormat.AVRO, "AVRO"),
    ],
)
def test_an_iceberg_feature_that_is_not_applied_is_refused_by_name(cli, iceberg, content, kind, name):
    add_file(iceberg.table, content, pa.table({"id": [11]}), kind, equality_ids=[1])
    cli.refused(f"source init t {iceberg.place}", name, code="unreadable-input", status=2)


def test_iceberg_s_columns_go_by_their_ids(cli, iceberg):
    iceberg.table.update_schema().rename_column("id", "old").commit()
    iceberg.table.update_schema().add_column("id", LongType()).commit()
    cli(f"source init t {iceberg.place}")
    assert cli.table("t").to_pylist()[0] == {"old": 10, "id": None}
