"""Patched bags against Python lists."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sverify_cli.rows import layout
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rows.change import Patch, PatchedBag
from sverify_cli.rows.placement import Placement, ascending_part, placement_between
from sverify_cli.store.data_files import parse_placement, stored_placement
from tests import oracle
from tests.strategies import tables

numbers = st.lists(st.integers(0, 9), max_size=12)


def bag_of(values):
    return MemoryBag(pa.table({"n": pa.array(values, pa.int64()), "text": pa.array(map(str, values), pa.string())}))


def values_of(bag):
    return bag.table()["n"].to_pylist()


def positions(data, count):
    return np.flatnonzero(data.draw(st.lists(st.booleans(), min_size=count, max_size=count)))


@settings(max_examples=80)
@given(numbers, st.integers(1, 5), st.integers(1, 6), st.data())
def test_patches_act_as_on_a_list(values, depth, batch_rows, data):
    bag = bag_of(values)
    for _ in range(depth):
        removed = positions(data, len(values))
        values = [value for place, value in enumerate(values) if place not in removed]
        new = data.draw(numbers)
        inserted = sorted(data.draw(st.permutations(range(len(values) + len(new))))[: len(new)])
        for place, value in zip(inserted, new, strict=True):
            values.insert(place, value)
        stored = stored_placement(Placement(removed, np.array(inserted, np.int64)))
        patch = Patch(bag_of([*data.draw(numbers), *new]), lambda stored=stored: parse_placement(stored))
        bag = PatchedBag.of(bag, patch, len(values))

    chosen, plain = positions(data, len(values)), bag_of(values)
    with mock.patch.object(layout, "BATCH_ROWS", batch_rows):
        assert values_of(bag) == values
        assert values_of(bag.select(chosen)) == [values[place] for place in chosen]
    assert bag.digest == oracle.digest(plain.table())
    assert (bag.index.hashes.tobytes(), bag.index.positions.tolist()) == (
        plain.index.hashes.tobytes(),
        plain.index.positions.tolist(),
    )
    wanted = bag_of([values[place] for place in chosen])
    assert bag.positions_of(wanted).tolist() == plain.positions_of(wanted).tolist()


def test_a_scan_reads_only_its_columns_on_any_thread():
    asked = []

    class Watched(MemoryBag):
        def batches(self, columns=None):
            asked.append(columns)
            return super().batches(columns)

    patch = Patch(Watched(bag_of([7]).table()), lambda: Placement(np.array([0]), np.array([1])))
    batches = PatchedBag.of(Watched(bag_of([1, 2, 3]).table()), patch, 3).batches(["text"])
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(pa.Table.from_batches, batches).result().to_pydict() == {"text": ["2", "7", "3"]}
    assert asked == [["text"], ["text"]]


@given(st.permutations(range(30)))
def test_the_ascending_part_ascends(values):
    kept = np.array(values)[ascending_part(np.array(values))].tolist()
    assert kept == sorted(kept) != []


@pytest.mark.parametrize(
    ("order", "moved"),
    [
        ([999, *range(999)], 1),
        ([*range(1, 1000), 0], 1),
        ([*range(900, 1000), *range(900)], 100),
        ([*range(900, 1000), *(n ^ 1 if n % 10 < 2 else n for n in range(900))], 190),
    ],
)
def test_only_the_rows_that_moved_are_stored_again(order, moved):
    assert len(placement_between(bag_of(range(1000)), bag_of(order)).inserted) == moved


@pytest.mark.parametrize("count", [100, 5000])
def test_a_shuffle_has_no_placement(count):
    assert placement_between(bag_of(range(count)), bag_of(np.random.default_rng(0).permutation(count))) is None


@given(tables)
def test_identical_rows_of_any_type_stay(table):
    assert len(placement_between(MemoryBag(table), MemoryBag(table))) == 0


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        (pa.float64(), 0.0, -0.0),
        (pa.float32(), -0.0, 0.0),
        (pa.float64(), float("nan"), -float("nan")),
        (pa.list_(pa.struct({"x": pa.float64()})), [{"x": 0.0}], [{"x": -0.0}]),
        (pa.map_(pa.string(), pa.int8()), [("a", 1), ("b", 2)], [("b", 2), ("a", 1)]),
    ],
)
def test_an_equal_row_that_is_not_identical_is_stored_again(kind, old, new):
    bags = (MemoryBag(pa.table({"x": pa.array([None, value, old], kind)})) for value in (old, new))
    placement = placement_between(*bags)
    assert (placement.removed.tolist(), placement.inserted.tolist()) == ([1], [1])
