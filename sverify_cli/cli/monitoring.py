"""The commands that say how the feeds are doing: `log`, `status` and `report`. None of them reads a row."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Literal

from sverify_cli.cli.main import REFERENCE, Invocation, argument, switch, takes
from sverify_cli.cli.output import Line, Span, attributes, signed_counts, titled
from sverify_cli.cli.rows_out import Writing
from sverify_cli.errors import UsageError
from sverify_cli.locations.locate import STANDARD_STREAM, locate
from sverify_cli.operations.descriptions import DeliveryDescription, VersionDescription

if TYPE_CHECKING:
    from sverify_cli.operations.status import TableStatus

MAX_AGE = takes("AGE", "A source must have had a good delivery this recently, such as 26h or 7d.")
_UNITS = (("d", 86_400), ("h", 3600), ("m", 60))


def log(
    app: Invocation,
    writing: Writing,
    reference: str = REFERENCE,
    count: int | None = takes("N", "Only the newest N.", "--max-count", "-n", min=0),
    with_journal: bool = switch("--all", "Also the deliveries that made no version: refused or unchanged."),
) -> None:
    """List a table's versions, newest first.

    Each says who wrote it and from what. As JSON or CSV it also has each input's size and SHA-256.

    Example:
      sverify-cli log orders -n 5
      sverify-cli log orders --all -o deliveries.xlsx
    """
    records = (app.project.deliveries if with_journal else app.project.versions)(reference, count)
    # Only a backfill gives a version a time of its own, and only a key tells of updates.
    times = ["time"] if all(each.as_of == each.time for each in records) else ["time", "as_of"]
    has_key = any(isinstance(each, VersionDescription) and each.updated is not None for each in records)
    counts = ["added", "updated", "removed"] if has_key else ["inserted", "deleted"]
    titles = ["version", *times, "operation", *counts, "rows", "digest", "user", "input", "note"]
    page = titled(titles, [[cells.get(title, "") for title in titles] for cells in map(_log_cells, records)])
    facts = {"name": reference.partition("@")[0], "versions": records}
    kinds = [VersionDescription, DeliveryDescription] if with_journal else [VersionDescription]
    writing.send_records(app.output, facts, page, records, *kinds)


def _log_cells(record: VersionDescription | DeliveryDescription) -> dict[str, str | Span]:
    names = [each["name"] for each in record.inputs or ()]
    cells = attributes(record, "time", "as_of", "operation") | {"user": record.user or ""}
    cells["input"] = ", ".join(names) if len(names) <= 3 else f"{names[0]} and {len(names) - 1:,} more"
    if isinstance(record, DeliveryDescription):
        return cells | {"version": (record.status, "bold red" if record.code else "dim"), "note": record.code or ""}
    notes = [
        record.message,
        record.schema_change and f"schema: {record.schema_change}",
        f"accepted: {', '.join(record.accepted)}" if record.accepted else None,
        "(collected)" if record.collected else None,
    ]
    cells["added"], cells["updated"], cells["removed"] = signed_counts(record.inserted, record.deleted, record.updated)
    cells["inserted"], cells["deleted"] = cells["added"], cells["removed"]
    cells["version"], cells["digest"] = (f"v{record.version}", "cyan"), (record.digest[:12], "dim")
    return cells | {"rows": str(record.rows), "note": "; ".join(filter(None, notes))}


def status(
    app: Invocation,
    writing: Writing,
    names: list[str] = argument("[NAME]...", "Only these tables.", is_table=True),
    max_age: str | None = MAX_AGE,
) -> int:
    """Say whether each table is up to date.

    Exits 1 if a source's newest delivery was refused or its last good one is older than --max-age, or if a view is
    edited, behind or held or has rows in quarantine.

    Example:
      sverify-cli status --max-age 26h
    """
    from sverify_cli.operations.status import TableStatus

    result = app.project.status(*names, max_age=max_age)
    lines = [_status_line(table) for table in result.tables if table.state != "current" or not app.output.is_quiet]
    page = titled(("name", "kind", "version", "age", "rows", "bytes", "state"), lines) if lines else []
    page = page if result.tables else [[f"no tables in {app.project.directory}"]]
    writing.send_records(app.output, attributes(result, "ok", "tables"), page, result.tables, TableStatus)
    return int(not result.ok)


def _status_line(table: "TableStatus") -> Line:
    """The age is the one that --max-age judges, in the largest unit of which it has two: 26 hours is not a day."""
    seconds = max(int((datetime.now(UTC) - datetime.fromisoformat(table.delivered or table.as_of)).total_seconds()), 0)
    age = next((f"{seconds // length}{unit}" for unit, length in _UNITS if seconds >= 2 * length), f"{seconds}s")
    state = ": ".join(filter(None, [table.state, table.detail])), "green" if table.state == "current" else "bold red"
    return [table.name, table.kind, (f"v{table.version}", "cyan"), age, f"{table.rows:,}", f"{table.bytes:,}", state]


def report(
    app: Invocation,
    path: str = takes("FILE", "A name that ends in .html or .md.", "--output", "-o", default=STANDARD_STREAM),
    format: Literal["html", "markdown"] | None = takes(None, "Default: by the extension of -o, else Markdown."),
    since: str = takes("AGE", "How far back it looks, or the day it starts from.", default="30d"),
    max_age: str | None = MAX_AGE,
) -> None:
    """Write one page on the health of all tables.

    It says what needs attention, since when and what depends on it, and shows each table's days, rows and changes.
    It has no script and no cell's value. It exits 0 whatever it finds; `status` is the one to alert on.

    Example:
      sverify-cli report -o health.html --max-age 26h
      sverify-cli report --since 7d >> "$GITHUB_STEP_SUMMARY"
    """
    if app.output.as_json and format and path == STANDARD_STREAM:
        raise UsageError("--json prints one JSON object.", hint="For the page as well, add -o FILE.")
    result = app.project.report(since=since, max_age=max_age)
    if path != STANDARD_STREAM or not app.output.as_json:
        result.write(path, format=format)
    keys = ("name", "kind", "state", "detail", "code", "since", "version", "rows", "last_good", "dependents", "days")
    tables = [attributes(table, *keys) for table in result.tables]
    facts = {"ok": bool(result), "time": result.time, "days": list(map(str, result.days)), "tables": tables}
    app.output.summary(facts, [] if locate(path).is_stream else f"{result.summary}; written to {path}")
