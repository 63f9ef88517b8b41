"""Once a command has committed, no failure may look like one that changed nothing."""

import json
import os
import subprocess
from contextlib import redirect_stdout, suppress
from pathlib import Path

import pytest

from sverify_cli import Project
from sverify_cli.cli.main import main
from tests.support import mostly_slow, shell_environment, write

pytestmark = pytest.mark.skipif(not Path("/dev/full").exists(), reason="no /dev/full here")


def shell(script):
    done = subprocess.run(["sh", "-c", script], env=shell_environment(), capture_output=True, text=True)
    return done.returncode, done.stderr


@pytest.mark.parametrize("lost", mostly_slow([">&-", ">/dev/full", "--json >/dev/full"], 2))
def test_a_report_that_cannot_be_printed_is_no_failure(orders, lost):
    status, said = shell(f"sverify-cli apply orders --insert-row 3,3 {lost}")
    assert (status, "committed: orders@v1" in said, "retry" in said) == (0, True, False)
    assert orders.rows("orders") == [(1, 30), (2, 5), (3, 3)]


def test_nor_is_a_closed_pipe(orders):
    reader, writer = os.pipe()
    os.close(reader)
    command = ["sverify-cli", "apply", "orders", "--insert-row", "3,3"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, env=shell_environment())
    os.close(writer)
    assert (done.returncode, b"committed: orders@v1" in done.stderr) == (0, True)


@pytest.mark.parametrize(
    "command",
    [
        "source init other orders.csv",
        "restore orders@0",
        "source drop orders --yes",
        "refresh v.sql w.sql",
        "publish orders delta",
        "contract record --view v --plan v.sql --source orders -o c.json",
    ],
)
def test_every_write_knows_when_it_is_done(orders, capsys, command):
    write("v.sql", "SELECT * FROM orders")
    write("w.sql", "SELECT * FROM v")
    with suppress(OSError), Path("/dev/full").open("w") as full, redirect_stdout(full):  # Closing it fails too.
        status = main(command.split())
    assert (status, "This is committed" in capsys.readouterr().err) == (0, True)
    assert ("w" in Project(".").tables()) == command.startswith("refresh")


@pytest.mark.parametrize("lost", mostly_slow(["2>/dev/full", "2>&-", ">&- 2>&- <&-"], 2))
def test_a_notice_that_cannot_be_printed_is_no_failure(orders, lost):
    write("other.csv", "other\nx\n")
    assert shell(f"sverify-cli replace orders other.csv --allow-schema-change {lost}")[0] == 0
    assert shell(f"sverify-cli latest nope {lost}")[0] == 2
    orders("verify --full")
    assert orders.rows("orders") == [("x",)]


@pytest.mark.parametrize("command", ["latest orders >&-", "apply orders --insert-row 3,3 --dry-run >/dev/full"])
def test_with_nothing_committed_it_is_an_io_error(orders, command):
    status, said = shell(f"sverify-cli {command}")
    assert (status, "retry" in said, "bug" in said) == (4, True, False)


def test_a_later_failure_names_what_was_committed(orders):
    write("v.sql", "SELECT * FROM orders")
    write("w.sql", "-- ensures: id > 1\nSELECT * FROM v")
    failure = json.loads(orders("refresh v.sql w.sql --json", status=3).err)
    assert (failure["committed"], "committed: v@v0" in failure["error"]["message"]) == (["v@v0"], True)
    orders("apply orders --insert-row 3,3")
    said = orders("refresh v.sql -o /dev/full", status=4).err
    assert ("committed: v@v1" in said, "retry" in said) == (True, False)
