import datetime
import re
import subprocess
import sys
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rules.check import RuleError, check
from sverify_cli.rules.model import parse_rules
from tests.contracts.records import promising
from tests.support import write

ROWS = """Amount,line,status,day,ts,x
5,1,paid,2030-01-01,2030-01-01T00:00Z,-0.0
7,2,open,2031-01-01,2031-01-01T00:00Z,0.0
"""


def outcomes(cli, contract, data, status):
    return cli(f"contract validate {contract} --data {data} --json", status=status).json["results"][0]["rules"]


@pytest.mark.parametrize(
    "check",
    [
        '"Amount" >= 0',
        "amount > 0 AND AMOUNT < 9",
        "line > 0",
        "status IN ('paid', 'open')",
        "CASE WHEN line > 1 THEN Amount > 6 ELSE TRUE END",
        "CASE WHEN line > 1 THEN amount / (line - 1) > 6 ELSE TRUE END",
        "coalesce(amount, 0) > 0",
        "day >= MAKE_DATE(2020, 1, 1)",
        "EXTRACT(DAY FROM day) = 1",
        "CAST(amount AS DOUBLE PRECISION) / line > 1",
        "NOT (IS_NAN(x))",
        "ts < MAKE_TIMESTAMP(2100, 1, 1, 0, 0, 0.0)",
        "x IN (0.0) AND x >= 0",
        "status <> 'a;b' -- a comment",
        "1 = 1",
        '"AMOUNT" > 0',
    ],
)
def test_holds_and_its_negation_does_not(cli, check):
    data = write("rows.csv", ROWS)
    assert "checked 1 rule(s) on 2 row(s)" in cli(f"contract validate {promising(check)} --data {data}").out
    assert outcomes(cli, promising(f"NOT ({check}\n)"), data, 1)[0]["offending_rows"] == 2


@pytest.mark.parametrize(
    "promise", [{"not_null": ["nope"]}, {"unique": [["a", "nope"]]}, "nope > 0", '"no pe" > 0'], ids=str
)
def test_a_missing_column_is_broken_even_on_no_rows(cli, promise):
    contract = promising(promise) if isinstance(promise, str) else promising(**promise)
    assert outcomes(cli, contract, write("rows.csv", "a\n"), 1)[0]["missing_column"] in ("nope", "no pe")


def test_null_breaks_a_check(cli):
    (outcome,) = outcomes(cli, promising("a > 0"), write("rows.csv", "a,b\n,x\n1,y\n"), 1)
    assert (outcome["offending_rows"], outcome["examples"]) == (1, [{"a": None, "b": "x"}])
    for rule in ("NULL", "a NOT IN (1, 2) OR a NOT IN (3, 4)"):
        assert not outcomes(cli, promising(rule, "coalesce(a, 1) = 1"), "rows.csv", 1)[0]["holds"]


def test_no_rules_says_so(cli):
    assert "checked 0 rule(s) on 2 row(s)" in cli(f"contract validate {promising()} --data {write('r.csv', ROWS)}").out


def test_narrow_integers_do_not_wrap(cli):
    pq.write_table(pa.table({"i": pa.array([65536], pa.int32())}), "rows.parquet")
    cli.refused(f"contract validate {promising('i * i = 0')} --data rows.parquet", "Overflow", code="bad-sql", status=2)
    cli(f"contract validate {promising('i::BIGINT * i = 4294967296')} --data rows.parquet")


@pytest.mark.parametrize(
    "check",
    [
        "",
        "amount >",
        "amount",
        "amount > 'x",
        "no_such_function(amount)",
        "amount // 0 > 1",
        "status > 0",
        "count(*) > 0",
        "row_number() OVER () > 0",
        "TRUE, FALSE",
        "TRUE) OR (TRUE",
        "MAKE_TIMESTAMP(2030, 2, 30, 0, 0, 0.0) > ts",
        "(" * 5000 + "TRUE" + ")" * 5000,
        "COPY (SELECT 1) TO 'touched.csv'",
        "TRUE; COPY (SELECT 1) TO 'touched.csv'",
        "TRUE) AS a FROM checked_rows; CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'touched.csv' --",
        "SET threads = 1",
        "TRUE;",
        "TRUE AS holds",
        "TRUE FROM range(1)",
        "TRUE UNION SELECT FALSE",
        "TRUE) --",
        "TRUE /*",
        "TRUE\0) OR (FALSE",
        "DISTINCT TRUE",
        "status::INT > 0",
        "geomean(amount) > 0",
        "unnest([TRUE])",
        "(SELECT TRUE)",
        "#1 > 0",
        "COLUMNS(*) IS NULL",
        "amount > $1",
        "current_setting('temp_directory') <> ''",
        "get_block_size('memory') = 0",
        "sleep_ms(1) IS NULL",
        "EXISTS (SELECT * FROM 'rows.csv')",
        'amount IN (SELECT "Amount" FROM "rows.csv")',
    ],
    ids=lambda check: check[:30],
)
def test_what_cannot_be_evaluated_is_exit_2_and_touches_nothing(cli, check):
    result = cli(f"contract validate {promising('TRUE', check)} --data {write('rows.csv', ROWS)}", status=2)
    assert (result.error.code, result.error.rule.sql) == ("bad-sql", check)
    assert f"{check!r:.200}" in result.err and "LINE 1" not in result.err
    assert sorted(path.name for path in Path().iterdir()) == ["c.json", "rows.csv"]


def test_each_failure_stays_with_its_rule():
    rows = MemoryBag(pa.table({"n": [1, 0, 2], "s": ["1", "x", "2"]}))
    for rule, is_about_rows in (("s::INT > 0", True), ("nope(n)", False), ("1 // n = 1", True)):
        with pytest.raises(RuleError) as caught:
            check(rows, parse_rules(["n > 0", rule, "n < 2", "not_null(s)"]))
        assert (caught.value.rule.sql, caught.value.is_about_rows) == (rule, is_about_rows)


def test_offenders_are_found_across_batches():
    size = 300_000
    rows = MemoryBag(pa.table({"position": range(size), "Änderung": range(size)}))
    found = check(rows, parse_rules(["position % 131072 <> 5", f"änderung < {size - 1}"]))
    assert [each.offenders.tolist() for each in found] == [[5, 131_077, 262_149], [size - 1]]


@pytest.mark.parametrize(("rule", "name"), [("wide > 0", "'wide'"), ("span IS NULL", "'span'"), ('"A" > 0', "'A'")])
def test_a_column_that_duckdb_cannot_hold_is_refused_by_name(cli, rule, name):
    columns = {
        "wide": pa.array([1], pa.decimal256(50, 0)),
        "span": pa.array([1], pa.duration("ns")),
        "a": [1],
        "A": [1],
    }
    pq.write_table(pa.table({"id": [1], **columns}), "rows.parquet")
    cli(f"contract validate {promising('id > 0', not_null=['wide'], unique=[['span']])} --data rows.parquet")
    cli.refused(f"contract validate {promising(rule)} --data rows.parquet", name, code="bad-sql", status=2)


def test_rules_without_a_condition_load_no_engine(cli):
    contract, data = promising(not_null=["line"], unique=[["line"]]), write("rows.csv", ROWS)
    script = f"""import sys, sverify_cli
assert sverify_cli.Project(".").validate_contracts({str(contract)!r}, data={str(data)!r}).results[0].outcomes
assert "duckdb" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_equation_on_floats_is_told_of_decimals(cli):
    row = "0.1,0.2,0.3"
    cli.init("t", "net,tax,gross\n0.5,0.5,1.0\n")
    replace = f"replace t {write('new.csv', f'net,tax,gross{chr(10)}{row}{chr(10)}')} --require 'net + tax = gross'"
    said = cli.refused(replace, "floats", "--allow-schema-change", code="rule-broken").err
    cli(f"{replace} --allow-schema-change {' '.join(re.findall('--type [^ ]+', said))}")
    assert ",".join(str(value.normalize()) for value in cli.rows("t")[0]) == row


@pytest.mark.parametrize(
    ("rule", "words"), [("a / 3 = b", "abs(a - b)"), ("a + c = b", "abs(a - b)"), ("a = b", ""), ("a + 1 < b", "")]
)
def test_floats_are_blamed_only_for_an_equation_with_arithmetic(cli, rule, words):
    data = write("rows.csv", "a,b,c\n0.3,0.1,0.3333333333333333\n0.3,0.2,0\n")
    said = cli(f"contract validate {promising(rule)} --data {data}", status=1).out
    assert (words in said, "floats" in said) == (True, bool(words))


def test_names_are_quoted(cli):
    cli.init("t", '"a""b, c",select\n1,2\n')
    cli("apply t --insert-row 2,3", "--require", 'unique("a""b, c")', "--require", '"a""b, c" < "select"')
    cli.refused(
        "apply t --insert-row 3,3 --require 'unique(select) AND f(x)'", "list of columns", code="bad-sql", status=2
    )


CHECKS = ["a > 0", "a + b < 3 OR s = 'x'", "s LIKE 'x%'", "x >= 0", "d < DATE '2030-01-02'", "a IS NOT DISTINCT FROM b"]
UNIQUE = [["a"], ["a", "b"], ["s", "x"], ["x"]]
SCHEMA = pa.schema({"a": pa.int32(), "b": pa.int64(), "s": pa.string(), "x": pa.float64(), "d": pa.date32()})
number = st.sampled_from([None, -1, 0, 1, 2])
row = st.tuples(
    number,
    number,
    st.sampled_from([None, "", "x", "xy"]),
    st.sampled_from([None, -0.0, 0.0, -1.5, float("nan"), -float("nan")]),
    st.sampled_from([None, datetime.date(2030, 1, 1), datetime.date(2030, 1, 2)]),
)


@pytest.fixture
def database():
    with duckdb.connect() as connection:
        yield connection


@given(st.lists(row, max_size=25))
def test_counts_agree_with_duckdb(cli, database, rows):
    table = pa.Table.from_pylist([dict(zip(SCHEMA.names, each, strict=True)) for each in rows], SCHEMA)
    pq.write_table(table, "rows.parquet", row_group_size=7)
    queries = [
        *(f"SELECT count(*) FROM t WHERE {name} IS NULL" for name in "as"),
        *(
            f"SELECT coalesce(sum(n), 0) FROM (SELECT count(*) n FROM t GROUP BY {', '.join(key)}) WHERE n > 1"
            for key in UNIQUE
        ),
        *(f"SELECT count(*) FROM t WHERE ({check}) IS NOT TRUE" for check in CHECKS),
    ]
    database.execute("DROP TABLE IF EXISTS t")
    database.from_arrow(table).create("t")
    found = outcomes(cli, promising(*CHECKS, not_null=["a", "s"], unique=UNIQUE), "rows.parquet", None)
    assert [each["offending_rows"] for each in found] == [database.sql(query).fetchall()[0][0] for query in queries]


def test_text_in_double_quotes_is_told_of_single_ones(cli):
    cli.init("t", "city\nOslo\n")
    cli.refused("""source set t --require 'city <> "Paris"'""", "single quotes", code="rule-broken")
    cli("source set t --require", "city <> 'Paris'")
