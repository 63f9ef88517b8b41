"""What a cluster would be asked to read, and what is refused before one is called."""

import socket
from pathlib import Path

import pytest

from sverify_cli import Project
from sverify_cli.connectors.spark.cluster import SparkTable, given_table, stored_table
from tests.support import write

SPARK = "--spark sc://127.0.0.1:1"


@pytest.fixture
def view(orders):
    orders("refresh", write("v.sql", "-- ensures: amount > 1\nSELECT * FROM orders"))
    return orders


@pytest.fixture
def closed_port():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield closed.getsockname()[1]


def test_a_lake_table_is_never_read_as_plain_parquet(view, tmp_path):
    view("publish v delta")
    metadata = tmp_path / "ice/metadata/v1.metadata.json"
    metadata.parent.mkdir(parents=True)
    metadata.write_text("{}")
    project = Project(".")
    assert [given_table(word, project.store) for word in ("delta", "ice", "orders.csv", "a.b", "`orders`")] == [
        SparkTable("delta", f"file:{tmp_path}/delta"),
        SparkTable("iceberg", f"file:{metadata}"),
        SparkTable("parquet", f"file:{tmp_path}/orders.csv"),
        SparkTable("catalog", "a.b"),
        SparkTable("catalog", "`orders`"),
    ]
    assert stored_table("delta", project.find_contract("delta"), 0) == SparkTable("delta", f"file:{tmp_path}/delta", 0)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (SPARK, "--rows or --data"),
        (f"--rows {SPARK}", "Name them with --data"),
        (f"--data orders {SPARK}", "a table of this project"),
        (f"--data - {SPARK}", "Leave out --spark"),
        (f"--data hdfs://127.0.0.1/t {SPARK}", "parquet.`URL`"),
        (f"--data a.b --null NA {SPARK}", "how to read a file"),
        ("--data a.b --spark local[2]", "sc://HOST"),
    ],
)
def test_refusals(view, options, words):
    view.refused(f"contract validate v {options}", words, status=2)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("orders a.b", "a table of this project"),
        ("a.b -", "Leave out --spark"),
        ("a.b a.c --null NA", "how to read a file"),
        ("a.b a.c --new-options '--drop x'", "how to read a file"),
        ("a.b a.c --cells", "needs --key"),
        ("a.b a.c --key id --stat --ignore-case", "--ignore-case"),
        ("a.b --git", "--git"),
    ],
)
def test_what_a_cluster_cannot_compare(orders, arguments, words):
    orders.refused(f"diff {arguments} {SPARK}", words, status=2)


@pytest.mark.parametrize("catalog", ["here"], indirect=True)
def test_a_table_of_our_iceberg_catalog_is_named_by_its_metadata(orders, catalog):
    orders(f"publish orders {(url := 'iceberg://lake/db.t')}")
    project, expected = Project("."), SparkTable("iceberg", catalog.load_table("db.t").metadata_location)
    assert given_table(url, project.store) == stored_table(url, project.find_contract(url), None) == expected


@pytest.mark.parametrize(
    ("file", "words"),
    [("_temporary/0/a.parquet", "not finished"), (".hoodie/a", "Hudi"), ("old/_delta_log/0.json", "deleted rows")],
)
def test_a_directory_that_is_refused_here_is_refused_for_spark(view, file, words):
    Path("parts", file).parent.mkdir(parents=True)
    Path("parts", file).touch()
    view.refused(f"contract validate v --data parts {SPARK}", words, status=2)


@pytest.mark.parametrize("command", ["contract validate v --data parts", "diff parts a.b", "diff a.b parts"])
@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("part-1.parquet.filepart", "parts/part-1.parquet.filepart is still being uploaded"),
        ("part-2.parquet", "parts/part-1.parquet is missing"),
    ],
)
def test_a_directory_that_is_not_whole_is_refused_for_spark(view, closed_port, command, file, words):
    Path("parts").mkdir()
    for name in ("part-0.parquet", file):
        Path("parts", name).touch()
    view.refused(f"{command} --spark sc://127.0.0.1:{closed_port}", "not all rows are there", words, status=2)


def test_what_is_passed_over_does_not_make_a_directory_partial(view, tmp_path):
    Path("parts/_logs").mkdir(parents=True)
    for name in ("part-0.parquet", "_SUCCESS", "_logs/part-0.txt", "_logs/part-2.txt"):
        Path("parts", name).touch()
    assert given_table("parts", Project(".").store).parts == (f"file:{tmp_path}/parts/part-0.parquet",)


@pytest.mark.parametrize("parameters", ["use_ssl=true&token=hush", "token=hush==", "token=hush=a#b", "hush"])
def test_a_mistyped_parameter_is_not_repeated(view, parameters):
    result = view(f"contract validate v --data a.b --spark 'sc://127.0.0.1:1/;{parameters}'", status=2)
    assert (";NAME=VALUE" in result.err, "hush" in result.err + result.out) == (True, False)


def test_an_address_in_the_place_of_a_contract_is_not_repeated(view):
    result = view("contract validate v --rows 'sc://127.0.0.1:1/;token=hush' --json", status=2)
    assert "hush" not in result.out + result.err
