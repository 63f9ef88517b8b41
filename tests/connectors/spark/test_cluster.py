"""`validate --spark` on real Spark gives the report that `validate` gives here."""

import json
import os
import socket
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from sverify_cli import Project
from sverify_cli.connectors.delta.constraints import constraints_of
from sverify_cli.connectors.spark.cluster import spark_session
from sverify_cli.contracts.lineage import make_contract
from sverify_cli.errors import UsageError
from sverify_cli.rules.model import parse_rules
from sverify_cli.words import quoted
from tests.rules.export.cases import ROWS, conditions, exported, offenders
from tests.support import write

pytestmark = pytest.mark.spark


@pytest.fixture
def address():
    return os.environ["SVERIFY_TEST_SPARK"]


@pytest.fixture
def foreign(address):
    """Another user's session: in an odd time zone, and deaf to letter case."""
    with spark_session(address) as session:
        for setting in ("caseSensitive", "variable.substitute"):
            session.conf.unset(f"spark.sql.{setting}")
        session.conf.set("spark.sql.session.timeZone", "Asia/Kathmandu")
        yield session


def contract(*rules):
    record = make_contract("v", "0" * 64, {}, parse_rules(rules)).to_record()
    return write("c.json", json.dumps(record | {"sources": {"t": 0}}))


@pytest.fixture
def parts(cli):
    Path("parts").mkdir()
    for start in range(0, len(ROWS), 200):
        pq.write_table(ROWS.slice(start, 200), f"parts/{start}.parquet")
    return "parts"


@pytest.mark.parametrize("ansi", ["true", "false"])
def test_spark_judges_every_row_as_we_do(foreign, parts, ansi):
    foreign.conf.set("spark.sql.ansi.enabled", ansi)
    tests = (f"{exported(each)} IS NOT TRUE AS c{n}" for n, each in enumerate(conditions()))
    ids, *broken = foreign.read.parquet(str(Path(parts).absolute())).selectExpr("id", *tests).toArrow().columns
    theirs = {each: np.sort(ids.filter(mask)).tolist() for each, mask in zip(conditions(), broken, strict=True)}
    assert [each for each in theirs if theirs[each] != offenders(each)] == []


def test_the_counts_are_the_local_ones(cli, address, parts):
    keys = ["id", "f, g, s", "z, m, d", "s, r, n", '"a.b", "q`""x", h, t', "ID, id"]
    rules = [f"unique({key})" for key in keys] + [f"not_null({quoted(name)})" for name in ("id", "F", 'q`"x', "list")]
    rules += ["f >= 0", "z >= '2020-01-01'", "\"Order Status\" != 'void'", "n >= 0.5", "id >= 0", "id < 398"]
    command = f"contract validate {contract(*rules, 'gone > 0', 'unique(lost)')} --data {parts} --json"
    here, there = (cli(command + flag, status=1).json["results"][0] for flag in ("", f" --spark {address}"))
    for local, remote in zip(here["rules"], there["rules"], strict=True):
        local["examples"], remote["examples"] = (sorted(row["id"] for row in x["examples"]) for x in (local, remote))
        if local["offending_rows"] > 5:  # Spark gives any five.
            assert len(remote["examples"]) == 5
            if remote["rule"] in rules[10:]:
                assert set(remote["examples"]) <= set(offenders(remote["rule"]))
            remote["examples"] = local["examples"]
    assert there == here


def test_the_page_and_the_exit_status_are_the_local_ones(cli, address):
    pq.write_table(pa.table({"id": [1, 2, 2, None, None], "amount": [5.0, -1.0, 0.0, 1.0, 2.0]}), "odd [1] *.parquet")
    command = f"contract validate {contract('unique(id)', 'amount >= 0')} --data 'odd [1] *.parquet'"
    here, there = cli(command, status=1), cli.process(f"{command} --spark {address}")
    assert (there.status, there.out, there.err) == (1, here.out, "")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (["a", "late/b"], "skip 1 file(s)"),
        (["a", "y=1/b"], "skip 1 file(s)"),
        (["a", "empty"], "skip 1 file(s)"),
        (["y=a%3Ab/é +", "y=1/b", "_c"], "broken by 2 row(s)"),
    ],
)
def test_no_file_of_a_directory_is_skipped(cli, address, files, words):
    for file in files:
        (path := Path("a b", f"{file}.parquet")).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        if file != "empty":
            pq.write_table(pa.table({"n": [-1]}), path)
    command = f"contract validate {contract('n > 0')} --data 'a b/' --spark {address}"
    result = cli(command, status=2 if "skip" in words else 1)
    assert words in result.out + result.err


def test_the_output_of_a_stream_is_read_only_while_it_is_what_spark_reads(cli, foreign):
    """Twelve batches, so that the log is compacted once."""
    given, out, state = (Path(name).absolute() for name in ("given", "out put", "state"))
    for number in range(12):
        write(f"given/{number}.csv", f"{number},a:{number % 2}\n")
    rows = foreign.readStream.schema("n long, k string").option("maxFilesPerTrigger", 1).csv(str(given))
    sink = rows.writeStream.partitionBy("k").trigger(availableNow=True).option("checkpointLocation", str(state))
    sink.start(str(out), "parquet").awaitTermination()
    cli("source init t --strict", str(out))
    part = next(out.glob("k=*/part-*"))
    part.with_name("part-00000-uncommitted.parquet").write_bytes(part.read_bytes())
    assert sorted(cli.rows("t")) == sorted(map(tuple, foreign.read.parquet(str(out)).collect()))
    assert (len(cli.rows("t")), len(list(out.glob("_spark_metadata/*.compact")))) == (12, 1)
    cli.refused("replace t 'out put'", "part-00000-uncommitted.parquet", status=2)


def test_a_column_that_files_spell_differently_is_not_read_as_null(cli, address):
    Path("parts").mkdir()
    for name, value in (("n", 1), ("N", -1)):
        pq.write_table(pa.table({name: [value]}), f"parts/{value}.parquet")
    command = f"contract validate {contract('n IS NULL OR n > 0')} --data parts"
    cli(command, status=1)
    cli.refused(f"{command} --spark {address}", "letter case", status=2)


def test_rows_stored_with_their_contract(orders, address):
    orders("refresh", write("v.sql", "-- ensures: amount > 1\nSELECT * FROM orders"))
    orders("snapshot v -o v.parquet")
    report = Project(".").validate_contracts("v.parquet", rows=True, spark=address)
    assert (report.valid, len(report.results[0].rows), len(report.results[0].outcomes)) == (True, 2, 1)


def test_a_catalog_table_compares_text_by_its_bytes(cli, address, foreign):
    foreign.sql("CREATE TABLE people (name STRING COLLATE UTF8_LCASE, code CHAR(3)) USING parquet")
    try:
        foreign.sql("INSERT INTO people VALUES ('ann', 'a'), ('ANN', 'abc')")
        rules = contract("unique(name)", "name = 'ann'", "code <> 'a'")
        result = cli(f"contract validate {rules} --rows --data default.people --spark {address} --json", status=1)
        assert [rule["offending_rows"] for rule in result.json["results"][0]["rules"]] == [0, 1, 0]
    finally:
        foreign.sql("DROP TABLE people")


def test_a_rule_that_does_not_translate_is_never_a_pass(cli, address, parts):
    data = f"'parquet.`{Path(parts).absolute()}`'"
    command = f"contract validate {contract('id >= 0', 'upper(s) = s', 'unique(list)')} --data {data} --spark {address}"
    out = cli(command, status=2).out
    assert "checked 1 rule(s) on 400 row(s); 2 not checked" in out
    assert "the function upper" in out
    cli(f"{command} --skip-unsupported")


def test_what_spark_cannot_do_is_exit_2(cli, address, parts):
    command = f"contract validate {contract('big + big > 0')} --spark {address} --data"
    cli.refused(f"{command} no.such_table", "cannot be found", status=2)
    cli.refused(f"{command} {parts}", "OVERFLOW", status=2)


def test_a_published_constraint_means_the_same_to_spark(cli, address, foreign):
    cli.init("t", "n,Order Status\n1,paid\n")
    cli("refresh", write("v.sql", "-- ensures: n >= 0.5\n-- ensures: \"Order Status\" != 'void'\nSELECT * FROM t"))
    cli("publish v delta")
    rows = foreign.sql("SELECT * FROM VALUES (0L, 'paid'), (1L, 'void') AS t(n, `Order Status`)")
    stored = (sql for _, sql in sorted(constraints_of(DeltaTable("delta")).items()))
    assert list(map(tuple, rows.selectExpr(*stored).collect())) == [(False, True), (True, False)]
    # This cluster has no jars for Delta, and must not read the table as plain Parquet.
    cli.refused(f"contract validate delta --rows --spark {address}", "needs the jars", status=2)


@pytest.mark.parametrize("value", ["hush", "%68ush", "%68ush%20%20%C3%A9"])
def test_an_error_that_quotes_a_parameter_does_not_show_it(address, value):
    with pytest.raises(UsageError, match=r"unknown: \.\.\.$"), spark_session(f"{address}/;user_id={value}") as session:
        raise RuntimeError(f"unknown: {session.client._user_id}")


def test_a_server_that_is_not_there(cli, parts):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"sc://127.0.0.1:{closed.getsockname()[1]}/;token=hush"
        result = cli.process(f"contract validate {contract('id >= 0')} --data {parts} --spark '{address}'")
    assert (result.status, "no Spark Connect server" in result.err, "hush" in result.err) == (2, True, False)
