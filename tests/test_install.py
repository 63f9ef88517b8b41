"""The package as a stranger gets it. Of the test environment, it sees only the packages that it declares."""

import json
import re
import shutil
import socket
import subprocess
import sys
from importlib.metadata import Distribution, distribution
from pathlib import Path

import pyarrow as pa
import pytest
from packaging.requirements import Requirement
from pyiceberg.catalog.sql import SqlCatalog

from tests.contracts.records import RECORD
from tests.support import ROOT, shell_environment, write

pytestmark = pytest.mark.slow

PIP = [sys.executable, "-m", "pip"]
ALONE = ["--no-deps", "--no-build-isolation", "--no-index"]


def run(*command, status=0, **settings):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **settings)
    assert done.returncode == status, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    """Where the package was installed from a wheel, and from a git URL. The clone is gone by then."""
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    home = tmp_path_factory.mktemp("install")
    clone = home / "clone"
    for name in ("sverify_cli", "schemas"):
        shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, clone)
    commit = "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm t"
    run("sh", "-c", commit, cwd=clone)
    run(*PIP, "wheel", *ALONE, "--wheel-dir", home, clone)
    packages = {"wheel": next(home.glob("*.whl")), "git": f"git+{clone.as_uri()}"}
    for origin, package in packages.items():
        run(*PIP, "install", *ALONE, "--target", home / origin, package)
        # -S leaves out the test environment, with its link to the checkout.
        program = home / origin / "bin" / "sverify-cli"
        program.write_text(program.read_text().replace("\n", " -S\n", 1))
    shutil.rmtree(clone)
    return {origin: home / origin for origin in packages}


def needs(package, extras=()):
    """The installed packages that it requires, and those that they do."""
    for requirement in map(Requirement, package.requires or ()):
        if not requirement.marker or any(requirement.marker.evaluate({"extra": each}) for each in ["", *extras]):
            yield (needed := distribution(requirement.name))
            yield from needs(needed, requirement.extras)


def installed(site, *extras):
    """The environment of one who has installed the package with these extras."""
    links = Path(f"packages-{'-'.join(extras)}").absolute()
    links.mkdir()
    packages = needs(Distribution.at(next(site.glob("*.dist-info"))), extras)
    for package in {each.name: each for each in [*packages, distribution("pip")]}.values():
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            (links / top).symlink_to(package.locate_file(top))
    environment = shell_environment(PYTHONPATH=f"{site}:{links}")
    return environment | {"PATH": f"{site / 'bin'}:{environment['PATH']}"}


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_with_no_extra_it_runs_the_demo(cli, sites, origin):
    shown = run("sh", ROOT / "examples" / "demo" / "run.sh", env=installed(sites[origin]))
    assert "_op,id,amount\ndelete,1,30\ninsert,3,50\n" in shown
    assert "big_orders.parquet: valid; checked 2 rule(s) on 1 row(s)" in shown
    assert {"py.typed", "schemas"} <= {path.name for path in (sites[origin] / "sverify_cli").iterdir()}


@pytest.fixture
def closed_port():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield closed.getsockname()[1]


@pytest.mark.parametrize(
    ("extra", "package", "command", "status", "shown"),
    [
        ("delta", "deltalake", "publish orders lake", 0, "overwrite of 2 row(s)"),
        ("iceberg", "pyiceberg", "contract validate ice/db/t --rows", 0, "checked 3 rule(s) on 1 row(s)"),
        ("postgresql", "psycopg", "publish orders postgresql://127.0.0.1:{port}/db", 2, "Connection refused"),
        ("s3", "boto3", "snapshot orders -o s3://bucket/orders.csv", 4, "does not answer"),
    ],
    ids=["delta", "iceberg", "postgresql", "s3"],
)
def test_an_extra_is_named_and_is_enough(orders, sites, closed_port, extra, package, command, status, shown):
    rows = pa.table({"id": [1], "doubled": [2]})
    with SqlCatalog("test", uri="sqlite:///catalog.db", warehouse=Path("ice").absolute().as_uri()) as catalog:
        catalog.create_namespace("db")
        table = catalog.create_table("db.t", rows.schema)
        with table.transaction() as both:
            both.set_properties({"sverify.contract": json.dumps(RECORD)})
            both.append(rows, snapshot_properties={"sverify.plan": RECORD["plan"], "sverify.epoch": "2"})
    command = ["sverify-cli", *command.format(port=closed_port).split()]

    refusal = run(*command, env=installed(sites["wheel"]), status=2)
    (advice,) = re.findall(rf"Install the extra '{extra}': (.*)", refusal)
    answer = run("sh", "-c", f"{advice} --dry-run --no-index")
    assert f"Requirement already satisfied: {package}" in answer
    assert shown in run(*command, env=installed(sites["wheel"], extra), status=status)


def test_the_extra_for_spark_is_named(orders, sites, closed_port):
    record = write("c.json", json.dumps(RECORD))
    command = f"sverify-cli contract validate {record} --data sales.orders --spark sc://127.0.0.1:{closed_port}"
    refusal = run(*command.split(), env=installed(sites["git"]), status=2)
    assert f"extra 'spark': {sys.executable} -m pip install 'sverify-cli[spark]'" in refusal
