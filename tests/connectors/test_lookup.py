import gzip
import json
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import CommitProperties, DeltaTable, write_deltalake

from tests.contracts.records import PLAN, RECORD, contract_file
from tests.support import write


def append(number, key=None, **changes):
    properties = CommitProperties(custom_metadata={key: json.dumps(RECORD | changes)} if key else None)
    write_deltalake(
        "delta", pa.table({"id": [number], "doubled": [2 * number]}), mode="append", commit_properties=properties
    )


def is_stale(cli, location):
    result = cli(f"contract validate {location} --json", status=None)
    assert result.status == result.json["results"][0]["stale"]
    assert ("STALE" in cli(f"contract show {location}").out) == bool(result.status)
    return bool(result.status)


@pytest.mark.parametrize("key", ["sverify.contract", "sverify"])
def test_delta(cli, key):
    append(1, key, epoch=1, sources={"orders": 1})
    append(2, key)
    DeltaTable("delta").optimize.compact()
    DeltaTable("delta").alter.add_constraint({"positive": "id > -5"})
    assert DeltaTable("delta").version() == 3
    assert not is_stale(cli, "delta")
    assert "checked 3 rule(s) on 2 row(s)" in cli("contract validate delta --rows").out

    append(-1)
    assert is_stale(cli, "delta")
    assert "doubled=-2" in cli("contract validate delta --rows", status=1).out
    assert "stale" in cli("contract show delta --json").err
    assert "on 1 row(s)" in cli("contract validate delta --rows --at 0").out
    history = cli("contract show delta --history --json").json["history"]
    assert [(each["commit"], each["record"]["epoch"]) for each in history] == [(1, 2), (0, 1)]
    cli.refused("contract show delta --at 9", "0 to 4", status=2)


def test_a_delta_table_without_a_record(cli):
    append(1)
    cli.refused("contract show delta", "no commit", status=1)
    append(2)
    Path(f"delta/_delta_log/{0:020}.json").unlink()
    cli.refused("contract show delta", "log cleanup", status=1)


def test_only_rows_need_deltalake(cli, monkeypatch):
    append(1, "sverify.contract")
    monkeypatch.setitem(sys.modules, "deltalake", None)
    cli("contract validate delta")
    cli.refused("contract validate delta --rows", "extra 'delta'", status=2)


def iceberg(*later_operations, epoch=2):
    summaries = [{"operation": "append", "sverify.plan": PLAN, "sverify.epoch": str(epoch)}]
    summaries += [{"operation": operation} for operation in later_operations]
    snapshots = [{"snapshot-id": n, "parent-snapshot-id": n - 1, "summary": each} for n, each in enumerate(summaries)]
    properties = {"sverify.contract": json.dumps(RECORD)}
    return json.dumps(
        {
            "format-version": 2,
            "properties": properties,
            "snapshots": snapshots,
            "current-snapshot-id": len(snapshots) - 1,
        }
    )


@pytest.mark.parametrize(
    ("metadata", "stale"),
    [
        (iceberg(), False),
        (iceberg("replace", "replace"), False),
        (iceberg("append", "replace"), True),
        (iceberg(epoch=1), True),
    ],
    ids=["as written", "compacted", "appended to", "rolled back"],
)
def test_iceberg_staleness(cli, metadata, stale):
    assert is_stale(cli, write("any.json", metadata)) == stale


def test_an_iceberg_directory(cli):
    write("table/metadata/v9.metadata.json", iceberg("delete"))
    write("table/metadata/v10.gz.metadata.json", gzip.compress(iceberg().encode()))
    assert not is_stale(cli, "table")
    cli.refused("contract validate table --rows", "Iceberg", code="unreadable-input", status=2)
    write("table/metadata/version-hint.text", "9\n")
    assert not is_stale(cli, "table")
    Path("table/metadata/v10.gz.metadata.json").rename("table/metadata/v11.gz.metadata.json")
    assert is_stale(cli, "table")


def test_parquet_and_views(orders):
    orders(f"refresh {write('v.sql', '-- ensures: unique(id)' + chr(10) + 'SELECT * FROM orders')} -o v.parquet")
    record = orders("contract show v --json").out
    assert pq.read_metadata("v.parquet").metadata[b"sverify.contract"].decode() + "\n" == record
    assert orders("contract show - --json", stdin=Path("v.parquet").read_bytes()).out == record
    assert orders("contract validate v.parquet v@0 --rows").out.count("1 rule(s) on 2 row(s)") == 2

    orders("source init copy v.parquet")
    for cut in ("v --limit 1", "v --columns id", "copy"):
        orders(f"snapshot {cut} -o cut.parquet")
        orders.refused("contract show cut.parquet", "no contract", status=1)
    orders.refused("contract show orders", "is a source", status=1)
    orders.refused(f"contract show {contract_file('v')}", "./v", "v@latest", status=2)
    assert orders("contract show v@latest --json").out == record
