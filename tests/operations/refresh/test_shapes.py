"""Each shape of query is refreshed the way that the manual says, and to the rows of a recomputation and of DuckDB."""

import random
import stat
from collections import Counter
from itertools import chain
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

from sverify_cli import Changes, Project
from sverify_cli.operations.refresh import incremental
from tests.support import mostly_slow, write

NAN = float("nan")
SCHEMAS = {
    "a": pa.schema({"k": pa.int64(), "v": pa.int64(), "f": pa.float64(), "s": pa.string(), "x": pa.float64()}),
    "b": pa.schema({"k": pa.int32(), "w": pa.int64(), "f": pa.float64(), "t": pa.string()}),
}
KEYS, FLOATS = [None, 0, 1, 2, 3], [None, NAN, 0.0, -0.0, 1.0, 2.5]
VALUES = {
    "a": [KEYS, [None, -1, 0, 1, 2, 3], FLOATS, [None, "a", "A", "b"], [None, 0.1, 0.2, -0.3, 1e9, 1e-5]],
    "b": [KEYS, [None, 0, 1, 2], FLOATS, [None, "1", "01", "2"]],
}
ROWS, GROUPS, TOTALS = "changed rows", "touched groups", "running totals"
# Each query with its method: for a change of any input, or of `a` and of `b`. None is a recomputation.
SHAPES = {
    "SELECT count(*), count(v), sum(v), avg(v), sum(x), avg(x) FROM a": TOTALS,
    "SELECT count(*) AS n, sum(x) AS x FROM a WHERE v > 2": TOTALS,
    "SELECT k, s, count(*), sum(x), avg(v::DECIMAL(9,2)), sum(v) FILTER (x > 0) FROM a GROUP BY ALL": TOTALS,
    "SELECT f, sum(v) AS v FROM a GROUP BY 1 HAVING count(*) > 1 ORDER BY v": TOTALS,
    "SELECT sum(x) / count(*) AS mean FROM a GROUP BY k % 2": TOTALS,
    "SELECT k + 1 AS j, count(*) AS n, n * 2 AS twice FROM a WHERE j > 1 GROUP BY j": TOTALS,
    "SELECT k % 2 AS k, count(*) AS n FROM a GROUP BY k": TOTALS,
    "SELECT k, s, grouping(k, s) AS g, count(*), sum(x) FROM a GROUP BY CUBE (k, s)": TOTALS,
    "SELECT k, sum(v) AS total, rank() OVER (ORDER BY sum(v)), sum(sum(x)) OVER () FROM a GROUP BY k": TOTALS,
    "SELECT k, count(*) AS n FROM a GROUP BY k ORDER BY n DESC, k LIMIT 2 OFFSET 1": TOTALS,
    "SELECT max(n) FROM (SELECT count(*) AS n FROM a GROUP BY k)": TOTALS,
    "SELECT t, count(*), sum(x) FROM a JOIN b USING (k) GROUP BY t": TOTALS,
    "SELECT a.k, count(w), sum(w) FROM a LEFT JOIN b ON a.k = b.k GROUP BY a.k": TOTALS,
    "SELECT count(*) FROM a WHERE k NOT IN (SELECT k FROM b)": TOTALS,
    "WITH m AS (SELECT k, max(v) AS top FROM a GROUP BY k) SELECT top, count(*) FROM m GROUP BY top": TOTALS,
    "SELECT to_days(k::INT)::VARCHAR, count(*) FROM a GROUP BY to_days(k::INT)": TOTALS,
    "SELECT k, min(v), median(v), count(DISTINCT s), sum(x), list(v ORDER BY v) FROM a GROUP BY k": GROUPS,
    "SELECT k, avg(to_hours(v))::VARCHAR, avg(DATE '2030-01-01' + v::INT)::VARCHAR FROM a GROUP BY k": GROUPS,
    "SELECT f, s, max(v) FROM a GROUP BY ALL HAVING count(*) > 1 ORDER BY 1": GROUPS,
    "SELECT min(x) AS least FROM a WHERE v > 0 GROUP BY k // 2, lower(s)": GROUPS,
    "SELECT v + 1 AS j, max(k) AS k FROM a WHERE j > 0 GROUP BY j": GROUPS,
    "SELECT v AS k, max(x) FROM a GROUP BY k, v": GROUPS,
    "SELECT k, s, max(v) FROM a GROUP BY k, ROLLUP (s)": GROUPS,
    "SELECT k, max(v) FROM a z(v, k) GROUP BY k": GROUPS,
    "SELECT [k, v] AS pair, count(*) FROM a GROUP BY 1": GROUPS,
    "SELECT t, max(v) FROM a, b WHERE a.k = b.k GROUP BY t": GROUPS,
    "SELECT a.k, max(w) FROM a LEFT JOIN b USING (k) GROUP BY a.k": GROUPS,
    "WITH c(j) AS (SELECT k, v FROM a WHERE v <> 1) SELECT j, min(v) FROM c GROUP BY j": GROUPS,
    "SELECT top, min(k) FROM (SELECT k, max(v) AS top FROM a GROUP BY k) GROUP BY top": GROUPS,
    "SELECT a.v, n FROM a JOIN (SELECT k, count(*) AS n FROM b GROUP BY k) c ON a.k = c.k": (ROWS, GROUPS),
    "SELECT DISTINCT f, s FROM a": GROUPS,
    "SELECT DISTINCT * FROM b": GROUPS,
    "SELECT DISTINCT k, max(v) FROM a GROUP BY k, s": GROUPS,
    "SELECT DISTINCT ON (k) v AS k, s FROM a ORDER BY s": GROUPS,
    "SELECT k FROM a UNION SELECT f FROM b UNION SELECT 7": GROUPS,
    "SELECT k, f FROM a EXCEPT SELECT k, f FROM b ORDER BY k": GROUPS,
    "SELECT k FROM a EXCEPT ALL SELECT t FROM b": GROUPS,
    "SELECT k FROM a INTERSECT ALL SELECT w FROM b": GROUPS,
    "SELECT k, max(v) FROM a GROUP BY k UNION ALL SELECT NULL, w FROM b UNION ALL SELECT 7, count(*) FROM range(2)": (
        GROUPS,
        ROWS,
    ),
    "SELECT k, v, rank() OVER (PARTITION BY k, s ORDER BY v), sum(x) OVER (PARTITION BY k) FROM a": GROUPS,
    "SELECT * FROM a QUALIFY row_number() OVER (PARTITION BY f ORDER BY v DESC, k, s, x) = 1": GROUPS,
    "SELECT v AS k, s FROM a QUALIFY count(*) OVER (PARTITION BY k) > 1": GROUPS,
    "SELECT v AS k, count(*) OVER (PARTITION BY k) AS n FROM a": GROUPS,
    "FROM (SELECT k, v, lag(v) OVER w AS last FROM a WINDOW w AS (PARTITION BY k ORDER BY v)) WHERE last < v": GROUPS,
    "SELECT k, s, rank() OVER (PARTITION BY k ORDER BY max(v)) FROM a GROUP BY k, s": GROUPS,
    "FROM a WHERE EXISTS (FROM b WHERE b.k = a.k AND w >= v)": (ROWS, GROUPS),
    "FROM a WHERE v = 0 OR NOT EXISTS (FROM b WHERE b.f = a.f)": (ROWS, GROUPS),
    "FROM a WHERE k NOT IN (SELECT k FROM b WHERE w > 0)": (ROWS, GROUPS),
    "SELECT k, v > ALL (SELECT w FROM b WHERE b.k = a.k) AS above, f IN (SELECT f FROM b) AS met FROM a": (
        ROWS,
        GROUPS,
    ),
    "FROM a WHERE k IN (SELECT k FROM a GROUP BY k HAVING count(*) > 1)": GROUPS,
    "SELECT k, max(v) FROM a WHERE k IN (SELECT w FROM b) GROUP BY k": GROUPS,
    "FROM a ANTI JOIN b USING (k)": (ROWS, GROUPS),
    "FROM a SEMI JOIN b ON a.v < b.w": (ROWS, GROUPS),
    "SELECT a.k, v, t FROM a LEFT JOIN b ON a.k = b.t::INT WHERE w IS NULL": (ROWS, GROUPS),
    "SELECT v, t FROM a LEFT JOIN b ON a.k = b.f": (ROWS, GROUPS),
    "FROM a NATURAL RIGHT JOIN b": (GROUPS, ROWS),
    "SELECT a.v, b.w FROM a FULL JOIN b ON a.k = b.k AND v > w": GROUPS,
    "FROM a FULL JOIN (SELECT w, k, count(*) AS n FROM b GROUP BY ALL) USING (k)": GROUPS,
    "SELECT y.v, b.w, z.s FROM a y LEFT JOIN b USING (k) LEFT JOIN a z ON z.v = b.w": GROUPS,
    "SELECT v, w FROM a LEFT JOIN LATERAL (SELECT w FROM b WHERE b.k = a.k) ON true": (ROWS, None),
    "WITH w AS (FROM a) SELECT y.v, z.s FROM w y JOIN w z USING (k) ORDER BY 1": ROWS,
    "SELECT max(v) FROM a": None,
    "SELECT k, max(v) FROM a GROUP BY ROLLUP (k)": None,
    "SELECT k, count(*) OVER (PARTITION BY k), count(*) OVER (PARTITION BY v) FROM a": None,
    "SELECT k, rank() OVER (ORDER BY v) FROM a": None,
    "SELECT min(v), count(*) FROM a GROUP BY s COLLATE nocase": None,
    "SELECT (SELECT sum(a.v)) AS total FROM a": None,
    "FROM a WHERE v >= (SELECT max(w) FROM b)": (ROWS, None),
    "SELECT k, max(v) FROM a GROUP BY k HAVING max(v) IN (SELECT w FROM b)": (GROUPS, None),
    "SELECT count(*) AS n FROM (FROM a ORDER BY ALL LIMIT 3) WHERE v > 0": None,
    "SELECT k FROM a ORDER BY v, k LIMIT 2": None,
}
FIRST_ROWS = [
    "SELECT k, s, max(v) AS top FROM a GROUP BY k, s ORDER BY top DESC, 1, s LIMIT 3",
    "SELECT k, min(v), sum(v) FROM a GROUP BY k ORDER BY sum(v) NULLS FIRST, k LIMIT 2",
    "FROM a ORDER BY v DESC, k, f, s, x LIMIT 4",
    "SELECT v AS k, k AS v FROM a ORDER BY k, v LIMIT 9",
]


def comparable(table):
    """DuckDB's own float sums follow the order of the rows."""

    def value(each):
        return repr(float(f"{round(each, 6):.9g}") + 0.0) if isinstance(each, float) else str(each)

    return Counter(tuple(map(value, row.values())) for row in table.to_pylist())


def history(sql, *, quarantine=False, steps=("a", "b", "ab", "empty", "ab", "ab")):
    """Yields each refresh's report and the inputs that changed, once its rows are seen to be right."""
    chance, project, plain = random.Random(sql), Project("."), duckdb.connect()

    def some(name, count):
        return [tuple(map(chance.choice, VALUES[name])) for _ in range(count)]

    def table(name, rows):
        return pa.Table.from_pylist([dict(zip(SCHEMAS[name].names, row, strict=True)) for row in rows], SCHEMAS[name])

    rows = {"a": some("a", 12), "b": some("b", 5)}
    for name in rows:
        project.init(name, table(name, rows[name]))
    header = "-- requires a: v >= 0\n-- on_violation: quarantine\n" if quarantine else ""
    (first,) = project.refresh(write("v.sql", header + sql))
    for number, step in enumerate(steps):
        names = set("ab" if step == "empty" else step) & first.sources.keys()
        for name in sorted(names):
            kept = [row for row in rows[name] if chance.random() > 0.2]
            rows[name] = [] if step == "empty" else kept + some(name, chance.randint(1, 3 if kept else 8))
            source = project.source(name)
            source.replace(table(name, rows[name]), source.version + 1)
        (report,) = project.refresh("v", audit=number % 3 == 2)
        admitted = [row for row in rows["a"] if not quarantine or (row[1] is not None and row[1] >= 0)]
        for name, visible in (("a", admitted), ("b", rows["b"])):
            plain.execute(f"DROP TABLE IF EXISTS {name}")
            plain.from_arrow(table(name, visible)).create(name)
        stored = project.snapshot("v").table
        plain.register("stored", stored)
        assert comparable(plain.sql("FROM stored").to_arrow_table()) == comparable(plain.sql(sql).to_arrow_table())
        if any(each.inserted or each.deleted for each in report.inputs):
            yield report, {each.name for each in report.inputs if each.inserted or each.deleted}


@pytest.mark.parametrize("sql", mostly_slow(SHAPES, 5))
def test_a_shape_takes_its_way_to_the_right_rows(cli, sql):
    ways = dict(zip("ab", SHAPES[sql] if isinstance(SHAPES[sql], tuple) else [SHAPES[sql]] * 2, strict=True))
    for report, changed in history(sql):
        expected = max((ways[name] for name in changed), key=[ROWS, GROUPS, TOTALS, None].index)
        assert (report.method, report.mode) == (expected, "incremental" if expected else "recomputed"), report.reason


@pytest.mark.parametrize(
    "sql", mostly_slow([sql for sql, way in SHAPES.items() if way in (GROUPS, TOTALS) and "FROM a" in sql][::6], 3)
)
def test_rows_that_enter_and_leave_quarantine(cli, sql):
    assert {report.mode for report, _ in history(sql, quarantine=True)} == {"incremental"}


@pytest.mark.parametrize("sql", mostly_slow([sql for sql, way in SHAPES.items() if way == TOTALS][2:7], 3))
def test_with_many_groups_no_totals_are_kept(cli, monkeypatch, sql):
    monkeypatch.setattr(incremental, "_MOST_TOTALS", 0)
    assert {report.method for report, _ in history(sql, steps=["a"] * 4)} == {GROUPS}


@pytest.mark.parametrize("most_totals", [0, 10_000])
def test_an_average_of_exact_numbers_is_rounded_once_by_every_method(cli, monkeypatch, most_totals):
    """DuckDB rounds twice, which shows in a few groups of some thousands."""
    monkeypatch.setattr(incremental, "_MOST_TOTALS", most_totals)
    chance, project = random.Random(0), Project(".")
    groups = [[chance.randrange(10**9) for _ in range(7)] for _ in range(5000)]
    table = pa.table({"g": [g for g, each in enumerate(groups) for _ in each], "n": list(chain(*groups))})
    project.init("t", table.slice(0, 1))
    project.refresh(write("v.sql", "SELECT g, avg(n), avg(n::DECIMAL(12,0) * 0.001) FROM t GROUP BY g"))
    project.source("t").replace(table, 1)
    assert project.refresh("v", audit=True)[0].method == (TOTALS if most_totals else GROUPS)
    assert sorted(cli.rows("v")) == [(g, sum(each) / 7, sum(each) / 7000) for g, each in enumerate(groups)]


@pytest.mark.parametrize("sql", mostly_slow(FIRST_ROWS, 2))
def test_a_limit_is_recomputed_only_for_want_of_the_next_row(cli, sql):
    reasons = [report.reason for report, _ in history(sql, steps=["a"] * 10 + ["empty", "a", "a"])]
    assert None in reasons
    assert all("has left its LIMIT" in reason for reason in reasons if reason)


@pytest.mark.parametrize("total", ["sum(x)", "max(x)"])
def test_a_sorted_view_stays_sorted(cli, totals, total):
    totals.refresh(write("v.sql", f"SELECT g, {total} AS x FROM t GROUP BY g ORDER BY x DESC"))
    assert refreshed(totals, inserts=[("a", 9.0), ("b", 3.0)]).mode == "incremental"
    assert cli.table("v")["g"].to_pylist() == ["a", "b", "secret"]


CACHE = Path(".sverify/cache/v/totals")


@pytest.fixture
def totals(cli):
    """A view that hides the group `secret`."""
    project = Project(".")
    project.init("t", pa.table({"g": ["a", "a", "secret"], "x": [0.5, 1.0, 2.0]}))
    project.refresh(write("v.sql", "SELECT g, sum(x) AS x FROM t GROUP BY g HAVING count(*) > 1"))
    return project


def refreshed(project, *, inserts=(), deletes=()):
    project.source("t").apply(Changes(inserts, deletes))
    return project.refresh("v", audit=True)[0]


@pytest.mark.parametrize("mishap", ["lost", "cut", "flipped", "old"])
def test_totals_that_cannot_be_trusted_are_made_again(cli, totals, mishap):
    old = CACHE.read_bytes()
    assert "updated from running totals" in str(refreshed(totals, inserts=[("a", 1.0)]))
    content = CACHE.read_bytes()
    CACHE.unlink()
    if mishap != "lost":
        CACHE.write_bytes({"cut": content[:-9], "flipped": content.replace(b"secret", b"secreT"), "old": old}[mishap])
    assert refreshed(totals, inserts=[("a", 1.0)]).mode == "recomputed"
    assert refreshed(totals, inserts=[("secret", 1.0)]).method == TOTALS
    assert sorted(cli.rows("v")) == [("a", 3.5), ("secret", 3.0)]


@pytest.mark.parametrize("misfit", [float("inf"), 1e300, 1e-300])
def test_a_float_that_totals_cannot_hold_comes_and_goes(cli, totals, misfit):
    assert refreshed(totals, inserts=[("a", misfit)]).method == GROUPS
    assert cli.rows("v") == [("a", 1.5 + misfit)]
    assert refreshed(totals, deletes=[("a", misfit)]).method == TOTALS
    assert cli.rows("v") == [("a", 1.5)]


def test_gc_keeps_current_totals_and_no_forgotten_value(totals):
    refreshed(totals, inserts=[("a", 1.0)])
    totals.gc(keep=1)
    assert b"secret" in CACHE.read_bytes()
    totals.source("t").apply(Changes([], [("secret", 2.0)]))
    totals.gc("t", keep=1)
    assert not CACHE.exists()
    totals.refresh("v")
    assert refreshed(totals, inserts=[("secret", 1.0)]).method == TOTALS
    refreshed(totals, deletes=[("secret", 1.0)])
    assert b"secret" not in CACHE.read_bytes()


def test_totals_are_as_private_as_the_rows(totals):
    Path(".sverify/tables/t/data").chmod(0o700)
    refreshed(totals, inserts=[("a", 1.0)])
    assert not CACHE.parent.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)


def test_a_change_that_touches_most_rows_is_recomputed(cli, totals, monkeypatch):
    totals.refresh(write("v.sql", "SELECT g, max(x) AS x FROM t GROUP BY g"))
    monkeypatch.setattr(incremental, "_MANY_ROWS", 2)
    assert refreshed(totals, inserts=[("b", 7.0)]).method == GROUPS
    assert refreshed(totals, inserts=[("a", 7.0)]).mode == "recomputed"


def test_totals_follow_a_transaction_only_if_it_commits(cli, totals):
    with pytest.raises(KeyError), totals.transaction() as staged:
        assert refreshed(staged, inserts=[("a", 100.0)]).method == TOTALS
        raise KeyError
    with totals.transaction() as staged:
        assert refreshed(staged, inserts=[("a", 1.0)]).method == TOTALS
        assert refreshed(staged, inserts=[("a", 2.0)]).method == TOTALS
    assert refreshed(totals, inserts=[("a", 4.0)]).method == TOTALS
    assert cli.rows("v") == [("a", 8.5)]
