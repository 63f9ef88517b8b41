"""What Spark and pandas put into Parquet that a plain reader gets wrong."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import UnreadableInput
from sverify_cli.locations.seekable import SeekableFile
from sverify_cli.rows.buffers import elements, is_nested
from sverify_cli.rows.types import checked_cast

if TYPE_CHECKING:
    import pyarrow.parquet as pq

_MONTHS_IN = {"M": 1, "Q-DEC": 3, "Y-DEC": 12, "A-DEC": 12}


def open_parquet(file: SeekableFile) -> "pq.ParquetFile":
    """Spark's INT96 timestamps are read in nanoseconds, unless one lies beyond those, as 9999-12-31 does."""
    import pyarrow.parquet as pq

    opened = partial(pq.ParquetFile, file.as_arrow_file(), pre_buffer=False, page_checksum_verification=True)
    fine = opened()
    if not (paths := int96_columns(fine)):
        return fine
    coarse = opened(coerce_int96_timestamp_unit="us")
    overflows = has_nanoseconds = False
    for nanoseconds, microseconds in zip(_instants(fine, paths), _instants(coarse, paths), strict=True):
        overflows |= bool((nanoseconds // 1000 != microseconds).any())
        has_nanoseconds |= bool((microseconds * 1000 != nanoseconds).any())  # Both overflow alike.
    if overflows and has_nanoseconds:
        raise UnreadableInput(
            f"{file.label} has timestamps with nanoseconds, and others outside the years 1678 to 2261: no type holds "
            "both.",
            hint="Write it with microseconds.",
        )
    return coarse if overflows else fine


def int96_columns(file: "pq.ParquetFile") -> list[str]:
    columns = map(file.schema.column, range(file.metadata.num_columns))
    return [column.path for column in columns if column.physical_type == "INT96"]


def _instants(file: "pq.ParquetFile", paths: list[str]) -> Iterator[np.ndarray]:
    def leaves(array: pa.Array) -> Iterator[np.ndarray]:
        if pa.types.is_timestamp(array.type):
            yield array.view(pa.int64()).fill_null(0).to_numpy()
        elif is_nested(array.type):
            for child in array.flatten() if pa.types.is_struct(array.type) else [elements(array)[1]]:
                yield from leaves(child)

    return (leaf for batch in file.iter_batches(columns=paths) for column in batch.columns for leaf in leaves(column))


@dataclass(frozen=True)
class RangeIndex:
    """pandas keeps an evenly rising index as three numbers in the metadata, even if it has a name."""

    name: str
    values: range

    @classmethod
    def of(cls, layout: pa.Schema, rows: int) -> "RangeIndex | None":
        try:
            (index,) = json.loads((layout.metadata or {})[b"pandas"])["index_columns"]
            name, values = index["name"], range(index["start"], index["stop"], index["step"])
        except (KeyError, TypeError, ValueError):
            return None
        # Another tool may have filtered the rows and kept the metadata.
        is_column = isinstance(name, str) and name and name not in layout.names and len(values) == rows
        return cls(name, values) if is_column else None

    def added_to(self, layout: pa.Schema) -> pa.Schema:
        """The metadata goes, or pandas would number the rows anew in whatever order they come to have."""
        metadata = {key: value for key, value in layout.metadata.items() if key != b"pandas"}
        return layout.append(pa.field(self.name, pa.int64())).with_metadata(metadata)

    def column(self, start: int, count: int) -> pa.Array:
        some = self.values[start : start + count]
        return pa.array(np.arange(some.start, some.stop, some.step, dtype=np.int64))


def period_of(field: pa.Field) -> str | None:
    """The frequency of a column of pandas periods, which holds counts since 1970."""
    if getattr(field.type, "extension_name", None) == "pandas.period":
        return str(field.type.freq)
    metadata = field.metadata or {}
    if metadata.get(b"ARROW:extension:name") != b"pandas.period" or field.type != pa.int64():
        return None
    settings: bytes = metadata.get(b"ARROW:extension:metadata", b"")
    return settings.decode(errors="replace").rpartition(":")[2].strip(' "}')


def has_first_days(frequency: str) -> bool:
    return frequency == "D" or frequency in _MONTHS_IN


def first_days(counts: pa.Array, frequency: str) -> pa.Array:
    counts = pc.if_else(pc.equal(counts, np.iinfo(np.int64).min), None, counts)  # NaT
    if frequency != "D":
        months = (counts.fill_null(0).to_numpy() * _MONTHS_IN[frequency]).astype("datetime64[M]")
        counts = pc.if_else(counts.is_valid(), months.astype("datetime64[D]").astype(np.int64), None)
    return checked_cast(counts, pa.int32()).view(pa.date32())
