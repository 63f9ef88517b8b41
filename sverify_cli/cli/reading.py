"""The commands that print a table's rows: `snapshot`, `history` and `blame`."""

from sverify_cli.cli.invocation import Invocation, Reference, repeats, switch, takes
from sverify_cli.cli.output import Line, attributes, signed_counts, titled, update_counts
from sverify_cli.cli.rows_out import RowsOut, Writing
from sverify_cli.errors import UsageError

KEY = repeats("COLS", "The columns that identify a row. Default: the standing key.")


def snapshot(
    app: Invocation,
    reference: Reference,
    writing: Writing,
    version: str | None = takes("V", "Refuse unless this is the version being read."),
    columns: list[str] = repeats("COLS", "Only these columns."),
    limit: int | None = takes("N", "Only the first N rows.", min=0),
) -> None:
    """Print or save a table's rows.

    A view's Parquet carries its contract, unless --columns or --limit cuts it.

    Example:
      sverify-cli snapshot orders@3 -o orders.parquet
    """
    out = RowsOut(writing, app.output)
    rows = app.project.snapshot(reference, version=version, columns=columns, limit=limit)
    facts = attributes(rows, "name", "version", "digest") | {"rows": len(rows)}
    out.send(rows, facts, f"{rows.title}: {len(rows)} row(s)")


def history(
    app: Invocation,
    reference: Reference,
    writing: Writing,
    key: list[str] = KEY,
    since: str | None = takes("V", "Only what came after this version or date."),
    where: str | None = takes("COND", "Only rows that meet this SQL condition, with the rest of their update."),
    ignore: list[str] = repeats("COLS", "Drop these columns before comparing."),
    columns: list[str] = repeats("COLS", "Print only these columns."),
    scd2: bool = switch("--scd2", "One row for each period that a row lasted."),
    stat: bool = switch("--stat", "Only count the changes of each version and column."),
) -> None:
    """Print every change of every version, oldest first.

    The first version's rows are inserts. Each row has its _version, _as_of and _op, and an update names its columns
    in _changed.

    Example:
      sverify-cli history orders --key id --where 'id = 7'
      sverify-cli history orders --scd2 -o periods.parquet
    """
    from sverify_cli.operations.history import VersionCounts

    out = RowsOut(writing, app.output)
    if stat and columns:
        raise UsageError("--stat gives no rows for --columns.", hint="Leave out one of them.")
    result = app.project.history(
        reference, since, key=key or None, where=where, ignore=ignore, columns=columns, scd2=scd2
    )
    facts = attributes(result, "name", "since", "until", "cut_at", "key")
    if not stat:
        start = "start" if result.since is None else f"v{result.since}"
        out.send(result, facts, f"the history of {result.name}@{start}→v{result.until}")
        return
    counts = result.counts()
    lines: list[Line] = []
    for each in counts.versions:
        added, updated, removed = signed_counts(each.inserted, each.deleted, each.updated)
        lines.append([(f"v{each.version}", "cyan"), each.as_of, added, removed, updated])
    titles = ("added", "removed", "updated") if result.key else ("inserted", "deleted")
    page = [*titled(("version", "as_of", *titles), lines), *update_counts(counts.columns or {})]
    writing.send_records(app.output, facts | vars(counts), page, counts.versions, VersionCounts)


def blame(
    app: Invocation,
    reference: Reference,
    writing: Writing,
    where: str = takes("COND", "The rows to explain, as an SQL condition.", default=...),
    key: list[str] = KEY,
    columns: list[str] = repeats("COLS", "Only the cells of these columns."),
) -> None:
    """Say where each cell of some rows came from.

    It gives the key, _column and _value, and then the _version that gave the cell that value, with its _as_of, _user
    and _input.

    Example:
      sverify-cli blame orders --where 'id = 7'
    """
    out = RowsOut(writing, app.output)
    result = app.project.blame(reference, where, key=key, columns=columns)
    facts = attributes(result, "name", "version", "cut_at", "key")
    out.send(result, facts, f"the origins of cells of {result.name}@v{result.version}")
