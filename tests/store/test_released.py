"""Stores that releases wrote. They are never regenerated: if this fails, the change needs a migration."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from sverify_cli.rows.types import plain_schema
from tests import oracle


@pytest.mark.parametrize("store", sorted(Path(__file__).with_name("released").iterdir()), ids=lambda path: path.name)
def test_it_opens_whole_and_goes_on(cli, store):
    shutil.copytree(store, ".", dirs_exist_ok=True)
    for reference, digest in json.loads(Path("digests.json").read_text()).items():
        table = cli.table(reference)
        assert (
            cli.digest(reference)
            == digest
            == oracle.digest(pa.Table.from_pylist(table.to_pylist(), plain_schema(table.schema)))
        )
    cli("verify --full")
    cli.refused("snapshot orders@0", "removed by gc", status=2)
    cli("contract status report.contract.json --plan clean.sql")
    assert cli("quarantine clean").out == "id,amount,_rules,_since\n3,-1,amount >= 0,5\n"
    assert "unchanged" in cli("refresh clean.sql").out
    assert "unchanged" in cli("apply orders --insert-row 3,-1 --delete-row 1,30 --version 5 --idempotent").out

    cli("apply orders --delete-row 2,5 --insert-row 5,NA")
    assert cli("refresh clean.sql --json").json["views"][0]["mode"] == "incremental"
    assert cli.rows("clean") == [(4, 40)]
