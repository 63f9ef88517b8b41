"""Our types in PostgreSQL, and its values in ours. Both ways they travel as the text of COPY, which is exact."""

import re
from collections.abc import Generator, Iterator
from functools import partial
from itertools import groupby, repeat
from operator import itemgetter, le
from selectors import EVENT_READ, DefaultSelector
from typing import Any

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGconn
from pyarrow import csv

from sverify_cli.rows.buffers import assemble, elements, offsets_and_bytes, with_children
from sverify_cli.rows.types import ConversionError, checked_cast, converting, is_nested
from sverify_cli.values.cells import Cells, concat, matches, require
from sverify_cli.values.convert import comparable_json, exact_cast, list_items, parse_json, parse_scalar
from sverify_cli.values.readings import DECIMAL_DIGITS, Candidates, Reading
from sverify_cli.values.render import as_text

_MOST_DIGITS = 76
_TYPES = {
    "boolean": pa.bool_(),
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "oid": pa.int64(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double precision": pa.float64(),
    "text": pa.string(),
    "bytea": pa.binary(),
    "date": pa.date32(),
    "timestamp without time zone": pa.timestamp("us"),
    "timestamp with time zone": pa.timestamp("us", "UTC"),
    "time without time zone": pa.time64("us"),
    "interval": pa.duration("us"),
}
_DECLARED = {kind: name for name, kind in _TYPES.items() if name != "oid"} | {
    **dict.fromkeys([pa.int8(), pa.uint8()], "smallint"),
    pa.uint16(): "integer",
    pa.uint32(): "bigint",
    pa.uint64(): "numeric(20,0)",
    pa.float16(): "real",
    pa.date64(): "date",
    pa.null(): "text",
}
_INTERVAL = r"^(?:(?P<days>-?\d{1,8}) days? ?)?\+?(?P<clock>-?\d+:[\d:.]+)?$"
_BLOCK_BYTES = 4 << 20
_IS_ROW = partial(le, (1,))  # libpq gives a size and data. The size is 0 while none has arrived, and -1 at the end.
_COPY_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}  # The backslash must go first.


def declared_type(kind: pa.DataType) -> str:
    """Spelled as `format_type` does. jsonb would drop a map's repeated key, so maps are json."""
    if _is_array(kind):
        return f"{declared_type(kind.value_type)}[]"
    if is_nested(kind):
        return "json" if _has_map(kind) else "jsonb"
    if pa.types.is_decimal(kind):
        return f"numeric({kind.precision},{kind.scale})"
    if pa.types.is_timestamp(kind):
        return f"timestamp {'with' if kind.tz else 'without'} time zone"
    if pa.types.is_time(kind):
        return "time without time zone"
    return "interval" if pa.types.is_duration(kind) else _DECLARED[kind]


def _is_array(kind: pa.DataType) -> bool:
    """An array of arrays would have to be a rectangle."""
    return bool(pa.types.is_list(kind) and not is_nested(kind.value_type))


def _has_map(kind: pa.DataType) -> bool:
    return pa.types.is_map(kind) or any(_has_map(kind.field(index).type) for index in range(kind.num_fields))


def copy_field(array: pa.Array) -> pa.Array:
    """A column in COPY's text format. Raises ConversionError for what PostgreSQL would round or reject."""
    text = _input_text(array)
    if array.type in (pa.string(), pa.binary()) or is_nested(array.type):
        content = offsets_and_bytes(text)[1]
        special = set(np.flatnonzero(np.bincount(content[(content < ord(" ")) | (content == ord("\\"))])))
        if 0 in special:
            raise ConversionError
        for character, escape in _COPY_ESCAPES.items():
            text = pc.replace_substring(text, character, escape) if ord(character) in special else text
    return text.fill_null("\\N") if text.null_count else text


def copy_lines(fields: list[pa.Array]) -> memoryview:
    """The rows of these `copy_field` columns."""
    return offsets_and_bytes(pc.binary_join_element_wise(*fields[:-1], concat(fields[-1], "\n"), "\t"))[1].data


def _input_text(array: pa.Array) -> pa.Array:
    kind = array.type
    if _is_array(kind):
        offsets, items = elements(array)
        escaped = pc.replace_substring_regex(_input_text(items), r'["\\]', r"\\\0")
        lists = pa.ListArray.from_arrays(
            offsets.astype(np.int32), concat('"', escaped, '"').fill_null("NULL"), mask=array.is_null()
        )
        return concat("{", pc.binary_join(lists, ","), "}")
    if is_nested(kind):
        text = comparable_json(array)
        if pc.match_substring_regex(text, r"(?:^|[^\\])(?:\\\\)*\\u0000").true_count:
            raise ConversionError
        return text
    if kind == pa.binary():
        return pc.binary_replace_slice(as_text(array), 0, 1, "\\")
    if kind == pa.float16():
        return as_text(array.cast(pa.float32()))
    if pa.types.is_duration(kind):
        return concat(as_text(exact_cast(array, pa.duration("us"))), " microseconds")
    if getattr(kind, "unit", None) == "ns":
        array = exact_cast(array, pa.time64("us") if pa.types.is_time(kind) else pa.timestamp("us", kind.tz))
    return as_text(array)


class Selected:
    """One column of a query. Its type is `declared` as `format_type` spells it."""

    def __init__(self, declared: str) -> None:
        self.declared, self._is_array = declared, declared.endswith("[]")
        # Without what only limits its values, as in `numeric(9,2)[]` or `interval day to second(3)`.
        self._base = re.sub(r"\(.*?\)|\[\]|(?<=^interval) [a-z ]+", "", declared).replace("money", "numeric")
        self._places = 0

    def sql(self, column: str) -> str:
        """The session keeps its own time zone, so that a query selects the rows that it would in psql."""
        if self.declared in ("money", "money[]"):
            column += f"::{self.declared.replace('money', 'numeric')}"
        if self._is_array:
            is_list = f"coalesce(array_ndims({column}) = 1 AND array_lower({column}, 1) = 1, true)"
            return f"CASE WHEN {is_list} THEN to_json({column}::text[])::text ELSE {column}::text END"
        if self._base == "timestamp with time zone":
            is_plain = f"isfinite({column}) AND {column} >= '0001-01-01 00:00+00'"  # The others end in BC.
            return f"CASE WHEN {is_plain} THEN ({column} AT TIME ZONE 'UTC') || 'Z' ELSE {column}::text END"
        return column

    def watch(self, text: pa.Array) -> None:
        """The most decimal places seen are the scale of a numeric that declares none."""
        while self._base == "numeric" and self._places <= _MOST_DIGITS:
            if not pc.match_substring_regex(text, rf"\.\d{{{self._places + 1}}}").true_count:
                return
            self._places += 1

    def candidates(self, published: pa.DataType | None) -> Candidates:
        own = tuple(self._reading(kind) for kind in self._types())
        if published is None:
            return own
        return (Reading(published, lambda cells: self._restored(own[0].parse(cells), published)), *own)

    def _restored(self, values: pa.Array, kind: pa.DataType) -> pa.Array:
        if self._is_array:
            return with_children(values, kind, exact_cast)
        return parse_json(values, kind) if is_nested(kind) else exact_cast(values, kind)

    def _types(self) -> list[pa.DataType]:
        """Any type that we do not have, such as uuid or json, is its text."""
        if self._base != "numeric":
            return [_TYPES.get(self._base, pa.string())]
        sizes = [(DECIMAL_DIGITS, self._places), (_MOST_DIGITS, self._places)]
        if declared := re.search(r"\((\d+),(\d+)\)", self.declared):
            sizes.insert(0, (int(declared[1]), int(declared[2])))
        return [
            (pa.decimal128 if digits <= DECIMAL_DIGITS else pa.decimal256)(digits, scale)
            for digits, scale in sizes
            if scale <= digits <= _MOST_DIGITS
        ]

    def _reading(self, kind: pa.DataType) -> Reading:
        if self._is_array:
            return Reading(pa.list_(kind), partial(_parse_array, kind=kind))
        return Reading(kind, lambda cells: _parse(cells.values, kind))


def _parse(text: pa.Array, kind: pa.DataType) -> pa.Array:
    if kind == pa.string():
        return text
    if text.null_count == len(text):
        return pa.nulls(len(text), kind)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return checked_cast(text, kind)
    if pa.types.is_duration(kind):
        return _parse_interval(text, kind)
    return parse_scalar(pc.binary_replace_slice(text, 0, 1, "0") if kind == pa.binary() else text, kind)


def _parse_interval(text: pa.Array, kind: pa.DataType) -> pa.Array:
    """A day is 24 hours, as when PostgreSQL compares intervals. A month has no length."""
    require(matches(text, _INTERVAL))
    days, clock = (pc.replace_substring_regex(part, "^$", "0") for part in pc.extract_regex(text, _INTERVAL).flatten())
    with converting():
        whole_days = pc.multiply_checked(days.cast(pa.int64()), 86_400 * 10**6)
        return pc.add_checked(whole_days, parse_scalar(clock, kind).view(pa.int64())).view(kind)


def _parse_array(cells: Cells, kind: pa.DataType) -> pa.Array:
    """An array that is not a plain list comes in PostgreSQL's own notation, and does not fit."""
    text = cells.values
    if pc.match_substring_regex(text, r"^\{|^\[-?\d").true_count:
        raise ConversionError
    offsets, items = list_items(Cells(text, text.is_valid(), from_json=True))
    return assemble(pa.list_(kind), offsets, _parse(items.values, kind), text.is_null())


def _columns_in(block: bytearray, names: list[str]) -> list[pa.Array]:
    """Parse rows of `COPY ... (FORMAT csv, FORCE_QUOTE *)`, in which only NULL has no quotes."""
    texts = dict.fromkeys(names, pa.string())
    table = csv.read_csv(
        pa.BufferReader(block),
        csv.ReadOptions(column_names=names, block_size=len(block) + 1, use_threads=False),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=texts, null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False
        ),
    )
    return [column.combine_chunks() for column in table.columns]


def copied_texts(connection: psycopg.Connection[Any], statement: str, names: list[str]) -> Generator[Any, None, None]:
    """The columns of each block of rows. Raises the driver's error if the statement fails at any point.

    They come straight from libpq: psycopg runs Python code for each row, which takes longer than the server does.
    """
    block = bytearray()
    with connection.cursor().copy(statement):
        for rows in _arriving(connection.pgconn):
            block += rows
            if len(block) >= _BLOCK_BYTES:
                yield _columns_in(block, names)
                block = bytearray()
        for result in list(iter(connection.pgconn.get_result, None)):
            if result.status != ExecStatus.COMMAND_OK:
                raise psycopg.errors.error_from_result(result)
    if block:
        yield _columns_in(block, names)


def _arriving(libpq: PGconn) -> Iterator[bytes]:
    """It waits in Python, where a signal can interrupt it."""
    with DefaultSelector() as selector:
        selector.register(libpq.socket, EVENT_READ)
        for are_rows, messages in groupby(map(libpq.get_copy_data, repeat(1)), _IS_ROW):
            if are_rows:
                yield b"".join(map(itemgetter(1), messages))
                continue
            for size, _ in messages:
                if size < 0:
                    return
                selector.select()
                libpq.consume_input()
