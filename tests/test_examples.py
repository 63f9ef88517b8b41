import json
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from tests.support import ROOT, shell_environment, store_files, write

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples"


def run(*command, check=True, **environment):
    done = subprocess.run(command, env=shell_environment(**environment), capture_output=True, text=True)
    assert done.returncode == 0 or not check, done.stdout + done.stderr
    return done


def test_lookup_join(cli):
    shown = run("sh", EXAMPLES / "lookup-join" / "run.sh").stdout
    assert "2,FR,-5,amount >= 0,0\n" in shown
    assert shown.endswith("region,total\nEurope,47\nNorth America,7\n")


def test_nightly_makefile(cli):
    shutil.copytree(EXAMPLES / "nightly", ".", dirs_exist_ok=True)

    def outputs():
        files = map(Path, ("totals.csv", "totals.contract.json", "changes.csv"))
        return [(file.read_text(), file.stat().st_mtime_ns) for file in files], store_files()

    run("make", "-j8")
    first = outputs()
    assert Path("totals.csv").read_text() == "region,total\neu,42\nus,45\n"
    run("make")
    assert outputs() == first

    write("vendor.csv", "amount;id;region\r\n40;4;us\r\n12;3;eu\r\n5;2;us\r\n30;1;eu\r\n")
    run("make")
    assert outputs() == first

    write("vendor.csv", "id,region,amount\n1,eu,31\n2,us,5\n3,eu,12\n4,us,40\n")
    assert run("make", "-j8").stdout.count("python3 totals.py") == 1
    assert Path("changes.csv").read_text() == "_op,id,region,amount\nupdate_before,1,eu,30\nupdate_after,1,eu,31\n"
    assert "eu,43" in Path("totals.csv").read_text()
    second = outputs()
    run("make")
    assert outputs() == second

    write("vendor.csv", "id,region,amount\n1,eu,31\n")
    assert "--max-delete" in run("make", "-j8", check=False).stderr
    assert outputs() == second


def test_the_demo_has_a_bad_night_that_changes_nothing(cli):
    shown = run("sh", EXAMPLES / "demo" / "run.sh")
    _, before, after = shown.stdout.split("$ sverify-cli source list\n")
    assert before.startswith(after.partition("\n#")[0])
    assert "orders@v2→v3" in before
    assert "Aborted: every table is as it was." in shown.stderr
    assert "Refused" in Path("health.html").read_text()


def test_the_shop_is_the_tutorials(cli):
    shutil.copytree(EXAMPLES / "shop", ".", dirs_exist_ok=True)
    tutorial = (ROOT / "docs" / "tutorial.md").read_text().replace("\n> ", "\n")
    assert [file for file in (Path("Makefile"), *Path("views").iterdir()) if file.read_text() not in tutorial] == []
    run("sverify-cli", "transaction", "--", "make", "-j4", "nightly")
    assert sorted(Path("revenue.csv").read_text().split()) == ["north,30", "region,total", "south,50"]


def test_database_sync(cli):
    shown = run("sh", EXAMPLES / "database-sync" / "run.sh").stdout
    assert "table big_orders: 1 insert(s), 1 update(s), 0 delete(s)\n" in shown
    assert "valid; checked 3 rule(s) on 2 row(s)" in shown
    assert shown.endswith("id,placed,amount\n1,2026-03-01,31.50\n3,2026-03-02,50.00\n")


class Exporter:
    """Runs the cursor's example with a shell command slipped in before or after one of its steps."""

    STEPS = 4

    def __init__(self):
        for program in ("ln", "sverify-cli"):
            real = shutil.which(program, path=shell_environment()["PATH"])
            hook = (
                'echo >> steps; [ "$(wc -l < steps)" -ne "$STEP" ] || (PATH=${PATH#*:}; eval "$ACTION") < /dev/null >&2'
            )
            Path(write(f"bin/{program}", f'#!/bin/sh\n{hook}\n{real} "$@" || exit\n{hook}\n')).chmod(0o755)

    def run(self, step=0, action=":"):
        write("steps", "")
        path = f"{Path('bin').absolute()}:{shell_environment()['PATH']}"
        script = EXAMPLES / "cursor" / "export.sh"
        return run("sh", script, "orders", "out", check=not step, PATH=path, STEP=str(step), ACTION=action, SELF=script)

    def rows(self):
        rows = Counter()
        for batch in Path("out").glob("*.jsonl"):
            for row in map(json.loads, batch.read_text().splitlines()[1:]):
                rows[row["id"], row["amount"]] += 1 if row["_op"] == "insert" else -1
        return rows


@pytest.mark.parametrize(
    "action",
    ["kill -9 $PPID $$", "sverify-cli apply orders --insert-row 9,9 --delete-row 2,5", 'sh "$SELF" orders out'],
    ids=["killed", "raced by a writer", "raced by itself"],
)
def test_the_cursor_loses_and_doubles_nothing(orders, action):
    exporter = Exporter()
    exporter.run()
    assert len(Path("steps").read_text()) == Exporter.STEPS
    for step in range(1, Exporter.STEPS + 1):
        orders(f"apply orders --insert-row 2,5 --insert-row {step}, --insert-row {step}, --insert-row 1,30")
        orders("apply orders --delete-row 1,30", *(["--delete-row", f"{step - 1},"] if step > 1 else []))
        exporter.run(step, action)
        exporter.run()
        assert exporter.rows() == Counter(orders.rows("orders"))
