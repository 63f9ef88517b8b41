"""Checking rules on rows. `evaluate` runs all SQL on DuckDB; `not_null`, `unique` and `references` need no engine."""

import shlex
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sverify_cli.compare.difference import Recast, common_schema, recast
from sverify_cli.errors import Refused, SqlError, UsageError, listed, suggestion
from sverify_cli.parallel import meanwhile
from sverify_cli.rows.bag import Bag, Columns, MemoryBag, projected
from sverify_cli.rows.buffers import Ints, Mask, all_but, as_mask
from sverify_cli.rows.change import repeated_rows, rows_with_keys
from sverify_cli.rows.types import ConversionError, find_column, is_number, no_column, require_columns
from sverify_cli.rules.model import Condition, NotNull, References, Rule, Unique
from sverify_cli.store.table import Table
from sverify_cli.values import cells
from sverify_cli.values.convert import exact_cast
from sverify_cli.values.render import row_lines
from sverify_cli.words import quoted

if TYPE_CHECKING:
    from sverify_cli.sql.session import Session

AnyRule = TypeVar("AnyRule", covariant=True)
Tables = Callable[[str], Bag]
"""The rows of the table that a `references` names."""

ROWS = "numbered$rows"
"""What checks call the rows that they are about. No table of a project can have this name."""
POSITION = "row$position"
EXAMPLES = 5
_ANY_NUMBER = pa.decimal256(76, 38)


@dataclass
class Outcome(Generic[AnyRule]):
    """What came of checking one rule, whoever wrote it and wherever it ran."""

    rule: AnyRule
    """With its columns spelled as the table spells them."""
    missing_column: str | None = None
    offenders: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """The positions of the rows that break it. For `unique`, all rows that share a key."""
    on_cluster: tuple[int, Bag] | None = None
    """In place of those, how many rows break it on a cluster, and the few that were fetched."""
    measured: float | None = None
    """What a metric or a query gave."""
    has_failed: bool = False
    """Whether it is broken as a whole, as by a measurement, even if no row is to blame."""
    remark: str = ""
    """What else a reader should know, such as why it is broken."""
    error: Exception | None = None
    """Why it could not be checked."""

    @property
    def offending_rows(self) -> int:
        return self.on_cluster[0] if self.on_cluster else len(self.offenders)

    @property
    def is_broken(self) -> bool:
        return self.has_failed or self.missing_column is not None or self.offending_rows > 0

    @property
    def is_warning(self) -> bool:
        """Whether a contract gives the rule so low a severity that breaking it is no failure."""
        return bool(getattr(self.rule, "is_warning", False))

    @property
    def reason(self) -> str:
        return first_line(self.error)

    def explain(self, rows: Bag) -> str:
        if (missing := self.missing_column) is not None:
            quotes = " If it is meant as text, put it in single quotes." if isinstance(self.rule, Condition) else ""
            return f"{self.rule}: there is no column {missing!r}.{suggestion(missing, rows.schema.names)}{quotes}"
        count = self.offending_rows
        broken_by = f"broken by {count:,} row(s)" if count and self.measured is None else ""
        said = "; ".join(filter(None, [broken_by, self.remark]))
        return f"{self.rule}: {said}{row_lines(self.examples(rows), count)}"

    def examples(self, rows: Bag) -> Bag:
        """The first few offenders."""
        if self.on_cluster:
            return self.on_cluster[1]
        return MemoryBag(pa.Table.from_batches(rows.batches_at(self.offenders[:EXAMPLES]), rows.schema))


class RuleError(SqlError):
    """A rule cannot be evaluated, so it neither holds nor is broken."""

    def __init__(self, rule: Condition, cause: SqlError, *, is_about_rows: bool = False) -> None:
        reason = cause.problem.partition("\n\n")[0]  # DuckDB goes on to quote the query that we made of the rule.
        super().__init__(f"{rule.title} cannot be evaluated: {reason}", hint=cause.hint)
        self.rule = rule
        self.is_about_rows = is_about_rows
        """Whether the rule suits the columns, and failed only as it ran."""


def first_line(error: Exception | None) -> str:
    """Why a rule was not checked, to go inside a sentence."""
    return str(error).partition("\n")[0].rstrip(".")


def tables_beside(table: Table, rows: Bag) -> Tables:
    """The project's current rows, with `rows` in place of those of `table`."""
    return lambda name: rows if name.lower() == table.name.lower() else table.neighbour(name).read(None)[1]


def require(rows: Bag, rules: Sequence[Rule], subject: str, tables: Tables | None = None) -> list[Rule]:
    """Refuse unless every rule holds. Returns the rules with their columns spelled as the table spells them."""
    outcomes = check(rows, rules, tables)
    if any(outcome.is_broken for outcome in outcomes):
        raise Refused(f"{subject}{explain_broken(outcomes, rows)}", "rule-broken")
    return [outcome.rule for outcome in outcomes]


def explain_broken(outcomes: Sequence[Outcome[Any]], rows: Bag) -> str:
    return "".join(f"\n{outcome.explain(rows)}" for outcome in outcomes if outcome.is_broken).replace("\n", "\n  ")


def check(rows: Bag, rules: Sequence[Rule], tables: Tables | None = None) -> list[Outcome[Rule]]:
    """One outcome for each rule. A rule that cannot be evaluated raises `RuleError`: it never passes."""
    names = rows.schema.names
    outcomes = [_spelled(rule, names) for rule in rules]

    def pending(kind: type) -> list[Outcome[Any]]:
        return [each for each in outcomes if isinstance(each.rule, kind) and each.missing_column is None]

    def check_columns() -> None:
        _find_nulls(rows, pending(NotNull))
        for outcome in pending(Unique):
            outcome.offenders = repeated_rows(rows, outcome.rule.columns)

    if conditions := pending(Condition):
        with meanwhile(check_columns):  # DuckDB starts on one core.
            _check_conditions(rows, conditions)
    else:
        check_columns()
    for outcome in pending(References):
        assert tables, "`parse_promises` refuses a `references`"
        outcome.offenders = orphans(rows, outcome.rule, tables(outcome.rule.table))
    return outcomes


def _spelled(rule: Rule, names: Sequence[str]) -> Outcome[Rule]:
    """An outcome with no offenders yet, whose rule spells its columns as the table does."""
    if isinstance(rule, Condition):
        return Outcome(rule)
    columns = []
    for typed in rule.columns if isinstance(rule, Unique) else [rule.column]:
        if (column := find_column(typed, names)) is None:
            return Outcome(rule, missing_column=typed)
        columns.append(column)
    if isinstance(rule, Unique):
        return Outcome(Unique(tuple(dict.fromkeys(columns))))
    return Outcome(replace(rule, column=columns[0]))


def _find_nulls(rows: Bag, outcomes: Sequence[Outcome[NotNull]]) -> None:
    """One pass serves all."""
    found: dict[str, list[Ints]] = {outcome.rule.column: [np.empty(0, np.int64)] for outcome in outcomes}
    start = 0
    for batch in rows.batches(list(found)) if found else ():
        for name, positions in found.items():
            if batch[name].null_count:
                positions.append(start + np.flatnonzero(as_mask(batch[name].is_null())))
        start += batch.num_rows
    for outcome in outcomes:
        outcome.offenders = np.concatenate(found[outcome.rule.column])


def _check_conditions(rows: Bag, outcomes: Sequence[Outcome[Condition]]) -> None:
    """Fill in the outcomes, or raise `RuleError`. Only this loads DuckDB."""
    from sverify_cli.sql.session import FEW_ROWS, Session
    from sverify_cli.sql.statement import Binder, BoundCondition, MissingColumn, notice_numbers_ordered_as_text

    numbers = {name: number for number, name in enumerate(rows.schema.names)}
    bound: list[tuple[Outcome[Condition], BoundCondition]] = []
    with Session(is_small=len(rows) <= FEW_ROWS) as session:
        binder = Binder(rows.schema, session)
        for outcome in outcomes:
            try:
                bound.append((outcome, binder.condition(outcome.rule.sql)))
            except MissingColumn as missing:
                outcome.missing_column = missing.name
            except SqlError as error:
                raise RuleError(outcome.rule, error) from None
        columns = {typed: name for _, condition in bound for typed, name in condition.columns.items()}
        as_typed = (f"c{numbers[name]} AS {quoted(typed)}" for typed, name in columns.items())
        source = f"(SELECT {', '.join([POSITION, *as_typed])} FROM {ROWS})"
        session.show({ROWS: Numbered(rows)})
        results = evaluate([Check.unless(source, condition.sql) for _, condition in bound], session)
    for (outcome, condition), result in zip(bound, results, strict=True):
        if isinstance(result, SqlError):
            raise RuleError(outcome.rule, result, is_about_rows=len(rows) > 0)
        outcome.offenders = result.offenders
        if result.offending:
            outcome.remark = _about_floats(condition.equated(), rows)
        if texts := {name.lower() for name in condition.ordered() if rows.schema.field(name).type == pa.string()}:
            notice_numbers_ordered_as_text(outcome.rule.title, texts, [rows])


def _about_floats(names: Sequence[str], rows: Bag) -> str:
    """Why an equation may be broken by rows that look right, as 0.1 + 0.2 = 0.3 is, and the cure."""
    if not (floats := [name for name in names if pa.types.is_floating(rows.schema.field(name).type)]):
        return ""
    flags = shlex.join(word for name in floats for word in ("--type", f"{name}=decimal(38,2)"))
    return (
        f"arithmetic on floats, here {listed(floats)}, rounds, so that 0.1 + 0.2 is not 0.3. Allow a difference, as in "
        f"abs(a - b) < 1e-9. Or, if it has no quotient, load them with their decimal places, as by {flags} (and "
        "--allow-schema-change, if the source has floats)"
    )


def orphans(rows: Bag, rule: References, referenced: Bag) -> Ints:
    """Their positions. Columns of two types are compared in the one that holds both, or else as text."""
    (target,) = require_columns([rule.target], referenced.schema.names, f"{rule}, in {rule.table}")
    values = referenced.table([target]).column(0)
    known = MemoryBag(pa.table({rule.column: pa.chunked_array([*values.chunks, pa.nulls(1, values.type)])}))
    schema = pa.schema([common_schema(known, rows).field(rule.column)])
    cast: Callable[[pa.Array, pa.DataType], pa.Array] = recast
    if schema.types == [pa.string()] and is_number(values.type) and is_number(rows.schema.field(rule.column).type):
        schema, cast = pa.schema({rule.column: _ANY_NUMBER}), _as_any_number  # As text, 100 would not be 100.00.
    try:
        found = rows_with_keys(Recast(rows, schema, cast), Recast(known, schema, cast))
    except ConversionError:
        problem = f"{rule} cannot be checked: no one type holds the numbers of both columns."
        raise UsageError(problem, hint="Load them with the same --type.") from None
    return np.flatnonzero(all_but(found, len(rows)))


def _as_any_number(numbers: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_floating(numbers.type):  # A larger one is printed as another whole number than it is.
        cells.require(pc.less_equal(pc.abs(numbers.cast(pa.float64())), 2.0**53))
    return exact_cast(numbers, kind)


def rows_where(rows: Bag, where: str) -> Bag:
    return rows.select(np.flatnonzero(meets(rows, where)))


def meets(rows: Bag, where: str) -> Mask:
    """Which rows meet the condition of a `--where`."""
    try:
        (outcome,) = check(rows, [Condition(where, noun="condition")])
    except SqlError as error:
        raise SqlError(f"--where: {error.problem}", error.code, hint=error.hint) from None
    if outcome.missing_column is not None:
        raise no_column(outcome.missing_column, rows.schema.names, "--where")
    return all_but(outcome.offenders, len(rows))


class Numbered(Bag):
    """Rows with their `POSITION`, and with columns named c0, c1 and so on, which SQL cannot confuse."""

    def __init__(self, rows: Bag) -> None:
        self._rows, self._names = rows, {f"c{number}": name for number, name in enumerate(rows.schema.names)}
        columns = zip(self._names, rows.schema.types, strict=True)
        super().__init__(pa.schema([(POSITION, pa.int64()), *columns]), len(rows))

    def with_dictionaries(self) -> Bag:
        return Numbered(self._rows.with_dictionaries())

    def batches(self, columns: Columns = None) -> Iterator[pa.RecordBatch]:
        schema, start = projected(self.schema, columns), 0
        wanted = [self._names[name] for name in schema.names if name != POSITION]
        for batch in self._rows.batches(wanted or self._rows.schema.names[:1]):
            end = start + batch.num_rows
            arrays = [np.arange(start, end) if name == POSITION else batch[self._names[name]] for name in schema.names]
            yield pa.RecordBatch.from_arrays(arrays, schema=schema)
            start = end


@dataclass(frozen=True)
class Check:
    """The rows of `source` that meet the condition `where` are the offenders."""

    source: str
    """For FROM. It has the `POSITION` of the table's row that each of its own comes from."""
    where: str
    remark: str = ""
    """What to say if there are any."""
    aggregate: str | None = None
    """How to count them, if not by `where`."""

    @classmethod
    def unless(cls, source: str, condition: str, *, may_be_null: str | None = None, remark: str = "") -> Self:
        """A condition must be true, so NULL offends. A row is exempt where the value `may_be_null` is NULL.

        Under CASE, as under WHERE, a term guards those after it: `k <> 0 AND n // k > 1` never divides by zero.
        """
        exempt = f"WHEN {may_be_null} IS NULL THEN NULL " if may_be_null else ""
        offends = f"CASE {exempt}WHEN {condition} THEN NULL ELSE true END"
        return cls(source, f"({offends} IS NOT NULL)", remark, f"count({offends})")

    @property
    def total(self) -> str:
        # With FILTER, DuckDB's work grows with the square of the number of checks.
        return self.aggregate or f"count(CASE WHEN {self.where} THEN 1 END)"


class Tally(NamedTuple):
    offending: int
    """What the check counted."""
    examined: int
    """The rows of its source."""
    offenders: Ints
    """The ascending positions of the table's rows."""


def evaluate(checks: Sequence[Check], session: "Session") -> list[Tally | SqlError]:
    """For each check, what it found or why it failed. The session has been shown the tables that they read."""
    by_source: dict[str, list[Check]] = defaultdict(list)
    for check in dict.fromkeys(checks):
        by_source[check.source].append(check)
    results: dict[Check, Tally | SqlError] = {}
    groups = deque(by_source.values())
    while groups:
        group = groups.popleft()
        try:
            results.update(zip(group, _together(group, session), strict=True))
        except SqlError as error:
            if middle := len(group) // 2:  # They are halved, until each failure stays with its own check.
                groups += group[:middle], group[middle:]
            else:
                results[group[0]] = error
    return [results[check] for check in checks]


def _together(checks: Sequence[Check], session: "Session") -> list[Tally]:
    """One pass counts for all. Only if some have offenders does another look for them."""
    source, totals = checks[0].source, ", ".join(check.total for check in checks)
    with session.errors():
        ((examined, *counts),) = session.connection.execute(f"SELECT count(*), {totals} FROM {source}").fetchall()
    offended = [check for check, count in zip(checks, counts, strict=True) if count and check.where != "false"]
    positions = {check: [np.empty(0, np.int64)] for check in checks}
    if offended:
        flags = ", ".join(f"CASE WHEN {check.where} THEN true ELSE false END" for check in offended)
        for batch in session.run(f"SELECT {POSITION}, {flags} FROM {source}").batches:
            numbers, *flagged = batch.columns
            for check, flag in zip(offended, flagged, strict=True):
                positions[check].append(numbers.to_numpy()[as_mask(flag)])
    # A row may offend with several items of a list. `np.unique` would take longer than the check did.
    distinct = (np.flatnonzero(np.bincount(np.concatenate(positions[check]))) for check in checks)
    return [Tally(count, examined, offenders) for count, offenders in zip(counts, distinct, strict=True)]
