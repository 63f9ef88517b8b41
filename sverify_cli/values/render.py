"""Values as text, a column at a time, in spellings that `parse` reads back exactly."""

import json
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import UsageError
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.buffers import as_mask, elements, fixed_values, from_offsets, offsets_and_bytes
from sverify_cli.rows.types import is_nested, is_number
from sverify_cli.values.cells import concat, replaced_where

_NO_TEXT = pa.scalar(None, pa.string())
_TICKS_PER_DAY = {"s": 86_400, "ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_FOUR_DIGIT_YEARS = (-719_528, 2_932_897)  # In days since 1970.


class Unrenderable(UsageError):
    code = "unwritable-value"


def as_text(array: pa.Array) -> pa.Array:
    """NULL stays NULL. Nested values are JSON."""
    kind = array.type
    if is_nested(kind):
        return pc.if_else(array.is_valid(), as_json(array), _NO_TEXT)
    if kind == pa.binary():
        offsets, content = offsets_and_bytes(array)
        digits = from_offsets(pa.string(), offsets * 2, content.tobytes().hex().encode())
        return pc.if_else(array.is_valid(), concat("0x", digits), _NO_TEXT)
    if pa.types.is_floating(kind):
        return _float_text(array)
    if pa.types.is_decimal(kind):
        return _decimal_text(array)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return _calendar_text(array)
    return array.view(pa.int64()).cast(pa.string()) if pa.types.is_duration(kind) else array.cast(pa.string())


def _float_text(array: pa.Array) -> pa.Array:
    text = array.cast(pa.string())
    # Arrow turns to exponents from 1e10 on, which is an ordinary amount of money.
    for exponent in range(10, 16) if offsets_and_bytes(text)[1].max(initial=0) >= ord("e") else ():
        is_large = pc.ends_with(text, f"e+{exponent}")
        text = replaced_where(text, is_large, partial(_expanded, exponent=exponent))
    text = replaced_where(text, pc.is_nan(array), lambda some: pa.repeat("NaN", len(some)))
    looks_whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
    return concat(text, pc.if_else(looks_whole, ".0", "")) if looks_whole.true_count else text


def _expanded(text: pa.Array, exponent: int) -> pa.Array:
    digits = concat(pc.replace_substring_regex(text, r"\.|e.*", ""), "0" * exponent)
    pointed = pc.replace_substring_regex(digits, rf"^(-?\d{{{exponent + 1}}})", r"\1.")
    return pc.ascii_rtrim(pc.ascii_rtrim(pointed, "0"), ".")


def _decimal_text(array: pa.Array) -> pa.Array:
    """Arrow writes small decimals, zero too, with an exponent."""
    kind = array.type
    if kind.scale <= 6:
        return array.cast(pa.string())
    unscaled = array.view(getattr(pa, f"decimal{kind.bit_width}")(kind.precision, 0)).cast(pa.string())
    digits = pc.ascii_lpad(pc.ascii_ltrim(unscaled, "-"), kind.scale + 1, "0")
    sign = pc.if_else(pc.starts_with(unscaled, "-"), "-", "")
    return concat(sign, pc.utf8_replace_slice(digits, -kind.scale, -kind.scale, "."))


def _calendar_text(array: pa.Array) -> pa.Array:
    kind = array.type
    per_day = 1 if kind == pa.date32() else _TICKS_PER_DAY[getattr(kind, "unit", "ms")]
    days = fixed_values(array, f"i{kind.byte_width}")[as_mask(array.is_valid())] // per_day
    if ((days < _FOUR_DIGIT_YEARS[0]) | (days >= _FOUR_DIGIT_YEARS[1])).any():
        raise Unrenderable(
            "a date outside the years 0 to 9999 has no text that reads back.", hint="Write Parquet or Arrow."
        )
    if pa.types.is_date(kind):
        return array.cast(pa.string())
    text = pc.binary_replace_slice(array.view(pa.timestamp(kind.unit)).cast(pa.string()), 10, 11, "T")
    if kind.unit != "s":
        text = pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
    return concat(text, "Z") if kind.tz else text


def as_json(array: pa.Array) -> pa.Array:
    """JSON has no NaN or infinity, so those are strings. Numbers keep every digit."""
    kind = array.type
    if pa.types.is_struct(kind):
        text = pc.if_else(array.is_valid(), json_objects(kind.names, list(map(as_json, array.flatten()))), _NO_TEXT)
    elif is_nested(kind):
        text = _json_sequences(array)
    elif kind == pa.string():
        text = concat('"', _escaped(array), '"')
    else:
        text = as_text(array)
        if pa.types.is_floating(kind):
            text = replaced_where(text, pc.invert(pc.is_finite(array)), _json_not_finite)
        elif not (is_number(kind) or pa.types.is_duration(kind) or kind == pa.bool_()):
            text = concat('"', text, '"')
    return text.fill_null("null")


def json_objects(names: list[str], values: list[pa.Array]) -> pa.Array:
    """Each of `values` is a column of JSON."""
    keys = [("," if number else "{") + json.dumps(name, ensure_ascii=False) + ":" for number, name in enumerate(names)]
    return concat(*chain.from_iterable(zip(keys, values, strict=True)), "}")


def _json_not_finite(text: pa.Array) -> pa.Array:
    return concat('"', pc.replace_substring(text, "inf", "Infinity"), '"')


def _json_sequences(array: pa.Array) -> pa.Array:
    offsets, values = elements(array)
    brackets = "[]"
    if not pa.types.is_map(array.type):
        items = as_json(values)
    elif array.type.key_type == pa.string():
        brackets, items = "{}", pc.binary_join_element_wise(*map(as_json, values.flatten()), ":")
    else:
        items = concat("[", pc.binary_join_element_wise(*map(as_json, values.flatten()), ","), "]")
    lists = pa.ListArray.from_arrays(offsets.astype(np.int32), items, mask=array.is_null())
    return concat(brackets[0], pc.binary_join(lists, ","), brackets[1])


def _escaped(text: pa.Array) -> pa.Array:
    content = offsets_and_bytes(text)[1]
    special = np.unique(content[(content < 0x20) | (content == ord('"')) | (content == ord("\\"))])
    # The backslash sorts last and must go first.
    for character in map(chr, special[::-1]):
        text = pc.replace_substring(text, character, json.dumps(character)[1:-1])
    return text


def for_people(array: pa.Array, render: Callable[[pa.Array], pa.Array]) -> list[Any]:
    """A few values as Python strings. Those that would not read back are shown all the same."""
    try:
        return list(render(array).to_pylist())
    except Unrenderable:
        return [array.slice(row, 1).to_string(skip_new_lines=True)[1:-1] for row in range(len(array))]


def shown(array: pa.Array) -> list[str]:
    """A few values for a message."""
    return [value if len(value) <= 80 else value[:77] + "..." for value in for_people(array, as_json)]


def row_lines(rows: Bag, total: int | None = None, limit: int = 5) -> str:
    """The first rows, one indented line each, to end a message with."""
    total = len(rows) if total is None else total
    lines = [
        "\n  " + ", ".join(f"{name}={value}" for name, value in zip(rows.schema.names, values, strict=True))
        for batch in rows.head(limit).batches()
        for values in zip(*map(shown, batch.columns), strict=True)
    ]
    return "".join(lines) + (f"\n  ... and {total - len(lines):,} more" if total > len(lines) else "")
