"""Taking in all the rows of a version: written and hashed, or recognised as mostly those of the version before."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sverify_cli.rows.bag import Bag
from sverify_cli.rows.change import MatchedRows
from sverify_cli.rows.hashes import HASH
from sverify_cli.rows.index import HashIndex
from sverify_cli.rows.layout import bounded, relaxed
from sverify_cli.rows.line_hashes import KnownLines
from sverify_cli.rows.ordering import is_canonical
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import named_types
from sverify_cli.store.entry import DRAFT, Contents, DataFile
from sverify_cli.store.layouts import stored_layout

_Writer = Callable[[pa.Schema, Iterable[pa.RecordBatch]], tuple[DataFile, Bag]]


@dataclass(frozen=True)
class Staged:
    """Rows that are written but belong to no version yet."""

    contents: Contents
    rows: Bag
    recognised: MatchedRows | None = None
    """In place of a file, for a delivery that was read only where it differs from the one before."""
    lines: KnownLines | None = None
    """With `recognised`, those of its rows."""


class _Survey:
    """What an entry says of its rows, gathered as they pass."""

    def __init__(self, layout: pa.Schema, is_canonical: bool = True) -> None:
        self._layout = layout
        self.is_canonical = is_canonical

    def watch(self, batch: pa.RecordBatch) -> None:
        self._layout = relaxed(self._layout, batch)
        self.is_canonical = self.is_canonical and is_canonical(batch)

    def contents(self, rows: Bag, file: DataFile) -> Contents:
        columns = [{"name": name, "type": kind} for name, kind in named_types(rows.schema).items()]
        layout = stored_layout(self._layout)
        return Contents(rows.digest, len(rows), columns, layout, file, is_canonical=self.is_canonical)


def written_and_hashed(stream: Stream, write: _Writer) -> Staged:
    """Both in one pass."""
    survey, hashes = _Survey(stream.layout), bytearray()

    def hashed_batches() -> Iterator[pa.RecordBatch]:
        for batch, batch_hashes in stream.hashed():
            hashes.extend(batch_hashes.data)
            survey.watch(batch)
            yield from bounded([batch])

    file, rows = write(stream.schema, hashed_batches())
    pa.default_memory_pool().release_unused()  # Sorting is the peak of memory.
    rows.index = HashIndex.of(np.frombuffer(hashes, HASH))
    return Staged(survey.contents(rows, file), rows)


def described(rows: Bag, new_rows: Bag, layout: pa.Schema, *, is_canonical: bool) -> Contents:
    """Of rows that are in no one file. `layout` and `is_canonical` hold for all but `new_rows`."""
    survey = _Survey(layout, is_canonical)
    for batch in new_rows.batches():
        survey.watch(batch)
    return survey.contents(rows, DataFile(DRAFT, size=0, sha256="", rows=len(rows)))


def unwritten(found: MatchedRows, lines: KnownLines, layout: pa.Schema, *, is_canonical: bool) -> Staged:
    contents = described(found.rows, found.change.inserts, layout, is_canonical=is_canonical)
    return Staged(contents, found.rows, found, lines)
