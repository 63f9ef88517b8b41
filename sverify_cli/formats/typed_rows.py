"""The one path from a parsed file to typed rows.

Types depend on every row, yet one pass is usually enough: they are chosen on the first block and checked on each
later one. If a block does not fit, the rest of the file is looked through and the consumer starts again.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import TypeVar

import numpy as np
import pyarrow as pa

from sverify_cli import __version__
from sverify_cli.errors import Refused
from sverify_cli.events import progress
from sverify_cli.formats.columns import Column, plan_columns
from sverify_cli.formats.doubts import Doubts
from sverify_cli.formats.findings import Findings, rejects_batch
from sverify_cli.formats.grid import Block, Grid
from sverify_cli.formats.misfits import cell_at, cells_of, misfit_error, misfit_rows, sifted
from sverify_cli.formats.options import ReadOptions, expects_decimal_commas
from sverify_cli.formats.sparse import is_sparse, sparse_batches
from sverify_cli.formats.target import Target
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.bag import MemoryBag
from sverify_cli.rows.buffers import Mask, as_mask
from sverify_cli.rows.conversion import ConversionError
from sverify_cli.rows.stream import Stream, with_hashes
from sverify_cli.values.cells import Cells
from sverify_cli.values.date_formats import DateFormat
from sverify_cli.values.locale import Locale
from sverify_cli.values.readings import first_failure, narrowed
from sverify_cli.words import as_list

Result = TypeVar("Result")
_SAMPLE = 2000


class _StartAgain(Exception):
    pass


class TypedRows:
    def __init__(self, grid: Grid, target: Target, options: ReadOptions, findings: Findings) -> None:
        self.grid = grid
        self._target = target
        self._options = options
        self.findings = findings
        self._locale = _locale_of(options, grid.delimiter)
        self._absences: list[Mask] = []
        self._plan()
        # Looking for a second block checks a short file to its end before anything is written.
        self._first = [parse() for parse in list(islice(grid.blocks(), 2))[:1]]
        for block in self._first:
            self._adapt(block)

    def feed(self, consume: Callable[[Stream], Result]) -> Result:
        while True:
            try:
                return consume(Stream(self.layout, self._batches(lambda batch: batch), self._batches(with_hashes)))
            except _StartAgain:
                continue

    def patches(self) -> list[MemoryBag]:
        """The rows, grouped by the columns that they have: a JSON object says nothing of a key that it lacks."""
        rows = self.feed(Stream.loaded)
        if not any(flags.any() for flags in self._absences):
            return [rows]
        shapes, shape_of_row = np.unique(np.concatenate(self._absences), axis=0, return_inverse=True)
        table, shape_of_row = rows.table(), shape_of_row.ravel()  # NumPy 2.0.0 gives a column.
        return [
            MemoryBag(table.select(np.flatnonzero(~shape).tolist()).filter(shape_of_row == number))
            for number, shape in enumerate(shapes)
        ]

    def text_samples(self) -> dict[str, Cells]:
        """The first cells of each column that is text only because the table's is."""
        return {
            column.name: cells_of(block, column).slice(0, _SAMPLE)
            for block in self._first
            for column in self._columns
            if column.type == pa.string() and self._target.field(column.name) is not None
            if not (column.is_declared or column.is_typed)
        }

    @property
    def meaning(self) -> str | None:
        """Everything that decides which row a line of the file is, as the types stand. None if it is not that simple.

        A type that was inferred in the standard spelling reads a cell as the first rung of that type's own ladder does.
        """
        # A column is often dropped because it changes every time, and then so does every line.
        if self.grid.lines is None or self._options.rejects is not None or self._options.usual("drop"):
            return None
        is_standard = self._locale == Locale([], semicolons=self._locale.semicolons)
        readings = []
        for column in self._columns:
            rungs = len(self._whole_ladders[column.name])
            is_inferred = self._target.field(column.name) is None and not column.is_declared
            if column.amount or (not is_standard if is_inferred else column.ladder[0].remark):
                return None
            rung = 0 if is_inferred else rungs - len(column.ladder)
            # Flags add rungs at the end of a ladder, so a later one is known only together with their number.
            readings.append((column.name, column.name_in_file, column.type, rung, rungs if rung else None))
        return repr((__version__, pa.__version__, self.grid.lines.spelling, self._locale, readings))

    def reads_as(self, other: "TypedRows") -> bool:
        """Whether a line of the other's is the same row here, moves no column down its ladder and needs no remark."""
        if self.meaning is None or self.meaning != other.meaning:
            return False
        pairs = zip(self._columns, other._columns, strict=True)
        return all(len(own.ladder) == len(theirs.ladder) and not own.ladder[0].remark for own, theirs in pairs)

    @property
    def layout(self) -> pa.Schema:
        metadata = None if self.grid.layout is None else self.grid.layout.metadata
        return pa.schema([column.field for column in self._columns], metadata)

    def first_rows(self) -> MemoryBag:
        """Those of the first block."""
        return Stream(self.layout, filter(None, map(self.typed, self._first))).loaded()

    def doubts_so_far(self) -> Doubts:
        """Those that the first block leaves."""
        doubts = self._doubts()
        for block in self._first:
            doubts.watch(block)
        return doubts

    def _doubts(self) -> Doubts:
        return Doubts(self._columns, self._target, self._options, self._locale, self.findings)

    def _plan(self) -> None:
        self._columns = plan_columns(self.grid, self._target, self._options, self._locale, self.findings)
        self._whole_ladders = {column.name: column.ladder for column in self._columns}

    def _sifted(self, block: Block) -> Block:
        return block if self._options.rejects is None else sifted(block, self._columns, self._whole_ladders)

    def _batches(self, finish: Callable[[pa.RecordBatch], Result]) -> Iterator[Result]:
        """One pass. `finish` gets each batch on the thread that parsed it."""

        def work(parse: Callable[[], Block]) -> tuple[Block, bool, Iterable[Result]]:
            if is_sparse(block := self._sifted(parse())):
                batches = sparse_batches(block, self._columns, finish)
                return block, batches is not None, batches or []
            batch = self.typed(block)
            return block, batch is not None, [finish(batch)] if fits and batch else []

        parsers = chain([lambda: self._first[0]] * len(self._first), islice(self.grid.blocks(), 1, None))
        fits, rows, rejects, self._absences = True, 0, [], []
        doubts = self._doubts()
        with progress(f"reading {self.grid.label}", self.grid.extent) as advance:
            for block, is_typed, finished in ordered_map(work, parsers):
                if not is_typed:
                    fits = False
                    self._adapt(block)
                elif fits:
                    self._find_examples(block)
                    doubts.watch(block)
                    self._watch_absences(block)
                    rows += len(block)
                    rejects += [rejects_batch(block.rejects)] if block.rejects else []
                    yield from finished
                advance(block.share)
        if not fits:
            raise _StartAgain
        self.findings.count(rows, rejects)
        doubts.finish()
        self._remark()

    def _watch_absences(self, block: Block) -> None:
        if not (self._target.is_patch and self._options.fill_missing):
            return
        self._absences.append(flags := np.zeros((len(block), len(self._columns)), np.bool_))
        for number, column in enumerate(self._columns):
            if (absent := cells_of(block, column).absent) is not None and column.name not in self._target.required:
                flags[:, number] = as_mask(absent)

    def typed(self, block: Block) -> pa.RecordBatch | None:
        """None if a cell does not fit its column as the types stand."""
        columns = self._columns
        if not len(block):
            return pa.record_batch([], names=[])
        try:
            arrays = [column.ladder[0].parse(cells_of(block, column)) for column in columns]
        except ConversionError:
            return None
        return pa.RecordBatch.from_arrays(arrays, [column.name for column in columns])

    def _adapt(self, block: Block) -> None:
        block = self._sifted(block)
        for column in self._columns if len(block) else ():
            ladder = narrowed(column.ladder, cells_of(block, column))
            if not ladder:
                self._pin(column, block)
                return self._adapt(block)
            if len(ladder) < len(column.ladder):
                column.example = None
            column.ladder = ladder
        if not self._locale.commas_seen and any(column.ladder[0].reads_decimal_commas for column in self._columns):
            self._locale = replace(self._locale, commas_seen=True)
            self.findings.learned["had_decimal_commas"] = True
            self._plan()
            self._adapt(block)
        return None

    def _pin(self, column: Column, block: Block) -> None:
        """Where cells fit different spellings, `--rejects` keeps the one that most of them have."""
        rungs = [
            (reading,)
            for reading in self._whole_ladders[column.name]
            if not (reading.remark and reading.remark.refuses)
        ]
        if self._options.rejects is None or len(self._whole_ladders[column.name]) == 1:
            raise misfit_error(column, block, self._target, self._locale)
        cells = cells_of(block, column)
        best = min(rungs, key=lambda rung: 0 if narrowed(rung, cells) else len(misfit_rows(rung, cells)) or len(cells))
        column.ladder = self._whole_ladders[column.name] = best

    def _find_examples(self, block: Block) -> None:
        for column in self._columns:
            if (remark := column.ladder[0].remark) and column.example is None:
                row = first_failure(remark.example, cells_of(block, column))
                column.example = None if row is None else cell_at(block, column, row)

    def _remark(self) -> None:
        for column in self._columns:
            if (remark := column.ladder[0].remark) and (remark.refuses or column.example):
                text = f"{column.example}: {column.advice(remark.text)}."
                if remark.refuses:
                    raise Refused(text, "ambiguous-value")
                self.findings.note(text, text)


def _locale_of(options: ReadOptions, delimiter: str | None) -> Locale:
    semicolons = delimiter == ";"
    return Locale(
        [DateFormat(pattern, options.latest_year) for pattern in dict.fromkeys(as_list(options.date_format))],
        options.decimal_comma,
        commas_usual=expects_decimal_commas(options.habits),
        semicolons=semicolons,
        commas_preferred=semicolons and "decimal_comma" in options.habits,
    )
