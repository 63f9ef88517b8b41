"""Reading text as a known type, in the standard spelling or a local one: with separators, signs, a currency."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.buffers import offsets_and_bytes
from sverify_cli.rows.types import ConversionError, checked_cast, is_number
from sverify_cli.values import numbers, times
from sverify_cli.values.cells import Cells, matches, replaced_where, require
from sverify_cli.values.parse import parse, parse_scalar
from sverify_cli.values.readings import (
    COMMA,
    DAY_FIRST,
    MONTH_FIRST,
    POINT,
    Candidates,
    Parse,
    Reading,
    Spelling,
    Standardise,
    decimal_reading,
)
from sverify_cli.values.times import DateFormat, formatted_dates

# Letters are on a list, since others change the value: 5 CR, 5 MIO. So does the sign for cents.
_CODES = (
    "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|HKD|SGD|INR|KRW|SEK|NOK|DKK|PLN|CZK|HUF|RON|TRY|RUB|UAH|ILS|AED|SAR|ZAR|BRL|MXN"
    r"|kr\.?|zł|Kč|Ft|Fr\.|Rs\.?"
)
CURRENCY = rf"(?:(?:US|CA|AU|NZ|HK|MX|[ACRS])\$|[^\P{{Sc}}¢]|{_CODES})"
SYMBOLS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£"}
_SPACE = r"[ \x{a0}\x{202f}]*"
_ACCOUNTANTS_ZERO = rf"^(?:{CURRENCY}{_SPACE}-|-{_SPACE}{CURRENCY})$"
_NEGATIVE = r"^\((.*)\)$|^(.*)-$"
_FULL_WIDTH = r"[\x{ff0c}-\x{ff0e}\x{ff10}-\x{ff19}]"
_MAY_BE_NUMBER = re.compile(
    rf"[-+(\u2212]?\s?[\d.,'\u2019\uff0c\uff0e\s]+(?:[eE][-+]?\d+)?[-)]?|{numbers.NOT_FINITE}"
).fullmatch
_MAY_BE_MONEY = re.compile(rf"(?:[\W\d]|{numbers.NOT_FINITE}|{_CODES}|US|CA|AU|NZ|HK|MX|[ACRSeE])*+").fullmatch


@dataclass(frozen=True)
class Style:
    """One way to write numbers, whatever their decimal mark."""

    name: str
    standardise: Callable[[pa.Array, Standardise], pa.Array]
    """Takes the text, and what standardises its digits."""
    may_fit: Callable[[str], object]

    def around(self, digits: Standardise) -> Standardise:
        return lambda text: self.standardise(text, digits)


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
    require(matches(plain, numbers.FINITE))
    return pc.binary_join_element_wise(plain, "e-2", "")


PLAIN = Style("", lambda text, digits: text, _MAY_BE_NUMBER)
GROUPED = Style("grouped", lambda text, digits: digits(text), _MAY_BE_NUMBER)
SIGNED = Style("signed", _signed_unless_code, _MAY_BE_NUMBER)
MONEY = Style("money", _money, _MAY_BE_MONEY)
ONE_CURRENCY = Style(
    "money", _money_throughout, lambda text: text == "0" or (_MAY_BE_MONEY(text) and not _MAY_BE_NUMBER(text))
)
PERCENT = Style("percent", _hundredths, lambda text: text == "0" or "%" in text)


STANDARD = Spelling(POINT, lambda text: text, numbers.from_decimal_comma)


@dataclass(frozen=True)
class Locale:
    """What is known of how one file spells its values, before any is read."""

    separator: str | None = None
    """That of its fields. JSON and workbooks have none."""
    date_formats: Sequence[DateFormat] = ()
    given_mark: str | None = None
    usual_mark: str | None = None
    usual_order: str | None = None

    @property
    def likely_mark(self) -> str | None:
        return self.given_mark or self.usual_mark

    def marks(self, style: Style) -> list[Spelling]:
        """The decimal marks that the file may have, the likelier first."""
        point, comma = map(style.around, (numbers.from_decimal_point, numbers.from_decimal_comma))
        both = [Spelling(POINT, point, comma), Spelling(COMMA, comma, point)]
        if self.likely_mark == COMMA:
            both.reverse()
        return both[:1] if self.given_mark else both

    def orders(self) -> list[Spelling]:
        """Those of day and month, the likelier first."""
        day_first, month_first = (partial(times.from_local_order, day_first=first) for first in (True, False))
        both = [Spelling(DAY_FIRST, day_first, month_first), Spelling(MONTH_FIRST, month_first, day_first)]
        return both[::-1] if self.usual_order == MONTH_FIRST else both


def spelled(readings: Iterable[Reading], spelling: Spelling, style: Style) -> Candidates:
    return tuple(replace(each, spelling=spelling, style=style.name, may_fit=style.may_fit) for each in readings)


def stored_candidates(kind: pa.DataType, locale: Locale) -> Candidates:
    standard = Reading(kind, partial(parse, kind=kind))
    if is_number(kind):
        styles = (GROUPED, SIGNED, ONE_CURRENCY)
        amounts = [each for style in styles for each in amount_candidates(kind, style, locale)]
        if pa.types.is_integer(kind):
            return (whole_reading(kind), *amounts)
        return tuple(amounts) if locale.likely_mark == COMMA else (replace(standard, spelling=STANDARD), *amounts)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        groups = [each.with_times_of_day() for each in locale.date_formats]
        formatted = formatted_dates(kind, groups, or_iso=True) if groups else ()
        local = (replace(scalar_reading(kind, order.text), spelling=order) for order in locale.orders())
        return (standard, *formatted, *local)
    return (standard,)


def amount_candidates(kind: pa.DataType | None, style: Style, locale: Locale) -> Candidates:
    """With no type given, money is a decimal and anything else a float."""
    found: Candidates = ()
    for spelling in locale.marks(style):
        is_decimal, text = kind is None and style == MONEY, spelling.text
        found += spelled(
            [decimal_reading(text, 2) if is_decimal else scalar_reading(kind or pa.float64(), text)], spelling, style
        )
    return found


def scalar_reading(kind: pa.DataType, text_of: Parse = attrgetter("bare")) -> Reading:
    return Reading(kind, lambda cells: parse_scalar(text_of(cells), kind))


def whole_reading(kind: pa.DataType, text_of: Parse = attrgetter("bare")) -> Reading:
    """Of digits alone, so not of 1.000."""

    def whole(cells: Cells) -> pa.Array:
        if not numbers.is_plain(text := text_of(cells), whole=True):
            raise ConversionError
        return checked_cast(text, kind) if pa.types.is_integer(kind) else numbers.parse_number(text, kind)

    return Reading(kind, whole)
