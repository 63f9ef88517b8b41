"""Columns as the values that Excel keeps exactly. Any other value is its text."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.rows.buffers import Mask, as_mask, fixed_values
from sverify_cli.rows.types import is_number
from sverify_cli.values.render import as_text

Value = str | float | bool | None

_DIGITS = 15
_MOST_PLACES = 30
_SMALLEST, _LARGEST = 1e-307, 1e307
_DAY = 86_400_000
_EPOCH = 25_569  # The serial of 1970-01-01.
_FIRST_DAY = 61  # 1900-03-01. Programs disagree on earlier serials, because Excel takes 1900 for a leap year.
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@dataclass(frozen=True)
class ExcelColumn:
    text: pa.Array
    native: pa.Array
    """Numbers, serial dates or booleans. NULL where the text must stand."""
    number_format: str = "General"

    @classmethod
    def of(cls, array: pa.Array) -> Self:
        kind, text = array.type, as_text(array)
        if kind == pa.bool_():
            return cls(text, array)
        if is_number(kind):
            places = min(getattr(kind, "scale", 0), _MOST_PLACES)
            shape = "General" if pa.types.is_floating(kind) else f"0.{'0' * places}".rstrip(".")
            return cls(text, _numbers(text, kind), shape)
        # Excel has no time zones, so a moment keeps its Z as text.
        if pa.types.is_date(kind) or pa.types.is_time(kind) or (pa.types.is_timestamp(kind) and not kind.tz):
            return cls(text, *_serials(array))
        return cls(text, pa.nulls(len(array)))

    def values(self, start: int, count: int) -> list[Value]:
        texts, natives = (side.slice(start, count).to_pylist() for side in (self.text, self.native))
        return [text if native is None else native for text, native in zip(texts, natives, strict=True)]


def _numbers(text: pa.Array, kind: pa.DataType) -> pa.Array:
    numbers = text.cast(pa.float64())
    digits = pc.binary_length(pc.ascii_trim(pc.replace_substring_regex(text, r"[-.]|[eE].*", ""), "0"))
    size = np.abs(numbers.to_numpy(zero_copy_only=False))
    in_range = (size < (_LARGEST if pa.types.is_floating(kind) else 10**_DIGITS)) & ((size > _SMALLEST) | (size == 0))
    return _only(numbers, in_range & as_mask(pc.less_equal(digits, _DIGITS)))


def _serials(array: pa.Array) -> tuple[pa.Array, str]:
    """Days, whose fraction is good to the millisecond, and the format that shows them."""
    kind = array.type
    ticks = fixed_values(array, f"i{kind.byte_width}").astype(np.int64)
    per_second = _TICKS_PER_SECOND[getattr(kind, "unit", "ms")]
    seconds, rest = np.divmod(ticks * _DAY if kind == pa.date32() else ticks, per_second)
    milliseconds, finer = np.divmod(rest * 1000, per_second)
    days = (seconds * 1000 + milliseconds) / _DAY
    is_exact = as_mask(array.is_valid()) & (finer == 0)
    clock = "hh:mm:ss" + ".000" * bool(milliseconds[is_exact].any())
    if pa.types.is_time(kind):
        return _only(pa.array(days), is_exact), clock
    shape = "yyyy-mm-dd" if pa.types.is_date(kind) else f"yyyy-mm-dd {clock}"
    return _only(pa.array(days + _EPOCH), is_exact & (days + _EPOCH >= _FIRST_DAY)), shape


def _only(values: pa.Array, kept: Mask) -> pa.Array:
    return pc.if_else(pa.array(kept, pa.bool_()), values, None)
