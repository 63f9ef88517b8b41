"""Text to numbers, exactly or not at all: in the standard spelling, or with separators, signs and a currency.

Each function raises ConversionError unless every cell fits.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.buffers import offsets_and_bytes
from sverify_cli.rows.types import ConversionError, checked_cast
from sverify_cli.values.cells import Standardise, concat, matches, replaced_where, require

# No plus sign and no leading zero: +4930123 and 00742 are codes, and reading them as numbers would lose that.
WHOLE = r"-?(?:0|[1-9]\d*)"
_FRACTIONAL = rf"{WHOLE}(?:\.\d*)?|-?\.\d+"
FINITE = rf"(?:{_FRACTIONAL})(?:[eE][-+]?\d{{1,3}})?"
NOT_FINITE = r"(?i:-?nan|[-+]?inf(?:inity)?)"
MAYBE_GROUPED = r"-?[1-9]\d{0,2}\.\d{3}"
CODE_LIKE = r"\d+[eE]\d+"
# How a spreadsheet shows, and then saves, a number of twelve digits or more. awk's %.6g does much the same.
ROUNDED = r"-?[1-9](?:(?:[.,]\d{1,9})?E\+(?:1[1-9]|[2-9]\d)|\.\d{4,5}e\+1[1-5])"
# Ids have at most twenty digits. What is longer is a measurement.
ROUNDED_ID = r"[1-9](?:(?:[.,]\d{1,9})?E\+1[1-9]|\.\d{4,5}e\+1[1-5])"

_GROUP_SPACE = r" '\x{a0}\x{202f}\x{2019}"
_GROUPED = rf"-?[1-9](?:\d{{0,2}}(?:[,{_GROUP_SPACE}]\d{{3}})+|\d?(?:,\d\d)+,\d{{3}})(?:\.\d+)?"
WITH_POINT = f"{_GROUPED}|{FINITE}|{NOT_FINITE}"
WITH_COMMA = rf"(?:{WHOLE}|-?[1-9]\d{{0,2}}(?:[.{_GROUP_SPACE}]\d{{3}})+)(?:,\d+)?(?:[eE][-+]?\d+)?|{NOT_FINITE}"
_DIGITS_KEPT = {pa.float64(): 15, pa.float32(): 6, pa.float16(): 0}
_DIGITS_PRINTED = {pa.float64(): 17, pa.float32(): 9}
_WIDEST = pa.decimal256(76, 0)

# Letters are on a list, since others change the value: 5 CR, 5 MIO. So does the sign for cents.
_CURRENCY_CODES = (
    "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|HKD|SGD|INR|KRW|SEK|NOK|DKK|PLN|CZK|HUF|RON|TRY|RUB|UAH|ILS|AED|SAR|ZAR|BRL|MXN"
    r"|kr\.?|zł|Kč|Ft|Fr\.|Rs\.?"
)
CURRENCY = rf"(?:(?:US|CA|AU|NZ|HK|MX|[ACRS])\$|[^\P{{Sc}}¢]|{_CURRENCY_CODES})"
SYMBOLS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£"}
_SPACE = r"[ \x{a0}\x{202f}]*"
_ACCOUNTANTS_ZERO = rf"^(?:{CURRENCY}{_SPACE}-|-{_SPACE}{CURRENCY})$"
_NEGATIVE = r"^\((.*)\)$|^(.*)-$"
_FULL_WIDTH = r"[\x{ff0c}-\x{ff0e}\x{ff10}-\x{ff19}]"
MAY_BE_AMOUNT = rf"(?:[\W\d]|{NOT_FINITE}|{_CURRENCY_CODES}|US|CA|AU|NZ|HK|MX|[ACRSeE])*+"
"""For Python's `re`. It matches a number in any style, and few words."""


def is_plain(text: pa.Array, *, whole: bool = False) -> bool:
    """Whether the cells, if Arrow can cast them, are numbers without exponent or leading zero. Spares a regex."""
    # Arrow may leave a cell's bytes in place when it makes it NULL.
    return _has_plain_bytes(text, whole) or (text.null_count > 0 and _has_plain_bytes(text.drop_null(), whole))


def _has_plain_bytes(text: pa.Array, whole: bool) -> bool:
    offsets, content = offsets_and_bytes(text)
    if not len(content):
        return True
    lowest = content.min()
    if lowest < ord("-") or content.max() > ord("9") or (whole and lowest < ord("0") and (content == ord(".")).any()):
        return False
    first = offsets[:-1].astype(np.intp)
    if lowest == ord("-"):
        first += content.take(first, mode="clip") == ord("-")
    zeros = np.flatnonzero(content.take(first, mode="clip") == ord("0"))
    seconds = first[zeros] + 1
    return bool((content[seconds[seconds < offsets[zeros + 1]]] == ord(".")).all())


def parse_number(text: pa.Array, kind: pa.DataType, *, printed: bool = False) -> pa.Array:
    """`printed` also takes a float as printf spells it in full, such as 0.10000000000000001."""
    if pa.types.is_floating(kind):
        return _parse_float(text, kind, printed)
    if pa.types.is_decimal(kind):
        if not kind.scale:
            require(pc.invert(matches(text, ROUNDED)))
        return _parse_decimal(text, kind)
    if is_plain(text, whole=True):
        return checked_cast(text, kind)
    # 5.0 and 1e+3 are whole too.
    require(pc.invert(matches(text, f"{CODE_LIKE}|{ROUNDED}")))
    return checked_cast(_parse_decimal(text, _WIDEST).cast(pa.string()), kind)


def _parse_float(text: pa.Array, kind: pa.DataType, printed: bool) -> pa.Array:
    plain = is_plain(text)
    if not plain:
        require(matches(text, f"{FINITE}|{NOT_FINITE}"))
    floats = checked_cast(text, kind)
    unsure = pc.greater(pc.binary_length(text), _DIGITS_KEPT[kind])
    if not plain:
        unsure = pc.and_(pc.or_(unsure, pc.match_substring(text, "e", ignore_case=True)), matches(text, FINITE))
    if unsure.true_count:
        long_text, long_floats = text.filter(unsure), floats.filter(unsure)
        if (differs := _other_digits(long_text, long_floats)).true_count:
            if not printed or kind not in _DIGITS_PRINTED:
                raise ConversionError
            _require_printed(long_text.filter(differs), long_floats.filter(differs))
    return floats


def _require_printed(text: pa.Array, floats: pa.Array) -> None:
    """Every digit must be the float's own. Arrow cannot print to a precision, so NumPy does."""
    digits = _significant_digits(text)
    precisions = np.maximum(pc.binary_length(digits).to_numpy(), _DIGITS_PRINTED[floats.type])
    for precision in np.unique(precisions):
        chosen = precisions == precision
        in_full = pa.array(np.char.mod(f"%.{precision - 1}e", floats.to_numpy()[chosen]), pa.string())
        require(pc.equal(digits.filter(chosen), _significant_digits(in_full)))


def _parse_decimal(text: pa.Array, kind: pa.DataType) -> pa.Array:
    require(matches(text, FINITE))
    # Arrow's parser misbehaves on what lies far beyond any precision, zeros included.
    require(pc.invert(pc.match_substring_regex(text, r"[eE][-+]?(?:[1-9]\d\d|0?(?:7[7-9]|[89]\d))$")))
    decimals = checked_cast(pc.replace_substring_regex(text, r"(\.\d+?)0+$", r"\1"), kind)
    require(pc.invert(_other_digits(text, decimals)))
    return decimals


def _other_digits(text: pa.Array, numbers: pa.Array) -> pa.Array:
    """A number is exact if writing it out gives back the digits that it was read from."""
    written = numbers.cast(pa.string())
    differs = pc.not_equal(text, written).fill_null(False)
    in_digits = pc.not_equal(_significant_digits(text.filter(differs)), _significant_digits(written.filter(differs)))
    return pc.replace_with_mask(differs, differs, in_digits)


def _significant_digits(text: pa.Array) -> pa.Array:
    return pc.ascii_trim(pc.replace_substring_regex(text, r"[-.]|[eE].*", ""), "0")


def decimal_places(text: pa.Array) -> int:
    """The scale that these numbers need."""
    require(matches(text, FINITE))
    parts = pc.extract_regex(text.drop_null(), r"^-?\d*\.?(?P<fraction>\d*?)0*(?:[eE]\+?(?P<exponent>-?\d+))?$")
    exponents = pc.replace_substring_regex(parts.field("exponent"), "^$", "0").cast(pa.int32())
    return int(pc.max(pc.subtract(pc.binary_length(parts.field("fraction")), exponents)).as_py() or 0)


def _from_decimal_comma(text: pa.Array) -> pa.Array:
    """`1.234,5` as `1234.5`."""
    if is_plain(text, whole=True) and not pc.ascii_is_decimal(text).false_count:
        return text
    require(matches(text, WITH_COMMA))
    return pc.replace_substring(pc.replace_substring_regex(text, f"[.{_GROUP_SPACE}]", ""), ",", ".")


def _from_decimal_point(text: pa.Array) -> pa.Array:
    """`1,234.5` as `1234.5`, and India's `1,20,000` as `120000`."""
    require(matches(text, WITH_POINT))
    return pc.replace_substring_regex(text, f"[,{_GROUP_SPACE}]", "")


def currencies(text: pa.Array) -> pa.Array:
    """Each cell's currency, or NULL."""
    found = pc.struct_field(pc.extract_regex(text, f"(?P<symbol>{CURRENCY})"), 0)
    symbols = pa.array(SYMBOLS.values()).take(pc.index_in(found, pa.array(SYMBOLS.keys())))
    return pc.coalesce(symbols, found)


def _signed(text: pa.Array, digits: Standardise) -> pa.Array:
    if offsets_and_bytes(text)[1].max(initial=0) > 0x7F:
        is_wide = pc.match_substring_regex(text, _FULL_WIDTH)
        text = replaced_where(text, is_wide, lambda wide: pc.utf8_normalize(wide, "NFKC"))
        text = pc.replace_substring(text, "\u2212", "-")
    text = pc.replace_substring_regex(text, r"^\+(\d)", r"\1")
    is_negative = pc.or_(pc.ends_with(text, ")"), pc.ends_with(text, "-"))
    return digits(replaced_where(text, is_negative, lambda some: pc.replace_substring_regex(some, _NEGATIVE, r"-\1\2")))


def _signed_unless_code(text: pa.Array, digits: Standardise) -> pa.Array:
    """+4930123 is a telephone number."""
    require(pc.invert(matches(text, r"\+[\d ]+")))
    return _signed(text, digits)


def _money(text: pa.Array, digits: Standardise) -> pa.Array:
    text = pc.replace_substring_regex(text, _ACCOUNTANTS_ZERO, "0")
    text = pc.replace_substring_regex(text, rf"^([-+(\x{{2212}}]?){_SPACE}{CURRENCY}{_SPACE}", r"\1")
    return _signed(pc.replace_substring_regex(text, rf"{_SPACE}{CURRENCY}([-)]?)$", r"\1"), digits)


def _money_throughout(text: pa.Array, digits: Standardise) -> pa.Array:
    require(matches(text, f".*{CURRENCY}.*|0"))
    return _money(text, digits)


def _hundredths(text: pa.Array, digits: Standardise) -> pa.Array:
    require(matches(text, r"[^eE]*%[-)]?|0"))
    plain = _signed(pc.replace_substring_regex(text, rf"{_SPACE}%([-)]?)$", r"\1"), digits)
    require(matches(plain, FINITE))
    return concat(plain, "e-2")


class Style(NamedTuple):
    """One way to write numbers, whatever their decimal mark."""

    name: str
    standardise: Callable[[pa.Array, Standardise], pa.Array]
    """Takes the text, and what standardises its digits."""

    def with_point(self, text: pa.Array) -> pa.Array:
        return self.standardise(text, _from_decimal_point)

    def with_comma(self, text: pa.Array) -> pa.Array:
        return self.standardise(text, _from_decimal_comma)


GROUPED = Style("grouped", lambda text, digits: digits(text))
SIGNED = Style("signed", _signed_unless_code)
MONEY = Style("money", _money)
ONE_CURRENCY = Style("money", _money_throughout)
PERCENT = Style("percent", _hundredths)
