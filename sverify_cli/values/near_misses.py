"""Columns that stay text although they look like numbers or dates. Nothing is lost, but the user should hear of it."""

import re
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.misfit import Misfit
from sverify_cli.values import numbers, times
from sverify_cli.values.cells import Cells, matches, require
from sverify_cli.values.readings import Ladder, Reading, Remark

_MARKER = r"(?i:#?n/?a|n\.a\.|null|none|nil|#[a-z/0]+[!?])|--?|\?|\.|\\N"
_TYPED = f"{numbers.FINITE}|{numbers.NOT_FINITE}|{times.ISO_TIMESTAMP}"
_LOCAL_DATE = (
    r"(?:\d\d?[/.-]\d\d?[/.-]\d{4}|\d\d?/\d\d?/\d\d|\d{4}[/.]\d\d?[/.]\d\d?|\d\d?[ -]\pL{3,9}[ -]\d{4})(?: .*)?"
)
SERIAL = r"[1-9]\d{4}(?:\.\d+)?"
_AMOUNT = r"\d[\d,.]*"
# Without a fraction, groups between plain spaces are as likely a telephone number.
_GROUPED = rf"-?\d[\d.]*,{_AMOUNT}|-?\d{{1,3}}(?:(?: \d{{3}})+[.,]\d+|(?:['\x{{a0}}\x{{202f}}]\d{{3}})+(?:[.,]\d+)?)"
_POINT_GROUPED = r"-?[1-9]\d{0,2}(?:\.\d{3}){2}"
PERCENT = rf"-?{_AMOUNT} ?%"
MONEY = (
    rf"{_GROUPED}|-?\p{{Sc}} ?-?{_AMOUNT}|-?{_AMOUNT} ?[\p{{Sc}}-]|\p{{Sc}}?\(\p{{Sc}}?{_AMOUNT}\)|\x{{2212}}{_AMOUNT}"
)
_MAY_FIT = re.compile(rf"\d|^(?:{_MARKER}|{numbers.NOT_FINITE})$")
_IF_MISSING = "If it means a missing value, pass it as --null"
_IF_SERIAL = "If it is Excel's number for a date, pass --date-format excel --type COLUMN=date"


def _text_of(pattern: str) -> Reading:
    def parse(cells: Cells) -> pa.Array:
        # Most text fails on its first cell, which spares compiling the pattern.
        if len(cells) and (first := cells.bare[0].as_py()) and not _MAY_FIT.search(first):
            raise Misfit
        require(matches(cells.bare, pattern))
        return cells.values

    return Reading(pa.string(), parse)


def _without(cells: Cells, odd: str) -> pa.Array:
    require(pc.invert(matches(cells.bare, odd)))
    return cells.values


def _near_miss(odd: str, advice: str, others: str = _TYPED) -> Reading:
    """A column of `odd` cells among `others`."""
    remark = Remark(f"it keeps the column text. {advice}", partial(_without, odd=odd))
    return _text_of(f"{odd}|{others}|{_MARKER}").remarking(remark)


NEAR_MISSES: Ladder = (
    _text_of(_MARKER),  # With no number among them, these are just words.
    _near_miss(_MARKER, _IF_MISSING, f"{numbers.FINITE}|{numbers.NOT_FINITE}"),
    _near_miss(_MARKER, _IF_MISSING, times.ISO_TIMESTAMP),
    _near_miss(SERIAL, _IF_SERIAL, times.ISO_TIMESTAMP),
    _near_miss(_LOCAL_DATE, "To read dates, say how they are written with --date-format"),
    _near_miss(_GROUPED, "To read numbers, pass --type COLUMN=float64, or --decimal-comma if commas mark decimals"),
    _near_miss(_POINT_GROUPED, "If its points mark thousands, pass --decimal-comma"),
    _near_miss(MONEY, "To read amounts without their symbols, pass --money COLUMN"),
    _near_miss(f"{PERCENT}|{MONEY}", "To read 12% as 0.12, pass --percent COLUMN"),
)
