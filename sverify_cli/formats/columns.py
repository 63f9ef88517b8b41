"""Matching a file's columns to a table's, and choosing how each may be read."""

import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial, reduce

import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.errors import Refused, listed, suggestion
from sverify_cli.formats.arrow import PERIODS_WITH_DAYS, first_days, period_of
from sverify_cli.formats.grid import AmbiguousValue, Block, Grid, with_names_of
from sverify_cli.formats.header import ROW_OR_HEADER
from sverify_cli.formats.options import MIXED, ReadOptions, markers_of
from sverify_cli.formats.target import Naming, Target, columns_among
from sverify_cli.rows.types import is_number, plain_type, require_columns, type_name
from sverify_cli.values.candidates import (
    AS_WRITTEN,
    TEXT,
    Locale,
    amount_candidates,
    growing_candidates,
    inferred_candidates,
    stored_candidates,
)
from sverify_cli.values.cells import Cells, matches, may_hold, nulled
from sverify_cli.values.convert import exact_cast, padded_cast, parse_type, same_kind, through_text, with_fields_of
from sverify_cli.values.numbers import GROUPED, MONEY, PERCENT, Style
from sverify_cli.values.readings import COMMA, POINT, Candidates, Doubt, Reading, narrowed
from sverify_cli.values.render import shown
from sverify_cli.values.times import DateFormat
from sverify_cli.words import as_list

# How a CSV file keeps a spreadsheet from reading 00742 as a number.
_TEXT_FORMULA = r'="([^"]*)"'
_GLANCE = 16


class SchemaChange(Refused):
    code = "schema-change"


def _resulting_names(grid: Grid, target: Target, options: ReadOptions) -> list[str]:
    """In their order. Those that the grid lacks are all NULL."""
    if target.layout is None:
        return grid.names
    known, in_file = {*target.names, *target.ignored}, dict.fromkeys(grid.names)
    missing = [name for name in target.names if name not in in_file]
    extra = [name for name in in_file if name not in known]
    if grid.layout is None and len(extra) == len(missing) == len(target.names) and not options.header:
        pairs = zip(missing, extra, strict=True)
        if any(len(cell) > 1 and target.count_held(name, pa.array([cell])) for name, cell in pairs):
            problem = f"has other columns than the table, and they look like a row: {','.join(extra)!r:.200}"
            raise SchemaChange(f"{grid.label} {problem}.", hint=ROW_OR_HEADER)
    filled = []
    if options.fill_missing and len(missing) < len(target.names):
        filled = [name for name in missing if name not in target.required and Naming(options, ()).changed([name])]
        missing = [name for name in missing if name not in filled]
    if filled and (new := [name for name in extra if name not in options.rename.values()]):
        flags = " ".join(_rename_flag(name, [name]) for name in new)
        flags += "" if target.may_change or target.may_grow else " --allow-new-columns"
        raise SchemaChange(
            f"{grid.label} lacks {listed(filled)}, which would be all NULL, and has the new {listed(new)}.",
            hint=f"If a column was renamed, pass {_rename_flag(new[0], filled)}; if not, {flags} confirms what is new.",
        )
    if not target.may_change and (missing or (extra and not target.may_grow)):
        problem = f"{grid.label} has other columns than the table: it {difference(missing, extra)}."
        raise SchemaChange(problem, hint=f"{_other_columns_cure(target, missing, extra)}.")
    in_order = [name for name in target.names if name in in_file or (name in filled and not target.is_patch)]
    keeps_order = [name for name in in_file if name in target.fields] == in_order
    if (extra or missing) and in_file.keys() >= set(in_order) and (target.may_change or keeps_order):
        return list(in_file)
    return [*in_order, *extra]


def difference(missing: Sequence[str], extra: Sequence[str]) -> str:
    faults = (f"{what} {listed(names)}" for what, names in (("lacks", missing), ("has the new", extra)) if names)
    return " and ".join(faults)


def _other_columns_cure(target: Target, missing: list[str], extra: list[str]) -> str:
    if extra and [name.strip('"') for name in extra] == missing:
        return "Its header is in quotes, which --quote none takes for text. Pass --quote double"
    if missing and extra:
        rename = f"{suggestion(extra[0], missing)} If a column was renamed, pass {_rename_flag(extra[0], missing)}"
        return f"{rename.lstrip()}. Otherwise, {target.schema_cure}"
    if extra:
        drop = " ".join(f"--drop {shlex.quote(name)}" for name in extra[:5])
        how = "first `replace` the table from a whole delivery with" if target.is_batch else "pass"
        others = "" if target.is_batch else f"; {target.schema_cure} of any kind"
        return f"Pass {drop} to go without. To add columns, {how} --allow-new-columns{others}"
    if lacking := [name for name in missing if name in target.required]:
        return f"A row cannot be told without {listed(lacking)}"
    if target.is_deletion:
        keys = " ".join(f"--key {shlex.quote(name)}" for name in target.names if name not in missing)
        return f"To delete rows by these columns alone, pass {keys}"
    if target.is_patch:
        return "Pass --fill-missing to update only the columns that it has"
    return f"Pass --fill-missing to read an absent column or JSON key as NULL. If it is gone, {target.schema_cure}"


def _rename_flag(extra: str, missing: Sequence[str]) -> str:
    return f"--rename {shlex.quote(f'{extra}={missing[0]}')}" if len(missing) == 1 else "--rename OLD=NEW"


class Plan:
    """All that decides how the columns of one grid are read."""

    def __init__(self, grid: Grid, target: Target, options: ReadOptions) -> None:
        self.grid, self.target, self.options = with_names_of(grid, [*target.names, *target.ignored]), target, options
        self.names = names = _resulting_names(self.grid, target, options)
        self.key, self.partition = columns_among(target.key, names), columns_among(target.partition, names)
        self.declared = {
            name: parse_type(kind)
            for some, kind in options.types.items()
            for name in require_columns(some, names, "--type")
        }
        # A column that is only remembered need not be there, and may since have become text.
        numeric = [
            name for name in names if name not in target.fields or is_number(plain_type(target.fields[name].type))
        ]
        usual = {each: columns_among(options.remembered.get(each.name, ()), numeric) for each in (MONEY, PERCENT)}
        given = {each: require_columns(getattr(options, each.name), names, f"--{each.name}") for each in usual}
        self.amounts = {name: style for style, some in (*usual.items(), *given.items()) for name in some}
        self.locale = _locale_of(options, grid.delimiter)
        self.inferred_candidates = cache(partial(inferred_candidates, self.locale))
        self.stored_candidates = cache(partial(stored_candidates, locale=self.locale))


def _locale_of(options: ReadOptions, separator: str | None) -> Locale:
    formats = [DateFormat(pattern, options.latest_year) for pattern in dict.fromkeys(as_list(options.date_format))]
    mark, order = (options.remembered.get(name, {}).get(separator or "") for name in ("decimal_marks", "date_orders"))
    if orders := {each.order for each in formats} - {None}:
        order = orders.pop() if len(orders) == 1 else MIXED
    given_mark = COMMA if options.decimal_comma else POINT if options.decimal_point else None
    return Locale(separator, formats, given_mark, mark, order)


class Column:
    """One of the resulting columns, and the readings that its cells so far leave."""

    def __init__(self, name: str, plan: Plan, first: Block | None) -> None:
        self.name, self.plan, self._target, self._options = name, plan, plan.target, plan.options
        self.stored, self._own = plan.target.fields.get(name), plan.grid.field(name)
        self.is_key, self.amount = name in plan.key, plan.amounts.get(name)
        self._markers = markers_of(name, plan.options.null)
        self.is_typed = self._own is not None and not (self.amount and plain_type(self._own.type) == pa.string())
        """Whether the file brings its type."""
        self.is_open = self._is_open(first)
        """The table has it, but never had a value in it."""
        is_free = self.stored is None and not self.amount and (self._own is None or plan.target.layout is None)
        declared = plan.declared.get(name, pa.string() if plan.options.all_text and is_free else None)
        self.is_declared = declared is not None
        self.candidates = self.all_candidates = self._candidates(declared)
        self._require_markers_unused()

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
        return (
            (self.is_key or self.name in self.plan.partition) and is_fraction and self.reading.choice in (POINT, COMMA)
        )

    @property
    def layout(self) -> pa.Field:
        fitting = (each for each in (self._own, self.stored) if each is not None and plain_type(each.type) == self.type)
        return next(fitting, pa.field(self.name, self.type)).with_name(self.name)

    def limit_to(self, candidates: Iterable[Reading]) -> None:
        self.candidates = self.all_candidates = tuple(candidates)

    def cells(self, block: Block) -> Cells:
        cells = block.columns.get(self.name)
        return Cells(pa.nulls(len(block), pa.string())) if cells is None else cells

    def cleaned(self, cells: Cells) -> Cells:
        """With this column's markers as NULL, and `="00742"` as the text that a spreadsheet would show."""
        if cells.values.type != pa.string():
            return cells
        if markers := self._markers:
            cells = replace(cells, values=nulled(cells.values, markers), null_markers=[*cells.null_markers, *markers])
        if cells.literal is None and _has_formulas(cells.values) and not self._keeps_formulas:
            values = pc.replace_substring_regex(cells.values, f"^{_TEXT_FORMULA}$", r"\1")
            # Like a string in JSON, such a cell says that it is text.
            cells = replace(cells, values=values, literal=pa.repeat(False, len(values)), from_json=True)
        return cells

    @cached_property
    def _keeps_formulas(self) -> bool:
        is_as_written = self._own is not None or self._options.all_text
        return is_as_written or any(map(_has_formulas, self._target.values(self.name)))

    def tolerant(self, cells: Cells) -> Cells:
        """With N/A and its like as NULL, unless the column turns out to be text. In a key, they tell rows apart."""
        return cells if self.is_typed or self.is_key or cells.has_common_markers else cells.with_common_markers()

    def named_value(self, block: Block, row: int) -> str:
        return f"column {self.name!r}: {shown(self.cells(block).values.slice(row, 1))[0]}"

    def advice(self, text: str) -> str:
        """Advice with this column's name in place of COLUMN, ready for a shell."""
        return re.sub(r"COLUMN(=\w+(?:\([\d,]+\))?)?", lambda found: shlex.quote(self.name + (found[1] or "")), text)

    def _require_markers_unused(self) -> None:
        """Quotes do not protect a marker of one column, so a snapshot with such a text would read back without it."""
        usual = markers_of(self.name, self._options.remembered.get("null", ()))
        for marker in usual if self.type == pa.string() and not self._target.is_batch else ():
            if self._target.count_held(self.name, pa.array([marker])):
                flag = f"--null {shlex.quote(f'{self.name}={marker}')}"
                raise AmbiguousValue(
                    f"column {self.name!r} of the table has the text {marker!r}, which the remembered {flag} erases.",
                    hint=f"Pass --forget-options to keep it as text, or --forget-options {flag} if it is NULL.",
                )

    @property
    def _is_meant_as_text(self) -> bool:
        return self._options.all_text or self.name in self._options.remembered.get("text_columns", ())

    def _is_open(self, first: Block | None) -> bool:
        is_declared = self.name in self.plan.declared
        if self.stored is None or plain_type(self.stored.type) != pa.string():
            return False
        is_text_in_file = self._own is not None and plain_type(self._own.type) in (pa.string(), pa.null())
        if is_text_in_file or (self._is_meant_as_text and not is_declared):
            return False
        # A glance at the cells spares most text columns a look at the table.
        if first is not None and not (self.is_typed or is_declared):
            glance = self.tolerant(self.cells(first).slice(0, _GLANCE))
            reading = narrowed(self.plan.inferred_candidates(), glance)[0]
            is_text = reading.type == pa.string() and reading.doubt in (None, TEXT.doubt)
            if is_text and glance.bare.null_count < len(glance):
                return False
        return self._target.never_had_value(self.name)

    def _candidates(self, declared: pa.DataType | None) -> Candidates:
        plan, target, amount = self.plan, self._target, self.amount
        stored = None if self.stored is None or self.is_open else plain_type(self.stored.type)
        cure = f"If this is meant, {target.schema_cure}."
        if stored is not None and not target.may_change and declared not in (None, stored):
            problem = f"--type makes column {self.name!r} {type_name(declared)}, but the table has {type_name(stored)}."
            raise SchemaChange(problem, hint=cure)
        if self.is_typed:
            return self._typed_candidates(self._own, declared, stored)
        if declared is not None:
            return (
                self._amounts(amount, declared) if amount and is_number(declared) else plan.stored_candidates(declared)
            )
        if amount:
            kept = self._amounts(amount, stored) if stored is None or is_number(stored) else ()
            if not kept and not target.may_change:
                problem = f"--{amount.name} makes column {self.name!r} a number, but the table has {type_name(stored)}."
                raise SchemaChange(problem, hint=cure)
            return (*kept, *self._amounts(amount, None)) if target.may_change else kept
        if stored is None:
            return plan.inferred_candidates()
        if stored == pa.string():
            return (AS_WRITTEN if self._is_meant_as_text else TEXT,)
        kept = plan.stored_candidates(stored)
        if target.may_change:
            return (*kept, *plan.inferred_candidates())
        return (*kept, *growing_candidates(stored, plan.locale)[1:]) if target.may_grow else kept

    def _amounts(self, style: Style, kind: pa.DataType | None) -> Candidates:
        """A column of `--percent` with no sign holds the fractions. One with only some signs is not guessed at."""
        found = amount_candidates(kind, style, self.plan.locale)
        bare = amount_candidates(kind, GROUPED, self.plan.locale) if style == PERCENT else ()
        if self.is_declared or not bare:
            return (*found, *bare)

        def too_large(cells: Cells, reading: Reading) -> pa.Array:
            is_bare = pc.and_(pc.invert(pc.match_substring(cells.bare, "%")), cells.unit != "%")
            if not is_bare.true_count:
                return is_bare
            sizes = pc.abs(reading.parse(cells).cast(pa.float64(), safe=False))
            return pc.and_(is_bare, pc.greater(sizes, self._largest_fraction))

        problem = "has no percent sign, so its scale is not known: it could be a fraction or a percentage"
        hint = f"Ask for a file that has the signs, or pass --type COLUMN={type_name(bare[0].type)} to keep the numbers"
        # A number in JSON or a workbook has no sign, and still fits those that are found first.
        readings = (*found, *bare)
        return tuple(replace(each, doubt=Doubt(partial(too_large, reading=each), problem, hint)) for each in readings)

    @cached_property
    def _largest_fraction(self) -> float:
        """What a bare number can be in a column of percentages: one of the table's size, or not far above it."""
        numbers = (
            each.cast(pa.float64(), safe=False) for each in self._target.values(self.name) if is_number(each.type)
        )
        largest: float = max((pc.max(pc.abs(each)).as_py() or 0 for each in numbers), default=0)
        return max(largest, min(1, 10 * largest)) if largest else 1

    def _typed_candidates(self, own: pa.Field, declared: pa.DataType | None, stored: pa.DataType | None) -> Candidates:
        def reading(kind: pa.DataType, cast: Callable[[pa.Array, pa.DataType], pa.Array] = padded_cast) -> Reading:
            return Reading(kind, lambda cells: cast(cells.values, kind))

        if (frequency := period_of(own)) and not is_number(wanted := declared or stored or pa.date32()):
            if frequency in PERIODS_WITH_DAYS:
                return (reading(wanted, lambda counts, kind: through_text(first_days(counts, frequency), kind)),)
            if declared is None and stored is None:
                hint = "Write it with .dt.to_timestamp(), or pass --type COLUMN=int64 for their counts since 1970."
                problem = f"{self.plan.grid.label}, column {self.name!r} holds pandas periods ({frequency})."
                raise AmbiguousValue(problem, hint=self.advice(hint))
        if declared is not None:
            return (reading(declared, _as_declared),)
        own_types = [plain_type(own.type), *self.plan.grid.other_types.get(self.name, ())]
        as_they_are = tuple(reading(reduce(with_fields_of, own_types, kind)) for kind in own_types)
        if stored is None:
            return as_they_are
        kept = reading(stored, exact_cast)
        if self._target.may_change:
            return (kept, *as_they_are) if same_kind(own_types[0], stored) else as_they_are
        return (kept, reading(reduce(with_fields_of, own_types, stored))) if self._target.may_grow else (kept,)


def _has_formulas(values: pa.Array) -> bool:
    return values.type == pa.string() and may_hold(values, "=") and bool(matches(values, _TEXT_FORMULA).true_count)


def _as_declared(values: pa.Array, kind: pa.DataType) -> pa.Array:
    return (exact_cast if same_kind(values.type, kind) else through_text)(values, kind)
