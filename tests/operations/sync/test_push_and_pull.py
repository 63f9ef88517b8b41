import json
import random
import shutil
import stat
from pathlib import Path

import pytest

from sverify_cli import Changes
from sverify_cli.store.remote import _Directory, _Prefix
from tests.operations.sync.sides import PEOPLE, Machine, files_in, spelled_out
from tests.store.test_released import RELEASED
from tests.support import mostly_slow, write

only_a_directory = pytest.mark.parametrize("remote", ["directory"], indirect=True)


def test_a_pulled_project_is_the_same_and_carries_on(a, b, remote):
    a.init("t", "--key id")
    a.add("t", 200, 201)
    a("refresh", write("a/v.sql", "-- requires t: id <> 7\n-- on_violation: quarantine\nFROM t"))
    a("refresh", write("a/v.sql", "-- requires t: id <> 7\n-- on_violation: quarantine\n-- Reworded.\nFROM t"))
    a("changes t --since start --cursor-out cursor.json")
    a("publish t sqlite:///shop.db")
    a("apply t --insert-row 1,again", status=3)
    assert a.actions("push", remote) == {"t": "created", "v": "created"}
    assert b.actions("pull", remote) == {"t": "created", "v": "created"}
    assert files_in(b.tables) == files_in(a.tables)
    assert {"t/SETTINGS", "v/SQL"} < files_in(b.tables).keys()
    assert b("status t --json", status=1).json["tables"][0]["state"] == "refused"
    b("verify --full")

    b.add("t", 202)
    assert b("changes t --since-contract cursor.json").out.splitlines()[1:] == ["insert,202,person-202-"]
    b("publish t sqlite:///shop.db")
    assert b("refresh v --json").json["views"][0]["mode"] == "incremental"
    assert b.actions("push") == a.actions("pull") == {"t": "updated", "v": "updated"}
    assert a.state() == b.state()
    assert a.actions("push") == b.actions("pull") == {}


@pytest.mark.parametrize("store", sorted(RELEASED.iterdir()), ids=lambda path: path.name)
def test_released_stores_can_be_pushed(a, b, remote, store):
    shutil.copytree(store, "a")
    a("push", remote)
    b("pull", remote)
    b("verify --full")
    assert a.state() == b.state()
    for reference, digest in json.loads((store / "digests.json").read_text()).items():
        assert b("digest", reference).out.strip() == digest


@only_a_directory
def test_a_view_that_is_kept_beside_theirs_stands_still(a, b, remote):
    a.init("t")
    a("refresh", write("a/v.sql", "FROM t"))
    a("push", remote)
    b("pull", remote)
    for side, number in ((a, 200), (b, 201)):
        side.add("t", number)
        side("refresh", write(f"{'a' if side is a else 'b'}/v.sql", "FROM t"))
    a("push")
    ours = b("digest v").out
    b("pull --theirs t --theirs v")
    b.add("t", 202)
    b("refresh --dry-run")
    assert [view["name"] for view in b("refresh --json").json["views"]] == ["v"]
    b("refresh v_ours", status=2)
    b("status")
    assert (b("digest v_ours").out, b("digest v").out) == (ours, b("digest t").out)


def test_work_on_different_tables_merges(a, b, shared):
    a.add("t", 200)
    b("source set u --key id")
    b.init("new")
    a("push")
    assert b.actions("push") == {"new": "created", "t": "skipped", "u": "updated"}
    assert a.actions("pull") == {"new": "created", "u": "updated"}
    b("pull")
    assert a.state() == b.state()
    a("source set u --unset key")
    assert a.actions("pull") == {"u": "skipped"}
    a("push")
    b("pull")
    assert not b.project.settings("u").key


@only_a_directory
@pytest.mark.parametrize("is_orphaned", [False, True])
@pytest.mark.parametrize("first", ["t", "u"])
def test_a_merge_leaves_no_orphan(a, b, c, shared, first, is_orphaned):
    a("source set u --require 'references(id, t.id)'")
    a.add("t", 200)
    a("push")
    b("pull")
    row = 200 if is_orphaned else 5
    writes = {"t": "apply t --delete-row 200,person-200-", "u": f"apply u --insert-row {row},x"}
    a(writes.pop(first))
    a("push")
    b(*writes.values())
    b.refused("push", "behind")
    if is_orphaned:
        assert "id=200" in b.refused("pull", "rule-broken")
        b(f"restore {next(iter(writes))}@previous")
    b("pull")
    b("push")
    c("pull", shared)
    assert c("query 'FROM u ANTI JOIN t USING (id)'").out == "id,name\n"


@only_a_directory
def test_a_pull_leaves_no_orphan_in_a_table_that_only_we_still_have(a, b, shared):
    a("source set u --require 'references(id, t.id)'")
    a("push")
    b("pull")
    a("source drop u --yes")
    a("apply t --delete-row 7,person-7-")
    a("push --prune")
    assert "id=7" in b.refused("pull", "rule-broken")
    b("source drop u --yes")
    b("pull")


def test_journals_merge(a, b, shared):
    for machine in (a, b):
        machine("apply t --delete-row 999,x", status=3)
    a.add("t", 200)
    for machine, command in [(a, "push"), (b, "pull"), (b, "push"), (a, "pull")]:
        machine(command)
    assert files_in(a.tables / "t/journal") == files_in(b.tables / "t/journal")
    assert len(files_in(a.tables / "t/journal")) == 2
    a("gc --keep 1")
    left = files_in(a.tables / "t/journal")
    a("pull")
    assert files_in(a.tables / "t/journal") == left == {}


WRITES = {
    "version": lambda machine, number: machine.add("t", 200 + number),
    "versions": lambda machine, number: machine.add("t", 300 + number, 400),
    "settings": lambda machine, number: machine(f"source set t --max-delete {number + 1}"),
    "anew": lambda machine, number: (machine("source drop t --yes"), machine.init("t")),
    "other case": lambda machine, number: (machine("source drop t --yes"), machine.init("T")),
}


@only_a_directory
@pytest.mark.parametrize("there", WRITES)
@pytest.mark.parametrize("here", mostly_slow(["version", "versions", "settings", "anew"], 2))
def test_writes_to_one_table_on_both_sides_are_refused(a, b, shared, here, there):
    WRITES[there](a, 0)
    a("push --prune")
    WRITES[here](b, 1)
    b.add("u", 200)
    before, ours = shared.files(), b.project.entry("t")
    for command in ("push", "push --prune", "pull", "pull --dry-run"):
        assert f"v{ours.version}" in b.refused(command, "diverged")
    assert shared.files() == before

    kept, taken = b.project.pull(theirs=["t"]).tables[:2]
    assert (kept.name, kept.action, taken.action, taken.previous_version) == ("t_ours", "kept", "created", None)
    assert b.project.entry("t_ours") == ours
    b("verify --full")
    b("push")
    a("pull")
    assert a.state() == b.state()


def test_a_drop_stays_until_a_prune_and_does_not_come_back(a, b, c, shared):
    before = shared.files()
    a("source drop t --yes")
    assert a.actions("push") == a.actions("pull") == {"t": "skipped"}
    assert (shared.files(), a.project.tables()) == (before, ["u"])
    assert a.actions("push --prune") == {"t": "removed"}
    assert b.actions("push") == b.actions("pull") == {"t": "skipped"}
    assert b.project.tables() == ["t", "u"]
    assert c.actions("pull", shared) == {"u": "created"}
    assert not [name for name in shared.files() if "/t." in name]
    b.add("t", 200)
    b.refused("push", "diverged")
    assert b.actions("pull --theirs t") == {"t_ours": "kept"}


def test_a_drop_can_be_taken_back_and_prunes_nobody_elses_work(a, b, shared):
    a("source drop t --yes")
    b.add("t", 200)
    b.init("new")
    b("push")
    a.refused("push --prune", "diverged")
    a.refused("pull --theirs tt", "no-table", 2)
    a("pull --theirs t")
    assert a.state() == b.state()


def test_a_table_made_anew_replaces_another_machines_only_on_request(a, b, c, shared):
    old = a.state()
    a("source drop t --yes")
    a.init("t")
    a.refused("push", "needs-prune")
    c("pull", shared)
    assert c.state() == old
    a("push --prune")
    b.refused("pull", "diverged")
    b("pull --theirs t")
    assert b.project.entry("t") == a.project.entry("t")


def test_gc_removes_nothing_there_until_a_prune(a, b, c, remote):
    a.init("t")
    a("apply t --delete-row 7,person-7-")
    a("push", remote)
    a("gc --keep 1")
    a.add("t", 200)
    a("push")
    a("pull")
    assert b"person-7-" not in spelled_out(a.files())
    b("pull", remote)
    b("verify --full")
    assert len(b.project.source("t@0").table) == 100

    assert a("push --prune --json").json["removed_files"]
    assert b"person-7-" not in spelled_out(remote.files())
    assert b"person-8-" in spelled_out(remote.files())
    c("pull", remote)
    c("verify --full")
    assert c.state() == a.state()
    before = remote.files()
    a("push --prune")
    assert remote.files() == before

    b("pull")
    b.add("t", 201)
    b("push")
    b("verify --full")
    assert len(b.project.source("t@0").table) == 100
    assert b"person-7-" not in spelled_out(remote.files())


def readable(machine):
    return [each.version for each in machine.project.versions("t") if not each.collected][::-1]


@pytest.mark.parametrize("missed", [[], [201, 202]])
def test_versions_that_were_collected_before_they_were_pushed(a, b, c, shared, missed):
    a.add("t", 200)
    a("push")
    b("pull")
    b("changes t --since start --cursor-out cursor.json")
    old = b.state()
    a.add("t", *missed)
    a.forget("t", 7)
    a.add("t", 203)
    a("push")
    head = a.project.entry("t").version
    for machine in (b, c):
        machine("pull", shared)
        machine("gc")
        machine("verify --full")
        assert readable(machine) == [0, 1, head - 1, head]
        assert [machine.state()[each] for each in ("t@0", "t@1")] == [old["t@0"], old["t@1"]]
    changes = b("changes t --since-contract cursor.json").out.splitlines()[1:]
    assert sorted(changes) == ["delete,7,person-7-", *(f"insert,{each},person-{each}-" for each in [*missed, 203])]
    assert "person-200-" in b("history t@1 --since 0").out
    assert b("history t --since 0", status=None).status == (2 if missed else 0)
    b("blame t@1 --key id --where id=200")

    c(f"gc t --keep {head}")
    c("verify --full")
    c("push --prune")
    b("push --prune")
    shutil.rmtree("c")
    c("pull", shared)
    c("verify --full")
    assert (readable(b), readable(c)) == ([0, 1, head - 1, head], [1, head - 1, head])
    a("push --prune")
    b.add("t", 204)
    b("push --prune")
    assert b"person-7-" not in spelled_out({name: each for name, each in shared.files().items() if "/t." in name})


@pytest.mark.parametrize("is_pruned_first", [False, True])
def test_a_patch_from_another_machine_brings_no_forgotten_row_back(a, b, shared, is_pruned_first):
    a("source drop u --yes")
    a("apply t --delete-row 7,person-7-")
    a("push --prune")
    b("pull")
    a("gc --keep 1")
    b.add("t", 200)
    if is_pruned_first:
        a("push --prune")
        assert "gc t --keep 2" in b.refused("push", "pruned")
        b("gc t --keep 2")
    b("push")
    if not is_pruned_first:
        a.refused("push --prune", "behind")
    a("pull")
    a("push --prune")
    a("verify --full")
    assert a.project.source("t").table == b.project.source("t").table
    assert b"person-7-" not in spelled_out(a.files()) + spelled_out(shared.files())


@pytest.mark.slow
@only_a_directory
@pytest.mark.parametrize("seed", range(4))
def test_any_order_of_work_leaves_every_side_whole(cli, a, b, shared, seed):
    chance, digests = random.Random(seed), {0: a.project.entry("t").contents.digest}
    for step in range(14):
        machine = chance.choice([a, b])
        before = readable(machine)
        machine("pull")
        assert set(before) <= set(readable(machine))
        for number in range(chance.randrange(3)):
            machine.add("t", 1000 + 10 * step + number)
        if chance.random() < 0.2:
            machine("restore t@previous", status=None)
        if chance.random() < 0.4:
            machine(f"gc --keep {chance.randint(1, 4)}")
        machine("push --prune" if chance.random() < 0.4 else "push")
        digests |= {entry.version: entry.contents.digest for entry in machine.project.store.log("t").newest_first()}
        (fresh := Machine(cli, f"fresh-{step}"))("pull", shared)
        assert {
            entry.version: entry.contents.digest for entry in fresh.project.store.log("t").newest_first()
        } == digests
        fresh("verify --full")
        machine("verify --full")


def test_a_dry_run_tells_what_a_run_does_and_changes_nothing(a, b, remote):
    a.init("t")
    for machine, command in [(a, "push"), (b, "pull"), (a, "push --prune"), (b, "pull")]:
        before = remote.files(), machine.files()
        foretold = machine(f"{command} {remote} --dry-run --json").json
        assert (remote.files(), machine.files()) == before
        assert foretold["files"]
        assert machine(f"{command} {remote} --json").json == foretold | {"dry_run": False}
        if command == "pull":
            a.forget("t", a.project.entry("t").version)


def test_requests_do_not_grow_with_the_history(a, b, remote, monkeypatch):
    calls = []
    for backend in (_Directory, _Prefix):
        for method in ("reading", "names", "walk", "write"):
            real = getattr(backend, method)
            monkeypatch.setattr(
                backend, method, lambda *args, real=real, **more: calls.append(args) or real(*args, **more)
            )

    def requests(machine, *command):
        calls.clear()
        machine(*command)
        return len(calls)

    a.init("t")
    source = a.project.source("t")
    for number in range(30):
        source.apply(Changes([(1000 + number, "x")]))
    a("push", remote)
    source.apply(Changes([(2000, "x")]))
    sent = a.project.push()
    assert (sent.files <= 3, sent.bytes < 10_000) == (True, True)
    assert requests(a, "push") == 2
    b("pull", remote)
    assert requests(b, "pull") == 2
    assert files_in(a.tables) == files_in(b.tables)


@only_a_directory
def test_the_last_remote_after_a_move(cli, a, shared):
    Path("elsewhere").mkdir()
    shutil.move("a", "elsewhere")
    moved = Machine(cli, "elsewhere/a")
    assert moved.project.push().remote == str(Path("remote").resolve())
    shutil.move("remote", "elsewhere")
    moved.refused("push", "no-remote", 2)
    assert moved.actions("push elsewhere/remote") == moved.actions("push") == {}


def test_what_is_no_remote(a, b, remote):
    a.init("t")
    a.refused("push", "no-remote", 2)
    b.refused(f"pull {remote}", "no-remote", 2)
    assert not b.directory.exists()
    Path("remote").mkdir()
    remote.put("notes.txt", b"mine")
    for command in (f"push {remote}", f"pull {remote}", "push a/.sverify/x", f"push {write('file', '')}"):
        a.refused(command, "not-a-remote", 2)
    a.refused("push -", "usage", 2)
    assert remote.files() == {"notes.txt": b"mine"}


@only_a_directory
def test_not_inside_a_transaction(a, shared, monkeypatch):
    with a.project.transaction() as staged, monkeypatch.context() as patch:
        patch.setenv("SVERIFY_TRANSACTION", staged.environment["SVERIFY_TRANSACTION"])
        for command in ("push", "pull", "verify --repair"):
            a.refused(command, "in-transaction", 2)


@only_a_directory
@pytest.mark.parametrize("when", ["from the start", "later"])
def test_a_private_table_stays_private(a, b, remote, when):
    def open_to_others(pattern):
        return [bool(stat.S_IMODE(path.stat().st_mode) & 0o077) for path in sorted(Path().glob(pattern))]

    Path(write("secret.csv", PEOPLE)).chmod(0o600 if when == "from the start" else 0o644)
    a("source init secret secret.csv")
    a.init("usual")
    if when == "later":
        a("push", remote)
        b("pull", remote)
        (a.tables / "secret/data").chmod(0o700)
    a("push", remote)
    b("pull", remote)
    for pattern in ("remote/sverify-objects/*", "b/.sverify/tables/*/data", "b/.sverify/cache/*"):
        assert open_to_others(pattern) == [False, True]


@only_a_directory
def test_neither_loads_pyarrow(cli, a, shared, monkeypatch):
    a.add("t", 200)
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    for command in ("--project a push", "--project b pull"):
        result = cli.process(command)
        assert ("t: updated, v0→v1" in result.out, " typer\n" in result.err, "pyarrow" in result.err) == (
            True,
            True,
            False,
        )
