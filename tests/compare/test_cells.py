"""`--cells`, and the flags that hide small updates, on `diff` and on `changes`."""

from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sverify_cli import Project, UsageError
from tests.support import write

OLD = "id,name,price,stock\n1,Ann,1.10,100\n2,Bob Roy,5,100\n3,Cy,7,100\n4,,,\n"
NEW = "id,name,price,stock\n1,ANN,1.11,100\n2, Bob  Roy,5,103\n3,Cy,7.01,200\n5,Di,,1\n"


@pytest.fixture(params=["diff a.csv b.csv", "changes t --since 0 --exit-code"])
def compare(cli, request):
    cli(f"source init t {write('a.csv', OLD)}")
    cli(f"replace t {write('b.csv', NEW)}")
    return lambda flags, status=1: cli(f"{request.param} {flags}", status=status)


def test_cells(compare):
    assert compare("--key id --cells --tolerance 0.01 --ignore-space").out.splitlines() == [
        "id,_op,_column,_old,_new",
        "4,delete,,,",
        "1,update,name,Ann,ANN",
        "2,update,stock,100,103",
        "3,update,stock,100,200",
        "5,insert,name,,Di",
        "5,insert,stock,,1",
    ]
    first = compare("--key id --cells --json").json["cells"][1]
    assert first == {"id": 1, "_op": "update", "_column": "name", "_old": "Ann", "_new": "ANN"}


def test_what_is_hidden_is_counted_apart(compare):
    flags = "--key id --tolerance 0.01 --tolerance stock=3% --ignore-case --ignore-space"
    facts = compare(f"{flags} --stat --json").json
    assert [facts[name] for name in ("inserted", "deleted", "updated", "hidden")] == [2, 2, 1, 2]
    assert list(facts["columns"].items()) == [("stock", 1), ("name", 0), ("price", 0)]
    assert [row["id"] for row in compare(f"{flags} --json").json["inserts"]] == [3, 5]
    for form in ("--stat", "--format table", "--format markdown", "--format html", "-o x.csv"):
        assert "2 update(s) hidden" in compare(f"{flags} {form}").out
    assert "2 update(s) are hidden" in compare(flags).err


def test_counts_by_column(compare):
    lines = compare("--key id --ignore-case --stat").out.splitlines()[2:]
    assert list(map(str.split, lines)) == [["column", "updates"], ["price", "2"], ["stock", "2"], ["name", "1"]]


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        ("--cells", "needs --key"),
        ("--ignore-case", "needs --key"),
        ("--key id --tolerance -1", "from 0"),
        ("--key id --tolerance nan", "from 0"),
        ("--key id --tolerance prize=1", "Did you mean 'price'"),
        ("--key id --tolerance name=1", "is for numbers"),
        ("--key id --tolerance id=1", "matched exactly"),
        ("--key id --ignore id", "which --ignore drops"),
        ("--key id --cells --op-column _old", "--op-column"),
    ],
)
def test_refusals(compare, flags, word):
    result = compare(flags, status=2)
    assert word in result.err
    assert result.error.code == ("no-column" if "prize" in flags or "--ignore id" in flags else "usage")


def test_a_cursor_never_passes_what_is_hidden(orders):
    orders("replace orders -", stdin="id,amount\n1,31\n2,5\n")
    command = "changes orders --since 0 --key id --tolerance 1"
    orders(f"{command} --exit-code")
    assert orders.refused(f"{command} --cursor-out c.json", "--cursor-out", code="usage", status=2).out == ""
    with pytest.raises(UsageError, match="would never get them"):
        Project().changes("orders", 0, key="id", tolerance=1).save_cursor("c.json")
    assert not Path("c.json").exists()


def test_the_standing_key_serves_people_and_the_new_flags(orders):
    orders("source set orders --key id")
    orders("replace orders -", stdin="id,amount\n1,31\n2,5\n")
    assert "update" not in orders("changes orders --since 0").out
    assert "1,update,amount,30,31" in orders("changes orders --since 0 --cells").out
    Project().changes("orders", 0).write("r.md")
    assert Path("r.md").read_text() == orders("changes orders --since 0 --format markdown").out
    assert "~~30~~ → **31**" in Path("r.md").read_text()


def is_hidden(old, new, kind=None, **flags):
    sides = (pa.table({"id": [1], "v": pa.array([value], kind)}) for value in (old, new))
    return not Project().diff(*sides, key="id", **flags).differs


@pytest.mark.parametrize(
    ("old", "new", "kind", "tolerance", "expected"),
    [
        (2**63 - 1, 2**63 - 3, pa.int64(), 1, False),
        (-(2**63), 2**63 - 1, pa.int64(), 1, False),
        (2**64 - 1, 2**64 - 2, pa.uint64(), 1, True),
        (1.1, 1.11, pa.float32(), 0.01, True),
        (0.1 + 0.2, 0.3, pa.float64(), 0, False),
        (0.1 + 0.2, 0.3, pa.float64(), "1e-9", True),
        (None, 0.0, pa.float64(), 1, False),
        (float("nan"), 0.0, pa.float64(), 1, False),
        (float("inf"), 0.0, pa.float64(), "100%", False),
        (0, 1, pa.int64(), "500%", False),
        (100, 150, pa.int64(), ["1000", "v=1"], False),
        (100, 150, pa.int64(), ["v=50%", "v=1"], True),
    ],
)
def test_the_edges_of_a_tolerance(old, new, kind, tolerance, expected):
    assert is_hidden(old, new, kind, tolerance=tolerance) == expected


@given(st.integers(-(10**9), 10**9), st.integers(0, 300), st.integers(-1, 1), st.sampled_from([1, -1]), st.booleans())
def test_a_tolerance_is_judged_on_the_numbers_as_written(cents, allowed, beyond, direction, as_floats):
    old, new, tolerance = (Decimal(each) / 100 for each in (cents, cents + direction * (allowed + beyond), allowed))
    values = (float(old), float(new), None) if as_floats else (old, new, pa.decimal128(38, 2))
    assert is_hidden(*values, tolerance=str(tolerance)) == (abs(Fraction(new) - Fraction(old)) <= tolerance)


@pytest.mark.parametrize(
    ("old", "new", "flag", "expected"),
    [
        ("ΟΔΟΣ é", "οδος É", "ignore_case", True),
        ("Straße", "STRASSE", "ignore_case", True),
        ("a", "a ", "ignore_case", False),
        ("a\xa0\v\x85 b\t", " a b", "ignore_space", True),
        (" ", None, "ignore_space", True),
        ("1 2", "12", "ignore_space", False),
        ("a", "A", "ignore_space", False),
    ],
)
def test_case_and_space(old, new, flag, expected):
    assert is_hidden(old, new, pa.string(), **{flag: True}) == expected


keyed = st.dictionaries(st.integers(0, 5), st.tuples(*[st.sampled_from([None, "x", "y"])] * 3))


@given(keyed, keyed)
def test_cells_agree_with_dictionaries(old, new):
    schema = pa.schema({"a": pa.string(), "id": pa.int64(), "b": pa.string(), "c": pa.string()})
    sides = (
        pa.Table.from_pylist([{"id": key, **dict(zip("abc", row, strict=True))} for key, row in rows.items()], schema)
        for rows in (old, new)
    )
    expected = []
    for key in old.keys() | new.keys():
        op = "delete" if key not in new else "insert" if key not in old else "update"
        cells = zip("abc", old.get(key, [None] * 3), new.get(key, [None] * 3), strict=True)
        changed = [cell for cell in cells if cell[1] != cell[2]] or [(None, None, None)] * (op != "update")
        expected += [(key, op, *cell) for cell in changed]
    found = [tuple(row.values()) for row in Project().diff(*sides, key="id", cells=True).table.to_pylist()]
    assert sorted(found, key=str) == sorted(expected, key=str)
