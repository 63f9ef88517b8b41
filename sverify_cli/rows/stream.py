"""Rows on their way in, seen once."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Protocol, Self, TypeVar

import pyarrow as pa

from sverify_cli.parallel import ordered_map
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rows.hashes import Hashes, joined, row_hashes
from sverify_cli.rows.layout import bounded, plain_batch, with_categories
from sverify_cli.rows.types import plain_schema

Result = TypeVar("Result")
Hashed = tuple[pa.RecordBatch, Hashes]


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
