"""The `contract` commands."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sverify_cli.cli import contract_pages as pages
from sverify_cli.cli.invocation import Invocation, complete_table
from sverify_cli.cli.options import Reading, require_stdin_once
from sverify_cli.errors import UsageError
from sverify_cli.events import notice

_WHERE = "A JSON file or '-', a Parquet file, a Delta or Iceberg table, or a view."
Location = Annotated[str, Argument(metavar="LOCATION", help=_WHERE)]
At = Annotated[int | None, Option(metavar="N", min=0, help="Read a Delta table as of this version.")]


def show(
    app: Invocation,
    location: Location,
    at: At = None,
    history: Annotated[bool, Option("--history", help="List every record of a Delta table or a view.")] = False,
) -> None:
    """Show a contract, and where it was found.

    Example:
      sverify-cli contract show big_orders.parquet
    """
    from sverify_cli.contracts import locations

    if history:
        records = [(found.commit, found.contract) for found in locations.history(location, app.project.store, at)]
        facts = [{"commit": commit, "record": contract.to_record()} for commit, contract in records]
        app.output.result({"history": facts}, pages.history_page(records))
        return
    found = locations.find(location, app.project.store, at)
    if app.output.as_json:
        print(found.noting_staleness().contract.to_json())
    else:
        app.output.page(pages.contract_page(found))


def validate(
    app: Invocation,
    locations: Annotated[list[str], Argument(metavar="LOCATION...", help=_WHERE)],
    reading: Reading,
    rows: Annotated[bool, Option("--rows", help="Also check its promises on the rows stored with it.")] = False,
    data: Annotated[str | None, Option(metavar="FILE_OR_TABLE", help="Also check its promises on these rows.")] = None,
    strict: Annotated[bool, Option("--strict", help="Fail on warnings too.")] = False,
    at: At = None,
) -> int:
    """Check contracts against their schema, and on rows.

    Exits 1 if a record is invalid, stale or broken, and 2 if it could not be checked.

    Example:
      sverify-cli contract validate report.contract.json --data report.csv
    """
    from sverify_cli.contracts.validate import Validator

    if rows and data is not None:
        raise UsageError("--rows and --data each say which rows to check. Give one of them.")
    require_stdin_once([*locations, data])
    validator = Validator(app.project.store, at, strict, rows, data, reading.options())
    results = list(map(validator.validate, locations))
    status = max(result.exit_status for result in results)
    shown = [result for result in results if result.error is None and (result.exit_status or not app.output.is_quiet)]
    facts = {"valid": not status, "results": list(map(pages.validation_facts, results))}
    app.output.result(facts, (line for result in shown for line in pages.validation_page(result)))
    if errors := [result.error for result in results if result.error]:
        worst = max(errors, key=lambda error: error.exit_status)
        for other in dict.fromkeys(str(error) for error in errors if str(error) != str(worst)):
            notice(other)
        raise worst
    return status


def record(
    app: Invocation,
    view: Annotated[str, Option(metavar="NAME", help="The output's name.")],
    plan: Annotated[list[Path], Option(metavar="FILE", help="The script or query that made it. Repeats.")],
    source: Annotated[
        list[str], Option(metavar="NAME[@V]", help="A table that it read. Repeats.", autocompletion=complete_table)
    ],
    reading: Reading,
    data: Annotated[str | None, Argument(metavar="[DATA]", help="The output, to check --ensure on.")] = None,
    ensure: Annotated[
        list[str] | None, Option(metavar="RULE", help="A promise, checked on DATA first. Repeats.")
    ] = None,
    path: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Write it here. Default: stdout.")
    ] = None,
    force: Annotated[bool, Option("--force", help="Overwrite a contract made from a later or other history.")] = False,
) -> None:
    """Write the contract of an output that another tool made.

    Example:
      sverify-cli contract record report.csv --view report --plan report.sql --source orders@3 --ensure 'unique(id)'
    """
    from sverify_cli.contracts import recording
    from sverify_cli.contracts.lineage import write_contract

    store, path = app.project.store, None if path == Path("-") else path
    sources = recording.source_entries(store, source)
    if path is not None:
        recording.require_replaceable(path, sources, store, force=force)
    contract = recording.record(store, view, plan, sources, ensure or [], data, reading.options())
    if path is not None:
        write_contract(contract, path)
    if path is None or app.output.as_json:
        print(contract.to_json())
    else:
        app.output.summary({}, f"{path}: {pages.one_line(contract)}")


def status(
    app: Invocation,
    location: Location,
    plan: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Also check that this is still the plan. Repeats.")
    ] = None,
    at: At = None,
) -> int:
    """Say whether an output is still current.

    Exits 0 only if every source is current, the plan is the same and the record is not stale.

    Example:
      sverify-cli contract status report.contract.json --plan report.sql
    """
    from sverify_cli.contracts.locations import find
    from sverify_cli.sources.freshness import source_statuses

    found = find(location, app.project.store, at)
    contract = found.contract
    sources = source_statuses(contract, app.project.store)
    plan_changed = not _is_plan(contract.plan, plan) if plan else None
    is_current = all(source.status == "current" for source in sources) and not plan_changed and not found.stale
    facts = {"view": contract.view, "current": is_current, "plan_changed": plan_changed, "stale": bool(found.stale)}
    page = pages.status_page(found, sources, is_current=is_current, plan_changed=plan_changed)
    app.output.summary(facts | {"sources": list(map(asdict, sources))}, page)
    return int(not is_current)


def _is_plan(recorded: str, files: list[Path]) -> bool:
    """A recorded contract's plan is a hash of bytes, and a view's is one of meaning."""
    from sverify_cli.contracts.lineage import plan_of_files
    from sverify_cli.views.view_file import ViewFile

    if plan_of_files(files) == recorded:
        return True
    with suppress(UsageError):
        return len(files) == 1 and ViewFile.load(files[0]).plan == recorded
    return False


def diff(
    app: Invocation,
    old: Annotated[str, Argument(metavar="OLD", help=_WHERE)],
    new: Annotated[str, Argument(metavar="NEW", help="Likewise.")],
) -> int:
    """Compare two contracts' promises.

    Exits 1 if a promise was dropped. A condition whose text changed counts as dropped.

    Example:
      git show main:report.contract.json | sverify-cli contract diff - report.contract.json
    """
    from sverify_cli.contracts.diff import diff

    result = diff(app.project.contract(old), app.project.contract(new))
    facts = {
        "weakened": bool(result.dropped),
        "dropped": list(map(str, result.dropped)),
        "added": list(map(str, result.added)),
        "changed": {key: {"old": before, "new": after} for key, (before, after) in result.moved.items()},
    }
    app.output.summary(facts, pages.diff_page(result))
    return int(bool(result.dropped))


def schema(app: Invocation) -> None:
    """Print the JSON Schema of a contract.

    Example:
      sverify-cli contract schema > sink-contract.schema.json
    """
    from sverify_cli.contracts.shape import schema_text

    app.output.result(json.loads(schema_text()), schema_text().rstrip())
