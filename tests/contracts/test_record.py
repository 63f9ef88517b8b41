"""The behaviour that sverify documents for Contract, and the record's schema."""

import inspect
import json

import pytest
from jsonschema import Draft202012Validator

from sverify_cli import CONTRACT_FORMAT, Contract
from sverify_cli.contracts.record import _KEYS
from tests.contracts.records import PLAN, RECORD, contract_file
from tests.support import ROOT, public_data, write

SCHEMA = json.loads((ROOT / "schemas" / "sink-contract.schema.json").read_text())
ALWAYS = {"format": 1, "digests": {}, "cursors": {}, "table_ids": {}}
LATER = {key: value for key, value in (RECORD | ALWAYS).items() if key != "view"} | {
    "node": "doubled",
    "engine": "duckdb",
}
FORMATS = [
    RECORD | ALWAYS | {"cursors": {"orders": [1, {"x": None}]}, "table_ids": {"orders": "7"}},
    LATER | {"format": 2, "profile": "portable"},
    LATER | {"format": 3, "semantics": "portable", "fingerprints": {}},
]


def test_parameters_and_defaults():
    positional = [
        name for name, each in inspect.signature(Contract).parameters.items() if each.kind != each.KEYWORD_ONLY
    ]
    assert positional == [*RECORD, "digests", "cursors", "table_ids", "format"]
    contract = Contract("doubled", PLAN, {"orders": 2}, 2, ["id"], {"sverify_1": "doubled >= 0"}, [["id"]])
    assert {key: getattr(contract, key) for key in RECORD | ALWAYS} == RECORD | ALWAYS
    assert CONTRACT_FORMAT == 1
    assert contract == Contract.from_json(json.dumps(RECORD))
    assert contract.to_json() == json.dumps(RECORD | ALWAYS, sort_keys=True)


@pytest.mark.parametrize("record", FORMATS)
def test_a_record_keeps_its_format_and_loses_unknown_keys(record):
    contract = Contract.from_json(json.dumps(record | {"from_the_future": 1}))
    assert contract.view == "doubled"
    assert contract.to_json() == json.dumps(record, sort_keys=True)


def test_a_newer_format_is_refused(cli):
    with pytest.raises(ValueError, match="upgrade"):
        Contract.from_json('{"format": 4}')
    for command in ("show", "validate"):
        cli.refused(f"contract {command} {contract_file(format=4)}", "upgrade", code="newer-format", status=2)


def test_every_fault_is_listed_with_its_path(cli):
    result = cli(
        f"contract validate {contract_file(plan=PLAN + chr(10), sources={'a': '1'}, unique=['id'], format=2)} --json",
        status=1,
    )
    assert [fault["path"] for fault in result.json["results"][0]["faults"]] == [
        "$",
        "$.plan",
        "$.sources.a",
        "$.unique[0]",
    ]
    cli.refused("contract show c.json", "$.sources.a", code="invalid-contract", status=1)


@pytest.mark.parametrize(
    "text",
    ["", "{", "[]", "null", "[" * 10**5, b"\xff", json.dumps(RECORD)[:-1] + ', "unique": []}'],
    ids=lambda t: repr(t)[:9],
)
def test_malformed_is_invalid(cli, text):
    assert "invalid" in cli("contract validate -", stdin=text, status=1).out
    with pytest.raises(ValueError, match="valid"):
        Contract.from_json(text)


def test_an_oversized_file_is_not_read(cli):
    cli.refused(f"contract validate {write('big.json', '[' + ' ' * (5 << 20))}", "4 MiB", code="too-large", status=2)


@pytest.mark.parametrize(
    ("change", "words"), [({"digest": {}}, "Did you mean 'digests'"), ({"epoch": 3}, "not the sum")]
)
def test_warnings_fail_only_under_strict(cli, change, words):
    assert words in cli(f"contract validate {contract_file(**change)}").out
    cli("contract validate c.json --strict", status=1)


def test_a_misspelt_promise_is_invalid(cli):
    shown = cli("contract validate -", stdin=json.dumps(RECORD).replace("not_null", "not_nul"), status=1).out
    assert "'not_null' is a required property" in shown
    assert "Did you mean 'not_null'" in shown


def test_the_highest_status_wins(cli):
    good, bad = contract_file(), contract_file("bad.json", plan="x")
    result = cli(f"contract validate {good} {bad} --json", status=1).json
    assert (result["valid"], [each["valid"] for each in result["results"]]) == (False, [True, False])
    assert "c.json: valid" in cli(f"contract validate missing.json {bad} {good}", status=2).out


def test_the_schema_is_printed(cli):
    Draft202012Validator.check_schema(SCHEMA)
    assert cli("contract schema").json == SCHEMA


@pytest.mark.parametrize("number", [1, 2, 3])
def test_the_keys_that_are_kept_are_those_of_the_schema(number):
    parts = [SCHEMA]
    for branch in SCHEMA["allOf"]:
        applies = Draft202012Validator(branch["if"]).is_valid({"format": number})
        parts.append(branch.get("then" if applies else "else", {}))
    assert set(_KEYS[number]) == {key for part in parts for key in part.get("properties", ())}


@pytest.mark.parametrize("sample", ["no-format", "format-1", "format-2", "format-3"])
@pytest.mark.parametrize("place", ["contract.json", "delta/doubled", "iceberg/doubled.metadata.json"])
def test_what_sverify_wrote(cli, sample, place):
    folder = public_data("sverify-records") / sample
    location, record = folder / place, json.loads((folder / "contract.json").read_text())
    assert cli(f"contract show {location} --json").json == ALWAYS | record
    assert "doubled >= 0" in cli(f"contract show {location}").out
    cli(f"contract validate {location} --strict")

    rows = "id,amount,region\n1,5,eu\n2,7,us\n3,0,eu\n4,11,us\n"
    cli.init("orders", rows, "--version 2")
    cli(f"contract status {location}")
    cli("--project other source init orders - --version 2", stdin=rows.replace("11", "12"))
    assert "digest-mismatch" in cli(f"--project other contract status {location}", status=1).out
