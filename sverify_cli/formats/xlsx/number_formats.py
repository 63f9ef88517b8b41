"""Cells whose number format says more than their value: leading zeros, a time of day at midnight, no date at all."""

import datetime
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from xml.etree import ElementTree

ZERO_DATE = "1900-01-00"
# ECMA-376, 18.8.30: the formats that a workbook uses by their number alone.
_BUILT_IN = {
    **dict.fromkeys(("14", "15", "16", "17"), "d-mmm-yy"),
    **dict.fromkeys(("18", "19", "20", "21"), "h:mm"),
    "22": "m/d/yy h:mm",
}
_NOT_SHOWN = re.compile(r'\[[^\]h]*\]|"[^"]*"|[\\_*].', re.IGNORECASE)
_DIGITS = re.compile(r"0(?:[-/ ]?0)+")

Shown = Callable[[str, Any], Any]
"""From a cell's number, as the file spells it, and calamine's value for it."""


def formatted_cells(styles: bytes, sheet: bytes) -> Iterator[tuple[bytes, Callable[[Any], Any]]]:
    """The attributes of each such cell, and what to make of calamine's value."""
    root = ElementTree.fromstring(styles)
    codes = _BUILT_IN | {each.get("numFmtId"): each.get("formatCode", "") for each in root.iterfind("{*}numFmts/*")}
    cases = {
        str(number).encode(): case
        for number, style in enumerate(root.iterfind("{*}cellXfs/*"))
        if (case := _case_of(codes.get(style.get("numFmtId", ""), "")))
    }
    for numbers in {numbers for numbers, _ in cases.values()}:
        chosen = b"|".join(style for style, case in cases.items() if case[0] == numbers)
        pattern = rb'<c ([^>]*?\bs="(%s)"[^>]*)>\s*(?:<f[^>]*/>|<f[^>]*>[^<]*</f>)?<v>(%s)<' % (chosen, numbers)
        for attributes, style, number in re.findall(pattern, sheet):
            if not re.search(rb'\bt="[^n]', attributes):
                yield attributes, partial(cases[style][1], number.decode())


def _case_of(code: str) -> tuple[bytes, Shown] | None:
    """A pattern of the numbers that this format shows in a way of its own, and that way."""
    first = code.partition(";")[0]
    if _DIGITS.fullmatch(digits := re.sub(r'\[[^\]]*\]|["\\]', "", first)):
        return rb"\d+", partial(_with_zeros, digits)
    letters = _NOT_SHOWN.sub("", first).lower()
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
