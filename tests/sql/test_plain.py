"""Plain SQL gets DataFusion's answer, and only where that comes with no notice."""

import random
import re
import subprocess
import sys
from datetime import date

import pyarrow as pa
import pytest
from hypothesis import given

from sverify_cli.errors import UsageError
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.sql.datafusion.conditions import bind, not_true
from sverify_cli.sql.datafusion.query import DataFusionQuery
from sverify_cli.sql.datafusion.tree import DIALECT
from sverify_cli.sql.duckdb.session import planner
from sverify_cli.sql.engines import parse_query
from sverify_cli.sql.plain.condition import plain_condition
from sverify_cli.sql.plain.query import PlainQuery
from sverify_cli.sql.plain.tokens import NotPlain
from sverify_cli.sql.query import CLOCKS, by_lower_case
from tests import oracle, strategies
from tests.contracts.records import promising
from tests.sql.test_differential import SEEDS
from tests.support import write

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


def some_rows(chance):
    arrays = [pa.array(chance.choices([*values, None], k=80), kind) for kind, values, _ in COLUMNS.values()]
    return pa.record_batch(arrays, list(COLUMNS)).slice(3)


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
def test_a_condition_agrees_with_the_engine(seed):
    chance = random.Random(seed)
    batch = some_rows(chance)
    assert sum(agrees(condition(chance, 2), batch) for _ in range(300)) > 40


@pytest.mark.parametrize("name", ["date", "order", "user", "current_date", "true", "null", "case", "not", "interval"])
def test_a_column_may_be_named_by_a_keyword(name):
    batch = pa.record_batch({name: [1, 2, None]})
    agrees(f"{name} > 1", batch)
    assert agrees(f'"{name}" > 1', batch)


def test_no_keyword_that_is_taken_for_a_column_means_more_to_the_engine():
    """DataFusion does not list its keywords, so they are those of the two other parsers."""
    known = [*DIALECT.tokenizer_class.KEYWORDS, *DIALECT.parser_class.NO_PAREN_FUNCTION_PARSERS, *CLOCKS]
    with planner().cursor() as cursor:
        known += [word for (word,) in cursor.execute("SELECT keyword_name FROM duckdb_keywords()").fetchall()]
    words = sorted(set(re.findall(r"[a-z]\w*", " ".join(known).lower())))
    names = [word for word in words if plain_condition(f"{word} > 0", pa.schema({word: pa.int64()}))]
    assert len(names) > 400
    for start in range(0, len(names), 18):
        some = names[start : start + 18]
        table = pa.table({name: [1, *(None if name == other else 1 for other in some)] for name in some})
        where = " OR ".join(f"({name} IS NULL)" for name in some)
        assert view_agrees(f"SELECT {', '.join(some)} FROM t WHERE {where}", table)


class OnEngine:
    def plan(self, schemas):
        return None


def view_agrees(sql, table, name="t"):
    """False if it is not plain."""
    find_table, rows = by_lower_case([name]), MemoryBag(table)
    try:
        plans = [PlainQuery(sql, find_table, OnEngine).plan({name: table.schema})]
    except NotPlain:
        return False
    if plans[0] is None:
        return False
    plans.append(DataFusionQuery(sql, "v", find_table).plan({name: table.schema}))
    plain, engine = (pa.Table.from_batches(plan.run({name: rows}), plan.schema) for plan in plans)
    assert not plans[1].untested and plans[0].linearity == plans[1].linearity, sql
    assert plain.schema == engine.schema and oracle.encodings(plain) == oracle.encodings(engine), sql
    floats = [field.name for field in plain.schema if pa.types.is_floating(field.type)]
    assert repr(plain.select(floats).to_pydict()) == repr(engine.select(floats).to_pydict()), "the sign of a zero"
    return True


@pytest.mark.parametrize("seed", SEEDS)
def test_a_view_agrees_with_the_engine(seed):
    chance = random.Random(seed)
    table, agreed = pa.table(some_rows(chance)), 0
    for _ in range(80):
        selected = chance.choice([*["*", "N, f", '"a byte",small , u'] * 3, "s, S", "*, n", "n m", "DISTINCT s"])
        where = chance.choice(["", " WHERE", *[f"\nwhere {condition(chance, 1)}"] * 4, " WHERE n > 0 LIMIT 1", " x"])
        agreed += view_agrees(f"-- a view\nSELECT {selected} FROM {chance.choice('tT')}{where}", table)
    assert agreed > 5


@pytest.mark.parametrize("before", ["id > 0 -- don't keep strays\n", "id > 0 /* it's kept */", "s <> '\\'"])
def test_a_stray_quote_hides_no_table(before):
    sql = f"SELECT * FROM t WHERE {before} AND id IN (SELECT id FROM u) AND s = 'a'"
    assert parse_query(sql, "v", "datafusion", by_lower_case(["t", "u"])).occurrences == ["t", "u"]


@pytest.mark.parametrize("where", ["random() > 0.5", "s = 'a", "id > 0)", "d < current_date"])
def test_what_is_wrong_whatever_the_columns_is_refused_before_any_view_is_made(where):
    with pytest.raises(UsageError):
        parse_query(f"SELECT * FROM t WHERE {where}", "v", "datafusion", by_lower_case(["t"]))


@given(strategies.tables)
def test_any_column_passes_through_a_view_as_on_the_engine(table):
    view_agrees("SELECT * FROM t", table)


def test_it_needs_no_engine(tables):
    write("v.sql", "SELECT id, s FROM t WHERE f > 0")
    contract = promising("n >= -7", "f IS NULL OR f < 2.5", "g IN ('a', 'b')")
    script = f"""
import sys, sverify_cli
assert sverify_cli.Project(".").validate_contracts("{contract}", data="t")
assert sverify_cli.Project(".").refresh("v.sql")[0].inserted == 1
assert not {{"datafusion", "sqlglot"}} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", script], check=True)
