"""Versions by distance and by time."""

from datetime import UTC, datetime, timedelta

import pytest

from sverify_cli import Project
from tests.support import write


@pytest.fixture
def backfilled(cli):
    cli.init("t", "n\n0\n", "--time 2013-02-10T12:00:00Z")
    cli("replace t - --version 5 --time 2013-03-01T01:30:00+02:00", stdin="n\n5\n")
    cli("apply t --delete-row 5 --insert-row 6 --time 2013-03-01T12:00:00.5")
    cli("replace t -", stdin="n\n7\n")
    return cli


@pytest.mark.parametrize(
    ("spelling", "version"),
    [
        ("previous", 6),
        ("latest~0", 7),
        ("latest~3", 0),
        ("2013-02-10", 0),
        ("2013-02-28", 5),
        ("2013-02-28T23:29:59Z", 0),
        ("2013-03-01T00:30:00+01:00", 5),
        ("2013-03-01T12:00:00", 5),
        ("2013-03-01", 6),
        ("9999-12-31", 7),
    ],
)
def test_every_reader_takes_every_spelling(backfilled, spelling, version):
    assert backfilled(f"snapshot t@{spelling}").out == f"n\n{version}\n"
    assert backfilled(f"changes t --since {spelling} --json").json["since"] == version
    record = backfilled(f"contract record --view v --plan t.csv --source t@{spelling}").json
    assert record["sources"] == {"t": version}
    backfilled(f"restore t@{spelling}")
    assert backfilled.rows("t") == [(version,)]


def test_previous_counts_from_the_version_being_read(backfilled):
    assert backfilled("changes t@6 --since previous").out == "_op,n\ndelete,5\ninsert,6\n"
    assert Project(".").source("t").changes(datetime(2013, 3, 1)).since == 5


@pytest.mark.parametrize(
    ("command", "status", "words", "code"),
    [
        ("snapshot t@latest~4", 2, "3 version(s) before", "no-version"),
        ("snapshot t@2013-02-09", 2, "first is as of 2013-02-10T12:00:00Z", "no-version"),
        ("snapshot t@2013-02-30", 2, "not a time", "bad-time"),
        ("snapshot t@yesterday", 2, "latest~N", "bad-version"),
        ("apply t --insert-row 1 --time 20130301", 2, "not a time", "bad-time"),
        ("apply t --insert-row 1 --version previous", 2, "not a version", "bad-version"),
        ("apply t --insert-row 1 --time 2014-01-01", 3, "before the as-of time of t@v7", "time-not-after"),
        ("replace t t.csv --time 2014-01-01 --dry-run", 3, "oldest first", "time-not-after"),
    ],
)
def test_refusals(backfilled, command, status, words, code):
    backfilled.refused(command, words, code=code, status=status)


def test_the_log_has_both_times(backfilled):
    newest, *older = backfilled("log t --json").json["versions"]
    assert newest["as_of"] == newest["time"] > "2020"
    assert [each["as_of"] for each in older] == [
        "2013-03-01T12:00:00.500000Z",
        "2013-02-28T23:30:00Z",
        "2013-02-10T12:00:00Z",
    ]
    assert ["as_of" in backfilled(f"log t -n {count}").out for count in (1, 2)] == [False, True]


def test_a_time_may_lie_only_a_little_ahead_and_then_blocks_no_later_write(cli):
    soon = (datetime.now(UTC) + timedelta(hours=12)).isoformat()
    cli.init("t", "n\n0\n", f"--time {soon}")
    write("next.csv", "n\n1\n")
    cli.refused("replace t next.csv --time 2999-01-01", "more than a day ahead", code="time-ahead")
    cli("replace t next.csv")
    assert cli(f"snapshot t@{soon}").out == "n\n1\n"
