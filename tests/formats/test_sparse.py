"""A block with many absent cells is cut into shorter ones, which nothing that a user sees may show."""

import json
import random
import shutil
from pathlib import Path

import pytest

from sverify_cli.formats.json import read as json_read
from tests.support import write

VALUES = {
    "whole": [1, -20],
    "float": [1.5, 12.125, None],
    "day": ["2030-01-02"],
    "text": ["é", "", "NA"],
    "local": ["0,5", "N/A"],
    "flag": [True, False],
    "nested": [{"b": [1]}, {"a": "x", "b": []}, None],
}


def lines(seed, **last):
    chance = random.Random(seed)
    rows = [{"id": n} | {k: chance.choice(v) for k, v in VALUES.items() if chance.random() < 0.08} for n in range(150)]
    return "".join(json.dumps(row) + "\n" for row in [*rows, {"id": 150, **last}])


@pytest.mark.parametrize(
    ("command", "last"),
    [
        ("source init u - --null NA", {"late": 1}),
        ("replace t -", {"whole": "x"}),
        ("replace t - --rejects r.csv", {"day": "never"}),
        ("apply t --key id --upsert - --fill-missing", {"whole": None}),
    ],
)
def test_results_are_those_of_plain_blocks(cli, monkeypatch, command, last):
    def outcome():
        shutil.rmtree(".sverify", ignore_errors=True)
        write("r.csv", "")
        results = [cli.init("t", lines(1), suffix="jsonl"), cli(command, stdin=lines(2, **last), status=None)]
        name = "u" if "init" in command else "t"
        return results, cli.table(name), cli.digest(name), Path("r.csv").read_text()

    plain = outcome()
    monkeypatch.setattr(json_read, "_BLOCK_CELLS", 300)
    assert outcome() == plain


def test_objects_with_a_few_of_very_many_keys(cli):
    values = [7, 1.5, 'a "b"', True, [1, 2], {"a": "x"}]
    rows = [{"id": n, f"k{n}": values[n % len(values)]} for n in range(300)]
    cli.init("t", "".join(json.dumps(row) + "\n" for row in rows), suffix="jsonl")
    # A key that an object lacks stays as it is, and one that is null does not.
    patches = [{"id": n, f"k{n + 1}": None} for n in range(299)]
    patches[0] = {"id": 0, "k0": None}
    cli("apply t --key id --upsert - --fill-missing", stdin="".join(json.dumps(row) + "\n" for row in patches))
    stored = [{key: value for key, value in row.items() if value is not None} for row in cli.table("t").to_pylist()]
    assert sorted(stored, key=lambda row: row["id"]) == [{"id": 0}, *rows[1:]]
