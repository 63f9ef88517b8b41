"""What Delta and Iceberg have in common: errors, exact types, and finding the files that hold deleted rows."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.compare.difference import Recast
from sverify_cli.errors import Refused, SverifyError
from sverify_cli.events import notice
from sverify_cli.locations.location import Location
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.buffers import Ints, as_mask, elements
from sverify_cli.rows.hashes import joined
from sverify_cli.rows.index import HashIndex
from sverify_cli.rows.types import ConversionError, is_nested, leaf_types, plain_schema, type_name, with_leaves
from sverify_cli.values.convert import exact_cast
from sverify_cli.values.render import Unrenderable

_MOST_ROWS_COMPARED = 10_000
_WIDER = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
}


@contextmanager
def library_errors(failure: Callable[[str], SverifyError], what: str) -> Iterator[None]:
    """Neither library has one class for its errors, and deltalake's panics are not even Exceptions."""
    try:
        yield
    except (SverifyError, MemoryError, KeyboardInterrupt, SystemExit, GeneratorExit):
        raise
    except BaseException as error:
        # Of an object store's answer only the code is kept, as the rest can repeat the request with its token.
        reason = re.sub(r"(<\?xml.*)?<Error>.*?<Code>(\w*).*", r"\2", " ".join(str(error).split()))
        reason = re.sub(r"\b(External|Parquet) error: |\x1b\[\d+m", "", reason)
        raise failure(f"{what}: {reason[:500].rstrip('.')}.") from None


def lost_race(place: Location) -> Refused:
    return Refused(f"another writer committed to {place} meanwhile.", "conflict", hint="Publish again.")


class LakeTypes(NamedTuple):
    """The types of one format. The libraries would cut nanoseconds and wrap unsigned integers, so we convert first."""

    system: str
    own: Mapping[pa.DataType, pa.DataType]
    """What it makes of some types, beyond what both formats do."""
    as_statistics: Callable[[pa.Array], object]
    """What its library does to the least and the greatest date of a file."""
    years: str

    def schema(self, rows: Bag, not_null: Sequence[str]) -> pa.Schema:
        """Refuses, by name, a column that the format cannot hold exactly."""
        fields = []
        for field in rows.schema:
            try:
                kind = with_leaves(field.type, self._leaf)
                has_dates = any(map(pa.types.is_temporal, leaf_types(kind)))
                for batch in rows.batches([field.name]) if has_dates or kind != field.type else ():
                    for dates in _dates_in(exact_cast(batch.column(0), kind)):
                        self.as_statistics(pa.array(pc.min_max(dates).values(), dates.type))
            except (ConversionError, Unrenderable, OverflowError):
                raise Refused(
                    f"{self.system} cannot hold column {field.name!r} ({type_name(field.type)}) exactly: it has no "
                    f"such type, no nanoseconds and no years {self.years}.",
                    f"{self.system.lower()}-cannot-hold",
                    hint="Publish a view that casts or drops the column.",
                ) from None
            fields.append(pa.field(field.name, kind, nullable=field.name not in not_null))
        return pa.schema(fields)

    def _leaf(self, kind: pa.DataType) -> pa.DataType:
        if kind in self.own:
            return self.own[kind]
        if pa.types.is_timestamp(kind):
            return pa.timestamp("us", "UTC" if kind.tz else None)
        if pa.types.is_decimal(kind):
            return pa.decimal128(min(kind.precision, 38), min(kind.scale, 38))
        if pa.types.is_time(kind) or pa.types.is_duration(kind) or kind == pa.null():
            raise ConversionError
        return _WIDER.get(kind, kind)


def _dates_in(array: pa.Array) -> Iterator[pa.Array]:
    if is_nested(array.type):
        for inner in array.flatten() if pa.types.is_struct(array.type) else [elements(array)[1]]:
            yield from _dates_in(inner)
    elif pa.types.is_temporal(array.type):
        yield array


def in_types(rows: Bag, schema: pa.Schema) -> Bag:
    """The same rows as the lake holds them, and so with the hashes that they have there."""
    return Recast(rows, plain_schema(schema), exact_cast)


class DataFile(NamedTuple):
    """What a table's metadata says of a file."""

    path: str
    size: int
    least: Mapping[str, pa.Scalar]
    greatest: Mapping[str, pa.Scalar]
    """By column. They stay in Arrow, as Python has no dates before the year 1."""

    def seems_to_hold_any(self, rows: pa.Table) -> bool:
        """Only a guess: writers cut long texts short in their statistics."""
        for is_inside, ends in ((pc.greater_equal, self.least), (pc.less_equal, self.greatest)):
            for name in set(ends).intersection(rows.column_names):
                rows = rows.filter(is_inside(rows[name], ends[name]).fill_null(True))
        return bool(rows.num_rows)


def has_bounds(field: pa.Field) -> bool:
    """Whether we look at its statistics. Its values are equal in Arrow just when their hashes are."""
    return any(is_kind(field.type) for is_kind in (pa.types.is_integer, pa.types.is_date, pa.types.is_string))


class Damaged(SverifyError):
    """A table's files do not hold the rows that were published."""


def tell_damaged(place: Location) -> None:
    notice(f"{place} has a data file that is missing, damaged or altered, so all of it is rewritten.")


class Removal:
    """A search for the rows to delete, which stops when it has them all. Statistics only say where to look first.

    Rows are matched by hash, copy for copy, as everywhere.
    """

    def __init__(self, files: Iterable[DataFile], deletes: Bag) -> None:
        ordered = [field.name for field in deletes.schema if has_bounds(field)]
        sample = deletes.head(_MOST_ROWS_COMPARED).table().select(ordered)
        self._files = sorted(files, key=lambda file: not file.seems_to_hold_any(sample))
        self._deletes, self._filter = deletes, None
        """If few rows are deleted, a column and their values in it. Only rows with one of those are hashed."""
        if ordered and len(sample) == len(deletes):
            self._filter = max(((name, sample[name].unique()) for name in ordered), key=lambda each: len(each[1]))
        self.touched: list[DataFile] = []

    def survivors(self, read: Callable[[DataFile], Bag]) -> Iterator[pa.RecordBatch]:
        """Search, and yield the other rows of each file that holds a deleted one. Raises `Damaged`."""
        missing = self._deletes.index
        for file in self._files:
            if not missing:
                return
            suspects = self._suspects(rows := read(file))
            index = rows.select(suspects).index
            deleted, found = index.matched(missing)
            if found.any():
                missing = HashIndex(missing.hashes[~found], missing.positions[~found])
                self.touched.append(file)
                yield from rows.batches_at(np.delete(np.arange(len(rows)), suspects[index.rows(deleted)]))
        if missing:
            raise Damaged("some rows to delete are in no file.")

    def _suspects(self, rows: Bag) -> Ints:
        if self._filter is None:
            return np.arange(len(rows))
        name, values = self._filter
        marks = (as_mask(pc.is_in(batch[0], values)) for batch in rows.batches([name]))
        return np.flatnonzero(joined(marks, np.dtype(bool)))
