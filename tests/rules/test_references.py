"""The `references` rule, as a guard and in a view."""

import random
from decimal import Decimal

import pyarrow as pa
import pytest

from sverify_cli import Project
from tests.support import write

RULE = "references(customer, customers.id)"
JOIN = "SELECT o.id, c.name FROM orders o JOIN customers c ON c.id = o.customer"


@pytest.fixture
def shop(cli):
    cli.init("customers", "id,name\n1,Ada\n2,Bo\n")
    cli.init("orders", "id,customer\n10,1\n11,2\n12,\n")
    return cli


def view(policy, sql=JOIN):
    return write("v.sql", f"-- requires orders: {RULE}\n-- on_violation: {policy}\n{sql}")


def test_it_guards_a_write(shop):
    shop.refused(f"apply orders --insert-row 13,7 --require '{RULE}'", f"{RULE}: broken by 1 row", code="rule-broken")
    shop(f"source set orders --require '{RULE}'")
    shop.refused("apply orders --insert-row 13,7", RULE, code="rule-broken")
    shop("apply customers --insert-row 7,Cy")
    shop("apply orders --insert-row 13,7")


def test_a_standing_one_whose_table_is_gone_can_be_found_and_unset(shop):
    shop(f"source set orders --key id --require '{RULE}'")
    assert "source set orders --unset require" in shop("source drop customers --yes").err
    shop.refused(
        "apply orders --insert-row 13,1", "no table 'customers'", "source show orders", code="no-table", status=2
    )
    shop("source set orders --unset key")
    shop("source set orders --unset require")
    shop("apply orders --insert-row 13,1")


def test_a_table_may_refer_to_its_own_new_rows(cli):
    rule = """--require 'references("Boss Id", Staff.ID)'"""
    cli(f"source init staff {write('a.csv', 'id,Boss Id' + chr(10) + '1,' + chr(10) + '2,1')} {rule}")
    cli.refused(f"apply staff --delete-row 1, {rule}", "broken by 1 row", code="rule-broken")


@pytest.mark.parametrize(
    ("values", "known", "orphans"),
    [
        (pa.array([1, 2, 300], pa.int64()), pa.array([1, 2], pa.int8()), 1),
        (pa.array([1.0, 2.5, None]), pa.array([1, 2]), 1),
        # Neither type holds the other's values.
        (pa.array([1.0, -0.0, 100.0, 10.0, 1.5, None]), pa.array([0, 1, 100, 2**60 + 1]), 2),
        (pa.array(map(Decimal, ["1.00", "10.00", "1.50"])), pa.array([1, 10, 15, 10**6]), 1),
        (pa.array([1e-7, -1.5e-9, 1e-30]), pa.array(map(Decimal, ["1e-7", "-15e-10", f"{7**25}"])), 1),
        (pa.array(["1", "007"]), pa.array([1, 7]), 1),
        (pa.array(["a", "A", "a "]), pa.array(["a", None]), 2),
        (pa.array([1, 1]), pa.array([], pa.int64()), 2),
    ],
)
def test_values_are_compared_exactly(cli, values, known, orphans):
    project = Project(".")
    project.init("a", pa.table({"x": values}))
    project.init("b", pa.table({"y": known}))
    cli.refused("source set a --require 'references(x, b.y)'", f"broken by {orphans} row", code="rule-broken")


@pytest.mark.parametrize("value", [2.0**60, float("nan"), 1e-40])
def test_numbers_that_no_one_type_holds_are_not_compared(cli, value):
    Project(".").init("a", pa.table({"x": [0.5, value]}))
    Project(".").init("b", pa.table({"y": [1152921504606847000]}))
    cli.refused("source set a --require 'references(x, b.y)'", "same --type", status=2)


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("references(customer, customers)", RULE.replace("customer,", "customer_id,")),
        ("references(customer, customer.id)", "customers"),
        ("references(customer, customers.key)", "'key'"),
    ],
)
def test_a_rule_that_cannot_be_checked(shop, rule, words):
    shop.refused(f"apply orders --insert-row 13,1 --require '{rule}'", words, status=2)
    shop.refused(f"refresh {write('v.sql', f'-- requires orders: {rule}{chr(10)}{JOIN}')}", words, status=2)


def test_it_cannot_be_promised(shop):
    sql = write("v.sql", f"-- ensures: {RULE}\nSELECT * FROM orders")
    shop.refused(f"refresh {sql}", "-- requires TABLE:", code="bad-sql", status=2)


@pytest.mark.parametrize(
    ("policy", "status", "ids"), [("error", 3, [10, 11]), ("hold", 1, [10, 11]), ("quarantine", 1, [10])]
)
def test_each_policy_sees_the_other_table_move(shop, policy, status, ids):
    shop("refresh", view(policy, "SELECT id FROM orders WHERE id < 12"))
    shop("apply customers --delete-row 2,Bo")
    shop("refresh --exit-code", status=status)
    assert sorted(shop.table("v")["id"].to_pylist()) == ids
    shop("apply customers --insert-row 2,Bea")
    shop("refresh --exit-code --audit")
    assert sorted(shop.table("v")["id"].to_pylist()) == [10, 11]


@pytest.mark.slow
def test_random_histories_agree_with_plain_python(cli):
    chance, project = random.Random(3), Project(".")
    header = ["customers: id <> 3", "customers: references(boss, customers.id)", f"orders: {RULE}"]
    lines = ["-- on_violation: quarantine", *(f"-- requires {line}" for line in header)]
    write("v.sql", "\n".join([*lines, "SELECT o.id, c.id AS c FROM orders o JOIN customers c ON c.id = o.customer"]))
    tables, modes = {}, set()
    for step in range(14):
        for name in ("customers", "orders") if not step else [chance.choice(["customers", "orders"])]:
            tables[name] = {n: chance.choice([None, *range(6)]) for n in chance.sample(range(6), 5)}
            other = pa.array(tables[name].values(), pa.int64())
            rows = pa.table({"id": list(tables[name]), "boss" if name == "customers" else "customer": other})
            project.replace(name, rows) if step else project.init(name, rows)
        (report,) = project.refresh("v.sql", audit=True)
        modes.add(report.mode)
        kept = tables["customers"].keys() - {3}
        for _ in range(6):
            kept = {n for n in kept if tables["customers"][n] in {None, *kept}}
        assert sorted(cli.rows("v")) == sorted(pair for pair in tables["orders"].items() if pair[1] in kept)
        orphans = [n for n, customer in tables["orders"].items() if customer not in {None, *kept}]
        assert report.quarantined == 5 - len(kept) + len(orphans)
    assert "incremental" in modes
