"""Checking an ODCS contract on rows, once or on every write. Every rule ends up checked, or named as not checked."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import reduce
from typing import TypedDict

import numpy as np
import pyarrow as pa

from sverify_cli.contracts.odcs import constraints
from sverify_cli.contracts.odcs.contract import OdcsContract
from sverify_cli.contracts.odcs.queries import Queries
from sverify_cli.contracts.odcs.rules import OWN_ENGINE, OdcsRule, Step
from sverify_cli.contracts.odcs.subjects import Missing, Subject, Unsupported
from sverify_cli.contracts.odcs.tables import Origin, Tables
from sverify_cli.errors import Refused, UsageError, suggestion
from sverify_cli.events import notice
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.types import find_column
from sverify_cli.rules.check import check_each
from sverify_cli.rules.evaluate import Check, Tally, evaluate
from sverify_cli.rules.model import References, Rule, parse_rules
from sverify_cli.rules.outcome import Outcome, RuleError
from sverify_cli.sql.conditions import Binder
from sverify_cli.sql.errors import SqlError
from sverify_cli.sql.session import Session
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.store.table import DiskTable, Table


def check(contract: OdcsContract, rows: Bag, project: ProjectDirectory, origin: Origin) -> list[Outcome[OdcsRule]]:
    """One outcome for each rule of the one object, but for prose."""
    outcomes = [Outcome(rule) for rule in contract.rules if not rule.is_prose]
    tables = Tables(contract, rows, project, origin)
    queries = Queries(tables)
    checks: list[tuple[Outcome[OdcsRule], Check]] = []
    custom: list[tuple[Outcome[OdcsRule], list[Rule]]] = []
    with Session() as session:
        binder = Binder(rows.schema, session)
        for outcome in outcomes:
            with _recording(outcome):
                rule, subject = outcome.rule, _subject_of(outcome.rule, tables)
                if rule.kind == "custom":
                    custom.append((outcome, _own_rules(rule)))
                elif rule.kind != "sql":
                    checks.append((outcome, _check_of(rule, subject, contract, tables)))
                elif counting := queries.as_check(rule, binder):
                    checks.append((outcome, counting))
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
            else:
                raise found
    _check_custom(custom, rows)
    return outcomes


def undescribed(contract: OdcsContract, rows: Bag) -> list[str]:
    """The columns that an object does not mention, unless all its rules are about the whole table."""
    (table,), names = contract.objects, rows.schema.names
    known = {find_column(name, names) for each in table.get("properties", ()) for name in Step.to(each).names}
    if not known and any(not rule.is_prose for rule in contract.rules):
        return []
    return [name for name in names if name not in known]


@contextmanager
def _recording(outcome: Outcome[OdcsRule]) -> Iterator[None]:
    try:
        yield
    except Missing as missing:
        outcome.missing_column = missing.name
        outcome.remark = f"there is no column {missing.name!r}.{suggestion(missing.name, missing.among)}"
    except (Unsupported, SqlError) as error:
        outcome.unchecked = _reason(error)


def _reason(error: Exception) -> str:
    return str(error).partition("\n")[0].rstrip(".")


def _subject_of(rule: OdcsRule, tables: Tables) -> Subject:
    subject = replace(reduce(Subject.enter, rule.path, tables.root), element=rule.element)
    if rule.kind not in ("present", "logicalType"):
        subject.require_readable()
    if rule.keyword == "quality" and rule.kind != "library" and "metric" in rule.value:
        raise Unsupported(f"it has both a metric and `type: {rule.kind}`. Take one away")
    return subject


def _check_of(rule: OdcsRule, subject: Subject, contract: OdcsContract, tables: Tables) -> Check:
    match rule.kind:
        case "present":
            return Check(subject.source, "false")
        case "slaProperties":
            raise Unsupported("a service level depends on the clock. A `sql` rule can state it")
        case "logicalTypeOptions":
            raise Unsupported(f"the standard has no options for a {rule.element['logicalType']}")
        case "library":
            return constraints.counted(subject, rule.value)
        case "required":
            return constraints.nulls(subject)
        case "unique":
            return constraints.duplicates([subject])
        case "primaryKey":
            return constraints.key_offenders(list(map(subject.child, rule.value)))
        case "relationship":
            return tables.orphans(subject, rule.value)
        case "logicalType" if rule.value == "date" and contract.document["apiVersion"].startswith("v3.0."):
            if pa.types.is_timestamp(subject.kind) or pa.types.is_time(subject.kind):
                return Check(subject.source, "false")  # Version 3.0 had no other type for them.
    return constraints.offenders(subject, rule.keyword, rule.value)


def _judge_count(outcome: Outcome[OdcsRule], tally: Tally, remark: str) -> None:
    offending, examined, offenders = tally
    if outcome.rule.keyword != "quality":
        outcome.has_failed, outcome.remark = offending > 0, remark
    elif outcome.rule.kind == "library" and outcome.rule.value.get("unit") == "percent":
        _judge(outcome, Fraction(100 * offending, examined or 1), f"%, {offending:,} of {examined:,}")
    else:
        _judge(outcome, Fraction(offending))
    if outcome.has_failed:
        outcome.offenders = offenders


def _judge(outcome: Outcome[OdcsRule], measured: Fraction | float | None, unit: str = "") -> None:
    quality = outcome.rule.value
    if measured is None:
        outcome.has_failed, outcome.remark = True, "its query gave no number"
        return
    outcome.has_failed = not constraints.is_met(quality, measured)
    outcome.measured = int(measured) if measured % 1 == 0 else float(measured)
    outcome.remark = f"measured {round(outcome.measured, 4) if unit else outcome.measured:,}{unit}"
    if outcome.measured in quality.get("mustBeBetween", ()):
        outcome.remark += ", and the standard excludes the bounds"


def _run_query(outcome: Outcome[OdcsRule], tables: Tables) -> None:
    constraints.is_met(outcome.rule.value, 0)  # A threshold that cannot be read is no fault of the rows.
    try:
        _judge(outcome, Queries(tables).measure(outcome.rule))
    except (Unsupported, SqlError) as error:
        Queries(tables.without_rows()).measure(outcome.rule)  # If this fails too, the rule cannot be checked.
        _fail_on_rows(outcome, _reason(error))


def _fail_on_rows(outcome: Outcome[OdcsRule], reason: str) -> None:
    """A rule that fails only because of the rows is broken. Otherwise one bad value could have it skipped."""
    outcome.has_failed, outcome.remark = True, f"it fails on these rows: {reason}"


def _own_rules(rule: OdcsRule) -> list[Rule]:
    engine, text = rule.value["engine"], rule.value["implementation"]
    if engine != OWN_ENGINE or not isinstance(text, str):
        raise Unsupported(f"it is written for another engine, {engine}")
    try:
        rules = parse_rules(text)
    except UsageError as error:
        raise Unsupported(str(error)) from None
    if any(isinstance(each, References) for each in rules):
        raise Unsupported("it names another table. State that as a relationship")
    return rules


def _check_custom(custom: Sequence[tuple[Outcome[OdcsRule], list[Rule]]], rows: Bag) -> None:
    """All together, as `--require` checks them."""
    results = iter(check_each(rows, [rule for _, rules in custom for rule in rules]))
    for outcome, rules in custom:
        with _recording(outcome):
            for result in [next(results) for _ in rules]:
                if not isinstance(result, RuleError):
                    if result.missing_column is not None:
                        raise Missing(result.missing_column, rows.schema.names)
                    outcome.offenders, outcome.remark = np.union1d(outcome.offenders, result.offenders), result.remark
                elif result.is_about_rows:
                    _fail_on_rows(outcome, _reason(result))
                else:
                    raise result


class OdcsGuard(TypedDict):
    text: str
    object: str
    skipped: list[str]
    """The rules that could not be checked when it was set. No other may go unchecked later."""


def make_guard(contract: OdcsContract, table: Table, rows: Bag, *, skip_unsupported: bool) -> OdcsGuard:
    """Refuses unless the table's present rows meet the contract."""
    contract = contract.about(table.name)
    outcomes = _check(contract, table, rows)
    _require_unbroken(outcomes, rows, f"{table.name} breaks the contract as it is now, so nothing was set:")
    unchecked = [outcome for outcome in outcomes if outcome.unchecked]
    if unchecked and not skip_unsupported:
        raise _not_checked(unchecked, "nothing was set", "Pass --skip-unsupported to go without them.")
    if unchecked:
        notice(f"these rules will not be checked:{_reasons(unchecked)}")
    if len(unchecked) == len(outcomes):
        notice("nothing in the contract can be checked on rows, so it will refuse none.")
    skipped = [str(outcome.rule) for outcome in unchecked]
    return OdcsGuard(text=contract.text, object=contract.objects[0]["name"], skipped=skipped)


def require_guard(guard: OdcsGuard, table: Table, rows: Bag) -> None:
    """Refuse rows that break it. A skipped rule counts again as soon as it can be checked."""
    outcomes = _check(OdcsContract.parse(guard["text"]).choose(guard["object"]), table, rows)
    _require_unbroken(outcomes, rows, f"{table.name} would break its contract, so nothing was changed:")
    if lost := [each for each in outcomes if each.unchecked and str(each.rule) not in guard["skipped"]]:
        cure = f"`sverify-cli source set {table.name} --require-contract FILE --skip-unsupported`"
        raise _not_checked(lost, "nothing was changed", f"Remove the cause, or set the contract anew with {cure}.")


def _check(contract: OdcsContract, table: Table, rows: Bag) -> list[Outcome[OdcsRule]]:
    assert isinstance(table, DiskTable), "only a source in a project has standing settings"
    return check(contract, rows, table.project, table.name)


def _require_unbroken(outcomes: Sequence[Outcome[OdcsRule]], rows: Bag, subject: str) -> None:
    broken = [outcome for outcome in outcomes if outcome.is_broken]
    if grave := [outcome.explain(rows) for outcome in broken if not outcome.rule.is_warning]:
        raise Refused("\n".join([subject, *grave]).replace("\n", "\n  "), "rule-broken")
    for outcome in broken:
        notice(outcome.explain(rows))


def _reasons(unchecked: Sequence[Outcome[OdcsRule]]) -> str:
    return "".join(f"\n  {outcome.rule}: {outcome.unchecked}." for outcome in unchecked)


def _not_checked(unchecked: Sequence[Outcome[OdcsRule]], ending: str, hint: str) -> UsageError:
    return UsageError(
        f"{len(unchecked)} rule(s) of the contract cannot be checked, so {ending}:{_reasons(unchecked)}",
        "not-checked",
        hint=hint,
    )
