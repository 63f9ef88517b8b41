"""What `export` writes is valid, and breaks on the rows that the original rules break on."""

import itertools
from datetime import date
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from sverify_cli import Project
from sverify_cli.contracts.odcs.export import export
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rules.check import check
from sverify_cli.rules.model import parse_rules
from tests.support import write

VALUES = {
    "n": [None, -1, 0, 3],
    "x": [None, -0.0, 0.1, float("nan")],
    "price": [None, Decimal("0.10"), Decimal("2.50")],
    "Order Status": [None, "void", "É_\\"],
    "day": [None, date(2020, 1, 1)],
}
ROWS = pa.table(list(zip(*itertools.product(*VALUES.values()), strict=True)), names=list(VALUES))
PORTABLE = [
    "n >= 0.5",
    "N BETWEEN -1 AND 2 OR n IS NULL",
    "NOT x > 0.1 AND abs(n) IN (1, 3)",
    "x = 0 OR price <= 0.1",
    "price < n",
    "\"Order Status\" NOT IN ('void', 'it''s')",
    "\"Order Status\" NOT LIKE 'v_i%' AND day IS NOT NULL",
    'length("Order Status") = 3 OR "Order Status" < \'w\'',
    "day >= '2020-01-01' AND day < DATE '2021-01-01'",
]
OURS_ALONE = ["n / 2 = 1", "\"Order Status\" LIKE '%\\_%'", "\"Order Status\" <> '{object}'"]


@pytest.mark.parametrize("rule", [*PORTABLE, *OURS_ALONE])
def test_a_condition_keeps_its_meaning(cli, rule):
    pq.write_table(ROWS, "rows.parquet")
    (expected,) = check(MemoryBag(ROWS), parse_rules(rule))
    contract = export("t", ROWS.schema, parse_rules(rule))
    assert contract.objects[0]["quality"][0]["type"] == ("sql" if rule in PORTABLE else "custom")
    (result,) = Project(".").validate_contracts(write("c.yaml", contract.text), data="rows.parquet").results
    (outcome,) = result.broken
    assert (outcome.measured or len(outcome.offenders)) == len(expected.offenders)


def test_a_source_is_exported_with_its_schema_key_and_rules(cli):
    cli.init("people", "id,e mail\n1,a\n")
    cli.init("orders", '{"id":1,"no":"a","who":1,"mail":"a","to":{"city":"Oslo"},"tags":["x"]}', "--key id", "jsonl")
    rules = ["unique(no)", "unique(who, mail)", "references(who, people.id)", 'references(mail, people."e mail")']
    cli("source set orders", *(f"--require={rule}" for rule in rules))
    cli("contract export orders --format odcs -o c.yaml")
    text = Path("c.yaml").read_text()
    assert cli("contract export orders").out == text
    assert yaml.safe_load(text) == cli("contract export orders --json").json, "a reader of YAML 1.1 agrees"
    columns = {each.pop("name"): each for each in yaml.safe_load(text)["schema"][0]["properties"]}
    assert columns["id"] == {"logicalType": "integer", "required": True, "primaryKey": True, "primaryKeyPosition": 1}
    assert columns["who"]["relationships"] == [{"type": "foreignKey", "to": "people.id"}]
    assert columns["to"]["properties"] == [{"name": "city", "logicalType": "string"}]
    cli("contract validate c.yaml --data orders --strict")
    cli("contract diff c.yaml orders")

    row = '{"id":1,"no":null,"who":2,"mail":"b","to":{"city":null},"tags":[]}\n'
    (result,) = cli("contract validate c.yaml --json --data", write("bad.jsonl", row * 2), status=1).json["results"]
    assert sum(not rule["holds"] for rule in result["rules"]) == len(rules) + 1
    cli("source set orders --unset key")
    assert cli("contract diff c.yaml orders --json", status=1).json["dropped"] == ["id: required", "primaryKey ['id']"]


def test_a_key_with_a_null_is_no_primary_key(cli):
    cli.init("t", "id,n\n,1\n2,2\n", "--key id,n")
    assert "primaryKey" not in cli("contract export t").out
    cli("contract validate - --data t", stdin=cli("contract export t").out)


@pytest.mark.parametrize("location", ["big", "big.parquet", "big.json", "big.db"])
def test_whatever_has_a_contract_is_exported(orders, location):
    orders(
        "refresh",
        write("big.sql", "-- ensures: amount > 10\n-- ensures: unique(id)\nSELECT * FROM orders WHERE amount > 10"),
    )
    orders("snapshot big -o big.parquet")
    orders("publish big sqlite:///big.db")
    write("big.json", orders("contract show big --json").out)
    assert ("no types" in orders(f"contract export {location} -o c.yaml").err) == (location == "big.json")
    orders("contract validate c.yaml --data big")
    assert "amount" in orders("contract validate c.yaml --data orders", status=1).out
    orders(f"contract diff {location} c.yaml")


def test_odd_names_and_types_survive(cli):
    names = ["NO", "1", "null", "a: b", "#x", "\x1b[31m\u202e\n", "é😀", "a\u00a0b", "2020-01-01", "x", "X"]
    rows = pa.table([[1]] * len(names), names=names).append_column("bytes", [[b"a"]])
    pq.write_table(rows.append_column("map", pa.array([{"a": 1}], pa.map_(pa.string(), pa.int8()))), "t.parquet")
    cli("source init t t.parquet")
    text = cli("contract export t").out
    assert [each["name"] for each in yaml.safe_load(text)["schema"][0]["properties"]] == [*names, "bytes", "map"]
    cli("contract validate - --data t --strict", stdin=text)


def test_refusals(orders):
    orders.refused("contract export orders --format dbt", "Use odcs", status=2, code="usage")
    orders("contract export orders -o c.yaml")
    orders.refused("contract export c.yaml", "already", status=2, code="usage")
    orders("contract record --view v --plan orders.csv --source orders -o own.json")
    orders.refused("contract export own.json -o ./own.json", "overwrite", status=2, code="usage")


def test_a_table_with_a_hyphen_is_referred_to_in_sql(cli):
    """Version 3.1 has no hyphen in a relationship's `to`."""
    cli.init("my-cust", "id\n1\n")
    cli.init("orders", "who\n1\n")
    cli("source set orders --require 'references(who, my-cust.id)'")
    text = cli("contract export orders").out
    assert "relationships" not in text
    cli(f"contract validate {write('c.yaml', text)} --data orders")
    cli("contract validate c.yaml --data", write("bad.csv", "who\n2\n"), status=1)


def test_a_custom_rule_runs_beside_columns_that_duckdb_cannot_hold(cli):
    rows = pa.table({"n": [2, 3], "wide": pa.array([1, 2], pa.decimal256(50, 0)), "x": [1, 1], "X": [1, 1]})
    Project(".").init("t", rows)
    contract = write("c.yaml", export("t", rows.schema, parse_rules(["n / 2 = 1", "gone / 2 = 1"])).text)
    (result,) = Project(".").validate_contracts(contract, data="t").results
    assert [(each.offenders.tolist(), each.missing_column) for each in result.broken] == [([1], None), ([], "gone")]
