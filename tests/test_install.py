"""The package as a stranger gets it. Its dependencies are borrowed from the test environment."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support import ROOT, shell_environment

pytestmark = pytest.mark.slow


def run(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_elsewhere_it_runs_the_demo(cli, tmp_path, origin):
    clone = tmp_path / "clone"
    for name in ("sverify_cli", "schemas"):
        shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, clone)
    pip, alone = [sys.executable, "-m", "pip"], ["--no-deps", "--no-build-isolation", "--no-index"]
    if origin == "wheel":
        run(*pip, "wheel", *alone, "--wheel-dir", "dist", clone)
        (package,) = Path("dist").glob("*.whl")
    else:
        if not shutil.which("git"):
            pytest.skip("git is not installed")
        run(
            "sh",
            "-c",
            "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm t",
            cwd=clone,
        )
        package = f"git+{clone.as_uri()}"
    run(*pip, "install", *alone, "--target", "site", package)
    shutil.rmtree(clone)

    # -S leaves out the test environment's link to the checkout.
    program = tmp_path / "site" / "bin" / "sverify-cli"
    program.write_text(program.read_text().replace("\n", " -S\n", 1))
    environment = shell_environment(PYTHONPATH=f"{tmp_path / 'site'}:{sysconfig.get_path('purelib')}")
    environment["PATH"] = f"{program.parent}:{environment['PATH']}"
    shown = run("sh", ROOT / "examples" / "demo" / "run.sh", env=environment)
    assert "_op,id,amount\ndelete,1,30\ninsert,3,50\n" in shown
    assert "big_orders.parquet: valid; checked 2 rule(s) on 1 row(s)" in shown
    assert {"py.typed", "schemas"} <= {path.name for path in Path("site/sverify_cli").iterdir()}
