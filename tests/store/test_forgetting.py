"""What gc has collected is in no file, and a private file makes private tables."""

import base64
import json
import random
import shutil
import stat
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sverify_cli import Project
from sverify_cli.formats import line_scan
from tests.store.test_released import RELEASED
from tests.support import mostly_slow, write


def everything():
    """Every byte under .sverify, with what is compressed or encoded spelled out."""
    parts = []
    for path in (path for path in Path(".sverify").rglob("*") if path.is_file()):
        parts.append(path.read_bytes())
        if parts[-1].startswith(b"PAR1"):
            parts.append(repr(pq.read_table(path).to_pylist()).encode())
        elif path.suffix == ".json":
            parts.append(base64.b64decode(json.loads(parts[-1])["contents"]["arrow_schema"]))
    return b"\n".join(parts)


def csv(rows):
    return "id,name\n" + "".join(f"{number},{name}\n" for number, name in rows)


PEOPLE = [(number, f"person-{number}-") for number in range(101)]


def test_a_deleted_row_is_in_no_file(cli, monkeypatch):
    monkeypatch.setattr(line_scan, "SMALLEST_FILE", 0)
    cli.init("t", csv(PEOPLE), "--key id")
    cli("replace t t.csv")
    cli("refresh", write("v.sql", "-- requires t: id <> 7\n-- on_violation: quarantine\nFROM t"))
    cli("apply t --delete-row 7,person-7- --delete-row 8,person-8-")
    cli("refresh")
    assert b"person-7-" in everything()
    cli("gc --keep 1")
    assert [name for _, name in PEOPLE if name.encode() not in everything()] == ["person-7-", "person-8-"]


def test_nor_is_one_of_a_dictionary_column(cli):
    pq.write_table(pa.table({"name": pa.array(["Ada", "Forgotten"]).dictionary_encode()}), "t.parquet")
    cli("source init t t.parquet")
    cli("apply t --delete-row Forgotten")
    cli("gc --keep 1")
    assert b"Forgotten" not in everything()


@pytest.mark.parametrize("seed", mostly_slow(range(6), 3))
def test_kept_versions_stay_as_they_were_through_any_history(cli, seed):
    chance, project = random.Random(seed), Project(".")
    cli.init("t", csv(PEOPLE[:40]))
    versions, changes, oldest = [PEOPLE[:40]], [None], 0
    for step in range(16):
        rows, kind = list(versions[-1]), chance.choice(["replace", "replace", "apply", "restore"])
        gone, new = rows.pop(chance.randrange(len(rows))), (step, f"new-{step}-")
        if kind == "restore":
            cli(f"restore t@{(wanted := chance.randrange(oldest, len(versions)))}")
            rows = versions[wanted]
        elif kind == "apply":
            cli(f"apply t --delete-row {gone[0]},{gone[1]} --insert-row {new[0]},{new[1]}")
            rows.append(new)
        else:
            rows.insert(chance.randrange(len(rows)), new)
            rows.insert(chance.randrange(len(rows)), rows.pop(0))
            cli("replace t -", stdin=csv(rows))
        versions.append(rows)
        changes.append(Project(".").changes("t", "previous").table)
        if chance.random() < 0.4:
            oldest = project.gc("t", keep=chance.choice([1, 2, 5]))[0].oldest_version
            held, kept = everything(), {name for rows in versions[oldest:] for _, name in rows}
            assert {name for rows in versions for _, name in rows if name.encode() in held} == kept
            assert [cli.rows(f"t@{number}") for number in range(oldest, len(versions))] == versions[oldest:]
            for number in range(oldest + 1, len(versions)):
                assert project.changes(f"t@{number}", "previous").table == changes[number]
            assert project.gc("t")[0].files == 0
    cli("verify --full")


@pytest.mark.parametrize("keep", [1, 2])
def test_a_project_of_an_earlier_release_forgets_and_keeps_its_digests(cli, keep):
    shutil.copytree(RELEASED / "format-2-views", ".", dirs_exist_ok=True)
    cli("apply customers --insert-row 6,Flo,2026-06-01")
    cli("apply orders --insert-row 61,1,61")
    shown = [cli(f"snapshot {name}").out for name in ("customers", "orders")]
    cli(f"gc --keep {keep}")
    assert b"'Di'" not in everything()
    assert [cli(f"snapshot {name}").out for name in ("customers", "orders")] == shown
    cli("verify --full")
    if keep == 2:
        assert cli("changes orders --since-contract cursor.json").out.endswith("insert,61,1,61\n")


def test_a_reader_that_gc_overtakes_finds_the_new_files(cli):
    cli.init("t", csv(PEOPLE))
    cli("apply t --delete-row 7,person-7-")
    table = Project(".").source("t")._table
    entry = table.log.head()
    cli("gc --keep 1")
    assert len(table.rows(entry).table()) == 100


def test_the_line_cache_follows_the_rows(cli, monkeypatch):
    monkeypatch.setattr(line_scan, "SMALLEST_FILE", 0)
    cli.init("t", csv(PEOPLE))
    cli("replace t -", stdin=csv(PEOPLE[1:]))
    cli("gc --keep 1")
    monkeypatch.setattr("sverify_cli.store.commit.written_and_hashed", None)  # Reading the whole file would fail.
    cli("replace t -", stdin=csv(PEOPLE[2:]))
    assert cli.rows("t") == PEOPLE[2:]


def test_no_cache_keeps_the_hash_of_a_forgotten_row(cli, monkeypatch):
    monkeypatch.setattr(line_scan, "SMALLEST_FILE", 0)
    cli.init("t", csv(PEOPLE))
    cli("apply t --delete-row 7,person-7-")
    write(f".sverify/cache/t/{'0' * 64}.keys", "an index of an earlier release")
    before = set(Path(".sverify/cache/t").iterdir())
    assert Path(".sverify/cache/t/lines") in before
    cli("gc --keep 1")
    assert not any(map(Path.exists, before))


def test_gc_removes_nothing_while_the_record_of_rewritten_files_is_lost(cli):
    cli.init("t", csv(PEOPLE))
    cli("apply t --delete-row 7,person-7-")
    cli("gc --keep 1")
    kept = Path(".sverify/tables/t/KEPT")
    content = kept.read_bytes()
    kept.unlink()
    cli.refused("gc --keep 1", code="damaged", status=4)
    kept.write_bytes(content)
    assert len(cli.rows("t")) == 100


@pytest.mark.parametrize(("mode", "closed"), [(0o600, 0o077), (0o640, 0o007)])
def test_a_private_file_makes_private_tables(cli, mode, closed):
    Path(write("secret.csv", csv(PEOPLE))).chmod(mode)
    cli("source init secret secret.csv")
    cli.init("open", csv(PEOPLE))
    cli("refresh", write("v.sql", "FROM secret JOIN open USING (id, name)"))
    cli("apply secret --delete-row 7,person-7-")
    cli("refresh")
    cli("gc --keep 1")

    def others_see(name):
        paths = [*Path(".sverify/tables", name).glob("data*/*"), Path(".sverify/cache", name)]
        return {bool(stat.S_IMODE(path.stat().st_mode) & closed) for path in paths}

    assert [others_see(name) for name in ("secret", "v", "open")] == [{False}, {False}, {True}]


def test_a_restored_version_can_rest_on_the_snapshot_that_gc_has_just_written(cli):
    cli.init("t", csv(PEOPLE))
    for number in (1, 2):
        cli(f"apply t --delete-row {number},person-{number}-")
    cli("restore t@1")
    before = [cli(f"snapshot t@{version}").out for version in (2, 3)]
    cli("gc --keep 2")
    assert [cli(f"snapshot t@{version}").out for version in (2, 3)] == before
    assert b"person-1-" not in everything()
    cli("verify --full")
