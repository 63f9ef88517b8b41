"""Which commits make a record stale, and Iceberg tables as pyiceberg writes them."""

import json
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, Field
from pyiceberg.types import LongType

from tests.connectors.test_lookup import append, iceberg, is_stale
from tests.contracts.records import PLAN, RECORD
from tests.support import write


@pytest.mark.parametrize(
    ("act", "stale"),
    [
        (lambda table: table.alter.set_table_description("Orders"), False),
        (lambda table: table.alter.set_table_name("orders"), False),
        (lambda table: table.alter.set_column_metadata("id", {"comment": "Ours"}), False),
        (lambda table: table.optimize.z_order(["id"]), False),
        (lambda table: table.alter.add_columns(Field("more", "long")), True),
        (lambda table: table.delete("id = 1"), True),
        (lambda table: table.restore(0), True),
    ],
    ids=["description", "name", "comment", "z-order", "column", "delete", "restore"],
)
def test_a_later_delta_commit(cli, act, stale):
    append(1)
    append(2, "sverify.contract")
    act(DeltaTable("delta"))
    assert (DeltaTable("delta").version(), is_stale(cli, "delta")) == (2, stale)


@pytest.mark.parametrize(
    ("operation", "flag", "stale"),
    [("OPTIMIZE", {"dataChange": True}, True), ("REORG", {"dataChange": False}, False), ("OPTIMIZE", {}, True)],
)
def test_the_actions_tell_and_not_the_operation(cli, operation, flag, stale):
    append(1, "sverify.contract")
    actions = [{"commitInfo": {"operation": operation}}, {"remove": {"path": "a.parquet", **flag}}]
    write(f"delta/_delta_log/{1:020}.json", "\n".join(map(json.dumps, actions)))
    assert is_stale(cli, "delta") == stale


def test_a_lagging_hint(cli):
    for version, text in enumerate([iceberg(), iceberg("replace"), iceberg("append")], 1):
        write(f"t/metadata/v{version}.metadata.json", text)
    write("t/metadata/version-hint.text", "1")
    assert is_stale(cli, "t")


def created(catalog):
    rows = pa.table({"id": [1, 2], "doubled": [2, 4]})
    table = catalog.create_table("db.t", rows.schema, properties={"sverify.contract": json.dumps(RECORD)})
    table.append(rows, snapshot_properties={"sverify.plan": PLAN, "sverify.epoch": "2"})
    return table


def test_the_rows_of_an_iceberg_table(cli, catalog, monkeypatch):
    table = created(catalog)
    first = table.metadata_location
    assert "valid; checked 3 rule(s) on 2 row(s)" in cli(f"contract validate {table.location()} --rows").out
    table.append(pa.table({"id": [-1, 7], "doubled": [-2, 14]}))
    table.delete("id = 7")
    report = cli(f"contract validate {table.location()} --rows", status=1).out
    assert "on 3 row(s)" in report and "doubled=-2" in report
    assert "on 2 row(s)" in cli(f"contract validate {first} --rows").out
    assert "on 2 row(s)" in cli(f"contract validate {first} --data {first}").out
    assert "doubled=-2" in cli(f"contract validate {first} --data {table.location()}", status=1).out

    monkeypatch.setitem(sys.modules, "pyiceberg", None)
    cli(f"contract validate {first}")
    cli.refused(f"contract validate {first} --rows", "extra 'iceberg'", status=2)


def test_files_on_a_store_that_we_do_not_read(cli, catalog):
    table = created(catalog)
    text = table.metadata.model_dump_json().replace(table.current_snapshot().manifest_list, "tape://vault/list.avro")
    cli.refused(f"contract validate {write('v1.metadata.json', text)} --rows", "files at tape://", status=2)


def test_a_table_s_files_need_not_be_at_its_location(cli, catalog):
    text = created(catalog).metadata.model_copy(update={"location": "elsewhere"}).model_dump_json()
    assert "on 2 row(s)" in cli(f"contract validate {write('v1.metadata.json', text)} --rows").out


def test_an_old_metadata_file_that_is_deleted_meanwhile(cli):
    write("t/metadata/v2.metadata.json", iceberg())
    Path("t/metadata/v1.metadata.json").symlink_to("gone")
    assert not is_stale(cli, "t")


def test_a_table_that_was_dropped_and_made_again(cli, catalog):
    created(catalog)
    catalog.drop_table("db.t")
    table = catalog.create_table("db.t", pa.schema({"id": pa.int64()}))
    name = table.metadata_location.rpartition("/")[2]
    cli.refused(f"contract validate {table.location()}", "2 tables", name, status=2)
    cli.refused(f"contract show {table.metadata_location}", "no contract", status=1)


def test_a_change_of_an_iceberg_table_s_columns_makes_the_record_stale(cli, catalog):
    table = created(catalog)
    table.update_schema().update_column("doubled", doc="Twice the id").commit()
    assert not is_stale(cli, table.location())
    table.update_schema().delete_column("doubled").commit()
    table.update_schema().add_column("doubled", LongType()).commit()
    assert is_stale(cli, table.location())
