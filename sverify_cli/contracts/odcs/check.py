"""Checking an ODCS contract on rows. Every rule ends up checked, or named as not checked."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np
import pyarrow as pa

from sverify_cli.contracts.odcs import constraints, metrics
from sverify_cli.contracts.odcs.contract import OdcsContract
from sverify_cli.contracts.odcs.places import Count, Missing, Place, Unsupported
from sverify_cli.contracts.odcs.rules import OWN_ENGINE, OdcsRule, Step
from sverify_cli.contracts.odcs.tables import Origin, Tables
from sverify_cli.errors import UsageError, suggestion
from sverify_cli.rows.bag import Bag
from sverify_cli.rows.buffers import Ints
from sverify_cli.rows.types import find_column
from sverify_cli.rules import check as own
from sverify_cli.rules.model import parse_rules
from sverify_cli.sql.duckdb.session import Session
from sverify_cli.sql.errors import SqlError
from sverify_cli.store.directory import ProjectDirectory
from sverify_cli.values.render import row_lines

_ENGINE = "DuckDB"


@dataclass
class OdcsOutcome:
    rule: OdcsRule
    is_broken: bool = False
    missing_column: str | None = None
    offenders: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    """The positions of the rows that break it, or that a broken metric counted."""
    measured: float | None = None
    """What a metric or a query gave."""
    remark: str = ""
    unchecked: str | None = None
    """Why it could not be checked."""

    @property
    def facts(self) -> dict[str, object]:
        """What a script is told besides what it is told of any rule."""
        measured = self.measured if self.measured is None or math.isfinite(self.measured) else str(self.measured)
        return {"measured": measured, "is_warning": self.rule.is_warning}

    def explain(self, rows: Bag) -> str:
        is_by_rows = len(self.offenders) and self.measured is None
        said = "; ".join(filter(None, [f"broken by {len(self.offenders):,} row(s)" * bool(is_by_rows), self.remark]))
        return f"{self.rule}: {said}{row_lines(rows.select(self.offenders))}"


def check(contract: OdcsContract, rows: Bag, project: ProjectDirectory, origin: Origin) -> list[OdcsOutcome]:
    """One outcome for each rule of the one object, but for prose."""
    outcomes = [OdcsOutcome(rule) for rule in contract.rules if not rule.is_prose]
    tables = Tables(contract, rows, project, origin)
    by_source: dict[str, list[tuple[OdcsOutcome, Count]]] = defaultdict(list)
    for outcome in outcomes:
        with _recording(outcome):
            if count := _start(outcome, contract, rows, tables):
                by_source[count.source].append((outcome, count))
    with Session(_ENGINE) as session:
        session.show(tables.shown)
        for counts in by_source.values():
            _count(session, counts)
    return outcomes


def undescribed(contract: OdcsContract, rows: Bag) -> list[str]:
    """The columns that an object does not mention, unless all its rules are about the whole table."""
    (table,), names = contract.objects, rows.schema.names
    known = {find_column(name, names) for each in table.get("properties", ()) for name in Step.to(each).names}
    if not known and any(not rule.is_prose for rule in contract.rules):
        return []
    return [name for name in names if name not in known]


@contextmanager
def _recording(outcome: OdcsOutcome) -> Iterator[None]:
    try:
        yield
    except Missing as missing:
        outcome.is_broken, outcome.missing_column = True, missing.name
        outcome.remark = f"there is no column {missing.name!r}.{suggestion(missing.name, missing.among)}"
    except (Unsupported, SqlError) as error:
        outcome.is_broken, outcome.unchecked = False, _reason(error)


def _reason(error: Exception) -> str:
    return str(error).partition("\n")[0].removeprefix(f"{_ENGINE}: ").rstrip(".")


def _start(outcome: OdcsOutcome, contract: OdcsContract, rows: Bag, tables: Tables) -> Count | None:
    """What to count for a rule. One that needs no count is settled here."""
    rule = outcome.rule
    kind = rule.value.get("type", "library") if rule.keyword == "quality" else rule.keyword
    place = replace(Place.of(rows.schema, rule.path), element=rule.element)
    if kind not in ("present", "logicalType"):
        place.require_readable()
    if rule.keyword == "quality" and kind != "library" and "metric" in rule.value:
        raise Unsupported(f"it has both a metric and `type: {kind}`. Take one away")
    match kind:
        case "present":
            return Count(place.source, "false")
        case "slaProperties":
            raise Unsupported("a service level depends on the clock. A `sql` rule can state it")
        case "logicalTypeOptions":
            raise Unsupported(f"the standard has no options for a {rule.element['logicalType']}")
        case "sql" | "custom":
            _run(_check_query if kind == "sql" else _check_own, outcome, tables)
            return None
        case "library":
            return metrics.counted(place, rule.value)
        case "required":
            return metrics.nulls(place)
        case "unique":
            return metrics.duplicates([place])
        case "primaryKey":
            return metrics.key_offenders(list(map(place.child, rule.value)))
        case "relationship":
            return tables.orphans(place, rule.value)
        case "logicalType" if rule.value == "date" and contract.document["apiVersion"].startswith("v3.0."):
            if pa.types.is_timestamp(place.kind) or pa.types.is_time(place.kind):
                return None  # Version 3.0 had no other type for them.
    return constraints.offenders(place, rule.keyword, rule.value)


def _run(checker: Callable[[OdcsOutcome, Tables], None], outcome: OdcsOutcome, tables: Tables) -> None:
    """A rule that runs on no rows but fails on these is broken. Otherwise one bad value could have it skipped."""
    try:
        checker(outcome, tables)
    except (Unsupported, SqlError) as error:
        checker(OdcsOutcome(outcome.rule), tables.without_rows())
        outcome.is_broken, outcome.remark = True, f"it fails on these rows: {_reason(error)}"


def _check_query(outcome: OdcsOutcome, tables: Tables) -> None:
    metrics.is_met(outcome.rule.value, 0)  # A threshold that cannot be read is no fault of the rows.
    _judge(outcome, tables.measure(outcome.rule))


def _check_own(outcome: OdcsOutcome, tables: Tables) -> None:
    rows, engine, text = tables.rows, outcome.rule.value["engine"], outcome.rule.value["implementation"]
    if engine != OWN_ENGINE or not isinstance(text, str):
        raise Unsupported(f"it is written for another engine, {engine}")
    try:
        results = own.check(rows, parse_rules(text))
    except UsageError as error:
        raise Unsupported(str(error)) from None
    if missing := next(filter(None, (result.missing_column for result in results)), None):
        raise Missing(missing, rows.schema.names)
    outcome.offenders = np.unique(np.concatenate([result.offenders for result in results]))
    outcome.is_broken = len(outcome.offenders) > 0


def _count(session: Session, counts: Sequence[tuple[OdcsOutcome, Count]]) -> None:
    """All in one pass. If that fails, one at a time, so that the failure stays with its rule."""
    together = None
    with suppress(SqlError):
        together = _totals(session, [count for _, count in counts])
    for number, (outcome, count) in enumerate(counts):
        with _recording(outcome):
            values, found = (together[0], together[number + 1]) if together else _totals(session, [count])
            if outcome.rule.keyword != "quality":
                outcome.is_broken, outcome.remark = found > 0, count.remark
            elif outcome.rule.value.get("unit") == "percent":
                _judge(outcome, Fraction(100 * found, values or 1), f"%, {found:,} of {values:,}")
            else:
                _judge(outcome, Fraction(found))
            if outcome.is_broken:
                outcome.offenders = _positions(session, count)


def _totals(session: Session, counts: Sequence[Count]) -> list[int]:
    sql = f"SELECT count(*), {', '.join(count.sql for count in counts)} FROM {counts[0].source}"
    with session.errors():
        return list(session.connection.execute(sql).fetchall()[0])


def _positions(session: Session, count: Count) -> Ints:
    found = session.run(f"SELECT position FROM {count.source} WHERE {count.where}")
    return np.unique(np.concatenate([np.empty(0, np.int64), *(batch[0].to_numpy() for batch in found.batches)]))


def _judge(outcome: OdcsOutcome, measured: Fraction | float | None, unit: str = "") -> None:
    quality = outcome.rule.value
    if measured is None:
        outcome.is_broken, outcome.remark = True, "its query gave no number"
        return
    outcome.is_broken = not metrics.is_met(quality, measured)
    outcome.measured = int(measured) if measured % 1 == 0 else float(measured)
    outcome.remark = f"measured {round(outcome.measured, 4) if unit else outcome.measured:,}{unit}"
    if outcome.measured in quality.get("mustBeBetween", ()):
        outcome.remark += ", and the standard excludes the bounds"
