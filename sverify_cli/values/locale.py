"""Reading text as a known type, in the standard spelling or a local one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from sverify_cli.rows.types import ConversionError, checked_cast, is_number
from sverify_cli.values import amounts, numbers, times
from sverify_cli.values.amounts import Style
from sverify_cli.values.cells import Cells
from sverify_cli.values.date_formats import DateFormat, formatted_dates
from sverify_cli.values.parse import parse, parse_scalar
from sverify_cli.values.readings import (
    COMMA,
    DAY_FIRST,
    MONTH_FIRST,
    POINT,
    Candidates,
    Reading,
    Spelling,
    decimal_reading,
)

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
        return tuple(_stored_numbers(standard, locale))
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        groups = [each.with_times_of_day() for each in locale.date_formats]
        formatted = formatted_dates(kind, groups, or_iso=True) if groups else ()
        return (standard, *formatted, *(replace(_reading(kind, order), spelling=order) for order in locale.orders()))
    return (standard,)


def _stored_numbers(standard: Reading, locale: Locale) -> Iterator[Reading]:
    def digits(cells: Cells) -> pa.Array:
        if not numbers.is_plain(cells.bare, whole=True):
            raise ConversionError
        return checked_cast(cells.bare, standard.type)

    if pa.types.is_integer(standard.type):
        yield replace(standard, parse=digits)
    elif locale.likely_mark != COMMA:
        yield replace(standard, spelling=STANDARD)
    for style in (amounts.GROUPED, amounts.SIGNED, amounts.ONE_CURRENCY):
        yield from amount_candidates(standard.type, style, locale)


def amount_candidates(kind: pa.DataType | None, style: Style, locale: Locale) -> Candidates:
    """With no type given, money is a decimal and anything else a float."""
    found: Candidates = ()
    for spelling in locale.marks(style):
        is_decimal = kind is None and style == amounts.MONEY
        reading = decimal_reading(spelling.text, 2) if is_decimal else _reading(kind or pa.float64(), spelling)
        found += spelled([reading], spelling, style)
    return found


def _reading(kind: pa.DataType, spelling: Spelling) -> Reading:
    return Reading(kind, lambda cells: parse_scalar(spelling.text(cells), kind))
