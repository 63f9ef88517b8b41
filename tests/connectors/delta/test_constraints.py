"""A published constraint means what its rule means."""

import resource
from datetime import date, datetime
from functools import partial
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import DeltaError

from sverify_cli import Project
from sverify_cli.connectors.delta.constraints import add_missing, constraints_of, store
from sverify_cli.errors import Refused
from tests.support import write


def publish(cli, rule, column):
    Project(".").init("t", pa.table({"n": column}))
    cli("refresh", write("v.sql", f"-- ensures: {rule}\nSELECT * FROM t"))
    return cli("publish v delta --json")


def append(value):
    schema = pa.schema(DeltaTable("delta").schema().to_arrow())
    write_deltalake("delta", pa.table({"n": [value]}, schema), mode="append")


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        ("n >= 0.5", 1, 0),
        ("n < 3.5", 3, 4),
        (f"n{' + 1' * 12} > 12", 1, 0),
        ("n - (n - 1) > 0", 1, None),
        ("length(n) = 2", "é😀", "é"),
        ("NOT IS_NAN(n)", 1.5, float("nan")),
        ("n >= MAKE_DATE(2020, 1, 1)", date(2020, 1, 1), date(2019, 12, 31)),
    ],
)
def test_other_writers_are_held_to_the_rule(cli, rule, good, bad):
    result = publish(cli, rule, [good])
    assert (result.json["constraints_added"], result.err) == (["sverify_1"], "")
    assert cli("publish v delta --json").json["delta_version"] == result.json["delta_version"] == 1
    append(good)
    with pytest.raises(DeltaError, match="validation"):
        append(bad)


@pytest.mark.parametrize(
    ("rule", "column", "why"),
    [
        ("n = upper(n)", ["A"], "the function upper"),
        ("n - n = 0", pa.array([1], pa.uint64()), "- on uint64"),
        (f"{'abs(' * 40}n{')' * 40} > 0", [1], "too deep"),
        (f"n{' + 1' * 20} > 0", [1], "too deep"),
    ],
)
def test_a_rule_that_does_not_translate_stays_in_the_contract(cli, rule, column, why):
    result = publish(cli, rule, column)
    assert (rule[:100] in result.err, why in result.err, constraints_of(DeltaTable("delta"))) == (True, True, {})
    assert "checked 1 rule(s)" in cli("contract validate delta --rows").out


@pytest.mark.parametrize(
    ("rule", "column", "repaired"),
    [
        ("n >= 0.5", [1], {"sverify_1": "(CAST(`n` AS DECIMAL(20, 1)) >= CAST('0.5' AS DECIMAL(20, 1)))"}),
        ("n = upper(n)", ["A"], {}),
    ],
)
def test_what_the_release_published_is_repaired(cli, rule, column, repaired):
    publish(cli, rule, column)
    table = DeltaTable("delta")
    table.alter.drop_constraint("sverify_1", raise_if_not_exists=False)
    table.alter.add_constraint({"sverify_1": rule, "theirs": "n IS NOT NULL"})  # As the release did.
    result = cli("publish v delta --json").json
    assert (result["status"], result["constraints_added"]) == ("unchanged", list(repaired))
    assert constraints_of(DeltaTable("delta")) == repaired | {"theirs": "n IS NOT NULL"}
    cli("contract validate delta --rows")


def test_a_constraint_is_not_added_over_rows_that_break_it(tmp_path):
    write_deltalake(tmp_path, pa.table({"n": [1, 0, None]}))
    with pytest.raises(Refused, match="2 row"):
        add_missing(DeltaTable(tmp_path), {"sverify_1": "(`n` > 0)"})
    assert constraints_of(DeltaTable(tmp_path)) == {}


def test_a_constraint_that_divides_as_the_release_did_is_replaced(cli):
    publish(cli, "n / 2 < 1.25", [2])
    store(DeltaTable("delta"), {"sverify_1": "(CAST(CAST((`n` - `n` % 2) / 2 AS BIGINT) AS DOUBLE) < 1.25e0)"})
    assert cli("publish v delta --json").json["constraints_added"] == ["sverify_1"]
    with pytest.raises(DeltaError, match="validation"):
        append(3)


def test_not_null_beside_a_local_timestamp_is_declared_as_spark_requires(cli):
    publish(cli, "not_null(n)", [datetime(2030, 1, 1)])
    assert "invariants" in DeltaTable("delta").protocol().writer_features
    Path(f"delta/_delta_log/{1:020}.json").unlink()  # As the release left it.
    assert "invariants" not in DeltaTable("delta").protocol().writer_features
    assert cli("publish v delta --json").json["status"] == "unchanged"
    assert "invariants" in DeltaTable("delta").protocol().writer_features
    cli("contract validate delta --rows")


def test_a_full_disk_costs_no_constraint(cli, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # The limit would cut those files off too.
    publish(cli, "n <> 0.5\n-- ensures: n <> 1.5", [1])
    before = constraints_of(DeltaTable("delta"))
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (200, 200))
    assert cli.process("publish v@0 delta", preexec_fn=limit).status == 0
    cli("replace t", write("t.csv", "n\n1\n2\n"))
    cli("refresh v.sql")
    assert cli.process("publish v@1 delta", preexec_fn=limit).status == 4
    assert (constraints_of(DeltaTable("delta")), len(before)) == (before, 2)
