"""A cell with one reading gets it, in every format and command. One with several is refused, with cures that work."""

import csv
import io
import json
import re
from datetime import date, datetime
from decimal import Decimal
from unittest import mock

import pyarrow as pa
import pytest

from sverify_cli import Project
from sverify_cli.formats.csv import read as csv_reader
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.read import file_bag
from sverify_cli.locations.locate import locate
from sverify_cli.values import times
from tests.formats.made import workbook, zipped
from tests.support import mostly_slow, write

SEPARATORS = {"csv": ",", "tsv": "\t", "semicolons": ";"}
FORMATS = [*SEPARATORS, "json", "jsonl", "xlsx"]
DATES = [date(2029, 12, 25), date(2030, 4, 3)]
PAST = "--latest-year 2031"


@pytest.fixture(autouse=True)
def a_block_a_row(monkeypatch):
    """What one block shows must count for the others."""
    monkeypatch.setattr(csv_reader, "BLOCK_SIZE", 8)


@pytest.fixture(autouse=True)
def a_fixed_year(monkeypatch):
    monkeypatch.setattr(times, "date", mock.Mock(today=lambda: date(2031, 1, 1)))


def file(cells, kind="csv", name="night", **others):
    """The cells as a column `v`, beside an id and any other columns."""
    columns = {"id": range(len(cells)), "v": cells, **others}
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    if kind == "xlsx":
        return write(f"{name}.xlsx", workbook(s=rows))
    if kind in SEPARATORS:
        csv.writer(text := io.StringIO(), delimiter=SEPARATORS[kind]).writerows(rows)
        return write(f"{name}.txt", text.getvalue())
    objects = [json.dumps(dict(zip(rows[0], row, strict=True))) for row in rows[1:]]
    return write(f"{name}.{kind}", f"[{','.join(objects)}]" if kind == "json" else "\n".join(objects))


def values(cli, name="t"):
    return cli.table(name)["v"].to_pylist()


def is_no_change(cli, arguments):
    return cli(f"replace t {arguments} --if-changed --json").json["status"] == "unchanged"


def reads_back(cli):
    return all(cli(f"snapshot t -o {own}") and is_no_change(cli, own) for own in ("own.csv", "own.tsv", "own.jsonl"))


@pytest.mark.parametrize("kind", mostly_slow(FORMATS[::-1], 2))
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["25/12/2029", "03/04/2030"], DATES),
        (["1,200.75", "950.00"], [1200.75, 950]),
        (["1.200,75", "0,5"], [1200.75, 0.5]),
        (["$12.50", "-$1,000"], [12.5, -1000]),
    ],
    ids=str,
)
def test_one_reading_in_every_format_and_command(cli, kind, cells, expected):
    local, plain = file(cells, kind), file(expected, name="plain")
    cli(f"source init t {local} --strict")
    assert values(cli) == expected
    assert cli(f"query 'SELECT max(v) FROM f' --file f={local}").out.split()[1] == str(max(expected))
    cli(f"diff {plain} {local}")
    cli(f"source init u {plain}")
    cli(f"apply u --insert {local} --strict")
    assert values(cli, "u") == expected * 2


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["25.12.2029", "3.4.2030"], DATES),
        (["4/3/2030", "12/25/2029"], DATES[::-1]),
        (["2029/12/25", "2030/4/3"], DATES),
        (["25 Dec 2029", "April 3, 2030"], DATES),
        (["12/25/2029 12:05 AM", "4/3/2030 3:04 PM"], [datetime(2029, 12, 25, 0, 5), datetime(2030, 4, 3, 15, 4)]),
        (["25/12/2029 00:00"], [datetime(2029, 12, 25)]),
        (["1.250", "980"], [1.25, 980]),
        (["2026.10", "2026.75"], [2026.1, 2026.75]),
        (["1,234,567", "1,200"], [1234567, 1200]),
        (["1 200.5", "1'000"], [1200.5, 1000]),
        (["12.5", "(7.25)", "3.5-", "\u22121", "+0.5", "\uff11\uff12"], [12.5, -7.25, -3.5, -1, 0.5, 12]),
        (["- $20.00", "+ $1,150.00", "USD 3"], [-20, 1150, 3]),
        (["$1,200", "$950"], [1200, 950]),
        (["12%", "-7.25 %"], [0.12, -0.0725]),
        (['="00742"', '="10115"'], ["00742", "10115"]),
        (['="10115"'], ["10115"]),
        (["1.98847E+30", "4.10000E+30"], [1.98847e30, 4.1e30]),
        (["0.10000000000000001"], [Decimal("0.10000000000000001")]),
    ],
    ids=str,
)
def test_one_reading(cli, cells, expected):
    cli(f"source init t {file(cells)} --strict")
    assert values(cli) == expected
    assert is_no_change(cli, "night.txt")
    assert reads_back(cli)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_marker_is_null_except_in_text(cli, kind):
    night = file([1.5, "N/A"], kind, day=["-", "2030-04-03"], country=["NA", "DE"])
    cli.refused(f"source init t {night} --strict", "--null v=N/A", "--null day=-", code="strict")
    assert "NULL" in cli(f"source init t {night}").err
    assert cli.rows("t") == [(0, 1.5, None, "NA"), (1, None, DATES[1], "DE")]
    assert is_no_change(cli, f"{night} --strict --null v=N/A --null day=-")


def test_a_marker_for_one_column(cli):
    cli(f"source init t {file(['NA', 'x'], country=['NA', 'DE'], n=['-1', '-1.0'])} --null v=NA --null n=-1 --strict")
    assert cli.rows("t") == [(0, None, "NA", None), (1, "x", "DE", -1)]
    assert is_no_change(cli, "night.txt")


def test_a_snapshot_never_loses_a_text_to_a_remembered_marker(cli):
    cli(f"source init t {file(['NA', 'x'])} --null v=NA")
    Project(".").replace("t", pa.table({"id": [0], "v": ["NA"]}))
    cli("snapshot t -o own.csv")
    cli.refused("replace t own.csv", "--forget-options --null v=NA", code="ambiguous-value")
    assert is_no_change(cli, "own.csv --forget-options")
    cli("replace t own.csv --forget-options --null v=NA")
    assert values(cli) == [None]


MARKS = {"--decimal-comma": [12500, 980], "--decimal-point": [12.5, 980]}
ORDERS = {"--date-format %d/%m/%Y": [date(2030, 4, 3)], "--date-format %m/%d/%Y": [date(2030, 3, 4)]}
AS_TEXT = "--type v=string"
EASTER = [date(2024, 3, 30), date(2024, 3, 31)]
# The cells, their format, the cells and flags of an earlier delivery, and the values under each cure.
REFUSALS = [
    *((["03/04/2030"], kind, None, ORDERS | {AS_TEXT: ["03/04/2030"]}) for kind in ("csv", "json", "xlsx")),
    (["03/04/2030"], "csv", (["2031-01-01"], ""), ORDERS),
    (["3.4.2030 10:05"], "csv", None, {"--date-format '%d.%m.%Y %H:%M'": [datetime(2030, 4, 3, 10, 5)]}),
    (["12/25/2029", "04/03/2030"], "csv", (["25/12/2030"], ""), {"--date-format %m/%d/%Y": DATES}),
    (["25/12/2030", "12/25/2030"], "csv", None, {AS_TEXT: ["25/12/2030", "12/25/2030"]}),
    (["25/12/2030", "31/02/2030"], "csv", None, {AS_TEXT: ["25/12/2030", "31/02/2030"]}),
    (["25/03/57"], "csv", None, {f"--date-format %d/%m/%y {PAST}": [date(1957, 3, 25)]}),
    (["25-Mar-57"], "csv", (["1957-03-25"], ""), {"--date-format %d-%b-%y --latest-year 2068": [date(2057, 3, 25)]}),
    (["25/03/67"], "csv", (["01/01/99"], "--date-format %d/%m/%y"), {PAST: [date(1967, 3, 25)]}),
    (["2024-03-30", "45382"], "csv", None, {"--date-format excel --type v=date": EASTER}),
    (["45381", "45382"], "csv", (["2031-01-01"], ""), {"--date-format excel": EASTER}),
    *((["12.500", "980"], kind, None, MARKS | {AS_TEXT: ["12.500", "980"]}) for kind in ("semicolons", "tsv", "xlsx")),
    (["12.500", "980"], "semicolons", (["1500.5"], ""), MARKS),
    (["1,250"], "csv", None, {"--decimal-comma": [1.25], "--decimal-point": [1250]}),
    (["1,250"], "csv", (["7"], ""), {"--decimal-point": [1250]}),
    (["1.200 €"], "csv", None, {"--decimal-comma": [1200], "--decimal-point": [1.2]}),
    (["1,2", "3"], "csv", None, {"--decimal-comma": [1.2, 3], AS_TEXT: ["1,2", "3"]}),
    (["1.5", "2,5"], "semicolons", None, {AS_TEXT: ["1.5", "2,5"]}),
    (["100", "(45)"], "csv", None, {"--money v": [100, -45], AS_TEXT: ["100", "(45)"]}),
    (["1", "$5"], "csv", None, {"--money v": [1, 5], AS_TEXT: ["1", "$5"]}),
    (["1", "5%"], "csv", None, {AS_TEXT: ["1", "5%"]}),
    (["2026.09", "2026.10"], "csv", None, {AS_TEXT: ["2026.09", "2026.10"], "--type v=float64": [2026.09, 2026.1]}),
    (["7", "4.00638E+12"], "csv", None, {AS_TEXT: ["7", "4.00638E+12"], "--type v=float64": [7, 4.00638e12]}),
    (["4.00638E+12"], "tsv", (["A-1"], ""), {AS_TEXT: ["4.00638E+12"]}),
    (["€6"], "csv", (["$5"], ""), {"--forget-options": [6], f"--allow-schema-change {AS_TEXT}": ["€6"]}),
    (["$1", "€1"], "csv", (["$5"], "--money v"), {f"--allow-schema-change {AS_TEXT}": ["$1", "€1"]}),
    (["12"], "csv", (["12%"], ""), {"--type v=float64": [12]}),
    (["0.5"], "csv", (["0.5%"], "--percent v"), {"--type v=float64": [0.5]}),
    (["12%"], "csv", (["0.5"], ""), {"--percent v": [0.12]}),
]


@pytest.mark.parametrize(
    ("cells", "kind", "first", "cure", "expected"),
    [(*case, cure, expected) for *case, cures in REFUSALS for cure, expected in cures.items()],
    ids=str,
)
def test_following_a_refusal_gives_the_right_values(cli, cells, kind, first, cure, expected):
    if first:
        cli(f"source init t {file(first[0], name='first')} {first[1]}")
    night = file(cells, kind)
    refusal = cli.refused(f"replace t {night} --create", "'v'")
    assert refusal.error.code in ("ambiguous-value", "value-does-not-fit")
    assert re.search(r"(line|row|record|object) \d", refusal.error.problem)
    assert [flag for flag in re.split(" (?=--)", cure) if flag not in refusal.error.hint] == []
    cli(f"replace t {night} --create --strict {cure}")
    assert values(cli) == expected
    assert is_no_change(cli, night)
    assert reads_back(cli)


@pytest.mark.parametrize("kind", FORMATS)
def test_another_column_shows_the_decimal_mark(cli, kind):
    cli(f"source init t {file(['12.500', '980'], kind, price=['7,25', '1,50'])}")
    assert cli.rows("t") == [(0, 12500, 7.25), (1, 980, 1.5)]


def test_json_strings_that_are_plain_numbers_stay_text(cli):
    cli(f"source init t {file(['12.500', '980'], 'json', price=['7.50', '1.5'])}")
    assert cli.rows("t") == [(0, "12.500", "7.50"), (1, "980", "1.5")]


def test_other_columns_and_parts_settle_a_column(cli):
    cli(f"source init u {file(['03/04/2030', ''], paid=['', '12/25/2030'])}")
    assert values(cli, "u") == [date(2030, 3, 4), None]
    cli.init("parts", zipped({"a": "id;v\n1;12.500\n", "b": "id;v\n2;0,5\n"}))
    assert values(cli, "parts") == [12500, 0.5]


def test_what_was_inferred_settles_later_files_with_the_same_separator(cli):
    cli(f"source init t {file(['1,5'], 'semicolons', day=['25.12.2030'])}")
    assert reads_back(cli)
    cli(f"replace t {file(['2.000'], 'semicolons', day=['03.04.2030'])} --strict")
    cli("apply t --insert-row 1,2.125,01.02.2030")
    assert cli.rows("t") == [(0, 2000, DATES[1]), (1, 2.125, date(2030, 2, 1))]
    cli.refused(f"replace t {file(['3.000'], 'tsv', day=['2030-01-01'])}", code="ambiguous-value")
    cli.refused(f"replace t {file(['3'], 'tsv', day=['03.04.2030'])}", code="ambiguous-value")
    cli(f"replace t {file(['1.5', '2.000'], 'semicolons', day=['', '25.12.2030'])}")
    assert values(cli) == [1.5, 2]


def test_columns_that_disagree_settle_nothing(cli):
    cli(f"source init t {file(['25/12/2030'], us=['12/25/2030'])}")
    cli.refused(f"replace t {file(['03/04/2030'], us=['12/25/2030'])}", code="ambiguous-value")


def test_a_table_that_holds_the_fractions_takes_the_same_delivery(cli):
    cli(f"source init t {file(['12.5', '1.25'], name='first')}")
    assert is_no_change(cli, file(["12.500", "1.250"], "semicolons"))


@pytest.mark.parametrize("kind", ["csv", "tsv", "xlsx"])
def test_keys_never_fall_together(cli, kind):
    sections = ["2.1", "2.9", "2.10"]
    cli(f"source init t {file(sections, kind)} --key v")
    assert values(cli) == sections
    other = file(["2.10", "2.9", "2.1"], kind, "other")
    assert cli(f"diff {file(sections, kind)} {other} --key v --json", status=1).json["updated"] == 2


@pytest.mark.parametrize("kind", mostly_slow(FORMATS, 3))
@pytest.mark.parametrize(
    "command",
    ["apply t --key v --upsert", "apply t --key v --delete", "apply t --key v --insert", "replace t --partition v"],
)
def test_a_batch_never_takes_another_key_for_the_tables(cli, kind, command):
    cli(f"source init t {file(['2.1', '2.9', '2.11'], name='first')}")
    night = file(["2.10"], kind)
    cli.refused(f"{command} {night}", "--type v=float64", "--type v=string", code="ambiguous-value")
    cli("replace t first.txt --allow-schema-change --type v=string")
    cli(f"apply t --key v --upsert {night}")
    assert sorted(values(cli)) == ["2.1", "2.10", "2.11", "2.9"]


def test_a_delivery_never_takes_another_key_for_the_tables(cli):
    cli(f"source init t {file(['2.1', '2.9'], name='first')} --key v")
    night = file(["2.10", "2.9"])
    assert cli(f"diff first.txt {night} --key v --json", status=1).json["inserts"] == [{"id": 0, "v": "2.10"}]
    cli.refused(f"diff t {night}", code="ambiguous-value", status=2)
    cli.refused(f"replace t {night}", "--type v=float64", code="ambiguous-value")
    cli(f"replace t {night} --type v=float64")
    assert is_no_change(cli, night)


@pytest.mark.parametrize(("first", "flags"), [(["7.50", "2.50"], "--key v"), (["7.50", "2.25", "1.05", "3.75"], "")])
def test_keys_that_all_have_two_places_are_numbers(cli, first, flags):
    cli(f"source init t {file(first, name='first')} {flags}")
    assert is_no_change(cli, "first.txt --key v")
    cli(f"apply t --key v --delete {file(['7.50'])}")
    assert values(cli) == list(map(float, first[1:]))


def test_last_zeros_are_kept_only_in_a_key_or_a_text_cell(cli):
    for name, night, flags, expected in (
        ("price", file(["7.5", "7.50"], name="a"), "", [7.5, 7.5]),
        ("fixed", file(["7.50", "2.25"], name="b"), "--key v", [7.5, 2.25]),
        ("floats", file(["48.0", "48.25"], name="c"), "--key v", [48, 48.25]),
        ("whole", file(["2", "2.0"], name="d"), "--key v", ["2", "2.0"]),
        ("marked", file(["1", "-", "NA"], name="e"), "--key v", ["1", "-", "NA"]),
        ("clause", file(["4.10", "4.2"], "xlsx"), "", ["4.10", "4.2"]),
    ):
        cli(f"source init {name} {night} {flags}")
        assert values(cli, name) == expected


def test_a_numbering_that_is_no_key_is_refused(cli, monkeypatch):
    monkeypatch.setattr(csv_reader, "BLOCK_SIZE", 1000)
    cli(f"source init prices {file(['1.1', '2.9', '1.10'])} --strict")
    cli.refused(f"source init t {file(['1.1', '1.9', '1.10'])}", "line 4", AS_TEXT, code="ambiguous-value")
    cli(f"source init t night.txt {AS_TEXT}")
    assert values(cli) == ["1.1", "1.9", "1.10"]


def test_a_formula_that_the_table_holds_stays_one(cli):
    formula = '="1"'
    cli(f"source init t {file([formula], 'json')}")
    assert values(cli) == [formula]
    assert reads_back(cli)


@pytest.mark.parametrize("kind", ["csv", "jsonl", "xlsx"])
def test_a_column_takes_its_type_from_its_first_values(cli, kind):
    cli(f"source init t {file([None, None], kind)}")
    cli(f"replace t {file([None], kind)}")
    cli(f"replace t {file([100, 20], kind)}")
    assert values(cli) == [100, 20]


def test_a_batch_can_bring_the_first_values(cli):
    cli(f"source init t {file([None], day=[None])}")
    cli(f"apply t --insert {file([100], day=[None])} --insert-row 1,20,25/12/2029")
    assert cli.rows("t") == [(0, None, None), (0, 100, None), (1, 20, DATES[0])]


@pytest.mark.parametrize(("first", "flags"), [([None], "--type v=string"), ([None], "--all-text"), (["00742"], "")])
def test_an_empty_column_that_is_text_for_a_reason_stays_text(cli, first, flags):
    cli(f"source init t {file(first)} {flags}")
    cli(f"replace t {file([None])}")
    cli(f"replace t {file(['10115'])}")
    assert values(cli) == ["10115"]


@pytest.mark.parametrize(
    ("first", "added"),
    [
        (["5", "7.50"], "on request"),
        (["$1,200.50", "$3"], "on request"),
        (["25/12/2029", "03/04/2030"], "soon"),
        (["TRUE", "FALSE"], "maybe"),
        (["2031-01-01", "2031-01-03"], "2031-01-02 10:00:00"),
    ],
)
def test_a_wider_type_changes_no_unchanged_line(cli, first, added):
    old, new = file(first, name="old"), file([*first, added])
    cli(f"source init t {old} --key id")
    assert cli(f"diff t {new} --json", status=1).json["deleted"] == 0
    result = cli(f"replace t {new} --allow-schema-change --json").json
    assert (result["inserted"], result["deleted"]) == (1, 0)
    assert [row["id"] for row in cli("changes t --since 0 --format json").json] == [2]
    assert [row["id"] for row in cli("history t --scd2 --format json").json] == [0, 1, 2]


def test_diff_compares_the_text_of_a_column_that_both_files_leave_open(cli):
    old = file(["03/04/2030", "05/06/2030"], name="old")
    changed = cli(f"diff {old} {file(['03/04/2030', '06/05/2030'])} --json", status=1).json
    assert changed["inserts"] == [{"id": 1, "v": "06/05/2030"}]
    for cells in (["03.04.2030", "05.06.2030"], ["2030-04-03", "2030-06-05"]):
        cli.refused(f"diff {old} {file(cells)}", "--date-format %d/%m/%Y", code="ambiguous-value", status=2)
    longer = file(["03/04/2030", "05/06/2030", "25/12/2030"])
    for sides in (f"{old} {longer}", f"{longer} {old}"):
        assert len(cli(f"diff {sides}", status=1).out.splitlines()) == 2


@pytest.mark.parametrize("kind", ["csv", "semicolons"])
def test_diff_reads_each_file_in_the_order_that_it_shows(cli, kind):
    cli(f"diff {file(['25.12.2029', '03.04.2030'], kind, 'old')} {file(['12/25/2029', '4/3/2030'])}")


def test_query_refuses_what_a_source_would(cli):
    command = f"query 'SELECT max(v) FROM f' --file f={file(['03/04/2030'])}"
    cli.refused(command, "--date-format %d/%m/%Y", code="ambiguous-value", status=2)
    assert cli(f"{command} --date-format %d/%m/%Y").out.split()[1] == "2030-04-03"


@pytest.mark.parametrize("kind", ["csv", "json", "xlsx"])
def test_a_column_that_a_contract_calls_text_is_read_as_written(cli, kind):
    night = locate(file(["03/04/2030"], kind, price=["$5"]))
    assert file_bag(night, ReadOptions(), ["v", "price"]).table(["v", "price"]).to_pylist() == [
        {"v": "03/04/2030", "price": "$5"}
    ]


def test_diff_does_not_take_dollars_for_euros(cli):
    sides = f"{file(['$10'], name='old')} {file(['€10'])}"
    cli.refused(f"diff {sides}", "--type v=string", code="ambiguous-value", status=2)
    cli(f"diff {sides} --type v=string", status=1)
    cli(f"diff {sides} --ignore v")
