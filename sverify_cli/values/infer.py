"""The ladder of a column whose type is not known. A rung takes text only where nothing of it is lost."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.buffers import assemble
from sverify_cli.rows.conversion import ConversionError, checked_cast
from sverify_cli.values import numbers, times
from sverify_cli.values.cells import Cells, matches, require
from sverify_cli.values.date_formats import EXCEL, DateFormat, from_formats
from sverify_cli.values.locale import Locale, agreed_text, formatted_dates, standardised, undecided
from sverify_cli.values.near_misses import NEAR_MISSES
from sverify_cli.values.parse import list_items, parse, parse_scalar, struct_fields
from sverify_cli.values.readings import DECIMAL_DIGITS, Candidates, Parse, Reading, decimal_reading, narrowed

TEXT = Reading(pa.string(), lambda cells: cells.values)

_TIMESTAMPS = [pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("us", "ns")]
_MOST_STRUCT_FIELDS = 1000  # An object with more keys is a lookup table, and stays JSON text.
_BOOLEAN = "(?i:true|false)"
_MAY_BE_NUMBER = re.compile(rf"-?(?!0\d)[\d.,'\u2019\s]+(?:[eE][-+]?\d+)?|{numbers.NOT_FINITE}").fullmatch
_MAY_BE_ISO = re.compile(r"\d{4}-\d\d-").match


def inferred_ladder(locale: Locale, *, nested: bool) -> Candidates:
    return (
        Reading(pa.string(), _no_evidence, may_fit=re.compile(numbers.NOT_FINITE).fullmatch),
        *_formatted_dates(locale.date_formats),
        Reading(pa.bool_(), _booleans, may_fit=re.compile(_BOOLEAN).fullmatch),
        *_numbers(locale),
        Reading(pa.date32(), lambda cells: times.parse_iso(cells.bare, pa.date32()), may_fit=_MAY_BE_ISO),
        *(Reading(kind, partial(_timestamps, kind=kind), may_fit=_MAY_BE_ISO) for kind in _TIMESTAMPS),
        *(Reading(kind, partial(_durations, kind=kind)) for kind in (pa.duration("s"), pa.duration("us"))),
        *((_list_reading(locale, None), _struct_reading(locale, {})) if nested else ()),
        *NEAR_MISSES,
        TEXT,
    )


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


def _numbers(locale: Locale) -> Iterator[Reading]:
    commas = partial(standardised, standardise=numbers.from_decimal_comma)
    if locale.decimal_comma:
        yield from _number_types(commas)
        return
    points_are_suspect = locale.commas_seen or locale.commas_usual
    rivals = numbers.from_decimal_comma, numbers.from_grouped
    yield from _number_types(lambda cells: agreed_text(cells, *rivals) if points_are_suspect else cells.bare)
    if locale.semicolons or locale.commas_usual:
        yield undecided(pa.string(), *rivals, f"it keeps the column text: {locale.number_doubt}")
        yield from (replace(reading, reads_decimal_commas=True) for reading in _number_types(commas))
    if points_are_suspect:
        yield from _number_types(lambda cells: cells.bare)


def _number_types(text_of: Parse) -> Candidates:
    def number_text(cells: Cells) -> pa.Array:
        _unquoted(cells)
        text = text_of(cells)
        if not numbers.is_plain(text):
            is_code = matches(text, numbers.CODE_LIKE)
            require(pc.invert(is_code if cells.literal is None else pc.and_not(is_code, cells.literal)))
        return text

    def whole(cells: Cells, kind: pa.DataType) -> pa.Array:
        _unquoted(cells)
        if not numbers.is_plain(text := text_of(cells), whole=True):
            raise ConversionError
        return checked_cast(text, kind) if kind == pa.int64() else numbers.parse_number(text, kind)

    rungs = (
        *(Reading(kind, partial(whole, kind=kind)) for kind in (pa.int64(), pa.decimal128(DECIMAL_DIGITS, 0))),
        Reading(pa.float64(), lambda cells: numbers.parse_number(number_text(cells), pa.float64())),
        decimal_reading(number_text, 2),
    )
    return tuple(replace(reading, may_fit=_MAY_BE_NUMBER) for reading in rungs)


def _timestamps(cells: Cells, kind: pa.DataType) -> pa.Array:
    require(matches(cells.bare, times.ISO_TIMESTAMP))
    return times.parse_temporal(cells.bare, kind)


def _formatted_dates(formats: Sequence[DateFormat]) -> Iterator[Reading]:
    """Any number could be one of Excel's serials, so those are read only into a column that is known to hold dates."""
    formats = [each for each in formats if each.pattern != EXCEL]
    for kind in (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")):
        if any(each.type == kind for each in formats):
            fitting = (kind, pa.date32()) if kind == pa.timestamp("us") else (kind,)
            groups = [[each] for each in formats if each.type in fitting]
            yield from formatted_dates(kind, groups, from_formats, pa.string())


def _durations(cells: Cells, kind: pa.DataType) -> pa.Array:
    if not cells.are_durations:
        raise ConversionError
    return times.parse_duration(cells.bare, kind)


def growing_ladder(kind: pa.DataType, locale: Locale) -> Candidates:
    """Keeps a stored type, except that its structs may gain fields."""
    if pa.types.is_struct(kind):
        grown = _struct_reading(locale, {field.name: growing_ladder(field.type, locale) for field in kind})
    elif pa.types.is_list(kind):
        grown = _list_reading(locale, growing_ladder(kind.value_type, locale))
    else:
        return (Reading(kind, partial(parse, kind=kind)),)
    return (Reading(kind, partial(parse, kind=kind)), grown)


def _require_containers(cells: Cells) -> None:
    if cells.literal is None or pc.and_not(cells.bare.is_valid(), cells.literal).true_count:
        raise ConversionError


def _descended(ladder: Candidates, cells: Cells) -> Candidates:
    if not (rest := narrowed(ladder, cells)):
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
        return _list_reading(locale, _descended(items or inferred_ladder(locale, nested=True), list_items(cells)[1]))

    return Reading(kind, lists, widen)


def _struct_reading(locale: Locale, fields: dict[str, Candidates]) -> Reading:
    kind = pa.struct([(name, ladder[0].type) for name, ladder in fields.items()])

    def structs(cells: Cells) -> pa.Array:
        _require_containers(cells)
        found = struct_fields(cells)
        if not fields or found.keys() - fields.keys():
            raise ConversionError
        absent = Cells(pa.nulls(len(cells), pa.string()), pa.nulls(len(cells), pa.bool_()), from_json=True)
        children = [ladder[0].parse(found.get(name, absent)) for name, ladder in fields.items()]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=cells.bare.is_null())

    def widen(cells: Cells) -> Reading:
        _require_containers(cells)
        found = struct_fields(cells)
        if len(fields.keys() | found.keys()) > _MOST_STRUCT_FIELDS:
            raise ConversionError
        fresh = inferred_ladder(locale, nested=True)
        return _struct_reading(locale, fields | {key: _descended(fields.get(key, fresh), found[key]) for key in found})

    return Reading(kind, structs, widen)
