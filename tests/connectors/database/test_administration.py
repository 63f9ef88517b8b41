"""What administrators do to a database and its tables must not cost a row or a constraint unnoticed."""

import os
import sqlite3
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date
from itertools import product
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow as pa
import pytest

from sverify_cli import Project
from tests.formats.made import tarred
from tests.support import write

services = pytest.mark.services
OUR_INDEX = "SELECT indexname FROM pg_indexes WHERE tablename = '{}' AND indexdef LIKE '%({})%'"


@pytest.fixture
def app(postgresql):
    """The URL of a role that may create tables, and is no superuser."""
    parts = urlsplit(postgresql.url)
    role = parts.path[1:]
    postgresql(f"CREATE ROLE {role} LOGIN PASSWORD 'pass'", f"GRANT CREATE ON SCHEMA public TO {role}")
    return f"postgresql://{role}:pass@{parts.hostname}:{parts.port}{parts.path}"


def hide_a_row(postgresql):
    postgresql(
        "ALTER TABLE orders ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
        "CREATE POLICY first ON orders USING (id = 1)",
    )


@services
def test_a_read_is_refused_when_policies_may_hide_rows(orders, postgresql, app):
    orders(f"publish orders {app}")
    assert orders(f"source init before {app}").err == ""
    hide_a_row(postgresql)
    orders.refused(f"source init some {app}", "row-level security", "--accept partial")
    orders(f"source init some {app} --accept partial")
    assert orders(f"source init chosen {app} --query 'SELECT * FROM orders'").err == ""
    assert orders.rows("some") == orders.rows("chosen") == [(1, 30)]
    assert "row-level security shows this role 1 row(s)" in orders(f"contract show {app} --json").err
    postgresql(f"ALTER ROLE {urlsplit(app).username} BYPASSRLS")
    assert orders(f"source init whole {app}").err == ""
    assert orders.digest("whole") == orders.digest("orders")


@services
@pytest.mark.parametrize("force", ["", "--force"])
def test_no_publish_goes_through_policies(orders, postgresql, app, force):
    orders(f"publish orders {app} --key id")
    hide_a_row(postgresql)
    orders("apply orders --delete-row 2,5")
    before = postgresql.state()
    orders.refused(f"publish orders {app} {force}", "row-level security", "without FORCE")
    assert postgresql.state() == before
    postgresql("ALTER TABLE orders NO FORCE ROW LEVEL SECURITY")
    orders(f"publish orders {app} {force}")
    assert postgresql.rows("orders") == Counter([(1, 30)])


@pytest.mark.parametrize("key", ["", "--key id"])
@pytest.mark.parametrize("when", ["BEFORE", "AFTER"])
@pytest.mark.parametrize("rows", ["1,30\n2,5\n3,7\n", "1,much\n3,little\n"], ids=["change", "reshaping"])
def test_a_row_that_a_trigger_discards_refuses_the_publish(orders, db, key, when, rows):
    orders(f"publish orders {db} {key}")
    trigger = f"CREATE TRIGGER third {when} INSERT ON orders FOR EACH ROW WHEN (NEW.id = 3)"
    undo = "DELETE FROM orders WHERE id = 3;"
    if db.is_sqlite:
        db(f"{trigger} BEGIN {'SELECT RAISE(IGNORE);' if when == 'BEFORE' else undo} END")
    else:
        db(f"CREATE FUNCTION third() RETURNS trigger AS $$BEGIN {undo} RETURN NULL; END$$ LANGUAGE plpgsql")
        db(f"{trigger} EXECUTE FUNCTION third()")
    orders("replace orders - --allow-schema-change", stdin=f"id,amount\n{rows}")
    before = db.state()
    orders.refused(f"publish orders {db}", "a trigger, a rule")
    assert db.state() == before


@pytest.mark.parametrize(
    ("key", "events"), [("--key id", "UPDATE"), *product(["", "--key id"], ["DELETE", "INSERT DELETE"])]
)
def test_force_gets_no_further_with_a_trigger_that_keeps_rows(orders, db, key, events):
    orders(f"publish orders {db} {key}")
    if not db.is_sqlite:
        db("CREATE FUNCTION skip() RETURNS trigger AS $$BEGIN RETURN NULL; END$$ LANGUAGE plpgsql")
    for event in events.split():
        action = "BEGIN SELECT RAISE(IGNORE); END" if db.is_sqlite else "EXECUTE FUNCTION skip()"
        db(f"CREATE TRIGGER skip_{event} BEFORE {event} ON orders FOR EACH ROW {action}")
    orders("replace orders -", stdin="id,amount\n1,31\n3,5\n")
    before = db.state()
    orders.refused(f"publish orders {db}", "a trigger, a rule")
    orders.refused(f"publish orders {db} --force", "a trigger, a rule")
    assert db.state() == before


@services
@pytest.mark.parametrize("options", ["", "--force", "--force --key id"])
def test_a_trigger_that_waits_for_the_commit_is_seen_too(orders, postgresql, options):
    orders(f"publish orders {postgresql}")
    postgresql(
        "CREATE FUNCTION late() RETURNS trigger AS $$BEGIN DELETE FROM orders WHERE id = 3; RETURN NULL; END$$ "
        "LANGUAGE plpgsql",
        "CREATE CONSTRAINT TRIGGER late AFTER INSERT ON orders INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION late()",
    )
    orders("apply orders --insert-row 3,7")
    orders.refused(f"publish orders {postgresql} {options}", "2 row(s) in place of 3")


def await_waiters(postgresql, count, reading):
    waiting = (
        "SELECT 1 FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE datname = current_database() AND NOT granted"
    )
    while not (reading.done() or len(postgresql(waiting)) == count):
        time.sleep(0.02)


@services
def test_a_read_that_a_second_reload_overtakes_gets_its_rows(cli, postgresql):
    """The second gets its lock just when the reader begins anew."""
    postgresql("CREATE TABLE t (id int)")
    with ThreadPoolExecutor(2) as pool, closing(postgresql.connect()) as one, closing(postgresql.connect()) as two:
        one.execute("BEGIN; TRUNCATE t; INSERT INTO t VALUES (1)")
        reading = pool.submit(cli.process, f"source init t {postgresql}")
        await_waiters(postgresql, 1, reading)
        second = pool.submit(two.execute, "BEGIN; TRUNCATE t; INSERT INTO t VALUES (2)")
        await_waiters(postgresql, 2, reading)
        one.execute("COMMIT")
        second.result()
        await_waiters(postgresql, 1, reading)
        two.execute("COMMIT")
    assert (reading.result().status, cli.rows("t")) == (0, [(2,)])


@services
def test_a_read_is_of_one_moment_even_through_a_function(cli, postgresql):
    postgresql(
        "CREATE TABLE t AS SELECT 1 AS n; CREATE FUNCTION late() RETURNS int AS $$BEGIN "
        "PERFORM pg_advisory_xact_lock(1); RETURN (SELECT n FROM t); END$$ LANGUAGE plpgsql"
    )
    with ThreadPoolExecutor(1) as pool, closing(postgresql.connect()) as other:
        other.execute("BEGIN; SELECT pg_advisory_xact_lock(1); UPDATE t SET n = 2")
        reading = pool.submit(cli.process, f"source init t {postgresql} --query 'SELECT n, late() FROM t'")
        await_waiters(postgresql, 1, reading)
        other.execute("COMMIT")
    assert (reading.result().status, cli.rows("t")) == (0, [(1, 1)])


RELOADS = {
    "truncate": ("plain", "TRUNCATE plain; INSERT INTO plain VALUES (1), (12)"),
    "rewrite": ("plain", "DROP VIEW seen; ALTER TABLE plain ALTER id TYPE bigint"),
    "swap": ("plain", "CREATE TABLE next AS TABLE plain; DROP TABLE plain CASCADE; ALTER TABLE next RENAME TO plain"),
    "detach": ("parted", "ALTER TABLE parted DETACH PARTITION high; INSERT INTO parted VALUES (12)"),
    "partition": ("parted", "TRUNCATE high; INSERT INTO parted VALUES (12)"),
    "view": ("seen", "TRUNCATE plain; INSERT INTO plain VALUES (1), (12)"),
}


@services
@pytest.mark.parametrize("choice", ["--table {}", "--query 'SELECT * FROM {}'"])
@pytest.mark.parametrize("reload", RELOADS)
def test_a_read_that_waits_for_a_reload_gets_its_rows(cli, postgresql, choice, reload):
    table, statements = RELOADS[reload]
    postgresql(
        "CREATE TABLE plain (id int); CREATE VIEW seen AS TABLE plain; CREATE TABLE parted (id int) PARTITION BY "
        "LIST (id); CREATE TABLE low PARTITION OF parted DEFAULT; CREATE TABLE high PARTITION OF parted FOR VALUES "
        "IN (12); INSERT INTO plain VALUES (1), (12); INSERT INTO parted TABLE plain"
    )
    with ThreadPoolExecutor(1) as pool, closing(postgresql.connect()) as other:
        other.execute(f"BEGIN; {statements}")
        reading = pool.submit(cli.process, f"source init t {postgresql} {choice.format(table)}")
        await_waiters(postgresql, 1, reading)
        other.execute("COMMIT")
    assert (reading.result().status, sorted(cli.rows("t"))) == (0, [(1,), (12,)])


@pytest.mark.parametrize("declared", ["REAL", "NUMERIC", ""])
@pytest.mark.parametrize("options", ["", "--decimal-comma"])
@pytest.mark.parametrize("values", ["(2.125), ('1,5')", "('1,5'), (2.125)"])
def test_a_number_is_never_made_a_thousand_by_the_text_beside_it(cli, sqlite, declared, options, values):
    sqlite(f"CREATE TABLE t (v {declared})", f"INSERT INTO t VALUES {values}")
    cli.init("t", "v\n0.5\n")
    cli.refused(f"replace t {sqlite} {options}", "a fraction or a thousand", "--query")
    cli.refused(f"source init new {sqlite} {options}", '"1,5"')
    cli(f"source init new {sqlite} {options} --type v=string")
    assert sorted(cli.rows("new")) == [("1,5",), ("2.125",)]
    cli(f"replace t {sqlite} --query", "SELECT CAST(replace(v, ',', '.') AS REAL) AS v FROM t")
    assert sorted(cli.rows("t")) == [(1.5,), (2.125,)]


def test_other_spellings_beside_numbers_are_read(cli, sqlite):
    sqlite("CREATE TABLE t (v REAL, d REAL)", "INSERT INTO t VALUES (2.125, 45000), ('1,200.5', '2024-01-02')")
    cli(f"source init t {sqlite} --type v=float64 --type d=date --date-format excel")
    assert cli.rows("t") == [(2.125, date(2023, 3, 15)), (1200.5, date(2024, 1, 2))]


def test_text_alone_is_read_by_its_spelling(cli, sqlite):
    sqlite("CREATE TABLE t (v)", "INSERT INTO t VALUES ('2.125'), ('1,5'), (7)")
    cli(f"source init t {sqlite} --decimal-comma")
    assert cli.rows("t") == [(2125,), (1.5,), (7,)]


@services
def test_a_numeric_beside_nan_keeps_its_point(cli, postgresql):
    cli(f"source init t {postgresql} --decimal-comma --query", "VALUES (1.234), ('NaN')")
    assert float(cli.rows("t")[0][0]) == 1.234


@services
@pytest.mark.parametrize("setting", ["array_nulls=off", "quote_all_identifiers=on"])
def test_settings_change_no_value_or_type(cli, postgresql, monkeypatch, setting):
    rows = pa.table({"l": [[None, "NULL"]], "b": [b"\0"], "d": pa.array([1], pa.date32())})
    Project(".").init("t", rows)
    monkeypatch.setenv("PGOPTIONS", f"-c {setting}")
    cli(f"publish t {postgresql}")
    assert postgresql("SELECT l FROM t") == [([None, "NULL"],)]
    assert "unchanged" in cli(f"publish t {postgresql}").out
    cli(f"source init back {postgresql} --query 'SELECT * FROM t'")
    assert cli.digest("back") == cli.digest("t")


@services
def test_a_primary_key_made_of_our_index_stays_and_serves_replication(orders, postgresql):
    orders(f"publish orders {postgresql} --key id")
    postgresql("CREATE PUBLICATION everything FOR ALL TABLES")
    orders("apply orders --delete-row 2,5 --insert-row 2,6")
    orders.refused(f"publish orders {postgresql}", "replica identity", "a primary key")
    ((index,),) = postgresql(OUR_INDEX.format("orders", "id"))
    postgresql(f"ALTER TABLE orders ADD PRIMARY KEY USING INDEX {index}")
    for force in ("", "--force"):
        assert orders(f"publish orders {postgresql} {force} --json").json["constraints_added"] == []
        assert postgresql("SELECT indisprimary FROM pg_index WHERE indrelid = 'orders'::regclass") == [(True,)]
    assert postgresql.rows("orders") == Counter([(1, 30), (2, 6)])


@services
@pytest.mark.parametrize(
    ("role", "flag"),
    [
        ("REPLICA IDENTITY USING INDEX", "indisreplident"),
        ("CLUSTER ON", "indisclustered"),
        ("ADD PRIMARY KEY USING INDEX", "indisprimary"),
    ],
)
def test_the_index_of_a_promise_keeps_the_role_that_it_was_given(orders, postgresql, role, flag):
    promises = "-- ensures: not_null(amount)\n-- ensures: unique(amount)\n"
    orders("refresh", write("clean.sql", f"{promises}SELECT * FROM orders"))
    orders(f"publish clean {postgresql} --key id")
    ((index,),) = postgresql(OUR_INDEX.format("clean", "amount"))
    postgresql(f"ALTER TABLE clean {role} {index}")
    orders(f"publish clean {postgresql} --force")
    orders("replace orders -", stdin="id,amount\n1,5\n2,30\n")
    orders("refresh")
    orders.refused(f"publish clean {postgresql}", "its constraint is your own")
    assert postgresql(f"SELECT {flag} FROM pg_index WHERE indexrelid = '{index}'::regclass") == [(True,)]


@services
def test_a_retype_does_not_take_that_role_away(cli, postgresql):
    cli.init("t", "id\na\n")
    cli("refresh", write("v.sql", "-- ensures: not_null(id)\nSELECT * FROM t"))
    cli(f"publish v {postgresql} --key id")
    ((index,),) = postgresql(OUR_INDEX.format("v", "id"))
    postgresql(f"ALTER TABLE v REPLICA IDENTITY USING INDEX {index}, CLUSTER ON {index}")
    cli("replace t - --allow-schema-change --type id=int64", stdin="id\n1\n")
    cli("refresh")
    cli.refused(f"publish v {postgresql}", "replica identity", code="database-refused")
    assert postgresql("SELECT indisreplident AND indisclustered FROM pg_index WHERE indrelid = 'v'::regclass") == [
        (True,)
    ]


@services
def test_force_works_on_a_replicated_table_with_a_deferred_foreign_key(orders, postgresql):
    promises = "".join(f"-- ensures: {rule}\n" for rule in ("not_null(amount)", "unique(amount)", "unique(twice)"))
    orders("refresh", write("clean.sql", f"{promises}SELECT *, 2 * id AS twice FROM orders"))
    orders(f"publish clean {postgresql} --key id")
    ((index,),) = postgresql(OUR_INDEX.format("clean", "amount"))
    postgresql(
        f"ALTER TABLE clean REPLICA IDENTITY USING INDEX {index}; CREATE PUBLICATION p FOR TABLE clean;"
        "CREATE TABLE notes (id bigint REFERENCES clean (id) INITIALLY DEFERRED); INSERT INTO clean VALUES (9, 9, 9)"
    )
    orders(f"publish clean {postgresql} --force")
    assert postgresql.rows("clean") == Counter([(1, 30, 2), (2, 5, 4)])


def test_a_table_that_was_renamed_aside_keeps_its_index_and_frees_its_name(orders, db):
    for aside in ("monday", "tuesday"):
        orders(f"publish orders {db} --key id")
        db(f"ALTER TABLE orders RENAME TO {aside}")
    orders(f"publish orders {db} --key id")
    assert orders(f"publish orders {db} --json").json["constraints_added"] == []
    orders("replace orders - --allow-schema-change", stdin="id,amount\none,30\n")
    orders(f"publish orders {db}")
    assert not db.accepts("INSERT INTO orders VALUES ('one', 0)")
    orders(f"publish orders {db} --key amount")
    assert db.accepts("INSERT INTO orders VALUES ('one', 0)")
    assert [db.accepts(f"INSERT INTO {aside} VALUES (1, 0)") for aside in ("monday", "tuesday")] == [False, False]


@services
def test_a_table_with_children_is_refused_only_while_it_has_them(orders, postgresql):
    orders(f"publish orders {postgresql}")
    postgresql("CREATE TABLE child () INHERITS (orders)", "CREATE TABLE parted (id bigint) PARTITION BY HASH (id)")
    orders.refused(f"publish orders {postgresql}", "inherit from it")
    orders.refused(f"publish orders {postgresql} --table parted --force", "is partitioned")
    postgresql("DROP TABLE child")
    assert "unchanged" in orders(f"publish orders {postgresql}").out


@services
def test_a_read_only_role_is_told_so(orders, postgresql, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c default_transaction_read_only=on")
    orders.refused(f"publish orders {postgresql}", "without default_transaction_read_only")


def remake(db, encoding):
    import psycopg

    name = urlsplit(db.url).path[1:]
    with psycopg.connect(os.environ["SVERIFY_TEST_POSTGRESQL"], autocommit=True) as admin:
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
        admin.execute(f"CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0")


@services
def test_the_advice_on_other_encodings_works(cli, postgresql):
    cli.init("prices", "price\nfive €\n")
    remake(postgresql, "LATIN1")
    cli.refused(f"publish prices {postgresql}", "encoding lacks that character")
    remake(postgresql, "SQL_ASCII")
    postgresql(r"CREATE TABLE t AS SELECT E'M\xfcller' AS c")
    said = cli.refused(f"source init t {postgresql}", "Latin-1", status=2).err
    advised = said.partition("--query as ")[2].rstrip(".\n")
    cli(f"source init t {postgresql} --query", f"SELECT {advised} AS c FROM t")
    assert cli.rows("t") == [("Müller",)]


@pytest.mark.parametrize(
    ("query", "value"),
    [
        ("SELECT 'a' v; -- all\n-- of it", "a"),
        ("SELECT ';' v", ";"),
        ("SELECT 'a' v /* ; b */; /* end */ -- don't", "a"),
    ],
)
def test_a_query_may_end_as_it_would_in_a_file(cli, db, query, value):
    db("CREATE TABLE unused (a bigint)")
    cli(f"source init t {db} --query", query)
    assert cli.rows("t") == [(value,)]


@services
def test_a_moment_before_the_common_era_is_text_that_the_server_reads_back(cli, postgresql):
    moment = "'0002-01-01 12:00+00 BC'::timestamptz"
    cli(f"source init t {postgresql} --query", f"SELECT {moment} AS t")
    assert postgresql(f"SELECT '{cli.rows('t')[0][0]}' = {moment}") == [(True,)]


@services
def test_a_table_off_the_search_path_is_offered_with_its_schema(cli, postgresql):
    postgresql("CREATE SCHEMA sales", "CREATE TABLE sales.t (a bigint)")
    cli.refused(f"source init t {postgresql} --table t", "It has 'sales.t'", status=2)


def test_only_a_url_takes_a_table(orders, sqlite):
    orders(f"publish orders {sqlite}")
    orders.refused("diff orders shop.db?table=orders", "Write sqlite:///shop.db?table=orders ", status=2)
    orders.refused("publish orders shop.db?table=t", "sqlite:///shop.db?table=T", status=2)
    orders("diff orders sqlite:///shop.db?table=orders")


@pytest.fixture
def live_files(cli):
    """A database in WAL mode with two rows, of which its main file has one, and a proper copy."""
    with closing(sqlite3.connect("live.db", isolation_level=None)) as connection:
        connection.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE t (a INTEGER); INSERT INTO t VALUES (1);"
            "PRAGMA wal_checkpoint(TRUNCATE); INSERT INTO t VALUES (2); VACUUM INTO 'copy.db'"
        )
        return {name: Path(name).read_bytes() for name in ("live.db", "live.db-wal", "copy.db")}


def test_a_piped_file_in_wal_mode_is_refused(cli, live_files):
    cli("source init copy -", stdin=live_files["copy.db"])
    cli.refused("source init piped -", "VACUUM INTO", stdin=live_files["live.db"])
    cli("source init piped - --accept partial", stdin=live_files["live.db"])
    assert (cli.rows("piped"), cli.rows("copy")) == ([(1,)], [(1,), (2,)])


def test_an_archive_with_a_write_ahead_log_is_refused(cli, live_files):
    archive = tarred({name: live_files[name] for name in ("live.db", "live.db-wal")})
    cli.refused("source init t -", "live.db-wal", "VACUUM INTO", stdin=archive, status=2)


@services
def test_so_is_an_object_beside_one(cli, live_files, bucket):
    url = bucket.put("live.db", live_files["live.db"])
    assert "WAL mode" in cli(f"source init t {url}", status=3).err
    cli(f"source init t {url} --accept partial")
    bucket.put("live.db-wal", live_files["live.db-wal"])
    cli.refused(f"replace t {url}", "live.db-wal", "VACUUM INTO", status=2)
    bucket.put("live.db", live_files["copy.db"])
    cli(f"replace t {url}")
    assert cli.rows("t") == [(1,), (2,)]


@services
def test_so_is_one_in_the_middle_of_a_transaction(cli, bucket):
    with closing(sqlite3.connect("busy.db", isolation_level=None)) as connection:
        connection.executescript(
            "CREATE TABLE t AS SELECT zeroblob(500000) AS a; PRAGMA cache_size = 1; BEGIN; UPDATE t SET a = a || 'x'"
        )
        urls = [bucket.put(name, Path(name).read_bytes()) for name in ("busy.db", "busy.db-journal")]
    cli.refused(f"source init t {urls[0]}", "busy.db-journal", status=2)
