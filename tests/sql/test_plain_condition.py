"""A plain condition gets DataFusion's answer, and only where that comes with no notice."""

import random
import subprocess
import sys
from datetime import date

import pyarrow as pa
import pytest

from sverify_cli.sql.datafusion.conditions import bind, not_true
from sverify_cli.sql.plain_condition import plain_condition
from tests.contracts.records import promising
from tests.sql.test_differential import SEEDS

NUMBERS = ["0", "1", "-1", "300", "-0", "007", "1.0", "0.1", "-2.5", "-0.0", "0.0", "1e0", "999999999999999", "1" * 19]
TEXTS = ["'a'", "''", "'é'", "'a''b'", "'a\\'", "'1'", "' a'", "'--'", "'2024-02-29'"]
DAYS = ["'2024-02-29'", "'0001-01-01'", "'9999-12-31'", "'2024-02-30'", "'2024-2-9'"]
COLUMNS = {
    "n": (pa.int64(), [0, 1, -1, 300, 999999999999999, 2**63 - 1], NUMBERS),
    "Small": (pa.int8(), [0, 1, -1, 44], NUMBERS),
    "a byte": (pa.uint8(), [0, 1, 44, 255], NUMBERS),
    "u": (pa.uint64(), [0, 1, 2**64 - 1], NUMBERS),
    "f": (pa.float64(), [0.0, -0.0, 0.1, 1.0, -2.5, float("nan"), -float("nan"), float("inf")], NUMBERS),
    "g": (pa.float32(), [0.0, 0.1, 1.0], NUMBERS),
    "s": (pa.string(), ["a", "A", "", "é", "a'b", "a\\", "1", " a", "--"], TEXTS),
    "d": (pa.date32(), [date(2024, 2, 29), date(1, 1, 1), date(9999, 12, 31)], DAYS),
    "b": (pa.bool_(), [True, False], ["true", "1"]),
}


def condition(chance, depth):
    if depth and chance.random() < 0.6:
        left, right = condition(chance, depth - 1), condition(chance, depth - 1)
        return chance.choice([f"{left} AND {right}", f"{left} or\n{right}", f"NOT {left}", f"not({left})", f"({left})"])
    name = chance.choice(list(COLUMNS))
    column = chance.choice([f'"{name}"', name, name.upper()])
    a, b = (chance.choice(COLUMNS[name][2] if chance.random() < 0.9 else [*NUMBERS, *TEXTS, "NULL"]) for _ in "ab")
    sign, maybe, gap = (
        chance.choice(each) for each in (["=", "<>", "!=", "<", "<=", ">", ">="], ["", "NOT "], ["", " "])
    )
    forms = [
        f"{gap}{sign}{gap}{a}",
        f" IS {maybe}null",
        f" {maybe}IN{gap}({a},{gap}{b})",
        f" {maybe}BETWEEN {a} AND {b}",
    ]
    return column + chance.choices(forms, [5, 1, 2, 2])[0]


def agrees(sql, batch):
    """False if it is not plain."""
    if (plain := plain_condition(sql, batch.schema)) is None:
        return False
    bound = bind(sql, batch.schema)
    texts = {field.name.lower() for field in batch.schema if field.type == pa.string()}
    assert not bound.review.untested and not bound.review.ordered_columns & texts, sql
    assert list(plain.not_true(batch.select(plain.columns))) == list(not_true([bound], batch)[0]), sql
    return True


@pytest.mark.parametrize("seed", SEEDS)
def test_it_agrees_with_the_engine(seed):
    chance = random.Random(seed)
    columns = {
        name: pa.array(chance.choices([*values, None], k=80), kind) for name, (kind, values, _) in COLUMNS.items()
    }
    assert sum(agrees(condition(chance, 2), pa.record_batch(columns).slice(3)) for _ in range(300)) > 40


@pytest.mark.parametrize("name", ["date", "order", "user", "current_date", "true", "null", "case", "not", "interval"])
def test_a_column_may_be_named_by_a_keyword(name):
    batch = pa.record_batch({name: [1, 2, None]})
    agrees(f"{name} > 1", batch)
    assert agrees(f'"{name}" > 1', batch)


def test_it_needs_no_engine(tables):
    contract = promising("n >= -7", "f IS NULL OR f < 2.5", "g IN ('a', 'b')")
    script = f"""
import sys, sverify_cli
assert sverify_cli.Project(".").validate_contracts("{contract}", data="t")
assert not {{"datafusion", "sqlglot"}} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", script], check=True)
