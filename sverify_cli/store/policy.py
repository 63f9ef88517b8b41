"""The one storage policy: how much may lie on a snapshot before a new one is written."""

from collections.abc import Sequence
from math import isqrt

from sverify_cli.rows.change import fits_in_memory
from sverify_cli.store.entry import Contents

# Pending changes need no format 2, but every read loads and hashes them, so they are few and small.
MOST_PENDING_FILES = 8
PENDING_ROWS_FLOOR = 2000
# Patches are streamed. At this share of the table's rows, a read takes about half as long again as from a snapshot.
PATCHED_SHARE = 1 / 2
MOST_PATCHES = 32
_KEPT_CHANGE_SHARE = 1 / 8


def may_be_pending(before: Contents, changed: int) -> bool:
    rows = changed + sum(file.rows for file in before.pending)
    return not before.patches and len(before.pending) < MOST_PENDING_FILES and rows <= PENDING_ROWS_FLOOR


def may_be_patched(before: Contents, rows: int, inserted: int) -> bool:
    """Whether a version of so many rows, so many of them new, can rest on the snapshot of the one before."""
    entered = inserted + sum(file.rows - file.deletes for file in (*before.pending, *before.patches))
    left = before.snapshot.rows + entered - rows
    return most_patches(rows) > 0 and entered + left <= rows * PATCHED_SHARE


def most_patches(rows: int) -> int:
    """Every entry lists its patches, so for a small table a long list soon costs more than the rows."""
    return min(MOST_PATCHES, isqrt(rows) // 2)


def patches_left_unfolded(sizes: Sequence[int], rows: int) -> int:
    """Of too many patches, the first ones that each outweigh all later ones: so a row is seldom written again."""
    return next(
        number
        for number, size in enumerate(sizes)
        if size <= sum(sizes[number + 1 :]) or number + 1 == most_patches(rows)
    )


def is_worth_keeping(changed: int, after: Contents) -> bool:
    """Whether to store a change beside the snapshot that it led to, so that readers need not compare two tables."""
    is_small = changed <= max(PENDING_ROWS_FLOOR, after.rows * _KEPT_CHANGE_SHARE)
    return changed > 0 and is_small and fits_in_memory(changed, len(after.schema))
