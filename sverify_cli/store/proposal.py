"""Rows that may become a table's next version, and how they are stored: as a patch, or as a new snapshot.

Every write makes a proposal, has it checked, and stages it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from math import isqrt
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from sverify_cli.errors import Damaged
from sverify_cli.events import notice
from sverify_cli.rows.bag import Bag, Stream
from sverify_cli.rows.change import Change, Patch, PatchedBag, fits_in_memory
from sverify_cli.rows.hashes import HASH
from sverify_cli.rows.index import HashIndex
from sverify_cli.rows.layout import bounded, relaxed
from sverify_cli.rows.placement import Placement, combined, is_canonical, placement_between
from sverify_cli.rows.types import named_types
from sverify_cli.store.data_files import layout_of, stored_layout, stored_placement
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


# Patches are streamed. At this share of the table's rows, a read takes about half as long again as from a snapshot.
PATCHED_SHARE = 1 / 2
MOST_PATCHES = 32
_KEPT_CHANGE_ROWS = 2000
_KEPT_CHANGE_SHARE = 1 / 8


@dataclass(frozen=True)
class Storage:
    contents: Contents
    change: DataFile | None = None
    index: HashIndex | None = None
    """That of the rows, if they were all hashed, which makes it worth keeping."""


def choose_storage(write: Write, old: Contents | None, proposal: Proposal) -> Storage:
    """Write the files that a proposal needs. `old` is what its rows come after."""
    contents, change_file = proposal.contents, None
    if proposal.form == "stored":
        return Storage(contents)
    if old and proposal.before is not None and old.schema == contents.schema:
        try:
            if storage := _as_patch(write, old, proposal.before, proposal):
                return storage
            if _is_worth_keeping(len(proposal.change), contents):
                change_file = _write_change(write, proposal.change)
        except Damaged as error:
            if proposal.form == "patched":
                raise
            notice(f"the previous version is damaged, but the new one does not need it: {error}")
    if proposal.form == "patched":
        compacted = written_and_hashed(Stream(layout_of(contents), proposal.rows.batches()), write)
        if compacted.contents.digest != contents.digest:
            raise AssertionError("compaction changed the digest")
        return Storage(compacted.contents, change_file, compacted.rows.index)
    if contents.snapshot.path == DRAFT:
        snapshot, _ = write(proposal.rows.schema, proposal.rows.batches(), None)
        contents = replace(contents, snapshot=snapshot)
    return Storage(contents, change_file, proposal.rows.index)


def may_be_patched(before: Contents, rows: int, inserted: int) -> bool:
    """Whether a version of so many rows, so many of them new, can rest on the snapshot of the one before."""
    entered = inserted + sum(file.rows - file.deletes for file in before.files[1:])
    left = before.snapshot.rows + entered - rows
    return _most_patches(rows) > 0 and entered + left <= rows * PATCHED_SHARE


def _most_patches(rows: int) -> int:
    """Every entry lists its patches, so for a small table a long list soon costs more than the rows."""
    return min(MOST_PATCHES, isqrt(rows) // 2)


def _is_worth_keeping(changed: int, after: Contents) -> bool:
    """Whether to store a change beside the snapshot that it led to, so that readers need not compare two tables."""
    is_small = changed <= max(_KEPT_CHANGE_ROWS, after.rows * _KEPT_CHANGE_SHARE)
    return changed > 0 and is_small and fits_in_memory(changed, len(after.schema))


def _as_patch(write: Write, old: Contents, before: Bag, proposal: Proposal) -> Storage | None:
    """None if the patch would be too large."""
    rows, change, index = proposal.rows, proposal.change, None
    if change and not may_be_patched(old, len(rows), len(change.inserts)):
        return None
    if proposal.form == "whole":
        are_canonical = old.is_canonical and proposal.contents.is_canonical
        if (placement := placement_between(before, rows, are_canonical=are_canonical)) is None:
            return None
        before.check()  # The new version will rest on these files.
        moves = Change(before.select(placement.removed), rows.select(placement.inserted))
        # Of equal rows, the patch must hold those very copies that its positions are about.
        change, index = moves if len(moves) == len(change) else change, rows.index
        rows = PatchedBag.of(before, Patch(moves.inserts, lambda: placement), len(rows)) if placement else before
    contents = replace(old, arrow_schema=proposal.contents.arrow_schema, is_canonical=proposal.contents.is_canonical)
    if rows is before:
        return Storage(contents)
    assert isinstance(rows, PatchedBag)
    if not may_be_patched(old, len(rows), len(rows.patches[-1].placement.inserted)):
        return None
    patches, change_file = _write_patch(write, old.patches, rows, change)
    return Storage(replace(proposal.contents, snapshot=old.snapshot, patches=patches), change_file, index)


def _write_patch(
    write: Write, earlier: Sequence[DataFile], rows: PatchedBag, change: Change
) -> tuple[tuple[DataFile, ...], DataFile | None]:
    """All patches of `rows`, and the change's file. That is the last patch too, unless rows moved or patches fold."""
    placements, kept = [patch.placement for patch in rows.patches], len(earlier)
    if kept >= _most_patches(len(rows)):
        kept = _left_unfolded(list(map(len, placements)), len(rows))
    placement, _ = combined(placements[kept:])
    if kept == len(placements) - 1 and len(placement) == len(change):
        patch = _write_change(write, change, placement)
        return (*earlier[:kept], patch), patch
    patch, _ = write(rows.schema, rows.batches_at(placement.inserted), stored_placement(placement))
    return (*earlier[:kept], patch), _write_change(write, change) if change else None


def _left_unfolded(sizes: Sequence[int], rows: int) -> int:
    """How many patches stay when the rest are merged: those larger than all later ones, so few rows are rewritten."""
    return next(
        number
        for number, size in enumerate(sizes)
        if size <= sum(sizes[number + 1 :]) or number + 1 == _most_patches(rows)
    )


def _write_change(write: Write, change: Change, placement: Placement | None = None) -> DataFile:
    batches = chain(change.deletes.batches(), change.inserts.batches())
    file, _ = write(change.inserts.schema, batches, stored_placement(placement) if placement else None)
    return replace(file, deletes=len(change.deletes))
