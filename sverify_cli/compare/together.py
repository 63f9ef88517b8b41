"""Two files typed together, so that a column has one type in both and only its values can differ.

Each file is first read by itself, in its own dialect. Where they then disagree on a column's type, a file is read
again as a delivery to a table of the other's type would be. That is why 1.50 stays 1.50 in a column that turns out to
be text. What one file shows of its spelling settles the other, as an earlier delivery would.

Of two large files that are written alike, the second is parsed only where its lines differ.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from sverify_cli.compare.difference import Recast, common_schema, followed_by, recast
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Grid
from sverify_cli.formats.line_scan import LineMatch, NotByLines, hash_lines, worth_matching
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.target import Target
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.rows import bag
from sverify_cli.rows.bag import Bag, MemoryBag, held, projected
from sverify_cli.rows.buffers import GONE, all_but
from sverify_cli.rows.change import repeated_rows
from sverify_cli.rows.types import ConversionError, find_column, is_number, require_columns
from sverify_cli.values.convert import through_text
from sverify_cli.values.numbers import decimal_places
from sverify_cli.values.readings import DECIMAL_DIGITS
from sverify_cli.values.render import as_text

_NARROW_FLOATS = (pa.float16(), pa.float32())


class File:
    """One of the two. `of_parser` is what its parser finds."""

    def __init__(self, grid: Grid, options: ReadOptions, of_parser: Findings, key: Sequence[str]) -> None:
        self.grid, self.given, self.of_parser, self.key = grid, options, of_parser, key
        self._wanted: dict[str, pa.DataType] = {}
        self._learned: Mapping[str, Any] | None = None

    def open(self, settled_by: "File | None" = None) -> Self:
        if settled_by:
            self._learned = settled_by.findings.learned
        options = self.given if self._learned is None else self.given.over(self._learned)
        self.findings: Findings = Findings(self.of_parser.bad_row_advice)
        """Of the last reading alone. What an earlier one said of a column's type may no longer hold."""
        target = Target(pa.schema(self._wanted) if self._wanted else None, may_change=True, key=self.key)
        self.reader = TypedRows(self.grid, target, options, self.findings, may_defer=True)
        return self

    def read(self) -> None:
        rows = self.reader.feed(held)
        self.rows = _in_schema(rows, projected(rows.schema, self.grid.names))

    @property
    def is_silent(self) -> bool:
        """Whether there is nothing to say of the file so far."""
        return self.findings.is_silent and self.of_parser.is_silent

    def type_of(self, name: str) -> pa.DataType:
        return self.rows.schema.field(name).type

    def infers(self, name: str) -> bool:
        return name in self.grid.names and self.grid.field(name) is None

    def try_types(self, types: Mapping[str, pa.DataType]) -> None:
        """A column whose cells do not fit keeps its own type."""
        if fresh := {name: kind for name, kind in types.items() if self.infers(name) and kind != self.type_of(name)}:
            self._wanted |= fresh
            self.open().read()


def ignoring(options: ReadOptions, grid: Grid, ignored: Sequence[str]) -> ReadOptions:
    """Columns that are not compared stay text, so that nothing in them can be refused."""
    texts = (name for name in ignored if find_column(name, grid.names) and grid.field(name) is None)
    return replace(options, types={**dict.fromkeys(texts, "string"), **options.types})


def typed_together(old: File, new: File, ignore: Sequence[str]) -> tuple[Bag, Bag, Bag | None]:
    """Both files' rows, perhaps less some that they share, which then come third.

    Types still differ only where a file brings its own, and in the columns to `ignore`.
    """
    ignored = require_columns(ignore, list(dict.fromkeys([*new.grid.names, *old.grid.names])), "--ignore")
    for file in (files := (old, new)):
        file.given = ignoring(file.given, file.grid, ignored)
    old.open().read()
    new.open(settled_by=old)
    if old.given == new.given and (parts := by_lines(old, new, ignored)):
        return parts
    new.read()
    shared = [name for name in new.grid.names if name in old.grid.names and name not in ignored]

    def disputed() -> list[str]:
        return [name for name in shared if old.type_of(name) != new.type_of(name)]

    both_ways = files, (new, old)
    if old.reader.undecided and new.findings.learned:
        old.open(settled_by=new).read()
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
    return old.rows, new.rows, None


def by_lines(old: File, new: File, ignored: Sequence[str]) -> tuple[Bag, Bag, Bag] | None:
    """What `typed_together` gives, with no line of `new` parsed that `old` has. None if `new` must be read whole."""
    before, lines, rows = old.grid.lines, worth_matching(new.reader), old.rows
    if not (before and lines and rows and old.is_silent and before.stand_alone() and new.reader.reads_as(old.reader)):
        return None

    def require_few(count: int) -> None:
        """So many rows must be the smaller part of the file, and fit in memory."""
        if count / len(match.origins) > min(0.5, bag.MOST_BYTES_HELD / new.grid.extent):
            raise NotByLines

    with new.findings.on_trial(), new.of_parser.on_trial(), suppress(NotByLines):
        match = LineMatch(new.reader, lines, hash_lines(before, len(rows)))
        require_few(len(match.fresh))
        fresh, names = match.fresh_rows(), [name for name in rows.schema.names if name not in ignored]
        if not (new.is_silent and names):
            raise NotByLines
        # A matched row stays if another row has its key. The key may then repeat, which `diff` must say; or the rows
        # are equal but spelled differently, and which of them is shown must not depend on their lines.
        both = followed_by(rows, fresh)
        stays = np.zeros(len(both) + 1, np.bool_)  # The spare one at the end is what GONE indexes.
        stays[repeated_rows(both, require_columns(new.key, names, "--key") or names)] = stays[GONE] = True
        is_kept = stays[match.origins]
        is_own = all_but(match.origins[~is_kept], len(rows))
        old_rest, origins = np.flatnonzero(is_own), match.origins[is_kept]
        require_few(max(len(old_rest), len(origins)))
        own, is_fresh = rows.select(old_rest).table().combine_chunks(), origins == GONE
        slots = np.where(is_fresh, len(own) + np.cumsum(is_fresh) - 1, np.searchsorted(old_rest, origins))
        new_rest = fresh if is_fresh.all() else MemoryBag(pa.concat_tables([own, fresh.table()]).take(slots))
        return MemoryBag(own), new_rest, Bag.select(rows, np.flatnonzero(~is_own))  # A MemoryBag's own would copy.
    return None


def _require_spelled_alike(name: str, files: tuple[File, File]) -> None:
    """A column that has several readings is compared as text, which is fair only beside text of the same form."""
    if refusals := [file.reader.undecided[name] for file in files if name in file.reader.undecided]:
        forms = {frozenset(re.findall(r"[^\w\s]", refusal.example)) for refusal in refusals}
        if len(forms) > 1 or any(file.type_of(name) != pa.string() for file in files):
            raise refusals[0]


def _is_worth_trying(own: pa.DataType, other: pa.DataType) -> bool:
    """Numbers are cast, since 1.500 would be in doubt if read as a whole one. Only a narrow float needs their text."""
    if is_number(own) and is_number(other):
        return other in _NARROW_FLOATS
    return bool(other != pa.string())


def _is_decimal_beside_float(name: str, files: tuple[File, File]) -> bool:
    kinds = [file.type_of(name) for file in files if file.infers(name)]
    return pa.float64() in kinds and any(map(pa.types.is_decimal, kinds))


def _holding_both(name: str, files: tuple[File, File]) -> pa.DataType:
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
