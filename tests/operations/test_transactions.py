"""What a transaction shows to those inside and outside it, and what stops it."""

import stat
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pytest

from sverify_cli import Project, Refused, UsageError
from sverify_cli.formats import line_scan
from sverify_cli.store.log import DiskLog
from sverify_cli.store.table import DiskTable
from tests.store.deliveries import delivery
from tests.support import store_files, write


class Abort(Exception):
    pass


@contextmanager
def transaction(cli, **options):
    """Yields the program as a command inside would run it. `cli` itself stays outside."""
    with Project(".").transaction(**options) as staged:

        def inside(*arguments, **settings):
            with mock.patch.dict("os.environ", staged.environment):
                return cli(*arguments, **settings)

        inside.project = staged
        yield inside


@contextmanager
def refused(code):
    with pytest.raises(Refused) as caught:
        yield
    assert caught.value.code == code


@pytest.fixture
def shop(cli):
    cli.init("headers", "id,customer\n1,ann\n2,bob\n", "--key id")
    cli.init("lines", "header,amount\n1,30\n2,5\n")
    cli.init("other", "n\n1\n")
    return cli


def test_it_reads_its_own_writes_and_others_see_none_until_the_end(shop):
    before = store_files()
    with transaction(shop, message="tonight") as inside:
        inside("apply headers --insert-row 3,cy")
        inside("apply headers --insert-row 4,di -m own")
        inside("source set lines --max-delete 5")
        inside("source drop other --yes")
        inside(f"refresh {write('v.sql', 'SELECT id FROM headers')}")
        assert inside("snapshot v").out == "id\n1\n2\n3\n4\n"
        assert inside("changes headers --since 0").out.count("insert") == 2
        assert inside("latest other", status=2).error.code == "no-table"
        inside("verify --full")
        assert (store_files(), Project(".").tables()) == (before, ["headers", "lines", "other"])
    project, result = Project("."), inside.project.result
    assert (project.tables(), project.settings("lines").max_delete) == (["headers", "lines", "v"], "5")
    assert [entry.message for entry in project.store.log("headers").newest_first()] == ["own", "tonight", None]
    assert [(table.name, table.action, table.version) for table in result.tables] == [
        ("headers", "changed", 2),
        ("lines", "changed", 0),
        ("other", "dropped", None),
        ("v", "created", 0),
    ]
    shop("verify --full")
    assert list(Path(".sverify/tmp").iterdir()) == []


def test_an_abort_leaves_nothing(shop):
    before = store_files()
    with pytest.raises(Abort), Project(".").transaction() as staged:
        staged.apply("other", insert_row="2")
        staged.drop("lines")
        raise Abort
    assert (store_files(), list(Path(".sverify/tmp").iterdir()), staged.result.committed) == (before, [], False)


def test_an_aborted_first_transaction_leaves_no_project(cli):
    with suppress(Abort), Project("new/place").transaction() as staged:
        staged.init("t", pa.table({"n": [1]}))
        raise Abort
    assert list(Path().iterdir()) == []


def test_a_table_is_dropped_and_made_anew_without_its_past(shop):
    shop("apply headers --insert-row 3,cy")
    with transaction(shop) as inside:
        for name in ("headers", "Headers"):
            inside("source drop headers --yes")
            inside(f"source init {name} other.csv")
        inside("source init brief other.csv")
        inside("source drop brief --yes")
    assert Project(".").tables() == ["Headers", "lines", "other"]
    assert (shop.version("Headers"), Project(".").settings("Headers").key) == (0, [])


def test_an_edit_that_makes_no_version_and_a_hold_are_committed_too(shop):
    shop("refresh", write("v.sql", "-- requires other: n > 0\n-- on_violation: hold\nSELECT * FROM other"))
    with transaction(shop) as inside:
        inside(f"refresh {write('v.sql', Path('v.sql').read_text() + ' -- why')}")
        inside("apply other --insert-row -1")
        inside("refresh")
        assert Project(".").status().ok
    assert Project(".").describe("v").sql.endswith("why")
    assert Project(".").status("v").tables[0].state == "held"
    assert [failure.code for failure in inside.project.result.failures] == ["held"]


MOVES = ["apply other --insert-row 9", "source set other --key n", "source drop other --yes"]


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("use", ["snapshot other", "apply other --insert-row 2", "source drop other --yes"])
def test_a_table_that_moves_outside_is_a_conflict_at_once_and_at_the_end(shop, use, move):
    with refused("conflict"), transaction(shop) as inside:
        inside("apply lines --insert-row 1,1")
        inside(use)
        shop(move)
        after = store_files()
        for command in ("snapshot other", "apply other --insert-row 3"):
            assert inside(command, status=3).error.code == "conflict"
    assert store_files() == after


def test_a_name_that_is_taken_meanwhile_is_a_conflict(shop):
    with refused("conflict"), transaction(shop) as inside:
        inside("source init new other.csv")
        shop("source init NEW other.csv")


def test_of_two_transactions_on_one_table_the_second_is_refused(shop):
    with refused("conflict"), transaction(shop) as second:
        second("apply other --insert-row 2")
        with transaction(shop) as first:
            first("apply other --insert-row 3")
    assert shop.rows("other") == [(1,), (3,)]


def test_writers_of_other_tables_neither_wait_nor_conflict(shop, monkeypatch):
    monkeypatch.setenv("SVERIFY_LOCK_TIMEOUT", "0")
    shop(f"refresh {write('v.sql', 'SELECT * FROM lines')}")
    with transaction(shop) as inside:
        inside("apply lines --delete-row 2,5")
        inside("refresh")
        inside("source drop headers --yes")
        with transaction(shop) as another:
            another("apply other --insert-row 2")
        shop("apply other --insert-row 3")
        shop("gc")
    assert (shop.rows("v"), shop.version("other")) == ([(1, 30)], 2)


@pytest.mark.parametrize("command", ["snapshot t@0", "apply t --insert-row 99,1"])
def test_only_a_gc_that_removes_versions_is_a_conflict(cli, command):
    cli.init("t", delivery(36))
    cli("replace t -", stdin=delivery(36, changed=1))
    with refused("conflict"), transaction(cli) as inside:
        inside(command)
        cli("gc t")
        inside("snapshot t")
        cli("gc t --keep 1")
        assert inside("snapshot t", status=3).error.code == "conflict"
    cli("verify --full")


@pytest.mark.parametrize("order", [1, -1])
def test_references_are_checked_at_the_end(shop, order):
    shop("source set lines --require 'references(header, headers.id)'")
    for flag in ("--insert-row", "--delete-row"):
        with transaction(shop) as inside:
            for command in [f"apply lines {flag} 3,1", f"apply headers {flag} 3,cy"][::order]:
                inside(command)
    assert shop.version("lines") == shop.version("headers") == 2


RULE = "--require 'references(header, headers.id)'"


@pytest.mark.parametrize(
    ("standing", "commands"),
    [
        (True, ["apply lines --insert-row 9,1"]),
        (True, ["apply headers --delete-row 1,ann"]),
        (True, ["source drop headers --yes", "source init headers other.csv --rename n=id"]),
        (False, [f"apply lines --insert-row 9,1 {RULE}"]),
        (False, [f"apply lines --insert-row 1,1 {RULE}", "apply headers --delete-row 1,ann"]),
        (False, [f"source set lines {RULE}", "apply headers --delete-row 1,ann"]),
    ],
)
def test_an_orphan_at_the_end_stops_it(shop, standing, commands):
    if standing:
        shop(f"source set lines {RULE}")
    before = store_files()
    with refused("rule-broken"), transaction(shop) as inside:
        for command in commands:
            inside(command)
    assert store_files() == before


def test_a_rule_that_was_taken_away_or_whose_write_failed_does_not_count(shop):
    shop(f"source set lines {RULE}")
    with transaction(shop) as inside:
        inside("apply lines --insert-row 9,1")
        inside(f"apply lines --delete-row 7,7 {RULE}", status=3)
        inside("source set lines --unset require")
    assert shop.version("lines") == 1


@pytest.mark.parametrize(
    "command",
    [
        "publish other sqlite:///copy.db",
        "gc",
        "transaction true",
        "refresh --dry-run",
        "--project elsewhere source init t other.csv",
    ],
)
def test_what_no_abort_could_take_back_is_refused(shop, command):
    with transaction(shop) as inside:
        assert inside(command, status=2).error.code == "in-transaction"
    assert not {"copy.db", "elsewhere"} & {path.name for path in Path().iterdir()}


def test_whoever_outlives_it_is_refused(shop):
    with transaction(shop) as inside:
        source = inside.project.source("other")
    before = store_files()
    for command in ("apply other --insert-row 2", "source init t other.csv", "query 'SELECT 1' -o late.csv"):
        assert inside(command, status=3).error.code == "transaction-ended"
    with refused("transaction-ended"):
        source.snapshot()
    with pytest.raises(UsageError), inside.project.transaction():
        pass
    assert (store_files(), list(Path(".sverify/tmp").iterdir())) == (before, [])


def test_it_copies_no_data_and_keeps_its_caches(cli, monkeypatch):
    monkeypatch.setattr(line_scan, "SMALLEST_FILE", 0)
    cli.init("t", delivery(400))
    cli(f"replace t {write('t.csv', delivery(400, changed=1))}")
    monkeypatch.setattr("sverify_cli.store.commit.written_and_hashed", None)  # Reading the whole file would fail.
    snapshot = Project(".").entry("t").contents.snapshot
    Path("index").hardlink_to(index := Path(f".sverify/cache/t/{snapshot.sha256}.index"))
    for night, run in [(2, aborted), (3, transaction), (4, transaction)]:
        with run(cli) as inside:
            inside(f"replace t {write('t.csv', delivery(400, changed=night))}")
            assert len(list(Path(".sverify").rglob(Path(snapshot.path).name))) == 1
    cli(f"replace t {write('t.csv', delivery(400, changed=5))}")
    assert (cli.version("t"), index.samefile("index")) == (4, True)


@contextmanager
def aborted(cli):
    with suppress(Abort), transaction(cli) as inside:
        yield inside
        raise Abort


def test_private_rows_stay_private(cli):
    Path(write("secret.csv", "n\n1\n")).chmod(0o600)
    cli("source init t secret.csv")

    def exposed():
        files = [path for path in Path(".sverify").rglob("*") if path.suffix in (".parquet", ".index")]
        assert len(files) > 4
        return [path for path in files if stat.S_IMODE(path.parent.stat().st_mode) & 0o077]

    with transaction(cli) as inside:
        inside("apply t --insert-row 2")
        inside("source init u secret.csv")
        inside(f"refresh {write('v.sql', 'SELECT * FROM t')}")
        assert exposed() == []
    assert exposed() == []


READERS = {
    "query": lambda cli: cli("query 'SELECT (SELECT count(*) FROM a), (SELECT count(*) FROM b)'").out.split()[-1],
    "diff": lambda cli: "2,2" if cli("diff a b", status=None).status == 0 else "differ",
    "refresh": lambda cli: (cli("refresh both.sql"), cli("snapshot both").out.split()[-1])[1],
    "status": lambda cli: ",".join(str(each["rows"]) for each in cli("status --json").json["tables"]),
    "list": lambda cli: ",".join(str(each["rows"]) for each in cli("source list --json").json["tables"]),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("moment", [1, 2, 3])
def test_a_commit_between_any_two_reads_is_seen_whole(cli, monkeypatch, reader, moment):
    for name in "ab":
        cli.init(name, "n\n0\n")
    write("both.sql", "SELECT (SELECT count(*) FROM a) AS a, (SELECT count(*) FROM b) AS b")
    head, reads = DiskLog.head, []

    def commit_after_reading(log):
        entry = head(log)
        reads.extend(["a"] if log.name == "a" else [])
        if log.name == "a" and len(reads) == moment:
            with Project(".").transaction() as staged:
                for name in "ab":
                    staged.apply(name, insert_row="1")
        return entry

    monkeypatch.setattr(DiskLog, "head", commit_after_reading)
    assert READERS[reader](cli) in ("1,1", "2,2")


def test_a_gc_in_the_middle_of_a_write_is_a_conflict(cli, monkeypatch):
    cli.init("t", delivery(36))
    cli("apply t --delete-row 1,0")
    rows = DiskTable.rows

    def collect_first(table, entry):
        monkeypatch.setattr(DiskTable, "rows", rows)
        Project(".").gc(keep=1)
        return rows(table, entry)

    monkeypatch.setattr(DiskTable, "rows", collect_first)
    with refused("conflict"), Project(".").transaction() as staged:
        staged.apply("t", delete_row="2,0")
