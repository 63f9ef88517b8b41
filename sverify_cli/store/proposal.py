"""Rows that may become a table's next version. Every write makes a proposal, has it checked, and stages it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from sverify_cli.rows.bag import Bag
from sverify_cli.rows.change import Change
from sverify_cli.rows.hashes import HASH
from sverify_cli.rows.index import HashIndex
from sverify_cli.rows.layout import bounded, relaxed
from sverify_cli.rows.placement import is_canonical
from sverify_cli.rows.stream import Stream
from sverify_cli.rows.types import named_types
from sverify_cli.store.data_files import layout_of, stored_layout
from sverify_cli.store.entry import DRAFT, Contents, DataFile, Entry

Batches = Iterable[pa.RecordBatch]
Footer = Mapping[bytes, bytes] | None
Written = tuple[DataFile, Bag]
Write = Callable[[pa.Schema, Batches, Footer], Written]
"""Makes a file that belongs to no version until an entry names it."""


@dataclass(frozen=True)
class Staged:
    """Rows that are written but belong to no version yet."""

    contents: Contents
    rows: Bag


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


def written_and_hashed(stream: Stream, write: Write) -> Staged:
    """Both in one pass."""
    survey, hashes = _Survey(stream.layout), bytearray()

    def hashed_batches() -> Iterator[pa.RecordBatch]:
        for batch, batch_hashes in stream.hashed():
            hashes.extend(batch_hashes.data)
            survey.watch(batch)
            yield from bounded([batch])

    file, rows = write(stream.schema, hashed_batches(), None)
    pa.default_memory_pool().release_unused()  # Sorting is the peak of memory.
    rows.index = HashIndex.of(np.frombuffer(hashes, HASH))
    return Staged(survey.contents(rows, file), rows)


def described(rows: Bag, new_rows: Bag, layout: pa.Schema, *, is_canonical: bool) -> Contents:
    """Of rows that are in no one file. `layout` and `is_canonical` hold for all but `new_rows`."""
    survey = _Survey(layout, is_canonical)
    for batch in new_rows.batches():
        survey.watch(batch)
    return survey.contents(rows, DataFile(DRAFT, size=0, sha256="", rows=len(rows)))


@dataclass(frozen=True)
class Proposal:
    contents: Contents
    """What an entry would say of the rows. Which files it names is settled when the proposal is staged."""
    rows: Bag
    before: Bag | None
    """The current rows. None if there are none, or none that can be read."""
    change: Change
    """The net change between the two."""
    form: Literal["whole", "patched", "stored"] = "whole"
    """`rows` stand by themselves, or are `before` with at most one more patch, or are the files of an older version."""
    around_commit: Callable[[Contents], AbstractContextManager[object]] = nullcontext
    """Given the contents as they are stored, and entered while the entry is written. For keeping a cache up to date."""

    @classmethod
    def of_change(cls, head: Entry, before: Bag, change: Change) -> Self:
        """The current rows without those that a net change deletes, and followed by those that it inserts."""
        if not change:
            return cls(head.contents, before, before, change, "patched")
        rows = change.applied_to(before)
        contents = described(rows, change.inserts, layout_of(head.contents), is_canonical=head.contents.is_canonical)
        return cls(contents, rows, before, change, "patched")

    @classmethod
    def of_rows(cls, staged: Staged, before: Bag | None, change: Change) -> Self:
        return cls(staged.contents, staged.rows, before, change)

    def in_stored_order(self, head: Entry) -> Self:
        """The same bag, with the rows that stay in their present order and form, and the new ones after them."""
        assert self.before is not None
        contents = replace(self.contents, is_canonical=self.contents.is_canonical and head.contents.is_canonical)
        return replace(self, contents=contents, rows=self.change.applied_to(self.before), form="patched")
