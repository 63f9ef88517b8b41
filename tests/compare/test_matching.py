"""Parsing only the lines that the old file lacks must never show. Each test holds it against reading both whole."""

import random

import pytest

from sverify_cli import Project
from sverify_cli.compare import together
from sverify_cli.formats import line_scan
from sverify_cli.formats.csv import read as csv_reader
from sverify_cli.formats.delivery import Delivery
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.read import read_rows
from sverify_cli.formats.target import Target
from sverify_cli.locations.locate import locate
from sverify_cli.rows import bag
from tests.operations.write.test_line_matcher import HEADER, ODD_LINES, SEEDS, edit, lines
from tests.support import write

FLAGS = [
    *["--key id", ""] * 3,
    *("--key word", "--key id --ignore amount", "--ignore id", "--all-text", "--null NA", "--pad-short-rows --key id"),
    *("--trim", "--drop note", "--type amount=float32", "--new-options '--null NA'", "--skip-footer 1"),
]


@pytest.fixture
def is_taken(cli, monkeypatch):
    """Compares two lists of lines in both ways, and says whether lines were matched."""
    taken, by_lines = [], together.by_lines

    def watched(*arguments):
        taken.append(by_lines(*arguments))
        return taken[-1]

    def compare(old, new, flags="", last="\n"):
        for name, rows in (("a.csv", old), ("b.csv", new)):
            write(name, ("\n".join([HEADER, *rows]) + last).encode(errors="surrogateescape"))
        results = []
        for smallest in (1 << 40, 1):
            taken.clear()
            monkeypatch.setattr(line_scan, "SMALLEST_FILE", smallest)
            results.append(cli(f"diff a.csv b.csv {flags}", status=None))
        assert results[0] == results[1], (old, new, flags)
        return any(taken)

    monkeypatch.setattr(together, "by_lines", watched)
    monkeypatch.setattr(csv_reader, "BLOCK_SIZE", 1500)
    monkeypatch.setattr(line_scan, "SPAN", 1100)
    return compare


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_row_type_notice_or_refusal_changes(is_taken, monkeypatch, seed):
    chance, taken = random.Random(seed), 0
    for _ in range(10):
        monkeypatch.setattr(bag, "MOST_BYTES_HELD", chance.choice([1500, 1 << 20]))
        old = lines(40)
        for odd in chance.sample(ODD_LINES, chance.choice([0, 0, 1, 2])):
            old.insert(chance.randint(0, len(old)), odd)
        new = [each for each in old if each not in ODD_LINES or chance.random() < 0.6]
        for rows in chance.choices([old, new], k=chance.randrange(5)):
            edit(rows, chance, chance.randrange(80))
        for odd in chance.sample(ODD_LINES[: chance.choice([5, None])], chance.randrange(2)):
            new.insert(chance.choice([len(new), chance.randrange(len(new))]), odd)
        if chance.random() < 0.4:
            chance.shuffle(new)
        taken += is_taken(old, new, chance.choice(FLAGS), chance.choice(["\n", ""]))
    assert taken


@pytest.mark.parametrize("flags", ["", "--key id"])
def test_of_equal_rows_in_two_spellings_the_later_one_differs(is_taken, flags):
    zero, minus_zero = ODD_LINES[3], ODD_LINES[2]
    assert is_taken([minus_zero, *lines(30), zero], [*lines(30)[1:], zero], flags)
    assert is_taken([*lines(30)[1:], zero], [minus_zero, *lines(30), zero], flags)


@pytest.mark.parametrize(("only_old", "shared"), [("oops", "N/A"), ("oops", "1"), ("two words", "1.23457E+15")])
def test_a_line_that_leaves_can_have_settled_a_type_or_a_doubt(is_taken, only_old, shared):
    plain = [f"{number},1.5,{'x' * (' ' in only_old)}{number},a b,2030-01-01,true" for number in range(80)]
    odd, last = (f"99,1.5,{word},a b,2030-01-01,true" for word in (only_old, shared))
    assert not is_taken([odd, *plain, last, plain[0]], [*plain, last, plain[0]])


def test_all_rows_are_there_for_who_asks(is_taken, cli):
    old = lines(40)
    assert is_taken(old, [old[0].replace("2030", "2031"), *old[1:]])
    assert Project().diff("a.csv", "b.csv").suggested_key() == "id"
    assert cli("diff a.csv /dev/null --stat", status=1).out.endswith("0 added, 40 removed\n")


def test_what_a_line_means_is_worked_out_again_only_when_a_type_changes(cli, monkeypatch):
    monkeypatch.setattr(csv_reader, "BLOCK_SIZE", 1500)
    path = write("a.csv", "\n".join(["n", *map(str, range(1000)), "word\n"]))
    reader = read_rows(Delivery([locate(path)]), Target(), ReadOptions())
    assert "int64" in (first := reader.meaning)
    assert reader.meaning is first
    reader.feed(bag.held)
    assert "int64" not in reader.meaning
