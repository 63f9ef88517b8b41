"""The commands that print a table's rows: `snapshot`, `history` and `blame`."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from sverify_cli.cli.invocation import Invocation, Reference
from sverify_cli.cli.output import attributes
from sverify_cli.cli.rows_out import RowsOut, Writing
from sverify_cli.cli.text import Line, signed_counts, titled, update_counts
from sverify_cli.errors import UsageError

Key = Annotated[
    list[str] | None, Option(metavar="COLS", help="The columns that identify a row. Default: the standing key.")
]


def snapshot(
    app: Invocation,
    reference: Reference,
    writing: Writing,
    version: Annotated[str | None, Option(metavar="V", help="Refuse unless this is the version being read.")] = None,
    columns: Annotated[list[str] | None, Option(metavar="COLS", help="Only these columns.")] = None,
    limit: Annotated[int | None, Option(metavar="N", min=0, help="Only the first N rows.")] = None,
) -> None:
    """Print or save a table's rows.

    A view's Parquet carries its contract, unless --columns or --limit cuts it.

    Example:
      sverify-cli snapshot orders@3 -o orders.parquet
    """
    out = RowsOut(writing, app.output)
    rows = app.project.snapshot(reference, version=version, columns=columns or (), limit=limit)
    facts = attributes(rows, "name", "version", "digest") | {"rows": len(rows)}
    out.send(rows, facts, f"{rows.title}: {len(rows)} row(s)")


def history(
    app: Invocation,
    reference: Reference,
    writing: Writing,
    key: Key = None,
    since: Annotated[str | None, Option(metavar="V", help="Only what came after this version or date.")] = None,
    where: Annotated[
        str | None,
        Option(metavar="COND", help="Only rows that meet this SQL condition, with the rest of their update."),
    ] = None,
    ignore: Annotated[list[str] | None, Option(metavar="COLS", help="Drop these columns before comparing.")] = None,
    columns: Annotated[list[str] | None, Option(metavar="COLS", help="Print only these columns.")] = None,
    scd2: Annotated[bool, Option("--scd2", help="One row for each period that a row lasted.")] = False,
    stat: Annotated[bool, Option("--stat", help="Only count the changes of each version and column.")] = False,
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
        reference, since, key=key, where=where, ignore=ignore or (), columns=columns or (), scd2=scd2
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
    writing.send_records(app.output, facts | asdict(counts), page, counts.versions, VersionCounts)


def blame(
    app: Invocation,
    reference: Reference,
    writing: Writing,
    where: Annotated[str, Option(metavar="COND", help="The rows to explain, as an SQL condition.")],
    key: Key = None,
    columns: Annotated[list[str] | None, Option(metavar="COLS", help="Only the cells of these columns.")] = None,
) -> None:
    """Say where each cell of some rows came from.

    It gives the key, _column and _value, and then the _version that gave the cell that value, with its _as_of, _user
    and _input.

    Example:
      sverify-cli blame orders --where 'id = 7'
    """
    out = RowsOut(writing, app.output)
    result = app.project.blame(reference, where, key=key or (), columns=columns or ())
    facts = attributes(result, "name", "version", "cut_at", "key")
    out.send(result, facts, f"the origins of cells of {result.name}@v{result.version}")
