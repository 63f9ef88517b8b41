"""Functions that DataFusion lacks: those of sverify's stored checks, and arithmetic that stays exact."""

from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datafusion import ScalarUDF, udf

from sverify_cli.rows.buffers import as_mask
from sverify_cli.rows.types import SIMPLE_TYPES
from sverify_cli.sql.canonical import canonical_array

CHECKED = "sverify_checked_"
IN_ZONE = "sverify_make_timestamptz_in_zone"
WHOLE_DAY = "sverify_whole_day"


def _make_timestamp(*parts: pa.Array) -> pa.Array:
    absent = np.logical_or.reduce([as_mask(part.is_null()) for part in parts])
    year, month, day, hour, minute, second = (part.fill_null(1).to_numpy() for part in parts)
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    days = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    ranges = ((year, 1, 10_000), (month, 1, 13), (hour, 0, 24), (minute, 0, 60), (second, 0, 60))
    in_range = np.logical_and.reduce([(low <= part) & (part < high) for part, low, high in ranges])
    if not (absent | (in_range & (days.astype("datetime64[M]") == months))).all():
        raise ValueError("make_timestamp: a field is out of range")
    microseconds = (hour * 60 + minute) * 60_000_000 + np.rint(second * 1e6).astype(np.int64)
    return pa.array(days + microseconds.astype("timedelta64[us]"), pa.timestamp("us"), mask=absent)


def _make_timestamptz(*parts: pa.Array) -> pa.Array:
    """In UTC, unless a last argument names a zone."""
    local = _make_timestamp(*parts[:6])
    result = local.view(pa.timestamp("us", "UTC"))
    for zone in parts[6].unique().to_pylist() if parts[6:] else ():
        in_zone = pc.equal(parts[6], zone) if zone else parts[6].is_null()
        instants = (
            pc.assume_timezone(local.filter(in_zone), zone).view(result.type)
            if zone
            else pa.nulls(in_zone.true_count, result.type)
        )
        result = pc.replace_with_mask(result, in_zone.fill_null(False), instants)
    return result


def _checked(operation: str, kind: pa.DataType, left: pa.Array, right: pa.Array) -> pa.Array:
    try:
        return getattr(pc, f"{operation}_checked")(left, right)
    except pa.ArrowInvalid:
        wider = "DECIMAL(38,0)" if kind == pa.int64() else "BIGINT"
        raise ValueError(f"a result is beyond the range of {kind}. CAST the operands to {wider}.") from None


def _whole_day(moments: pa.Array) -> pa.Array:
    days = moments.cast(pa.date32())
    if pc.any(pc.not_equal(days.cast(moments.type), moments)).as_py():
        raise ValueError("a date would lose the hours that are added to it. CAST it to TIMESTAMP first.")
    return days


def checked_name(operation: str, kind: pa.DataType) -> str:
    return f"{CHECKED}{operation}_{kind}"


def canonical_name(kind: pa.DataType) -> str:
    return f"sverify_canonical_{kind}"


@cache
def extra_functions() -> list[ScalarUDF]:
    moment, zoned = [*[pa.int64()] * 5, pa.float64()], pa.timestamp("us", "UTC")
    integers = [kind for kind in SIMPLE_TYPES.values() if pa.types.is_integer(kind)]
    return [
        udf(lambda values: pc.is_nan(values), [pa.float64()], pa.bool_(), "immutable", "is_nan"),
        udf(lambda values: pc.is_inf(values), [pa.float64()], pa.bool_(), "immutable", "is_inf"),
        udf(_make_timestamp, moment, pa.timestamp("us"), "immutable", "make_timestamp"),
        udf(_make_timestamptz, moment, zoned, "immutable", "make_timestamptz"),
        udf(_make_timestamptz, [*moment, pa.string()], zoned, "immutable", IN_ZONE),
        udf(_whole_day, [pa.timestamp("ns")], pa.date32(), "immutable", WHOLE_DAY),
        *(
            udf(partial(canonical_array, kind=kind), [kind], kind, "immutable", canonical_name(kind))
            for kind in (pa.float32(), pa.float64())
        ),
        *(
            udf(partial(_checked, operation, kind), [kind, kind], kind, "immutable", checked_name(operation, kind))
            for operation in ("add", "subtract", "multiply")
            for kind in integers
        ),
    ]
