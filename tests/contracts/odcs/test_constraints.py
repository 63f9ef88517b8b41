"""Types and options, a case a line. The values that break the rule come last."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from math import inf

import pyarrow as pa
import pytest

from tests.contracts.odcs.files import broken, odcs, validated
from tests.support import write

NOON, NOON_UTC = datetime(2020, 1, 1, 12), datetime(2020, 1, 1, 12, tzinfo=UTC)
EVENING, EVENING_UTC = NOON.replace(hour=20), NOON_UTC.replace(hour=20)
MAP = pa.map_(pa.string(), pa.int64())
TOKYO = {"defaultTimezone": "Asia/Tokyo"}
CASES = [
    ("integer", {}, [1.0, None], [1.5, float("nan"), float("inf")]),
    ("integer", {}, [Decimal("1.0")], [Decimal("1.5")]),
    ("integer", {}, ["1", "-2"], ["x", "1.5"]),
    ("integer", {}, [None], ["1", "2"]),
    ("number", {}, ["1.5"], ["n/a"]),
    ("string", {}, [None], [1]),
    ("boolean", {}, [None], [0, 1]),
    ("boolean", {}, ["true"], ["maybe"]),
    ("date", {}, [None], [NOON]),
    ("date", {}, ["2020-02-29"], ["2021-02-29", "2020-1-1", "2020-01-01 10:00", "infinity"]),
    ("timestamp", {}, ["2020-01-01T10:00:00Z", "2020-01-01 10:00", "2020-01-01T10:00Z"], ["2020-01-01", "noon"]),
    ("time", {}, ["10:00", "23:59:59.5"], ["24:00:00", "10"]),
    ("array", {}, ["[1]", '["nan,]"]'], ["{}", "[1", "[1,]", "[NaN]", "[-Infinity]"]),
    ("array", {"uniqueItems": True}, ['[1, 1.05, "1.0", "1"]'], ["[1, 1.0]", '[{"a":1,"b":2}, {"b":2,"a":1}]']),
    ("timestamp", {"maximum": "2020-01-01T00:00:00Z"}, ["2020-01-01T00:00Z"], ["2020-01-01T00:00:00.0000009Z"]),
    ("time", {"minimum": "10:00:00.00000025"}, ["10:00:00.0000003"], ["10:00:00.0000002", "10:00"]),
    ("time", {"minimum": "10:00:00.0000005"}, [time(10, 0, 0, 1)], [time(10)]),
    ("number", {"multipleOf": 0.01}, [0.01], [0.015, 1e300]),
    ("object", {}, ['{"a": 1}'], ["[]", "x"]),
    ("integer", {"format": "i8"}, [-128, 127], [-129, 128]),
    ("integer", {"format": "u128"}, [0, 2**63 - 1], [-1]),
    ("integer", {"maximum": 2**63}, [], [2**63 + 1], pa.uint64()),
    ("number", {"format": "f32"}, [3e38, 0.1], [4e38]),
    ("number", {"maximum": 0.1}, [0.1], [0.11], pa.float32()),
    ("number", {"multipleOf": 0.1}, [0.3], [0.35], pa.float32()),
    ("number", {"multipleOf": 0.01}, [19.99, 1e20], [0.005, 1e-9]),
    ("string", {"format": "uuid"}, ["123E4567-e89b-12d3-a456-426614174000"], ["123e4567"]),
    ("string", {"format": "email"}, ["a.b+c@example.org"], ["a@", "a b@example.org", "a@example.org\n"]),
    ("string", {"format": "email"}, ["K@Example.org"], ["\u212a@example.org", "a@\u017f.org"]),
    ("string", {"format": "ipv4"}, ["192.0.2.1"], ["192.0.2.256", "192.0.2"]),
    ("string", {"format": "ipv6"}, ["::", "2001:db8::1", "::ffff:192.0.2.1", "1:2:3:4:5:6:7:8"], ["1::2::3", "1:2"]),
    ("string", {"format": "uri"}, ["urn:isbn:1", "https://example.org/a%20b"], ["example.org", "a:b c"]),
    ("string", {"format": "hostname"}, ["a-b.example"], ["-a", "a_b"]),
    ("string", {"format": "byte"}, ["YQ=="], ["YQ="]),
    ("string", {"pattern": r"^[^\s]+[\s\S].$"}, ["a\nb"], ["\u00a0ab", "ab\r"]),
    ("date", {"format": "dd.MM.yyyy", "minimum": "02.01.2020"}, ["01.02.2020"], ["01.01.2020", "1.2.2020"]),
    ("date", {"format": "YYYY-MM-DD"}, ["2024-12-31"], ["2024-02-30", "2024-1-1"]),
    ("date", {"format": "YYYY-MM-DDTHH:mm:ss.SSSZ"}, ["2024-12-31"], ["31.12.2024"]),
    ("timestamp", {"format": "YYYY-MM-DDTHH:mm:ss.SSSZ"}, ["2024-03-10T14:22:35.123Z"], ["10.03.2024 14:22"]),
    (
        "timestamp",
        {"format": "yyyy-MM-ddTHH:mm:ssZ"},
        ["2024-03-10T14:22:35Z", "2024-03-10T14:22:35+0100"],
        ["2024-03-10T14:22:35"],
    ),
    ("date", {"format": "d MMM yyyy"}, ["1 Feb 2020"], ["30 Feb 2020"]),
    ("date", {"format": "dd.MM.yyyy", "maximum": "2020-01-01"}, [date(2020, 1, 1)], [date(2020, 1, 2)]),
    ("time", {"format": "hh:mm a", "maximum": "13:00"}, ["01:00 PM"], ["01:01 PM", "13:00 PM"]),
    ("time", {"exclusiveMinimum": "08:00:00"}, [time(8, 0, 1)], [time(8)]),
    ("timestamp", {"format": "yyyy-MM-dd'T'HH:mm:ss.SSSXXX"}, ["2020-01-01T10:00:00.120Z"], ["2020-01-01T10:00:00Z"]),
    ("timestamp", {"maximum": "2020-01-01 21:00:00+09:00"}, [NOON_UTC], [EVENING_UTC]),
    ("timestamp", {"maximum": "2020-01-01 21:00:00"} | TOKYO, [NOON_UTC], [EVENING_UTC]),
    ("timestamp", {"maximum": "2020-01-01 03:00:00Z"} | TOKYO, [NOON], [EVENING]),
    ("timestamp", {"maximum": "2020-01-01 03:00:00Z"} | TOKYO, ["2020-01-01 12:00"], ["2020-01-01 12:00:00Z"]),
    ("timestamp", {"maximum": "1970-01-01"}, [0], [1], pa.timestamp("ns")),
    ("timestamp", {"maximum": "1970-01-01"}, [0], [1], pa.timestamp("ns", "UTC")),
    ("timestamp", {"minimum": "0001-01-01", "maximum": "9999-12-31"}, [-(2**62), 2**62], [], pa.timestamp("ns")),
    ("timestamp", {"minimum": "9999-12-31"}, [None], [2**62], pa.timestamp("ns")),
    ("timestamp", {"maximum": "0001-01-02"}, [None], [-(2**62)], pa.timestamp("ns", "UTC")),
    ("timestamp", {"maximum": "9999-12-31 00:00:00Z"}, [2**62], [], pa.timestamp("ns")),
    ("timestamp", {"maximum": "1970-01-01 00:00:00Z"}, [0], [1], pa.timestamp("ns")),
    ("timestamp", {"minimum": "9999-12-31 23:59:59Z"} | TOKYO, [None], [NOON]),
    ("timestamp", {"timezone": True}, [None], [NOON]),
    ("timestamp", {"timezone": False}, ["2020-01-01 12:00"], ["2020-01-01 12:00:00+01:00"]),
    ("array", {"minItems": 1, "maxItems": 2}, [[1], [None, 2]], [[], [1, 2, 3]]),
    ("array", {"uniqueItems": True}, [[], [1, None]], [[1, 1], [None, None]]),
    ("array", {"uniqueItems": True, "maxItems": 2}, ['[1, "1"]'], ["[1, 1]", "[1, 2, 3]"]),
    ("object", {"required": ["a"], "maxProperties": 1}, [{"a": 1}], [{"b": 1}, {"a": 1, "b": 1}]),
    ("object", {"required": ["a"], "minProperties": 2}, [{"a": 1, "b": 1}], [{"a": 1}, {"b": 1, "c": 1}], MAP),
    ("object", {"required": ["a"]}, ['{"a": 1}'], ['{"b": 1}']),
    ("string", {"maxLength": 9}, [None], [1]),
    ("number", {"minimum": 0}, [None], [NOON]),
    ("time", {"minimum": "00:00"}, [None], [NOON]),
    ("timestamp", {"timezone": True}, [NOON_UTC], []),
    ("timestamp", {"timezone": True, "format": "yyyyMMddHH"}, [None], ["2020010112"]),
    ("timestamp", {"format": "yyyyMMddHH", "maximum": "2020-01-01 03:00Z"} | TOKYO, ["2020010112"], ["2020010113"]),
    ("date", {"format": "yyyyMMddHH", "maximum": "2020-01-01 12:00"}, ["2020010112"], ["2020010113"]),
    ("vector", {"dimensions": 2}, [[0.5, 1.0]], [[0.5]]),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]} {case[1]}")
def test_only_the_bad_values_offend(cli, case):
    logical, options, good, bad, *kind = case
    column = {"name": "v", "logicalType": logical} | ({"logicalTypeOptions": options} if options else {})
    found = broken(validated({"properties": [column]}, {"v": pa.array([*good, *bad], *kind)}))
    assert sorted({row for rows in found.values() for row in rows}) == list(range(len(good), len(good) + len(bad)))


def test_a_sized_physical_type_limits_values_and_any_other_is_listed(cli):
    types = {"code": "VARCHAR(2)", "price": "decimal(3, 1)", "n": "int"}
    rows = {"code": ["éé", "abc", None], "price": [99.9, 100.0, 0.15], "n": [1, 2, 3]}
    result = validated({"properties": [{"name": name, "physicalType": kind} for name, kind in types.items()]}, rows)
    assert broken(result) == {"code: physicalType VARCHAR(2)": [1], "price: physicalType decimal(3, 1)": [1, 2]}
    assert result.listed == ["physicalType of 1 column(s), which is a server's own"]


def test_text_fits_a_decimal_by_its_digits(cli):
    good = ["9" * 18 + ".99", "-0.10000", "000" + "1" * 18, "0e99", ".5", "1.234E1", "1e17", "100e-4"]
    bad = ["1" + "0" * 18, "1.000000000000000000001", "1" * 18 + ".001", "1e18", "1e-3", "1e999", "1e-999", "x", ""]
    result = validated({"properties": [{"name": "v", "physicalType": "numeric(20,2)"}]}, {"v": [None, *good, *bad]})
    assert list(broken(result).values()) == [list(range(1 + len(good), 1 + len(good) + len(bad)))]


def test_rules_reach_inside_structs_lists_and_maps(cli):
    sku = {"name": "sku", "logicalType": "string", "required": True, "unique": True, "enum": [{"value": "a"}]}
    entries = {"key": {"logicalType": "string"}, "value": {"logicalType": "integer", "required": True}}
    properties = [
        {"name": "lines", "logicalType": "array", "items": {"logicalType": "object", "properties": [sku]}},
        {"name": "to", "logicalType": "object", "properties": [{"name": "city", "required": True}, {"name": "zip"}]},
        {"name": "stock", "logicalType": "map", "map": entries},
    ]
    rows = {
        "lines": [None, [{"sku": "a"}, None], [{"sku": "b"}, {"sku": "b"}], [{"sku": None}]],
        "to": [None, {"city": None}, {"city": "Oslo"}, None],
        "stock": pa.array([{"a": None}, {}, None, {"b": 1}], MAP),
    }
    assert broken(validated({"properties": properties}, rows, apiVersion="v3.2.0")) == {
        "lines[].sku: required": [3],
        "lines[].sku: unique": [2],
        "lines[].sku: enum ['a']": [2],
        "to.city: required": [1],
        "to.zip: present": [],
        "stock{value}: required": [0],
    }


def test_a_column_of_only_nulls_has_whatever_type_the_contract_gives_it(cli):
    inner = {"logicalType": "object", "properties": [{"name": "sku", "required": True, "unique": True}]}
    properties = [
        {"name": "lines", "logicalType": "array", "items": inner},
        {"name": "n", "logicalType": "integer"} | sql("SELECT count(*) FROM t WHERE n < 0"),
    ]
    nothing = pa.nulls(2, pa.string())
    assert broken(validated({"properties": properties}, {"lines": nothing, "n": nothing})) == {}
    result = validated({"properties": properties}, {"lines": ["[]", None], "n": nothing})
    assert [rule.partition(": ")[2] for rule, _ in result.not_checked] == [
        "logicalType object",
        "present",
        "required",
        "unique",
    ]


def test_a_fault_is_found_at_any_depth(cli):
    column = {"name": "x", "unique": "maybe"}
    for _ in range(12):
        column = {"name": "x", "logicalType": "array", "items": {"logicalType": "object", "properties": [column]}}
    out = cli("contract validate", odcs([{"name": "t", "properties": [column]}]), status=1).out
    assert f"$.schema[0].properties[0]{'.items.properties[0]' * 12}.unique: 'maybe'" in out


def test_a_type_that_duckdb_lacks_leaves_only_its_own_rules_unchecked(cli):
    column = {"logicalType": "number", "required": True}
    rows = {"wide": pa.array([Decimal(1)], pa.decimal256(50, 0)), "n": pa.array([None], pa.int8())}
    result = validated({"properties": [{"name": name} | column for name in rows]}, rows)
    assert [(rule, "decimal256(50,0)" in reason) for rule, reason in result.not_checked] == [("wide: required", True)]
    assert [str(outcome.rule) for outcome in result.broken] == ["n: required"]


def test_version_3_0_is_read_in_its_own_words(cli):
    quality = [{"type": "library", "rule": "validValues", "validValues": [1]}, {"rule": "duplicateCount", "mustBe": 0}]
    options = {"minimum": 1, "exclusiveMinimum": True, "maximum": 2, "exclusiveMaximum": False}
    properties = [
        {"name": "n", "logicalType": "integer", "logicalTypeOptions": options, "quality": quality},
        {"name": "at", "logicalType": "date"},
    ]
    assert broken(validated({"properties": properties}, {"n": [1, 2, 2], "at": [NOON] * 3}, apiVersion="v3.0.2")) == {
        "n: exclusiveMinimum 1": [0],
        "n: invalidValues (validValues [1]) mustBe 0": [1, 2],
        "n: duplicateValues mustBe 0": [1, 2],
    }


def sql(query, **operator):
    return {"quality": [{"type": "sql", "query": query} | (operator or {"mustBe": 0})]}


def counting(metric, **arguments):
    return {"quality": [{"metric": metric, "arguments": arguments, "mustBe": 0}]}


def text_with(**options):
    return {"logicalType": "string", "logicalTypeOptions": options}


UNCHECKED = [
    ({"quality": [{"type": "custom", "engine": "soda", "implementation": "x"}]}, "another engine, soda"),
    ({"quality": [{"name": "forgotten"}]}, "names no metric"),
    ({"quality": [{"metric": "invalidValues", "mustBe": 0}]}, "needs `arguments.validValues`"),
    ({"quality": [{"metric": "nullValues", "mustBe": 0, "arguments": {"where": "x"}}]}, "no argument 'where'"),
    ({"quality": [{"metric": "nullValues", "mustBe": 0, "unit": "days"}]}, "not measured in 'days'"),
    ({"quality": [{"metric": "nullValues", "mustBe": "none"}]}, "not a number"),
    ({"quality": [{"metric": "nullValues", "mustNotBeBetween": [5, -1]}]}, "smaller number first"),
    ({"relationships": [{"to": "absent.id"}]}, "no table 'absent'"),
    ({"relationships": [{"to": "other.yaml#/schema/a/properties/b"}]}, "another file"),
    ({"logicalType": "object", "properties": [{"name": "inner"}]}, "inside of a value"),
    ({"logicalType": "date", "logicalTypeOptions": {"format": "YYYY-ww"}}, "'YYYY' in the format"),
    ({"logicalType": "date", "logicalTypeOptions": {"minimum": "soon"}}, "neither in ISO 8601"),
    ({"logicalType": "vector", "logicalTypeOptions": {"dimensions": 1, "normalized": True}}, "normalized is not an"),
    ({"logicalType": "boolean", "logicalTypeOptions": {"minLength": "9 OR true", "sql": 1}}, "options for a boolean"),
    ({"quality": [{"type": "text", "metric": "nullValues", "mustBe": 0}]}, "both a metric and `type: text`"),
    ({"quality": [{"metric": "invalidValues", "mustBe": 0, "arguments": {"pattern": None}}]}, "pattern is not text"),
    ({"logicalType": "number", "logicalTypeOptions": {"multipleOf": 1e-39}}, "too many digits"),
    ({"logicalType": "time", "logicalTypeOptions": {"format": "HH:mmXXX"}}, "a time with an offset"),
    ({"logicalType": "time", "logicalTypeOptions": {"minimum": "10:00Z"}}, "with an offset cannot"),
    (counting("invalidValues", validValues=[[1]]), "not a list of single values"),
    (counting("duplicateValues", properties="v"), "needs a list"),
    (text_with(pattern=r"[\Sa]"), "between brackets"),
    (sql("PIVOT t ON v"), "PIVOT"),
    (text_with(format="iban"), "'iban' is not known"),
    (text_with(pattern="^(?!a)"), "(?!"),
    (sql("SELECT v FROM t"), "one number"),
    (sql("SELECT 0 FROM range(2)"), "one number"),
    (sql("SELECT 0, 1"), "one number"),
    (sql("SELECT TOP 1 0 FROM t"), "syntax error"),
    (sql("SELECT 0; SELECT 0"), "exactly one SELECT"),
    (sql("COPY t TO 'out.csv'"), "exactly one SELECT"),
    (sql("SELECT count(*) - 1 FROM read_parquet('rows.parquet')"), "reaches outside"),
    (sql("SELECT count(*) - 1 FROM 'rows.parquet'"), "no table 'rows.parquet'"),
]


@pytest.mark.parametrize(("column", "reason"), UNCHECKED, ids=[reason for _, reason in UNCHECKED])
def test_what_cannot_be_checked_never_passes(cli, column, reason):
    result = validated({"properties": [{"name": "v", "required": True} | column]}, {"v": ["{}"]})
    assert (result.exit_status, result.error.code) == (2, "not-checked")
    assert reason in result.not_checked[0].reason
    assert "v: required" in [str(outcome.rule) for outcome in result.outcomes]
    assert len(result.outcomes) + len(result.not_checked) == len(result.rules)


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        (counting("nullValues"), "belongs under a property"),
        (sql("SELECT max({property}) FROM t"), "stands for no column"),
        ({"relationships": [{"from": "u.v", "to": "t.v"}]}, "not this object"),
        ({"relationships": [{"from": ["t.v", "t.w"], "to": ["t.v"]}]}, "different numbers"),
        ({"relationships": [{"from": ["t.v", "t.w"], "to": ["t.v", "u.w"]}]}, "several tables"),
        ({"properties": [{"name": "w", "enum": [{"value": "a"}]}]}, "cannot be compared with a list"),
    ],
)
def test_what_cannot_be_checked_of_a_table_never_passes(cli, table, reason):
    result = validated(table, {"v": [1], "w": [b"a"]})
    assert (result.error.code, reason in result.not_checked[0].reason) == ("not-checked", True)


def test_a_listed_fraction_equals_no_integer(cli):
    result = validated({"properties": [{"name": "V", "enum": [{"value": 1.5}, {"value": 3}]}]}, {"v": [1, 2, 3]})
    assert list(broken(result).values()) == [[0, 1]]


@pytest.mark.parametrize(
    ("rule", "is_broken"),
    [
        (sql("SELECT count(*) FROM {object} WHERE {property} > 1", mustBe=1), False),
        (sql("SELECT max(\"${column}\") FROM ${table} WHERE '{property}' = 'a b';", mustBeLessThan=2), True),
        (sql('SELECT sum("a b") / 10 FROM T', mustBe=0.3), False),
        (sql("SELECT bool_and({property} > 0) FROM stored_t", mustBe=True), False),
        (sql("SELECT max({property}) FROM t WHERE false", mustNotBe=1), True),
        (sql("SELECT 'nan'::DOUBLE", mustNotBe=1), True),
        (sql("SELECT 'inf'::DOUBLE", mustBeGreaterThan=1), False),
    ],
)
def test_sql_rules(cli, rule, is_broken):
    result = validated({"physicalName": "stored_t", "properties": [{"name": "a b"} | rule]}, {"a b": [1, 2]})
    assert bool(broken(result)) == is_broken


@pytest.mark.parametrize(
    ("listed", "values"),
    [("", ["x", None]), ("", [1, None]), ("False", [True, False]), (".nan", [1.0, float("nan")]), ("-inf", [1, -inf])],
)
def test_a_missing_value_is_found_however_it_is_stored(cli, listed, values):
    column = {"name": "v"} | counting("missingValues", missingValues=[listed])
    assert list(broken(validated({"properties": [column]}, {"v": values})).values()) == [[1]]


def test_an_unknown_zone_does_not_empty_a_list(cli):
    column = {"name": "v", "logicalType": "timestamp", "logicalTypeOptions": {"defaultTimezone": "Mars"}}
    result = validated({"properties": [column | counting("missingValues", missingValues=[str(NOON)])]}, {"v": [NOON]})
    assert "'Mars' is not known" in result.not_checked[0].reason


def test_a_pattern_sees_what_the_file_has_or_is_not_checked(cli):
    column = {"name": "v"} | counting("invalidValues", pattern=r"^\d\.\d\d$")
    assert "stored as float64" in validated({"properties": [column]}, {"v": [1.5]}).not_checked[0].reason
    out = cli("contract validate c.odcs.yaml --data", write("v.csv", "v\n1.50\n2.5\n"), status=1).out
    assert out.endswith('measured 1\n    v="2.5"\n')


def test_an_integer_does_not_refer_to_the_float_nearest_to_it(cli):
    rows = {"n": [2**53, 2**53 + 1, 1], "f": [2.0**53, 1.25, None]}
    result = validated({"relationships": [{"from": "t.n", "to": "t.f"}]}, rows)
    assert broken(result) == {"t.n references t.f": [1, 2]}


def test_a_key_that_duckdb_lacks_is_named_by_its_type(cli):
    rows = {"wide": pa.array([Decimal(1)], pa.decimal256(50, 0))}
    (unchecked,) = validated({"properties": [{"name": "wide", "primaryKey": True}]}, rows).not_checked
    assert unchecked.reason.startswith("DuckDB cannot hold decimal256(50,0)")


def test_one_instant_in_two_zones_is_a_repeat(cli):
    values = ["2020-01-01T01:00:00+01:00", "2020-01-01T00:00:00Z", "2020-01-01T00:00:00.0000001Z", None, None]
    result = validated({"properties": [{"name": "v", "logicalType": "timestamp", "unique": True}]}, {"v": values})
    assert broken(result) == {"v: unique": [0, 1]}


@pytest.mark.parametrize(
    "rule",
    [
        sql("SELECT count(*) FROM t WHERE CAST(v AS INT) > 5"),
        sql("SELECT count(*) FROM {object} WHERE CAST(v AS INT) > 5"),
        sql("SELECT 0 FROM t"),
        {"quality": [{"type": "custom", "engine": "sverify", "implementation": "CAST(v AS INT) <= 5"}]},
    ],
)
def test_bad_rows_cannot_get_a_rule_skipped(cli, rule):
    result = validated(rule, {"v": ["9", "x"]})
    assert broken(result)
    assert "it fails on these rows" in result.explain(result.broken[0])


def test_a_code_keeps_its_leading_zero(cli):
    rule = "{metric: invalidValues, arguments: {validValues: [01, 1_0]}, mustBe: 00}"
    odcs(f"- {{name: t, properties: [{{name: v, logicalType: string, quality: [{rule}]}}]}}")
    out = cli("contract validate c.odcs.yaml --data", write("v.csv", "v\n01\n1\n1_0\n"), status=1).out
    assert out.endswith('measured 1\n    v="1"\n')


def test_an_object_with_no_rule_gets_a_warning(cli):
    assert "does not mention the column(s) 'v'" in str(validated({}, {"v": [1]}).warnings[0])
