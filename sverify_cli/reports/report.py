"""Rows on their way out, and what a report says of them, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from itertools import compress, takewhile
from operator import eq
from typing import IO, TYPE_CHECKING, Any, Self, get_args, get_origin
from unicodedata import normalize

import pyarrow as pa

from sverify_cli.errors import UsageError, listed
from sverify_cli.formats.catalog import FORMATS, WRITABLE, Format, by_extension, by_name
from sverify_cli.formats.options import WriteOptions
from sverify_cli.locations.locate import locate
from sverify_cli.locations.location import Location
from sverify_cli.rows.bag import Bag, MemoryBag, Stream, started
from sverify_cli.rows.layout import all_laid_out, bounded
from sverify_cli.values.render import as_text, for_people
from sverify_cli.words import FilePath, as_unicode, width_of

if TYPE_CHECKING:
    from sverify_cli.compare.pairing import PairedChange

REMOVED, UPDATED, ADDED = "-", "~", "+"
_JOINERS = "\u200c\u200d"  # Unseen, but part of ordinary words and emoji.
_UNSEEN = dict.fromkeys(map(ord, _JOINERS + "\ufe0e\ufe0f"))
_CONTEXT = 10
_MOMENTS = ("time", "as_of", "delivered", "refused_since")
_INPUTS = pa.list_(pa.struct({"name": pa.string(), "bytes": pa.int64(), "sha256": pa.string()}))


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
    pairs: "PairedChange | None" = None
    """The change, if the rows are its labelled ones."""
    shows_rows: bool = True
    total: int | None = None
    """How many rows there are, where that is known without reading them."""

    @classmethod
    def of(cls, rows: Stream) -> Self:
        return rows if isinstance(rows, cls) else cls(rows.layout, rows.batches)

    def sections(self, limit: int | None) -> list["Section"]:
        """Each has at most `limit` rows at hand."""
        if not self.shows_rows:
            return []
        if self.pairs is not None:  # Updates lead, since they are what a reader cannot get from a count.
            return sorted(sections_of(self.pairs, limit), key=lambda section: section.sign != UPDATED)
        kept, count = [], 0
        for batch in self.batches:
            if limit is None or count < limit:
                kept.append(batch)
            elif self.total is not None:
                break
            count += batch.num_rows
        rows = _first_rows(MemoryBag(pa.Table.from_batches(kept, self.schema)), limit)
        return [Section("", self.schema, rows, self.total or count)]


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

    @property
    def kind(self) -> str:
        return {REMOVED: "removed", UPDATED: "updated", ADDED: "added"}.get(self.sign, "")

    @property
    def heading(self) -> str:
        return f"{self.total:,} {'row' if self.total == 1 else 'rows'} {self.kind}".rstrip()

    def telling_columns(self) -> list[int]:
        """The key's columns, then the others; of updates, only those that changed in a row at hand."""
        key = [self.schema.names.index(name) for name in self.key]
        others = {number for row in self.rows for number in row.was} or range(len(self.schema))
        return [*key, *sorted(set(others) - set(key))]


def sections_of(pairs: "PairedChange", limit: int | None) -> Iterator[Section]:
    """Removed, updated and added rows, where there are any."""
    before, after = (_first_rows(MemoryBag(table), limit) for table in (pairs.before, pairs.after))
    changed = pairs.changed[:limit].tolist()
    updates = [
        Row(new.values, dict(compress(enumerate(old.values), cells)))
        for old, new, cells in zip(before, after, changed, strict=True)
    ]
    for sign, rows, total in (
        (REMOVED, _first_rows(pairs.deletes, limit), len(pairs.deletes)),
        (UPDATED, updates, len(pairs.after)),
        (ADDED, _first_rows(pairs.inserts, limit), len(pairs.inserts)),
    ):
        if total:
            yield Section(sign, pairs.inserts.schema, rows, total, pairs.key)


def _first_rows(rows: Bag, limit: int | None) -> list[Row]:
    batches = (rows if limit is None else rows.head(limit)).batches()
    texts = ([for_people(column, as_text) for column in batch.columns] for batch in batches)
    return [Row(values) for columns in texts for values in zip(*columns, strict=True)]


def delimited(value: str) -> str:
    """Quotes show what would otherwise be invisible, or pass for a NULL."""
    return f'"{value}"' if value in ("", "NULL") or value != value.strip() else value


def legible(value: str) -> str:
    """`delimited`, with what has no look of its own, such as a line end or a no-break space, as its escape."""
    text = delimited(value)
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() or each in _JOINERS else ascii(each)[1:-1] for each in text)


def contrasted(old: str | None, new: str | None, width: int | None = None) -> tuple[str | None, str | None]:
    """Both values of a changed cell: as escapes if they look alike, and less a common start that would fill `width`."""
    if not (old and new):
        return old, new
    if _look(old) == _look(new):
        old, new = (each.encode("unicode_escape").decode() for each in (old, new))
    same = sum(takewhile(bool, map(eq, old, new))) if width else 0
    if width and same > _CONTEXT and width_of(legible(old[: min(same, width)])) > width - _CONTEXT:
        return f"…{old[same - _CONTEXT :]}", f"…{new[same - _CONTEXT :]}"
    return old, new


def _look(value: str) -> str:
    """The same for an accent that is part of its letter and one that follows it."""
    return normalize("NFC", legible(value).translate(_UNSEEN))


class RowSet(ABC):
    """The rows that a command gives. They are read only when they are asked for.

    Members with an underscore are for this package, which prints them, and give its internal types.
    """

    title = ""
    """What a report of these rows is headed with."""
    _write_options = WriteOptions()
    """What a file of these rows must carry or allow for, beyond what the caller asks."""

    @abstractmethod
    def _stream(self) -> Stream:
        """One pass over the rows, in plain types."""

    def _report(self, *, for_people: bool) -> Report:
        """One pass over the rows, with what a report says of them. No program reads back one that is `for_people`."""
        rows = self._stream()
        return Report(rows.layout, rows.batches, title=self.title)

    def batches(self) -> pa.RecordBatchReader:
        """The rows, a batch at a time."""
        rows = self._stream()
        return pa.RecordBatchReader.from_batches(rows.layout, all_laid_out(rows.batches, rows.layout))

    @property
    def table(self) -> pa.Table:
        """All the rows, in memory."""
        return self.batches().read_all()

    def write(self, location: FilePath, *, format: str | None = None, null_as: str = "", excel: bool = False) -> None:
        """Write a file atomically, as `-o` does. Without `format`, its extension decides."""
        place = locate(location)
        kind = output_format(place, format, excel=excel)
        with place.replacing() as file:
            self._write_to(file, kind, null_as=null_as, excel=excel)

    def _write_to(self, sink: IO[bytes], kind: Format, *, null_as: str = "", excel: bool = False) -> None:
        """`write`, to a file that is open."""
        rows = self._report(for_people=kind.is_for_people) if kind.is_report else self._stream()
        options = replace(self._write_options, null_as=null_as, excel=excel)
        kind.write(replace(rows, batches=started(bounded(rows.batches))), sink, options)


def output_format(place: Location, name: str | None, among: Sequence[str] = WRITABLE, *, excel: bool = False) -> Format:
    """A stream that has no telling name gets the first of `among`."""
    kind = by_name(name, among, "--format") if name else by_extension(place.label, among)
    if kind is None and not place.is_stream:
        known = listed(extension for each in among for extension in FORMATS[each].extensions)
        raise UsageError(
            f"the name {place} does not tell the format.", hint=f"End it in one of {known}, or pass --format."
        )
    if place.label.lower().endswith(".xlsm") and not name:
        raise UsageError(
            f"Excel would not open {place}, since .xlsm is for workbooks with macros.", hint="End it in .xlsx."
        )
    kind = kind or FORMATS[among[0]]
    require_excel_fits(kind.name, excel=excel)
    return kind


def require_excel_fits(name: str, *, excel: bool) -> None:
    if excel and name not in ("csv", "tsv"):
        raise UsageError("--excel writes CSV.", hint="Leave out --format, and give -o a name that ends in .csv.")


@dataclass
class Records(RowSet):
    records: Sequence[object]
    kinds: Sequence[type]
    """Their dataclasses. A record that lacks a field has NULL there."""

    def _stream(self) -> Stream:
        annotations = {each.name: each.type for kind in reversed(self.kinds) for each in fields(kind)}
        names = dict.fromkeys(each.name for kind in self.kinds for each in fields(kind))
        columns = {name: [getattr(record, name, None) for record in self.records] for name in names}
        return Stream.of_table(pa.table({name: _column(name, annotations[name], columns[name]) for name in names}))


def _column(name: str, annotation: Any, values: list[Any]) -> pa.Array:
    """Types come from the annotations, so that a column of NULLs has the type that it has on other days."""
    if name in _MOMENTS:
        return pa.array([value and datetime.fromisoformat(value) for value in values], pa.timestamp("us", "UTC"))
    if name == "inputs":
        return pa.array(values, _INPUTS)
    if get_origin(annotation) is list:
        return pa.array(values, pa.list_(pa.string()))
    for python, arrow in ((bool, pa.bool_()), (int, pa.int64())):
        if python in (annotation, *get_args(annotation)):
            return pa.array(values, arrow)
    return pa.array([value and as_unicode(value) for value in values], pa.string())
