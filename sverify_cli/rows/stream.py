"""Rows on their way in, seen once, and keeping them so that they can be read again."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from tempfile import TemporaryFile
from typing import Protocol, Self, TypeVar

import pyarrow as pa

from sverify_cli.events import progress
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.bag import Bag, Columns, MemoryBag, projected
from sverify_cli.rows.hashes import Hashes, joined, row_hashes
from sverify_cli.rows.layout import bounded, plain_batch, with_categories
from sverify_cli.rows.types import plain_schema

Result = TypeVar("Result")
Hashed = tuple[pa.RecordBatch, Hashes]
MOST_BYTES_HELD = 192 << 20


def with_hashes(batch: pa.RecordBatch) -> Hashed:
    return batch, joined(map(row_hashes, bounded([batch])))


def started(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Read the first batch now. That checks a stored file, so damage stops a command before any byte goes out."""
    remaining = iter(batches)
    return chain(list(islice(remaining, 1)), remaining)


class Rows(Protocol):
    def feed(self, consume: Callable[["Stream"], Result]) -> Result:
        """Hand the rows to `consume`. It may be interrupted and called again, when types were guessed wrong."""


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
