import hashlib
import json
import os
import shutil
import subprocess
from pathlib import Path
from unittest import mock

import pytest
from jsonschema import Draft202012Validator

from sverify_cli.store import fs, proposal
from tests.support import PROGRAM, ROOT, mostly_slow, store_files, write

TABLE = Path(".sverify/tables/orders")
READS = [
    "snapshot orders",
    "snapshot orders@1",
    "changes orders --since 0",
    "changes orders --since 2",
    "digest orders",
    "log orders",
    "quarantine v",
]


@pytest.fixture
def history(orders):
    orders("apply orders --insert-row 3,50 --delete-row 1,30")
    with mock.patch.object(proposal, "_KEPT_CHANGE_ROWS", 0):  # Too large to store, as a real delivery's may be.
        orders("replace orders -", stdin="id,amount\n2,5\n4,-4\n6,6\n")
    orders("apply orders --insert-row 5,5 --delete-row 2,5")
    orders(
        "refresh", write("v.sql", "-- requires orders: amount > 0\n-- on_violation: quarantine\nSELECT id FROM orders")
    )
    return orders


def harms(content):
    yield None
    yield b""
    yield content[: len(content) // 2]
    for position in {0, len(content) - 1, len(content) - 6, *range(7, len(content), len(content) // 4)}:
        yield content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


def entry_path(sequence):
    return TABLE / "log" / f"{sequence:020}.json"


def reseal(path, change):
    """Edit an entry the way a release would have written it."""
    entry = json.loads(path.read_text())
    del entry["checksum"]
    change(entry)
    body = json.dumps(entry)[1:]
    path.write_text(f'{{"checksum": "{hashlib.sha256(body.encode()).hexdigest()}",\n{body}')
    (TABLE / "HEAD").unlink(missing_ok=True)


@pytest.mark.parametrize(
    "pattern", mostly_slow(["cache/orders/*", "tables/*/log/*", "tables/*/data/*", "tables/*/HEAD"], 4)
)
def test_damage_never_gives_wrong_rows(history, pattern):
    right = [history(command).data for command in READS]
    if "cache" in pattern:  # Only what these reads need comes back.
        shutil.rmtree(".sverify/cache")
        assert [history(command).data for command in READS] == right
    files = list(Path(".sverify").glob(pattern))
    assert len(files) > 1
    is_essential = pattern.endswith(("log/*", "data/*"))
    for file in files:
        content = file.read_bytes()
        for harmed in harms(content):
            file.unlink()
            if harmed is not None:
                file.write_bytes(harmed)
            for command, expected in zip(READS, right, strict=True):
                result = history(command, status=None)
                assert (result.status, result.data) in [(0, expected), *[(4, b"")] * is_essential], (
                    file,
                    command,
                    result,
                )
            report = history("verify", status=int(is_essential))
            if "cache" in pattern:
                assert file.read_bytes() == content
            else:
                assert str(file) in report.out + report.err
            write(file, content)


def test_one_snapshots_index_is_not_believed_for_another(orders):
    orders("replace orders -", stdin="id,amount\n7,7\n8,8\n")
    orders("restore orders@0")  # It stores no change, so the versions must be compared.
    one, other = Path(".sverify/cache/orders").iterdir()
    shutil.copy(one, other)
    assert orders("changes orders --since 1 --stat --json").json["deleted"] == 2


def test_a_fresh_delivery_replaces_a_damaged_version(orders):
    (snapshot,) = TABLE.glob("data/*")
    snapshot.write_bytes(snapshot.read_bytes()[::-1])
    assert "damaged" in orders("replace orders -", stdin="id,amount\n7,7\n").err
    assert orders.rows("orders") == [(7, 7)]


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[::-1])])
def test_gc_keeps_the_earlier_versions_of_a_damaged_one(cli, damage):
    cli.init("orders", "id\n" + "".join(f"{number}\n" for number in range(100)))
    before = set(TABLE.glob("data/*"))
    cli("apply orders --insert-row 100")
    damage(*set(TABLE.glob("data/*")) - before)
    cli.refused("gc orders --keep 1", status=4, code="damaged")
    assert len(cli.rows("orders@0")) == 100


def test_a_late_write_does_not_reach_the_file_that_has_its_descriptor_now(tmp_path):
    (failed := fs.NewFile(tmp_path / "failed")).close()
    with (tmp_path / "next").open("wb"):
        failed.write(b"a footer")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"", b""]


def test_the_cache_keeps_the_newest_snapshots_only(orders):
    for number in range(5):
        orders("replace orders -", stdin=f"id,amount\n{number},0\n")
    assert len(list(Path(".sverify/cache/orders").iterdir())) == 2


@pytest.mark.parametrize("lost", [1, 3])
def test_a_damaged_log_stops_gc(history, lost):
    entry_path(lost).unlink()
    history.refused("gc orders --keep 1", entry_path(lost).name, status=4, code="damaged")
    if lost == 3:
        history.refused("apply orders --insert-row 9,9", "missing", status=4, code="damaged")


def test_a_stale_or_missing_head_is_mended(history):
    old_head = (TABLE / "HEAD").read_bytes()
    history("apply orders --insert-row 9,9")
    write(TABLE / "HEAD", old_head)
    assert history("latest orders").out == "4\n"
    (TABLE / "HEAD").unlink()
    assert "HEAD is missing" in history("apply orders --insert-row 9,9").err
    assert history("latest orders").err == ""


def test_a_rewritten_past_breaks_the_chain(history):
    reseal(entry_path(1), lambda entry: entry.update(message="nothing happened"))
    assert "does not follow" in history("verify orders", status=1).out


def test_only_a_full_check_finds_a_false_digest(history):
    reseal(entry_path(3), lambda entry: entry["contents"].update(digest="0" * 64))
    history("verify orders")
    assert "digest" in history("verify orders --full", status=1).out


def test_entries_of_a_later_release(history):
    reseal(
        entry_path(3), lambda entry: [part.update(novelty=1) for part in (entry, entry["contents"], entry["change"])]
    )
    history("verify --full")
    reseal(entry_path(3), lambda entry: entry.update(format=4))
    for command in ("snapshot orders", "apply orders --insert-row 1,1", "gc orders"):
        history.refused(command, code="newer-format", status=2)


@pytest.mark.parametrize(
    "path", ["../../../victim.parquet", "data/../../../../victim.parquet", "{here}/victim.parquet"]
)
def test_a_path_that_leaves_the_table(orders, path):
    shutil.copy(next(TABLE.glob("data/*")), "victim.parquet")
    reseal(entry_path(0), lambda entry: entry["contents"]["snapshot"].update(path=path.format(here=Path.cwd())))
    for command in ("snapshot orders", "gc --keep 1"):
        orders.refused(command, "victim.parquet", status=4, code="damaged")
    orders("source drop orders --yes")
    assert Path("victim.parquet").exists()


def test_links_are_not_followed_when_removing(orders):
    write("outside/precious", "x")
    (TABLE / "data" / "stray").symlink_to(Path("outside").absolute())
    orders("gc")
    shutil.copytree(TABLE / "data", "outside", dirs_exist_ok=True)
    shutil.rmtree(TABLE / "data")
    (TABLE / "data").symlink_to(Path("outside").absolute())
    orders.refused("gc", "symbolic link", status=4, code="damaged")
    orders("source drop orders --yes")
    assert len(list(Path("outside").iterdir())) == 2


def test_gc(history):
    leftovers = [
        Path(write(name, "x")) for name in (TABLE / "data" / "orphan.parquet", ".sverify/tmp/gone/dropped/HEAD")
    ]
    before = store_files()
    planned = history("gc --keep 2 --dry-run --json").json["tables"]
    assert store_files() == before
    assert history("gc --keep 2 --json").json["tables"] == planned
    assert [(each["name"], each["files"]) for each in planned] == [("orders", 4), ("v", 0), ("gone", 1)]
    assert not any(map(Path.exists, leftovers))
    for command in ("snapshot orders@1", "changes orders --since 1", "restore orders@0"):
        history.refused(command, "oldest version kept is v2", status=2, code="collected")
    history("gc --keep 9")
    assert len(history("log orders --json").json["versions"]) == 4
    assert history("changes orders --since 2").out == "_op,id,amount\ndelete,2,5\ninsert,5,5\n"
    history("verify --full")


def test_gc_keeps_what_a_restore_brought_back(history):
    history("restore orders@1")
    history("gc --keep 1")
    assert history.rows("orders") == [(2, 5), (3, 50)]


def test_entries_follow_their_schema(history):
    validator = Draft202012Validator(json.loads((ROOT / "schemas" / "log-entry.schema.json").read_text()))
    entries = [json.loads(file.read_text()) for file in Path(".sverify").glob("tables/*/log/*")]
    assert [set(entry) for entry in entries] == [set(validator.schema["properties"])] * 5
    assert [error.message for entry in entries for error in validator.iter_errors(entry)] == []


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_cloned_through_git(history):
    write(".gitignore", "*.parquet\n*.json\ndata/\nlog/\n")
    git = "git -c core.autocrlf=true -c user.name=t -c user.email=t@example.com"
    subprocess.run(
        f"{git} init -q && {git} add . && {git} commit -qm t && {git} clone -q . clone", shell=True, check=True
    )
    assert sorted(path.name for path in Path("clone/.sverify").iterdir()) == [".gitattributes", ".gitignore", "tables"]
    assert [history(f"--project clone {command}").data for command in READS] == [
        history(command).data for command in READS
    ]
    history("--project clone apply orders --delete-row 5,5")
    history("--project clone verify --full")


def test_moved_and_read_only(history):
    expected = history("changes orders --since 0").data
    shutil.rmtree(".sverify/cache")
    Path("moved").mkdir()
    shutil.move(".sverify", "moved")
    # Permissions do not bind root until it gives up that capability.
    unprivileged = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if os.geteuid() == 0 else []
    if unprivileged and not shutil.which("setpriv"):
        pytest.skip("running as root, without setpriv")
    subprocess.run(["chmod", "-R", "a-w", "moved"], check=True)

    def run(command):
        return subprocess.run([*unprivileged, *PROGRAM, "--project", "moved", *command.split()], capture_output=True)

    try:
        assert run("changes orders --since 0").stdout == expected
        assert [run(command).returncode for command in ("verify --full", "apply orders --insert-row 1,1")] == [0, 4]
    finally:
        subprocess.run(["chmod", "-R", "u+w", "moved"], check=True)


def test_a_key_that_an_entry_lacks_takes_its_default(history):
    def strip(entry):
        for key in ("message", "batch", "policies", "quarantines", "read_options", "contract", "schema_change"):
            del entry[key]
        del entry["contents"]["snapshot"]["deletes"]

    rows = history.rows("orders")
    reseal(entry_path(3), strip)
    history("verify --full")
    assert history.rows("orders") == rows
    reseal(entry_path(3), lambda entry: entry.pop("table_id"))
    history.refused("snapshot orders", "not a valid log entry", status=4, code="damaged")


def test_a_file_under_an_unknown_key_is_kept_and_checked(history):
    file = Path(write(TABLE / "data" / "novel.parquet", "x"))
    named = {"path": "data/novel.parquet", "size": 1, "sha256": hashlib.sha256(b"x").hexdigest()}
    reseal(entry_path(3), lambda entry: entry["contents"].update(novelty=[{"file": named}]))
    history("gc --keep 1")
    history("verify --full")
    file.write_text("y")
    assert "novel.parquet" in history("verify", status=1).out


def test_an_older_view_without_its_inputs_columns(orders):
    orders("refresh", write("v.sql", "SELECT id FROM orders"))
    reseal(Path(".sverify/tables/v/log", entry_path(0).name), lambda entry: entry.pop("input_layouts"))
    Path(".sverify/tables/v/HEAD").unlink()
    orders("replace orders - --allow-schema-change", stdin="id\n1\n")
    assert orders("quarantine v").out == "id,amount,_rules,_since\n"
    orders("source drop orders --yes")
    assert orders("quarantine v").out == "_rules,_since\n"
