"""An expression means the same in a query, a view and a rule."""

import shlex
from datetime import date, datetime

import pytest

from sverify_cli import Project
from tests.contracts.records import promising
from tests.support import write


@pytest.mark.parametrize(
    ("expression", "right"),
    [
        ("n / 4", [2.5, -1.75, 0]),
        ("n // 4", [2, -1, 0]),
        ("0.1 + 0.2 = 0.3", [True, True, True]),
        ("b IS DISTINCT FROM true AND id > 2", [False, False, True]),
        ("d + INTERVAL '12 hours'", [datetime(2024, 1, 31, 12), datetime(2024, 2, 29, 12), None]),
        ("ts < '9999-12-31' AND tz > TIMESTAMP '0001-01-01 00:00:00'", [True, True, None]),
        ("tz BETWEEN '2024-03-10T09:30:00.000001+02:00' AND '9999-12-31 23:59:59'", [True, False, None]),
        ("tz AT TIME ZONE 'Asia/Tokyo'", [datetime(2024, 3, 11, 1, 30), datetime(2024, 3, 10, 16, 30), None]),
        ("coalesce(d, '2000-01-01')", [date(2024, 1, 31), date(2024, 2, 29), date(2000, 1, 1)]),
        ("f * 0 IN (0, 1)", [True, True, True]),
        ("s ~ 'b1'", [True, False, None]),
        ("list_filter([n, id], lambda x: x > 2)[1]", [10, None, 3]),
        ("regexp_like(s, 'b1')", [True, False, None]),
        ("regexp_like(s, '^AB', 'i')", [True, False, None]),
        ("is_inf(f / 0)", [True, True, False]),
        ("is_nan(f / 0)", [False, False, True]),
        ("suffix(s, '12')", [True, False, None]),
        ("ts = make_timestamp(2024, 3, 1, 1, 2, 3.0)", [False, True, None]),
        ("tz = make_timestamptz(2024, 3, 10, 7, 30, 0.0)", [False, True, None]),
        ("tz = make_timestamptz(2024, 3, 11, 1, 30, 0.0, 'Asia/Tokyo')", [True, False, None]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_expression_has_one_meaning(tables, expression, right):
    sql = f"SELECT id, {expression} AS x FROM t"
    assert Project(".").query(f"{sql} ORDER BY id").table["x"].to_pylist() == right
    tables("refresh", write("v.sql", sql))
    assert [x for _, x in sorted(tables.rows("v"))] == right
    spelled = [f"'{value}'" if isinstance(value, date) else "NULL" if value is None else value for value in right]
    rules = [f"id <> {id} OR (({expression}) IS NOT DISTINCT FROM {value})" for id, value in enumerate(spelled, 1)]
    tables(f"contract validate {promising(*rules)} --data t")


def test_a_view_keeps_the_promise_of_its_own_filter(cli):
    cli.init("t", "n\n7\n6\n")
    cli("refresh", write("v.sql", "-- ensures: n / 2 > 3\nSELECT * FROM t WHERE n / 2 > 3"))
    assert cli.rows("v") == [(7,)]


@pytest.mark.parametrize(
    "condition",
    ["n <> 0 AND 100 // n > 1", "n = 0 OR (id > 0 AND 100 % n = 0)", "s ~ '^[0-9]+$' AND s::INT > 1"],
)
def test_a_term_guards_those_after_it_as_in_where(tables, condition):
    kept = Project(".").query(f"FROM t WHERE {condition}").table.num_rows
    (result,) = Project(".").validate_contracts(promising(condition), data="t").results
    assert 0 < result.outcomes[0].offending_rows == 3 - kept


@pytest.mark.parametrize("rule", ["d < current_date", "random() < 2", "ts < now()"])
def test_only_the_rules_of_a_view_must_be_repeatable(tables, rule):
    tables("apply t --delete-row 3,b,0,0.0,,,,, --dry-run --require", f"d IS NULL OR ({rule}) IS NOT NULL")
    write("v.sql", f"-- ensures: {rule}\nFROM t")
    tables.refused("refresh v.sql", code="volatile-query", status=2)


def test_a_long_rule(tables):
    rule = " OR ".join(f"n = {number}" for number in range(2000))
    assert "broken by 1 row(s)" in tables(f"contract validate {promising(rule)} --data t", status=1).out


def test_numbers_that_are_ordered_as_text(cli):
    cli.init("t", "paid,due,zip\n100,20,10115\n9,95,20095\n", "--all-text")
    said = cli("apply t --insert-row 1,2,30159 --dry-run --require 'paid <= due' --require \"zip > '1'\"").err
    assert ("'paid', 'due' as text" in said, 'CAST("paid" AS DOUBLE)' in said, "zip" in said) == (True, True, False)
    cli.refused(
        "apply t --insert-row 1,2,3 --require 'CAST(paid AS DOUBLE) <= CAST(due AS DOUBLE)'",
        'paid="100"',
        code="rule-broken",
    )
    assert "as text" in cli("refresh", write("v.sql", "SELECT max(paid) AS most FROM t")).err


@pytest.mark.parametrize(
    "command", [["query", "SELECT 'K\udcf6ln'"], ["source", "set", "u", "--require", "g <> '\udcf6'"]]
)
def test_sql_from_a_latin_1_terminal_is_refused(tables, command):
    done = tables.process(shlex.join(command))
    assert (done.status, "not valid UTF-8" in done.err) == (2, True)
