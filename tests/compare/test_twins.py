"""Files that fit in memory are compared without hashing most rows. The answer is that of files that do not fit."""

import random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sverify_cli.compare import twins
from sverify_cli.formats import spool
from sverify_cli.formats.csv import read as csv_grid
from sverify_cli.rows.bag import MemoryBag
from tests import oracle
from tests.strategies import schemas, table_of, values
from tests.support import write

CELLS = {
    "code": ["a", "b", "", '""', "x" * 70 + "1" + "x" * 9, "x" * 70 + "2" + "x" * 9],
    "amount": ["1", "1.0", "0", "-0.0", "NaN", "", "2.5"],
    "day": ["2030-01-01", "1970-01-01", ""],
}
FLAGS = ["", "--key id", "--key id,code", "--key code", "--ignore day", "--key id --ignore amount", "--key id --cells"]


def random_files(rng):
    def row():
        return {"id": str(rng.randrange(40)), **{name: rng.choice(cells) for name, cells in CELLS.items()}}

    old = [row() for _ in range(rng.choice([0, 1, 1, 8, 20]))]
    old += rng.sample(old, len(old) // 8)
    name = rng.choice(list(CELLS))
    new = [each if rng.random() < 0.7 else each | {name: row()[name]} for each in old]
    if rng.random() < 0.6:
        new = rng.sample([*new, row(), *new[:1]], len(new) + 1)
    headers = list(row()), rng.choice([list(row()), ["day", "amount", "code", "id"], ["id", "code", "amount"]])
    return [
        "".join(",".join(line) + "\n" for line in [names, *([each[name] for name in names] for each in rows)])
        for names, rows in zip(headers, (old, new), strict=True)
    ]


@pytest.mark.parametrize("seed", range(28))
def test_held_and_spooled_files_give_one_answer(cli, monkeypatch, seed):
    monkeypatch.setattr(csv_grid, "BLOCK_SIZE", 400)
    command = "diff {} {} ".format(*map(write, ["a.csv", "b.csv"], random_files(random.Random(seed))))
    in_memory = cli(command + FLAGS[seed % len(FLAGS)], status=None)
    monkeypatch.setattr(spool, "MOST_BYTES_HELD", seed % 2 * 300)
    assert in_memory.status in (0, 1)
    assert cli(command + FLAGS[seed % len(FLAGS)], status=None) == in_memory


@given(st.data(), schemas)
def test_only_equal_rows_are_set_aside(data, schema):
    rows = data.draw(st.lists(st.tuples(*map(values, schema.types)), min_size=2, max_size=6))
    others = data.draw(st.permutations(rows[1:] + data.draw(st.lists(st.sampled_from(rows), max_size=1))))
    old = table_of(rows, schema).add_column(0, "id", [range(len(rows))])
    new = table_of(others, schema).add_column(0, "id", [[len(rows) - 1, *range(len(others) - 1)]])
    for key in (["id"], schema.names):
        compared = list(dict.fromkeys(key + schema.names))
        rest = twins.without_twins(MemoryBag(old), MemoryBag(new), key, compared)
        before, after, old_rest, new_rest = (
            oracle.bag(table.select(compared)) for table in (old, new, *(bag.table() for bag in rest))
        )
        assert before - old_rest == after - new_rest


def test_all_unchanged_rows_are_set_aside():
    ids = np.arange(5000)
    old = pa.table({"id": [f"customer {n:012}" for n in ids], "half": ids / 2, "pair": [[n, None] for n in ids]})
    new = pa.Table.from_batches(old.take(np.random.default_rng(1).permutation(ids[3:])).to_batches(999))
    for key in (["id"], ["half"], ["pair"], old.column_names):
        rest = twins.without_twins(MemoryBag(old), MemoryBag(new), key, old.column_names)
        assert [bag.table() for bag in rest] == [old[:3], old[:0]]
