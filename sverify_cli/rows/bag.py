"""Rows in their two forms: a bag, which can be read again and again, and a stream, which passes once.

A bag is a table in which duplicates count and order does not. Its rows are produced lazily, in a fixed order.
"""

import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from tempfile import TemporaryFile
from typing import Self, TypeVar

import numpy as np
import pyarrow as pa

from sverify_cli.events import progress
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.hashes import Hashes, digest, joined, row_hashes
from sverify_cli.rows.index import HashIndex
from sverify_cli.rows.layout import bounded, plain_batch, with_categories
from sverify_cli.rows.types import plain_schema

Columns = Sequence[str] | None


class Bag(ABC):
    footer: Mapping[bytes, bytes] = {}
    """What a file says besides its rows."""

    def __init__(self, schema: pa.Schema, count: int) -> None:
        self.schema = schema
        self._count = count

    def __len__(self) -> int:
        return self._count

    @abstractmethod
    def batches(self, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        """The rows in order, in plain types."""

    def check(self) -> None:  # noqa: B027
        """Raise if the rows are stored, and damaged."""

    def with_dictionaries(self) -> "Bag":
        """The same rows for an SQL engine: text that is stored as a dictionary stays one, though that is not plain."""
        return self

    def batches_at(self, positions: Ints, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        """The rows at these ascending positions."""
        if not len(positions):
            return
        start = 0
        for batch in self.batches(columns):
            if len(here := within(positions, start, batch.num_rows)):
                yield batch if len(here) == batch.num_rows else batch.take(here)
            start += batch.num_rows
            if start > positions[-1]:
                return

    def hashes(self, columns: Columns = None) -> Hashes:
        """The hash of each row, or of some of its columns, in row order."""
        return joined(ordered_map(row_hashes, bounded(self.batches(columns))))

    @cached_property
    def index(self) -> HashIndex:
        return HashIndex.of(self.hashes())

    @cached_property
    def digest(self) -> str:
        return digest(self.schema, len(self), self.sorted_hashes())

    def sorted_hashes(self) -> Iterable[Hashes]:
        return [self.index.hashes]

    def select(self, positions: Ints) -> "Bag":
        """The bag of the rows at these ascending positions."""
        return self if len(positions) == len(self) else _Selection(self, positions)

    def head(self, count: int) -> "Bag":
        return self.select(np.arange(min(count, len(self))))

    def table(self, columns: Columns = None) -> pa.Table:
        return pa.Table.from_batches(self.batches(columns), projected(self.schema, columns))

    def loaded(self) -> "MemoryBag":
        return MemoryBag(self.table())

    def lacking(self, rows: "MemoryBag") -> "MemoryBag":
        """Those of `rows` that this bag has no copy left for."""
        return rows.select(rows.index.rows(~rows.index.matched(self.copies_of(rows.index))[0])) if rows else rows

    def positions_of(self, rows: "Bag") -> Ints:
        """Where the first copies of `rows` are, all of which this bag must hold."""
        if not rows:
            return np.empty(0, np.int64)
        copies = self.copies_of(rows.index)
        positions = copies.rows(rows.index.matched(copies)[1]).astype(np.int64)
        if len(positions) != len(rows):
            raise AssertionError("a change deletes a row that is not in the table")
        return positions

    def copies_of(self, rows: HashIndex) -> HashIndex:
        """A part of `index` with every copy of these rows, for a bag whose whole index takes work."""
        return self.index


class MemoryBag(Bag):
    """Rows in an Arrow table. It remembers their hashes, so that no row is hashed twice."""

    def __init__(self, table: pa.Table, hashes: Hashes | None = None) -> None:
        super().__init__(table.schema, table.num_rows)
        self._table = table
        self._hashes = hashes

    @classmethod
    def empty(cls, schema: pa.Schema) -> Self:
        return cls(pa.Table.from_batches([], schema))

    @classmethod
    def concat(cls, bags: Sequence["MemoryBag"]) -> "MemoryBag":
        filled = [bag for bag in bags if bag]
        if len(filled) < 2:
            return (filled or bags)[0]
        table = pa.concat_tables([bag._table for bag in filled]).combine_chunks()
        known = any(bag._hashes is not None for bag in filled)
        return cls(table, joined(bag.hashes() for bag in filled) if known else None)

    def batches(self, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        return bounded((self._table if columns is None else self._table.select(columns)).to_batches())

    def hashes(self, columns: Columns = None) -> Hashes:
        if columns is not None:
            return super().hashes(columns)
        if self._hashes is None:
            self._hashes = super().hashes()
        return self._hashes

    def select(self, positions: Ints) -> "MemoryBag":
        if len(positions) == len(self):
            return self
        table = pa.Table.from_batches(self.batches_at(positions), self.schema)
        return MemoryBag(table, None if self._hashes is None else self._hashes[positions])

    def loaded(self) -> Self:
        return self


class _Selection(Bag):
    def __init__(self, whole: Bag, positions: Ints) -> None:
        super().__init__(whole.schema, len(positions))
        self._whole = whole
        self._positions = positions

    def batches(self, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        return self._whole.batches_at(self._positions, columns)

    def batches_at(self, positions: Ints, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        return self._whole.batches_at(self._positions[positions], columns)

    def select(self, positions: Ints) -> Bag:
        return self._whole.select(self._positions[positions])


def within(positions: Ints, start: int, count: int) -> Ints:
    """Those of the ascending positions that fall in a span of rows, counted from its start."""
    low, high = np.searchsorted(positions, np.array([start, start + count], positions.dtype))
    return positions[low:high].astype(np.int64) - start


def projected(schema: pa.Schema, columns: Columns) -> pa.Schema:
    return schema if columns is None else pa.schema([schema.field(name) for name in columns])


Result = TypeVar("Result")
Hashed = tuple[pa.RecordBatch, Hashes]
MOST_BYTES_HELD = 192 << 20


def with_hashes(batch: pa.RecordBatch) -> Hashed:
    return batch, joined(map(row_hashes, bounded([batch])))


def started(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Read the first batch now. That checks a stored file, so damage stops a command before any byte goes out."""
    remaining = iter(batches)
    return chain(list(islice(remaining, 1)), remaining)


@dataclass(frozen=True)
class Stream:
    layout: pa.Schema
    """The schema as declared, which the rows are given back in."""
    batches: Iterable[pa.RecordBatch]
    """The rows, in plain types."""
    ready_hashed: Iterable[Hashed] | None = None
    """The same rows, from a producer whose own threads can hash them. A second pool would only compete with those."""

    @classmethod
    def of_arrow(cls, layout: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Self:
        schema = plain_schema(layout)
        return cls(layout, (plain_batch(batch, schema) for batch in bounded(batches)))

    @classmethod
    def of_table(cls, table: pa.Table) -> Self:
        batches = table.to_batches()
        return cls.of_arrow(with_categories(table.schema, next(iter(batches), None)), batches)

    @property
    def schema(self) -> pa.Schema:
        return plain_schema(self.layout)

    def feed(self, consume: Callable[["Stream"], Result]) -> Result:
        """As a file's `TypedRows` do, which call `consume` again if types were guessed wrong."""
        return consume(self)

    def hashed(self) -> Iterable[Hashed]:
        return self.ready_hashed or ordered_map(with_hashes, bounded(self.batches))

    def loaded(self) -> MemoryBag:
        return MemoryBag(pa.Table.from_batches(self.batches, self.schema))


class _Spooled(Bag):
    def __init__(self, file: pa.OSFile, schema: pa.Schema, count: int) -> None:
        super().__init__(schema, count)
        self._file = file

    def batches(self, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        names = projected(self.schema, columns).names
        options = pa.ipc.IpcReadOptions(included_fields=list(map(self.schema.get_field_index, names)))
        reader = pa.ipc.open_file(self._file, options=options)
        with progress("reading rows", reader.num_record_batches) as advance:
            for number in range(reader.num_record_batches):
                yield reader.get_batch(number).select(names)
                advance(1)


def spooled(stream: Stream) -> Bag:
    """The rows in a temporary file that goes when the bag does. Parquet would take several times as long to read."""
    count = 0
    with TemporaryFile() as file:
        with pa.ipc.new_file(file, stream.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
            for batch in bounded(stream.batches):
                writer.write_batch(batch)
                count += batch.num_rows
        file.flush()
        pa.default_memory_pool().release_unused()
        return _Spooled(pa.OSFile(os.dup(file.fileno())), stream.schema, count)


def held(stream: Stream) -> Bag:
    """The rows in memory if they are few enough, and otherwise spooled."""
    batches, first, size = iter(stream.batches), deque[pa.RecordBatch](), 0
    for batch in batches:
        first.append(batch)
        if (size := size + batch.get_total_buffer_size()) > MOST_BYTES_HELD:
            released = (first.popleft() for _ in range(len(first)))
            return spooled(Stream(stream.layout, chain(released, batches)))
    return Stream(stream.layout, first).loaded()
