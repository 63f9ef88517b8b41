"""Checking an ODCS contract on rows, once or on every write. Every rule ends up checked, or named as not checked."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from fractions import Fraction
from functools import cache, cached_property, partial, reduce
from itertools import islice
from math import inf
from typing import TypedDict

import pyarrow as pa

from sverify_cli.contracts.odcs import constraints
from sverify_cli.contracts.odcs.contract import OWN_ENGINE, OdcsContract, OdcsRule, Step, Threshold, Unsupported, exact
from sverify_cli.contracts.odcs.document import Element
from sverify_cli.contracts.odcs.subjects import Subject, failing_if, logical_type
from sverify_cli.errors import NotFound, Refused, SqlError, UsageError
from sverify_cli.events import notice
from sverify_cli.formats.options import ReadOptions
from sverify_cli.formats.read import file_bag
from sverify_cli.locations.location import Database
from sverify_cli.rows.bag import Bag, MemoryBag, Stream
from sverify_cli.rows.types import find_column, is_number, type_name
from sverify_cli.rules.check import (
    POSITION,
    ROWS,
    Check,
    Numbered,
    Outcome,
    Tally,
    evaluate,
    explain_broken,
    first_line,
)
from sverify_cli.sql.session import FEW_ROWS, Session
from sverify_cli.sql.statement import Binder, MissingColumn, Statement, find_table
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.table import DiskTable, Table
from sverify_cli.words import literal, quoted

_REFERENCE = re.compile(r"([\w-]+)\.([\w-]+)|/?schema/([\w-]+)/properties/([\w-]+)")
_PLACEHOLDER = re.compile(r"""(["'`]?)\$?\{(?:(object|table|model)|property|column|field)\}\1""")
_OBJECT = "checked$rows"  # No table of a project can have this name.
_COUNTING = re.compile(rf"\s*SELECT\s+count\(\*\)\s+FROM\s+{re.escape(quoted(_OBJECT))}\s+WHERE\b(.*)", re.I | re.S)

Origin = str | Database | None
"""Where the rows being checked are from: a table of the project, a table of a database, or anywhere else."""
_Outcome = Outcome[OdcsRule]


def check(contract: OdcsContract, rows: Bag, project: ProjectDirectory, origin: Origin) -> list[_Outcome]:
    """One outcome for each rule of the one object, but for prose."""
    outcomes = [Outcome(rule) for rule in contract.rules if not rule.is_prose]
    checks: list[tuple[_Outcome, Check]] = []
    is_small = len(rows) <= FEW_ROWS and all(rule.kind != "relationship" for rule in contract.rules)
    with Session(is_small=is_small) as session:
        checker = _Checker(contract, rows, project, origin, Binder(rows.schema, session))
        for outcome in outcomes:
            with _recording(outcome):
                if each := checker.check_of(outcome.rule):
                    checks.append((outcome, each))
                else:
                    checker.run_query(outcome)
        session.show(checker.shown)
        results = evaluate([each for _, each in checks], session)
    for (outcome, each), found in zip(checks, results, strict=True):
        with _recording(outcome):
            if isinstance(found, Tally):
                _judge_count(outcome, found, each.remark)
            elif outcome.rule.kind == "sql":
                checker.run_query(outcome)
            elif outcome.rule.kind == "custom" and len(rows):
                _fail_on_rows(outcome, found)
            else:
                outcome.error = found
    return outcomes


def undescribed(contract: OdcsContract, rows: Bag) -> list[str]:
    """The columns that an object does not mention, unless all its rules are about the whole table."""
    (table,), names = contract.objects, rows.schema.names
    known = {find_column(name, names) for each in table.get("properties", ()) for name in Step.to(each).names}
    if not known and any(not rule.is_prose for rule in contract.rules):
        return []
    return [name for name in names if name not in known]


@contextmanager
def _recording(outcome: _Outcome) -> Iterator[None]:
    try:
        yield
    except MissingColumn as missing:
        outcome.missing_column = missing.name
    except (Unsupported, SqlError) as error:
        outcome.error = error


def _judge_count(outcome: _Outcome, tally: Tally, remark: str) -> None:
    offending, examined, offenders = tally
    if outcome.rule.kind not in ("library", "sql"):
        outcome.has_failed, outcome.remark = offending > 0, remark
    elif outcome.rule.kind == "library" and outcome.rule.value.get("unit") == "percent":
        _judge(outcome, Fraction(100 * offending, examined or 1), f"%, {offending:,} of {examined:,}")
    else:
        _judge(outcome, Fraction(offending))
    if outcome.has_failed:
        outcome.offenders = offenders


def _judge(outcome: _Outcome, measured: Fraction | float | None, unit: str = "") -> None:
    threshold = Threshold.of(outcome.rule.value)
    if measured is None:
        outcome.has_failed, outcome.remark = True, "its query gave no number"
        return
    outcome.has_failed = not threshold.admits(measured)
    outcome.measured = int(measured) if measured % 1 == 0 else float(measured)
    outcome.remark = f"measured {round(outcome.measured, 4) if unit else outcome.measured:,}{unit}"
    if outcome.measured in outcome.rule.value.get("mustBeBetween", ()):
        outcome.remark += ", and the standard excludes the bounds"


def _fail_on_rows(outcome: _Outcome, error: Exception) -> None:
    """A rule that fails only because of the rows is broken. Otherwise one bad value could have it skipped."""
    outcome.has_failed, outcome.remark = True, f"it fails on these rows: {first_line(error)}"


class _Checker:
    """The rows being checked go by the names of their object. Any other name is looked for in the project."""

    def __init__(
        self, contract: OdcsContract, rows: Bag, project: ProjectDirectory, origin: Origin, binder: Binder
    ) -> None:
        self._contract, self._rows, self._project, self._origin = contract, rows, project, origin
        self._binder = binder
        (self._own,) = contract.objects
        self._root = Subject.of(rows.schema, self._own)
        self.shown: dict[str, Bag] = {ROWS: Numbered(rows)}
        """What the checks read, by the names that they use."""
        self._read = cache(lambda table: DiskTable(project, table).read(None)[1])
        self._read_beside = cache(partial(_in_same_database, origin))

    def check_of(self, rule: OdcsRule) -> Check | None:
        """None for a query that has to run by itself."""
        subject = replace(reduce(Subject.enter, rule.path, self._root), element=rule.element)
        if rule.kind not in ("present", "logicalType"):
            subject.require_readable()
        if rule.keyword == "quality" and rule.kind != "library" and "metric" in rule.value:
            raise Unsupported(f"it has both a metric and `type: {rule.kind}`. Take one away")
        if rule.kind == "sql":
            return self._counting(rule)
        if rule.kind == "custom":
            if rule.value["engine"] != OWN_ENGINE:
                raise Unsupported(f"it is written for another engine, {rule.value['engine']}")
            return Check.unless(self._typed_rows, self._binder.condition(str(rule.value["implementation"])).sql)
        if rule.kind == "relationship":
            return self._orphans(subject, rule.value)
        is_date = (rule.kind, rule.value) == ("logicalType", "date")
        has_time = pa.types.is_timestamp(subject.kind) or pa.types.is_time(subject.kind)
        if is_date and has_time and self._contract.document["apiVersion"].startswith("v3.0."):
            return subject.unless("true")  # Version 3.0 had no other type for them.
        return constraints.offenders(subject, rule.kind, rule.value)

    def run_query(self, outcome: _Outcome) -> None:
        Threshold.of(outcome.rule.value)  # One that cannot be read is no fault of the rows.
        try:
            _judge(outcome, self._measure(outcome.rule, self._rows))
        except (Unsupported, SqlError) as error:
            self._measure(outcome.rule, MemoryBag.empty(self._rows.schema))  # If this fails too, it cannot be checked.
            _fail_on_rows(outcome, error)

    def _names(self, name: str) -> list[str]:
        described = self._contract.named(name)
        return Step.to(described).names if described else [name]

    def _in_project(self, name: str) -> str | None:
        return next(filter(None, (find_table(each, self._project.names()) for each in self._names(name))), None)

    def _is_own(self, name: str) -> bool:
        """Whether it names the object of the rows being checked, or the table that they are from or for."""
        return self._contract.named(name) is self._own or self._in_project(name) == (self._origin or "")

    def _stored(self, name: str) -> Bag:
        if (table := self._in_project(name)) is None:
            raise Unsupported(f"the project has no table {' or '.join(map(repr, self._names(name)))}")
        return self._read(table)

    def _related(self, name: str) -> Bag:
        """Only a relationship looks in the rows' database: a query could show what else is in there."""
        if self._is_own(name):
            return self._rows
        beside = next((rows for rows in map(self._read_beside, self._names(name)) if rows is not None), None)
        return self._stored(name) if beside is None else beside

    def _orphans(self, subject: Subject, link: Element) -> Check:
        """As with a foreign key in SQL, a combination that has a NULL refers to nothing."""
        table, names = _ends(link["to"])
        subjects = [subject]
        if link["from"]:
            own_table, own_names = _ends(link["from"])
            if self._contract.named(own_table) is not self._own:
                raise Unsupported(f"it starts at {own_table!r}, which is not this object")
            subjects = list(map(self._root.child, own_names))
        if len(subjects) != len(names):
            raise Unsupported("its two ends have different numbers of columns")
        rows, alias = self._related(table), f"other_{len(self.shown)}"
        try:
            targets = list(map(Subject.of(rows.schema, self._contract.named(table) or {}).child, names))
        except MissingColumn as missing:
            raise MissingColumn(f"{table}.{missing.name}") from None
        self.shown[alias] = Numbered(rows)
        present, keys, equal = " AND ".join(f"{each.sql} IS NOT NULL" for each in subjects), [], []
        for number, ends in enumerate(zip(subjects, targets, strict=True)):
            mine, theirs = map(Subject.parsed, ends)
            if _family(mine.kind) != _family(theirs.kind):  # DuckDB would cast one side, and find 007 where 7 is.
                kinds = f"{type_name(mine.kind)} with {type_name(theirs.kind)}"
                both = f"{present} AND EXISTS (FROM {alias} WHERE {theirs.sql} IS NOT NULL)"
                refusal = failing_if(both, f"it compares {kinds}. Give both columns one type")
                return Check(mine.source, f"CASE WHEN {refusal} THEN false ELSE {present} END")
            keys.append(f"{theirs.sql} AS key_{number}")
            equal.append(f"{mine.sql} = key_{number}")
            # DuckDB compares an integer with a float as a float, in which large neighbours are one number.
            if pa.types.is_integer(mine.kind) != pa.types.is_integer(theirs.kind):
                equal.append(f"TRY_CAST({mine.sql} AS HUGEINT) = TRY_CAST(key_{number} AS HUGEINT)")
        matching = f"FROM (SELECT {', '.join(keys)} FROM {alias}) WHERE {' AND '.join(equal)}"
        return Check(subjects[0].source, f"{present} AND NOT EXISTS ({matching})")

    def _counting(self, rule: OdcsRule) -> Check | None:
        """Most queries count the rows that meet a condition. As checks they share one pass, and can show those rows."""
        if counting := _COUNTING.fullmatch(self._query(rule, _OBJECT)):
            with suppress(SqlError):
                return Check(self._typed_rows, self._binder.condition(counting[1]).sql)
        return None

    def _measure(self, rule: OdcsRule, rows: Bag) -> Fraction | float | None:
        """The one value that the query of a rule gives, with these as the checked rows.

        Beside `{object}`, the table's own name means its stored rows, so that a rule can compare with them. Alone it
        means the checked rows, or a rule that was written without the placeholder would guard nothing.
        """
        sql, names = _read_only(self._query(rule, _OBJECT))
        checked = {_OBJECT}
        if not (_OBJECT in names and any(map(self._is_own, names))):
            sql, names = _read_only(self._query(rule, self._own["name"]))  # A column may be qualified by that name.
            checked = set(filter(self._is_own, names))
        tables = {name: rows if name in checked else self._stored(name) for name in names}
        with Session(is_small=sum(map(len, tables.values())) <= FEW_ROWS) as session:
            for name, table in tables.items():
                if name in checked or self._is_own(name):
                    session.show({f"{name}$raw": Numbered(table)})
                    typed = f"SELECT {self._typed_columns(table.schema)} FROM {quoted(f'{name}$raw')}"
                    with session.errors():
                        session.connection.execute(f"CREATE TEMP VIEW {quoted(name)} AS {typed}")
                else:
                    session.show({name: table})
            return _one_value(session.run(sql))

    def _query(self, rule: OdcsRule, table: str) -> str:
        def meaning(placeholder: re.Match[str]) -> str:
            is_text = placeholder[1] == "'"
            if placeholder[2]:
                names = [self._own["name"] if is_text else table]
            elif not rule.path or any(step.is_inner for step in rule.path):
                raise Unsupported(f"{placeholder[0]} stands for no column here")
            else:
                names = [self._root.field_name(rule.path[0]), *(step.names[0] for step in rule.path[1:])]
            return literal(".".join(names)) if is_text else ".".join(map(quoted, names))

        return _PLACEHOLDER.sub(meaning, rule.value["query"])

    @cached_property
    def _typed_rows(self) -> str:
        return f"(SELECT {POSITION}, {self._typed_columns(self._rows.schema)} FROM {ROWS})"

    def _typed_columns(self, schema: pa.Schema) -> str:
        """A select list over `Numbered` rows, which gives each column its own name and its logical type."""
        root, elements = Subject.of(schema, self._own), {}
        for element in self._own.get("properties", ()):
            with suppress(MissingColumn):
                elements[root.field_name(Step.to(element))] = element
        subjects = {name: replace(root.enter(Step(name)), element=elements.get(name, {})) for name in schema.names}
        return ", ".join(f"{subject.parsed().sql} AS {quoted(name)}" for name, subject in subjects.items())


def _in_same_database(origin: Origin, name: str) -> Bag | None:
    """Another table of the same schema."""
    if isinstance(origin, Database) and "." not in name:
        schema, dot, _ = (origin.table or "").rpartition(".")
        with suppress(NotFound):
            return file_bag(Database(origin.name, origin.address, f"{schema}{dot}{name}"), ReadOptions())
    return None


def _ends(references: Sequence[str]) -> tuple[str, list[str]]:
    """The one table that some references name, and its columns."""
    ends = []
    for reference in references:
        if not (found := _REFERENCE.fullmatch(reference)):
            raise Unsupported(f"{reference!r} is in another file, or inside a column")
        ends.append((found[1] or found[3], found[2] or found[4]))
    if len({table for table, _ in ends}) > 1:
        raise Unsupported("one of its ends is in several tables")
    return ends[0][0], [column for _, column in ends]


def _family(kind: pa.DataType) -> str:
    return "number" if is_number(kind) else logical_type(kind) or type_name(kind)


def _read_only(query: str) -> tuple[str, list[str]]:
    """A query that only reads, with the tables that it names, each in one of its spellings."""
    statement = Statement(query)
    if statement.tree is None:
        raise Unsupported("its query is a PIVOT that does not list its columns")
    return statement.sql, sorted({typed.lower(): typed for typed in statement.table_names}.values())


def _one_value(result: Stream) -> Fraction | float | None:
    values = [each.as_py() for each in islice((value for batch in result.batches for value in batch[0]), 2)]
    kind = result.layout.types[0]
    if len(result.layout) > 1 or len(values) > 1 or not (is_number(kind) or kind in (pa.bool_(), pa.null())):
        raise Unsupported("its query must give one number or truth value")
    if not values or (value := values[0]) is None or value != value:
        return None
    return value if abs(value) == inf else exact(value)


class OdcsGuard(TypedDict):
    text: str
    object: str
    skipped: list[str]
    """The rules that could not be checked when it was set. No other may go unchecked later."""


def make_guard(contract: OdcsContract, table: Table, rows: Bag, *, skip_unsupported: bool) -> OdcsGuard:
    """Refuses unless the table's present rows meet the contract."""
    contract = contract.about(table.name)
    outcomes = _require(contract, table, rows, "breaks the contract as it is now, so nothing was set:")
    if unchecked := [outcome for outcome in outcomes if outcome.error]:
        if not skip_unsupported:
            raise _not_checked(unchecked, "nothing was set", "Pass --skip-unsupported to go without them.")
        notice(f"these rules will not be checked:{_reasons(unchecked)}")
    if len(unchecked) == len(outcomes):
        notice("nothing in the contract can be checked on rows, so it will refuse none.")
    skipped = [str(outcome.rule) for outcome in unchecked]
    return OdcsGuard(text=contract.text, object=contract.objects[0]["name"], skipped=skipped)


def require_guard(guard: OdcsGuard, table: Table, rows: Bag) -> None:
    """Refuse rows that break it. A skipped rule counts again as soon as it can be checked."""
    contract = OdcsContract.parse(guard["text"]).choose(guard["object"])
    outcomes = _require(contract, table, rows, "would break its contract, so nothing was changed:")
    if lost := [each for each in outcomes if each.error and str(each.rule) not in guard["skipped"]]:
        cure = f"`sverify-cli source set {table.name} --require-contract FILE --skip-unsupported`"
        raise _not_checked(lost, "nothing was changed", f"Remove the cause, or set the contract anew with {cure}.")


def _require(contract: OdcsContract, table: Table, rows: Bag, refusal: str) -> list[_Outcome]:
    assert isinstance(table, DiskTable), "only a source in a project has standing settings"
    outcomes = check(contract, rows, table.project, table.name)
    if grave := explain_broken([outcome for outcome in outcomes if not outcome.is_warning], rows):
        raise Refused(f"{table.name} {refusal}{grave}", "rule-broken")
    for outcome in outcomes:
        if outcome.is_broken:
            notice(outcome.explain(rows))
    return outcomes


def _reasons(unchecked: Sequence[_Outcome]) -> str:
    return "".join(f"\n  {outcome.rule}: {outcome.reason}." for outcome in unchecked)


def _not_checked(unchecked: Sequence[_Outcome], ending: str, hint: str) -> UsageError:
    problem = f"{len(unchecked)} rule(s) of the contract cannot be checked, so {ending}:{_reasons(unchecked)}"
    return UsageError(problem, "not-checked", hint=hint)
