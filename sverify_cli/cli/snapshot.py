"""The `snapshot` command."""

from typing import Annotated

from typer import Option

from sverify_cli.cli.arguments import Reference
from sverify_cli.cli.invocation import Invocation
from sverify_cli.cli.options import Writing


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
