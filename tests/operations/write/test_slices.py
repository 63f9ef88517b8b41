"""`replace --partition` and `replace --where`."""

import random
from collections import Counter

import pyarrow as pa
import pytest

from sverify_cli import Guards, Project
from tests.store.deliveries import stored_entries
from tests.strategies import table_of

HEADER = "day,id,amount\n"
MONDAY, TUESDAY = "2026-03-02", "2026-03-03"


def day(date, ids, amount=1):
    return "".join(f"{date},{number},{amount}\n" for number in ids)


@pytest.fixture
def days(cli):
    cli.init("t", HEADER + day(MONDAY, range(200)) + day(TUESDAY, range(200, 220)) + day("", [999]), "--key id")
    return cli


def ids(cli, date):
    return [number for when, number, _ in cli.rows("t") if str(when) == date]


@pytest.mark.parametrize("flag", ["--partition DAY", f"--where \"day = '{TUESDAY}'\""])
def test_a_day_that_is_sent_again_loses_its_cancelled_orders(days, flag):
    result = days(f"replace t - {flag} --json", stdin=HEADER + day(TUESDAY, range(202, 221))).json
    assert (result["inserted"], result["deleted"], result["rows"]) == (1, 2, 220)
    assert (ids(days, MONDAY), ids(days, TUESDAY)) == (list(range(200)), list(range(202, 221)))
    assert [file["rows"] for file in stored_entries("t")[-1]["contents"]["patches"]] == [3]
    again = f"replace t - {flag} --version 1 --idempotent --json"
    assert days(again, stdin=HEADER + day(TUESDAY, range(202, 221))).json["status"] == "unchanged"


def test_null_is_a_partition_like_any_other(days):
    days("replace t - --partition day", stdin=HEADER + day("", [998]))
    assert (ids(days, "None"), len(days.rows("t"))) == ([998], 221)


def test_shares_are_of_the_slice_and_keys_of_the_table(days):
    days("source set t --partition day")
    days.refused("replace t -", "about 20 rows", code="shrink", stdin=HEADER + day(TUESDAY, [200]))
    days.refused(
        "replace t - --max-delete 5%", "of 20", code="too-many-deletes", stdin=HEADER + day(TUESDAY, range(202, 220))
    )
    days.refused("replace t -", code="rescaled", stdin=HEADER + day(TUESDAY, range(200, 220), 100))
    days.refused("replace t -", code="repeated-key", stdin=HEADER + day("2026-03-04", [1]))
    days.refused("replace t -", code="empty-delivery", stdin=HEADER)
    assert days("replace t - --allow-empty --if-changed --json", stdin=HEADER).json["status"] == "unchanged"
    days("replace t -", stdin=HEADER + day("2026-03-04", [500]))
    assert len(days.rows("t")) == 222


def test_a_late_row_beside_a_new_day_does_not_replace_its_own_day(days):
    tonight = HEADER + day(TUESDAY, [200]) + day("2026-03-04", range(500, 540))
    days.refused("replace t - --partition day", f'day="{TUESDAY}"', code="shrink", stdin=tonight)


@pytest.mark.parametrize(("amount", "code"), [(100, "rescaled"), ("", "emptied")])
def test_a_new_day_must_be_like_the_last_ones(days, amount, code):
    days.refused("replace t - --partition day", code=code, stdin=HEADER + day("2026-03-04", range(500, 510), amount))
    days("replace t - --partition day", stdin=HEADER + day("2026-03-04", range(500, 509), amount))


def test_a_source_that_is_created_by_partition_stays_so(cli):
    cli("replace t - --create --partition day", stdin=HEADER + day(MONDAY, [1]))
    cli("replace t -", stdin=HEADER + day(TUESDAY, [2]))
    assert len(cli.rows("t")) == 2


def test_where_can_empty_a_slice_and_refuses_a_row_outside_it(days):
    command = f"""replace t - --where "day = '{TUESDAY}'" """
    days.refused(command, "id=5", code="outside-slice", stdin=HEADER + day(MONDAY, [5]))
    days.refused(command, "id=6", code="outside-slice", stdin=HEADER + day("", [6]))
    days.refused(command, code="empty-delivery", stdin=HEADER)
    days(f"{command} --allow-empty", stdin=HEADER)
    assert (ids(days, TUESDAY), len(days.rows("t"))) == ([], 201)


@pytest.mark.parametrize("flags", ["--partition dai", "--where 'dai > 1'", "--partition day --where true"])
def test_a_slice_that_cannot_be_found_is_exit_2(days, flags):
    days.refused(f"replace t - {flags}", status=2, stdin=HEADER + day(MONDAY, [1]))


def test_a_slice_can_add_a_column_but_not_take_one_from_the_other_rows(days):
    days.refused(
        "replace t - --partition day --allow-schema-change", code="schema-change", stdin="day,id\n2026-03-04,500\n"
    )
    days("replace t - --partition day --allow-new-columns", stdin="day,id,amount,note\n2026-03-04,500,1,new\n")
    assert Counter(row[3] for row in days.rows("t")) == {None: 221, "new": 1}


@pytest.mark.parametrize("seed", range(5))
def test_any_history_of_slices_equals_its_model(cli, seed):
    chance, schema = random.Random(seed), pa.schema(dict.fromkeys("abc", pa.int64()))

    def some(count):
        return [tuple(chance.choice([None, 0, 1, 2]) for _ in schema) for _ in range(count)]

    rows, project = some(80), Project(".")
    project.init("t", table_of(rows, schema))
    for _ in range(8):
        new = some(chance.randrange(1, 6))
        if chance.random() < 0.5:
            guards, kept = Guards(partition=["a", "b"]), [row for row in rows if row[:2] not in {n[:2] for n in new}]
        else:
            new = [row for row in new if row[2] == 1]
            guards, kept = Guards(where="c = 1", allow_empty=True), [row for row in rows if row[2] != 1]
        project.replace("t", table_of(new, schema), guards=guards)
        rows = kept + new
        assert Counter(cli.rows("t")) == Counter(rows)
    cli("verify --full")


@pytest.mark.parametrize("flag", ["--partition day", "--where day=2"])
def test_a_new_slice_may_be_cut_too(cli, flag):
    cli.init("t", "day,amount\n1,1200\n")
    cli.refused(f"replace t - {flag}", code="cut", stdin="day,amount\n2,12")
    cli(f"replace t - {flag} --accept cut", stdin="day,amount\n2,12")
    assert cli.rows("t") == [(1, 1200), (2, 12)]
