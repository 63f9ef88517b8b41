"""`contract validate` and `contract record`, which check promises on rows."""

import json
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from sverify_cli.cli.contracts import AT, OBJECT, OUTPUT_FILE, SKIP_UNSUPPORTED, WHERE, one_line, verdict
from sverify_cli.cli.invocation import Invocation, complete_table, repeats, switch, takes
from sverify_cli.cli.options import GuardedReadFlags
from sverify_cli.cli.output import Line, lines_of
from sverify_cli.events import notice
from sverify_cli.locations.locate import STANDARD_STREAM

if TYPE_CHECKING:
    from sverify_cli.operations.validation import Validation
    from sverify_cli.rows.bag import Bag
    from sverify_cli.rules.outcome import Outcome


def validate(
    app: Invocation,
    locations: Annotated[list[str], Argument(metavar="LOCATION...", help=WHERE)],
    reading: GuardedReadFlags,
    rows: bool = switch("--rows", "Also check its promises on the rows stored with it."),
    data: str | None = takes("FILE_OR_TABLE", "Also check its promises on these rows."),
    strict: bool = switch("--strict", "Fail on warnings too."),
    at: int | None = AT,
    object: str | None = OBJECT,
    skip_unsupported: bool = SKIP_UNSUPPORTED,
    junit: str | None = takes("FILE", "Also write JUnit XML, with a case for each rule."),
    spark: str | None = takes("sc://HOST:PORT", "Check the rows on this Spark cluster."),
) -> int:
    """Check contracts against their schema, and on rows.

    Exits 1 if a record is invalid, stale or broken, and 2 if it could not be checked.

    Example:
      sverify-cli contract validate report.contract.json --data report.csv
      sverify-cli contract validate shop.odcs.yaml --object orders --data orders.csv --junit report.xml
    """
    report = app.project.validate_contracts(
        *locations,
        rows=rows,
        data=data,
        strict=strict,
        at=at,
        options=reading.options(),
        object=object,
        skip_unsupported=skip_unsupported,
        junit=junit,
        spark=spark,
    )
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
    yield [f"{result.location}: ", verdict(result.valid, "valid", result.verdict), checked]
    findings = [
        *([("stale: ", "red", result.stale)] if result.stale else []),
        *((f"{fault.path}: ", "red", fault.message) for fault in result.faults),
        *(("warning: ", "yellow", str(warning)) for warning in result.warnings),
        *(("warning: " if each.is_warning else "", "yellow", result.explain(each)) for each in result.broken),
        *(("not checked: ", "yellow", f"{rule}: {reason}.") for rule, reason in result.not_checked),
        *(("listed only: ", "dim", rule) for rule in result.listed),
    ]
    for label, style, text in findings:
        first, *rest = lines_of(text)
        yield ["  ", (label, style), *first]
        yield from (["  ", *line] for line in rest)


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


def record(
    app: Invocation,
    reading: GuardedReadFlags,
    view: str = takes("NAME", "The output's name.", default=...),
    plan: list[str] = takes("FILE", "The script or query that made it. Repeats.", default=...),
    source: list[str] = takes("NAME[@V]", "A table that it read. Repeats.", default=..., autocompletion=complete_table),
    data: Annotated[str | None, Argument(metavar="[DATA]", help="The output, to check --ensure on.")] = None,
    ensure: list[str] = repeats("RULE", "A promise, checked on DATA first. Repeats."),
    path: str | None = OUTPUT_FILE,
    force: bool = switch("--force", "Overwrite a contract made from a later or other history."),
) -> None:
    """Write the contract of an output that another tool made.

    Example:
      sverify-cli contract record report.csv --view report --plan report.sql --source orders@3 --ensure 'unique(id)'
    """
    path = None if path == STANDARD_STREAM else path
    contract = app.project.record_contract(
        data,
        view=view,
        plan=plan,
        source=source,
        ensure=ensure,
        output=path,
        force=force,
        options=reading.options(),
    )
    if path is None or app.output.as_json:
        app.output.page(contract.to_json())
    else:
        app.output.summary({}, f"{path}: {one_line(contract)}")
