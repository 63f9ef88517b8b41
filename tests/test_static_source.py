"""The behaviour that sverify documents for StaticSource, in memory and in a project alike."""

import datetime
import inspect
import re
from decimal import Decimal

import pyarrow as pa
import pytest

import sverify_cli
from sverify_cli import Changes, Guards, Project, Snapshot, SourceBatch, StaticSource

ORDERS = pa.table({"id": [1, 2], "amount": [30, 5]})


def rows(table):
    return [tuple(row.values()) for row in table.to_pylist()]


@pytest.fixture(params=["memory", "project"])
def source(request, tmp_path):
    if request.param == "memory":
        return StaticSource(ORDERS, name="orders")
    Project(tmp_path).init("orders", ORDERS)
    return Project(tmp_path).source("orders")


def test_attributes(source):
    assert isinstance(source, StaticSource)
    assert (source.name, source.version, source.latest(), source.on_violation) == ("orders", 0, 0, None)
    assert source.table.equals(ORDERS)
    assert source.schema() == ORDERS.schema
    assert re.fullmatch("[0-9a-f]{64}", source.digest)


def test_the_name_is_needed_and_the_version_is_a_keyword():
    assert list(inspect.signature(StaticSource).parameters) == ["table", "name", "version", "on_violation"]
    assert StaticSource(ORDERS, name="orders", version=7).version == 7
    with pytest.raises(TypeError, match="name"):
        StaticSource(ORDERS)
    with pytest.raises(TypeError, match="positional"):
        StaticSource(ORDERS, 7, name="orders")


@pytest.mark.parametrize("policy", ["error", "quarantine", "hold"])
def test_on_violation(policy):
    assert StaticSource(ORDERS, name="orders", on_violation=policy).on_violation == policy


@pytest.mark.parametrize("bad", [{"on_violation": "ignore"}, {"version": -1}, {"version": 2**63}, {"version": 1.5}])
def test_bad_arguments(bad):
    with pytest.raises(ValueError, match=r"version|on_violation"):
        StaticSource(ORDERS, name="orders", **bad)


@pytest.mark.parametrize(
    "changes",
    [
        Changes(inserts=[(3, 50)], deletes=[(1, 30)]),
        Changes(pa.table({"id": [3], "amount": [50]}), pa.table({"amount": [30.0], "id": pa.array([1], pa.int8())})),
        Changes(inserts=iter([{"amount": 50, "id": 3}]), deletes=[[1, 30]]),
    ],
    ids=["tuples", "tables", "dicts"],
)
def test_apply_gives_exactly_that_change(changes):
    source = StaticSource(ORDERS, name="orders")
    source.apply(changes)
    batch = source.changes(0)
    assert isinstance(batch, SourceBatch)
    assert (batch.since, batch.until, batch.mode, batch.table) == (0, 1, "applied", None)
    assert (rows(batch.inserts), rows(batch.deletes), rows(source.table)) == ([(3, 50)], [(1, 30)], [(2, 5), (3, 50)])


def test_applies_add_up(source):
    source.apply(Changes(inserts=[(3, 50), (4, 1)]), version=10)
    source.apply(Changes(deletes=[(4, 1), (2, 5)]))
    batch = source.changes(0, until=11)
    assert (rows(batch.inserts), rows(batch.deletes)) == ([(3, 50)], [(2, 5)])
    assert source.changes(11).mode == "unchanged"


def test_replace_gives_the_table_to_diff(source):
    new = pa.table({"id": [2, 9], "amount": [5, 9]})
    source.replace(new, 5)
    source.apply(Changes(inserts=[(7, 7)]))
    batch = source.changes(0)
    assert (batch.mode, rows(batch.table)) == ("replaced", [(2, 5), (9, 9), (7, 7)])
    assert (rows(batch.inserts), rows(batch.deletes)) == ([(9, 9), (7, 7)], [(1, 30)])
    assert source.changes(5).table is None


def test_replace_needs_its_version_and_takes_any_table(source):
    with pytest.raises(TypeError):
        source.replace(ORDERS)
    source.replace(ORDERS.slice(0, 0), 1)
    source.replace(pa.table({"name": ["x"]}), 2)
    assert source.schema().names == ["name"]
    assert source.changes(0).deletes.to_pylist()[0] == {"name": None, "id": 1, "amount": 30}


def test_snapshot_and_history(source):
    source.apply(Changes(inserts=[(3, 50)]))
    snapshot = source.snapshot(1)
    assert isinstance(snapshot, Snapshot)
    assert (snapshot.version, len(snapshot.table)) == (1, 3)
    assert source.at(0).snapshot().table.equals(ORDERS)
    source.restore(0)
    assert (source.version, source.digest) == (2, source.at(0).digest)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda source: source.apply(Changes(inserts=[(3, 1)]), 4), "not above"),
        (lambda source: source.apply(Changes(inserts=[(3, 1)]), 3), "not above"),
        (lambda source: source.replace(ORDERS, 4), "not above"),
        (lambda source: source.apply(Changes(inserts=[(3, 1)], deletes=[(1, 31)])), "id=1, amount=31"),
        (lambda source: source.apply(Changes(deletes=[(1, 30), (1, 30)])), "fewer copies"),
        (lambda source: source.apply(Changes(inserts=[(8, 8)], deletes=[(8, 8)])), "id=8"),
        (lambda source: source.apply(Changes(inserts=[(3, 1.5)])), "1.5 does not fit int64"),
        (lambda source: source.apply(Changes(inserts=pa.table({"id": [3], "amount": [1.5]}))), "1.5"),
        (lambda source: source.apply(Changes(inserts=[(3,)])), "one value for each"),
        (lambda source: source.apply(Changes(inserts=[(2, 6)]), guards=Guards(require="unique(id)")), "unique"),
        (lambda source: source.changes(0, until=0), "orders@0"),
        (lambda source: source.changes(2), "no version 2"),
        (lambda source: source.snapshot(0), "orders@0"),
        (lambda source: source.at(0).apply(Changes()), "read-only"),
    ],
)
def test_refusals_are_value_errors_and_change_nothing(source, call, message):
    source.apply(Changes(), 4)
    with pytest.raises(ValueError, match=message):
        call(source)
    assert (source.version, source.table) == (4, ORDERS)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (pa.int8(), 300),
        (pa.int64(), "1"),
        (pa.float32(), 0.1),
        (pa.float64(), 2**53 + 1),
        (pa.decimal128(5, 2), Decimal("1.005")),
        (pa.date32(), datetime.datetime(2030, 1, 1, 12)),
        (pa.timestamp("s"), datetime.datetime(2030, 1, 1, 0, 0, 0, 5)),
        (pa.list_(pa.int64()), [1.5]),
        (pa.struct({"x": pa.int64()}), {"x": 1, "typo": 2}),
    ],
)
def test_a_value_is_never_rounded_to_fit(kind, value):
    source = StaticSource(pa.table({"a": pa.array([], kind)}), name="t")
    with pytest.raises(ValueError, match="does not fit"):
        source.apply(Changes(inserts=[(value,)]))


def test_every_public_name_loads():
    assert all(getattr(sverify_cli, name) for name in sverify_cli.__all__)
