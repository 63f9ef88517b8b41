import json
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import DeltaError

from sverify_cli import Project
from sverify_cli.connectors.delta import constraints
from tests.support import write

VIEW = "-- ensures: not_null(id)\n-- ensures: AMOUNT > 10\nSELECT * FROM orders WHERE amount > 10"


def published(cli, command):
    result = cli(f"publish {command} delta --json").json
    assert Counter(
        tuple(row.values()) for row in DeltaTable("delta").to_pyarrow_table(engine="datafusion").to_pylist()
    ) == Counter(cli.rows(command.split()[0]))
    return result["mode"]


def foreign_write(amount):
    write_deltalake("delta", pa.table({"id": [9], "amount": [amount]}), mode="append")


@pytest.fixture
def view(orders):
    orders(f"refresh {write('v.sql', VIEW)}")
    return orders


@pytest.mark.parametrize("name", ["orders", "v"])
def test_each_state_is_written_once(view, name):
    assert published(view, name) == "overwrite"
    version = DeltaTable("delta").version()
    assert (published(view, name), DeltaTable("delta").version()) == (None, version)
    for change, mode in (
        ("--insert-row 3,50", "append"),
        ("--insert-row 4,1", "append"),
        ("--delete-row 1,30 --insert-row 5,60", "overwrite"),
    ):
        view(f"apply orders {change}")
        view("refresh v.sql")
        assert published(view, name) == mode
    assert DeltaTable("delta").version() == version + 3

    actions = [json.loads(line) for line in Path(f"delta/_delta_log/{version + 3:020}.json").read_text().splitlines()]
    assert {"commitInfo", "add", "remove", "txn"} <= {key for action in actions for key in action}
    assert DeltaTable("delta").transaction_version(f"sverify:{name}") == 3
    record = view("contract show delta --json").json
    assert (record["view"], record["sources"], bool(record["checks"])) == (name, {"orders": 3}, name == "v")
    view("contract validate delta --rows")
    view("contract status delta")
    view.refused(f"publish {name}@1 delta", "later", "--force")
    assert published(view, f"{name}@1 --force") == "overwrite"


def test_delta_enforces_the_promises(view):
    published(view, "v")
    with pytest.raises(DeltaError, match="validation"):
        foreign_write(3)
    assert not DeltaTable("delta").schema().fields[0].nullable
    DeltaTable("delta").alter.drop_constraint("sverify_1")
    assert view("publish v delta --json").json["constraints_added"] == ["sverify_1"]

    view(f"refresh {write('v.sql', VIEW.replace('10', '1'))}")
    assert published(view, "v") == "overwrite"
    foreign_write(3)
    with pytest.raises(DeltaError, match="validation"):
        foreign_write(0)


@pytest.mark.parametrize("intruder", ["no record", "stale", "another view"])
def test_a_foreign_table_needs_force(view, intruder):
    if intruder != "no record":
        published(view, "v" if intruder == "stale" else "orders")
    if intruder != "another view":
        foreign_write(99)
    version = DeltaTable("delta").version()
    view.refused("publish v delta", code="foreign-table")
    assert DeltaTable("delta").version() == version
    assert published(view, "v --force") == "overwrite"


@pytest.mark.parametrize("first", [True, False])
def test_a_racing_publisher_doubles_no_row(orders, monkeypatch, first):
    if not first:
        published(orders, "orders")
        orders("apply orders --insert-row 3,50")
    enforceable = constraints.exported

    def race(*arguments):
        monkeypatch.setattr(constraints, "exported", enforceable)
        Project(".").publish("orders", "delta")
        return enforceable(*arguments)

    monkeypatch.setattr(constraints, "exported", race)
    orders.refused("publish orders delta", code="conflict")
    assert published(orders, "orders") is None


@pytest.mark.parametrize("upheaval", ["made anew", "collected", "reshaped"])
def test_a_lost_history_is_written_in_full(orders, upheaval):
    published(orders, "orders")
    if upheaval == "made anew":
        orders("source drop orders --yes")
    header = "id,total" if upheaval == "reshaped" else "id,amount"
    orders("replace orders - --create --allow-schema-change", stdin=f"{header}\n1,30\n2,5\n3,3\n")
    orders("gc --keep", 1 if upheaval == "collected" else 9)
    assert published(orders, "orders --force" if upheaval == "made anew" else "orders") == "overwrite"


@pytest.mark.parametrize("directory", ["orders.csv/delta", "a%20b"])
def test_a_place_that_cannot_hold_a_table(orders, directory):
    orders.refused(f"publish orders {directory}", status=2)


def test_types_are_widened_without_loss(cli):
    columns = {
        "byte": pa.array([200], pa.uint8()),
        "huge": pa.array([2**64 - 1], pa.uint64()),
        "at": pa.array([1000], pa.timestamp("ns", "Europe/Berlin")),
        "inner": pa.array([(200,)], pa.struct({"n": pa.uint8()})),
    }
    Project(".").init("t", pa.table({name: columns[name] for name in ("byte", "huge", "inner", "at")}))
    cli("publish t delta")
    back = DeltaTable("delta").to_pyarrow_table(engine="datafusion")
    assert (back.drop_columns("at").to_pylist(), back["at"][0].value) == (
        [{"byte": 200, "huge": 2**64 - 1, "inner": {"n": 200}}],
        1,
    )


@pytest.mark.parametrize(
    "column", [pa.array([1], pa.timestamp("ns")), pa.array([1], pa.time32("s")), pa.array([10**8], pa.date32())]
)
def test_a_column_that_delta_cannot_hold(cli, column):
    Project(".").init("t", pa.table({"when": column}))
    cli.refused("publish t delta", "'when'")
    assert not Path("delta").exists()
