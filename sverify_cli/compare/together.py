"""Two files typed together, so that a column has one type in both and only its values can differ.

Each file is first read by itself, in its own dialect. Where they then disagree on a column's type, a file is read
again as a delivery to a table of the other's type would be. That is why 1.50 stays 1.50 in a column that turns out to
be text. What one file shows of its spelling settles the other, as an earlier delivery would.

Of two large files that are written alike, the second is parsed only where its lines differ.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from sverify_cli.compare.difference import Recast, common_schema, recast
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Grid
from sverify_cli.formats.line_scan import LineMatch, NotByLines, hash_lines, worth_matching
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.target import Target
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.rows import stream
from sverify_cli.rows.bag import Bag, Columns, MemoryBag
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.change import Change
from sverify_cli.rows.keyed import possibly_repeated_rows
from sverify_cli.rows.placement import GONE, all_but
from sverify_cli.rows.stream import held
from sverify_cli.rows.types import ConversionError, find_column, is_number, require_columns
from sverify_cli.values.cast import through_text
from sverify_cli.values.numbers import decimal_places
from sverify_cli.values.readings import DECIMAL_DIGITS
from sverify_cli.values.render import as_text

_NARROW_FLOATS = (pa.float16(), pa.float32())
Parsed = tuple[Grid, ReadOptions, Findings]
"""A file's cells, how they are to be read, and what its parser finds."""


@dataclass(frozen=True)
class Reader:
    """One file's rows, and what its parser finds."""

    rows: TypedRows
    of_parser: Findings

    @property
    def is_silent(self) -> bool:
        """Whether there is nothing to say of the file so far."""
        return self.rows.findings.is_silent and self.of_parser.is_silent


class MatchedFile(Bag):
    """Rows of which most are an `earlier` bag's. The file is parsed whole only if they are all asked for."""

    def __init__(self, reader: TypedRows, earlier: Bag, origins: Ints, fresh: MemoryBag) -> None:
        """`origins` has for each row its position in `earlier`, or GONE if it is the next of `fresh`."""
        super().__init__(earlier.schema, len(origins))
        self.earlier, self._reader, self._origins, self._fresh = earlier, reader, origins, fresh

    @cached_property
    def _whole(self) -> Bag:
        return self._reader.feed(stream.held)

    def batches(self, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        return self._whole.batches(columns)

    def unmatched(self, key: Sequence[str]) -> tuple[Bag, Bag]:
        """`earlier` and these rows, without most of those that they share. Comparing what is left gives the same.

        A matched row stays if another row has its `key`. The key may then repeat, which `diff` must say; or the rows
        are equal but spelled differently, and which of them is shown must not depend on their lines.
        """
        old, fresh, origins = self.earlier, self._fresh, self._origins
        both = Change(MemoryBag.empty(self.schema), fresh).applied_to(old)
        stays = np.zeros(len(both) + 1, np.bool_)  # The spare one at the end is what GONE indexes.
        stays[possibly_repeated_rows(both, key)] = stays[GONE] = True
        is_kept = stays[origins]
        old_rest, new_rest = np.flatnonzero(all_but(origins[~is_kept], len(old))), origins[is_kept]
        if not _can_be_held(max(len(old_rest), len(new_rest)), len(self), self._reader.grid.extent):
            return old, self
        before = old.select(old_rest).table().combine_chunks()
        if len(new_rest) == len(fresh):
            return MemoryBag(before), fresh
        is_fresh = new_rest == GONE
        slots = np.where(is_fresh, len(before) + np.cumsum(is_fresh) - 1, np.searchsorted(old_rest, new_rest))
        return MemoryBag(before), MemoryBag(pa.concat_tables([before, fresh.table()]).take(slots))


def matched_file(new: Reader, old: Reader, old_rows: Bag) -> MatchedFile | None:
    """`old` has been read to its end. None if `new` must be too."""
    before, lines = old.rows.grid.lines, worth_matching(new.rows)
    if before is None or lines is None:
        return None
    if not (old_rows and old.is_silent and before.stand_alone() and new.rows.reads_as(old.rows)):
        return None
    with new.rows.findings.on_trial(), new.of_parser.on_trial(), suppress(NotByLines):
        match = LineMatch(new.rows, lines, hash_lines(before, len(old_rows)))
        if _can_be_held(len(match.fresh), len(match.origins), lines.end - lines.start):
            fresh = match.fresh_rows()
            return MatchedFile(new.rows, old_rows, match.origins, fresh) if new.is_silent else None
    return None


def without_matched_rows(old: Bag, new: Bag, key: Sequence[str]) -> tuple[Bag, Bag]:
    """Both sides of a comparison, less what their lines have shown them to share."""
    return new.unmatched(key) if isinstance(new, MatchedFile) and new.earlier is old else (old, new)


def _can_be_held(count: int, rows: int, size: int) -> bool:
    """Whether `count` rows, of a file with so many rows and bytes, are its smaller part and fit in memory."""
    return 2 * count <= rows and count * size <= rows * stream.MOST_BYTES_HELD


class _File:
    def __init__(
        self, given: Parsed, key: Sequence[str], ignored: Sequence[str], earlier: "_File | None" = None
    ) -> None:
        self.grid, options, self._of_parser = given
        self._given = ignoring(options, self.grid, ignored)
        self._key = key
        self._wanted: dict[str, pa.DataType] = {}
        self._options = self._given.over(earlier.findings.learned) if earlier else self._given
        self._read(earlier if earlier and earlier._given == self._given else None)

    def _read(self, earlier: "_File | None" = None) -> None:
        self.findings = Findings(self._of_parser.bad_row_advice)
        """Of the last reading alone. What an earlier one said of a column's type may no longer hold."""
        target = Target(pa.schema(self._wanted) if self._wanted else None, may_change=True, key=self._key)
        rows = TypedRows(self.grid, target, self._options, self.findings, may_defer=True)
        self._reader = Reader(rows, self._of_parser)
        bag = (earlier and matched_file(self._reader, earlier._reader, earlier.rows)) or rows.feed(held)
        self.rows: Bag = _in_schema(bag, pa.schema([bag.schema.field(name) for name in self.grid.names]))
        self.undecided = rows.undecided

    def type_of(self, name: str) -> pa.DataType:
        return self.rows.schema.field(name).type

    def infers(self, name: str) -> bool:
        return name in self.grid.names and self.grid.field(name) is None

    def learn_from(self, later: "_File") -> None:
        if self.undecided and later.findings.learned:
            self._options = self._given.over(later.findings.learned)
            self._read()

    def try_types(self, types: Mapping[str, pa.DataType]) -> None:
        """A column whose cells do not fit keeps its own type."""
        if fresh := {name: kind for name, kind in types.items() if self.infers(name) and kind != self.type_of(name)}:
            self._wanted |= fresh
            self._read()


def ignoring(options: ReadOptions, grid: Grid, ignored: Sequence[str]) -> ReadOptions:
    """Columns that are not compared stay text, so that nothing in them can be refused."""
    texts = (name for name in ignored if find_column(name, grid.names) and grid.field(name) is None)
    return replace(options, types={**dict.fromkeys(texts, "string"), **options.types})


def typed_together(old_file: Parsed, new_file: Parsed, key: Sequence[str], ignore: Sequence[str]) -> tuple[Bag, Bag]:
    """Types still differ only where a file brings its own, and in the columns to `ignore`."""
    ignored = require_columns(ignore, list(dict.fromkeys([*new_file[0].names, *old_file[0].names])), "--ignore")
    old = _File(old_file, key, ignored)
    files = old, (new := _File(new_file, key, ignored, old))
    shared = [name for name in new.grid.names if name in old.grid.names and name not in ignored]

    def disputed() -> list[str]:
        return [name for name in shared if old.type_of(name) != new.type_of(name)]

    both_ways = files, (new, old)
    old.learn_from(new)
    for one, other in both_ways:
        types = {name: other.type_of(name) for name in disputed()}
        one.try_types({name: kind for name, kind in types.items() if _is_worth_trying(one.type_of(name), kind)})
    for name in shared:
        _require_spelled_alike(name, files)
    common = common_schema(old.rows, new.rows)
    wider = {name: _holding_both(name, files) for name in disputed() if common.field(name).type == pa.string()}
    # A cast would take 0.10000000000000001 for the float 0.1, though it was read as a decimal to keep its digits.
    wider |= {
        name: kind
        for name in disputed()
        if _is_decimal_beside_float(name, files) and (kind := _holding_both(name, files)) != pa.string()
    }
    for file in files:
        file.try_types(wider)
        file.findings.tell(strict=False)
    # What is left can be cast: numbers, and structs with other fields.
    for one, other in both_ways:
        common = common_schema(one.rows, other.rows)
        # Text has no types, so numbers that need more room than the other file's type has are no change of type.
        cast = {n for n in disputed() if one.infers(n) or (other.infers(n) and is_number(common.field(n).type))}
        fields = [common.field(each.name) if each.name in cast else each for each in one.rows.schema]
        one.rows = _in_schema(one.rows, pa.schema(fields))
    return old.rows, new.rows


def _require_spelled_alike(name: str, files: tuple[_File, _File]) -> None:
    """A column that has several readings is compared as text, which is fair only beside text of the same form."""
    if refusals := [file.undecided[name] for file in files if name in file.undecided]:
        forms = {frozenset(re.findall(r"[^\w\s]", refusal.example)) for refusal in refusals}
        if len(forms) > 1 or any(file.type_of(name) != pa.string() for file in files):
            raise refusals[0]


def _is_worth_trying(own: pa.DataType, other: pa.DataType) -> bool:
    """Numbers are cast, since 1.500 would be in doubt if read as a whole one. Only a narrow float needs their text."""
    if is_number(own) and is_number(other):
        return other in _NARROW_FLOATS
    return bool(other != pa.string())


def _is_decimal_beside_float(name: str, files: tuple[_File, _File]) -> bool:
    kinds = [file.type_of(name) for file in files if file.infers(name)]
    return pa.float64() in kinds and any(map(pa.types.is_decimal, kinds))


def _holding_both(name: str, files: tuple[_File, _File]) -> pa.DataType:
    """Long whole numbers on one side and fractions on the other need a decimal. Anything else is text."""
    if not all(is_number(file.type_of(name)) for file in files):
        return pa.string()
    try:
        scale = max(decimal_places(as_text(batch.column(0))) for file in files for batch in file.rows.batches([name]))
    except ConversionError:
        return pa.string()
    return pa.decimal128(DECIMAL_DIGITS, scale) if 0 <= scale <= DECIMAL_DIGITS else pa.string()


def _in_schema(rows: Bag, schema: pa.Schema) -> Bag:
    if rows.schema == schema:
        return rows
    cast = Recast(rows, schema, _as_written)
    return cast.loaded() if isinstance(rows, MemoryBag) else cast


def _as_written(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """A float32 of 0.1 is the 0.1 of a text file, and not 0.10000000149011612."""
    return through_text(array, kind) if array.type in _NARROW_FLOATS and kind == pa.float64() else recast(array, kind)
