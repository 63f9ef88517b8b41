"""What only a server has: passwords, schemas, roles and foreign keys."""

import socket
from collections import Counter
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow as pa
import pytest

from sverify_cli import Project
from sverify_cli.locations import location
from tests.support import write


@pytest.fixture
def closed_port():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hush@{}/shop",
        "postgres://me@{}/shop?password=hush",
        "postgresql://me:hush@hush@{}/shop",
        "postgresql://me:hush/hush@{}/shop",
        "postgresql://me:hush?hush@{}/shop",
        "postgresql://me:hush%zz@{}/shop",
        "postgresql://me@{}/shop?password=hush&hush",
        "postgresql+psycopg://me:hush@{}/shop",
    ],
)
def test_no_error_shows_a_password(orders, closed_port, url):
    url = url.format(closed_port)
    commands = ["publish orders", "source init t", "contract show", "contract validate --json", "snapshot"]
    for command in [*commands, "snapshot orders -o", "latest orders", "changes orders --since-contract"]:
        result = orders(command, url, status=2)
        assert "hush" not in result.out + result.err


def test_a_password_with_a_space_is_hidden_whole(cli, closed_port):
    result = cli("contract validate --json", f"postgresql://me:a hush@{closed_port}/shop", status=2)
    assert result.json["results"][0]["location"] == f"postgresql://me@{closed_port}/shop"
    assert "hush" not in result.err


def test_the_missing_extra_is_named(orders, closed_port, monkeypatch):
    monkeypatch.setattr(location, "find_spec", lambda name: None)
    orders.refused(
        f"publish orders postgresql://{closed_port}/shop", "extra 'postgresql'", code="missing-extra", status=2
    )


@pytest.mark.services
def test_no_result_or_file_holds_a_password(orders, postgresql):
    password, shown = urlsplit(postgresql.url).password, ""
    write("clean.sql", "-- ensures: id > 0\nSELECT * FROM orders")
    orders("refresh clean.sql")
    commands = [
        "publish clean {}",
        "replace orders {}",
        "source set orders --require-contract {}",
        "source show orders",
    ]
    commands += [f"contract {verb} {{}}" for verb in ("show", "show --history", "status", "validate --rows")]
    for command in [*commands, "diff clean {}", "contract record {} --view v --plan clean.sql --source orders"]:
        for flag in ("", "--json"):
            result = orders(f"{command.format(postgresql)} {flag}", status=None)
            shown += result.out + result.err
    assert "tester@127.0.0.1" in shown and password not in shown + repr(postgresql.state("clean"))
    assert not [path for path in Path().rglob("*") if path.is_file() and password.encode() in path.read_bytes()]
    orders.refused(f"publish orders {postgresql.url.replace(password, 'wrong')}", "authentication failed", status=2)


@pytest.mark.services
def test_schemas_and_names(orders, postgresql):
    postgresql('CREATE SCHEMA "a.b"')
    assert orders(f"publish orders {postgresql} --table '\"a.b\".Orders' --json").json["table"] == '"a.b".Orders'
    assert len(postgresql.rows('"a.b"."Orders"')) == 2
    orders(f"contract validate {postgresql} --rows")
    orders.refused(f"publish orders {postgresql} --table nope.orders", "no schema 'nope'", status=2)
    orders.refused(f"publish orders {postgresql} --table a.b.c", "SCHEMA.NAME", status=2)
    orders.refused(f"publish orders {postgresql} --table {'t' * 64}", "63 bytes", status=2)
    orders.init("wide", f"{'é' * 32}\n1\n")
    orders.refused(f"publish wide {postgresql}", "63 bytes", status=2)
    orders.init("box", "xmin,ymin\n1,2\n")
    orders.refused(f"publish box {postgresql}", '"xmin"', "Publish a view", code="database-refused")


@pytest.mark.services
@pytest.mark.parametrize("column", [pa.array(["a\0"]), pa.array([1], pa.timestamp("ns")), pa.array([{"a": "\0"}])])
def test_what_it_would_round_or_reject_is_refused(cli, postgresql, column):
    Project(".").init("t", pa.table({"c": column}))
    cli.refused(f"publish t {postgresql}", "cannot hold column 'c'")
    assert postgresql("SELECT to_regclass('t')") == [(None,)]


@pytest.mark.services
def test_a_foreign_key_can_refer_to_the_key(orders, postgresql):
    orders(f"publish orders {postgresql} --key id")
    postgresql("CREATE TABLE notes (id bigint REFERENCES orders (id))", "INSERT INTO notes VALUES (1)")
    orders("apply orders --delete-row 1,30 --insert-row 1,31")
    orders(f"publish orders {postgresql}")
    orders(f"publish orders {postgresql} --force")
    orders("apply orders --delete-row 1,31 --insert-row 3,3")
    orders.refused(f"publish orders {postgresql}", "foreign key", "nothing was written")
    assert postgresql.rows("orders") == Counter([(1, 31), (2, 5)])


@pytest.mark.services
def test_a_reader_needs_only_its_table_and_cannot_write(orders, postgresql):
    orders(f"publish orders {postgresql}")
    postgresql("CREATE SEQUENCE s")
    orders.refused(f"source init t {postgresql} --query \"SELECT nextval('s')\"", "read-only", status=2)
    parts = urlsplit(postgresql.url)
    role = parts.path[1:]
    postgresql(f"CREATE ROLE {role} LOGIN PASSWORD 'p@ss'", f"GRANT SELECT ON orders TO {role}")
    url = f"postgresql://{role}:p%40ss@{parts.hostname}:{parts.port}{parts.path}"
    orders(f"source init back {url} --table orders")
    assert orders.digest("back") == orders.digest("orders")
    orders.refused(f"publish orders {url}", "permission denied", "Grant", status=2)


@pytest.mark.services
def test_a_read_keeps_every_row_or_fails(orders, postgresql):
    """Some rows are longer than libpq's buffer, and together they fill several blocks."""
    rows = "SELECT i, repeat(E'\\n\"', CASE i % 5000 WHEN 0 THEN 500000 ELSE 1 END) s FROM generate_series(1, 30000) i"
    orders(f"source init long {postgresql} --query", rows)
    assert orders.rows("long") == [(i, '\n"' * (1 if i % 5000 else 500000)) for i in range(1, 30001)]
    late = "SELECT i AS id, 1 / (90000 - i) AS amount FROM generate_series(1, 100000) i"
    orders.refused(f"replace orders {postgresql} --query '{late}'", "division by zero", status=2)


@pytest.mark.services
def test_a_read_that_is_cut_off_is_an_error(orders, postgresql):
    cut = "SELECT i AS id, CASE WHEN i < 90000 OR pg_terminate_backend(pg_backend_pid()) THEN i END AS amount"
    orders.refused(f"replace orders {postgresql} --query '{cut} FROM generate_series(1, 100000) i'", status=4)


@pytest.mark.services
@pytest.mark.parametrize(
    ("promises", "counts"),
    [(["unique(id)", "", "unique(id)\n-- ensures: not_null(id)"], [1, 1, 1]), (["", "unique(id)", ""], [1, 2, 1])],
    ids=["promised first", "key first"],
)
def test_a_key_shares_the_index_of_a_promise_and_keeps_the_one_that_it_has(orders, postgresql, promises, counts):
    db = postgresql
    for number, (promise, count) in enumerate(zip(promises, counts, strict=True)):
        write("v.sql", f"-- ensures: {promise or 'amount > 0'}\nSELECT * FROM orders")
        orders(f"apply orders --insert-row {number + 10},1")
        orders("refresh v.sql")
        orders(f"publish v {db} --key id")
        db("CREATE TABLE IF NOT EXISTS child (id bigint REFERENCES v (id))")
        assert db("SELECT count(*) FROM pg_indexes WHERE tablename = 'v'") == [(count,)]
        assert db.rows("v") == Counter(orders.rows("orders"))
        assert not (promise and db.accepts("INSERT INTO v VALUES (NULL, 1), (NULL, 2)"))


@pytest.mark.services
def test_an_interval_with_fields_is_a_duration(cli, postgresql):
    postgresql("CREATE TABLE t (a interval day, b interval day to second(3), c interval hour[])")
    postgresql("INSERT INTO t VALUES ('2 days', '1 day 00:00:01.5', '{1 hour}')")
    cli(f"source init t {postgresql}")
    assert cli.rows("t") == [(timedelta(2), timedelta(1, 1.5), [timedelta(hours=1)])]
