import fcntl
import subprocess
import time
from pathlib import Path

from sverify_cli import Project
from tests import oracle
from tests.store.deliveries import delivery
from tests.support import PROGRAM, write


def start(commands):
    return [
        subprocess.Popen([*PROGRAM, *command.split()], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        for command in commands
    ]


def statuses(processes):
    return sorted(process.wait(300) for process in processes)


def test_sixteen_writers_with_readers_and_gc(orders):
    writers = start(f"apply orders --insert-row {number},0" for number in range(100, 116))
    collector = subprocess.Popen(["sh", "-ec", 'while [ ! -e stop ]; do "$@" gc -q --keep 1; done', "sh", *PROGRAM])
    source, deadline = Project(".").source("orders"), time.monotonic() + 300
    try:
        while any(writer.poll() is None for writer in writers) and time.monotonic() < deadline:
            snapshot = source.snapshot()
            assert len(snapshot.table) == 2 + snapshot.version
            assert oracle.digest(snapshot.table) == source.at(snapshot.version).digest
            orders("verify --full")
    finally:
        Path("stop").touch()
    assert statuses([*writers, collector]) == [0] * 17
    assert sorted(orders.rows("orders"))[2:] == [(number, 0) for number in range(100, 116)]
    assert [each["version"] for each in orders("log orders --json").json["versions"]] == list(range(16, -1, -1))


def test_racing_deliveries_are_each_stored_against_the_one_that_won_before(cli):
    cli.init("t", delivery(36))
    files = {write(f"{night}.csv", delivery(36, changed=night)) for night in range(1, 6)}
    writers, deadline = start(f"replace t {file} -m {file}" for file in files), time.monotonic() + 300
    while True:
        is_over = all(writer.poll() is not None for writer in writers) or time.monotonic() > deadline
        entry = Project(".").entry("t")
        assert cli(f"snapshot t@{entry.version}").out == Path(entry.message or "t.csv").read_text()
        cli("gc --keep 2")
        if is_over:
            break
        time.sleep(0.1)
    assert (statuses(writers), entry.version, bool(entry.contents.patches)) == ([0] * 5, 5, True)
    cli("verify --full")


def test_one_of_several_wins_a_version_or_a_name(orders):
    same_version = start(f"apply orders --insert-row {number},0 --version 7" for number in range(4))
    same_name = start(f"--project new source init {name} orders.csv" for name in ("t", "t", "T", "t"))
    assert statuses(same_version) == statuses(same_name) == [0, 3, 3, 3]
    assert (len(orders.rows("orders")), len(Project("new").tables())) == (3, 1)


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


def test_a_refused_first_write_does_not_take_the_project_from_others(cli):
    Path("t.csv").write_text("a\n1\n1\n")
    writers = start(f"replace t{number} t.csv --create {'--key a' if number % 3 else ''}" for number in range(6))
    assert (statuses(writers), Project(".").tables()) == ([0, 0, 3, 3, 3, 3], ["t0", "t3"])
