"""The one path from a parsed file to typed rows.

Types depend on every row, yet one pass is usually enough: they are chosen on the first block and checked on each
later one. If a block does not fit, the rest of the file is looked through and the consumer starts again.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any, TypeVar

import pyarrow as pa

from sverify_cli.errors import Refused, SverifyError, UnreadableInput
from sverify_cli.events import notice, progress
from sverify_cli.formats.columns import SCHEMA_CURE, Column, Target, plan_columns
from sverify_cli.formats.grid import Block, Grid
from sverify_cli.formats.options import ReadOptions, expects_decimal_commas
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.misfit import Misfit
from sverify_cli.rows.stream import Stream, with_hashes
from sverify_cli.rows.types import is_number, type_name
from sverify_cli.values.locale import Locale
from sverify_cli.values.readings import descend, first_misfit
from sverify_cli.values.render import shown

Result = TypeVar("Result")


class _StartAgain(Exception):
    pass


class TypedRows:
    def __init__(self, grid: Grid, target: Target, options: ReadOptions) -> None:
        self._grid = grid
        self._target = target
        self._options = options
        self._locale = _locale_of(options, grid.delimiter)
        self._columns = plan_columns(grid, target, options, self._locale)
        # Looking for a second block checks a short file to its end before anything is written.
        self._first = [parse() for parse in list(islice(grid.blocks(), 2))[:1]]
        for block in self._first:
            self._adapt(block)

    def feed(self, consume: Callable[[Stream], Result]) -> Result:
        while True:
            metadata = None if self._grid.layout is None else self._grid.layout.metadata
            layout = pa.schema([column.field for column in self._columns], metadata)
            try:
                return consume(Stream(layout, self._batches(lambda batch: batch), self._batches(with_hashes)))
            except _StartAgain:
                continue

    @property
    def learned(self) -> dict[str, Any]:
        """What the source should remember of this file, besides the options given."""
        return {"had_decimal_commas": True} if self._locale.commas_seen else {}

    def _batches(self, finish: Callable[[pa.RecordBatch], Result]) -> Iterator[Result]:
        """One pass. `finish` gets each batch on the thread that parsed it."""

        def work(parse: Callable[[], Block]) -> tuple[Block, bool, list[Result]]:
            batch = self._try_typing(block := parse())
            return block, batch is not None, [finish(batch)] if fits and batch else []

        parsers = chain([lambda: self._first[0]] * len(self._first), islice(self._grid.blocks(), 1, None))
        fits, last = True, None
        with progress(f"reading {self._grid.label}", self._grid.extent) as advance:
            for block, is_typed, finished in ordered_map(work, parsers):
                if not is_typed:
                    fits = False
                    self._adapt(block)
                elif fits and finished:
                    self._find_examples(block)
                    yield from finished
                advance(block.share)
                last = block
        if not fits:
            raise _StartAgain
        self._remark()
        if last is not None and self._grid.layout is None:
            _look_for_total(last)

    def _try_typing(self, block: Block) -> pa.RecordBatch | None:
        columns = self._columns
        try:
            arrays = [column.ladder[0].parse(block.columns[column.name_in_file]) for column in columns]
        except Misfit:
            return None
        return pa.RecordBatch.from_arrays(arrays, [column.name for column in columns])

    def _adapt(self, block: Block) -> None:
        for column in self._columns:
            ladder = descend(column.ladder, block.columns[column.name_in_file])
            if not ladder:
                raise self._misfit(column, block)
            if len(ladder) < len(column.ladder):
                column.example = None
            column.ladder = ladder
        if not self._locale.commas_seen and any(column.ladder[0].reads_decimal_commas for column in self._columns):
            self._locale = replace(self._locale, commas_seen=True)
            self._columns = plan_columns(self._grid, self._target, self._options, self._locale)
            self._adapt(block)

    def _find_examples(self, block: Block) -> None:
        for column in self._columns:
            if (remark := column.ladder[0].remark) and column.example is None:
                row = first_misfit(remark.example, block.columns[column.name_in_file])
                column.example = None if row is None else _cell(block, column, row)

    def _remark(self) -> None:
        for text in self._grid.notices.values():
            notice(text)
        for column in self._columns:
            if (remark := column.ladder[0].remark) and remark.refuses:
                raise Refused(f"{column.example}: {remark.text}.", "ambiguous-value")
            if remark and column.example:
                notice(f"{column.example}: {remark.text}.")

    def _misfit(self, column: Column, block: Block) -> SverifyError:
        """The reading that gets furthest is the one that the file meant, so its first misfit is the real one."""
        cells, kind = block.columns[column.name_in_file], column.ladder[0].type
        row = max(first_misfit(reading.parse, cells) or 0 for reading in column.ladder)
        own = "" if self._grid.layout is None else f" is {type_name(cells.values.type)} and"
        fault = f"{_cell(block, column, row)}{own} does not fit {type_name(kind)}. Correct the value"
        if self._grid.layout is None:
            if pa.types.is_temporal(kind):
                fault += ", or describe it with --date-format"
            elif is_number(kind) and self._locale.decimal_comma:
                fault += " (commas mark decimals here)"
            fault += ". If it means a missing value, pass it as --null"
        if column.is_declared:
            return UnreadableInput(f"{fault}. Or choose another --type.", "value-does-not-fit")
        return Refused(f"{fault}. If the column has changed, {SCHEMA_CURE}.", "value-does-not-fit")


def _look_for_total(last: Block) -> None:
    labels = next(iter(last.columns.values())).values
    if len(labels) > 1 and re.fullmatch(r"(grand )?(totals?|sum):?", (labels[-1].as_py() or "").strip().lower()):
        notice(
            f"{last.place(len(labels) - 1)} looks like a line of totals. It is read as a row; remove it if it is none."
        )


def _cell(block: Block, column: Column, row: int) -> str:
    value = shown(block.columns[column.name_in_file].values.slice(row, 1))[0]
    return f"{block.place(row)}, column {column.name!r}: {value}"


def _locale_of(options: ReadOptions, delimiter: str | None) -> Locale:
    semicolons = delimiter == ";"
    return Locale(
        options.date_format,
        options.decimal_comma,
        commas_usual=expects_decimal_commas(options.habits),
        semicolons=semicolons,
        commas_preferred=semicolons and "decimal_comma" in options.habits,
    )
