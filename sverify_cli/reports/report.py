"""What a report says, whatever its format."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Protocol, Self

import pyarrow as pa

from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.buffers import Mask
from sverify_cli.rows.stream import Stream
from sverify_cli.values.render import as_text, for_people

REMOVED, UPDATED, ADDED = "-", "~", "+"


class Pairs(Protocol):
    """A change in which rows may be paired by key, as `diff.pairing` makes it."""

    @property
    def deletes(self) -> Bag: ...
    @property
    def inserts(self) -> Bag: ...
    @property
    def before(self) -> pa.Table: ...
    @property
    def after(self) -> pa.Table: ...
    @property
    def changed(self) -> Mask: ...
    @property
    def key(self) -> list[str]: ...


@dataclass(frozen=True)
class Report(Stream):
    """Rows, with what is said above them."""

    title: str = ""
    summary: str = ""
    """Our own words. Users' text goes in the other fields, which every format defuses."""
    details: Mapping[str, str] = field(default_factory=dict)
    """By label."""
    columns: Mapping[str, int] = field(default_factory=dict)
    """How many updates changed each column."""
    pairs: Pairs | None = None
    """The change, if the rows are its labelled ones."""
    shows_rows: bool = True

    @classmethod
    def of(cls, rows: Stream) -> Self:
        return rows if isinstance(rows, cls) else cls(rows.layout, rows.batches)

    def sections(self, limit: int | None) -> list["Section"]:
        """Each has at most `limit` rows at hand."""
        if not self.shows_rows:
            return []
        if self.pairs is None:
            return [Section.of_stream(self, limit)]
        # Updates lead, since they are what a reader cannot get from a count.
        return sorted(sections_of(self.pairs, limit), key=lambda section: section.sign != UPDATED)


@dataclass(frozen=True)
class Row:
    values: Sequence[str | None]
    was: Mapping[int, str | None] = field(default_factory=dict)
    """The earlier values of an update's changed cells, by the column's number."""


@dataclass(frozen=True)
class Section:
    """The first rows of one kind, as text."""

    sign: str
    """Empty for rows that are no change."""
    schema: pa.Schema
    rows: list[Row]
    total: int
    key: Sequence[str] = ()

    @classmethod
    def of_stream(cls, rows: Stream, limit: int | None) -> Self:
        """Only the rows that will be shown are kept. The rest are counted."""
        kept, total = [], 0
        for batch in rows.batches:
            kept += [batch] if limit is None or total < limit else []
            total += batch.num_rows
        return cls("", rows.schema, first_rows(MemoryBag(pa.Table.from_batches(kept, rows.schema)), limit), total)

    @property
    def heading(self) -> str:
        kind = {REMOVED: " removed", UPDATED: " updated", ADDED: " added"}.get(self.sign, "")
        return f"{self.total:,} row{'s' * (self.total != 1)}{kind}"

    def telling_columns(self) -> list[int]:
        """The key's columns, then the others; of updates, only those that changed in a row at hand."""
        key = [self.schema.names.index(name) for name in self.key]
        others = {number for row in self.rows for number in row.was} or range(len(self.schema))
        return [*key, *sorted(set(others) - set(key))]


def sections_of(pairs: Pairs, limit: int | None) -> Iterator[Section]:
    """Removed, updated and added rows, where there are any."""
    before, after = (first_rows(MemoryBag(table), limit) for table in (pairs.before, pairs.after))
    changed = pairs.changed[:limit].tolist()
    updates = [
        Row(new.values, dict(compress(enumerate(old.values), cells)))
        for old, new, cells in zip(before, after, changed, strict=True)
    ]
    for sign, rows, total in (
        (REMOVED, first_rows(pairs.deletes, limit), len(pairs.deletes)),
        (UPDATED, updates, len(pairs.after)),
        (ADDED, first_rows(pairs.inserts, limit), len(pairs.inserts)),
    ):
        if total:
            yield Section(sign, pairs.inserts.schema, rows, total, pairs.key)


def first_rows(rows: Bag, limit: int | None, columns: Sequence[str] | None = None) -> list[Row]:
    batches = (rows if limit is None else rows.head(limit)).batches(columns)
    texts = ([for_people(column, as_text) for column in batch.columns] for batch in batches)
    return [Row(values) for columns in texts for values in zip(*columns, strict=True)]
