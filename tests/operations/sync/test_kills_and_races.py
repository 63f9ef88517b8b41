import json
import shutil
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from unittest import mock

import pytest

from sverify_cli import Changes, Refused
from sverify_cli.operations.sync import push
from sverify_cli.store import fs
from sverify_cli.store.remote import Remote, RemoteTable
from sverify_cli.store.replica import LocalTable
from tests.operations.sync.sides import Machine, files_in, spelled_out
from tests.store.faults import FileSystem, Killed, Turns, code_of
from tests.support import mostly_slow

only_a_directory = pytest.mark.parametrize("remote", ["directory"], indirect=True)


def pulled(cli, remote):
    """What a new machine gets."""
    shutil.rmtree("fresh", ignore_errors=True)
    fresh = Machine(cli, "fresh")
    result = fresh("pull", remote, status=None)
    assert result.status == 0 or result.error.code == "no-remote", result
    return fresh.state()


def busy_night(a):
    a.forget("t", 7)
    a("source set u --key id")
    a.init("new")


@pytest.mark.slow
@only_a_directory
@pytest.mark.parametrize("command", ["first push", "push", "push --prune", "first pull", "pull", "pull --theirs t"])
def test_a_kill_at_any_call_leaves_the_old_state_or_the_new(cli, a, b, remote, command, monkeypatch):
    monkeypatch.setattr("sverify_cli.store.remote._TRANSFERS", 1)  # So that the calls always come in one order.
    a.init("t")
    a.init("u")
    if "first" not in command:
        a("push", remote)
        b("pull", remote)
        busy_night(a)
    if "theirs" in command:
        b.add("t", 200)
    if "pull" in command:
        a("push", remote)
    machine, written = (b, "b") if "pull" in command else (a, "remote")
    command, places = f"{command.removeprefix('first ')} {remote}", [str(machine.directory), "remote"]
    for place in filter(lambda place: Path(place).exists(), places):
        shutil.copytree(place, f"start/{place}")

    @cache
    def state_on(files):
        return b.state() if written == "b" else pulled(cli, remote)

    def state():
        return state_on(frozenset(each for each in files_in(Path(written)).items() if "tmp" not in each[0]))

    def run_on(file_system):
        with mock.patch.object(fs, "os", file_system), suppress(Killed):
            machine(command)

    old = state()
    run_on(watched := FileSystem())
    new, outcomes = state(), []
    for number, call in enumerate(watched.calls, 1):
        if call[0] not in ("write", "replace", "link", "unlink", "rmdir"):
            continue  # A kill at the next of these leaves the same, but for an empty file or directory.
        for place in places:
            shutil.rmtree(place, ignore_errors=True)
        shutil.copytree("start", ".", dirs_exist_ok=True)
        run_on(FileSystem(number, "kill"))
        assert state() in (old, new), call
        outcomes.append(state() == new)
        machine(command)
        assert state() == new, call
        assert "prune" not in command or not [name for name in remote.files() if "objects" in name and ".tmp" in name]
    assert (outcomes, set(outcomes)) == (sorted(outcomes), {False, True})


@only_a_directory
def test_an_index_is_named_only_once_its_objects_are_durable(a, remote):
    a.init("t")
    with mock.patch.object(fs, "os", watched := FileSystem()):
        a("push", remote)
    root, unsynced, published = Path("remote").absolute(), set(), False
    for name, *paths in (call for call in watched.calls if call[1].is_relative_to(root) or call[1] == root.parent):
        if name == "link":
            assert not unsynced
            published = True
        if name == "fsync":
            unsynced.discard(paths[0])
        elif name in ("write", "mkdir", "replace", "link"):
            unsynced.add(paths[0] if name == "write" else paths[-1].parent)
    assert (published, unsynced) == (True, set())


def test_a_push_that_was_killed_once_it_was_visible_is_known_later(a, shared):
    a("source set t --key id")
    a.init("new")
    with mock.patch.object(push, "committed", side_effect=Killed), suppress(Killed):
        a("push")
    a("source set t --unset key")
    a("source drop new --yes")
    assert a.actions("push") == {"new": "skipped", "t": "updated"}


@pytest.mark.services
@pytest.mark.parametrize("remote", ["s3"], indirect=True)
@pytest.mark.parametrize("command", ["push --prune", "pull"])
def test_a_connection_that_is_lost_at_any_request(cli, a, b, shared, proxy, monkeypatch, command):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    old = a.state()
    busy_night(a)
    new = a.state()
    if command == "pull":
        a("push")
        new["t@0"] = old["t@0"]
    machine, seen = (b, b.state) if command == "pull" else (a, lambda: pulled(cli, shared))
    for allowed in range(100):
        proxy.requests.clear()
        proxy.fault = lambda request, allowed=allowed: "drop" if len(proxy.requests) > allowed else None
        status = machine(command, status=None).status
        proxy.fault = lambda request: None
        assert (status, seen()) in [(4, old), (4, new), (0, new)]
        if status == 0:
            break
    assert (status, allowed > 5) == (0, True)


@pytest.mark.services
@pytest.mark.parametrize("remote", ["s3"], indirect=True)
@pytest.mark.parametrize("fault", ["lose the answer", "conflict"])
def test_the_write_of_the_index_is_tried_again(cli, a, shared, proxy, fault):
    faults = [fault]
    proxy.fault = lambda request: faults.pop() if faults and "PUT" in request and "index" in request else None
    a.add("t", 200)
    assert (a.actions("push"), faults, pulled(cli, shared)) == ({"t": "updated"}, [], a.state())


@pytest.mark.services
@pytest.mark.parametrize("remote", ["s3"], indirect=True)
def test_an_idle_push_is_two_requests_and_no_key_is_remembered(a, shared, proxy, monkeypatch):
    for number in range(12):  # More indexes than a page has.
        a.add("t", 200 + number)
        a("push")
    proxy.requests.clear()
    a("push")
    assert len(proxy.requests) == 2
    assert json.loads(a.files()[".sverify/REMOTES"])["last"].keys() == {"id", "location"}


@pytest.fixture
def overtake(monkeypatch):
    """Has something happen just before a method is first called."""

    def before(owner, method, meanwhile):
        real = getattr(owner, method)

        def once(*arguments):
            monkeypatch.setattr(owner, method, real)
            meanwhile()
            return real(*arguments)

        monkeypatch.setattr(owner, method, once)

    return before


@pytest.mark.parametrize("other", ["push", "push --prune"])
def test_a_push_that_loses_a_race_merges(cli, a, b, shared, overtake, other):
    a.forget("t", 7)
    b.forget("u", 8)
    overtake(Remote, "publish", lambda: b(other))
    a.project.push()
    a("pull")
    assert a.project.entry("u") == b.project.entry("u")
    there = pulled(cli, shared)
    assert [there[each] for each in ("t@1", "u@1")] == [a.state()["t@1"], b.state()["u@1"]]
    assert (there["t@0"], there["u@0"] == "collected") == (b.state()["t@0"], "prune" in other)


def test_a_slow_prune_takes_nothing_from_a_later_push(cli, a, b, shared, overtake):
    """The same file is garbage to one and new to the other."""
    b("replace t - --input-format csv --accept shrink", stdin="id,name\n1,x\n")
    b("push")
    a("pull")
    a("gc --keep 1")

    def meanwhile():
        b("restore t@0")
        b("push")

    overtake(push, "committed", meanwhile)
    a.project.push(prune=True)
    assert pulled(cli, shared)["t@2"] == b.state()["t@2"]


def test_a_push_that_loses_a_race_on_one_table_is_refused(cli, a, b, shared, overtake):
    a.add("t", 200)
    b.add("t", 300)
    overtake(Remote, "publish", lambda: b("push"))
    assert code_of(a.project.push) == "diverged"
    assert pulled(cli, shared) == b.state()


@only_a_directory
@pytest.mark.parametrize("seed", mostly_slow(range(6), 6))
def test_of_pushes_that_race_on_one_table_one_gets_through(cli, a, b, c, shared, seed):
    c("pull", shared)
    for number, machine in enumerate([a, b, c]):
        machine.add("t", 200 + number)
    codes = Turns(seed).run(*(partial(code_of, machine.project.push) for machine in (a, b, c)))
    assert codes.count("diverged") == 2
    assert pulled(cli, shared) == [a, b, c][codes.index(None)].state()


def in_a_transaction(machine):
    with machine.project.transaction() as staged:
        for name in "tu":
            staged.source(name).apply(Changes([(300, "x")]))


MEANWHILE = {
    "writer": lambda machine: machine.add("t", 300),
    "transaction": in_a_transaction,
    "gc": lambda machine: machine.forget("t", 7),
    "drop": lambda machine: (machine("source drop t --yes"), machine.init("t")),
}


@pytest.mark.parametrize("step", ["__init__", "entries", "chunks"])
@pytest.mark.parametrize("other", MEANWHILE)
def test_a_push_sends_one_moment_of_a_project_at_work(cli, a, remote, overtake, other, step):
    a.init("t")
    a.init("u")
    old = a.state()
    if step == "__init__":  # Between its look at one table and at the next.
        overtake(LocalTable, step, lambda: overtake(LocalTable, step, lambda: MEANWHILE[other](a)))
    else:
        overtake(LocalTable, step, lambda: MEANWHILE[other](a))
    a.project.push(str(remote))
    assert old != a.state()
    assert pulled(cli, remote) in (old, a.state())


@pytest.mark.parametrize("step", ["entries", "chunks"])
def test_a_pull_that_a_prune_overtakes_starts_again(a, c, shared, overtake, step):
    a.forget("t", 7)
    overtake(RemoteTable, step, lambda: a("push --prune"))
    c.project.pull(str(shared))
    assert c.state() == a.state()
    assert "t@0" in c.state() and b"person-7-" not in spelled_out(files_in(c.tables / "t"))


@pytest.mark.parametrize("step", ["entries", "chunks"])
def test_a_pull_never_overwrites_a_writer(a, b, shared, overtake, step):
    for name in "tu":
        a.add(name, 200)
    a("push")
    overtake(RemoteTable, step, lambda: b.add("t", 300))
    with pytest.raises(Refused) as refusal:
        b.project.pull()
    assert refusal.value.code == "diverged"
    assert (b.project.source("t").table["id"][-1].as_py(), b.project.entry("u").version) == (300, 0)


@only_a_directory
@pytest.mark.parametrize("seed", mostly_slow(range(8), 8))
def test_pushes_and_pulls_race_writers_gc_and_prunes(cli, a, b, shared, seed):
    def work():
        for number in (7, 8):
            with a.project.transaction() as staged:
                for name in "tu":
                    staged.apply(name, delete_row=f"{number},person-{number}-")
            a.project.gc(keep=1)

    def pull():
        for _ in range(3):
            b.project.pull()
            assert b.project.entry("t").version == b.project.entry("u").version

    Turns(seed).run(work, lambda: [a.project.push(prune=True) for _ in range(3)], pull)
    a("push --prune")
    b("pull")
    b("verify --full")
    assert (b.project.entry("t").version, pulled(cli, shared)) == (2, a.state())
    assert b"person-7-" not in spelled_out(shared.files())
