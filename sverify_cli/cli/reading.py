"""The commands that print a table's rows: `snapshot`, `history` and `blame`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Option

from sverify_cli.cli.invocation import Invocation, Reference
from sverify_cli.cli.listing import Listing
from sverify_cli.cli.options import Writing
from sverify_cli.cli.text import Line, aligned
from sverify_cli.errors import UsageError

if TYPE_CHECKING:
    from sverify_cli.operations.history import HistoryCounts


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
    from sverify_cli.cli.rows_out import RowsOut

    out = RowsOut(writing, app.output)
    rows = app.project.snapshot(reference, version=version, columns=columns or (), limit=limit)
    facts = {"name": rows.name, "version": rows.version, "digest": rows.digest, "rows": len(rows)}
    out.send(rows, facts)
    out.summarise(facts, f"{rows.name}@v{rows.version}: {len(rows)} row(s)")


def history(
    app: Invocation,
    reference: Reference,
    writing: Writing,
    key: Annotated[
        list[str] | None,
        Option(metavar="COLS", help="Pair rows by these columns, as updates. Default: the standing key."),
    ] = None,
    since: Annotated[str | None, Option(metavar="V", help="Only what came after this version or date.")] = None,
    where: Annotated[
        str | None, Option(metavar="COND", help="Only rows that meet this SQL condition; of an update, both.")
    ] = None,
    ignore: Annotated[list[str] | None, Option(metavar="COLS", help="Drop these columns before comparing.")] = None,
    columns: Annotated[list[str] | None, Option(metavar="COLS", help="Print only these columns.")] = None,
    scd2: Annotated[bool, Option("--scd2", help="One row for each spell that a row lasted.")] = False,
    stat: Annotated[bool, Option("--stat", help="Only count: by version, and with a key by column.")] = False,
) -> None:
    """Print every change of every version, oldest first.

    The first version's rows are inserts. Each row has its _version, _as_of and _op, and an update names its columns
    in _changed.

    Example:
      sverify-cli history orders --key id --where 'id = 7'
      sverify-cli history orders --scd2 -o spells.parquet
    """
    from sverify_cli.cli.rows_out import RowsOut, column_count_lines
    from sverify_cli.operations.history import VersionCounts

    out = RowsOut(writing, app.output)
    if stat and columns:
        raise UsageError("--stat gives no rows for --columns.", hint="Leave out one of them.")
    result = app.project.history(
        reference, since, key=key, where=where, ignore=ignore or (), columns=columns or (), scd2=scd2
    )
    facts = {name: getattr(result, name) for name in ("name", "since", "until", "cut_at", "key")}
    if stat:
        counts = result.counts()
        page = [*_version_lines(counts), *column_count_lines(counts.columns)]
        Listing(**vars(writing)).send(app.output, facts | asdict(counts), page, counts.versions, [VersionCounts])
    else:
        out.send(result, facts)
        start = "start" if result.since is None else f"v{result.since}"
        out.summarise(facts, f"the history of {result.name}@{start}→v{result.until}")


def blame(
    app: Invocation,
    reference: Reference,
    writing: Writing,
    where: Annotated[str, Option(metavar="COND", help="The rows to explain, as an SQL condition.")],
    key: Annotated[
        list[str] | None, Option(metavar="COLS", help="The columns that identify a row. Default: the standing key.")
    ] = None,
    columns: Annotated[list[str] | None, Option(metavar="COLS", help="Only the cells of these columns.")] = None,
) -> None:
    """Say where each cell of some rows came from.

    It gives the key, _column and _value, and then the _version that gave the cell that value, with its _as_of, _user
    and _input.

    Example:
      sverify-cli blame orders --where 'id = 7'
    """
    from sverify_cli.cli.rows_out import RowsOut

    out = RowsOut(writing, app.output)
    result = app.project.blame(reference, where, key=key or (), columns=columns or ())
    facts = {name: getattr(result, name) for name in ("name", "version", "cut_at", "key")}
    out.send(result, facts, for_more_columns="pipe it or use -o")
    out.summarise(facts, f"the origins of cells of {result.name}@v{result.version}")


def _version_lines(counts: "HistoryCounts") -> list[Line]:
    titles = ("inserted", "deleted") if counts.columns is None else ("added", "removed", "updated")
    lines: list[Line] = [[(title, "bold") for title in ("version", "as_of", *titles)]]
    for each in counts.versions:
        added, removed = (count - (each.updated or 0) for count in (each.inserted, each.deleted))
        updated = [] if each.updated is None else [(f"~{each.updated}", "yellow")]
        lines.append(
            [(f"v{each.version}", "cyan"), each.as_of, (f"+{added}", "green"), (f"-{removed}", "red"), *updated]
        )
    return aligned(lines)
