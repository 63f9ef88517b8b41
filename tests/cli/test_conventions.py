import json
import os
import re
import signal
import stat
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from sverify_cli import Project
from tests.command_reference import command_paths
from tests.support import PROGRAM, shell_environment, store_files, write


def test_the_project_is_found_in_order(orders, monkeypatch, tmp_path):
    assert "started a project" in orders("--project other source init elsewhere orders.csv").err
    Path("deep/down").mkdir(parents=True)
    monkeypatch.chdir("deep/down")
    orders("latest orders")
    monkeypatch.setenv("SVERIFY_PROJECT", str(tmp_path / "other"))
    orders("latest elsewhere")
    for command in (
        "--project ../.. source show orders",
        "source --project ../.. show orders",
        "source show orders --project ../..",
    ):
        orders(command)


def test_reading_creates_no_project(cli):
    cli.refused("latest orders", "not a project", "--project", code="no-project", status=2)
    cli("contract schema")
    assert not Path(".sverify").exists()


@pytest.mark.parametrize("path", command_paths(), ids=" ".join)
def test_help_ends_with_an_example(cli, path):
    assert re.search(r"Example:\n(    .*sverify-cli .*\n)+$", cli("", *path, "-h").out)


def sections(help_text):
    """Each heading, with the first word of its entries."""
    found = re.findall(r"^(\S.*):\n((?:.+\n)+)", help_text, re.MULTILINE)
    return {heading: re.findall(r"^  (\S+)", entries, re.MULTILINE) for heading, entries in found}


@pytest.mark.parametrize("group", [(), ("source",), ("contract",)], ids=" ".join)
def test_a_groups_help_lists_each_command_once_and_in_full(cli, group):
    text = cli("", *group, "-h").out
    listed = [name for heading, names in sections(text).items() if heading != "Options" for name in names]
    assert sorted(listed) == sorted(path[-1] for path in command_paths() if path and path[:-1] == group)
    assert not re.search(r"\w\.\.\.$", text, re.MULTILINE)


def test_help_is_in_sections(cli):
    assert sections(cli("--help").out)["Look after a project"] == ["status", "report", "verify", "gc"]
    options = sections(cli("diff --help").out)
    assert list(options) == ["Arguments", "Options", "Output options", "Read options", "Options of every command"]
    assert "--key" in options["Options"]
    assert "--delimiter" in options["Read options"]


def test_every_command_speaks_json(orders):
    write("v.sql", "SELECT * FROM orders")
    commands = {
        "source init": "t orders.csv",
        "source list": "",
        "source show": "t",
        "source set": "t --max-delete 5",
        **dict.fromkeys(["apply", "source apply"], "t --insert-row 5,5"),
        **dict.fromkeys(["replace", "source replace"], "t orders.csv"),
        **dict.fromkeys(["changes", "source changes"], "t --since 0"),
        "diff": "t t",
        "restore": "t@0",
        "blame": "t --key id --where true",
        "query": "'FROM t'",
        **dict.fromkeys(["snapshot", "latest", "digest", "schema", "log", "history", "verify", "gc"], "t"),
        "refresh": "v.sql",
        "status": "v",
        "report": "",
        **dict.fromkeys(["quarantine", "contract show", "contract validate", "contract status"], "v"),
        "contract record": "--view x --plan v.sql --source t -o x.json",
        "contract diff": "v x.json",
        "contract export": "v --format odcs",
        "contract schema": "",
        "publish": "v delta",
        "transaction": "true",
        **dict.fromkeys(["push", "pull"], "remote"),
        "source drop": "t --yes",
    }
    assert commands.keys() | {"", "source", "contract"} == set(map(" ".join, command_paths()))
    for command, arguments in commands.items():
        assert isinstance(orders(f"{command} {arguments} --json").json, dict)


@pytest.mark.parametrize(("command", "code"), [("--json latest nope", "no-table"), ("latest --json --wat", "usage")])
def test_failures_speak_json(orders, command, code):
    result = orders(command, status=2)
    assert (result.out, json.loads(result.err)["error"]["code"]) == ("", code)


@pytest.mark.parametrize(
    ("command", "meant", "code"),
    [
        ("snapshto orders", "snapshot", "usage"),
        ("contract valdate x", "validate", "usage"),
        ("init t orders.csv", "sverify-cli source init", "usage"),
        ("show orders", "sverify-cli source show' or 'sverify-cli contract show", "usage"),
        ("source validate x", "sverify-cli contract validate", "usage"),
        ("log ordres", "orders", "no-table"),
        ("snapshot orders --columns amont", "amount", "no-column"),
    ],
)
def test_suggestions(orders, command, meant, code):
    orders.refused(command, f"Did you mean '{meant}'", code=code, status=2)


def test_mistakes_of_a_first_day(orders):
    orders.refused("snapshot orders.csv", "source init NAME FILE", code="bad-name", status=2)
    orders.refused("log orders -k", "-k. See `sverify-cli log --help`.", code="usage", status=2)


def test_completion_offers_tables(orders):
    environment = shell_environment(
        _SVERIFY_CLI_COMPLETE="complete_bash", COMP_WORDS="sverify-cli snapshot or", COMP_CWORD="2"
    )
    assert subprocess.run(["sverify-cli"], env=environment, capture_output=True).stdout.split() == [b"orders"]


def test_quiet_drops_summaries_only(orders):
    assert orders("apply orders --insert-row 3,3 -q").out == ""
    assert orders("-q latest orders").out == "1\n"


def test_a_bug_is_exit_4_with_a_traceback_only_on_request(orders, monkeypatch):
    monkeypatch.setattr(Project, "entry", lambda *_: 1 / 0)
    assert "Traceback" not in orders("latest orders", status=4).err
    monkeypatch.setenv("SVERIFY_DEBUG", "1")
    assert "Traceback" in orders("latest orders", status=4).err


@pytest.mark.parametrize(
    "command", ["latest orders", "digest orders", "log orders", "status", "contract show c.json", "--help"]
)
def test_quick_commands_import_nothing_heavy(orders, command):
    orders("contract record --view v --plan orders.csv --source orders -o c.json")
    imports = orders.process(command, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).err
    assert " typer\n" in imports
    assert not re.search(r" (pyarrow|numpy|rich|duckdb)\n", imports)
    if command.startswith(("latest", "digest", "log")):
        assert not re.search(r" sverify_cli\.(formats|cli)\.options", imports)
    assert (" jsonschema\n" in imports) == ("c.json" in command), "only a record from outside is validated"


@pytest.mark.parametrize(
    ("command", "needless"),
    [
        ("changes orders --since 0", r"duckdb|sverify_cli\.(connectors|contracts|formats\.csv)"),
        ("diff orders.csv orders.csv", r"duckdb|pyarrow\.parquet|sverify_cli\.store\.table"),
    ],
    ids=["changes", "diff"],
)
def test_comparing_loads_only_what_it_uses(orders, command, needless):
    imports = orders.process(command, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).err
    assert " sverify_cli.compare.pairing\n" in imports
    assert not re.search(rf" ({needless})\n", imports)


def test_publishing_loads_neither_options_for_files_nor_the_commit_protocol(orders):
    imports = orders.process("publish orders sqlite:///shop.db", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).err
    assert " sverify_cli.store.table\n" in imports
    assert not re.search(r" sverify_cli\.(formats|cli\.options|store\.commit)", imports)


@pytest.mark.parametrize("command", ["snapshot orders", "log orders", "--help"])
def test_a_closed_pipe_is_141_and_silent(orders, command):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*PROGRAM, *command.split()], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_full_disk_is_exit_4(orders):
    if not Path("/dev/full").exists():
        pytest.skip("no /dev/full here")
    with Path("/dev/full").open("wb") as full:
        done = subprocess.run([*PROGRAM, "snapshot", "orders"], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, b"No space" in done.stderr) == (4, True)


def test_ctrl_c_is_130_and_silent(orders):
    before = store_files()
    os.mkfifo("slow")
    # A test run that was started in the background ignores SIGINT, and would pass that on.
    listening = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = subprocess.Popen([*PROGRAM, "replace", "orders", "slow"], stderr=subprocess.PIPE, preexec_fn=listening)
    with process:
        with Path("slow").open("wb", buffering=0) as pipe:
            pipe.write(bytes(1 << 20))  # More than a pipe holds, so the program is past its imports, and reading.
            process.send_signal(signal.SIGINT)
        assert (process.wait(60), process.stderr.read()) == (130, b"")
    assert store_files() == before


def test_output_files(orders):
    orders.refused("snapshot orders -o rows.txt", "--format", code="usage", status=2)
    orders.refused("snapshot orders -o no/rows.csv", "no directory", code="usage", status=2)
    orders.process("snapshot orders --columns amount --limit 1 -o rows.parquet", umask=0o027)
    assert stat.S_IMODE(Path("rows.parquet").stat().st_mode) == 0o640
    assert pq.read_table("rows.parquet").to_pylist() == [{"amount": 30}]
    assert orders("snapshot orders --format parquet").data == orders("snapshot orders --format parquet").data


def test_a_failed_output_keeps_the_old_file(orders):
    write("rows.csv", "old")
    orders.refused("snapshot orders --null-as 30 -o rows.csv", "also a value", code="usage", status=2)
    assert [path.read_text() for path in Path().glob("*rows.csv*")] == ["old"]


def test_output_writes_through_a_fifo(orders):
    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(Path("pipe").read_text()), daemon=True)
    reader.start()
    orders("snapshot orders -o pipe")
    reader.join()
    assert (received, Path("pipe").is_fifo()) == (["id,amount\n1,30\n2,5\n"], True)


def test_excel(cli):
    cli.init("t", "=name,n\n=1+1,-5\n@x,1\nplain,\n")
    assert cli("snapshot t --excel --null-as NA").data == "\ufeff'=name,n\n'=1+1,-5\n'@x,1\nplain,NA\n".encode()


def test_a_version_file_moves_only_when_it_must(orders):
    def rewritten():
        os.utime("orders.version", (1, 1))
        orders("latest orders -o orders.version")
        return Path("orders.version").stat().st_mtime != 1

    orders("latest orders -o orders.version")
    assert not rewritten()
    orders("source drop orders --yes")
    orders("source init orders orders.csv")
    assert rewritten()
    orders("apply orders --insert-row 3,3")
    assert rewritten()
    assert Path("orders.version").read_text() == "1\n"


def test_the_api_alone_prints_nothing(orders):
    script = "from sverify_cli import *; Project().source('orders').apply(Changes([(3, 3)]))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert (done.stdout + done.stderr, orders.version("orders")) == (b"", 1)


def test_a_value_that_looks_like_a_flag_is_a_value(orders):
    assert orders("apply orders --insert-row 3,3 -m --json").out.startswith("orders@v0→v1")
    assert orders("log orders --json").json["versions"][0]["message"] == "--json"
    assert orders("apply orders --delete-row 9,9 -m --json", status=3).err.startswith("error: ")


def test_a_name_with_a_comma_goes_in_quotes(cli):
    cli.init("t", 'a,b,"a,b",c\n1,1,1,1\n1,1,2,1\n', "--type a,c=string")
    assert list(cli.types("t").values()) == ["string", "int64", "int64", "string"]
    cli("replace t t.csv --key", '"a,b"')
    assert cli("snapshot t --columns", 'c, "a,b"').out == 'c,"a,b"\n1,1\n1,2\n'


@pytest.mark.parametrize(
    "command",
    ["replace t bad.csv --create", "source init t good.csv --require 'a > 1'", "replace t good.csv --create --key a"],
)
@pytest.mark.parametrize("project", [".", "new/deep"])
def test_a_refused_first_write_leaves_no_project(cli, command, project):
    files = {write("bad.csv", "a,b\n1,2,3\n"), write("good.csv", "a\n1\n1\n")}
    result = cli(f"{command} --project {project}", status=None)
    assert (result.status in (2, 3), "started" in result.err) == (True, False)
    assert {path.name for path in Path().iterdir()} == files


@pytest.mark.parametrize(
    ("command", "cure"),
    [
        ("changes orders --since 0 --or-start", "--since start"),
        ("restore orders", "orders@3"),
        ("refresh views v.sql -o rows.csv", "snapshot -o"),
        ("refresh --format csv", "Add -o FILE"),
        ("report --json --format html", "add -o FILE"),
        ("diff --git a.csv b.csv", "git config"),
        ("diff --git a.csv -o rows.csv", "Redirect"),
    ],
)
def test_flags_that_do_not_go_together_get_a_cure(orders, command, cure):
    orders.refused(command, cure, code="usage", status=2)


def test_the_cursor_of_another_table_is_refused(orders):
    orders("source init other orders.csv")
    orders("changes other --since start --cursor-out c.json")
    orders.refused("changes orders --since-contract c.json --or-start", code="no-cursor", status=2)
