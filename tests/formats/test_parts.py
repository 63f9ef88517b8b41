"""Deliveries of many files."""

import bz2
import gzip
import json
import lzma
import resource
import tarfile
from pathlib import Path

import pyarrow as pa
import pytest

from sverify_cli import ReadOptions
from sverify_cli.errors import UnreadableInput
from sverify_cli.formats.delivery import Delivery
from sverify_cli.formats.read import read_grid
from sverify_cli.formats.target import Target
from sverify_cli.locations import seekable
from sverify_cli.locations.locate import locate
from sverify_cli.locations.parts import Receipt
from tests.formats.made import parquet, tarred, workbook, zipped
from tests.support import write

PARTS = {"a.csv": "id,v\n1,1\n", "sub/b.csv.gz": gzip.compress(b"V;id\n2.5;2\n"), "sub/c.json": '[{"id":3,"v":null}]'}
CLUTTER = {
    "a.csv.md5": "x",
    "_SUCCESS": "",
    ".a.csv.crc": "x",
    "__MACOSX/a.csv": "x",
    "README.txt": "x",
    "part-00003.csv": "",
}
ROWS = [(1, 1.0), (2, 2.5), (3, None)]


def directory(files, name="parts"):
    for path, content in files.items():
        write(f"{name}/{path}", content)
    return name


@pytest.mark.parametrize(
    "deliver",
    [
        lambda files: directory(files),
        lambda files: directory(files) and " ".join(f"parts/{name}" for name in PARTS),
        lambda files: write("parts.zip", zipped(files)),
        lambda files: write("parts.dat", tarred({f"./{name}": data for name, data in files.items()})),
        *(lambda files, kind=kind: write("parts.dat", tarred(files, kind)) for kind in ("gz", "bz2", "xz")),
    ],
    ids=["directory", "files", "zip", "tar", "tar.gz", "tar.bz2", "tar.xz"],
)
def test_parts_are_matched_by_name_and_typed_together(cli, deliver):
    given = deliver(PARTS | CLUTTER)
    cli(f"source init t {given} --strict")
    assert (cli.rows("t"), cli.types("t")) == (ROWS, {"id": "int64", "v": "float64"})
    assert cli(f"replace t {given} --if-changed --json").json["status"] == "unchanged"


@pytest.mark.parametrize("compress", [bz2.compress, lzma.compress])
def test_bzip2_and_xz(cli, compress):
    content = compress(b"id\n1\n") + compress(b"2\n")
    cli("source init t -", stdin=content)
    assert cli.rows("t") == [(1,), (2,)]
    cli.refused("replace t -", "cut off", stdin=content[:-5], status=2)


def test_every_command_that_reads_rows_takes_parts(orders):
    directory({"a.csv": "id,amount\n3,3\n", "b.csv": "amount,id\n4,3\n"})
    orders("apply orders --insert -", stdin=zipped({"x/a.csv": "id,amount\n9,9\n"}))
    orders("apply orders --insert parts")
    assert orders.rows("orders")[2:] == [(9, 9), (3, 3), (3, 4)]
    orders.refused("contract record parts --view v --plan orders.csv --source orders --ensure 'unique(id)'", "id=3")


def test_hive_partitions(cli):
    files = {
        "year=2030/city=New%20York/part-0.parquet": parquet({"n": pa.array([1], pa.int32()), "x": [None]}),
        "year=2031/city=__HIVE_DEFAULT_PARTITION__/part-0.parquet": parquet({"x": ["a"], "n": [2**40]}),
    }
    cli(f"source init t {directory(files)}")
    assert cli.rows("t") == [(1, None, 2030, "New York"), (2**40, "a", 2031, None)]
    assert cli("replace t - --if-changed --json", stdin=zipped(files)).json["status"] == "unchanged"
    paths = " ".join(f"parts/{name}" for name in files)
    cli.refused(f"source init u {paths}", "--drop year,city", code="ambiguous-part", status=2)
    cli(f"source init u {paths} --drop year,city")
    assert cli.rows("u") == [row[:2] for row in cli.rows("t")]
    cli(f"source init v {directory({'k=1/a.csv': '5,x'}, 'plain')} --no-header --rename k=key")
    cli("replace v plain")
    assert (cli.rows("v"), list(cli.types("v"))) == ([(5, "x", 1)], ["column1", "column2", "key"])


def test_typed_parts_beside_text(cli):
    files = {"a.parquet": parquet({"n": [1], "v": ["007"]}), "b.xlsx": workbook(s=[["n", "v"], [2.5, "8"]])}
    cli(f"source init t {directory(files)}")
    assert cli.rows("t") == [(1, "007"), (2.5, "8")]


def test_one_parts_decimal_commas_do_not_spread_to_another(cli):
    given = directory({"a.csv": "id,v,w\n1,1.234,7.50\n", "b.csv": "id;v;w\n2;1.000,5;3\n"})
    cli(f"source init t {given} --strict")
    assert cli.rows("t") == [(1, 1.234, 7.5), (2, 1000.5, 3)]


def test_a_partition_does_not_follow_the_files_decimal_commas(cli):
    cli(f"source init t {directory({'v=1.250/a.csv': 'n' + chr(10) + '1.000'})} --decimal-comma")
    assert cli.rows("t") == [(1000, 1.25)]


def test_files_that_may_or_may_not_be_parts(cli):
    given = directory({"a.csv": "id\n1\n", "_b.csv": "id\n2\n"})
    cli.refused(f"source init t {given}", "_b.csv", code="ambiguous-part", status=2)
    cli("source init both parts parts/_b.csv --strict")
    write("parts/manifest.json", '{"files": [{"name": "a.csv"}]}')
    cli.refused("source init t parts parts/_b.csv", "manifest.json", "DIR/*.csv", status=2)
    cli("source init t parts/a.csv parts/_b.csv --strict")
    assert cli.rows("t") == sorted(cli.rows("both")) == [(1,), (2,)]


def test_a_part_with_no_column_in_common_is_never_filled(cli):
    given = directory({"xaa": "a,b\nx,y\n", "xab": "p,q\nr,s\n"})
    assert "--fill" not in cli.refused(f"source init t {given} --fill-missing", "xab", "no header", status=2).err


def test_a_message_names_the_part(orders):
    good = {"a.csv": "id,amount\n1,1\n"}
    for content, words, status in (
        ("id,amount\n2,2\n3,x\n", ["p.zip/b.csv, line 3"], 3),
        ("id\n2\n", ["p.zip/b.csv", "lacks 'amount'", "--fill-missing"], 2),
        ("", ["p.zip/b.csv", "zero bytes"], 2),
        (zipped(good), ["p.zip/b.csv", "zip archive"], 2),
    ):
        orders.refused(f"replace orders {write('p.zip', zipped(good | {'b.csv': content}))}", *words, status=status)
    orders("replace orders - --fill-missing", stdin=zipped(good | {"b.csv": "id\n2\n"}))
    assert orders.rows("orders") == [(1, 1), (2, None)]
    # NULL for one part's absent column would wipe the values that an upsert is to keep.
    patch = zipped({"a.csv": "id\n1\n", "b.csv": "id,amount\n2,2\n"})
    orders.refused("apply orders --key id --upsert -", "other columns", stdin=patch, status=2)


def test_parts_whose_types_conflict(cli):
    given = directory({"a.parquet": parquet({"n": [1]}), "b.parquet": parquet({"n": ["x"]})})
    cli.refused(f"source init t {given}", ".parquet, row 1", "--type n=string", status=2)
    cli(f"source init t {given} --type n=string")
    assert cli.rows("t") == [("1",), ("x",)]


TWO = {"a.csv": "id\n1\n", "b.csv": "id\n2\n"}
REFUSED = {
    "cut zip": (zipped(TWO)[:-30], "cut off"),
    "damaged zip": (zipped(TWO).replace(b"\xcbL\xe1", b"\xcbM\xe1"), "damaged"),
    "empty zip": (zipped({}), "no files"),
    "tar cut between files": (tarred(TWO)[:1024], "cut off"),
    "tar cut in a header": (tarred(TWO)[:1100], "cut off"),
    "tar cut in a file": (tarred(TWO)[:1538], "cut off"),
    "tar with a broken header": (tarred(TWO).replace(b"b.csv", b"c.csv"), "damaged"),
    "cut tar.gz": (tarred(TWO, "gz")[:-4], "cut off"),
    "ods": (zipped({"mimetype": "application/vnd.oasis.opendocument.spreadsheet"}), ".ods"),
    "delta": (zipped(TWO | {"_delta_log/0.json": "{}"}), "Delta table"),
    "iceberg": (zipped(TWO | {"t/metadata/v1.metadata.json": "{}"}), "Iceberg table"),
    "a partition of hudi": (zipped(TWO | {".hoodie_partition_metadata": ""}), "Hudi table"),
    "an unfinished job": (zipped(TWO | {"_temporary/0/c.csv": "id\n3\n"}), "not finished"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_refused(cli, name):
    cli.refused("source init t -", REFUSED[name][1], stdin=REFUSED[name][0], status=2)


def test_no_part_is_read_twice(cli):
    directory(TWO)
    cli.refused("source init t parts/a.csv parts/../parts/a.csv", "twice", status=2)
    cli.refused("source init t parts parts/a.csv", "twice", status=2)
    twins = tarred(TWO)[:1024] + tarred(TWO), zipped(TWO | {"a.csv.gz": gzip.compress(b"id\n1\n")})
    for content in twins:
        cli.refused("source init t -", "a.csv", "twice", stdin=content, status=2)
    Path("parts/again").symlink_to(".")
    cli.refused("source init t parts", "second time", status=2)


def test_nothing_is_unpacked_by_its_path(cli, tmp_path):
    files = {f"{tmp_path}/absolute.csv": "id\n1\n", "../climbing.csv": "id\n2\n"}
    for name, pack in (("z", zipped), ("t", tarred)):
        cli(f"source init {name} -", stdin=pack(files))
        assert sorted(cli.rows(name)) == [(1,), (2,)]
    assert not [*tmp_path.glob("*.csv"), *tmp_path.parent.glob("*.csv")]
    with tarfile.open("link.tar", "w") as archive:
        link = tarfile.TarInfo("a.csv")
        link.type, link.linkname = tarfile.SYMTYPE, write("outside.csv", "id\n3\n")
        archive.addfile(link)
    cli.refused("source init u link.tar", "is a link", status=2)


def test_limits(cli, monkeypatch):
    huge = tarfile.TarInfo("a.csv")
    huge.size = 2 << 30
    cli.refused("source init t -", "limit", stdin=gzip.compress(huge.tobuf()), status=2)
    monkeypatch.setattr(seekable, "FREE_EXPANSION", 1000)
    for content in (zipped({"a.csv": "1\n" * 500_000}), bz2.compress(b"1\n" * 500_000)):
        cli.refused("source init t -", "limit", stdin=content, status=2)
    monkeypatch.setattr(seekable, "MOST_FILES", 1)
    for pack in (zipped, tarred):
        cli.refused("source init t -", "limit of 1 files", stdin=pack(TWO), status=2)


def test_parts_are_not_all_open_at_once(cli):
    shapes = {"csv": "id\n%d\n", "jsonl": '{"id": %d}\n'}
    directory({f"{n}.{kind}": shape % n for n in range(100) for kind, shape in shapes.items()})
    done = cli.process("source init t parts", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (96, 96)))
    assert (done.status, len(cli.rows("t"))) == (0, 200)


def test_a_partition_is_read_whatever_its_value(cli):
    values = ["US.OK", "order.done", "readme", "x.md5", "M%FCller", "M%F6ller"]
    cli("source init t --strict", directory({f"k={value}/part-0.csv": "id\n1\n" for value in values}))
    assert sorted(value for _, value in cli.rows("t")) == sorted(values)


@pytest.mark.parametrize("folder", ["monday.done", "license"])
def test_parts_in_a_folder_that_is_skipped_are_refused(cli, folder):
    directory({"q.csv": "id\n1\n", "q.csv.metadata": b"\0", f"{folder}/terms.txt": "x"})
    cli("source init t parts --strict")
    write(f"parts/{folder}/b.csv", "id\n2\n")
    cli.refused("replace t parts", f"{folder}/b.csv", code="ambiguous-part", status=2)


@pytest.mark.parametrize(
    ("books", "inside", "kind"),
    [
        ("_delta_log/0.json", "a=1/b=2", "Delta"),
        ("_spark_metadata/0", "a=1", "Spark"),
        ("metadata/v1.metadata.json", "data/a=1", "Iceberg"),
        ("metadata/v1.metadata.json", "data", "Iceberg"),
    ],
)
def test_a_partition_of_a_lake_table_is_refused(cli, books, inside, kind):
    directory({f"{inside}/part-0.csv": "id\n1\n", "inbox/a=1/b.csv": "id\n2\n", "metadata/notes.txt": "x"})
    cli(f"source init t parts/{inside}")
    write(f"parts/{books}", "{}")
    for given in (inside, f"{inside}/"):
        cli.refused(f"replace t parts/{given}", kind, code="ambiguous-part", status=2)
    cli(f"replace t parts/{inside}/part-0.csv --strict")
    cli("replace t parts/inbox/a=1 --strict")


def test_what_warehouses_leave_beside_their_exports_is_no_data(cli):
    query = "0f8fad5b-d9cb-469f-a165-70867728950e"
    files = {"0000_part_00": "a\n", "0001_part_00": "", f"{query}-manifest.csv": "s3://b/k\n", f"{query}.metadata": "x"}
    cli("source init t --no-header --strict", directory(files | {"cargo-manifest.csv": "b\n", "b-journal": "c\n"}))
    assert sorted(cli.rows("t")) == [("a",), ("b",), ("c",)]
    write("parts/sales_20300915_part_02.csv", "")
    cli.refused("replace t parts", "zero bytes", status=2)


def stream_log(*names):
    return "v1" + "".join(f'\n{{"path":"file:///out/k=a%20b/{name}","size":5,"action":"add"}}' for name in names)


SPARK_LOGS = {
    "a batch that never committed": {
        "_spark_metadata/0": stream_log("part-9.csv"),
        "_spark_metadata/9.compact": stream_log("part-0-tid-1-a.csv"),
        "_spark_metadata/10": stream_log("part-0-tid-2-a.csv.gz"),
    },
    "a job that never committed": {"k=a b/_started_3": ""},
    "a task that ran twice": {"k=a b/_committed_3": '{"added": ["part-0-tid-3-b.csv"], "removed": []}'},
    "a file that was replaced": {
        "k=a b/_committed_2": '{"added": ["part-0-tid-2-a.csv.gz"], "removed": ["part-0-tid-3-a.csv"]}'
    },
}


@pytest.mark.parametrize("case", SPARK_LOGS)
def test_a_file_that_spark_would_not_read_is_refused(cli, case):
    directory(SPARK_LOGS[case] | {f"k=a b/part-0-tid-{job}-a.csv": f"id\n{job}\n" for job in (1, 2, 3)})
    for given in ("parts", "."):
        cli.refused(f"source init t {given}", "part-0-tid-3-a.csv", "move such files aside", status=2)
    Path("parts/k=a b/part-0-tid-3-a.csv").unlink()
    cli("source init t parts --strict")
    assert cli.rows("t") == [(1, "a b"), (2, "a b")]


def partial_reasons(*paths):
    delivery = Delivery(list(map(locate, paths)))
    grid = read_grid(delivery, Target(), ReadOptions())
    return delivery.partial, sum(len(parse()) for parse in grid.blocks())


@pytest.mark.parametrize(
    "name", ["b.csv.filepart", "b.csv.part", "b.csv.crdownload", "b.csv._COPYING_", "b.tmp", ".b.csv.Xy12Ab"]
)
def test_an_upload_under_way_is_never_read(cli, name):
    directory({"a.csv": "id\n1\n", name: "id\n2\n3"})
    assert partial_reasons("parts") == ([f"parts/{name} is still being uploaded."], 1)
    for command, out in (("query 'FROM f' --file f=parts", "id\n1\n"), ("diff parts parts/a.csv", "_op,id\n")):
        cli.refused(command, "still being uploaded", "--accept partial", code="partial", status=2)
        assert cli(f"{command} --accept partial").out == out
    cli("source init t parts/a.csv")
    cli.refused("apply t --insert parts", "still being uploaded", "--accept partial", code="partial", status=3)
    cli("apply t --insert parts --accept partial")
    assert cli("snapshot t").out == "id\n1\n1\n"


@pytest.mark.parametrize(
    ("names", "missing"),
    [
        ("p-00000-of-00003.csv p-00002-of-00003.csv", "p-00001-of-00003.csv"),
        ("p_1_of_2.csv", "p_2_of_2.csv"),
        ("p_1_of_2.csv p_2_of_2.csv", None),
        ("p-0-of-2.csv p-1-of-2.csv", None),
        ("part1.csv part3.csv", "part2.csv"),
        ("0.part 1.part", None),
        ("part-00000-c000.csv part-00002-c000.csv", None),
        ("k=a/part-0.csv k=a/part-2.csv", None),
        ("part-20300101.csv part-20300105.csv", None),
    ],
)
def test_a_missing_part(cli, names, missing):
    directory(dict.fromkeys(names.split(), "id\n1\n"))
    assert partial_reasons("parts") == ([f"parts/{missing} is missing."] if missing else [], len(names.split()))


@pytest.mark.parametrize(
    ("pages", "is_partial"),
    [
        ([{"has_more": True}], True),
        ([{"has_more": False, "next_cursor": "abc"}], False),
        ([{"links": {"next": "/2"}}], True),
        ([{"@odata.nextLink": "/2"}], True),
        ([{"done": False}], True),
        ([{"next": None, "count": 1}], False),
        ([{"next": None, "count": 2}], True),
        ([{"meta": {"totalCount": 2}}], True),
        ([{"total": 120}], False),
        ([{"total": {"value": 120, "currency": "EUR"}}], False),
        ([{"total": {"value": 2, "relation": "eq"}}], True),
        ([{"total": {"value": 1, "relation": "eq"}}], False),
        ([{"offset": "itrX/rec1"}], True),
        ([{"offset": "+02:00"}, {"offset": None}, {"offset": False}], False),
        ([{"LastEvaluatedKey": {"id": {"S": "1"}}}], True),
        ([{"next": "/2", "count": 2}, {"next": None, "count": 2}], False),
        ([{"has_more": True}, {"has_more": True}], True),
    ],
)
def test_a_page_with_more_to_come(cli, pages, is_partial):
    documents = [json.dumps({"data": [{"id": 1}], **page}) for page in pages]
    reasons, rows = partial_reasons(directory({f"{number}.json": text for number, text in enumerate(documents)}))
    assert (bool(reasons), rows) == (is_partial, len(pages))
    result = cli("query 'FROM f' --file f=- --records data", stdin="\n".join(documents), status=None)
    assert (result.error and result.error.code) == ("partial" if is_partial else None)


@pytest.mark.parametrize(
    ("content", "options", "ends"),
    [
        ("a\n1\n", {}, True),
        ("a\r1\r", {}, True),
        ("a\n1", {}, False),
        ("a\n1\nEnd", {"skip_footer": 1}, True),
        ('{"a": 1}', {}, None),
    ],
)
def test_whether_the_last_row_has_its_line_end(cli, content, options, ends):
    delivery = Delivery([locate(write("night", content))])
    read_grid(delivery, Target(), ReadOptions(**options))
    assert delivery.ends_in_line_end is ends


def test_a_part_that_is_replaced_between_passes_is_refused(cli):
    receipt = Receipt(place := locate(directory(TWO)))
    grid = read_grid(Delivery([place], receipts=[receipt]), Target(), ReadOptions())
    Path(write("new.csv", "id\n20\n")).replace("parts/b.csv")
    with pytest.raises(UnreadableInput, match=r"b\.csv changed"):
        list(grid.blocks())


def test_an_encrypted_zip(cli):
    content = bytearray(zipped(TWO))
    content[content.index(b"PK\1\2") + 8] |= 1
    cli.refused("source init t -", "encrypted", "Unpack", stdin=bytes(content), status=2)
