"""Columns of `--money` and `--percent`: numbers with a symbol, brackets or a sign behind them."""

from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.conversion import ConversionError
from sverify_cli.values import numbers
from sverify_cli.values.cells import matches, replaced_where, require
from sverify_cli.values.locale import Locale, Standardise, agreed_text, standardised, undecided
from sverify_cli.values.readings import Candidates, Parse, Reading, decimal_reading

# Letters are on a list, since others change the value: 5 CR, 5 MIO. So does the sign for cents.
_CODES = (
    "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|HKD|SGD|INR|KRW|SEK|NOK|DKK|PLN|CZK|HUF|RON|TRY|RUB|UAH|ILS|AED|SAR|ZAR|BRL|MXN"
    r"|kr\.?|zł|Kč|Ft|Fr\.|Rs\.?"
)
CURRENCY = rf"(?:(?:US|CA|AU|NZ|HK|MX|[ACRS])\$|[^\P{{Sc}}¢]|{_CODES})"
_SPACE = r"[ \x{a0}\x{202f}]*"
_ACCOUNTANTS_ZERO = rf"^(?:{CURRENCY}{_SPACE}-|-{_SPACE}{CURRENCY})$"
_NEGATIVE = r"^\((.*)\)$|^(.*)-$"


def money_ladder(kind: pa.DataType | None, locale: Locale) -> Candidates:
    """With no type given, amounts are decimals."""
    return _ladder(kind, locale, _without_currency, locale.commas_usual or locale.commas_seen, floats=False)


def percent_ladder(kind: pa.DataType | None, locale: Locale) -> Candidates:
    """A column with no percent sign holds the fractions themselves. One with only some signs is not guessed at."""
    commas_likely = locale.commas_usual or locale.commas_seen or locale.semicolons
    return (
        *_ladder(kind, locale, _hundredths, commas_likely, floats=True),
        *_ladder(kind, locale, lambda spelling: spelling, commas_likely, floats=True),
    )


def _ladder(
    kind: pa.DataType | None,
    locale: Locale,
    undress: Callable[[Standardise], Standardise],
    commas_likely: bool,
    *,
    floats: bool,
) -> Candidates:
    def rungs(text_of: Parse) -> Candidates:
        if kind is None and not floats:
            return (decimal_reading(text_of, 2),)
        wanted = kind or pa.float64()
        return (Reading(wanted, lambda cells: numbers.parse_number(text_of(cells), wanted, printed=True)),)

    comma, point = undress(numbers.from_decimal_comma), undress(numbers.from_grouped)
    commas, points = rungs(lambda cells: standardised(cells, comma)), rungs(lambda cells: standardised(cells, point))
    if locale.decimal_comma or locale.commas_preferred:
        return commas if locale.decimal_comma else (*commas, *points)
    commas = tuple(replace(reading, reads_decimal_commas=True) for reading in commas)
    if not commas_likely:
        return (*points, *commas)
    doubt = undecided(kind or pa.float64(), comma, point, locale.number_doubt)
    return (*rungs(lambda cells: agreed_text(cells, comma, point)), doubt, *commas, *points)


def _without_currency(spelling: Standardise) -> Standardise:
    def undress(text: pa.Array) -> pa.Array:
        text = pc.replace_substring_regex(text, _ACCOUNTANTS_ZERO, "0")
        text = pc.replace_substring_regex(text, rf"^([-+(\x{{2212}}]?){CURRENCY}{_SPACE}", r"\1")
        return spelling(_signed(pc.replace_substring_regex(text, rf"{_SPACE}{CURRENCY}([-)]?)$", r"\1")))

    return undress


def _hundredths(spelling: Standardise) -> Standardise:
    def undress(text: pa.Array) -> pa.Array:
        if text.null_count == len(text):
            return text
        require(matches(text, r"[^eE]*%[-)]?|0"))
        plain = spelling(_signed(pc.replace_substring_regex(text, rf"{_SPACE}%([-)]?)$", r"\1")))
        if matches(plain, numbers.FINITE).false_count:
            raise ConversionError
        return pc.binary_join_element_wise(plain, "e-2", "")

    return undress


def _signed(text: pa.Array) -> pa.Array:
    text = pc.replace_substring(pc.replace_substring_regex(text, r"^\+(\d)", r"\1"), "\u2212", "-")
    is_negative = pc.or_(pc.ends_with(text, ")"), pc.ends_with(text, "-"))
    return replaced_where(text, is_negative, lambda some: pc.replace_substring_regex(some, _NEGATIVE, r"-\1\2"))
