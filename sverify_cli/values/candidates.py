"""The candidate readings of a column, whose type is known or not. One takes text only where nothing of it is lost."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.buffers import assemble
from sverify_cli.rows.types import ConversionError, checked_cast, is_number
from sverify_cli.values import numbers, times
from sverify_cli.values.cells import Cells, matches, may_hold, require
from sverify_cli.values.convert import list_items, parse, parse_scalar, parse_struct, struct_members
from sverify_cli.values.json_tokens import as_cells
from sverify_cli.values.numbers import CURRENCY, GROUPED, MONEY, ONE_CURRENCY, PERCENT, SIGNED, Style
from sverify_cli.values.readings import (
    COMMA,
    DAY_FIRST,
    DECIMAL_DIGITS,
    MONTH_FIRST,
    POINT,
    Candidates,
    Doubt,
    Parse,
    Reading,
    Spelling,
    first_failure,
    narrowed,
)
from sverify_cli.values.times import EXCEL, SERIAL, DateFormat, format_flags, formatted_dates

OR_TEXT = "--type COLUMN=string to keep it as text"
_TIMESTAMPS = [pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("us", "ns")]
_MOST_STRUCT_FIELDS = 1000
_NONE = pa.array([], pa.bool_())
# Telephone numbers, network addresses and CAD101 are spelled like numbers, but are none.
_CODES = (r"\d{3}(?: \d{3})+", r"\d{1,3}(?:\.\d{1,3}){3}", r"[A-Z]{3}\d+")
# 1,25 and 101,102 can be lists. In 0,5 or 1,05 or 1,050 the comma is a number's.
_LISTS = (r"[1-9]\d*(?:,[1-9](?:\d|\d{3,})?)?", r"[1-9]\d\d(?:,[1-9]\d\d)*")
_PERIOD = r"(?:19|20)\d\d\.(?:0[1-9]|1[0-2])"
_DATES = f"{times.YEAR_FIRST_OR_NAMED}|{times.YEAR_LAST}"
STANDARD = Spelling(POINT, lambda text: text, GROUPED.with_comma)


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
        point, comma = style.with_point, style.with_comma
        both = [Spelling(POINT, point, comma), Spelling(COMMA, comma, point)]
        both = both[::-1] if self.likely_mark == COMMA else both
        return both[:1] if self.given_mark else both

    def orders(self) -> list[Spelling]:
        """Those of day and month, the likelier first."""
        day_first, month_first = (partial(times.from_local_order, day_first=first) for first in (True, False))
        both = [Spelling(DAY_FIRST, day_first, month_first), Spelling(MONTH_FIRST, month_first, day_first)]
        return both[::-1] if self.usual_order == MONTH_FIRST else both


def _spelled(readings: Iterable[Reading], spelling: Spelling, style: str = "") -> Candidates:
    return tuple(replace(each, spelling=spelling, style=style, screen=numbers.MAY_BE_AMOUNT) for each in readings)


def stored_candidates(kind: pa.DataType, locale: Locale) -> Candidates:
    standard = Reading(kind, partial(parse, kind=kind))
    if is_number(kind):
        styles = (GROUPED, SIGNED, ONE_CURRENCY)
        amounts = [each for style in styles for each in amount_candidates(kind, style, locale)]
        if pa.types.is_integer(kind):
            return (_whole_reading(kind), *amounts)
        return tuple(amounts) if locale.likely_mark == COMMA else (replace(standard, spelling=STANDARD), *amounts)
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        groups = [each.with_times_of_day() for each in locale.date_formats]
        formatted = formatted_dates(kind, groups, or_iso=True) if groups else ()
        local = (replace(_scalar_reading(kind, order.text), spelling=order) for order in locale.orders())
        return (standard, *formatted, *local)
    return (standard,)


def amount_candidates(kind: pa.DataType | None, style: Style, locale: Locale) -> Candidates:
    """With no type given, money is a decimal and anything else a float."""

    def reading(text_of: Parse) -> Reading:
        is_decimal = kind is None and style == MONEY
        return _decimal_reading(text_of, 2) if is_decimal else _scalar_reading(kind or pa.float64(), text_of)

    return tuple(each for mark in locale.marks(style) for each in _spelled([reading(mark.text)], mark, style.name))


def _scalar_reading(kind: pa.DataType, text_of: Parse = attrgetter("bare")) -> Reading:
    return Reading(kind, lambda cells: parse_scalar(text_of(cells), kind))


def _whole_reading(kind: pa.DataType, text_of: Parse = attrgetter("bare")) -> Reading:
    """Of digits alone, so not of 1.000."""

    def whole(cells: Cells) -> pa.Array:
        if not numbers.is_plain(text := text_of(cells), whole=True):
            raise ConversionError
        return checked_cast(text, kind) if pa.types.is_integer(kind) else numbers.parse_number(text, kind)

    return Reading(kind, whole)


def _decimal_reading(text_of: Parse, scale: int) -> Reading:
    """Decimals with at least this scale, and as much more as the cells need."""
    if scale > DECIMAL_DIGITS:
        raise ConversionError
    kind = pa.decimal128(DECIMAL_DIGITS, scale)
    return Reading(
        kind,
        lambda cells: numbers.parse_number(text_of(cells), kind),
        lambda cells: _decimal_reading(text_of, max(scale, numbers.decimal_places(text_of(cells)))),
    )


def _rounded_ids(cells: Cells) -> pa.Array:
    has_exponent = may_hold(cells.values, "+") and any(may_hold(cells.values, each) for each in ("E+1", "e+1"))
    return cells.spelled(numbers.ROUNDED_ID) if has_exponent else _NONE


AS_WRITTEN = Reading(pa.string(), lambda cells: cells.values)
TEXT = replace(
    AS_WRITTEN,
    doubt=Doubt(
        _rounded_ids,
        "looks like a long id that a spreadsheet has rounded",
        f"Ask for a file that was not saved from one, or pass {OR_TEXT} or --type COLUMN=float64 for a number",
    ),
)


def inferred_candidates(locale: Locale) -> Candidates:
    containers = _containers(locale) if locale.separator is None else ()
    return (*_standard(locale), *_numbers(locale), *_local_dates(locale), *containers, *_near_misses(locale), TEXT)


def _like(pattern: str, reading: Reading = AS_WRITTEN, **changes: Any) -> Reading:
    """Only for a column whose cells all match. Without a `screen`, Python must be able to read the pattern too."""
    changes.setdefault("screen", pattern)
    return replace(_where(lambda cells: not matches(cells.bare, pattern).false_count, reading), **changes)


def _where(holds: Callable[[Cells], object], reading: Reading) -> Reading:
    def checked(cells: Cells) -> pa.Array:
        if not holds(cells):
            raise ConversionError
        return reading.parse(cells)

    widen = reading.widen
    return replace(reading, parse=checked, widen=widen and (lambda cells: _where(holds, widen(cells))))


def _doubt(pattern: str, problem: str, hint: str | Callable[[str], str]) -> Doubt:
    return Doubt(lambda cells: matches(cells.bare, pattern), problem, hint)


def _standard(locale: Locale) -> Iterator[Reading]:
    def has_no_literals(cells: Cells) -> bool:
        return cells.literal is None or not pc.and_(cells.literal, cells.bare.is_valid()).true_count

    # A column of nothing, or of words like "Nan" with no number among them, is text.
    yield _like(numbers.NOT_FINITE, _where(has_no_literals, AS_WRITTEN))
    # Any number could be one of Excel's serials, so those are read only into a column that is known to hold dates.
    formats = [each for each in locale.date_formats if each.pattern != EXCEL]
    for kind in (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        if any(each.type == kind for each in formats):
            fitting = (kind, pa.date32()) if kind == pa.timestamp("us") else (kind,)
            yield from formatted_dates(kind, [[each] for each in formats if each.type in fitting], or_iso=False)
    yield _like("(?i:true|false)", _scalar_reading(pa.bool_(), _unquoted))
    yield from (replace(each, screen=numbers.WHOLE) for each in _as_whole(_unquoted))
    yield Reading(pa.date32(), lambda cells: times.parse_iso(cells.bare, pa.date32()), screen=times.ISO_TIMESTAMP)
    yield from (_like(times.ISO_TIMESTAMP, _scalar_reading(kind)) for kind in _TIMESTAMPS)
    yield from (_where(lambda cells: cells.are_durations, _scalar_reading(pa.duration(unit))) for unit in ("s", "us"))


def _unquoted(cells: Cells) -> pa.Array:
    """JSON says what is a string, so "123" and "true" stay text. It has no other way to write NaN, though."""
    if cells.from_json and cells.literal is not None and cells.literal.false_count:
        require(pc.or_(cells.literal, matches(cells.bare, numbers.NOT_FINITE)))
    return cells.bare


def _numbers(locale: Locale) -> Iterator[Reading]:
    def are_ids(cells: Cells) -> bool:
        return not pc.or_(matches(cells.bare, r"\d+"), cells.spelled(numbers.ROUNDED_ID)).false_count

    yield replace(_where(are_ids, TEXT), screen=rf"\d+|{numbers.ROUNDED_ID}")
    # Where commas are the usual mark, leaving this out spares a second pass over a file whose 1.250 they settle.
    if locale.given_mark != COMMA and (locale.likely_mark != COMMA or locale.separator is None):
        floats, decimals = _spelled(_as_fraction(_unquoted), STANDARD)
        hint = f"Pass --type COLUMN=float64 for numbers, or {OR_TEXT}"
        yield _like(_PERIOD, floats, doubt=Doubt(lambda cells: cells.spelled(r".*\.10"), "could be an October", hint))
        yield replace(floats, doubt=Doubt(_tenth_items, "could follow .9 in a numbering, or be the same as .1", hint))
        yield decimals
    plain = _like(f"{numbers.FINITE}|{numbers.NOT_FINITE}", spelling=STANDARD)
    yield _where(lambda cells: cells.from_json, plain)
    yield from map(_like, _CODES)
    if locale.likely_mark != COMMA and locale.separator in (",", None):
        # Where every cell has two digits after its comma, they are cents and no list.
        for comma in (each for each in locale.marks(GROUPED) if each.choice == COMMA):
            yield from (_like(r"\d+,\d\d", each) for each in _spelled(_as_fraction(comma.text), comma, GROUPED.name))
        # Where commas part fields or JSON's values, one inside a cell is as likely to part a list.
        hint = f"Pass --decimal-comma or --decimal-point for numbers, or {OR_TEXT}"
        for pattern in () if locale.given_mark else _LISTS:
            lists = _like(pattern, doubt=_doubt(".*,.*", "could be a number or a list", hint))
            yield _where(lambda cells: locale.separator or cells.from_json, lists)
    hint = f"Pass --money COLUMN for amounts, or {OR_TEXT}"
    yield _like(r"-?\d+|\(\d+\)|\d+-", doubt=_doubt(r".*[-)]", "could be a negative amount or a label", hint))
    for style in (GROUPED, SIGNED, ONE_CURRENCY, PERCENT):
        for spelling in locale.marks(style):
            wholes = () if style == PERCENT else _as_whole(spelling.text)
            yield from _spelled((*wholes, *_as_fraction(spelling.text)), spelling, style.name)


def _tenth_items(cells: Cells) -> pa.Array:
    """Cells such as 2.10, beside 2.1 and 2.9. Two spellings alone say little: people type both 7.5 and 7.50."""
    if not (found := pc.ends_with(cells.bare, ".10")).true_count:
        return found
    for ending in (".9", ".1"):
        if not len(others := cells.bare.filter(pc.ends_with(cells.bare, ending))):
            return _NONE
        found = pc.and_(found, pc.is_in(cells.bare, pc.replace_substring(others, ending, ".10")))
    return pc.and_(found, cells.spelled(".*"))


def _as_whole(text_of: Parse) -> Candidates:
    return tuple(_whole_reading(kind, text_of) for kind in (pa.int64(), pa.decimal128(DECIMAL_DIGITS, 0)))


def _as_fraction(text_of: Parse) -> Candidates:
    def number_text(cells: Cells) -> pa.Array:
        if not numbers.is_plain(text := text_of(cells)):
            require(pc.invert(cells.spelled(numbers.CODE_LIKE)))
        return text

    floats = Reading(pa.float64(), lambda cells: numbers.parse_number(number_text(cells), pa.float64()))
    return floats, _decimal_reading(number_text, 2)


def _local_dates(locale: Locale) -> Iterator[Reading]:
    for kind in (pa.date32(), *_TIMESTAMPS):
        readings = [_like(_DATES, _scalar_reading(kind, order.text), spelling=order) for order in locale.orders()]
        for each in (_like(times.YEAR_FIRST_OR_NAMED, _scalar_reading(kind)), *readings):
            yield _where(_has_no_time, each) if kind == pa.date32() else each


def _has_no_time(cells: Cells) -> bool:
    return not pc.match_substring(cells.bare, ":").true_count


def _near_misses(locale: Locale) -> Iterator[Reading]:
    """Every cell is a number or a date, but no one reading takes them all. As text they would sort wrongly."""

    def odd_date(cells: Cells) -> pa.Array:
        """The order that gets furthest is the one that the file meant."""
        rows = [first_failure(order.text, cells) for order in locale.orders()]
        last = max((row for row in rows if row is not None), default=-1)
        return pc.equal(pa.array(range(len(cells))), last)

    def other_mark(cells: Cells) -> pa.Array:
        return pc.invert(matches(cells.bare, numbers.WITH_POINT))

    number, correct = f"(?:{numbers.WITH_POINT}|{numbers.WITH_COMMA})", f"Correct the file, or pass {OR_TEXT}"
    yield _like(times.ISO_TIMESTAMP)
    yield _like(_DATES, doubt=Doubt(odd_date, "is no date in the order of day and month that the others have", correct))
    doubt = _doubt(
        times.SHORT_YEAR, "does not show its century", lambda cell: f"Pass {format_flags(cell)}; or {OR_TEXT}"
    )
    yield _like(f"{_DATES}|{times.SHORT_YEAR}", doubt=doubt)
    doubt = Doubt(other_mark, "has another decimal mark than other cells of its column", correct)
    yield _like(number, doubt=doubt, screen=numbers.MAY_BE_AMOUNT)
    hint = f"Pass --date-format excel --type COLUMN=date if it is a spreadsheet's count of days, or {OR_TEXT}"
    yield _like(f"{times.ISO_TIMESTAMP}|{SERIAL}", doubt=_doubt(SERIAL, "is a number among dates", hint))
    doubt = _doubt(".*%", "has a percent sign, which other cells lack", correct)
    yield _like(f"{number}(?: ?%)?", doubt=doubt, screen=numbers.MAY_BE_AMOUNT)
    hint = f"Pass --money COLUMN if all are in it, or {OR_TEXT}"
    doubt = _doubt(f".*{CURRENCY}.*", "has a currency, which other cells lack", hint)
    for spelling in locale.marks(MONEY):
        yield Reading(pa.string(), partial(_text_if, spelling.text), screen=numbers.MAY_BE_AMOUNT, doubt=doubt)


def _text_if(fits: Parse, cells: Cells) -> pa.Array:
    fits(cells)
    return cells.values


def growing_candidates(kind: pa.DataType, locale: Locale) -> Candidates:
    """Keeps a stored type, except that its structs may gain fields."""
    kept = Reading(kind, partial(parse, kind=kind))
    if pa.types.is_struct(kind):
        return kept, _struct_reading(locale, {field.name: growing_candidates(field.type, locale) for field in kind})
    if pa.types.is_list(kind):
        return kept, _list_reading(locale, growing_candidates(kind.value_type, locale))
    return (kept,)


def _of_members(locale: Locale) -> Candidates:
    """Inside a list or a struct, only the standard spellings and `--date-format` are read."""
    return (*_standard(locale), *_as_fraction(_unquoted), *_containers(locale), TEXT)


def _containers(locale: Locale) -> Candidates:
    return _list_reading(locale, None), _struct_reading(locale, {})


def _no_strings(cells: Cells) -> Cells:
    """A string that holds JSON stays a string."""
    if cells.has_strings:
        raise ConversionError
    return cells


def _narrowed(candidates: Candidates, cells: Cells) -> Candidates:
    if not (rest := narrowed(candidates, cells)):
        raise ConversionError
    return rest


def _list_reading(locale: Locale, items: Candidates | None) -> Reading:
    item = items[0] if items else TEXT
    kind = pa.list_(item.type)

    def lists(cells: Cells) -> pa.Array:
        offsets, values = list_items(_no_strings(cells))
        return assemble(kind, offsets, item.parse(values), cells.bare.is_null())

    def widen(cells: Cells) -> Reading:
        values = list_items(_no_strings(cells))[1]
        return _list_reading(locale, _narrowed(items or _of_members(locale), values))

    return Reading(kind, lists, widen)


def _struct_reading(locale: Locale, fields: dict[str, Candidates]) -> Reading:
    kind = pa.struct([(name, each[0].type) for name, each in fields.items()])

    def structs(cells: Cells) -> pa.Array:
        if not fields:
            raise ConversionError
        return parse_struct(_no_strings(cells), kind, lambda members, field: fields[field.name][0].parse(members))

    def widen(cells: Cells) -> Reading:
        found = struct_members(_no_strings(cells))
        # Objects with very many keys, or that each have a few of many, are a lookup table and stay JSON text.
        if found.is_sparse(len(cells) - cells.bare.null_count) or len(fields.keys() | found.keys) > _MOST_STRUCT_FIELDS:
            raise ConversionError
        fresh = _of_members(locale)
        wider = {key: _narrowed(fields.get(key, fresh), as_cells(found.column(key))) for key in found.keys}
        return _struct_reading(locale, fields | wider)

    return Reading(kind, structs, widen)
