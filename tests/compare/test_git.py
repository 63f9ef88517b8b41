"""`diff --git`, as git itself calls it."""

import os
import subprocess
from pathlib import Path

from tests.support import shell_environment, write


def git(*arguments):
    environment = shell_environment(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_SYSTEM=os.devnull, COLUMNS="100")
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    return subprocess.run(["git", *identity, *arguments], env=environment, capture_output=True, check=True).stdout


def test_git_diff(cli):
    many = "id,v\n" + "".join(f"{n},same\n" for n in range(20))
    git("init")
    git("config", "diff.sverify.command", "sverify-cli diff --git --key id --")
    write(".git/info/attributes", "*.csv diff=sverify\n")
    for name, content in {"-changed": "id,v\n1,a\n", "broken": "id,v\n", "gone": "id,w\n7,z\n", "old": many}.items():
        write(f"{name}.csv", content)
    git("add", ".")
    git("commit", "-m", "First")
    write("-changed.csv", "v;id\nb;1\n")
    write("broken.csv", "id,v\n1,2,3\n")
    write("keyless.csv", "code\nnew\n")
    Path("gone.csv").unlink()
    Path("old.csv").unlink()
    write("renamed.csv", many.replace("19,same", "19,other"))
    git("add", ".")
    printed = git("diff", "--cached", "-M").decode()
    parts = {part.split("\n")[0]: " ".join(part.split()) for part in f"\n{printed}".split("\ndiff ")[1:]}
    expected = {
        "-changed.csv": "~ a → b 1",
        "broken.csv": "not compared: b/broken.csv, line 2",
        "gone.csv (deleted)": "- 7 z",
        "keyless.csv (added)": "+ new",
        "old.csv → renamed.csv": "~ 19 same → other 0 added, 1 updated",
    }
    assert list(parts) == list(expected), printed
    assert [words for name, words in expected.items() if words not in parts[name]] == [], printed


def test_what_is_no_pair_of_files_is_named(cli):
    assert "unmerged" in cli("diff --git -- a.csv").out
    assert "no regular file" in cli(f"diff --git -- l.csv /dev/null . . {write('target', 'a.csv')} 0 120000").out


def test_a_report_stays_a_report(cli):
    result = cli(f"diff --git --format markdown -- a.csv /dev/null . . {write('empty', '')} 0 100644")
    assert (result.out.strip(), "b/a.csv is empty" in result.err) == ("", True)
