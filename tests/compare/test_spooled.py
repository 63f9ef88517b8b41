"""Files that are too large for memory give the same answer as those that fit."""

import random

import pytest

from sverify_cli.formats.csv import read as csv_grid
from sverify_cli.rows import bag
from tests.support import mostly_slow, write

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


@pytest.mark.parametrize("seed", mostly_slow(range(28), 3))
def test_held_and_spooled_files_give_one_answer(cli, monkeypatch, seed):
    monkeypatch.setattr(csv_grid, "BLOCK_SIZE", 400)
    command = "diff {} {} ".format(*map(write, ["a.csv", "b.csv"], random_files(random.Random(seed))))
    in_memory = cli(command + FLAGS[seed % len(FLAGS)], status=None)
    monkeypatch.setattr(bag, "MOST_BYTES_HELD", seed % 2 * 300)
    assert in_memory.status in (0, 1)
    assert cli(command + FLAGS[seed % len(FLAGS)], status=None) == in_memory
