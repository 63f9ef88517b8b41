"""A version that is stored as its change."""

import json
import random
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jsonschema import Draft202012Validator

from sverify_cli import Changes, Guards, Project
from sverify_cli.store import log as store_log
from tests.store.deliveries import delivery, stored_entries
from tests.store.test_damage import harms
from tests.support import ROOT, mostly_slow, write

TABLE = Path(".sverify/tables/t")


@pytest.fixture
def mixed(cli):
    """A snapshot and four patches, of which the first and the last were applied."""
    cli.init("t", delivery(100))
    cli("apply t --delete-row 99,0")
    cli("replace t -", stdin=delivery(99, changed=1))
    cli("replace t -", stdin=delivery(99, changed=2))
    cli("apply t --delete-row 50,0 --insert-row 50,5")
    assert [len(entry["contents"]["patches"]) for entry in stored_entries("t")] == [0, 1, 2, 3, 4]
    return cli


def snapshots(name="t"):
    return len({entry["contents"]["snapshot"]["path"] for entry in stored_entries(name)})


@pytest.mark.parametrize("any_order", mostly_slow([False, True], 2))
def test_many_nights_give_back_every_delivery(cli, any_order):
    chance, project = random.Random(1), Project(".")
    rows = [(n, chance.randbytes(40).hex()) for n in range(400)]
    deliveries = []
    for night in range(24):
        for _ in range(2):
            del rows[chance.randrange(len(rows))]
            rows.insert(chance.randrange(len(rows)), (-night, "new"))
        if night % 4 == 0:
            rows.insert(chance.randrange(len(rows)), rows.pop(chance.randrange(len(rows))))
        if any_order:
            chance.shuffle(rows)
        deliveries.append(pa.table(list(zip(*rows, strict=True)), ["id", "text"]))
        project.replace("t", deliveries[-1], create=True, guards=Guards(any_order=any_order))

    assert snapshots() == 1
    assert max(len(entry["contents"].get("patches", ())) for entry in stored_entries("t")) == 10
    shutil.rmtree(".sverify/cache")
    for version, delivered in enumerate(deliveries):
        stored, order = cli.table(f"t@{version}"), [("id", "ascending"), ("text", "ascending")]
        assert stored.sort_by(order) == delivered.sort_by(order) if any_order else stored == delivered
    cli("verify --full")


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet", "arrow"])
def test_a_snapshot_has_the_bytes_of_a_fresh_tables(cli, kind):
    cli.init("t", delivery(100), "--type amount=float64")
    tonight = delivery(100, changed=7, order=[99, *range(99)]).replace("\n5,0\n", "\n5,-0.0\n")
    cli("replace t -", stdin=tonight)
    cli.init("fresh", tonight, "--type amount=float64")
    assert snapshots() == 1
    assert cli(f"snapshot t --format {kind}").data == cli(f"snapshot fresh --format {kind}").data
    assert cli("changes t --since 0").out == "_op,id,amount\ndelete,7,0.0\ninsert,7,7.0\n"


@pytest.mark.parametrize("way", ["replace t -", "replace t - --any-order", "apply t --key id --upsert -"])
def test_a_negative_zero_goes_with_the_delivery_that_lacks_it(cli, way):
    cli.init("t", delivery(100, changed=5), "--type amount=float64")
    for _ in range(2):
        cli(way, stdin=delivery(100).replace("\n5,0\n", "\n5,-0.0\n"))
    cli("replace t - --any-order", stdin=delivery(100))
    held = cli("snapshot t").out
    assert "-0.0" in held
    cli("replace t -", stdin=held.replace("-0.0", "0.0"))
    assert (cli("snapshot t").out, snapshots()) == (held.replace("-0.0", "0.0"), 1)


def test_a_negative_zero_that_a_batch_hid_does_not_outlive_a_delivery(cli):
    cli.init("t", delivery(100).replace("\n5,0\n", "\n5,-0.0\n"), "--type amount=float64")
    cli("apply t --delete-row 5,0")
    cli("replace t -", stdin=cli("snapshot t").out)
    cli("apply t --insert-row 5,0")
    cli("replace t -", stdin=delivery(100))
    assert "-0.0" not in cli("snapshot t").out


@pytest.mark.parametrize(
    "tonight",
    [delivery(100, order=range(99, -1, -1)), delivery(100).replace(",0", ",1"), "id\n1\n"],
    ids=["reordered", "all new", "other columns"],
)
def test_what_is_no_small_change_is_stored_whole(mixed, tonight):
    mixed("replace t -", stdin=delivery(99, changed=3))  # After which the next is expected to be a change too.
    mixed("replace t - --allow-schema-change --accept shrink", stdin=tonight)
    assert (mixed("snapshot t").out, snapshots(), stored_entries("t")[-1]["contents"]["patches"]) == (tonight, 2, [])
    mixed("verify --full")


def test_the_same_delivery_writes_no_data(mixed):
    files = set(TABLE.glob("data/*"))
    mixed("replace t -", stdin=mixed("snapshot t").out)
    assert (set(TABLE.glob("data/*")), mixed.version("t")) == (files, 5)


def test_applies_and_recomputed_views_follow_the_same_policy(cli):
    rows = pa.table({"id": range(10_000)})
    Project(".").init("t", rows)
    write("v.sql", "SELECT id FROM t ORDER BY id LIMIT 20000 OFFSET 0")
    for night in range(6):
        Project(".").source("t").apply(Changes([(-n - 1,) for n in range(night * 600, night * 600 + 600)]))
        assert cli("refresh v.sql --json").json["views"][0]["mode"] == "recomputed"
    assert (snapshots("t"), snapshots("v")) == (1, 1)
    assert cli.table("v")["id"].to_pylist() == list(range(-3600, 10_000))
    Project(".").source("t").apply(Changes(deletes=rows.slice(0, 3000)))
    assert (snapshots("t"), len(cli.table("t"))) == (2, 10_600)


def test_the_files_are_plain_parquet_and_the_entries_follow_their_schema(mixed):
    validator = Draft202012Validator(json.loads((ROOT / "schemas" / "log-entry.schema.json").read_text()))
    assert [error.message for entry in stored_entries("t") for error in validator.iter_errors(entry)] == []
    patch = stored_entries("t")[-1]["contents"]["patches"][-1]
    assert pq.read_table(TABLE / patch["path"]).to_pydict() == {"id": [50, 50], "amount": [0, 5]}


def test_a_release_that_knows_only_earlier_formats_refuses(mixed, monkeypatch):
    monkeypatch.setattr(store_log, "STORE_FORMAT", 2)
    for command in ("snapshot t", "apply t --insert-row 1,1", "gc t --keep 1", "verify"):
        mixed.refused(command, code="newer-format", status=2)


def test_gc_keeps_what_kept_versions_rest_on_and_nothing_else(mixed):
    expected = mixed("snapshot t").out
    mixed("gc --keep 1")
    assert [pq.read_metadata(file).num_rows for file in TABLE.glob("data/*")] == [99]
    assert mixed("snapshot t").out == expected
    mixed("replace t - --accept shrink", stdin="id,amount\n1,1\n")
    mixed("gc --keep 1")
    assert len(list(TABLE.glob("data/*"))) == 1
    mixed("verify --full")


def test_a_restored_version_takes_more_patches(mixed):
    mixed("restore t@2")
    mixed("replace t -", stdin=delivery(99, changed=8))
    assert (mixed("snapshot t").out, snapshots()) == (delivery(99, changed=8), 1)


@pytest.mark.parametrize("pattern", mostly_slow(["tables/t/data/*", "cache/t/*"], 2))
def test_damage_never_gives_wrong_rows(mixed, pattern):
    reads = ["snapshot t", "snapshot t@2 --limit 1", "changes t --since 1", "apply t --delete-row 2,2 --dry-run --json"]
    reads.append(f"replace t {write('next.csv', delivery(99, changed=4))} --dry-run --json")
    right, is_essential = [mixed(command).data for command in reads], "data" in pattern
    files = list(Path(".sverify").glob(pattern))
    assert len(files) > 3
    for file in files:
        content = file.read_bytes()
        for harmed in list(harms(content))[:5:2]:  # Missing, cut short, and one wrong bit.
            file.unlink()
            if harmed is not None:
                file.write_bytes(harmed)
            for command, expected in zip(reads, right, strict=True):
                result = mixed(command, status=None)
                assert (result.status, result.data) in [(0, expected), *[(4, b"")] * is_essential], (file, command)
            assert (str(file) in mixed("verify", status=int(is_essential)).out) == is_essential
            write(file, content)


@pytest.mark.parametrize("flag", ["", "--any-order"])
@pytest.mark.parametrize("changed", [1, 2])
@pytest.mark.parametrize("part", [0, 1])
def test_a_delivery_never_comes_to_rest_on_damage(cli, flag, changed, part):
    cli.init("t", delivery(100))
    cli("replace t -", stdin=delivery(100, changed=1))
    file = TABLE / Project(".").entry("t").contents.files[part].path
    file.write_bytes(file.read_bytes()[::-1])
    assert "damaged" in cli(f"replace t - {flag}", stdin=delivery(100, changed)).err
    assert cli("snapshot t").out == delivery(100, changed)


def test_an_open_read_outlives_gc_and_drop(mixed):
    expected, rows = mixed.table("t"), Project(".").snapshot("t")
    mixed("source drop t --yes")
    assert rows.table == expected
