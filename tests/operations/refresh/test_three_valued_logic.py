"""Conditions over NULLs give DuckDB's rows, in views and in rules. The engine's simplifier gets many of them wrong."""

import random
from collections import Counter
from itertools import product

import duckdb
import pyarrow as pa
import pytest

from sverify_cli import Project
from tests.contracts.records import promising
from tests.strategies import table_of
from tests.support import write

SCHEMA = pa.schema({"k": pa.int64(), "j": pa.int64()})
ROWS = table_of(list(product([None, 0, 1, 2, 3], [None, 1, 2])), SCHEMA)
ONCE_WRONG = [
    "k NOT IN (1, 2) OR k NOT IN (3, 0)",
    "k IN (1, j) AND k IN (2, 3)",
    "NOT (k IN (3) AND k IN (NULL))",
    "coalesce(k, j) IN (1, j) AND coalesce(k, j) IN (2, 3)",
]


@pytest.fixture
def oracle(cli):
    Project(".").init("t", ROWS)
    database = duckdb.connect()
    database.register("t", ROWS)
    return lambda sql: Counter(database.sql(sql).fetchall())


def condition(chance, depth):
    if depth:
        form = chance.choice(["({} AND {})", "({} OR {})", "NOT ({} AND {})", "NOT ({} OR {})"])
        return form.format(condition(chance, depth - 1), condition(chance, chance.randrange(depth)))
    subject = chance.choice([*"kkkkj", "coalesce(k, j)", "IfNull (nullif(j, 1), coalesce(NULL, k, 2))"])
    values = chance.choices([*"0123j", "NULL"], k=chance.randint(1, 4))
    return f"{subject} {chance.choice(['IN', 'NOT IN'])} ({', '.join(values)})"


@pytest.mark.parametrize("seed", range(3))
def test_random_conditions(cli, oracle, seed):
    chance = random.Random(seed)
    conditions = [*ONCE_WRONG, *(condition(chance, chance.randint(1, 2)) for _ in range(40))]
    sql = " UNION ALL ".join(f"SELECT {n} AS n, * FROM t WHERE {each}" for n, each in enumerate(conditions))
    cli("refresh", write("v.sql", sql))
    assert Counter(cli.rows("v")) == oracle(sql)

    # The last rule needs the simplifier, which must not reach the others.
    report = cli(f"contract validate {promising(*conditions, 'now() IS NOT NULL')} --data t --json", status=1).json
    expected = [oracle(f"SELECT * FROM t WHERE ({each}) IS NOT TRUE").total() for each in conditions]
    assert [rule["offending_rows"] for rule in report["results"][0]["rules"]] == [*expected, 0]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT (CAST(k AS TEXT) ~ '.*') IS NULL FROM t",
        "SELECT max(coalesce(k * 5, '9')) FROM t",
        "SELECT coalesce(nullif(k, 0), j, 6 / (k + 1)) > 1 FROM t",
        "SELECT coalesce(k, 6 / coalesce(k, 1)) > 1 FROM t",
        "SELECT coalesce(k, j), coalesce(sum(j), 0) FROM t GROUP BY coalesce(k, j)",
        "SELECT coalesce(lag(k) OVER (ORDER BY k NULLS LAST, j NULLS LAST), -1) FROM t",
        "SELECT coalesce(CASE WHEN k > 1 THEN ARRAY[k, j] END, ARRAY[7, 8])[2] FROM t",
        "SELECT k, coalesce((SELECT max(u.j) FROM t u WHERE u.k = t.k), -1) FROM t",
        "SELECT k, (SELECT coalesce(sum(u.j), 0) FROM t u WHERE u.k = t.k + 1) FROM t",
        "SELECT * FROM t WHERE NOT (k IN (SELECT j FROM t))",
        "SELECT * FROM t WHERE NOT (k IN (SELECT j FROM t WHERE j > 1))",
        "WITH a AS (SELECT * FROM t WHERE (k IN (SELECT j FROM t) OR k IS NULL)), b AS (SELECT 1) SELECT * FROM a",
        "SELECT t.* FROM t JOIN t u ON t.k = u.k AND u.j IN (SELECT k FROM t)",
        "SELECT * FROM t WHERE NOT (EXISTS (SELECT 1 FROM t u WHERE u.j = t.k))",
        "SELECT k, CASE WHEN k > 0 THEN 6 / k > 2 ELSE j > 1 END FROM t ORDER BY k NULLS LAST LIMIT 3 + 3",
    ],
)
def test_coalesce_subqueries_and_guards(cli, oracle, sql):
    cli("refresh", write("v.sql", sql))
    assert Counter(cli.rows("v")) == oracle(sql)


def test_a_contract_may_ask_the_clock(cli, oracle):
    check = "current_date > '2020-01-01'"
    assert "checked 1 rule(s) on 15 row(s)" in cli(f"contract validate {promising(check)} --data t").out


def test_a_deeply_nested_rule_is_checked(cli, oracle):
    check = f"{'coalesce(' * 40}k{', 1)' * 40} IS NOT NULL"
    cli(f"contract validate {promising(check)} --data t")
