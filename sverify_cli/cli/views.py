"""The commands that run SQL: `query`, `refresh`, and `quarantine` for what a view has set aside."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from sverify_cli.cli.invocation import Invocation, complete_table, names_table, repeats, switch, takes
from sverify_cli.cli.options import GuardedReadFlags
from sverify_cli.cli.rows_out import RowsOut, Writing
from sverify_cli.cli.transaction import REPORT_FILE, facts_of, page_of
from sverify_cli.errors import Refused, UsageError


def query(
    app: Invocation,
    reading: GuardedReadFlags,
    writing: Writing,
    sql: Annotated[str | None, Argument(metavar="[SQL]", help="One query, in DuckDB's dialect.")] = None,
    sql_file: str | None = takes("FILE", "Read the query from here.", "--sql-file", "-f"),
    file: list[str] = repeats("NAME=PATH", "Read this file as the table NAME. Repeats."),
    param: list[str] = repeats("NAME=VALUE", "The text that $NAME stands for. Repeats."),
) -> None:
    """Ask one question in SQL, of tables and files.

    Tables go by their names, and "orders@3" is a version. The query only reads, and needs no project for files.

    Example:
      sverify-cli query 'SELECT status, sum(amount) AS total FROM orders GROUP BY ALL'
      sverify-cli query 'FROM t WHERE city = $city' --file t=people.csv --param city=Köln
    """
    out = RowsOut(writing, app.output)
    result = app.project.query(
        sql,
        sql_file=sql_file,
        files=_pairs(file, "--file", "orders=orders.csv"),
        params=_pairs(param, "--param", "day=2030-01-02"),
        options=reading.options(),
    )
    facts = {"sources": result.sources, "schema": result.schema}
    out.write(result, facts, later=lambda: {"rows": result.rows})
    out.summarise(facts | {"rows": result.rows}, f"{result.rows} row(s)")


def _pairs(items: list[str], option: str, example: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for name, is_pair, value in (item.partition("=") for item in items):
        if not name or not is_pair or name in pairs:
            raise UsageError(f"{option} takes each name once, with a value.", hint=f"Write {option} {example}.")
        pairs[name] = value
    return pairs


def refresh(
    app: Invocation,
    writing: Writing,
    views: Annotated[
        list[str] | None,
        Argument(
            metavar="[VIEW]...",
            help="An SQL file, after which its view is named; a directory of them; or a view's name. Default: all.",
        ),
    ] = None,
    audit: bool = switch("--audit", "Compare with a recomputation first. Exit 4 if they differ."),
    full: bool = switch("--full", "Recompute instead of updating from the change."),
    force: bool = switch("--force", "Recompute even if a source was rolled back."),
    accept: list[str] = repeats("engine", "Accept that DuckDB gives other rows than DataFusion did."),
    exit_code: bool = switch("--exit-code", "Exit 1 if a view is held or has rows in quarantine."),
    dry_run: bool = switch("--dry-run", "Show what would change, downstream too. Exit 3 if a view would break."),
    report: str | None = REPORT_FILE,
) -> int:
    """Bring views up to their inputs' current versions.

    Each view's file is read again, and the views that it reads come first. Where a query allows it, the view is
    updated from its inputs' change. -o writes the rows of one view, which must be named.

    Example:
      sverify-cli refresh big_orders.sql -o big_orders.parquet
      sverify-cli refresh
      sverify-cli refresh views/ --dry-run --report plan.md
    """
    if dry_run:
        if any(vars(writing).values()) or exit_code:
            raise UsageError("--dry-run takes neither -o nor --exit-code.", hint="For a file, use --report FILE.")
        result = app.project.preview(*views or (), audit=audit, full=full, force=force, accept=accept, report=report)
        tell = app.output.summary if result.ok else app.output.result
        tell(facts_of(result), page_of(result, with_rows=not report))
        return 0 if result.ok else Refused.exit_status
    if report:
        raise UsageError(
            "--report describes a dry run.", hint="Add --dry-run, or refresh inside `transaction --report`."
        )
    if writing.path and (not views or len(views) > 1 or Path(views[0]).is_dir()):
        raise UsageError(
            "-o takes the rows of one view.", hint="Refresh them together, then use `snapshot -o` for each."
        )
    if writing.path is None and any(vars(writing).values()):
        raise UsageError("--format, --null-as and --excel describe the file of -o.", hint="Add -o FILE.")
    out = RowsOut(writing, app.output) if writing.path else None
    is_silent = app.output.as_json or app.output.is_quiet or (out and out.place.is_stream)
    reports = []
    for done in app.project.refreshing(*views or (), audit=audit, full=full, force=force, accept=accept):
        reports.append(done)
        app.output.page([] if is_silent else str(done))
    facts = {"views": reports}
    if out and (last := reports[-1]).version is None:
        problem = f"{last.name} is held before its first version, so it has no rows for -o."
        raise Refused(problem, "held", hint="Mend its input.")
    if out and last.status != "held":
        out.write(app.project.snapshot(f"{last.name}@{last.version}"), facts)
    if not (out and out.in_json and last.status != "held"):
        app.output.summary(facts, [])
    return int(exit_code and any(done.has_violations for done in reports))


def quarantine(
    app: Invocation,
    view: Annotated[str, names_table("VIEW[@V]", "The view.")],
    writing: Writing,
    source: str | None = takes("NAME", "Which input, if several have such rows.", autocompletion=complete_table),
    exit_code: bool = switch("--exit-code", "Exit 1 if there are any."),
) -> int:
    """Print the rows that a view has set aside.

    _rules lists the rules that a row breaks, and _since the source version at which it was set aside.

    Example:
      sverify-cli quarantine big_orders -o rejects.csv
    """
    out, rows = RowsOut(writing, app.output), app.project.quarantined(view, source)
    facts = {"name": rows.name, "version": rows.version, "rows": len(rows)}
    out.send(rows, facts, f"{rows.name}@v{rows.version}: {len(rows)} row(s) in quarantine")
    return int(exit_code and bool(rows))
