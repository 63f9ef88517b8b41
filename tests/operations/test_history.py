import json
from contextlib import chdir
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from shutil import copytree
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings

from sverify_cli import Project, StaticSource
from sverify_cli.compare import history as chunks
from sverify_cli.operations.history import History
from sverify_cli.rows import layout
from tests import oracle
from tests.strategies import tables
from tests.support import Cli


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    with chdir(directory := tmp_path_factory.mktemp("shop")):
        cli, here = Cli(), "--project=."
        cli.init("t", "id,city,n\n1,Oslo,10\n2,Rome,20\n", f"--time 2020-01-01 {here}")
        cli("replace t - --time 2020-02-01", here, stdin="id,city,n\n1,Bern,11\n2,Rome,20\n3,Kyiv,30\n")
        rows = "--delete-row 2,Rome,20 --delete-row 3,Kyiv,30 --insert-row 3,Kyiv,31"
        cli(f"apply t {rows} --version 5 --time 2020-03-01", here)
        cli("apply t --insert-row 2,Rome,20 --time 2020-04-01", here)
    return directory


@pytest.fixture
def shop(cli, loaded):
    copytree(loaded, ".", dirs_exist_ok=True)
    return cli


def lines(result):
    """Without the header, and with days for times."""
    return result.out.replace("T00:00:00Z", "").splitlines()[1:]


KEYED = [
    "0,2020-01-01,insert,1,Oslo,10,",
    "0,2020-01-01,insert,2,Rome,20,",
    '1,2020-02-01,update_before,1,Oslo,10,"city,n"',
    '1,2020-02-01,update_after,1,Bern,11,"city,n"',
    "1,2020-02-01,insert,3,Kyiv,30,",
    "5,2020-03-01,delete,2,Rome,20,",
    "5,2020-03-01,update_before,3,Kyiv,30,n",
    "5,2020-03-01,update_after,3,Kyiv,31,n",
    "6,2020-04-01,insert,2,Rome,20,",
]
SPELLS = [
    "1,Oslo,10,0,1,2020-01-01,2020-02-01",
    "2,Rome,20,0,5,2020-01-01,2020-03-01",
    "1,Bern,11,1,,2020-02-01,",
    "3,Kyiv,30,1,5,2020-02-01,2020-03-01",
    "3,Kyiv,31,5,,2020-03-01,",
    "2,Rome,20,6,,2020-04-01,",
]


@pytest.mark.parametrize("batch_rows", [1, 1000])
def test_changes_and_spells_however_they_are_batched(shop, batch_rows):
    with mock.patch.object(layout, "BATCH_ROWS", batch_rows), mock.patch.object(chunks, "BATCH_ROWS", batch_rows):
        keyed, spells, plain = (shop(f"history t {flag}") for flag in ("--key id", "--scd2", ""))
    assert keyed.out.startswith("_version,_as_of,_op,id,city,n,_changed\n")
    assert spells.out.startswith("id,city,n,_from_version,_to_version,_valid_from,_valid_to\n")
    assert (lines(keyed), lines(spells), keyed.err) == (KEYED, SPELLS, "")
    assert [line.split(",")[2][0] for line in lines(plain)] == list("iidiiddii")


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("t --key id --since 1", KEYED[5:]),
        ("t --key id --since start", KEYED),
        ("t --key id --since 1999-01-01", KEYED),
        ("t --key id --since latest", []),
        ("t@5 --key id --since 2020-01-15", KEYED[2:8]),
        ("t --key id --where \"city = 'Oslo'\"", [KEYED[0], *KEYED[2:4]]),
        ("t --key id --where 'n = 31'", KEYED[6:8]),
        ("t --key id --where \"_op = 'delete'\"", [KEYED[5]]),
        ("t --key id --where 'n = NULL'", []),
        ("t --key id --since 1 --ignore n --columns _op,city", ["delete,Rome", "insert,Rome"]),
        ("t --scd2 --since 1", SPELLS[1:]),
        ("t --scd2 --where 'id = 2'", [SPELLS[1], SPELLS[5]]),
        ("t --scd2 --ignore n --where 'id = 3'", ["3,Kyiv,1,,2020-02-01,"]),
        ("t@0 --scd2", ["1,Oslo,10,0,,2020-01-01,", "2,Rome,20,0,,2020-01-01,"]),
    ],
)
def test_narrowing(shop, options, expected):
    assert lines(shop(f"history {options}")) == expected


def test_counts(shop):
    counts = shop("history t --stat --key id --json").json
    assert [tuple(each.values()) for each in counts["versions"]][1:3] == [
        (1, "2020-02-01T00:00:00Z", 2, 1, 1),
        (5, "2020-03-01T00:00:00Z", 1, 2, 1),
    ]
    assert list(counts["columns"].items()) == [("n", 2), ("city", 1)]
    assert shop("history t --stat --key id --where 'id = 3' --json").json["columns"] == {"n": 1, "city": 0}
    assert shop("history t --stat --since 5").out.split()[4:] == ["v6", "2020-04-01T00:00:00Z", "+1", "-0"]
    assert shop("history t --stat --since 6 --json").json["versions"] == []


def test_outputs(shop):
    result = shop("history t --since 5 --json").json
    row = {"_version": 6, "_as_of": "2020-04-01T00:00:00Z", "_op": "insert", "id": 2, "city": "Rome", "n": 20}
    assert result == {
        "name": "t",
        "since": 5,
        "until": 6,
        "cut_at": None,
        "key": [],
        "data": [row | {"_changed": None}],
    }
    assert "written to" in shop("history t --scd2 -o spells.parquet").out
    assert pq.read_table("spells.parquet") == Project(".").history("t", scd2=True).table
    assert pq.read_table("spells.parquet")["_valid_to"][0].as_py() == datetime(2020, 2, 1, tzinfo=UTC)
    assert "9 row(s)" in shop("history t --format table").out
    assert "update_after" in shop.terminal("history t --key id")


@pytest.mark.parametrize(
    ("options", "words", "code"),
    [
        ("--where 'cty = 1'", "Did you mean 'city'", "no-column"),
        ("--where n", "not true or false", "bad-sql"),
        ("--key nope", "no column", "no-column"),
        ("--ignore id,city,n", "no column to compare", "usage"),
        ("--since 3", "no version 3", "no-version"),
        ("--ignore n --where 'n = 1'", "no column 'n'", "no-column"),
        ("--where 'n >'", "--where: the condition 'n >' cannot", "bad-sql"),
        ("--where 'max(n) > 1'", "about one row", "bad-sql"),
        ("--stat --columns n", "Leave out one", "usage"),
        ("--stat --scd2", "Leave out one", "usage"),
    ],
)
def test_bad_options_print_no_row(shop, options, words, code):
    assert shop.refused(f"history t {options}", words, code=code, status=2).out == ""


def test_since_cannot_be_after_the_end(shop):
    shop.refused("history t@1 --since 5", "--since 5 is after t@v1", code="no-version", status=2)


def test_rows_that_share_a_key_are_not_paired(cli):
    cli.init("t", "id,n\n1,1\n2,1\n")
    cli("replace t -", stdin="id,n\n1,2\n1,3\n2,2\n")
    result = cli("history t --key id --since 0 --columns _op,id,n")
    assert lines(result) == ["delete,1,1", "update_before,2,1", "update_after,2,2", "insert,1,2", "insert,1,3"]
    assert result.err.count("share the key (id)") == 1


def test_across_changes_of_schema(cli):
    cli.init("t", "id,old\n1,a\n2,\n")
    cli("replace t - --allow-schema-change", stdin="new,id\n,1\n,2\n")
    cli("replace t - --allow-schema-change --type id=string", stdin="id,new\n1,\n2,\nx,y\n")
    result = cli("history t --key id --columns _version,_op,id,new,old,_changed")
    assert lines(result)[2:] == ["1,update_before,1,,a,old", "1,update_after,1,,,old", "2,insert,x,y,,"]
    assert "the schema changed at v1, v2" in result.err


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        ([[1], [1, 2**53 + 1], [1], [1.5]], ["1", str(2**53 + 1), "1.5"]),
        ([[1], [1.0, 2.5], [Decimal("2.50")]], [Decimal("1.00"), Decimal("2.50")]),
        ([[1], [1.5], ["1"]], ["1", "1.5", "1"]),
        ([[0.0], [-0.0], [], ["x"]], ["0.0", "-0.0", "x"]),
    ],
)
def test_a_retyped_column_keeps_every_value_it_ever_had(cli, versions, expected):
    Project(".").init("t", pa.table({"a": versions[0]}))
    for version, values in enumerate(versions[1:], 1):
        Project(".").source("t").replace(pa.table({"a": pa.array(values, None if values else pa.float64())}), version)
    assert Project(".").history("t", scd2=True).table["a"].to_pylist() == expected


@settings(max_examples=15)
@given(tables)
def test_rows_of_any_type(table):
    source = StaticSource(table, name="t")
    source.replace(table.slice(1), 1)
    events = History(source._table, None, key=table.column_names[:1]).table
    assert oracle.bag(events.select(table.column_names)) == oracle.bag(table) + oracle.bag(table.slice(0, 1))


def test_names_that_the_table_has_taken(cli):
    cli.init("t", '_op,"a,b"\n1,1\n')
    cli("replace t -", stdin='_op,"a,b"\n1,2\n')
    last = json.loads(cli("history t --key _op --format jsonl").out.splitlines()[-1])
    assert (last["__op"], last["_op"], last["_changed"]) == ("update_after", 1, '"a,b"')


def test_it_says_where_gc_has_cut_it(shop):
    shop("gc --keep 2")
    result = shop("history t --scd2")
    assert lines(result) == ["1,Bern,11,5,,2020-03-01,", *SPELLS[4:]]
    assert "before v5" in result.err
    assert shop("history t --json").json["cut_at"] == 5
    assert shop("history t --since 5").err == ""
    for command in ("history t --since 1", "history t@1"):
        shop.refused(command, "oldest version kept is v5", code="collected", status=2)


@pytest.mark.parametrize(
    ("options", "oldest"),
    [
        ("--older-than 1d", 3),
        ("--older-than 15d", 2),
        ("--older-than 3w", 1),
        ("--older-than 90d", 0),
        ("--older-than 1d --keep 2", 2),
        ("--older-than 3w --keep 1", 1),
        ("--older-than 99999999999999w", 0),
    ],
)
def test_gc_keeps_every_version_that_was_current_since(cli, options, oldest):
    for days in (40, 30, 20, 10):
        Project(".").replace("t", pa.table({"a": [days]}), create=True, time=datetime.now(UTC) - timedelta(days))
    assert cli(f"gc {options} --json").json["tables"][0]["oldest_version"] == oldest
    cli("verify --full")


def test_gc_refuses_an_age_without_a_unit(shop):
    shop.refused("gc --older-than 90", "as in 90d", code="bad-time", status=2)
