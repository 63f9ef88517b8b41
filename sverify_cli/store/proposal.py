"""Rows that may become a table's next version. Every write makes one of these, has it checked, and stages it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Literal, Self

from sverify_cli.rows.bag import Bag
from sverify_cli.rows.change import Change
from sverify_cli.store.entry import Contents, Entry
from sverify_cli.store.layouts import layout_of
from sverify_cli.store.staging import Staged, described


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
