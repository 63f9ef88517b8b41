"""Whatever the product writes, it reads back."""

import tempfile
from contextlib import chdir

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sverify_cli import Project
from tests import oracle
from tests.strategies import schemas, tables, tables_of
from tests.support import Cli, mostly_slow, write

FORMATS = ["csv", "tsv", "json", "jsonl", "parquet", "arrow"]


@pytest.mark.parametrize("kind", mostly_slow(FORMATS, 2))
@given(tables)
def test_snapshot_then_replace_keeps_the_digest(kind, table):
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        cli = Cli()
        Project(".").init("t", table)
        cli(f"snapshot t -o t.{kind}")
        cli(f"replace t t.{kind}")
        assert oracle.encodings(cli.table("t")) == oracle.encodings(table)
        assert cli.digest("t") == oracle.digest(table)


@pytest.mark.parametrize("kind", mostly_slow([*FORMATS, "object"], 6))
@given(schemas.flatmap(lambda schema: st.tuples(tables_of(schema), tables_of(schema))), st.booleans())
def test_changes_applied_to_the_old_version_give_the_new(kind, pair, keyed):
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        cli, project = Cli(), Project(".")
        old, new = (table.append_column("id", pa.array(range(len(table)), pa.int64())) for table in pair)
        project.init("t", old)
        project.init("copy", old)
        project.source("t").replace(new, 1)
        how = "--json" if kind == "object" else f"--format {kind}"
        write(f"change.{kind}", cli(f"changes t --since 0 {how} {'--key id' * keyed}").data)
        cli(f"apply copy change.{kind}")
        assert cli.digest("copy") == oracle.digest(new)


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    "columns",
    [{"at": pa.array([-(2**63), -(2**63) + 1, None, 0, 2**63 - 1], pa.timestamp("ns", "UTC"))}, {"sep=;": ["a", "b"]}],
    ids=["the ends of nanosecond time", "a name like Excel's hint"],
)
def test_odd_corners_read_back(cli, kind, columns):
    Project(".").init("t", pa.table(columns))
    cli(f"snapshot t -o t.{kind}")
    assert cli(f"replace t t.{kind} --if-changed --json").json["status"] == "unchanged"


def test_an_instant_before_nanosecond_time_is_refused(cli):
    cli.init("t", "at\n2030-01-01T00:00:00.000000001\n")
    cli.refused("apply t --insert-row 1677-09-21T00:12:43.145224191", "does not fit timestamp[ns]")


def test_a_last_row_of_nulls_needs_a_marker_for_a_new_table(cli):
    Project(".").init("t", pa.table({"a": [1, None], "b": ["x", None]}))
    assert "--null-as" in cli("snapshot t -o t.csv").err
    cli("source init u - --null NA", stdin=cli("snapshot t --null-as NA").out)
    assert cli.digest("u") == cli.digest("t")


@pytest.mark.parametrize("kind", FORMATS)
def test_remembered_options_do_not_get_in_the_way(cli, kind):
    options = "--encoding windows-1252 --skip-rows 2 --decimal-comma --date-format %d.%m.%Y --null k.A. --delimiter ';'"
    cli.init("t", "Bericht\n\nOrt;Preis;Tag\nKöln;1.234,5;03.04.2030\nk.A.;1,234;\n".encode("cp1252"), options)
    cli(f"snapshot t -o out.{kind}")
    assert cli(f"replace t out.{kind} --if-changed --json").json["status"] == "unchanged"
    assert cli("replace t t.csv --if-changed --json").json["status"] == "unchanged"


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("id;x\n1;1,234\n2;2,125\n", "--decimal-comma"),
        ("id;x\n1;1,5\n", ""),
        ('id,x\n1,"NA"\n2,NA\n', "--null NA"),
        ("id,x\n1,0.0\n2,0\n", "--null 0 --type x=int64"),
    ],
)
def test_values_that_remembered_options_could_misread(cli, kind, content, options):
    cli.init("t", content, options)
    cli("apply t --insert-row 1234,1")
    cli(f"snapshot t -o out.{kind}")
    assert cli(f"replace t out.{kind} --if-changed --json").json["status"] == "unchanged"


def test_a_date_with_no_text_is_refused_not_mangled(cli):
    Project(".").init("t", pa.table({"day": pa.array([3_000_000], pa.date32())}))
    cli.refused("snapshot t -o t.csv", "Parquet", status=2)


@pytest.mark.parametrize("kind", ["csv", "tsv"])
def test_text_like_a_dumps_escapes_is_written_as_text(cli, kind):
    Project(".").init("t", pa.table({"id": [1, 2], "v": ["\\N", "HQ\\tom"]}))
    cli("source init u - --strict", stdin=cli(f"snapshot t --format {kind}").out)
    assert cli.digest("u") == cli.digest("t")
