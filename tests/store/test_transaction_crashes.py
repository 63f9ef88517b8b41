"""A commit of several tables is all or none, whatever fails."""

import os
import random
import shutil
import signal
import subprocess
import time
from functools import cache
from pathlib import Path
from unittest import mock

import pytest

from sverify_cli import Project, SverifyError
from sverify_cli.store import fs
from tests.store.faults import FileSystem, Killed
from tests.store.test_crashes import disk, state
from tests.support import PROGRAM, shell_environment, write

STEPS = {
    "apply": lambda project: project.apply("a", insert_row="3,3"),
    "apply again": lambda project: project.apply("a", delete_row="1,1"),
    "set": lambda project: project.set("b", key="id"),
    "init": lambda project: project.init("new", "next.csv"),
    "drop": lambda project: project.drop("gone"),
    "drop to remake": lambda project: project.drop("remade"),
    "remake": lambda project: project.init("remade", "next.csv"),
    "refresh": lambda project: project.refresh("v.sql"),
}


@pytest.fixture
def start(cli, monkeypatch):
    """Gives a function that puts the project back as it is now."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # The power stays on. Another test cuts it.
    for name in ("a", "b", "gone", "remade"):
        cli.init(name, "id,n\n1,1\n2,2\n")
    write("next.csv", "id,n\n7,7\n")
    cli(f"refresh {write('v.sql', 'SELECT * FROM a')}")
    shutil.copytree(".sverify", "start")

    def reset():
        shutil.rmtree(".sverify")
        shutil.copytree("start", ".sverify")

    return reset


def prepared(steps):
    """A transaction that makes the same stage each time, and does so without the store's calls."""
    with Project(".").transaction(dry_run=True) as staged:
        for step in steps:
            step(staged)
        for part in ("tables", "dropped", "pins", "cache"):
            shutil.copytree(staged.store.layers.top / part, Path("prepared", part))

    def run():
        with Project(".").transaction() as staged:
            shutil.copytree("prepared", staged.store.layers.top, dirs_exist_ok=True)

    return run


def run_on(file_system, work):
    """Gives what it raised."""
    with mock.patch.object(fs, "os", file_system):
        try:
            work()
        except (Killed, KeyboardInterrupt, OSError, SverifyError) as error:
            return error


def read_without_writing():
    """What a project on a read-only disk would show."""
    with mock.patch.object(fs, "os", watched := FileSystem()):
        seen = state()
    assert not [call for call in watched.calls if call[0] in ("replace", "link", "write", "rmdir")]
    return seen


@pytest.mark.slow
@pytest.mark.parametrize("how", ["kill", "full disk", "ctrl-c"])
def test_a_failure_at_any_call_leaves_all_or_none(cli, start, how):
    old, run = state(), prepared(STEPS.values())
    start()
    watched = FileSystem()
    assert run_on(watched, run) is None
    new, outcomes, looked_at = state(), [], set()
    assert {name for name in {*old, *new} if old.get(name) != new.get(name)} == {
        *("a@1", "a@2", "b", "new", "new@0", "gone", "gone@0", "remade@0", "v@1")
    }

    @cache
    def recovers(left):
        seen = read_without_writing()
        assert seen in (old, new)
        assert all(each.ok for each in Project(".").verify())
        if seen == old:
            run()
        else:
            Project(".").gc("b")
        assert (state(), list(Path(".sverify/tmp").glob(".transaction*"))) == (new, [])
        assert not Path(".sverify/committing").exists()
        return seen == new

    for number, (name, path, *_) in enumerate(watched.calls, 1):
        if (how == "kill" and name in ("lstat", "listdir", "fsync", "open")) or (name, path) in looked_at:
            continue  # A kill at the next call leaves the same, but for an empty scratch file.
        # Most calls only look at a file again, with nothing done in between. A failure there is the same failure.
        is_look = name in ("lstat", "listdir", "open")
        looked_at = looked_at | {(name, path)} if is_look else set()
        start()
        error = run_on(FileSystem(number, how), run)
        left = frozenset(each for each in disk() if "tmp" not in each[0].parts and "locks" not in each[0].parts)
        outcomes.append(recovers(left))
        if how == "full disk":
            assert outcomes[-1] == (error is None or getattr(error, "code", "") == "outcome-unknown"), (name, path)
    assert outcomes == sorted(outcomes) or how == "full disk"
    assert set(outcomes) == {False, True}


@pytest.mark.slow
@pytest.mark.parametrize("step", ["apply again", "set", "init", "drop"])
def test_a_write_that_is_killed_inside_is_whole_or_absent_when_the_rest_commits(start, step):
    def outcome(file_system):
        start()
        with Project(".").transaction() as staged:
            STEPS["apply"](staged)
            staged.apply("gone", insert_row="5,5")
            run_on(file_system, lambda: STEPS[step](staged))
        assert all(each.ok for each in Project(".").verify())
        return state()

    without, whole = outcome(FileSystem(1, "kill")), outcome(watched := FileSystem())
    assert without != whole
    for number, (name, *paths) in enumerate(watched.calls, 1):
        if name not in ("lstat", "listdir", "fsync", "open"):
            assert outcome(FileSystem(number, "kill")) in (without, whole), (name, paths)


def test_nothing_is_named_before_it_is_durable(start):
    """Replays the calls against a disk that keeps only what was synced. Writers inside get to sync no directory."""
    state_directory = Path(".sverify").resolve()
    tables, committing = state_directory / "tables", state_directory / "committing"
    with mock.patch.object(fs, "os", watched := FileSystem()), Project(".").transaction() as staged:
        stage = staged.store.layers.top
        for step in STEPS.values():
            step(staged)
        inside = len(watched.calls)
    # A writer outside may have crashed before it synced its entry.
    unsynced, has_committed = {tables / "a" / "log"}, False

    def pending(*places):
        return {path for path in unsynced if any(map(path.is_relative_to, places))}

    for number, (name, *paths) in enumerate(watched.calls):
        path, target = paths[0], paths[-1]
        if name == "write":
            unsynced |= {path, path.parent}
        elif name == "mkdir":
            unsynced.add(path.parent)
        elif name == "fsync" and not (number < inside and path.is_relative_to(stage / "tables")):
            unsynced.discard(path)
        elif name in ("replace", "link") and "cache" not in target.parts:
            if target == committing:
                assert pending(stage / "tables", tables) | (unsynced & {stage, stage / "dropped"}) == set()
                has_committed = True
            elif has_committed:
                assert state_directory not in unsynced, f"{path} moved before the commit was durable"
                if target.parent.name == "log":
                    assert not pending(target.parents[1] / "data")
                elif target.name == "HEAD":
                    assert not pending(target.parent)
                elif target.parent == tables:
                    assert committing / "dropped" not in unsynced, "a marker could come back and drop the new table"
            else:
                assert not target.is_relative_to(tables)
            moved = pending(path)
            unsynced = (unsynced - moved) | {target.parent} | {target / each.relative_to(path) for each in moved}
            unsynced |= {path.parent} if path.parent in (tables, stage / "tables") else set()
        elif name in ("unlink", "rmdir") and path.is_relative_to(committing):
            assert not pending(tables), f"{path} was removed before what it decides was durable"
            unsynced.add(path.parent)
    assert has_committed
    assert not pending(tables)
    assert state_directory not in unsynced


def test_a_first_transaction_that_is_stopped_after_its_commit_keeps_the_project(cli):
    def run():
        with Project(".").transaction() as staged:
            staged.init("t", write("t.csv", "id\n1\n"))

    run_on(watched := FileSystem(), run)
    shutil.rmtree(".sverify")
    commit = next(n for n, call in enumerate(watched.calls, 1) if call[0] == "replace" and call[2].name == "committing")
    assert isinstance(run_on(FileSystem(commit + 1, "ctrl-c"), run), KeyboardInterrupt)
    assert (Path(".sverify/tables").exists(), cli.rows("t")) == (False, [(1,)])
    cli("gc --dry-run")
    cli("apply t --insert-row 2")
    assert cli.rows("t") == [(1,), (2,)]


def test_without_hard_links(start):
    def run():
        with Project(".").transaction() as staged:
            STEPS["apply"](staged)

    assert run_on(FileSystem(hard_links=False), run) is None
    assert Project(".").entry("a").version == 1


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["wrapper", "child", "both"])
def test_kills_at_random_moments(cli, victim):
    for name in "ab":
        cli.init(name, "n\n0\n")
    # The shell stays until it is told to end, so that its number is still its own when it is killed.
    script = "echo $$; for t in a b; do sverify-cli apply $t -q --insert-row 1; done; echo written; read -r end"
    command, moments = [*PROGRAM, "transaction", "--", "sh", "-ec", script], random.Random(victim)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    for attempt in range(6):
        before = cli.version("a")
        wrapper = subprocess.Popen(command, env=shell_environment(), start_new_session=True, **pipes)
        child = int(wrapper.stdout.readline())
        if aims_at_the_commit := attempt % 2:  # It takes a few milliseconds of the run.
            assert wrapper.stdout.readline() == b"written\n"
            if victim != "child":
                wrapper.stdin.write(b"\n")
        time.sleep(moments.uniform(0, 0.03 if aims_at_the_commit else 1))  # Any moment must do.
        os.kill({"wrapper": wrapper.pid, "both": -wrapper.pid, "child": child}[victim], signal.SIGKILL)
        wrapper.communicate()  # The pipe closes when all that it started have ended too.
        added = {cli.version(name) - before for name in "ab"}
        assert (wrapper.returncode, added) in [(0, {1}), (-9, {0}), (-9, {1}), (128 + 9, {0})]
    cli("gc")
    cli("verify --full")
    assert list(Path(".sverify/tmp").iterdir()) == []
