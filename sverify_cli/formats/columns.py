"""Matching a file's columns to a table's, and choosing how each may be read."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial, reduce

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import Refused
from sverify_cli.formats.findings import Findings
from sverify_cli.formats.grid import Block, Grid
from sverify_cli.formats.names import columns_among, names_in
from sverify_cli.formats.options import ReadOptions, markers_of
from sverify_cli.formats.parquet_quirks import first_days, has_first_days, period_of
from sverify_cli.formats.target import Target, matched
from sverify_cli.rows.types import ConversionError, find_column, is_number, plain_type, require_columns, type_name
from sverify_cli.values.cast import exact_cast, padded_cast, same_kind, through_text, with_fields_of
from sverify_cli.values.cells import Cells, matches, may_hold, nulled
from sverify_cli.values.infer import AS_WRITTEN, TEXT, growing_candidates, inferred_candidates
from sverify_cli.values.locale import GROUPED, MONEY, PERCENT, Locale, Style, amount_candidates, stored_candidates
from sverify_cli.values.parse import parse_type
from sverify_cli.values.readings import COMMA, POINT, Candidates, Doubt, Reading, narrowed
from sverify_cli.values.render import shown

# How a CSV file keeps a spreadsheet from reading 00742 as a number.
_TEXT_FORMULA = r'="([^"]*)"'
_GLANCE = 16


@dataclass
class Column:
    name: str
    name_in_file: str | None
    """None if the file lacks it, and it is all NULL."""
    all_candidates: Candidates
    stored: pa.Field | None
    own: pa.Field | None
    """The field that the file declares."""
    is_declared: bool = False
    is_typed: bool = False
    """Whether the file brings its type."""
    is_key: bool = False
    is_partition: bool = False
    is_open: bool = False
    """The table has it, but never had a value in it."""
    amount: Style | None = None
    markers: Sequence[str] = ()
    """Of NULL, in this column alone."""
    keeps_formulas: Callable[[], bool] = lambda: True
    candidates: Candidates = field(init=False)
    """Those that the cells so far leave."""

    def __post_init__(self) -> None:
        self.candidates = self.all_candidates

    @property
    def reading(self) -> Reading:
        return self.candidates[0]

    @property
    def type(self) -> pa.DataType:
        return self.reading.type

    @property
    def is_new(self) -> bool:
        """Whether the table lacks it with this type."""
        return self.stored is None or plain_type(self.stored.type) != self.type

    @property
    def is_inferred(self) -> bool:
        return self.is_new and not (self.is_declared or self.is_typed or self.amount)

    @property
    def may_merge_keys(self) -> bool:
        """Whether it tells rows apart, and would read 2.1 and 2.10 as one number."""
        is_fraction = self.is_inferred or pa.types.is_floating(self.type)
        return (self.is_key or self.is_partition) and is_fraction and self.reading.choice in (POINT, COMMA)

    @property
    def layout(self) -> pa.Field:
        fitting = (each for each in (self.own, self.stored) if each is not None and plain_type(each.type) == self.type)
        return next(fitting, pa.field(self.name, self.type)).with_name(self.name)

    def rule_out(self, choice: str) -> None:
        self.candidates = self.all_candidates = tuple(each for each in self.all_candidates if each.choice != choice)

    def keep_as_text(self) -> None:
        self.candidates = self.all_candidates = (AS_WRITTEN,)

    def cells(self, block: Block) -> Cells:
        cells = block.columns.get(self.name_in_file or "")
        return Cells(pa.nulls(len(block), pa.string())) if cells is None else cells

    def cleaned(self, cells: Cells) -> Cells:
        """With this column's markers as NULL, and `="00742"` as the text that a spreadsheet would show."""
        text = cells.present
        if text.values.type != pa.string():
            return cells
        if self.markers:
            markers = [*text.null_markers, *self.markers]
            text = replace(text, values=nulled(text.values, self.markers), null_markers=markers)
        may_have_formulas = text.literal is None and may_hold(text.values, "=")
        if may_have_formulas and _has_formulas(text.values) and not self.keeps_formulas():
            values = pc.replace_substring_regex(text.values, f"^{_TEXT_FORMULA}$", r"\1")
            # Like a string in JSON, such a cell says that it is text.
            text = replace(text, values=values, literal=pa.repeat(False, len(values)), from_json=True)
        return cells if text is cells.present else cells.with_present(text)

    def tolerant(self, cells: Cells) -> Cells:
        """With N/A and its like as NULL, unless the column turns out to be text. In a key, they tell rows apart."""
        return cells if self.is_typed or self.is_key or cells.has_common_markers else cells.with_common_markers()

    def cell_at(self, block: Block, row: int) -> str:
        return f"{block.place(row)}, {self.named_value(block, row)}"

    def named_value(self, block: Block, row: int) -> str:
        return f"column {self.name!r}: {shown(self.cells(block).values.slice(row, 1))[0]}"

    def flag(self, option: str, value: str) -> str:
        return f"{option} {shlex.quote(f'{self.name}={value}')}"

    def advice(self, text: str) -> str:
        """Advice with this column's name in place of COLUMN, ready for a shell."""
        return re.sub(r"COLUMN(=\w+(?:\([\d,]+\))?)?", lambda found: shlex.quote(self.name + (found[1] or "")), text)


def _has_formulas(values: pa.Array) -> bool:
    return values.type == pa.string() and bool(matches(values, _TEXT_FORMULA).true_count)


class Planner:
    """Gives each of a grid's columns its candidate readings."""

    def __init__(self, grid: Grid, target: Target, options: ReadOptions, locale: Locale) -> None:
        self._grid, self._target, self._options, self._locale = grid, target, options, locale
        self._inferred = cache(partial(inferred_candidates, locale))
        self._stored = cache(partial(stored_candidates, locale=locale))

    def columns(self, first: Block | None, findings: Findings) -> list[Column]:
        options, in_file = self._options, matched(self._grid, self._target, self._options, findings)
        names = list(in_file)
        declared = {
            name: parse_type(kind)
            for some, kind in options.types.items()
            for name in require_columns(some, names, "--type")
        }
        amounts = self._amounts(names)
        key, partition = (columns_among(items, names) for items in (self._target.key, self._target.partition))
        columns = []
        for name, name_in_file in in_file.items():
            own = None if name_in_file is None else self._grid.field(name_in_file)
            column = Column(name, name_in_file, (), self._target.field(name), own, amount=amounts.get(name))
            column.is_key, column.markers = name in key, markers_of(name, options.null)
            column.is_partition = name in partition
            column.is_typed = own is not None and not (column.amount and plain_type(own.type) == pa.string())
            if own is None and not options.all_text:
                column.keeps_formulas = cache(partial(self._holds_formulas, name))
            column.is_open = self._is_open(column, first, is_declared=name in declared)
            kind = declared.get(name, pa.string() if self._is_all_text(column) else None)
            column.is_declared = kind is not None
            column.candidates = column.all_candidates = self._candidates(column, kind)
            self._require_markers_unused(column)
            columns.append(column)
        return columns

    def _require_markers_unused(self, column: Column) -> None:
        """Quotes do not protect a marker of one column, so a snapshot with such a text would read back without it."""
        usual = markers_of(column.name, self._options.remembered.get("null", ()))
        for marker in usual if column.type == pa.string() and not self._target.is_batch else ():
            if self._target.count_held(column.name, pa.array([marker])):
                flag = column.flag("--null", marker)
                raise Refused(
                    f"column {column.name!r} of the table holds the text {marker!r}, which the remembered {flag} "
                    "reads as NULL.",
                    "ambiguous-value",
                    hint=f"Pass --forget-options to keep it as text, or --forget-options {flag} if it is NULL.",
                )

    def _holds_formulas(self, name: str) -> bool:
        return any(map(_has_formulas, self._target.values(name)))

    def _is_all_text(self, column: Column) -> bool:
        is_free = column.stored is None and not column.amount and (column.own is None or self._target.layout is None)
        return self._options.all_text and is_free

    def _is_meant_as_text(self, column: Column) -> bool:
        return self._options.all_text or column.name in self._options.remembered.get("text_columns", ())

    def _is_open(self, column: Column, first: Block | None, *, is_declared: bool) -> bool:
        if column.stored is None or plain_type(column.stored.type) != pa.string():
            return False
        if self._is_meant_as_text(column) and not is_declared:
            return False
        if column.own is not None and plain_type(column.own.type) in (pa.string(), pa.null()):
            return False
        # A glance at the cells spares most text columns a look at the table.
        if first is not None and not (column.is_typed or is_declared):
            glance = column.tolerant(column.cells(first).slice(0, _GLANCE))
            reading = narrowed(self._inferred(), glance)[0]
            is_text = reading.type == pa.string() and reading.doubt in (None, TEXT.doubt)
            if is_text and glance.bare.null_count < len(glance):
                return False
        return self._target.never_had_value(column.name)

    def _amounts(self, names: list[str]) -> dict[str, Style]:
        """A column that is only remembered need not be there, and may since have become text."""
        found: dict[str | None, Style] = {}
        stored = ((name, self._target.field(name)) for name in names)
        numeric = [name for name, field in stored if field is None or is_number(plain_type(field.type))]
        for style in (MONEY, PERCENT):
            remembered = (name for item in self._options.remembered.get(style.name, ()) for name in names_in(item))
            found |= {find_column(name, numeric): style for name in remembered}
        for style in (MONEY, PERCENT):
            found |= dict.fromkeys(require_columns(getattr(self._options, style.name), names, f"--{style.name}"), style)
        return {name: style for name, style in found.items() if name is not None}

    def _candidates(self, column: Column, declared: pa.DataType | None) -> Candidates:
        target = self._target
        stored = None if column.stored is None or column.is_open else plain_type(column.stored.type)
        if stored is not None and not target.may_change and declared not in (None, stored):
            raise self._other_type(f"--type makes column {column.name!r} {type_name(declared)}", stored)
        if column.own is not None and column.is_typed:
            others = self._grid.other_types.get(column.name_in_file or "", ())
            found = _typed_candidates(declared, column.own, others, stored, target)
            if stored is None and declared is None and period_of(column.own) and is_number(found[0].type):
                raise Refused(
                    f"{self._grid.label}, column {column.name!r} holds pandas periods ({period_of(column.own)}).",
                    "ambiguous-value",
                    hint=column.advice(
                        "Write it with .dt.to_timestamp(), or pass --type COLUMN=int64 for their counts since 1970."
                    ),
                )
            return found
        if declared is not None:
            if column.amount and is_number(declared):
                return self._as_amount(column, column.amount, declared, is_declared=True)
            return self._stored(declared)
        if column.amount:
            kept = self._as_amount(column, column.amount, stored) if stored is None or is_number(stored) else ()
            if not kept and not target.may_change:
                raise self._other_type(f"--{column.amount.name} makes column {column.name!r} a number", stored)
            return (*kept, *self._as_amount(column, column.amount, None)) if target.may_change else kept
        if stored is None:
            return self._inferred()
        if stored == pa.string():
            return (AS_WRITTEN if self._is_meant_as_text(column) else TEXT,)
        if target.may_change:
            return (*self._stored(stored), *self._inferred())
        return (*self._stored(stored), *(growing_candidates(stored, self._locale)[1:] if target.may_grow else ()))

    def _as_amount(
        self, column: Column, style: Style, kind: pa.DataType | None, *, is_declared: bool = False
    ) -> Candidates:
        """A column of `--percent` with no sign holds the fractions. One with only some signs is not guessed at."""
        found = amount_candidates(kind, style, self._locale)
        if style != PERCENT:
            return found
        bare = amount_candidates(kind, GROUPED, self._locale)
        if is_declared:
            return (*found, *bare)
        limit = cache(partial(self._largest_fraction, column.name))

        def too_large(cells: Cells, reading: Reading) -> pa.Array:
            return pc.greater(pc.abs(reading.parse(cells).cast(pa.float64())), limit())

        problem = "has no percent sign, so its scale is not known: it could be a fraction or a percentage"
        hint = f"Ask for a file that has the signs, or pass --type COLUMN={type_name(bare[0].type)} to keep the numbers"
        return (*found, *(replace(each, doubt=Doubt(partial(too_large, reading=each), problem, hint)) for each in bare))

    def _largest_fraction(self, name: str) -> float:
        """What a bare number can be in a column of percentages: one of the table's size, or not far above it."""
        numbers = (each.cast(pa.float64(), safe=False) for each in self._target.values(name) if is_number(each.type))
        largest: float = max((pc.max(pc.abs(each)).as_py() or 0 for each in numbers), default=0)
        return max(largest, min(1, 10 * largest)) if largest else 1

    def _other_type(self, subject: str, stored: pa.DataType) -> Refused:
        hint = f"If this is meant, {self._target.schema_cure}."
        return Refused(f"{subject}, but the table has {type_name(stored)}.", "schema-change", hint=hint)


def _typed_candidates(
    declared: pa.DataType | None,
    own: pa.Field,
    others: Sequence[pa.DataType],
    stored_type: pa.DataType | None,
    target: Target,
) -> Candidates:
    own_types = [plain_type(own.type), *others]
    frequency = period_of(own)
    if frequency and has_first_days(frequency) and not is_number(declared or stored_type or pa.date32()):
        kind = declared or stored_type or pa.date32()
        return (Reading(kind, lambda cells: through_text(_first_days(cells, frequency), kind)),)
    if declared is not None:
        return (Reading(declared, partial(_as_declared, kind=declared)),)

    def reading(kind: pa.DataType, cast: Callable[[pa.Array, pa.DataType], pa.Array] = padded_cast) -> Reading:
        return Reading(kind, lambda cells: cast(cells.values, kind))

    as_they_are = tuple(reading(reduce(with_fields_of, own_types, kind)) for kind in own_types)
    if stored_type is None:
        return as_they_are
    kept = reading(stored_type, exact_cast)
    if target.may_change:
        return (kept, *as_they_are) if same_kind(own_types[0], stored_type) else as_they_are
    return (kept, reading(reduce(with_fields_of, own_types, stored_type))) if target.may_grow else (kept,)


def _first_days(cells: Cells, frequency: str) -> pa.Array:
    if cells.values.type != pa.int64():
        raise ConversionError
    return first_days(cells.values, frequency)


def _as_declared(cells: Cells, kind: pa.DataType) -> pa.Array:
    return (exact_cast if same_kind(cells.values.type, kind) else through_text)(cells.values, kind)
