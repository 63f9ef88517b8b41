"""Files as people save them, and as they arrive broken."""

import bz2
import datetime
import gzip
import io
import lzma
import subprocess
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sverify_cli.formats.csv import read as csv_grid
from tests.formats.made import tarred, workbook, zipped
from tests.support import mostly_slow, shell_environment, store_files, write

CLEAN = "id,name,price,day\n1,Zoë,1.5,2030-04-03\n2,Bob,20,2030-12-25\n"
JSON = """[{"id": 1, "name": "Zoë", "price": 1.5, "day": "2030-04-03"},
{"id": 2, "name": "Bob", "price": 20, "day": "2030-12-25"}]"""
ROWS = [
    ["id", "name", "price", "day"],
    [1, "Zoë", 1.5, datetime.date(2030, 4, 3)],
    [2.0, "Bob", 20, datetime.date(2030, 12, 25)],
]


def typed(writer):
    writer(
        pa.Table.from_pylist([dict(zip(ROWS[0], row, strict=True)) for row in (ROWS[1], [2, *ROWS[2][1:]])]),
        content := io.BytesIO(),
    )
    return content.getvalue()


def arrow_stream(table, sink):
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)


SAME_TABLE = {
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 big-endian": b"\xfe\xff" + CLEAN.encode("utf-16-be"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "blank rows": CLEAN.replace("\n2", "\n\n2") + "\n,,,\n\n",
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "nameless empty column": CLEAN.replace("\n", ",\n"),
    "spaces in the header": CLEAN.replace(",name,", ", name ,"),
    "title": "Sales, December\n\n" + CLEAN,
    "title over semicolons": "Sales, December\n\n" + CLEAN.replace(",", ";"),
    "row order": "".join(CLEAN.splitlines(keepends=True)[n] for n in (0, 2, 1)),
    "gzip": gzip.compress(CLEAN.encode()),
    "two gzip members": gzip.compress(CLEAN[:30].encode()) + gzip.compress(CLEAN[30:].encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped({"t.csv": CLEAN}),
    "tar": tarred({"t.csv": CLEAN})[:2048],
    "tar.gz": tarred({"t.json": JSON}, "gz"),
    "a separator after each row": CLEAN.replace("03\n", "03,\n").replace("25\n", "25,\n"),
    "json": JSON,
    "json lines": JSON[1:-1].replace("},\n", "}\n"),
    "gzipped json": gzip.compress(JSON.encode()),
    "parquet": typed(pq.write_table),
    "arrow stream": typed(arrow_stream),
    "xlsx with a note": workbook(note=[["Read me"], ["Hello"]], data=ROWS),
    "xlsx": workbook(empty=[], data=[*ROWS, [None], [""]]),
}
SAME_ONCE_KNOWN = {
    "column order": "day,price,name,id\n2030-04-03,1.5,Zoë,1\n2030-12-25,20,Bob,2\n",
    "header case": CLEAN.replace("id,name", "ID,Name"),
    "xlsx title and notes": workbook(notes=[["hello"]], data=[["Sales"], [], *ROWS]),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_the_same_table_has_the_same_digest(cli, form):
    cli.init("clean", CLEAN)
    cli("source init piped -", stdin=SAME_TABLE[form])
    assert cli.digest("piped") == cli.digest("clean")


@pytest.mark.parametrize("form", [*SAME_TABLE, *SAME_ONCE_KNOWN])
def test_the_same_table_makes_no_new_version(cli, form):
    cli.init("t", CLEAN)
    before = store_files()
    cli(f"replace t {write('delivery', (SAME_TABLE | SAME_ONCE_KNOWN)[form])} --if-changed")
    assert store_files() == before


def test_process_substitution(cli):
    cli.init("t", CLEAN)
    subprocess.run(["bash", "-c", "sverify-cli source init u <(gzip -c t.csv)"], env=shell_environment(), check=True)
    assert cli.digest("u") == cli.digest("t")


BROKEN = {
    "latin-1": (CLEAN.encode("latin-1"), ["line 2", "--encoding"]),
    "utf-16 without a mark": (CLEAN.encode("utf-16-le"), ["line 1", "--encoding"]),
    "repeated name": ("a,b,a\n1,2,3\n", ["'a'", "repeated"]),
    "unclosed quote": ('a,b\n1,x\n2,"cut\noff', ["line 3", "never closed"]),
    "text after a quote": ('a,b\n1,"x"y\n', ["line 2", "closing quote"]),
    "long row": ('a,b\n1,"x\ny"\n2,y,z\n', ["line 4", "3 field(s)"]),
    "short row": ("a,b\n1,x\n\n2\n3,z\n", ["line 4", "--pad-short-rows"]),
    "zero-filled end": ("a,b\n1,x\n2,y\0\0\0", ["line 3", "NUL"]),
    "two separators": ("a;b,c\n1;2,5\n", ["--delimiter"]),
    "zero bytes": ("", ["empty"]),
    "only blank lines": ("\n\n", ["no header"]),
    "error page": ("<!DOCTYPE html><p>502", ["HTML"]),
    "cut gzip": (SAME_TABLE["gzip"][:-9], ["cut off"]),
    "cut zstd": (SAME_TABLE["zstd"][:-4], ["cut off"]),
    "cut parquet": (SAME_TABLE["parquet"][:-20], ["cut off"]),
    "cut arrow": (SAME_TABLE["arrow stream"][:-8], ["cut off"]),
    "cut xlsx": (SAME_TABLE["xlsx"][:-200], ["cut off", "xlsx"]),
    "cut json": (JSON[:-1], ["line 2", "never closed"]),
    "cut json lines": ('{"a": 1}\n{"a": "x', ["line 2", "not valid JSON. Correct", "cut off"]),
    "trailing comma": ('[\n{"a": 1},]', ["line 2", "not valid JSON"]),
    "two arrays": ('[{"a": 1}]\n[{"a": 2}]', ["line 2", "follows"]),
    "repeated array": ('{"data": [{"a": 1}], "data": [{"a": 2}]}', ["line 1", "repeated"]),
    "repeated key": ('{"a": 1}\n{"a": 1, "a": 2}', ["line 2", "repeated"]),
    "not an object": ('[{"a": 1},\n 5]', ["line 2", "not an object"]),
    "half a surrogate pair": ('{"a": "\\ud800"}', ["surrogate"]),
    "deep nesting": ('{"a":' + "[" * 100_000, ["32 levels"]),
    "two sheets": (workbook(one=ROWS, two=ROWS), ["'one', 'two'", "--sheet"]),
    "date before 1900": (workbook(one=[["a"], [datetime.date(1850, 1, 1)]]), ["A2", "1900"]),
    "commas in a lone column": ("name\nSmith, John\nDoe, Jane\n", ["--delimiter tab"]),
    "uncalculated formula": (workbook(one=[["a"], ["=1+1"]]), ["A2", "formula"]),
}


@pytest.mark.parametrize("form", BROKEN)
def test_a_broken_file_is_refused_with_its_cause(cli, form, tmp_path):
    content, words = BROKEN[form]
    refusal = cli.refused(f"source init t {write('delivery', content)}", "delivery", *words, status=2)
    assert refusal.error.code in ("unreadable-input", "ambiguous-line")
    assert not (tmp_path / ".sverify").exists()


@pytest.mark.parametrize(
    ("content", "options", "rows"),
    [
        ("tag\nred\nblue;green\n", "", [("red",), ("blue;green",)]),
        ("tag\nred\n\nblue\n", "", [("red",), (None,), ("blue",)]),
        ("a,b\n1,x\n-,-\n2,y\n", "--null -", [(1, "x"), (None, None), (2, "y")]),
        ('a,b\n1,5" pipe\n2,"x\ny"\n', "", [(1, '5" pipe'), (2, "x\ny")]),
        ('a,b,c\n1\n2,"x,\ny"\n3,z,4\n', "--pad-short-rows", [(1, None, None), (2, "x,\ny", None), (3, "z", 4)]),
        ("a\nZoë €\n".encode("cp1252"), "--encoding windows-1252", [("Zoë €",)]),
        ("Sales\n\na,b\n1,2\n", "--skip-rows 2", [(1, 2)]),
        ("a:b\n1:2\n", "--delimiter :", [(1, 2)]),
        ("a,b\n", "", []),
        ("a,b\n007,1\n", "--all-text", [("007", "1")]),
        (workbook(one=ROWS, two=[["a", "b"], [True, "#N/A"]]), "--sheet two", [(True, "#N/A")]),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_rows(cli, content, options, rows):
    cli.init("t", content, options, suffix="dat")
    assert cli.rows("t") == rows


def test_rows_above_a_header_are_not_taken_for_titles(cli):
    cli.init("t", "name,city\nann,Rome\n")
    cli.refused("replace t -", "other columns", stdin="ann,Rome\nname,city\nzoe,Bern\n")


@pytest.mark.parametrize(
    "save", [lambda rows: "".join(",".join(row) + "\n" for row in rows), lambda rows: workbook(a=rows)]
)
def test_a_remembered_skip_never_swallows_the_header(cli, save):
    cli.init("t", save([["Title"], ["id", "c"], ["1", "a"]]), "--skip-rows 1")
    for title in ([], [["Title"]]):
        cli("replace t - --allow-schema-change", stdin=save([*title, ["id", f"c{len(title)}"], ["1", "a"], ["2", "b"]]))
        assert cli.rows("t") == [(1, "a"), (2, "b")]
    cli.refused("replace t - --allow-schema-change", "--skip-rows", stdin=save([["x", "y"], ["1", "a"]]), status=2)


def test_remembered_padding_does_not_hide_a_cut(cli):
    cli.init("t", "a,b\n1\n2,x\n", "--pad-short-rows")
    cli("replace t -", stdin="a,b\n3\n4\n")
    assert cli.rows("t") == [(3, None), (4, None)]
    cli.refused("replace t -", "line 3", "cut off", stdin="a,b\n3\n4", status=2)
    cli.refused("replace t - --forget-options", "line 2", stdin="a,b\n3\n4\n", status=2)


@pytest.mark.parametrize("edge", [1_048_575, csv_grid.BLOCK_SIZE - 1, csv_grid.BLOCK_SIZE + 3])
def test_a_quoted_crlf_on_a_block_edge(cli, edge):
    start = "a,b\n" + f"1,{'x' * 997}\n" * (edge // 1000 - 1) + '2,"'
    cell = "y" * (edge - len(start)) + "\r\nz"
    cli.init("t", f'{start}{cell}"\n3,w\n')
    assert cli.rows("t")[-2:] == [(2, cell), (3, "w")]


def test_a_row_past_the_limit(cli, monkeypatch):
    monkeypatch.setattr(csv_grid, "BLOCK_SIZE", 16)
    monkeypatch.setattr(csv_grid, "MAX_RECORD_SIZE", 64)
    cli.refused("source init t -", "line 3", "limit", stdin="a\n1\n" + "x" * 200 + "\n2\n", status=2)


def test_a_header_alone_has_the_stored_types(orders):
    orders("replace orders - --allow-empty", stdin="id,amount\n")
    assert (orders.rows("orders"), orders.types("orders")) == ([], {"id": "int64", "amount": "int64"})


SEEDS = [content.encode() if isinstance(content, str) else content for content in SAME_TABLE.values()]
edit = st.tuples(
    st.floats(0, 1),
    st.integers(0, 3) | st.just(10**6),
    st.sampled_from([b"", *(bytes([b]) for b in b'",;\n\r\0\xff{}[]\\:-.e0 #%$')]),
)
OPTIONS = [
    *("--no-header", "--columns id,name,price,day", "--skip-footer 1", "--comment 1", "--quote none", "--trim"),
    *("--escape backslash", "--delimiter ',2'", "--records name", "--rename name=n", "--drop price", "--fill-missing"),
    *("--money price", "--percent price", "--date-format excel --date-format %d.%m.%y", "--latest-year 2000"),
    *("--rejects r.csv", "--rejects r.csv --max-rejects 1", "--strict", "--encoding latin-1", "--fill-merged"),
]


@pytest.mark.parametrize("count", mostly_slow([80, 300], 2))
def test_mutated_files_are_read_or_refused(cli, count):
    cli.init("t", CLEAN)
    options = st.lists(st.sampled_from(OPTIONS), max_size=3)
    check = given(st.just(cli), st.sampled_from(SEEDS), st.lists(edit, min_size=1, max_size=3), options)(
        is_read_or_refused
    )
    settings(max_examples=max(count, settings().max_examples))(check)()


def is_read_or_refused(cli, content, edits, options):
    for where, removed, inserted in edits:
        start = int(where * len(content))
        content = content[:start] + inserted + content[start + removed :]
    write("delivery", content)
    before = store_files()
    for command in (
        "replace new delivery --create",
        "replace t delivery --allow-new-columns",
        "apply t --insert delivery",
    ):
        result = cli(f"{command} --dry-run {' '.join(options)}", status=None)
        assert result.status in (0, 2, 3), result.err
        assert result.status == 0 or any(word in result.err for word in ("delivery", *" ".join(options).split()))
    assert store_files() == before


def test_parquet_that_outgrows_memory_is_not_called_damaged(cli, monkeypatch):
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", mock.Mock(side_effect=pa.ArrowMemoryError("malloc failed")))
    cli.refused("source init t -", stdin=SAME_TABLE["parquet"], code="out-of-memory", status=4)
