"""Columns that stay text although they look like numbers or dates. Nothing is lost, but the user should hear of it."""

import re
from functools import cache, partial

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.buffers import offsets_and_bytes
from sverify_cli.values import numbers, times
from sverify_cli.values.cells import Cells, matches, require
from sverify_cli.values.readings import Candidates, Reading, Remark

_MARKER = r"(?i:#?n/?a|n\.a\.|null|none|nil|#[a-z/0]+[!?])|--?|\?|\.|\\N"
_NUMBERS = (numbers.FINITE, numbers.NOT_FINITE)
_ISO = (times.ISO_TIMESTAMP,)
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
_WORD = re.compile(f"{_MARKER}|{numbers.NOT_FINITE}")
_IF_MISSING = "If it means a missing value, pass it as --null"
_IF_SERIAL = "If it is Excel's number for a date, pass --date-format excel --type COLUMN=date"


@cache
def _for_ascii(pattern: str) -> str:
    """The same for ASCII text, without Unicode's classes. Python lacks those, and Arrow takes 4 ms to compile them."""
    return re.sub(r"\\x\{\w+\}", "\x80", pattern).replace(r"\pL", "[A-Za-z]").replace(r"\p{Sc}", r"\$")


def _are(cells: Cells, pattern: str) -> pa.Array:
    is_ascii = offsets_and_bytes(cells.bare)[1].max(initial=0) < 0x80
    return matches(cells.bare, _for_ascii(pattern) if is_ascii else pattern)


def _text_of(*patterns: str) -> Reading:
    def parse(cells: Cells) -> pa.Array:
        require(_are(cells, "|".join(patterns)))
        return cells.values

    def may_fit(text: str) -> bool:
        if text[0].isalpha():
            return bool(_WORD.fullmatch(text))
        return not text.isascii() or any(re.fullmatch(_for_ascii(each), text) for each in patterns)

    return Reading(pa.string(), parse, may_fit=may_fit)


def _without(cells: Cells, odd: str) -> pa.Array:
    require(pc.invert(_are(cells, odd)))
    return cells.values


def _near_miss(odd: str, advice: str, others: tuple[str, ...] = _NUMBERS + _ISO) -> Reading:
    """A column of `odd` cells among `others`."""
    remark = Remark(f"it keeps the column text. {advice}", partial(_without, odd=odd))
    return _text_of(odd, *others, _MARKER).remarking(remark)


NEAR_MISSES: Candidates = (
    _text_of(_MARKER),  # With no number among them, these are just words.
    _near_miss(_MARKER, _IF_MISSING, _NUMBERS),
    _near_miss(_MARKER, _IF_MISSING, _ISO),
    _near_miss(SERIAL, _IF_SERIAL, _ISO),
    _near_miss(_LOCAL_DATE, "To read dates, say how they are written with --date-format"),
    _near_miss(_GROUPED, "To read numbers, pass --type COLUMN=float64, or --decimal-comma if commas mark decimals"),
    _near_miss(_POINT_GROUPED, "If its points mark thousands, pass --decimal-comma"),
    _near_miss(MONEY, "To read amounts without their symbols, pass --money COLUMN"),
    _near_miss(f"{PERCENT}|{MONEY}", "To read 12% as 0.12, pass --percent COLUMN"),
)
