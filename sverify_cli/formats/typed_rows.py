"""The one path from a parsed file to typed rows, and what becomes of a value that does not fit its column.

Types depend on every row, yet one pass is usually enough: they are chosen on the first block and checked on each
later one. If a block does not fit, the rest of the file is looked through and the consumer starts again.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from sverify_cli import __version__
from sverify_cli.errors import Refused, SverifyError, UnreadableInput
from sverify_cli.events import progress
from sverify_cli.formats.ambiguity import Review, Undecided
from sverify_cli.formats.columns import Column, Plan
from sverify_cli.formats.findings import Findings, RejectedKeys, rejects_batch
from sverify_cli.formats.footer import footer_from
from sverify_cli.formats.grid import AmbiguousValue, Block, Grid, Reject
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.target import Target
from sverify_cli.parallel import ordered_map
from sverify_cli.rows.bag import MemoryBag, Stream, with_hashes
from sverify_cli.rows.buffers import Mask, as_mask
from sverify_cli.rows.types import ConversionError, is_nested, is_number, type_name
from sverify_cli.values import numbers
from sverify_cli.values.candidates import AS_WRITTEN, OR_TEXT, growing_candidates
from sverify_cli.values.cells import matches
from sverify_cli.values.numbers import CURRENCY, MONEY, PERCENT
from sverify_cli.values.readings import Reading, first_failure, narrowed, unfit_rows
from sverify_cli.values.times import EXCEL, SERIAL, SHORT_YEAR, format_flags
from sverify_cli.words import as_list

Result = TypeVar("Result")


class _StartAgain(Exception):
    pass


class TypedRows:
    def __init__(
        self, grid: Grid, target: Target, options: ReadOptions, findings: Findings, *, may_defer: bool = False
    ) -> None:
        """With `may_defer`, a column that has several readings stays text, and is listed in `undecided`."""
        self._plan = plan = Plan(grid, target, options)
        self.grid, self.findings = plan.grid, findings
        self._target, self._options, self._may_defer = target, options, may_defer
        self.undecided: dict[str, Undecided] = {}
        self._absences: list[Mask] = []
        self._learned: dict[str, Any] = {}
        # Looking for a second block checks a short file to its end before anything is written.
        first = [parse() for parse in list(islice(self.grid.blocks(), 2))[:1]]
        self._columns = [Column(name, plan, first[0] if first else None) for name in plan.names]
        self._first = list(map(self._cleaned, first))
        for block in self._first:
            self._adapt(block)

    def feed(self, consume: Callable[[Stream], Result]) -> Result:
        while True:
            with suppress(_StartAgain):
                return consume(Stream(self.layout, self._batches(lambda batch: batch), self._batches(with_hashes)))

    def patches(self, rows: MemoryBag) -> list[MemoryBag]:
        """The rows just read, grouped by the columns that they have. A JSON object may lack some."""
        if not any(flags.any() for flags in self._absences):
            return [rows]
        shapes, shape_of_row = np.unique(np.concatenate(self._absences), axis=0, return_inverse=True)
        table, shape_of_row = rows.table(), shape_of_row.ravel()  # NumPy 2.0.0 gives a column.
        return [
            MemoryBag(table.select(np.flatnonzero(~shape).tolist()).filter(shape_of_row == number))
            for number, shape in enumerate(shapes)
        ]

    @cached_property
    def meaning(self) -> str | None:
        """Everything that decides which row a line of the file is. None if other lines have a say in that."""
        # A column is often dropped because it changes every time, and then so does every line.
        if self.grid.lines is None or self._options.rejects is not None or self._options.usual("drop"):
            return None
        review = Review(self._columns, self._plan)
        for block, values in map(self._converted, self._first):
            if values is None:
                return None
            review.watch(block)
        if self.undecided or not review.is_complete:
            return None
        self._learn(review)  # Other lines may now be passed over, and would teach nothing more.
        readings = [(each.name, each.type, each.reading.style, each.reading.choice) for each in self._columns]
        return repr((__version__, pa.__version__, self.grid.lines.spelling, readings))

    def reads_as(self, other: "TypedRows") -> bool:
        """Whether a line of the other's is the same row here, and rules out no reading."""
        if self.meaning is None or self.meaning != other.meaning:
            return False
        pairs = zip(self._columns, other._columns, strict=True)
        return all(len(own.candidates) == len(theirs.candidates) for own, theirs in pairs)

    @property
    def layout(self) -> pa.Schema:
        metadata = None if self.grid.layout is None else self.grid.layout.metadata
        return pa.schema([column.layout for column in self._columns], metadata)

    def _cleaned(self, block: Block) -> Block:
        cleaned = {each.name: each.cleaned(each.cells(block)) for each in self._columns if each.name in block.columns}
        return replace(block, columns={**block.columns, **cleaned})

    def _sifted(self, block: Block) -> Block:
        """Under `--rejects`, the block without the rows with a cell that fits none of its column's readings."""
        reasons: dict[int, str] = {}
        for column in () if self._options.rejects is None else self._columns:
            for row in unfit_rows(column.all_candidates, column.tolerant(column.cells(block))):
                reasons.setdefault(row, f"{column.named_value(block, row)} does not fit {type_name(column.type)}")
        rejects = (
            Reject(block.place(row), why, block.written(row), key=self._key(block, row)) for row, why in reasons.items()
        )
        return block.without(reasons, rejects) if reasons else block

    def _key(self, block: Block, row: int) -> pa.RecordBatch | None:
        columns = [each for each in self._columns if each.is_key]
        with suppress(ConversionError):
            values = {each.name: each.reading.parse(each.cells(block).slice(row, row + 1)) for each in columns}
            return pa.record_batch(values).drop_null() or None
        return None

    def _keys_of(self, rejects: Sequence[Reject]) -> RejectedKeys:
        schema = pa.schema({each.name: each.type for each in self._columns if each.is_key})
        sure = pa.Table.from_batches([each.key for each in rejects if each.key], schema).combine_chunks()
        return RejectedKeys(sure, [each.text for each in rejects if not (each.key or each.is_stray)])

    def _batches(self, finish: Callable[[pa.RecordBatch], Result]) -> Iterator[Result]:
        """One pass. `finish` gets each batch on the thread that parsed it."""

        def work(parse: Callable[[], Block] | Block) -> tuple[Block, bool, Iterable[Result]]:
            block, values = self._converted(self._sifted(parse if isinstance(parse, Block) else self._cleaned(parse())))
            return block, values is not None, [finish(self._batch(values))] if fits and values else []

        parsers = chain[Callable[[], Block] | Block](self._first, islice(self.grid.blocks(), 1, None))
        fits, rows, rejects, keys, self._absences = True, 0, [], [], []
        review = Review(self._columns, self._plan)
        with progress(f"reading {self.grid.label}", self.grid.extent) as advance:
            for block, is_typed, finished in ordered_map(work, parsers):
                if not is_typed:
                    fits = False
                    self._adapt(block)
                elif fits:
                    review.watch(block)
                    self._watch_absences(block)
                    rows += len(block)
                    if block.rejects:
                        rejects.append(rejects_batch(block.rejects))
                        keys += [self._keys_of(block.rejects)] if self._plan.key else []
                    yield from finished
                advance(block.share)
        if not fits or review.revise() or self._defer(review):
            for block in self._first:
                self._adapt(block)
            vars(self).pop("meaning", None)  # Only a pass that starts again has changed how a column is read.
            raise _StartAgain
        self._require_serials_used()
        self.findings.count(rows, rejects, keys)
        review.note(self.findings)
        self._learn(review)

    def _defer(self, review: Review) -> bool:
        """Refuses a column that has several readings, unless it may stay text. True if one now does."""
        refusals = list(review.refusals())
        for refusal in refusals:
            if not (self._may_defer and isinstance(refusal, Undecided)):
                raise refusal
            self.undecided[refusal.column.name] = refusal
            refusal.column.limit_to([AS_WRITTEN])
        return bool(refusals)

    def _require_serials_used(self) -> None:
        if self._may_defer or self._target.layout is not None or EXCEL not in as_list(self._options.date_format):
            return
        if not any(pa.types.is_temporal(column.type) for column in self._columns):
            problem = f"--date-format excel does not say which numbers of {self.grid.label} are dates."
            raise AmbiguousValue(problem, hint="Name their columns with --type COLUMN=date.")

    def _learn(self, review: Review) -> None:
        for name in self._learned:
            self.findings.learned.pop(name, None)
        self._learned = review.learned([column.name for column in self._columns if self._stays_text(column)])
        self.findings.learned |= self._learned

    def _stays_text(self, column: Column) -> bool:
        """Whether it is text for a reason that the stored rows may not show: a flag, or values that it once had."""
        if column.type != pa.string() or self._options.all_text:
            return False
        is_empty = all(len(cells := column.cells(block).values) == cells.null_count for block in self._first)
        had_values = column.stored is not None and not column.is_open and self._target.may_type_empty
        return column.is_declared or (is_empty and (column.is_typed or had_values))

    def _watch_absences(self, block: Block) -> None:
        if not self._target.is_patch:
            return
        self._absences.append(flags := np.zeros((len(block), len(self._columns)), np.bool_))
        for number, column in enumerate(self._columns):
            if (absent := column.cells(block).absent) is not None and column.name not in self._target.required:
                flags[:, number] = as_mask(absent)

    def typed(self, block: Block) -> pa.RecordBatch | None:
        """None if a cell does not fit its column as the types stand, or if there is anything to say of it."""
        block, values = self._converted(self._cleaned(block))
        for column in self._columns if values else ():
            cells, doubt = column.cells(block), column.reading.doubt
            if cells.has_common_markers or (doubt and doubt.cells(cells).true_count):
                return None
        return self._batch(values) if values else None

    def first_rows(self) -> MemoryBag:
        """Those of the first block."""
        converted = map(self._converted, self._first)
        batches = (self._batch(values) for _, values in converted if values)
        return Stream(self.layout, batches).loaded()

    def _converted(self, block: Block) -> tuple[Block, list[pa.Array] | None]:
        """The block as it was read and, if all cells fit, their values."""
        values, tolerant = [], {}
        for column in self._columns if len(block) else ():
            try:
                try:
                    values.append(column.reading.parse(cells := column.cells(block)))
                except ConversionError:  # Only now are markers looked for, which costs a clean file nothing.
                    tolerant[column.name] = cells = column.tolerant(cells)
                    values.append(column.reading.parse(cells))
            except ConversionError:
                return block, None
        return replace(block, columns={**block.columns, **tolerant}), values

    def _batch(self, values: Sequence[pa.Array]) -> pa.RecordBatch:
        return pa.record_batch(values, [column.name for column in self._columns])

    def _adapt(self, block: Block) -> None:
        block = self._sifted(block)
        for column in self._columns if len(block) else ():
            if not (candidates := narrowed(column.candidates, column.tolerant(column.cells(block)))):
                self._pin(column, block)
                return self._adapt(block)
            column.candidates = candidates
        return None

    def _pin(self, column: Column, block: Block) -> None:
        """Where cells fit different spellings, `--rejects` keeps the one that most of them have."""
        if self._options.rejects is None or len(column.all_candidates) == 1:
            raise _conversion_error(column, block, self.findings.bad_row_advice)
        cells = column.tolerant(column.cells(block))

        def failures(reading: Reading) -> int:
            return 0 if narrowed((reading,), cells) else len(unfit_rows((reading,), cells)) or len(cells)

        # A currency that only some cells have is one of the faults to set aside.
        plain = [each for each in column.all_candidates if column.amount or each.style != MONEY.name]
        column.limit_to([min(plain, key=failures)])


def _conversion_error(column: Column, block: Block, or_aside: str) -> SverifyError:
    """The reading that gets furthest is the one that the file meant, so its first failure is the real one."""
    cells, target, locale = column.tolerant(column.cells(block)), column.plan.target, column.plan.locale
    row = max(first_failure(reading.parse, cells) or 0 for reading in column.candidates)
    own = f" is {type_name(cells.values.type)} and" if column.is_typed else ""
    problem = f"{block.place(row)}, {column.named_value(block, row)}{own} does not fit {type_name(column.type)}."
    failure = UnreadableInput if column.is_declared or column.stored is None else Refused
    otherwise = f"If the column has changed, {target.schema_cure}"
    if failure is UnreadableInput:
        otherwise = "Or choose another --type" if column.is_declared else column.advice(f"Or pass {OR_TEXT}")
    if column.is_typed:
        hint = f"Correct the value; {or_aside}. {otherwise}"
    elif is_nested(column.type) and not target.is_batch and narrowed(growing_candidates(column.type, locale), cells):
        hint = "It has a new key: pass --allow-new-columns to add it"
    elif _may_be_no_row(column, block, row):
        footer = f"pass --skip-footer {count} if it is the last, or " if (count := footer_from(block, row)) else ""
        hint = f"The line looks like a heading or a footer: {footer}{or_aside}"
    else:
        describe = ", describe it with --date-format" if pa.types.is_temporal(column.type) else ""
        hint = column.advice(_known_cure(column, cells.bare.slice(row, 1), cells.has_fractions)) or (
            f"Correct the value{describe}, or pass it as --null if it means a missing one; {or_aside}. {otherwise}"
        )
    return failure(problem, "value-does-not-fit", hint=f"{hint}.")


def _may_be_no_row(column: Column, block: Block, row: int) -> bool:
    """A word starts the line, and stands alone or at the end. A change of schema would only store such a fault."""
    label, *others = block.texts(row)
    is_worded = column.name == next(iter(block.columns)) and re.match(r"[^\W\d]{3,}(?:[ :]|$)", label)
    return bool(is_worded and others) and (not any(others) or (row > 0 and footer_from(block, row) == 1))


def _known_cure(column: Column, cell: pa.Array, is_from_database: bool) -> str:
    """For a spelling that a flag reads, or that has lost something."""
    cures = {}
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        cures = {
            SHORT_YEAR: f"It does not show its century. Pass {format_flags(cell[0].as_py() or '')}",
            SERIAL: "Pass --date-format excel if it counts days, and --type COLUMN=timestamp for a time of day",
        }
    elif column.amount == PERCENT:
        cures = {".*": "All of a column, or none, must be numbers with a percent sign"}
    elif is_number(column.type):
        cures = {numbers.ROUNDED: "A spreadsheet has rounded it. Ask for a file that was not saved from one"}
        if is_from_database:
            cures[rf"-?[\d.]*\d,\d+|{numbers.MAYBE_GROUPED}"] = (
                "Beside decimal commas, 1.234 may be a fraction or a thousand. Select the column as meant, with --query"
            )
        if not column.amount:
            cures[r".*\d.*%"] = "Pass --percent COLUMN to read it as a fraction"
            cures[rf".*\d.*{CURRENCY}.*|.*{CURRENCY}.*\d.*"] = "Pass --money COLUMN to read it as an amount"
    return next((cure for pattern, cure in cures.items() if matches(cell, pattern).true_count), "")
