"""An ODCS file as the location of `show`, `validate`, `diff` and `--require-contract`."""

import json
from pathlib import Path

import pytest

from sverify_cli import Project
from tests.contracts.odcs.files import odcs
from tests.support import public_data, write

SHOP = """
- name: orders
  properties:
    - {name: id, logicalType: integer, primaryKey: true}
    - name: country
      logicalType: string
      relationships: [{to: countries.code}]
      quality:
        - {metric: invalidValues, arguments: {validValues: [NO, SE, DK]}, mustBe: 0}
        - {type: text, description: Set at checkout.}
- name: countries
  physicalName: country_list
  properties:
    - {name: code, physicalName: iso, logicalType: string}
"""
CUSTOM = (
    "- {name: t, quality: [{type: custom, engine: soda, implementation: x}], properties: [{name: id, unique: true}]}"
)


@pytest.fixture
def shop(cli):
    cli.init("country_list", "iso\nNO\nSE\n")
    cli.init("orders", "id,country\n1,NO\n2,\n")
    odcs(SHOP)
    return cli


def failing(result):
    return {rule["rule"]: rule["offending_rows"] for rule in result.json["results"][0]["rules"] if not rule["holds"]}


def test_norway_is_not_false_and_prose_is_listed(shop):
    out = shop("contract validate c.odcs.yaml --data orders").out
    assert out == "c.odcs.yaml: valid; checked 7 rule(s) on 2 row(s)\n  listed only: country: text Set at checkout.\n"


def test_a_file_is_checked_against_the_projects_other_tables(shop):
    write("new.csv", "id,country\n1,DK\n1,FI\n")
    shop.refused(
        "contract validate c.odcs.yaml --data new.csv", "'orders', 'countries'", "--object", code="no-object", status=2
    )
    shop.refused(
        "contract validate c.odcs.yaml --data new.csv --object ordrs",
        "Did you mean 'orders'",
        code="no-object",
        status=2,
    )
    assert failing(shop("contract validate c.odcs.yaml --data new.csv --object orders --json", status=1)) == {
        "country: references countries.code": 2,
        "country: invalidValues (validValues ['NO', 'SE', 'DK']) mustBe 0": 1,
        "primaryKey ['id']": 2,
    }


@pytest.mark.parametrize("data", ["shop.db --table orders", "lake/orders"])
def test_rows_in_a_database_or_a_lake(shop, data):
    shop("apply orders --insert-row 1,SE")
    shop("publish orders", "sqlite:///shop.db" if "--table" in data else data)
    result = shop(f"contract validate c.odcs.yaml --json --data {data}", status=1)
    assert failing(result) == {"primaryKey ['id']": 2}


def test_a_related_table_in_the_same_database_comes_before_the_projects(shop):
    shop("publish orders sqlite:///shop.db")
    shop.init("few", "iso\nSE\n")
    shop("publish few sqlite:///shop.db --table country_list")
    result = shop("contract validate c.odcs.yaml --json --data shop.db --table orders", status=1)
    assert failing(result) == {"country: references countries.code": 1}


def test_composite_and_own_relationships(cli):
    cli.init("teams", "site,n\nA,1\nB,2\n")
    write("staff.csv", "id,boss,site,n\n1,,A,1\n2,1,A,2\n3,9,,7\n")
    odcs("""
    - name: staff
      id: s
      relationships: [{from: [staff.site, staff.n], to: [teams.site, teams.n]}]
      properties:
        - {name: id, id: key}
        - {name: boss, relationships: [{to: /schema/s/properties/key}]}
        - {name: n, relationships: [{to: teams.site}, {to: teams.nope}]}
    """)
    (result,) = cli("contract validate c.odcs.yaml --data staff.csv --json", status=2).json["results"]
    found = [(rule["missing_column"], [row["id"] for row in rule["examples"]]) for rule in result["rules"]]
    assert [each for each in found if any(each)] == [(None, [3]), ("teams.nope", []), (None, [2])]
    assert "compares int64 with string" in result["not_checked"][0]["reason"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", "code,day\n1.50,2020-01-02\n"),
        ("-", "code,day\n1.50,2020-01-02\n"),
        ("t.jsonl", '{"code":"1.50","day":"2020-01-02"}'),
    ],
)
def test_text_that_the_contract_describes_is_not_retyped(cli, name, content):
    odcs("""
    - name: t
      properties:
        - {name: code, logicalType: string, logicalTypeOptions: {minLength: 4}}
        - {name: day, logicalType: date, logicalTypeOptions: {format: yyyy-dd-MM, minimum: 2020-01-02}}
      quality: [{type: sql, query: SELECT month(day) FROM t, mustBe: 2}]
    """)
    cli(f"contract validate c.odcs.yaml --data {name if name == '-' else write(name, content)}", stdin=content)


def test_a_json_number_is_no_string(cli):
    odcs("- {name: t, properties: [{name: code, logicalType: string}]}")
    assert (
        "stored as int64" in cli("contract validate c.odcs.yaml --data", write("t.jsonl", '{"code":1}'), status=1).out
    )


def test_a_bound_keeps_all_its_digits(cli):
    cli.init("t", "n\n0.1000000000000000001\n", "--type 'n=decimal(20,19)'")
    for digit, status in ((1, 0), (2, 1)):
        options = f"logicalTypeOptions: {{minimum: 0.100000000000000000{digit}}}"
        odcs(f"- {{name: t, properties: [{{name: n, logicalType: number, {options}}}]}}")
        cli("contract validate c.odcs.yaml --data t", status=status)


def test_an_unsupported_rule_is_exit_2_unless_skipped(orders):
    command = f"contract validate {odcs(CUSTOM)} --data orders"
    result = orders(command, status=2)
    assert "incomplete" in result.out and "--skip-unsupported" in result.err
    assert "not checked: soda (x)" in orders(command, "--skip-unsupported").out
    orders("apply orders --insert-row 1,1")
    orders(command, "--skip-unsupported", status=1)


def test_a_service_level_on_a_column_is_not_checked(orders):
    levels = [
        {"property": "latency", "value": 4, "unit": "d", "element": "t.id"},
        {"property": "frequency", "value": 1},
    ]
    odcs("- {name: t}", slaProperties=levels)
    (result,) = orders("contract validate c.odcs.yaml --data orders --json", status=2).json["results"]
    assert [each["rule"] for each in result["not_checked"]] == ["slaProperties latency 4 d of t.id"]
    assert result["listed"] == ["slaProperties frequency 1"]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("quality: [{metric: rowCount, mustBe: 0, severity: warning}]", "warning: rowCount mustBe 0: measured 2"),
        ("properties: [{name: id}]", "does not mention the column(s) 'amount'"),
    ],
)
def test_warnings_fail_only_when_strict(orders, table, words):
    odcs(f"- {{name: t, {table}}}")
    assert words in orders("contract validate c.odcs.yaml --data orders").out
    orders("contract validate c.odcs.yaml --data orders --strict", status=1)


LAUGHS = "- &a0 [1, 1]\n" + "".join(f"- &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        (
            "- {name: t, properties: [{name: a, requird: true}]}",
            "properties[0]: Unevaluated properties are not allowed ('requird'",
        ),
        ("- {name: t, properties: [{name: a, required: yes}]}", "required: 'yes' is not of type 'boolean'"),
        ("- {name: t, quality: [{metric: rowCount}]}", "exactly one operator"),
        ("- {name: t, quality: [{metric: rowCount, mustBeLessThan: .nan}]}", "exactly one operator"),
        ("- {name: t, name: u}", "duplicate key"),
        ("- {name: t}\n- {name: t}", "two objects"),
        ("- [", "not valid YAML: line"),
        ("- !!python/name:os.getcwd", "not valid YAML"),
        ("- &a [*a]", "holds itself"),
        ("- !!binary YQ==", "bytes has no place"),
        pytest.param(LAUGHS, "aliases expand", id="aliases", marks=pytest.mark.slow),
    ],
)
def test_a_malformed_file_is_invalid_for_one_reason(orders, schema, words):
    _, fault = orders(f"contract validate {odcs(schema)} --data orders", status=1).out.splitlines()
    assert words in fault


def test_it_is_known_by_content_and_shown(shop):
    text = Path("c.odcs.yaml").read_text()
    assert "Object countries" in shop("contract show -", stdin=text).out
    shown = shop("contract show --json --object country_list", write("plain.yml", text)).json
    assert [each["name"] for each in shown["schema"]] == ["countries"]
    assert "code: logicalType string" in map(str, Project(".").odcs_contract("plain.yml", "countries").rules)


def test_what_an_odcs_file_cannot_do_is_refused(shop):
    shop.refused("contract status c.odcs.yaml", code="no-lineage", status=2)
    shop.refused("contract validate c.odcs.yaml --rows", "--data", code="no-rows", status=2)
    shop.refused("changes orders --since 0 --cursor-out c.odcs.yaml", "--cursor-out", code="not-a-cursor")
    shop.refused(f"contract show {odcs('- {name: t}', apiVersion='v3.9.0')}", "upgrade", code="newer-format", status=2)
    shop.refused(f"contract show {odcs('- {name: t}', apiVersion='v2.2.2')}", code="older-format", status=2)
    shop.refused(f"contract validate {odcs([])} --data orders", code="no-object", status=2)
    shop("contract record --view v --plan orders.csv --source orders -o own.json")
    for command in ("show own.json", "validate own.json", "diff own.json own.json"):
        shop.refused(f"contract {command} --object t", code="no-object", status=2)


def test_the_standards_examples_are_valid(cli):
    examples = sorted(Path(public_data("odcs")).glob("*.yaml"))
    assert len(cli("contract validate --json", *examples).json["results"]) == len(examples) > 0


@pytest.mark.parametrize(
    ("weak", "strong"),
    [
        ("", "required: true"),
        ("required: true, unique: true", "primaryKey: true, logicalType: string"),
        ("logicalType: number", "logicalType: integer"),
        tuple(f"logicalType: number, logicalTypeOptions: {{multipleOf: {step}}}" for step in (0.1, 0.3)),
        tuple(f"logicalType: date, logicalTypeOptions: {{maximum: {day}}}" for day in ("2020-10-01", "2020-09-30")),
        tuple(f"logicalType: object, logicalTypeOptions: {{required: {names}}}" for names in ("[a]", "[a, b]")),
        ("enum: [{value: a}, {value: b}]", "enum: [{value: a}]"),
        (
            "logicalType: number, logicalTypeOptions: {minimum: 9}",
            "logicalType: number, logicalTypeOptions: {minimum: 10}",
        ),
        (
            "quality: [{metric: nullValues, mustBeLessOrEqualTo: 5}]",
            "quality: [{metric: nullValues, mustBeLessThan: 5}]",
        ),
        ("quality: [{metric: nullValues, mustBeLessThan: 5}]", "quality: [{metric: nullValues, mustBe: 0}]"),
        ("quality: [{metric: nullValues, mustBe: 0, severity: info}]", "quality: [{metric: nullValues, mustBe: 0}]"),
    ],
)
def test_diff_tells_tightening_from_weakening(cli, weak, strong):
    for name, said in (("weak.yaml", weak), ("strong.yaml", strong)):
        odcs(f"- {{name: t, properties: [{{name: a, {said}}}]}}", name)
    assert cli("contract diff weak.yaml strong.yaml --json").json["added"]
    assert cli("contract diff strong.yaml weak.yaml --json", status=1).json["dropped"]


def test_diff_names_the_object_that_lost_a_promise(shop):
    odcs(SHOP.partition("- name: countries")[0].replace("checkout", "the till"), "new.yaml", version="2.0.0")
    result = shop("contract diff c.odcs.yaml new.yaml --json", status=1).json
    assert result["dropped"] == ["countries.code: present", "countries.code: logicalType string"]
    assert list(result["changed"]) == ["version", "text"]
    shop("contract diff c.odcs.yaml new.yaml --object orders")


def test_it_guards_every_write_as_it_was_when_set(shop):
    assert "object orders" in shop("source set orders --require-contract c.odcs.yaml").out
    Path("c.odcs.yaml").unlink()
    write("tonight.csv", "id,country\n1,DK\n")
    shop.refused(
        "replace orders tonight.csv", "references countries.code", 'country="DK"', "source set", code="rule-broken"
    )
    shop.refused("apply orders --insert-row 1,SE", "primaryKey", code="rule-broken")
    shop("apply country_list --insert-row DK")
    shop("replace orders tonight.csv")
    shop.refused("source set orders --object orders", "--require-contract", code="usage", status=2)
    shop("source drop country_list --yes")
    shop.refused("apply orders --insert-row 5,SE", "no table 'country_list'", code="not-checked", status=2)
    shop("source set orders --unset require-contract")
    shop("apply orders --insert-row 1,FI")


def test_a_guard_skips_only_what_it_was_told_to(orders):
    command = f"source set orders --require-contract {odcs(CUSTOM)}"
    orders.refused(command, "soda", "--skip-unsupported", code="not-checked", status=2)
    assert "skipping soda (x)" in orders(command, "--skip-unsupported").out
    orders("apply orders --insert-row 3,3")
    error = json.loads(orders("apply orders --insert-row 3,4 --json", status=3).err)["error"]
    assert error["code"] == "rule-broken"
    odcs("- {name: t, properties: [{name: absent}]}")
    orders.refused(command, "as it is now", "no column 'absent'", code="rule-broken")


def test_diff_says_whether_a_sources_copy_is_current(shop):
    shop("source set orders --require-contract c.odcs.yaml")
    assert shop("contract diff c.odcs.yaml orders --json").json["added"] == []
    odcs(SHOP.replace("logicalType: string", "logicalType: string\n      required: true", 1))
    assert shop("contract diff c.odcs.yaml orders --json", status=1).json["dropped"] == ["country: required"]


def test_export_replaces_neither_rows_nor_the_required_contract(shop):
    shop("source set orders --require-contract c.odcs.yaml")
    edited = Path(odcs(SHOP + "# edited")).read_text()
    shop.refused("contract export orders -o ./c.odcs.yaml", code="required-contract")
    shop.refused(f"contract export orders -o {write('rows.csv', 'id')}", code="not-a-contract")
    assert (Path("c.odcs.yaml").read_text(), Path("rows.csv").read_text()) == (edited, "id")
    for _ in range(2):
        shop("contract export orders -o other.yaml")


def test_a_fault_names_its_column_and_claims_no_check(cli):
    out = cli("contract validate", odcs("- {name: t, properties: [{name: qty, minimum: 0}]}"), status=1).out
    assert out.startswith("c.odcs.yaml: invalid\n") and out.endswith("(in 'qty')\n")
    assert "no rows were checked" in cli("contract validate", odcs(CUSTOM)).out


def test_two_versions_of_a_source_are_compared_as_their_exports(orders):
    orders("replace orders --allow-schema-change", write("new.csv", "id\n1\n2\n"))
    dropped = orders("contract diff orders@0 orders --json", status=1).json["dropped"]
    assert dropped == ["amount: present", "amount: logicalType integer"]


@pytest.mark.parametrize(
    ("said", "status"),
    [
        ("unique: true", 1),
        ("unique: true, required: true", 0),
        ("primaryKey: true", 0),
        ("unique: true, quality: [{metric: nullValues, mustBeLessThan: 2}]", 0),
    ],
)
def test_a_unique_column_keeps_a_unique_combination_only_if_its_nulls_cannot_repeat(cli, said, status):
    pair = "{metric: duplicateValues, arguments: {properties: [a, b]}, mustBe: 0}"
    odcs(f"- {{name: t, properties: [{{name: a}}, {{name: b}}], quality: [{pair}]}}", "old.yaml")
    odcs(f"- {{name: t, properties: [{{name: a, {said}}}, {{name: b}}]}}", "new.yaml")
    cli("contract validate old.yaml --data", write("t.csv", "a,b\n,1\n,1\n"), status=1)
    cli("contract validate new.yaml --data t.csv", status=1 - status)
    cli("contract diff old.yaml new.yaml", status=status)


def test_a_file_in_another_encoding_or_too_large_is_refused(cli):
    text = Path(odcs("- {name: café}")).read_text("utf-8")
    Path("c.odcs.yaml").write_bytes(text.encode("utf-16"))
    assert "Object café" in cli("contract show c.odcs.yaml").out
    Path("c.odcs.yaml").write_bytes(text.encode("cp1252"))
    cli.refused("contract show c.odcs.yaml", "not UTF-8", code="invalid-contract", status=1)
    write("c.odcs.yaml", text + "\n" * (4 << 20))
    cli.refused("contract show c.odcs.yaml", code="too-large", status=2)


def test_a_rule_of_version_3_0_that_no_metric_replaces_is_not_checked(orders):
    odcs("- {name: t, quality: [{rule: outliers, mustBe: 0}]}", apiVersion="v3.0.2")
    orders.refused("source set orders --require-contract c.odcs.yaml", "outliers", code="not-checked", status=2)
    assert "refuse none" in orders("source set orders --require-contract c.odcs.yaml --skip-unsupported").err


def test_a_service_level_holds_only_for_the_object_of_its_column(cli):
    odcs("- {name: t}\n- {name: u}", slaProperties=[{"property": "latency", "value": 1, "element": "u.at"}])
    command = f"contract validate c.odcs.yaml --data {write('rows.csv', 'at' + chr(10) + '1')} --object"
    cli(command, "t")
    cli(command, "u", status=2)


def test_an_earlier_version_is_exported_without_the_standing_settings(orders):
    orders("apply orders --insert-row 3,50")
    orders("source set orders --key id")
    assert "primaryKey" in orders("contract export orders").out
    earlier = orders("contract export orders@0")
    assert "primaryKey" not in earlier.out and "left out" in earlier.err


def test_a_pipe_is_not_read_twice_for_contracts_that_type_it_differently(cli):
    for name, kind in (("a.yaml", "string"), ("b.yaml", "integer")):
        odcs(f"- {{name: t, properties: [{{name: v, logicalType: {kind}}}]}}", name)
    assert "read once" in cli("contract validate a.yaml b.yaml --data -", stdin="v\n1\n", status=2).err
