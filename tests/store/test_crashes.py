import os
import shutil
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from itertools import product
from pathlib import Path
from unittest import mock

import pytest

from sverify_cli import Project, UsageError
from sverify_cli.store import commit, fs
from tests.store.deliveries import delivery, stored_entries
from tests.store.faults import FileSystem, Killed
from tests.support import write

COMMANDS = {
    "first init": "source init fresh next.csv",
    "init": "source init fresh next.csv --key id",
    "apply": "apply orders --insert-row 4,40 --delete-row 2,5 --version 2 --idempotent",
    "replace": "replace orders next.csv --version 2 --idempotent",
    "first refresh": "refresh w.sql",
    "refresh": "refresh v.sql",
    "restore": "restore orders@0 --version 2",
    "drop": "source drop orders --yes",
    "gc": "gc orders --keep 1",
    "set": "source set orders --key id --max-delete 50%",
}
ON_PATCHES = {
    "patching replace": "replace long last.csv --version 2 --idempotent",
    "folding apply": "apply long --insert-row 0,0 --version 3 --idempotent",
    "gc of patches": "gc long --keep 1",
    "gc that rewrites": "gc long --keep 2",
}
FAILURES = [*product(COMMANDS, ["full disk", "kill", "ctrl-c"]), *product(ON_PATCHES, ["kill"])]
FAILURES += product(["patching replace", "gc that rewrites"], ["full disk"])
QUICK = [("apply", "kill")]
COMMANDS |= ON_PATCHES
# These say so when the first run did get through.
NOT_REPEATABLE = {"first init": 3, "init": 3, "restore": 3, "drop": 2}


def prepare(cli, operation):
    if operation in ON_PATCHES:
        # 16 rows allow two patches. The oldest version that gc keeps rests on a snapshot with a row of none that stay.
        cli.init("long", delivery(1 if operation == "gc of patches" else 16))
        write("last.csv", delivery(16, changed=3))
        for night in range(1, 2 if "replace" in operation else 3):
            cli("replace long -", stdin=delivery(16, changed=night))
        return
    write("next.csv", "id,amount\n2,5\n3,50\n5,-1\n")
    for view in ("v", "w"):
        write(f"{view}.sql", "-- requires orders: amount > 0\n-- on_violation: quarantine\nSELECT * FROM orders")
    if operation != "first init":
        cli.init("orders", "id,amount\n1,30\n2,5\n")
        if operation == "refresh":
            cli("refresh v.sql")
        cli("replace orders next.csv")


def state():
    """All that a user can see."""
    project, seen = Project("."), {}
    for name in project.tables():
        seen[name] = project.settings(name)
        for entry in project.store.log(name).newest_first():
            reference = f"{name}@{entry.version}"
            seen[reference] = "collected"
            with suppress(UsageError):
                aside = project.quarantine(reference) if entry.kind == "view" else None
                seen[reference] = entry.contents.digest, project.source(reference).table, aside
    return seen


def disk():
    """Every directory and every byte, scratch files and cache too."""
    return frozenset((path, path.is_file() and path.read_bytes()) for path in Path().glob(".sverify*/**/*"))


def run_on(file_system, cli, command):
    with mock.patch.object(fs, "os", file_system), suppress(Killed):
        return cli(command, status=None)


@pytest.mark.parametrize(
    ("operation", "how"), [pytest.param(*case, marks=() if case in QUICK else pytest.mark.slow) for case in FAILURES]
)
def test_a_failure_at_any_call_leaves_the_old_state_or_the_new(cli, monkeypatch, operation, how):
    monkeypatch.setattr(commit, "now", lambda: datetime(2026, 1, 1, tzinfo=UTC))  # So that reruns write alike.
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # The power stays on. The next test cuts it.
    prepare(cli, operation)
    command, start = COMMANDS[operation], Path("start")
    if Path(".sverify").exists():
        shutil.copytree(".sverify", start)
    old, watched = state(), FileSystem()
    assert run_on(watched, cli, command).status == 0
    new, outcomes = state(), []
    assert old != new
    if operation in ON_PATCHES and "gc" in operation:
        assert (
            Project(".").entry("long").contents.snapshot.path
            != stored_entries("long")[-1]["contents"]["snapshot"]["path"]
        )

    # Many calls leave the very same disk behind, which is looked into once.
    state_on = cache(lambda left: state())

    @cache
    def recovers(left):
        if Path(".sverify").exists():
            cli("verify --full")
        cli(command, status=NOT_REPEATABLE.get(operation, 0) if state_on(left) == new else 0)
        return state_on(disk()) == new

    for number, call in enumerate(watched.calls, 1):
        if how == "kill" and call[0] in ("lstat", "listdir", "fsync"):
            continue  # These change nothing, so a kill at the next call leaves the same.
        shutil.rmtree(".sverify", ignore_errors=True)
        if start.exists():
            shutil.copytree(start, ".sverify")
        result = run_on(FileSystem(number, how), cli, command)
        now = state_on(left := disk())
        assert now in (old, new), call
        outcomes.append(now == new)
        if how == "full disk":
            assert (result.status == 4 and "No space" in result.err) or (result.status == 0 and now == new), result
        if how == "ctrl-c":
            assert result.status == 130
        assert recovers(left), call
    assert outcomes == sorted(outcomes) or how == "full disk"
    assert set(outcomes) == {False, True}


@pytest.mark.parametrize(("file", "status"), [("bad.csv", "refused"), ("t.csv --if-changed", "unchanged")])
def test_the_journal_survives_a_kill_at_any_call(cli, monkeypatch, file, status):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    cli.init("t", "id\n1\n", "--key id")
    cli("replace t", write("bad.csv", "id\n2\n2\n"), status=3)
    shutil.copytree(".sverify", "start")

    def story():
        return [each["status"] for each in cli("log t --all --json").json["versions"] if each["version"] is None]

    run_on(watched := FileSystem(), cli, f"replace t {file}")
    lengths = set()
    for number, call in enumerate(watched.calls, 1):
        if call[0] in ("write", "replace", "unlink", "rmdir"):
            shutil.rmtree(".sverify")
            shutil.copytree("start", ".sverify")
            run_on(FileSystem(number, "kill"), cli, f"replace t {file}")
            left = story()
            assert left in (["refused"], [status, "refused"]), call
            lengths.add(len(left))
            cli(f"replace t {file}", status=3 if status == "refused" else 0)
            with mock.patch("time.time_ns", return_value=time.time_ns() + 7200 * 10**9):
                cli("gc")
            assert story() == [status, *left]
            assert len(list(Path(".sverify/tables/t/journal").iterdir())) == len(left) + 1, "a draft is left"
    assert lengths == {1, 2}


@pytest.mark.parametrize("operation", COMMANDS)
def test_nothing_is_named_before_it_is_durable(cli, operation):
    """Replays the calls against a disk that keeps only what was synced."""
    prepare(cli, operation)
    watched = FileSystem()
    run_on(watched, cli, COMMANDS[operation])
    tables = Path(".sverify/tables").absolute()
    unsynced, steps = set(), 0

    def pending(under):
        return {path for path in unsynced if path.is_relative_to(under)}

    for name, *paths in watched.calls:
        path, target = paths[0], paths[-1]
        if name == "write":
            unsynced |= {path, path.parent}
        elif name == "mkdir" and path.name not in ("cache", "locks", "tmp"):
            unsynced.add(path.parent)
        elif name == "fsync":
            unsynced.discard(path)
        elif name in ("replace", "link") and "cache" not in target.parts:
            assert not pending(path), f"{target} was named before its content was durable"
            if target.parent.name == "log" or target.name in ("HEAD", "KEPT"):
                assert not pending(tables), f"{target} got ahead of what it refers to"
            unsynced |= {target.parent, path.parent}
            steps += 1
        elif name in ("unlink", "rmdir") and (path.is_relative_to(tables) or "dropped" in path.parts):
            assert not pending(tables), f"{path} was removed before the decision was durable"
    assert steps
    assert not pending(tables)
    assert unsynced.isdisjoint(tables.parents)


def test_without_hard_links(orders):
    assert run_on(FileSystem(hard_links=False), orders, "apply orders --insert-row 3,3").status == 0
    assert len(orders.rows("orders")) == 3


@pytest.mark.parametrize("hard_links", [True, False])
def test_an_entry_is_never_overwritten(tmp_path, hard_links):
    for name in ("new", "taken"):
        write(tmp_path / name, name)
    with mock.patch.object(fs, "os", FileSystem(hard_links=hard_links)), pytest.raises(FileExistsError):
        fs.link_new(tmp_path / "new", tmp_path / "taken")
