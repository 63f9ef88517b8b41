"""The record of each delivery: in the log, in the journal, and in what `status` makes of them."""

import csv
import getpass
import gzip
import hashlib
import io
import os
import shutil
import sqlite3
import subprocess
import time
import zipfile
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sverify_cli import Guards, Project, Refused
from sverify_cli.operations.write.delivery import FromDelivery
from tests.support import PROGRAM, write

FIRST, SECOND, REPEATED = "id,name\n1,ann\n2,bob\n", "id,name\n1,anne\n3,cy\n4,di\n", "id,name\n1,secret\n1,secret2\n"
JOURNAL = Path(".sverify/tables/t/journal")


@pytest.fixture
def t(cli):
    cli.init("t", FIRST, "--key id")
    write("second.csv", SECOND)
    write("bad.csv", REPEATED)
    return cli


def described(name, content=None):
    content = Path(name).read_bytes() if content is None else content
    return {"name": name, "bytes": len(content), "sha256": hashlib.sha256(content).hexdigest()}


def newest(cli, name="t"):
    return cli(f"log {name} --all --json").json["versions"][0]


def story(cli):
    return [
        each["status"] if each["version"] is None else each["version"]
        for each in cli("log t --all --json").json["versions"]
    ][::-1]


def state(cli, flags=""):
    result = cli(f"status t --json {flags}", status=None)
    assert result.status == (result.json["tables"][0]["state"] != "current")
    return result.json["tables"][0]["state"]


def ago(days):
    return (datetime.now(UTC) - timedelta(days=days)).strftime("%Y-%m-%dT%H:%M:%SZ")


def test_a_version_says_who_wrote_it_and_from_what(cli, monkeypatch):
    monkeypatch.delenv("SVERIFY_USER", raising=False)
    cli.init("t", FIRST)
    assert (newest(cli)["user"], newest(cli)["inputs"]) == (getpass.getuser(), [described("t.csv")])
    monkeypatch.setenv("SVERIFY_USER", "night shift")
    cli("replace t -", stdin=SECOND)
    assert (newest(cli)["user"], newest(cli)["inputs"]) == ("night shift", [described("-", SECOND.encode())])
    cli(f"apply t --insert {write('more.csv', FIRST)} --insert-row 9,secret")
    assert newest(cli)["inputs"] == [described("more.csv")]
    cli("restore t@0")
    assert newest(cli)["inputs"] == [{"name": "t@v0", "bytes": None, "sha256": None}]
    cli(f"refresh {write('v.sql', 'SELECT * FROM t')}")
    assert (newest(cli, "v")["user"], newest(cli, "v")["inputs"][0]["name"]) == ("night shift", "t@v3")


def test_the_hash_is_of_the_bytes_as_they_were_delivered(t):
    write("packed.csv.gz", gzip.compress(SECOND.encode()))
    write("wide.csv", FIRST.encode("utf-16"))
    write("large.csv", "id,name\n" + "".join(f"{n},{'x' * 50}\n" for n in range(50_000)))
    with zipfile.ZipFile("parts.zip", "w") as archive:
        archive.writestr("a.csv", FIRST)
        archive.writestr("b.csv", "id,name\n7,gus\n")
    for name in ("packed.csv.gz", "wide.csv", "parts.zip", "large.csv"):
        t(f"replace t {name}")
        assert newest(t)["inputs"] == [described(name)]


def test_a_directory_has_the_hash_of_its_listing(t):
    parts = {f"{n:02}.csv": f"id,name\n{n},x\n" for n in range(40)}
    for name, content in (parts | {"_SUCCESS": ""}).items():
        write(f"night/{name}", content)
    t("replace t ./night/")
    listing = subprocess.run(["sha256sum", *parts], cwd="night", capture_output=True, check=True).stdout
    assert newest(t)["inputs"] == [described("./night/", listing) | {"bytes": len("".join(parts.values()))}]


def test_a_database_is_named_with_its_table_and_never_its_query(t):
    with closing(sqlite3.connect("shop.db")) as database:
        database.executescript("CREATE TABLE people (id INTEGER, name TEXT); INSERT INTO people VALUES (1, 'a')")
    t("replace t shop.db")
    assert newest(t)["inputs"] == [{"name": "shop.db, table people", "bytes": None, "sha256": None}]
    t("replace t shop.db --query", "SELECT id, 'secret' AS name FROM people, (SELECT 1 UNION SELECT 2)", status=3)
    assert newest(t)["inputs"][0]["name"] == "shop.db, query"


def test_a_file_that_is_written_to_while_it_is_read_is_refused(t):
    propose = FromDelivery.propose

    def interrupted(origin, this):
        proposal = propose(origin, this)
        with Path("second.csv").open("a") as file:
            file.write("5,eve\n")
        return proposal

    with mock.patch.object(FromDelivery, "propose", interrupted):
        t.refused("replace t second.csv", code="input-changed", status=2)


def test_a_file_that_was_loaded_before_gets_a_notice(t):
    assert t("replace t second.csv").err == t("replace t second.csv").err == ""
    assert "t@v0" in t(f"replace t {write('again.csv', FIRST)} --strict").err
    t.init("bag", FIRST)
    assert t("apply bag --insert second.csv").err == ""
    assert "bag@v1" in t("apply bag --insert second.csv").err


def test_with_a_key_a_summary_counts_updates(t):
    assert t("replace t second.csv").out == "t@v0→v1: 2 added, 1 updated, 1 removed; 3 row(s)\n"
    assert [newest(t)[key] for key in ("inserted", "deleted", "updated")] == [3, 2, 1]
    assert t("log t").out.splitlines()[1].split()[3:6] == ["+2", "~1", "-1"]


def test_a_source_is_refused_until_a_good_delivery(t):
    t("replace t bad.csv", status=3)
    t("apply t --delete-row 7,secret", status=3)
    t("replace t", write("broken.csv", 'id,name\n1,"secret\n'), status=2)
    assert state(t) == "refused"
    assert (newest(t)["code"], newest(t)["inputs"]) == ("unreadable-input", [described("broken.csv")])
    t("restore t@0")
    assert state(t) == "refused"
    t("replace t t.csv --if-changed")
    assert state(t) == "current"
    t("replace t missing.csv", status=2)
    t("replace t second.csv")
    assert story(t) == [0, "refused", "refused", "refused", 1, "unchanged", "refused", 2]
    assert state(t) == "current"
    assert [each["version"] for each in t("log t --json").json["versions"]] == [2, 1, 0]
    assert [each["version"] for each in t("log t@1 --all -n 3 --json").json["versions"]] == [None, None, 1]
    assert not any(b"secret" in path.read_bytes() for path in Path(".sverify").rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "flags", ["bad.csv --dry-run", "t.csv --if-changed --dry-run", "second.csv --key nope", "second.csv --accept nope"]
)
def test_a_dry_run_and_a_slip_leave_no_trace(t, flags):
    t(f"replace t {flags}", status=None)
    assert not JOURNAL.exists()


def test_a_refused_first_write_leaves_no_project(cli):
    cli(f"replace t {write('bad.csv', REPEATED)} --create --key id", status=3)
    assert not Path(".sverify").exists()


@pytest.mark.parametrize(
    ("files", "ending", "expected"),
    [
        (["bad.csv"], "abort", [0, "refused"]),
        (["bad.csv"], "dry-run", [0]),
        (["bad.csv", "t.csv"], "abort", [0, "refused"]),
        (["bad.csv", "t.csv"], "commit", [0, "refused", "unchanged"]),
        (["bad.csv", "second.csv"], "abort", [0, "refused"]),
        (["bad.csv", "second.csv"], "commit", [0, "refused", 1]),
        (["second.csv", "bad.csv"], "abort", [0, "refused"]),
        (["second.csv", "bad.csv"], "commit", [0, 1, "refused"]),
    ],
)
def test_in_a_transaction_only_refusals_count_before_the_commit(t, files, ending, expected):
    with suppress(InterruptedError), Project().transaction(dry_run=ending == "dry-run") as staged:
        for file in files:
            with suppress(Refused):
                staged.replace("t", file, guards=Guards(if_changed=True))
        if ending == "abort":
            raise InterruptedError
    assert story(t) == expected
    assert state(t) == ("refused" if expected[-1] == "refused" else "current")
    t("replace t second.csv")
    assert state(t) == "current"


def test_a_reference_that_fails_at_the_end_of_a_transaction_is_a_refusal(t):
    t.init("parents", FIRST)
    t("source set t --require 'references(id, parents.id)'")
    with pytest.raises(Refused), Project().transaction() as staged:
        staged.replace("t", "second.csv")
    assert (story(t), newest(t)["inputs"]) == ([0, "refused"], [described("second.csv")])


def test_age_counts_from_the_last_good_delivery_of_a_new_file(cli):
    cli.init("t", FIRST, f"--time {ago(5)}")
    for flags in ("--if-changed", ""):
        cli(f"replace t t.csv {flags}")
        assert state(cli, "--max-age 2d") == "too-old"
    os.utime("t.csv", (1, 1))
    cli("replace t t.csv --if-changed")
    assert state(cli, "--max-age 2d") == "current"


def test_gc_trims_the_journal_but_never_changes_the_status(t):
    for command in ("bad.csv", "t.csv --if-changed", "second.csv", "bad.csv", "second.csv --if-changed", "bad.csv"):
        t(f"replace t {command}", status=None)
    t("gc")
    t("gc --keep 1 --dry-run")
    assert len(story(t)) == 7
    t("gc --keep 1")
    assert story(t) == [0, 1, "refused", "unchanged", "refused"]
    with mock.patch("time.time", return_value=time.time() + 401 * 86_400):
        t("gc")
    assert (story(t), state(t)) == ([0, 1, "unchanged", "refused"], "refused")


def test_a_broken_journal_fails_no_command(t):
    t("replace t bad.csv", status=3)
    next(JOURNAL.iterdir()).write_bytes(b"{")
    assert story(t) == [0]
    shutil.rmtree(JOURNAL)
    JOURNAL.write_text("no directory")
    t.refused("replace t bad.csv", code="repeated-key")
    for command in ("replace t t.csv --if-changed", "status", "log t --all", "gc", "verify"):
        t(command)


def test_concurrent_refusals_are_all_kept(t):
    writers = [subprocess.Popen([*PROGRAM, "replace", "t", "bad.csv"], stderr=subprocess.DEVNULL) for _ in range(4)]
    assert [writer.wait() for writer in writers] == [3] * 4
    assert story(t) == [0, *["refused"] * 4]


def is_read(cli, command, **expected):
    with mock.patch.object(FromDelivery, "propose", autospec=True, side_effect=FromDelivery.propose) as propose:
        cli(command, **expected)
    return propose.called


def test_the_same_file_read_the_same_way_is_not_read_again(t):
    t("replace t second.csv")
    assert not is_read(t, f"replace t {write('copy.csv', SECOND)} --if-changed")
    assert is_read(t, f"replace t {write('copy.csv', SECOND.replace('cy', 'cz'))} --if-changed")
    assert is_read(t, "replace t copy.csv --if-changed --null cz")
    assert t.rows("t")[1] == (3, None)
    t("apply t --insert-row 9,x")
    assert is_read(t, "replace t copy.csv --if-changed")
    assert len(t.rows("t")) == 3


def test_the_same_file_still_gets_its_notices_and_its_rejects(t):
    write("noted.csv", "Report of today\n\n" + SECOND)
    write("flawed.csv", SECOND + "x,y\n")
    for flags in ("noted.csv", "flawed.csv --rejects rejects.csv"):
        t(f"replace t {flags}")
        Path("rejects.csv").unlink(missing_ok=True)
        with mock.patch("sverify_cli.operations.write.write.Record.shows_no_change", return_value=False):
            expected = t(f"replace t {flags} --if-changed")
        assert expected.err
        assert t(f"replace t {flags} --if-changed") == expected
    assert Path("rejects.csv").exists()


def test_the_same_file_heals_a_damaged_version(t):
    t("replace t second.csv")
    Path(".sverify/tables/t", Project().entry("t").contents.files[-1].path).write_bytes(b"lost")
    assert t("replace t second.csv --if-changed --json").json["status"] == "committed"
    assert len(t.rows("t")) == 3


def test_listings_come_in_every_format(t):
    t("replace t second.csv")
    t("replace t bad.csv", status=3)
    rows = list(csv.DictReader(io.StringIO(t("log t --all --format csv").out)))
    assert [(row["version"], row["code"]) for row in rows] == [("", "repeated-key"), ("1", ""), ("0", "")]
    t("log t -o log.parquet")
    assert pq.read_table("log.parquet")["inputs"].to_pylist() == [[described("second.csv")], [described("t.csv")]]
    assert t("status -o status.parquet --json", status=1).json["ok"] is False
    assert pq.read_schema("status.parquet").field("refused_since").type == pa.timestamp("us", "UTC")
    assert "refused" in t("status --format markdown", status=1).out
    t("log t --format table -o log.txt")
    assert Path("log.txt").read_text() == t("log t").out
    t("history t --stat -o counts.parquet")
    assert pq.read_table("counts.parquet")["updated"].to_pylist() == [0, 1]
    for name in ("log.xlsx", "log.html"):
        t(f"log t --all -o {name}")
        assert Path(name).stat().st_size
    t("log t --json --format csv", status=2)


@pytest.mark.services
def test_a_password_is_recorded_nowhere(t):
    url = os.environ["SVERIFY_TEST_POSTGRESQL"]
    t(f"replace t {url} --query", "SELECT 1 AS id, 'a' AS name")
    t(f"replace t {url} --require 'id > 5'", status=3)
    assert story(t) == [0, 1, "refused"]
    password = urlsplit(url).password
    assert newest(t)["inputs"][0]["name"] == url.replace(f":{password}", "") + ", query"
    assert not any(password.encode() in path.read_bytes() for path in Path(".sverify").rglob("*") if path.is_file())
