"""Real processes race only where every order has one outcome. The others take turns, in an order that a seed gives."""

import fcntl
import subprocess
from functools import partial
from pathlib import Path

import pyarrow as pa
import pytest

from sverify_cli import Project
from tests import oracle
from tests.store.deliveries import delivery
from tests.store.faults import Turns, code_of
from tests.support import PROGRAM, mostly_slow, write

seeds = pytest.mark.parametrize("seed", mostly_slow(range(12), 6))


def statuses(commands):
    processes = [subprocess.Popen([*PROGRAM, "-q", *command.split()]) for command in commands]
    return [process.wait() for process in processes]


def repeated(times, work):
    return lambda: [work() for _ in range(times)]


@pytest.mark.slow
def test_sixteen_writers_lose_nothing(orders):
    assert statuses(f"apply orders --insert-row {number},0" for number in range(100, 116)) == [0] * 16
    assert sorted(orders.rows("orders"))[2:] == [(number, 0) for number in range(100, 116)]
    assert [each["version"] for each in orders("log orders --json").json["versions"]] == list(range(16, -1, -1))


@seeds
def test_readers_keep_up_with_writers_and_gc(cli, seed):
    cli.init("t", delivery(36))

    def write_and_collect(numbers):
        for number in numbers:
            Project(".").apply("t", insert_row=[f"{100 + number},0", f"{200 + number},0"], delete_row=f"{number},0")
            Project(".").gc(keep=1)

    def read():
        snapshot = (source := Project(".").source("t")).snapshot()
        assert len(snapshot.table) == 36 + snapshot.version
        assert oracle.digest(snapshot.table) == source.at(snapshot.version).digest

    def verify():
        assert Project(".").verify(full=True)[0].damage == {}

    writers = partial(write_and_collect, [0, 1]), partial(write_and_collect, [2, 3])
    Turns(seed).run(*writers, repeated(8, read), repeated(5, verify))
    assert {number for number, _ in cli.rows("t")} == {*range(4, 36), *range(100, 104), *range(200, 204)}


@seeds
def test_racing_deliveries_are_each_stored_against_the_one_that_won_before(cli, seed):
    cli.init("t", delivery(36))
    files = [write(f"{night}.csv", delivery(36, changed=night)) for night in range(1, 4)]
    writers = [partial(Project(".").replace, "t", file, message=file) for file in files]
    Turns(seed).run(*writers, repeated(2, Project(".").gc))
    for entry in Project(".").store.log("t").newest_first():
        assert cli(f"snapshot t@{entry.version}").out == Path(entry.message or "t.csv").read_text()
    assert (cli.version("t"), bool(Project(".").entry("t").contents.patches)) == (3, True)
    cli("verify --full")


@seeds
def test_transactions_race_each_other_a_plain_writer_gc_and_a_reader(cli, seed):
    for name in ("a", "b", "plain"):
        cli.init(name, delivery(36))
    numbers = iter(range(36))

    def both():
        number = next(numbers)
        with Project(".").transaction() as staged:
            for name in "ab":
                staged.apply(name, delete_row=f"{number},0")

    def read():
        (counts,) = (
            Project(".").query("SELECT (SELECT count(*) FROM a) a, (SELECT count(*) FROM b) b").table.to_pylist()
        )
        assert counts["a"] == counts["b"]

    one, other, *_ = Turns(seed).run(
        *[repeated(2, partial(code_of, both))] * 2,
        repeated(2, lambda: Project(".").apply("plain", insert_row="1,1")),
        repeated(3, lambda: Project(".").gc(keep=1)),
        repeated(6, read),
    )
    assert {None} <= {*one, *other} <= {None, "conflict"}
    assert [cli.version(name) for name in ("a", "b", "plain")] == [(one + other).count(None)] * 2 + [2]
    cli("verify --full")


@pytest.mark.slow
def test_one_of_several_wins_a_version(orders):
    assert sorted(statuses(f"apply orders --insert-row {number},0 --version 7" for number in range(3))) == [0, 3, 3]
    assert len(orders.rows("orders")) == 3


@seeds
def test_one_of_several_wins_a_name(cli, seed):
    writers = [partial(code_of, partial(Project("new").init, name, pa.table({"a": [1]}))) for name in "ttT"]
    assert sorted(map(str, Turns(seed).run(*writers))) == ["None", "name-taken", "name-taken"]
    assert len(Project("new").tables()) == 1


@seeds
def test_a_refused_first_write_does_not_take_the_project_from_others(cli, seed):
    def start(name, key):
        return code_of(lambda: Project("new/place").init(name, pa.table({"a": [1, 1]}), key=key))

    *refusals, taken = Turns(seed).run(*(partial(start, name, "a") for name in "abc"), partial(start, "d", ()))
    assert (all(refusals), taken, Project("new/place").tables()) == (True, None, ["d"])


def test_a_writer_waits_and_times_out_and_a_reader_does_not(orders, monkeypatch):
    monkeypatch.setenv("SVERIFY_LOCK_TIMEOUT", "0.05")
    with Path(".sverify/locks/orders").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        orders.refused("apply orders --insert-row 3,3", "waiting", "SVERIFY_LOCK_TIMEOUT", code="lock-timeout")
        orders("snapshot orders")


def test_an_open_read_outlives_gc_and_drop(orders):
    rows = Project(".").snapshot("orders")
    orders("replace orders -", stdin="id,amount\n9,9\n")
    orders("gc --keep 1")
    orders("source drop orders --yes")
    assert rows.table["id"].to_pylist() == [1, 2]
