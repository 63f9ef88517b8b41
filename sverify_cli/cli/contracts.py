"""The `contract` commands."""

import json
from typing import Annotated

from typer import Argument, Option

from sverify_cli.cli import contract_pages as pages
from sverify_cli.cli.invocation import DatabaseTable, Invocation, complete_table
from sverify_cli.cli.options import ReadFlags
from sverify_cli.events import notice
from sverify_cli.locations.locate import STANDARD_STREAM

_WHERE = "A JSON or ODCS file or '-', a Parquet file, a Delta or Iceberg table, a database, or a view."
ContractLocation = Annotated[str, Argument(metavar="LOCATION", help=_WHERE)]
At = Annotated[int | None, Option(metavar="N", min=0, help="Read a Delta table as of this version.")]
OutputFile = Annotated[str | None, Option("--output", "-o", metavar="FILE", help="Write it here. Default: stdout.")]
Object = Annotated[str | None, Option("--object", metavar="NAME", help="Which table of an ODCS file is meant.")]
SkipUnsupported = Annotated[
    bool, Option("--skip-unsupported", help="Go without the rules of an ODCS file that cannot be checked.")
]


def _with_table(location: str, table: str | None) -> str:
    if table is None:
        return location
    from sverify_cli.connectors.lookup import table_url

    return table_url(location, table)


def show(
    app: Invocation,
    location: ContractLocation,
    at: At = None,
    history: Annotated[bool, Option("--history", help="List every record of a Delta table or a view.")] = False,
    table: DatabaseTable = None,
    object: Object = None,
) -> None:
    """Show a contract, and where it was found.

    Example:
      sverify-cli contract show big_orders.parquet
    """
    location = _with_table(location, table)
    if history:
        records = [(found.commit, found.contract) for found in app.project.contract_history(location, at)]
        facts = [{"commit": commit, "record": contract.to_record()} for commit, contract in records]
        app.output.result({"history": facts}, pages.history_page(records))
        return
    found = app.project.find_contract(location, at)
    if found.kind == "odcs" or object is not None:
        odcs = found.odcs(object)
        app.output.result(odcs.to_record(), pages.odcs_page(found, odcs))
    elif app.output.as_json:
        app.output.verbatim(found.noting_staleness().contract.to_json())
    else:
        app.output.page(pages.contract_page(found))


def validate(
    app: Invocation,
    locations: Annotated[list[str], Argument(metavar="LOCATION...", help=_WHERE)],
    reading: ReadFlags,
    rows: Annotated[bool, Option("--rows", help="Also check its promises on the rows stored with it.")] = False,
    data: Annotated[str | None, Option(metavar="FILE_OR_TABLE", help="Also check its promises on these rows.")] = None,
    strict: Annotated[bool, Option("--strict", help="Fail on warnings too.")] = False,
    at: At = None,
    object: Object = None,
    skip_unsupported: SkipUnsupported = False,
    junit: Annotated[
        str | None, Option(metavar="FILE", help="Also write JUnit XML, with a case for each rule.")
    ] = None,
    spark: Annotated[str | None, Option(metavar="sc://HOST:PORT", help="Check the rows on this Spark cluster.")] = None,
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
    facts = {"valid": report.valid, "results": list(map(pages.validation_facts, report.results))}
    app.output.result(facts, (line for result in shown for line in pages.validation_page(result)))
    if report.errors:
        for other in report.errors[1:]:
            notice(str(other))
        raise report.errors[0]
    return report.exit_status


def record(
    app: Invocation,
    view: Annotated[str, Option(metavar="NAME", help="The output's name.")],
    plan: Annotated[list[str], Option(metavar="FILE", help="The script or query that made it. Repeats.")],
    source: Annotated[
        list[str], Option(metavar="NAME[@V]", help="A table that it read. Repeats.", autocompletion=complete_table)
    ],
    reading: ReadFlags,
    data: Annotated[str | None, Argument(metavar="[DATA]", help="The output, to check --ensure on.")] = None,
    ensure: Annotated[
        list[str] | None, Option(metavar="RULE", help="A promise, checked on DATA first. Repeats.")
    ] = None,
    path: OutputFile = None,
    force: Annotated[bool, Option("--force", help="Overwrite a contract made from a later or other history.")] = False,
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
        ensure=ensure or (),
        output=path,
        force=force,
        options=reading.options(),
    )
    if path is None or app.output.as_json:
        app.output.verbatim(contract.to_json())
    else:
        app.output.summary({}, f"{path}: {pages.one_line(contract)}")


def status(
    app: Invocation,
    location: ContractLocation,
    plan: Annotated[
        list[str] | None, Option(metavar="FILE", help="Also check that this is still the plan. Repeats.")
    ] = None,
    at: At = None,
    table: DatabaseTable = None,
) -> int:
    """Say whether an output is still current.

    Exits 0 only if every source is current, the plan is the same and the record is not stale.

    Example:
      sverify-cli contract status report.contract.json --plan report.sql
    """
    result = app.project.contract_status(_with_table(location, table), plan=plan or (), at=at)
    app.output.summary(pages.status_facts(result), pages.status_page(result))
    return int(not result.current)


def diff(
    app: Invocation,
    old: Annotated[str, Argument(metavar="OLD", help=_WHERE)],
    new: Annotated[str, Argument(metavar="NEW", help="Likewise.")],
    object: Object = None,
) -> int:
    """Compare two contracts' promises.

    Exits 1 if a promise was dropped. A condition whose text changed counts as dropped.

    Example:
      git show main:report.contract.json | sverify-cli contract diff - report.contract.json
    """
    result = app.project.diff_contracts(old, new, object=object)
    app.output.summary(pages.diff_facts(result), pages.diff_page(result))
    return int(result.weakened)


def export(
    app: Invocation,
    location: Annotated[
        str,
        Argument(
            metavar="LOCATION",
            help="A source or a view, or anything else with a contract.",
            autocompletion=complete_table,
        ),
    ],
    format: Annotated[str, Option("--format", metavar="odcs", help="The Open Data Contract Standard, v3.")] = "odcs",
    path: OutputFile = None,
    at: At = None,
    table: DatabaseTable = None,
) -> None:
    """Write columns, key and promises as a contract that other tools read.

    Example:
      sverify-cli contract export orders --format odcs -o orders.odcs.yaml
    """
    path = None if path == STANDARD_STREAM else path
    contract = app.project.export_contract(_with_table(location, table), format=format, output=path, at=at)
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
