"""Checking an ODCS contract on rows, once or on every write. Every rule ends up checked, or named as not checked."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from typing import TypedDict

import pyarrow as pa

from sverify_cli.contracts.odcs import constraints
from sverify_cli.contracts.odcs.contract import OWN_ENGINE, OdcsContract, OdcsRule, Step, Threshold, Unsupported
from sverify_cli.contracts.odcs.subjects import Subject
from sverify_cli.contracts.odcs.tables import Origin, Tables
from sverify_cli.errors import Refused, UsageError
from sverify_cli.events import notice
from sverify_cli.rows.bag import Bag, MemoryBag
from sverify_cli.rows.types import find_column
from sverify_cli.rules.check import explain_broken
from sverify_cli.rules.evaluate import Check, Tally, evaluate
from sverify_cli.rules.outcome import Outcome, first_line
from sverify_cli.sql.conditions import Binder, MissingColumn
from sverify_cli.sql.errors import SqlError
from sverify_cli.sql.session import FEW_ROWS, Session
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.table import DiskTable, Table

_Outcome = Outcome[OdcsRule]


def check(contract: OdcsContract, rows: Bag, project: ProjectDirectory, origin: Origin) -> list[_Outcome]:
    """One outcome for each rule of the one object, but for prose."""
    outcomes = [Outcome(rule) for rule in contract.rules if not rule.is_prose]
    checks: list[tuple[_Outcome, Check]] = []
    is_small = len(rows) <= FEW_ROWS and all(rule.kind != "relationship" for rule in contract.rules)
    with Session(is_small=is_small) as session:
        tables = Tables(contract, rows, project, origin, Binder(rows.schema, session))
        for outcome in outcomes:
            with _recording(outcome):
                if each := _check_of(outcome.rule, tables):
                    checks.append((outcome, each))
                else:
                    _run_query(outcome, tables)
        session.show(tables.shown)
        results = evaluate([each for _, each in checks], session)
    for (outcome, each), found in zip(checks, results, strict=True):
        with _recording(outcome):
            if isinstance(found, Tally):
                _judge_count(outcome, found, each.remark)
            elif outcome.rule.kind == "sql":
                _run_query(outcome, tables)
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


def _check_of(rule: OdcsRule, tables: Tables) -> Check | None:
    """None for a query that has to run by itself."""
    subject = replace(reduce(Subject.enter, rule.path, tables.root), element=rule.element)
    if rule.kind not in ("present", "logicalType"):
        subject.require_readable()
    if rule.keyword == "quality" and rule.kind != "library" and "metric" in rule.value:
        raise Unsupported(f"it has both a metric and `type: {rule.kind}`. Take one away")
    if rule.kind == "sql":
        return tables.counting(rule)
    if rule.kind == "custom":
        if rule.value["engine"] != OWN_ENGINE:
            raise Unsupported(f"it is written for another engine, {rule.value['engine']}")
        return tables.unless(str(rule.value["implementation"]))
    if rule.kind == "relationship":
        return tables.orphans(subject, rule.value)
    is_date = (rule.kind, rule.value) == ("logicalType", "date")
    has_time = pa.types.is_timestamp(subject.kind) or pa.types.is_time(subject.kind)
    if is_date and has_time and tables.contract.document["apiVersion"].startswith("v3.0."):
        return subject.unless("true")  # Version 3.0 had no other type for them.
    return constraints.offenders(subject, rule.kind, rule.value)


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


def _run_query(outcome: _Outcome, tables: Tables) -> None:
    Threshold.of(outcome.rule.value)  # One that cannot be read is no fault of the rows.
    try:
        _judge(outcome, tables.measure(outcome.rule, tables.rows))
    except (Unsupported, SqlError) as error:
        tables.measure(outcome.rule, MemoryBag.empty(tables.rows.schema))  # If this fails too, it cannot be checked.
        _fail_on_rows(outcome, error)


def _fail_on_rows(outcome: _Outcome, error: Exception) -> None:
    """A rule that fails only because of the rows is broken. Otherwise one bad value could have it skipped."""
    outcome.has_failed, outcome.remark = True, f"it fails on these rows: {first_line(error)}"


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
