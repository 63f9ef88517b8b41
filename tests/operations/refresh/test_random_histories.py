"""After any history a view equals what DuckDB computes from its inputs' admitted rows."""

import random
from collections import Counter
from itertools import product

import duckdb
import pyarrow as pa
import pytest

from sverify_cli import Changes, Project, Refused
from tests.strategies import table_of
from tests.support import mostly_slow, write

SCHEMA = pa.schema({"k": pa.int64(), "v": pa.int64()})
# test_shapes.py has many more, under fewer policies.
QUERIES = [
    "SELECT * FROM a WHERE v > 0",
    "SELECT v * 2 AS w, coalesce(k, -1) AS k FROM a",
    "SELECT * FROM a UNION ALL SELECT v, k FROM b UNION ALL SELECT 7, 7 UNION ALL SELECT * FROM a",
    "SELECT a.k, a.v, b.v AS w FROM a JOIN b ON a.k = b.k",
    "SELECT a.v, b.v AS w FROM a, b WHERE a.k IS DISTINCT FROM b.k",
    "SELECT * FROM a z LEFT JOIN (SELECT k, v AS w FROM b) c USING (k)",
    "SELECT k, w FROM a z NATURAL LEFT JOIN (SELECT k, v AS w FROM b) c",
    "SELECT CASE WHEN v > 0 THEN 6 / v > 3 ELSE k > 1 END AS guarded FROM a",
    "SELECT x.k, a.v, b.v AS w FROM a x JOIN (a JOIN b ON a.v = b.v) ON x.k = a.k",
    "SELECT x.v, y.v AS w FROM a x LEFT JOIN a y ON x.k = y.v",
    "SELECT u.k, b.v FROM (SELECT * FROM a UNION ALL SELECT * FROM b) u JOIN b ON u.v = b.k",
    "WITH a AS (SELECT * FROM a WHERE v <> 1), c AS (SELECT * FROM a) SELECT * FROM c UNION ALL SELECT * FROM a",
    "SELECT k, sum(v) AS total, count(*) AS n FROM a GROUP BY k",
]


def admitted(rows):
    """Quarantine under `v >= 0` and `unique(k)`, as docs/views.md defines it."""
    good = {row for row in rows if row[1] is not None and row[1] >= 0}
    keys = Counter(k for k, _ in good)
    return [row for row in good if keys[row[0]] == 1]


@pytest.mark.parametrize("case", mostly_slow(product(QUERIES, [None, "error", "hold", "quarantine"]), 7), ids=str)
def test_a_view_equals_a_recomputation(cli, case):
    sql, policy = case
    chance, project, database = random.Random(f"{sql}{policy}"), Project("."), duckdb.connect()

    def some_rows():
        return [
            (chance.choice([None, 0, 1, 2, 3]), chance.choice([None, -1, 0, 1, 1, 2, 2, 3]))
            for _ in range(chance.randrange(5))
        ]

    rows = {"a": admitted(some_rows()), "b": some_rows()}
    for name in rows:
        project.init(name, table_of(rows[name], SCHEMA))
    header = f"-- requires a: v >= 0\n-- requires a: unique(k)\n-- on_violation: {policy}\n" if policy else ""
    (first,) = project.refresh(write("v.sql", header + sql))
    expected, moved, refreshes = Counter(cli.rows("v")), set(), 0

    for step in range(8):
        for name in chance.choice(["a", "b", "ab", "aa"]):
            source, deletes, inserts = (
                project.source(name),
                [row for row in rows[name] if chance.random() < 0.3],
                some_rows(),
            )
            new = [*(Counter(rows[name]) - Counter(deletes)).elements(), *inserts]
            if policy in ("error", "hold") and name == "a" and step % 2:
                new = admitted(new)
            if chance.random() < 0.3:
                source.replace(table_of(new, SCHEMA), source.version + 1)
            else:
                source.apply(
                    Changes(
                        (Counter(new) - Counter(rows[name])).elements(), (Counter(rows[name]) - Counter(new)).elements()
                    )
                )
            rows[name] = new
            moved |= {name} & first.sources.keys()

        visible = admitted(rows["a"]) if policy else rows["a"]
        if len(visible) < len(rows["a"]) and policy == "error":
            with pytest.raises(Refused) as refusal:
                project.refresh("v.sql")
            assert refusal.value.code == "rule-broken"
        elif len(visible) < len(rows["a"]) and policy == "hold":
            assert project.refresh("v.sql")[0].status == "held"
        else:
            (report,) = project.refresh("v.sql")
            assert report.mode == ("incremental" if moved else None)
            assert report.quarantined == len(rows["a"]) - len(visible)
            database.register("a", table_of(visible, SCHEMA))
            database.register("b", table_of(rows["b"], SCHEMA))
            expected, moved, refreshes = Counter(database.sql(sql).fetchall()), set(), refreshes + 1
        assert Counter(cli.rows("v")) == expected
    assert refreshes
    if not moved:
        assert project.refresh("v.sql", full=True)[0].status == "unchanged"
    cli("verify v --full")
