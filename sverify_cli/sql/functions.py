"""Functions that stored checks use and DataFusion lacks."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datafusion import ScalarUDF, udf

from sverify_cli.rows.buffers import as_mask


def _is_nan(values: pa.Array) -> pa.Array:
    return pc.is_nan(values)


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


def extra_functions() -> list[ScalarUDF]:
    return [
        udf(_is_nan, [pa.float64()], pa.bool_(), "immutable", "is_nan"),
        udf(_make_timestamp, [*[pa.int64()] * 5, pa.float64()], pa.timestamp("us"), "immutable", "make_timestamp"),
    ]
