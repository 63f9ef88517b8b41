"""Views: DuckDB's own answers, the same on every run, from nothing but the project's tables."""

import math
import os
import random
import subprocess
import sys
from datetime import timedelta
from itertools import chain
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest
from hypothesis import assume, given

from sverify_cli import Project
from sverify_cli.errors import SqlError, UsageError
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rows.types import is_nested, leaf_types
from sverify_cli.sql import plan, statement
from sverify_cli.sql.session import Session, obstacles
from sverify_cli.sql.statement import Statement
from sverify_cli.store.table import DiskTable
from sverify_cli.values.convert import exact_cast
from tests import oracle
from tests.strategies import tables as any_table
from tests.support import write


def view(sql, name="v"):
    return write(f"{name}.sql", sql)


@pytest.mark.parametrize(
    "sql",
    [
        "FROM t SELECT * EXCLUDE (tz), n / 4 AS q, rank() OVER (ORDER BY id) - rank() OVER (ORDER BY id DESC) AS r",
        "SELECT g, sum(f), avg(f), sum(n), avg(n), stddev(f), geomean(id), list(s ORDER BY -id) FROM t GROUP BY ALL",
        "SELECT id, sum(f) OVER (w ORDER BY id), lag(f) OVER (ORDER BY id) FROM t WINDOW w AS (PARTITION BY g)",
        "SELECT list(id) AS ids, first(id) AS top FROM (FROM t ORDER BY n)",
        "SELECT string_agg(part, '') AS word FROM (SELECT unnest(['z', 'a', 'm']) AS part)",
        "SELECT g, row_number() OVER (ORDER BY sum(f)) AS place FROM t GROUP BY g ORDER BY place LIMIT 1",
        "PIVOT (SELECT g, f FROM t) ON g IN ('a', 'b') USING sum(f)",
        "SELECT id FROM t LIMIT 2",
        "SELECT g, map(list(id), list(n)), first(id), first(n), arg_max(id, g), arg_max(n, g) FROM t GROUP BY g",
        "SELECT first_value(id) OVER w, first_value(n) OVER w FROM t WINDOW w AS (ORDER BY g)",
        "SELECT sum(n) OVER (ORDER BY g ROWS BETWEEN 9 PRECEDING AND 9 FOLLOWING EXCLUDE GROUP) FROM t",
        "SELECT to_json(s) FROM (SELECT g, sum(f), list(id) FROM t GROUP BY g) s",
        "SELECT sum(x) FROM (VALUES (1e0), (-0.5), (-0.5), (2 ** -60)) v(x)",
        "WITH RECURSIVE r(k) AS (SELECT min(id) FROM t UNION ALL SELECT k + 1 FROM r WHERE k < 4) FROM r",
        "SELECT hour(tz) AS h, sum(f) FILTER (b) AS s FROM t, (VALUES (1), (2)) x(k) GROUP BY 1",
    ],
)
def test_it_gives_what_duckdb_gives(tables, sql):
    plain = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    plain.execute("SET TimeZone = 'UTC'")
    plain.from_arrow(tables.table("t")).create("t")
    expected = plain.sql(sql).to_arrow_table()
    assert tables("refresh", view(sql)).err == ""
    for table in (tables.table("v"), Project(".").query(sql).table):
        assert table.column_names == expected.column_names
        assert sorted(map(str, table.to_pylist())) == sorted(map(str, expected.to_pylist()))


ORDER_SENSITIVE = [
    "SELECT g, sum(f), avg(f), var_pop(f), geomean(abs(f)), first(f) FROM t GROUP BY g",
    "SELECT g, list(k)[:3], mode(k), arg_max(f, k), string_agg(DISTINCT k) FROM t GROUP BY g",
    "SELECT g, f, sum(f) OVER (PARTITION BY g ORDER BY k) FROM t",
    "SELECT g, f, avg(f) OVER (PARTITION BY g ORDER BY k ROWS 2 PRECEDING) FROM t",
    "SELECT g, f FROM t QUALIFY row_number() OVER (PARTITION BY g ORDER BY k) = 1",
    "SELECT g, f, count(*) OVER (PARTITION BY g ORDER BY k ROWS UNBOUNDED PRECEDING) FROM t",
    "SELECT g, f FROM (FROM t WHERE g = 0 ORDER BY k LIMIT 1) UNION ALL FROM (SELECT g, f FROM t WHERE g < 0)",
    "SELECT g, (SELECT f FROM t y WHERE y.g = t.g ORDER BY k LIMIT 1) FROM t GROUP BY g",
    "SELECT DISTINCT ON (g) g, f FROM t ORDER BY g, k",
    "SELECT DISTINCT g, first_value(f) OVER (PARTITION BY g ORDER BY k) FROM t",
]


@pytest.mark.parametrize("sql", ORDER_SENSITIVE)
def test_a_group_follows_its_own_rows_and_not_their_order_or_the_threads(cli, monkeypatch, sql):
    chance, project = random.Random(0), Project(".")
    rows = [
        {"g": n % 7, "k": chance.randrange(3), "f": chance.uniform(-1, 1) * 10 ** chance.randrange(9)}
        for n in range(6000)
    ]
    project.init("t", pa.Table.from_pylist(rows))
    project.refresh(view(sql))
    chance.shuffle(rows)
    project.source("t").replace(pa.Table.from_pylist([{"g": -1, "k": 0, "f": 0.5}, *rows]), 1)
    monkeypatch.setattr(plan, "_THREADS", 5)
    (report,) = project.refresh("v.sql")
    assert (report.inserted, report.deleted) == (1, 0)


FOLLOWING_ARRIVAL = [
    "SELECT * FROM t LIMIT 2",
    "SELECT f FROM t WHERE k = 1 OFFSET 95",
    "SELECT f, row_number() OVER () AS n, lag(k) OVER () AS before FROM t",
    "SELECT DISTINCT ON (g) g, f FROM t",
    "SELECT * FROM t QUALIFY row_number() OVER (PARTITION BY g) = 1",
    "SELECT g, list(f) AS fs FROM (FROM t ORDER BY k) GROUP BY g",
    "SELECT * FROM t ORDER BY COLUMNS('g|k') LIMIT 3",
    "SELECT * FROM t ORDER BY ALL LIMIT 3",
    "SELECT ARRAY(SELECT f FROM t) AS fs",
    "SELECT g, count(*) AS n FROM t GROUP BY g LIMIT 2",
    "FROM (SELECT f FROM t UNION SELECT -f FROM t) LIMIT 4",
    "FROM t USING SAMPLE 5 ROWS (reservoir, 7)",
    "SELECT a.f, b.f AS other FROM t a ASOF JOIN t b ON a.g = b.g AND a.k > b.k",
    "SELECT s COLLATE nocase AS s, count(*) AS n FROM t GROUP BY 1",
    "SELECT x.f, y.k FROM (FROM t ORDER BY g) x POSITIONAL JOIN (FROM t ORDER BY s) y",
    "SELECT t.f, first(part) AS part FROM t, unnest([s, 'z']) u(part) GROUP BY t.f",
    "SELECT approx_quantile(f, 0.3) AS q, any_value(s) AS s, sum(DISTINCT f) AS total FROM t",
    "SELECT " + ", ".join(f"sum(f * {n}) AS s{n}" for n in range(60)) + " FROM t",
]


@pytest.mark.parametrize("sql", FOLLOWING_ARRIVAL, ids=lambda sql: sql[:70])
def test_the_same_rows_give_the_same_view_in_any_order(cli, sql):
    chance, digests = random.Random(0), set()
    rows = [
        {"g": n % 7, "k": n % 3, "s": chance.choice("aAbB"), "f": chance.uniform(-1, 1) * 10 ** chance.randrange(9)}
        for n in range(300)
    ]
    for name in ("one", "two"):
        chance.shuffle(rows)
        Path(name).mkdir()
        project = Project(name)
        project.init("t", pa.Table.from_pylist(rows))
        project.refresh(view(sql))
        result = project.snapshot("v").table
        assert result.num_rows
        digests.add(MemoryBag(result).digest)
    assert len(digests) == 1


def test_rows_that_are_given_no_order_come_sorted_by_all_columns(cli):
    cli.init("t", "id,s\n3,c\n1,b\n2,z\n1,a\n")
    cli("refresh", view("SELECT s, row_number() OVER () AS n FROM t LIMIT 3"))
    assert sorted(cli.rows("v")) == [("a", 1), ("b", 2), ("z", 3)]


def test_a_join_with_some_first_rows_is_kept_up_incrementally(tables):
    tables("refresh", view("SELECT t.id, v FROM t JOIN (FROM u LIMIT 2) firsts USING (g)"))
    tables("apply t --insert-row 4,a,,,,,,, --delete-row 3,b,0,0.0,,,,,")
    assert Project(".").refresh("v.sql")[0].mode == "incremental"
    assert sorted(tables.rows("v")) == [(id, v) for id in (1, 2, 4) for v in (5, 100)]


def test_tables_cannot_be_joined_by_position(tables):
    tables.refused(f"refresh {view('SELECT n, v FROM t POSITIONAL JOIN u')}", code="volatile-query", status=2)


def test_very_many_sums_keep_their_values_and_types(cli):
    floats = {f"c{n}": [n + 0.5, 0.25, None] for n in range(500)}
    Project(".").init("t", pa.table({"n": [1, 2, 3], **floats}))
    cli("refresh", view(f"SELECT {', '.join(f'sum({name})' for name in ['n', *floats])} FROM t"))
    assert cli.rows("v") == [(6, *(n + 0.75 for n in range(500)))]
    assert list(cli.types("v").values())[:2] == ["decimal(38,0)", "float64"]


@pytest.mark.parametrize("terms", [78, 82, 300])
def test_a_long_expression_runs_though_its_tree_cannot_be_written_back(cli, terms):
    cli.init("t", "g,n\n1,1\n")
    cli("refresh", view(f"SELECT g, max({' + '.join(['n'] * terms)}) AS total FROM t GROUP BY g"))
    cli("apply t --insert-row 1,2")
    cli("refresh v")
    assert cli.rows("v") == [(1, 2 * terms)]


def test_an_exact_sum_takes_any_float(cli):
    groups = {
        "far": [1e300, 1.0, -1e300, 1e-300],
        "tiny": [1e-300, 2e-300],
        "nan": [float("inf"), float("-inf")],
        "no": [None],
    }
    Project(".").init(
        "t", pa.table({"g": [g for g, fs in groups.items() for _ in fs], "f": list(chain(*groups.values()))})
    )
    cli("refresh", view("SELECT g, sum(f)::VARCHAR, avg(f) IS NULL FROM t GROUP BY g"))
    found = {g: (total and total.lstrip("-"), is_null) for g, total, is_null in cli.rows("v")}
    assert found == {
        "far": ("1.0", False),
        "tiny": (repr(1e-300 + 2e-300), False),
        "nan": ("nan", False),
        "no": (None, True),
    }


def test_an_exact_sum_is_close_to_the_true_one_at_every_scale(cli):
    chance, edges = random.Random(0), [-200, -73, -72, -71, -62, -11, -10, -9, 0, 30, 53, 60, 61, 62, 63, 64]
    groups = [
        [chance.choice([0, 1, -1, chance.uniform(-2, 2), chance.uniform(-2, 2)]) * 2.0**power for _ in range(5)]
        for power in edges * 20
    ]
    Project(".").init("t", pa.table({"g": [g for g, fs in enumerate(groups) for _ in fs], "f": list(chain(*groups))}))
    cli("refresh", view("SELECT g, sum(f) FROM t GROUP BY g"))
    for g, total in cli.rows("v"):
        assert abs(total - math.fsum(groups[g])) <= 4 * math.ulp(max(map(abs, groups[g]))), groups[g]


def test_the_common_functions_are_as_the_catalog_has_them():
    assert {
        name: statement._catalog().get(name, statement.Function()) for name in statement._COMMON
    } == statement._COMMON


def test_text_that_is_stored_as_a_dictionary(cli):
    """Each row group has its own, and the second one's is empty."""
    chance, size = random.Random(0), 70_000
    words = [*chance.choices(["a", "", "é" * 20, None], k=size), *[None] * size, *chance.choices(["7", "a"], k=size)]
    table = pa.table({"n": range(3 * size), "s": words, "r": pa.StructArray.from_arrays([words], ["s"])})
    project = Project(".")
    project.init("t", pa.Table.from_batches(table.to_batches(size)))
    assert DiskTable(project.store, "t").read(None)[1].with_dictionaries().schema.types[1] == pa.dictionary(
        pa.int32(), pa.string()
    )
    assert project.query("FROM t").table.equals(table)
    sql = "SELECT s, count(*), max(n) FROM t WHERE s IS DISTINCT FROM '' GROUP BY s ORDER BY s"
    assert project.query(sql).table.equals(duckdb.from_arrow(table).query("t", sql).to_arrow_table())
    assert project.query("SELECT sum(s::INT) AS x FROM t WHERE s = '7'").table["x"][0].as_py() == 7 * words.count("7")


def test_nothing_is_left_in_the_temporary_directory(tables, tmp_path):
    (spill := tmp_path / "spill").mkdir()
    command = [sys.executable, "-m", "sverify_cli", "query", "FROM t"]
    subprocess.run(command, env=os.environ | {"TMPDIR": str(spill)}, check=True, capture_output=True)
    assert list(spill.iterdir()) == []


@pytest.mark.parametrize(
    "expression",
    ["random()", "now()", "current_date", "CURRENT_TIMESTAMP", "age(ts)", "ago(INTERVAL 1 DAY)", "uuid()", "version()"],
)
def test_what_is_volatile_is_refused(tables, expression):
    tables.refused(f"refresh {view(f'SELECT (SELECT {expression}) AS x FROM t')}", code="volatile-query", status=2)


def test_every_function_that_the_catalog_calls_unstable_is_refused():
    unstable = {name for name, each in statement._catalog().items() if not each.is_stable}
    assert {"random", "now", "nextval"} < unstable
    for name in unstable - {"error"}:
        with pytest.raises(UsageError):
            statement.require_repeatable(Statement(f'SELECT "{name}"() AS x').tree, ())


OUTSIDE = [
    "FROM 'secret.csv'",
    "FROM read_csv('secret.csv')",
    "FROM read_text('secret.csv')",
    "FROM glob('*')",
    "FROM query('FROM read_csv(''secret.csv'')')",
    "PIVOT read_csv('secret.csv') ON word USING count(*)",
    "PIVOT 'secret.csv' ON word USING count(*)",
    "COPY (FROM t) TO 'written.csv'",
    "COPY (PIVOT t ON g USING sum(n)) TO 'written.csv'",
    "SELECT 1; COPY t TO 'written.csv'",
    "ATTACH 'written.db'",
    "EXPORT DATABASE 'written'",
    "LOAD 'secret.csv'",
    "SET enable_external_access = true",
    "SET TimeZone = 'Asia/Tokyo'",
    "PRAGMA threads = 1",
    "FROM enable_logging(storage = 'file', storage_path = 'written')",
    "SELECT current_setting('temp_directory')",
]


@pytest.mark.parametrize("sql", OUTSIDE)
def test_sql_reaches_nothing_outside(tables, sql):
    write("secret.csv", "word\nhidden\n")
    view(sql)
    before = set(Path().iterdir())
    for result in (tables("refresh v.sql", status=2), tables("query", sql, status=2)):
        assert "hidden" not in result.out + result.err
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    "sql", [*OUTSIDE[:5], OUTSIDE[7], *OUTSIDE[10:16], "LOAD httpfs", "SET autoload_known_extensions = true"]
)
def test_the_session_holds_without_the_check_before_it(cli, sql):
    write("secret.csv", "word\nhidden\n")
    with Session() as session:
        session.show({"t": MemoryBag(pa.table({"n": [1]}))})
        with pytest.raises(duckdb.Error, match=r"disabled|locked|does not exist"):
            session.connection.execute(sql).fetchall()
    assert [path.name for path in Path().iterdir()] == ["secret.csv"]


@given(any_table)
def test_a_value_passes_through_exactly_or_is_refused_by_name(table):
    with Session() as session:
        session.show({"t": MemoryBag(table)})
        nested = [column for column in table.schema if is_nested(column.type)]
        spans = [column.name for column in nested if any(map(pa.types.is_duration, leaf_types(column.type)))]
        if refused := [*obstacles(table.schema), *spans]:
            with pytest.raises(SqlError, match="cannot") as refusal:
                session.run("FROM t").loaded()
            # Of two names that differ only in case, DuckDB numbers the second.
            assert any(repr(called) in str(refusal.value) for name in refused for called in (name, f"{name}_1"))
        else:
            try:
                columns = [column.combine_chunks() for column in session.run("FROM t").loaded().table().columns]
            except SqlError as error:
                assume("duplicate key" not in error.problem)  # Arrow's maps may have one, and DuckDB's may not.
                raise
            back = pa.table(list(map(exact_cast, columns, table.schema.types)), schema=table.schema)
            assert oracle.encodings(back) == oracle.encodings(table)


def test_only_a_column_that_is_read_is_refused(cli):
    columns = {
        "id": [1],
        "span": pa.array([1], pa.duration("ns")),
        "a": [1],
        "A": [2],
        "long": pa.array([2**62], pa.duration("us")),
    }
    Project(".").init("t", pa.table(columns))
    assert cli("query 'SELECT id FROM t'").out == "id\n1\n"
    cli.refused(f"refresh {view('SELECT span FROM t')}", "'span' (duration[ns])", code="bad-sql", status=2)
    cli.refused(f"refresh {view('SELECT span FROM t LIMIT 1')}", "'span' (duration[ns])", code="bad-sql", status=2)
    cli.refused(f"refresh {view('SELECT a FROM t LIMIT 1')}", "differs only in case", code="bad-sql", status=2)
    cli("refresh", view("SELECT id FROM t LIMIT 1"))
    assert cli.rows("v") == [(1,)]
    cli.refused("query 'SELECT \"A\" FROM t'", "differs only in case", code="bad-sql", status=2)
    assert Project(".").query("SELECT long FROM t").table["long"].combine_chunks() == columns["long"]


@pytest.mark.parametrize(
    "value", ["INTERVAL 1 MONTH", "'01:00:00+02'::TIMETZ", "['1'::BIT]", "(2 ** 126.9)::HUGEINT", "'24:00'::TIME"]
)
def test_a_result_that_a_table_cannot_hold(cli, value):
    assert "column 'x'" in cli("query", f"SELECT {value} AS x", status=2).err
    cli("query", f"SELECT CAST({value} AS VARCHAR) AS x")


def test_an_interval_is_a_duration(tables):
    tables("refresh", view("SELECT ts - d AS x FROM t"))
    assert tables.rows("v") == [(timedelta(hours=23.5),), (timedelta(hours=25, seconds=123),), (None,)]


def test_a_view_cannot_take_its_columns_from_its_rows(tables):
    tables.refused(f"refresh {view('PIVOT u ON g USING sum(v)')}", "IN ('a', 'b')", code="bad-sql", status=2)
    assert tables("query 'PIVOT (SELECT g, v FROM u) ON g USING sum(v)'").out == "a,c\n105,7\n"


@pytest.mark.parametrize("sql", ["SELECT k.* FROM k", 'SELECT id, "values" FROM k WHERE "values" > 0'])
def test_a_column_named_like_a_keyword_hides_no_table(cli, sql):
    cli.init("k", "id,values\n1,5\n")
    cli("refresh", view(sql))
    cli("apply k --insert-row 2,6")
    assert Project(".").refresh("v.sql")[0].mode == "incremental"
    assert cli.rows("v") == [(1, 5), (2, 6)]


@pytest.mark.parametrize("value", ["10::INT * 1000000000::INT", "9223372036854775807 + id", "n // 0"])
def test_arithmetic_that_has_no_answer_is_an_error(tables, value):
    tables.refused(f"refresh {view(f'SELECT {value} AS x FROM t')}", code="bad-sql", status=2)
