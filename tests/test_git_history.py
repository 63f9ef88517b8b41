import shutil

import pytest

from tests.test_examples import EXAMPLES, run


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_a_backfill_from_git_answers_its_questions(cli):
    done = run("sh", EXAMPLES / "git-history" / "run.sh")
    assert done.stderr.count("skipped") == 1
    assert "SOUP,Soup,4,1,2,2021-11-15T09:00:00Z,2022-04-02T07:00:00Z\n" in done.stdout
    assert "code,name,price\nTEA,Tea,3\nPIE,Pie,5\nSOUP,Soup,4\n" in done.stdout
    assert done.stdout.endswith("column  updates\nprice   3\nname    1\n")
