"""What DataFusion runs without a notice is what these generated queries cover, and it gives DuckDB's rows."""

import os
import random
from collections import Counter
from decimal import Decimal

import duckdb
import pytest

from sverify_cli.rows.bag import MemoryBag
from sverify_cli.sql.datafusion.allowed import ALLOWED
from sverify_cli.sql.datafusion.query import DataFusionQuery
from sverify_cli.sql.query import by_lower_case
from tests.sql import grammar

# SVERIFY_TEST_SEEDS=50 searches longer.
SEEDS = range(int(os.environ.get("SVERIFY_TEST_SEEDS", "1")))


def queries(chance):
    for kind, forms in grammar.FORMS.items():
        for start in range(0, len(forms), 6):
            group = [grammar.filled(form, chance, depth) for form in forms[start : start + 6] for depth in (0, 2)]
            yield f"select id, {', '.join(f'{each} as c{n}' for n, each in enumerate(group))} from t"
            if kind == "boolean":
                yield " union all ".join(
                    f"select {n} as n, id from t where {each}" for n, each in enumerate(group[::2])
                )
    yield from (grammar.filled(form, chance, 1) for form in grammar.QUERIES)


def comparable(value):
    is_number = isinstance(value, int | float | Decimal) and not isinstance(value, bool)
    return f"{float(value) + 0.0:.12g}" if is_number else value


def bag(batches):
    """By name, since the engines put the columns of USING in different places."""
    rows = (row for batch in batches for row in batch.to_pylist())
    return Counter(tuple(comparable(row[name]) for name in sorted(row)) for row in rows)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_allow_list_is_what_agrees_with_duckdb(seed):
    chance, covered, differing = random.Random(seed), set(), []
    tables = {"t": grammar.table(chance, 60), "u": grammar.table(chance, 8)}
    oracle = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    oracle.execute("SET TimeZone = 'UTC'; SET integer_division = true")
    oracle.execute("SET default_null_order = 'nulls_last_on_asc_first_on_desc'")
    for name, table in tables.items():
        oracle.from_arrow(table).create(name)

    for sql in queries(chance):
        query = DataFusionQuery(sql, sql, by_lower_case(tables))
        with query.plan({name: tables[name].schema for name in query.occurrences}) as plan:
            ours = bag(plan.run({name: MemoryBag(tables[name]) for name in query.occurrences}))
            covered.update(plan.constructs)
        theirs = bag(oracle.sql(grammar.for_duckdb(sql)).to_arrow_table().to_batches())
        if ours != theirs:
            differing.append(f"{sql}\n  {sorted(ours - theirs, key=str)[:1]}\n  {sorted(theirs - ours, key=str)[:1]}")
    assert not differing, "\n".join(differing)
    assert covered == ALLOWED, f"not covered: {sorted(ALLOWED - covered)}; not listed: {sorted(covered - ALLOWED)}"
