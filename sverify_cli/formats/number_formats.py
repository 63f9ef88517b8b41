"""What the number formats of a workbook show beside its cells' values, which calamine does not tell."""

import datetime
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa
from xlsxwriter.utility import xl_cell_to_rowcol  # type: ignore[import-untyped]

from sverify_cli.values.numbers import currencies

_REFERENCE = re.compile(rb'\br="([A-Z]+\d+)"')
ZERO_DATE = "1900-01-00"
# ECMA-376, 18.8.30: the formats that a workbook uses by their number alone.
_BUILT_IN = {
    **dict.fromkeys(("14", "15", "16", "17"), "d-mmm-yy"),
    **dict.fromkeys(("18", "19", "20", "21"), "h:mm"),
    **dict.fromkeys(("9", "10"), "0%"),
    "22": "m/d/yy h:mm",
}
_NOT_SHOWN = re.compile(r'\[[^\]h]*\]|"[^"]*"|[\\_*].', re.IGNORECASE)
_DIGITS = re.compile(r"0(?:[-/ ]?0)+")
Position = tuple[int, int]
Shown = Callable[[str, Any], Any]
"""From a cell's number, as the file spells it, and calamine's value for it."""


def cell_at(attributes: bytes) -> tuple[str, int, int]:
    """A cell's name, row and column."""
    name = _REFERENCE.findall(attributes)[0].decode()
    return name, *xl_cell_to_rowcol(name)


def format_codes(styles: bytes) -> dict[bytes, str]:
    """By its number, each style's format for positive numbers."""
    root = ElementTree.fromstring(styles)
    codes = _BUILT_IN | {each.get("numFmtId"): each.get("formatCode", "") for each in root.iterfind("{*}numFmts/*")}
    used = (codes.get(style.get("numFmtId", ""), "") for style in root.iterfind("{*}cellXfs/*"))
    return {str(number).encode(): code.partition(";")[0] for number, code in enumerate(used)}


def _styled(sheet: bytes, styles: Iterable[bytes], numbers: bytes) -> Iterator[tuple[int, int, bytes, str]]:
    """The row, column, style and number of each cell that has one of the styles, and a number of this pattern."""
    chosen = b"|".join(styles)
    pattern = rb'<c ([^>]*?\bs="(%s)"[^>]*)>\s*(?:<f[^>]*/>|<f[^>]*>[^<]*</f>)?<v>(%s)<' % (chosen, numbers)
    for attributes, style, number in re.findall(pattern, sheet) if chosen else ():
        if b't="' not in attributes or b't="n"' in attributes:
            yield *cell_at(attributes)[1:], style, number.decode()


def units_of(codes: dict[bytes, str], sheet: bytes) -> dict[Position, str]:
    """The currency or percent sign of each number whose format has one."""
    # In [$€-407] only the euro is shown, and after an underscore only a space as wide.
    shown = [re.sub(r"\[\$([^-\]]*)[^\]]*\]|\[[^\]]*\]|[_*].", r"\1", code) for code in codes.values()]
    units = dict(zip(codes, currencies(pa.array(shown, pa.string())).to_pylist(), strict=True))
    units |= {style: "%" for style, code in codes.items() if "%" in _NOT_SHOWN.sub("", code)}
    cells = _styled(sheet, filter(units.get, units), b"[^<]+")
    return {(row, column): units[style] for row, column, style, _ in cells}


def formatted_cells(codes: dict[bytes, str], sheet: bytes, rows: list[list[Any]]) -> Iterator[tuple[Position, Any]]:
    """Cells whose number format says more than their value: leading zeros, a time of day at midnight, no date."""
    cases = {style: case for style, code in codes.items() if (case := _case_of(code))}
    for numbers in {numbers for numbers, _ in cases.values()}:
        styles = (style for style, case in cases.items() if case[0] == numbers)
        for row, column, style, number in _styled(sheet, styles, numbers):
            yield (row, column), cases[style][1](number, rows[row][column])


def _case_of(code: str) -> tuple[bytes, Shown] | None:
    """A pattern of the numbers that this format shows in a way of its own, and that way."""
    if _DIGITS.fullmatch(digits := re.sub(r'\[[^\]]*\]|["\\]', "", code)):
        return rb"\d+", partial(_with_zeros, digits)
    letters = _NOT_SHOWN.sub("", code).lower()
    has_date, has_time = bool(re.search("[yd]", letters)), bool(re.search(r"(?<!\[)h+:", letters))
    if has_date and has_time:
        return rb"\d+", _timestamp
    if has_date:
        return rb"0", lambda number, value: ZERO_DATE
    # A time of 24:00 is stored as a whole day, which calamine takes for the first of January 1900.
    return (rb"[1-9]\d?(?:\.\d+)?", _hours) if has_time and "[" not in letters else None


def _with_zeros(digits: str, number: str, value: Any) -> str:
    places = digits.count("0")
    padded = number.zfill(places)
    return padded[:-places] + digits.replace("0", "{}").format(*padded[-places:])


def _timestamp(number: str, value: Any) -> Any:
    if number == "0":
        return ZERO_DATE
    return datetime.datetime.combine(value, datetime.time()) if type(value) is datetime.date else value


def _hours(number: str, value: Any) -> datetime.timedelta:
    return datetime.timedelta(seconds=round(float(number) * 86_400))
