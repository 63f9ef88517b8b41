"""The `contract` commands."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from sverify_cli.cli.main import Invocation, argument, repeats, switch, takes
from sverify_cli.cli.options import DATABASE_TABLE, OBJECT, SKIP_UNSUPPORTED, GuardedReadFlags
from sverify_cli.cli.output import Line, Span, aligned, labelled, titled
from sverify_cli.events import notice
from sverify_cli.locations.locate import STANDARD_STREAM

if TYPE_CHECKING:
    from sverify_cli.contracts.odcs.contract import OdcsContract
    from sverify_cli.contracts.record import Contract, Found
    from sverify_cli.operations.validation import Validation
    from sverify_cli.rows.bag import Bag
    from sverify_cli.rules.check import Outcome

_WHERE = "A JSON or ODCS file or '-', a Parquet file, a Delta or Iceberg table, a database, or a view."
_AT = takes("N", "Read a Delta table as of this version.", min=0)
_OUTPUT_FILE = takes("FILE", "Write it here. Default: stdout.", "--output", "-o")


@dataclass
class ContractPlace:
    location: str = argument("LOCATION", _WHERE, is_table=True)
    at: int | None = _AT
    table: str | None = DATABASE_TABLE

    def __post_init__(self) -> None:
        from sverify_cli.connectors.lookup import table_url

        if self.table is not None:
            self.location = table_url(self.location, self.table)


def _verdict(is_good: bool, good: str, bad: str) -> Span:
    return (good, "bold green") if is_good else (bad, "bold red")


def _indented(rows: Sequence[Line]) -> list[Line]:
    return [["  ", *row] for row in aligned(rows)]


def _one_line(contract: "Contract") -> str:
    versions = ", ".join(f"{name}@v{version}" for name, version in contract.sources.items())
    return f"{contract.view} from {versions}; {len(contract.rules)} promise(s)"


def show(
    app: Invocation,
    place: ContractPlace,
    history: bool = switch("--history", "List every record of a Delta table or a view."),
    object: str | None = OBJECT,
) -> None:
    """Show a contract, and where it was found.

    Example:
      sverify-cli contract show big_orders.parquet
    """
    if history:
        records = [(found.commit, found.contract) for found in app.project.contract_history(place.location, place.at)]
        facts = [{"commit": commit, "record": contract.to_record()} for commit, contract in records]
        lines: list[Line] = [[(str(n), "cyan"), (each.plan[:12], "dim"), _one_line(each)] for n, each in records]
        app.output.result({"history": facts}, titled(("commit", "plan", "contract"), lines))
        return
    found = app.project.find_contract(place.location, place.at)
    if found.kind == "odcs" or object is not None:
        odcs = found.odcs(object)
        app.output.result(odcs.to_record(), _odcs_page(found, odcs))
    elif app.output.as_json:
        app.output.page(found.noting_staleness().contract.to_json())
    else:
        app.output.page(_record_page(found, found.contract))


def _record_page(found: "Found", contract: "Contract") -> Iterator[Line]:
    sources: list[Line] = []
    for name, version in contract.sources.items():
        digest = f"digest {contract.digests[name]}" if name in contract.digests else ""
        sources.append([(f"{name}@v{version}", "cyan"), (digest, "dim")])
    promises: list[Line] = [[("not null", "green"), ", ".join(contract.not_null)]] if contract.not_null else []
    promises += [[("unique", "green"), f"({', '.join(columns)})"] for columns in contract.unique]
    promises += [[("check", "green"), sql] for sql in contract.checks.values()]
    writer = [contract.sverify and f"sverify {contract.sverify}", contract.engine, contract.engine_version]
    details = {"plan": contract.plan, "epoch": str(contract.epoch), "format": str(contract.format)}
    details |= {"written by": " ".join(filter(None, writer)), "semantics": contract.semantics or ""}
    return _page(found, "Contract of ", contract.view, {"Made from": sources, "Promises": promises}, details)


def _odcs_page(found: "Found", contract: "OdcsContract") -> Iterator[Line]:
    document, sections = contract.document, {}
    for name in (each["name"] for each in contract.objects):
        said: dict[str, list[str]] = {}
        for rule in contract.choose(name).rules:
            said.setdefault(rule.subject, []).extend([] if rule.keyword == "present" else [rule.statement])
        lines: list[Line] = [[(column, "green"), "; ".join(rules)] for column, rules in said.items() if column]
        sections[f"Object {name}"] = [*lines, *([("(table)", "dim"), rule] for rule in said.get("", ()))]
    details = {key: document.get(key) for key in ("id", "version", "status", "apiVersion")}
    return _page(found, "Contract ", document.get("name") or document["id"], sections, details)


def _page(
    found: "Found", noun: str, name: str, sections: Mapping[str, Any], details: Mapping[str, str]
) -> Iterator[Line]:
    yield [(noun, "bold"), (name, "bold cyan")]
    yield [(f"found in {found.where}", "dim")]
    if found.stale or found.kind in ("delta", "iceberg"):
        yield [_verdict(not found.stale, "no later commit changed the rows", f"STALE: {found.stale}")]
    record = [[(key, "dim"), (value, "dim")] for key, value in details.items() if value]
    for title, rows in {**sections, "Record": record}.items():
        yield from ([], [(title, "bold")], *_indented(rows or [["none"]]))


def status(
    app: Invocation,
    place: ContractPlace,
    plan: list[str] = repeats("FILE", "Also check that this is still the plan. Repeats."),
) -> int:
    """Say whether an output is still current.

    Exits 0 only if every source is current, the plan is the same and the record is not stale.

    Example:
      sverify-cli contract status report.contract.json --plan report.sql
    """
    result = app.project.contract_status(place.location, plan=plan, at=place.at)
    rows: list[Line] = []
    for each in result.sources:
        verdict = _verdict(each.status == "current", "current", each.status)
        rows.append([f"{each.name}@v{each.recorded_version}", verdict, each.detail])
    if result.plan_changed is not None:
        rows.append(["plan", _verdict(not result.plan_changed, "same", "changed")])
    if result.stale:
        rows.append(["record", ("stale", "bold red"), result.stale])
    title: Line = [f"{result.view}: ", _verdict(result.current, "current", "out of date")]
    facts = asdict(result) | {"current": result.current, "stale": bool(result.stale)}
    app.output.summary(facts, [title, *_indented(rows)])
    return int(not result.current)


def diff(
    app: Invocation,
    old: str = argument("OLD", _WHERE),
    new: str = argument("NEW", "Likewise."),
    object: str | None = OBJECT,
) -> int:
    """Compare two contracts' promises.

    Exits 1 if a promise was dropped. A condition whose text changed counts as dropped.

    Example:
      git show main:report.contract.json | sverify-cli contract diff - report.contract.json
    """
    result = app.project.diff_contracts(old, new, object=object)
    dropped, added = list(map(str, result.dropped)), list(map(str, result.added))
    rows: list[Line] = [[("- dropped", "red"), rule] for rule in dropped]
    rows += [[("+ added", "green"), rule] for rule in added]
    rows += [[("~ changed", "yellow"), f"{key}: {' → '.join(map(_brief, ends))}"] for key, ends in result.moved.items()]
    outcome = _verdict(not dropped, "no promise was lost", f"weakened: {len(dropped)} promise(s) lost")
    changed = {key: {"old": before, "new": after} for key, (before, after) in result.moved.items()}
    facts = {"weakened": result.weakened, "dropped": dropped, "added": added, "changed": changed}
    app.output.summary(facts, [*aligned(rows), [outcome]])
    return int(result.weakened)


def _brief(value: object) -> str:
    text = "none" if value is None else str(value)
    return text if len(text) < 32 else f"{text[:12]}…"


def export(
    app: Invocation,
    place: ContractPlace,
    format: str = takes("odcs", "The Open Data Contract Standard, v3.", "--format", default="odcs"),
    path: str | None = _OUTPUT_FILE,
) -> None:
    """Write columns, key and promises as a contract that other tools read.

    LOCATION can also be a source.

    Example:
      sverify-cli contract export orders --format odcs -o orders.odcs.yaml
    """
    path = None if path == STANDARD_STREAM else path
    contract = app.project.export_contract(place.location, format=format, output=path, at=place.at)
    if path is None:
        app.output.result(contract.to_record(), contract.text.rstrip())
    else:
        app.output.summary(contract.to_record(), f"{path}: {len(contract.rules)} rule(s)")


def schema(app: Invocation) -> None:
    """Print the JSON Schema of a contract.

    Example:
      sverify-cli contract schema > sink-contract.schema.json
    """
    text = app.project.contract_schema()
    app.output.result(json.loads(text), text.rstrip())


@dataclass
class ValidateFlags:
    rows: bool = switch("--rows", "Also check its promises on the rows stored with it.")
    data: str | None = takes("FILE_OR_TABLE", "Also check its promises on these rows.")
    strict: bool = switch("--strict", "Fail on warnings too.")
    at: int | None = _AT
    object: str | None = OBJECT
    skip_unsupported: bool = SKIP_UNSUPPORTED
    junit: str | None = takes("FILE", "Also write JUnit XML, with a case for each rule.")
    spark: str | None = takes("sc://HOST:PORT", "Check the rows on this Spark cluster.")


def validate(
    app: Invocation,
    flags: ValidateFlags,
    reading: GuardedReadFlags,
    locations: list[str] = argument("LOCATION...", _WHERE),
) -> int:
    """Check contracts against their schema, and on rows.

    Exits 1 if a record is invalid, stale or broken, and 2 if it could not be checked.

    Example:
      sverify-cli contract validate report.contract.json --data report.csv
      sverify-cli contract validate shop.odcs.yaml --object orders --data orders.csv --junit report.xml
    """
    report = app.project.validate_contracts(*locations, options=reading.options(), **vars(flags))
    checked = [each for each in report.results if each.error is None or each.not_checked]
    shown = [each for each in checked if not (each.valid and app.output.is_quiet)]
    facts = {"valid": report.valid, "results": list(map(_validation_facts, report.results))}
    app.output.result(facts, (line for result in shown for line in _validation_page(result)))
    errors = [each.error for each in report.results if each.error]
    if gravest := max(errors, key=lambda error: error.exit_status, default=None):
        for other in (text for text in map(str, errors) if text != str(gravest)):
            notice(other)
        raise gravest
    return report.exit_status


def _validation_page(result: "Validation") -> Iterator[Line]:
    checked = ""
    if result.rows is not None:
        checked = f"; checked {len(result.outcomes)} rule(s) on {len(result.rows):,} row(s)"
        checked += f"; {len(result.not_checked)} not checked" if result.not_checked else ""
    elif result.rules:
        checked = f"; no rows were checked ({'--data' if result.is_odcs else '--rows or --data'} does that)"
    yield [f"{result.location}: ", _verdict(result.valid, "valid", result.verdict), checked]
    findings = [
        *([("stale: ", "red", result.stale)] if result.stale else []),
        *((f"{fault.path}: ", "red", fault.message) for fault in result.faults),
        *(("warning: ", "yellow", str(warning)) for warning in result.warnings),
        *(("warning: " if each.is_warning else "", "yellow", result.explain(each)) for each in result.broken),
        *(("not checked: ", "yellow", f"{rule}: {reason}.") for rule, reason in result.not_checked),
        *(("listed only: ", "dim", rule) for rule in result.listed),
    ]
    for label, style, text in findings:
        yield from labelled((f"  {label}", style), text, indent="  ")


def _validation_facts(result: "Validation") -> dict[str, Any]:
    rows = result.rows
    return {
        "location": result.location,
        "valid": result.valid,
        "stale": bool(result.stale),
        "faults": [fault._asdict() for fault in result.faults],
        "warnings": [warning._asdict() for warning in result.warnings],
        "rules_checked": len(result.outcomes),
        "rows_checked": len(rows or ()),
        "rules": [] if rows is None else [_outcome_facts(each, rows, result.is_odcs) for each in result.outcomes],
        "not_checked": [each._asdict() for each in result.not_checked],
        "listed": result.listed,
        "error": result.error and {"code": result.error.code, "message": str(result.error)},
    }


def _outcome_facts(outcome: "Outcome[Any]", rows: "Bag", is_odcs: bool) -> dict[str, Any]:
    from sverify_cli.values.render import as_json, for_people

    examples = [
        dict(zip(rows.schema.names, map(_json_value, values), strict=True))
        for batch in outcome.examples(rows).batches()
        for values in zip(*(for_people(column, as_json) for column in batch.columns), strict=True)
    ]
    facts = {"rule": str(outcome.rule), "holds": not outcome.is_broken, "offending_rows": outcome.offending_rows}
    facts |= {"missing_column": outcome.missing_column, "examples": examples}
    measured = outcome.measured if math.isfinite(outcome.measured or 0) else str(outcome.measured)
    return facts | ({"measured": measured, "is_warning": outcome.is_warning} if is_odcs else {})


def _json_value(text: str) -> Any:
    def number(digits: str) -> float | str:
        """A decimal that a float would round is given as a string."""
        return float(digits) if len(digits) < 17 or repr(float(digits)) == digits else digits

    try:
        return json.loads(text, parse_float=number)
    except ValueError:
        return text


@dataclass
class RecordFlags:
    view: str = takes("NAME", "The output's name.", default=...)
    plan: list[str] = takes("FILE", "The script or query that made it. Repeats.", default=...)
    source: list[str] = takes("NAME[@V]", "A table that it read. Repeats.", default=..., is_table=True)
    ensure: list[str] = repeats("RULE", "A promise, checked on DATA first. Repeats.")
    force: bool = switch("--force", "Overwrite a contract made from a later or other history.")


def record(
    app: Invocation,
    flags: RecordFlags,
    reading: GuardedReadFlags,
    data: str | None = argument("[DATA]", "The output, to check --ensure on."),
    path: str | None = _OUTPUT_FILE,
) -> None:
    """Write the contract of an output that another tool made.

    Example:
      sverify-cli contract record report.csv --view report --plan report.sql --source orders@3 --ensure 'unique(id)'
    """
    path = None if path == STANDARD_STREAM else path
    contract = app.project.record_contract(data, output=path, options=reading.options(), **vars(flags))
    if path is None or app.output.as_json:
        app.output.page(contract.to_json())
    else:
        app.output.summary({}, f"{path}: {_one_line(contract)}")
