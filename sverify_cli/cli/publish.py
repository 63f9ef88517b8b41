"""The command that sends a table on."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument

from sverify_cli.cli.invocation import DATABASE_TABLE, Invocation, Reference, repeats, switch

_PLACES = "A Delta table's directory or s3:// URL, iceberg://CATALOG/NAMESPACE.TABLE, sqlite:///FILE or postgresql://."
_KEY = "Update a database's rows by these columns. Default: the standing key, else that of the last publish."


def publish(
    app: Invocation,
    reference: Reference,
    directory: Annotated[str, Argument(metavar="LOCATION", help=_PLACES)],
    table: str | None = DATABASE_TABLE,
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
    app.output.summary(asdict(result), f"{result.name}@v{result.version} → {place}: {done}{added}{commit}")
