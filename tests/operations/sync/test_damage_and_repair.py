import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest

from sverify_cli.store.log import checksummed_json
from tests.operations.sync.sides import files_in, flipped
from tests.support import mostly_slow, write

only_a_directory = pytest.mark.parametrize("remote", ["directory"], indirect=True)
SPOILED = {"damaged": flipped, "cut": lambda content: content[:-9], "removed": lambda content: None}


@pytest.fixture
def full(a):
    """`a`, with every kind of file."""
    a.init("t", "--key id")
    a.forget("t", 7)
    a.add("t", 200, 201)
    a("apply t --insert-row 1,again", status=3)
    a("refresh", write("v.sql", "FROM t"))
    a("refresh", write("v.sql", "-- Reworded.\nFROM t"))
    assert {"t/KEPT", "t/SETTINGS", "v/SQL"} < files_in(a.tables).keys()
    return a


def spoil(path, how):
    content = SPOILED[how](path.read_bytes())
    path.unlink()
    if content is not None:
        path.write_bytes(content)


@pytest.mark.parametrize("how", mostly_slow(SPOILED, 2))
def test_repair_replaces_just_what_fails_its_check(full, remote, how):
    full("push", remote)
    whole = files_in(full.tables)
    for name in (name for name in whole if "journal" not in name):
        spoil(path := full.tables / name, how)
        if (name, how) == ("v/SQL", "removed"):  # Nothing says that there was one.
            full("pull")
        else:
            tables = full("verify --repair --json").json["tables"]
            assert [each for table in tables for each in table["repaired"]] == [str(path.absolute())]
        assert files_in(full.tables) == whole, name


@only_a_directory
def test_repair_of_much_at_once(full, remote):
    full("push", remote)
    full.add("t", 202)
    whole = files_in(full.tables)
    for path in [*sorted((full.tables / "t/log").iterdir())[:-1], full.tables / "t/HEAD", full.tables / "t/SETTINGS"]:
        path.unlink()
    for part in ("log", "data"):
        shutil.rmtree(full.tables / "v" / part)
    shutil.move("remote", "elsewhere")
    full.refused("verify --from elsewhere", "usage", 2)
    full.refused("verify --repair", "no-remote", 2)
    full("verify --full --repair --from elsewhere")
    assert files_in(full.tables) == whole


@only_a_directory
def test_repair_takes_nothing_from_another_history(a, b, shared):
    a.add("t", 200)
    a("push")
    b.add("t", 300)
    b("source drop u --yes")
    b.init("u")
    for entry in ("t/log/00000000000000000001.json", "u/log/00000000000000000000.json"):
        spoil(b.tables / entry, "damaged")
    before = files_in(b.tables)
    b("verify --repair", status=1)
    assert files_in(b.tables) == before


@only_a_directory
def test_repair_does_not_undo_a_gc_that_was_never_pushed(full, remote):
    full("push", remote)
    full.forget("t", 8)
    spoil(full.tables / "t/KEPT", "damaged")
    before = files_in(full.tables / "t").keys()
    full("verify --repair", status=1)
    assert files_in(full.tables / "t").keys() == before


@only_a_directory
@pytest.mark.parametrize("how", ["damaged", "removed"])
def test_a_push_spreads_no_damage(full, b, remote, how):
    whole, state = files_in(full.tables), full.state()
    for name, content in whole.items():
        spoil(path := full.tables / name, how)
        result = full("push", remote, status=None)
        if result.status:
            assert (result.status, result.error.code) == (4, "damaged")
            assert str(path) in result.err or (name, how) == ("t/KEPT", "removed")
            assert not [each for each in remote.files() if "index" in each]
        else:
            assert name.endswith(("HEAD", "SQL")) or "journal" in name
            b("pull", remote)
            b("verify --full")
            assert b.state() == state or name == "v/SQL"
        path.write_bytes(content)
        for place in ("remote", "b"):
            shutil.rmtree(place, ignore_errors=True)


@pytest.mark.parametrize("how", ["damaged", "removed"])
def test_a_pull_names_what_is_damaged_there_and_writes_nothing(full, b, remote, how):
    full("push", remote)
    for name, content in remote.files().items():
        remote.put(name, SPOILED[how](content))
        if "index" in name and how == "removed":
            b.refused(f"pull {remote}", "no-remote", 2)
        else:
            assert f"{remote}/{name}" in b.refused(f"pull {remote}", "damaged", 4).replace("/*-", "/0-")
        assert not b.directory.exists()
        remote.put(name, content)


def test_damage_on_both_sides_is_named_and_never_pruned_over(full, remote):
    full("push", remote)
    name, content = next(each for each in remote.files().items() if each[1].startswith(b"PAR1") and "/t." in each[0])
    remote.put(name, None)
    full("source drop v --yes")
    before = remote.files()
    assert name.replace("/0-", "/*-") in full.refused("push --prune", "damaged", 4)
    assert remote.files() == before
    remote.put(name, flipped(content))
    spoil(path := full.tables / f"t/data/{name[-64:-32]}.parquet", "cut")
    result = full("verify --repair", status=1)
    assert (name in result.err, str(path) in result.out, path.read_bytes()) == (True, True, content[:-9])


def test_a_remote_that_lost_its_newest_push_takes_nothing_back(a, c, shared):
    a("source set t --key id")
    a.init("new")
    a("push")
    shared.put(min(name for name in shared.files() if "index" in name), None)
    a.refused("pull", "damaged", 4)
    a("push")
    c("pull", shared)
    assert c.state() == a.state()


@only_a_directory
def test_a_damaged_record_says_how_to_go_on(a, shared):
    spoil(record := a.directory / ".sverify/REMOTES", "damaged")
    assert "Remove it" in a.refused("push", "damaged", 4)
    record.unlink()
    a.add("t", 200)
    assert a.actions("push", shared) == {"t": "updated"}


class Forger:
    """Rewrites a remote of one table, with checksums that hold."""

    def __init__(self):
        (self.path,) = Path("remote/sverify-index").iterdir()
        self.index = json.loads(self.path.read_text())
        (self.table,) = self.index["tables"]
        (self.directory,) = Path("remote/sverify-objects").iterdir()
        self.entry = json.loads(next(self.directory.glob("0-0.*")).read_text())
        self.snapshot = self.entry["contents"]["snapshot"]

    def object(self, content):
        write(self.directory / (name := f"0-{hashlib.sha256(content).hexdigest()}"), content)
        return name

    def keep(self, **fields):
        self.table["notes"]["KEPT"] = self.object(checksummed_json({"oldest_version": 0} | fields))

    def save(self):
        del self.entry["checksum"], self.index["checksum"]
        content = checksummed_json(self.entry)
        self.table["state"]["entry"] = json.loads(content)["checksum"]
        write(self.directory / f"0-0.{self.table['state']['entry']}", content)
        self.path.write_bytes(checksummed_json(self.index))


OUT = "../" * 6 + "escaped"
FORGERIES = {
    "nothing": (None, lambda forger: None),
    "stray object": (None, lambda forger: write(forger.directory / "0-escaped.json", "x")),
    "event": (None, lambda f: f.table["notes"].update(JOURNAL=f.object(checksummed_json({"events": [OUT]})))),
    "table name": ("damaged", lambda forger: forger.table["state"].update(name=OUT)),
    "table id": ("damaged", lambda forger: forger.table["state"].update(table_id=OUT)),
    "endless log": ("damaged", lambda forger: forger.table["state"].update(sequence=10**18)),
    "set-user-id": ("damaged", lambda forger: forger.table.update(access=0o4777)),
    "note": ("damaged", lambda forger: forger.table["notes"].update(KEPT=OUT)),
    "no tables": ("damaged", lambda forger: forger.index.update(tables=7)),
    "data path": ("damaged", lambda forger: forger.snapshot.update(path=f"data/{OUT}")),
    "absolute path": ("damaged", lambda forger: forger.snapshot.update(path=str(Path("escaped").absolute()))),
    "size as text": ("damaged", lambda forger: forger.snapshot.update(size="5")),
    "other rows": ("damaged", lambda f: write(f.directory / f"0-{f.snapshot['sha256']}", b"PAR1")),
    "checksum as path": ("damaged", lambda forger: forger.snapshot.update(sha256=OUT)),
    "runs": ("damaged", lambda forger: forger.keep(earlier=[OUT])),
    "kept path": ("damaged", lambda f: f.keep(files={f.entry["checksum"]: {"snapshot": f.snapshot | {"path": OUT}}})),
    "nothing kept": ("damaged", lambda forger: forger.keep(oldest_version=5)),
    "newer index": ("newer-format", lambda forger: forger.index.update(format=99)),
    "newer entry": ("newer-format", lambda forger: forger.entry.update(format=99)),
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_remote_is_input_from_outside(a, b, forgery):
    a.init("t")
    a("push remote")
    code, forge = FORGERIES[forgery]
    forge(forger := Forger())
    forger.save()
    if code:
        b.refused("pull remote", code, 4 if code == "damaged" else 2)
    else:
        b("pull remote")
        assert files_in(b.tables) == files_in(a.tables)
    assert not list(Path().rglob("escaped"))


@only_a_directory
def test_links_and_pipes_in_a_remote_are_not_followed(a, c, shared):
    directory = next(Path("remote/sverify-objects").glob("t.*"))
    shutil.move(directory, "mine")
    directory.symlink_to(Path("mine").absolute())
    before = files_in(Path("mine"))
    a.forget("t", 7)
    a.refused("push --prune", "damaged", 4)
    assert files_in(Path("mine")) == before
    os.mkfifo("remote/sverify-index/000000000000.json")
    c.refused("pull remote", "damaged", 4)
