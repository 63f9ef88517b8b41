"""The candidate readings of a column whose type is not known. One takes text only where nothing of it is lost."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.buffers import assemble
from sverify_cli.rows.types import ConversionError, checked_cast
from sverify_cli.values import numbers, times
from sverify_cli.values.cells import Cells, matches, may_hold, require
from sverify_cli.values.date_formats import EXCEL, SERIAL, format_flags, formatted_dates
from sverify_cli.values.json_tokens import Members, as_cells
from sverify_cli.values.locale import (
    CURRENCY,
    GROUPED,
    MONEY,
    ONE_CURRENCY,
    PERCENT,
    PLAIN,
    SIGNED,
    STANDARD,
    Locale,
    spelled,
)
from sverify_cli.values.parse import list_items, parse, parse_scalar, struct_members
from sverify_cli.values.readings import (
    COMMA,
    DECIMAL_DIGITS,
    Candidates,
    Doubt,
    Parse,
    Reading,
    Spelling,
    decimal_reading,
    first_failure,
    narrowed,
)

OR_TEXT = "--type COLUMN=string to keep it as text"
_TIMESTAMPS = [pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("us", "ns")]
_MOST_STRUCT_FIELDS = 1000  # An object with more keys is a lookup table, and stays JSON text.
_NONE = pa.array([], pa.bool_())
_BOOLEAN = "(?i:true|false)"
# Telephone numbers, network addresses and CAD101 are spelled like numbers, but are none.
_CODES = (r"\d{3}(?: \d{3})+", r"\d{1,3}(?:\.\d{1,3}){3}", r"[A-Z]{3}\d+")
# 1,25 and 101,102 can be lists. In 0,5 or 1,05 or 1,050 the comma is a number's.
_LISTS = (r"[1-9]\d*(?:,[1-9](?:\d|\d{3,})?)?", r"[1-9]\d\d(?:,[1-9]\d\d)*")
_DATES = f"{times.YEAR_FIRST_OR_NAMED}|{times.YEAR_LAST}"
_MAY_BE_ISO = re.compile(r"\d{4}-\d\d-").match
_MAY_BE_DATE = re.compile(f"{_DATES}|{times.SHORT_YEAR}").fullmatch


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
    return (
        *_standard(locale),
        *_numbers(locale),
        *_local_dates(locale),
        *(_containers(locale) if locale.separator is None else ()),
        *_near_misses(locale),
        TEXT,
    )


def _standard(locale: Locale) -> Iterator[Reading]:
    yield Reading(pa.string(), _no_evidence, may_fit=re.compile(numbers.NOT_FINITE).fullmatch)
    # Any number could be one of Excel's serials, so those are read only into a column that is known to hold dates.
    formats = [each for each in locale.date_formats if each.pattern != EXCEL]
    for kind in (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        if any(each.type == kind for each in formats):
            fitting = (kind, pa.date32()) if kind == pa.timestamp("us") else (kind,)
            yield from formatted_dates(kind, [[each] for each in formats if each.type in fitting], or_iso=False)
    yield Reading(pa.bool_(), _booleans, may_fit=re.compile(_BOOLEAN).fullmatch)
    yield from (replace(each, may_fit=re.compile(numbers.WHOLE).fullmatch) for each in _as_whole(_unquoted))
    yield Reading(pa.date32(), lambda cells: times.parse_iso(cells.bare, pa.date32()), may_fit=_MAY_BE_ISO)
    yield from (Reading(kind, partial(_timestamps, kind=kind), may_fit=_MAY_BE_ISO) for kind in _TIMESTAMPS)
    yield from (Reading(kind, partial(_durations, kind=kind)) for kind in (pa.duration("s"), pa.duration("us")))


def _no_evidence(cells: Cells) -> pa.Array:
    """A column of nothing, or of words like "Nan" with no number among them, is text."""
    require(matches(cells.bare, numbers.NOT_FINITE))
    if cells.literal is not None:
        require(pc.invert(pc.and_(cells.literal, cells.bare.is_valid())))
    return cells.values


def _unquoted(cells: Cells) -> pa.Array:
    """JSON says what is a string, so "123" and "true" stay text. It has no other way to write NaN, though."""
    if cells.from_json and cells.literal is not None and cells.literal.false_count:
        require(pc.or_(cells.literal, matches(cells.bare, numbers.NOT_FINITE)))
    return cells.bare


def _booleans(cells: Cells) -> pa.Array:
    require(matches(_unquoted(cells), _BOOLEAN))
    return parse_scalar(cells.bare, pa.bool_())


def _timestamps(cells: Cells, kind: pa.DataType) -> pa.Array:
    require(matches(cells.bare, times.ISO_TIMESTAMP))
    return times.parse_temporal(cells.bare, kind)


def _durations(cells: Cells, kind: pa.DataType) -> pa.Array:
    if not cells.are_durations:
        raise ConversionError
    return times.parse_duration(cells.bare, kind)


def _numbers(locale: Locale) -> Iterator[Reading]:
    def ids(cells: Cells) -> pa.Array:
        require(pc.or_(matches(cells.bare, r"\d+"), cells.spelled(numbers.ROUNDED_ID)))
        return cells.values

    def json_strings(cells: Cells) -> pa.Array:
        if not cells.from_json:
            raise ConversionError
        return _text_like(f"{numbers.FINITE}|{numbers.NOT_FINITE}").parse(cells)

    standard = () if locale.given_mark == COMMA else spelled(_as_fraction(_unquoted), STANDARD, PLAIN)
    # Trying the usual mark first spares a second pass over a file whose 1.250 it settles.
    commas_first = locale.likely_mark == COMMA and locale.separator is not None
    yield replace(TEXT, parse=ids, may_fit=re.compile(rf"\d+|{numbers.ROUNDED_ID}").fullmatch)
    yield from () if commas_first else standard
    yield Reading(pa.string(), json_strings, spelling=STANDARD)
    yield from map(_text_like, _CODES)
    if locale.likely_mark != COMMA and locale.separator in (",", None):
        yield from _prices(locale)
        yield from map(partial(_lists, locale=locale), _LISTS)
    yield _text_like(
        r"-?\d+|\(\d+\)|\d+-",
        _doubt(r".*[-)]", "could be a negative amount or a label", f"Pass --money COLUMN for amounts, or {OR_TEXT}"),
    )
    for style in (GROUPED, SIGNED, ONE_CURRENCY, PERCENT):
        for spelling in locale.marks(style):
            kinds = _as_fraction(spelling.text)
            if style != PERCENT:
                kinds = (*_as_whole(spelling.text), *kinds)
            yield from spelled(kinds, spelling, style)


def _as_whole(text_of: Parse) -> Candidates:
    def whole(cells: Cells, kind: pa.DataType) -> pa.Array:
        if not numbers.is_plain(text := text_of(cells), whole=True):
            raise ConversionError
        return checked_cast(text, kind) if kind == pa.int64() else numbers.parse_number(text, kind)

    return tuple(Reading(kind, partial(whole, kind=kind)) for kind in (pa.int64(), pa.decimal128(DECIMAL_DIGITS, 0)))


def _as_fraction(text_of: Parse) -> Candidates:
    def number_text(cells: Cells) -> pa.Array:
        if not numbers.is_plain(text := text_of(cells)):
            require(pc.invert(cells.spelled(numbers.CODE_LIKE)))
        return text

    floats = Reading(pa.float64(), lambda cells: numbers.parse_number(number_text(cells), pa.float64()))
    return floats, decimal_reading(number_text, 2)


def _prices(locale: Locale) -> Iterator[Reading]:
    """Where every cell has two digits after its comma, they are cents and no list."""

    def cents(cells: Cells, spelling: Spelling) -> pa.Array:
        require(matches(cells.bare, r"\d+,\d\d"))
        return spelling.text(cells)

    for spelling in (each for each in locale.marks(GROUPED) if each.choice == COMMA):
        yield from spelled(_as_fraction(partial(cents, spelling=spelling)), spelling, GROUPED)


def _lists(pattern: str, locale: Locale) -> Reading:
    """Where commas part fields or JSON's values, one inside a cell is as likely to part a list."""
    hint = f"Pass --decimal-comma or --decimal-point for numbers, or {OR_TEXT}"
    reading = _text_like(pattern, _doubt(".*,.*", "could be a number or a list", hint))

    def lists(cells: Cells) -> pa.Array:
        if locale.given_mark or not (locale.separator or cells.from_json):
            raise ConversionError
        return reading.parse(cells)

    return replace(reading, parse=lists)


def _local_dates(locale: Locale) -> Iterator[Reading]:
    def reading(kind: pa.DataType, pattern: str, text_of: Parse) -> Reading:
        def dates(cells: Cells) -> pa.Array:
            require(matches(cells.bare, pattern))
            if kind == pa.date32():
                require(pc.invert(pc.match_substring(cells.bare, ":")))
            return times.parse_temporal(text_of(cells), kind)

        return Reading(kind, dates, may_fit=_MAY_BE_DATE)

    for kind in (pa.date32(), *_TIMESTAMPS):
        yield reading(kind, times.YEAR_FIRST_OR_NAMED, lambda cells: cells.bare)
        for order in locale.orders():
            yield replace(reading(kind, _DATES, order.text), spelling=order)


def _near_misses(locale: Locale) -> Iterator[Reading]:
    """Every cell is a number or a date, but no one reading takes them all. As text they would sort wrongly."""

    def odd_date(cells: Cells) -> pa.Array:
        """The order that gets furthest is the one that the file meant."""
        rows = [first_failure(order.text, cells) for order in locale.orders()]
        last = max((row for row in rows if row is not None), default=-1)
        return pc.equal(pa.array(range(len(cells))), last)

    number = f"(?:{numbers.WITH_POINT}|{numbers.WITH_COMMA})"
    correct = f"Correct the file, or pass {OR_TEXT}"
    yield _text_like(times.ISO_TIMESTAMP)
    yield _text_like(
        _DATES, Doubt(odd_date, "is no date in the order of day and month that the others have", correct), _MAY_BE_DATE
    )
    yield _text_like(
        f"{_DATES}|{times.SHORT_YEAR}",
        _doubt(times.SHORT_YEAR, "does not show its century", lambda cell: f"Pass {format_flags(cell)}; or {OR_TEXT}"),
    )
    yield _text_like(
        number,
        Doubt(
            lambda cells: pc.invert(matches(cells.bare, numbers.WITH_POINT)),
            "has another decimal mark than other cells of its column",
            correct,
        ),
        GROUPED.may_fit,
    )
    yield _text_like(
        f"{times.ISO_TIMESTAMP}|{SERIAL}",
        _doubt(
            SERIAL,
            "is a number among dates",
            f"Pass --date-format excel --type COLUMN=date if it is a spreadsheet's count of days, or {OR_TEXT}",
        ),
    )
    yield _text_like(
        f"{number}(?: ?%)?",
        _doubt(".*%", "has a percent sign, which other cells lack", correct),
        lambda text: GROUPED.may_fit(text.rstrip("% ")),
    )
    partly = _doubt(
        f".*{CURRENCY}.*",
        "has a currency, which other cells lack",
        f"Pass --money COLUMN if all are in it, or {OR_TEXT}",
    )
    for spelling in locale.marks(MONEY):
        yield Reading(pa.string(), partial(_text_if, test=spelling.text), may_fit=MONEY.may_fit, doubt=partly)


def _doubt(pattern: str, problem: str, hint: str | Callable[[str], str]) -> Doubt:
    return Doubt(lambda cells: matches(cells.bare, pattern), problem, hint)


def _text_like(pattern: str, doubt: Doubt | None = None, may_fit: Callable[[str], object] | None = None) -> Reading:
    """Keeps a column text if all its cells match. Without `may_fit`, Python must be able to read the pattern too."""
    parse_text = partial(_text_if, test=lambda cells: require(matches(cells.bare, pattern)))
    return Reading(pa.string(), parse_text, may_fit=may_fit or re.compile(pattern).fullmatch, doubt=doubt)


def _text_if(cells: Cells, test: Callable[[Cells], object]) -> pa.Array:
    test(cells)
    return cells.values


def growing_candidates(kind: pa.DataType, locale: Locale) -> Candidates:
    """Keeps a stored type, except that its structs may gain fields."""
    if pa.types.is_struct(kind):
        grown = _struct_reading(locale, {field.name: growing_candidates(field.type, locale) for field in kind})
    elif pa.types.is_list(kind):
        grown = _list_reading(locale, growing_candidates(kind.value_type, locale))
    else:
        return (Reading(kind, partial(parse, kind=kind)),)
    return (Reading(kind, partial(parse, kind=kind)), grown)


def _of_members(locale: Locale) -> Candidates:
    """Inside a list or a struct, only the standard spellings and `--date-format` are read."""
    return (*_standard(locale), *_as_fraction(_unquoted), *_containers(locale), TEXT)


def _containers(locale: Locale) -> Candidates:
    return _list_reading(locale, None), _struct_reading(locale, {})


def _require_containers(cells: Cells) -> None:
    if cells.literal is None or pc.and_not(cells.bare.is_valid(), cells.literal).true_count:
        raise ConversionError


def _narrowed(candidates: Candidates, cells: Cells) -> Candidates:
    if not (rest := narrowed(candidates, cells)):
        raise ConversionError
    return rest


def _list_reading(locale: Locale, items: Candidates | None) -> Reading:
    item = items[0] if items else TEXT
    kind = pa.list_(item.type)

    def lists(cells: Cells) -> pa.Array:
        _require_containers(cells)
        offsets, values = list_items(cells)
        return assemble(kind, offsets, item.parse(values), cells.bare.is_null())

    def widen(cells: Cells) -> Reading:
        _require_containers(cells)
        return _list_reading(locale, _narrowed(items or _of_members(locale), list_items(cells)[1]))

    return Reading(kind, lists, widen)


def _is_sparse(members: Members, cells: Cells) -> bool:
    """Objects that each have a few of very many keys are a lookup table too."""
    objects = len(cells) - cells.bare.null_count
    return len(members) > 100 and 50 * members.value_count < objects * len(members)


def _struct_reading(locale: Locale, fields: dict[str, Candidates]) -> Reading:
    kind = pa.struct([(name, each[0].type) for name, each in fields.items()])

    def structs(cells: Cells) -> pa.Array:
        _require_containers(cells)
        found = struct_members(cells)
        if not fields or found.keys() - fields.keys():
            raise ConversionError
        absent = Cells(pa.nulls(len(cells), pa.string()), pa.nulls(len(cells), pa.bool_()), from_json=True)
        children = [each[0].parse(as_cells(found[name]) if name in found else absent) for name, each in fields.items()]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=cells.bare.is_null())

    def widen(cells: Cells) -> Reading:
        _require_containers(cells)
        found = struct_members(cells)
        if len(fields.keys() | found.keys()) > _MOST_STRUCT_FIELDS or _is_sparse(found, cells):
            raise ConversionError
        fresh = _of_members(locale)
        wider = {key: _narrowed(fields.get(key, fresh), as_cells(found[key])) for key in found}
        return _struct_reading(locale, fields | wider)

    return Reading(kind, structs, widen)
