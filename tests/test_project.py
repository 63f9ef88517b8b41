"""What the commands do, from Python."""

from pathlib import Path

import pyarrow as pa
import pytest

from sverify_cli import Contract, Guards, Project, ReadOptions, Refused, StaticSource, UsageError
from tests.support import write


def test_a_bare_string_is_one_item(cli):
    project = Project(".")
    project.init("t", write("t.csv", "id,code\n1,N\n2,A\n3,NA\n"), options=ReadOptions(null="NA"))
    assert cli.rows("t") == [(1, "N"), (2, "A"), (3, None)]
    assert project.describe("t").read_options == {"null": ["NA"]}
    project.apply("t", upsert=write("up.csv", "id,code\n1,Z\n"), insert_row="4,D", guards=Guards(key="id"))
    assert project.snapshot("t", columns="code").table["code"].to_pylist() == ["A", None, "D", "Z"]
    assert (project.changes("t", 0, key="id").updated, project.changes("t", 0, ignore="code").inserted) == (1, 1)
    contract = project.record_contract("t", view="r", plan="t.csv", source="t", ensure="not_null(id)")
    assert (contract.sources, contract.not_null) == ({"t": 1}, ["id"])
    bare = Contract("r", contract.plan, {}, 0, "id", {}, ["code"])
    assert (bare.not_null, bare.unique) == (["id"], [["code"]])


def test_rows_in_place_of_a_contract_are_pointed_to_data(orders):
    assert "--data FILE" in orders("contract validate orders.csv", status=1).out
    assert "--data FILE" not in orders("contract validate", write("cut.json", '{"view": '), status=1).out


def test_contracts(orders):
    project, plan = Project("."), write("plan.sql", "anything")
    for name, ensure in {"old.json": ["amount > 0", "unique(id)"], "new.json": ["amount > 0"]}.items():
        project.record_contract("orders.csv", view="r", plan=plan, source="orders", ensure=ensure, output=name)
    assert project.validate_contracts("old.json", "new.json", data="orders")
    assert project.contract_status("old.json", plan=plan).current
    assert list(map(str, project.diff_contracts("old.json", "new.json").dropped)) == ["unique(id)"]

    project.apply("orders", insert_row="1,1")
    report = project.validate_contracts("old.json", "new.json", "missing.json", data="orders")
    assert ([each.verdict for each in report.results[:2]], report.exit_status) == (["broken", "valid"], 2)
    assert not report
    assert not project.contract_status("old.json")


def test_a_cursor(orders):
    project, loaded = Project("."), []
    for row in ("3,3", "4,4"):
        changes = project.changes("orders", since_contract="cursor.json", or_start=True)
        loaded.append(changes.table["id"].to_pylist())
        changes.save_cursor("cursor.json")
        project.apply("orders", insert_row=row)
    assert loaded == [[1, 2], [3]]
    assert project.contract("cursor.json") == changes.cursor


def test_an_unknown_format_is_not_csv(orders):
    with pytest.raises(UsageError, match="--input-format"):
        ReadOptions(input_format="avro")
    for name, kind in (("rows.avro", None), ("rows.csv", "avro")):
        with pytest.raises(UsageError, match="--format"):
            Project(".").snapshot("orders").write(name, format=kind)
        assert not Path(name).exists()


def test_guards_do_not_stop_a_static_source_from_taking_any_table():
    source = StaticSource(pa.table({"id": [1]}), name="t")
    source.replace(pa.table({"id": ["a"]}), 1, guards=Guards(key="id"))
    with pytest.raises(Refused, match="repeats"):
        source.replace(pa.table({"id": [2, 2]}), 2, guards=Guards(key="id"))
    source.replace(pa.table({"id": pa.array([], pa.bool_())}), 2, guards=Guards(key="id"))
    assert (source.schema().types, len(source.table)) == ([pa.bool_()], 0)
