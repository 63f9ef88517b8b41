"""Commands that keep a project healthy, and copy its tables elsewhere."""

from typing import TYPE_CHECKING

from sverify_cli.cli.main import REFERENCE, Invocation, argument, repeats, switch, takes
from sverify_cli.cli.output import Line

if TYPE_CHECKING:
    from sverify_cli.operations.sync.comparison import SyncResult

ANY_TABLE = argument("[NAME]", "One table. Default: all.", is_table=True)
REMOTE = argument("[REMOTE]", "A directory or an s3:// URL. Default: the one last used.")
DRY_RUN = switch("--dry-run", "Report, but change nothing.")


def verify(
    app: Invocation,
    name: str | None = ANY_TABLE,
    full: bool = switch("--full", "Also recompute every kept version's digest from its rows."),
    repair: bool = switch("--repair", "Replace what is damaged or missing with a remote's copy."),
    remote: str | None = takes("REMOTE", "The remote for --repair. Default: the one last used.", "--from"),
) -> int:
    """Check the log and every file's checksum.

    Exits 1 if anything is damaged, and names it.

    Example:
      sverify-cli verify --full
      sverify-cli verify --repair --from s3://acme/tables
    """
    reports = app.project.verify(name, full=full, repair=repair, remote=remote)
    lines: list[Line] = []
    tables = []
    for report in reports:
        if not report.ok or report.repaired or not app.output.is_quiet:
            verdict = ("ok", "green") if report.ok else ("DAMAGED", "bold red")
            checked = f"; {report.versions} version(s) and {report.files} data file(s) checked"
            lines.append([f"{report.name}: ", verdict, checked])
        lines += [[f"  {path} was repaired"] for path in report.repaired]
        lines += [[f"  {path} {fault}"] for path, fault in report.damage.items()]
        tables.append(vars(report) | {"damage": [{"path": p, "fault": fault} for p, fault in report.damage.items()]})
    is_intact = all(report.ok for report in reports)
    app.output.result({"ok": is_intact, "tables": tables}, lines)
    return int(not is_intact)


def gc(
    app: Invocation,
    name: str | None = ANY_TABLE,
    keep: int | None = takes("N", "Also remove the rows of all but the newest N versions."),
    older_than: str | None = takes("AGE", "Also remove the rows of versions replaced longer ago than this, as in 90d."),
    dry_run: bool = DRY_RUN,
) -> None:
    """Remove leftovers of interrupted writes, and old data.

    No version goes without --keep or --older-than. With both, one stays if either keeps it. Log entries always stay.

    Example:
      sverify-cli gc orders --keep 30
      sverify-cli gc --older-than 90d
    """
    results = app.project.gc(name, keep=keep, older_than=older_than, dry_run=dry_run)
    verb = "would remove" if dry_run else "removed"
    lines = []
    for result in results:
        oldest = "" if result.oldest_version is None else f"; the oldest version kept is v{result.oldest_version}"
        lines.append([f"{result.name}: {verb} {result.files} file(s), {result.bytes:,} bytes{oldest}"])
    app.output.summary({"dry_run": dry_run, "tables": results}, lines)


def push(
    app: Invocation,
    remote: str | None = REMOTE,
    prune: bool = switch("--prune", "Also remove there what was dropped here or removed by gc. It is gone for good."),
    dry_run: bool = DRY_RUN,
) -> None:
    """Send a remote what it lacks.

    All of it becomes visible at once. Exits 3, and changes nothing, if both sides have written to one table.

    Example:
      sverify-cli push s3://acme/tables
      sverify-cli push --prune
    """
    result = app.project.push(remote, prune=prune, dry_run=dry_run)
    removal = f", and {'remove' if dry_run else 'removed'} {result.removed_files:,} file(s)" if prune else ""
    _report(app, result, "Would send" if dry_run else "Sent", f"to {result.remote}{removal}")


def pull(
    app: Invocation,
    remote: str | None = REMOTE,
    theirs: list[str] = repeats("NAME", "Take the remote's table, and keep ours as NAME_ours. Repeats.", is_table=True),
    dry_run: bool = DRY_RUN,
) -> None:
    """Fetch from a remote what the project lacks.

    It starts a project where there is none. All of it becomes visible at once. Exits 3, and changes nothing, if both
    sides have written to one table.

    Example:
      sverify-cli pull s3://acme/tables
      sverify-cli pull --theirs orders
    """
    result = app.project.pull(remote, theirs=theirs, dry_run=dry_run)
    _report(app, result, "Would fetch" if dry_run else "Fetched", f"from {result.remote}")


def _report(app: Invocation, result: "SyncResult", verb: str, place: str) -> None:
    total = f"{verb} {result.files:,} file(s), {result.bytes:,} bytes {place} (push {result.push})."
    app.output.summary(result, [*([f"{table.name}: {table.summary}"] for table in result.tables), [total]])


_PLACES = "A Delta table's directory or s3:// URL, iceberg://CATALOG/NAMESPACE.TABLE, sqlite:///FILE or postgresql://."
_KEY = "Update a database's rows by these columns. Default: the standing key, else that of the last publish."


def publish(
    app: Invocation,
    reference: str = REFERENCE,
    directory: str = argument("LOCATION", _PLACES),
    table: str | None = takes("T", "The table to write in a SQLite or PostgreSQL database."),
    key: list[str] = repeats("COLS", _KEY),
    force: bool = switch("--force", "Overwrite a table that another writer or project wrote, or a later state."),
    allow_empty: bool = switch("--allow-empty", "Let a version with no rows empty the target."),
    change_feed: bool = switch("--change-feed", "Turn on Delta's change data feed. It then stays on."),
) -> None:
    """Write a table to Delta, Iceberg, SQLite or PostgreSQL, exactly once.

    Rows and contract are one commit, and publishing the same state again commits nothing. A view named without @V is
    refreshed first, or is exit 3 if its file was edited. All but SQLite need an extra of their name.

    Example:
      sverify-cli publish big_orders warehouse/big_orders
      sverify-cli publish big_orders iceberg://lake/sales.big_orders
    """
    from sverify_cli.connectors.publication import DatabasePublication

    result = app.project.publish(
        reference, directory, force=force, allow_empty=allow_empty, change_feed=change_feed, table=table, key=key
    )
    added = f"; added the constraint(s) {', '.join(result.constraints_added)}" if result.constraints_added else ""
    if isinstance(result, DatabasePublication):
        place, commit = f"{result.database}, table {result.table}", ""
        done = f"{result.inserted} insert(s), {result.updated} update(s), {result.deleted} delete(s)"
    else:
        place, done = directory, f"{result.mode} of {result.rows_written} row(s)"
        done += f", keeping {result.rows_kept} more" if result.mode == "overwrite" and result.rows_kept else ""
        commit = f"; snapshot {result.snapshot_id}" if result.snapshot_id else f"; Delta version {result.delta_version}"
    done = done if result.mode else "unchanged"
    app.output.summary(result, f"{result.name}@v{result.version} → {place}: {done}{added}{commit}")
