"""Where DataFusion by itself is wrong, a view or a rule is right, or is refused with a way around."""

from datetime import date, datetime

import pytest

from sverify_cli import Project
from tests.contracts.records import promising
from tests.support import write

CURE = "-- engine: duckdb"


def column(cli, sql):
    cli("refresh", write("v.sql", sql))
    return [row[-1] for row in sorted(cli.rows("v"), key=lambda row: row[0])]


@pytest.mark.parametrize(
    ("expression", "right"),
    [
        ("b IS DISTINCT FROM true AND id > 2", [False, False, True]),
        ("NOT n IS NOT DISTINCT FROM 10 OR id = 1", [True, True, True]),
        ("d + INTERVAL '12 hours'", [datetime(2024, 1, 31, 12), datetime(2024, 2, 29, 12), None]),
        ("ts < INTERVAL '1.5 days' + d", [True, True, None]),
        ("d - INTERVAL '1 day'", [date(2024, 1, 30), date(2024, 2, 28), None]),
        ("ts < '9999-12-31' AND tz > TIMESTAMP '0001-01-01 00:00:00' AND DATE '9999-12-31' > tz", [True, True, None]),
        ("tz BETWEEN '2024-03-10T09:30:00.000001+02:00' AND '9999-12-31 23:59:59'", [True, False, None]),
        ("ts NOT IN ('9999-12-31', '2024-01-31 23:30:00')", [False, True, None]),
        ("coalesce(ts, CAST('9999-12-31' AS TIMESTAMP(6))) > '2024-02-01'", [False, True, True]),
        ("s SIMILAR TO '[0-9]+'", [False, True, None]),
        ("s NOT SIMILAR TO 'a_1%|x'", [False, True, None]),
        (
            "(tz AT TIME ZONE 'Asia/Tokyo')::timestamp",
            [datetime(2024, 3, 11, 1, 30), datetime(2024, 3, 10, 16, 30), None],
        ),
        ("extract(hour FROM ts - d::timestamp)", [23, 1, None]),
        ("date_part('minute', ts - d::timestamp)", [30, 2, None]),
        (r"regexp_replace(s, '(5)', '$\1')", ["ab12", "$5", None]),
        ("NOT (id = ANY(ARRAY[1, NULL]))", [False, None, None]),
        ("NOT (id < ANY(ARRAY[2, NULL]))", [False, None, None]),
        ("d + '6 hours'::interval", [datetime(2024, 1, 31, 6), datetime(2024, 2, 29, 6), None]),
        ("d + (id || ' days')::interval", [date(2024, 2, 1), date(2024, 3, 2), None]),
        ("d + (id || ' hours')::interval > d", [True, True, None]),
        ("n - 10 <> 0 AND 100 / (n - 10) < -5", [False, False, True]),
        ("f IN (-0.0, -1)", [False, False, True]),
        ("f * 0 IN (0, 1)", [True, True, True]),
        ("CASE round(f / 10) WHEN 0 THEN 1 END", [1, 1, 1]),
        ("f / f > 2", [False, False, True]),
        ("n <> 0 AND 100 / n > 1", [True, False, False]),
        ("n = 0 OR (id > 0 AND 100 % n = 0)", [True, False, True]),
        ("s ~ '^[0-9]+$' AND s::int > 1", [False, True, None]),
        ("coalesce(d, '2000-01-01')", [date(2024, 1, 31), date(2024, 2, 29), date(2000, 1, 1)]),
        (f"coalesce({'nullif(n, n), ' * 40} '7')", [7, 7, 7]),
        (f"{'(' * 98}n{')' * 98}", [10, -7, 0]),
        ("is_inf(f / 0)", [True, True, False]),
        ("suffix(s, '12')", [True, False, None]),
        ("tz = make_timestamptz(2024, 3, 10, 7, 30, 0.0)", [False, True, None]),
        ("tz = make_timestamptz(2024, 3, 11, 1, 30, 0.0, 'Asia/Tokyo')", [True, False, None]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_expression_in_a_view_and_in_a_rule(tables, expression, right):
    assert column(tables, f"SELECT id, {expression} AS x FROM t") == right
    spelled = [f"'{value}'" if isinstance(value, str | date) else "NULL" if value is None else value for value in right]
    rules = [f"id <> {id} OR (({expression}) IS NOT DISTINCT FROM {value})" for id, value in enumerate(spelled, 1)]
    if expression.count("(") < 90:
        tables(f"contract validate {promising(*rules)} --data t")


@pytest.mark.parametrize(
    ("sql", "right"),
    [
        ("SELECT id, sum(n) OVER (w ORDER BY id) FROM t WINDOW w AS (PARTITION BY g)", [10, 3, 0]),
        ("SELECT id, count(*) OVER x FROM t WINDOW w AS (PARTITION BY g), x AS (w ORDER BY id)", [1, 2, 1]),
        ("SELECT id, (row_number() OVER (ORDER BY id) - 1) / 2 FROM t", [0, 0, 1]),
        ("SELECT id, r / 2 FROM (SELECT id, rank() OVER (ORDER BY id) AS r FROM t) x", [0, 1, 1]),
        ("SELECT id, sum(n) OVER (w) FROM t WINDOW w AS (PARTITION BY g)", [3, 3, 0]),
        ("SELECT max(r) / 2 FROM (SELECT rank() OVER (ORDER BY id) AS r FROM t) x", [1]),
        ("SELECT id, coalesce(nullif(r, 2), 5) / 2 FROM (SELECT id, rank() OVER (ORDER BY id) r FROM t) x", [0, 2, 1]),
        (
            "WITH r AS (SELECT id, rank() OVER (ORDER BY id) a FROM t) SELECT x.id FROM r x, r y WHERE x.a-y.a = 1",
            [2, 3],
        ),
        ("SELECT t.id FROM t JOIN t x ON t.s IS NOT DISTINCT FROM x.s JOIN t y ON y.id = x.id", [1, 2, 3]),
        ("SELECT t.id FROM t JOIN t x ON t.g IS NOT DISTINCT FROM x.g WHERE t.s = x.s", [1, 2]),
        ("SELECT t.id FROM t JOIN t x ON t.d IS NOT DISTINCT FROM x.ts::date JOIN t y ON y.id = x.id", [1, 3]),
        ("SELECT t.id FROM t JOIN t x ON t.n IS NOT DISTINCT FROM x.f JOIN t y ON y.id = x.id", [3]),
        ("SELECT id FROM t WHERE 'z' NOT IN (SELECT s FROM t)", []),
        ("SELECT id FROM t WHERE 'z' NOT IN (SELECT g FROM t)", [1, 2, 3]),
        ("SELECT id FROM t WHERE NOT (id NOT IN (SELECT id FROM u))", [1, 2]),
        ("SELECT sum(n) FROM t GROUP BY g HAVING sum(n) <> 0 AND 100 / sum(n) > 1", [3]),
        (
            "SELECT l::timestamp FROM (SELECT tz AT TIME ZONE 'Asia/Tokyo' l FROM t WHERE id = 1) x",
            [datetime(2024, 3, 11, 1, 30)],
        ),
        ("SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY id) FROM t", [2]),
        ("SELECT count(*) FROM t HAVING 1 = 0", []),
        ("SELECT * FROM (SELECT count(*) AS c FROM t) x WHERE c > 0 AND 1 = 0", []),
        (
            "SELECT DISTINCT ON (n) * FROM (SELECT n, id FROM t) z LEFT JOIN (SELECT id FROM u) a USING (id)",
            [10, -7, 0],
        ),
        ('SELECT * FROM (SELECT id, n AS "x\ny" FROM t) z LEFT JOIN (SELECT id FROM u) a USING (id)', [10, -7, 0]),
        ("SELECT *, id AS k FROM (SELECT id FROM t) z LEFT JOIN (SELECT id FROM u) a USING (id)", [1, 2, 3]),
    ],
)
def test_a_query(tables, sql, right):
    assert column(tables, sql) == right


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id FROM t WHERE 0 IN (SELECT coalesce(sum(v), 0) FROM u WHERE u.g = t.g)",
        "SELECT to_char(d, 'YYYY-MM') AS x FROM t",
        "SELECT id FROM t WHERE 0 IN (SELECT count(*) FROM u WHERE u.g = t.g)",
        "SELECT id FROM t WHERE EXISTS (SELECT 1 FROM u WHERE u.g = t.g OFFSET 1)",
        "SELECT id FROM t WHERE s SIMILAR TO g",
        "SELECT id, b IS UNKNOWN AS x, b IS DISTINCT FROM true AND id > 2 AS y FROM t",
        "SELECT g, max_by(id, d) AS x FROM t GROUP BY g",
        "FROM t",
    ],
)
def test_a_refusal_offers_duckdb(tables, sql):
    tables.refused(f"refresh {write('v.sql', sql)}", CURE, status=2)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("rank() OVER (ORDER BY id) - rank() OVER (ORDER BY id DESC)", "to BIGINT"),
        ("10::int * 1000000000::int", "to BIGINT"),
        ("sum(9223372036854775807 - id)", "Int64"),
        ("d + (id || ' hours')::interval", "to TIMESTAMP"),
    ],
)
def test_a_value_that_its_type_cannot_hold(tables, value, words):
    tables.refused(f"refresh {write('v.sql', f'SELECT {value} AS x FROM t')}", words, status=2)


@pytest.mark.parametrize("clause", ["ORDER BY n + 0 LIMIT 1", "GROUP BY n, id"])
def test_an_alias_that_hides_a_column_gets_a_notice(tables, clause):
    assert "both a column and an alias" in tables("refresh", write("v.sql", f"SELECT -id AS n FROM t {clause}")).err


def test_duckdb_is_offered_only_if_it_would_help(tables):
    assert CURE not in tables(f"refresh {write('v.sql', 'SELECT nope FROM t')}", status=2).err


@pytest.mark.parametrize(
    ("rule", "words", "respelled"),
    [
        ("to_char(d, 'YYYY-MM') <> '2024-01'", "'%Y-%m'", "to_char(d, '%Y-%m') <> '2024-01'"),
        ("n::int * 1000000000::int < 0", "to BIGINT", "n::bigint * 1000000000::bigint < 0"),
        ("s SIMILAR TO '5.*%'", "~", "s ~ '^5.*$'"),
    ],
)
def test_a_rule_is_told_how_to_respell(tables, rule, words, respelled):
    tables.refused(f"contract validate {promising(rule)} --data t", words, status=2)
    assert "broken by 2 row(s)" in tables(f"contract validate {promising(respelled)} --data t", status=1).out


def test_what_is_untested_gets_a_notice_until_an_engine_is_named(tables):
    sql = "-- ensures: sqrt(id) > 0\nSELECT id, date_trunc('month', d) AS month FROM t"
    said = tables("refresh", write("v.sql", sql)).err
    assert ("date_trunc of text, date" in said, CURE in said, "sqrt of integer" in said) == (True, True, True)
    named = tables("refresh --json", write("v.sql", f"-- engine: datafusion\n{sql}"))
    assert (named.err, named.json["views"][0]["status"]) == ("", "unchanged")
    assert tables("refresh", write("v.sql", "SELECT g, sum(n * 2) AS total FROM t WHERE f > 0 GROUP BY g")).err == ""


def test_syntax_beyond_the_parser_runs_with_a_notice(tables):
    assert "could not be checked" in tables("refresh", write("v.sql", "SELECT id, b IS UNKNOWN AS x FROM t")).err
    tables("apply t --insert-row 4,,,,,,,,")
    tables("refresh v.sql")
    assert tables.rows("v") == [(1, False), (2, False), (3, True), (4, True)]


@pytest.mark.parametrize("sql", ["SELECT k.* FROM k", "SELECT id, values FROM k WHERE values > 0"])
def test_names_that_confused_the_search_for_tables(cli, sql):
    cli.init("k", "id,values\n1,5\n", "--require 'values > 0'")
    cli("refresh", write("v.sql", sql))
    cli("apply k --insert-row 2,6")
    assert Project(".").refresh("v.sql")[0].mode == "incremental"
    assert cli.rows("v") == [(1, 5), (2, 6)]


def test_a_long_rule(tables):
    rule = " OR ".join(f"n = {number}" for number in range(2000))
    assert "broken by 1 row(s)" in tables(f"contract validate {promising(rule)} --data t", status=1).out


@pytest.mark.parametrize("engine", ["duckdb", "datafusion"])
def test_numbers_that_are_ordered_as_text(cli, engine):
    cli.init("t", "paid,due,zip\n100,20,10115\n9,95,20095\n", "--all-text")
    said = cli("apply t --insert-row 1,2,30159 --dry-run --require 'paid <= due' --require \"zip > '1'\"").err
    assert ("'paid', 'due' as text" in said, 'CAST("paid" AS DOUBLE)' in said, "zip" in said) == (True, True, False)
    cli.refused("apply t --insert-row 1,2,3 --require 'CAST(paid AS DOUBLE) <= CAST(due AS DOUBLE)'", 'paid="100"')
    assert "as text" in cli("refresh", write("v.sql", f"-- engine: {engine}\nSELECT max(paid) AS most FROM t")).err


def test_a_repair_renames_no_column(tables):
    sql = "SELECT *, n + 1 FROM (SELECT n, id FROM t) z LEFT JOIN (SELECT id FROM u) a USING (id)"
    tables("refresh", write("v.sql", sql))
    assert list(tables.types("v")) == ["id", "n", "z.n + Int64(1)"]
