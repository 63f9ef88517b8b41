"""Two files typed together, so that a column has one type in both and only its values can differ.

Each file is first read by itself, in its own dialect. Where they then disagree on a column's type, a file is read
again as a delivery to a table of the other's type would be. That is why 1.50 stays 1.50 in a column that turns out to
be text.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from sverify_cli.compare.advice import SideFindings
from sverify_cli.compare.difference import Recast, common_schema, recast
from sverify_cli.compare.matching import Reader, matched_file
from sverify_cli.errors import Refused, UnreadableInput
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Grid
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.spool import held
from sverify_cli.formats.target import Target
from sverify_cli.formats.typed_rows import TypedRows
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.conversion import ConversionError
from sverify_cli.rows.types import is_number, require_columns
from sverify_cli.values.cast import through_text
from sverify_cli.values.numbers import decimal_places
from sverify_cli.values.readings import DECIMAL_DIGITS
from sverify_cli.values.render import as_text

_NARROW_FLOATS = (pa.float16(), pa.float32())
Parsed = tuple[Grid, ReadOptions, Findings]
"""A file's cells, how they are to be read, and what its parser finds."""


class _File:
    def __init__(self, given: Parsed, earlier: "_File | None" = None) -> None:
        self.grid, self._options, self._of_parser = given
        self._wanted: dict[str, pa.DataType] = {}
        self._read(earlier if earlier and earlier._options == self._options else None)

    def _read(self, earlier: "_File | None" = None) -> None:
        self.findings = SideFindings()
        """Of the last reading alone. What an earlier one said of a column's type may no longer hold."""
        target = Target(pa.schema(self._wanted), may_change=True) if self._wanted else Target()
        self._reader = Reader(TypedRows(self.grid, target, self._options, self.findings), self._of_parser)
        rows = (earlier and matched_file(self._reader, earlier._reader, earlier.rows)) or self._reader.rows.feed(held)
        self.rows: Bag = _in_schema(rows, pa.schema([rows.schema.field(name) for name in self.grid.names]))

    def type_of(self, name: str) -> pa.DataType:
        return self.rows.schema.field(name).type

    def infers(self, name: str) -> bool:
        return name in self.grid.names and self.grid.field(name) is None

    def follow_decimal_commas(self, other: "_File") -> None:
        """1.500 means here what it does in a file of the same dialect, unless that would turn numbers into text."""
        theirs, ours = (file.findings.learned.get("had_decimal_commas") for file in (other, self))
        is_alike = self.grid.delimiter is not None and self.grid.delimiter == other.grid.delimiter
        if not (theirs and is_alike) or ours or self._options.decimal_comma:
            return
        before = self._options, self.rows, self.findings
        numbers = [each.name for each in self.rows.schema if is_number(each.type)]
        self._options = replace(self._options, decimal_comma=True)
        with suppress(UnreadableInput, Refused):
            self._read()
            if all(is_number(self.type_of(name)) for name in numbers):
                return
        self._options, self.rows, self.findings = before

    def try_types(self, types: Mapping[str, pa.DataType]) -> None:
        """A column whose cells do not fit keeps its own type."""
        if fresh := {name: kind for name, kind in types.items() if self.infers(name) and kind != self.type_of(name)}:
            self._wanted |= fresh
            self._read()


def typed_together(old_file: Parsed, new_file: Parsed, ignore: Sequence[str]) -> tuple[Bag, Bag]:
    """Types still differ only where a file brings its own, and in the columns to `ignore`."""
    files = old, new = (first := _File(old_file)), _File(new_file, first)
    ignored = require_columns(ignore, list(dict.fromkeys([*new.grid.names, *old.grid.names])), "--ignore")
    shared = [name for name in new.grid.names if name in old.grid.names and name not in ignored]

    def disputed() -> list[str]:
        return [name for name in shared if old.type_of(name) != new.type_of(name)]

    both_ways = files, (new, old)
    for one, other in both_ways:
        one.follow_decimal_commas(other)
    for one, other in both_ways:
        types = {name: other.type_of(name) for name in disputed()}
        one.try_types({name: kind for name, kind in types.items() if _is_worth_trying(one.type_of(name), kind)})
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
