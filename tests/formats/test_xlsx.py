"""What a workbook says beside its cells' values: formats, merges and tables."""

import datetime
import io

import pytest
import xlsxwriter

from tests.formats.made import workbook
from tests.support import write

DAY, MOMENT, HOUR = datetime.date, datetime.datetime, datetime.timedelta(hours=1)


def written(fill, **options):
    with xlsxwriter.Workbook(content := io.BytesIO(), options) as book:
        fill(book, book.add_worksheet("s"))
    return content.getvalue()


def column(number_format, *numbers, **options):
    def fill(book, sheet):
        sheet.write_row(0, 0, ["id", "v"])
        for row, number in enumerate(numbers, 1):
            sheet.write(row, 0, row)
            sheet.write(row, 1, number, book.add_format({"num_format": number_format}))

    return written(fill, **options)


@pytest.mark.parametrize(
    ("number_format", "numbers", "values"),
    [
        ("00000", [742, 10115, "n/k"], ["00742", "10115", "n/k"]),
        ("000\\-00\\-0000", [12345678], ["012-34-5678"]),
        ("00", [1, 123], ["01", "123"]),
        ("0.00", [7, 7.125], [7, 7.125]),
        ("0", [7], [7]),
        ("yyyy-mm-dd hh:mm", [47900], [MOMENT(2031, 2, 21)]),
        (22, [47900, 47900.5], [MOMENT(2031, 2, 21), MOMENT(2031, 2, 21, 12)]),
        ('[$-409]d mmm yyyy" h:"', [47900], [DAY(2031, 2, 21)]),
        ("yyyy-mm-dd", [47900, 0], [DAY(2031, 2, 21), None]),
        ("hh:mm", [0.25, 1], [6 * HOUR, 24 * HOUR]),
    ],
)
def test_a_cell_is_what_its_writer_sees(cli, number_format, numbers, values):
    cli.init("t", column(number_format, *numbers), suffix="xlsx")
    assert [value for _, value in cli.rows("t")] == values


@pytest.mark.parametrize(
    ("table", "book", "value"),
    [
        ("id,v\n1,5\n", column("00000", 742), 742),
        ("id,v\n1,2030-01-01\n", column("yyyy-mm-dd hh:mm", 47900), DAY(2031, 2, 21)),
        ("id,v\n1,2030-01-01\n", column("yyyy-mm-dd", 46451, date_1904=True), DAY(2031, 3, 6)),
    ],
    ids=["zeros", "midnight", "1904"],
)
def test_a_format_gives_way_to_the_tables_type(cli, table, book, value):
    cli.init("t", table)
    cli("replace t -", stdin=book)
    assert cli.rows("t") == [(1, value)]


def test_merged_text_fills_down_and_not_across(cli):
    rows = [["region", "item", "n"], ["North", "Tea", 1], [None, "Jam", 2], ["Elsewhere", None, 3]]
    cli.init("t", workbook(["A2:A3", "A4:B4"], s=rows), "--strict", suffix="xlsx")
    assert cli.rows("t") == [("North", "Tea", 1), ("North", "Jam", 2), ("Elsewhere", None, 3)]


def tables(*names):
    def fill(book, sheet):
        for number, name in enumerate(names):
            columns = [
                {"header": "k", "total_string": "Mean"},
                {"header": name, "total_function": "average", "total_value": 3},
            ]
            settings = {"name": name, "data": [["a", 2], ["b", 4]], "columns": columns, "total_row": True}
            sheet.add_table(5 * number, number, 5 * number + 3, number + 1, settings)

    return written(fill)


def test_a_table_declares_its_totals(cli):
    assert "row 4 holds the totals" in cli.init("t", tables("Sales"), suffix="xlsx").err
    assert cli.rows("t") == [("a", 2), ("b", 4)]
    cli("replace t t.xlsx --skip-footer 0")
    assert cli.rows("t") == [("a", 2), ("b", 4), ("Mean", 3)]


def test_a_table_by_its_name(cli):
    file = write("two.xlsx", tables("Sales", "Costs"))
    cli.refused(f"source init t {file}", "'Sales', 'Costs'", "--sheet", status=2)
    cli.refused(f"source init t {file} --sheet Cost", "Did you mean 'Costs'", status=2)
    cli(f"source init t {file} --sheet Costs")
    cli(f"replace t {file}")
    assert cli.table("t").to_pydict() == {"k": ["a", "b"], "Costs": [2, 4]}


DOLLARS, EUROS = "[$$-409]#,##0.00", "#,##0.00 [$€-407]"


def test_amounts_in_several_currencies_are_text(cli):
    def fill(book, sheet):
        sheet.write(0, 0, "v")
        for row, code in enumerate((DOLLARS, EUROS, '"£"0'), 1):
            sheet.write(row, 0, 10, book.add_format({"num_format": code}))

    cli.init("t", written(fill), suffix="xlsx")
    assert cli.rows("t") == [("$10",), ("€10",), ("£10",)]
    cli.refused("source init u t.xlsx --money v", "€", code="ambiguous-value")


def test_a_format_cannot_change_the_currency(cli):
    cli.init("t", column(EUROS, 10.5, 1.125), "--strict", suffix="xlsx")
    assert cli.rows("t") == [(1, 10.5), (2, 1.125)]
    for same in ('_-* #,##0.00\\ "€"_-', "[$EUR] 0", "[$-409]0.00", "0.00\\ _$"):
        cli("replace t - --strict", stdin=column(same, 7))
    cli.refused("replace t -", "€", stdin="id,v\n1,$7\n", code="ambiguous-value")
    cli.refused("replace t -", "€", "--forget-options", stdin=column(DOLLARS, 8), code="ambiguous-value")
    cli("replace t - --forget-options", stdin=column(DOLLARS, 8))
    assert cli.rows("t") == [(1, 8)]


@pytest.mark.parametrize("night", [column("0.0", 12.5), '[{"id": 1, "v": 12.5}]'], ids=["xlsx", "json"])
def test_a_percent_sign_cannot_be_dropped(cli, night):
    cli.init("t", column("0.0%", 0.125), "--strict", suffix="xlsx")
    for fractions in (column("0.00", 0.2), column(9, 1.5), "id,v\n1,250%\n"):
        cli("replace t - --strict", stdin=fractions)
    assert cli.rows("t") == [(1, 2.5)]
    cli.refused("replace t -", "--type v=float64", stdin=night, code="ambiguous-value")
    cli("replace t - --type v=float64", stdin=night)
    assert cli.rows("t") == [(1, 12.5)]
