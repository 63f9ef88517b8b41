"""`transaction` as a process: its command's streams, signals and status, and the files that make looks at."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support import PROGRAM, ROOT, shell_environment, store_files, write

APPLY = "sverify-cli apply orders -q --insert-row 3,3"


def start(script, *options, **settings):
    command = [*PROGRAM, "transaction", *options, "--", "sh", "-ec", script]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(command, env=shell_environment(), text=True, **pipes, **settings)


def run(script, *options, stdin="", **settings):
    process = start(script, *options, **settings)
    out, err = process.communicate(stdin, timeout=120)
    return process.returncode, out, err


def test_streams_descriptors_and_environment_pass_through(orders, monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    with Path("third").open("w") as third:
        script = "sverify-cli replace orders - -q; echo out$OPENBLAS_NUM_THREADS; echo err >&2"
        script += f"; echo 3 >/dev/fd/{third.fileno()}"
        done = run(script, stdin="id,amount\n1,30\n", pass_fds=[third.fileno()])
    summary = "Committed: 1 table(s) changed.\n  orders: v0→v1, 0 insert(s), 1 delete(s); 1 row(s)\n"
    assert (done, Path("third").read_text()) == ((0, "out\n", f"err\n{summary}"), "3\n")


@pytest.mark.parametrize(("ending", "status"), [("exit 7", 7), ("exit 1", 1), ("kill -TERM $$", 143)])
def test_its_status_is_passed_on(orders, ending, status):
    before = store_files()
    assert run(f"{APPLY}; {ending}")[0] == status
    assert store_files() == before


@pytest.mark.parametrize("program", ["no-such-program", "./orders.csv"])
def test_a_command_that_cannot_start(orders, program):
    orders.refused(f"transaction -- {program}", code="cannot-run", status=2)


def test_a_report_that_cannot_be_written_stops_it_before_it_starts(orders):
    for report in ("plan.txt", "nowhere/plan.md"):
        orders.refused(f"transaction --report {report} -- touch ran", status=2, code="usage")
    assert not Path("ran").exists()


def test_json_has_stdout_to_itself(orders, capfd, monkeypatch):
    monkeypatch.setenv("PATH", shell_environment()["PATH"])
    script = "sverify-cli latest orders; sverify-cli latest nope"
    facts = orders("transaction --json -- sh -ec", script, status=2).json
    assert [failure["code"] for failure in facts.pop("failures")] == ["no-table", "command-failed"]
    assert (facts, capfd.readouterr().out) == ({"ok": False, "committed": False, "dry_run": False, "tables": []}, "")


def test_the_project_that_is_named_is_the_commands_too(cli):
    write("t.csv", "n\n1\n")
    assert run("sverify-cli source init t t.csv", "--project", "there")[0] == 0
    assert (cli("--project there latest t").out, Path(".sverify").exists()) == ("0\n", False)


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP"])
def test_signals_reach_the_command(orders, name):
    script = f"trap 'exit 9' {name}; echo ready; while :; do sleep 0.05; done"

    def unignore():
        signal.signal(signal.Signals[f"SIG{name}"], signal.SIG_DFL)

    process = start(script, start_new_session=True, preexec_fn=unignore)
    process.stdout.readline()
    process.send_signal(signal.Signals[f"SIG{name}"])
    process.communicate(timeout=60)
    assert process.returncode == 9


SLOW_WRITE = """
import os, time
from sverify_cli import Project
from sverify_cli.operations.write import guards

def outlive_the_shell(*_):
    shell = os.getppid()
    open("under-way", "w").close()
    while os.getppid() == shell:
        time.sleep(0.02)
    time.sleep(0.3)  # A transaction that did not wait would end meanwhile.

guards.check = outlive_the_shell
Project().replace("orders", "new.csv")
"""


def test_the_end_waits_for_a_write_under_way(orders):
    write("new.csv", "id,amount\n9,9\n")
    write("slow.py", SLOW_WRITE)
    status, _, _ = run(f"'{sys.executable}' slow.py & until [ -e under-way ]; do sleep 0.02; done")
    assert (status, orders.rows("orders")) == (0, [(9, 9)])


def test_a_killed_transaction_is_left_to_gc_and_its_child_is_refused(orders):
    for name in ("kept.csv", "edited.csv"):
        write(name, "old")
    outputs = "for f in kept edited new; do sverify-cli snapshot orders -q -o $f.csv; done"
    process = start(f"{APPLY}; {outputs}; echo ready; read go; {APPLY} || echo $?")
    process.stdout.readline()
    assert [each["name"] for each in orders("gc --json").json["tables"]] == ["orders"], "it is still alive"
    process.kill()
    process.wait()
    process.stdin.write("\n")
    assert process.communicate(timeout=120)[0] == "3\n"
    write("edited.csv", "by someone else")
    for flag in ("--dry-run", ""):
        assert orders(f"gc {flag} --json").json["tables"][0]["name"].startswith(".transaction")
    assert (orders.version("orders"), list(Path(".sverify/tmp").iterdir())) == (0, [])
    assert [Path(name).read_text() for name in ("kept.csv", "edited.csv")] == ["old", "by someone else"]
    assert not Path("new.csv").exists()


def test_after_a_kill_a_version_file_is_not_taken_for_a_later_version_of_its_number(orders):
    run(f"{APPLY}; sverify-cli latest orders -o orders.version; kill -KILL $PPID")
    assert Path("orders.version").read_text() == "1\n"
    time.sleep(0.02)
    orders("apply orders --insert-row 4,4")
    stale = Path("orders.version").stat().st_mtime_ns
    for has_cache in (True, False):
        os.utime("orders.version", ns=(stale, stale))
        if not has_cache:
            shutil.rmtree(".sverify/cache")
        assert orders("latest orders -o orders.version --json").json["written"]


def test_what_tells_of_a_failure_stays(orders):
    write("bad.csv", "id,amount\n1,30\n2,x\n")
    script = (
        "sverify-cli replace orders bad.csv --rejects rejects.csv; sverify-cli contract export orders -o c.yaml; "
        "sverify-cli contract validate c.yaml --junit junit.xml; false"
    )
    assert run(script, "--report", "plan.md")[0] == 1
    assert [Path(name).exists() for name in ("rejects.csv", "junit.xml", "plan.md", "c.yaml")] == [True] * 3 + [False]


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["abort", "dry run", "kill"])
def test_make_is_not_misled(cli, ending):
    shutil.copytree(ROOT / "examples" / "nightly", ".", dirs_exist_ok=True)

    def spoiled(script="make -j4"):
        status, _, err = {
            "abort": lambda: run(f"{script}; false"),
            "dry run": lambda: run(script, "--dry-run"),
            "kill": lambda: run(f"{script}; kill -KILL $PPID"),
        }[ending]()
        assert status == {"abort": 1, "dry run": 0, "kill": -9}[ending], err

    def night():
        status, out, err = run("make -j4")
        assert status == 0, err
        return Path("totals.csv").read_text(), Path("changes.csv").read_text().splitlines()[1:], "totals.py <" in out

    first, _, _ = night()
    good = Path("vendor.csv").read_text()
    write("vendor.csv", good.replace("1,eu,30", "1,eu,1000"))
    spoiled()
    assert "eu,1012" in Path("totals.csv").read_text(), "another program made this, so it is not put back"
    write("vendor.csv", good)
    assert night() == (first, [], True)

    write("vendor.csv", good.replace("1,eu,30", "1,eu,1000"))
    spoiled()
    write("vendor.csv", good.replace("1,eu,30", "1,eu,31"))
    totals, changes, _ = night()
    assert ("eu,43" in totals, changes) == (True, ["update_before,1,eu,30", "update_after,1,eu,31"])
    assert night()[2] is False


@pytest.mark.slow
def test_an_output_that_was_put_back_is_made_again_though_its_version_file_stood_still(orders):
    recipes = "v: FORCE\n\tsverify-cli latest orders -o v\nout.csv: v\n\tsverify-cli snapshot orders -o $@\nFORCE:\n"
    write("Makefile", recipes)
    assert run("make out.csv")[0] == 0
    assert run(f"{APPLY}; make v")[0] == 0
    assert run("make out.csv", "--dry-run")[0] == 0
    assert "3,3" not in Path("out.csv").read_text()
    assert run("make out.csv")[0] == 0
    assert "3,3" in Path("out.csv").read_text()


def test_committing_loads_nothing_heavy(orders):
    script = f"unset PYTHONPROFILEIMPORTTIME; {APPLY}"
    environment = shell_environment(PYTHONPROFILEIMPORTTIME="1")
    imports = orders.process(f"transaction -- sh -ec '{script}'", env=environment).err
    assert (orders.version("orders"), " typer\n" in imports) == (1, True)
    assert not [name for name in ("pyarrow", "numpy", "rich", "duckdb") if f" {name}\n" in imports]
