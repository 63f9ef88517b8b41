"""Stores that releases wrote. They are never regenerated: if this fails, the change needs a migration."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from sverify_cli.rows.types import plain_schema
from tests import oracle
from tests.store.deliveries import delivery

RELEASED = Path(__file__).with_name("released")


@pytest.mark.parametrize("store", sorted(RELEASED.iterdir()), ids=lambda path: path.name)
def test_it_opens_whole(cli, store):
    shutil.copytree(store, ".", dirs_exist_ok=True)
    for reference, digest in json.loads(Path("digests.json").read_text()).items():
        table = cli.table(reference)
        assert (
            cli.digest(reference)
            == digest
            == oracle.digest(pa.Table.from_pylist(table.to_pylist(), plain_schema(table.schema)))
        )
    cli("verify --full")


@pytest.mark.parametrize("store", ["format-1", "format-2"])
def test_it_goes_on(cli, store):
    shutil.copytree(RELEASED / store, ".", dirs_exist_ok=True)
    cli.refused("snapshot orders@0", "removed by gc", status=2)
    cli("contract status report.contract.json --plan clean.sql")
    assert cli("quarantine clean").out == "id,amount,_rules,_since\n3,-1,amount >= 0,5\n"
    assert "unchanged" in cli("refresh clean.sql").out
    assert "unchanged" in cli("apply orders --insert-row 3,-1 --delete-row 1,30 --version 5 --idempotent").out

    cli("apply orders --delete-row 2,5 --insert-row 5,NA")
    assert cli("refresh clean.sql --json").json["views"][0]["mode"] == "incremental"
    assert cli.rows("clean") == [(4, 40)]


def test_format_2_keeps_its_row_order_and_its_settings(cli):
    """Its versions are a snapshot, a pending change, a fold, a patch, a row that moved, and another fold."""
    shutil.copytree(RELEASED / "format-2", ".", dirs_exist_ok=True)
    moved = [38, *range(38)]
    delivered = [delivery(40), delivery(39), delivery(39, 1), delivery(39, 2), delivery(39, 2, moved)]
    delivered.append(delivery(39, 3, moved))
    assert [cli(f"snapshot nightly@{version}").out for version in range(6)] == delivered
    cli.refused("apply nightly --insert-row 1,1", "repeats")
    cli.refused("apply nightly --insert-row 99,-1", "amount >= 0")
    cli("replace nightly -", stdin=delivery(39, 4, moved))
    assert cli("snapshot nightly").out == delivery(39, 4, moved)
