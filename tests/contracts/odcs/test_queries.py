"""Quality rules of `type: sql`: which rows a name means, and the queries that run as checks."""

import pytest

from tests.contracts.odcs.files import broken, odcs, validated
from tests.support import write


def query(sql, **operator):
    return {"quality": [{"type": "sql", "query": sql, **(operator or {"mustBe": 0})}]}


@pytest.mark.parametrize("name", ["orders", "Order lines"])
def test_beside_the_placeholder_a_sources_own_name_is_its_stored_rows(cli, name):
    cli.init("orders", "id,amount\n1,30\n2,5\n")
    falls = "SELECT count(*) FROM {object} new JOIN orders old USING (id) WHERE new.amount < old.amount"
    contract = odcs([{"name": name} | query(falls)])
    lower = write("lower.csv", "id,amount\n1,29\n2,5\n")
    assert "measured 1" in cli(f"contract validate {contract} --data {lower}", status=1).out
    cli(f"source set orders --require-contract {contract}")
    cli.refused(f"replace orders {lower}", "measured 1", code="rule-broken")
    cli("replace orders", write("higher.csv", "id,amount\n1,31\n2,5\n"))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM orders WHERE amount < 0",
        "SELECT count(*) FROM {object} WHERE orders.amount < 0",
        "SELECT count(*) FROM {object} WHERE {object}.amount < 0",
    ],
)
def test_alone_it_is_the_rows_that_are_checked(cli, sql):
    cli.init("orders", "id,amount\n1,30\n")
    cli(f"source set orders --require-contract {odcs([{'name': 'orders'} | query(sql)])}")
    cli.refused("apply orders --insert-row 2,-5", "measured 1", code="rule-broken")


def test_with_no_stored_rows_to_compare_with_it_is_not_checked(cli):
    result = validated(query("SELECT count(*) FROM {object} JOIN t USING (n)"), {"n": [1]})
    assert (result.error.code, len(result.not_checked)) == ("not-checked", 1)


def test_a_query_that_counts_rows_shows_them(cli):
    result = validated(query("SELECT COUNT(*) FROM {object}\nWHERE n < 0 -- refunds"), {"n": [1, -1, None, -2]})
    assert (list(broken(result).values()), result.outcomes[0].measured) == ([[1, 3]], 2)


@pytest.mark.parametrize(
    ("where", "measured"),
    [
        ("n < 0;", 2),
        ("n < 0 HAVING count(*) > 0", 2),
        ("n < (SELECT max(n) FROM {object})", 2),
        ("day < DATE '2024-02-01'", 1),
        ("day < '2024-02-01'", 1),
    ],
)
def test_it_counts_what_the_query_would(cli, where, measured):
    day = {"name": "day", "logicalType": "date", "logicalTypeOptions": {"format": "dd.MM.yyyy"}}
    table = {"properties": [day]} | query(f"SELECT count(*) FROM {{object}} WHERE {where}")
    result = validated(table, {"n": [1, -1, -2], "day": ["31.01.2024", "01.02.2024", "02.02.2024"]})
    assert result.outcomes[-1].measured == measured
