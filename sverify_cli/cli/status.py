"""The `status` command."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Option

from sverify_cli.cli.invocation import Invocation, complete_table
from sverify_cli.cli.text import Line, aligned

_UNITS = (("d", 86_400), ("h", 3600), ("m", 60))


def status(
    app: Invocation,
    names: Annotated[
        list[str] | None,
        Argument(metavar="[NAME]...", help="Some tables. Default: all.", autocompletion=complete_table),
    ] = None,
    max_age: Annotated[
        str | None, Option(metavar="AGE", help="A source must have a version this recent, such as 26h or 7d.")
    ] = None,
) -> int:
    """Say how the tables stand.

    Exits 1 if a view is edited, behind or held or has rows in quarantine, or if a source is older than --max-age.

    Example:
      sverify-cli status --max-age 26h
    """
    result = app.project.status(*names or (), max_age=max_age)
    header = [(title, "bold") for title in ("name", "kind", "version", "age", "rows", "bytes", "state")]
    lines: list[Line] = [
        [
            table.name,
            table.kind,
            (f"v{table.version}", "cyan"),
            _age(table.age_seconds),
            f"{table.rows:,}",
            f"{table.bytes:,}",
            (f"{table.state}: {table.detail}", "bold red") if table.detail else (table.state, "green"),
        ]
        for table in result.tables
        if table.detail or not app.output.is_quiet
    ]
    page = aligned([header, *lines]) if lines else [] if result.tables else f"no tables in {app.project.directory}"
    app.output.result({"ok": result.ok, "tables": list(map(asdict, result.tables))}, page)
    return int(not result.ok)


def _age(seconds: int) -> str:
    """In the largest unit of which it has two, so that 26 hours is not a day."""
    return next((f"{seconds // length}{unit}" for unit, length in _UNITS if seconds >= 2 * length), f"{seconds}s")
