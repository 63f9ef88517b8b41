import datetime
import hashlib
import struct
import uuid
from decimal import Decimal
from itertools import combinations_with_replacement

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given

from sverify_cli import Changes, Project, StaticSource
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rows.hashes import row_hashes
from tests import oracle
from tests.strategies import tables

NAN = float("nan")
ODD_NAN = struct.unpack("<d", struct.pack("<Q", 0xFFF8000000000123))[0]
MAP = pa.map_(pa.string(), pa.float64())


def digest(*columns):
    return StaticSource(pa.table(list(columns), list("abc"[: len(columns)])), name="t").digest


@given(tables)
def test_digest_follows_the_recipe(table):
    assert StaticSource(table, name="t").digest == oracle.digest(table)


@given(tables)
def test_order_chunks_and_slices_do_not_count(table):
    padded = pa.concat_tables([table, table, table]).combine_chunks()
    middle = padded.slice(len(table), len(table))
    shuffled = pa.concat_tables([middle.slice(2), middle.slice(0, 2)])
    assert StaticSource(shuffled, name="t").digest == oracle.digest(table)


def test_bulk_hashing_follows_the_recipe():
    numbers = np.arange(140_000)
    table = pa.table({"n": numbers % 90_000, "text": pa.array(numbers % 3).cast(pa.string())})
    assert StaticSource(table, name="t").digest == oracle.digest(table)


def test_digests_never_change():
    every_kind = {
        "flag": [True, None],
        "ratio": [-0.0, NAN],
        "text": ["é", ""],
        "bytes": [b"\0", None],
        "money": pa.array([Decimal("-1.50"), None], pa.decimal128(18, 2)),
        "day": [datetime.date(2030, 6, 1), None],
        "at": pa.array([1, -1], pa.timestamp("ns", "UTC")),
        "list": [[1, None], []],
        "struct": [{"x": 1, "y": "z"}, None],
        "map": pa.array([[("b", 1.0), ("a", None)], None], MAP),
    }
    assert (
        StaticSource(pa.table({"id": [1, 2], "amount": [30, 5]}), name="t").digest
        == "bdafc56df4aae02c267dd1a856c32328f1bba5aea9da1086963817c0c95813aa"
    )
    assert (
        StaticSource(pa.table(every_kind), name="t").digest
        == "f14d55a18a504dbd5f2f7d7c02f99261cc8ed24db3380b32e470bfe38fdc0b0a"
    )


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([0.0, NAN], [-0.0, ODD_NAN]),
        ([[0.0, NAN]], [[-0.0, ODD_NAN]]),
        ([{"x": 0.0}], [{"x": -0.0}]),
        (pa.array([[("a", 0.0), ("b", NAN)]], MAP), pa.array([[("b", ODD_NAN), ("a", -0.0)]], MAP)),
        (pa.array([None, 2]), pa.array(np.array([7, 2]), mask=np.array([True, False]))),
        (
            ["a", None],
            pa.StringArray.from_buffers(
                2, pa.py_buffer(np.int32([0, 1, 3])), pa.py_buffer(b"axx"), pa.py_buffer(b"\1")
            ),
        ),
        ([[1], None], pa.ListArray.from_arrays([0, 1, 3], [1, 8, 9], mask=pa.array([False, True]))),
        ([{"x": 1}, None], pa.StructArray.from_arrays([[1, 9]], ["x"], mask=pa.array([False, True]))),
        ([[1]], pa.array([[1]], pa.list_(pa.field("element", pa.int64(), nullable=False)))),
    ],
)
def test_equal_values_share_a_digest(one, other):
    assert digest(one) == digest(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([[""]], [pa.array([None], pa.string())]),
        ([[0]], [pa.array([None], pa.int64())]),
        ([[NAN]], [pa.array([None], pa.float64())]),
        ([["1"], ["23"]], [["12"], ["3"]]),
        ([[[[1], [2]]]], [[[[1, 2]]]]),
        ([[[1], []]], [[[1], None]]),
        ([[{"x": 1}, {"x": None}]], [[{"x": 1}, None]]),
        ([[1]], [[1, 1]]),
        ([[1]], [pa.array([1], pa.int32())]),
        ([pa.array([1], pa.timestamp("s"))], [pa.array([1], pa.timestamp("s", "UTC"))]),
        ([pa.array([1], pa.decimal128(5, 0))], [pa.array([1], pa.decimal128(6, 0))]),
    ],
)
def test_different_values_do_not(one, other):
    assert digest(*one) != digest(*other)


LAYOUTS = [
    (["a", None, "a"], pa.large_string(), pa.string()),
    (["a", None], pa.string_view(), pa.string()),
    ([b"ab", None], pa.binary(2), pa.binary()),
    ([b"ab", None], pa.binary_view(), pa.binary()),
    (["b", None, "a"], pa.dictionary(pa.int8(), pa.string()), pa.string()),
    ([[1, 2], None], pa.large_list(pa.int64()), pa.list_(pa.int64())),
    ([[1, 2], None], pa.list_(pa.int64(), 2), pa.list_(pa.int64())),
    ([[1, 2], None, []], pa.list_view(pa.int64()), pa.list_(pa.int64())),
    ([{"x": ["a"]}, None], pa.struct({"x": pa.large_list(pa.large_string())}), pa.struct({"x": pa.list_(pa.string())})),
    ([uuid.UUID(int=1).bytes, None], pa.uuid(), pa.binary()),
    ([1, None], pa.timestamp("s"), pa.timestamp("s")),
    ([[1], None], pa.list_(pa.time32("s")), pa.list_(pa.time32("s"))),
    ([86_400_000, None], pa.date64(), pa.date64()),
]


@pytest.mark.parametrize(("values", "layout", "plain"), LAYOUTS, ids=lambda value: str(value)[:30])
def test_a_layout_does_not_count_and_comes_back(cli, values, layout, plain):
    table = pa.table({"a": pa.array(values, layout)})
    Project(".").init("t", table)
    assert cli.digest("t") == digest(pa.array(values, plain))
    assert cli.table("t").equals(table)
    for file in ("t.parquet", "t.arrow"):
        cli(f"snapshot t -o {file}")
        assert cli(f"replace t {file} --if-changed --json").json["status"] == "unchanged"
    assert pa.ipc.open_file("t.arrow").read_all().equals(table)


def test_ordered_categories_keep_their_order(cli):
    sizes = pa.DictionaryArray.from_arrays(pa.array([2, 0], pa.int8()), ["small", "medium", "large"], ordered=True)
    Project(".").init("t", pa.table({"size": sizes}))
    assert cli.table("t").equals(pa.table({"size": sizes}))
    Project(".").source("t").apply(Changes(inserts=[("huge",)]))
    assert cli.table("t")["size"].combine_chunks().dictionary.to_pylist() == ["small", "medium", "large", "huge"]


def test_unordered_categories_are_those_that_the_rows_have(cli):
    sizes = pa.DictionaryArray.from_arrays(pa.array([2, 0], pa.int8()), ["small", "medium", "large"])
    Project(".").init("t", pa.table({"size": sizes}))
    column = cli.table("t")["size"].combine_chunks()
    assert (column.type, column.dictionary.to_pylist()) == (sizes.type, ["large", "small"])


def test_a_row_that_outgrows_its_layout_loosens_it():
    source = StaticSource(pa.table({"a": [1]}, pa.schema([pa.field("a", pa.int64(), nullable=False)])), name="t")
    source.apply(Changes(inserts=[(None,)]))
    assert source.table.equals(pa.table({"a": [1, None]}))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.array([1], pa.date64()), "time of day"),
        (pa.array([2**62], pa.timestamp("s")), "Parquet cannot hold"),
        (pa.array([(1, 1, 1)], pa.month_day_nano_interval()), "Parquet cannot hold"),
    ],
)
def test_what_parquet_would_alter_is_refused(cli, column, message):
    with pytest.raises(ValueError, match=message):
        Project(".").init("t", pa.table({"a": column}))
    assert Project(".").tables() == []


def oracle_hashes(table):
    return b"".join(hashlib.sha256(row).digest()[:16] for row in oracle.encodings(table))


def assert_every_cut_is_hashed_by_the_recipe(table):
    """StringZilla's `Strs` ignores the offset of a sliced array, so each row is compared, and not only the digest."""
    whole = pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)
    for start, end in combinations_with_replacement(range(min(len(table), 11) + 1), 2):
        assert row_hashes(whole[start:end]).tobytes() == oracle_hashes(table[start:end])
    chunked = pa.Table.from_batches([whole[2:], whole[:0], whole[1:2], whole[:3]], table.schema)
    for rows in (chunked, chunked[1:-1], pa.Table.from_batches([], table.schema)):
        assert MemoryBag(rows).hashes().tobytes() == oracle_hashes(rows)


@given(tables)
def test_row_hashes_of_sliced_chunked_and_empty_tables(table):
    assert_every_cut_is_hashed_by_the_recipe(table)


@pytest.mark.parametrize(
    "values",
    [
        [1, None, 3],
        [True, False, None],
        ["a", "", "long" * 40],
        ["a", None, "é"],
        [[1], None, [2, 3]],
        [{"a": "x"}, None, {"a": None}],
    ],
)
def test_row_hashes_of_one_column_cut_anywhere(values):
    """Twelve rows, so that a slice also starts in the second byte of the bits that mark NULLs."""
    assert_every_cut_is_hashed_by_the_recipe(pa.table({"only": values * 4}))
