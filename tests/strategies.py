"""Random Arrow tables of every plain type."""

from decimal import Decimal

import pyarrow as pa
from hypothesis import strategies as st

TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
TRICKY_TEXT = [
    "",
    " ",
    "NA",
    "null",
    "a,b",
    'say "hi"',
    "a\r\nb",
    "\r",
    "\ufeffx",
    "\0",
    "007",
    "=1",
    "a;b",
    "\\",
    "é😀",
]

scalar_types = st.sampled_from(
    [
        *(pa.bool_(), pa.string(), pa.string(), pa.binary(), pa.null()),
        *(pa.int8(), pa.int32(), pa.int64(), pa.uint16(), pa.uint64(), pa.float16(), pa.float32(), pa.float64()),
        *(pa.decimal32(5, 2), pa.decimal128(18, 2), pa.decimal128(38, 12), pa.decimal256(60, 30)),
        *(pa.date32(), pa.date64(), pa.time32("s"), pa.time64("ns"), pa.duration("ms")),
        *(pa.timestamp("s"), pa.timestamp("us", "Europe/Berlin"), pa.timestamp("ns", "UTC")),
    ]
)
names = st.sampled_from(["a", "A", "b c", 'q"', "x,y", "1", "é", " pad", "s;t", "[red]", "{k}"])
types = st.recursive(
    scalar_types,
    lambda inner: (
        inner.map(pa.list_)
        | st.dictionaries(names, inner, min_size=1, max_size=2).map(lambda fields: pa.struct(fields.items()))
        | st.builds(pa.map_, st.sampled_from([pa.string(), pa.int32()]), inner)
    ),
    max_leaves=3,
)


def present_values(kind):
    if pa.types.is_struct(kind):
        return st.fixed_dictionaries({field.name: values(field.type) for field in kind})
    if pa.types.is_map(kind):
        return st.lists(st.tuples(present_values(kind.key_type), values(kind.item_type)), max_size=3)
    if pa.types.is_list(kind):
        return st.lists(values(kind.value_type), max_size=3)
    if pa.types.is_floating(kind):
        return st.floats(width=kind.bit_width) | st.sampled_from([0.0, -0.0, float("nan"), float("-nan"), 1.5])
    if pa.types.is_integer(kind):
        low = -(2 ** (kind.bit_width - 1)) if pa.types.is_signed_integer(kind) else 0
        return st.integers(low, low + 2**kind.bit_width - 1)
    if pa.types.is_decimal(kind):
        most = 10**kind.precision - 1
        return st.integers(-most, most).map(lambda digits: Decimal(f"{digits}e-{kind.scale}"))
    if pa.types.is_date(kind):
        return st.dates()
    if pa.types.is_time(kind):
        return st.integers(0, 86400 * TICKS[kind.unit] - 1)
    if pa.types.is_temporal(kind):
        return st.integers(-9 * 10**9 * TICKS[kind.unit], 9 * 10**9 * TICKS[kind.unit])
    text = st.sampled_from(TRICKY_TEXT) | st.text(max_size=5)
    return {pa.bool_(): st.booleans(), pa.string(): text, pa.binary(): st.binary(max_size=4), pa.null(): st.none()}[
        kind
    ]


def values(kind):
    return st.none() | present_values(kind) | present_values(kind)


schemas = st.dictionaries(names, types, min_size=1, max_size=4).map(lambda fields: pa.schema(fields.items()))


def table_of(rows, schema):
    return pa.table([pa.array([row[n] for row in rows], kind) for n, kind in enumerate(schema.types)], schema=schema)


def tables_of(schema):
    return st.lists(st.tuples(*map(values, schema.types)), max_size=6).map(lambda rows: table_of(rows, schema))


tables = schemas.flatmap(tables_of)
